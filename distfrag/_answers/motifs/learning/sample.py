"""The sample that motifs are learned on: some whole blocks of the collection, held by the driver."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from distfrag._answers.motifs.kernels.members import Atlas, cut
from distfrag._answers.motifs.learning.ground import find_grounds, usual_ground, with_scale
from distfrag._answers.motifs.searching.anchors import stacks_of
from distfrag._answers.motifs.searching.searcher import search_bytes
from distfrag._answers.motifs.settings import Settings
from distfrag._answers.motifs.units import LEAST_NOISE, Units, measure_units
from distfrag._data.images.collection import Images, Tile
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.ragged import offsets_of

_MEASURED_SQUARES, _MEASURED_VALUES = 200_000, 600_000
_BYTES_PER_PIXEL = 8  # Beside its values: the anchors, and the map of what is covered.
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


def sample_bytes(n_pixels: int, n_channels: int, itemsize: int = 0) -> int:
    """Return what the driver holds for a sample. While it is made, it holds the tiles too."""
    return n_pixels * (4 * n_channels + max(_BYTES_PER_PIXEL, itemsize * n_channels))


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


def _stacks(tiles: Iterable[Tile], units: Units) -> Iterator[np.ndarray]:
    for tile in tiles:
        for some in stacks_of(*tile.core.shape):
            yield units.planes(tile.pixels[some], None if tile.valid is None else tile.valid[some])


def _measured(tiles: list[Tile], n_pixels: int, settings: Settings, may_blur: bool) -> Units:
    rng = np.random.default_rng([settings.seed, 1])
    share = min(1, min(_MEASURED_SQUARES, _MEASURED_VALUES // tiles[0].pixels.shape[3]) / n_pixels)
    squares = np.concatenate([_squares(tile, share, rng) for tile in tiles])
    if not len(squares):
        raise InputError("the sample holds almost nothing but nodata; raise `sample`, or check `nodata`")
    units, shuffled = measure_units(squares), (tiles[each] for each in rng.permutation(len(tiles)))
    return with_scale(units, _stacks(shuffled, units), settings.max_size) if may_blur else units


class Sample(Source):
    """*Pieces*, each a small image or a tile of a large one, as float32 (channel, y, x) in `units`.

    As a source, its blocks are stacks of pieces of one size, by the number of their first piece.
    """

    in_memory = True

    def __init__(
        self, images: Images, blocks: Sequence[int], settings: Settings, *, may_blur: bool = True
    ) -> None:
        parts = gather_pass(images.tiles(), _tiles_of, blocks=blocks, title="reading the sample", minor=True)
        tiles = [tile for part in parts for tile in part]
        self.n_pixels = sum(tile.core.n_pixels for tile in tiles)
        units, cores = _measured(tiles, self.n_pixels, settings, may_blur), [tile.core for tile in tiles]
        sizes, counts = (
            -(-np.array([core.shape[1:] for core in cores]) // units.shrink),
            [c.n_images for c in cores],
        )
        seams = [
            (c.top > 0, c.left > 0, c.bottom < c.image_shape[0], c.right < c.image_shape[1]) for c in cores
        ]
        self._seams, (heights, widths) = (
            np.repeat(seams, counts, axis=0),
            np.repeat(sizes, counts, axis=0).T.copy(),
        )
        starts = offsets_of(heights * widths * images.n_channels)
        self.atlas = Atlas(np.empty(starts[-1], np.float32), starts, heights, widths, images.n_channels)
        self.nbytes = sample_bytes(int(heights @ widths), images.n_channels)
        self.search_bytes = search_bytes(sizes, len(heights), images.n_channels)
        self._stacks: dict[int, np.ndarray] = {}
        first = 0
        for stack in map(units.coarsened, _stacks(tiles, units)):
            self._stacks[first] = self.atlas.values[starts[first] :][: stack.size].reshape(stack.shape)
            self._stacks[first][:] = stack
            first += len(stack)
        self._adopt(units)
        firsts = np.array(list(self._stacks))
        groups = starts[firsts] // (_BLOCK_PIXELS * images.n_channels)
        self._blocks = np.split(firsts, np.flatnonzero(np.diff(groups)) + 1)
        super().__init__(len(self._blocks), 1)

    def _adopt(self, units: Units) -> None:
        self.grounds = np.concatenate(
            [find_grounds(stack, units.noise, is_print=units.is_coarse) for stack in self._stacks.values()]
        )
        ground = usual_ground(self.grounds)
        self.units = dataclasses.replace(units, ground=None if ground is None else units.mixed(ground).item())

    def with_noise(self, noise: float) -> Self:
        """Return the same pixels, taken to have this much noise."""
        other = copy.copy(self)
        other._adopt(dataclasses.replace(self.units, noise=max(noise, LEAST_NOISE)))
        return other

    def read(self, index: int) -> dict[int, np.ndarray]:
        return {first: self._stacks[first] for first in self._blocks[index].tolist()}

    def is_by_seam(self, spots: np.ndarray, margin: int) -> np.ndarray:
        """Say which spots lie near an edge of their piece at which the image goes on."""
        piece, y, x = spots["piece"], spots["y"], spots["x"]
        gaps = np.column_stack([y, x, self.atlas.heights[piece] - y, self.atlas.widths[piece] - x])
        return np.asarray((self._seams[piece] & (gaps < margin)).any(axis=1))

    def windows(self, spots: np.ndarray, height: int, width: int) -> np.ndarray:
        """Return (spot, channel, y, x) from these top left corners, with NaN outside the pieces."""
        windows = np.empty((len(spots), self.atlas.n_channels, height, width), np.float32)
        cut(self.atlas, np.ascontiguousarray(spots), windows)
        return windows
