"""The base of the estimators of encoders, segments and novelty. Each is the face of an `ImageMethod`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distfrag._data.images.collection import Tile
from distfrag._data.images.images import as_images
from distfrag._data.images.maps import PerImage, map_images, map_pixels
from distfrag._data.images.method import ImageMethod, ImagesLike, Maps, Values
from distfrag._encoders.model import PixelModel
from distfrag._runtime.job import save_store
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.stores.store_destination import StoreDestination

M = TypeVar("M", bound=PixelModel)
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None


class ImageEstimator(BaseEstimator, ABC, Generic[M]):
    _method: ClassVar[type[ImageMethod[Any]]]
    _model: M

    @abstractmethod
    def _checked(self) -> ImageMethod[M]:
        """Return the method that the parameters ask for."""

    @classmethod
    @abstractmethod
    def _unfitted(cls, model: M) -> Self:
        """Return the estimator with the parameters that a model was fitted with."""

    def _fit(self, method: ImageMethod[M], X: ImagesLike) -> Self:
        images = as_images(X)
        method.plan_fit(images)
        with single_threaded_blas:
            self._model = method.fit(images)
        return self

    def fit(self, X: ImagesLike, y: object = None) -> Self:
        """Learn from a random sample of the images.

        Parameters
        ----------
        X : array of shape (n, y, x[, channel]), list of arrays (y, x[, channel]), or image store
            NumPy, Dask, Zarr and xarray arrays work. Masked pixels are nodata.
        y : ignored
        """
        return self._fit(self._checked(), X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fitted(self) -> M:
        check_is_fitted(self)
        return self._model

    @property
    def n_channels_(self) -> int:
        return self._fitted().n_channels

    def _map_pixels(self, X: ImagesLike, work: Callable[[Tile], np.ndarray], dtype: DTypeLike) -> Maps:
        model, images = self._fitted(), as_images(X)
        plan, work = self._method.of(model).plan_pass(images, model), model.on_scale(images, work)
        return map_pixels(images.tiles(model.halo), work, dtype, title=self._method.kind, plan=plan)

    def _map_images(self, X: ImagesLike, work: Callable[[Tile], np.ndarray], row: PerImage) -> Values:
        model, images = self._fitted(), as_images(X)
        plan, work = self._method.of(model).plan_pass(images, model), model.on_scale(images, work)
        return map_images(images.tiles(model.halo), work, row, title=self._method.kind, plan=plan)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the fitted model to a Zarr store that `distfrag.load` opens."""
        model = self._fitted()

        def write(output: Output) -> Summary:
            model.write(output)
            return {}

        settings, inputs = model.fit.settings, {"model": model.fingerprint()}
        save_store(
            StoreDestination(path, self._method.kind, settings=settings, inputs=inputs, overwrite=overwrite),
            write,
        )

    @classmethod
    def _load(cls, store: Store) -> Self:
        model = cls._method.read(store)
        estimator = cls._unfitted(model)
        estimator._model = model
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
