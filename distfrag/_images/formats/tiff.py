"""TIFF and its dialects (BigTIFF, OME, ImageJ, GeoTIFF), read tile by tile or strip by strip."""

import functools
import itertools
import logging
import math
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from distfrag._images.formats.header import Header, as_pixels, cmyk_to_rgb, valid_orientation
from distfrag._images.formats.stack import CHANNEL_AXES, Stack, StackReader, check_axes
from distfrag._images.formats.tiff_pages import GDAL_NODATA, Pages

_ORIENTATION, _INK_SET = 274, 332
_SIDE_PICTURES = frozenset({"Thumbnail", "Label", "Macro", "Overview", "Map"})
_JPEG = frozenset({COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.APERIO_JP2000_YCBC})
_REDUCED = "reduced-resolution copies were left out"

# tifffile logs damage and reads on. It is checked for here, and reported once, with the file's name.
_reading = threading.local()
logging.getLogger("tifffile").addFilter(lambda record: not getattr(_reading, "active", False))


@contextmanager
def open_tiff(file: IO[bytes], axes: str | None) -> Iterator[StackReader]:
    _reading.active = True
    try:
        with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:
            reader = StackReader()
            _check_page_chain(tiff)
            if not _add_series(reader, tiff, axes):
                _add_pages(reader, tiff, axes)
            yield reader
    finally:
        _reading.active = False


def _check_page_chain(tiff: Any) -> None:
    if not len(tiff.pages):
        raise ValueError("the file is truncated")
    if tiff.is_scanimage or tiff.is_lsm or tiff.is_ndpi:  # Their links overflow, and tifffile mends them.
        return
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) == tiff.tiff.offsetsize and struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise ValueError("the file is truncated: its last page points to one that is not there")


def _add_series(reader: StackReader, tiff: Any, axes: str | None) -> bool:
    """Add the stacks that the file's metadata describes, if it has any and they are all here."""
    if not tiff.flags - {"uniform", "geotiff", "gdal", "tiled", "contiguous", "final", "memmappable"}:
        return False
    every = tiff.series
    if any(series.kind in ("generic", "uniform") or _lacks_pages(series) for series in every):
        if tiff.is_ome:
            reader.notes.append("OME planes lie in several files or are missing, so plain pages were read")
        return False
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 1) > sum(
        series.size // series.keyframe.size for series in every
    ):
        raise ValueError("the file is truncated")
    for series in every:
        page = series.keyframe
        if len(every) > 1 and (series.name in _SIDE_PICTURES or page.is_reduced or page.is_mask):
            reader.notes.append("thumbnails, labels and masks were left out")
            continue
        if len(series.levels) > 1:
            reader.notes.append(_REDUCED)
        shape, names = _series_axes(series)
        _add_stack(reader, Pages(series, page, shape, series.dataoffset), names, axes, None)
    return True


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


def _add_pages(reader: StackReader, tiff: Any, axes: str | None) -> None:
    """Add plain pages in the file's order, numbered as the file numbers them."""
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 1) > len(tiff.pages):
        raise ValueError("the file is truncated")
    pages = [page.aspage() for page in tiff.pages]
    has_main = any(not page.is_reduced and not page.is_mask for page in pages)
    for _, group in itertools.groupby(enumerate(pages), key=lambda item: _page_kind(item[1])):
        numbers, run = zip(*group, strict=True)
        page = run[0]
        if has_main and (page.is_reduced or page.is_mask):
            reader.notes.append("transparency masks were left out" if page.is_mask else _REDUCED)
            continue
        if page.subifds:
            reader.notes.append("sub-images (SubIFDs) were left out")
        shape = (len(run),) if len(run) > 1 else ()
        _add_stack(reader, Pages(run, page, shape, None), "I" * len(shape) + page.axes, axes, numbers[0])


def _page_kind(page: Any) -> tuple:
    palette = page.colormap.tobytes() if page.photometric == PHOTOMETRIC.PALETTE else None
    return page.hash, page.is_reduced, page.is_mask, page.tags.valueof(_ORIENTATION), palette


def _add_stack(reader: StackReader, pages: Pages, own_axes: str, axes: str | None, first: int | None) -> None:
    page = pages.keyframe
    if axes and len(axes) > len(own_axes) and set(axes[: -len(own_axes)]).isdisjoint("YX"):
        axes = axes[-len(own_axes) :]  # TIFF does not keep leading axes of length one.
    stack = Stack(pages, check_axes(axes, pages.shape) if axes else own_axes, pages.chunks)
    finish: Callable[[np.ndarray], np.ndarray]
    if (axes and _roles(axes) != _roles(own_axes)) or not own_axes.endswith(page.axes):
        header, finish = stack.header("TIFF", is_rgb=stack.channels in (3, 4)), as_pixels
    else:
        header, finish = _interpret(page, stack.header("TIFF", is_rgb=False))
    nodata = _nodata(page)
    if nodata is not None and finish is not as_pixels:
        reader.notes.append("the nodata value of a palette, inverted or low-depth TIFF was not applied")
        nodata = None
    if np.dtype(header.dtype).kind == "u" and 8 < _bits(page) < header.bits:
        header = header._replace(bits=_bits(page))
    orientation = valid_orientation(page.tags.valueof(_ORIENTATION))
    reader.add(stack, header._replace(orientation=orientation, nodata=nodata), finish, first)


