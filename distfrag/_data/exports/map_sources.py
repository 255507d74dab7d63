"""The maps that result stores hold, read band by band."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from distfrag._data.exports.patch_maps import PatchMaps
from distfrag._data.exports.vector_maps import VectorMaps
from distfrag._data.images.maps import nodata_value
from distfrag._data.images.sources import file_tables
from distfrag._data.images.store import StoredMaps, map_names
from distfrag._data.images.tiles import Tile
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Mapped
from distfrag._runtime.stores.arrays import ChunkedArray
from distfrag._runtime.stores.store import Store

_OF_PATCHES = ("labels", "distance")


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


def _block_range(block: Block) -> tuple[float, float]:
    return (float(block.data.min()), float(block.data.max())) if block.data.size else (np.inf, -np.inf)


def _widest(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return min(a[0], b[0]), max(a[1], b[1])


def value_range(maps: Maps) -> tuple[float, float]:
    """Return the least and the greatest value of all maps, or zeros if they hold only nodata."""
    low, high = run_pass(maps.values(), _block_range, _widest, title="finding the range", minor=True)
    return (low, high) if low <= high else (0, 0)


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
        values = tile.pixels[0, ..., 0].astype(self.dtype, copy=False)
        return values if tile.valid is None else np.where(tile.valid[0], values, nodata_value(self.dtype))


def exported_names(store: Store) -> list[str]:
    return map_names(store) or [name for name in _OF_PATCHES if store.kind == "kmeans" and name in store]


def find_maps(stores: list[Store], name: str | None) -> tuple[Store, Maps]:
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
