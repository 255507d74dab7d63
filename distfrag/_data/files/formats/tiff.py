"""TIFF and its dialects (BigTIFF, OME, ImageJ, GeoTIFF), read tile by tile or strip by strip."""

import itertools
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, cast

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from distfrag._data.files.access import Slice
from distfrag._data.files.failures import damaged, needs_option
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import Contents, Header, as_pixels, valid_orientation
from distfrag._data.files.formats.stack import CHANNEL_AXES, REDUCED_COPIES, SIDE_PICTURES, Stack, StackReader
from distfrag._data.files.formats.tiff_pages import Pages
from distfrag._data.files.formats.tiff_tags import Metadata, bits_of, calibrated, interpret

_ORIENTATION, _COLOUR_PROFILE = 274, 34675
_PLAIN_CODECS = ("NONE", "LZW", "PACKBITS", "DEFLATE", "ADOBE_DEFLATE", "ZSTD")

_tiff_log = logging.getLogger("tifffile")


def _drop_record(record: logging.LogRecord) -> bool:
    return False


@contextmanager
def open_tiff(file: IO[bytes], axes: str | None, beside: gdal.Beside = ()) -> Iterator[StackReader]:
    watched: Any = Slice(file)
    # tifffile logs damage and reads on. It is checked for here, and reported once, with the file's name.
    _tiff_log.filters.append(_drop_record)  # Unlike addFilter, once for each file that is open.
    try:
        with TiffFile(watched, name="image.tif", _multifile=False) as tiff:
            _check_page_chain(tiff)
            reader = _TiffReader(tiff, watched, axes, beside)
            watched.check()
            yield reader
    finally:
        _tiff_log.filters.remove(_drop_record)
        watched.check()


def _check_page_chain(tiff: TiffFile) -> None:
    if not len(tiff.pages):
        raise damaged()
    if tiff.is_scanimage or tiff.is_lsm or tiff.is_ndpi:  # Their links overflow, and tifffile mends them.
        return
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) == tiff.tiff.offsetsize and struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise damaged("the file is truncated: its last page points to one that is not there")


