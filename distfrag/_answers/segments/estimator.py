"""`Segmenter`."""

from typing import Any

import numpy as np

from distfrag._answers.segments.method import SegmentsMethod
from distfrag._answers.segments.model import SegmentModel
from distfrag._data.images.images import as_images
from distfrag._data.images.method import ImagesLike, Maps
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._encoders.words.estimator import VisualWords, given_words
from distfrag._runtime.stores.store import Store


class Segmenter(ImageEstimator[SegmentModel]):
    """Labels every pixel by the texture and colour around it, with the same labels in all images.

    Visual words, contrasts and colours are counted in windows, and the windows are clustered by
    whichever of these separate them most clearly; photographs, whose parts are not even surfaces, by
    colour and contrast. Borders are then placed from small patches.

    Parameters
    ----------
    n_segments : int
        The number of kinds of region. Each may occur in many places.
    window : int
        The side, in pixels, of a square that shows a texture well. Smaller regions are smoothed away.
    words : VisualWords, optional
        The vocabulary to count. One that is not fitted is fitted on the same images. By default 128
        words of 5x5 are learned.
    texture_only : bool
        Leave brightness and colour out. By default they are used where they separate regions.
    random_state : int, numpy generator or None

    Attributes
    ----------
    n_channels_ : int
    """

    _method = SegmentsMethod

    def __init__(
        self,
        n_segments: int = 4,
        window: int = 33,
        words: VisualWords | None = None,
        *,
        texture_only: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_segments = n_segments
        self.window = window
        self.words = words
        self.texture_only = texture_only
        self.random_state = random_state

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        return (
            settings
            if self.words is None
            else {**settings, "words": given_words(self.words, settings["seed"])}
        )

    def predict(self, X: ImagesLike) -> Maps:
        """Return each pixel's segment, as int16 maps in the form of X, with -1 at nodata."""
        return self._map_pixels(X, self._fitted().labels, np.int16)

    def fit_predict(self, X: ImagesLike, y: object = None) -> Maps:
        images = as_images(X)
        return self.fit(images).predict(images)


def load_model(store: Store) -> Segmenter:
    return Segmenter._load(store)
