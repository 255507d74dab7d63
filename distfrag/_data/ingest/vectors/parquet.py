"""Vectors in a list column of a Parquet file."""

import bisect
import itertools
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distfrag._data.ingest.vectors.shards import (
    STEP_BYTES,
    TEXT_IDS,
    Batch,
    Columns,
    Header,
    Unusable,
    as_ids,
    id_type,
    number_type,
)

_DECODING_BYTES = 24  # For each value of a batch: Parquet keeps two levels beside it, in growing buffers.
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def _plain(kind: pa.DataType) -> pa.DataType:
    """Return the type behind a dictionary or an extension, such as a tensor of fixed shape."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _holds_vectors(kind: pa.DataType) -> bool:
    kind = _plain(kind)
    return isinstance(kind, _LISTS) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def _first_null(values: pa.Array) -> int:
    return int(pc.index(values.is_null(), True).as_py())


class ParquetShard:
    def __init__(self, file: IO[bytes], columns: Columns) -> None:
        # With a buffer, a row group of any size is read a page at a time.
        self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema, metadata = self._file.schema_arrow, self._file.metadata
        if not metadata.num_rows:
            self.header = Header(0)
            return
        suitable = [field.name for field in schema if _holds_vectors(field.type)]
        self._column, self._id_column = (
            columns.choose_vectors(suitable, schema.names),
            columns.choose_ids(schema.names),
        )
        kind = _plain(schema.field(self._column).type)
        if self._column not in suitable:
            raise Unusable(
                f"its column {self._column!r} holds {kind}, not lists of numbers; correct `column`"
            )
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(sizes)][:-1]
        first = next(self._file.iter_batches(1, columns=[self._column], use_threads=False))
        n_values = len(self._lists(first, 0)[0])
        if not n_values:
            raise Unusable("the vector of row 0 is empty; remove such rows")
        self.header = Header(
            n_rows=metadata.num_rows,
            n_values=n_values,
            dtype=number_type(kind.value_type.to_pandas_dtype()),
            id_dtype=None if self._id_column is None else self._id_type(schema.field(self._id_column).type),
            starts=tuple(start for start in self._starts if start < metadata.num_rows),
            reading_bytes=_DECODING_BYTES * max(n_values, STEP_BYTES // 4),
            names=tuple(name for name in schema.names if name != self._column),
        )

    def _id_type(self, kind: pa.DataType) -> np.dtype:
        plain = _plain(kind)
        if pa.types.is_integer(plain):
            return id_type(plain.to_pandas_dtype())
        if ("string" not in str(plain) and "binary" not in str(plain)) or pa.types.is_nested(plain):
            raise Unusable(f"its ids are of type {kind}; give an `id_column` of whole numbers or text")
        return TEXT_IDS

    def _lists(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        lists = batch[self._column]
        if lists.null_count:
            raise Unusable(f"the vector of row {first_row + _first_null(lists)} is null; remove such rows")
        return lists.storage if isinstance(lists, pa.ExtensionArray) else lists

    def _vectors(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray:
        lists, n_values = self._lists(batch, first_row), self.header.n_values
        lengths = pc.list_value_length(lists).to_numpy()
        if len(odd := np.flatnonzero(lengths != n_values)):
            raise Unusable(
                f"row {first_row + odd[0]} has {lengths[odd[0]]} values but row 0 has {n_values}; "
                "give vectors of one length"
            )
        if (values := lists.flatten()).null_count:
            row = first_row + _first_null(values) // n_values
            raise Unusable(f"the vector of row {row} has a null or NaN in it; remove or fill such rows")
        return np.asarray(values.to_numpy().reshape(-1, n_values))

    def _ids(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray | None:
        if self._id_column is None:
            return None
        ids = batch[self._id_column]
        if ids.null_count:
            raise Unusable(
                f"the id of row {first_row + _first_null(ids)} is null; fill it, or remove the row"
            )
        if getattr(ids.type, "extension_name", None) == "arrow.uuid":
            return np.array(list(map(str, ids.to_pylist())), object)
        return as_ids(ids.to_numpy(zero_copy_only=False), first_row)

    def batches(self, start: int) -> Iterator[Batch]:
        names = [name for name in (self._column, self._id_column) if name is not None]
        size = max(1, STEP_BYTES // 4 // self.header.n_values)
        for group in range(bisect.bisect_right(self._starts, start) - 1, len(self._starts)):
            row = self._starts[group]
            for batch in self._file.iter_batches(size, [group], names, use_threads=False):
                first, row = max(row, start), row + len(batch)
                if first < row:
                    wanted = batch.slice(len(batch) - (row - first))
                    yield Batch(self._vectors(wanted, first), self._ids(wanted, first))
