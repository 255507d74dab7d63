"""Asking GDAL, through rasterio, what a raster's values mean and where it lies.

GDAL is never given a path. For a meaning or a place it is shown a copy in memory of what describes an image:
a TIFF of one pixel with the image's GeoTIFF and GDAL tags, and its sidecars. A mask it reads through our own
open files. So URLs and members of archives need no route of their own, and no file can send GDAL to another
file or host: the driver is fixed, and GDAL never looks for overviews, which a file may keep anywhere.

rasterio is slow to load, and is imported only when a file has something to ask about.
"""

import functools
import io
import math
import sys
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import tifffile

from distfrag._data.files.access import Slice
from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.header import Finish, Header, as_pixels, is_value, unpacked_type, with_holes
from distfrag._data.files.formats.placement import Placement, on_grid

if TYPE_CHECKING:
    from rasterio.crs import CRS
    from rasterio.io import DatasetReader

Beside: TypeAlias = tuple[tuple[str, bytes], ...]  # The ending and the content of each sidecar.
Tags: TypeAlias = tuple[tuple[int, int, int, bytes, bool], ...]  # As tifffile's `extratags`.

MASK, DETAILS = ".msk", ".aux.xml"  # The endings of two sidecars.
NODATA_TAG = 42113
_VALUE_TAGS = (42112, NODATA_TAG)  # The first holds GDAL's other metadata.
_PLACE_TAGS = (33550, 33920, 33922, 34264, 34735, 34736, 34737, 50844)
TAGS = _PLACE_TAGS + _VALUE_TAGS
_PIXEL_SCALE, _TIE_POINT = 33550, 33922
_PLANE_AXES = ("projection_y_coordinate", "projection_x_coordinate")
_SPHERICAL_AXES = {
    "latitude_longitude": ("latitude", "longitude"),
    "rotated_latitude_longitude": ("grid_latitude", "grid_longitude"),
}
_warnings_turn = threading.Lock()


@contextmanager
def quietly() -> Iterator[None]:
    """rasterio warns of each raster without a place. All threads share the filters, so they take turns."""
    from rasterio.errors import NotGeoreferencedWarning

    with _warnings_turn, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


@contextmanager
def _opened(content: bytes, driver: str, beside: Beside = ()) -> Iterator["DatasetReader"]:
    import rasterio

    folder = uuid.uuid4().hex
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=False), ExitStack() as held:
        for ending, text in beside:
            name = ("image.tif" if ending == DETAILS else "image") + ending
            held.enter_context(rasterio.MemoryFile(text, folder, name))
        file = held.enter_context(rasterio.MemoryFile(content, folder, "image.tif"))
        with quietly():
            dataset = held.enter_context(file.open(driver))
        yield dataset


class Meaning(NamedTuple):
    """What stored values stand for. A tuple has an item for each band, or none if it says nothing."""

    nodata: tuple[float | None, ...] = ()
    is_joint: bool = False  # Whether only a pixel that has each band's nodata value is empty.
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()

    @property
    def differs_by_band(self) -> bool:
        return self.is_joint or any(len(set(each)) > 1 for each in (self.nodata, self.scales, self.offsets))

    def apply(self, header: Header, finish: Finish, notes: list[str]) -> tuple[Header, Finish]:
        """Change a stack's header, and the function that makes its pixels, to follow this meaning."""
        if not self.scales and (not self.nodata or (finish is as_pixels and not self.differs_by_band)):
            return header._replace(nodata=self.nodata[0] if self.nodata else header.nodata), finish
        is_joint, dtype = self.is_joint or header.needs_all_bands_empty, np.dtype(header.dtype)
        scales, offsets = (np.resize(each, header.channels) for each in (self.scales, self.offsets))
        if self.scales:
            notes.append("values were unpacked by their scale and offset")
            if header.alpha is not None:  # Among floats, opaque is 1.
                scales[header.alpha] = 1 if dtype.kind == "f" else 1 / np.iinfo(dtype).max
            dtype = np.result_type(*map(functools.partial(unpacked_type, dtype), scales, offsets))
            header = header.with_type(dtype)

        def finish_and_mask(stored: np.ndarray) -> np.ndarray:
            """Nodata is a stored value, such as an index into a palette, and not what that stands for."""
            pixels = finish(stored)
            if self.scales:
                with np.errstate(over="ignore"):
                    pixels = (pixels * scales + offsets).astype(dtype)
            holes = np.zeros(stored.shape, bool)
            for band in range(stored.shape[-1] if self.nodata else 0):
                if (mark := self.nodata[band % len(self.nodata)]) is not None:
                    holes[..., band] = is_value(stored[..., band], mark)
            is_by_band = holes.shape == pixels.shape and not is_joint
            if is_joint and header.alpha is not None and holes.shape == pixels.shape:
                holes[..., header.alpha] = True  # Only the colours decide.
            return with_holes(pixels, holes if is_by_band else holes.all(axis=-1, keepdims=True))

        return header._replace(masked=True), finish_and_mask


