"""Choosing a file's reader."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.failures import UnreadableError, damaged, needs_option, not_an_image
from distfrag._data.files.formats.arrays import open_idx, open_mrc, open_npy, open_npz
from distfrag._data.files.formats.frames import FrameReader, open_avif, open_pnm
from distfrag._data.files.formats.hdf5 import open_hdf5
from distfrag._data.files.formats.header import Reader
from distfrag._data.files.formats.jpeg2000 import Jpeg2000Reader
from distfrag._data.files.formats.masks import WithSidecars
from distfrag._data.files.formats.pictures import JpegReader, PngReader
from distfrag._data.files.formats.signatures import unwrap, why_unread
from distfrag._data.files.formats.tiff import open_tiff
from distfrag._data.files.formats.zarr_trees import open_zarr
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
        reader = _choose_reader(file, entry, axes, held)
        if entry.mask or entry.nodata is not None:
            mask = entry.mask and held.enter_context(
                open_reader(held.enter_context(Opener([entry.mask])), [entry.mask], 0, None)
            )
            reader = WithSidecars(reader, mask or None, entry.nodata)
        yield reader


def _choose_reader(stored: IO[bytes], entry: Entry, axes: str | None, held: ExitStack) -> Reader:
    kind, file = unwrap(stored, os.path.basename(entry.name))
    size = entry.size if file is stored and entry.container != "parquet" else None
    part = "" if entry.container else entry.member
    if failure := why_unread(kind):
        raise UnreadableError(failure)
    if part and kind not in ("zip", "HDF5"):
        raise needs_option("the file has no named arrays", f"leave out ::{part}")
    if kind in ("TIFF", "HDF5") and entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES:
        file = io.BytesIO(file.read())  # These point back and forth, which restarts a zip member.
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
        case "TIFF":
            return held.enter_context(open_tiff(file, axes, entry.nodata))
        case "HDF5":
            is_on_disk = not entry.container and not is_url(entry.path)
            return held.enter_context(open_hdf5(entry.path if is_on_disk else file, axes, part))
    raise not_an_image("not an image in a known format") if file.read(1) else damaged("the file is empty")
