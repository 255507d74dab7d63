"""Formats whose headers Pillow reads: GIF, WebP, BMP, animated PNG, AVIF and PNM."""

import functools
import math
import os
import re
import struct
from contextlib import suppress
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from distfrag._data.files.failures import damaged
from distfrag._data.files.formats.arrays import RawArray
from distfrag._data.files.formats.header import Contents, Header, Reader, valid_orientation
from distfrag._data.files.formats.stack import Stack, StackReader

_PILLOW_NAMES = {"APNG": "PNG", "PNM": "PPM"}
_AVIF_HEAD_BYTES = 2**16
_PNG_DEPTH = 24  # The byte of a PNG file that gives it.


def exif_orientation(data: bytes) -> int:
    """Find the orientation in an EXIF block; a damaged block means upright."""
    exif = Image.Exif()
    try:
        exif.load(data)
        value = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return valid_orientation(value[0] if isinstance(value, bytes) and value else value)


@functools.lru_cache(maxsize=1024)
def single_page(
    format: str, height: int, width: int, channels: int, bits: int, orientation: int, notes: tuple[str, ...]
) -> Contents:
    alpha = channels - 1 if channels in (2, 4) else None
    dtype = "uint8" if bits == 8 else "uint16"
    header = Header(format, height, width, channels, dtype, bits, channels > 2, alpha, False, orientation)
    return Contents((header,), notes)


def _opened(file: IO[bytes], format: str) -> Any:
    """Open a file by Pillow's plugin for its format. Image.open would apply Pillow's own pixel limit."""
    Image.init()
    file.seek(0)
    return Image.OPEN[_PILLOW_NAMES.get(format, format.upper())][0](file, "")


def palette_indices(file: IO[bytes], format: str) -> np.ndarray | None:
    """Return (y, x, 1) for the first frame of a picture with a palette. The readers give its colours."""
    with suppress(OSError, SyntaxError):  # Pillow refuses many kinds of TIFF.
        if format in ("PNG", "GIF", "BMP", "TIFF") and (image := _opened(file, format)).mode == "P":
            return np.asarray(image)[..., None]
    return None


class FrameReader:
    """Each frame of an animation is a page, as a viewer would show it."""

    def __init__(self, file: IO[bytes], format: str) -> None:
        self._bits = _stated_bits(file, format)
        self._file, self._format, self._image = file, format, _opened(file, format)

    @functools.cached_property
    def _deep(self) -> np.ndarray:
        """Pillow cuts more than 8 bits to 8 and does not say so, so imagecodecs decodes those."""
        self._file.seek(0)
        decode: Any = imagecodecs.avif_decode if self._format == "AVIF" else imagecodecs.apng_decode
        return decode(self._file.read()).reshape(self._image.n_frames, *self._image.size[::-1], -1)

    def inspect(self) -> Contents:
        image = self._image
        n_pages = getattr(image, "n_frames", 1)
        is_grey = image.mode in ("1", "L", "LA") and (n_pages == 1 or self._format != "GIF")
        shown = (1 if is_grey else 3) + image.has_transparency_data
        channels = self._deep.shape[-1] if self._bits > 8 else shown
        orientation = exif_orientation(image.info.get("exif") or b"")
        if self._format == "GIF":
            self._check_gif_end()
        page = single_page(self._format, image.height, image.width, channels, self._bits, orientation, ())
        return Contents((page.headers[0]._replace(n_pages=n_pages),))

    def _check_gif_end(self) -> None:
        """A GIF does not count its frames, so only its trailer shows that none is missing."""
        position = self._file.tell()
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - 64))
        tail = self._file.read().rstrip(b"\0\r\n ")
        self._file.seek(position)
        if tail and not tail.endswith(b";") and b"\0;" not in tail:
            raise damaged()

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        if self._bits > 8:
            return self._deep[pages, rows, columns]
        frames = []
        for page in range(pages.start, pages.stop):
            self._image.seek(page)
            frame = np.asarray(self._image.convert(("L", "LA", "RGB", "RGBA")[header.channels - 1]))
            frames.append(frame.reshape(header.height, header.width, header.channels)[rows, columns])
        return frames[0][None] if len(frames) == 1 else np.stack(frames)


def _stated_bits(file: IO[bytes], format: str) -> int:
    """Return the depth of an animated PNG or an AVIF file, and 8 for the rest."""
    file.seek(0)
    if format == "APNG":
        return max(8, file.read(_PNG_DEPTH + 1)[-1])
    flags = format == "AVIF" and re.search(rb"av1C\x81.(.)", file.read(_AVIF_HEAD_BYTES), re.DOTALL)
    return 8 if not flags or not flags[1][0] & 0x40 else 12 if flags[1][0] & 0x20 else 10


def open_pnm(file: IO[bytes], size: int | None) -> Reader:
    """Pillow rescales the samples, and those of colour to 8 bits, so it only finds them."""
    image = _opened(file, "PNM")
    if image.mode == "1":
        return FrameReader(file, "PNM")
    shape = (image.height, image.width, len(image.getbands()))
    if image.mode == "F":
        stack = Stack("PNM", np.asarray(image).reshape(shape), "YXC", shape)
        stack.header = stack.header._replace(unit=None)  # It is decoded whole.
        return StackReader(stack)
    decoder, _, start, arguments = image.tile[0]
    white = int(arguments[-1]) if decoder != "raw" else 65535 if image.mode == "I" else 255
    stored = np.dtype(">u2" if white > 255 else "u1")
    file.seek(start)
    if decoder == "ppm_plain":
        values = np.array(re.sub(rb"#[^\r\n]*", b"", file.read()).split()).astype(stored)
        if values.size < math.prod(shape):
            raise damaged()
        reader = StackReader(Stack("PNM", values[: math.prod(shape)].reshape(shape), "YXC", shape))
    else:
        array = RawArray(file, shape, stored, size)
        reader = StackReader(Stack("PNM", array, "YXC", array.chunks))
        if (size or 0) > start + array.nbytes + 8:
            reader.notes.append("what follows the first image of a PNM file was left out")
    (stack,), full = reader.stacks, np.iinfo(stored).max
    if white >= 255 and not white & (white + 1):
        stack.header = stack.header._replace(bits=white.bit_length())
    else:
        reader.notes.append(f"a PNM file's white of {white} was scaled to {full}")
        stack.finish = lambda values: np.rint(np.minimum(values, white) * (full / white)).astype(stored.name)
    return reader
