"""A value for each pixel, or for each image, in the form that the images came in."""

import functools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Tile, Tiles
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.limits import active_client, single_threaded_blas
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Mapped, as_dask, gather

TileWork = Callable[[Tile], np.ndarray]


def nodata_value(dtype: DTypeLike) -> float:
    """Return what a map holds where its image has no data."""
    return np.nan if np.dtype(dtype).kind == "f" else -1


def tile_map(tile: Tile, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return the values (image, y, x) of a tile's core in their final type, with nodata marked."""
    if values.shape != tile.core.shape:
        raise ValueError(f"the map of a tile must have shape {tile.core.shape}, not {values.shape}")
    values = values.astype(dtype, copy=False)
    return values if tile.valid is None else np.where(tile.crop(tile.valid), values, nodata_value(dtype))


def _map_tile(work: TileWork, dtype: DTypeLike, tile: Tile) -> np.ndarray:
    return tile_map(tile, work(tile), dtype)


def _each_tile(work: TileWork, tiles: list[Tile]) -> list[np.ndarray]:
    with single_threaded_blas:
        return [work(tile) for tile in tiles]


def _deliver(tiles: Tiles, work: TileWork, keep: Callable[[Region, np.ndarray], None], **how: Any) -> None:
    """Hand each tile's result to `keep` in this process: on threads, as soon as it is made."""

    def keep_block(index: int, results: list[np.ndarray]) -> None:
        for region, result in zip(tiles.images.tiling.regions(index), results, strict=True):
            keep(region, result)

    each_tile = functools.partial(_each_tile, work)
    if active_client() is None:
        run_pass(tiles, lambda block: keep_block(block.index, each_tile(block.data)), minor=True, **how)
    else:
        for index, results in enumerate(gather(tiles, each_tile, **how)):
            keep_block(index, results)


def _lazy_results(tiles: Tiles, work: TileWork) -> Any:
    """Return a Dask array only to make others from: each chunk is the list of one block's results."""
    return as_dask(Mapped(tiles, functools.partial(_each_tile, work)), (), object)


def _made_from(results: Any, name: str, layer: dict, chunks: tuple, dtype: DTypeLike) -> Any:
    graph = HighLevelGraph.from_collections(name, layer, [results])
    return type(results)(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _lazy_maps(results: Any, tiling: Tiling, stack: int, dtype: DTypeLike) -> Any:
    """Return the maps (image, y, x) of a run of images of one shape."""
    start, stop = tiling.stack_starts[stack : stack + 2].tolist()
    name, side, layer, counts = f"maps-{uuid.uuid4().hex}", tiling.side, {}, {}
    for block in tiling.blocks_under(whole := replace(tiling.whole(start), n_images=stop - start)):
        for position, region in enumerate(tiling.regions(block)):
            if start <= region.first_image < stop:
                counts[region.first_image] = region.n_images
                key = name, len(counts) - 1, region.top // side, region.left // side
                layer[key] = Task(key, list.__getitem__, TaskRef((results.name, block)), position)
    sides = [tuple(min(side, size - at) for at in range(0, size, side)) for size in whole.image_shape]
    return _made_from(results, name, layer, (tuple(counts.values()), *sides), dtype)


def map_pixels(
    tiles: Tiles, work: TileWork, dtype: DTypeLike, *, title: str = "mapping", plan: MemoryPlan | None = None
) -> Any:
    """Return maps: (n, y, x), or a list of (y, x) for a list; in NumPy if the images are, else in Dask.

    ``work(tile)`` gives (image, y, x) for the tile's core. Where there is no data, a map holds NaN
    if `dtype` is floating, and else -1.
    """
    images, tiling, work = tiles.images, tiles.images.tiling, functools.partial(_map_tile, work, dtype)
    if images.in_memory:
        sizes = zip(tiling.stack_counts, tiling.stack_shapes, strict=True)
        stacks: list = [np.empty((count, *shape), dtype) for count, shape in sizes]

        def keep(region: Region, values: np.ndarray) -> None:
            stack = np.searchsorted(tiling.stack_starts, region.first_image, side="right") - 1
            first = region.first_image - tiling.stack_starts[stack]
            stacks[stack][first : first + region.n_images, region.rows, region.columns] = values

        _deliver(tiles, work, keep, title=title, plan=plan)
    else:
        results = _lazy_results(tiles, work)
        stacks = [_lazy_maps(results, tiling, stack, dtype) for stack in range(len(tiling.stack_shapes))]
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
    if not tiles.images.in_memory:
        return _lazy_rows(_lazy_results(tiles, work), tiles.images.tiling, row)
    rows = np.empty((len(tiles.images), *row.shape), row.dtype)
    pieces: dict[int, dict[tuple[int, int], np.ndarray]] = {}

    def keep(region: Region, values: np.ndarray) -> None:
        if region.is_whole:
            rows[region.images] = row.rows(values)
        else:
            pieces.setdefault(region.first_image, {})[region.top, region.left] = values

    _deliver(tiles, work, keep, title=title, plan=plan)
    for image, results in pieces.items():
        rows[image] = row.rows(row.join(results[corner] for corner in sorted(results)))[0]
    return rows


def _group_rows(row: PerImage, blocks: list[list[np.ndarray]]) -> np.ndarray:
    return row.rows(row.join(np.concatenate(results) for results in blocks))


def _lazy_rows(results: Any, tiling: Tiling, row: PerImage) -> Any:
    name, layer = f"rows-{uuid.uuid4().hex}", {}
    for group in range(tiling.n_groups):
        blocks = List(*(TaskRef((results.name, block)) for block in tiling.blocks_of(group)))
        key = (name, group, *[0] * len(row.shape))
        layer[key] = Task(key, _group_rows, row, blocks)
    chunks = (tuple(np.diff(tiling.group_starts).tolist()), *((size,) for size in row.shape))
    return _made_from(results, name, layer, chunks, row.dtype)
