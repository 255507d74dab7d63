"""The windows of an image store as rows, which are cut when they are read."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from distfrag._data.files.settings import pair
from distfrag._data.images.collection import Recent, Tile, assemble
from distfrag._data.images.sampling import grid_of
from distfrag._data.images.store import Sources, StoredImages, file_tables, reading_of
from distfrag._data.images.tiling import Region, Tiling
from distfrag._data.images.windows import Cutter, Grid, Part, Places, by_block, count_whole, parts_in
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import PLACE, Origins, computed_columns
from distfrag._data.rows.store import patch_dims
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.stores.arrays import ComputedArray
from distfrag._runtime.stores.store import Store, digest

Pair: TypeAlias = int | Sequence[int] | str | None  # A height and a width, as the user gave them.
_Decode: TypeAlias = Callable[[int], list[Tile]]

_LOWEST_STRIP = 16
_CACHE_SHARE = 0.25  # Of what a job may cache. It comes out of the margin that the job's own plan leaves.

_log = logging.getLogger("distfrag")


class Strips(Cutter):
    """Reads boxes of an image that move from left to right and then down, as a grid of windows does.

    A row of windows crosses every tile of a row of tiles. If `most_pixels` cannot hold such a row for each
    of `n_readers`, only a strip of each tile is kept, and a tile is decoded once for each of its strips.
    """

    def __init__(self, grid: Grid, tiling: Tiling, decode: _Decode, n_readers: int, most_pixels: int) -> None:
        super().__init__(grid, n_recent=4 * n_readers)
        self._tiling, self._decode, self._height = tiling, decode, tiling.side
        width = -(-int(tiling.stack_shapes[:, 1].max()) // tiling.side) * tiling.side

        def needed() -> int:
            return n_readers * width * self._height * (2 + grid.size[0] // self._height)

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
                box = Region(image, 1, shape, *mine.box(self._grid.size))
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


class _StoredWindows:
    """Making one takes a pass over the masks, if the images have nodata."""

    def __init__(self, images: StoredImages, grid: Grid) -> None:
        has_nodata, plan = bool(images.store.summary["nodata_pixels"]), plan_memory("cutting patches")
        pixel_bytes = images.n_channels * images.dtype.itemsize + has_nodata
        room = plan.threads, int(_CACHE_SHARE * plan.cache_bytes) // pixel_bytes
        self._pixels = Strips(grid, images.tiling, images.read_pixels, *room)
        self._masks = Strips(grid, images.tiling, images.read_masks, *room)
        self._grid, self._sources = grid, Sources(images.store)
        if has_nodata:
            shared: Any = functools.partial(contextlib.nullcontext, self._masks)
            grid.keep(count_whole(grid, shared, 1, title="finding nodata", minor=True))

    def _places(self, index: int) -> Places:
        rows = self._grid.block_rows
        return self._masks.places(index * rows, min((index + 1) * rows, self._grid.n_kept))

    def patches(self, index: int) -> np.ndarray:
        return self._pixels.cut(self._places(index)).pixels.reshape(-1, *self._grid.patch_shape)

    def origins(self, index: int) -> Sequence[np.ndarray]:
        places = self._places(index)
        return *self._sources.origins(places.image), places.top, places.left


def _checked_grid(images: StoredImages, size: tuple[int, int] | None, stride: tuple[int, int] | None) -> Grid:
    shapes, firsts = images.tiling.stack_shapes, images.tiling.stack_starts

    def describe(stack: int) -> str:
        return "{} is {}x{}".format(images.name(firsts[stack]), *shapes[stack])

    if stride and not size:
        raise InputError("`stride` needs `size`, since without it each image is one patch")
    if not size and len(shapes) > 1:
        raise InputError(
            f"the images have mixed sizes: {describe(0)} and {describe(1)}; "
            "pass `size` to cut patches of one size"
        )
    shape = size or shapes[0].tolist()
    if not (grid := grid_of(images, shape, stride or shape)).n_chosen:
        raise InputError(
            f"a patch of {shape[0]}x{shape[1]} is larger than every image "
            f"({describe(shapes.min(axis=1).argmax())}); lower `size`"
        )
    return grid


def windows_fingerprint(images: Store, reading: Mapping[str, Any]) -> str:
    return digest(images.fingerprint, {name: reading.get(name) for name in ("size", "stride")})


def windows_of(store: Store, size: Pair = None, stride: Pair = None) -> Rows:
    """Return the patches that `ingest` would cut from these images, without writing them."""
    size, stride, images = pair("size", size), pair("stride", stride), StoredImages(store)
    grid = _checked_grid(images, size, stride)
    windows = _StoredWindows(images, grid)
    if not (count := grid.n_kept):
        raise InputError("every patch touches a nodata pixel; lower `size`, or ingest with `nodata=VALUE`")
    if grid.too_small:
        _log.warning("images smaller than a patch, which are left out: %d", grid.too_small)
    if count < grid.n_chosen:
        _log.info("patches that touch nodata, which are left out: %d", grid.n_chosen - count)
    reading = {**reading_of(store), "size": size and list(size), "stride": size and list(stride or size)}
    block_rows, dims = min(grid.block_rows, count), ("patch", *patch_dims(grid.patch_shape))
    patches = ComputedArray((count, *grid.patch_shape), grid.dtype.name, dims, block_rows, windows.patches)
    columns = computed_columns(PLACE, windows.origins, count, block_rows)
    origins = Origins((store,), file_tables(store), columns, reading, grid.too_small)
    return Rows(patches).known_as([windows_fingerprint(store, reading)], origins)
