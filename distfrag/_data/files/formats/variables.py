"""Named arrays with attributes, as Zarr, HDF5 and NetCDF hold them. xarray decodes their values.

See https://cfconventions.org, sections 2.5.1 (missing data) and 8.1 (packing).
"""

import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distfrag._data.files.failures import needs_option
from distfrag._data.files.formats.coordinates import axis_letters, companions, place
from distfrag._data.files.formats.header import is_side_picture, unpacked_type, with_holes
from distfrag._data.files.formats.placement import Placement
from distfrag._data.files.formats.stack import Array, Stack, StackReader, check_axes, guess_axes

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
        self.dtype = (
            unpacked_type(self._packed, self._scale, self._offset) if self.is_packed else self._packed
        )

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


def add_images(reader: StackReader, arrays: Arrays, axes: str | None, part: str = "") -> StackReader:
    """Add the array that `part` names, or else the images in that group."""
    variables = arrays.variables
    within = [each for name, each in variables.items() if name.startswith(part and f"{part}/")]
    if part and not within and part not in variables:
        raise no_such_array(part, list(variables))
    reader.notes += () if part else arrays.notes
    images = (
        [variables[part]] if part in variables else _pick_images(within, axes, reader.notes, arrays.attrs)
    )
    for image in images:
        group = image.name[: image.name.rfind("/") + 1]  # Its coordinates lie there, or else in the root.
        found = {name: variables.get(group + name) or variables.get(name) for name in companions(image)}
        _add_image(reader, arrays.format, image, axes, {name: each for name, each in found.items() if each})
    return reader


def _pick_images(
    variables: Sequence[Variable], axes: str | None, notes: list[str], group_attrs: Mapping[str, object]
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
        if each.dtype.kind in "buif"
        and len(each.shape) >= 2
        and str(each.attrs.get("CLASS")) != "PALETTE"
        and each.name.rpartition("/")[2] not in described
        and str(each.attrs.get("standard_name", each.attrs.get("units"))) not in _PLACES
    ]
    arrays = [each for each in arrays if not _is_side_array(each.name)] or arrays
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


def _is_side_array(name: str) -> bool:
    return any(map(is_side_picture, name.split("/")))


def no_such_array(name: str, names: Sequence[str]) -> Exception:
    return needs_option(f"it has no array {name}", f"name one of {', '.join(names[:20])}")


def _add_image(
    reader: StackReader, format: str, variable: Variable, axes: str | None, beside: Mapping[str, Variable]
) -> None:
    variable.check()
    shape = variable.shape
    named = axis_letters(variable.dimensions, beside)
    if axes:
        check_axes(axes, shape)
    else:
        axes = named or guess_axes(shape)
        is_plain = axes == "YX" or (axes == "NYX" and shape[0] not in (3, 4))  # Those may be channels.
        if not named and not is_plain:
            reader.notes.append(f"axes were taken to be {axes} (`axes` sets them)")
    stack = Stack(variable, axes, variable.chunks)
    header = stack.header(format, is_rgb=stack.channels in (3, 4) and format != "OME-Zarr")
    if header.is_rgb and axes[-1] == "C" and (shape[-1], variable.dtype) == (4, np.uint8):
        header = header._replace(alpha=3)  # As Pillow, Matplotlib and scikit-image take it.
    if variable.is_packed:
        reader.notes.append("values were unpacked by their scale and offset")
    if str(variable.attrs.get("IMAGE_SUBCLASS")) == "IMAGE_INDEXED":
        reader.notes.append("the palette of an indexed image was not applied")
    placement = variable.placement or place(variable, axes, beside, reader.notes)
    reader.add(stack, header._replace(masked=variable.may_have_holes, placement=placement))
