"""Keeping decoded tiles while windows cross them, row after row."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from distfrag._data.images.collection import Recent, Tile, assemble
from distfrag._data.images.tiling import Region, Tiling
from distfrag._data.images.windows import Part, Places, by_block, parts_in

_LOWEST_STRIP = 16


class Strips:
    """Reads boxes of an image that move from left to right and then down, as a grid of windows does.

    A row of windows crosses every tile of a row of tiles. If `most_pixels` cannot hold such a row for each
    of `n_readers`, only a strip of each tile is kept, and a tile is decoded once for each of its strips.
    """

    def __init__(
        self,
        tiling: Tiling,
        decode: Callable[[int], list[Tile]],
        size: Sequence[int],
        n_readers: int,
        most_pixels: int,
    ) -> None:
        self._tiling, self._decode, self._size, self._height = tiling, decode, size, tiling.side
        width = -(-int(tiling.stack_shapes[:, 1].max()) // tiling.side) * tiling.side

        def needed() -> int:
            return n_readers * width * self._height * (2 + size[0] // self._height)

        while self._height > _LOWEST_STRIP and needed() > most_pixels:
            self._height //= 2
        self._recent = Recent[list[Tile]](min(most_pixels, needed() + 2 * n_readers * tiling.side**2))

    def holding(self, places: Places) -> Iterator[Part]:
        side, wanted = self._tiling.side, by_block(self._tiling, places)
        images = places.image[[chosen[0] for chosen in wanted.values()]]
        shapes = map(tuple, self._tiling.shapes_of(images).tolist())
        for (block, chosen), image, shape in zip(wanted.items(), images.tolist(), shapes, strict=True):
            mine = places[chosen]
            if max(shape) > side:
                box = Region(image, 1, shape, *mine.box(self._size))
                tile = self.box(box, block)
                yield Part(chosen, mine.counted_from(image, box.top, box.left), tile.pixels, tile.valid)
            else:
                tiles = self._recent.get(block, functools.partial(self._decode, block), side**2)
                yield from parts_in(tiles, mine, chosen)

    def box(self, box: Region, block: int) -> Tile:
        """Read part of an image that is cut into tiles. `block` holds its top left corner."""
        side, strips = self._tiling.side, []
        across, columns = -(-box.image_shape[1] // side), (box.right - 1) // side - box.left // side + 1
        for row in range(box.top // side, (box.bottom - 1) // side + 1):
            top, bottom = max(box.top, row * side), min(box.bottom, (row + 1) * side)
            tops = range(top - top % self._height, bottom, self._height)
            strips += [self._strips(each, tops) for each in range(block, block + columns)]
            block += across
        return assemble(box, box, itertools.chain(*strips))

    def _strips(self, block: int, tops: range) -> Iterator[Tile]:
        side, tile = self._tiling.side, None

        def decode(top: int) -> list[Tile]:
            nonlocal tile
            tile = tile or self._decode(block)[0]
            strip = replace(tile.extent, top=top, bottom=min(top + self._height, tile.extent.bottom))
            # A view would hold the whole tile.
            return [tile if self._height == side else deepcopy(assemble(strip, strip, [tile]))]

        for top in tops:
            yield from self._recent.get((block, top), functools.partial(decode, top), self._height * side)
