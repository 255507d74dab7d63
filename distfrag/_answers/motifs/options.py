"""The options of `motifs`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import ImageInputs, ImageReading
from distfrag._runtime.options import Force, Option, OutputDirectory, Overwrite, Seed


@dataclass(frozen=True)
class MotifsOptions(ImageReading):
    """Find what recurs in images, wherever it lies: motifs, their occurrences and how they combine."""

    inputs: ImageInputs
    output: OutputDirectory
    _: KW_ONLY
    max_size: Annotated[
        int | None,
        Option(
            "The greatest height and width of a motif. By default 64 pixels, or more for large print.", "N"
        ),
    ] = None
    max_motifs: Annotated[
        int | None, Option("Keep only so many, those that save the most. By default, all that pay.", "N")
    ] = None
    max_rules: Annotated[int, Option("The most rules in the grammar.", "N")] = 1000
    sample: Annotated[
        int | str | None, Option("Pixels to learn from. auto is up to 32 million values.", "N")
    ] = "auto"
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
