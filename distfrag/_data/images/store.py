"""Images and maps in a store. A chunk holds one block: its tiles' pixels, row after row."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Images
from distfrag._data.images.sources import Sources, image_origins
from distfrag._data.images.tiles import Recent, Tile, assemble
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

KIND = "images"
TILE_DIMS = ("tile", "tile_pixel")
CACHE_BYTES = 48 << 20


@dataclass(frozen=True)
class TiledArray:
    """An array (block, pixel[, channel]). Tasks take it to write their block."""

    array: StoredArray

    @classmethod
    def declare(
        cls, output: Output, name: str, tiling: Tiling, dtype: DTypeLike, n_channels: int | None = None
    ) -> "TiledArray":
        if output.notes.get("tile_side") != tiling.side:
            output.note(tile_side=tiling.side)
        channels = {} if n_channels is None else {"channel": n_channels}
        shape = (tiling.n_blocks, tiling.most_pixels(), *channels.values())
        return cls(output.declare(name, shape, dtype, (*TILE_DIMS, *channels), 1))

    def has_block(self, index: int) -> bool:
        return self.array.has_chunk(index)

    def write(self, index: int, values: Sequence[np.ndarray]) -> None:
        """Write a block, given an array (image, y, x[, channel]) for each of its regions."""
        chunk, start = np.zeros(self.array.shape[1:], self.array.dtype), 0
        for each in values:
            stop = start + int(np.prod(each.shape[:3]))
            chunk[start:stop].reshape(each.shape)[...] = each
            start = stop
        self.array.write_chunk(index, chunk[None])

    def read(self, index: int, regions: Sequence[Region]) -> list[np.ndarray]:
        chunk = self.array.read_chunk(index)[0]
        *parts, _ = np.split(chunk, np.cumsum([region.n_pixels for region in regions]))
        return [part.reshape(*r.shape, *chunk.shape[1:]) for part, r in zip(parts, regions, strict=True)]


class _StoredTiles(Images):
    store: Store

    def __init__(self, store: Store, name: str) -> None:
        array = store[name]
        super().__init__(Sources(store).tiling(store.notes["tile_side"]), (*array.shape, 1)[2], array.dtype)
        self.store, self.is_list = store, len(self.tiling.stack_shapes) > 1
        self._values = TiledArray(array)
        block_bytes = array.shape[1] * (self.n_channels * self.dtype.itemsize + 1)
        self._recent = Recent[list[Tile]](CACHE_BYTES // block_bytes)
        self.cache_bytes = min(CACHE_BYTES, self.tiling.n_blocks * block_bytes)

    def name(self, image: int) -> str:
        if "files" not in self.store:
            return super().name(image)
        (file,), (page,) = image_origins(self.store, [image])
        return f"{file} (page {page})" if page else str(file)

    def read_pixels(self, index: int) -> list[Tile]:
        """Read a block as it is stored, without a word on where it has data."""
        regions = self.tiling.regions(index)
        return list(map(_tile, regions, self._values.read(index, regions)))

    def _decode(self, index: int) -> list[Tile]:
        raise NotImplementedError

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        extent = core.grown(halo).clipped()
        indices = self.tiling.blocks_under(extent)
        blocks = (self._recent.get(index, functools.partial(self._decode, index)) for index in indices)
        return assemble(core, extent, itertools.chain.from_iterable(blocks))

    def read_block(self, index: int, halo: int = 0) -> list[Tile]:
        first = self.tiling.regions(index)[0]
        return [self.read_tile(first, halo)] if halo and not first.is_whole else self._decode(index)


def _tile(region: Region, pixels: np.ndarray, valid: np.ndarray | None = None) -> Tile:
    return Tile(pixels, None if valid is None or valid.all() else valid, region, region)


class StoredImages(_StoredTiles):
    """The images of an image store."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, "pixels")
        self._valid = TiledArray(store["valid"]) if store.summary["nodata_pixels"] else None

    def _decode(self, index: int) -> list[Tile]:
        regions = self.tiling.regions(index)
        masks: Sequence = [None] * len(regions) if self._valid is None else self._valid.read(index, regions)
        return list(map(_tile, regions, self._values.read(index, regions), masks))

    def read_masks(self, index: int) -> list[Tile]:
        """Read a block of a store with nodata, as tiles without channels."""
        assert self._valid is not None
        regions = self.tiling.regions(index)
        nothing = (np.empty((*region.shape, 0), self.dtype) for region in regions)
        return list(map(_tile, regions, nothing, self._valid.read(index, regions)))


class StoredMaps(_StoredTiles):
    """A map of a result store, as images of one channel. Where it holds NaN or -1 it is not valid."""

    def _decode(self, index: int) -> list[Tile]:
        tiles = []
        for tile in self.read_pixels(index):
            missing = np.isnan(tile.pixels) if self.dtype.kind == "f" else tile.pixels == -1
            tile.pixels[missing] = 0
            tiles.append(_tile(tile.core, tile.pixels[..., None], ~missing))
        return tiles


def map_names(store: Store) -> list[str]:
    """Name the maps of a result store, in the order in which they were declared."""
    return [name for name, array in store.arrays.items() if array.dims == TILE_DIMS and name != "valid"]


def reading_of(store: Store) -> dict[str, Any]:
    """Return the settings that a store's images were read with, as `auto` was decided."""
    if store.kind not in (KIND, "patches"):
        return dict(store.notes.get("ingest", {}))
    facts = {**store.notes, **store.summary}
    return {**store.settings, **{name: facts[name] for name in ("channels", "transparency") if name in facts}}
