"""The rows of several stores as one. Nothing is copied: a block is read from the parts' chunks."""

import functools
import itertools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from distfrag._data.rows.arrays import Rows, SourcedRows
from distfrag._data.rows.checks import require_same_words
from distfrag._data.rows.origins import COLUMNS, Origins
from distfrag._data.rows.store import block_rows_with_ids
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Concatenated, Mapped, chunks_of
from distfrag._runtime.stores.arrays import TEXT, ChunkedArray, ComputedArray, rows_per_block

_SAME_PIXELS = ("log", "channels")
_PLACEMENT = "image_placement"

_log = logging.getLogger("distfrag")


def _require_alike(first: Rows, other: Rows) -> None:
    if first.fingerprint == other.fingerprint:
        raise InputError(f"{first} and {other} are the same store; give each once")
    ours, theirs = first.origins.reading, other.origins.reading
    require_same_words(first.name, ours, other)
    if first.patch_shape != other.patch_shape:
        difference = f"rows of shape {first.patch_shape} and {other.patch_shape}"
    elif first.dtype != other.dtype and {first.dtype.kind, other.dtype.kind} != {"f"}:
        difference = f"{first.dtype} and {other.dtype} values"
    elif names := [
        name for name in _SAME_PIXELS if name in ours and theirs.get(name, ours[name]) != ours[name]
    ]:
        difference = f"`{names[0]}={ours[names[0]]!r}` and `{names[0]}={theirs[names[0]]!r}`"
    else:
        return
    raise InputError(f"{first} and {other} cannot be joined: they have {difference}; ingest them alike")


def _converted(dtype: str, shift: int, values: np.ndarray) -> np.ndarray:
    values = values + shift if shift else values
    if dtype != TEXT:
        return values.astype(dtype, copy=False)
    return values if values.dtype == object else values.astype(str).astype(object)


def _join_arrays(parts: Sequence[ChunkedArray], shifts: Sequence[int], chunk_rows: int) -> ChunkedArray:
    """`shifts` are added to the parts' values, where those count files or rows."""
    types = {part.dtype for part in parts}
    dtype, n_rows = types.pop() if len(types) == 1 else TEXT, sum(part.shape[0] for part in parts)
    sources = [
        Mapped(chunks_of(part), functools.partial(_converted, dtype, shift))
        for part, shift in zip(parts, shifts, strict=True)
    ]
    joined = Concatenated(sources, max(1, min(chunk_rows, n_rows)))
    return ComputedArray((n_rows,), dtype, parts[0].dims, joined.block_rows, joined.read)


def _blanks(count: int, index: int) -> np.ndarray:
    return np.full(count, "", object)


def _with_placements(tables: Mapping[str, ChunkedArray]) -> Mapping[str, ChunkedArray]:
    """Say that these images have no place on a map, so that those of the other stores keep theirs."""
    if _PLACEMENT in tables or "image_source" not in tables:
        return tables
    (count,) = tables["image_source"].shape
    blanks = ComputedArray((count,), TEXT, ("image",), count, functools.partial(_blanks, count))
    return {**tables, _PLACEMENT: blanks}


def _starts(counts: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(counts[:-1])]


def _join_origins(parts: Sequence[Rows], block_rows: int) -> Origins:
    """They have the columns and the tables that all parts have."""
    tables, columns = [part.origins.tables for part in parts], [part.origins.columns for part in parts]
    if any(_PLACEMENT in each for each in tables):
        tables = list(map(_with_placements, tables))
    for name in COLUMNS:
        if 0 < len(lacking := [part for part in parts if name not in part.origins.columns]) < len(parts):
            _log.warning("the rows will have no %r, since those of %s have none", name, lacking[0])
    stores = tuple(store for part in parts for store in part.stores)
    files = _starts([each["files"].shape[0] if "files" in each else 0 for each in tables])
    # Rows without ids of their own are known by their numbers, which must go on from part to part.
    numbers = _starts([part.n_rows for part in parts])
    ids = [0 if store.notes.get("id_column") else start for store, start in zip(stores, numbers, strict=True)]
    shifts, unshifted = {"source": files, "image_source": files, "id": ids}, [0] * len(parts)

    def join(arrays: Sequence[Mapping[str, ChunkedArray]], chunk_rows: int) -> dict[str, ChunkedArray]:
        return {
            name: _join_arrays([each[name] for each in arrays], shifts.get(name, unshifted), chunk_rows)
            for name in arrays[0]
            if all(name in each for each in arrays)
        }

    table_rows, too_small = rows_per_block((), np.int64), sum(part.origins.too_small for part in parts)
    return Origins(
        stores, join(tables, table_rows), join(columns, block_rows), parts[0].origins.reading, too_small
    )


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Return the rows of stores in this order, in the blocks that a single store of them would have."""
    if len(parts) == 1:
        return parts[0]
    for part, other in itertools.combinations(parts, 2):
        _require_alike(part, other)
    shape, dtype = parts[0].patch_shape, np.result_type(*(part.dtype for part in parts))
    id_bytes = max(store.notes.get("id_bytes", 0) for part in parts for store in part.stores)
    block_rows = min(block_rows_with_ids(shape, dtype, id_bytes), sum(part.n_rows for part in parts))
    widened = [Mapped(part, functools.partial(_converted, dtype.name, 0)) for part in parts]
    rows = SourcedRows(Concatenated(widened, block_rows), shape, dtype)
    return rows.known_as(
        [each for part in parts for each in part.fingerprints], _join_origins(parts, block_rows)
    )
