"""`NoveltyDetector`."""

import numpy as np

from distfrag._answers.novelty.method import NoveltyMethod
from distfrag._answers.novelty.model import SCORE, NoveltyModel
from distfrag._data.images.method import ImagesLike, Maps, Values
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._runtime.stores.store import Store


class NoveltyDetector(ImageEstimator[NoveltyModel]):
    """Finds the images, and the places in them, that are unlike those it was fitted on.

    Robust k-means learns the normal windows at four resolutions, and the normal colours and amounts
    of detail. Fit it on normal images, or on a collection of which most is normal.

    Parameters
    ----------
    random_state : int, numpy generator or None

    Attributes
    ----------
    n_channels_ : int
    """

    _method = NoveltyMethod

    def __init__(self, *, random_state: RandomState = None) -> None:
        self.random_state = random_state

    def maps(self, X: ImagesLike) -> Maps:
        """Return float32 heat maps in the form of X: higher is more unusual, and nodata is NaN.

        Most normal places are near 0, and the peak of a small normal image is usually below 3.
        """
        return self._map_pixels(X, self._fitted().heat, np.float32)

    def score_samples(self, X: ImagesLike) -> Values:
        """Return minus the peak of each image's heat map: the most unusual images score lowest.

        An image that is all nodata scores NaN. Lazy input gives a Dask array.
        """
        return -self._map_images(X, self._fitted().peaks, SCORE)


def load_model(store: Store) -> NoveltyDetector:
    return NoveltyDetector._load(store)
