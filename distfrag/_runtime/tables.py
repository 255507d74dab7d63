"""Tables too large for memory: written as CSV or Parquet a few blocks at a time, or opened lazily.

A table is a `Source` whose blocks are dicts of columns, the same in each: NumPy arrays of numbers or
text (as objects), or `Lists`. A block may have any number of rows.
"""

import csv
import functools
import io
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from distfrag._runtime.blocks import Source
from distfrag._runtime.memory import MemoryPlan, import_bytes, plan_memory
from distfrag._runtime.progress import Progress
from distfrag._runtime.ragged import pick_runs
from distfrag._runtime.sources import Computed, gather
from distfrag._runtime.stores.arrays import BLOCK_BYTES, StoredArray

if TYPE_CHECKING:
    import dask.dataframe
    import pandas

SUFFIXES = (".csv", ".parquet", ".pq")
_BLOCKS_AT_ONCE = 4
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # The last four are full-width forms.


class Lists(NamedTuple):
    """A column whose row i is ``items[offsets[i]:offsets[i + 1]]``."""

    offsets: np.ndarray
    items: np.ndarray

    def take(self, rows: np.ndarray) -> "Lists":
        offsets, at = pick_runs(self.offsets, rows)
        return Lists(offsets, self.items[at])


Columns: TypeAlias = dict[str, Any]


def _read_columns(arrays: Mapping[str, StoredArray], index: int) -> Columns:
    return {name: array.read_chunk(index) for name, array in arrays.items()}


def stored_columns(arrays: Mapping[str, StoredArray]) -> Source:
    """Return stored arrays of the same length and chunks as a table."""
    first = next(iter(arrays.values()))
    return Computed(functools.partial(_read_columns, arrays), first.shape[0], first.chunk_rows)


def safe_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def plan_table(suffix: str = ".parquet", *, driver_bytes: int = 0, compiles: bool = True) -> MemoryPlan:
    held = driver_bytes + 24 * BLOCK_BYTES + (0 if suffix == ".csv" else import_bytes("pyarrow", "pandas"))
    return plan_memory("the export", driver_bytes=held, task_bytes=8 * BLOCK_BYTES, compiles=compiles)


def _same(data: Any) -> Any:
    return data


def blocks_in_turn(table: Source) -> Iterator[Any]:
    """Yield the blocks of any source in order, which the workers read a few at a time."""
    with Progress("exporting", table.n_blocks, "blocks") as progress:
        for first in range(0, table.n_blocks, _BLOCKS_AT_ONCE):
            some = range(first, min(first + _BLOCKS_AT_ONCE, table.n_blocks))
            yield from gather(table, _same, title="reading", blocks=some)
            progress.advance(len(some))


def _cells(column: Any) -> list[Any]:
    if isinstance(column, Lists):
        # In brackets, for a spreadsheet takes "-3 -5" for a formula and "1 5" for a date.
        return [
            str(each.tolist()).replace(",", "") for each in np.split(column.items, column.offsets[1:])[:-1]
        ]
    return list(map(safe_text, column.tolist())) if column.dtype.kind in "OUT" else list(column.tolist())


def _write_csv(table: Source, file: IO[bytes]) -> int:
    n_rows = 0
    file.write(b"\xef\xbb\xbf")  # Without this mark Excel misreads accents.
    for number, columns in enumerate(blocks_in_turn(table)):
        text, rows = io.StringIO(), list(zip(*map(_cells, columns.values()), strict=True))
        if number == 0:
            csv.writer(text).writerow(columns)
        # Text is always quoted, so that a name stays one cell where semicolons or tabs separate them.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        file.write(text.getvalue().encode())
        n_rows += len(rows)
    return n_rows


def _as_arrow(columns: Columns) -> Any:
    import pyarrow as pa

    def convert(column: Any) -> Any:
        if isinstance(column, Lists):
            return pa.ListArray.from_arrays(column.offsets, column.items)
        return pa.array(column.tolist(), pa.string()) if column.dtype.kind in "OUT" else pa.array(column)

    return pa.table({name: convert(column) for name, column in columns.items()})


def _write_parquet(table: Source, file: IO[bytes]) -> int:
    import pyarrow.parquet

    blocks = map(_as_arrow, blocks_in_turn(table))
    first = next(blocks)
    with pyarrow.parquet.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        n_rows: int = len(first)
        for block in blocks:
            writer.write_table(block)
            n_rows += len(block)
    return n_rows


def write_table(table: Source, file: IO[bytes], suffix: str) -> int:
    """Write a table of at least one block in the format of one of `SUFFIXES`. Return its number of rows."""
    return _write_csv(table, file) if suffix == ".csv" else _write_parquet(table, file)


def _frame_of(table: Source, index: int) -> "pandas.DataFrame":
    import pandas as pd
    import pyarrow as pa

    block = _as_arrow(table.read(index))
    frame = block.to_pandas(types_mapper=lambda type: pd.ArrowDtype(type) if pa.types.is_list(type) else None)
    return frame.set_axis(frame.index + index * table.block_rows)


def lazy_frame(table: Source) -> "dask.dataframe.DataFrame":
    """Return a table as a Dask data frame, one block a partition."""
    import dask.dataframe as dd

    read = functools.partial(_frame_of, table)
    return dd.from_map(read, range(table.n_blocks), meta=read(0).iloc[:0], label=f"table-{uuid.uuid4().hex}")
