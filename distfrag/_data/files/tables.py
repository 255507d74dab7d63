"""Parquet tables with a column of image files, as Hugging Face's data sets have. Each row is a file."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import IO, Any

from distfrag._data.files.failures import needs_option, not_an_image

_BATCH_ROWS = 16
_BUFFER_BYTES = 2**20


class ImageColumn:
    """Reads cells of bytes, fastest in rising order. A member is named COLUMN/ROW."""

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet  # Slow to load, and few collections need it.

        self._table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        metadata = self._table.metadata
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in self._groups)]
        # A column of bytes, or of records with a field "bytes", and its place among the table's leaves.
        self._leaves = {
            leaf.path.removesuffix(".bytes"): index
            for index, leaf in enumerate(self._table.schema)
            if leaf.physical_type == "BYTE_ARRAY"
            and leaf.logical_type.type == "NONE"
            and not leaf.max_repetition_level
        }
        self._position: tuple[str, int] | None = None  # The column and row group that are being read.
        self._batches: Iterator[list[bytes | None]] = iter(())
        self._first_row = 0
        self._cells: list[bytes | None] = []

    def choose(self, wanted: str, is_image: Callable[[bytes], bool]) -> tuple[str, list[str]]:
        """Return the column of images to read, and those that are left out."""
        columns = [name for name in self._leaves if is_image(self._first_cell(name))]
        if not columns:
            raise not_an_image(
                "the table has no column of image bytes",
                "pass `vectors=True` for a column of numbers, or save a column of paths as CSV",
            )
        chosen = wanted or (columns[0] if len(columns) == 1 else "image")
        if chosen not in columns:
            raise needs_option(
                f"its columns of images are {', '.join(columns)}", f"name one, as in FILE::{columns[0]}"
            )
        return chosen, [] if wanted else [name for name in columns if name != chosen]

    def members(self, column: str) -> Iterator[tuple[str, int, int]]:
        """Give each cell's name, row and size. The size is its row group's mean: no cell is read."""
        digits = len(str(self._starts[-1] - 1))
        for group, start in zip(self._groups, self._starts, strict=False):
            size = group.column(self._leaves[column]).total_uncompressed_size // max(1, group.num_rows)
            for row in range(start, start + group.num_rows):
                yield f"{column}/{row:0{digits}}", row, size

    def read(self, member: str, row: int) -> bytes:
        column, group = member.rpartition("/")[0], bisect.bisect_right(self._starts, row) - 1
        if self._position != (column, group) or row < self._first_row:
            self._batches, self._first_row, self._cells = self._read(column, [group]), self._starts[group], []
        self._position = None  # After a failure, start the group again.
        while row >= self._first_row + len(self._cells):
            self._first_row += len(self._cells)
            self._cells = next(self._batches)
        self._position = (column, group)
        return self._cells[row - self._first_row] or b""

    def _first_cell(self, column: str) -> bytes:
        cells = itertools.chain.from_iterable(self._read(column, list(range(len(self._groups)))))
        return next(filter(None, cells), b"")

    def _read(self, column: str, groups: list[int]) -> Iterator[list[bytes | None]]:
        path = self._table.schema.column(self._leaves[column]).path
        for batch in self._table.iter_batches(_BATCH_ROWS, groups, [path], use_threads=False):
            cells: Any = batch.column(0)
            while cells.type.num_fields:
                cells = cells.flatten()[0]
            yield cells.to_pylist()
