"""Values that lie one after another in a file: .npy, .npz, IDX and MRC."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from distfrag._data.files.access import open_zip_member
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.placement import sized
from distfrag._data.files.formats.stack import StackReader
from distfrag._data.files.formats.variables import Variable, add_variable, no_such_array, pick_images

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IMOD_STAMP = 1146047817


class _Cursor:
    """The one open stream and the values last read from it, shared by all the arrays of a file."""

    def __init__(self) -> None:
        self.owner: object = None
        self.file: IO[bytes] = io.BytesIO()
        self.held: tuple[slice, np.ndarray] | None = None


class RawArray:
    """Values that lie one after another from a file's position. Where it is known, `size` is the file's."""

    def __init__(
        self,
        file: IO[bytes],
        shape: tuple[int, ...],
        dtype: np.dtype,
        size: int | None,
        fortran: bool = False,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._open: Callable[[], IO[bytes]] = lambda: file
        self._cursor, self._start, self._fortran = _Cursor(), file.tell(), fortran
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._end = self._start + self.nbytes
        self._can_map = isinstance(getattr(file, "raw", None), io.FileIO)
        if size is not None and size < self._end:
            raise damaged()

    def reopen_with(self, open_file: Callable[[], IO[bytes]], cursor: _Cursor) -> None:
        self._open, self._cursor = open_file, cursor

    @property
    def chunks(self) -> tuple[int, ...]:
        if self._can_map:
            inner = 0 if self._fortran else len(self.shape) - 1
            return tuple(min(size, 4096) if axis == inner else 1 for axis, size in enumerate(self.shape))
        return self.shape if self._fortran else (1, *self.shape[1:])

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        order: Any = "F" if self._fortran else "C"
        if self._can_map:  # Mapped afresh each time, so that what was read does not stay resident.
            file: Any = self._open()
            return np.array(np.memmap(file, self.dtype, "r", self._start, self.shape, order)[key])
        cursor, outer = self._cursor, slice(0, self.shape[0]) if self._fortran else key[0]
        if cursor.owner is not self._open:
            cursor.owner, cursor.file, cursor.held = self._open, self._open(), None
        if cursor.held is None or cursor.held[0] != outer:
            cursor.held = None
            cursor.held = (
                outer,
                self._read_outer(cursor.file, outer).reshape((-1, *self.shape[1:]), order=order),
            )
        return cursor.held[1][key if self._fortran else (slice(None), *key[1:])]

    def _read_outer(self, file: IO[bytes], outer: slice) -> np.ndarray:
        step = math.prod(self.shape[1:]) * self.dtype.itemsize
        file.seek(self._start + outer.start * step)
        data = file.read((outer.stop - outer.start) * step)
        if len(data) < (outer.stop - outer.start) * step:
            raise damaged()
        if file.tell() == self._end:
            file.read(1)  # A compressed stream tests its checksum on reaching its end.
        return np.frombuffer(data, self.dtype)


def _npy_array(file: IO[bytes], size: int | None) -> RawArray:
    """Read only the header; unlike numpy.load, this has no path that unpickles."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(file)
    return RawArray(file, shape, dtype, None if dtype.hasobject else size, fortran)


def _only_array(
    format: str, array: RawArray, axes: str | None, named: str = "", **fields: Any
) -> StackReader:
    reader = StackReader()
    add_variable(reader, format, Variable("", array, array.chunks, dimensions=named), axes, **fields)
    return reader


def open_npy(file: IO[bytes], axes: str | None, size: int | None) -> StackReader:
    return _only_array("NPY", _npy_array(file, size), axes)


def open_idx(file: IO[bytes], axes: str | None, size: int | None) -> StackReader:
    code, n_axes = file.read(4)[2:]
    shape = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
    array = RawArray(file, shape, np.dtype(_IDX_TYPES[code]), size)
    return _only_array("IDX", array, axes, "NYX" if n_axes == 3 else "")


def open_npz(file: IO[bytes], axes: str | None, part: str = "") -> StackReader:
    variables, cursor = {}, _Cursor()
    for info in zipfile.ZipFile(file).filelist:
        if info.filename.endswith(".npy"):
            open_member = functools.partial(open_zip_member, file, info)
            name, array = info.filename.removesuffix(".npy"), _npy_array(open_member(), info.file_size)
            array.reopen_with(open_member, cursor)
            variables[name] = Variable(name, array, array.chunks)
    if part and part not in variables:
        raise no_such_array(part, list(variables))
    reader = StackReader()
    for image in [variables[part]] if part else pick_images(list(variables.values()), axes, reader.notes, {}):
        add_variable(reader, "NPZ", image, axes)
    return reader


def open_mrc(file: IO[bytes], axes: str | None, size: int | None) -> StackReader:
    """mrcfile parses the header. The sections are read here, so that a stream need not be held whole."""
    from mrcfile import dtypes, utils

    head = file.read(dtypes.HEADER_DTYPE.itemsize)
    if len(head) < dtypes.HEADER_DTYPE.itemsize:
        raise damaged()
    # Old files have no mark of their byte order. In the right one, these small numbers are smaller.
    orders = (
        np.frombuffer(head, dtypes.HEADER_DTYPE.newbyteorder(order)).view(np.recarray) for order in "<>"
    )
    header: Any = min(orders, key=lambda each: [int(each[key][0]) % 2**32 for key in ("mode", "mapc", "nx")])
    header = header.reshape(())
    try:
        dtype = utils.data_dtype_from_header(header)
    except ValueError:
        cure = "convert it with IMOD (newstack -mode 2 IN OUT.mrc)"
        raise unsupported(f"MRC mode {header.mode} is not read", cure) from None
    imod_stamp, imod_flags = struct.unpack_from("<2i" if header.mode.dtype.isnative else ">2i", head, 152)
    if header.mode == 0 and imod_stamp == _IMOD_STAMP and not imod_flags & 1:
        dtype = np.dtype(np.uint8)
    file.seek(len(head) + int(header.nsymbt))
    array = RawArray(file, tuple(map(int, utils.data_shape_from_header(header))), dtype, size)
    is_plain = (header.mapc, header.mapr) in ((1, 2), (0, 0))
    down, across = (float(header.cella[axis]) / max(1, int(header[f"m{axis}"])) for axis in "yx")
    placement = sized(down if is_plain else 0, across, "angstrom")
    reader = _only_array("MRC", array, axes, "YX".rjust(len(array.shape), "N"), placement=placement)
    if not is_plain:
        reader.notes.append("its sections are not planes of X and Y, and were read as they are stored")
    return reader
