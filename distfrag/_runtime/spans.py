"""Consecutive blocks of arrays read as one, for passes whose kernels are done with a block too soon.

Threads take turns at the interpreter, so the Python round each call bounds what more cores can give.
"""

import itertools
import uuid
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from distfrag._runtime.blocks import Source

_FEWEST = 16  # Spans come in multiples of it, which the usual numbers of threads share evenly.
_TAPER = 0, 2, 4, 5, 6, 7, 8  # The last two are cut at these quarters, so that threads end together.


def _joined(*blocks: np.ndarray) -> np.ndarray:
    """Blocks that are neighbours in one array in memory are not copied."""
    if len(blocks) == 1:
        return blocks[0]
    if all(
        a.base is b.base is not None and a.ctypes.data + a.nbytes == b.ctypes.data
        for a, b in itertools.pairwise(blocks)
    ):
        first, shape = blocks[0], (sum(map(len, blocks)), blocks[0].shape[1])
        return np.lib.stride_tricks.as_strided(first, shape, (first[0].nbytes, first.itemsize))
    return np.concatenate(blocks)


class Spans(Source):
    """A source of C-ordered (rows, values) arrays, in spans of up to `most_rows`, or of a block at least."""

    def __init__(self, source: Source, most_rows: int) -> None:
        longest = max(1, most_rows // source.block_rows)
        self._n_whole = min(source.n_blocks, _FEWEST * -(-source.n_blocks // (_FEWEST * longest)))
        super().__init__(source.n_rows, -(-source.n_blocks // self._n_whole) * source.block_rows)
        self._source, self.in_memory = source, source.in_memory
        self._graph: tuple[dict[Any, Any], list[TaskRef]] | None = None
        self._taper = _TAPER if source.n_blocks >= 4 * self._n_whole else (0, 4, 8)
        self._stored = source.n_blocks, source.block_rows

    @property
    def n_blocks(self) -> int:
        return self._n_whole + len(self._taper) - 3

    def _first_block(self, index: int) -> int:
        plain = self._n_whole - 2
        quarters = 4 * index if index < plain else 4 * plain + self._taper[index - plain]
        return self._stored[0] * quarters // (4 * self._n_whole)

    def _blocks(self, index: int) -> range:
        return range(self._first_block(index), self._first_block(index + 1))

    def start_of(self, index: int) -> int:
        return min(self._first_block(index) * self._stored[1], self.n_rows)

    def extent(self) -> Source:
        return self.like(self._source.extent())

    def like(self, other: Source) -> "Spans":
        """Return the same spans of another source with the same blocks."""
        return Spans(other, self.block_rows)

    def parts(self, index: int) -> list[tuple[int, Source]]:
        return [(number, self._source) for number in self._blocks(index)]

    def read(self, index: int) -> np.ndarray:
        blocks, start = self._blocks(index), self.start_of(index)
        if self.in_memory or len(blocks) == 1:
            return _joined(*map(self._source.read, blocks))
        span = None  # It is filled block by block, so that the rows are not held twice.
        for number in blocks:
            block = self._source.read(number)
            if span is None:
                span = np.empty((self.start_of(index + 1) - start, block.shape[1]), block.dtype)
            span[self._source.start_of(number) - start :][: len(block)] = block
        assert span is not None
        return span

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]] | None:
        if self._graph is None and (below := self._source.dask_graph()) is not None:
            (graph, blocks), name = below, f"span-{uuid.uuid4().hex}"
            tasks = [
                Task((name, index), _joined, *(blocks[number] for number in self._blocks(index)))
                for index in range(self.n_blocks)
            ]
            self._graph = graph | {task.key: task for task in tasks}, [task.ref() for task in tasks]
        return self._graph
