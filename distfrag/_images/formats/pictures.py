"""Formats that decode a whole page at a time: PNG, JPEG, GIF, WebP and BMP.

PNG and JPEG headers are parsed here, since Pillow takes longer to open a small file than
libpng or libjpeg take to decode it, and it cuts 16-bit colour to 8 bits.
"""

import functools
import io
import logging
import os
import struct
import zlib
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from distfrag._images.formats.header import Contents, Header, cmyk_to_rgb, valid_orientation

_ORIENTATION_TAG = 0x0112
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PNG_TAIL_BYTES = 2**16 + 64
_JPEG_END = b"\xff\xd9"
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PLUGINS: dict[str, Any] = {
    "APNG": PngImagePlugin.PngImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}

# libpng warns of every interlaced file and of colour profiles, which do not touch the pixels.
logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warning" not in record.getMessage())


def _read_exactly(file: IO[bytes], count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise ValueError("the file is truncated")
    return data


def _exif_orientation(data: bytes) -> int:
    """Find the orientation in an EXIF block; a damaged block means upright."""
    data = data.removeprefix(b"Exif\0\0")
    order = "<" if data[:2] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", data, 4)
        for index in range(struct.unpack_from(order + "H", data, start)[0]):
            tag, kind, _, value = struct.unpack_from(order + "HHI4s", data, start + 2 + 12 * index)
            if tag == _ORIENTATION_TAG:
                code = {1: "B", 3: "H", 8: "H"}.get(kind, "I")
                return valid_orientation(struct.unpack_from(order + code, value)[0])
    except struct.error:
        pass
    return 1


@functools.lru_cache(maxsize=1024)
def _single_page(
    format: str, height: int, width: int, channels: int, bits: int, orientation: int, notes: tuple[str, ...]
) -> Contents:
    alpha = channels - 1 if channels in (2, 4) else None
    dtype = "uint8" if bits == 8 else "uint16"
    header = Header(format, height, width, channels, dtype, bits, channels > 2, alpha, False, orientation)
    return Contents((header,), notes)


class PngReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._animation: FrameReader | None = None

    def inspect(self) -> Contents:
        file = self._file
        name, width, height, bits, colour = struct.unpack(">12x4sIIBB7x", _read_exactly(file, 33))
        if name != b"IHDR" or colour not in _PNG_CHANNELS or bits not in (1, 2, 4, 8, 16):
            raise ValueError("the PNG header is damaged")
        channels, orientation = _PNG_CHANNELS[colour], 0
        notes: tuple[str, ...] = ()
        while True:
            length, name = struct.unpack(">I4s", _read_exactly(file, 8))
            if name == b"IDAT":
                break
            if name == b"acTL":
                if bits < 16:
                    return FrameReader(file, "APNG").inspect()
                notes = ("frames after the first of a 16-bit animated PNG were left out",)
            if name == b"tRNS" and channels in (1, 3) and length:
                channels += 1
            if name == b"eXIf":
                orientation, length = _exif_orientation(_read_exactly(file, length)), 0
            file.seek(length + 4, os.SEEK_CUR)
        orientation = orientation or self._late_orientation()
        return _single_page("PNG", height, width, channels, max(bits, 8), orientation, notes)

    def _late_orientation(self) -> int:
        """Some programs write the EXIF chunk after the pixels."""
        start = self._file.tell()
        self._file.seek(max(start, self._file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES))
        tail = self._file.read()
        if (at := tail.rfind(b"eXIf")) >= 4:
            end = at + 4 + int.from_bytes(tail[at - 4 : at])
            if zlib.crc32(tail[at:end]).to_bytes(4) == tail[end : end + 4]:
                return _exif_orientation(tail[at + 4 : end])
        return 1

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        if header.format == "APNG":
            self._animation = self._animation or FrameReader(self._file, "APNG")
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
            elif marker == 0xE1 and segment.startswith(b"Exif\0\0"):
                orientation = orientation or _exif_orientation(segment)
            elif marker == 0xE2 and segment.startswith(b"MPF\0"):
                notes = ("pictures attached to a JPEG (previews, depth or gain maps) were left out",)
        if frame is None or frame[3] not in (1, 3, 4):
            raise ValueError("the JPEG header is damaged")
        bits, height, width, channels = frame
        format = "CMYK JPEG" if channels == 4 else "JPEG"
        return _single_page(format, height, width, min(channels, 3), max(bits, 8), orientation or 1, notes)

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        self._file.seek(0)
        return decode_page(header, self._file.read())[None, rows, columns]


def _jpeg_segments(file: IO[bytes]) -> list[tuple[int, bytes]]:
    """Read the segments before the first scan, and leave the file there."""
    segments: list[tuple[int, bytes]] = []
    file.seek(2)
    while True:
        head = _read_exactly(file, 4)
        while head[0] != 0xFF or head[1] in (0x00, 0x01, 0xFF) or 0xD0 <= head[1] <= 0xD8:  # Padding.
            head = head[1:] + _read_exactly(file, 1)
        if head[1] == 0xDA:
            return segments
        segments.append((head[1], _read_exactly(file, max(0, head[2] * 256 + head[3] - 2))))


def _jpeg_scan_start(data: bytes) -> int:
    file = io.BytesIO(data)
    _jpeg_segments(file)
    return file.tell()


def _ends_early(data: bytes, pixels: np.ndarray) -> bool:
    """Tell a grey corner from a scan that was cut and then closed: only that one reads bytes put after it."""
    if pixels[-1, -1].min() != 128 or pixels[-1, -1].max() != 128:
        return False
    end = data.rfind(_JPEG_END)
    return not np.array_equal(imagecodecs.jpeg8_decode(data[:end] + b"\x5a\xa5" * 64 + _JPEG_END), pixels)


def header_prefix(header: Header, data: bytes) -> bytes:
    """Return the bytes that fix the header of a PNG or JPEG file, or none if its start does not."""
    if header.format == "JPEG":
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
    return prefix[0] == 0xFF or (data.startswith(b"IDAT", len(prefix) + 4) and b"eXIf" not in data)


def decode_page(header: Header, data: bytes) -> np.ndarray:
    """Decode a PNG or JPEG file to (y, x, channel)."""
    if header.format == "PNG":
        pixels = imagecodecs.png_decode(data)
    else:
        # libjpeg paints what is missing in grey and reports nothing. A thumbnail has an end
        # marker of its own, so look only after the main picture's headers.
        if not data.endswith(_JPEG_END) and data.find(_JPEG_END, _jpeg_scan_start(data)) < 0:
            raise ValueError("the file is truncated")
        if header.format == "CMYK JPEG":  # Pillow knows the conventions of inverted inks and of YCCK.
            pixels = cmyk_to_rgb(np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(data))), 255)
        else:
            pixels = imagecodecs.jpeg8_decode(data)
            if pixels.item(-1) == 128 and _ends_early(data, pixels):
                raise ValueError("the file is truncated")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape != (header.height, header.width, header.channels):
        raise ValueError("its pixels do not match its header")
    return pixels


