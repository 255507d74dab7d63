"""Reading a stack of pages in cells, each decoded once and kept while it is needed, or at a reduced size."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from distfrag._data.files.access import Opener
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header, Reader
from distfrag._data.files.formats.pictures import JpegReader
from distfrag._data.files.pixels import as_set, count_channels, prepare, unmarked_fill, working_type
from distfrag._data.files.settings import Settings

CELL_PIXELS = 1 << 20
_LARGEST_GROUP_PIXELS = 1 << 26
_CELL_WIDTH = 1024


def framed(header: Header, settings: Settings) -> tuple[int, int, int, int]:
    """Return the top, left, bottom and right of the part of an upright page that is used."""
    height, width = header.shape
    top, left, bottom, right = settings.frame or (0, 0, height, width)
    return min(top, height), min(left, width), min(bottom, height), min(right, width)


def cell_shape(header: Header) -> tuple[int, int, int]:
    """Return the pages, rows and columns of an upright cell: whole tiles, about a megapixel."""
    pages, rows, columns = header.unit_shape
    page_pixels = max(header.height * header.width, math.prod(header.shape))
    if header.resized and page_pixels > CELL_PIXELS:
        return 1, *header.shape
    if page_pixels <= CELL_PIXELS:
        pages = pages * max(1, CELL_PIXELS // (pages * page_pixels))
        return min(pages, _LARGEST_GROUP_PIXELS // page_pixels, header.n_pages), *header.shape
    columns = min(header.width, columns * max(1, _CELL_WIDTH // columns))
    rows = min(header.height, rows * max(1, CELL_PIXELS // (rows * columns)))
    return (1, columns, rows) if header.orientation > 4 else (1, rows, columns)


def reading_bytes(header: Header, settings: Settings) -> int:
    """Estimate what it takes to decode one cell and to keep those that a row of patches touches."""
    pages, rows, columns = cell_shape(header)
    top, left, bottom, right = framed(header, settings)
    decoded = max(pages * rows * columns, math.prod(header.unit_shape))
    if header.resized:  # Whole pages are converted, and each plane is copied twice as floats.
        decoded = max(decoded, pages * header.height * header.width)
    copies = 2 if header.format in ("PNG", "JPEG", "NPY") else 6 if header.unit is None else 3
    kept_rows = min(bottom - top, 2 * rows + settings.size[0]) if settings.size else bottom - top
    kept = pages * kept_rows * min(header.shape[1], right - left + 2 * columns)
    working = count_channels(header, settings) * working_type(header, settings).itemsize
    decoding = copies * header.channels * (np.dtype(header.dtype).itemsize + header.masked)
    return decoded * (decoding + (working + 8 if header.resized else 0)) + kept * working


class Cells:
    """The upright, converted pixels of one stack. Ask for them page by page and from the top down."""

    def __init__(self, reader: Reader, header: Header, settings: Settings) -> None:
        self._reader, self._header, self._settings = reader, header, settings
        self.shape = cell_shape(header)
        self._frame = framed(header, settings)
        self._kept: dict[tuple[int, int, int], np.ndarray] = {}
        self._position = (0, 0)
        self.fill: float | None = None  # The first value near the largest float that was taken for nodata.

    def region(self, group: int, top: int, left: int, bottom: int, right: int) -> np.ndarray:
        """Return (page, y, x, channel) for the pages of one group. The region lies within the frame."""
        _, height, width = self.shape
        if self._position != (group, top // height):
            self._position = (group, top // height)
            self._kept = {key: cell for key, cell in self._kept.items() if key[:2] >= self._position}
        bands = []
        for row in range(top // height, -(-bottom // height)):
            pieces = []
            for column in range(left // width, -(-right // width)):
                rows, columns = self._extent(row, column)
                if (key := (group, row, column)) not in self._kept:
                    self._kept[key] = self._read(group, rows, columns)
                ys = slice(max(0, top - rows.start), bottom - rows.start)
                xs = slice(max(0, left - columns.start), right - columns.start)
                pieces.append(self._kept[key][:, ys, xs])
            bands.append(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=2))
        return bands[0] if len(bands) == 1 else np.concatenate(bands, axis=1)

    def bands(
        self, page: int, top: int, left: int, bottom: int, right: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Give a region of one page a row of cells at a time, as its top and its (y, x, channel)."""
        (group, slot), height = divmod(page, self.shape[0]), self.shape[1]
        for edge in range(top - top % height, bottom, height):
            start, stop = max(top, edge), min(bottom, edge + height)
            yield start, self.region(group, start, left, stop, right)[slot]

    def has_holes(self) -> bool:
        """Decode everything within the frame, keeping nothing, and say whether a pixel has no value."""
        (pages, height, width), (top, left, bottom, right) = self.shape, self._frame
        groups = range(-(-self._header.n_pages // pages) if top < bottom and left < right else 0)
        spans = range(top // height, -(-bottom // height)), range(left // width, -(-right // width))
        cells = (self._read(group, *self._extent(*at)) for group, *at in itertools.product(groups, *spans))
        return sum(cell.dtype.kind == "f" and bool(np.isnan(cell).any()) for cell in cells) > 0

    def _extent(self, row: int, column: int) -> tuple[slice, slice]:
        (_, height, width), (top, left, bottom, right) = self.shape, self._frame
        rows = slice(max(top, row * height), min(bottom, (row + 1) * height))
        return rows, slice(max(left, column * width), min(right, (column + 1) * width))

    def _read(self, group: int, rows: slice, columns: slice) -> np.ndarray:
        header = self._header
        pages = slice(group * self.shape[0], min(header.n_pages, (group + 1) * self.shape[0]))
        stored = self._reader.read(header, pages, *_stored_region(header, rows, columns))
        self.fill = self.fill or unmarked_fill(stored, header, self._settings)
        pixels = prepare(stored, header, self._settings)
        return np.ascontiguousarray(pixels[:, rows, columns] if header.resized else pixels)


def _stored_region(header: Header, rows: slice, columns: slice) -> tuple[slice, slice]:
    """Return where a region of the upright image lies in the file. Resizing takes the whole page."""
    if header.resized:
        return slice(0, header.height), slice(0, header.width)
    if header.orientation > 4:
        rows, columns = columns, rows
    if header.orientation in (2, 3, 7, 8):
        columns = slice(header.width - columns.stop, header.width - columns.start)
    if header.orientation in (3, 4, 6, 7):
        rows = slice(header.height - rows.stop, header.height - rows.start)
    return rows, columns


def read_reduced(
    opener: Opener, index: int, side: int, settings: Settings, pages: Sequence[int] | None = None
) -> Iterator[tuple[int, Header, np.ndarray]]:
    """Give the number, the header and the upright pixels (y, x, channel) of each page of a file.

    A page is shrunk by a whole factor, as far as leaves its shorter side at least `side` long. The header
    describes it at full size. `pages` are those to give, in order, if not all.
    """
    with open_reader(opener, index, settings.axes) as reader:
        for header in reader.inspect().headers:
            header = as_set(header, settings)
            if isinstance(reader, JpegReader) and (header.format, header.bits) == ("JPEG", 8):
                is_grey = settings.channels == "grey" or not header.is_rgb
                decoded = header._replace(channels=1, is_rgb=False) if is_grey else header
                stored = reader.read_reduced(decoded, side)
                pixels = prepare(stored[None], decoded, settings)[0]
                yield 0, header, _shrink(pixels, max(1, min(pixels.shape[:2]) // side))
                continue
            cells, factor = Cells(reader, header, settings), max(1, min(header.shape) // side)
            own = range(header.first_page, header.first_page + header.n_pages)
            for page in own if pages is None else filter(own.__contains__, pages):
                yield page, header, _shrink_page(cells, page - own.start, header.shape, factor)


def _shrink_page(cells: Cells, page: int, shape: tuple[int, int], factor: int) -> np.ndarray:
    """Shrink each row of cells across as it is read, so that a tiled page is never held whole."""
    if cells.shape[1] >= shape[0]:
        return _shrink(next(cells.bands(page, 0, 0, *shape))[1], factor)
    bands = [_shrink(band, factor, down=1) for _, band in cells.bands(page, 0, 0, *shape)]
    return _shrink(np.concatenate(bands), 1, down=factor)


def _shrink(pixels: np.ndarray, across: int, down: int | None = None) -> np.ndarray:
    """Return the mean of each box of pixels, in their own type. The last boxes may be smaller."""
    down = down or across
    if down == across == 1:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[-1] in (1, 3):
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        return np.atleast_3d(np.asarray(picture.reduce((across, down))))
    means = pixels
    for axis, factor in enumerate((down, across)):
        starts = np.arange(0, pixels.shape[axis], factor)
        counts = np.diff(starts, append=pixels.shape[axis]).reshape(-1, *[1] * (2 - axis))
        means = np.add.reduceat(means, starts, axis, np.float64) / counts
    return (means if pixels.dtype.kind == "f" else np.rint(means)).astype(pixels.dtype)
