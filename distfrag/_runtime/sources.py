"""Sources made of other sources, and the ways to get rows out of any: take some, or all as a Dask array."""

import bisect
import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef
from numpy.typing import ArrayLike

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import ChunkedArray

if TYPE_CHECKING:
    import dask.array as da

Graph: TypeAlias = tuple[dict[Any, Any], list[TaskRef]]

T = TypeVar("T")


class Held(Source):
    in_memory = True

    def __init__(self, blocks: Sequence[Any], n_rows: int, block_rows: int) -> None:
        super().__init__(n_rows, block_rows)
        self.blocks = blocks

    def read(self, index: int) -> Any:
        return self.blocks[index]


class Computed(Source):
    """Blocks that ``read(index)`` makes, such as the chunks of a stored array."""

    def __init__(self, read: Callable[[int], Any], n_rows: int, block_rows: int) -> None:
        super().__init__(n_rows, block_rows)
        self._read = read

    def read(self, index: int) -> Any:
        return self._read(index)


def chunks_of(array: ChunkedArray) -> Source:
    return Computed(array.read_chunk, array.shape[0], array.chunk_rows)


class Mapped(Source):
    """``function(data)`` of each block, computed whenever it is read.

    With `numbered`, the function also gets the number of the block's first row.
    """

    def __init__(self, source: Source, function: Callable[..., Any], *, numbered: bool = False) -> None:
        super().__init__(source.n_rows, source.block_rows)
        self.in_memory, self.unit = source.in_memory, source.unit
        self._source, self._function, self._numbered = source, function, numbered

    def _arguments(self, data: Any, index: int) -> tuple[Any, ...]:
        return (data, index * self.block_rows) if self._numbered else (data,)

    def read(self, index: int) -> Any:
        return self._function(*self._arguments(self._source.read(index), index))

    def dask_graph(self) -> Graph | None:
        if (below := self._source.dask_graph()) is None:
            return None
        (graph, blocks), name = below, f"mapped-{uuid.uuid4().hex}"
        function = TaskRef(f"function-{name}")  # A node of its own, so that it is sent once.
        tasks = [
            Task((name, index), operator.call, function, *self._arguments(block, index))
            for index, block in enumerate(blocks)
        ]
        added = {function.key: DataNode(function.key, self._function), **{task.key: task for task in tasks}}
        return {**graph, **added}, [TaskRef(task.key) for task in tasks]


class Concatenated(Source):
    """The rows of several sources of arrays, one after another, in blocks of `block_rows`."""

    def __init__(self, sources: Sequence[Source], block_rows: int) -> None:
        if any(source.dask_graph() is not None for source in sources):
            raise ValueError("Dask arrays are for dask.array.concatenate to join")
        self._sources = sources
        self._starts = [0, *itertools.accumulate(source.n_rows for source in sources)]
        super().__init__(self._starts[-1], block_rows)
        self.in_memory = all(source.in_memory for source in sources)

    def read(self, index: int) -> np.ndarray:
        row, stop, parts = index * self.block_rows, min((index + 1) * self.block_rows, self.n_rows), []
        while row < stop:
            number = bisect.bisect_right(self._starts, row) - 1
            source = self._sources[number]
            block, first = divmod(row - self._starts[number], source.block_rows)
            parts.append(source.read(block)[first : first + stop - row])
            row += len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _on_data(function: Callable[[Any], T], block: Block) -> T:
    return function(block.data)


def gather(source: Source, function: Callable[[Any], T], *, title: str, **options: Any) -> list[T]:
    """Bring ``function(data)`` of each block to the driver. The options are those of `fold_pass`."""
    return gather_pass(source, functools.partial(_on_data, function), title=title, minor=True, **options)


def _pick_in(pick: Callable[[T, np.ndarray], T], wanted: np.ndarray, block: Block) -> T:
    first, last = np.searchsorted(wanted, [block.start, block.stop])
    return pick(block.data, wanted[first:last] - block.start)


def take(
    source: Source,
    indices: ArrayLike,
    join: Callable[[list[T]], T] = np.concatenate,  # type: ignore[assignment]
    pick: Callable[[T, np.ndarray], T] = operator.getitem,  # type: ignore[assignment]
) -> T:
    """Bring the rows of these numbers, at least one, to the driver. Only their blocks are read.

    For blocks that are not arrays, ``pick(data, rows)`` takes rows of one and ``join(parts)`` joins them.
    """
    wanted, places = np.unique(np.asarray(indices, np.int64), return_inverse=True)
    blocks, work = np.unique(wanted // source.block_rows).tolist(), functools.partial(_pick_in, pick, wanted)
    if source.in_memory:
        parts = [work(Block(index, source, [source.read])) for index in blocks]
    else:
        parts = gather_pass(source, work, blocks=blocks, title="reading a sample", minor=True)
    return join(parts) if np.array_equal(wanted, indices) else pick(join(parts), places)


def _read_block(source: Source, block_id: Any = None) -> Any:
    return source.read(block_id[0])


def as_dask(source: Source, row_shape: tuple[int, ...], meta: Any) -> "da.Array":
    """Return blocks that are arrays like `meta`, or of that dtype, as one lazy array."""
    import dask
    import dask.array as da

    if not hasattr(meta, "toarray"):
        meta = np.empty((0,) * (1 + len(row_shape)), meta)
    name = f"blocks-{uuid.uuid4().hex}"
    chunks = da.core.normalize_chunks((source.block_rows, *row_shape), (source.n_rows, *row_shape))
    if (own := source.dask_graph()) is None:
        sent_once = dask.delayed(source, name=f"source-{name}", traverse=False)
        return da.map_blocks(_read_block, sent_once, chunks=chunks, meta=meta, name=name)
    graph, blocks = own
    keys: list[Any] = [(name, index, *(0,) * len(row_shape)) for index in range(len(blocks))]
    aliases = {key: Alias(key, block.key) for key, block in zip(keys, blocks, strict=True)}
    return da.Array({**graph, **aliases}, name, chunks, meta=meta)


def lazy_array(array: ChunkedArray) -> "da.Array":
    """Return a stored array as a Dask array that checks each chunk as it reads it."""
    return as_dask(chunks_of(array), array.shape[1:], array.numpy_dtype)