class Description(NamedTuple):
    """All that GDAL needs to know of an image."""

    n_bands: int = 1
    dtype: str = "uint8"
    tags: Tags = ()
    beside: Beside = ()

    def meaning(self) -> Meaning:
        """The tiles of one scene differ only in their places, so without those they share one answer."""
        tags = tuple(tag for tag in self.tags if tag[0] in _VALUE_TAGS)
        beside = tuple(each for each in self.beside if each[0] == DETAILS)
        return _meaning(self._replace(tags=tags, beside=beside)) if tags or beside else Meaning()

    def place(self) -> Placement:
        """The tiles of one scene share GDAL's answer for a tie point at the origin, which is then moved."""
        tags = {tag[0]: tag for tag in self.tags if tag[0] in _PLACE_TAGS}
        if not tags and not self.beside:
            return Placement()
        tie = tags.pop(_TIE_POINT, None)
        if not tie or tie[1:3] != (tifffile.DATATYPE.DOUBLE, 6) or _PIXEL_SCALE not in tags or self.beside:
            return _place(self)
        *pixel, x, y, _ = np.frombuffer(tie[3]).tolist()
        at_origin = (*tie[:3], np.array([*pixel, 0, 0, 0], float).tobytes(), True)
        place = _place(Description(tags=(*tags.values(), at_origin)))
        if not place.transform:
            return _place(self)
        a, b, c, d, e, f = place.transform
        return place._replace(transform=(a, b, c + x, d, e, f + y))

    def as_tiff(self) -> bytes:
        dtype = "float64" if self.dtype == "uint64" else self.dtype  # rasterio loses its largest value.
        file, pixel = io.BytesIO(), np.zeros((1, 1, self.n_bands), dtype)
        layout = "contig" if self.n_bands > 1 else None
        tifffile.imwrite(file, pixel, photometric="minisblack", planarconfig=layout, extratags=self.tags)
        return file.getvalue()


def find_place(content: bytes, driver: str, beside: Beside = ()) -> Placement:
    with _opened(content, driver, beside) as dataset:
        rpcs = tuple(dataset.tags(ns="RPC").items())
        if not dataset.transform.is_identity:
            return placed(dataset.transform[:6], dataset.crs)._replace(rpcs=rpcs)
        points, crs = dataset.gcps
        control_points = tuple((each.row, each.col, each.x, each.y, each.z) for each in points)
        return Placement(crs=crs.to_wkt() if crs else "", control_points=control_points, rpcs=rpcs)


@functools.lru_cache(maxsize=16)
def _place(description: Description) -> Placement:
    return find_place(description.as_tiff(), "GTiff", description.beside)


@functools.lru_cache(maxsize=16)
def _meaning(description: Description) -> Meaning:
    with _opened(description.as_tiff(), "GTiff", description.beside) as dataset:
        joint = [float(word) for word in dataset.tags().get("NODATA_VALUES", "").split()]
        is_joint = len(joint) == dataset.count
        marks = joint if is_joint else dataset.nodatavals
        nodata = tuple(mark if mark is not None and math.isfinite(mark) else None for mark in marks)
        meaning = Meaning() if set(nodata) == {None} else Meaning(nodata, is_joint)
        is_packed = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
        return meaning._replace(scales=dataset.scales, offsets=dataset.offsets) if is_packed else meaning


