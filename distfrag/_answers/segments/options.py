"""The options of `segment`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import ImageInputs, ImageReading
from distfrag._encoders.options import EncoderName, GridSize
from distfrag._encoders.words.options import GivenWords
from distfrag._runtime.options import Device, Force, Location, Option, OutputDirectory, Overwrite, Seed


@dataclass(frozen=True)
class SegmentOptions(ImageReading):
    """Label every pixel by the texture and colour around it, with the same labels in all images."""

    inputs: ImageInputs
    output: OutputDirectory
    n_segments: Annotated[
        int | None, Option("Number of kinds of region, unless labels are given.", "N", ("-k", "--segments"))
    ] = None
    _: KW_ONLY
    labels: Annotated[
        Location | None,
        Option(
            "Label images to learn from, named after their images. A few strokes for each label will do.",
            "FOLDER",
            recorded=False,
        ),
    ] = None
    unlabelled: Annotated[
        int | None,
        Option(
            "The value of pixels without a label.",
            "VALUE",
            default_text="nodata and negative values, or else 0",
        ),
    ] = None
    per_image: Annotated[
        bool, Option("Segment each image alone, as suits photographs. Labels then differ between images.")
    ] = False
    encoder: EncoderName = "words"
    size: GridSize = None
    window: Annotated[int, Option("Side of a square that shows a texture well, in pixels.", "N")] = 33
    words: GivenWords = None
    texture_only: Annotated[
        bool, Option("Leave brightness and colour out. By default they count where they separate regions.")
    ] = False
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
    device: Device = None
