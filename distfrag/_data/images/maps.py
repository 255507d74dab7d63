"""A value for each pixel, or for each image, in the form that the images came in."""

import functools
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Tile, Tiles
from distfrag._data.images.tiling import Tiling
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


def _block_maps(work: TileWork, dtype: DTypeLike, tiles: list[Tile]) -> list[np.ndarray]:
    with single_threaded_blas:
        return [tile_map(tile, work(tile), dtype) for tile in tiles]


def _made_from(results: Any, name: str, layer: dict, chunks: tuple, dtype: DTypeLike) -> Any:
    """`results` is a Dask array only to make others from: each chunk is what one block gives."""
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
    images, tiling, each = tiles.images, tiles.images.tiling, functools.partial(_block_maps, work, dtype)
    if images.in_memory:
        sizes = zip(tiling.stack_counts, tiling.stack_shapes, strict=True)
        stacks: list = [np.empty((count, *shape), dtype) for count, shape in sizes]

        def keep(index: int, results: list[np.ndarray]) -> None:
            for region, values in zip(tiling.regions(index), results, strict=True):
                stack = np.searchsorted(tiling.stack_starts, region.first_image, side="right") - 1
                first = region.first_image - tiling.stack_starts[stack]
                stacks[stack][first : first + region.n_images, region.rows, region.columns] = values

        if active_client() is None:  # Threads fill the maps, which saves a copy of them all.
            run_pass(
                tiles, lambda block: keep(block.index, each(block.data)), minor=True, title=title, plan=plan
            )
        else:
            for index, results in enumerate(gather(tiles, each, title=title, plan=plan)):
                keep(index, results)
    else:
        lazy = as_dask(Mapped(tiles, each), (), object)
        stacks = [_lazy_maps(lazy, tiling, stack, dtype) for stack in range(len(tiling.stack_shapes))]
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

    def rows(self, results: np.ndarray) -> np.ndarray:
        return self.finish(results).astype(self.dtype, copy=False)

    def of_block(self, tiles: Sequence[Tile], results: Sequence[np.ndarray]) -> np.ndarray:
        """Return the rows of a block of whole images, or a tile's share of its image's."""
        return self.rows(np.concatenate(results)) if tiles[0].core.is_whole else results[0]

    def of_group(self, blocks: Iterable[np.ndarray], n_blocks: int) -> np.ndarray:
        joined = functools.reduce(self.combine, blocks)
        return self.rows(joined) if n_blocks > 1 else joined


def _block_rows(work: TileWork, row: PerImage, tiles: list[Tile]) -> np.ndarray:
    with single_threaded_blas:
        return row.of_block(tiles, [work(tile) for tile in tiles])


def map_images(
    tiles: Tiles, work: TileWork, row: PerImage, *, title: str = "mapping", plan: MemoryPlan | None = None
) -> Any:
    """Return a row for each image: in NumPy if the images are, else in Dask."""
    tiling, each = tiles.images.tiling, functools.partial(_block_rows, work, row)
    groups = list(map(tiling.blocks_of, range(tiling.n_groups)))
    if tiles.images.in_memory:
        found = gather(tiles, each, title=title, plan=plan)
        rows = np.empty((tiling.n_images, *row.shape), row.dtype)
        for group, own in reversed(list(enumerate(groups))):  # From the end, so as to let go of each block.
            rows[slice(*tiling.group_starts[group : group + 2])] = row.of_group(found[own.start :], len(own))
            del found[own.start :]
        return rows
    results, name, layer = as_dask(Mapped(tiles, each), (), object), f"rows-{uuid.uuid4().hex}", {}
    for group, own in enumerate(groups):
        key, blocks = (name, group, *[0] * len(row.shape)), List(*(TaskRef((results.name, at)) for at in own))
        layer[key] = Task(key, row.of_group, blocks, len(own))
    chunks = (tuple(np.diff(tiling.group_starts).tolist()), *((size,) for size in row.shape))
    return _made_from(results, name, layer, chunks, row.dtype)
