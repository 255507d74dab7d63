"""Bringing windows of a collection to the driver: chosen ones, or a uniform sample."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distfrag._data.arrays import sample_indices
from distfrag._data.images.collection import Images
from distfrag._data.images.tiles import Tile, assemble
from distfrag._data.images.tiling import Region
from distfrag._data.images.windows import Grid, Places, are_whole, copy_windows
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import gather_pass

_MOST_DRAWS = 1 << 22  # Places tried at once, where most of them touch nodata.


def _draw(grid: Grid, count: int, rng: np.random.Generator) -> Places:
    return grid.locate(sample_indices(grid.count, count, rng))


def _cut(shape: tuple[int, int], places: Places, tiles: list[Tile], pixels: bool) -> tuple:
    """Return the windows of one block, whose places are sorted by image, and which are free of nodata."""
    windows, whole = [], np.ones(len(places), bool)
    for tile in tiles:
        mine = slice(*np.searchsorted(places.image, [tile.core.first_image, tile.core.images.stop]))
        if mine.start == mine.stop:
            continue
        whole[mine] = are_whole(tile, places[mine], shape)
        if pixels:
            windows.append(copy_windows(tile.pixels, places[mine].within(tile), shape))
    return np.concatenate(windows) if pixels else None, whole


def _cut_block(shape: tuple[int, int], wanted: dict[int, Places], pixels: bool, block: Block) -> tuple:
    return _cut(shape, wanted[block.index], block.data, pixels)


def _visit(images: Images, places: Places, shape: tuple[int, int], *, pixels: bool) -> tuple:
    # A window is read with the tile of its middle, which halves the halo.
    blocks = images.tiling.blocks_at(places.image, places.top + shape[0] // 2, places.left + shape[1] // 2)
    order = np.lexsort((places.image, blocks))
    numbers, firsts = np.unique(blocks[order], return_index=True)
    wanted = dict(zip(numbers.tolist(), (places[part] for part in np.split(order, firsts[1:])), strict=True))
    tiles = images.tiles(max(shape) // 2)
    if images.in_memory:
        parts = [_cut(shape, at, tiles.read(index), pixels) for index, at in wanted.items()]
    else:
        work = functools.partial(_cut_block, shape, wanted, pixels)
        parts = gather_pass(tiles, work, blocks=list(wanted), title="reading windows", minor=True)
    (windows, whole), back = zip(*parts, strict=True), np.argsort(order)
    return np.concatenate(windows)[back] if pixels else None, np.concatenate(whole)[back]


def _shape(size: int | tuple[int, int]) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def read_windows(
    images: Images, places: Places, size: int | tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return windows (n, y, x, channel) that lie inside their images, and which are free of nodata."""
    if not len(places):
        return np.empty((0, *_shape(size), images.n_channels), images.dtype), np.empty(0, bool)
    return _visit(images, places, _shape(size), pixels=True)


def sample_windows(
    images: Images, count: int, size: int | tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, Places]:
    """Return `count` different windows (n, y, x, channel) free of nodata, and their places, in order.

    All places are equally likely. There are fewer windows, or none, if there are too few places or
    nearly all of them touch nodata.
    """
    shape = _shape(size)
    grid = Grid(images.tiling.stack_counts, images.tiling.stack_shapes, shape)
    places = _draw(grid, count, rng)
    windows, whole = read_windows(images, places, shape)
    if whole.all() or len(places) == grid.count:
        return windows[whole], places[whole]
    enough = int(1.2 * count * count / max(1, whole.sum())) + 1000
    places = _draw(grid, max(count, min(_MOST_DRAWS, enough)), rng)
    places = places[_visit(images, places, shape, pixels=False)[1]]
    places = places[sample_indices(len(places), count, rng)]
    return read_windows(images, places, shape)[0], places


def _parts_in_block(wanted: dict[int, list[tuple[int, Region]]], block: Block) -> list[tuple[int, Tile]]:
    parts = []
    for number, region in wanted[block.index]:
        for tile in block.data:
            if (shared := region.overlap(tile.core)).n_pixels:
                part = assemble(shared, shared, [tile])
                parts.append((number, replace(part, pixels=part.pixels.copy())))  # A view holds the block.
    return parts


def read_regions(images: Images, regions: Sequence[Region]) -> list[Tile]:
    """Bring regions that lie inside their images to the driver, in one pass."""
    if images.in_memory or not regions:
        return [images.read_tile(region) for region in regions]
    wanted: dict[int, list[tuple[int, Region]]] = {}
    for number, region in enumerate(regions):
        for block in images.tiling.blocks_under(region):
            wanted.setdefault(block, []).append((number, region))
    work = functools.partial(_parts_in_block, wanted)
    parts: list[list[Tile]] = [[] for _ in regions]
    for found in gather_pass(images.tiles(), work, blocks=sorted(wanted), title="reading crops", minor=True):
        for number, part in found:
            parts[number].append(part)
    return [assemble(region, region, each) for region, each in zip(regions, parts, strict=True)]


def sample_crops(images: Images, count: int, side: int, rng: np.random.Generator) -> list[Tile]:
    """Return squares of `side` around `count` random pixels, moved or cut to fit their images.

    They come in the collection's order, and a square that is drawn twice is given once.
    """
    middles = _draw(Grid(images.tiling.stack_counts, images.tiling.stack_shapes, (1, 1)), count, rng)
    shapes = images.tiling.shapes_of(middles.image)
    sizes = np.minimum(shapes, side)
    corners = np.clip(np.column_stack([middles.top, middles.left]) - side // 2, 0, shapes - sizes)
    crops = np.unique(np.column_stack([middles.image, shapes, corners, corners + sizes]), axis=0)
    regions = [Region(image, 1, (height, width), *box) for image, height, width, *box in crops.tolist()]
    return read_regions(images, regions)
