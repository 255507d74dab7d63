"""Consecutive blocks of arrays read as one, for passes whose kernels are done with a block too soon.

Threads take turns at the interpreter, so the Python round each call bounds what more cores can give.
"""

import uuid
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from distfrag._runtime.blocks import Source

_FEWEST = 16  # Spans come in multiples of it, which the usual numbers of threads share evenly.
_TAPER = 0, 4, 7, 9, 10, 11, 12  # The last two are cut at these sixths, so that threads end together.


def _joined(*blocks: np.ndarray) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


class Spans(Source):
    """A source of C-ordered (rows, values) arrays, in spans of up to `most_rows`, or of a block at least."""

    def __init__(self, source: Source, most_rows: int) -> None:
        longest = max(1, most_rows // source.block_rows)
        self._n_whole = min(source.n_blocks, _FEWEST * -(-source.n_blocks // (_FEWEST * longest)))
        super().__init__(source.n_rows, -(-source.n_blocks // self._n_whole) * source.block_rows)
        self._source, self.in_memory = source, source.in_memory
        self._graph: tuple[dict[Any, Any], list[TaskRef]] | None = None
        self._stored, self._n_plain = (source.n_blocks, source.block_rows), max(0, self._n_whole - 2)
        self._tapered = sorted({self._block_at(6 * self._n_plain + sixth) for sixth in _TAPER})

    @property
    def n_blocks(self) -> int:
        return self._n_plain + len(self._tapered) - 1

    def _block_at(self, sixths: int) -> int:
        return min(-(-self._stored[0] * sixths // (6 * self._n_whole)), self._stored[0])

    def _first_block(self, index: int) -> int:
        return self._block_at(6 * index) if index < self._n_plain else self._tapered[index - self._n_plain]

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
        span: np.ndarray = self._source.read_blocks(self._blocks(index))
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
