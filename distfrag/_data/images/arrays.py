"""Images that the caller holds: NumPy, Zarr and Dask arrays, and lists of them."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.base import is_dask_collection
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from distfrag._data.files.formats.header import are_fills, undeclared_fill
from distfrag._data.images.collection import Images
from distfrag._data.images.tiles import Tile, assemble
from distfrag._data.images.tiling import Region, Tiling, tile_side
from distfrag._runtime.errors import InputError

if TYPE_CHECKING:
    import dask.array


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


class StackedImages(Images):
    """A NumPy or Zarr array (n, y, x[, channel])."""

    def __init__(self, array: Any) -> None:
        count, height, width, n_channels = (*array.shape, 1)[:4]
        tiling = Tiling([count], [height], [width], tile_side(n_channels))
        super().__init__(tiling, n_channels, _tile_type(array.dtype))
        self.in_memory = isinstance(array, np.ndarray)
        self._array = array

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        extent = core.grown(halo).clipped()
        values = self._array[extent.images, extent.rows, extent.columns]
        return _checked_tile(values, self.dtype, core, extent)


class ListedImages(Images):
    """NumPy or Zarr arrays (y, x[, channel]), of one type and any sizes."""

    is_list = True

    def __init__(self, arrays: Sequence[Any]) -> None:
        n_channels = (*arrays[0].shape, 1)[2]
        heights, widths = np.array([array.shape[:2] for array in arrays]).T
        tiling = Tiling(np.ones(len(arrays), int), heights, widths, tile_side(n_channels))
        super().__init__(tiling, n_channels, _tile_type(arrays[0].dtype))
        self.in_memory = all(isinstance(array, np.ndarray) for array in arrays)
        self._arrays = arrays

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        extent = core.grown(halo).clipped()
        shape = (*extent.shape[1:], -1)
        parts = [array[extent.rows, extent.columns].reshape(shape) for array in self._arrays[extent.images]]
        stack: Any = np.ma.stack if any(map(np.ma.is_masked, parts)) else np.stack
        return _checked_tile(stack(parts) if len(parts) > 1 else parts[0], self.dtype, core, extent)


class DaskImages(Images):
    """Dask arrays (n, y, x, channel), one after another. Each chunk is computed once in a pass."""

    def __init__(self, stacks: Sequence["dask.array.Array"], *, is_list: bool) -> None:
        counts, heights, widths, channels = np.array([stack.shape for stack in stacks]).T
        tiling = Tiling(counts, heights, widths, tile_side(channels[0]))
        super().__init__(tiling, channels[0], _tile_type(stacks[0].dtype))
        self.is_list = is_list
        self._stacks, self._starts = stacks, np.cumsum(counts) - counts
        self._graphs: dict[int, tuple[dict[Key, object], list[TaskRef]]] = {}

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        import dask.array as da

        extent = core.grown(halo).clipped()
        stacks = self._stacks[extent.images] if self.is_list else [self._stacks[0][extent.images]]
        values = da.concatenate([stack[:, extent.rows, extent.columns] for stack in stacks]).compute()
        return _checked_tile(values, self.dtype, core, extent)

    def _chunk_graph(self) -> tuple[dict[Key, object], dict[int, list[TaskRef]]]:
        """Return a graph whose chunks each lie in one block, and the tiles that make up each block."""
        from dask import optimize

        side, batch = self.tiling.side, int(self.tiling.group_starts[1])
        stacks = optimize(*(stack.rechunk((batch, side, side, -1)) for stack in self._stacks))
        graph, name = dict(stacks[0].__dask_graph__()), f"tile-{uuid.uuid4().hex}"
        parts: dict[int, list[TaskRef]] = {}
        for start, stack in zip(self._starts.tolist(), stacks, strict=True):
            for number, row, column, _ in np.ndindex(stack.numblocks):
                first, top, left = start + number * batch, row * side, column * side
                count, shape = stack.chunks[0][number], stack.shape[1:3]
                region = Region(first, count, shape, top, left, top + side, left + side).clipped()
                key, chunk = (name, first, row, column), TaskRef((stack.name, number, row, column, 0))
                graph[key] = Task(key, _checked_tile, chunk, self.dtype, region, region)
                parts.setdefault(int(self.tiling.blocks_at(first, top, left)), []).append(TaskRef(key))
        return graph, parts

    def block_graph(self, halo: int) -> tuple[dict[Key, object], list[TaskRef]]:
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


def array_images(arrays: Any) -> Images:
    """Return the images of one checked array (n, y, x[, channel]), or of a list of (y, x[, channel])."""
    is_list = isinstance(arrays, list)
    if not any(map(is_dask_collection, arrays if is_list else [arrays])):
        return ListedImages(arrays) if is_list else StackedImages(arrays)
    import dask.array as da

    stacks = [da.asanyarray(array)[None] for array in arrays] if is_list else [arrays]
    return DaskImages([each if each.ndim == 4 else each[..., None] for each in stacks], is_list=is_list)
