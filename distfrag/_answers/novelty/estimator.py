"""`NoveltyDetector`."""

from typing import Any

import numpy as np

from distfrag._answers.novelty.learn import learn_normal
from distfrag._answers.novelty.model import HALO, SCORE, WORD_SIZE, NoveltyModel
from distfrag._data.images.collection import Images
from distfrag._data.images.maps import map_images, map_pixels
from distfrag._encoders.words.base import ImageEstimator
from distfrag._encoders.words.samples import draw_crops, sample_pixels
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.stores.store import Store

_SAMPLED_PIXELS, _CROP_SIDE = 8 << 20, 192


class NoveltyDetector(ImageEstimator):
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

    _kind = "novelty"
    _model_class = NoveltyModel

    def __init__(self, *, random_state: Any = None) -> None:
        self.random_state = random_state

    def _check_parameters(self) -> None:
        pass

    def _check_sizes(self, images: Images) -> None:
        images.require_size(WORD_SIZE, "leave that image out")

    def _plan_fit(self, images: Images) -> None:
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 6) + 12
        held = sample_pixels(images, _SAMPLED_PIXELS) * pixel_bytes + (80 << 20)
        plan_memory("learning what is normal", driver_bytes=held, task_bytes=images.tiles().block_bytes)

    def _plan(self, images: Images) -> MemoryPlan:
        tiles = images.tiles(HALO)
        task = tiles.block_bytes + tiles.block_pixels * (30 * images.n_channels + 40)
        return plan_memory("scoring novelty", task_bytes=task)

    def _learn(self, images: Images, seed: int) -> NoveltyModel:
        return learn_normal(
            draw_crops(images, _SAMPLED_PIXELS, _CROP_SIDE, np.random.default_rng([seed, 0])), seed
        )

    def maps(self, X: Any) -> Any:
        """Return float32 heat maps in the form of X: higher is more unusual, and nodata is NaN.

        Most normal places are near 0, and the peak of a small normal image is usually below 3.
        """
        images = self._new_images(X)
        work = self._on_scale(images, self._model.heat)
        return map_pixels(images.tiles(HALO), work, np.float32, title="heat maps", plan=self._plan(images))

    def score_samples(self, X: Any) -> Any:
        """Return minus the peak of each image's heat map: the most unusual images score lowest.

        An image that is all nodata scores NaN. Lazy input gives a Dask array.
        """
        images = self._new_images(X)
        work = self._on_scale(images, self._model.peaks)
        return -map_images(images.tiles(HALO), work, SCORE, title="scoring", plan=self._plan(images))


def load_model(store: Store) -> NoveltyDetector:
    return NoveltyDetector._from_store(store)
