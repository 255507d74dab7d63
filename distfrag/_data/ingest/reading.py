"""Reading windows and tiles out of a layout's files, each part of a file decoded about once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Self, TypeAlias

import numpy as np

from distfrag._data.files.access import READ_AHEAD_FILES, Opener
from distfrag._data.files.cells import CELL_PIXELS, Cells, cell_shape, framed
from distfrag._data.files.failures import HOLES, bad_file, blaming
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Header
from distfrag._data.files.formats.pictures import decode_page
from distfrag._data.files.pixels import may_have_holes, prepare, unmarked_fill
from distfrag._data.images.tiling import Region
from distfrag._data.images.windows import Box, Cutter, Part, Places, stretches
from distfrag._data.ingest.layout import Layout, Run, is_small_picture

Fills: TypeAlias = dict[int, float]  # The undeclared fill value of each file that was seen to have one.
# A stretch of some sorted images, the pixels of their group, and where each of them lies in those.
_Group: TypeAlias = tuple[slice, np.ndarray, np.ndarray]

_SPARSE = 4  # Windows whose bounding box is this many times their own area are read in halves.


def span_shape(header: Header, side: int) -> tuple[int, int]:
    """Return the height and width, in whole tiles of `side`, of what is best decoded together."""
    unit = header.unit_shape[:0:-1] if header.orientation > 4 else header.unit_shape[1:]
    height, width = header.shape if cell_shape(header)[1:] == header.shape else unit
    return -(-height // side) * side, -(-width // side) * side


def _close_boxes(places: Places, part: slice, size: Sequence[int]) -> Iterator[tuple[slice, Box]]:
    """Cover some windows of a page with boxes that hold little else."""
    top, left, bottom, right = box = places[part].box(size)
    if (bottom - top) * (right - left) > _SPARSE * (part.stop - part.start) * math.prod(size):
        middle = (part.start + part.stop) // 2
        yield from _close_boxes(places, slice(part.start, middle), size)
        yield from _close_boxes(places, slice(middle, part.stop), size)
    else:
        yield part, box


class FileReader(Cutter):
    """One task's reader. It keeps the file in hand open, so ask for pixels in their order."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.layout, self._settings = layout, layout.settings
        self._opener, self._open_file, self._file = Opener(layout.entries), ExitStack(), -1
        self._held: dict[tuple, Cells] = {}  # Those last asked for.
        self.fills: Fills = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._opener:
            self._open_file.close()

    def holding(self, places: Places) -> Iterator[Part]:
        layout, settings, size = self.layout, self._settings, self.layout.size
        refuses_holes = settings.nodata == "fail"
        for number, section, box in self._boxes(places):
            run, images = layout.runs[number], places.image[section] - layout.first_images[number]
            for span, pixels, slots in self._groups(run, images, box, framed(run.header, settings)):
                rows = slice(section.start + span.start, section.start + span.stop)
                valid = ~np.isnan(pixels[..., 0]) if may_have_holes(run.header, settings) else None
                within = Places(slots, places.top[rows] - box[0], places.left[rows] - box[1])
                part = Part(rows, within, pixels, None if valid is None or valid.all() else valid)
                if refuses_holes and part.valid is not None and not (whole := part.are_whole(size)).all():
                    raise bad_file(layout.file_of(places.image[rows][whole.argmin()]), HOLES)
                yield part
                del part, pixels, valid  # So that the next image is not decoded beside this one.

    def _boxes(self, places: Places) -> Iterator[tuple[int, slice, Box]]:
        """Yield a run's number, a stretch of the windows in it, and the box to read for them."""
        runs, size = self.layout.runs_of(places.image), self.layout.size
        for span in stretches(runs):
            header = self.layout.runs[number := runs[span.start]].header
            if cell_shape(header)[1:] == header.shape:
                yield number, span, places[span].box(size)
                continue
            for page in stretches(places.image[span]):  # It is read by tile.
                rows = slice(span.start + page.start, span.start + page.stop)
                yield from ((number, *each) for each in _close_boxes(places, rows, size))

    def tile(self, region: Region, side: int) -> np.ndarray:
        """Return a tile of whole images as (image, y, x, channel), which is NaN where there is no data."""
        first, last = self.layout.runs_of([region.first_image, region.images.stop - 1])
        box, parts = (region.top, region.left, region.bottom, region.right), []
        for number in range(first, last + 1):
            run, start = self.layout.runs[number], int(self.layout.first_images[number])
            stop = min(run.n_pages, region.images.stop - start)
            images = np.arange(max(0, region.first_image - start), stop)
            height, width = span_shape(run.header, side)
            top, left = region.top // height * height, region.left // width * width
            groups = self._groups(run, images, box, (top, left, top + height, left + width))
            parts += [pixels[slots[0] : slots[-1] + 1] for _, pixels, slots in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _groups(self, run: Run, images: np.ndarray, box: Box, frame: Box) -> Iterator[_Group]:
        """Read a box of a run's images, in the groups that decode together. Nothing past `frame` is kept."""
        if is_small_picture(run.header):
            yield from self._small_groups(run, images, box)
            return
        groups, slots = np.divmod(run.pages.start + images, cell_shape(run.header)[0])
        for span in stretches(groups):
            yield span, self._region(run, int(groups[span.start]), box, frame), slots[span]

    def _small_groups(self, run: Run, images: np.ndarray, box: Box) -> Iterator[_Group]:
        header, (files, numbers) = run.header, np.unique(run.file + images, return_inverse=True)
        weight = header.weight * max(header.height * header.width, math.prod(header.shape))
        groups, slots = np.divmod(numbers, size := min(READ_AHEAD_FILES, max(1, CELL_PIXELS // weight)))
        for group, span in enumerate(stretches(groups)):
            pixels = self._small_pictures(header, files[group * size : (group + 1) * size].tolist())
            yield span, pixels[:, box[0] : box[2], box[1] : box[3]], slots[span]

    def _small_pictures(self, header: Header, files: list[int]) -> np.ndarray:
        """Decode small files one by one, and do all else for many at a time."""
        stored = np.empty((len(files), header.height, header.width, header.channels), header.dtype)
        with suppress(Exception):
            for slot, file in enumerate(self._opener.ahead(files)):
                stored[slot] = decode_page(header, self._opener.read(file))
            if not unmarked_fill(stored, header, self._settings):
                return prepare(stored, header, self._settings)
        # Some file must be named, for its fill value or its fault, so they are read singly.
        whole, runs = (0, 0, *header.shape), (Run(file, 1, header, range(1)) for file in files)
        return np.concatenate([self._region(run, 0, whole, whole) for run in runs])

    def _region(self, run: Run, group: int, box: Box, frame: Box) -> np.ndarray:
        with blaming(self.layout.entries[run.file].name):
            if (key := (run.file, run.header, frame)) not in self._held:
                self._held.clear()  # Let go of the last pixels before decoding the next.
                if self._file != run.file:
                    self._open_file.close()
                    opened = open_reader(self._opener, run.file, self._settings.axes)
                    self._reader, self._file = self._open_file.enter_context(opened), run.file
                self._held[key] = Cells(self._reader, run.header, replace(self._settings, frame=frame))
            pixels = self._held[key].region(group, *box)
        if fill := self._held[key].fill:
            self.fills[run.file] = fill
        return pixels
