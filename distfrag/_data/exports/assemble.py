"""Finding each image's grid among a store's patches, and laying the patches back on it."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from distfrag._runtime.blocks import Block
from distfrag._runtime.stores.arrays import StoredArray


class Chunks:
    """Reads ranges of rows from anything that comes in blocks, keeping the last two blocks."""

    def __init__(self, read: Callable[[int], np.ndarray], block_rows: int) -> None:
        self._read, self._block_rows = functools.lru_cache(2)(read), block_rows

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        while start < stop:
            index, offset = divmod(start, self._block_rows)
            piece = self._read(index)[offset : offset + stop - start]
            start += len(piece)
            yield piece

    def row(self, index: int) -> np.ndarray:
        return next(self.pieces(index, index + 1))[0]


@dataclass(frozen=True)
class Grid:
    """The patches of one page, which start at row `start` of the store."""

    source: int
    page: int
    start: int
    counts: tuple[int, int]
    steps: tuple[int, ...]
    size: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of what the patches cover."""
        height, width = (
            (n - 1) * step + size for n, step, size in zip(self.counts, self.steps, self.size, strict=True)
        )
        return height, width


class NoGridError(Exception):
    """The patches of the source with this number do not cover a rectangle evenly."""


def read_origins(origins: list[StoredArray], index: int) -> np.ndarray:
    return np.stack([array.read_chunk(index) for array in origins], axis=1).astype(np.int64)


def grids_starting_in(block: Block, origins: list[StoredArray], size: tuple[int, ...]) -> Iterator[Grid]:
    """Give the grid of each page whose first patch is in `block`. It may run on through later blocks."""
    table = Chunks(functools.partial(read_origins, origins), origins[0].chunk_rows)
    before = table.row(block.start - 1)[None, :2] if block.start else np.full((1, 2), -1)
    pages = np.concatenate([before, *(piece[:, :2] for piece in table.pieces(block.start, block.stop))])
    edges = (block.start + np.flatnonzero(np.diff(pages, axis=0).any(axis=1))).tolist()
    if not edges:
        return
    end = block.stop
    for piece in table.pieces(end, origins[0].shape[0]):
        same = int((piece[:, :2] == pages[-1]).all(axis=1).sum())
        end += same
        if same < len(piece):
            break
    for start, stop in zip(edges, [*edges[1:], end], strict=True):
        yield _fit_grid(table, start, stop, size)


def _fit_grid(table: Chunks, start: int, stop: int, size: tuple[int, ...]) -> Grid:
    source, page, top, left = table.row(start).tolist()
    if stop - start == 1:
        return Grid(source, page, start, (1, 1), size, size)
    second, last = table.row(start + 1).tolist(), table.row(stop - 1).tolist()
    step_x = second[3] - left if second[2] == top else size[1]
    columns = max(0, last[3] - left) // max(1, step_x) + 1
    rows, remainder = divmod(stop - start, columns)
    step_y = (last[2] - top) // (rows - 1) if rows > 1 else size[0]
    if remainder or not (0 < step_y <= size[0] and 0 < step_x <= size[1]):
        raise NoGridError(source)
    done = 0
    for piece in table.pieces(start, stop):
        row, column = np.divmod(np.arange(done, done + len(piece)), columns)
        if (piece[:, 2] != top + row * step_y).any() or (piece[:, 3] != left + column * step_x).any():
            raise NoGridError(source)
        done += len(piece)
    return Grid(source, page, start, (rows, columns), (step_y, step_x), size)


def assemble_bands(grid: Grid, patches: Chunks, channels: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Give the image from the top down as (y, x, channel) bands. Overlapping patches are averaged."""
    (rows, columns), (step_y, step_x), (height, width) = grid.counts, grid.steps, grid.size

    def row_of_patches(row: int) -> Iterator[np.ndarray]:
        first = grid.start + row * columns
        return (p.reshape(-1, height, width, channels) for p in patches.pieces(first, first + columns))

    if grid.steps == grid.size:
        for row in range(rows):
            yield np.concatenate(list(row_of_patches(row))).swapaxes(0, 1).reshape(height, -1, channels)
        return
    cover_y, cover_x = _cover(rows, step_y, height), _cover(columns, step_x, width)
    sums = np.zeros((height, grid.shape[1], channels))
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
    cover = np.zeros((count - 1) * step + size, np.int64)
    for offset in range(size):
        cover[offset::step][:count] += 1
    return cover
