"""The options of `features`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import ImageInputs, ImageReading
from distfrag._encoders.options import EncoderName
from distfrag._encoders.words.options import GivenWords
from distfrag._runtime.options import Device, Force, Location, Option, Overwrite, Seed, output_option


@dataclass(frozen=True)
class FeaturesOptions(ImageReading):
    """Write a vector for each image, or for each tile of large ones, from visual words or a network."""

    inputs: ImageInputs
    output: Annotated[Location, output_option("A name that ends in .parquet, .npy or .zarr.", "FILE")]
    _: KW_ONLY
    encoder: EncoderName = "words"
    size: Annotated[
        int | None,
        Option(
            "Side of the words to learn, or that at which another encoder sees an image.",
            "N",
            default_text="the encoder's own",
        ),
    ] = None
    tile: Annotated[
        int | None, Option("Give a vector for each square of this side, and not for each image.", "N")
    ] = None
    keep_blank: Annotated[bool, Option("Keep the tiles that show nothing, such as bare glass.")] = False
    words: GivenWords = None
    grid: Annotated[
        int | None,
        Option(
            "For words: cells along each side of an image. 1 ignores where things lie.", "N", default_text="3"
        ),
    ] = None
    n_words: Annotated[
        int | None, Option("Number of words to learn.", "N", ("-k", "--n-words"), default_text="256")
    ] = None
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
    device: Device = None
