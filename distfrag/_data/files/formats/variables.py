"""Named arrays with attributes, as Zarr, HDF5 and NetCDF hold them: their values, and where they lie.

See https://cfconventions.org, sections 2.5.1 (missing data), 5 (coordinates) and 8.1 (packing).
"""

import functools
import importlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distfrag._data.files.failures import no_such_array
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.header import unpacked_type, with_holes
from distfrag._data.files.formats.placement import METRES, Placement, on_grid, unit_named
from distfrag._data.files.formats.stack import Array, Stack, StackReader, guess_axes, is_side_picture

if TYPE_CHECKING:
    from rasterio.crs import CRS

# The attributes by which a variable names those that describe it.
_REFERENCES = "coordinates bounds climatology cell_measures formula_terms ancillary_variables"
_PLACES = ("latitude", "longitude", "degrees_north", "degrees_east")
_AXIS_LETTERS = {
    **dict.fromkeys(("y", "row", "height", "lat", "latitude", "rlat", "south_north"), "Y"),
    **dict.fromkeys(("x", "col", "column", "width", "lon", "longitude", "rlon", "west_east"), "X"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands", "rgb"), "C"),
    **dict.fromkeys(("projection_y_coordinate", "grid_latitude", "degrees_north"), "Y"),
    **dict.fromkeys(("projection_x_coordinate", "grid_longitude", "degrees_east"), "X"),
}
_LATITUDES = ("lat", "latitude", "degrees_north")


def row_chunks(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the chunks to assume for an array that is stored in C order, and can be read anywhere."""
    return (*[1] * (len(shape) - 1), *(min(size, 4096) for size in shape[-1:]))


def _numbers(value: object) -> list[float]:
    values = np.ravel(np.asarray(value))
    return values.tolist() if values.dtype.kind in "uif" else []


class Variable:
    """An array whose slices are the values that its attributes say it stands for, masked where there is none.

    `chunks` decode together. `check` raises if the array cannot be read, which matters once it is chosen.
    Without a `placement`, that is taken from its coordinates.
    """

    def __init__(
        self,
        name: str,
        array: Array,
        chunks: Sequence[int],
        attrs: Mapping[str, object] | None = None,
        dimensions: Sequence[str] = (),
        check: Callable[[], None] = lambda: None,
        placement: Placement | None = None,
    ) -> None:
        self.name, self.attrs, self.dimensions, self.placement = name, attrs or {}, dimensions, placement
        self.shape, self.chunks, self.check = tuple(array.shape), tuple(chunks), functools.cache(check)
        self._array, self._stored = array, np.dtype(array.dtype)
        attrs = self.attrs if self._stored.kind in "uif" else {}
        marks = [n for key in ("nodata", "_FillValue", "missing_value") for n in _numbers(attrs.get(key))]
        self._marks = [mark for mark in dict.fromkeys(marks) if math.isfinite(mark)]
        both = _numbers(attrs.get("valid_range"))
        self._lows = _numbers(attrs.get("valid_min")) or both[:1]
        self._highs = _numbers(attrs.get("valid_max")) or both[1:2]
        self._scale = float([*_numbers(attrs.get("scale_factor")), 1][0])
        self._offset = float([*_numbers(attrs.get("add_offset")), 0][0])
        self.is_packed = (self._scale, self._offset) != (1, 0)
        self.may_have_holes = bool(self._marks or self._lows or self._highs)
        if self.is_packed or self.may_have_holes:
            importlib.import_module("xarray")  # Now, so that the memory plan counts it.

        sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        is_resigned = sign and self._stored.kind in "ui"
        self._packed = np.dtype(f"{sign}{self._stored.itemsize}") if is_resigned else self._stored
        unpacked = unpacked_type(self._packed, self._scale, self._offset)
        self.dtype = unpacked if self.is_packed else self._packed

    def __getitem__(self, key: slice | tuple[slice, ...]) -> np.ndarray:
        self.check()
        given = (*(key if isinstance(key, tuple) else [key]), *[slice(None)] * len(self.shape))
        whole = tuple(slice(*part.indices(size)[:2]) for part, size in zip(given, self.shape, strict=False))
        packed = np.asarray(self._array[whole])
        if self._packed != self._stored:
            packed = packed.astype(self._packed)
        if not self.is_packed and not self.may_have_holes:
            return packed
        decoded = self._decode(packed)
        holes = np.isnan(decoded) & ~np.isnan(packed)
        with np.errstate(over="ignore"):
            # xarray does not apply the valid range (pydata/xarray#8359). As floats it is meant unpacked.
            for limits, is_outside in ((self._lows, np.less), (self._highs, np.greater)):
                if limits and self._packed.kind != "f" and isinstance(limits[0], float):
                    holes |= is_outside(decoded, limits[0])
                elif limits:
                    holes |= is_outside(packed, self._as_packed(limits)[0])
            return with_holes(decoded.astype(self.dtype, copy=False) if self.is_packed else packed, holes)

    def _as_packed(self, numbers: list[float]) -> np.ndarray:
        """Attributes may be more precise than the floats, or have the type that `_Unsigned` overrides."""
        is_cast = self._packed.kind == "f" or self._packed != self._stored
        with np.errstate(over="ignore"):
            return np.array(numbers).astype(self._packed) if is_cast else np.array(numbers)

    def _decode(self, packed: np.ndarray) -> np.ndarray:
        import xarray  # Slow to load, and most arrays need no decoding.

        marks = self._as_packed(self._marks)
        if len(marks) > 1:  # xarray would warn of them at each read.
            packed = np.where(np.isin(packed, marks), marks[0], packed)
        attrs: dict[str, object] = {"missing_value": marks[0]} if len(marks) else {}
        if self.is_packed:
            attrs |= {"scale_factor": self._scale, "add_offset": self._offset}
        dataset = xarray.Dataset({"distfrag": ("value", packed.ravel(), attrs)})
        return xarray.decode_cf(dataset)["distfrag"].to_numpy().reshape(packed.shape)


class Arrays(NamedTuple):
    """The arrays of a file or a group, by their paths in it. A file's only array has the path ""."""

    format: str
    variables: Mapping[str, Variable]
    attrs: Mapping[str, object] = {}
    notes: Sequence[str] = ()


def add_images(reader: StackReader, arrays: Arrays, axes: str | None, part: str = "") -> None:
    """Add the array that `part` names, or else the images in that group."""
    variables = arrays.variables
    within = [each for name, each in variables.items() if name.startswith(part and f"{part}/")]
    if part and not within and part not in variables:
        raise no_such_array(part, list(variables))
    reader.notes += () if part else arrays.notes
    for image in [variables[part]] if part in variables else _pick(within, axes, reader.notes, arrays.attrs):
        group = image.name[: image.name.rfind("/") + 1]  # Its coordinates lie there, or else in the root.
        found = {name: variables.get(group + name) or variables.get(name) for name in companions(image)}
        beside = {name: each for name, each in found.items() if each}
        reader.stacks.append(_stack(arrays.format, image, axes, beside, reader.notes))


def _pick(
    variables: Sequence[Variable], axes: str | None, notes: list[str], group_attrs: Mapping[str, object]
) -> list[Variable]:
    """Tell the images from the coordinates, labels and tables that are saved beside them."""
    described = {
        word.rpartition("/")[2]
        for attrs in (group_attrs, *(each.attrs for each in variables))
        for key in _REFERENCES.split()
        for word in str(attrs.get(key, "")).split()
    }
    arrays = [
        each
        for each in variables
        if each.dtype.kind in "buif"
        and len(each.shape) >= 2
        and str(each.attrs.get("CLASS")) != "PALETTE"
        and each.name.rpartition("/")[2] not in described
        and str(each.attrs.get("standard_name", each.attrs.get("units"))) not in _PLACES
    ]
    arrays = [each for each in arrays if not any(map(is_side_picture, each.name.split("/")))] or arrays
    least = 3 if any(len(each.shape) >= 3 for each in arrays) else 2
    ranks = [len(axes)] if axes else range(least, 33)
    images = [each for each in arrays if len(each.shape) in ranks] or arrays
    if left_out := sorted({each.name for each in variables} - {each.name for each in images}):
        more = f" and {len(left_out) - 20:,} more" if len(left_out) > 20 else ""
        notes.append(f"arrays that were not taken for images were left out: {', '.join(left_out[:20])}{more}")
    if len(images) > 1:
        names = ", ".join(each.name for each in images[:5]) + (", ..." if len(images) > 5 else "")
        notes.append(f"several arrays were read as pages: {names} (FILE::NAME reads one)")
    return images


def _stack(
    format: str, variable: Variable, axes: str | None, beside: Mapping[str, Variable], notes: list[str]
) -> Stack:
    variable.check()
    shape, axes = variable.shape, axes or axis_letters(variable.dimensions, beside)
    if not axes:
        axes = guess_axes(shape)
        if axes != "YX" and (axes != "NYX" or shape[0] in (3, 4)):  # Those may be channels.
            notes.append(f"axes were taken to be {axes} (`axes` sets them)")
    if variable.is_packed:
        notes.append("values were unpacked by their scale and offset")
    if str(variable.attrs.get("IMAGE_SUBCLASS")) == "IMAGE_INDEXED":
        notes.append("the palette of an indexed image was not applied")
    stack = Stack(format, variable, axes, variable.chunks)
    is_rgb = stack.header.is_rgb and format != "OME-Zarr"
    # As Pillow, Matplotlib and scikit-image take it.
    alpha = 3 if is_rgb and axes[-1] == "C" and (shape[-1], variable.dtype) == (4, np.uint8) else None
    placement, masked = variable.placement or _place(variable, axes, beside, notes), variable.may_have_holes
    stack.header = stack.header._replace(is_rgb=is_rgb, alpha=alpha, masked=masked, placement=placement)
    return stack


def axis_letters(names: Sequence[str], beside: Mapping[str, Variable]) -> str | None:
    """Return a letter for each of these dimensions, if one is plainly Y and one X."""
    letters = "".join(_letter(name, beside.get(name)) for name in names)
    return letters if letters.count("Y") == letters.count("X") == 1 else None


def _words(dimension: str, coordinate: Variable | None) -> list[str]:
    attrs = coordinate.attrs if coordinate else {}
    return [str(attrs.get(key)).lower() for key in ("axis", "standard_name", "units")] + [dimension.lower()]


def _letter(dimension: str, coordinate: Variable | None) -> str:
    *stated, named = (_AXIS_LETTERS.get(word, "N") for word in _words(dimension, coordinate))
    return next((letter for letter in stated if letter in "YX"), named)


def companions(variable: Variable) -> list[str]:
    """Name the variables that may place this one. The last is its grid mapping."""
    mapping = str(variable.attrs.get("grid_mapping", "spatial_ref")).partition(":")[0]
    names = [*variable.dimensions, *str(variable.attrs.get("coordinates", "")).split()]
    return [*filter(None, names), mapping.strip() or "spatial_ref"]


def _place(variable: Variable, axes: str, beside: Mapping[str, Variable], notes: list[str]) -> Placement:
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


def _is_axis(coordinate: Variable) -> bool:
    is_bare_dimension = "not a netCDF variable" in str(coordinate.attrs.get("NAME"))
    is_numbers = coordinate.dtype.kind in "uif" and not is_bare_dimension
    return is_numbers and len(coordinate.shape) == 1 and coordinate.shape[0] > 1


def _edge_and_step(coordinate: Variable) -> tuple[float, float] | None:
    stored = np.ma.getdata(coordinate[:])
    values = stored.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    tolerance = 0.01 * abs(step) + 2 * np.spacing(np.abs(stored).max()) * (stored.dtype.kind == "f")
    is_regular = np.abs(values - values[0] - step * np.arange(len(values))).max() <= tolerance
    return (values[0] - step / 2, step) if is_regular else None


def _on_axes(rows: Variable, columns: Variable, stated: Mapping[str, object]) -> Placement:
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
