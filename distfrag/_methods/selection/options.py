"""The options of `sweep`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._methods.kmeans.options import KMeansOptions, Stores
from distfrag._runtime.options import (
    Computing,
    Location,
    Option,
    Overwrite,
    Seed,
    including,
    output_option,
)


@dataclass(frozen=True)
@including(KMeansOptions, without={"n_clusters", "init", "smoothing", "tau", "size", "stride"})
class SweepOptions(Computing):
    """Fit k-means for several k, and compare their losses on rows that were held out."""

    input: Stores
    output: Annotated[Location, output_option("The folder for the models and their comparison.", "DIR")]
    n_clusters: Annotated[
        Sequence[int] | str,
        Option("The numbers of clusters to try, as in 16,64,256.", "K,K,K", ("-k", "--clusters")),
    ]
    _: KW_ONLY
    held_out: Annotated[float, Option("The share of the rows that is kept for the comparison.", "SHARE")] = (
        0.1
    )
    loss: Annotated[str, Option("robust (outliers cannot drag centres) or squared.", "robust|squared")] = (
        "robust"
    )
    seed: Seed = 0
    overwrite: Overwrite = False
