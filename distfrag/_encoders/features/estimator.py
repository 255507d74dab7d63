"""`Encoder`."""

from typing import Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from distfrag._data.images.images import as_images
from distfrag._data.images.method import ImagesLike, Values
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._encoders.encoder import EncoderModel, encode
from distfrag._encoders.features.method import FeaturesMethod
from distfrag._encoders.resizing import Resizing
from distfrag._encoders.words.estimator import VisualWords
from distfrag._encoders.words.method import WordsMethod
from distfrag._runtime.options import Location
from distfrag._runtime.parameters import is_word, seed_from
from distfrag._runtime.stores.store import Store


class Encoder(TransformerMixin, ImageEstimator[EncoderModel]):
    """A vector for each image, from a pretrained network or from its pixels.

    A fit learns only how pixels are scaled, and a vocabulary or a whitening where there is one. Without
    `fit`, the first images that are transformed serve for it, so that later vectors compare with theirs.

    Parameters
    ----------
    name : str or path
        "dinov2", any "timm/..." or "hf-hub:..." name, or a folder with a config.json and a
        model.safetensors that timm saved; these need ``distfrag[networks]``. Or "words", "pixels" or
        "whitened".
    size : int, optional
        The side at which an image is seen: by default a network's own, 224 for DINOv2, and 16 for pixels
        and whitened. For words, the side of a word.
    random_state : int, numpy generator or None

    Attributes
    ----------
    n_channels_ : int

    Examples
    --------
    >>> Encoder("pixels", size=4).transform(np.zeros((5, 32, 48, 3), np.uint8)).shape
    (5, 48)
    """

    _method = FeaturesMethod

    def __init__(
        self, name: Location = "words", size: int | None = None, *, random_state: RandomState = 0
    ) -> None:
        self.name = name
        self.size = size
        self.random_state = random_state

    def _checked(self) -> FeaturesMethod:
        seed = seed_from(self.random_state)
        if is_word(self.name, WordsMethod.kind):
            return FeaturesMethod(
                WordsMethod(size=WordsMethod.size if self.size is None else self.size, seed=seed)
            )
        return FeaturesMethod(Resizing.named(self.name, self.size, seed))

    @classmethod
    def _unfitted(cls, model: EncoderModel) -> Self:
        settings = model.fit.settings
        return cls(settings["encoder"], settings["size"], random_state=settings["seed"])

    def transform(self, X: ImagesLike) -> Values:
        """Return float32 vectors (n, d). Lazy input gives a Dask array."""
        images = as_images(X)
        model = self._model if hasattr(self, "_model") else self.fit(images)._model
        return encode(model, FeaturesMethod.of(model).recipe, images)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array([f"encoder{number}" for number in range(self._fitted().vector.shape[0])], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def load_model(store: Store) -> Encoder | VisualWords:
    return VisualWords._load(store) if "word_pictures" in store else Encoder._load(store)
