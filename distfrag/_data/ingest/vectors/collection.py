"""Files of vectors as one sequence of rows, and copying them into a store's blocks."""

import contextlib
import functools
import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distfrag._data.ingest.vectors.files import VectorFile
from distfrag._data.ingest.vectors.shards import TEXT_IDS, Columns, Header, Unusable
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import stop_if_abandoned
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import gather_pass, run_pass
from distfrag._runtime.stores.arrays import StoredArray

_FILES_PER_TASK = 16
_LEAST_BLOCKS_PER_TASK, _MOST_TASKS = 8, 4096

_log = logging.getLogger("distfrag")


def _headers(files: Sequence[VectorFile], columns: Columns, block: Block) -> list[Header]:
    headers = []
    for file in files[block.start : block.stop]:
        with file.open(columns) as shard:
            headers.append(shard.header)
    return headers


def _survey(files: Sequence[VectorFile], columns: Columns) -> list[Header]:
    work = functools.partial(_headers, files, columns)
    parts = gather_pass(Source(len(files), _FILES_PER_TASK), work, title="reading headers", minor=True)
    return [header for part in parts for header in part]


def _require_finite(vectors: np.ndarray, first_row: int) -> None:
    if vectors.dtype.kind == "f" and not (is_finite := np.isfinite(vectors)).all():
        row = int(np.argmin(is_finite.all(axis=1)))
        fault = "NaN" if np.isnan(vectors[row]).any() else "infinity"
        raise Unusable(f"row {first_row + row} contains {fault}; remove or fill such rows")


@dataclass(frozen=True)
class Collection:
    files: list[VectorFile]
    columns: Columns
    headers: list[Header]

    @classmethod
    def survey(cls, files: list[VectorFile], columns: Columns) -> "Collection":
        """Read every header, and refuse files that do not go together."""
        headers = _survey(files, columns)
        filled = [(file, header) for file, header in zip(files, headers, strict=True) if header.n_rows]
        if not filled:
            raise InputError(f"there are no rows in {files[0].name} or any other input; give some vectors")
        if columns.ids is None and all("id" in header.names for _, header in filled):
            _log.info("taking ids from the column 'id'")
            return cls.survey(files, Columns(columns.vectors, "id"))
        first, first_header = filled[0]
        for file, header in filled:
            if header.n_values != first_header.n_values:
                raise InputError(
                    f"row 0 of {file.name} has {header.n_values} values, but row 0 of {first.name} has "
                    f"{first_header.n_values}; give vectors of one length"
                )
            if header.n_rows >= 2**31:
                raise InputError(f"{file.name} has more than 2^31 rows; split it")
        collection = cls(files, columns, headers)
        if len(types := {str(header.dtype) for _, header in filled}) > 1:
            _log.warning(
                "the files hold %s; all are stored as %s", " and ".join(sorted(types)), collection.dtype
            )
        return collection

    @property
    def _filled(self) -> list[Header]:
        return [header for header in self.headers if header.n_rows]

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *(header.n_rows for header in self.headers)])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.offsets[-1]), self._filled[0].n_values

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{header.dtype for header in self._filled})

    @property
    def id_dtype(self) -> np.dtype:
        types = {header.id_dtype or np.dtype(np.int64) for header in self._filled}
        return types.pop() if len(types) == 1 else TEXT_IDS

    @property
    def reading_bytes(self) -> int:
        return max(header.reading_bytes for header in self.headers)

    def _read_from(self, start: int) -> Generator[dict[str, np.ndarray], None, None]:
        """Yield the store's arrays for the rows from `start` on, in batches as the files give them."""
        for source in range(int(np.searchsorted(self.offsets, start, side="right")) - 1, len(self.files)):
            if not self.headers[source].n_rows:
                continue
            row = max(0, start - int(self.offsets[source]))
            with self.files[source].open(self.columns) as shard:
                if shard.header != self.headers[source]:
                    raise Unusable("it changed while it was being read; run this again")
                for vectors, ids in shard.batches(row):
                    _require_finite(vectors, row)
                    pages = np.arange(row, row := row + len(vectors))
                    ids = pages + self.offsets[source] if ids is None else ids
                    yield {
                        "patches": vectors,
                        "source": np.full(len(pages), source),
                        "page": pages,
                        "id": ids,
                    }

    def _blocks_from(self, start: int, arrays: Mapping[str, StoredArray]) -> Iterator[dict[str, np.ndarray]]:
        n_rows, block_rows = self.shape[0], arrays["patches"].chunk_rows
        with contextlib.closing(self._read_from(start)) as batches:
            batch: dict[str, np.ndarray] = {"page": np.empty(0)}
            for first in range(start, n_rows, block_rows):
                size, filled = min(block_rows, n_rows - first), 0
                block = {name: np.empty((size, *a.shape[1:]), a.numpy_dtype) for name, a in arrays.items()}
                while filled < size:
                    batch = batch if len(batch["page"]) else next(batches)
                    count = min(size - filled, len(batch["page"]))
                    for name, values in batch.items():
                        is_number_as_text = block[name].dtype == object and values.dtype != object
                        block[name][filled : filled + count] = (
                            values[:count].astype(str) if is_number_as_text else values[:count]
                        )
                    batch, filled = {name: values[count:] for name, values in batch.items()}, filled + count
                yield block

    def _task_starts(self, patches: StoredArray) -> list[int]:
        """Return the first block of each task. A task starts where its file can be entered cheaply."""
        least, starts = max(_LEAST_BLOCKS_PER_TASK, patches.n_chunks // _MOST_TASKS), [0]
        for offset, header in zip(self.offsets.tolist(), self.headers, strict=False):
            for row in header.starts:
                if (
                    starts[-1] + least
                    <= (index := -(-(offset + row) // patches.chunk_rows))
                    < patches.n_chunks
                ):
                    starts.append(index)
        return [*starts, patches.n_chunks]

    def _copy_run(self, arrays: Mapping[str, StoredArray], starts: list[int], task: Block) -> None:
        run = range(starts[task.index], starts[task.index + 1])
        first = next((i for i in run if not all(array.has_chunk(i) for array in arrays.values())), run.stop)
        blocks = self._blocks_from(first * arrays["patches"].chunk_rows, arrays)
        for index, block in zip(range(first, run.stop), blocks, strict=False):
            stop_if_abandoned()
            for name, values in block.items():
                arrays[name].write_chunk(index, values)

    def copy_to(self, arrays: Mapping[str, StoredArray], plan: MemoryPlan) -> None:
        """Fill `patches`, `source`, `page` and `id`, but for the blocks that an earlier run wrote."""
        starts = self._task_starts(arrays["patches"])
        share = -(-self.shape[0] // (len(starts) - 1))  # Only for showing progress.
        work = functools.partial(self._copy_run, arrays, starts)
        run_pass(
            Source(max(self.shape[0], share * (len(starts) - 2) + 1), share),
            work,
            title="copying vectors",
            plan=plan,
            blocks_per_task=1,
        )
