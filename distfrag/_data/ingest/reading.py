"""Reading the pixels of a layout out of its files, each part of a file decoded about once."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Self, TypeAlias

import numpy as np

from distfrag._data.files.access import READ_AHEAD_FILES, Opener
from distfrag._data.files.cells import Cells, cell_shape, reading_bytes
from distfrag._data.files.failures import BadFileError, bad_file, reason_for
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header
from distfrag._data.files.formats.pictures import decode_page
from distfrag._data.files.pixels import prepare
from distfrag._data.files.settings import Settings
from distfrag._data.images.tiling import Region
from distfrag._data.ingest.layout import Layout, Run, is_small_picture

Fills: TypeAlias = dict[int, float]  # The undeclared fill value of each file that was seen to have one.


def span_shape(header: Header, side: int) -> tuple[int, int]:
    """Return the height and width, in whole tiles of `side`, of what is best decoded together."""
    unit = header.unit_shape[:0:-1] if header.orientation > 4 else header.unit_shape[1:]
    height, width = header.shape if cell_shape(header)[1:] == header.shape else unit
    return -(-height // side) * side, -(-width // side) * side


def span_bytes(header: Header, settings: Settings, side: int) -> int:
    return reading_bytes(
        header, dataclasses.replace(settings, size=None, frame=(0, 0, *span_shape(header, side)))
    )


class FileReader:
    """One task's reader. It keeps the file in hand open, so ask for pixels in their order."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._settings = layout, layout.settings
        self._opener, self._open_file = Opener(layout.entries), ExitStack()
        self._file = -1
        self._held: dict[tuple, Cells] = {}  # Those last asked for.
        self._fills: Fills = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._opener:
            self._open_file.close()

    @property
    def fills(self) -> Fills:
        return self._fills | {key[0]: cells.fill for key, cells in self._held.items() if cells.fill}

    def _blame(self, file: int, error: Exception) -> Exception:
        """Name the file in an error of its decoder, which may be of any kind."""
        name = self._layout.entries[file].name
        return error if isinstance(error, BadFileError) else bad_file(name, reason_for(error, name))

    def _small_pictures(self, header: Header, files: Sequence[int]) -> np.ndarray:
        """Decode small files one by one, and do all else for many at a time."""
        stored = np.empty((len(files), header.height, header.width, header.channels), header.dtype)
        contents = self._opener.read_ahead(files)
        for slot, file in enumerate(files):
            try:
                stored[slot] = decode_page(header, contents.get(file) or self._opener.read(file))
            except Exception as error:
                raise self._blame(file, error) from None
        return prepare(stored, header, self._settings)

    def _cells(self, run: Run, frame: tuple[int, ...] | None) -> Cells:
        if (key := (run.file, run.header, frame)) not in self._held:
            self._fills = self.fills
            self._held.clear()  # Let go of the last pixels before decoding the next.
            if self._file != run.file:
                self._open_file.close()
                opened = open_reader(self._opener, self._layout.entries, run.file, self._settings.axes)
                self._reader, self._file = self._open_file.enter_context(opened), run.file
            self._held[key] = Cells(
                self._reader, run.header, dataclasses.replace(self._settings, frame=frame)
            )
        return self._held[key]


class RegionReader(FileReader):
    """Reads the tiles of whole images, which have this `side`."""

    def __init__(self, layout: Layout, side: int) -> None:
        super().__init__(layout)
        self._side = side

    def read(self, region: Region) -> np.ndarray:
        """Return upright pixels (image, y, x, channel), which are NaN where there is no data."""
        first, last = self._layout.runs_of([region.first_image, region.images.stop - 1])
        parts: list[np.ndarray] = []
        for number in range(first, last + 1):
            run, start = self._layout.runs[number], int(self._layout.first_images[number])
            images = slice(max(0, region.first_image - start), region.images.stop - start)
            try:
                parts += (self._read_files if is_small_picture(run.header) else self._read_stack)(
                    run, images, region
                )
            except Exception as error:
                raise self._blame(run.file, error) from None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _read_files(self, run: Run, images: slice, region: Region) -> Iterator[np.ndarray]:
        files = range(run.file, run.file + run.n_files)[images]
        for first in range(0, len(files), READ_AHEAD_FILES):
            pixels = self._small_pictures(run.header, files[first : first + READ_AHEAD_FILES])
            yield pixels[:, region.rows, region.columns]

    def _read_stack(self, run: Run, images: slice, region: Region) -> Iterator[np.ndarray]:
        height, width = span_shape(run.header, self._side)
        top, left = region.top // height * height, region.left // width * width
        cells, pages = self._cells(run, (top, left, top + height, left + width)), run.pages[images]
        size = cells.shape[0]
        for group in range(pages.start // size, -(-pages.stop // size)):
            pixels = cells.region(group, region.top, region.left, region.bottom, region.right)
            yield pixels[max(0, pages.start - group * size) : pages.stop - group * size]
