"""Zarr arrays and groups, as zarr, xarray and OME-Zarr lay them out."""

import base64
import contextlib
import itertools
import math
import struct
from typing import Any
from xml.etree import ElementTree

import zarr
from zarr.core.sync import sync

from distfrag._data.files.failures import needs_option, not_an_image
from distfrag._data.files.formats.header import SIDE_PICTURES, is_side_picture
from distfrag._data.files.formats.placement import Placement, sized
from distfrag._data.files.formats.stack import StackReader
from distfrag._data.files.formats.variables import (
    Variable,
    add_variable,
    axis_letters,
    no_such_array,
    pick_images,
)
from distfrag._runtime.remote import ZARR_MARKERS, child_names, is_url, zarr_store


def open_zarr(path: str, axes: str | None, part: str = "") -> StackReader:
    root = zarr.open(zarr_store(path) if is_url(path) else path, mode="r")
    if "distfrag" in root.attrs:
        raise not_an_image("it is a distfrag store", "give it to kmeans or fragment as it is")
    tree = _Tree(path, axes)
    if part and (not isinstance(root, zarr.Group) or part not in root):
        raise no_such_array(part, list(tree.members(root)) if isinstance(root, zarr.Group) else [])
    tree.add(root[part] if part else root)  # type: ignore[index]
    return tree.reader


class _Tree:
    def __init__(self, path: str, axes: str | None) -> None:
        self.reader = StackReader()
        self._path, self._axes = path, axes

    def add(self, node: Any) -> None:
        if isinstance(node, zarr.Array):
            return add_variable(self.reader, "Zarr", _variable(node), self._axes)
        if _multiscales(node):
            return self._add_ome_images(node)
        members = self.members(node)
        variables = {name: _variable(each) for name, each in members.items() if isinstance(each, zarr.Array)}
        for variable in pick_images(list(variables.values()), self._axes, self.reader.notes, node.attrs):
            add_variable(self.reader, "Zarr", variable, self._axes, variables)
        groups = {name: each for name, each in members.items() if name not in variables}
        series = self._series_titles(node)
        for name, group in groups.items():  # Plates, wells and series.
            titles = [name, series.get(name, ""), *(str(image.get("name")) for image in _multiscales(group))]
            if len(members) > 1 and any(map(is_side_picture, titles)):
                self.reader.notes.append(SIDE_PICTURES)
            elif not (series and name == "OME"):
                self.add(group)

    def _series_titles(self, group: Any) -> dict[str, str]:
        """bioformats2raw numbers the pictures of a slide, and may name them only in its OME-XML."""
        if "bioformats2raw.layout" not in group.attrs.get("ome", group.attrs):
            return {}
        xml = sync((group.store_path / "OME/METADATA.ome.xml").get())
        images = ElementTree.fromstring(xml.to_bytes()).iterfind("{*}Image") if xml else ()
        return {str(number): image.get("Name", "") for number, image in enumerate(images)}

    def members(self, group: Any) -> dict[str, Any]:
        if not is_url(self._path) or group.metadata.consolidated_metadata is not None:
            return dict(sorted(group.members(), key=lambda member: member[0]))
        names = child_names(f"{self._path}/{group.path}".rstrip("/")) or sorted(_stated_members(group))
        if not names:
            raise needs_option(
                "it is a Zarr group, and its server does not list what it holds",
                "add the name of an array to the URL, or consolidate the group's metadata",
            )
        found = {name: group.get(name) for name in names if name not in ZARR_MARKERS and name[0] != "."}
        return {name: node for name, node in found.items() if node is not None}

    def _add_ome_images(self, group: Any) -> None:
        notes, images = self.reader.notes, _multiscales(group)
        wanted = [image for image in images if not is_side_picture(str(image.get("name")))] or images
        if len(wanted) < len(images):
            notes.append(SIDE_PICTURES)
        for image in wanted:
            array = group[image["datasets"][0]["path"]]
            axes = [{"name": axis} if isinstance(axis, str) else axis for axis in image.get("axes", "tczyx")]
            names = ["c" if axis.get("type") == "channel" else axis["name"] for axis in axes][-array.ndim :]
            variable = Variable(array.basename, array, array.chunks, dimensions=names)
            add_variable(self.reader, "OME-Zarr", variable, self._axes, placement=_ome_placement(image, axes))
            if len(image["datasets"]) > 1:
                notes.append("reduced-resolution copies were left out")
        if "labels" in group:
            notes.append("label images were left out")


def _multiscales(group: Any) -> list[dict[str, Any]]:
    images = group.attrs.get("ome", group.attrs).get("multiscales") or []
    return images if isinstance(images, list) else [images]


def _stated_members(group: Any) -> set[str]:
    """Return the members that OME-Zarr's metadata names, for a server that gives no listing."""
    attrs = group.attrs.get("ome", group.attrs)
    if "bioformats2raw.layout" in attrs and "plate" not in attrs:
        return set(itertools.takewhile(group.__contains__, map(str, itertools.count())))
    return {
        each["path"]
        for each in attrs.get("plate", {}).get("wells") or attrs.get("well", {}).get("images", ())
    }


def _ome_placement(image: dict[str, Any], axes: list[dict[str, str]]) -> Placement:
    letters = axis_letters([axis["name"] for axis in axes])
    steps = [
        *image["datasets"][0].get("coordinateTransformations", ()),
        *image.get("coordinateTransformations", ()),
    ]
    scales = [step["scale"] for step in steps if len(step.get("scale", ())) == len(axes)]
    if not letters or not scales:
        return Placement()
    down, across = (math.prod(scale[letters.index(axis)] for scale in scales) for axis in "YX")
    return sized(down, across, axes[letters.index("X")].get("unit"))


def _variable(array: Any) -> Variable:
    """xarray keeps `_FillValue` as the fill value in Zarr 2, and a float's as base 64 in Zarr 3."""
    attrs = dict(array.attrs)
    dimensions = getattr(array.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS") or ()
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs:
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    for key in ("_FillValue", "missing_value", "nodata"):
        if isinstance(attrs.get(key), str):
            attrs[key] = _number_in(attrs[key])
    names = [str(name) for name in dimensions] if len(dimensions) == array.ndim else []
    return Variable(array.basename, array, array.chunks, attrs, names)


def _number_in(text: str) -> float | None:
    with contextlib.suppress(ValueError, struct.error):
        return struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)
    return None
