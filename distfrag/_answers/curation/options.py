"""The options of `duplicates` and `subset`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._runtime.options import (
    Computing,
    Force,
    Location,
    Option,
    Overwrite,
    Seed,
    UnusedSeed,
    argument,
    output_option,
)


@dataclass(frozen=True)
class DuplicatesOptions(Computing):
    """Find near copies, and name the row to keep for each.

    A row is dropped only for a kept row within the distance, whatever their clusters. Without a distance,
    show how far some rows are from their nearest, and whether there is a gap to cut at.
    """

    input: Annotated[
        Location, argument("A folder of stores, a k-means store, or a store of vectors or patches.", "DIR")
    ]
    output: Annotated[
        Location,
        output_option(
            "A .csv or .parquet table, or a .zarr store. Without a distance: a table or .html.", "FILE"
        ),
    ]
    within: Annotated[
        float | None,
        Option("The greatest distance between near copies. For cosine it is sqrt(2 - 2 similarity).", "R"),
    ] = None
    _: KW_ONLY
    against: Annotated[
        Location | None,
        Option(
            "Other rows, all kept already. A row within the distance of one is dropped as a leak.",
            "DIR",
            recorded=False,
        ),
    ] = None
    metric: Annotated[
        str | None,
        Option("cosine compares unit vectors.", "euclidean|cosine", default_text="the model's, or euclidean"),
    ] = None
    exact: Annotated[
        bool, Option("Find every pair, however long it takes. By default a large search may miss 1 in 1,000.")
    ] = False
    seed: UnusedSeed = 0
    overwrite: Overwrite = False
    force: Force = False


@dataclass(frozen=True)
class SubsetOptions(Computing):
    """Choose rows evenly over the clusters: small clusters give all theirs, and the others equal shares."""

    input: Annotated[Location, argument("A folder of stores, or a k-means store.", "DIR")]
    output: Annotated[Location, output_option("A .csv or .parquet table.", "FILE")]
    n: Annotated[int, Option("The number of rows.", "N", ("-n", "--rows"))]
    _: KW_ONLY
    tree: Annotated[
        int | Sequence[int] | str | None,
        Option(
            "Cluster the centres again, into so many at each level, and share evenly from the top down.",
            "K[,K...]",
        ),
    ] = None
    without_copies: Annotated[
        float | Location | None,
        Option(
            "Leave out the rows dropped as near copies: those within R, or those that `duplicates` wrote.",
            "R|FILE",
        ),
    ] = None
    without_outliers: Annotated[
        float, Option("Leave out this share of the rows: those farthest from their centres.", "SHARE")
    ] = 0.0
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False