def _bits(page: Any) -> int:
    return 8 if isinstance(page.bitspersample, tuple) else page.bitspersample  # RGB565 is unpacked to 8.


def _roles(axes: str) -> str:
    return "".join(axis if axis in "YX" else "C" if axis in CHANNEL_AXES else "N" for axis in axes)


def _nodata(page: Any) -> float | None:
    try:
        value = float(str(page.tags.valueof(GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _interpret(page: Any, header: Header) -> tuple[Header, Callable[[np.ndarray], np.ndarray]]:
    """Return what the samples mean, and the function that turns them into such pixels."""
    photometric, bits = page.photometric, _bits(page)
    has_channel_pages = header.channels > page.samplesperpixel
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not has_channel_pages:
        if header.channels > 2:
            raise ValueError("a palette TIFF with several bands is not supported; convert it to RGB")
        table = _palette(page.colormap)
        alpha = 3 if header.channels == 2 else None
        header = header._replace(
            channels=header.channels + 2,
            dtype=table.dtype.name,
            bits=8 * table.itemsize,
            is_rgb=True,
            alpha=alpha,
        )
        return header, functools.partial(_expand_palette, table)

    is_float = np.dtype(header.dtype).kind == "f"
    steps: list[Callable[[np.ndarray], np.ndarray]] = [as_pixels]
    if 1 < bits < 8:
        levels = np.rint(np.arange(2**bits) * 255 / (2**bits - 1)).astype(np.uint8)
        steps.append(lambda values: levels[values])
    full_scale = 1 if is_float else 2 ** max(bits, 8) - 1
    n_colours, channels = 1, header.channels
    if photometric == PHOTOMETRIC.MINISWHITE:
        white = -1 if np.dtype(header.dtype).kind == "i" else full_scale
        steps.append(functools.partial(_invert, white, channels - len(page.extrasamples)))
    elif photometric == PHOTOMETRIC.SEPARATED and channels >= 4 and page.tags.valueof(_INK_SET, 1) == 1:
        steps.append(lambda inks: cmyk_to_rgb(inks, full_scale))
        n_colours, channels = 3, channels - 1
    elif photometric == PHOTOMETRIC.YCBCR and channels >= 3:
        n_colours = 3
        if page.compression not in _JPEG or page.planarconfig == 2:
            if page.is_subsampled or bits != 8 or channels != 3:
                raise ValueError("this kind of YCbCr TIFF is not supported; convert it to RGB")
            steps.append(_ycbcr_to_rgb)
    elif photometric == PHOTOMETRIC.RGB and channels >= 3:
        n_colours = 3
    elif photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        name = getattr(photometric, "name", photometric)
        raise ValueError(f"TIFF colour space {name} is not supported; convert it to RGB or grey")

    header = header._replace(channels=channels)
    if not has_channel_pages:
        header = header._replace(is_rgb=n_colours == 3)
        for index, extra in enumerate(page.extrasamples, channels - len(page.extrasamples)):
            if extra != EXTRASAMPLE.UNSPECIFIED and index >= n_colours and header.alpha is None:
                header = header._replace(alpha=index, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
    if len(steps) == 1:
        return header, as_pixels
    return header, lambda values: functools.reduce(lambda result, step: step(result), steps, values)


def _palette(colormap: np.ndarray) -> np.ndarray:
    """Return (index, 3), in 8 bits if that is all the writer had."""
    table = colormap.T
    if table.max() < 256:
        return table.astype(np.uint8)
    if not (table % 257).any() or not (table % 256).any():
        return (table >> 8).astype(np.uint8)
    return table.astype(np.uint16)


def _expand_palette(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    colours = table[values[..., 0].astype(np.uint16)]
    if values.shape[-1] == 1:
        return colours
    opacity = values[..., 1:].astype(table.dtype) * table.dtype.type(
        257 if table.itemsize > values.itemsize else 1
    )
    return np.concatenate([colours, opacity], axis=-1)


def _invert(white: int, count: int, values: np.ndarray) -> np.ndarray:
    result = values.copy()
    result[..., :count] = white - values[..., :count]
    return result


def _ycbcr_to_rgb(values: np.ndarray) -> np.ndarray:
    matrix = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
    rgb = (values - np.array([0, 128, 128], np.float32)) @ matrix
    return np.clip(np.rint(rgb), 0, 255).astype(np.uint8)
