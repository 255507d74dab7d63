"""`export maps`: a raster for each source image, on its grid."""

import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from distfrag._data.exports import map_files
from distfrag._data.exports.map_files import BAND_ROWS, Raster
from distfrag._data.exports.patch_maps import PatchMaps
from distfrag._data.exports.patches import LEAST_FILE_BYTES, source_stems
from distfrag._data.exports.vector_maps import VectorMaps
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.placement import Placement
from distfrag._data.images.collection import Tile
from distfrag._data.images.maps import tile_map
from distfrag._data.images.store import Sources, StoredMaps, file_tables, map_names
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import import_bytes, plan_memory
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.parameters import one_of
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Mapped, gather
from distfrag._runtime.stores.arrays import ChunkedArray
from distfrag._runtime.stores.folder_destination import Files, FolderDestination
from distfrag._runtime.stores.store import Store

_FORMATS = {
    "tiff": (".tif", map_files.write_tiff),
    "png": (".png", map_files.write_png),
    "ome-zarr": (".ome.zarr", map_files.write_ome_zarr),
}
_OF_PATCHES = ("labels", "distance")
_TASK_SIDE = 2048  # Small images that fill a square of this side are one task's.
_BAND_COPIES = 3
_MOST_PNG_LABELS = 2**16 - 1


class Maps(Protocol):
    """`task_bytes` is what reading needs beside the band itself. `tables` describe the maps as images."""

    name: str
    dtype: np.dtype
    task_bytes: int

    @property
    def tables(self) -> Mapping[str, ChunkedArray]: ...

    def prepare(self) -> None: ...

    def values(self) -> Source:
        """Return a source whose blocks hold every value but nodata."""

    def reader(self) -> Callable[[Region], np.ndarray]:
        """Return one task's function from a band of an image to its map, with NaN or -1 for nodata."""


def _valid_values(tiles: list[Tile]) -> np.ndarray:
    return np.concatenate([(t.pixels if t.valid is None else t.pixels[t.valid]).ravel() for t in tiles])


def _ends(values: np.ndarray) -> list[float]:
    return [float(values.min()), float(values.max())] if values.size else []


def _value_range(maps: Maps) -> tuple[float, float]:
    """Return the least and the greatest value of all maps, or zeros if they hold only nodata."""
    ends = [end for block in gather(maps.values(), _ends, title="finding the range") for end in block]
    return min(ends, default=0), max(ends, default=0)


class _PixelMaps:
    def __init__(self, store: Store, name: str) -> None:
        self._stored, self.name, self.tables = StoredMaps(store, name), name, file_tables(store)
        # Not every reader of TIFF knows signed bytes, or floats of half precision.
        self.dtype = np.promote_types(self._stored.dtype, "f4" if self._stored.dtype.kind == "f" else "i2")
        self.task_bytes = self._stored.tiles().block_bytes

    def prepare(self) -> None:
        """Do nothing: the tiling says where each pixel is."""

    def values(self) -> Source:
        return Mapped(self._stored.tiles(), _valid_values)

    def reader(self) -> Callable[[Region], np.ndarray]:
        return self._band

    def _band(self, band: Region) -> np.ndarray:
        tile = self._stored.read_tile(band)
        return tile_map(tile, tile.pixels[..., 0], self.dtype)[0]


def exported_names(store: Store) -> list[str]:
    return map_names(store) or [name for name in _OF_PATCHES if store.kind == "kmeans" and name in store]


def _find_maps(stores: list[Store], name: str | None) -> tuple[Store, Maps]:
    """Return the one store that has maps, and its map of this name, or else its first."""
    holders = [store for store in stores if exported_names(store)]
    if not holders:
        raise InputError(
            f"there are no maps in {', '.join(map(str, stores))}; "
            "give the results of `distfrag kmeans`, or of a command that takes whole images"
        )
    known = sorted({each for store in holders for each in exported_names(store)})
    holders = [store for store in holders if name is None or name in exported_names(store)]
    if not holders:
        raise InputError(f"`values` must be {' or '.join(known)} for these results, not {name!r}")
    if len(holders) > 1:
        raise InputError(f"both {holders[0]} and {holders[1]} hold maps; give one of them")
    (store,) = holders
    name = name or exported_names(store)[0]
    if map_names(store):
        return store, _PixelMaps(store, name)
    has_only_coords = "top" in store and "image_source" not in store
    return store, (VectorMaps if has_only_coords else PatchMaps)(store, name)


