"""TIFF and its dialects (BigTIFF, OME, ImageJ, GeoTIFF), read tile by tile or strip by strip."""

import functools
import io
import itertools
import logging
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from distfrag._data.files.failures import damaged
from distfrag._data.files.formats.header import (
    SIDE_PICTURES,
    as_pixels,
    is_value,
    valid_orientation,
    with_holes,
)
from distfrag._data.files.formats.placement import tiff_placement
from distfrag._data.files.formats.stack import CHANNEL_AXES, Stack, StackReader, check_axes
from distfrag._data.files.formats.tiff_colours import Finish, bits_of, interpret
from distfrag._data.files.formats.tiff_metadata import Metadata, is_mask, nodata_of, unapplied
from distfrag._data.files.formats.tiff_pages import Pages, Written

_ORIENTATION = 274
_PLAIN_FLAGS = {"uniform", "geotiff", "gdal", "tiled", "contiguous", "final", "memmappable"}
_REDUCED = "reduced-resolution copies were left out"

_tiff_log = logging.getLogger("tifffile")


def _drop_record(record: logging.LogRecord) -> bool:
    return False


class _Watched(io.RawIOBase):
    """A file that remembers a failed read, which tifffile may take for a damaged tag and pass over."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._fault: OSError | None = None

    def check(self) -> None:
        if self._fault:
            raise self._fault

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        self.check()
        try:
            return self._file.read(size)
        except OSError as error:
            self._fault = error
            raise

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)


@contextmanager
def open_tiff(file: IO[bytes], axes: str | None, nodata: float | None = None) -> Iterator[StackReader]:
    """`nodata` comes from beside the file, and overrides its own."""
    watched: Any = _Watched(file)
    # tifffile logs damage and reads on. It is checked for here, and reported once, with the file's name.
    _tiff_log.filters.append(_drop_record)  # Unlike addFilter, once for each file that is open.
    try:
        with tifffile.TiffFile(watched, name="image.tif", _multifile=False) as tiff:
            _check_page_chain(tiff)
            reader = _TiffReader(tiff, axes, nodata)
            watched.check()
            yield reader
    finally:
        _tiff_log.filters.remove(_drop_record)
        watched.check()


def _check_page_chain(tiff: Any) -> None:
    if not len(tiff.pages):
        raise damaged()
    if tiff.is_scanimage or tiff.is_lsm or tiff.is_ndpi:  # Their links overflow, and tifffile mends them.
        return
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) == tiff.tiff.offsetsize and struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise damaged("the file is truncated: its last page points to one that is not there")


class _TiffReader(StackReader):
    def __init__(self, tiff: Any, axes: str | None, nodata: float | None) -> None:
        super().__init__()
        self._tiff, self._axes, self._nodata, self._metadata = tiff, axes, nodata, Metadata(tiff)
        if not self._add_series():
            self._add_pages()

    def _add_series(self) -> bool:
        """Add the stacks that the file's metadata describes, if it has any and they are all here."""
        tiff = self._tiff
        if not tiff.flags - _PLAIN_FLAGS:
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
                self.notes.append(_REDUCED)
            shape, names = _series_axes(series)
            masks = _masks_of(keyframes, index) if series.size == page.size else []
            self._add_stack(Pages(series, page, shape, series.dataoffset), names, None, masks)
        return True

    def _add_pages(self) -> None:
        """Add plain pages in the file's order, numbered as the file numbers them."""
        self._check_imagej_count(len(self._tiff.pages))
        pages = [page.aspage() for page in self._tiff.pages]
        masks = {number: _masks_of(pages, number) for number in self._main_pictures(pages)}

        def kind(item: tuple[int, int]) -> tuple:
            position, number = item  # Their difference is the same for pages that follow one another.
            return number - position, _page_kind(pages[number]), [mask.offset for mask in masks[number]]

        for _, group in itertools.groupby(enumerate(masks), key=kind):
            numbers = [number for _, number in group]
            run, first = [pages[number] for number in numbers], numbers[0]
            if len(run[0].subifds or ()) > len(masks[first]):
                self.notes.append("sub-images (SubIFDs) were left out")
            shape = (len(run),) if len(run) > 1 else ()
            self._add_stack(
                Pages(run, run[0], shape, None), "I" * len(shape) + run[0].axes, first, masks[first]
            )

    def _check_imagej_count(self, n_pages: int) -> None:
        if self._tiff.is_imagej and (self._tiff.imagej_metadata or {}).get("images", 1) > n_pages:
            raise damaged()

    def _main_pictures(self, pages: Sequence[Any]) -> list[int]:
        """Return the positions of the pages that are not masks, overviews or a slide's side pictures."""
        kept, notes = [], []
        for index, page in enumerate(pages):
            if self._metadata.is_side_picture(page):
                notes.append(SIDE_PICTURES)
            elif page.is_reduced:
                notes.append(_REDUCED)
            elif is_mask(page):
                notes.append("a mask page was left out of the images")
            else:
                kept.append(index)
        if kept:
            self.notes += notes
        return kept or list(range(len(pages)))

    def _add_stack(self, pages: Pages, own_axes: str, first: int | None, mask_pages: list[Any]) -> None:
        page, axes = pages.keyframe, self._axes
        if axes and len(axes) > len(own_axes) and set(axes[: -len(own_axes)]).isdisjoint("YX"):
            axes = axes[-len(own_axes) :]  # TIFF does not keep leading axes of length one.
        axes = check_axes(axes, pages.shape) if axes else own_axes
        stack = Stack(pages, axes, pages.chunks)
        finish: Finish
        if _roles(axes) != _roles(own_axes) or not own_axes.endswith(page.axes):
            header, finish = stack.header("TIFF", is_rgb=stack.channels in (3, 4)), as_pixels
        else:
            header, finish = interpret(page, stack.header("TIFF", is_rgb=False), self.notes)
        if np.dtype(header.dtype).kind == "u" and 8 < bits_of(page) < header.bits:
            header = header._replace(bits=bits_of(page))

        nodata = nodata_of(page) if self._nodata is None else self._nodata
        if nodata is not None and finish is not as_pixels:
            header, finish = header._replace(masked=True), functools.partial(_mask_stored, nodata, finish)
        else:
            header = header._replace(nodata=nodata)
        masks = [Stack(Pages([mask], mask, (), None), mask.axes, mask.shape) for mask in mask_pages]
        if masks:
            self.notes.append("its mask marks pixels as nodata")
        if pages.has_gaps and page.is_geotiff and nodata_of(page) is None:
            self.notes.append("tiles that were never written were read as 0, as GDAL reads them")
        elif pages.has_gaps:
            self.notes.append("tiles that were never written are nodata")
            masks.append(Stack(Written(pages), axes, pages.chunks))
        self.notes += unapplied(page)
        header = header._replace(
            orientation=valid_orientation(page.tags.valueof(_ORIENTATION)),
            placement=tiff_placement(page, self._metadata.ome_pixels(page)),
        )
        self.add(stack, header, finish, first, masks)


