"""A value for each patch of a grid, laid out on the pixels of the images."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distfrag._data.images.maps import nodata_value
from distfrag._data.images.tiling import Region
from distfrag._data.rows.origins import Origins
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Computed, chunks_of, gather
from distfrag._runtime.stores.arrays import BLOCK_BYTES
from distfrag._runtime.stores.store import Store


@dataclass(frozen=True)
class _Axis:
    """Patches of `size`, every `stride` pixels from `start`, as many as fit before `stop`."""

    start: int
    stop: int
    size: int
    stride: int

    @property
    def count(self) -> int:
        return max(0, (self.stop - self.start - self.size) // self.stride + 1)

    def nearest(self, pixels: np.ndarray) -> np.ndarray:
        """Return the patch whose middle is nearest to each pixel, or -1 if it does not cover it."""
        offsets = pixels - self.start
        patch = np.clip((2 * offsets + 1 - self.size + self.stride) // (2 * self.stride), 0, self.count - 1)
        inside = offsets - patch * self.stride
        return np.where((inside >= 0) & (inside < self.size), patch, -1)


def map_type(store: Store, name: str) -> np.dtype:
    if store[name].numpy_dtype.kind == "f":
        return np.dtype(np.float32)
    return np.promote_types(np.int16, np.min_scalar_type(-store.summary["n_clusters"]))


class PatchMaps:
    """Gives each pixel the value of the patch whose middle is nearest, if it covers it and was kept."""

    def __init__(self, store: Store, name: str) -> None:
        origins = Origins.of(store)
        self._grid = origins.reading
        if not (name in store and origins.are_placed) or "size" not in self._grid:
            raise InputError(
                f"{store} does not place its rows in images, so it has no maps; export its labels"
            )
        if self._grid["samples"]:
            raise InputError(
                f"the patches of {store} were drawn at random, so they form no map; "
                "apply the model to patches cut on a grid, or to an image store"
            )
        self._values, self.name = store[name], name
        self.dtype, self.tables = map_type(store, name), origins.tables
        self.task_bytes = BLOCK_BYTES + 64 * int(store["image_width"].read().max())
        self._sources, self._origins = origins.images, origins.columns

    def _keys(self, index: int) -> np.ndarray:
        """Return a rising key for each patch of a chunk, made of its image and its top."""
        source, page, top = (self._origins[name].read_chunk(index) for name in ("source", "page", "top"))
        return self._sources.numbers(source, page) << 31 | top

    def prepare(self) -> None:
        """Find where each chunk of patches starts."""
        keys = Computed(self._keys, self._values.n_chunks, 1)
        self._first_keys = np.array(gather(keys, operator.itemgetter(0), title="finding grids"))

    def values(self) -> Source:
        return chunks_of(self._values)

    def _axes(self, shape: tuple[int, int]) -> list[_Axis]:
        frame = self._grid["frame"] or (0, 0, *shape)
        starts, stops = np.minimum(frame[:2], shape), np.minimum(frame[2:], shape)
        size = self._grid["size"] or np.maximum(stops - starts, 1)
        return list(map(_Axis, starts, stops, size, self._grid["stride"] or size))

    def _chunk(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._keys(index), self._origins["left"].read_chunk(index), self._values.read_chunk(index)

    def reader(self) -> Callable[[Region], np.ndarray]:
        """Return one task's function from a band of an image to its map. It keeps the last chunk."""
        return functools.partial(self._band, functools.lru_cache(1)(self._chunk))

    def _band(self, read_chunk: Callable[[int], tuple[np.ndarray, ...]], band: Region) -> np.ndarray:
        down, across = self._axes(band.image_shape)
        rows, columns = down.nearest(np.arange(band.top, band.bottom)), across.nearest(np.arange(band.right))
        if not across.count or rows.max() < 0:
            return np.full(band.shape[1:], nodata_value(self.dtype), self.dtype)
        first, last = rows[rows >= 0].min(), rows.max()
        # Its extra row and column stay empty, for the pixels of patch -1.
        grid = np.full((last - first + 2, across.count + 1), nodata_value(self.dtype), self.dtype)
        low, high = (band.first_image << 31 | int(down.start + row * down.stride) for row in (first, last))
        start = max(0, int(np.searchsorted(self._first_keys, low)) - 1)
        for index in range(start, np.searchsorted(self._first_keys, high, side="right")):
            keys, lefts, values = read_chunk(index)
            mine = (keys >= low) & (keys <= high)
            row, off_row = np.divmod(keys[mine] - low, down.stride)
            column, off_column = np.divmod(lefts[mine] - across.start, across.stride)
            if off_row.any() or off_column.any() or ((column < 0) | (column >= across.count)).any():
                raise InputError(
                    "these patches were cut on several grids, so they form no maps; "
                    "apply the model to each store, and export those results"
                )
            grid[row, column] = values[mine]
        return grid.take(np.where(rows < 0, -1, rows - first), axis=0).take(columns, axis=1)
