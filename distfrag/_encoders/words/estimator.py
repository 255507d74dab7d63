"""`VisualWords`."""

import dataclasses
from typing import Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from distfrag._data.images.images import as_images
from distfrag._data.images.method import ImagesLike, Maps, Values
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._encoders.encoder import encode
from distfrag._encoders.words.method import WordsMethod
from distfrag._encoders.words.model import WordModel
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import seed_from, whole_number
from distfrag._runtime.stores.store import Store


class VisualWords(TransformerMixin, ImageEstimator[WordModel]):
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

    _method = WordsMethod

    def __init__(
        self,
        n_words: int = 256,
        size: int = 6,
        grid: int = 3,
        *,
        sample: int = 100_000,
        random_state: RandomState = None,
    ) -> None:
        self.n_words = n_words
        self.size = size
        self.grid = grid
        self.sample = sample
        self.random_state = random_state

    def _checked(self) -> WordsMethod:
        return WordsMethod(self.n_words, self.size, self.grid, self.sample, seed_from(self.random_state))

    @classmethod
    def _unfitted(cls, model: WordModel) -> Self:
        method = WordsMethod.of(model)
        return cls(method.n_words, method.size, method.grid, sample=method.sample, random_state=method.seed)

    def _fitted(self) -> WordModel:
        return super()._fitted().with_settings(grid=whole_number("grid", self.grid))

    @property
    def words_(self) -> np.ndarray:
        pictures = self._fitted().vocabulary.pictures()
        return pictures[..., 0] if self.n_channels_ == 1 else pictures

    def transform(self, X: ImagesLike) -> Values:
        """Return float32 features (n, grid * grid * n_words): cell by cell, and in each word by word.

        Windows that touch nodata are left out. Lazy input gives a Dask array.
        """
        model = self._fitted()
        return encode(model, WordsMethod.of(model), as_images(X))

    def predict(self, X: ImagesLike) -> Maps:
        """Return the word of the window around each pixel, as int16 maps in the form of X.

        Pixels by the border take the nearest window inside the image. A window that touches nodata gives -1.
        """
        return self._map_pixels(X, self._fitted().words, np.int16)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the features, such as "row0_column2_word17"."""
        places = np.ndindex(self.grid, self.grid, self._fitted().vocabulary.n_words)
        return np.array([f"row{row}_column{column}_word{word}" for row, column, word in places], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def given_words(words: object, seed: int) -> WordModel | WordsMethod:
    """Return the vocabulary that another estimator was given or, if it is not fitted, the way to learn it."""
    if not isinstance(words, VisualWords):
        raise InputError(f"`words` must be a VisualWords, such as distfrag.load(path), not {words!r}")
    if words.__sklearn_is_fitted__():
        return words._fitted()
    return (
        words._checked()
        if words.random_state is not None
        else dataclasses.replace(words._checked(), seed=seed)
    )


def load_model(store: Store) -> VisualWords:
    return VisualWords._load(store)
