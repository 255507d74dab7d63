"""PNG, JPEG and JPEG 2000, whose headers are parsed here. A small, plain TIFF is decoded here too.

A collection may hold millions of small files, and Pillow takes over three times as long over each header
(benchmarks/ingest.py). It also cuts 16-bit colour to 8 bits, refuses 12-bit JPEG, and gives neither the depth
nor the sign of JPEG 2000's samples. GDAL lacks the sign of bytes, and takes many times as long.
"""

import functools
import io
import logging
import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import imagecodecs
import numpy as np
from PIL import Image, JpegImagePlugin

from distfrag._data.files.access import read_exactly
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.frames import FrameReader, exif_orientation, single_page
from distfrag._data.files.formats.header import Contents, Header, Reader

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PNG_TAIL_BYTES = 2**16 + 64
_JPEG_END = b"\xff\xd9"
_ZLIB_START = b"\x78"
_OTHER_JPEG_MARKERS = (0xF7, 0xDE)
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_CODESTREAM = b"\xff\x4f\xff\x51"  # The start of JPEG 2000's.
_CODESTREAM_HEAD_BYTES = 2**20  # Enough for GDAL to open the file.
_SRGB, _GREY, _SYCC = 16, 17, 18

_png_log = logging.getLogger("imagecodecs")


def _is_no_png_warning(record: logging.LogRecord) -> bool:
    """libpng warns of every interlaced file and of colour profiles, which do not touch the pixels."""
    return "PNG warning" not in record.getMessage()


class PngReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    @functools.cached_property
    def _animation(self) -> Reader:
        return FrameReader(self._file, "APNG")

    def inspect(self) -> Contents:
        file = self._file
        name, width, height, bits, colour = struct.unpack(">12x4sIIBB7x", read_exactly(file, 33))
        if name != b"IHDR" or colour not in _PNG_CHANNELS or bits not in (1, 2, 4, 8, 16):
            raise damaged("the PNG header is damaged")
        channels, orientation = _PNG_CHANNELS[colour], 0
        while True:
            length, name = struct.unpack(">I4s", read_exactly(file, 8))
            if name == b"IDAT":
                break
            if name == b"acTL":
                return self._animation.inspect()
            if name == b"tRNS" and channels in (1, 3) and length:
                channels += 1
            if name == b"eXIf":
                orientation, length = exif_orientation(read_exactly(file, length)), 0
            file.seek(length + 4, os.SEEK_CUR)
        orientation = orientation or self._late_orientation()
        return single_page("PNG", height, width, channels, max(bits, 8), orientation, ())

    def _late_orientation(self) -> int:
        """Some programs write the EXIF chunk after the pixels."""
        start = self._file.tell()
        self._file.seek(max(start, self._file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES))
        tail = self._file.read()
        if (at := tail.rfind(b"eXIf")) >= 4:
            end = at + 4 + int.from_bytes(tail[at - 4 : at])
            if zlib.crc32(tail[at:end]).to_bytes(4) == tail[end : end + 4]:
                return exif_orientation(tail[at + 4 : end])
        return 1

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        if header.format == "APNG":
            return self._animation.read(header, pages, rows, columns)
        self._file.seek(0)
        return decode_page(header, self._file.read())[None, rows, columns]


class JpegReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def inspect(self) -> Contents:
        frame, orientation = None, 0
        notes: tuple[str, ...] = ()
        for marker, segment in _jpeg_segments(self._file):
            if marker in _JPEG_FRAME_MARKERS:
                frame = struct.unpack_from(">BHHB", segment)
            elif marker in _OTHER_JPEG_MARKERS:
                raise unsupported("it is JPEG-LS or hierarchical JPEG", "convert it to PNG or TIFF")
            elif marker == 0xE1 and segment.startswith(b"Exif\0\0"):
                orientation = orientation or exif_orientation(segment)
            elif marker == 0xE2 and segment.startswith(b"MPF\0"):
                notes = ("pictures attached to a JPEG (previews, depth or gain maps) were left out",)
        if frame is None or frame[3] not in (1, 3, 4):
            raise damaged("the JPEG header is damaged")
        bits, height, width, channels = frame
        format = "CMYK JPEG" if channels == 4 else "JPEG"
        page = single_page(format, height, width, min(channels, 3), max(bits, 8), orientation or 1, notes)
        if not self._has_mask():
            return page
        return Contents((page.headers[0]._replace(masked=True),), (*notes, "its mask marks pixels as nodata"))

    def _has_mask(self) -> bool:
        """GDAL puts a mask after the picture, and then the picture's length."""
        end = self._file.seek(0, os.SEEK_END) - 4
        self._file.seek(end)
        start = int.from_bytes(self._file.read(4), "little")
        if not len(_JPEG_END) < start < end:
            return False
        self._file.seek(start - len(_JPEG_END))
        return self._file.read(3) == _JPEG_END + _ZLIB_START

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        self._file.seek(0)
        pixels = decode_page(header, self._file.read())[None, rows, columns]
        has_mask = header.masked and self._has_mask()
        return gdal.Mask("JPEG", {"": self._file}).apply(pixels, rows, columns) if has_mask else pixels

    def read_reduced(self, header: Header, side: int) -> np.ndarray:
        """Return (y, x, channel) at a half, a quarter or an eighth of the size, if that leaves `side`.

        A header of one channel asks for the luma alone.
        """
        self._file.seek(0)
        data = self._file.read()
        _check_jpeg_end(data)
        mode, shortest = "RGB" if header.is_rgb else "L", min(header.height, header.width)
        factor = next((each for each in (8, 4, 2) if shortest // each >= side), 1)
        size = -(-header.width // factor), -(-header.height // factor)
        # Straight to Pillow's decoder, which releases the GIL: opening the file first adds a quarter.
        pixels = np.atleast_3d(np.asarray(Image.frombytes(mode, size, data, "jpeg", mode, "", factor, 0)))
        if (pixels[-1, -1] == 128).all() and _ends_early(data, imagecodecs.jpeg8_decode(data)):
            raise damaged()
        return pixels


def _jpeg_segments(file: IO[bytes]) -> list[tuple[int, bytes]]:
    """Read the segments before the first scan, and leave the file there."""
    segments: list[tuple[int, bytes]] = []
    file.seek(2)
    while True:
        head = read_exactly(file, 4)
        while head[0] != 0xFF or head[1] in (0x00, 0x01, 0xFF) or 0xD0 <= head[1] <= 0xD8:  # Padding.
            head = head[1:] + read_exactly(file, 1)
        if head[1] == 0xDA:
            return segments
        segments.append((head[1], read_exactly(file, max(0, head[2] * 256 + head[3] - 2))))


def jpeg_step(data: bytes) -> float:
    """Return the mean step to which a JPEG rounds its six slowest waves: 2 at quality 92, and 25 at 25."""
    tables = (segment for marker, segment in _jpeg_segments(io.BytesIO(data)) if marker == 0xDB)
    table = next(tables, b"\0")
    return sum(table[2:14:2] if table[0] >> 4 else table[1:7]) / 6


def _jpeg_scan_start(data: bytes) -> int:
    _jpeg_segments(file := io.BytesIO(data))
    return file.tell()


def _check_jpeg_end(data: bytes) -> None:
    """libjpeg paints what is missing in grey, and reports nothing."""
    # A thumbnail has an end marker of its own, so look only after the main picture's headers.
    if not data.endswith(_JPEG_END) and data.find(_JPEG_END, _jpeg_scan_start(data)) < 0:
        raise damaged()


def _ends_early(data: bytes, pixels: np.ndarray) -> bool:
    """Tell a grey corner from a scan that was cut and then closed: only that one reads bytes put after it."""
    if pixels[-1, -1].min() != 128 or pixels[-1, -1].max() != 128:
        return False
    end = data.rfind(_JPEG_END)
    return not np.array_equal(imagecodecs.jpeg8_decode(data[:end] + b"\x5a\xa5" * 64 + _JPEG_END), pixels)


class Jpeg2000Reader:
    """A JP2 file or a bare codestream (ITU-T T.800)."""

    def __init__(self, file: IO[bytes]) -> None:
        is_bare = file.read(4) == _CODESTREAM
        file.seek(0)
        self._file, self._boxes = file, {} if is_bare else dict(_jp2_boxes(file))
        if not (sizes := read_exactly(file, 42)).startswith(_CODESTREAM):
            raise damaged()
        right, bottom, left, top, count = struct.unpack(">8x4I16xH", sizes)
        self._shape = bottom - top, right - left, count
        # Of each band: its sign and depth, and its steps across and down, which subsampling raises above 1.
        self._bands = list(struct.iter_unpack("3B", read_exactly(file, 3 * count)))
        self._is_signed, self._bits = self._bands[0][0] > 127, self._bands[0][0] % 128 + 1
        self._head_bytes, colour = file.tell() + _CODESTREAM_HEAD_BYTES, self._boxes.get(b"colr", b"")
        self._colour_space = int.from_bytes(colour[3:7]) if colour[:1] == b"\1" else None
        # The decoder then takes the samples for YCbCr, and converts them.
        self.makes_rgb = (count == 3 and self._bands[1][1] > 1) or self._colour_space == _SYCC

    def head(self) -> bytes:
        """Return the start of the file, if it has boxes of the kinds that place it on a map."""
        self._file.seek(0)
        return self._file.read(self._head_bytes) if {b"uuid", b"asoc"} & self._boxes.keys() else b""

    def inspect(self) -> Contents:
        bits, channels, boxes = max(self._bits, 8), len(self._bands), self._boxes
        cure = "convert it with GDAL (gdal_translate IN OUT.tif)"
        is_subsampled = any(band[1:] != (1, 1) for band in self._bands)
        if len({band[0] for band in self._bands}) > 1 or (is_subsampled and not self.makes_rgb):
            raise unsupported("its JPEG 2000 bands differ in depth or size", cure)
        if b"pclr" in boxes or self._colour_space not in (None, _SRGB, _GREY, _SYCC):
            raise unsupported("it is JPEG 2000 with a palette or an uncommon colour space", cure)
        roles = struct.iter_unpack(">HHH", boxes.get(b"cdef", b"")[2:])
        alpha, role = next(((band, role) for band, role, _ in roles if role in (1, 2)), (None, 0))
        dtype = f"{'int' if self._is_signed else 'uint'}{8 if bits == 8 else 16 if bits <= 16 else 32}"
        is_rgb = channels >= 3 and self._colour_space != _GREY and (channels <= 4 or bool(boxes))
        return Contents((Header("JPEG2000", *self._shape, dtype, bits, is_rgb, alpha, role == 2),))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        self._file.seek(0)
        page = imagecodecs.jpeg2k_decode(self._file.read(), planar=False).reshape(self._shape)
        pixels = page[None, rows, columns]
        return widen_to_bytes(pixels, self._bits) if self._bits < 8 and not self._is_signed else pixels


def _jp2_boxes(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Give the boxes that matter, and leave the file at the codestream."""
    while len(head := file.read(8)) == 8:
        length, name = struct.unpack(">I4s", head)
        length = int.from_bytes(file.read(8)) - 16 if length == 1 else length - 8
        if name == b"jp2c" or length < 0:
            return
        if name in (b"colr", b"cdef", b"pclr", b"uuid", b"asoc"):
            yield name, file.read(length)
        elif name != b"jp2h":  # That one holds others.
            file.seek(length, os.SEEK_CUR)


def header_prefix(header: Header, data: bytes) -> bytes:
    """Return the bytes that fix the header of a PNG or JPEG file, or none if its start does not."""
    if header.format == "JPEG" and not header.masked:
        return data[: _jpeg_scan_start(data)]
    if header.format != "PNG" or b"eXIf" in data:
        return b""
    end = 8
    while end < len(data) and data[end + 4 : end + 8] != b"IDAT":
        end += 12 + int.from_bytes(data[end : end + 4])
    return data[:end]


def has_header(prefix: bytes, data: bytes) -> bool:
    """Say, far faster than by parsing it, whether a file has the header that gave this prefix."""
    if not prefix or not data.startswith(prefix):
        return False
    if prefix[0] == 0xFF:
        return data.endswith(_JPEG_END)  # Or else a mask may follow.
    return data.startswith(b"IDAT", len(prefix) + 4) and b"eXIf" not in data


def decode_page(header: Header, data: bytes) -> np.ndarray:
    """Decode a PNG or JPEG file, or a plain TIFF, to (y, x, channel)."""
    if header.format == "TIFF":
        pixels = imagecodecs.tiff_decode(data)
    elif header.format == "PNG":
        _png_log.filters.append(_is_no_png_warning)  # Unlike addFilter, once for each thread that is here.
        try:
            pixels = imagecodecs.png_decode(data)
        finally:
            _png_log.filters.remove(_is_no_png_warning)
    else:
        _check_jpeg_end(data)
        if header.format == "CMYK JPEG":  # Pillow knows the conventions of inverted inks and of YCCK.
            pixels = cmyk_to_rgb(np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(data))), 255)
        else:
            pixels = imagecodecs.jpeg8_decode(data)
            if pixels.item(-1) == 128 and _ends_early(data, pixels):
                raise damaged()
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape != (header.height, header.width, header.channels):
        raise damaged("its pixels do not match its header")
    return pixels


def widen_to_bytes(values: np.ndarray, bits: int) -> np.ndarray:
    return np.rint(np.arange(2**bits) * 255 / (2**bits - 1)).astype(np.uint8)[values]


def cmyk_to_rgb(inks: np.ndarray, full_scale: float) -> np.ndarray:
    """Convert (..., y, x, 4 or more) without a colour profile, keeping any further channels."""
    result = np.delete(inks, 3, axis=-1)
    for top in range(0, inks.shape[-3], 64):  # A whole page as floats would pass its memory plan.
        some = inks[..., top : top + 64, :, :]
        light = (full_scale - some[..., :3].astype(np.float32)) * ((full_scale - some[..., 3:4]) / full_scale)
        result[..., top : top + 64, :, :3] = light if inks.dtype.kind == "f" else np.rint(light)
    return result
