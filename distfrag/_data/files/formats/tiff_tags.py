"""What a TIFF's tags say of a page: its colours, its calibration, its pixels' size, and if it is a label."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from distfrag._data.files.failures import unsupported
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import Finish, Header, as_pixels, unpacked_type
from distfrag._data.files.formats.pictures import Jpeg2000Reader, cmyk_to_rgb, widen_to_bytes
from distfrag._data.files.formats.placement import Placement, sized
from distfrag._data.files.formats.stack import is_side_picture
from distfrag._data.files.formats.tiff_pages import JPEG_2000, first_segment

_PAGE_NAME, _INK_SET, _LUMA_WEIGHTS, _REFERENCE_BLACK_WHITE, _NDPI_MAGNIFICATION = 285, 332, 529, 532, 65421
_JPEG = frozenset({COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY})
_MICROSCOPY = frozenset({"imagej", "ome", "lsm", "fluoview", "stk", "metaseries", "micromanager", "nih"})
_PLAIN_FLAGS = {"uniform", "geotiff", "gdal", "tiled", "contiguous", "final", "memmappable"}
# Where Aperio, Akoya, Philips and Ventana write what a page is.
_TITLES = re.compile(r"\AAperio .*\n(\w+)|<ImageType>(\w+)<|\A(Label|Macro) ?-|\A(.{1,40})\Z")


def bits_of(page: TiffPage) -> int:
    return 8 if isinstance(page.bitspersample, tuple) else page.bitspersample  # RGB565 is unpacked to 8.


def interpret(page: TiffPage, header: Header, notes: list[str]) -> tuple[Header, Finish]:
    """Return what the samples mean, and the function that turns them into such pixels."""
    photometric, bits, channels = page.photometric, bits_of(page), header.channels
    has_channel_pages = channels > page.samplesperpixel
    if _is_for_display(page):
        notes.append("its colour table is for display, and the intensities were read")
        photometric = PHOTOMETRIC.MINISBLACK
    elif page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.samplesperpixel == 3:
        photometric = PHOTOMETRIC.YCBCR  # Whatever its tag says.
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not has_channel_pages:
        if channels > 2:
            raise unsupported("a palette TIFF with several bands is not supported", "convert it to RGB")
        table = _palette(page.colormap)
        header = header._replace(channels=channels + 2, is_rgb=True, alpha=3 if channels == 2 else None)
        return header.with_type(table.dtype), functools.partial(_expand_palette, table)

    steps: list[Finish] = [functools.partial(widen_to_bytes, bits=bits)] if 1 < bits < 8 else []
    full_scale, is_rgb = 1 if header.dtype[0] == "f" else 2 ** max(bits, 8) - 1, False
    if photometric == PHOTOMETRIC.MINISWHITE:
        white = -1 if header.dtype[0] == "i" else full_scale
        steps.append(functools.partial(_invert, white, channels - len(page.extrasamples)))
    elif photometric == PHOTOMETRIC.SEPARATED and channels >= 4 and page.tags.valueof(_INK_SET, 1) == 1:
        steps.append(lambda inks: cmyk_to_rgb(inks, full_scale))
        is_rgb, channels = True, channels - 1
    elif photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and channels >= 3:
        is_rgb = True
        if photometric == PHOTOMETRIC.YCBCR and not _decoder_makes_rgb(page):
            if page.is_subsampled or bits != 8 or channels != 3:
                raise unsupported("this kind of YCbCr TIFF is not supported", "convert it with tiff2rgba")
            steps.append(functools.partial(_ycbcr_to_rgb, page))
    elif photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        name = getattr(photometric, "name", photometric)
        raise unsupported(f"TIFF colour space {name} is not supported", "convert it to RGB or grey")

    header = header._replace(channels=channels, is_rgb=is_rgb and not has_channel_pages)
    extras = () if has_channel_pages else page.extrasamples
    for index, extra in enumerate(extras, channels - len(extras)):
        if extra != EXTRASAMPLE.UNSPECIFIED and index >= (3 if is_rgb else 1) and header.alpha is None:
            header = header._replace(alpha=index, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
    if not steps:
        return header, as_pixels
    return header, lambda stored: functools.reduce(lambda done, step: step(done), steps, as_pixels(stored))


def _is_for_display(page: TiffPage) -> bool:
    """Microscopy programs save the table that they show intensities with as a palette, or as min-is-white."""
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return bool(page.parent.is_imagej)
    return page.photometric == PHOTOMETRIC.PALETTE and bool(page.parent.flags & _MICROSCOPY)


def _decoder_makes_rgb(page: TiffPage) -> bool:
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        return False
    if page.compression in JPEG_2000:
        segment = first_segment(page)
        return not segment or Jpeg2000Reader(io.BytesIO(segment)).makes_rgb
    return page.compression in _JPEG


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
    widening = table.dtype.type(257 if table.itemsize > values.itemsize else 1)
    return np.concatenate([colours, values[..., 1:].astype(table.dtype) * widening], axis=-1)


def _invert(white: int, count: int, values: np.ndarray) -> np.ndarray:
    result = values.copy()
    result[..., :count] = white - values[..., :count]
    return result


def _fractions(page: TiffPage, tag: int, default: tuple[float, ...]) -> np.ndarray:
    pairs = np.array(page.tags.valueof(tag, ()), float)
    is_valid = len(pairs) == 2 * len(default) and pairs[1::2].all()
    return pairs[::2] / pairs[1::2] if is_valid else np.array(default)


def _ycbcr_to_rgb(page: TiffPage, values: np.ndarray) -> np.ndarray:
    """TIFF 6.0, section 21. `limits` are the stored values of each band's zero and of its largest value."""
    red, green, blue = _fractions(page, _LUMA_WEIGHTS, (0.299, 0.587, 0.114))
    limits = _fractions(page, _REFERENCE_BLACK_WHITE, (0, 255, 128, 255, 128, 255))
    to_red, to_blue = 2 - 2 * red, 2 - 2 * blue
    matrix = np.array([[1, 1, 1], [0, -to_blue * blue / green, to_blue], [to_red, -to_red * red / green, 0]])
    scales = np.array([255, 127, 127]) / (limits[1::2] - limits[::2])
    rgb = (values - limits[::2].astype("f4")) @ (scales[:, None] * matrix).astype("f4")
    return np.clip(np.rint(rgb), 0, 255).astype(np.uint8)


