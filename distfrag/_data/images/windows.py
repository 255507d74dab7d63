"""The one way to cut windows: numbering them, copying them out, and leaving out those that touch nodata.

Files, image stores and arrays differ only in how they find the `Part`s that hold some places.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias, Unpack

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distfrag._data.images.collection import Recent, Tile
from distfrag._data.images.tiling import Tiling
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.passes import PassOptions, gather_pass
from distfrag._runtime.stores.arrays import rows_per_block

Size: TypeAlias = Sequence[int]  # A height and a width.
Box: TypeAlias = tuple[int, int, int, int]  # Top, left, bottom and right.
Opening: TypeAlias = Callable[[], AbstractContextManager["Cutter"]]  # It gives one task its cutter.


@dataclass(frozen=True)
class Places:
    """The top left corners of windows, by image and then from the top down."""

    image: np.ndarray
    top: np.ndarray
    left: np.ndarray

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*[column[chosen] for column in vars(self).values()])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = (np.concatenate([vars(part)[name] for part in parts]) for name in cls.__dataclass_fields__)
        return parts[0] if len(parts) == 1 else cls(*columns)

    def counted_from(self, image: int, top: int, left: int) -> "Places":
        return Places(self.image - image, self.top - top, self.left - left)

    def box(self, size: Size) -> Box:
        """Return the least rectangle that holds all their windows."""
        is_one_image = self.image[0] == self.image[-1]
        top, last = (self.top[0], self.top[-1]) if is_one_image else (self.top.min(), self.top.max())
        return int(top), int(self.left.min()), int(last) + size[0], int(self.left.max()) + size[1]


@dataclass(frozen=True)
class Patches(Places):
    """Windows (n, y, x, channel) with their places."""

    pixels: np.ndarray


class Part(NamedTuple):
    """Pixels (image, y, x, channel) that hold the `chosen` ones of some windows, at `places` within them.

    `valid` is as in a `Tile`. Pixels without channels serve to find which windows are whole.
    """

    chosen: np.ndarray | slice
    places: Places
    pixels: np.ndarray
    valid: np.ndarray | None

    def are_whole(self, size: Size) -> np.ndarray:
        """Say of each window whether it is free of nodata, where the pixels have some."""
        assert self.valid is not None
        return np.asarray(_copy_windows(self.valid[..., None], self.places, size).all(axis=(1, 2, 3)))


def _copy_windows(pixels: np.ndarray, places: Places, size: Size) -> np.ndarray:
    count, height, width, channels = pixels.shape
    if (height, width) == tuple(size):
        return pixels[places.image]
    if not channels:
        return np.empty((len(places), *size, 0), pixels.dtype)
    pixels = pixels if pixels[0, 0].flags.c_contiguous else np.ascontiguousarray(pixels)
    shape = count, height - size[0] + 1, width - size[1] + 1, size[0], size[1] * channels
    windows = as_strided(pixels, shape, (*pixels.strides[:3], pixels.strides[1], pixels.itemsize))
    # NumPy copies a whole line of pixels at once if that is one element.
    lines = windows.view((np.void, shape[-1] * pixels.itemsize))[places.image, places.top, places.left]
    return lines.view(pixels.dtype).reshape(-1, *size, channels)


def stretches(labels: np.ndarray) -> Iterator[slice]:
    """Give the stretches of equal values in a sorted array."""
    changes = (np.flatnonzero(np.diff(labels)) + 1).tolist() if labels[0] != labels[-1] else ()
    return itertools.starmap(slice, itertools.pairwise([0, *changes, len(labels)]))


def by_block(tiling: Tiling, pixels: Places) -> dict[int, np.ndarray]:
    """Return which of some pixels lie in each block."""
    blocks = tiling.blocks_at(pixels.image, pixels.top, pixels.left)
    blocks = blocks[order := np.argsort(blocks, kind="stable")]
    return {int(blocks[span.start]): order[span] for span in stretches(blocks)}


def parts_in(tiles: Iterable[Tile], places: Places, chosen: np.ndarray) -> Iterator[Part]:
    """Share out the `chosen` windows, which are at `places`, among tiles of different images."""
    for tile in tiles:
        extent = tile.extent
        mine = slice(*places.image.searchsorted([extent.first_image, extent.images.stop]))
        if mine.start < mine.stop:
            within = places[mine].counted_from(extent.first_image, extent.top, extent.left)
            yield Part(chosen[mine], within, tile.pixels, tile.valid)


class Grid:
    """The windows in stacks of `counts` images of `shapes`, numbered by image, row and column.

    `n_chosen` counts them all, and `n_kept` those that are left once `keep` has dropped some.
    """

    def __init__(
        self, counts: np.ndarray, shapes: np.ndarray, size: Size, stride: Size, channels: int, dtype: np.dtype
    ) -> None:
        self.size, self._stride, self.n_channels, self.dtype = tuple(size), stride, channels, dtype
        self.patch_shape = (*size, channels) if channels > 1 else self.size
        self.block_rows = rows_per_block(self.patch_shape, dtype)
        self._fitting = np.maximum((shapes - size) // stride + 1, 0)
        self.first_images = np.cumsum(counts) - counts
        self._starts = np.concatenate([[0], np.cumsum(counts * self._fitting.prod(axis=1))])
        self.n_chosen = self.n_kept = int(self._starts[-1])
        self.too_small = int(counts[~self._fitting.all(axis=1)].sum())
        self.kept_before: np.ndarray | None = None  # For each block and the end, once some are dropped.

    @property
    def n_blocks(self) -> int:
        return -(-self.n_chosen // self.block_rows)

    def locate(self, numbers: np.ndarray) -> Places:
        stack = np.searchsorted(self._starts, numbers, side="right") - 1
        line, column = np.divmod(numbers - self._starts[stack], self._fitting[stack, 1])
        image, row = np.divmod(line, self._fitting[stack, 0])
        return Places(self.first_images[stack] + image, row * self._stride[0], column * self._stride[1])

    def chosen(self, start: int, stop: int) -> Places:
        return self.locate(np.arange(start, stop))

    def block(self, index: int) -> Places:
        return self.chosen(index * self.block_rows, min((index + 1) * self.block_rows, self.n_chosen))

    def keep(self, counts: np.ndarray) -> None:
        """From now on number only the whole windows, given how many those are in each block."""
        self.kept_before, self.n_kept = np.concatenate([[0], np.cumsum(counts)]), int(counts.sum())

    def cut(self, places: Places, parts: Iterable[Part]) -> Patches:
        """Copy the windows at `places` out of their parts, less those that touch nodata."""
        pixels, whole = np.empty(0), np.ones(len(places), bool)
        for part in parts:
            windows = _copy_windows(part.pixels, part.places, self.size)
            if part.valid is not None:
                whole[part.chosen] = is_whole = part.are_whole(self.size)
                windows[~is_whole] = 0  # NaN may not fit the grid's type.
            if len(windows) == len(places):
                pixels = windows.astype(self.dtype, copy=False)
            else:
                pixels = pixels if len(pixels) else np.empty((len(places), *windows.shape[1:]), self.dtype)
                pixels[part.chosen] = windows
            del part  # It may hold a whole image, which must go before the next is decoded.
        patches = Patches(places.image, places.top, places.left, pixels)
        return patches if whole.all() else patches[whole]


class Cutter(ABC):
    """Cuts the kept windows of a grid. It remembers its last blocks, since two stored ones may share one."""

    def __init__(self, grid: Grid, n_recent: int = 1) -> None:
        self._grid, self._recent_blocks = grid, Recent[Patches](n_recent)

    @abstractmethod
    def holding(self, places: Places) -> Iterator[Part]:
        """Yield the pixels that hold these windows, each window once."""

    def cut(self, places: Places) -> Patches:
        return self._grid.cut(places, self.holding(places))

    def block(self, index: int) -> Patches:
        """Return the whole ones among a block of the chosen windows."""
        return self._recent_blocks.get(index, lambda: self.cut(self._grid.block(index)))

    def _pieces(self, before: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        """Yield each block that holds some of these kept windows, and which of its own they are."""
        while start < stop:
            index = int(np.searchsorted(before, start, side="right")) - 1
            yield index, slice(start - before[index], stop - before[index])
            start = before[index + 1]

    def patches(self, start: int, stop: int) -> Patches:
        """Return the kept windows from number `start` to `stop`."""
        if (before := self._grid.kept_before) is None:
            return self.cut(self._grid.chosen(start, stop))
        return Patches.join([self.block(index)[piece] for index, piece in self._pieces(before, start, stop)])

    def places(self, start: int, stop: int) -> Places:
        """Return only where those are. Nothing is read of a block that keeps all its windows."""
        grid, parts = self._grid, []
        if (before := grid.kept_before) is None:
            return grid.chosen(start, stop)
        for index, piece in self._pieces(before, start, stop):
            is_full = before[index + 1] - before[index] == grid.block_rows
            parts.append((grid.block(index) if is_full else self.block(index))[piece])
        return Places.join(parts)


def _count_run(opening: Opening, run: Block) -> list[int]:
    with opening() as cutter:
        return [len(cutter.block(index)) for index in range(run.start, run.stop)]


def count_whole(grid: Grid, opening: Opening, run_blocks: int, **options: Unpack[PassOptions]) -> np.ndarray:
    """Return how many windows of each block touch no nodata. A cutter is opened for `run_blocks` of them."""
    runs = Source(grid.n_blocks, run_blocks)
    runs.unit = "blocks"
    return np.concatenate(gather_pass(runs, functools.partial(_count_run, opening), **options))
