"""The windows on a grid that touch no nodata, in the order and the blocks of a patch store."""

from collections.abc import Iterator

import numpy as np

from distfrag._data.images.store import StoredImages
from distfrag._data.images.strips import Recent, Strips
from distfrag._data.images.tiles import Tile
from distfrag._data.images.tiling import Region
from distfrag._data.images.windows import Grid, Kept, Places, are_whole, copy_windows
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import rows_per_block

_CACHE_SHARE = 0.25  # Of what a job may cache. It comes out of the margin that the job's own plan leaves.


class WindowGrid:
    """Making one takes a pass over the masks, if the images have nodata."""

    def __init__(self, images: StoredImages, size: tuple[int, int], stride: tuple[int, int]) -> None:
        self._tiling, self._size, self._dtype = images.tiling, size, images.dtype
        self.grid = Grid(images.tiling.stack_counts, images.tiling.stack_shapes, size, stride)
        self.patch_shape = (*size, images.n_channels) if images.n_channels > 1 else size
        self.block_rows = rows_per_block(self.patch_shape, images.dtype)
        self.count = self.grid.count

        has_nodata = bool(images.store.summary["nodata_pixels"])
        plan = plan_memory("cutting patches")
        pixel_bytes = images.n_channels * images.dtype.itemsize + 3 * has_nodata
        room = size[0], plan.threads, int(_CACHE_SHARE * plan.cache_bytes) // pixel_bytes
        self._pixels = Strips(images.tiling, images.read_block, *room)
        self._masks = Strips(images.tiling, images.read_masks, *room)
        self._recently_kept = Recent[np.ndarray](4 * plan.threads)
        self._numbering: Kept | None = None
        if self.count and has_nodata:
            blocks = Source(self.grid.count, self.block_rows)
            self._numbering = Kept(gather_pass(blocks, self._count_kept, title="finding nodata", minor=True))
            self.count = self._numbering.count

    def _numbers(self, index: int) -> np.ndarray:
        return np.arange(index * self.block_rows, min((index + 1) * self.block_rows, self.grid.count))

    def _by_tile(self, strips: Strips, places: Places) -> Iterator[tuple[np.ndarray, Tile]]:
        """Yield the indices of some of the places, and a tile that holds their windows."""
        blocks = self._tiling.blocks_at(places.image, places.top, places.left)
        order = np.argsort(blocks, kind="stable")
        starts = np.flatnonzero(np.diff(blocks[order], prepend=-1))
        firsts, lefts = order[starts], places.left[order]
        boxes = zip(
            places.image[firsts].tolist(),
            self._tiling.shapes_of(places.image[firsts]).tolist(),
            places.top[firsts].tolist(),
            np.minimum.reduceat(lefts, starts).tolist(),
            (np.maximum.reduceat(places.top[order], starts) + self._size[0]).tolist(),
            (np.maximum.reduceat(lefts, starts) + self._size[1]).tolist(),
            strict=True,
        )
        for chosen, block, (image, shape, *edges) in zip(
            np.split(order, starts[1:]), blocks[firsts].tolist(), boxes, strict=True
        ):
            if max(shape) > self._tiling.side:
                yield chosen, strips.box(Region(image, 1, tuple(shape), *edges), block)
                continue
            images = places.image[chosen]
            for tile in strips.whole_images(block):
                start, stop = np.searchsorted(images, [tile.extent.first_image, tile.extent.images.stop])
                if start < stop:
                    yield chosen[start:stop], tile

    def _kept(self, index: int) -> np.ndarray:
        """Return the numbers of those windows of a block of the whole grid that touch no nodata."""
        if (kept := self._recently_kept.get(index)) is None:
            numbers = self._numbers(index)
            places, is_whole = self.grid.locate(numbers), np.ones(len(numbers), bool)
            for chosen, tile in self._by_tile(self._masks, places):
                is_whole[chosen] = are_whole(tile, places[chosen], self._size)
            self._recently_kept.put(index, kept := numbers[is_whole])
        return kept

    def _count_kept(self, block: Block) -> int:
        return len(self._kept(block.index))

    def places(self, index: int) -> Places:
        if (kept := self._numbering) is None:
            return self.grid.locate(self._numbers(index))
        start = index * self.block_rows
        parts = [
            (self._numbers if kept.counts[block] == self.block_rows else self._kept)(block)[piece]
            for block, piece in kept.pieces(start, min(start + self.block_rows, self.count))
        ]
        return self.grid.locate(np.concatenate(parts))

    def patches(self, index: int) -> np.ndarray:
        places = self.places(index)
        patches = np.empty((len(places), *self.patch_shape), self._dtype)
        for chosen, tile in self._by_tile(self._pixels, places):
            windows = copy_windows(tile.pixels, places[chosen].within(tile), self._size)
            windows = windows.reshape(-1, *self.patch_shape)
            if len(chosen) == len(places):
                return windows
            patches[chosen] = windows
        return patches
