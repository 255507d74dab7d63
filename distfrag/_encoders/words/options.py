"""The options of `words` and `features`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import ImageInputs, ImageReading
from distfrag._runtime.options import Force, Location, Option, OutputDirectory, Overwrite, Seed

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
