"""Cutting any range of a layout's patches out of their files."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distfrag._data.files.access import READ_AHEAD_FILES, Opener
from distfrag._data.files.cells import CELL_PIXELS, Cells, framed
from distfrag._data.files.failures import HOLES, BadFileError, UnreadableError, bad_file, reason_for
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.pictures import decode_page
from distfrag._data.files.pixels import may_have_holes, prepare
from distfrag._data.ingest.layout import Layout, Run, is_small_picture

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


def _gather(pixels: np.ndarray, size: tuple[int, ...], *corners: np.ndarray) -> np.ndarray:
    """Copy the windows at these pages, tops and lefts out of (page, y, x, channel)."""
    pages, height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels[corners[0]]
    shape = (pages, height - size[0] + 1, width - size[1] + 1, *size, channels)
    return as_strided(pixels, shape, pixels.strides[:3] + pixels.strides[1:], writeable=False)[corners]


class Cutter:
    """One task's reader. It keeps the file in hand open, so ask for ranges in rising order."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._settings = layout, layout.settings
        self._opener = Opener(layout.entries)
        self._open_file = ExitStack()
        self._file = self._run = -1

    def __enter__(self) -> "Cutter":
        return self

    def __exit__(self, *_: object) -> None:
        with self._opener:
            self._open_file.close()

    def cut(self, start: int, stop: int) -> Patches:
        """Return the chosen windows from `start` to `stop`, less those that the nodata rule drops."""
        layout = self._layout
        windows = layout.locate(start, stop)
        patches = np.empty((stop - start, *layout.size, layout.n_channels), layout.dtype)
        source, page, keep = (
            np.empty_like(windows.run),
            np.zeros_like(windows.run),
            np.ones(stop - start, bool),
        )
        for span in _spans(windows.run):
            index = int(windows.run[span.start])
            run, corners = layout.runs[index], (windows.page[span], windows.top[span], windows.left[span])
            if is_small_picture(run.header):
                source[span] = run.file + windows.page[span]
                parts = self._cut_files(run, *corners)
            else:
                source[span], page[span] = run.file, run.header.first_page + windows.page[span]
                parts = self._cut_stack(index, *corners)
            try:
                for part, values in parts:
                    if may_have_holes(run.header, self._settings):
                        keep[span][part] = whole = ~np.isnan(values).any(axis=(1, 2, 3))
                        if not whole.all() and self._settings.nodata == "fail":
                            raise UnreadableError(HOLES)
                        values[~whole] = 0
                    patches[span][part] = values
            except BadFileError:
                raise
            except Exception as error:  # Decoders raise many kinds.
                raise self._bad(run.file, error) from None
        result = Patches(patches.reshape(-1, *layout.patch_shape), source, page, windows.top, windows.left)
        return result if keep.all() else result.pick(keep)

    def _bad(self, file: int, error: Exception) -> Exception:
        name = self._layout.entries[file].name
        return bad_file(name, reason_for(error, name))

    def _cut_files(
        self, run: Run, page: np.ndarray, top: np.ndarray, left: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Decode small files one by one, and do all else for many at a time."""
        header = run.header
        pages, slots = (
            (page[:1], page - page[0]) if page[0] == page[-1] else np.unique(page, return_inverse=True)
        )
        batch = min(
            READ_AHEAD_FILES,
            max(1, CELL_PIXELS // max(header.height * header.width, math.prod(header.shape))),
        )
        for span in _spans(slots // batch):
            first = int(slots[span.start])
            files = (run.file + pages[first : first + batch]).tolist()
            stored = np.empty((len(files), header.height, header.width, header.channels), header.dtype)
            read = self._opener.read_ahead(files)
            for slot, file in enumerate(files):
                try:
                    stored[slot] = decode_page(header, read.get(file) or self._opener.read(file))
                except Exception as error:
                    raise self._bad(file, error) from None
            pixels = prepare(stored, header, self._settings)
            yield span, _gather(pixels, self._layout.size, slots[span] - first, top[span], left[span])

    def _cut_stack(
        self, index: int, page: np.ndarray, top: np.ndarray, left: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        run = self._layout.runs[index]
        if self._run != index:
            self._run = -1
            vars(self).pop("_cells", None)  # Let go of the last image before decoding the next.
            if self._file != run.file:
                self._open_file.close()
                opened = open_reader(self._opener, self._layout.entries, run.file, self._settings.axes)
                self._reader, self._file = self._open_file.enter_context(opened), run.file
            self._cells, self._run = Cells(self._reader, run.header, self._settings), index
        group, slot = np.divmod(page, self._cells.shape[0])
        for span in _spans(group):
            number = int(group[span.start])
            if self._cells.shape[1:] == run.header.shape:
                frame = framed(run.header, self._settings)
                pixels = self._cells.region(number, *frame)
                yield (
                    span,
                    _gather(
                        pixels, self._layout.size, slot[span], top[span] - frame[0], left[span] - frame[1]
                    ),
                )
                del pixels
            else:
                yield from self._cut_region(number, span, top, left)

    def _cut_region(
        self, page: int, span: slice, top: np.ndarray, left: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Cut from a page that is read by tile, decoding little more than the windows touch."""
        height, width = self._layout.size
        tops, lefts = top[span], left[span]
        box = int(tops[0]), int(lefts.min()), int(tops[-1]) + height, int(lefts.max()) + width
        if (box[2] - box[0]) * (box[3] - box[1]) > _SPARSE * len(tops) * height * width:
            middle = (span.start + span.stop) // 2
            yield from self._cut_region(page, slice(span.start, middle), top, left)
            yield from self._cut_region(page, slice(middle, span.stop), top, left)
        else:
            pixels = self._cells.region(page, *box)
            yield span, _gather(pixels, (height, width), np.zeros_like(tops), tops - box[0], lefts - box[1])
