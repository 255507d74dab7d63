"""Running some work on a few images of a collection, wherever they lie, to learn from its results."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import gather_pass

T = TypeVar("T")


def one_image(tile: Tile, image: int) -> Tile:
    """Return the part of a tile that belongs to one of the collection's images."""
    part = slice(image - tile.core.first_image, image - tile.core.first_image + 1)
    core, extent = (replace(each, first_image=image, n_images=1) for each in (tile.core, tile.extent))
    return Tile(tile.pixels[part], None if tile.valid is None else tile.valid[part], core, extent)


def tiles_of(images: Images, chosen: np.ndarray) -> np.ndarray:
    """Return (block, image) for each tile of some images."""
    under = (images.tiling.blocks_under(images.tiling.whole(image)) for image in chosen)
    return np.array([(block, image) for image, blocks in zip(chosen, under, strict=True) for block in blocks])


def _in_block(work: Callable[[Tile], T], wanted: np.ndarray, block: Block) -> list[tuple[Region, T]]:
    tiles = (
        one_image(tile, image)
        for tile in block.data
        for image in wanted[wanted[:, 0] == block.index, 1].tolist()
        if tile.core.first_image <= image < tile.core.images.stop
    )
    return [(tile.core, work(tile)) for tile in tiles]


def visit(
    images: Images, wanted: np.ndarray, halo: int, work: Callable[[Tile], T], title: str, plan: MemoryPlan
) -> list[tuple[Region, T]]:
    """Bring ``work(tile)`` to the driver, with the tile's core, for some rows of `tiles_of`."""
    blocks, each = np.unique(wanted[:, 0]).tolist(), functools.partial(_in_block, work, wanted)
    found = gather_pass(images.tiles(halo), each, blocks=blocks, title=title, plan=plan)
    return [pair for pairs in found for pair in pairs]
