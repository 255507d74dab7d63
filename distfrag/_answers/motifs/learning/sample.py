"""The sample that motifs are learned on: some whole blocks of the collection, held by the driver."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from distfrag._answers.motifs.kernels.members import Atlas, cut
from distfrag._answers.motifs.units import LEAST_NOISE, Units, measure_units
from distfrag._data.images.collection import Images
from distfrag._data.images.tiles import Tile
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import gather_pass

_MEASURED_SQUARES = 200_000
_GROUND_SHARE = 0.45
_BLOCK_PIXELS = 1 << 19


def choose_blocks(images: Images, pixels: int | None, seed: int) -> list[int]:
    """Return blocks drawn at random until they hold `pixels`, or all of them."""
    if pixels is None or pixels >= images.n_pixels:
        return list(range(images.tiling.n_blocks))
    chosen, total = [], 0
    for block in np.random.default_rng([seed, 0]).permutation(images.tiling.n_blocks):
        chosen.append(int(block))
        total += sum(region.n_pixels for region in images.tiling.regions(int(block)))
        if total >= pixels:
            break
    return sorted(chosen)


def _tiles_of(block: Block) -> list[Tile]:
    return list(block.data)


def _squares(tile: Tile, share: float, rng: np.random.Generator) -> np.ndarray:
    """Draw windows of 2x2 that hold no nodata."""
    shape = np.array(tile.pixels.shape[:3])
    image, y, x = rng.integers(shape, size=(int(share * shape.prod()) + 1, 3)).T[:, :, None, None]
    index = (
        image,
        np.minimum(y + np.arange(2)[:, None], shape[1] - 1),
        np.minimum(x + np.arange(2), shape[2] - 1),
    )
    return (
        tile.pixels[index] if tile.valid is None else tile.pixels[index][tile.valid[index].all(axis=(1, 2))]
    )


def _ground(piece: np.ndarray, noise: float) -> np.ndarray:
    """Return the colour (channel, 1, 1) at which much of a piece is flat, or NaN."""
    cells = sum(
        piece[:, a::3, b::3][:, : piece.shape[1] // 3, : piece.shape[2] // 3] for a, b in np.ndindex(3, 3)
    )
    colours = np.reshape(cells, (len(piece), -1)) / 9
    colours, none = colours[:, ~np.isnan(colours[0])], np.full((len(piece), 1, 1), np.nan, np.float32)
    span = int(_GROUND_SHARE * colours.shape[1])
    if not span:
        return none
    ordered = np.sort(colours, axis=1)
    widths = ordered[:, span:] - ordered[:, :-span]
    is_flat = widths.min(axis=1).max() <= 0.8 * noise + 0.01 * np.ptp(ordered, axis=1).max()
    return ordered[np.arange(len(piece)), widths.argmin(axis=1) + span // 2, None, None] if is_flat else none


class Sample(Source):
    """*Pieces*, each a small image or a tile of a large one, as float32 (channel, y, x) in `units`.

    As a source, its blocks are lists of pieces.
    """

    in_memory = True

    def __init__(self, images: Images, blocks: Sequence[int], seed: int) -> None:
        parts = gather_pass(images.tiles(), _tiles_of, blocks=blocks, title="reading the sample", minor=True)
        tiles = [tile for part in parts for tile in part]
        self.n_pixels = sum(tile.core.n_pixels for tile in tiles)
        rng, share = np.random.default_rng([seed, 1]), min(1, _MEASURED_SQUARES / self.n_pixels)
        squares = np.concatenate([_squares(tile, share, rng) for tile in tiles])
        if not len(squares):
            raise InputError("the sample holds almost nothing but nodata; raise `sample`, or check `nodata`")
        self.units: Units = measure_units(squares)
        shapes = np.array([tile.core.shape[1:] for tile in tiles for _ in tile.pixels], np.int64)
        starts = np.concatenate([[0], np.cumsum(shapes.prod(axis=1) * images.n_channels)])
        values = np.empty(starts[-1], np.float32)
        self.atlas = Atlas(values, starts, shapes[:, 0].copy(), shapes[:, 1].copy(), images.n_channels)
        self.n_pieces, number = len(shapes), 0
        for tile in tiles:
            for i, pixels in enumerate(tile.pixels):
                self.piece(number)[:] = self.units.planes(
                    pixels, None if tile.valid is None else tile.valid[i]
                )
                number += 1
        self.grounds = self._grounds()
        firsts = np.unique(starts[:-1] // (_BLOCK_PIXELS * images.n_channels), return_index=True)[1]
        self._firsts = np.append(firsts, self.n_pieces)
        super().__init__(len(firsts), 1)

    def _grounds(self) -> np.ndarray:
        return np.array([_ground(self.piece(i), self.units.noise) for i in range(self.n_pieces)])

    def with_noise(self, noise: float) -> Self:
        """Return the same pixels, taken to have this much noise."""
        other = copy.copy(self)
        other.units = dataclasses.replace(self.units, noise=max(noise, LEAST_NOISE))
        other.grounds = other._grounds()
        return other

    def piece(self, number: int) -> np.ndarray:
        atlas = self.atlas
        values = atlas.values[atlas.starts[number] : atlas.starts[number + 1]]
        return values.reshape(atlas.n_channels, atlas.heights[number], atlas.widths[number])

    def read(self, index: int) -> dict[int, np.ndarray]:
        return {number: self.piece(number) for number in range(*self._firsts[index : index + 2])}

    def windows(self, spots: np.ndarray, height: int, width: int) -> np.ndarray:
        """Return (spot, channel, y, x) from these top left corners, with NaN outside the pieces."""
        windows = np.empty((len(spots), self.atlas.n_channels, height, width), np.float32)
        cut(self.atlas, np.ascontiguousarray(spots), windows)
        return windows
