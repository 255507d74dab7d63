"""The base of the models that learn the range of their images' pixels: encoders, segments and novelty."""

import dataclasses
import functools
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.method import ImageModel
from distfrag._data.images.sampling import sample_windows
from distfrag._data.images.store import reading_of
from distfrag._encoders.parts import Stored, flatten, read_part
from distfrag._encoders.shades import PixelRange
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import Limits, current_limits, limited_to
from distfrag._runtime.stores.models import Array, DiskForm
from distfrag._runtime.stores.store import Store

A = TypeVar("A")
T = TypeVar("T")

_SAME_SCALE = 8  # Images of another type are on the model's scale if their peak is within this factor.

_log = logging.getLogger("distfrag")


def white_of(dtype: DTypeLike) -> float:
    return 1.0 if np.dtype(dtype).kind == "f" else float(np.iinfo(np.dtype(dtype).name).max)


def _rescaled(work: Callable[[Tile], T], factor: float, tile: Tile) -> T:
    return work(dataclasses.replace(tile, pixels=np.multiply(tile.pixels, factor, dtype=float)))


def _within(limits: Limits, work: Callable[[A], T], argument: A) -> T:
    with limited_to(limits):
        return work(argument)


def on_this_device(work: Callable[[A], T]) -> Callable[[A], T]:
    """Return work whose network runs on the device that is in force now, in whichever thread or worker."""
    return functools.partial(_within, Limits(device=current_limits().device), work)


def _reading(images: Images) -> dict[str, Any]:
    return {} if images.store is None else reading_of(images.store)


@dataclass(frozen=True)
class Fit:
    """The settings of a fit, the type of its images, and how their files were read, for `apply` to repeat."""

    settings: Mapping[str, Any]
    dtype: str
    reading: Mapping[str, Any]

    @classmethod
    def on(cls, images: Images, settings: Mapping[str, Any]) -> Self:
        return cls(settings, images.dtype.name, _reading(images))


@dataclass(frozen=True, eq=False)
class PixelModel(ImageModel):
    fit: Fit
    pixel_range: Annotated[PixelRange, Stored("pixel_range")]

    def disk_form(self) -> DiskForm:
        facts, arrays = {"dtype": self.fit.dtype, "settings": self.fit.settings}, {}
        for name, value in flatten(self, "model").items():
            if isinstance(value, np.ndarray):
                arrays[name] = Array(value, [f"{name}_{axis}" for axis in range(value.ndim)])
            else:
                facts[name] = value
        return DiskForm(
            {"model": facts, **({"ingest": self.fit.reading} if self.fit.reading else {})}, arrays
        )

    def with_settings(self, **settings: object) -> Self:
        """Return the model with other settings of those that take no new fit."""
        return dataclasses.replace(
            self, fit=dataclasses.replace(self.fit, settings={**self.fit.settings, **settings})
        )

    @classmethod
    def read(cls, store: Store) -> Self:
        facts = store.notes["model"]
        return read_part(cls, store, "model", fit=Fit(facts["settings"], facts["dtype"], reading_of(store)))

    @property
    @abstractmethod
    def halo(self) -> int:
        """The margin that its work on a tile needs."""

    @property
    def n_channels(self) -> int:
        return len(self.pixel_range.low)

    def check(self, images: Images) -> None:
        self.scale_factor(images)

    def scale_factor(self, images: Images) -> float:
        """Return what brings images to the model's scale: 1, or the ratio of the two types' whites."""
        images.require_channels(self.n_channels)
        if {self.fit.reading.get("log"), _reading(images).get("log")} == {True, False}:
            word = "with" if self.fit.reading["log"] else "without"
            raise InputError(
                f"the model was fitted on images read {word} `log=True`; read these {word} it too"
            )
        if images.dtype.name == self.fit.dtype:
            return 1.0
        pixels = sample_windows(images, 10_000, 1, np.random.default_rng(0))[0].astype(float)
        peak, usual = np.quantile(np.abs(pixels), 0.998) if pixels.size else 0, self.pixel_range.peak
        for factor in (1.0, white_of(self.fit.dtype) / white_of(images.dtype)):
            if peak == 0 or 1 / _SAME_SCALE <= factor * peak / usual <= _SAME_SCALE:
                return factor
        raise InputError(
            f"the model was fitted on {self.fit.dtype} values up to {usual:.6g}, but these are "
            f"{images.dtype} up to {peak:.6g}; bring them to the model's type and scale, or fit it on them"
        )

    def on_scale(self, images: Images, work: Callable[[Tile], T]) -> Callable[[Tile], T]:
        """Check the images, and return `work` with their tiles first brought to the model's scale."""
        work = on_this_device(work)
        if (factor := self.scale_factor(images)) == 1:
            return work
        message = "the model was fitted on %s images, so these %s ones are multiplied by %.6g"
        _log.warning(message, self.fit.dtype, images.dtype, factor)
        return functools.partial(_rescaled, work, factor)
