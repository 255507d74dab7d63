"""`export maps`: a raster for each source image, on its grid."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distfrag._data.exports.map_files import (
    BAND_ROWS,
    GDAL_CACHE_BYTES,
    Raster,
    keeps_place,
    write_ome_zarr,
    write_png,
    write_tiff,
)
from distfrag._data.exports.map_sources import Maps, find_maps, value_range
from distfrag._data.exports.patches import source_stems
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.placement import Placement
from distfrag._data.images.sources import Sources
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import import_bytes, plan_memory
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.parameters import one_of
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.folder_destination import Files, FolderDestination
from distfrag._runtime.stores.store import Store

_SUFFIXES = {"tiff": ".tif", "png": ".png", "ome-zarr": ".ome.zarr"}
_TASK_SIDE = 2048  # Small images that fill a square of this side are one task's.
_BAND_COPIES = 3
_MOST_PNG_LABELS = 2**16 - 1
_LEAST_FILE_BYTES = 4096


def _placement(text: str) -> Placement:
    fields = json.loads(text or "{}")
    if tags := fields.pop("geotiff", None):  # Earlier stores keep a place as GeoTIFF's own tags.
        return gdal.find_place(gdal.Description(tags=tags).as_tiff(), "GTiff")
    return Placement(**fields)


@dataclass(frozen=True)
class _Writer:
    files: Files
    format: str
    maps: Maps
    sources: Sources
    tiling: Tiling
    stems: list[str]
    low: float
    high: float

    def _name(self, file: int, page: int) -> str:
        return self.stems[file].format(page) + _SUFFIXES[self.format]

    def __call__(self, group: Block) -> int:
        """Write a group's maps, and count those whose place the format cannot hold."""
        images = np.arange(*self.tiling.group_starts[group.index : group.index + 2])
        names = list(map(self._name, *self.sources.origins(images)))
        missing, read = set(self.files.missing(group.index, names)), self.maps.reader()
        places = list(map(_placement, self.sources.placements(images)))
        for image, name, place in zip(images.tolist(), names, places, strict=True):
            if name in missing or (
                self.format == "ome-zarr" and not self.files.folder.has(f"{name}/.zgroup")
            ):
                self._write(name, self._raster(read, self.tiling.whole(image), place))
        return sum(not keeps_place(self.format, place) for place in places)

    def _raster(self, read: Callable[[Region], np.ndarray], whole: Region, placement: Placement) -> Raster:
        tops = range(0, whole.bottom, BAND_ROWS)
        bands = (read(replace(whole, top=top, bottom=min(top + BAND_ROWS, whole.bottom))) for top in tops)
        return Raster(self.maps.name, whole.image_shape, self.maps.dtype, placement, bands)

    def _write(self, name: str, raster: Raster) -> None:
        folder = self.files.folder
        if self.format == "ome-zarr":
            write_ome_zarr(folder, name, raster, None if raster.dtype.kind == "f" else int(self.high) + 1)
        elif self.format == "png":
            write_png(folder, name, raster, self.low, self.high)
        else:
            write_tiff(self.files, name, raster)


class MapsJob(Job):
    def __init__(
        self,
        stores: list[Store],
        output: Location,
        *,
        format: str | None,
        values: str | None,
        overwrite: bool,
    ) -> None:
        self._format = one_of("format", {None: "tiff", "tif": "tiff"}.get(format, format), _SUFFIXES)
        self._store, self._maps = find_maps(stores, values)
        self._sources = Sources(self._maps.tables)
        self._tiling = self._sources.tiling(_TASK_SIDE)
        work = {"input": self._store.fingerprint, "maps": self._maps.name, "format": self._format}
        self.destination = FolderDestination(output, work, overwrite=overwrite, reads=stores)

    def plan(self) -> Needs:
        heights, widths = self._tiling.stack_shapes.T
        band = int((np.minimum(heights, BAND_ROWS) * widths).max()) * self._maps.dtype.itemsize
        is_png = self._format == "png"
        writer_bytes = {
            "tiff": GDAL_CACHE_BYTES + import_bytes("rasterio"),
            "png": import_bytes("matplotlib"),
        }
        self._plan = plan_memory(
            "writing maps",
            driver_bytes=writer_bytes.get(self._format, 0),
            task_bytes=_BAND_COPIES * band
            + self._maps.task_bytes
            + is_png * 4 * int((heights * widths).max()),
            cure="use `format='tiff'`" if is_png else "",
        )
        n_images = self._tiling.n_images
        return Needs(bytes=_LEAST_FILE_BYTES * n_images, files=n_images)

    def work(self, output: Files) -> Summary:
        maps, is_real = self._maps, self._maps.dtype.kind == "f"
        maps.prepare()
        needs_range = self._format == "png" or (self._format == "ome-zarr" and not is_real)
        stated = self._store.summary.get("map_ranges", {}).get(maps.name)
        low, high = stated or value_range(maps) if needs_range else (0, 0)
        if self._format == "png" and not is_real and high >= _MOST_PNG_LABELS:
            raise InputError(f"PNG cannot hold labels up to {high:,.0f}; use `format='tiff'`")
        writer = _Writer(
            output, self._format, maps, self._sources, self._tiling, source_stems(maps.tables), low, high
        )
        groups = Source(self._tiling.n_groups, 1)
        unplaced = run_pass(groups, writer, operator.add, title="writing maps", plan=self._plan)
        note = f"{self._format} cannot hold the place of {unplaced:,} of the maps (`format='tiff'` does)"
        return {
            "n_files": self._tiling.n_images,
            "values": maps.name,
            "format": self._format,
            **({"range": [low, high]} if self._format == "png" and is_real else {}),
            **({"note": note} if unplaced else {}),
            "output": str(self.destination),
        }
