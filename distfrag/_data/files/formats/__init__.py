"""Choosing a file's reader."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import UnreadableError, damaged, needs_option, not_an_image
from distfrag._data.files.formats.arrays import open_idx, open_mrc, open_npy, open_npz
from distfrag._data.files.formats.frames import FrameReader, open_pnm
from distfrag._data.files.formats.gdal import MASK
from distfrag._data.files.formats.hdf5 import open_hdf5
from distfrag._data.files.formats.header import Reader
from distfrag._data.files.formats.pictures import Jpeg2000Reader, JpegReader, PngReader
from distfrag._data.files.formats.sidecars import Described, read_sidecars, role_of
from distfrag._data.files.formats.signatures import unwrap, why_unread
from distfrag._data.files.formats.stack import StackReader
from distfrag._data.files.formats.tiff import open_tiff
from distfrag._data.files.formats.variables import Arrays, Variable, add_images
from distfrag._data.files.formats.zarr_trees import ZarrReader, zarr_variables
from distfrag._runtime.remote import is_url

HELD_MEMBER_BYTES = 2**28
_RAW_ARRAYS = {"NPY": open_npy, "zip": open_npz, "IDX": open_idx, "MRC": open_mrc}


@contextmanager
def open_reader(opener: Opener, index: int, axes: str | None) -> Iterator[Reader]:
    entry = opener.entries[index]
    if entry.container == "zarr":
        yield ZarrReader(entry.path, axes, entry.member)
        return
    with ExitStack() as held:
        kind, file, size = _content(held.enter_context(opener.open(index)), entry)
        sidecars = {role_of(each.name): held.enter_context(opener.open(index, each)) for each in entry.beside}
        mask, part = sidecars.pop(MASK, None), "" if entry.container else entry.member
        if part and kind not in ("zip", "HDF5"):
            raise needs_option("the file has no named arrays", f"leave out ::{part}")
        beside = read_sidecars(sidecars)
        if kind == "TIFF":  # It shows GDAL its sidecars together with its own tags.
            reader: Reader = held.enter_context(open_tiff(file, axes, beside))
            beside = ()
        elif arrays := _arrays(kind, file, size, entry, [part] if part else [], held):
            add_images(reader := StackReader(), arrays, axes, part)
        else:
            reader = _picture_reader(kind, file, size)
        yield Described(reader, file, beside, mask) if beside or mask or kind == "JPEG2000" else reader


@contextmanager
def open_arrays(opener: Opener, index: int, named: Sequence[str] = ()) -> Iterator[Mapping[str, Variable]]:
    """Give the arrays of an entry by their names. A file's only array is named "".

    Those that are `named` are found even behind a link, or on a server that gives no listing.
    """
    entry = opener.entries[index]
    if entry.container == "zarr":
        yield zarr_variables(entry.path, named)
        return
    with ExitStack() as held:
        kind, file, size = _content(held.enter_context(opener.open(index)), entry)
        if not (arrays := _arrays(kind, file, size, entry, named, held)):
            raise damaged("it holds no array in a known format" if file.read(1) else "the file is empty")
        yield arrays.variables


def _content(stored: IO[bytes], entry: Entry) -> tuple[str | None, IO[bytes], int | None]:
    """Return a file's format, its content once decompressed, and the size of that if it is known."""
    kind, file = unwrap(stored, os.path.basename(entry.name))
    size = entry.size if file is stored and entry.container != "parquet" else None
    if failure := why_unread(kind):
        raise UnreadableError(failure)
    if kind in ("TIFF", "HDF5") and entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES:
        file = io.BytesIO(file.read())  # These point back and forth, which restarts a zip member.
    return kind, file, size


def _arrays(
    kind: str | None, file: IO[bytes], size: int | None, entry: Entry, named: Sequence[str], held: ExitStack
) -> Arrays | None:
    if kind == "HDF5":
        is_on_disk = not entry.container and not is_url(entry.path)
        return held.enter_context(open_hdf5(entry.path if is_on_disk else file, named))
    return _RAW_ARRAYS[kind](file, size) if kind in _RAW_ARRAYS else None


def _picture_reader(kind: str | None, file: IO[bytes], size: int | None) -> Reader:
    if kind in ("PNG", "JPEG"):
        return PngReader(file) if kind == "PNG" else JpegReader(file)
    if kind == "JPEG2000":
        return Jpeg2000Reader(file)
    if kind in ("GIF", "WebP", "BMP", "AVIF"):
        return FrameReader(file, kind)
    if kind == "PNM":
        return open_pnm(file, size)
    raise not_an_image("not an image in a known format") if file.read(1) else damaged("the file is empty")
