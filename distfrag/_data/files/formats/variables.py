"""Named arrays with attributes, as Zarr, HDF5 and NetCDF hold them, read by the CF conventions.

See https://cfconventions.org, sections 2.5.1 (missing data), 4 and 5 (coordinates) and 8.1 (packing).
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distfrag._data.files.failures import needs_option
from distfrag._data.files.formats.header import as_pixels, is_side_picture, is_value, pixel_type
from distfrag._data.files.formats.placement import Placement, on_grid
from distfrag._data.files.formats.stack import Stack, StackReader, check_axes, guess_axes

_AXIS_LETTERS = {
    **dict.fromkeys(("y", "row", "height", "lat", "latitude", "rlat", "south_north"), "Y"),
    **dict.fromkeys(("x", "col", "column", "width", "lon", "longitude", "rlon", "west_east"), "X"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands", "rgb"), "C"),
    **dict.fromkeys(("projection_y_coordinate", "grid_latitude", "degrees_north"), "Y"),
    **dict.fromkeys(("projection_x_coordinate", "grid_longitude", "degrees_east"), "X"),
}
# The attributes by which a variable names those that describe it.
_REFERENCES = (
    "coordinates",
    "bounds",
    "climatology",
    "cell_measures",
    "formula_terms",
    "ancillary_variables",
)
_PLACES = ("latitude", "longitude", "degrees_north", "degrees_east")


@dataclass
class Variable:
    """`array` needs a shape, a dtype and indexing by slices. `chunks` decode together."""

    name: str
    array: Any
    chunks: Sequence[int]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dimensions: Sequence[str] = ()


def axis_letters(names: Sequence[object]) -> str | None:
    letters = "".join(_AXIS_LETTERS.get(str(name).lower(), "N") for name in names)
    return letters if letters.count("Y") == letters.count("X") == 1 else None


def pick_images(
    variables: Sequence[Variable], axes: str | None, notes: list[str], group_attrs: Mapping[str, Any]
) -> list[Variable]:
    """Tell the images from the coordinates, labels and tables that are saved beside them."""
    described = {
        word.rpartition("/")[2]
        for attrs in (group_attrs, *(each.attrs for each in variables))
        for key in _REFERENCES
        for word in str(attrs.get(key, "")).split()
    }
    arrays = [
        each
        for each in variables
        if np.dtype(each.array.dtype).kind in "buif"
        and len(each.array.shape) >= 2
        and each.name.rpartition("/")[2] not in described
        and str(each.attrs.get("standard_name", each.attrs.get("units"))) not in _PLACES
    ]
    arrays = [each for each in arrays if not _is_side_array(each.name)] or arrays
    least = 3 if any(len(each.array.shape) >= 3 for each in arrays) else 2
    ranks = [len(axes)] if axes else range(least, 33)
    images = [each for each in arrays if len(each.array.shape) in ranks] or arrays
    if left_out := sorted({each.name for each in variables} - {each.name for each in images}):
        more = f" and {len(left_out) - 20:,} more" if len(left_out) > 20 else ""
        notes.append(f"arrays that were not taken for images were left out: {', '.join(left_out[:20])}{more}")
    if len(images) > 1:
        names = ", ".join(each.name for each in images[:5]) + (", ..." if len(images) > 5 else "")
        notes.append(f"several arrays were read as pages: {names} (FILE::NAME reads one)")
    return images


def _is_side_array(name: str) -> bool:
    return any(map(is_side_picture, name.split("/")))


def no_such_array(name: str, names: Sequence[str]) -> Exception:
    return needs_option(f"it has no array {name}", f"name one of {', '.join(names[:20])}")


def add_variable(
    reader: StackReader,
    format: str,
    variable: Variable,
    axes: str | None,
    beside: Mapping[str, Variable] | None = None,
    **fields: Any,
) -> None:
    """Add an array as a stack, with these fields of its header. `beside` may hold its coordinates."""
    shape, beside = variable.array.shape, beside or {}
    meaning = _Meaning(variable)
    named = axis_letters([_role(name, beside.get(name)) for name in variable.dimensions])
    if axes:
        check_axes(axes, shape)
    else:
        axes = named or guess_axes(shape)
        is_plain = axes == "YX" or (axes == "NYX" and shape[0] not in (3, 4))  # Those may be channels.
        if not named and not is_plain:
            reader.notes.append(f"axes were taken to be {axes} (`axes` sets them)")
    stack = Stack(variable.array, axes, variable.chunks)
    header = stack.header(format, is_rgb=stack.channels in (3, 4) and format != "OME-Zarr")._replace(
        dtype=meaning.dtype.name,
        bits=8 * meaning.dtype.itemsize,
        nodata=meaning.nodata,
        placement=_place(variable, axes, beside, reader.notes),
    )
    if meaning.is_packed:
        reader.notes.append("values were unpacked by their scale_factor and add_offset")
    reader.add(stack, header._replace(**fields), meaning.decode)


def _role(dimension: str, coordinate: Variable | None) -> str:
    """Return the word that says most plainly which axis a dimension is."""
    attrs = coordinate.attrs if coordinate else {}
    words = (str(attrs.get(key)).lower() for key in ("axis", "standard_name", "units"))
    return next((word for word in words if _AXIS_LETTERS.get(word) in ("Y", "X")), dimension)


def _place(variable: Variable, axes: str, beside: Mapping[str, Variable], notes: list[str]) -> Placement:
    names = [variable.dimensions[axes.index(axis)] for axis in "YX"] if variable.dimensions else []
    coordinates = [beside[name] for name in names if name in beside and len(beside[name].array.shape) == 1]
    if len(coordinates) < 2 or any(np.dtype(each.array.dtype).kind not in "uif" for each in coordinates):
        return Placement()
    ys, xs = (_Meaning(each).decode(np.asarray(each.array[:])).astype(float) for each in coordinates)
    if min(len(ys), len(xs)) < 2:
        return Placement()
    down, across = (float(values[-1] - values[0]) / (len(values) - 1) for values in (ys, xs))
    if down > 0 and re.search("lat|north|projection", _role(names[0], coordinates[0]).lower()):
        notes.append("rows run from south to north, and were kept so")
    if not np.allclose(np.diff(ys), down, 0.01, 0) or not np.allclose(np.diff(xs), across, 0.01, 0):
        return Placement()
    mapping = beside.get(str(variable.attrs.get("grid_mapping")))
    wkt = str(mapping.attrs.get("crs_wkt", mapping.attrs.get("spatial_ref", "?"))) if mapping else ""
    top, left = float(ys[0]) - down / 2, float(xs[0]) - across / 2
    return on_grid(top, left, down, across, coordinates[0].attrs.get("units"), wkt)


def _numbers(value: object) -> list[Any]:
    values = np.ravel(np.asarray(value))
    return values.tolist() if values.dtype.kind in "uif" else []


class _Meaning:
    """Which stored values are missing, and what the others stand for."""

    def __init__(self, variable: Variable) -> None:
        attrs, self._stored = variable.attrs, pixel_type(np.dtype(variable.array.dtype))
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        self._declared = self._stored
        if kind and self._stored.kind in "ui":
            self._stored = np.dtype(f"{kind}{self._stored.itemsize}")
        marks = (
            mark for key in ("nodata", "_FillValue", "missing_value") for mark in _numbers(attrs.get(key))
        )
        self._missing = [self._as_stored(mark) for mark in marks if math.isfinite(mark)]
        self._scale = float((_numbers(attrs.get("scale_factor")) or [1])[0])
        self._offset = float((_numbers(attrs.get("add_offset")) or [0])[0])
        self.is_packed = (self._scale, self._offset) != (1, 0)
        self._read_range(attrs)

        self.dtype = self._unpacked_type() if self.is_packed else self._stored
        self.nodata: float | None = None
        if not self.is_packed:
            self.nodata = self._missing[0] if self._missing else self._value_out_of_range()

    def _as_stored(self, number: Any) -> Any:
        """An attribute has the declared type, even where `_Unsigned` changes that of the values."""
        if self._stored == self._declared:
            return number
        return np.array(int(number)).astype(self._stored).item()

    def _read_range(self, attrs: Mapping[str, Any]) -> None:
        both = _numbers(attrs.get("valid_range"))
        lows, highs = (
            _numbers(attrs.get("valid_min")) or both[:1],
            _numbers(attrs.get("valid_max")) or both[1:2],
        )
        # Some writers give the range of packed integers in unpacked units, and then as floats.
        self._limits_unpacked = self._stored.kind != "f" and any(isinstance(n, float) for n in lows + highs)
        self._low = self._as_stored(lows[0]) if lows else -math.inf
        self._high = self._as_stored(highs[0]) if highs else math.inf

    def _value_out_of_range(self) -> int | None:
        if self._stored.kind == "f":
            return None
        limits = np.iinfo(self._stored)
        return limits.min if limits.min < self._low else limits.max if limits.max > self._high else None

    def _unpacked_type(self) -> np.dtype:
        """Return float32 if it keeps neighbouring stored values well apart."""
        if self._stored.kind == "f":
            return self._stored
        is_enough = self._stored.itemsize <= 2 and abs(self._offset) < 2**21 * abs(self._scale)
        return np.dtype(np.float32 if is_enough else np.float64)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return pixels in which every missing value is NaN or `nodata`."""
        stored = as_pixels(values).view(self._stored)
        pixels = stored * np.float64(self._scale) + self._offset if self.is_packed else stored
        tests = [is_value(stored, mark) for mark in self._missing if mark != self.nodata]
        with np.errstate(over="ignore"):
            if (self._low, self._high) != (-math.inf, math.inf):
                judged = pixels if self._limits_unpacked else stored
                tests += [judged < self._low, judged > self._high]
        if tests and (holes := np.logical_or.reduce(tests)).any():
            pixels = np.where(holes, np.nan if self.dtype.kind == "f" else self.nodata, pixels)  # type: ignore[arg-type]
        return pixels.astype(self.dtype, copy=False)
