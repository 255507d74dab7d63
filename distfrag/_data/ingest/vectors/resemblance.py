"""Telling a table of vectors from a picture, since both are arrays of two axes."""

import contextlib
import itertools
from collections.abc import Iterable

import numpy as np

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.names import suffix_of
from distfrag._data.ingest.vectors.files import open_table
from distfrag._data.ingest.vectors.tables import Columns

NOTE = "this looks like a table of vectors, not a picture; pass `vectors=True` to read each row as one"

_ARRAYS = ("npy", "h5", "hdf5", "hdf")
_MOST_FILES, _MOST_ROWS, _LEAST_VALUES = 3, 256, 32
_MOST_VALUES, _MOST_READING_BYTES = 16384, 64 << 20  # This look comes before any memory plan.
_ROUGH = 0.7  # Of the squared difference between unrelated values.


def _is_rough(values: np.ndarray) -> bool:
    """Say whether the next value along a row is hardly more alike than any other."""
    steps, spread = np.square(np.diff(values)).mean(), 2 * values.var(axis=1).mean()
    return bool(steps > _ROUGH * spread > 0)


def _holds_vectors(entry: Entry) -> bool:
    with Opener([entry]) as opener, open_table(opener, 0, Columns()) as table:
        header = table.header
        if header.dtype is None or not (header.dtype.kind == "f" or header.dtype == np.int8):
            return False
        if header.n_values > _MOST_VALUES or header.reading_bytes > _MOST_READING_BYTES:
            return False
        is_small = header.n_values < _LEAST_VALUES and header.n_rows < 4 * header.n_values
        if header.n_values < 2 or is_small or header.n_rows == header.n_values:
            return False
        rows = np.ma.filled(next(table.read("vectors", 0))[:_MOST_ROWS].astype(np.float64), np.nan)
    with np.errstate(all="ignore"):
        rows = rows[np.isfinite(rows).all(axis=1)]
        return len(rows) > 0 and (_is_rough(rows) or (len(rows) > _LEAST_VALUES and _is_rough(rows.T)))


def first_with_vectors(entries: Iterable[Entry]) -> str | None:
    """Return which of the first few arrays among these seems to hold vectors, if any does."""
    arrays = (each for each in entries if each.container == "zarr" or suffix_of(each.path) in _ARRAYS)
    for entry in itertools.islice(arrays, _MOST_FILES):
        with contextlib.suppress(Exception):  # The reader of images says what is wrong with it.
            if _holds_vectors(entry):
                return entry.name
    return None
