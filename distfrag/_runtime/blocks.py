"""Rows in numbered blocks: what a pass runs over."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import TaskRef

from distfrag._runtime.kernels.buffers import aligned_empty


class Source:
    """`n_rows` rows in blocks of `block_rows`. Used as it is, its blocks hold nothing but a range.

    A source travels to the workers, which call `read`, unless it is `in_memory` (then its blocks are
    sent once) or it has a `dask_graph`.
    """

    in_memory = False
    unit = "rows"  # What progress calls them.

    def __init__(self, n_rows: int, block_rows: int) -> None:
        self.n_rows, self.block_rows = int(n_rows), int(block_rows)

    @property
    def n_blocks(self) -> int:
        return -(-self.n_rows // self.block_rows)

    def start_of(self, index: int) -> int:
        """Return the first row of a block or, past the last block, the number of rows."""
        return min(index * self.block_rows, self.n_rows)

    def extent(self) -> "Source":
        """Return the same blocks with nothing in them."""
        return Source(self.n_rows, self.block_rows)

    def parts(self, index: int) -> list[tuple[int, "Source"]]:
        """Return the blocks of stored rows that a block is made of, each with its source."""
        return [(index, self)]

    def read(self, index: int) -> Any:
        return None

    def read_blocks(self, indices: range) -> Any:
        """Return consecutive blocks that are arrays, as one. It is filled in turn, so none is held twice."""
        start, block = self.start_of(indices.start), self.read(indices.start)
        if len(indices) == 1:
            return block
        joined = aligned_empty((self.start_of(indices.stop) - start, *block.shape[1:]), block.dtype)
        for index in indices:
            block = block if index == indices.start else self.read(index)
            joined[self.start_of(index) - start :][: len(block)] = block
        return joined

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]] | None:
        """Return a graph and the task of each block, if the blocks are Dask's to compute."""
        return None


class Block:
    """Rows `start` to `stop` of a source. `data` is read on first use, so a task may skip it."""

    def __init__(self, index: int, extent: Source, readers: Sequence[Callable[[int], Any]]) -> None:
        self.index, self._extent, self._readers = index, extent, readers

    @property
    def start(self) -> int:
        return self._extent.start_of(self.index)

    @property
    def stop(self) -> int:
        return self._extent.start_of(self.index + 1)

    def __len__(self) -> int:
        return self.stop - self.start

    # Not functools.cached_property: before Python 3.12 that holds one lock for all instances.
    @property
    def data(self) -> Any:
        if "_data" not in vars(self):
            self._data = self._readers[0](self.index)
        return self._data

    @property
    def beside(self) -> Any:
        """The same rows of the pass's second source, or None if it has none."""
        return self._readers[1](self.index) if len(self._readers) > 1 else None

    def parts(self) -> list["Block"]:
        """Return the blocks of which this one is a span, or else itself."""
        return [
            Block(index, extent, [functools.partial(self._data_of, extent)])
            for index, extent in self._extent.parts(self.index)
        ]

    def _data_of(self, extent: Source, index: int) -> Any:
        return self.data[extent.start_of(index) - self.start : extent.start_of(index + 1) - self.start]
