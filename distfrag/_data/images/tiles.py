"""A tile: the pixels of a region, with the halo around it. And keeping those that were read last."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from distfrag._data.images.tiling import Region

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