def _mask_stored(nodata: float, finish: Finish, values: np.ndarray) -> np.ndarray:
    """Nodata is a stored value, such as an index into a palette, and not the colour that it stands for."""
    return with_holes(finish(values), np.all(is_value(values, nodata), axis=-1)[..., None])


def _masks_of(pages: Sequence[Any], index: int) -> list[Any]:
    """Return the masks of a page: among its sub-images, or after it and before the next picture."""
    page = pages[index]
    later = (pages[position] for position in range(index + 1, len(pages)))
    near = [*itertools.takewhile(lambda other: other.is_reduced or is_mask(other), later)]
    if page.subifds:
        near += [other.aspage() for other in page.pages]
    size = (page.imagelength, page.imagewidth)
    return [other for other in near if is_mask(other) and (other.imagelength, other.imagewidth) == size]


def _lacks_pages(series: Any) -> bool:
    return series.dataoffset is None and any(page is None for page in series.pages)


def _series_axes(series: Any) -> tuple[tuple[int, ...], str]:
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


def _page_kind(page: Any) -> tuple:
    palette = page.colormap.tobytes() if page.photometric == PHOTOMETRIC.PALETTE else None
    return page.hash, page.tags.valueof(_ORIENTATION), palette, nodata_of(page)


def _roles(axes: str) -> str:
    return "".join(axis if axis in "YX" else "C" if axis in CHANNEL_AXES else "N" for axis in axes)
