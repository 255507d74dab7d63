"""Finding each image's grid among a store's patches, and laying the patches back on it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from distfrag._data.images.windows import stretches
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.store import Store


class _Piece(NamedTuple):
    """The patches of one source and page in one chunk of origins. The first is row `start` of the store."""

    origin: tuple[int, int]
    start: int
    tops: list[int]
    lefts: list[int]


class Page(NamedTuple):
    """The patches of one image, from row `start` of the store on, and the `shape` that they cover."""

    source: int
    page: int
    start: int
    counts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: tuple[int, ...]


class Pages:
    """Finds the grids of patches of `size`. Those of an image come together, row by row."""

    def __init__(self, store: Store, size: tuple[int, ...]) -> None:
        self._origins, self._files, self._size = [store[name] for name in PLACE], store["files"], size
        self.block_rows = self._origins[0].chunk_rows

    def _pieces(self, first_chunk: int) -> Iterator[_Piece]:
        for index in range(first_chunk, self._origins[0].n_chunks):
            source, page, top, left = (array.read_chunk(index) for array in self._origins)
            for span in stretches(source.astype(np.int64) << 32 | page):
                origin, start = (source[span.start], page[span.start]), index * self.block_rows + span.start
                yield _Piece(origin, start, top[span].tolist(), left[span].tolist())

    def starting_in(self, block: Block) -> Iterator[Page]:
        """Give each page whose first patch is in `block`. It may run on through later blocks."""
        for _, pieces in itertools.groupby(self._pieces(max(0, block.index - 1)), lambda piece: piece.origin):
            first = next(others := iter(pieces))
            if first.start >= block.stop:
                return
            if first.start >= block.start:
                yield self._fit(first, others)
            elif any(piece.start >= block.stop for piece in others):
                return  # One page covers the whole block.

    def _fit(self, first: _Piece, others: Iterable[_Piece]) -> Page:
        tops, lefts, count = set(first.tops), set(first.lefts), len(first.tops)
        for piece in others:
            tops, lefts, count = tops.union(piece.tops), lefts.union(piece.lefts), count + len(piece.tops)
        axes = []
        for lines, size in zip((sorted(tops), sorted(lefts)), self._size, strict=True):
            step, *other_steps = {after - before for before, after in itertools.pairwise(lines)} or {size}
            if other_steps or step > size or count != len(tops) * len(lefts):
                raise InputError(
                    f"the patches of {self._files.take(first.origin[:1])[0]} do not form a grid without "
                    "gaps; leave out `assemble`, or ingest a full grid with a stride of at most the size, "
                    "filling any holes with `nodata=VALUE` rather than dropping them"
                )
            axes.append((len(lines), step, lines[-1] - lines[0] + size))
        counts, steps, shape = zip(*axes, strict=True)
        return Page(*first.origin, first.start, counts, steps, shape)


def assemble_bands(page: Page, patches: Rows, read: Callable[[int], np.ndarray]) -> Iterator[np.ndarray]:
    """Give the image from the top down as (y, x, channel) bands. Overlapping patches are averaged.

    `read` gives the blocks of `patches`, and should keep the last.
    """
    (rows, columns), (step_y, step_x), (height, width) = page.counts, page.steps, patches.patch_shape[:2]
    channels, dtype = patches.n_channels, patches.dtype

    def row_of_patches(row: int) -> Iterator[np.ndarray]:
        start, stop = page.start + row * columns, page.start + (row + 1) * columns
        for index in range(start // patches.block_rows, -(-stop // patches.block_rows)):
            first = patches.start_of(index)
            yield read(index)[max(0, start - first) : stop - first].reshape(-1, height, width, channels)

    if page.steps == (height, width):
        for row in range(rows):
            yield np.concatenate(list(row_of_patches(row))).swapaxes(0, 1).reshape(height, -1, channels)
        return
    cover_y, cover_x = _cover(rows, step_y, height), _cover(columns, step_x, width)
    sums = np.zeros((height, page.shape[1], channels))
    for row in range(rows):
        left = 0
        for piece in row_of_patches(row):
            for x in range(width):
                sums[:, left + x :: step_x][:, : len(piece)] += piece[:, :, x].swapaxes(0, 1)
            left += len(piece) * step_x
        done = height if row == rows - 1 else step_y
        mean = sums[:done] / np.outer(cover_y[row * step_y :][:done], cover_x)[..., None]
        yield (mean if dtype.kind == "f" else np.floor(mean + 0.5)).astype(dtype)
        sums = np.concatenate([sums[done:], np.zeros_like(sums[:done])])


def _cover(count: int, step: int, size: int) -> np.ndarray:
    """Return how many patches lie over each position along one axis."""
    return np.convolve(np.bincount(step * np.arange(count)), np.ones(size, np.int64))