class _TiffReader(StackReader):
    def __init__(self, tiff: TiffFile, file: IO[bytes], axes: str | None, beside: gdal.Beside) -> None:
        super().__init__()
        self._tiff, self._axes, self._beside, self._metadata = tiff, axes, beside, Metadata(tiff)
        self._descriptions: list[gdal.Description] = []  # Of each stack.
        self._file, self._masks = file, dict[int, gdal.Mask]()
        if not self._add_series():
            self._add_pages()

    def inspect(self) -> Contents:
        """GDAL is asked for the place only here, since reading pixels does not need it."""
        headers, notes = super().inspect()
        places = (each.place() for each in self._descriptions)
        placed = (header._replace(placement=next(places) or header.placement) for header in headers)
        return Contents(tuple(placed), notes)

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        pixels, mask = super().read(header, pages, rows, columns), self._masks.get(header.part)
        return mask.apply(pixels, rows, columns) if mask else pixels

    def _add_series(self) -> bool:
        """Add the stacks that the file's metadata describes, if it has any and they are all here."""
        tiff = self._tiff
        if self._metadata.is_plain:
            return False
        every = tiff.series
        if any(series.kind in ("generic", "uniform") or _lacks_pages(series) for series in every):
            if tiff.is_ome:
                self.notes.append("OME planes lie in several files or are missing, so plain pages were read")
            return False
        self._check_imagej_count(sum(series.size // series.keyframe.size for series in every))
        keyframes = [series.keyframe for series in every]
        for index in self._main_pictures(keyframes):
            series, page = every[index], keyframes[index]
            if len(series.levels) > 1:
                self.notes.append(REDUCED_COPIES)
            shape, names = _series_axes(series)
            is_masked = series.size == page.size and _has_mask(keyframes, index)
            pages = cast("Sequence[TiffPage]", series)  # None of them is missing.
            self._add_stack(Pages(pages, page, shape, series.dataoffset), names, 0, is_masked)
        return True

    def _add_pages(self) -> None:
        """Add plain pages in the file's order, numbered as the file numbers them."""
        self._check_imagej_count(len(self._tiff.pages))
        pages = [page.aspage() for page in self._tiff.pages]
        masked = {number: _has_mask(pages, number) for number in self._main_pictures(pages)}

        def kind(item: tuple[int, int]) -> tuple:
            position, number = item  # Their difference is the same for pages that follow one another.
            return number - position, _page_kind(pages[number]), masked[number] and [number]

        for _, group in itertools.groupby(enumerate(masked), key=kind if len(pages) > 1 else None):
            numbers = [number for _, number in group]
            run, first = [pages[number] for number in numbers], numbers[0]
            if len(run[0].subifds or ()) > masked[first]:
                self.notes.append("sub-images (SubIFDs) were left out")
            shape = (len(run),) if len(run) > 1 else ()
            axes = "I" * len(shape) + run[0].axes
            self._add_stack(Pages(run, run[0], shape, None), axes, first, masked[first])

    def _check_imagej_count(self, n_pages: int) -> None:
        if self._tiff.is_imagej and (self._tiff.imagej_metadata or {}).get("images", 1) > n_pages:
            raise damaged()

    def _main_pictures(self, pages: Sequence[TiffPage]) -> list[int]:
        """Return the positions of the pages that are not masks, overviews or a slide's side pictures."""
        kept, notes = [], []
        for index, page in enumerate(pages):
            if self._metadata.is_side_picture(page):
                notes.append(SIDE_PICTURES)
            elif page.is_reduced:
                notes.append(REDUCED_COPIES)
            elif _is_mask(page):
                notes.append("a mask page was left out of the images")
            else:
                kept.append(index)
        if kept:
            self.notes += notes
        return kept or list(range(len(pages)))

    def _add_stack(self, pages: Pages, own_axes: str, first_page: int, is_masked: bool) -> None:
        page, axes = pages.keyframe, self._axes or own_axes
        if len(axes) > len(own_axes) and set(axes[: -len(own_axes)]).isdisjoint("YX"):
            axes = axes[-len(own_axes) :]  # TIFF does not keep leading axes of length one.
        stack = Stack("TIFF", pages, axes, pages.chunks)
        is_as_stored = _roles(axes) == _roles(own_axes) and own_axes.endswith(page.axes)
        self._descriptions.append(description := self._describe(page))
        self._interpret(page, stack, description.meaning(), is_as_stored)
        if is_masked:  # GDAL finds a mask only for a file's first page, so this page is shown as that.
            form = self._tiff.tiff
            self._file.seek(0)
            head = self._file.read(form.offsetsize) + struct.pack(form.offsetformat, page.offset)
            self._masks[len(self.stacks)] = gdal.Mask("GTiff", {"": self._file}, head)
            self.notes.append("its mask marks pixels as nodata")
        if pages.has_gaps:
            fate = "are nodata" if pages.masks_gaps else "were read as 0, as GDAL reads them"
            self.notes.append(f"tiles that were never written {fate}")
        if _COLOUR_PROFILE in page.tags:
            self.notes.append("its colour profile was not applied")
        is_whole = axes in ("YX", "YXS") and is_as_stored and len(self._tiff.pages) == 1
        stack.header = stack.header._replace(
            first_page=first_page,
            masked=stack.header.masked or pages.masks_gaps or is_masked,
            is_plain=is_whole and not pages.has_gaps and _is_plain(page, stack),
            orientation=valid_orientation(page.tags.valueof(_ORIENTATION)),
            placement=self._metadata.pixel_size(page),
        )
        self.stacks.append(stack)

    def _describe(self, page: TiffPage) -> gdal.Description:
        """Writers often give GDAL's tags and sidecars once, for all pages of the first one's size."""
        first, tags, beside = self._tiff.pages.first, gdal.tags_of(page), gdal.Beside()
        if page.shape == first.shape:
            tags, beside = tags or gdal.tags_of(first), self._beside
        return gdal.Description(page.samplesperpixel, np.dtype(page.dtype).name, tags, beside)

    def _interpret(self, page: TiffPage, stack: Stack, meaning: gdal.Meaning, is_as_stored: bool) -> None:
        """`is_as_stored` is false if the user's axes take other values for the bands than the file does."""
        header, finish = stack.header, stack.finish
        if is_as_stored:
            header, finish = interpret(page, header, self.notes)
        elif meaning.differs_by_band:
            raise needs_option("its bands differ in nodata or scale", "leave out `axes`")
        if meaning.scales and finish is not as_pixels:  # They are measures, and the colours are for display.
            header, finish = stack.header._replace(is_rgb=False), as_pixels
        if header.dtype[0] == "u" and 8 < bits_of(page) < header.bits:
            header = header._replace(bits=bits_of(page))
        measured = finish is as_pixels and calibrated(self._tiff, header, self.notes)
        stack.header, stack.finish = measured or meaning.apply(header, finish, self.notes)


def _is_plain(page: TiffPage, stack: Stack) -> bool:
    is_native = page.bitspersample == 8 * np.dtype(stack.header.dtype).itemsize and stack.finish is as_pixels
    is_common = COMPRESSION(page.compression).name in _PLAIN_CODECS
    return is_native and is_common and page.photometric != PHOTOMETRIC.YCBCR


def _is_mask(page: TiffPage) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def _has_mask(pages: Sequence[TiffPage], index: int) -> bool:
    """Say whether to ask GDAL: a mask lies among the page's sub-images, or before the next picture."""
    page = pages[index]
    later = (pages[position] for position in range(index + 1, len(pages)))
    near = [*itertools.takewhile(lambda other: other.is_reduced or _is_mask(other), later)]
    if page.subifds:
        near += [other.aspage() for other in page.pages or ()]
    size = (page.imagelength, page.imagewidth)
    return any(other.is_mask and (other.imagelength, other.imagewidth) == size for other in near)


def _lacks_pages(series: TiffPageSeries) -> bool:
    return series.dataoffset is None and any(page is None for page in series.pages)


def _series_axes(series: TiffPageSeries) -> tuple[tuple[int, ...], str]:
    """Return the shape of what runs across a series' pages, and the names of those axes and a page's."""
    page = series.keyframe
    count = series.size // page.size
    for end in range(len(series.shape) + 1):
        leading, names = series.shape[:end], series.axes[:end]
        if math.prod(leading) != count:
            continue
        if not set(names) & set("YX"):
            is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
            return leading, (names.replace("C", "I") if is_colour else names) + page.axes
        if series.shape[end:] == page.shape and series.axes.count("Y") == series.axes.count("X") == 1:
            return leading, series.axes  # Such as YXC, which the writer cut into a page for each row.
    return (count,), "I" + page.axes


def _page_kind(page: TiffPage) -> tuple:
    palette = None if page.colormap is None else page.colormap.tobytes()
    return page.hash, page.tags.valueof(_ORIENTATION), palette, gdal.tags_of(page)


def _roles(axes: str) -> str:
    return "".join(axis if axis in "YX" else "C" if axis in CHANNEL_AXES else "N" for axis in axes)
