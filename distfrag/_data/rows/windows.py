"""The windows of an image store as rows, which are cut when they are read."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from distfrag._data.files.settings import pair
from distfrag._data.images.sampling import grid_of
from distfrag._data.images.store import Sources, StoredImages, file_tables, reading_of
from distfrag._data.images.strips import Strips
from distfrag._data.images.windows import Cutter, Grid, Places, count_whole
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE, Origins, computed_columns
from distfrag._data.rows.store import patch_dims
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.stores.arrays import ComputedArray
from distfrag._runtime.stores.store import Store, digest

Pair: TypeAlias = int | Sequence[int] | str | None  # A height and a width, as the user gave them.

_CACHE_SHARE = 0.25  # Of what a job may cache. It comes out of the margin that the job's own plan leaves.

_log = logging.getLogger("distfrag")


class _StoredWindows:
    """Making one takes a pass over the masks, if the images have nodata."""

    def __init__(self, images: StoredImages, grid: Grid) -> None:
        has_nodata, plan = bool(images.store.summary["nodata_pixels"]), plan_memory("cutting patches")
        pixel_bytes = images.n_channels * images.dtype.itemsize + has_nodata
        room = grid.size, plan.threads, int(_CACHE_SHARE * plan.cache_bytes) // pixel_bytes
        self._pixels = Cutter(grid, Strips(images.tiling, images.read_pixels, *room).holding)
        self._masks = Cutter(grid, Strips(images.tiling, images.read_masks, *room).holding, 4 * plan.threads)
        self._grid, self._sources = grid, Sources(images.store)
        if has_nodata:
            shared: Any = functools.partial(contextlib.nullcontext, self._masks)
            grid.keep(count_whole(grid, shared, 1, title="finding nodata", minor=True))

    def _places(self, index: int) -> Places:
        rows = self._grid.block_rows
        return self._masks.places(index * rows, min((index + 1) * rows, self._grid.n_kept))

    def patches(self, index: int) -> np.ndarray:
        return self._pixels.cut(self._places(index)).pixels.reshape(-1, *self._grid.patch_shape)

    def origins(self, index: int) -> Sequence[np.ndarray]:
        places = self._places(index)
        return *self._sources.origins(places.image), places.top, places.left


def _checked_grid(images: StoredImages, size: tuple[int, int] | None, stride: tuple[int, int] | None) -> Grid:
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
    shape = size or shapes[0].tolist()
    if not (grid := grid_of(images, shape, stride or shape)).n_chosen:
        raise InputError(
            f"a patch of {shape[0]}x{shape[1]} is larger than every image "
            f"({describe(shapes.min(axis=1).argmax())}); lower `size`"
        )
    return grid


def windows_fingerprint(images: Store, reading: Mapping[str, Any]) -> str:
    return digest(images.fingerprint, {name: reading.get(name) for name in ("size", "stride")})


def windows_of(store: Store, size: Pair = None, stride: Pair = None) -> Rows:
    """Return the patches that `ingest` would cut from these images, without writing them."""
    size, stride, images = pair("size", size), pair("stride", stride), StoredImages(store)
    grid = _checked_grid(images, size, stride)
    windows = _StoredWindows(images, grid)
    if not (count := grid.n_kept):
        raise InputError("every patch touches a nodata pixel; lower `size`, or ingest with `nodata=VALUE`")
    if grid.too_small:
        _log.warning("images smaller than a patch, which are left out: %d", grid.too_small)
    if count < grid.n_chosen:
        _log.info("patches that touch nodata, which are left out: %d", grid.n_chosen - count)
    reading = {**reading_of(store), "size": size and list(size), "stride": size and list(stride or size)}
    block_rows, dims = min(grid.block_rows, count), ("patch", *patch_dims(grid.patch_shape))
    patches = ComputedArray((count, *grid.patch_shape), grid.dtype.name, dims, block_rows, windows.patches)
    columns = computed_columns(PLACE, windows.origins, count, block_rows)
    origins = Origins((store,), file_tables(store), columns, reading, grid.too_small)
    return Rows(patches).known_as([windows_fingerprint(store, reading)], origins)
