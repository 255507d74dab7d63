"""`NoveltyDetector`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from distfrag._answers.novelty.method import NoveltyMethod, checked_mask
from distfrag._answers.novelty.model import SCORE, NoveltyModel
from distfrag._data.images.method import ImagesLike, Maps, Values
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._encoders.resizing import grid_encoder
from distfrag._runtime.options import Location
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.store import Store


class NoveltyDetector(ImageEstimator[NoveltyModel]):
    """Finds the images, and the places in them, that are unlike those it was fitted on.

    Robust k-means learns the normal windows, or the normal vectors of a network, and the detector learns
    what is usual at each place. Fit it on normal images, or on a collection of which most is normal.

    Parameters
    ----------
    encoder : str or path
        "words" needs no network. A network, such as "dinov2", does far better. See `Encoder` for the names.
    false_alarms : float
        The share of new normal images that may be called suspect. It takes 1 / false_alarms - 1 images.
    size : int, optional
        The side at which a network sees each image, or each tile of a large one. By default about 364.
    mask : array of shape (y, x), or path of an image, optional
        Not zero where every image is to be left out.
    random_state : int, numpy generator or None

    Attributes
    ----------
    threshold_ : float or None
        An image is suspect if its heat map passes this. It is set on held-out images, so one is too few.
    offset_ : float
        Minus `threshold_`: the same on the scale of `score_samples`.
    normal_scores_ : array or None
        The peaks of the held-out images, sorted.
    n_channels_ : int
    """

    _method = NoveltyMethod

    def __init__(
        self,
        encoder: Location = "words",
        false_alarms: float = 0.05,
        *,
        size: int | None = None,
        mask: ArrayLike | Location | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.encoder = encoder
        self.false_alarms = false_alarms
        self.size = size
        self.mask = mask
        self.random_state = random_state

    def _checked(self) -> NoveltyMethod:
        seed = seed_from(self.random_state)
        return NoveltyMethod(
            seed, self.false_alarms, grid_encoder(self.encoder, self.size, seed), checked_mask(self.mask)
        )

    @classmethod
    def _unfitted(cls, model: NoveltyModel) -> Self:
        settings = NoveltyMethod.of(model).settings()
        encoder, rate, seed = settings["encoder"], settings["false_alarms"], settings["seed"]
        return cls(encoder, rate, size=settings.get("size"), mask=model.mask, random_state=seed)

    @property
    def threshold_(self) -> float | None:
        return self._fitted().threshold

    @property
    def offset_(self) -> float:
        return -self._fitted().required_threshold()

    @property
    def normal_scores_(self) -> np.ndarray | None:
        return self._fitted().normal_scores

    def maps(self, X: ImagesLike) -> Maps:
        """Return float32 heat maps in the form of X, all on one scale. Nodata and the mask are NaN."""
        return self._map_pixels(X, self._fitted().heat, np.float32)

    def score_samples(self, X: ImagesLike) -> Values:
        """Return minus the peak of each image's heat map: the most unusual images score lowest.

        An image that is all nodata scores NaN. Lazy input gives a Dask array.
        """
        return -self._map_images(X, self._fitted().peaks, SCORE)

    def decision_function(self, X: ImagesLike) -> Values:
        """Return how far each image's peak lies below the threshold. It is negative for a suspect."""
        return -self.offset_ + self.score_samples(X)

    def predict(self, X: ImagesLike) -> Values:
        """Return -1 for each image that is suspect, and 1 for the others."""
        return 1 - 2 * (self.decision_function(X) < 0)

    def fit_predict(self, X: ImagesLike, y: object = None) -> Values:
        return self.fit(X).predict(X)


def load_model(store: Store) -> NoveltyDetector:
    return NoveltyDetector._load(store)
