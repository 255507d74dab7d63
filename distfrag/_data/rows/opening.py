"""Opening the rows that a command is given: patches, vectors, features, or the windows of images."""

from collections.abc import Iterable, Sequence

from distfrag._data.files.names import input_names
from distfrag._data.rows.arrays import ROW_ARRAYS, Rows, stored_rows
from distfrag._data.rows.joined import join_rows
from distfrag._data.rows.windows import Pair, windows_of
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store, open_store


def _rows_of(store: Store, size: Pair, stride: Pair) -> Rows:
    if store.kind == "images":
        return windows_of(store, size, stride)
    if size is not None or stride is not None:
        raise InputError(
            f"{store} holds patches that are already cut; leave out `size` and `stride`, "
            "or give a store made by ingest with `images=True`"
        )
    return stored_rows(store)


def open_rows(locations: Location | Iterable[Location], size: Pair = None, stride: Pair = None) -> Rows:
    """Open one store, or several as one. An image store is cut by `size` and `stride`."""
    stores = [open_store(each, *ROW_ARRAYS, "images") for each in input_names(locations)]
    return join_rows([_rows_of(store, size, stride) for store in stores])


def open_rows_like(model: Store, patch_shape: Sequence[int], location: Location, stride: Pair = None) -> Rows:
    """Open rows for a model. An image store is cut to its size, and by default at its stride."""
    store = open_store(location, *ROW_ARRAYS, "images")
    if store.kind != "images":
        return _rows_of(store, None, stride)
    if len(patch_shape) < 2:
        raise InputError(
            f"{model} was fitted on flat rows, which do not say what patches to cut from {store}"
        )
    fitted = model.notes.get("ingest", {})
    if stride is None and fitted.get("size", ()) is None:  # Each image was one patch.
        return windows_of(store)
    return windows_of(store, patch_shape[:2], fitted.get("stride") if stride is None else stride)
