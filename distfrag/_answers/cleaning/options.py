"""The options of `clean`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import Inputs, Reading
from distfrag._runtime.options import (
    Computing,
    Force,
    Location,
    Option,
    OutputDirectory,
    Overwrite,
    UnusedSeed,
    including,
)


@dataclass(frozen=True, kw_only=True)
@including(Reading, without={"channels", "frame", "resize", "log", "depth", "nodata", "on_error"})
class ThumbnailReading(Computing):
    """How image files become thumbnails."""


@dataclass(frozen=True)
class CleanOptions(ThumbnailReading):
    """Find edited copies, and blank, blurred, dark, bright and unreadable images. No file is changed.

    Look at the report, and then write the list with `distfrag export review`.
    """

    inputs: Inputs
    output: OutputDirectory
    _: KW_ONLY
    against: Annotated[
        Location | Iterable[Location] | None,
        Option(
            "Also drop copies of these images, or of those kept in a folder that `clean` wrote; repeatable.",
            "INPUT...",
            recorded=False,
        ),
    ] = None
    seed: UnusedSeed = 0
    overwrite: Overwrite = False
    force: Force = False
