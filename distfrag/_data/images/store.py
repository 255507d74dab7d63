"""Images and maps in a store, and the table of their files. A chunk holds a block's pixels, row after row."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from distfrag._data.images.collection import Images, Recent, Tile, assemble
from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.stores.arrays import ChunkedArray, StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

KIND = "images"
TILE_DIMS = ("tile", "tile_pixel")
CACHE_BYTES = 48 << 20


def file_tables(store: Store) -> dict[str, ChunkedArray]:
    """Return the arrays that describe a store's files, the images in them, and the lists that named them."""
    return {name: array for name, array in store.arrays.items() if array.dims[0] in ("file", "image", "list")}


class Sources:
    """The table of a store's images. They are numbered by file, and then by page."""

    def __init__(self, store: Store | Mapping[str, ChunkedArray]) -> None:
        self._store = store
        self._counts = store["image_pages"].read()
        self._starts = np.cumsum(self._counts) - self._counts

    def __len__(self) -> int:
        return int(self._counts.sum())

    def tiling(self, side: int) -> Tiling:
        heights, widths = (self._store[name].read() for name in ("image_height", "image_width"))
        return Tiling(self._counts, heights, widths, side)

    def stacks(self, images: ArrayLike) -> np.ndarray:
        """Return the row of the table that describes each image."""
        return np.searchsorted(self._starts, images, side="right") - 1

    @functools.cached_property
    def _files(self) -> np.ndarray:
        return self._store["image_source"].read()

    @functools.cached_property
    def _first_pages(self) -> np.ndarray:
        return self._store["image_first_page"].read()

    def origins(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's place in `files`, and its page."""
        stacks = self.stacks(images)
        return self._files[stacks], self._first_pages[stacks] + (images - self._starts[stacks])

    def numbers(self, files: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """Return the images that have these origins."""
        keys = self._files.astype(np.int64) << 32 | self._first_pages
        stacks = np.searchsorted(keys, files.astype(np.int64) << 32 | pages, side="right") - 1
        return self._starts[stacks] + pages - self._first_pages[stacks]

    def placements(self, images: np.ndarray) -> np.ndarray:
        """Return the JSON of each image's `Placement`, which is empty where nothing is known."""
        if "image_placement" not in self._store:
            return np.full(len(images), "", object)
        return self._store["image_placement"].take(self.stacks(images))


def image_origins(store: Store, images: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the file name and the page of some images of a store, or of the results made from it."""
    files, pages = Sources(store).origins(np.asarray(images, np.int64))
    return store["files"].take(files), pages


@dataclass(frozen=True)
class TiledArray:
    """An array (block, pixel[, channel]). Tasks take it to write their block."""

    array: StoredArray

    @classmethod
    def declare(
        cls, output: Output, name: str, tiling: Tiling, dtype: DTypeLike, n_channels: int | None = None
    ) -> Self:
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
        placed = zip(regions, itertools.accumulate(region.n_pixels for region in regions), strict=True)
        return [chunk[stop - r.n_pixels : stop].reshape(*r.shape, *chunk.shape[1:]) for r, stop in placed]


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
