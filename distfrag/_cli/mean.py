"""`distfrag mean`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from distfrag._cli.options import Seed, Summary, computes
from distfrag._errors import InputError


class Method(StrEnum):
    thresholded = "thresholded"
    directional = "directional"


def _check_output(path: Path, overwrite: bool) -> None:
    if path.suffix != ".npy":
        raise InputError(f"the mean is saved as a NumPy file, so {path} must end in .npy")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} is not a file in an existing local folder; choose another --output")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another --output, or pass --overwrite")


@computes
def mean(
    patches: Annotated[str, typer.Argument(metavar="PATCHES.zarr", help="A patch store.")],
    method: Annotated[Method, typer.Option(help="The estimator.")] = Method.thresholded,
    delta: Annotated[float, typer.Option(metavar="D", help="Probability that the radius fails.")] = 0.01,
    total_variance: Annotated[
        float | None,
        typer.Option(metavar="T", help="A known bound on the covariance's trace, for a proven radius."),
    ] = None,
    max_variance: Annotated[
        float | None, typer.Option(metavar="V", help="With it, a known bound on any direction's variance.")
    ] = None,
    refine: Annotated[int, typer.Option(metavar="N", help="Passes that refine the directional mean.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.npy", help="Also save the mean patch.")
    ] = None,
    seed: Seed = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output file.")] = False,
) -> Summary:
    """Estimate the mean patch, robustly to heavy tails, with a confidence radius."""
    import numpy as np

    from distfrag._engine.rows import as_rows
    from distfrag._stats.mean import robust_mean

    if output is not None:
        _check_output(output, overwrite)
    rows = as_rows(patches)
    result = robust_mean(
        rows,
        method.value,
        delta,
        total_variance=total_variance,
        max_variance=max_variance,
        refine=refine,
        random_state=seed,
    )
    if output is not None:
        np.save(output, result.mean)
    return {
        "n_patches": rows.n_rows,
        "patch_shape": list(rows.patch_shape),
        "method": method.value,
        **vars(result),
        "mean": result.mean.ravel().tolist(),
    }
