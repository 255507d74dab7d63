"""Arrays kept as such: .npy, .npz, IDX, Zarr and OME-Zarr."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import zarr

from distfrag._images.formats.header import pixel_type
from distfrag._images.formats.stack import Stack, StackReader, check_axes, guess_axes

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_AXIS_LETTERS = {
    **dict.fromkeys(("y", "row", "height", "lat", "latitude"), "Y"),
    **dict.fromkeys(("x", "col", "column", "width", "lon", "longitude"), "X"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands", "rgb"), "C"),
}


class _Cursor:
    """The one open stream and the values last read from it, shared by all the arrays of a file."""

    def __init__(self) -> None:
        self.owner: object = None
        self.file: IO[bytes] = io.BytesIO()
        self.held: tuple[slice, np.ndarray] | None = None


class _RawArray:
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
        self._end = self._start + math.prod(shape) * dtype.itemsize
        self._can_map = isinstance(getattr(file, "raw", None), io.FileIO)
        if size is not None and size < self._end:
            raise ValueError("the file is truncated")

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
            raise ValueError("the file is truncated")
        if file.tell() == self._end:
            file.read(1)  # A compressed stream tests its checksum on reaching its end.
        return np.frombuffer(data, self.dtype)


def _npy_array(file: IO[bytes], size: int | None) -> _RawArray:
    """Read only the header; unlike numpy.load, this has no path that unpickles."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(file)
    return _RawArray(file, shape, dtype, None if dtype.hasobject else size, fortran)


def _add_array(
    reader: StackReader, format: str, array: Any, axes: str | None, named: str | None = None, **fields: Any
) -> None:
    pixel_type(array.dtype)
    if axes:
        check_axes(axes, array.shape)
    else:
        axes = named or guess_axes(array.shape)
        is_plain = axes == "YX" or (axes == "NYX" and array.shape[0] not in (3, 4))  # Those may be channels.
        if not named and not is_plain:
            reader.notes.append(f"axes were taken to be {axes} (--axes sets them)")
    stack = Stack(array, axes, array.chunks)
    is_rgb = stack.channels in (3, 4) and format != "OME-Zarr"
    reader.add(stack, stack.header(format, is_rgb=is_rgb)._replace(**fields))


def open_npy(file: IO[bytes], axes: str | None, size: int | None) -> StackReader:
    reader = StackReader()
    _add_array(reader, "NPY", _npy_array(file, size), axes)
    return reader


def open_idx(file: IO[bytes], axes: str | None, size: int | None) -> StackReader:
    code, n_axes = file.read(4)[2:]
    shape = struct.unpack(f">{n_axes}I", file.read(4 * n_axes))
    reader = StackReader()
    array = _RawArray(file, shape, np.dtype(_IDX_TYPES[code]), size)
    _add_array(reader, "IDX", array, axes, "NYX" if n_axes == 3 else None)
    return reader


def _image_arrays(arrays: dict[str, Any], axes: str | None, notes: list[str]) -> list[Any]:
    """Tell the images from the labels and tables that are saved beside them."""
    ranks = {
        name: len(array.shape)
        for name, array in arrays.items()
        if np.dtype(array.dtype).kind in "buif" and len(array.shape) >= 2
    }
    least = 3 if max(ranks.values(), default=0) >= 3 else 2
    names = [name for name, rank in ranks.items() if (rank == len(axes) if axes else rank >= least)]
    if left_out := sorted(set(arrays) - set(names)):
        notes.append(f"arrays that were not taken for images were left out: {', '.join(left_out)}")
    return [arrays[name] for name in names or ranks]


@contextmanager
def open_npz(file: IO[bytes], axes: str | None) -> Iterator[StackReader]:
    with zipfile.ZipFile(file) as archive:
        arrays, cursor = {}, _Cursor()
        for info in archive.filelist:
            if info.filename.endswith(".npy"):
                with archive.open(info) as member:
                    array = arrays[info.filename.removesuffix(".npy")] = _npy_array(member, info.file_size)
                array.reopen_with(functools.partial(archive.open, info), cursor)
        reader = StackReader()
        for array in _image_arrays(arrays, axes, reader.notes):
            _add_array(reader, "NPZ", array, axes)
        yield reader


def open_zarr(path: str, axes: str | None) -> StackReader:
    reader = StackReader()
    root = zarr.open(path, mode="r")
    if "distfrag" in root.attrs:
        raise ValueError("it is a distfrag store; give it to kmeans or fragment as it is")
    _add_zarr_node(reader, root, axes)
    return reader


def _add_zarr_node(reader: StackReader, node: Any, axes: str | None) -> None:
    if isinstance(node, zarr.Array):
        return _add_array(reader, "Zarr", node, axes, _zarr_axes(node), nodata=_zarr_nodata(node))
    if multiscales := node.attrs.get("ome", node.attrs).get("multiscales"):
        for image in multiscales if isinstance(multiscales, list) else [multiscales]:
            array = node[image["datasets"][0]["path"]]
            names = [
                axis if isinstance(axis, str) else _ome_name(axis) for axis in image.get("axes", "tczyx")
            ]
            _add_array(reader, "OME-Zarr", array, axes, _letters(names[-array.ndim :]))
            if len(image["datasets"]) > 1:
                reader.notes.append("reduced-resolution copies were left out")
        if "labels" in node:
            reader.notes.append("label images were left out")
        return
    members = dict(sorted(node.members(), key=lambda member: member[0]))
    arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
    for array in _image_arrays(arrays, axes, reader.notes):
        _add_zarr_node(reader, array, axes)
    for name in sorted(set(members) - set(arrays)):  # Plates, wells and series.
        _add_zarr_node(reader, members[name], axes)


def _ome_name(axis: dict[str, str]) -> str:
    return "c" if axis.get("type") == "channel" else axis["name"]


def _letters(names: Any) -> str | None:
    letters = "".join(_AXIS_LETTERS.get(str(name).lower(), "N") for name in names or ())
    return letters if letters.count("Y") == letters.count("X") == 1 else None


def _zarr_axes(array: zarr.Array) -> str | None:
    return _letters(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS"))


def _zarr_nodata(array: zarr.Array) -> float | None:
    value = array.attrs.get("nodata", array.attrs.get("_FillValue"))
    return value if isinstance(value, int | float) and math.isfinite(value) else None
