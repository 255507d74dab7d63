"""Finding motifs in the tiles of a collection. An occurrence belongs to the tile that holds its middle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.kernels.places import PHASES
from distfrag._answers.motifs.searching.anchors import stacks_of
from distfrag._answers.motifs.searching.searcher import Found, Searcher, search_bytes
from distfrag._answers.motifs.shape import Form, Shape, sizes_of
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images, Tile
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


class Findings(NamedTuple):
    """The occurrences that belong to a tile, and the motif at each pixel of its core, or -1."""

    occurrences: np.ndarray
    labels: np.ndarray


def plan_finding(images: Images, side: int, model_bytes: int = 0, more_per_pixel: int = 0) -> MemoryPlan:
    tiles = images.tiles(side + _CONTEXT)
    sizes = np.minimum(images.tiling.stack_shapes, images.tiling.side + 2 * tiles.halo)
    work = search_bytes(sizes, len(images), images.n_channels)
    results = (12 + more_per_pixel) * images.tiling.most_pixels()
    return plan_memory(
        "finding motifs", driver_bytes=model_bytes, task_bytes=tiles.block_bytes + work + results
    )


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, OCCURRENCE), *parts])


def in_order(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join occurrences, and sort them by image, row and column."""
    found = join(parts)
    return found[np.lexsort((found["motif"], found["left"], found["top"], found["image"]))]


class Finder:
    def __init__(self, shapes: Sequence[Shape], forms: Sequence[Form], units: Units) -> None:
        forms = [*(Form(shape, motif, 0, 0) for motif, shape in enumerate(shapes)), *forms]
        self._searcher, self._units = Searcher([form.shape for form in forms], units), units
        self._forms = np.array([form[1:] for form in forms], np.int32).reshape(-1, 3)
        self.sizes = units.shrink * sizes_of(shapes)
        # In the halo, a motif and those that compete with it are seen whole.
        self.halo = int(self.sizes.max(initial=0)) + units.shrink * _CONTEXT

    def _search(self, tile: Tile) -> Iterator[tuple[slice, Found, np.ndarray]]:
        """Yield each stack of a tile's images, what is found there, and that as `OCCURRENCE`s."""
        units, extent = self._units, tile.extent
        for some in stacks_of(*extent.shape):
            planes = units.planes(tile.pixels[some], None if tile.valid is None else tile.valid[some])
            planes = units.coarsened(planes, extent.top, extent.left)
            found = self._searcher.find(planes)
            places, rows = found.places, np.zeros(len(found.places), OCCURRENCE)
            rows["motif"], rows["top"], rows["left"] = self._forms[places["motif"]].T
            rows["visible"] = places["visible"]
            rows["image"] = places["image"].astype(np.int64) + extent.first_image + some.start
            rows["is_hidden"] = places["hidden"] > _LEAST_HIDDEN
            rows["error"] = places["error"].astype(np.float64) * units.unit**2
            for side, phase, start in (("top", "down", extent.top), ("left", "across", extent.left)):
                rows[side] += (start // units.shrink + places[side]) * units.shrink
                if units.shrink == 1:
                    rows[phase] = places[phase]
                else:
                    rows[side] += self._nudges(places[phase])
            yield some, found, rows

    def _nudges(self, phases: np.ndarray) -> np.ndarray:
        """Return the phases of a shrunk search in whole pixels of the image."""
        return np.rint(phases * (self._units.shrink / PHASES)).astype(np.int32)

    def _owners(self, tile: Tile, some: slice, found: Found) -> np.ndarray:
        """Return the row of the place at each pixel of a stack's core, or -1."""
        step, extent, owners = self._units.shrink, tile.extent, found.owners
        if step > 1:
            image, y, x = np.nonzero(owners >= 0)
            rows, owners = owners[image, y, x], np.full(tile.pixels[some].shape[:3], -1, np.int32)
            y = step * y + self._nudges(found.places["down"])[rows] - extent.top % step
            x = step * x + self._nudges(found.places["across"])[rows] - extent.left % step
            for down, across in np.ndindex(step, step):
                inside = (
                    (y >= -down)
                    & (y < extent.shape[1] - down)
                    & (x >= -across)
                    & (x < extent.shape[2] - across)
                )
                owners[image[inside], y[inside] + down, x[inside] + across] = rows[inside]
            if tile.valid is not None:
                owners[~tile.valid[some]] = -1
        return owners[:, *tile.core.within(extent)[1:]]

    def _own(self, tile: Tile, found: np.ndarray) -> np.ndarray:
        core = tile.core
        if core.is_whole:
            return found
        middles = np.column_stack([found["top"], found["left"]]) + self.sizes[found["motif"]] // 2
        middles = middles.clip(0, np.subtract(core.image_shape, 1))
        return found[((middles >= (core.top, core.left)) & (middles < (core.bottom, core.right))).all(axis=1)]

    def find(self, tile: Tile) -> Findings:
        labels, parts = np.empty(tile.core.shape, np.int32), []
        for some, found, rows in self._search(tile):
            labels[some] = np.append(rows["motif"], np.int32(-1))[self._owners(tile, some, found)]
            parts.append(self._own(tile, rows))
        return Findings(in_order(parts), labels)

    def labels(self, tile: Tile) -> np.ndarray:
        return self.find(tile).labels

    def showing(self, tile: Tile) -> np.ndarray:
        """Return the occurrences that have a pixel in a tile's core, whichever tile they belong to."""
        parts = []
        for some, found, rows in self._search(tile):
            areas = np.bincount(self._owners(tile, some, found).ravel() + 1, minlength=len(rows) + 1)
            parts.append(rows[areas[1:] > 0])
        return in_order(parts)

    def occurrences(self, tiles: Sequence[Tile]) -> np.ndarray:
        """Return those that belong to a block's tiles, by image, row and column."""
        return in_order([self._own(tile, rows) for tile in tiles for _, _, rows in self._search(tile)])

    def in_block(self, block: Block) -> np.ndarray:
        return self.occurrences(block.data)
