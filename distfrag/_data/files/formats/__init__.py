"""Choosing a file's reader."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO
from xml.etree import ElementTree

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import Failure, UnreadableError, damaged, needs_option, not_an_image
from distfrag._data.files.formats.arrays import (
    npy_variable,
    npz_variables,
    open_idx,
    open_mrc,
    open_npy,
    open_npz,
)
from distfrag._data.files.formats.beside import Described, Masked
from distfrag._data.files.formats.frames import FrameReader, open_avif, open_pnm
from distfrag._data.files.formats.gdal import Beside
from distfrag._data.files.formats.hdf5 import hdf5_variables, open_hdf5
from distfrag._data.files.formats.header import Reader
from distfrag._data.files.formats.jpeg2000 import Jpeg2000Reader
from distfrag._data.files.formats.pictures import JpegReader, PngReader
from distfrag._data.files.formats.signatures import unwrap, why_unread
from distfrag._data.files.formats.tiff import open_tiff
from distfrag._data.files.formats.variables import Variable
from distfrag._data.files.formats.zarr_trees import open_zarr, zarr_variables
from distfrag._data.files.sidecars import DETAILS, MASK, role_of
from distfrag._runtime.remote import is_url

HELD_MEMBER_BYTES = 2**28


@contextmanager
def open_reader(
    opener: Opener, entries: Sequence[Entry], index: int, axes: str | None, data: bytes | None = None
) -> Iterator[Reader]:
    """Give the reader of an entry, whose content may have been read already as `data`."""
    entry = entries[index]
    if entry.container == "zarr":
        yield open_zarr(entry.path, axes, entry.member)
        return
    with ExitStack() as held:
        file = held.enter_context(opener.open(index)) if data is None else io.BytesIO(data)
        sidecars = {}
        if entry.beside:  # Of two with one role, the first counts.
            roles = [role_of(sidecar.name) or "" for sidecar in entry.beside]
            sidecars = dict(
                zip(roles[::-1], map(held.enter_context, opener.open_beside(index)[::-1]), strict=True)
            )
        mask = sidecars.pop(MASK, None)
        reader = _choose_reader(file, entry, axes, held, _read_sidecars(sidecars))
        yield Masked(reader, held.enter_context(open_tiff(mask, None))) if mask else reader


@contextmanager
def open_arrays(
    opener: Opener, entries: Sequence[Entry], index: int, named: Sequence[str] = ()
) -> Iterator[dict[str, Variable]]:
    """Give the arrays of a .npy, .npz, HDF5 or Zarr entry by their names. A file's only array is named "".

    Those that are `named` are found even behind a link, or on a server that gives no listing.
    """
    entry = entries[index]
    if entry.container == "zarr":
        yield zarr_variables(entry.path, named)
        return
    with opener.open(index) as stored:
        kind, file, size = _content(stored, entry)
        if kind == "HDF5":
            with hdf5_variables(entry.path if _is_on_disk(entry) else file, named) as variables:
                yield variables
        elif kind in ("NPY", "zip"):
            yield npz_variables(file) if kind == "zip" else {"": npy_variable(file, size)}
        else:
            raise damaged("it holds no array in a known format" if file.read(1) else "the file is empty")


def _read_sidecars(files: dict[str, IO[bytes]]) -> Beside:
    contents = {role: file.read() for role, file in files.items()}
    try:
        ElementTree.fromstring(contents.get(DETAILS, b"<none/>").decode(errors="replace"))
    except ElementTree.ParseError:  # GDAL would pass it over, and with it the nodata and the scale.
        raise UnreadableError(
            Failure("damaged", "its .aux.xml file is damaged", "mend or remove that")
        ) from None
    return tuple(contents.items())


def _is_on_disk(entry: Entry) -> bool:
    return not entry.container and not is_url(entry.path)


def _content(stored: IO[bytes], entry: Entry) -> tuple[str | None, IO[bytes], int | None]:
    """Return a file's format, its content once decompressed, and the size of that if it is known."""
    kind, file = unwrap(stored, os.path.basename(entry.name))
    size = entry.size if file is stored and entry.container != "parquet" else None
    if failure := why_unread(kind):
        raise UnreadableError(failure)
    if kind in ("TIFF", "HDF5") and entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES:
        file = io.BytesIO(file.read())  # These point back and forth, which restarts a zip member.
    return kind, file, size


def _choose_reader(
    stored: IO[bytes], entry: Entry, axes: str | None, held: ExitStack, beside: Beside
) -> Reader:
    kind, file, size = _content(stored, entry)
    part = "" if entry.container else entry.member
    if part and kind not in ("zip", "HDF5"):
        raise needs_option("the file has no named arrays", f"leave out ::{part}")
    if kind == "TIFF":
        return held.enter_context(open_tiff(file, axes, beside))
    if kind == "HDF5":
        reader: Reader = held.enter_context(open_hdf5(entry.path if _is_on_disk(entry) else file, axes, part))
    else:
        reader = _plain_reader(kind, file, axes, size, part)
    return Described(reader, file, beside) if beside or kind == "JPEG2000" else reader


def _plain_reader(kind: str | None, file: IO[bytes], axes: str | None, size: int | None, part: str) -> Reader:
    match kind:
        case "PNG":
            return PngReader(file)
        case "JPEG":
            return JpegReader(file)
        case "JPEG2000":
            return Jpeg2000Reader(file)
        case "GIF" | "WebP" | "BMP":
            return FrameReader(file, kind)
        case "AVIF":
            return open_avif(file)
        case "PNM":
            return open_pnm(file, size)
        case "NPY":
            return open_npy(file, axes, size)
        case "IDX":
            return open_idx(file, axes, size)
        case "MRC":
            return open_mrc(file, axes, size)
        case "zip":
            return open_npz(file, axes, part)
    raise not_an_image("not an image in a known format") if file.read(1) else damaged("the file is empty")
