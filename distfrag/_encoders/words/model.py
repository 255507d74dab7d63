"""Fitted visual words: the word at each pixel of a tile, and the tile's share of its image's features."""

import functools
import itertools
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from distfrag._data.images.collection import Tile
from distfrag._data.images.maps import PerImage
from distfrag._encoders.encoder import EncoderModel, Grid, whole_tile
from distfrag._encoders.model import Fit
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import whole_windows
from distfrag._encoders.shades import Mixer, PixelRange, thinned
from distfrag._encoders.words.vocabulary import Vocabulary
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Location, folder_at
from distfrag._runtime.stores.models import Array, DiskForm
from distfrag._runtime.stores.store import Store, is_store, open_store

MOST_CHANNELS = 4  # More are reduced to their principal components.
LLOYD_STEPS = 20
_PARTS = 16  # Of a sample, which would take too much memory in float64 all at once.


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
class WordModel(EncoderModel):
    mixer: Annotated[Mixer, Stored("mixer")]
    vocabulary: Annotated[Vocabulary, Stored("vocabulary")]

    @classmethod
    def learn(cls, windows: np.ndarray, n_words: int, seed: int, fit: Fit) -> Self:
        """Learn from windows of pixels (n, size, size, channel)."""
        pixel_range = PixelRange.learn(windows.reshape(-1, windows.shape[3]))
        parts = [pixel_range(part) for part in np.array_split(windows, _PARTS)]
        if all((shades == shades[:, :1, :1]).all() for shades in parts):
            raise InputError(
                f"each of the {len(windows):,} sampled windows is constant, so there are no words to learn; "
                "give images that are not constant"
            )
        mixer = Mixer.at_most(pixel_range(thinned(windows.reshape(-1, windows.shape[3]))), MOST_CHANNELS)
        mixed = np.concatenate([mixer(shades) for shades in parts if len(shades)])
        kmeans = KMeans(n_words, max_iter=LLOYD_STEPS, random_state=seed)
        return cls(fit, pixel_range, mixer, Vocabulary.learn(mixed, kmeans, "window", by_contrast=True))

    def disk_form(self) -> DiskForm:
        form, pictures = (
            super().disk_form(),
            Array(self.vocabulary.pictures(), ["word", "y", "x", "word_channel"]),
        )
        return form._replace(arrays={"word_pictures": pictures, **form.arrays})

    @property
    def _across(self) -> int:
        return int(self.fit.settings["grid"])

    @property
    def halo(self) -> int:
        return self.vocabulary.size - 1

    def _read(self, tile: Tile) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the tile's shades, and which windows are free of nodata, unless all are."""
        usable = None if tile.valid is None else whole_windows(tile.valid, self.vocabulary.size)
        return self.mixer(self.pixel_range(tile.pixels)), usable

    def words(self, tile: Tile) -> np.ndarray:
        """Return the word of the window around each pixel of the core, or of the nearest in the image."""
        shades, usable = self._read(tile)
        words = self.vocabulary.nearest(shades)
        if usable is not None:
            words[~usable] = -1
        before = self.halo // 2
        return tile.crop(np.pad(words, [(0, 0), *[(before, self.halo - before)] * 2], "edge"))

    def share(self, tile: Tile) -> np.ndarray:
        """Return sums (n, cell, words + 1) over the windows that start in the core."""
        height, width = tile.core.image_shape
        rows = _cuts(height - self.halo, self._across, tile.core.rows, tile.extent.top)
        columns = _cuts(width - self.halo, self._across, tile.core.columns, tile.extent.left)
        boxes = [(*row, *column) for row in rows for column in columns]
        return self.vocabulary.score_sums(*self._read(tile), boxes).swapaxes(0, 1)

    def grid(self, tile: Tile) -> Grid:
        """The cells are those of an image's features, as if the tile were the image."""
        shares = self.share(whole_tile(tile.pixels, tile.valid))
        vectors = self.vector.rows(shares).reshape(len(shares), self._across, self._across, -1)
        return Grid(tile, vectors, tile.extent.shape[1:])

    @property
    def vector(self) -> PerImage:
        finish = functools.partial(_root_means, self.vocabulary.score_units)
        return PerImage((self._across**2 * self.vocabulary.n_words,), np.float32, np.add, finish)


def open_words(location: Location) -> Store:
    """Open the vocabulary in a folder that `words` made, or a store that holds one."""
    inside = folder_at(location).path("words.zarr")
    store = open_store(
        inside if not is_store(location) and is_store(inside) else location, "words", "features"
    )
    if "word_pictures" not in store:
        raise InputError(f"{store} holds an encoder that is not of words; use it with `distfrag apply`")
    return store
