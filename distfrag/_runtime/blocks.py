"""Rows in numbered blocks: what a pass runs over."""

from collections.abc import Callable
from typing import Any

from dask.task_spec import TaskRef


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

    def read(self, index: int) -> Any:
        return None

    def dask_graph(self) -> tuple[dict[Any, Any], list[TaskRef]] | None:
        """Return a graph and the task of each block, if the blocks are Dask's to compute."""
        return None


class Block:
    """Rows `start` to `stop` of a source. `data` is read on first use, so a task may skip it."""

    def __init__(self, index: int, extent: Source, readers: list[Callable[[], Any]]) -> None:
        self.index = index
        self.start = index * extent.block_rows
        self.stop = min(self.start + extent.block_rows, extent.n_rows)
        self._readers = readers

    def __len__(self) -> int:
        return self.stop - self.start

    # Not functools.cached_property: before Python 3.12 that holds one lock for all instances.
    @property
    def data(self) -> Any:
        if "_data" not in vars(self):
            self._data = self._readers[0]()
        return self._data

    @property
    def beside(self) -> Any:
        """The same rows of the pass's second source, or None if it has none."""
        return self._readers[1]() if len(self._readers) > 1 else None
