"""What the estimators of whole images share: fitting, checking new images, and saving."""

import dataclasses
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.images.sampling import sample_windows
from distfrag._data.images.store import reading_of
from distfrag._data.images.tiles import Tile
from distfrag._encoders.words.store import flatten, read_parts, write_parts
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import save_store
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest
from distfrag._runtime.stores.store_destination import StoreDestination

_SAME_SCALE = 8  # Images of another type are on the model's scale if their peak is within this factor.

_log = logging.getLogger("distfrag")


def _white(dtype: Any) -> float:
    return 1.0 if np.dtype(dtype).kind == "f" else float(np.iinfo(dtype).max)


def _rescaled(work: Callable[[Tile], Any], factor: float, tile: Tile) -> Any:
    return work(dataclasses.replace(tile, pixels=np.multiply(tile.pixels, factor, dtype=float)))


class ImageEstimator(BaseEstimator, ABC):
    """A subclass learns a model, a frozen dataclass with a `pixel_range` and a `halo` that works on tiles."""

    random_state: Any

    _kind: ClassVar[str]  # Of its store.
    _model_class: ClassVar[type]

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _check_sizes(self, images: Images) -> None:
        """Refuse images that are too small."""

    @abstractmethod
    def _plan_fit(self, images: Images) -> None:
        """Refuse a fit that needs too much memory."""

    @abstractmethod
    def _plan(self, images: Images) -> MemoryPlan:
        """Plan a pass of the model over images. It need not be fitted yet."""

    @abstractmethod
    def _learn(self, images: Images, seed: int) -> Any: ...

    def _check_fit(self, images: Images) -> None:
        """Refuse a fit that cannot work, before anything is read or written."""
        self._check_parameters()
        self._check_sizes(images)
        self._plan_fit(images)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a random sample of the images.

        Parameters
        ----------
        X : array of shape (n, y, x[, channel]), list of arrays (y, x[, channel]), or image store
            NumPy, Dask, Zarr and xarray arrays work. Masked pixels are nodata.
        y : ignored
        """
        images, seed = as_images(X), seed_from(self.random_state)
        self._check_fit(images)
        with single_threaded_blas:
            self._keep(self._learn(images, seed), seed, images.dtype.name, images.store)
        return self

    def _keep(self, model: Any, seed: int, dtype: str, source: Store | None) -> None:
        self._model, self._dtype = model, dtype
        self._reading = {} if source is None else reading_of(source)  # For `apply` to read files alike.
        self._fitted_settings = {**self._settings(), "seed": seed}
        self.n_channels_ = len(model.pixel_range.low)

    @property
    def _is_fitted(self) -> bool:
        return hasattr(self, "n_channels_")

    def _new_images(self, X: Any) -> Images:
        check_is_fitted(self)
        images = as_images(X)
        images.require_channels(self.n_channels_)
        if images.store is not None and {self._reading.get("log"), reading_of(images.store).get("log")} == {
            True,
            False,
        }:
            word = "with" if self._reading["log"] else "without"
            raise InputError(
                f"the model was fitted on images read {word} `log=True`; read these {word} it too"
            )
        self._as_fitted()._check_sizes(images)
        return images

    def _as_fitted(self) -> Self:
        """Return an unfitted estimator with the settings of the fit, whatever was set since."""
        return self._with_settings(self._fitted_settings)

    @classmethod
    def _with_settings(cls, settings: Mapping[str, Any]) -> Self:
        parameters = {name: value for name, value in settings.items() if name != "seed"}
        return cls(**parameters, random_state=settings["seed"])

    def _scale_factor(self, images: Images) -> float:
        """Return what brings images to the model's scale: 1, or the ratio of the two types' whites."""
        if images.dtype.name == self._dtype:
            return 1.0
        pixels = sample_windows(images, 10_000, 1, np.random.default_rng(0))[0].astype(float)
        peak, usual = np.quantile(np.abs(pixels), 0.998) if pixels.size else 0, self._model.pixel_range.peak
        for factor in (1.0, _white(self._dtype) / _white(images.dtype)):
            if peak == 0 or 1 / _SAME_SCALE <= factor * peak / usual <= _SAME_SCALE:
                return factor
        raise InputError(
            f"the model was fitted on {self._dtype} values up to {usual:.6g}, but these are {images.dtype} "
            f"up to {peak:.6g}; bring them to the model's type and scale, or fit it on them"
        )

    def _on_scale(self, images: Images, work: Callable[[Tile], Any]) -> Callable[[Tile], Any]:
        factor = self._scale_factor(images)
        if factor == 1:
            return work
        message = "the model was fitted on %s images, so these %s ones are multiplied by %.6g"
        _log.warning(message, self._dtype, images.dtype, factor)
        return functools.partial(_rescaled, work, factor)

    def _settings(self) -> dict[str, Any]:
        settings = self.get_params(deep=False)
        settings["seed"] = settings.pop("random_state")
        return settings

    def _write(self, output: Output) -> None:
        write_parts(self._model, output, dtype=self._dtype, settings=self._fitted_settings)

    @classmethod
    def _from_store(cls, store: Store) -> Self:
        facts = store.notes["model"]
        estimator = cls._with_settings(facts["settings"])
        estimator._keep(read_parts(cls._model_class, store), estimator.random_state, facts["dtype"], store)
        return estimator

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the fitted model to a Zarr store that `distfrag.load` opens."""
        check_is_fitted(self)

        def write(output: Output) -> Summary:
            self._write(output)
            if self._reading:
                output.note(ingest=self._reading)
            return {}

        inputs = {"model": digest(*flatten(self._model).values())}
        save_store(
            StoreDestination(
                path, self._kind, settings=self._fitted_settings, inputs=inputs, overwrite=overwrite
            ),
            write,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
