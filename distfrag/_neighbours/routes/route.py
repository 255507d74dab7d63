"""What a route is, and the set of centres that it is made from."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._runtime.kernels.buffers import aligned_copy

_BASIS_CENTERS = 1024


class CenterSet:
    """Float64 centres (k, d). Without a basis, one is fitted to the centres if a route asks for it."""

    def __init__(self, values: np.ndarray, cosine: bool, basis: Basis | None) -> None:
        self.values, self.cosine, self._basis = values, cosine, basis

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        # Arrays that have travelled may be read-only or unaligned, for which numba would compile again.
        vars(self).update(state, values=aligned_copy(state["values"]))

    @cached_property
    def basis(self) -> Basis:
        return self._basis or Basis.fit(self.values[:: -(-len(self.values) // _BASIS_CENTERS)])


class RowState(Protocol):
    """What a route knows of the rows of one block."""

    @property
    def labels(self) -> np.ndarray: ...


State = TypeVar("State", bound=RowState)


class Route(ABC, Generic[State]):
    """Centres in the form that one way of searching needs, for rows of one `kernel_dtype`.

    A route may leave a `hint`, which is given to the same route for the next set of centres.
    """

    hint: object = None
    types = ""  # It differs between routes of one class whose `arguments` have other types.
    is_one_kernel = True  # Whether that is all it takes to update a kept state after a known drift.

    @abstractmethod
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None: ...

    @staticmethod
    @abstractmethod
    def state_bytes(n_values: int, k: int) -> int:
        """Return the bytes of a kept state, for each row."""

    @abstractmethod
    def new_state(self, rows: FullRows, *, kept: bool) -> State:
        """Prepare rows. `kept` says that the state will serve many sets of centres."""

    @abstractmethod
    def update(self, rows: FullRows, state: State, drift: np.ndarray | None) -> int:
        """Label the rows. For a new state, return the number of full distances that it took.

        `drift` is how far each centre has moved since the state's last update, in the basis's units.
        It is None if that is not known.
        """

    @abstractmethod
    def arguments(self, drift: np.ndarray, n_rows: int) -> tuple[Any, ...]:
        """Return what that kernel takes after the rows and their state, with this thread's scratch."""

    @abstractmethod
    def cycles(self, distances: float, *, kept: bool) -> float:
        """Estimate the cycles that a row takes in a step, if it needs so many full distances."""