def tags_of(page: tifffile.TiffPage) -> Tags:
    """Return those of a page's tags that GDAL reads a meaning or a place from."""
    found = []
    for tag in filter(None, map(page.tags.get, TAGS)):
        content = tag.astuple()[3]
        if tag.dtype != tifffile.DATATYPE.ASCII:  # The file's byte order may not be that of its copy.
            stored = page.parent.byteorder + tifffile.TIFF.DATA_FORMATS[tag.dtype][-1]
            content = np.frombuffer(content, stored).astype(stored[1]).tobytes()
        found.append((tag.code, int(tag.dtype), tag.count, content, True))
    return tuple(found)


def placed(transform: tuple[float, ...], crs: "CRS | None") -> Placement:
    if not crs:
        return on_grid(transform, None)
    name, factor = crs.units_factor
    unit = "meter" if crs.is_projected and factor == 1 else name.split()[-1]
    return on_grid(transform, unit, sys.intern(crs.to_wkt()))  # Many files then share one copy of the text.


class _Shown(Slice):
    """A file as GDAL reads it. An exception cannot pass through GDAL, so it waits for `check`."""

    head = b""  # Shown in place of the file's first bytes.

    def read(self, count: int = -1) -> bytes:
        head, data = self.head[self.tell() :], b""
        with suppress(OSError):
            data = super().read(count)
        return head[: len(data)] + data[len(head) :] if head else data


class Mask(NamedTuple):
    """The mask that GDAL finds in an image's file, or in the .msk file beside it."""

    driver: str
    files: Mapping[str, IO[bytes]]  # By the endings of their names. The image's own has none.
    head: bytes = b""

    def apply(self, pixels: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """Mask the pixels of this region."""
        import rasterio

        held = ExitStack()

        def show(name: str, mode: str = "rb") -> _Shown:
            if not (file := self.files.get(name.removeprefix("image"))):
                raise FileNotFoundError(name)
            shown = _Shown(file)
            shown.head = self.head
            held.callback(shown.check)
            return shown

        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True), held:
            with quietly():
                dataset = held.enter_context(rasterio.open("image", driver=self.driver, opener=show))
            if dataset.tags(ns="OVERVIEWS"):  # GDAL would open them in its search for a mask.
                raise unsupported("it has a mask, and overviews elsewhere", "copy it with gdal_translate")
            flags = {flag.name for flag in dataset.mask_flag_enums[0]}
            if flags - {"per_dataset"}:
                raise damaged("GDAL cannot read its mask")
            window = rasterio.windows.Window.from_slices(rows, columns)
            valid = dataset.read_masks([1] if flags else None, window=window)
        return with_holes(pixels, np.moveaxis(valid, 0, -1) == 0)


def grid_mapping_crs(parameters: Mapping[str, object]) -> "CRS | None":
    """Return the coordinate system that the attributes of a CF grid mapping define, by names and numbers."""
    from scipy.io import netcdf_file

    if "grid_north_pole_latitude" in parameters and "semi_major_axis" not in parameters:
        parameters = {"earth_radius": 6_371_229, **parameters}  # GDAL has no default for a rotated pole.
    file = io.BytesIO()
    with netcdf_file(file, "w") as copy:
        mapping = copy.createVariable("mapping", "i", ())
        for name, value in parameters.items():
            setattr(mapping, name, value if isinstance(value, str) else np.array(value, float))
        names = _SPHERICAL_AXES.get(str(parameters["grid_mapping_name"]), _PLANE_AXES)
        for axis, name in zip("yx", names, strict=True):
            copy.createDimension(axis, 2)
            coordinate = copy.createVariable(axis, "d", (axis,))
            coordinate[:], coordinate.standard_name = (0, 1), name
        copy.createVariable("image", "b", ("y", "x")).grid_mapping = "mapping"
        copy.flush()
        with _opened(file.getvalue(), "netCDF") as dataset:
            return dataset.crs
