"""What the dialects of TIFF say about a page: whether it is a mask or a label, and what its values mean."""

import contextlib
import functools
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import is_side_picture
from distfrag._data.files.formats.placement import Placement, sized

_PAGE_NAME, _NDPI_MAGNIFICATION = 285, 65421
_PLAIN_FLAGS = {"uniform", "geotiff", "gdal", "tiled", "contiguous", "final", "memmappable"}
# Where Aperio, Akoya, Philips and Ventana write what a page is.
_TITLES = re.compile(r"\AAperio .*\n(\w+)|<ImageType>(\w+)<|\A(Label|Macro) ?-|\A(.{1,40})\Z")


def is_mask(page: TiffPage) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def imagej_calibration(tiff: TiffFile, notes: list[str]) -> list[float] | None:
    """Return the polynomial, from its constant up, by which ImageJ turns stored values into measured ones."""
    items = tiff.imagej_metadata or {}
    if items.get("cf") in (0, 1, 2, 3):  # Of degree 1 to 4.
        notes.append("ImageJ's calibration function was applied")
        return [float(items.get(f"c{power}", 0)) for power in range(items["cf"] + 2)]
    if "cf" in items:
        notes.append("ImageJ's calibration function is no polynomial, so the values are the stored ones")
    return None


class Metadata:
    """What the description of a whole file says about its pages."""

    def __init__(self, tiff: TiffFile) -> None:
        self._tiff = tiff
        # A dialect shows in a description or in private tags. Asking tifffile for them all takes long.
        first = tiff.pages.first
        is_bare = not first.description and all(
            tag.code < 2**15 or tag.code in gdal.TAGS for tag in first.tags
        )
        self.is_plain = is_bare or not tiff.flags - _PLAIN_FLAGS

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
    def _named_series(self) -> list[TiffPageSeries]:
        return [] if self.is_plain else [series for series in self._tiff.series if series.name]

    @functools.cached_property
    def _side_series(self) -> set[int]:
        names = {"Map", *self._leica_macros()} if self._tiff.is_ndpi or self._tiff.is_scn else set()
        sides = [each for each in self._named_series if each.name in names or is_side_picture(each.name)]
        return {page.offset for series in sides for page in series.pages if page is not None}

    def _leica_macros(self) -> Iterator[str]:
        """Leica's macro picture has a name like any other, and a view of the whole slide."""
        for collection in _elements(self._tiff.scn_metadata, "collection"):
            for image in collection.iterfind("{*}image"):
                view = image.find("{*}view")
                if view is not None and all(
                    view.get(key) == collection.get(key) for key in ("sizeX", "sizeY")
                ):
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
