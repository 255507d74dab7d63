"""The options of `novelty`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.images.options import ImageInputs, ImageReading
from distfrag._runtime.options import Force, Location, Option, OutputDirectory, Overwrite, Seed


@dataclass(frozen=True)
class NoveltyOptions(ImageReading):
    """Give each image a score and a heat map of how unusual it is."""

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
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
