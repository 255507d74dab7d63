"""The windows of an image store, as a patch store whose chunks are cut when they are read."""

import functools
import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distfrag._data.files.settings import pair
from distfrag._data.images.sources import Sources
from distfrag._data.images.store import KIND, StoredImages, reading_of
from distfrag._data.images.window_grid import WindowGrid
from distfrag._data.rows.features import open_patch_store
from distfrag._data.rows.store import ORIGINS, patch_dims
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.folder import Location, folder_at
from distfrag._runtime.stores.store import Store, digest, find_manifest, open_store

_log = logging.getLogger("distfrag")


@dataclass(frozen=True)
class _CutArray(StoredArray):
    cut: Any = field(default=None, compare=False)

    def read_chunk(self, index: int) -> np.ndarray:
        return self.cut(index)


def _origins(windows: WindowGrid, sources: Sources, name: str, index: int) -> np.ndarray:
    places = windows.places(index)
    source, page = sources.origins(places.image)
    return {"source": source, "page": page, "top": places.top, "left": places.left}[name].astype(np.int32)


def _checked_windows(store: Store, size: Any, stride: Any) -> tuple[WindowGrid, dict[str, Any]]:
    images = StoredImages(store)
    shapes, firsts = images.tiling.stack_shapes, images.tiling.stack_starts

    def describe(stack: Any) -> str:
        return "{} is {}x{}".format(images.name(firsts[stack]), *shapes[stack])

    size, stride = pair("size", size), pair("stride", stride)
    if stride and not size:
        raise InputError("`stride` needs `size`, since without it each image is one patch")
    if not size and len(shapes) > 1:
        raise InputError(
            f"the images have mixed sizes: {describe(0)} and {describe(1)}; "
            "pass `size` to cut patches of one size"
        )
    shape = size or tuple(shapes[0].tolist())
    windows = WindowGrid(images, shape, stride or shape)
    if not windows.n_on_grid:
        raise InputError(
            f"a patch of {shape[0]}x{shape[1]} is larger than every image "
            f"({describe(shapes.min(axis=1).argmax())}); lower `size`"
        )
    if not windows.count:
        raise InputError("every patch touches a nodata pixel; lower `size`, or ingest with `nodata=VALUE`")
    return windows, {"size": size and list(size), "stride": size and list(stride or size)}


def windows_of(store: Store, size: Any = None, stride: Any = None) -> Store:
    """Return the patch store that `ingest` would cut from these images, without writing it."""
    windows, grid = _checked_windows(store, size, stride)
    count, dtype = windows.count, store["pixels"].dtype
    if windows.too_small:
        _log.warning("images smaller than a patch, which are left out: %d", windows.too_small)
    if count < windows.n_on_grid:
        _log.info("patches that touch nodata, which are left out: %d", windows.n_on_grid - count)

    def array(name: str, row_shape: tuple[int, ...], dtype: str, cut: Callable) -> StoredArray:
        dims = ("patch", *patch_dims(row_shape))
        chunk_rows = min(windows.block_rows, count)
        return _CutArray(store.folder, name, (count, *row_shape), dtype, dims, chunk_rows, cut=cut)

    arrays = {name: each for name, each in store.arrays.items() if each.dims[0] in ("file", "image", "list")}
    arrays["patches"] = array("patches", windows.patch_shape, dtype, windows.patches)
    sources = Sources(store)
    for name in ORIGINS:
        arrays[name] = array(name, (), "int32", functools.partial(_origins, windows, sources, name))
    summary = {
        **store.summary,
        "n_patches": count,
        "n_images": store.summary["n_images"] - windows.too_small,
        "patch_shape": list(windows.patch_shape),
        "patch_bytes": count * math.prod(windows.patch_shape) * np.dtype(dtype).itemsize,
        "too_small": windows.too_small,
        "nodata_patches": windows.n_on_grid - count,
    }
    return replace(
        store,
        kind="patches",
        settings={**reading_of(store), **grid},
        summary=summary,
        arrays=arrays,
        fingerprint=digest(store.fingerprint, grid),
    )


def _open(location: Location) -> Store:
    is_images = (find_manifest(folder_at(location)) or {}).get("kind") == KIND
    return open_store(location, KIND) if is_images else open_patch_store(location)


def open_patches(location: Location, size: Any = None, stride: Any = None) -> Store:
    """Open a patch store, or the windows of an image store."""
    store = _open(location)
    if store.kind == KIND:
        return windows_of(store, size, stride)
    if size is not None or stride is not None:
        raise InputError(
            f"{store} holds patches that are already cut; leave out `size` and `stride`, "
            "or give a store made by ingest with `images=True`"
        )
    return store


def open_patches_like(
    model: Store, patch_shape: Sequence[int], location: Location, stride: Any = None
) -> Store:
    """Open patches for a model. An image store is cut to its size, and by default at its stride."""
    store = _open(location)
    if store.kind != KIND:
        return open_patches(location, stride=stride)
    if len(patch_shape) < 2:
        raise InputError(
            f"{model} was fitted on flat rows, which do not say what patches to cut from {store}"
        )
    fitted = model.notes.get("ingest", {})
    if stride is None and fitted.get("size", ()) is None:  # Each image was one patch.
        return windows_of(store)
    return windows_of(store, patch_shape[:2], fitted.get("stride") if stride is None else stride)


def cut_as_for(result: Store, store: Store, wanted: Collection[str]) -> Store:
    """Return the windows of an image store if a result was made from them, and otherwise the store."""
    grid = {name: result.notes.get("ingest", {}).get(name) for name in ("size", "stride")}
    is_source = store.kind == KIND and digest(store.fingerprint, grid) in wanted
    return windows_of(store, **grid) if is_source else store
