"""The options of `kmeans`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from distfrag._data.files.options import WindowSize, WindowStride
from distfrag._runtime.options import (
    Computing,
    Device,
    Location,
    Option,
    OutputPath,
    Overwrite,
    Seed,
    argument,
)

CLUSTERS = Option("Number of clusters.", "N", ("-k", "--clusters"))
Stores = Annotated[
    Location | Iterable[Location],
    argument(
        "Stores made by `ingest`: patches, vectors or whole images. Several count as one.", "PATCHES.zarr..."
    ),
]


@dataclass(frozen=True)
class KMeansOptions(Computing):
    """Cluster patches or vectors, and store the centres with each one's label and distance."""

    input: Stores
    output: OutputPath
    n_clusters: Annotated[
        int | None,
        replace(CLUSTERS, help="Number of clusters. By default, as many as the model to start from has."),
    ] = None
    _: KW_ONLY
    size: WindowSize = None
    stride: WindowStride = None
    encoder: Annotated[
        str | None,
        Option(
            "whitened clusters the patches' shapes, and not their brightness.",
            "pixels|whitened",
            default_text="pixels, or the start's",
        ),
    ] = None
    loss: Annotated[
        str,
        Option(
            "robust (outliers cannot drag centres), squared, or kl (patches as histograms).",
            "robust|squared|kl",
        ),
    ] = "robust"
    metric: Annotated[
        str | None,
        Option(
            "cosine compares directions, as for embeddings.",
            "euclidean|cosine",
            default_text="euclidean, or the start's",
        ),
    ] = None
    algorithm: Annotated[
        str | None,
        Option(
            "graph is far quicker for many thousands of clusters, but a few labels are not the nearest.",
            "exact|graph",
            default_text="exact",
        ),
    ] = None
    init: Annotated[Location | None, Option("Start from the centres of a stored model.", "KMEANS.zarr")] = (
        None
    )
    max_iter: Annotated[int, Option("Most steps of k-means.", "N")] = 300
    tol: Annotated[float | None, Option("Stop when centres move less than this, relative to the data.")] = (
        None
    )
    sample: Annotated[
        int | None,
        Option("Fit on this many random patches, then label all. By default every step reads all.", "N"),
    ] = None
    sigma: Annotated[
        float | None,
        Option("Scale of the robust loss, as a distance between patches. By default, from the data."),
    ] = None
    smoothing: Annotated[
        float | None, Option("For kl: the uniform law's share in each histogram.", default_text="0.01")
    ] = None
    tau: Annotated[
        float | str | None, Option("For kl: make it robust, at this scale of divergence.", "T|auto")
    ] = None
    n_init: Annotated[int | None, Option("Starts of k-means, of which the best is kept.", "N")] = None
    init_size: Annotated[int | None, Option("Patches among which k-means chooses its start.", "N")] = None
    seed: Seed = 0
    overwrite: Overwrite = False
    device: Device = None
