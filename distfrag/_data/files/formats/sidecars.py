"""An image's sidecars, by GDAL's naming: its mask, its .aux.xml file, and the files that place it."""

import io
import re
import zlib
from collections.abc import Mapping
from typing import IO
from xml.etree import ElementTree

import numpy as np

from distfrag._data.files.access import Entry, read_path
from distfrag._data.files.failures import damaged
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.frames import palette_indices
from distfrag._data.files.formats.gdal import DETAILS, MASK
from distfrag._data.files.formats.header import Contents, Header, Reader, as_pixels, with_holes
from distfrag._data.files.formats.pictures import Jpeg2000Reader
from distfrag._data.files.formats.tiff import open_tiff

_WORLD = ".wld"
_AFTER_STEM = (_WORLD, ".tab", ".rpb", "_rpc.txt")
_ENDINGS = (MASK, DETAILS, *_AFTER_STEM)
_WORLD_SUFFIX = re.compile(r"\.(tf|tif|tiff|pg|png|jg|jpg|jpeg|j2|jp2|bp|bmp|gf|gif|wp|webp)w$")


def role_of(name: str) -> str:
    """Return the ending that says what a file is to its image, or "" if it is no sidecar."""
    name = name.lower()
    return _WORLD if _WORLD_SUFFIX.search(name) else next(filter(name.endswith, _ENDINGS), "")


def names_beside(name: str) -> list[str]:
    """Return the names that an image's sidecars may have, in any letter case."""
    stem, _, suffix = name.rpartition(".")
    if not suffix or "/" in suffix or not stem:
        return [name + MASK, name + DETAILS]
    worlds = f"{stem}.{suffix[0]}{suffix[-1]}w", f"{name}w"
    return [name + MASK, name + DETAILS, *worlds, *(stem + ending for ending in _AFTER_STEM)]


def with_sidecars(entry: Entry, found: Mapping[str, Entry]) -> Entry:
    """Give an image those of the sidecars that are its own. `found` has them by their names in lower case."""
    names = [name for name in names_beside(entry.name.lower()) if name in found]
    beside = {role_of(name): found[name] for name in reversed(names)}.values()  # The first world file counts.
    return entry._replace(beside=tuple(filter(None, map(_without_statistics, beside))))


def _without_statistics(sidecar: Entry) -> Entry | None:
    """Viewers save statistics in the .aux.xml file of an image that they show, which must not change it."""
    if role_of(sidecar.name) != DETAILS or sidecar.container:
        return sidecar
    try:
        root = ElementTree.fromstring(read_path(sidecar.path))
    except (ElementTree.ParseError, PermissionError):  # The image's reader reports it.
        return sidecar
    for band in root.iterfind("PAMRasterBand"):
        band[:] = [each for each in band if each.tag not in ("Histograms", "Metadata")]
    said = [(each.tag, text) for each in root.iter() if (text := (each.text or "").strip())]
    return sidecar._replace(stamp=zlib.crc32(repr(said).encode())) if said else None


def read_sidecars(files: dict[str, IO[bytes]]) -> gdal.Beside:
    contents = {role: file.read() for role, file in files.items()}
    if DETAILS in contents:
        try:
            ElementTree.fromstring(contents[DETAILS].decode(errors="replace"))
        except ElementTree.ParseError:  # GDAL would pass it over, and with it the nodata and the scale.
            raise damaged("its .aux.xml file is damaged", "mend or remove that") from None
    return tuple(contents.items())


class Described:
    """A file whose first stack has the meaning, the place and the mask that GDAL finds for it."""

    def __init__(self, reader: Reader, file: IO[bytes], beside: gdal.Beside, mask: IO[bytes] | None) -> None:
        self._reader, self._file = reader, file
        (self._stored, *self._others), notes = reader.inspect()
        self._description = gdal.Description(self._stored.channels, self._stored.dtype, (), beside)
        self._meaning, self._notes = self._description.meaning(), list(notes)
        self._header, self._finish = self._meaning.apply(self._stored, as_pixels, self._notes)
        self._mask = _open_mask(mask, self._stored) if mask else None
        if mask:
            self._header = self._header._replace(masked=True)
            self._notes.append("its .msk file marks pixels as nodata")

    def inspect(self) -> Contents:
        beside = self._description.beside
        head = self._reader.head() if isinstance(self._reader, Jpeg2000Reader) else b""
        place = gdal.find_place(head, "JP2OpenJPEG", beside) if head else self._description.place()
        header = self._header._replace(placement=place or self._header.placement)
        return Contents((header, *self._others), tuple(self._notes))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        if header.part:
            return self._reader.read(header, pages, rows, columns)
        stored = self._reader.read(self._stored, pages, rows, columns)
        pixels = with_holes(self._finish(np.ma.getdata(stored)), np.ma.getmask(stored))
        has_mark = header.masked and self._meaning.nodata
        if has_mark and (indices := palette_indices(self._file, header.format)) is not None:
            pixels = with_holes(pixels, indices[rows, columns] == self._meaning.nodata[0])
        if not self._mask or pages.start:  # As in GDAL, the mask is the first page's.
            return pixels
        return np.ma.concatenate([self._mask.apply(pixels[:1], rows, columns), pixels[1:]])


def _open_mask(file: IO[bytes], image: Header) -> gdal.Mask:
    """GDAL finds a .msk file beside a blank raster of the image's size."""
    with open_tiff(file, None) as mask:  # GDAL would take a file of any format and size.
        own = mask.inspect().headers[0]
    height, width = own.shape
    if (height, width) != (image.height, image.width):
        raise damaged(f"its .msk file is {height}x{width}, which is not its own size")
    bands = "<VRTRasterBand/>" * image.channels
    blank = f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{bands}</VRTDataset>'
    # GDAL's own files say whether one band serves all (2) or each has its own (0). Other writers' do not.
    flag = '<MDI key="INTERNAL_MASK_FLAGS_{}">{}</MDI>'
    flags = "".join(flag.format(band + 1, 2 * (own.channels == 1)) for band in range(own.channels))
    texts = {"": blank, MASK + DETAILS: f"<PAMDataset><Metadata>{flags}</Metadata></PAMDataset>"}
    return gdal.Mask("VRT", {MASK: file} | {key: io.BytesIO(texts[key].encode()) for key in texts})
