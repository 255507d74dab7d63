"""JPEG 2000, as a JP2 file or a bare codestream (ITU-T T.800).

Pillow's header gives neither the depth nor the sign of the samples. GDAL's lacks the sign of bytes, and takes
many times as long (benchmarks/ingest.py). So the two parts that give them are read here.
"""

import os
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import imagecodecs
import numpy as np

from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.header import Contents, Header, widen_to_bytes

_CODESTREAM = b"\xff\x4f\xff\x51"
_HEADER_BYTES = 2**20  # Of the codestream: enough for GDAL to open the file.
_SRGB, _GREY, _SYCC = 16, 17, 18
_CONVERT = "convert it with GDAL (gdal_translate IN OUT.tif)"


class Component(NamedTuple):
    bits: int
    is_signed: bool
    step: tuple[int, int]  # Above 1 where it is subsampled.


class Description(NamedTuple):
    height: int
    width: int
    components: list[Component]
    boxes: dict[bytes, bytes]

    @property
    def colour_space(self) -> int | None:
        colour = self.boxes.get(b"colr", b"")
        return int.from_bytes(colour[3:7]) if colour[:1] == b"\1" else None

    @property
    def decoder_makes_rgb(self) -> bool:
        """Whether the decoder takes the samples for YCbCr, and converts them."""
        is_subsampled = len(self.components) == 3 and self.components[1].step[0] > 1
        return is_subsampled or self.colour_space == _SYCC


def describe(file: IO[bytes]) -> Description:
    file.seek(0)
    is_bare = file.read(4) == _CODESTREAM
    file.seek(0)
    boxes = {} if is_bare else dict(_boxes(file))
    size = file.read(42)
    if len(size) < 42 or not size.startswith(_CODESTREAM):
        raise damaged()
    right, bottom, left, top, count = struct.unpack(">8x4I16xH", size)
    components = [
        Component((depth & 127) + 1, depth > 127, (across, down))
        for depth, across, down in struct.iter_unpack("3B", file.read(3 * count))
    ]
    return Description(bottom - top, right - left, components, boxes)


def _boxes(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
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


class Jpeg2000Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._description = file, describe(file)
        self._header_end = file.tell() + _HEADER_BYTES

    def head(self) -> bytes | None:
        """Return the start of the file, if it has boxes of the kinds that place it on a map."""
        self._file.seek(0)
        return (
            self._file.read(self._header_end) if {b"uuid", b"asoc"} & self._description.boxes.keys() else None
        )

    def inspect(self) -> Contents:
        height, width, components, boxes = description = self._description
        (bits, is_signed, _), channels = components[0], len(components)
        if any(each[:2] != (bits, is_signed) for each in components) or (
            any(each.step != (1, 1) for each in components) and not description.decoder_makes_rgb
        ):
            raise unsupported("its JPEG 2000 bands differ in depth or size", _CONVERT)
        if b"pclr" in boxes or description.colour_space not in (None, _SRGB, _GREY, _SYCC):
            raise unsupported("it is JPEG 2000 with a palette or an uncommon colour space", _CONVERT)
        roles = struct.iter_unpack(">HHH", boxes.get(b"cdef", b"")[2:])
        alpha, role = next(((band, role) for band, role, _ in roles if role in (1, 2)), (None, 0))
        dtype = f"{'int' if is_signed else 'uint'}{8 if bits <= 8 else 16 if bits <= 16 else 32}"
        is_rgb = channels >= 3 and description.colour_space != _GREY and (channels <= 4 or bool(boxes))
        header = Header("JPEG2000", height, width, channels, dtype, max(bits, 8), is_rgb, alpha, role == 2)
        return Contents((header,))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        self._file.seek(0)
        pixels = imagecodecs.jpeg2k_decode(self._file.read(), planar=False)
        pixels = pixels.reshape(1, header.height, header.width, header.channels)[:, rows, columns]
        first = self._description.components[0]
        return widen_to_bytes(pixels, first.bits) if first.bits < 8 and not first.is_signed else pixels
