"""Following an image's sidecars: its mask, and what GDAL makes of the others."""

from typing import IO

import numpy as np

from distfrag._data.files.failures import damaged
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import Contents, Header, Reader, as_pixels, with_holes
from distfrag._data.files.formats.jpeg2000 import Jpeg2000Reader

_WITH_PALETTES = ("PNG", "GIF", "BMP")


class Described:
    """A picture or an array, with the meaning and the place that GDAL finds for it."""

    def __init__(self, reader: Reader, file: IO[bytes], beside: gdal.Beside) -> None:
        self._reader, self._file = reader, file
        (self._stored, *self._others), notes = reader.inspect()
        self._description = gdal.Description(self._stored.channels, self._stored.dtype, (), beside)
        self._meaning, self._notes = self._description.meaning(), list(notes)
        self._header, self._finish = self._meaning.apply(self._stored, as_pixels, self._notes)

    def inspect(self) -> Contents:
        place = self._description.place(
            self._reader.head() if isinstance(self._reader, Jpeg2000Reader) else None
        )
        header = self._header._replace(placement=place or self._header.placement)
        return Contents((header, *self._others), tuple(self._notes))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        if header.part:
            return self._reader.read(header, pages, rows, columns)
        stored = self._reader.read(self._stored, pages, rows, columns)
        pixels = with_holes(self._finish(np.ma.getdata(stored)), np.ma.getmask(stored))
        if header.masked and header.format in _WITH_PALETTES and self._meaning.nodata:
            self._file.seek(0)
            if (indices := gdal.palette_indices(self._file.read(), header.format)) is not None:
                return with_holes(pixels, indices[rows, columns] == self._meaning.nodata[0])
        return pixels


class Masked:
    """`mask` reads a .msk file, which is 0 where the image has no value, in one band or in one for each."""

    def __init__(self, reader: Reader, mask: Reader) -> None:
        self._reader, self._mask, self._mask_header = reader, mask, mask.inspect().headers[0]

    def inspect(self) -> Contents:
        (first, *others), notes = self._reader.inspect()
        height, width = self._mask_header.height, self._mask_header.width
        if (height, width) != (first.height, first.width):
            raise damaged(f"its .msk file is {height}x{width}, which is not its own size")
        return Contents(
            (first._replace(masked=True), *others), (*notes, "its .msk file marks pixels as nodata")
        )

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        pixels = self._reader.read(header, pages, rows, columns)
        if header.part or pages.start:  # As in GDAL, the mask is the first page's.
            return pixels
        empty = self._mask.read(self._mask_header, slice(0, 1), rows, columns) == 0
        holes = np.zeros(pixels.shape, bool)
        holes[:1] = empty if empty.shape[-1] == pixels.shape[-1] else empty.any(axis=-1, keepdims=True)
        return with_holes(pixels, holes)
