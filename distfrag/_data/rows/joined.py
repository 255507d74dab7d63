"""Several patch stores as one. Nothing is copied: its arrays read their parts' chunks."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._data.rows.features import open_patch_store
from distfrag._data.rows.store import PER_ROW, require_same_words
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.arrays import TEXT, StoredArray, rows_per_block
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store, digest

_INDEXES_FILES = ("source", "image_source")
_SAME_PIXELS = ("log", "channels")
_PLACEMENT = "image_placement"

_log = logging.getLogger("distfrag")


def read_rows(array: StoredArray, start: int, stop: int) -> np.ndarray:
    size = array.chunk_rows
    starts = range(start - start % size, stop, size)
    return np.concatenate([array.read_chunk(at // size)[max(0, start - at) : stop - at] for at in starts])


@dataclass(frozen=True)
class _JoinedArray(StoredArray):
    """`shifts` are added to the parts' values, where those count files or rows."""

    parts: tuple[StoredArray, ...] = ()
    shifts: tuple[int, ...] = ()

    def read_chunk(self, index: int) -> np.ndarray:
        start, pieces = index * self.chunk_rows, []
        for part, shift in zip(self.parts, self.shifts, strict=True):
            first, stop = max(0, start), min(part.shape[0], start + self.chunk_rows)
            start -= part.shape[0]
            if first < stop:
                values = read_rows(part, first, stop) + shift if shift else read_rows(part, first, stop)
                is_number_as_text = self.dtype == TEXT and part.dtype != TEXT
                pieces.append(values.astype(str) if is_number_as_text else values)
        return np.concatenate(pieces, dtype=self.numpy_dtype)


class _Blanks(StoredArray):
    def read_chunk(self, index: int) -> np.ndarray:
        return np.full(min(self.chunk_rows, self.shape[0] - index * self.chunk_rows), "", object)


def _with_placements(store: Store) -> Store:
    """Say that these images have no place on a map, so that those of the other stores keep theirs."""
    if _PLACEMENT in store or "image_source" not in store:
        return store
    like = store["image_source"]
    blanks = _Blanks(like.folder, _PLACEMENT, like.shape, TEXT, like.dims, like.chunk_rows)
    return dataclasses.replace(store, arrays={**store.arrays, _PLACEMENT: blanks})


@dataclass
class JoinedStore(Store):
    parts: Sequence[Store] = ()

    def __str__(self) -> str:
        return " + ".join(map(str, self.parts))


def parts_of(store: Store) -> Sequence[Store]:
    return store.parts if isinstance(store, JoinedStore) else [store]


def _require_alike(first: Store, other: Store) -> None:
    ours, theirs = first["patches"], other["patches"]
    require_same_words(first, first.settings, other)
    if ours.shape[1:] != theirs.shape[1:]:
        difference = f"rows of shape {ours.shape[1:]} and {theirs.shape[1:]}"
    elif ours.dtype != theirs.dtype and {ours.numpy_dtype.kind, theirs.numpy_dtype.kind} != {"f"}:
        difference = f"{ours.dtype} and {theirs.dtype} values"
    else:
        shared = (name for name in _SAME_PIXELS if name in first.settings and name in other.settings)
        name = next((name for name in shared if first.settings[name] != other.settings[name]), None)
        if name is None:
            return
        difference = f"`{name}={first.settings[name]!r}` and `{name}={other.settings[name]!r}`"
    raise InputError(f"{first} and {other} cannot be joined: they have {difference}; ingest them alike")


def _join_arrays(stores: Sequence[Store], name: str, block_rows: int) -> StoredArray:
    parts, shifts = tuple(store[name] for store in stores), [0] * len(stores)
    if name in _INDEXES_FILES:
        shifts[1:] = itertools.accumulate(store["files"].shape[0] for store in stores[:-1])
    elif name == "id":  # Rows without ids of their own are known by their numbers, which must go on.
        starts = [0, *itertools.accumulate(part.shape[0] for part in parts[:-1])]
        shifts = [
            0 if store.notes.get("id_column") else start for store, start in zip(stores, starts, strict=True)
        ]
    first, types = parts[0], {part.dtype for part in parts}
    dtype = np.result_type(*types).name if name == "patches" else types.pop() if len(types) == 1 else TEXT
    n_rows = sum(part.shape[0] for part in parts)
    chunk_rows = block_rows if first.dims[0] == "patch" else rows_per_block((), np.int64)
    shape = (n_rows, *first.shape[1:])
    return _JoinedArray(
        first.folder,
        name,
        shape,
        dtype,
        first.dims,
        max(1, min(chunk_rows, n_rows)),
        parts=parts,
        shifts=tuple(shifts),
    )


def join_stores(stores: Sequence[Store]) -> Store:
    """Return patch stores as one, in this order. It has the arrays that all of them have."""
    first, *others = stores
    if not others:
        return first
    for store, other in itertools.combinations(stores, 2):
        if store.fingerprint == other.fingerprint:
            raise InputError(f"{store} and {other} are the same store; give each once")
        _require_alike(store, other)
    dtype = np.result_type(*(store["patches"].numpy_dtype for store in stores))
    block_rows = rows_per_block(first["patches"].shape[1:], dtype)
    filled = list(map(_with_placements, stores)) if any(_PLACEMENT in each for each in stores) else stores
    names = [name for name in filled[0].arrays if all(name in store for store in filled)]
    for name in PER_ROW:
        if name not in names and any(name in store for store in stores):
            lacking = next(store for store in stores if name not in store)
            _log.warning("the rows will have no %r, since those of %s have none", name, lacking)
    arrays = {name: _join_arrays(filled, name, block_rows) for name in names}
    fields: dict[str, Any] = {field.name: getattr(first, field.name) for field in dataclasses.fields(Store)}
    fields.update(arrays=arrays, fingerprint=digest([store.fingerprint for store in stores]))
    summary = {name: sum(store.summary.get(name, 0) for store in stores) for name in ("n_patches", "seconds")}
    fields["summary"] = summary
    return JoinedStore(**fields, parts=stores)


def paths_in(locations: Location | Iterable[Location]) -> list[str]:
    is_one = isinstance(locations, str | os.PathLike) or not isinstance(locations, Iterable)
    given: list[Any] = [locations] if is_one or getattr(locations, "ndim", 1) > 1 else list(locations)  # type: ignore[arg-type]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise InputError("give one or more paths; an array in memory can go straight to an estimator")
    return list(map(os.fspath, given))


def open_joined(locations: Location | Iterable[Location]) -> Store:
    """Open one patch store, or several as one."""
    return join_stores([open_patch_store(each) for each in paths_in(locations)])
