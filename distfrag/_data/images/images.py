"""The user's images, whatever holds them."""

import os
import uuid
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from dask.task_spec import List, Task, TaskRef
from numpy.typing import DTypeLike

from distfrag._data.arrays import is_dask, unwrap
from distfrag._data.files.formats.header import are_fills, undeclared_fill
from distfrag._data.images.collection import Images, Tile, assemble
from distfrag._data.images.store import KIND, StoredImages
from distfrag._data.images.tiling import Region, Tiling, tile_side
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Graph
from distfrag._runtime.stores.store import Store, open_store

_MOST_CHANNELS = 1024


def as_images(X: object) -> Images:
    """Accept an array (n, y, x[, channel]), a list of arrays (y, x[, channel]), or an image store.

    Arrays are NumPy's, Dask's, Zarr's or xarray's. Masked pixels are nodata.
    """
    if isinstance(X, Images):
        return X
    if isinstance(X, str | os.PathLike | Store):
        return StoredImages(X if isinstance(X, Store) else open_store(X, KIND))
    is_list = isinstance(X, list | tuple)
    arrays = _checked_list(X) if isinstance(X, list | tuple) else [_checked_stack(X)]
    return (_DaskImages if any(map(is_dask, arrays)) else _ArrayImages)(arrays, is_list)


def _checked_stack(X: object) -> Any:
    array = _unwrap(X, "images")
    if array.ndim not in (3, 4):
        raise InputError(
            f"images has shape {array.shape}, not (n, y, x) or (n, y, x, channel); "
            "put a single image in a list, and reshape flat rows into images"
        )
    _check_shape(array.shape, array.shape[3:], "images")
    return array


def _unwrap(X: object, name: str) -> Any:
    if not isinstance(X, np.ma.MaskedArray):
        return unwrap(X, name)
    return np.ma.MaskedArray(unwrap(X.data, name), X.mask)


def _check_shape(shape: tuple[int, ...], channels: tuple[int, ...], name: str) -> None:
    if not all(shape):
        raise InputError(f"{name} has shape {shape}, which holds no pixel; give images that are not empty")
    if channels and channels[0] > _MOST_CHANNELS:
        raise InputError(
            f"{name} has shape {shape}, with over {_MOST_CHANNELS:,} channels; put the channel axis last"
        )


def _checked_list(given: Sequence[object]) -> list[Any]:
    if not given:
        raise InputError("the list of images is empty; give at least one image")
    arrays = [_unwrap(each, f"image {number}") for number, each in enumerate(given)]
    first = arrays[0]
    for number, array in enumerate(arrays):
        if array.ndim not in (2, 3):
            raise InputError(
                f"image {number} has shape {array.shape}, not (y, x) or (y, x, channel); "
                "give a list with one array for each image"
            )
        _check_shape(array.shape, array.shape[2:], f"image {number}")
        if (*array.shape, 1)[2] != (*first.shape, 1)[2]:
            raise InputError(
                f"image {number} has shape {array.shape} but image 0 has {first.shape}; "
                "give all images the same channels, on their last axis"
            )
        if array.dtype != first.dtype and array.dtype.name != first.dtype.name:
            raise InputError(
                f"image {number} is {array.dtype.name} but image 0 is {first.dtype.name}; "
                "convert them to one type and one scale"
            )
    return arrays


def _tile_type(dtype: DTypeLike) -> np.dtype:
    """Return a type that kernels can take: native, and neither boolean nor of half precision."""
    native = np.dtype(dtype).newbyteorder("=")
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(native.name, native))


def _checked_tile(values: np.ndarray, dtype: np.dtype, core: Region, extent: Region) -> Tile:
    shape, valid = (*extent.shape, -1), None
    if not np.can_cast(values.dtype, dtype):
        raise InputError(f"the images declare type {dtype}, but hold {values.dtype}; correct their dtype")
    pixels = np.ascontiguousarray(np.ma.getdata(values), dtype).reshape(shape)
    if values.dtype == bool:
        pixels = pixels * dtype.type(255)  # As a file of one bit is read.
    if np.ma.is_masked(values):
        valid = ~np.asarray(np.ma.getmaskarray(values).reshape(shape).any(axis=3))
        pixels = np.where(valid[..., None], pixels, dtype.type(0))
    fill = undeclared_fill(pixels)
    if fill or (dtype.kind == "f" and not (np.isfinite(pixels.min()) and np.isfinite(pixels.max()))):
        first = int(np.argmax((are_fills(pixels) if fill else ~np.isfinite(pixels)).any(axis=(1, 2, 3))))
        fault = f"{fill:g}" if fill else "NaN" if np.isnan(pixels[first]).any() else "infinity"
        raise InputError(
            f"image {extent.first_image + first} contains {fault}; fill such pixels, "
            "or mark them as nodata in a masked array, as numpy.ma.masked_invalid does"
        )
    return Tile(pixels, valid, core, extent)


