"""How a collection of images is cut into tiles, and the tiles grouped into blocks.

An image that fits in a tile is never cut, and shares a block with its neighbours in the collection.
A larger one is cut on a square grid, and each of its tiles is a block.
"""

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

_LARGEST_SIDE = 1024
_SMALLEST_SIDE = 64
_TILE_VALUES = 4 << 20
_MOST_IMAGES = 4096  # In a block, so that a result for each image stays small too.


def tile_side(n_channels: int) -> int:
    """Return the side of a tile: a power of two, smaller for images of many channels."""
    side = _LARGEST_SIDE
    while side > _SMALLEST_SIDE and side * side * n_channels > _TILE_VALUES:
        side //= 2
    return side


@dataclass(frozen=True)
class Region:
    """One rectangle of `n_images` consecutive images of one shape. Bottom and right are excluded."""

    first_image: int
    n_images: int
    image_shape: tuple[int, int]
    top: int
    left: int
    bottom: int
    right: int

    @property
    def images(self) -> slice:
        return slice(self.first_image, self.first_image + self.n_images)

    @property
    def rows(self) -> slice:
        return slice(self.top, self.bottom)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.right)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.n_images, self.bottom - self.top, self.right - self.left

    @property
    def n_pixels(self) -> int:
        return self.n_images * (self.bottom - self.top) * (self.right - self.left)

    @property
    def is_whole(self) -> bool:
        return self.shape[1:] == self.image_shape

    def grown(self, halo: int) -> "Region":
        """Return the region with `halo` more pixels on each side, past the image's border if need be."""
        box = self.top - halo, self.left - halo, self.bottom + halo, self.right + halo
        return Region(self.first_image, self.n_images, self.image_shape, *box)

    def clipped(self) -> "Region":
        """Return the part that lies inside the image."""
        height, width = self.image_shape
        return self.overlap(replace(self, top=0, left=0, bottom=height, right=width))

    def overlap(self, other: "Region") -> "Region":
        first = max(self.first_image, other.first_image)
        top, left = max(self.top, other.top), max(self.left, other.left)
        n_images = max(0, min(self.images.stop, other.images.stop) - first)
        bottom, right = max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right))
        return Region(first, n_images, self.image_shape, top, left, bottom, right)

    def within(self, outer: "Region") -> tuple[slice, slice, slice]:
        """Return the index of this region in an array (image, y, x, ...) that holds `outer`."""
        return (
            slice(self.first_image - outer.first_image, self.images.stop - outer.first_image),
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )


class Tiling:
    """The blocks of a collection. They depend on the images' shapes and on `side` alone.

    A *stack* is a run of images of one shape. A *group* is one large image, or the small images of
    one block. Both are kept in place of a row for each image or block, so a tiling travels light.
    """

    def __init__(self, counts: ArrayLike, heights: ArrayLike, widths: ArrayLike, side: int) -> None:
        shapes = np.column_stack([heights, widths]).astype(np.int64)
        is_new = np.concatenate([[True], (shapes[1:] != shapes[:-1]).any(axis=1)])
        starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        self.side, self.n_images = int(side), int(starts[-1])
        self.stack_shapes = shapes[is_new]
        self.stack_starts = np.append(starts[:-1][is_new], self.n_images)
        self.group_starts = np.fromiter(itertools.chain(self._pack(), [self.n_images]), np.int64)
        tiles = -(-self.shapes_of(self.group_starts[:-1]) // self.side)
        self.group_blocks = np.concatenate([[0], np.cumsum(tiles.prod(axis=1))])

    def _pack(self) -> Iterator[int]:
        """Yield the first image of each group, filling a group until the next image does not fit."""
        capacity, room = self.side**2, 0
        is_large = self.stack_shapes.max(axis=1) > self.side
        sizes = np.maximum(self.stack_shapes.prod(axis=1), capacity // _MOST_IMAGES)
        stacks = itertools.pairwise(self.stack_starts.tolist())
        for (start, stop), size in zip(stacks, np.where(is_large, capacity, sizes).tolist(), strict=True):
            firsts = range(start + room // size, stop, capacity // size)
            yield from firsts
            room = capacity - (stop - firsts[-1]) * size if firsts else room - (stop - start) * size

    @property
    def n_blocks(self) -> int:
        return int(self.group_blocks[-1])

    @property
    def n_groups(self) -> int:
        return len(self.group_starts) - 1

    @property
    def stack_counts(self) -> np.ndarray:
        return np.diff(self.stack_starts)

    @property
    def n_pixels(self) -> int:
        return int(self.stack_counts @ self.stack_shapes.prod(axis=1))

    def shapes_of(self, images: ArrayLike) -> np.ndarray:
        return self.stack_shapes[np.searchsorted(self.stack_starts, images, side="right") - 1]

    def whole(self, image: int) -> Region:
        height, width = self.stack_shapes[bisect_right(self.stack_starts, image) - 1].tolist()
        return Region(int(image), 1, (height, width), 0, 0, height, width)

    def blocks_of(self, group: int) -> range:
        return range(self.group_blocks[group], self.group_blocks[group + 1])

    def regions(self, block: int) -> list[Region]:
        """Return a block's one tile of a large image, or its runs of whole images of one shape."""
        group = bisect_right(self.group_blocks, block) - 1
        start, stop = self.group_starts[group : group + 2].tolist()
        stack = bisect_right(self.stack_starts, start) - 1
        regions = []
        while start < stop:
            height, width = self.stack_shapes[stack].tolist()
            row, column = divmod(block - int(self.group_blocks[group]), -(-width // self.side))
            top, left = row * self.side, column * self.side
            bottom, right = min(top + self.side, height), min(left + self.side, width)
            count = min(stop, int(self.stack_starts[stack + 1])) - start
            regions.append(Region(start, count, (height, width), top, left, bottom, right))
            start, stack = start + count, stack + 1
        return regions

    def blocks_at(self, images: ArrayLike, rows: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        """Return the block that holds each of some pixels."""
        groups = np.searchsorted(self.group_starts, images, side="right") - 1
        across = -(-self.shapes_of(images)[..., 1] // self.side)
        return self.group_blocks[groups] + rows // self.side * across + columns // self.side

    def blocks_under(self, region: Region) -> list[int]:
        """Return the blocks that hold a region, which lies inside its images."""
        groups = [
            bisect_right(self.group_starts, at) - 1 for at in (region.first_image, region.images.stop - 1)
        ]
        across = -(-region.image_shape[1] // self.side)
        return [
            first + row * across + column
            for first in self.group_blocks[groups[0] : groups[1] + 1].tolist()
            for row in range(region.top // self.side, -(-region.bottom // self.side))
            for column in range(region.left // self.side, -(-region.right // self.side))
        ]

    def most_pixels(self, halo: int = 0) -> int:
        """Return a bound on the pixels of a block, with as much of each tile's halo as lies in its image."""
        is_cut = self.stack_shapes.max(axis=1) > self.side
        cut = np.minimum(self.stack_shapes[is_cut], self.side + 2 * halo).prod(axis=1).max(initial=0)
        sizes = self.stack_shapes[~is_cut].prod(axis=1)
        whole = min(self.stack_counts[~is_cut] @ sizes, _MOST_IMAGES * sizes.max(initial=0), self.side**2)
        return int(max(cut, whole))
