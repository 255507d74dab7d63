"""Vectors in a Parquet file: a column of lists or of Spark's vectors, or a numbered column for each value."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distfrag._data.files.failures import needs_option, unsupported
from distfrag._data.ingest.vectors.tables import ID_ROWS, STEP_BYTES, Columns, Role, TableHeader, number_type

_DECODING_BYTES = 24  # For each value of a batch: Parquet keeps two counters beside it, in growing buffers.
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
_SPARK_FIELDS = ["type", "size", "indices", "values"]


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def _holds_vectors(kind: pa.DataType) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == _SPARK_FIELDS
    return isinstance(kind, _LISTS) and _is_number(kind.value_type)


def _numbered_columns(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the columns of floats that are named as in emb_0, emb_1, by a name for them all: emb_*."""
    found = defaultdict(list)
    for field in schema:
        if pa.types.is_floating(field.type) and (match := re.fullmatch(r"(\D*)\d+", field.name)):
            found[f"{match[1]}*"].append(field.name)
    return {name: columns for name, columns in found.items() if len(columns) > 1}


def _require_filled(values: pa.Array, first_row: int, fault: str, per_row: int = 1) -> None:
    if values.null_count:
        row = first_row + pc.index(values.is_null(), True).as_py() // per_row
        raise unsupported(f"the vector of row {row} {fault}", "remove or fill such rows")


def _from_spark(vectors: pa.StructArray) -> pa.Array:
    """Return lists of all values. Spark's vector is of type 0 if it is sparse, as any row may be."""
    kinds, sizes, indices, values = vectors.flatten()
    if not (is_sparse := kinds.to_numpy() == 0).any():
        return values
    counts = pc.list_value_length(values).to_numpy()
    offsets = np.cumsum([0, *np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)])
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    places[is_sparse[rows]] = indices.filter(pa.array(is_sparse)).flatten().to_numpy()
    if ((places < 0) | (places >= np.diff(offsets)[rows])).any():
        raise unsupported("a sparse vector has an index beyond its size", "mend or remove that row")
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense)


def _as_matrix(batch: pa.RecordBatch, first_row: int, n_values: int | None) -> np.ndarray:
    if batch.num_columns > 1:
        return np.column_stack([column.to_numpy(zero_copy_only=False) for column in batch.columns])
    lists = batch[0].storage if isinstance(batch[0], pa.ExtensionArray) else batch[0]
    _require_filled(lists, first_row, "is null")
    lists = _from_spark(lists) if isinstance(lists, pa.StructArray) else lists
    lengths = pc.list_value_length(lists).to_numpy()
    if not (n_values := n_values or int(lengths[0])):
        raise unsupported("the vector of row 0 is empty", "remove such rows")
    if len(odd := np.flatnonzero(lengths != n_values)):
        reason = f"row {first_row + odd[0]} has {lengths[odd[0]]} values but row 0 has {n_values}"
        raise unsupported(reason, "give vectors of one length")
    _require_filled(values := lists.flatten(), first_row, "has a null or NaN in it", n_values)
    return np.asarray(values.to_numpy(zero_copy_only=False).reshape(-1, n_values))


def _as_ids(ids: pa.Array) -> np.ndarray:
    if ids.null_count or not _is_number(ids.type):
        return np.fromiter(ids.to_pylist(), object, len(ids))
    return np.asarray(ids.to_numpy(zero_copy_only=False))


class ParquetTable:
    def __init__(self, file: IO[bytes], columns: Columns) -> None:
        # With a buffer, a row group of any size is read a page at a time.
        self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema, metadata = self._file.schema_arrow, self._file.metadata
        if not metadata.num_rows:
            self.header = TableHeader(0)
            return
        lists = {field.name: [field.name] for field in schema if _holds_vectors(field.type)}
        numbered = _numbered_columns(schema)
        chosen = columns.choose([*schema.names, *numbered], list(lists or numbered))
        if (name := chosen["vectors"]) not in lists | numbered:
            reason = f"its column {name!r} holds {schema.field(name).type}, not lists of numbers"
            raise needs_option(reason, "correct `column`")
        self._columns = {role: numbered.get(name, [name]) for role, name in chosen.items()}
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(sizes)][:-1]
        first = {
            role: _as_matrix(next(self._file.iter_batches(1, columns=names, use_threads=False)), 0, None)
            for role, names in self._columns.items()
            if role != "ids"
        }
        self._widths = {role: row.shape[1] for role, row in first.items()}
        self.header = TableHeader(
            n_rows=metadata.num_rows,
            n_values=self._widths["vectors"],
            dtype=number_type(first["vectors"].dtype),
            starts=[start for start in self._starts if start < metadata.num_rows],
            # Each column that is read has its buffer and a page.
            reading_bytes=_DECODING_BYTES * max(self._widths["vectors"], STEP_BYTES // 4)
            + len(self._columns["vectors"]) * min(3 << 20, 24 * max(sizes)),
            has_id_column="id" in schema.names and "id" not in lists,
            has_coords=self._widths.get("coords") == 2,
        )

    def read(self, role: Role, start: int) -> Iterator[np.ndarray]:
        size = ID_ROWS if role == "ids" else max(1, STEP_BYTES // 4 // self._widths[role])
        for group in range(bisect.bisect_right(self._starts, start) - 1, len(self._starts)):
            row = self._starts[group]
            for batch in self._file.iter_batches(size, [group], self._columns[role], use_threads=False):
                first, row = max(row, start), row + len(batch)
                if first >= row:
                    continue
                wanted = batch.slice(len(batch) - (row - first))
                yield _as_ids(wanted[0]) if role == "ids" else _as_matrix(wanted, first, self._widths[role])
