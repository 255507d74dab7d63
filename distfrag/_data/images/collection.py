"""A collection of images, whatever holds it, as tiles for passes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from distfrag._data.images.tiling import Region, Tiling
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.sources import Graph
from distfrag._runtime.stores.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Tile:
    """Pixels (image, y, x, channel) in their own type, C-ordered and finite. Never write to them.

    They cover `extent`, which is `core` and its halo. The cores of all tiles cover each pixel of the
    collection once. `valid` (image, y, x) is False where there is no data, and the pixels there are
    zero; it is None if the tile has no such pixel.
    """

    pixels: np.ndarray
    valid: np.ndarray | None
    core: Region
    extent: Region

    def crop(self, values: np.ndarray) -> np.ndarray:
        """Return the core of an array (image, y, x, ...) that covers the tile's extent."""
        return values[self.core.within(self.extent)]


def assemble(core: Region, extent: Region, parts: Iterable[Tile]) -> Tile:
    """Return the tile over `extent`, from tiles that cover it. One part at a time is held."""
    pixels = valid = None
    for part in parts:
        shared = extent.overlap(part.extent)
        if not shared.n_pixels:
            continue
        source, target = shared.within(part.extent), shared.within(extent)
        if shared == extent:
            pixels = np.ascontiguousarray(part.pixels[source])
        else:
            if pixels is None:
                pixels = np.empty((*extent.shape, part.pixels.shape[3]), part.pixels.dtype)
            pixels[target] = part.pixels[source]
        if part.valid is not None and not part.valid[source].all():
            valid = np.ones(extent.shape, bool) if valid is None else valid
            valid[target] = part.valid[source]
    assert pixels is not None
    return Tile(pixels, valid, core, extent)


class Recent(Generic[T]):
    """The values last used, up to a total size. Threads may share it, and it is pickled empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._used, self._lock = capacity, 0, threading.Lock()
        self._sized: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def __reduce__(self) -> tuple:
        return Recent, (self._capacity,)

    def get(self, key: Hashable, make: Callable[[], T], size: int = 1) -> T:
        with self._lock:
            if key in self._sized:
                self._sized.move_to_end(key)
                return self._sized[key][0]
        value = make()
        with self._lock:
            self._used += size * (key not in self._sized)
            self._sized[key] = value, size
            while self._used > self._capacity:
                self._used -= self._sized.popitem(last=False)[1][1]
        return value


class Images:
    """Images of any sizes, with the same channels and type. `as_images` makes one.

    `store` is the store that they come from, if any. `is_list` says that maps go back as a list.
    """

    in_memory = False
    is_list = False
    cache_bytes = 0  # What reading may keep in each process.
    store: Store | None = None

    def __init__(self, tiling: Tiling, n_channels: int, dtype: DTypeLike) -> None:
        self.tiling, self.n_channels, self.dtype = tiling, int(n_channels), np.dtype(dtype)

    def __len__(self) -> int:
        return self.tiling.n_images

    @property
    def n_pixels(self) -> int:
        return self.tiling.n_pixels

    def name(self, image: int) -> str:
        """Name an image in a message."""
        return f"image {image}"

    def require_size(self, side: int, cure: str) -> None:
        """Refuse a collection in which some image is smaller than a square window."""
        too_small = np.flatnonzero(self.tiling.stack_shapes.min(axis=1) < side)
        if len(too_small):
            height, width = self.tiling.stack_shapes[too_small[0]]
            raise InputError(
                f"{self.name(self.tiling.stack_starts[too_small[0]])} is {height}x{width}, "
                f"smaller than a window of {side}x{side}; {cure}"
            )

    def require_channels(self, n_channels: int) -> None:
        """Refuse images with other channels than a model's."""
        if self.n_channels != n_channels:
            raise InputError(
                f"the model was fitted on images of {n_channels} channel(s), but these have "
                f"{self.n_channels}; give it images with the same `channels`"
            )

    def read(self, image: int, rows: slice = slice(None), columns: slice = slice(None)) -> Tile:
        """Read part of one image in this process. Slices are cut to the image, also below zero."""
        whole = self.tiling.whole(image)
        bottom = whole.bottom if rows.stop is None else rows.stop
        right = whole.right if columns.stop is None else columns.stop
        asked = Region(int(image), 1, whole.image_shape, rows.start or 0, columns.start or 0, bottom, right)
        return self.read_tile(asked.clipped())

    def read_tile(self, core: Region, halo: int = 0) -> Tile:
        """Read a region, and as much of its halo as lies inside the image."""
        raise NotImplementedError

    def read_block(self, index: int, halo: int = 0) -> list[Tile]:
        return [self.read_tile(region, halo) for region in self.tiling.regions(index)]

    def block_graph(self, halo: int) -> Graph | None:
        """Return a graph and the task of each block, if the pixels are Dask's to compute."""
        return None

    def tiles(self, halo: int = 0) -> "Tiles":
        """Return a source for passes, in which ``block.data`` is a list of `Tile`."""
        return Tiles(self, halo)


class Tiles(Source):
    """The blocks of a collection, each tile with its halo. Keep one for all passes: it is sent once."""

    unit = "blocks"

    def __init__(self, images: Images, halo: int) -> None:
        super().__init__(images.tiling.n_blocks, 1)
        self.images, self.halo, self.in_memory = images, int(halo), images.in_memory

    @property
    def block_pixels(self) -> int:
        """A bound on the pixels of a block, with full halos."""
        return self.images.tiling.most_pixels(self.halo)

    @property
    def block_bytes(self) -> int:
        """The memory that reading a block needs, for the memory plan."""
        pixel_bytes = self.images.n_channels * self.images.dtype.itemsize + 1
        n_pixels = self.block_pixels + 3 * self.images.tiling.most_pixels()
        return n_pixels * pixel_bytes + self.images.cache_bytes

    def read(self, index: int) -> list[Tile]:
        return self.images.read_block(index, self.halo)

    def dask_graph(self) -> Graph | None:
        return self.images.block_graph(self.halo)
