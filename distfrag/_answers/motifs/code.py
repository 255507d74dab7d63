"""The code of images: for each tile, a forest of motifs, and squares for what they leave over."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np

from distfrag._answers.motifs.grammar import Forest
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.shape import overlap_at
from distfrag._answers.motifs.squares import Canvas, Squares, draw_squares, fit_squares
from distfrag._answers.motifs.units import as_type
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.method import Maps
from distfrag._data.images.tiling import Region
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Held, Mapped, gather

_BYTES_PER_PIXEL, _BYTES_PER_VALUE = 90, 40


class Placing(NamedTuple):
    """A forest, and for each of its leaves the phase (down, across) and whether it lies behind others."""

    forest: Forest
    phases: np.ndarray
    is_hidden: np.ndarray


class TileCode(NamedTuple):
    region: Region
    placing: Placing
    squares: list[Squares]

    @property
    def length(self) -> int:
        forest, phases, is_hidden = self.placing
        is_adjusted = forest.nudges.any(axis=1) | phases.any(axis=1) | is_hidden
        squares = sum(len(each.places) + each.values.size for each in self.squares)
        return 2 * len(forest.symbols) + int(is_adjusted.sum()) + squares


def _paint(model: Model, dtype: np.dtype, region: Region, placing: Placing) -> Canvas:
    """Paint the motifs: hidden ones first, and those that save the most last."""
    canvas = Canvas(np.zeros((*region.shape, model.n_channels), dtype), np.zeros(region.shape, bool))
    leaves = model.grammar.expand(placing.forest)
    images, corners = (
        placing.forest.images[leaves.trees] - region.first_image,
        leaves.corners - (region.top, region.left),
    )

    @functools.lru_cache(1024)
    def content(motif: int, down: int, across: int) -> np.ndarray:
        shape = model.full_shapes[motif]
        return as_type(model.units.values(shape.moved(down, across)[:, *shape.box]), dtype)

    rows = np.column_stack([images, leaves.motifs, corners, placing.phases])
    for image, motif, top, left, down, across in rows[
        np.lexsort((-leaves.motifs, ~placing.is_hidden))
    ].tolist():
        shape = model.full_shapes[motif]
        there, here = overlap_at(top, left, shape.size, region.shape[1:])
        support = shape.support[shape.box][here]
        np.copyto(canvas.pixels[image][there], content(motif, down, across)[here], where=support[..., None])
        canvas.is_painted[image][there] |= support
    return canvas


def _encode(model: Model, tiles: Sequence[Tile]) -> list[TileCode]:
    codes = []
    for tile in tiles:
        found = model.finder.showing(tile)
        forest, rows = model.grammar.parse(found)
        placing = Placing(
            forest, np.column_stack([found["down"], found["across"]])[rows], found["is_hidden"][rows]
        )
        valid = np.ones(tile.core.shape, bool) if tile.valid is None else tile.crop(tile.valid)
        canvas = _paint(model, tile.pixels.dtype, tile.core, placing)
        codes.append(
            TileCode(tile.core, placing, fit_squares(tile.crop(tile.pixels), valid, canvas, model.alpha))
        )
    return codes


def _decode(model: Model, dtype: np.dtype, blocks: Source, index: int) -> list[np.ndarray]:
    return [
        draw_squares(each.squares, _paint(model, dtype, each.region, each.placing))
        for each in blocks.read(index)
    ]


def _block_length(block: Block) -> int:
    return sum(each.length for each in block.data)


class MotifCode:
    """Images written as trees of motifs at their places, and flat squares for all the rest.

    It comes from `MotifFinder.encode`. That of NumPy arrays is held in memory. Any other is lazy, and is
    computed again for `length` and for `decode`.

    Attributes
    ----------
    length : int
        The symbols that these images add to the model's `codebook_length_`: 1 for an image, 2 for a tree,
        1 for a leaf that is not exactly where its tree puts it, and for a square 1 and its channels.
    """

    def __init__(self, model: Model, images: Images, *, has_channel_axis: bool) -> None:
        self._model, self._tiling, self._dtype = model, images.tiling, images.dtype
        self._is_list, self._has_channel_axis = images.is_list, has_channel_axis
        more = _BYTES_PER_PIXEL + _BYTES_PER_VALUE * images.n_channels
        self._plan = model.plan(images, more)
        tiles, encode = images.tiles(model.finder.halo), functools.partial(_encode, model)
        self._blocks: Source = Mapped(tiles, encode)
        if images.in_memory:
            self._blocks = Held(
                gather(tiles, encode, title="coding images", plan=self._plan), tiles.n_blocks, 1
            )

    def __len__(self) -> int:
        return self._tiling.n_images

    def __repr__(self) -> str:
        return f"<MotifCode of {len(self):,} images, {len(self._model.shapes):,} motifs>"

    @functools.cached_property
    def length(self) -> int:
        return len(self) + run_pass(
            self._blocks, _block_length, operator.add, title="code length", minor=True, plan=self._plan
        )

    def decode(self) -> Maps:
        """Return the images that the code describes, in the form and type of the originals.

        The mean squared error of each, over the pixels that have data, is at most `alpha_`.
        """
        import dask.array as da

        tiling, is_lazy = self._tiling, not self._blocks.in_memory
        decode = functools.partial(_decode, self._model, self._dtype, self._blocks)
        arrays: Any = da if is_lazy else np
        sent_once = dask.delayed(decode, traverse=False)
        bands: dict[int, dict[int, list[Any]]] = {}
        for index in range(tiling.n_blocks):
            parts = dask.delayed(operator.call)(sent_once, index) if is_lazy else decode(index)
            for number, region in enumerate(tiling.regions(index)):
                shape = *region.shape, self._model.n_channels
                part = da.from_delayed(parts[number], shape, self._dtype) if is_lazy else parts[number]
                bands.setdefault(region.first_image, {}).setdefault(region.top, []).append([part])
        stacks = [arrays.block(list(each.values())) for each in bands.values()]
        stacks = stacks if self._has_channel_axis else [each[..., 0] for each in stacks]
        return [image for each in stacks for image in each] if self._is_list else arrays.concatenate(stacks)


def codebook_length(model: Model) -> int:
    """Count symbols as for fragments: a place and its values for each pixel, and 2. A rule takes 3."""
    pixels = sum(int(shape.support.sum()) for shape in model.full_shapes)
    return (1 + model.n_channels) * pixels + 2 * len(model.shapes) + 3 * len(model.grammar.rules)
