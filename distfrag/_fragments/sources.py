"""Blocks that are held in memory or made from other blocks, and their view as a Dask array."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import Alias, DataNode, Task, TaskRef

from distfrag._engine.blocks import Source

_Graph = tuple[dict[Any, Any], list[TaskRef]]


class Held(Source):
    in_memory = True

    def __init__(self, blocks: Sequence[Any], n_rows: int, block_rows: int) -> None:
        super().__init__(n_rows, block_rows)
        self.blocks = blocks

    def read(self, index: int) -> Any:
        return self.blocks[index]


class Mapped(Source):
    """``function(data, first_row)`` of each block of a source, computed whenever it is read."""

    def __init__(self, source: Source, function: Callable[[Any, int], Any]) -> None:
        super().__init__(source.n_rows, source.block_rows)
        self.in_memory = source.in_memory
        self._source, self._function = source, function

    def read(self, index: int) -> Any:
        return self._function(self._source.read(index), index * self.block_rows)

    def dask_graph(self) -> _Graph | None:
        if (below := self._source.dask_graph()) is None:
            return None
        arguments = [(block, index * self.block_rows) for index, block in enumerate(below[1])]
        return _add_calls(dict(below[0]), self._function, arguments)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _add_calls(graph: dict[Any, Any], function: Callable[..., Any], arguments: Sequence[Any]) -> _Graph:
    """Add a task for each call. The function, with the codebook in it, is a node, so it is sent once."""
    name = uuid.uuid4().hex
    shared = TaskRef(f"function-{name}")
    graph[shared.key] = DataNode(shared.key, function)
    keys = [(f"fragments-{name}", index) for index in range(len(arguments))]
    graph.update({key: Task(key, _call, shared, *each) for key, each in zip(keys, arguments, strict=True)})
    return graph, list(map(TaskRef, keys))


def as_dask(source: Source, row_shape: tuple[int, ...], meta: Any) -> Any:
    """Return blocks that are arrays like `meta` as one lazy array."""
    import dask.array as da

    graph, blocks = source.dask_graph() or _add_calls({}, source.read, [(i,) for i in range(source.n_blocks)])
    name = f"array-{uuid.uuid4().hex}"
    for index, block in enumerate(blocks):
        key: Any = (name, index, *(0,) * len(row_shape))
        graph[key] = Alias(key, block.key)
    chunks = da.core.normalize_chunks((source.block_rows, *row_shape), (source.n_rows, *row_shape))
    return da.Array(graph, name, chunks, meta=meta)
