"""The options of `report`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._runtime.options import (
    Computing,
    Location,
    Option,
    Results,
    Seed,
    output_option,
)


@dataclass(frozen=True)
class ReportOptions(Computing):
    """Write the explorer: one HTML file that shows what was found."""

    input: Results
    output: Annotated[Location | None, output_option("By default DIR/report.html.")] = None
    _: KW_ONLY
    sample: Annotated[
        int,
        Option("The most patches that the report shows. It shows fewer if they do not fit in 15 MB.", "N"),
    ] = 2000
    bands: Annotated[
        Sequence[int] | str | None,
        Option("The three channels to draw, or one, from 0. By default the first.", "R,G,B"),
    ] = None
    seed: Seed = 0
    overwrite: Annotated[bool, Option("Make the report again even if it is up to date.", recorded=False)] = (
        False
    )
