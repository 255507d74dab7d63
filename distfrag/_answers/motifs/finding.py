"""Finding motifs in the tiles of a collection. An occurrence belongs to the tile that holds its middle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.searching.searcher import Found, Searcher
from distfrag._answers.motifs.shape import Shape, sizes_of
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images
from distfrag._data.images.tiles import Tile
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import MemoryPlan, plan_memory

OCCURRENCE = np.dtype(
    [
        ("image", np.int64),
        ("motif", np.int32),
        ("top", np.int32),
        ("left", np.int32),
        ("down", np.int8),  # In quarters of a pixel.
        ("across", np.int8),
        ("is_hidden", np.bool_),  # In part, by something in front of it.
        ("error", np.float64),
        ("visible", np.float32),
    ]
)
_CONTEXT = 24  # Pixels that the blurs and descriptors of an anchor see.
_LEAST_HIDDEN = 0.02
_BYTES_PER_PIXEL, _BYTES_PER_VALUE = 56, 16


class Findings(NamedTuple):
    """The occurrences that belong to a tile, and the motif at each pixel of its core, or -1."""

    occurrences: np.ndarray
    labels: np.ndarray


def halo_for(side: int) -> int:
    """Return the halo in which motifs of this side, and those that compete with them, are seen whole."""
    return side + _CONTEXT


def plan_finding(images: Images, side: int, model_bytes: int = 0, more_per_pixel: int = 0) -> MemoryPlan:
    tiles = images.tiles(halo_for(side))
    largest = int(
        np.minimum(images.tiling.stack_shapes, images.tiling.side + 2 * tiles.halo).prod(axis=1).max()
    )
    work = largest * (_BYTES_PER_PIXEL + _BYTES_PER_VALUE * images.n_channels)
    results = (12 + more_per_pixel) * images.tiling.most_pixels()
    return plan_memory(
        "finding motifs", driver_bytes=model_bytes, task_bytes=tiles.block_bytes + work + results
    )


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, OCCURRENCE), *parts])


class Finder:
    def __init__(self, shapes: Sequence[Shape], units: Units) -> None:
        self._searcher, self._units = Searcher(shapes, units), units
        self.sizes = sizes_of(shapes)
        self.halo = halo_for(int(self.sizes.max(initial=0)))

    def _search(self, tile: Tile, index: int) -> Found:
        valid = None if tile.valid is None else tile.valid[index]
        return self._searcher.find(self._units.planes(tile.pixels[index], valid))

    def _occurrences(self, tile: Tile, index: int, places: np.ndarray) -> np.ndarray:
        found = np.empty(len(places), OCCURRENCE)
        for name in ("motif", "down", "across", "visible"):
            found[name] = places[name]
        found["image"], found["is_hidden"] = tile.core.first_image + index, places["hidden"] > _LEAST_HIDDEN
        found["top"], found["left"] = places["top"] + tile.extent.top, places["left"] + tile.extent.left
        found["error"] = places["error"].astype(np.float64) * self._units.unit**2
        return found[np.lexsort((found["motif"], found["left"], found["top"]))]

    def _own(self, tile: Tile, found: np.ndarray) -> np.ndarray:
        core = tile.core
        if core.is_whole:
            return found
        middles = np.column_stack([found["top"], found["left"]]) + self.sizes[found["motif"]] // 2
        middles = middles.clip(0, np.subtract(core.image_shape, 1))
        return found[((middles >= (core.top, core.left)) & (middles < (core.bottom, core.right))).all(axis=1)]

    def find(self, tile: Tile) -> Findings:
        labels, parts = np.empty(tile.core.shape, np.int32), []
        for index in range(len(labels)):
            found = self._search(tile, index)
            labels[index] = np.append(found.places["motif"], np.int32(-1))[tile.crop(found.owners[None])[0]]
            parts.append(self._own(tile, self._occurrences(tile, index, found.places)))
        return Findings(join(parts), labels)

    def labels(self, tile: Tile) -> np.ndarray:
        return self.find(tile).labels

    def showing(self, tile: Tile) -> np.ndarray:
        """Return the occurrences that have a pixel in a tile's core, whichever tile they belong to."""
        parts = []
        for index in range(tile.core.n_images):
            found = self._search(tile, index)
            areas = np.bincount(tile.crop(found.owners[None]).ravel() + 1, minlength=len(found.places) + 1)
            parts.append(self._occurrences(tile, index, found.places[areas[1:] > 0]))
        return join(parts)

    def occurrences(self, tiles: Sequence[Tile]) -> np.ndarray:
        """Return those that belong to a block's tiles, by image, row and column."""
        return join(
            [
                self._own(tile, self._occurrences(tile, index, self._search(tile, index).places))
                for tile in tiles
                for index in range(tile.core.n_images)
            ]
        )

    def in_block(self, block: Block) -> np.ndarray:
        return self.occurrences(block.data)
