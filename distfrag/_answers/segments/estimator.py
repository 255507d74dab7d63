"""`Segmenter`."""

import os
from collections.abc import Iterable
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from distfrag._answers.segments.marks import Labels
from distfrag._answers.segments.method import Model, SegmentsMethod, areas_of, label_values, note_empty, tally
from distfrag._data.images.images import as_images
from distfrag._data.images.maps import map_pixels
from distfrag._data.images.method import ImagesLike, Maps
from distfrag._encoders.base import ImageEstimator, RandomState
from distfrag._encoders.resizing import grid_encoder
from distfrag._encoders.words.estimator import VisualWords, given_words
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Location
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.store import Store

LabelMaps: TypeAlias = Iterable[ArrayLike | None] | Location


class Segmenter(ImageEstimator[Model]):
    """Labels every pixel by the texture and colour around it, with the same labels in all images.

    Visual words, contrasts and colours are counted in windows, and the windows are clustered by
    whichever of these separate them most clearly; photographs, whose parts are not even surfaces, by
    colour and contrast. Borders are then placed from small patches. Given `labels`, it learns those
    in place of the clusters.

    Parameters
    ----------
    n_segments : int
        The number of kinds of region. Each may occur in many places.
    window : int
        The side, in pixels, of a square that shows a texture well. Smaller regions are smoothed away.
    words : VisualWords, optional
        The vocabulary to count. One that is not fitted is fitted on the same images. By default 128
        words of 5x5 are learned.
    encoder : str or path
        "words" needs no network. With a network, such as "dinov2", its vectors are grouped, and join the
        counts as evidence. See `Encoder` for the names.
    size : int, optional
        The side at which a network sees each image, or each tile of a large one. By default about 364.
    per_image : bool
        Segment each image alone, as suits photographs. A label then means nothing in another image.
    texture_only : bool
        Leave brightness and colour out. By default they are used where they separate regions.
    random_state : int, numpy generator or None

    Attributes
    ----------
    classes_ : array
        The labels that `predict` can give.
    n_channels_ : int
    """

    _method = SegmentsMethod

    def __init__(
        self,
        n_segments: int = 4,
        window: int = 33,
        words: VisualWords | None = None,
        *,
        encoder: Location = "words",
        size: int | None = None,
        per_image: bool = False,
        texture_only: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_segments = n_segments
        self.window = window
        self.words = words
        self.encoder = encoder
        self.size = size
        self.per_image = per_image
        self.texture_only = texture_only
        self.random_state = random_state

    def _checked(self, labels: Labels | None = None) -> SegmentsMethod:
        seed = seed_from(self.random_state)
        words = None if self.words is None else given_words(self.words, seed)
        count, encoder = (
            self.n_segments if labels is None else None,
            grid_encoder(self.encoder, self.size, seed),
        )
        return SegmentsMethod(
            count, self.window, self.texture_only, seed, words, encoder, labels, self.per_image
        )

    @classmethod
    def _unfitted(cls, model: Model) -> Self:
        settings = model.fit.settings
        return cls(
            len(label_values(model)),
            settings["window"],
            encoder=settings.get("encoder", "words"),
            size=settings.get("size"),
            per_image=bool(settings.get("per_image")),
            texture_only=settings["texture_only"],
            random_state=settings["seed"],
        )

    def fit(self, X: ImagesLike, y: object = None, *, labels: LabelMaps | None = None) -> Self:
        """Learn kinds of region from a random sample of the images, or from some labelled pixels.

        Parameters
        ----------
        X : array of shape (n, y, x[, channel]), list of arrays (y, x[, channel]), or image store
            NumPy, Dask, Zarr and xarray arrays work. Masked pixels are nodata.
        y : ignored
            Label maps are refused here: they go in `labels`.
        labels : array of shape (n, y, x), list of arrays (y, x) or None, or folder, optional
            Whole numbers up to 32,767, with -1 where a pixel is unlabelled. They take the place of
            `n_segments`. A folder of label images, for an image store, is read as the command reads it.
        """
        if (isinstance(y, list | tuple) and any(np.ndim(each) > 1 for each in y)) or getattr(
            y, "ndim", 0
        ) > 1:
            raise InputError(
                "label maps do not go in y; pass them as `labels`, with -1 where there is no label"
            )
        if labels is None:
            return self._fit(self._checked(), X)
        return self._fit(
            self._checked(
                Labels.of_files(labels) if isinstance(labels, str | os.PathLike) else Labels.of_maps(labels)
            ),
            X,
        )

    @property
    def classes_(self) -> np.ndarray:
        return label_values(self._fitted())

    def predict(self, X: ImagesLike) -> Maps:
        """Return each pixel's segment, or the label that it was taught, as int16 maps in the form of X.

        Nodata is -1. A segment that is empty in NumPy images is noted in the log.
        """
        model, images = self._fitted(), as_images(X)
        plan = SegmentsMethod.of(model).plan_pass(images)
        maps = map_pixels(
            images.tiles(model.halo), model.labeller(images, plan), np.int16, title="segmenting", plan=plan
        )
        if images.in_memory:
            note_empty(model, *tally(areas_of(maps, self.classes_)))
        return maps

    def fit_predict(self, X: ImagesLike, y: object = None, *, labels: LabelMaps | None = None) -> Maps:
        images = as_images(X)
        return self.fit(images, y, labels=labels).predict(images)


def load_model(store: Store) -> Segmenter:
    return Segmenter._load(store)
