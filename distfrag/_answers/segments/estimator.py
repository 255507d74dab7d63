"""`Segmenter`."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import clone

from distfrag._answers.segments.cues import WORD_SIZE
from distfrag._answers.segments.learn import learn_segments
from distfrag._answers.segments.model import CellGrid, SegmentModel
from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.images.maps import map_pixels
from distfrag._encoders.words.base import ImageEstimator
from distfrag._encoders.words.estimator import VisualWords
from distfrag._encoders.words.levels import PixelRange
from distfrag._encoders.words.model import WordModel
from distfrag._encoders.words.samples import draw_crops, sample_pixels
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.store import Store

_SAMPLED_CELLS = 140_000
_CROP_WINDOWS = 3  # A crop's side.
_MOST_SEGMENTS, _LEAST_WINDOW, _WIDEST_WINDOW = 256, 9, 257


class Segmenter(ImageEstimator):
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

    _kind = "segments"
    _model_class = SegmentModel

    def __init__(
        self,
        n_segments: int = 4,
        window: int = 33,
        words: VisualWords | None = None,
        *,
        texture_only: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_segments = n_segments
        self.window = window
        self.words = words
        self.texture_only = texture_only
        self.random_state = random_state

    def _check_parameters(self) -> None:
        if whole_number("n_segments", self.n_segments, 2) > _MOST_SEGMENTS:
            raise InputError(f"there can be at most {_MOST_SEGMENTS} segments; lower `n_segments`")
        if whole_number("window", self.window, _LEAST_WINDOW) > _WIDEST_WINDOW:
            raise InputError(
                f"a window is at most {_WIDEST_WINDOW} wide; lower `window`, and reduce the images"
            )
        if not isinstance(self.words, VisualWords | None):
            raise InputError(
                f"`words` must be a VisualWords, such as distfrag.load(path), not {self.words!r}"
            )
        if not isinstance(self.texture_only, bool | np.bool_):
            raise InputError(f"`texture_only` must be True or False, not {self.texture_only!r}")

    def _check_sizes(self, images: Images) -> None:
        images.require_size(self.window, "lower `window`, or leave that image out")

    def _wanted_pixels(self) -> int:
        return _SAMPLED_CELLS * CellGrid(self.window).side ** 2

    def _plan_fit(self, images: Images) -> None:
        n_words = 0
        if self.words is not None:
            n_words = self.words.n_words
            if self.words._is_fitted:
                self.words._new_images(images)
        pixels, grid = sample_pixels(images, self._wanted_pixels()), CellGrid(self.window)
        pixel_bytes = images.n_channels * (2 * images.dtype.itemsize + 4) + 16
        site_bytes = 24 * (270 + n_words) + 80 * self.n_segments
        held = pixels * pixel_bytes + pixels // (grid.side * max(1, grid.span // 4)) ** 2 * site_bytes
        task = images.tiles().block_bytes
        plan_memory("learning segments", driver_bytes=held, task_bytes=task, cure="lower `n_segments`")

    def _plan(self, images: Images) -> MemoryPlan:
        grid = CellGrid(self.window)
        tiles = images.tiles(grid.halo(WORD_SIZE if self.words is None else self.words.size))
        pixel_bytes = 14 * images.n_channels + 40 + 32 * self.n_segments // grid.side**2
        task = tiles.block_bytes + tiles.block_pixels * pixel_bytes
        return plan_memory("segmenting", task_bytes=task, cure="lower `n_segments` or `window`")

    def _given_words(self, images: Images, seed: int) -> WordModel | None:
        if (words := self.words) is None:
            return None
        if not words._is_fitted:
            words = clone(words).set_params(
                random_state=seed if words.random_state is None else words.random_state
            )
            words.fit(images)
        factor, theirs = words._scale_factor(images), words._model.pixel_range
        return dataclasses.replace(
            words._model, pixel_range=PixelRange(theirs.low / factor, theirs.high / factor)
        )

    def _learn(self, images: Images, seed: int) -> SegmentModel:
        words, grid = self._given_words(images, seed), CellGrid(int(self.window))
        rng = np.random.default_rng([seed, 0])
        crops = draw_crops(images, self._wanted_pixels(), _CROP_WINDOWS * grid.window, rng)
        return learn_segments(
            crops, self.n_segments, grid, words=words, texture_only=self.texture_only, seed=seed
        )

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "words": None}  # Given words become a part of the model.

    def predict(self, X: Any) -> Any:
        """Return each pixel's segment, as int16 maps in the form of X, with -1 at nodata."""
        images = self._new_images(X)
        tiles, work = images.tiles(self._model.halo), self._on_scale(images, self._model.labels)
        return map_pixels(tiles, work, np.int16, title="segmenting", plan=self._as_fitted()._plan(images))

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        images = as_images(X)
        return self.fit(images).predict(images)


def load_model(store: Store) -> Segmenter:
    return Segmenter._from_store(store)
