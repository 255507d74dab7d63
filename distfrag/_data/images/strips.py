"""Keeping decoded tiles while windows cross them, row after row."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Generic, TypeVar

from distfrag._data.images.tiles import Tile, assemble
from distfrag._data.images.tiling import Region, Tiling

_LOWEST_STRIP = 16

T = TypeVar("T")


class Recent(Generic[T]):
    """The values last used, up to a total size. It is pickled empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._used, self._lock = capacity, 0, threading.Lock()
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}

    def __reduce__(self) -> tuple:
        return Recent, (self._capacity,)

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: T, size: int = 1) -> None:
        with self._lock:
            self._used += size - self._sizes.get(key, 0)
            self._values[key], self._sizes[key] = value, size
            while self._used > self._capacity:
                self._used -= self._sizes.pop(self._values.popitem(last=False)[0])


def _copy_of(tile: Tile, region: Region) -> Tile:
    where = region.within(tile.extent)
    return Tile(
        tile.pixels[where].copy(), None if tile.valid is None else tile.valid[where].copy(), region, region
    )


class Strips:
    """Reads boxes of an image that move from left to right and then down, as a grid of windows does.

    A row of windows crosses every tile of a row of tiles. If `most_pixels` cannot hold such a row for each
    of `n_readers`, only a strip of each tile is kept, and a tile is decoded once for each of its strips.
    """

    def __init__(
        self,
        tiling: Tiling,
        decode: Callable[[int], list[Tile]],
        box_height: int,
        n_readers: int,
        most_pixels: int,
    ) -> None:
        self._tiling, self._decode, self._height = tiling, decode, tiling.side
        width = -(-int(tiling.stack_shapes[:, 1].max()) // tiling.side) * tiling.side

        def needed() -> int:
            return n_readers * width * self._height * (2 + box_height // self._height)

        while self._height > _LOWEST_STRIP and needed() > most_pixels:
            self._height //= 2
        self._recent = Recent[list[Tile]](min(most_pixels, needed() + 2 * n_readers * tiling.side**2))

    def whole_images(self, block: int) -> list[Tile]:
        if (tiles := self._recent.get(block)) is None:
            tiles = self._decode(block)
            self._recent.put(block, tiles, self._tiling.side**2)
        return list(tiles)

    def box(self, box: Region, block: int) -> Tile:
        """Read part of an image that is cut into tiles. `block` holds its top left corner."""
        side = self._tiling.side
        across, columns = -(-box.image_shape[1] // side), (box.right - 1) // side - box.left // side + 1
        strips = []
        for row in range(box.top // side, (box.bottom - 1) // side + 1):
            top, bottom = max(box.top, row * side), min(box.bottom, (row + 1) * side)
            tops = range(top - top % self._height, bottom, self._height)
            strips += [self._strips(each, tops) for each in range(block, block + columns)]
            block += across
        return assemble(box, box, itertools.chain(*strips))

    def _strips(self, block: int, tops: range) -> Iterator[Tile]:
        side, tile = self._tiling.side, None
        for top in tops:
            if (held := self._recent.get((block, top))) is None:
                tile = tile or self._decode(block)[0]
                region = replace(tile.extent, top=top, bottom=min(top + self._height, tile.extent.bottom))
                held = [tile if self._height == side else _copy_of(tile, region)]
                self._recent.put((block, top), held, self._height * side)
            yield from held
