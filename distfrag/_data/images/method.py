"""A method for whole images: the steps that its estimator and its jobs share."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from distfrag._data.images.collection import Images
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.models import FittedModel
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store

if TYPE_CHECKING:
    import dask.array
    import numpy as np

ImagesLike: TypeAlias = ArrayLike | Sequence[ArrayLike] | str | PathLike[str] | Images  # See `as_images`.
Values: TypeAlias = "np.ndarray | dask.array.Array"  # Lazy, unless the images are in NumPy.
Maps: TypeAlias = "Values | list[Values]"  # A list for a list of images.


class ImageModel(FittedModel):
    @property
    @abstractmethod
    def n_channels(self) -> int: ...

    @abstractmethod
    def check(self, images: Images) -> None:
        """Refuse images that are unlike those of the fit. It may read some."""


M = TypeVar("M", bound=ImageModel)


@dataclass(frozen=True)
class ImageMethod(ABC, Generic[M]):
    """A subclass's fields are its settings, which it checks as it is made.

    The plans refuse what cannot work from the images' shapes alone, before any pixel can be read.
    """

    kind: ClassVar[str]  # Of its store.
    model_type: ClassVar[type[Any]]  # M, which a class variable cannot name.

    def settings(self) -> dict[str, Any]:
        """Return what a store records."""
        return dataclasses.asdict(self)

    @property
    def least_side(self) -> int:
        """The side of the smallest image that it takes. With `on_error="skip"`, smaller files are skipped."""
        return 1

    @classmethod
    def read(cls, store: Store) -> M:
        model: M = cls.model_type.read(store)
        return model

    @classmethod
    @abstractmethod
    def of(cls, model: M) -> Self:
        """Return the method with the settings that a model was fitted with."""

    @abstractmethod
    def plan_fit(self, images: Images) -> None: ...

    @abstractmethod
    def fit(self, images: Images, output: Output | None = None) -> M:
        """A long fit may keep checkpoints in `output`."""

    @abstractmethod
    def plan_pass(self, images: Images, model: M | None = None) -> MemoryPlan:
        """Plan a pass of the model over images. There is no model before the fit."""

    @abstractmethod
    def stored_bytes(self, images: Images) -> float:
        """Return about how much `write_results` writes."""

    @abstractmethod
    def write_results(self, model: M, images: Images, output: Output) -> Summary:
        """Write what the model says of the images, skipping the blocks that are there."""
