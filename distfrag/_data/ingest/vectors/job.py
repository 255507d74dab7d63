"""`ingest` with `vectors=True`: files of vectors as one sequence of rows, copied into a store's blocks."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from distfrag._data.arrays import in_blocks
from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import Failure, bad_file, blaming, damaged, printable
from distfrag._data.files.find import VECTORS
from distfrag._data.files.options import IngestOptions
from distfrag._data.ingest.job import FilesJob
from distfrag._data.ingest.scan import opening_bytes, over_files
from distfrag._data.ingest.vectors.files import checked_rows, held_bytes, is_tensor_file, open_table
from distfrag._data.ingest.vectors.tables import Columns, Role, TableHeader
from distfrag._data.rows.origins import PLACE
from distfrag._data.rows.store import block_rows_with_ids, declare_patches
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.limits import has_workers, stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.options import RESOURCES, Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import BLOCK_BYTES, TEXT, StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import digest

_APPLY_TO_VECTORS = {"inputs", "output", "vectors", "column", "id_column", "keep_order", "dry_run"}
_APPLY_TO_VECTORS |= {"seed", "overwrite", "force", *RESOURCES}
_ORIGIN_BYTES = 16
_TORCH_BYTES = 550_000_000  # What a process needs for the library itself, if it was built for CUDA.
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


def _plan(entries: list[Entry], task_bytes: int) -> MemoryPlan:
    library = _TORCH_BYTES if any(map(is_tensor_file, entries)) else 0
    return plan_memory(
        "reading vectors",
        driver_bytes=0 if has_workers() else library,
        task_bytes=task_bytes + 2 * opening_bytes(entries) + (library if has_workers() else 0),
        cure="save them in smaller chunks",
    )


def _survey(entries: list[Entry], columns: Columns) -> list[_File]:
    """Read every header and id."""
    plan = _plan(entries, max(map(held_bytes, filter(is_tensor_file, entries)), default=0))
    files = over_files(entries, functools.partial(_inspect, columns), "reading headers", plan)
    for entry, file in zip(entries, files, strict=True):
        if isinstance(file, Failure):
            raise bad_file(entry.name, file, can_skip=False)
    return cast(list[_File], files)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    values = values.astype(str) if dtype.hasobject and values.dtype != object else values
    return values.astype(dtype, copy=False)


class _Collection:
    """Making one reads every header and id, and refuses files that do not go together."""

    def __init__(self, entries: list[Entry], columns: Columns) -> None:
        files = _survey(entries, columns)
        named = zip(entries, files, strict=True)
        filled = {printable(entry.name): file.header for entry, file in named if file.header.n_rows}
        if not filled:
            name = printable(entries[0].name)
            raise InputError(f"there are no rows in {name} or any other input; give some vectors")
        if columns.ids is None and all(header.has_id_column for header in filled.values()):
            _log.info("taking ids from the column 'id'")
            files = _survey(entries, columns := dataclasses.replace(columns, ids="id"))
        self.entries, self.columns, self.files = entries, columns, files
        self._offsets = np.cumsum([0, *(file.header.n_rows for file in files)])
        self.n_rows, self.n_values = int(self._offsets[-1]), _common_length(filled)
        self.id_bytes = max(file.id_bytes for file in files)
        self.dtype = np.result_type(*(types := {str(header.dtype) for header in filled.values()}))
        if len(types) > 1:
            _log.warning("the files hold %s; all are stored as %s", " and ".join(sorted(types)), self.dtype)
        unplaced = [name for name, header in filled.items() if not header.has_coords]
        if 0 < len(unplaced) < len(filled):
            _log.warning("the rows will have no places, since %s has no coords", unplaced[0])
        ids = set().union(*(file.id_types for file in files)) or {"int64"}
        self.origin_types = dict.fromkeys(PLACE[:2] if unplaced else PLACE, "int32")
        self.origin_types["id"] = ids.pop() if len(ids) == 1 else TEXT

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
        run, size = range(*starts[task.index : task.index + 2]), arrays["id"].chunk_rows
        first = next((i for i in run if not all(array.has_chunk(i) for array in arrays.values())), run.stop)
        sizes = [min(size, self.n_rows - index * size) for index in range(first, run.stop)]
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
        share = -(-self.n_rows // (len(starts) - 1))  # Only for showing progress.
        tasks = Source(max(self.n_rows, share * (len(starts) - 2) + 1), share)
        work = functools.partial(self._copy_run, arrays, starts)
        run_pass(tasks, work, title="copying vectors", plan=plan, blocks_per_task=1)


def _common_length(headers: Mapping[str, TableHeader]) -> int:
    first, n_values = next((name, header.n_values) for name, header in headers.items())
    for name, header in headers.items():
        if header.n_values != n_values:
            raise InputError(
                f"row 0 of {name} has {header.n_values} values, but row 0 of {first} has {n_values}; "
                "give vectors of one length"
            )
        if header.n_rows >= 2**31:
            raise InputError(f"{name} has more than 2^31 rows; split it")
    return n_values


class VectorsJob(FilesJob):
    def __init__(self, options: IngestOptions) -> None:
        for field in dataclasses.fields(options):
            if field.name not in _APPLY_TO_VECTORS and getattr(options, field.name) != field.default:
                reason = "is for images, and does not go with `vectors=True`"
                raise InputError(f"`{field.name}` {reason}; leave it out")
        self._columns = Columns(options.column, options.id_column)
        settings = {"vectors": True, "column": options.column, "id_column": options.id_column}
        super().__init__(options, VECTORS, settings)
        if self._listing.bad:
            raise bad_file(*min(self._listing.bad.items()), can_skip=False)
        if others := self._listing.others():
            _log.warning("passed over in the search for vectors: %s", others)

    def _fingerprint(self, stamps: dict[str, int]) -> str:
        return digest(list(stamps.items()))

    def plan(self) -> Needs:
        rows = self._rows = _Collection(self._listing.entries, self._columns)
        block_rows = block_rows_with_ids((rows.n_values,), rows.dtype, rows.id_bytes)
        row_bytes = rows.n_values * rows.dtype.itemsize
        reading = max(
            header.reading_bytes + _ID_COPIES * header.id_rows * (id_bytes and id_bytes + _STRING_BYTES)
            for header, _, id_bytes in rows.files
        )
        block = max(BLOCK_BYTES, row_bytes) + block_rows * rows.id_bytes
        self._plan = _plan(rows.entries, reading + _BLOCK_COPIES * block)
        n_files = (1 + len(rows.origin_types)) * -(-rows.n_rows // block_rows)
        return Needs(bytes=rows.n_rows * (row_bytes + _ORIGIN_BYTES), files=n_files)

    def foretell(self) -> Summary:
        self.plan()
        return self._summary()

    def _summary(self) -> Summary:
        rows = self._rows
        return {
            "n_files": len(rows.files),
            "n_patches": rows.n_rows,
            "patch_shape": [rows.n_values],
            "dtype": rows.dtype.name,
            "bytes": rows.n_rows * rows.n_values * rows.dtype.itemsize,
            "ids": rows.columns.ids or "row numbers",
        }

    def _fill(self, output: Output) -> Summary:
        rows = self._rows
        output.note(id_column=rows.columns.ids, id_bytes=rows.id_bytes)
        patches = declare_patches(output, rows.n_rows, (rows.n_values,), rows.dtype, rows.id_bytes)
        arrays = {"patches": patches}
        for name, dtype in rows.origin_types.items():
            arrays[name] = output.declare(name, (rows.n_rows,), dtype, ("patch",), patches.chunk_rows)
        rows.copy_to(arrays, self._plan)
        return self._summary()
