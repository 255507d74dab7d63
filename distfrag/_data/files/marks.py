"""Images that mark other images, such as labels and masks. Their values are read as they are stored."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distfrag._data.files.access import Opener
from distfrag._data.files.failures import blaming, unsupported
from distfrag._data.files.find import find_inputs
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.frames import palette_indices
from distfrag._data.files.formats.header import Header, is_value

_BAND_PIXELS = 1 << 24


class Band(NamedTuple):
    """Rows of a page of `shape`, from `top` on. `values` are masked where the file has none."""

    file: str
    page: int
    shape: tuple[int, int]
    top: int
    values: np.ma.MaskedArray


def _one_channel(pixels: np.ndarray, header: Header) -> np.ma.MaskedArray:
    values, missing = np.ma.getdata(pixels), np.ma.getmaskarray(pixels)[..., 0]
    if header.alpha is not None:
        values, missing = np.delete(values, header.alpha, axis=2), missing | (values[..., header.alpha] == 0)
    if (values[..., 1:] != values[..., :1])[~missing].any():
        raise unsupported("it holds colours", "save it with one channel, as grey or indexed")
    if header.nodata is not None:
        missing = missing | is_value(values[..., 0], header.nodata)
    return np.ma.masked_array(values[..., 0], missing | np.isnan(values[..., 0]))


def _bands(opener: Opener, index: int) -> Iterator[Band]:
    name = opener.entries[index].name
    with open_reader(opener, index, None) as reader:
        headers = reader.inspect().headers
        if len(headers) == headers[0].n_pages == 1:
            with opener.open(index) as file:  # What marks mean is a palette's indices, not its colours.
                indices = palette_indices(file, headers[0].format)
            if indices is not None:
                yield Band(name, 0, indices.shape[:2], 0, np.ma.masked_array(indices[..., 0]))
                return
        for header in headers:
            if header.format == "JPEG":
                raise unsupported("JPEG alters the values", "save it as PNG or TIFF")
            unit, shape = header.unit_shape[1], (header.height, header.width)
            step = unit * max(1, _BAND_PIXELS // (unit * header.width))
            for page in range(header.n_pages):
                for top in range(0, header.height, step):
                    rows = slice(top, min(top + step, header.height))
                    pixels = reader.read(header, slice(page, page + 1), rows, slice(0, header.width))[0]
                    yield Band(name, header.first_page + page, shape, top, _one_channel(pixels, header))


def read_marks(location: str | os.PathLike[str]) -> Iterator[Band]:
    """Read every page of a file, or of a folder's files, a band at a time."""
    entries = list(find_inputs([os.fspath(location)]).entries)
    with Opener(entries) as opener:
        for index, entry in enumerate(entries):
            with blaming(entry.name, can_skip=False):
                yield from _bands(opener, index)
