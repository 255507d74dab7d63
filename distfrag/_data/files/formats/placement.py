"""How large an image's pixels are, and where on Earth it lies."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

_PIXEL_SCALE, _TIEPOINT, _TRANSFORMATION, _GEO_KEYS = 33550, 33922, 34264, 34735
_GEOTIFF_TAGS = (_PIXEL_SCALE, _TIEPOINT, _TRANSFORMATION, _GEO_KEYS, 34736, 34737)
_SHORT, _DOUBLE = 3, 12
_MODEL_KEY, _RASTER_KEY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _LINEAR_UNIT_KEY = 1024, 1025, 2048, 3072, 3076
_PROJECTED, _GEOGRAPHIC = 1, 2
_PIXEL_IS_POINT = 2
_AREA, _WGS_84 = 1, 4326
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "angstrom": "\u00e5",
        "nanometer": "nm",
        "micrometer": "um \u00b5m \u03bcm \\u00b5m micron microns",
        "millimeter": "mm",
        "centimeter": "cm",
        "meter": "m metre metres meters",
        "kilometer": "km",
        "degree": "degrees degrees_north degree_north degrees_n",
    }.items()
    for spelling in (unit, *spellings.split())
}


Tags = tuple[tuple[Any, ...], ...]  # In the form of tifffile's `extratags`.


class Placement(NamedTuple):
    pixel_size: tuple[float, float] | None = None  # Down and across.
    unit: str | None = None  # As OME-Zarr spells it, or "degree".
    geotiff: Tags = ()


def sized(down: Any, across: Any, unit: object) -> Placement:
    """Return the placement of pixels of this size, or none if those are not positive numbers."""
    try:
        size = abs(float(down)), abs(float(across))
    except (TypeError, ValueError):
        return Placement()
    is_size = all(0 < side < math.inf for side in size)
    return Placement(size, _UNITS.get(str(unit).lower())) if is_size else Placement()


def on_grid(top: float, left: float, down: float, across: float, unit: object, wkt: str) -> Placement:
    """Place a regular grid by its outer corner and signed steps. GeoTIFF needs an EPSG code in `wkt`."""
    placement = sized(down, across, unit)
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG", ?"?(\d+)"?\]\s*\]\s*$', wkt)
    is_geographic = wkt.startswith("GEOG") if wkt else placement.unit == "degree"
    if not code and (wkt or not is_geographic):
        return placement
    model, key = (_GEOGRAPHIC, _GEOGRAPHIC_KEY) if is_geographic else (_PROJECTED, _PROJECTED_KEY)
    keys = _key_directory({_MODEL_KEY: model, _RASTER_KEY: _AREA, key: int(code[1]) if code else _WGS_84})
    matrix = (across, 0.0, 0.0, left, 0.0, down, 0.0, top, *[0.0] * 7, 1.0)
    tags = (_TRANSFORMATION, _DOUBLE, len(matrix), matrix, True), (_GEO_KEYS, _SHORT, len(keys), keys, True)
    return placement._replace(geotiff=tags)


def _key_directory(keys: dict[int, int]) -> tuple[int, ...]:
    """Return GeoTIFF 1.0's directory of keys that each hold one number."""
    return 1, 1, 0, len(keys), *(number for key, value in keys.items() for number in (key, 0, 1, value))


def with_larger_pixels(geotiff: Tags, down: float, across: float) -> Tags:
    """Return the tags of the same ground, in pixels that are this many times as high and as wide."""
    values = {code: value for code, _, _, value, _ in geotiff}
    directory = values.get(_GEO_KEYS, ())
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    middle = 0.5 if keys.get(_RASTER_KEY) == _PIXEL_IS_POINT else 0.0
    to_old = np.diag([across, down, 1.0, 1.0])  # From new columns and rows.
    to_old[:2, 3] = middle * (across - 1), middle * (down - 1)
    changed = {}
    if _TRANSFORMATION in values:
        changed[_TRANSFORMATION] = np.reshape(values[_TRANSFORMATION], (4, 4)) @ to_old
    if _PIXEL_SCALE in values:
        changed[_PIXEL_SCALE] = np.array(values[_PIXEL_SCALE], float)
        changed[_PIXEL_SCALE][:2] *= across, down
    if _TIEPOINT in values:
        points = changed[_TIEPOINT] = np.array(values[_TIEPOINT], float).reshape(-1, 6)
        points[:, :2] = (points[:, :2] - to_old[:2, 3]) / (across, down)
    values |= {code: tuple(array.ravel().tolist()) for code, array in changed.items()}
    return tuple((code, kind, count, values[code], once) for code, kind, count, _, once in geotiff)


def tiff_placement(page: Any, ome_pixels: dict[str, str] | None = None) -> Placement:
    """`ome_pixels` holds the attributes of the image's Pixels element in OME-XML."""
    tiff, tags = page.parent, page.tags
    if any(code in tags for code in (_TIEPOINT, _TRANSFORMATION)):
        return _geotiff_placement(tags)
    if ome_pixels and "PhysicalSizeX" in ome_pixels:
        sides = ome_pixels.get("PhysicalSizeY"), ome_pixels["PhysicalSizeX"]
        return sized(*sides, ome_pixels.get("PhysicalSizeXUnit", "um"))
    if page.is_svs and (size := re.search(r"\|MPP = ([\d.]+)", page.description)):
        return sized(size[1], size[1], "um")
    # Dots per inch are a printer's, and seldom say anything of the scene.
    unit = (tiff.imagej_metadata or {}).get("unit") or {3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit)
    across, down = page.resolution if unit else (0, 0)
    return sized(1 / down, 1 / across, unit) if down and across else Placement()


def _geotiff_placement(tags: Any) -> Placement:
    found = {code: tags[code] for code in _GEOTIFF_TAGS if code in tags}
    values = {code: _plain(tag.value) for code, tag in found.items()}
    directory = values.get(_GEO_KEYS, ())
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    is_metres = keys.get(_MODEL_KEY) == _PROJECTED and keys.get(_LINEAR_UNIT_KEY, 9001) == 9001
    unit = "degree" if keys.get(_MODEL_KEY) == _GEOGRAPHIC else "m" if is_metres else None
    if len(matrix := values.get(_TRANSFORMATION, ())) == 16:
        across, down = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
    else:
        across, down = [*values.get(_PIXEL_SCALE, ()), 0, 0][:2]
    written = tuple(
        (code, int(found[code].dtype), 0 if isinstance(value, str) else len(value), value, True)
        for code, value in values.items()
    )
    return sized(down, across, unit)._replace(geotiff=written)


def _plain(value: Any) -> Any:
    if isinstance(value, str | bytes):  # Keys point into this text, so its length must not change.
        return (
            (value.encode() if isinstance(value, str) else value)
            .decode("ascii", "replace")
            .replace("\ufffd", "?")
        )
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, tuple | list) else (value,)
