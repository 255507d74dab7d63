"""Files of vectors as one sequence of rows, and copying them into a store's blocks."""

import contextlib
import functools
import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from distfrag._data.arrays import in_blocks
from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import Failure, bad_file, blaming, damaged, printable
from distfrag._data.ingest.scan import opening_bytes, over_files
from distfrag._data.ingest.vectors.files import checked_rows, is_tensor_file, open_table
from distfrag._data.ingest.vectors.tables import Columns, Role, TableHeader
from distfrag._data.ingest.vectors.tensors import TORCH_BYTES, held_bytes
from distfrag._data.rows.store import block_rows_with_ids
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import has_workers, stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, TEXT, StoredArray

_LEAST_BLOCKS_PER_TASK, _MOST_TASKS = 8, 4096
_BLOCK_COPIES = 6  # As a block is gathered, checked, padded and encoded.
_ID_COPIES = 4  # Of a chunk of text: packed, unpacked, as Python's strings and as NumPy's.
_STRING_BYTES = 60  # What Python needs for a string beside its letters.

_log = logging.getLogger("distfrag")


class _File(NamedTuple):
    """`id_bytes` is the mean length of its ids, over the stretch where that is greatest."""

    header: TableHeader
    id_types: frozenset[str]
    id_bytes: int


def _inspect(columns: Columns, opener: Opener, index: int) -> _File:
    types, length = set(), 0
    with open_table(opener, index, columns) as table:
        for ids in checked_rows(table, "ids", 0) if columns.ids and table.header.n_rows else ():
            types.add(TEXT if ids.dtype == object else ids.dtype.name)
            length = max(length, len("".join(ids).encode()) // len(ids) if ids.dtype == object else 0)
        return _File(table.header, frozenset(types), length)


def _plan(entries: Sequence[Entry], task_bytes: int) -> MemoryPlan:
    library = TORCH_BYTES if any(map(is_tensor_file, entries)) else 0
    return plan_memory(
        "reading vectors",
        driver_bytes=0 if has_workers() else library,
        task_bytes=task_bytes + 2 * opening_bytes(entries) + (library if has_workers() else 0),
        cure="save them in smaller chunks",
    )


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values.astype(str) if dtype.hasobject and values.dtype != object else values).astype(
        dtype, copy=False
    )


