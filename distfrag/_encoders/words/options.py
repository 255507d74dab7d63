"""The options of `words` and `features`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.images.options import ImageInputs, ImageReading
from distfrag._runtime.options import Force, Location, Option, OutputDirectory, Overwrite, Seed, output_option

GivenWords = Annotated[
    Location | None,
    Option("The vocabulary to use, made by `words`. By default one is learned here.", "DIR", recorded=False),
]


@dataclass(frozen=True)
class WordsOptions(ImageReading):
    """Learn a vocabulary of small windows, and store it with the word at each pixel."""

    inputs: ImageInputs
    output: OutputDirectory
    _: KW_ONLY
    n_words: Annotated[int, Option("Number of words.", "N", ("-k", "--n-words"))] = 256
    size: Annotated[int, Option("Side of a word's window, in pixels.", "N")] = 6
    sample: Annotated[int, Option("Learn from this many random windows.", "N")] = 100_000
    maps: Annotated[bool, Option("Store the word at each pixel, which takes a pass over all images.")] = True
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False


@dataclass(frozen=True)
class FeaturesOptions(ImageReading):
    """Write a vector for each image: how strongly each visual word shows in each cell of a grid."""

    inputs: ImageInputs
    output: Annotated[Location, output_option("A name that ends in .parquet, .npy or .zarr.", "FILE")]
    _: KW_ONLY
    words: GivenWords = None
    grid: Annotated[int, Option("Cells along each side of an image. 1 ignores where things lie.", "N")] = 3
    n_words: Annotated[
        int | None, Option("Number of words to learn.", "N", ("-k", "--n-words"), default_text="256")
    ] = None
    size: Annotated[int | None, Option("Side of the words to learn, in pixels.", "N", default_text="6")] = (
        None
    )
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
