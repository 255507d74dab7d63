"""The one way to cut windows: numbering them, copying them out, and leaving out those that touch nodata."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distfrag._data.images.tiles import Tile


@dataclass(frozen=True)
class Places:
    """The top left corners of windows."""

    image: np.ndarray
    top: np.ndarray
    left: np.ndarray

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Places":
        return Places(self.image[chosen], self.top[chosen], self.left[chosen])

    def counted_from(self, image: int, top: int = 0, left: int = 0) -> "Places":
        return Places(self.image - image, self.top - top, self.left - left)

    def within(self, tile: Tile) -> "Places":
        return self.counted_from(tile.extent.first_image, tile.extent.top, tile.extent.left)


class Grid:
    """The windows in stacks of `counts` images of `shapes`, numbered by image, row and column."""

    def __init__(
        self, counts: np.ndarray, shapes: np.ndarray, size: Sequence[int], stride: Sequence[int] = (1, 1)
    ) -> None:
        self._fitting, self._stride = np.maximum((shapes - size) // stride + 1, 0), stride
        self._first_images = np.cumsum(counts) - counts
        self._starts = np.concatenate([[0], np.cumsum(counts * self._fitting.prod(axis=1))])
        self.count = int(self._starts[-1])
        self.too_small = int(counts[~self._fitting.all(axis=1)].sum())

    def locate(self, numbers: np.ndarray) -> Places:
        stack = np.searchsorted(self._starts, numbers, side="right") - 1
        line, column = np.divmod(numbers - self._starts[stack], self._fitting[stack, 1])
        image, row = np.divmod(line, self._fitting[stack, 0])
        return Places(self._first_images[stack] + image, row * self._stride[0], column * self._stride[1])


def copy_windows(pixels: np.ndarray, places: Places, size: Sequence[int]) -> np.ndarray:
    """Return (window, y, x, channel), given pixels (image, y, x, channel) and places within them."""
    count, height, width, channels = pixels.shape
    if (height, width) == tuple(size):
        return pixels[places.image]
    pixels = pixels if pixels[0, 0].flags.c_contiguous else np.ascontiguousarray(pixels)
    shape = count, height - size[0] + 1, width - size[1] + 1, size[0], size[1] * channels
    windows = as_strided(pixels, shape, (*pixels.strides[:3], pixels.strides[1], pixels.itemsize))
    # NumPy copies a whole line of pixels at once if that is one element.
    lines = windows.view((np.void, shape[-1] * pixels.itemsize))[places.image, places.top, places.left]
    return lines.view(pixels.dtype).reshape(-1, *size, channels)


def are_whole(tile: Tile, places: Places, size: Sequence[int]) -> np.ndarray:
    """Say of each window of a tile whether it is free of nodata."""
    if tile.valid is None:
        return np.ones(len(places), bool)
    return np.asarray(copy_windows(tile.valid[..., None], places.within(tile), size).all(axis=(1, 2, 3)))


class Kept:
    """Numbers the windows that are kept, given how many those are in each block of all windows."""

    def __init__(self, counts: Sequence[int] | np.ndarray) -> None:
        self.counts, self._before = counts, np.concatenate([[0], np.cumsum(counts)])
        self.count = int(self._before[-1])

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        """Yield each block that holds some of these, and which of its own kept windows they are."""
        while start < stop:
            block = int(np.searchsorted(self._before, start, side="right")) - 1
            before, after = self._before[block : block + 2].tolist()
            yield block, slice(start - before, stop - before)
            start = after
