"""HDF5 and NetCDF-4, read by chunk through h5py."""

import functools
import importlib.util
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import IO, TYPE_CHECKING

import numpy as np

from distfrag._data.files.failures import Failure, UnreadableError, damaged, not_an_image, unsupported
from distfrag._data.files.formats.variables import Arrays, Variable, row_chunks
from distfrag._data.files.names import natural_key

if TYPE_CHECKING:
    import h5py

# What NetCDF fills unwritten values with, in a variable that declares no `_FillValue`.
# That of uint16 is left out, since it is also the value of a saturated pixel.
_NETCDF_FILLS = {"i2": -32767, "i4": -2147483647, "u4": 2**32 - 1, "f4": 15 * 2.0**119, "f8": 15 * 2.0**119}
_INTERLACES = {"INTERLACE_PIXEL": ("y", "x", "c"), "INTERLACE_PLANE": ("c", "y", "x")}


def _open(file: str | IO[bytes]) -> "h5py.File":
    """Given by its path, a file is read faster and can find the files that its virtual arrays lie in.

    HDF5 shares a file that this process has open only on the terms that it was first opened on. Another
    process may hold its lock, and some file systems have none.
    """
    import h5py

    if importlib.util.find_spec("hdf5plugin"):
        importlib.import_module("hdf5plugin")  # It adds Blosc, Zstandard and other filters to h5py.
    for swmr, locking in itertools.product((False, True), (None, False, True)):
        try:
            return h5py.File(file, "r", locking=locking, swmr=swmr)
        except OSError as error:
            if not re.search("lock|SWMR|already open", str(error).replace("block", "")):
                raise
    cure = "close it there, or if that program died, run h5clear -s on it"
    raise UnreadableError(Failure("no_access", "another program is writing it", cure)) from None


@contextmanager
def open_hdf5(file: str | IO[bytes], named: Sequence[str]) -> Iterator[Arrays]:
    """Give every array of a file. One behind a link is there only if it is `named`."""
    import h5py

    with _open(file) as root:
        if not named and ("keras_version" in root.attrs or {"layers", "vars"} <= root.keys()):
            raise not_an_image("it holds the weights of a model")
        links: dict[str, object] = {}
        root.visititems_links(links.__setitem__)
        is_linked = any(isinstance(link, h5py.ExternalLink) for link in links.values())
        notes = ["links to other files were not followed (FILE::NAME follows one)"] if is_linked else []
        nodes: dict[str, h5py.HLObject] = {}
        root.visititems(nodes.__setitem__)  # Each once, whatever links lead to it.
        datasets = {
            name: nodes[name]
            for name in sorted(nodes, key=lambda name: list(map(natural_key, name.split("/"))))
            if isinstance(nodes[name], h5py.Dataset) and nodes[name].shape is not None
        }
        datasets |= {name: root[name] for name in named if isinstance(root.get(name), h5py.Dataset)}
        variables = {name: _variable(name, each, isinstance(file, str)) for name, each in datasets.items()}
        format = "NetCDF" if "_NCProperties" in root.attrs else "HDF5"
        yield Arrays(format, variables, _attributes(root), notes)


def _attributes(node: "h5py.HLObject") -> dict[str, object]:
    attrs = {}
    for key in node.attrs:
        if node.attrs.get_id(key).dtype.kind in "uifSO" and key != "DIMENSION_LIST":
            value = node.attrs[key]
            value = value.item() if getattr(value, "shape", None) == (1,) else value
            attrs[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attrs


def _variable(name: str, dataset: "h5py.Dataset", has_path: bool) -> Variable:
    attrs = _attributes(dataset)
    if "DIMENSION_LIST" in dataset.attrs and "_FillValue" not in attrs:
        default = _NETCDF_FILLS.get(dataset.dtype.str[1:])
        if default and dataset.fillvalue == np.array(default, dataset.dtype):
            attrs["_FillValue"] = default
    check = functools.partial(_check_readable, dataset, has_path=has_path)
    chunks = dataset.chunks or row_chunks(dataset.shape)
    return Variable(name, dataset, chunks, attrs, _dimensions(dataset, attrs), check)


def _dimensions(dataset: "h5py.Dataset", attrs: Mapping[str, object]) -> list[str]:
    if dataset.ndim < 2:
        return []
    if "axistags" in attrs:  # As ilastik and VIGRA name them.
        names = [axis["key"] for axis in json.loads(str(attrs["axistags"]))["axes"]]
    elif str(attrs.get("INTERLACE_MODE")) in _INTERLACES:
        names = list(_INTERLACES[str(attrs["INTERLACE_MODE"])])
    else:
        names = [axis.label or (os.path.basename(axis[0].name) if len(axis) else "") for axis in dataset.dims]
    return names if len(names) == dataset.ndim else []


def _check_readable(dataset: "h5py.Dataset", *, has_path: bool) -> None:
    import h5py

    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        number, _, _, name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(number):
            title = name.decode(errors="replace").partition(";")[0] or number
            raise unsupported(f"it is compressed with {title}, which h5py lacks", "install hdf5plugin")
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    places = {(source.file_name, source.dset_name) for source in sources}
    if not has_path and (dataset.external or any(name != "." for name, _ in places)):
        raise unsupported("its array lies in other files", "copy them all to a disk, or name those files")
    for name, inner in sorted(places):  # HDF5 gives the fill value for a source that it cannot open.
        with nullcontext(dataset.file) if name == "." else _open_source(dataset.file, name) as source:
            if inner not in source:
                raise damaged(f"its array lies partly in {name}::{inner}, which is not there")
            _check_readable(source[inner], has_path=has_path)


def _open_source(file: "h5py.File", name: str) -> "h5py.File":
    """Open a file as HDF5 will: on the same terms, and beside the first if it has left its full path."""
    import h5py

    paths = (os.path.join(os.path.dirname(file.filename), each) for each in (name, os.path.basename(name)))
    if not (path := next(filter(os.path.exists, paths), None)):
        raise damaged(f"its array lies partly in {name}, which is not there")
    try:
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, file.id.get_access_plist()))
    except OSError:
        raise damaged(f"its array lies partly in {name}, which is damaged or in use") from None
