"""`distfrag apply`."""

from importlib import import_module
from typing import Annotated

import typer

from distfrag._cli.options import OutputPath, Overwrite, Summary, UnusedSeed, computes


@computes
def apply(
    model: Annotated[str, typer.Argument(metavar="MODEL.zarr", help="A k-means, fragments or syntax store.")],
    data: Annotated[
        str, typer.Argument(metavar="DATA.zarr", help="Patches; or, for a grammar, their fragments.")
    ],
    output: OutputPath,
    seed: UnusedSeed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Apply saved centres, a codebook or a grammar to new data."""
    from distfrag._loading import MODEL_KINDS
    from distfrag._storage.store import open_store

    job = import_module(f"distfrag._{open_store(model, *MODEL_KINDS).kind}.job")
    return job.run_apply(model, data, output, overwrite=overwrite)
