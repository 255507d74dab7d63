"""Structured arrays, which the search works on, as the named columns that stores and tables hold."""

import numpy as np

from distfrag._runtime.stores.arrays import Record


def as_columns(rows: np.ndarray, prefix: str = "") -> Record:
    return {prefix + name: rows[name].copy() for name in rows.dtype.names or ()}


def as_structured(columns: Record, dtype: np.dtype, prefix: str = "") -> np.ndarray:
    return np.asarray(np.rec.fromarrays([columns[prefix + name] for name in dtype.names or ()], dtype), dtype)
