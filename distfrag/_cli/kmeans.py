"""`distfrag kmeans`."""

from typing import Annotated

import typer

from distfrag._cli.options import OutputPath, Overwrite, Seed, Summary, computes

LOSS_HELP = "robust (outliers cannot drag centres), squared, or kl (patches as histograms)."
SAMPLE_HELP = "Fit on this many random patches, then label all. By default every step reads all."
SIGMA_HELP = "Scale of the robust loss, as a distance between patches. By default, from the data."

Clusters = Annotated[int, typer.Option("-k", "--clusters", metavar="N", help="Number of clusters.")]
Loss = Annotated[str, typer.Option(metavar="robust|squared|kl", help=LOSS_HELP)]
Sample = Annotated[int | None, typer.Option(metavar="N", help=SAMPLE_HELP)]
Sigma = Annotated[float | None, typer.Option(help=SIGMA_HELP)]
Smoothing = Annotated[
    float | None, typer.Option(help="For kl: the uniform law's share in each histogram.", show_default="0.01")
]
Tau = Annotated[
    str | None, typer.Option(metavar="T|auto", help="For kl: make it robust, at this scale of divergence.")
]
MaxIter = Annotated[int, typer.Option(metavar="N", help="Most steps of k-means.")]
Tol = Annotated[
    float | None, typer.Option(help="Stop when centres move less than this, relative to the data.")
]
NInit = Annotated[int | None, typer.Option(metavar="N", help="Starts of k-means, of which the best is kept.")]
InitSize = Annotated[
    int | None, typer.Option(metavar="N", help="Patches among which k-means chooses its start.")
]


def number_or_word(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


@computes
def kmeans(
    patches: Annotated[str, typer.Argument(metavar="PATCHES.zarr", help="A store made by `ingest`.")],
    output: OutputPath,
    clusters: Clusters,
    loss: Loss = "robust",
    max_iter: MaxIter = 300,
    tol: Tol = None,
    sample: Sample = None,
    sigma: Sigma = None,
    smoothing: Smoothing = None,
    tau: Tau = None,
    n_init: NInit = None,
    init_size: InitSize = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Cluster patches, and store the centres with each patch's label and distance."""
    from distfrag._kmeans.job import run_kmeans

    return run_kmeans(
        patches,
        output,
        clusters,
        loss=loss,
        max_iter=max_iter,
        tol=tol,
        sample=sample,
        sigma=sigma,
        smoothing=smoothing,
        tau=number_or_word(tau),
        n_init=n_init,
        init_size=init_size,
        seed=seed,
        overwrite=overwrite,
    )
