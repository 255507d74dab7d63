"""Bringing windows of a collection to the driver: chosen ones, or a uniform sample."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distfrag._data.arrays import sample_indices
from distfrag._data.images.collection import Images, Tile, assemble
from distfrag._data.images.tiling import Region
from distfrag._data.images.windows import Grid, Patches, Places, by_block, parts_in
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import gather_pass

_MOST_DRAWS = 1 << 22  # Places tried at once, where most of them touch nodata.


def grid_of(images: Images, size: Sequence[int], stride: Sequence[int] = (1, 1)) -> Grid:
    tiling = images.tiling
    return Grid(tiling.stack_counts, tiling.stack_shapes, size, stride, images.n_channels, images.dtype)


def _draw(grid: Grid, count: int, rng: np.random.Generator) -> Places:
    return grid.locate(sample_indices(grid.n_chosen, count, rng))


def _cut_block(grid: Grid, wanted: dict[int, Places], channels: slice, block: Block) -> Patches:
    places = wanted[block.index]
    tiles = (replace(tile, pixels=tile.pixels[..., channels]) for tile in block.data)
    return grid.cut(places, parts_in(tiles, places, np.arange(len(places))))


def _read_whole(images: Images, grid: Grid, places: Places, channels: slice = slice(None)) -> Patches:
    """Return the windows at `places` that are free of nodata, in order."""
    if not len(places):
        nothing = np.empty((0, *grid.size, grid.n_channels), grid.dtype)
        return Patches(places.image, places.top, places.left, nothing)
    # A window is read with the tile of its middle, which halves the halo.
    middles = places.counted_from(0, -(grid.size[0] // 2), -(grid.size[1] // 2))
    wanted = {block: places[chosen] for block, chosen in by_block(images.tiling, middles).items()}
    tiles, work = images.tiles(max(grid.size) // 2), functools.partial(_cut_block, grid, wanted, channels)
    if images.in_memory:
        parts = [work(Block(index, tiles, [tiles.read])) for index in wanted]
    else:
        parts = gather_pass(tiles, work, blocks=list(wanted), title="reading windows", minor=True)
    found = Patches.join(parts)
    return found[np.lexsort((found.left, found.top, found.image))]


def sample_windows(
    images: Images, count: int, size: int | tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, Places]:
    """Return `count` different windows (n, y, x, channel) free of nodata, and their places, in order.

    All places are equally likely. There are fewer windows, or none, if there are too few places or
    nearly all of them touch nodata.
    """
    grid = grid_of(images, size if isinstance(size, tuple) else (size, size))
    found = _read_whole(images, grid, _draw(grid, count, rng))
    if len(found) < count < grid.n_chosen:
        enough = int(1.2 * count * count / max(1, len(found))) + 1000
        tried = _draw(grid, max(count, min(_MOST_DRAWS, enough)), rng)
        whole = _read_whole(images, grid, tried, channels=slice(0))
        found = _read_whole(images, grid, whole[sample_indices(len(whole), count, rng)])
    return found.pixels, Places(found.image, found.top, found.left)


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
    middles = _draw(grid_of(images, (1, 1)), count, rng)
    shapes = images.tiling.shapes_of(middles.image)
    sizes = np.minimum(shapes, side)
    corners = np.clip(np.column_stack([middles.top, middles.left]) - side // 2, 0, shapes - sizes)
    crops = np.unique(np.column_stack([middles.image, shapes, corners, corners + sizes]), axis=0)
    regions = [Region(image, 1, (height, width), *box) for image, height, width, *box in crops.tolist()]
    return read_regions(images, regions)
