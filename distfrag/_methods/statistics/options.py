"""The options of `mean`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._runtime.options import Computing, Location, Option, Overwrite, Seed, argument, output_option


@dataclass(frozen=True)
class MeanOptions(Computing):
    """Estimate the mean patch, robustly to heavy tails, with a confidence radius."""

    input: Annotated[Location, argument("A patch store.", "PATCHES.zarr")]
    output: Annotated[Location | None, output_option("Also save the mean patch.", "FILE.npy")] = None
    _: KW_ONLY
    method: Annotated[str, Option("The estimator.", "thresholded|directional")] = "thresholded"
    delta: Annotated[float, Option("Probability that the radius fails.", "D")] = 0.01
    total_variance: Annotated[
        float | None, Option("A known bound on the covariance's trace, for a proven radius.", "T")
    ] = None
    max_variance: Annotated[
        float | None, Option("With it, a known bound on any direction's variance.", "V")
    ] = None
    refine: Annotated[int, Option("Passes that refine the directional mean.", "N")] = 0
    seed: Seed = 0
    overwrite: Overwrite = False