class _ArrayImages(Images):
    """One NumPy or Zarr array (n, y, x[, channel]), or a list of them (y, x[, channel]) of any sizes."""

    def __init__(self, arrays: list[Any], is_list: bool) -> None:
        shapes = [(1, *array.shape) if is_list else array.shape for array in arrays]
        (counts, heights, widths), n_channels = np.array([each[:3] for each in shapes]).T, (*shapes[0], 1)[3]
        tiling = Tiling(counts, heights, widths, tile_side(n_channels))
        super().__init__(tiling, n_channels, _tile_type(arrays[0].dtype))
        self._arrays, self.is_list = arrays, is_list
        self.in_memory = all(isinstance(array, np.ndarray) for array in arrays)

    def _parts(self, extent: Region) -> Sequence[np.ndarray]:
        if self.is_list:
            return [array[extent.rows, extent.columns] for array in self._arrays[extent.images]]
        return [self._arrays[0][extent.images, extent.rows, extent.columns]]

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        extent = core.grown(halo).clipped()
        if len(parts := self._parts(extent)) == 1:
            return _checked_tile(parts[0], self.dtype, core, extent)
        stack: Any = np.ma.stack if any(map(np.ma.is_masked, parts)) else np.stack
        return _checked_tile(stack([np.atleast_3d(part) for part in parts]), self.dtype, core, extent)


class _DaskImages(_ArrayImages):
    """Each chunk is computed once in a pass."""

    def __init__(self, arrays: list[Any], is_list: bool) -> None:
        super().__init__(arrays, is_list)
        self._graphs: dict[int, Graph] = {}

    def _parts(self, extent: Region) -> Sequence[np.ndarray]:
        return list(dask.compute(*super()._parts(extent)))

    def _chunk_graph(self) -> tuple[dict, dict[int, list[TaskRef]]]:
        """Return a graph whose chunks each lie in one block, and the tiles that make up each block."""
        import dask.array as da

        stacks = [da.asanyarray(each)[None] if self.is_list else each for each in self._arrays]
        stacks = [each if each.ndim == 4 else each[..., None] for each in stacks]
        side, batch = self.tiling.side, int(self.tiling.group_starts[1])
        stacks = dask.optimize(*(stack.rechunk((batch, side, side, -1)) for stack in stacks))
        graph, name = dict(stacks[0].__dask_graph__()), f"tile-{uuid.uuid4().hex}"
        parts: dict[int, list[TaskRef]] = {}
        for start, stack in enumerate(stacks):  # Several stacks have one image each.
            for number, row, column, _ in np.ndindex(stack.numblocks):
                first, top, left = start + number * batch, row * side, column * side
                count, shape = stack.chunks[0][number], stack.shape[1:3]
                region = Region(first, count, shape, top, left, top + side, left + side).clipped()
                key, chunk = (name, first, row, column), TaskRef((stack.name, number, row, column, 0))
                graph[key] = Task(key, _checked_tile, chunk, self.dtype, region, region)
                parts.setdefault(int(self.tiling.blocks_at(first, top, left)), []).append(TaskRef(key))
        return graph, parts

    def block_graph(self, halo: int) -> Graph:
        if halo not in self._graphs:
            (graph, parts), name = self._chunk_graph(), f"tiles-{uuid.uuid4().hex}"
            keys = [(name, index) for index in range(self.tiling.n_blocks)]
            for index, key in enumerate(keys):
                cores = self.tiling.regions(index)
                near = self.tiling.blocks_under(cores[0].grown(halo).clipped())
                needed = List(*(part for block in near for part in parts[block]))
                graph[key] = Task(key, _assemble_block, tuple(cores), halo, needed)
            self._graphs[halo] = graph, list(map(TaskRef, keys))
        return self._graphs[halo]


def _assemble_block(cores: Sequence[Region], halo: int, parts: Sequence[Tile]) -> list[Tile]:
    return [assemble(core, core.grown(halo).clipped(), parts) for core in cores]
