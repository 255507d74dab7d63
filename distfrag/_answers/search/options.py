"""The options of `search`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._runtime.options import (
    Computing,
    Device,
    Location,
    Option,
    Overwrite,
    UnusedSeed,
    argument,
    output_option,
)


@dataclass(frozen=True)
class SearchOptions(Computing):
    """Find the rows of a store that are most like each query, exactly.

    Query images are read and encoded as the store's own were. Beside the table goes a contact sheet,
    FILE.html, if the rows have pictures.
    """

    input: Annotated[
        Location, argument("A store of features, vectors or patches, or a k-means of one.", "STORE")
    ]
    queries: Annotated[
        Location | Iterable[Location], argument("Images, files of vectors, or stores of rows.", "QUERY...")
    ]
    output: Annotated[Location, output_option("A .csv or .parquet table, or only the .html sheet.", "FILE")]
    n: Annotated[int, Option("The rows to find for each query.", "N", ("-n", "--neighbours"))] = 10
    _: KW_ONLY
    metric: Annotated[
        str | None,
        Option("cosine compares unit vectors.", "euclidean|cosine", default_text="the model's, or euclidean"),
    ] = None
    device: Device = None
    seed: UnusedSeed = 0
    overwrite: Overwrite = False
