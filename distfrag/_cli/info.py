"""`distfrag info`."""

from typing import Annotated

import typer

from distfrag._cli.options import Summary, computes


@computes
def info(
    store: Annotated[str, typer.Argument(metavar="STORE", help="A store of any kind, finished or not.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read every file, and check its checksum.")
    ] = False,
) -> Summary:
    """Say what a store holds and how it was made."""
    from distfrag._engine.verify import verify_store
    from distfrag._storage.store import open_store

    found = open_store(store, finished=verify)
    manifest = found.manifest()
    arrays = {name: f"{array.dtype} {array.shape}" for name, array in found.arrays.items()}
    return {
        **{name: manifest[name] for name in ("kind", "format_version", "complete")},
        "n_patches": None,
        **found.summary,
        **{name: manifest[name] for name in ("settings", "inputs", "fingerprint")},
        "arrays": arrays,
        **({"verified_chunks": verify_store(found)} if verify else {}),
    }
