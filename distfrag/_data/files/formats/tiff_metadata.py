"""What the dialects of TIFF say about a page: whether it is a mask or a label, and what its values mean."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC

from distfrag._data.files.formats.header import is_side_picture

_PAGE_NAME, _COLOUR_PROFILE, _NDPI_MAGNIFICATION = 285, 34675, 65421
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
# Where Aperio, Akoya, Philips and Ventana write what a page is.
_TITLES = re.compile(r"\AAperio .*\n(\w+)|<ImageType>(\w+)<|\A(Label|Macro) ?-|\A(.{1,40})\Z")


def is_mask(page: Any) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def nodata_of(page: Any) -> float | None:
    try:
        value = float(str(page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def unapplied(page: Any) -> Iterator[str]:
    """Give a note for each statement about a page's values that is not acted on."""
    items = str(page.tags.valueof(_GDAL_METADATA, ""))
    numbers = re.findall(r'role="(scale|offset)"[^>]*>([-+.\deE]+)<', items)
    if any(float(text) != (1 if role == "scale" else 0) for role, text in numbers):
        yield "GDAL's scale and offset were not applied, so the values are the stored ones"
    if 'name="NODATA_VALUES"' in items:
        yield "GDAL's NODATA_VALUES, a colour that means nodata, was not applied"
    if "cf" in (page.parent.imagej_metadata or {}):
        yield "ImageJ's calibration function was not applied, so the values are the stored ones"
    if _COLOUR_PROFILE in page.tags:
        yield "its colour profile was not applied"


class Metadata:
    """What the description of a whole file says about its pages."""

    def __init__(self, tiff: Any) -> None:
        self._tiff = tiff

    def is_side_picture(self, page: Any) -> bool:
        """Say whether a page is a slide's label, macro or thumbnail picture."""
        title = _TITLES.search(page.description)
        names = [title[title.lastindex or 0] if title else "", str(page.tags.valueof(_PAGE_NAME, ""))]
        if page.offset in self._side_series or any(map(is_side_picture, names)):
            return True
        return page.is_ndpi and page.tags.valueof(_NDPI_MAGNIFICATION, 1) < 0

    def ome_pixels(self, page: Any) -> dict[str, str] | None:
        """Return the attributes of the OME Pixels element that describes a page."""
        return self._ome_pixels.get(page.offset)

    @functools.cached_property
    def _named_series(self) -> list[Any]:
        is_plain = not self._tiff.flags - {"uniform", "geotiff", "gdal"}
        return [] if is_plain else [series for series in self._tiff.series if series.name]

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
