"""Cutting any range of a layout's patches out of their files."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distfrag._data.files.access import READ_AHEAD_FILES
from distfrag._data.files.cells import CELL_PIXELS, Cells, framed
from distfrag._data.files.failures import HOLES, UnreadableError
from distfrag._data.files.formats.header import Header
from distfrag._data.files.pixels import may_have_holes
from distfrag._data.images.windows import Places, copy_windows
from distfrag._data.ingest.layout import Run, is_small_picture
from distfrag._data.ingest.reading import FileReader

_SPARSE = 4  # Windows whose bounding box is this many times their own area are read in halves.


class Patches(NamedTuple):
    """Rows of a patch store, by the names of its arrays."""

    patches: np.ndarray
    source: np.ndarray
    page: np.ndarray
    top: np.ndarray
    left: np.ndarray

    def pick(self, rows: slice | np.ndarray) -> "Patches":
        return Patches(*(array[rows] for array in self))


def join(parts: list[Patches]) -> Patches:
    return parts[0] if len(parts) == 1 else Patches(*map(np.concatenate, zip(*parts, strict=True)))


def _spans(labels: np.ndarray) -> Iterator[slice]:
    """Give the stretches of equal values in a sorted array."""
    if labels[0] == labels[-1]:
        return iter([slice(0, len(labels))])
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return itertools.starmap(slice, itertools.pairwise(edges))


class Cutter(FileReader):
    """Ask it for ranges of patches in rising order."""

    def cut(self, start: int, stop: int) -> Patches:
        """Return the chosen windows from `start` to `stop`, less those that the nodata rule drops."""
        layout, places = self._layout, self._layout.locate(start, stop)
        patches = np.empty((len(places), *layout.size, layout.n_channels), layout.dtype)
        runs, keep = layout.runs_of(places.image), np.ones(len(places), bool)
        source, page = np.empty_like(runs), np.zeros_like(runs)
        for span in _spans(runs):
            run, first_image = layout.runs[runs[span.start]], layout.first_images[runs[span.start]]
            if is_small_picture(run.header):
                at = places[span].counted_from(first_image - run.file)
                source[span], parts = at.image, self._cut_files(run.header, at)
            else:
                at = places[span].counted_from(first_image - run.pages.start)
                source[span], page[span] = run.file, run.header.first_page + at.image
                parts = self._cut_stack(run, at)
            try:
                for part, values in parts:
                    if may_have_holes(run.header, self._settings):
                        keep[span][part] = whole = ~np.isnan(values).any(axis=(1, 2, 3))
                        if not whole.all() and self._settings.nodata == "fail":
                            raise UnreadableError(HOLES)
                        values[~whole] = 0
                    patches[span][part] = values
            except Exception as error:
                raise self._blame(run.file, error) from None
        result = Patches(patches.reshape(-1, *layout.patch_shape), source, page, places.top, places.left)
        return result if keep.all() else result.pick(keep)

    def _cut_files(self, header: Header, places: Places) -> Iterator[tuple[slice, np.ndarray]]:
        """The places' images are the numbers of small files."""
        is_new = np.diff(places.image, prepend=-1) > 0
        files, places = places.image[is_new].tolist(), Places(np.cumsum(is_new) - 1, places.top, places.left)
        fitting = CELL_PIXELS // max(header.height * header.width, math.prod(header.shape))
        batch = min(READ_AHEAD_FILES, max(1, fitting))
        for span in _spans(places.image // batch):
            first = int(places.image[span.start])
            pixels = self._small_pictures(header, files[first : first + batch])
            yield span, copy_windows(pixels, places[span].counted_from(first), self._layout.size)

    def _cut_stack(self, run: Run, places: Places) -> Iterator[tuple[slice, np.ndarray]]:
        """The places' images are the pages of a stack."""
        cells, frame = self._cells(run, self._settings.frame), framed(run.header, self._settings)
        for span in _spans(places.image // cells.shape[0]):
            if cells.shape[1:] == run.header.shape:
                yield span, self._cut_box(cells, places[span], frame)
            else:
                yield from self._cut_tiled(cells, places, span)

    def _cut_box(self, cells: Cells, places: Places, box: tuple[int, int, int, int]) -> np.ndarray:
        group = int(places.image[0]) // cells.shape[0]
        at = places.counted_from(group * cells.shape[0], *box[:2])
        return copy_windows(cells.region(group, *box), at, self._layout.size)

    def _cut_tiled(self, cells: Cells, places: Places, span: slice) -> Iterator[tuple[slice, np.ndarray]]:
        """Cut from a page that is read by tile, decoding little more than the windows touch."""
        (height, width), at = self._layout.size, places[span]
        box = int(at.top[0]), int(at.left.min()), int(at.top[-1]) + height, int(at.left.max()) + width
        if (box[2] - box[0]) * (box[3] - box[1]) > _SPARSE * len(at) * height * width:
            middle = (span.start + span.stop) // 2
            yield from self._cut_tiled(cells, places, slice(span.start, middle))
            yield from self._cut_tiled(cells, places, slice(middle, span.stop))
        else:
            yield span, self._cut_box(cells, at, box)
