"""`distfrag fragment` and `distfrag decode`."""

from typing import Annotated

import typer

from distfrag._cli.options import OutputPath, Overwrite, Seed, Summary, UnusedSeed, computes

Distortion = Annotated[
    float | None,
    typer.Option(help="Limit on the mean squared error, as a share of the variance.", show_default="0.1"),
]
Alpha = Annotated[
    float | None, typer.Option(help="That limit itself, in squared pixel values. 0 is lossless.")
]
SAMPLE_HELP = "Patches to learn the fragments from. By default up to 2,000."
Sample = Annotated[int | None, typer.Option(metavar="N", help=SAMPLE_HELP)]
MaxMerges = Annotated[int | None, typer.Option(metavar="N", help="Stop merging after this many merges.")]
Pairing = Annotated[
    str, typer.Option(metavar="pivot|best", help="How to choose the next merge. best is slow.")
]
Mode = Annotated[
    str,
    typer.Option(
        metavar="pack|tiling",
        help="pack keeps every patch within the limit; tiling, by the sample's label sets, may exceed it.",
    ),
]
Refine = Annotated[
    int, typer.Option(metavar="N", help="Rounds that refit the fragments' values to all patches.")
]
LOSS_HELP = "What refinement and tiling lower. weak resists gross errors in single pixels."
Loss = Annotated[str, typer.Option(metavar="squared|weak", help=LOSS_HELP)]
SIGMA_HELP = "Scale of the weak loss, in pixel values. By default 2 sqrt(alpha)."
Sigma = Annotated[float | None, typer.Option(help=SIGMA_HELP)]
SupportWeight = Annotated[
    float | None, typer.Option(help="Symbols that a stored pixel costs. By default 1 + channels.")
]
Shard = Annotated[
    bool | None,
    typer.Option(
        "--shard/--no-shard", help="Split the merge loop among the workers. By default, if it is large."
    ),
]


@computes
def fragment(
    patches: Annotated[str, typer.Argument(metavar="PATCHES.zarr", help="A store made by `ingest`.")],
    output: OutputPath,
    distortion: Distortion = None,
    alpha: Alpha = None,
    sample: Sample = None,
    max_merges: MaxMerges = None,
    pairing: Pairing = "pivot",
    mode: Mode = "pack",
    refine: Refine = 0,
    loss: Loss = "squared",
    sigma: Sigma = None,
    support_weight: SupportWeight = None,
    shard: Shard = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Learn the fragments that patches share, and code every patch with them."""
    from distfrag._fragments.job import run_fragment

    return run_fragment(
        patches,
        output,
        distortion=distortion,
        alpha=alpha,
        sample="auto" if sample is None else sample,
        max_merges=max_merges,
        pairing=pairing,
        mode=mode,
        refine=refine,
        loss=loss,
        sigma="auto" if sigma is None else sigma,
        support_weight=support_weight,
        shard=shard,
        seed=seed,
        overwrite=overwrite,
    )


@computes
def decode(
    fragments: Annotated[str, typer.Argument(metavar="FRAGMENTS.zarr", help="A store made by `fragment`.")],
    output: OutputPath,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="zarr|png|tiff",
            help="A patch store, or a folder of image files.",
            show_default="zarr; with --assemble png, or tiff for pixels that PNG cannot hold",
        ),
    ] = None,
    assemble: Annotated[
        bool, typer.Option("--assemble", help="Put each grid of patches back together into its image.")
    ] = False,
    seed: UnusedSeed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Turn a code back into patches, or into the images that they were cut from."""
    from distfrag._fragments.job import run_decode

    return run_decode(fragments, output, format=format, assemble=assemble, overwrite=overwrite)
