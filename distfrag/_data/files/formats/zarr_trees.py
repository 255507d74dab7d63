"""Zarr arrays and groups, as zarr, xarray and OME-Zarr lay them out."""

import base64
import contextlib
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr
from zarr.core.sync import sync

from distfrag._data.files.failures import needs_option, no_such_array, not_an_image
from distfrag._data.files.formats.placement import Placement, on_grid, sized
from distfrag._data.files.formats.stack import REDUCED_COPIES, SIDE_PICTURES, StackReader, is_side_picture
from distfrag._data.files.formats.variables import Arrays, Variable, add_images, axis_letters, companions
from distfrag._data.files.names import natural_key
from distfrag._runtime.remote import ZARR_MARKERS, child_names, is_url, zarr_store


def _open(path: str) -> zarr.Array | zarr.Group:
    root = zarr.open(zarr_store(path) if is_url(path) else path, mode="r")
    if "distfrag" in root.attrs:
        raise not_an_image("it is a distfrag store", "give it to kmeans or fragment as it is")
    return root


def _members(group: zarr.Group, path: str) -> dict[str, zarr.Array | zarr.Group]:
    """Return what a group of the store at `path` holds, as far as a server lets that be known."""
    if group.metadata.consolidated_metadata is not None:
        return dict(sorted(group.members(), key=lambda member: natural_key(member[0])))
    names = sorted(child_names(f"{path}/{group.path}".rstrip("/")) or _stated_members(group), key=natural_key)
    found = {name: group.get(name) for name in names if name not in ZARR_MARKERS and name[0] != "."}
    return {name: node for name, node in found.items() if node is not None}


def zarr_variables(path: str, named: Sequence[str]) -> dict[str, Variable]:
    """Return the arrays of a store and of the groups directly in it. Deeper ones must be `named`."""
    root = _open(path)
    if isinstance(root, zarr.Array):
        return {"": _variable(root)}
    nodes = _members(root, path)
    for name, group in list(nodes.items()):
        if isinstance(group, zarr.Group):
            nodes |= {f"{name}/{inner}": node for inner, node in _members(group, path).items()}
    nodes |= {name: root[name] for name in named if name and name in root}
    return {name: _variable(node) for name, node in nodes.items() if isinstance(node, zarr.Array)}


class ZarrReader(StackReader):
    def __init__(self, path: str, axes: str | None, part: str) -> None:
        super().__init__()
        self._path, self._axes, root = path.rstrip("/"), axes, _open(path)
        if not part:
            self._add(root)
        elif isinstance(root, zarr.Group) and part in root:
            self._add(root[part])
        else:
            raise no_such_array(part, list(_members(root, path)) if isinstance(root, zarr.Group) else [])

    def _add(self, node: zarr.Array | zarr.Group) -> None:
        if isinstance(node, zarr.Array):
            return add_images(self, Arrays("Zarr", {**self._beside(node), "": _variable(node)}), self._axes)
        if _multiscales(node):
            return self._add_ome_images(node)
        if not (members := _members(node, self._path)) and is_url(self._path):
            cure = "add the name of an array to the URL, or consolidate the group's metadata"
            raise needs_option("it is a Zarr group, and its server does not list what it holds", cure)
        variables = {name: _variable(each) for name, each in members.items() if isinstance(each, zarr.Array)}
        add_images(self, Arrays("Zarr", variables, node.attrs), self._axes)
        groups = {name: each for name, each in members.items() if isinstance(each, zarr.Group)}
        series = self._series_titles(node)
        for name, group in groups.items():  # Plates, wells and series.
            titles = [name, series.get(name, ""), *(str(image.get("name")) for image in _multiscales(group))]
            if len(members) > 1 and any(map(is_side_picture, titles)):
                self.notes.append(SIDE_PICTURES)
            elif not (series and name == "OME"):
                self._add(group)

    def _series_titles(self, group: zarr.Group) -> dict[str, str]:
        """bioformats2raw numbers the pictures of a slide, and may name them only in its OME-XML."""
        if "bioformats2raw.layout" not in _ome(group):
            return {}
        xml = sync((group.store_path / "OME/METADATA.ome.xml").get())
        images = ElementTree.fromstring(xml.to_bytes()).iterfind("{*}Image") if xml else ()
        return {str(number): image.get("Name", "") for number, image in enumerate(images)}

    def _beside(self, array: zarr.Array) -> dict[str, Variable]:
        """Return the coordinates of an array that was named alone, from the group that it lies in."""
        parent = f"{self._path}/{array.path}".rstrip("/").rpartition("/")[0]
        is_in_group = array.path or ".zarr" in parent or not is_url(parent)
        if is_in_group and (variable := _variable(array)).dimensions:
            with contextlib.suppress(FileNotFoundError):
                group = zarr.open_group(zarr_store(parent) if is_url(parent) else parent, mode="r")
                found = {name: group.get(name) for name in companions(variable) if name not in (".", "..")}
                return {name: _variable(each) for name, each in found.items() if isinstance(each, zarr.Array)}
        return {}

    def _add_ome_images(self, group: zarr.Group) -> None:
        notes, images = self.notes, _multiscales(group)
        wanted = [image for image in images if not is_side_picture(str(image.get("name")))] or images
        if len(wanted) < len(images):
            notes.append(SIDE_PICTURES)
        for image in wanted:
            array, axes = group[image["datasets"][0]["path"]], _ome_axes(image)
            assert isinstance(array, zarr.Array)
            names = ["c" if axis.get("type") == "channel" else axis["name"] for axis in axes][-array.ndim :]
            placement = _ome_placement(image, axes, notes)
            variable = Variable("", array, array.chunks, {}, names, placement=placement)
            add_images(self, Arrays("OME-Zarr", {"": variable}), self._axes)
            if len(image["datasets"]) > 1:
                notes.append(REDUCED_COPIES)
        if "labels" in group:
            notes.append("label images were left out")


