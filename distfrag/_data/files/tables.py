"""Parquet tables with a column of image files, as Hugging Face's data sets have. Each row is a file."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO

from distfrag._data.files.failures import needs_option, not_an_image

_BATCH_ROWS = 16
_BUFFER_BYTES = 2**20


class ImageColumn:
    """Reads cells of bytes, fastest in rising order. A member is named COLUMN/ROW or COLUMN/ROW/ITEM."""

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet  # Slow to load, and few collections need it.

        self._table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        metadata = self._table.metadata
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in self._groups)]
        # A column of bytes, of records with a field "bytes", or of lists of either, and its leaf.
        self._leaves = {
            re.sub(r"(\.list\.(element|item))?(\.bytes)?$", "", leaf.path): index
            for index, leaf in enumerate(self._table.schema)
            if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        }
        self._position: tuple[str, int] | None = None  # The column and row group that are being read.
        self._batches: Iterator[list[list[bytes | None]]] = iter(())
        self._first_row = 0
        self._cells: list[list[bytes | None]] = []

    def choose(self, wanted: str, is_image: Callable[[bytes], bool]) -> tuple[str, list[str]]:
        """Return the column of images to read, and those that are left out."""
        columns = [name for name in self._leaves if is_image(self._first_cell(name))]
        if not columns:
            raise not_an_image(
                "the table has no column of image bytes",
                "pass `vectors=True` for a column of numbers",
            )
        chosen = wanted or (columns[0] if len(columns) == 1 else "image")
        if chosen not in columns:
            raise needs_option(
                f"its columns of images are {', '.join(columns)}", f"name one, as in FILE::{columns[0]}"
            )
        return chosen, [] if wanted else [name for name in columns if name != chosen]

    def members(self, column: str) -> Iterator[tuple[str, int, int]]:
        """Give each cell's name, row and size. The size is its row group's mean: only lists must be read."""
        digits, leaf = len(str(self._starts[-1] - 1)), self._leaves[column]
        is_list = self._table.schema.column(leaf).max_repetition_level
        for group, start in zip(self._groups, self._starts, strict=False):
            size = group.column(leaf).total_uncompressed_size // max(1, group.column(leaf).num_values)
            for row in range(start, start + group.num_rows):
                cells = enumerate(self._row(column, row) if is_list else ())
                items = [f"/{item}" for item, cell in cells if cell is not None] if is_list else [""]
                yield from ((f"{column}/{row:0{digits}}{item}", row, size) for item in items)

    def read(self, member: str, row: int) -> bytes:
        column, _, item = member.rpartition("/")
        if column in self._leaves:
            return self._row(column, row)[0] or b""
        return self._row(column.rpartition("/")[0], row)[int(item)] or b""

    def _row(self, column: str, row: int) -> list[bytes | None]:
        group = bisect.bisect_right(self._starts, row) - 1
        if self._position != (column, group) or row < self._first_row:
            self._batches, self._first_row, self._cells = self._read(column, [group]), self._starts[group], []
        self._position = None  # After a failure, start the group again.
        while row >= self._first_row + len(self._cells):
            self._first_row += len(self._cells)
            self._cells = next(self._batches)
        self._position = (column, group)
        return self._cells[row - self._first_row]

    def _first_cell(self, column: str) -> bytes:
        batches = self._read(column, list(range(len(self._groups))))
        return next((cell for rows in batches for cells in rows for cell in cells if cell), b"")

    def _read(self, column: str, groups: list[int]) -> Iterator[list[list[bytes | None]]]:
        path = self._table.schema.column(self._leaves[column]).path
        for batch in self._table.iter_batches(_BATCH_ROWS, groups, [path], use_threads=False):
            yield [list(_leaves_of(value)) for value in batch.column(0).to_pylist()]


def _leaves_of(value: bytes | dict | list | None) -> Iterator[bytes | None]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves_of(each)
    else:
        yield value