class FrameReader:
    """Each frame of an animation is a page, as a viewer would show it."""

    def __init__(self, file: IO[bytes], format: str) -> None:
        file.seek(0)
        self._file, self._format = file, format
        self._image = _PLUGINS[format](file)  # Image.open would apply Pillow's own pixel limit.

    def inspect(self) -> Contents:
        image = self._image
        n_pages = getattr(image, "n_frames", 1)
        is_grey = image.mode in ("1", "L", "LA") and (n_pages == 1 or self._format != "GIF")
        channels = (1 if is_grey else 3) + image.has_transparency_data
        orientation = _exif_orientation(image.info.get("exif") or b"")
        if self._format == "GIF":
            self._check_gif_end()
        page = _single_page(self._format, image.height, image.width, channels, 8, orientation, ())
        return Contents((page.headers[0]._replace(n_pages=n_pages),))

    def _check_gif_end(self) -> None:
        """A GIF does not count its frames, so only its trailer shows that none is missing."""
        position = self._file.tell()
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - 64))
        tail = self._file.read().rstrip(b"\0\r\n ")
        self._file.seek(position)
        if tail and not tail.endswith(b";") and b"\0;" not in tail:
            raise ValueError("the file is truncated")

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        frames = []
        for page in range(pages.start, pages.stop):
            self._image.seek(page)
            frame = np.asarray(self._image.convert(("L", "LA", "RGB", "RGBA")[header.channels - 1]))
            frames.append(frame.reshape(header.height, header.width, header.channels)[rows, columns])
        return frames[0][None] if len(frames) == 1 else np.stack(frames)
