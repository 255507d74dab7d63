"""Values that lie one after another in a file: .npy, .npz, IDX and MRC."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Callable
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from distfrag._data.files.access import open_zip_member, read_exactly
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.placement import sized
from distfrag._data.files.formats.variables import Arrays, Variable, row_chunks

_Order: TypeAlias = Literal["C", "F"]
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IMOD_STAMP = 1146047817
_HELD_BYTES = 2**26  # A table in Fortran order that is no larger is read whole.


class _Cursor:
    """The one open stream and the values last read from it, shared by all the arrays of a file."""

    owner: object = None
    file: IO[bytes]
    held: tuple[slice, np.ndarray] | None = None


class RawArray:
    """Values that lie one after another from a file's position. Where it is known, `size` is the file's."""

    def __init__(
        self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, size: int | None, order: _Order = "C"
    ) -> None:
        self.shape, self.dtype, self.nbytes = shape, dtype, math.prod(shape) * dtype.itemsize
        self.open: Callable[[], IO[bytes]] = lambda: file
        self.cursor, self._start, self._order = _Cursor(), file.tell(), order
        self._can_map = isinstance(getattr(file, "raw", None), io.FileIO)
        is_large = size is not None and self.nbytes > _HELD_BYTES
        self._reads_columns = order == "F" and len(shape) == 2 and is_large
        if size is not None and size < self._start + self.nbytes:
            raise damaged()

    @property
    def chunks(self) -> tuple[int, ...]:
        if self._can_map:
            return row_chunks(self.shape) if self._order == "C" else row_chunks(self.shape[::-1])[::-1]
        if self._reads_columns:
            return max(1, _HELD_BYTES // (self.shape[1] * self.dtype.itemsize)), self.shape[1]
        return (1, *self.shape[1:]) if self._order == "C" else self.shape

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        if self._can_map:  # Mapped afresh each time, so that what was read does not stay resident.
            mapped = np.memmap(self.open(), self.dtype, "r", self._start, self.shape, self._order)
            return np.array(mapped[key])
        if self._reads_columns:
            file, (rows, columns), height = self.open(), key, self.shape[0]
            starts = range(columns.start * height + rows.start, columns.stop * height, height)
            return np.stack([self._read(file, start, rows.stop - rows.start) for start in starts], axis=1)
        cursor, outer = self.cursor, key[0] if self._order == "C" else slice(0, self.shape[0])
        if cursor.owner is not self.open:
            cursor.owner, cursor.file, cursor.held = self.open, self.open(), None
        if cursor.held is None or cursor.held[0] != outer:
            cursor.held, step = None, math.prod(self.shape[1:])
            values = self._read(cursor.file, outer.start * step, (outer.stop - outer.start) * step)
            cursor.held = outer, values.reshape((-1, *self.shape[1:]), order=self._order)
        return cursor.held[1][(slice(None), *key[1:]) if self._order == "C" else key]

    def _read(self, file: IO[bytes], first: int, count: int) -> np.ndarray:
        if self.dtype.hasobject:
            cure = "save numbers, or text as numpy.array(..., str)"
            raise unsupported("an array holds Python objects", cure)
        file.seek(self._start + first * self.dtype.itemsize)
        data = read_exactly(file, count * self.dtype.itemsize)
        if file.tell() == self._start + self.nbytes:
            file.read(1)  # A compressed stream tests its checksum on reaching its end.
        return np.frombuffer(data, self.dtype)


def _npy_array(file: IO[bytes], size: int | None) -> RawArray:
    """Read only the header; unlike numpy.load, this has no path that unpickles."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(file)
    return RawArray(file, shape, dtype, None if dtype.hasobject else size, "F" if fortran else "C")


def open_npy(file: IO[bytes], size: int | None) -> Arrays:
    array = _npy_array(file, size)
    if array.dtype.hasobject:
        cure = "save one array of numbers"
        raise unsupported("it holds Python objects, as rows of mixed lengths give", cure)
    if size is not None and size > file.tell() + array.nbytes:
        raise unsupported("it goes on after its first array", "save each array to a file of its own")
    return Arrays("NPY", {"": Variable("", array, array.chunks)})


def open_npz(file: IO[bytes], size: int | None) -> Arrays:
    variables, cursor = {}, _Cursor()
    for info in zipfile.ZipFile(file).filelist:
        if info.filename.endswith(".npy"):
            open_member = functools.partial(open_zip_member, file, info)
            name, array = info.filename.removesuffix(".npy"), _npy_array(open_member(), None)
            array.open, array.cursor = open_member, cursor  # So that only one member is open at a time.
            variables[name] = Variable(name, array, array.chunks)
    return Arrays("NPZ", variables)


def open_idx(file: IO[bytes], size: int | None) -> Arrays:
    kind, n_axes = file.read(4)[2:]
    shape = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
    array = RawArray(file, shape, np.dtype(_IDX_TYPES[kind]), size)
    return Arrays("IDX", {"": Variable("", array, array.chunks, dimensions="NYX" if n_axes == 3 else "")})


def open_mrc(file: IO[bytes], size: int | None) -> Arrays:
    """mrcfile parses the header. The sections are read here, so that a stream need not be held whole."""
    from mrcfile.dtypes import HEADER_DTYPE
    from mrcfile.utils import data_dtype_from_header, data_shape_from_header

    head = read_exactly(file, HEADER_DTYPE.itemsize)
    # Old files have no mark of their byte order. In the right one, these small numbers are smaller.
    orders = (np.rec.fromstring(head, HEADER_DTYPE.newbyteorder(order), shape=()) for order in "<>")
    header: Any = min(orders, key=lambda each: [int(each[key]) % 2**32 for key in ("mode", "mapc", "nx")])
    try:
        dtype = data_dtype_from_header(header)
    except ValueError:
        cure = "convert it with IMOD (newstack -mode 2 IN OUT.mrc)"
        raise unsupported(f"MRC mode {header.mode} is not read", cure) from None
    imod_stamp, imod_flags = struct.unpack_from("<2i" if header.mode.dtype.isnative else ">2i", head, 152)
    if header.mode == 0 and imod_stamp == _IMOD_STAMP and not imod_flags & 1:
        dtype = np.dtype(np.uint8)
    file.seek(len(head) + int(header.nsymbt))
    array = RawArray(file, tuple(map(int, data_shape_from_header(header))), dtype, size)
    is_plain = (header.mapc, header.mapr) in ((1, 2), (0, 0))
    down, across = (float(header.cella[axis]) / max(1, int(header[f"m{axis}"])) for axis in "yx")
    placement = sized(down if is_plain else 0, across, "angstrom")
    variable = Variable("", array, array.chunks, {}, "YX".rjust(len(array.shape), "N"), placement=placement)
    notes = [] if is_plain else ["its sections are not planes of X and Y, and were read as they are stored"]
    return Arrays("MRC", {"": variable}, notes=notes)
