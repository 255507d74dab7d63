"""Opening a file of vectors, and checking what it gives."""

import contextlib
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distfrag._data.files.access import DECOMPRESSORS, Entry, Opener
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats import open_arrays
from distfrag._data.files.formats.header import are_fills, undeclared_fill
from distfrag._data.files.formats.signatures import signature
from distfrag._data.files.formats.variables import Variable
from distfrag._data.files.names import VECTOR_SUFFIXES, suffix_of
from distfrag._data.ingest.vectors.tables import ArrayTable, Columns, Role, Table
from distfrag._runtime.remote import is_url

_EXACT_FLOATS = 2**53


def _suffix(entry: Entry) -> str:
    return suffix_of(entry.member if entry.container else entry.path.rpartition("/")[2]).partition("?")[0]


def is_tensor_file(entry: Entry) -> bool:
    return _suffix(entry) in ("pt", "pth")


class _Tensor:
    """NumPy lacks bfloat16 and the floats of 8 bits, so those become float32, which holds them exactly."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.shape = tensor.detach(), tuple(tensor.shape)
        self._is_widened = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
        self.dtype = self._as_array(tensor.new_empty(0)).dtype

    def _as_array(self, tensor: Any) -> np.ndarray:
        return (tensor.float() if self._is_widened else tensor).numpy()

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._as_array(self._tensor[key])


def _variables(name: str, content: object) -> Iterator[Variable]:
    import torch

    if isinstance(content, torch.Tensor):
        yield Variable(name, _Tensor(content), (1, *content.shape[1:]))
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _variables(f"{name}/{key}".removeprefix("/"), value)
    elif name and isinstance(content, list | tuple) and all(isinstance(each, str | int) for each in content):
        is_text = any(isinstance(each, str) for each in content)
        yield Variable(name, np.array(content, object if is_text else None), (1,))


def held_bytes(entry: Entry) -> int:
    """Return 0 for a file that can be mapped. Any other is loaded whole."""
    is_on_disk = not entry.container and not is_url(entry.path)
    return 0 if is_on_disk and zipfile.is_zipfile(entry.path) else 2 * entry.size


def _tensor_table(opener: Opener, entry: Entry, index: int, columns: Columns) -> ArrayTable:
    """torch loads the file as weights only, so no code in it is run."""
    try:
        import torch
    except ImportError:
        raise unsupported("a .pt file needs torch", "install 'distfrag[networks]'") from None

    if not entry.size:
        raise damaged("the file is empty")
    held = held_bytes(entry)
    try:
        with opener.open(index) as file:
            content = torch.load(file if held else entry.path, "cpu", weights_only=True, mmap=not held)
    except pickle.UnpicklingError:
        reason = "it holds more than tensors, which could run code, or torch did not write it"
        raise unsupported(reason, "save tensors only, or a dict of them") from None
    except RuntimeError:
        raise damaged("it is truncated or damaged") from None
    if not (arrays := {each.name: each for each in _variables("", content)}):
        raise unsupported("it is no tensor, and no dict of them", "save the vectors as one, with torch.stack")
    return ArrayTable(arrays, columns, is_stream=bool(held), held_bytes=held)


def _is_parquet(opener: Opener, entry: Entry, index: int) -> bool:
    if _suffix(entry) in VECTOR_SUFFIXES or entry.container == "zarr":
        return _suffix(entry) in ("parquet", "pq")
    with opener.open(index) as file:
        return signature(file) == "Parquet"


@contextlib.contextmanager
def open_table(opener: Opener, index: int, columns: Columns) -> Iterator[Table]:
    entry = opener.entries[index]
    if entry.member and entry.container in ("", "zarr"):  # It was named as FILE::NAME.
        columns = replace(columns, vectors=entry.member)
    if is_tensor_file(entry):
        yield _tensor_table(opener, entry, index, columns)
    elif _is_parquet(opener, entry, index):
        from distfrag._data.ingest.vectors.parquet import ParquetTable  # pyarrow is slow to import.

        with opener.open(index) as file:
            yield ParquetTable(file, columns)
    else:
        names = [name and name.lstrip("/") for name in (columns.vectors, columns.ids)]
        is_stream = _suffix(entry) in ("npz", *DECOMPRESSORS) or entry.container not in ("", "zarr", "tar")
        with open_arrays(opener, index, list(filter(None, names))) as arrays:
            yield ArrayTable(arrays, Columns(*names), is_stream=is_stream)


def _checked_numbers(values: np.ndarray, first_row: int) -> np.ndarray:
    plain = np.ma.getdata(values)
    if np.ma.is_masked(values):
        is_bad, fault = np.ma.getmaskarray(values), "NaN, by the file's own mark of a missing value"
    elif plain.dtype.kind == "f" and not np.isfinite(plain).all():
        is_bad = ~np.isfinite(plain)
        fault = "NaN" if np.isnan(plain[is_bad][0]) else "infinity"
    elif (fill := undeclared_fill(plain)) is not None:
        is_bad, fault = are_fills(plain), f"{fill:g}, which can only stand for a missing value"
    else:
        return plain
    row = first_row + is_bad.any(axis=1).argmax()
    raise unsupported(f"row {row} contains {fault}", "remove or fill such rows")


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:  # A digest.
            return value.hex()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _checked_ids(ids: np.ndarray, first_row: int) -> np.ndarray:
    """Return whole numbers as int64 or uint64, and any other ids as text."""
    if ids.dtype.kind in "iu" and not np.ma.is_masked(ids):
        return np.asarray(ids, np.uint64 if (ids.dtype.kind, ids.itemsize) == ("u", 8) else np.int64)
    values = (ids.astype(str) if ids.dtype.kind == "M" else ids).tolist()
    if nulls := [row for row, value in enumerate(values) if value is None or value != value]:
        raise unsupported(f"the id of row {first_row + nulls[0]} is null", "fill it, or remove the row")
    if ids.dtype.kind == "f" and all(value.is_integer() and abs(value) <= _EXACT_FLOATS for value in values):
        return np.array(values, np.int64)
    return np.array(list(map(_as_text, values)), object)


def _checked_coords(coords: np.ndarray, first_row: int) -> np.ndarray:
    coords = np.rint(_checked_numbers(coords, first_row).astype(np.float64))
    if (is_far := (np.abs(coords) >= 2**31).any(axis=1)).any():
        reason = f"the coords of row {first_row + is_far.argmax()} are too large to be pixels"
        raise unsupported(reason, "give that array another name")
    return coords.astype(np.int32)


def checked_rows(table: Table, role: Role, start: int) -> Iterator[np.ndarray]:
    check = {"vectors": _checked_numbers, "ids": _checked_ids, "coords": _checked_coords}[role]
    for values in table.read(role, start):
        yield check(values, start)
        start += len(values)
