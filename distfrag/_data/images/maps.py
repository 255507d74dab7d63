"""A value for each pixel, or for each image, in the form that the images came in."""

import functools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Tiles
from distfrag._data.images.tiles import Tile
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.blocks import Block
from distfrag._runtime.limits import active_client, single_threaded_blas
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import gather_pass, run_pass

if TYPE_CHECKING:
    import dask.array

TileWork = Callable[[Tile], np.ndarray]
_BlockWork = Callable[[list[Tile]], list[np.ndarray]]


def nodata_value(dtype: DTypeLike) -> float:
    """Return what a map holds where its image has no data."""
    return np.nan if np.dtype(dtype).kind == "f" else -1


def tile_map(tile: Tile, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return the values (image, y, x) of a tile's core in their final type, with nodata marked."""
    if values.shape != tile.core.shape:
        raise ValueError(f"the map of a tile must have shape {tile.core.shape}, not {values.shape}")
    values = values.astype(dtype, copy=False)
    return values if tile.valid is None else np.where(tile.crop(tile.valid), values, nodata_value(dtype))


def _map_tiles(work: TileWork, dtype: DTypeLike, tiles: list[Tile]) -> list[np.ndarray]:
    return [tile_map(tile, work(tile), dtype) for tile in tiles]


def _each_tile(work: TileWork, tiles: list[Tile]) -> list[np.ndarray]:
    return [work(tile) for tile in tiles]


def _on_tiles(function: _BlockWork, block: Block) -> list[np.ndarray]:
    return function(block.data)


def _with_one_blas_thread(function: _BlockWork, tiles: list[Tile]) -> list[np.ndarray]:
    with single_threaded_blas:
        return function(tiles)


def _deliver(
    tiles: Tiles,
    function: _BlockWork,
    keep: Callable[[Region, np.ndarray], None],
    title: str,
    plan: MemoryPlan | None,
) -> None:
    """Hand each tile's result to `keep` in this process: on threads, as soon as it is made."""

    def keep_block(index: int, results: list[np.ndarray]) -> None:
        for region, result in zip(tiles.images.tiling.regions(index), results, strict=True):
            keep(region, result)

    if active_client() is None:
        run_pass(
            tiles,
            lambda block: keep_block(block.index, function(block.data)),
            title=title,
            minor=True,
            plan=plan,
        )
        return
    for index, results in enumerate(
        gather_pass(tiles, functools.partial(_on_tiles, function), title=title, minor=True, plan=plan)
    ):
        keep_block(index, results)


@dataclass
class _LazyResults:
    """A graph with a task for each block, from which Dask arrays are made."""

    tiling: Tiling
    name: str
    layers: dict[str, dict[Key, object]]

    @classmethod
    def of(cls, tiles: Tiles, function: _BlockWork) -> "_LazyResults":
        name, own = f"results-{uuid.uuid4().hex}", tiles.dask_graph()
        graph: dict[Key, object] = {} if own is None else dict(own[0])
        work, source = TaskRef(f"work-{name}"), TaskRef(f"tiles-{name}")
        graph[work.key] = DataNode(work.key, function)
        if own is None:
            graph[source.key] = DataNode(source.key, tiles)
        for index in range(tiles.n_blocks):
            block = Task(None, Tiles.read, source, index) if own is None else own[1][index]
            graph[name, index] = Task((name, index), _with_one_blas_thread, work, block)
        return cls(tiles.images.tiling, name, {name: graph})

    def array(self, name: str, layer: dict, chunks: tuple, dtype: DTypeLike) -> "dask.array.Array":
        import dask.array as da

        graph = HighLevelGraph({**self.layers, name: layer}, {self.name: set(), name: {self.name}})
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def stack_maps(self, stack: int, dtype: DTypeLike) -> "dask.array.Array":
        """Return the maps (image, y, x) of a run of images of one shape."""
        tiling, name, layer = self.tiling, f"maps-{uuid.uuid4().hex}", {}
        counts: list[int] = []
        start, stop = tiling.stack_starts[stack : stack + 2].tolist()
        while start < stop:
            first = int(tiling.blocks_at(start, 0, 0))
            for block in tiling.blocks_of(tiling.group_of(first)):
                regions = tiling.regions(block)
                position = [region.first_image for region in regions].index(start)
                region = regions[position]
                key = name, len(counts), region.top // tiling.side, region.left // tiling.side
                layer[key] = Task(key, list.__getitem__, TaskRef((self.name, block)), position)
            counts.append(region.n_images)
            start += region.n_images
        side = tiling.side
        sides = [tuple(min(side, size - at) for at in range(0, size, side)) for size in region.image_shape]
        return self.array(name, layer, (tuple(counts), *sides), dtype)


def map_pixels(
    tiles: Tiles, work: TileWork, dtype: DTypeLike, *, title: str = "mapping", plan: MemoryPlan | None = None
) -> Any:
    """Return maps: (n, y, x), or a list of (y, x) for a list; in NumPy if the images are, else in Dask.

    ``work(tile)`` gives (image, y, x) for the tile's core. Where there is no data, a map holds NaN
    if `dtype` is floating, and else -1.
    """
    images, function = tiles.images, functools.partial(_map_tiles, work, dtype)
    tiling = images.tiling
    if images.in_memory:
        sizes = zip(tiling.stack_counts, tiling.stack_shapes, strict=True)
        stacks: list = [np.empty((count, *shape), dtype) for count, shape in sizes]

        def keep(region: Region, values: np.ndarray) -> None:
            stack = np.searchsorted(tiling.stack_starts, region.first_image, side="right") - 1
            first = region.first_image - tiling.stack_starts[stack]
            stacks[stack][first : first + region.n_images, region.rows, region.columns] = values

        _deliver(tiles, function, keep, title, plan)
    else:
        results = _LazyResults.of(tiles, function)
        stacks = [results.stack_maps(stack, dtype) for stack in range(len(tiling.stack_shapes))]
    return [image for stack in stacks for image in stack] if images.is_list else stacks[0]


@dataclass(frozen=True)
class PerImage:
    """How the results (image, ...) of tiles become a row of `shape` and `dtype` for each image.

    `combine`, such as `numpy.add`, joins two results of a large image's tiles, always in the same
    order. `finish` then turns the results of whole images into their rows.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray

    def join(self, results: Iterable[np.ndarray]) -> np.ndarray:
        return functools.reduce(self.combine, results)

    def rows(self, results: np.ndarray) -> np.ndarray:
        return self.finish(results).astype(self.dtype, copy=False)


def map_images(
    tiles: Tiles, work: TileWork, row: PerImage, *, title: str = "mapping", plan: MemoryPlan | None = None
) -> Any:
    """Return a row for each image: in NumPy if the images are, else in Dask."""
    tiling, function = tiles.images.tiling, functools.partial(_each_tile, work)
    if not tiles.images.in_memory:
        return _lazy_rows(_LazyResults.of(tiles, function), row)
    rows = np.empty((tiling.n_images, *row.shape), row.dtype)
    pieces: dict[int, dict[tuple[int, int], np.ndarray]] = {}

    def keep(region: Region, values: np.ndarray) -> None:
        if region.is_whole:
            rows[region.images] = row.rows(values)
        else:
            pieces.setdefault(region.first_image, {})[region.top, region.left] = values

    _deliver(tiles, function, keep, title, plan)
    for image, results in pieces.items():
        rows[image] = row.rows(row.join(results[corner] for corner in sorted(results)))[0]
    return rows


def _group_rows(row: PerImage, blocks: list[list[np.ndarray]]) -> np.ndarray:
    return row.rows(row.join(np.concatenate(results) for results in blocks))


def _lazy_rows(results: _LazyResults, row: PerImage) -> "dask.array.Array":
    tiling, name, layer = results.tiling, f"rows-{uuid.uuid4().hex}", {}
    for group in range(tiling.n_groups):
        blocks = List(*(TaskRef((results.name, block)) for block in tiling.blocks_of(group)))
        key = (name, group, *[0] * len(row.shape))
        layer[key] = Task(key, _group_rows, row, blocks)
    chunks = (tuple(np.diff(tiling.group_starts).tolist()), *((size,) for size in row.shape))
    return results.array(name, layer, chunks, row.dtype)
