"""Recognising a file by its content, and choosing its reader."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from distfrag._images.access import DECOMPRESSORS, Entry, Opener
from distfrag._images.formats.arrays import open_idx, open_npy, open_npz, open_zarr
from distfrag._images.formats.header import Reader
from distfrag._images.formats.pictures import FrameReader, JpegReader, PngReader
from distfrag._images.formats.tiff import open_tiff

IMAGE_FORMATS = frozenset({"PNG", "JPEG", "GIF", "WebP", "BMP", "TIFF", "NPY", "NPZ", "IDX"})
ARCHIVES = frozenset({"zip", "tar", "gz", "bz2", "xz"})

_SIGNATURES = re.compile(
    rb"(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<JPEG>\xff\xd8\xff)|(?P<GIF>GIF8[79]a)|(?P<WebP>RIFF....WEBP)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<NPY>\x93NUMPY)|(?P<zip>PK(\x03\x04|\x05\x06))|(?P<tar>.{257}ustar)"
    rb"|(?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)|(?P<IDX>\0\0[\x08\x09\x0b-\x0e][\x02-\x05])"
    rb"|(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0)",
    re.DOTALL,
)
_COMPRESSIBLE = ("IDX", "NPY", "TIFF")
_HEAD_BYTES = 512
HELD_MEMBER_BYTES = 2**28


def identify(file: IO[bytes]) -> str | None:
    """Return one of IMAGE_FORMATS or ARCHIVES, "text" or None."""
    head = file.read(_HEAD_BYTES)
    kind = _signature(head)
    if kind in DECOMPRESSORS:
        file.seek(0)
        inner = _signature(DECOMPRESSORS[kind](file).read(_HEAD_BYTES))
        return kind if inner == "tar" else inner if inner in _COMPRESSIBLE else None
    if kind is None and head and not re.search(rb"[\x01-\x08\x0e-\x19]", head):
        return "text"
    return kind


def _signature(head: bytes) -> str | None:
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


@contextmanager
def open_reader(
    opener: Opener, entries: Sequence[Entry], index: int, axes: str | None, data: bytes | None = None
) -> Iterator[Reader]:
    """Give the reader of an entry, whose content may have been read already as `data`."""
    entry = entries[index]
    if entry.container == "zarr":
        yield open_zarr(entry.path, axes)
        return
    with opener.open(index) if data is None else io.BytesIO(data) as file:
        kind = _signature(file.read(_HEAD_BYTES))
        file.seek(0)
        size: int | None = entry.size
        if kind in DECOMPRESSORS:
            file, size = DECOMPRESSORS[kind](file), None
            kind = _signature(file.read(_HEAD_BYTES))
            kind = kind if kind in _COMPRESSIBLE else None
            file.seek(0)
        if kind == "PNG":
            yield PngReader(file)
        elif kind == "JPEG":
            yield JpegReader(file)
        elif kind in ("GIF", "WebP", "BMP"):
            yield FrameReader(file, kind)
        elif kind == "TIFF":
            if entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES:
                file = io.BytesIO(file.read())  # A TIFF points back and forth, which restarts a zip member.
            with open_tiff(file, axes) as reader:
                yield reader
        elif kind == "zip":
            with open_npz(file, axes) as reader:
                yield reader
        elif kind in ("NPY", "IDX"):
            yield (open_npy if kind == "NPY" else open_idx)(file, axes, size)
        else:
            raise ValueError("not an image in a known format" if entry.size else "the file is empty")


def describe_failure(error: BaseException) -> str:
    """Say in one line why a file could not be read."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    text = " ".join(str(error).split()).rstrip(".")
    return text if type(error) is ValueError else f"corrupt or truncated ({text or type(error).__name__})"
