"""Following an image's sidecars: its mask, and what GDAL makes of the others."""

import io
from typing import IO
from xml.etree import ElementTree

import numpy as np

from distfrag._data.files.failures import Failure, UnreadableError, damaged
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import Contents, Header, Reader, as_pixels, with_holes
from distfrag._data.files.formats.jpeg2000 import Jpeg2000Reader
from distfrag._data.files.formats.tiff import open_tiff
from distfrag._data.files.sidecars import DETAILS, MASK

_WITH_PALETTES = ("PNG", "GIF", "BMP")


def read_sidecars(files: dict[str, IO[bytes]]) -> gdal.Beside:
    contents = {role: file.read() for role, file in files.items()}
    if DETAILS in contents:
        try:
            ElementTree.fromstring(contents[DETAILS].decode(errors="replace"))
        except ElementTree.ParseError:  # GDAL would pass it over, and with it the nodata and the scale.
            raise UnreadableError(
                Failure("damaged", "its .aux.xml file is damaged", "mend or remove that")
            ) from None
    return tuple(contents.items())


class Described:
    """A picture or an array, with the meaning and the place that GDAL finds for it."""

    def __init__(self, reader: Reader, file: IO[bytes], beside: gdal.Beside) -> None:
        self._reader, self._file = reader, file
        (self._stored, *self._others), notes = reader.inspect()
        self._description = gdal.Description(self._stored.channels, self._stored.dtype, (), beside)
        self._meaning, self._notes = self._description.meaning(), list(notes)
        self._header, self._finish = self._meaning.apply(self._stored, as_pixels, self._notes)

    def inspect(self) -> Contents:
        head = self._reader.head() if isinstance(self._reader, Jpeg2000Reader) else None
        beside = self._description.beside
        place = gdal.find_place(head, "JP2OpenJPEG", beside) if head else self._description.place()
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
    """An image with a .msk file. GDAL finds that beside a blank raster of the image's size."""

    def __init__(self, reader: Reader, file: IO[bytes]) -> None:
        self._reader, self._contents = reader, reader.inspect()
        first = self._contents.headers[0]
        with open_tiff(file, None) as mask:  # GDAL would take a file of any format and size.
            own = mask.inspect().headers[0]
        height, width = own.shape
        if (height, width) != (first.height, first.width):
            raise damaged(f"its .msk file is {height}x{width}, which is not its own size")
        bands = "<VRTRasterBand/>" * first.channels
        blank = f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{bands}</VRTDataset>'
        # GDAL's own files say whether one band serves all (2) or each has its own (0). Other writers' do not.
        flag = '<MDI key="INTERNAL_MASK_FLAGS_{}">{}</MDI>'
        flags = "".join(flag.format(band + 1, 2 * (own.channels == 1)) for band in range(own.channels))
        texts = {"": blank, MASK + DETAILS: f"<PAMDataset><Metadata>{flags}</Metadata></PAMDataset>"}
        self._mask = gdal.Mask("VRT", {MASK: file} | {key: io.BytesIO(texts[key].encode()) for key in texts})

    def inspect(self) -> Contents:
        (first, *others), notes = self._contents
        note = "its .msk file marks pixels as nodata"
        return Contents((first._replace(masked=True), *others), (*notes, note))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        pixels = self._reader.read(header, pages, rows, columns)
        if header.part or pages.start:  # As in GDAL, the mask is the first page's.
            return pixels
        return np.ma.concatenate([self._mask.apply(pixels[:1], rows, columns), pixels[1:]])
