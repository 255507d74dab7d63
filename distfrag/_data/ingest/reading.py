"""Reading the tiles of a collection out of its files, each part of a file decoded about once."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from distfrag._data.files.access import READ_AHEAD_FILES, Opener
from distfrag._data.files.cells import Cells, cell_shape, reading_bytes
from distfrag._data.files.failures import bad_file, reason_for
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header
from distfrag._data.files.formats.pictures import decode_page
from distfrag._data.files.pixels import prepare
from distfrag._data.files.settings import Settings
from distfrag._data.images.tiling import Region
from distfrag._data.ingest.layout import Layout, Run, is_small_picture


def span_shape(header: Header, side: int) -> tuple[int, int]:
    """Return the height and width, in whole tiles of `side`, of what is best decoded together."""
    unit = header.unit_shape[:0:-1] if header.orientation > 4 else header.unit_shape[1:]
    height, width = header.shape if cell_shape(header)[1:] == header.shape else unit
    return -(-height // side) * side, -(-width // side) * side


def span_bytes(header: Header, settings: Settings, side: int) -> int:
    return reading_bytes(
        header, dataclasses.replace(settings, size=None, frame=(0, 0, *span_shape(header, side)))
    )


class RegionReader:
    """One task's reader. It keeps the file in hand open, so ask for regions in their order."""

    def __init__(self, layout: Layout, side: int) -> None:
        self._entries, self._runs, self._settings = layout.entries, layout.runs, layout.settings
        self._side = side
        self._starts = np.cumsum([0, *(run.n_pages for run in layout.runs)])
        self._opener, self._open_file = Opener(layout.entries), ExitStack()
        self._file = -1
        self._cells: dict[tuple, Cells] = {}  # Those of one span.

    def __enter__(self) -> "RegionReader":
        return self

    def __exit__(self, *_: object) -> None:
        with self._opener:
            self._open_file.close()

    def read(self, region: Region) -> np.ndarray:
        """Return upright pixels (image, y, x, channel), which are NaN where there is no data."""
        first, last = np.searchsorted(self._starts, [region.first_image, region.images.stop - 1], "right") - 1
        parts: list[np.ndarray] = []
        for number in range(first, last + 1):
            run, start = self._runs[number], int(self._starts[number])
            pages = range(max(0, region.first_image - start), min(run.n_pages, region.images.stop - start))
            read = self._read_files if is_small_picture(run.header) else self._read_stack
            parts += read(run, pages, region)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _bad(self, file: int, error: Exception) -> Exception:
        name = self._entries[file].name
        return bad_file(name, reason_for(error, name))

    def _read_files(self, run: Run, pages: range, region: Region) -> Iterator[np.ndarray]:
        header = run.header
        for first in pages[::READ_AHEAD_FILES]:
            files = range(run.file + first, run.file + min(first + READ_AHEAD_FILES, pages.stop))
            stored = np.empty((len(files), header.height, header.width, header.channels), header.dtype)
            contents = self._opener.read_ahead(files)
            for slot, file in enumerate(files):
                try:
                    stored[slot] = decode_page(header, contents.get(file) or self._opener.read(file))
                except Exception as error:  # Decoders raise many kinds.
                    raise self._bad(file, error) from None
            pixels = prepare(stored, header, self._settings)
            yield pixels[:, region.rows, region.columns]

    def _read_stack(self, run: Run, pages: range, region: Region) -> Iterator[np.ndarray]:
        try:
            cells = self._cells_around(run, region)
            size = cells.shape[0]
            for group in range(pages.start // size, -(-pages.stop // size)):
                pixels = cells.region(group, region.top, region.left, region.bottom, region.right)
                yield pixels[max(0, pages.start - group * size) : pages.stop - group * size]
        except Exception as error:
            raise self._bad(run.file, error) from None

    def _cells_around(self, run: Run, region: Region) -> Cells:
        height, width = span_shape(run.header, self._side)
        top, left = region.top // height * height, region.left // width * width
        if (key := (run, top, left)) not in self._cells:
            self._cells.clear()  # Let go of the last span before decoding the next.
            if self._file != run.file:
                self._open_file.close()
                opened = open_reader(self._opener, self._entries, run.file, self._settings.axes)
                self._reader, self._file = self._open_file.enter_context(opened), run.file
            settings = dataclasses.replace(self._settings, frame=(top, left, top + height, left + width))
            self._cells[key] = Cells(self._reader, run.header, settings)
        return self._cells[key]
