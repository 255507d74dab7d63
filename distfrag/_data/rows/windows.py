"""The windows of an image store as rows, which are cut when they are read."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from distfrag._data.files.settings import pair
from distfrag._data.images.sources import Sources, file_tables
from distfrag._data.images.store import StoredImages, reading_of
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE, Origins, computed_columns
from distfrag._data.rows.store import patch_dims
from distfrag._data.rows.window_grid import WindowGrid
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.arrays import ComputedArray
from distfrag._runtime.stores.store import Store, digest

Pair: TypeAlias = int | Sequence[int] | str | None  # A height and a width, as the user gave them.

_log = logging.getLogger("distfrag")


def _locate(windows: WindowGrid, sources: Sources, index: int) -> Sequence[np.ndarray]:
    places = windows.places(index)
    return *sources.origins(places.image), places.top, places.left


def _checked_grid(
    images: StoredImages, size: tuple[int, int] | None, stride: tuple[int, int] | None
) -> WindowGrid:
    shapes, firsts = images.tiling.stack_shapes, images.tiling.stack_starts

    def describe(stack: int) -> str:
        return "{} is {}x{}".format(images.name(firsts[stack]), *shapes[stack])

    if stride and not size:
        raise InputError("`stride` needs `size`, since without it each image is one patch")
    if not size and len(shapes) > 1:
        raise InputError(
            f"the images have mixed sizes: {describe(0)} and {describe(1)}; "
            "pass `size` to cut patches of one size"
        )
    shape = size or tuple(shapes[0].tolist())
    windows = WindowGrid(images, shape, stride or shape)
    if not windows.grid.count:
        raise InputError(
            f"a patch of {shape[0]}x{shape[1]} is larger than every image "
            f"({describe(shapes.min(axis=1).argmax())}); lower `size`"
        )
    if not windows.count:
        raise InputError("every patch touches a nodata pixel; lower `size`, or ingest with `nodata=VALUE`")
    return windows


def windows_fingerprint(images: Store, reading: Mapping[str, Any]) -> str:
    return digest(images.fingerprint, {name: reading.get(name) for name in ("size", "stride")})


def windows_of(store: Store, size: Pair = None, stride: Pair = None) -> Rows:
    """Return the patches that `ingest` would cut from these images, without writing them."""
    size, stride = pair("size", size), pair("stride", stride)
    windows = _checked_grid(StoredImages(store), size, stride)
    count, shape, block_rows = windows.count, windows.patch_shape, min(windows.block_rows, windows.count)
    if windows.grid.too_small:
        _log.warning("images smaller than a patch, which are left out: %d", windows.grid.too_small)
    if count < windows.grid.count:
        _log.info("patches that touch nodata, which are left out: %d", windows.grid.count - count)
    reading = {**reading_of(store), "size": size and list(size), "stride": size and list(stride or size)}
    columns = computed_columns(PLACE, functools.partial(_locate, windows, Sources(store)), count, block_rows)
    dims = ("patch", *patch_dims(shape))
    patches = ComputedArray((count, *shape), store["pixels"].dtype, dims, block_rows, windows.patches)
    origins = Origins((store,), file_tables(store), columns, reading, windows.grid.too_small)
    return Rows(patches).known_as([windows_fingerprint(store, reading)], origins)
