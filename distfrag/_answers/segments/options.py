"""The options of `segment`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.images.options import ImageInputs, ImageReading
from distfrag._encoders.words.options import GivenWords
from distfrag._runtime.options import Force, Option, OutputDirectory, Overwrite, Seed


@dataclass(frozen=True)
class SegmentOptions(ImageReading):
    """Label every pixel by the texture and colour around it, with the same labels in all images."""

    inputs: ImageInputs
    output: OutputDirectory
    n_segments: Annotated[int, Option("Number of kinds of region.", "N", ("-k", "--segments"))]
    _: KW_ONLY
    window: Annotated[int, Option("Side of a square that shows a texture well, in pixels.", "N")] = 33
    words: GivenWords = None
    texture_only: Annotated[
        bool, Option("Leave brightness and colour out. By default they count where they separate regions.")
    ] = False
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