def calibrated(tiff: TiffFile, header: Header, notes: list[str]) -> tuple[Header, Finish] | None:
    """Follow the polynomial by which ImageJ turns stored values into measured ones, if there is one."""
    items = tiff.imagej_metadata or {}
    if items.get("cf") in (0, 1, 2, 3):  # Of degree 1 to 4.
        notes.append("ImageJ's calibration function was applied")
        terms = [float(items.get(f"c{power}", 0)) for power in range(items["cf"] + 2)]
        dtype = unpacked_type(np.dtype(header.dtype), terms[1], terms[0])
        header = header.with_type(dtype)
        return header, lambda stored: np.polyval(terms[::-1], stored.astype(float)).astype(dtype)
    if "cf" in items:
        notes.append("ImageJ's calibration function is no polynomial, so the values are the stored ones")
    return None


class Metadata:
    """What the description of a whole file says about its pages."""

    def __init__(self, tiff: TiffFile) -> None:
        self._tiff = tiff
        # A dialect shows in a description or in private tags. Asking tifffile for them all takes long.
        first = tiff.pages.first
        has_private_tags = any(tag.code >= 2**15 and tag.code not in gdal.TAGS for tag in first.tags)
        self.is_plain = not (first.description or has_private_tags) or tiff.flags <= _PLAIN_FLAGS

    def is_side_picture(self, page: TiffPage) -> bool:
        """Say whether a page is a slide's label, macro or thumbnail picture."""
        title = _TITLES.search(page.description)
        names = [title[title.lastindex or 0] if title else "", str(page.tags.valueof(_PAGE_NAME, ""))]
        if page.offset in self._side_series or any(map(is_side_picture, names)):
            return True
        return page.is_ndpi and page.tags.valueof(_NDPI_MAGNIFICATION, 1) < 0

    def pixel_size(self, page: TiffPage) -> Placement:
        """Return the size of a pixel as a microscope or a scanner states it."""
        if "PhysicalSizeX" in (ome := self._ome_pixels.get(page.offset, {})):
            return sized(ome.get("PhysicalSizeY"), ome["PhysicalSizeX"], ome.get("PhysicalSizeXUnit", "um"))
        if page.is_svs and (size := re.search(r"\|MPP = ([\d.]+)", page.description)):
            return sized(size[1], size[1], "um")
        # Dots per inch are a printer's, and seldom say anything of the scene.
        metric = {3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)
        unit = (self._tiff.imagej_metadata or {}).get("unit") or metric
        across, down = page.resolution if unit else (0, 0)
        return sized(1 / down, 1 / across, unit) if down and across else Placement()

    @functools.cached_property
    def _side_series(self) -> set[int]:
        """The offsets of the pages whose series is named as a side picture."""
        names = {"Map", *self._leica_macros()} if self._tiff.is_ndpi or self._tiff.is_scn else set()
        named = [] if self.is_plain else [series for series in self._tiff.series if series.name]
        sides = [series for series in named if series.name in names or is_side_picture(series.name)]
        return {page.offset for series in sides for page in series.pages if page is not None}

    def _leica_macros(self) -> Iterator[str]:
        """Leica's macro picture has a name like any other, and a view of the whole slide."""
        for slide in _elements(self._tiff.scn_metadata, "collection"):
            for image in slide.iterfind("{*}image"):
                view = image.find("{*}view")
                if view is not None and all(view.get(key) == slide.get(key) for key in ("sizeX", "sizeY")):
                    yield image.get("name", "")

    @functools.cached_property
    def _ome_pixels(self) -> dict[int, dict[str, str]]:
        """The attributes of each image's Pixels element, by the offset of its first page."""
        images = _elements(self._tiff.ome_metadata, "Pixels")
        every = [series for series in self._tiff.series if series.kind == "ome"] if images else []
        if len(every) != len(images):  # Then only a size that they all share is known to be right.
            sizes = {(each.get("PhysicalSizeX"), each.get("PhysicalSizeY")) for each in images}
            images = images[:1] * len(every) if len(sizes) == 1 else []
        return {series.keyframe.offset: each.attrib for series, each in zip(every, images, strict=False)}


def _elements(xml: str | None, name: str) -> list[ElementTree.Element]:
    with contextlib.suppress(ElementTree.ParseError):
        return ElementTree.fromstring(xml or "").findall(f".//{{*}}{name}")
    return []