def _placement(text: str) -> Placement:
    fields = json.loads(text or "{}")
    if tags := fields.pop("geotiff", None):  # Earlier stores keep a place as GeoTIFF's own tags.
        return gdal.find_place(gdal.Description(tags=tags).as_tiff(), "GTiff")
    return Placement(**fields)


class _Writer:
    def __init__(self, maps: Maps, format: str) -> None:
        self._maps, self._format, self._sources = maps, format, Sources(maps.tables)
        self.tiling = self._sources.tiling(_TASK_SIDE)

    def write_group(self, files: Files, stems: list[str], limits: Sequence[float], group: Block) -> int:
        """Write a group's maps, and count those whose place the format cannot hold."""
        maps, (suffix, write), read = self._maps, _FORMATS[self._format], self._maps.reader()
        images = np.arange(*self.tiling.group_starts[group.index : group.index + 2])
        origins = zip(*self._sources.origins(images), strict=True)
        names = [stems[file].format(page) + suffix for file, page in origins]
        missing = set(files.missing(group.index, names))
        places = list(map(_placement, self._sources.placements(images)))
        for whole, name, place in zip(map(self.tiling.whole, images.tolist()), names, places, strict=True):
            if name in missing or (self._format == "ome-zarr" and not files.folder.has(f"{name}/.zgroup")):
                tops = range(0, whole.bottom, BAND_ROWS)
                bands = (read(replace(whole, top=top, bottom=top + BAND_ROWS).clipped()) for top in tops)
                write(files, name, Raster(maps.name, whole.image_shape, maps.dtype, place, limits, bands))
        return sum(not map_files.keeps_place(self._format, place) for place in places)


class MapsJob(Job):
    def __init__(
        self, stores: list[Store], output: Location, format: str | None, values: str | None, overwrite: bool
    ) -> None:
        self._format = one_of("format", {None: "tiff", "tif": "tiff"}.get(format, format), _FORMATS)
        self._store, self._maps = _find_maps(stores, values)
        self._writer = _Writer(self._maps, self._format)
        work = {"input": self._store.fingerprint, "maps": self._maps.name, "format": self._format}
        self.destination = FolderDestination(output, work, overwrite=overwrite, reads=stores)

    def plan(self) -> Needs:
        tiling, maps, is_png = self._writer.tiling, self._maps, self._format == "png"
        heights, widths = tiling.stack_shapes.T
        band = int((np.minimum(heights, BAND_ROWS) * widths).max()) * maps.dtype.itemsize
        gdal_bytes = map_files.GDAL_CACHE_BYTES + import_bytes("rasterio")
        self._plan = plan_memory(
            "writing maps",
            driver_bytes={"tiff": gdal_bytes, "png": import_bytes("matplotlib")}.get(self._format, 0),
            task_bytes=_BAND_COPIES * band + maps.task_bytes + is_png * 4 * int((heights * widths).max()),
            cure="use `format='tiff'`" if is_png else "",
        )
        return Needs(bytes=LEAST_FILE_BYTES * tiling.n_images, files=tiling.n_images)

    def work(self, output: Files) -> Summary:
        maps, tiling, is_real = self._maps, self._writer.tiling, self._maps.dtype.kind == "f"
        maps.prepare()
        needs_range = self._format == "png" or (self._format == "ome-zarr" and not is_real)
        stated = self._store.summary.get("map_ranges", {}).get(maps.name)
        low, high = stated or _value_range(maps) if needs_range else (0, 0)
        if self._format == "png" and not is_real and high >= _MOST_PNG_LABELS:
            raise InputError(f"PNG cannot hold labels up to {high:,.0f}; use `format='tiff'`")
        work = functools.partial(self._writer.write_group, output, source_stems(maps.tables), (low, high))
        groups = Source(tiling.n_groups, 1)
        unplaced = run_pass(groups, work, operator.add, title="writing maps", plan=self._plan)
        note = f"{self._format} cannot hold the place of {unplaced:,} of the maps (`format='tiff'` does)"
        return {
            "n_files": tiling.n_images,
            "values": maps.name,
            "format": self._format,
            **({"range": [low, high]} if self._format == "png" and is_real else {}),
            **({"note": note} if unplaced else {}),
            "output": str(self.destination),
        }
