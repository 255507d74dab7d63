"""Laying the mask and the nodata value that GDAL keeps in other files on an image."""

import numpy as np

from distfrag._data.files.failures import damaged
from distfrag._data.files.formats.header import Contents, Header, Reader, with_holes


class WithSidecars:
    """`mask` reads an image that is 0 where this one has no value, in one band or in one for each."""

    def __init__(self, reader: Reader, mask: Reader | None, nodata: float | None) -> None:
        self._reader, self._mask, self._nodata = reader, mask, nodata

    def inspect(self) -> Contents:
        (first, *others), notes = self._reader.inspect()
        if self._nodata is not None and first.format != "TIFF":  # A TIFF's reader was given it.
            if first.format in ("JPEG", "JPEG2000") or not first.is_rgb:
                first = first._replace(nodata=self._nodata)
            else:  # It may be an index into a palette.
                notes += ("the nodata value in its .aux.xml file was not applied",)
        if self._mask:
            mask = self._mask.inspect().headers[0]
            if (mask.height, mask.width) != (first.height, first.width):
                raise damaged(f"its .msk file is {mask.height}x{mask.width}, which is not its own size")
            first = first._replace(masked=True)
            notes += ("its .msk file marks pixels as nodata",)
        return Contents((first, *others), notes)

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        pixels = self._reader.read(header, pages, rows, columns)
        if not self._mask or header.part or pages.start:  # As in GDAL, it is the first page's.
            return pixels
        empty = self._mask.read(self._mask.inspect().headers[0], slice(0, 1), rows, columns) == 0
        holes = np.zeros(pixels.shape, bool)
        holes[:1] = empty if empty.shape[-1] == pixels.shape[-1] else empty.any(axis=-1, keepdims=True)
        return with_holes(pixels, holes)
