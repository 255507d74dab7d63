"""`VisualWords`."""

import functools
import logging
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from distfrag._data.images.collection import Images
from distfrag._data.images.maps import map_images, map_pixels
from distfrag._data.images.sampling import sample_windows
from distfrag._encoders.words.base import ImageEstimator
from distfrag._encoders.words.model import MOST_CHANNELS, WordModel
from distfrag._encoders.words.samples import MOST_VALUES
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

_MOST_WORDS = 16384
_MOST_WINDOW_VALUES = 1024

_log = logging.getLogger("distfrag")


class VisualWords(TransformerMixin, ImageEstimator):
    """A vocabulary of small windows, and from it a vector of features for each image.

    Windows lose their mean and contrast, are whitened, and are clustered by k-means (Coates, Lee and
    Ng 2011). At each place, a word scores by how much it is nearer than the average word. An image's
    features are the square roots of the mean scores in each cell of a grid.

    Parameters
    ----------
    n_words : int
    size : int
        The side of a window, in pixels.
    grid : int
        Cells along each side of an image. 1 ignores where things lie. It may be changed after `fit`.
    sample : int
        The number of windows to learn from, drawn uniformly; fewer if they hold 50 million values.
    random_state : int, numpy generator or None

    Attributes
    ----------
    words_ : array of shape (n_words, size, size[, channel])
        The words, as normalised windows. More than 4 channels are reduced to 4 principal components.
    n_channels_ : int
    """

    _kind = "words"
    _model_class = WordModel

    def __init__(
        self,
        n_words: int = 256,
        size: int = 6,
        grid: int = 3,
        *,
        sample: int = 100_000,
        random_state: Any = None,
    ) -> None:
        self.n_words = n_words
        self.size = size
        self.grid = grid
        self.sample = sample
        self.random_state = random_state

    def _check_parameters(self) -> None:
        if whole_number("n_words", self.n_words, 2) > _MOST_WORDS:
            raise InputError(f"a vocabulary has at most {_MOST_WORDS:,} words; lower `n_words`")
        whole_number("size", self.size, 2)
        whole_number("grid", self.grid)
        whole_number("sample", self.sample, self.n_words)

    def _check_sizes(self, images: Images) -> None:
        images.require_size(self.size, "lower `size`, or leave that image out")

    def _n_windows(self, images: Images) -> int:
        return min(self.sample, max(self.n_words, MOST_VALUES // (self.size**2 * images.n_channels)))

    def _plan_fit(self, images: Images) -> None:
        n_values = self.size**2 * min(images.n_channels, MOST_CHANNELS)
        if n_values > _MOST_WINDOW_VALUES:
            raise InputError(
                f"a window of {self.size}x{self.size} holds {n_values:,} values, and a word at most "
                f"{_MOST_WINDOW_VALUES:,}; lower `size`, and reduce the images if their details are large"
            )
        read = self.size**2 * images.n_channels * (2 * images.dtype.itemsize + 4)
        held = min(self._n_windows(images), images.n_pixels) * (read + 24 * n_values + 500)
        task = images.tiles(self.size).block_bytes
        plan_memory("learning words", driver_bytes=held, task_bytes=task, cure="lower `sample` or `size`")

    def _plan(self, images: Images, grid: int = 0) -> MemoryPlan:
        """With a `grid`, plan for features and not for maps."""
        tiles, most_images = images.tiles(self.size), int(np.diff(images.tiling.group_starts).max())
        rows = 20 * most_images * grid**2 * self.n_words
        task = tiles.block_bytes + tiles.block_pixels * (20 * images.n_channels + 16) + rows
        return plan_memory("visual words", task_bytes=task, cure="lower `n_words` or `grid`")

    def _learn(self, images: Images, seed: int) -> WordModel:
        windows = sample_windows(
            images, self._n_windows(images), self.size, np.random.default_rng([seed, 0])
        )[0]
        if len(windows) < self.n_words:
            raise InputError(
                f"{self.n_words:,} words need as many windows free of nodata, not {len(windows):,}; "
                "lower `n_words` or `size`, or give more images"
            )
        _log.info("learning %s words from %s random windows", f"{self.n_words:,}", f"{len(windows):,}")
        return WordModel.learn(windows, self.n_words, seed)

    @property
    def words_(self) -> np.ndarray:
        check_is_fitted(self)
        pictures = self._model.vocabulary.pictures()
        return pictures[..., 0] if self.n_channels_ == 1 else pictures

    def _write(self, output: Output) -> None:
        output.put("word_pictures", self._model.vocabulary.pictures(), ["word", "y", "x", "word_channel"])
        self._fitted_settings["grid"] = self.grid
        super()._write(output)

    def _check_grid(self, images: Images) -> None:
        side = (
            (self._model.vocabulary.size if self._is_fitted else self.size)
            + whole_number("grid", self.grid)
            - 1
        )
        images.require_size(side, f"a grid of {self.grid} needs that much, so lower `grid` or `size`")

    def transform(self, X: Any) -> Any:
        """Return float32 features (n, grid * grid * n_words): cell by cell, and in each word by word.

        Windows that touch nodata are left out. Lazy input gives a Dask array.
        """
        images = self._new_images(X)
        self._check_grid(images)
        work = self._on_scale(images, functools.partial(self._model.score_sums, self.grid))
        tiles, row = images.tiles(self._model.halo), self._model.features(self.grid)
        return map_images(tiles, work, row, title="features", plan=self._as_fitted()._plan(images, self.grid))

    def predict(self, X: Any) -> Any:
        """Return the word of the window around each pixel, as int16 maps in the form of X.

        Pixels by the border take the nearest window inside the image. A window that touches nodata gives -1.
        """
        images = self._new_images(X)
        tiles, work = images.tiles(self._model.halo), self._on_scale(images, self._model.words)
        return map_pixels(tiles, work, np.int16, title="words", plan=self._as_fitted()._plan(images))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the features, such as "row0_column2_word17"."""
        check_is_fitted(self)
        places = np.ndindex(self.grid, self.grid, self._model.vocabulary.n_words)
        return np.array([f"row{row}_column{column}_word{word}" for row, column, word in places], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def load_model(store: Store) -> VisualWords:
    return VisualWords._from_store(store)
