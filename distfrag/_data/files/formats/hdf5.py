"""HDF5 and NetCDF-4, read by chunk through h5py."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from distfrag._data.files.failures import damaged, not_an_image, unsupported
from distfrag._data.files.formats.stack import StackReader
from distfrag._data.files.formats.variables import Variable, add_variable, no_such_array, pick_images

# What NetCDF fills unwritten values with, in a variable that declares no `_FillValue`.
# That of uint16 is left out, since it is also the value of a saturated pixel.
_NETCDF_FILLS = {"i2": -32767, "i4": -2147483647, "u4": 2**32 - 1} | dict.fromkeys(
    ("f4", "f8"), 15 * 2.0**119
)
_INTERLACES = {"INTERLACE_PIXEL": ("y", "x", "c"), "INTERLACE_PLANE": ("c", "y", "x")}
_ROW_VALUES = 4096


@contextmanager
def open_hdf5(file: str | IO[bytes], axes: str | None, part: str = "") -> Iterator[StackReader]:
    """Given by its path, a file is read faster and can find the files that its virtual arrays lie in."""
    import h5py

    if importlib.util.find_spec("hdf5plugin"):
        importlib.import_module("hdf5plugin")  # It adds Blosc, Zstandard and other filters to h5py.
    with h5py.File(file, "r", locking=False) as root:
        if "keras_version" in root.attrs or {"layers", "vars"} <= root.keys():
            raise not_an_image("it holds the weights of a model")
        reader = StackReader()
        if part and part not in root:
            raise no_such_array(part, [name for name, _ in _datasets(root, set(), [])])
        variables = {name: _variable(name, each) for name, each in _datasets(root, set(), reader.notes)}
        if part and isinstance(root[part], h5py.Dataset):
            reader.notes.clear()
            images = [variables.get(part) or _variable(part, root[part])]
        else:
            within = [each for name, each in variables.items() if name.startswith(part and f"{part}/")]
            within = [each for each in within if each.attrs.get("CLASS") != "PALETTE"]
            images = pick_images(within, axes, reader.notes, _attributes(root))
        format = "NetCDF" if "_NCProperties" in root.attrs else "HDF5"
        for image in images:
            _check_readable(image.array, has_path=isinstance(file, str))
            if image.attrs.get("IMAGE_SUBCLASS") == "IMAGE_INDEXED":
                reader.notes.append("the palette of an indexed image was not applied")
            add_variable(reader, format, image, axes, _beside(image, variables))
        yield reader


def _datasets(group: Any, seen: set[Any], notes: list[str]) -> Iterator[tuple[str, Any]]:
    """Give each array once, in the order of the names."""
    import h5py

    for name in sorted(group):
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            notes.append("links to other files were not followed (FILE::NAME follows one)")
        elif isinstance(link, h5py.HardLink) and (node := group[name]) not in seen:
            seen.add(node)
            if isinstance(node, h5py.Group):
                yield from ((f"{name}/{inner}", each) for inner, each in _datasets(node, seen, notes))
            elif isinstance(node, h5py.Dataset) and node.shape is not None:
                yield name, node


def _attributes(node: Any) -> dict[str, Any]:
    attrs = {}
    for key in node.attrs:
        if node.attrs.get_id(key).dtype.kind in "uifSO" and key != "DIMENSION_LIST":
            value = node.attrs[key]
            value = value.item() if getattr(value, "shape", None) == (1,) else value
            attrs[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attrs


def _variable(name: str, dataset: Any) -> Variable:
    attrs = _attributes(dataset)
    if "DIMENSION_LIST" in dataset.attrs and "_FillValue" not in attrs:
        default = _NETCDF_FILLS.get(dataset.dtype.str[1:])
        if default and dataset.fillvalue == np.array(default, dataset.dtype):
            attrs["_FillValue"] = default
    rows = [
        min(size, _ROW_VALUES) if axis == dataset.ndim - 1 else 1 for axis, size in enumerate(dataset.shape)
    ]
    return Variable(name, dataset, dataset.chunks or rows, attrs, _dimensions(dataset, attrs))


def _dimensions(dataset: Any, attrs: dict[str, Any]) -> list[str]:
    if dataset.ndim < 2:
        return []
    if "axistags" in attrs:  # As ilastik and VIGRA name them.
        names = [axis["key"] for axis in json.loads(attrs["axistags"])["axes"]]
    elif attrs.get("INTERLACE_MODE") in _INTERLACES:
        names = list(_INTERLACES[attrs["INTERLACE_MODE"]])
    else:
        names = [axis.label or (os.path.basename(axis[0].name) if len(axis) else "") for axis in dataset.dims]
    return names if len(names) == dataset.ndim else []


def _beside(image: Variable, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Return its coordinates and grid mapping, from its own group or else the root."""
    group = image.name[: image.name.rfind("/") + 1]
    names = [*image.dimensions, str(image.attrs.get("grid_mapping"))]
    found = {name: variables.get(group + name) or variables.get(name) for name in names}
    return {name: each for name, each in found.items() if each}


def _check_readable(dataset: Any, *, has_path: bool) -> None:
    import h5py

    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            title = name.decode(errors="replace").partition(";")[0] or code
            raise unsupported(f"it is compressed with {title}, which h5py lacks", "install hdf5plugin")
    if dataset.is_virtual:  # HDF5 gives the fill value for a source that it cannot find.
        for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            if not has_path:
                raise unsupported(
                    "its array lies in other files", "copy them all to a disk, or name those files"
                )
            if not os.path.exists(os.path.join(os.path.dirname(dataset.file.filename), name)):
                raise damaged(f"its array lies partly in {name}, which is not there")
