"""Where a variable lies, by its coordinates and its grid mapping (https://cfconventions.org, section 5)."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.placement import METRES, Placement, on_grid, unit_named

if TYPE_CHECKING:
    from rasterio.crs import CRS

    from distfrag._data.files.formats.variables import Variable

_AXIS_LETTERS = {
    **dict.fromkeys(("y", "row", "height", "lat", "latitude", "rlat", "south_north"), "Y"),
    **dict.fromkeys(("x", "col", "column", "width", "lon", "longitude", "rlon", "west_east"), "X"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands", "rgb"), "C"),
    **dict.fromkeys(("projection_y_coordinate", "grid_latitude", "degrees_north"), "Y"),
    **dict.fromkeys(("projection_x_coordinate", "grid_longitude", "degrees_east"), "X"),
}
_LATITUDES = ("lat", "latitude", "degrees_north")


def axis_letters(names: Sequence[str], beside: Mapping[str, "Variable"]) -> str | None:
    """Return a letter for each of these dimensions, if one is plainly Y and one X."""
    letters = "".join(_letter(name, beside.get(name)) for name in names)
    return letters if letters.count("Y") == letters.count("X") == 1 else None


def _words(dimension: str, coordinate: "Variable | None") -> list[str]:
    attrs = coordinate.attrs if coordinate else {}
    return [str(attrs.get(key)).lower() for key in ("axis", "standard_name", "units")] + [dimension.lower()]


def _letter(dimension: str, coordinate: "Variable | None") -> str:
    *stated, named = (_AXIS_LETTERS.get(word, "N") for word in _words(dimension, coordinate))
    return next((letter for letter in stated if letter in "YX"), named)


def companions(variable: "Variable") -> list[str]:
    """Name the variables that may place this one. The last is its grid mapping."""
    mapping = str(variable.attrs.get("grid_mapping", "spatial_ref")).partition(":")[0]
    names = [*variable.dimensions, *str(variable.attrs.get("coordinates", "")).split()]
    return [*filter(None, names), mapping.strip() or "spatial_ref"]


def place(variable: "Variable", axes: str, beside: Mapping[str, "Variable"], notes: list[str]) -> Placement:
    """`beside` holds those of the variable's `companions` that there are."""
    mapping = beside.get(companions(variable)[-1])
    stated = (mapping or variable).attrs
    names = [variable.dimensions[axes.index(axis)] for axis in "YX"] if variable.dimensions else ["", ""]
    rows, columns = (beside.get(name) for name in names)
    has_axes = all(each and _is_axis(each) for each in (rows, columns))
    if rows and columns and has_axes:
        placement = _on_axes(rows, columns, stated)
    elif transform := _stated_transform(stated):
        placement = gdal.placed(transform, _crs(stated, 1))
    else:
        placement = Placement()
    is_on_earth = any(word in _LATITUDES for name, each in beside.items() for word in _words(name, each))
    if not placement.transform and (has_axes or mapping or is_on_earth):
        notes.append("its place was not kept, since its coordinates are not a regular grid")
    elif mapping and not placement.crs:
        notes.append("its coordinate system was not kept, since GDAL does not know its grid mapping")
    if placement.crs and placement.transform[4] > 0:
        notes.append("rows run from south to north, and were kept so")
    return placement


def _is_axis(coordinate: "Variable") -> bool:
    is_bare_dimension = "not a netCDF variable" in str(coordinate.attrs.get("NAME"))
    is_numbers = coordinate.dtype.kind in "uif" and not is_bare_dimension
    return is_numbers and len(coordinate.shape) == 1 and coordinate.shape[0] > 1


def _edge_and_step(coordinate: "Variable") -> tuple[float, float] | None:
    stored = np.ma.getdata(coordinate[:])
    values = stored.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    tolerance = 0.01 * abs(step) + 2 * np.spacing(np.abs(stored).max()) * (stored.dtype.kind == "f")
    is_regular = np.abs(values - values[0] - step * np.arange(len(values))).max() <= tolerance
    return (values[0] - step / 2, step) if is_regular else None


def _on_axes(rows: "Variable", columns: "Variable", stated: Mapping[str, object]) -> Placement:
    down, across = _edge_and_step(rows), _edge_and_step(columns)
    if not down or not across:
        return Placement()
    matrix = np.array([[across[1], 0, across[0]], [0, down[1], down[0]]])
    if _letter(rows.name, rows) == "X":  # The user's axes lay the picture on its side.
        matrix, rows = matrix[::-1], columns
    units = str(rows.attrs.get("units", ""))
    metres = METRES.get(unit_named(units) or "")
    if units.startswith("rad"):  # A geostationary satellite's scan angles.
        metres = float(np.ravel(stated.get("perspective_point_height", 1))[0])  # type: ignore[call-overload]
    crs = _crs(stated, 1 if units.startswith("rad") else metres or 1)
    if not crs and set(_words(rows.name.rpartition("/")[2], rows)) & set(_LATITUDES):
        crs = _crs({"proj:code": "EPSG:4326"}, 1)
    if not crs:
        return on_grid(tuple(matrix.ravel()), units)
    if metres and crs.is_projected:
        matrix = matrix * (metres / crs.linear_units_factor[1])
    return gdal.placed(tuple(matrix.ravel()), crs)


def _stated_transform(stated: Mapping[str, object]) -> tuple[float, ...]:
    """Return GDAL's GeoTransform or GeoZarr's transform, in the latter's order."""
    text = str(stated.get("GeoTransform", stated.get("spatial:transform", "")))
    numbers = [float(word) for word in re.findall(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?", text)]
    order = (1, 2, 0, 4, 5, 3) if "GeoTransform" in stated else range(6)
    return tuple(numbers[index] for index in order) if len(numbers) >= 6 else ()


def _crs(stated: Mapping[str, object], metres: float) -> "CRS | None":
    """`metres` is the length of the coordinates' unit, which the false easting and northing share."""
    gdal_zarr = stated.get("_CRS")
    texts = [stated.get(key) for key in ("crs_wkt", "spatial_ref", "proj:wkt2")]
    wkt = next(filter(None, texts), gdal_zarr.get("wkt") if isinstance(gdal_zarr, dict) else None)
    number = re.fullmatch(r"(?i:EPSG:)?(\d+)", str(stated.get("proj:code", stated.get("epsg_code"))))
    if not (wkt or number or "grid_mapping_name" in stated):
        return None
    from rasterio.crs import CRS
    from rasterio.errors import CRSError

    try:
        if wkt or number:
            return CRS.from_epsg(int(number[1])) if number and not wkt else CRS.from_wkt(str(wkt))
    except CRSError:
        return None
    parameters = {key: stated[key] for key in ("grid_mapping_name", "sweep_angle_axis") if key in stated}
    for key, value in stated.items():
        if key[0] != "_" and (numbers := np.ravel(np.asarray(value, object).tolist())).dtype.kind in "uif":
            parameters[key] = numbers * (metres if key.startswith("false_") else 1)
    return gdal.grid_mapping_crs(parameters)
