"""Fitted visual words: the word at each pixel of a tile, and the tile's share of its image's features."""

import functools
import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from distfrag._data.images.maps import PerImage
from distfrag._data.images.tiles import Tile
from distfrag._encoders.words.levels import Mixer, PixelRange
from distfrag._encoders.words.planes import whole_windows
from distfrag._encoders.words.vocabulary import Vocabulary
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._runtime.errors import InputError

MOST_CHANNELS = 4  # More are reduced to their principal components.
LLOYD_STEPS = 20


def _cuts(length: int, grid: int, core: slice, origin: int) -> list[tuple[int, int]]:
    """Cut `length` places into `grid` runs. Return their parts inside `core`, counted from `origin`."""
    edges = (2 * length * np.arange(grid + 1) + grid) // (2 * grid)
    return list(itertools.pairwise((np.clip(edges, core.start, core.stop) - origin).tolist()))


def _root_means(units: float, sums: np.ndarray) -> np.ndarray:
    """Turn sums (n, cell, words + 1) into rows. A cell without a window gives zeros."""
    means = sums[..., :-1].astype(np.float32, order="C")
    means /= (units * np.maximum(sums[..., -1:], 1)).astype(np.float32)
    return np.sqrt(means, out=means).reshape(len(sums), -1)


@dataclass(frozen=True, eq=False)
class WordModel:
    pixel_range: PixelRange
    mixer: Mixer
    vocabulary: Vocabulary

    @classmethod
    def learn(cls, windows: np.ndarray, n_words: int, seed: int) -> Self:
        """Learn from windows of pixels (n, size, size, channel)."""
        pixel_range = PixelRange.learn(windows.reshape(-1, windows.shape[3]))
        levels = np.concatenate([pixel_range(part) for part in np.array_split(windows, 16)])
        if (levels == levels[:, :1, :1]).all():
            raise InputError(
                f"each of the {len(windows):,} sampled windows is constant, so there are no words to learn; "
                "give images that are not constant"
            )
        mixer = Mixer.at_most(levels.reshape(-1, levels.shape[3]), MOST_CHANNELS)
        kmeans = KMeans(n_words, max_iter=LLOYD_STEPS, random_state=seed)
        return cls(pixel_range, mixer, Vocabulary.learn(mixer(levels), kmeans, "window", by_contrast=True))

    @property
    def halo(self) -> int:
        return self.vocabulary.size - 1

    def _read(self, tile: Tile) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the tile's levels, and which windows are free of nodata, unless all are."""
        usable = None if tile.valid is None else whole_windows(tile.valid, self.vocabulary.size)
        return self.mixer(self.pixel_range(tile.pixels)), usable

    def words(self, tile: Tile) -> np.ndarray:
        """Return the word of the window around each pixel of the core, or of the nearest in the image."""
        levels, usable = self._read(tile)
        words = self.vocabulary.nearest(levels)
        if usable is not None:
            words[~usable] = -1
        before = self.halo // 2
        return tile.crop(np.pad(words, [(0, 0), *[(before, self.halo - before)] * 2], "edge"))

    def score_sums(self, grid: int, tile: Tile) -> np.ndarray:
        """Return sums (n, cell, words + 1) over the windows that start in the core."""
        height, width = tile.core.image_shape
        rows = _cuts(height - self.halo, grid, tile.core.rows, tile.extent.top)
        columns = _cuts(width - self.halo, grid, tile.core.columns, tile.extent.left)
        boxes = [(*row, *column) for row in rows for column in columns]
        return self.vocabulary.score_sums(*self._read(tile), boxes).swapaxes(0, 1)

    def features(self, grid: int) -> PerImage:
        """Return how an image's `score_sums` become its features."""
        finish = functools.partial(_root_means, self.vocabulary.score_units)
        return PerImage((grid * grid * self.vocabulary.n_words,), np.float32, np.add, finish)
