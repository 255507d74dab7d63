"""The options of `novelty`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import ImageInputs, ImageReading
from distfrag._encoders.options import EncoderName, GridSize
from distfrag._runtime.options import Device, Force, Location, Option, OutputDirectory, Overwrite, Seed


@dataclass(frozen=True)
class NoveltyOptions(ImageReading):
    """Give each image a score, a verdict and a heat map of how unusual it is."""

    inputs: ImageInputs
    output: OutputDirectory
    _: KW_ONLY
    normal: Annotated[
        Location | Iterable[Location] | None,
        Option(
            "Images that show what is normal; repeat it for more. By default the collection is its own norm.",
            "INPUT...",
            recorded=False,
        ),
    ] = None
    encoder: EncoderName = "words"
    size: GridSize = None
    false_alarms: Annotated[
        float, Option("The share of normal images that may be called suspect.", "RATE")
    ] = 0.05
    mask: Annotated[
        Location | None,
        Option("An image that is not 0 where every image is to be left out.", "FILE", recorded=False),
    ] = None
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
    device: Device = None
