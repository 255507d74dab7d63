"""Opening stores: patches as an array, and the other kinds as fitted models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distfrag._engine.rows import lazy_array
from distfrag._storage.folder import Location
from distfrag._storage.patches import ORIGINS
from distfrag._storage.store import open_store

if TYPE_CHECKING:
    import xarray

MODEL_KINDS = ("kmeans", "fragments", "syntax")  # Each is the name of its package too.


def open_patches(path: Location) -> "xarray.DataArray":
    """Open a patch store lazily. Every chunk is checked as it is read.

    Returns
    -------
    xarray.DataArray
        Of dimensions (patch, y, x), and channel if there are several. The coordinates `source`,
        `page`, `top` and `left` say where each patch was cut; `source` indexes ``attrs["files"]``.
    """
    import xarray

    store = open_store(path, "patches")
    return xarray.DataArray(
        lazy_array(store["patches"]),
        name="patches",
        dims=store["patches"].dims,
        coords={name: ("patch", lazy_array(store[name])) for name in ORIGINS if name in store},
        attrs={
            "files": store["files"].read().tolist() if "files" in store else [],
            "settings": store.settings,
        },
    )


def load(path: Location) -> Any:
    """Return the fitted model that ``model.save(path)`` or a command stored. Nothing is unpickled."""
    store = open_store(path, *MODEL_KINDS)
    return import_module(f"distfrag._{store.kind}.store").load_model(store)