@dataclass(frozen=True)
class Collection:
    entries: list[Entry]
    columns: Columns
    files: list[_File]

    @classmethod
    def survey(cls, entries: list[Entry], columns: Columns) -> "Collection":
        """Read every header and id, and refuse files that do not go together."""
        plan = _plan(entries, max(map(held_bytes, filter(is_tensor_file, entries)), default=0))
        files = over_files(entries, functools.partial(_inspect, columns), "reading headers", plan)
        for entry, file in zip(entries, files, strict=True):
            if isinstance(file, Failure):
                raise bad_file(entry.name, file, can_skip=False)
        collection = cls(entries, columns, cast(list[_File], files))
        if not collection._filled:
            name = printable(entries[0].name)
            raise InputError(f"there are no rows in {name} or any other input; give some vectors")
        if columns.ids is None and all(header.has_id_column for header in collection._filled.values()):
            _log.info("taking ids from the column 'id'")
            return cls.survey(entries, replace(columns, ids="id"))
        collection._check()
        return collection

    def _check(self) -> None:
        first, n_values = next(iter(self._filled)), self.shape[1]
        for name, header in self._filled.items():
            if header.n_values != n_values:
                raise InputError(
                    f"row 0 of {name} has {header.n_values} values, but row 0 of {first} has {n_values}; "
                    "give vectors of one length"
                )
            if header.n_rows >= 2**31:
                raise InputError(f"{name} has more than 2^31 rows; split it")
        if len(types := {str(header.dtype) for header in self._filled.values()}) > 1:
            _log.warning("the files hold %s; all are stored as %s", " and ".join(sorted(types)), self.dtype)
        unplaced = [name for name, header in self._filled.items() if not header.has_coords]
        if 0 < len(unplaced) < len(self._filled):
            _log.warning("the rows will have no places, since %s has no coords", unplaced[0])

    @functools.cached_property
    def _filled(self) -> dict[str, TableHeader]:
        pairs = zip(self.entries, self.files, strict=True)
        return {printable(entry.name): file.header for entry, file in pairs if file.header.n_rows}

    @functools.cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum([0, *(file.header.n_rows for file in self.files)])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._offsets[-1]), next(iter(self._filled.values())).n_values

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{header.dtype for header in self._filled.values()})

    @property
    def id_bytes(self) -> int:
        return max(file.id_bytes for file in self.files)

    @property
    def block_rows(self) -> int:
        return block_rows_with_ids(self.shape[1:], self.dtype, self.id_bytes)

    @property
    def origin_types(self) -> dict[str, str]:
        """The type of each of the rows' origins."""
        ids = set().union(*(file.id_types for file in self.files)) or {"int64"}
        places = ("top", "left") if all(header.has_coords for header in self._filled.values()) else ()
        return dict.fromkeys(("source", "page", *places), "int32") | {
            "id": ids.pop() if len(ids) == 1 else TEXT
        }

    def plan(self) -> MemoryPlan:
        reading = max(
            header.reading_bytes + _ID_COPIES * header.id_rows * (id_bytes and id_bytes + _STRING_BYTES)
            for header, _, id_bytes in self.files
        )
        block = max(BLOCK_BYTES, self.shape[1] * self.dtype.itemsize) + self.block_rows * self.id_bytes
        return _plan(self.entries, reading + _BLOCK_COPIES * block)

    def _read_from(self, role: Role, start: int) -> Generator[np.ndarray, None, None]:
        """Yield a column's rows from `start` on, in batches as the files give them."""
        first = int(np.searchsorted(self._offsets, start, side="right")) - 1
        with Opener(self.entries) as opener:
            for source in (each for each in range(first, len(self.files)) if self.files[each].header.n_rows):
                name = self.entries[source].name
                with blaming(name, can_skip=False), open_table(opener, source, self.columns) as table:
                    if table.header != self.files[source].header:
                        raise damaged("it changed while it was being read")
                    yield from checked_rows(table, role, max(0, start - int(self._offsets[source])))

    def _copy_run(self, arrays: Mapping[str, StoredArray], starts: list[int], task: Block) -> None:
        run, n_rows, size = (
            range(*starts[task.index : task.index + 2]),
            self.shape[0],
            arrays["id"].chunk_rows,
        )
        first = next((i for i in run if not all(array.has_chunk(i) for array in arrays.values())), run.stop)
        sizes = [min(size, n_rows - index * size) for index in range(first, run.stop)]
        with contextlib.ExitStack() as stack:

            def blocks(role: Role, array: str) -> Iterator[np.ndarray]:
                batches = stack.enter_context(contextlib.closing(self._read_from(role, first * size)))
                return in_blocks((_as_type(each, arrays[array].numpy_dtype) for each in batches), sizes)

            vectors, ids, coords = blocks("vectors", "patches"), blocks("ids", "id"), blocks("coords", "page")
            for index, count in enumerate(sizes, first):
                stop_if_abandoned()
                rows = index * size + np.arange(count)
                source = np.searchsorted(self._offsets, rows, side="right") - 1
                block = {"patches": next(vectors), "source": source, "page": rows - self._offsets[source]}
                block["id"] = next(ids) if self.columns.ids else rows
                if "top" in arrays:
                    block["left"], block["top"] = next(coords).T
                for name, values in block.items():
                    arrays[name].write_chunk(index, values)

    def _task_starts(self, patches: StoredArray) -> list[int]:
        """Return the first block of each task. A task starts where its file can be entered cheaply."""
        least, starts = max(_LEAST_BLOCKS_PER_TASK, patches.n_chunks // _MOST_TASKS), [0]
        for offset, file in zip(self._offsets.tolist(), self.files, strict=False):
            for index in (-(-(offset + row) // patches.chunk_rows) for row in file.header.starts):
                if starts[-1] + least <= index < patches.n_chunks:
                    starts.append(index)
        return [*starts, patches.n_chunks]

    def copy_to(self, arrays: Mapping[str, StoredArray], plan: MemoryPlan) -> None:
        """Fill `patches` and the origins, but for the blocks that an earlier run wrote."""
        starts = self._task_starts(arrays["patches"])
        share = -(-self.shape[0] // (len(starts) - 1))  # Only for showing progress.
        tasks = Source(max(self.shape[0], share * (len(starts) - 2) + 1), share)
        work = functools.partial(self._copy_run, arrays, starts)
        run_pass(tasks, work, title="copying vectors", plan=plan, blocks_per_task=1)
