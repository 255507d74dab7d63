"""The windows on a grid that touch no nodata, in the order and the blocks of a patch store."""

from collections.abc import Iterator

import numpy as np

from distfrag._data.images.sampling import Places, Positions
from distfrag._data.images.store import StoredImages
from distfrag._data.images.strips import Recent, Strips
from distfrag._data.images.tiles import Tile
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import rows_per_block

_CACHE_SHARE = 0.25  # Of what a job may cache. It comes out of the margin that the job's own plan leaves.


def _copy_windows(tile: Tile, places: Places, size: tuple[int, int]) -> np.ndarray:
    """Return (window, y), whose elements are whole lines of pixels: NumPy copies each at once."""
    count, height, width, _ = tile.pixels.shape
    per_column, per_row, per_image = np.cumprod([tile.pixels[0, 0, 0].nbytes, width, height]).tolist()
    shape = count, height - size[0] + 1, width - size[1] + 1, size[0]
    line = np.dtype((np.void, size[1] * per_column))
    windows = np.ndarray(shape, line, tile.pixels, strides=(per_image, per_row, per_column, per_row))
    extent = tile.extent
    return windows[places.image - extent.first_image, places.top - extent.top, places.left - extent.left]


class WindowGrid:
    """Making one takes a pass over the masks, if the images have nodata."""

    def __init__(self, images: StoredImages, size: tuple[int, int], stride: tuple[int, int]) -> None:
        self._tiling, self._size, self._stride, self._dtype = images.tiling, size, stride, images.dtype
        grids = np.maximum((images.tiling.stack_shapes - size) // stride + 1, 0)
        self._positions = Positions(images.tiling, grids)
        self.too_small = int(images.tiling.stack_counts[~grids.all(axis=1)].sum())
        self.patch_shape = (*size, images.n_channels) if images.n_channels > 1 else size
        self.block_rows = rows_per_block(self.patch_shape, images.dtype)
        self.n_on_grid = self.count = self._positions.count

        has_nodata = bool(images.store.summary["nodata_pixels"])
        plan = plan_memory("cutting patches")
        pixel_bytes = images.n_channels * images.dtype.itemsize + 3 * has_nodata
        room = size[0], plan.threads, int(_CACHE_SHARE * plan.cache_bytes) // pixel_bytes
        self._pixels = Strips(images.tiling, images.read_block, *room)
        self._masks = Strips(images.tiling, images.read_masks, *room)
        self._recently_kept = Recent(4 * plan.threads)
        self._kept_before: np.ndarray | None = None  # For each block of the whole grid.
        if self.count and has_nodata:
            grid = Source(self.n_on_grid, self.block_rows)
            kept = gather_pass(grid, self._count_kept, title="finding nodata", minor=True)
            self._kept_before = np.concatenate([[0], np.cumsum(kept)])
            self.count = int(self._kept_before[-1])

    def _on_grid(self, numbers: np.ndarray) -> Places:
        at = self._positions.locate(numbers)
        return Places(at.image, at.top * self._stride[0], at.left * self._stride[1])

    def _numbers(self, index: int) -> np.ndarray:
        return np.arange(index * self.block_rows, min((index + 1) * self.block_rows, self.n_on_grid))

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
            places, is_whole = self._on_grid(numbers), np.ones(len(numbers), bool)
            for chosen, tile in self._by_tile(self._masks, places):
                if tile.valid is not None:
                    is_whole[chosen] = _copy_windows(tile, places[chosen], self._size).view(bool).all(axis=1)
            self._recently_kept.put(index, kept := numbers[is_whole])
        return np.asarray(kept)

    def _count_kept(self, block: Block) -> int:
        return len(self._kept(block.index))

    def places(self, index: int) -> Places:
        if (before := self._kept_before) is None:
            return self._on_grid(self._numbers(index))
        start = index * self.block_rows
        stop, parts = min(start + self.block_rows, self.count), []
        while start < stop:
            block = int(np.searchsorted(before, start, side="right")) - 1
            numbers = self._numbers(block)
            if before[block + 1] - before[block] < len(numbers):
                numbers = self._kept(block)
            parts.append(numbers[start - before[block] : stop - before[block]])
            start = before[block + 1]
        return self._on_grid(np.concatenate(parts))

    def patches(self, index: int) -> np.ndarray:
        places = self.places(index)
        patches = np.empty((len(places), *self.patch_shape), self._dtype)
        for chosen, tile in self._by_tile(self._pixels, places):
            windows = _copy_windows(tile, places[chosen], self._size)
            windows = windows.view(self._dtype).reshape(-1, *self.patch_shape)
            if len(chosen) == len(places):
                return windows
            patches[chosen] = windows
        return patches