def _ome(group: zarr.Group) -> Mapping[str, Any]:
    """Return OME-Zarr's metadata, which has a key of its own from version 0.5 on."""
    own = group.attrs.get("ome")
    return own if isinstance(own, Mapping) else group.attrs


def _multiscales(group: zarr.Group) -> list[dict[str, Any]]:
    images = _ome(group).get("multiscales") or []
    return images if isinstance(images, list) else [images]


def _stated_members(group: zarr.Group) -> set[str]:
    """Return the members that OME-Zarr's metadata names, for a server that gives no listing."""
    attrs = _ome(group)
    if "bioformats2raw.layout" in attrs and "plate" not in attrs:
        return set(itertools.takewhile(group.__contains__, map(str, itertools.count())))
    members = attrs.get("plate", {}).get("wells") or attrs.get("well", {}).get("images", ())
    return {each["path"] for each in members}


def _ome_axes(image: Mapping[str, Any]) -> list[dict[str, str]]:
    """From version 0.6 on, the axes are those of the coordinate system that the arrays are mapped to."""
    systems = {system["name"]: system["axes"] for system in image.get("coordinateSystems", ())}
    targets = [step.get("output") for step in image["datasets"][0].get("coordinateTransformations", ())]
    named = [systems.get(each["name"] if isinstance(each, Mapping) else each) for each in targets]
    axes = next(filter(None, [*named, *systems.values()]), image.get("axes", "tczyx"))
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes]


def _steps(transformations: Sequence[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    for step in transformations:
        yield from _steps(step["transformations"]) if step.get("type") == "sequence" else [step]


def _ome_placement(image: Mapping[str, Any], axes: list[dict[str, str]], notes: list[str]) -> Placement:
    letters = axis_letters([axis["name"] for axis in axes], {})
    chain = [each.get("coordinateTransformations", ()) for each in (image["datasets"][0], image)]
    steps = list(_steps([*chain[0], *chain[1]]))
    if not letters or not steps:
        return Placement()
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in steps:
        if len(step.get("scale", ())) == len(axes):
            scale, shift = scale * step["scale"], shift * step["scale"]
        elif len(step.get("translation", ())) == len(axes):
            shift = shift + step["translation"]
        elif (kind := step.get("type")) != "identity":
            notes.append(f"its transformation of type {kind} is not part of the place that was kept")
            break
    y, x = letters.index("Y"), letters.index("X")
    if not shift[[y, x]].any():
        return sized(scale[y], scale[x], axes[x].get("unit"))
    top, left = (shift - scale / 2)[[y, x]]  # OME-Zarr places the middle of a pixel.
    return on_grid((scale[x], 0, left, 0, scale[y], top), axes[x].get("unit"))


def _variable(array: zarr.Array) -> Variable:
    """xarray keeps `_FillValue` as the fill value in Zarr 2, and a float's as base 64 in Zarr 3."""
    attrs: dict[str, Any] = dict(array.attrs)
    dimensions = getattr(array.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS") or ()
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    for key in ("_FillValue", "missing_value", "nodata"):
        if isinstance(text := attrs.get(key), str):
            attrs[key] = _number_in(text)
    names = [str(name) for name in dimensions] if len(dimensions) == array.ndim else []
    return Variable(array.basename, array, array.chunks, attrs, names)


def _number_in(text: str) -> float | None:
    with contextlib.suppress(ValueError, struct.error):
        return struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)
    return None
