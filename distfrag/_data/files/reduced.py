"""Reading a file at a fraction of its size, as cheaply as its format allows."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from distfrag._data.files.access import Opener
from distfrag._data.files.cells import Cells
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header
from distfrag._data.files.formats.pictures import JpegReader
from distfrag._data.files.pixels import as_set, convert, upright
from distfrag._data.files.settings import Settings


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
                pixels = upright(convert(stored[None], decoded, settings), header.orientation)[0]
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
