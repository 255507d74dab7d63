"""The options of `fragment` and `decode`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._data.files.options import PatchInput, WindowSize, WindowStride
from distfrag._runtime.options import (
    Computing,
    Force,
    Location,
    Option,
    OutputPath,
    Overwrite,
    Seed,
    UnusedSeed,
    argument,
)

FragmentsInput = Annotated[Location, argument("A store made by `fragment`.", "FRAGMENTS.zarr")]


@dataclass(frozen=True)
class FragmentOptions(Computing):
    """Learn the fragments that patches share, and code every patch with them."""

    input: PatchInput
    output: OutputPath
    _: KW_ONLY
    size: WindowSize = None
    stride: WindowStride = None
    distortion: Annotated[
        float | None,
        Option("Limit on the mean squared error, as a share of the variance.", default_text="0.1"),
    ] = None
    alpha: Annotated[float | None, Option("That limit itself, in squared pixel values. 0 is lossless.")] = (
        None
    )
    sample: Annotated[
        int | str | None, Option("Patches to learn the fragments from. auto is up to 2,000.", "N")
    ] = "auto"
    max_merges: Annotated[int | None, Option("Stop merging after this many merges.", "N")] = None
    pairing: Annotated[str, Option("How to choose the next merge. best is slow.", "pivot|best")] = "pivot"
    mode: Annotated[
        str,
        Option(
            "pack keeps every patch within the limit. published gives the sample the code of the merge loop, "
            "which keeps only their mean within it. tiling, by the sample's label sets, may exceed it.",
            "pack|published|tiling",
        ),
    ] = "pack"
    refine: Annotated[int, Option("Rounds that refit the fragments' values to all patches.", "N")] = 0
    loss: Annotated[
        str,
        Option(
            "What refinement and tiling lower. weak resists gross errors in single pixels.", "squared|weak"
        ),
    ] = "squared"
    sigma: Annotated[
        float | str, Option("Scale of the weak loss, in pixel values. auto is 2 sqrt(alpha).", "S")
    ] = "auto"
    support_weight: Annotated[
        float | None, Option("Symbols that a stored pixel costs. By default 1 + channels.")
    ] = None
    shard: Annotated[
        bool | None,
        Option("Split the merge loop among the workers. By default, if it is large.", recorded=False),
    ] = None
    seed: Seed = 0
    overwrite: Overwrite = False
    force: Force = False


@dataclass(frozen=True)
class DecodeOptions(Computing):
    """Turn a code back into patches, or into the images that they were cut from."""

    input: FragmentsInput
    output: OutputPath
    _: KW_ONLY
    format: Annotated[
        str | None,
        Option(
            "A patch store, or a folder of image files.",
            "zarr|png|tiff",
            default_text="zarr; if assembled png, or tiff for pixels that PNG cannot hold",
        ),
    ] = None
    assemble: Annotated[bool, Option("Put each grid of patches back together into its image.")] = False
    seed: UnusedSeed = 0
    overwrite: Overwrite = False
    force: Force = False
