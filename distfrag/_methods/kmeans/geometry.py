"""How rows are compared with centres: by squared distance, by direction, or by Kullback divergence."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.held_out import RunnerUp
from distfrag._methods.kmeans.histograms import Divergences, Histograms
from distfrag._methods.kmeans.labelling import Labeller, labels_only
from distfrag._methods.kmeans.lloyd import on_sphere
from distfrag._neighbours.devices import rows_for_device, search_type
from distfrag._neighbours.distances import AllDistances
from distfrag._neighbours.reading import DirectedRows, unit_rows, with_directions
from distfrag._neighbours.search import Search
from distfrag._runtime.cards import wants_card
from distfrag._runtime.errors import InputError


class Geometry(ABC):
    """Its functions of centres are picklable, and take the rows of one block."""

    @abstractmethod
    def rows(self, X: object) -> Rows:
        """Return the user's X as rows that are checked as they are read."""

    @abstractmethod
    def as_centers(self, given: np.ndarray) -> np.ndarray:
        """Bring the user's starting centres to where centres lie."""

    @abstractmethod
    def distance(self, losses: np.ndarray) -> np.ndarray:
        """Return what `transform` and a store give for these losses."""

    @abstractmethod
    def width(self, scale: float) -> float:
        """Return the w of the robust loss, w (1 - exp(-loss / w)), for a sigma or a tau."""

    @abstractmethod
    def labeller(self, centers: np.ndarray) -> Labeller: ...

    def predictor(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return functools.partial(labels_only, self.labeller(centers))

    @abstractmethod
    def distances(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]: ...

    @abstractmethod
    def runner_up(self, centers: np.ndarray) -> RunnerUp: ...


def _runner_up(search: Search, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    found = search.nearest(rows, min(2, len(search.centers)))
    return np.where(found.indices == labels[:, None], np.inf, found.squared).min(axis=1)


@dataclass(frozen=True)
class Euclidean(Geometry):
    """Squared distances between rows or, with `cosine`, between rows scaled to length one."""

    cosine: bool

    def rows(self, X: object) -> Rows:
        return DirectedRows(rows_for_device(X)) if self.cosine else rows_for_device(X)

    def as_centers(self, given: np.ndarray) -> np.ndarray:
        if not self.cosine:
            return given
        return on_sphere(given.copy(), unit_rows(with_directions(given, name="`init`")))

    def distance(self, losses: np.ndarray) -> np.ndarray:
        return np.sqrt(losses)

    def width(self, scale: float) -> float:
        return 2 * scale**2

    def labeller(self, centers: np.ndarray) -> Labeller:
        return search_type()(centers, cosine=self.cosine).assign

    def predictor(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return search_type()(centers, cosine=self.cosine).labels

    def distances(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return AllDistances(centers, self.cosine)

    def runner_up(self, centers: np.ndarray) -> RunnerUp:
        return functools.partial(_runner_up, search_type()(centers, cosine=self.cosine))


@dataclass(frozen=True)
class Kullback(Geometry):
    smoothing: float

    def rows(self, X: object) -> Histograms:
        if wants_card():
            raise InputError("the Kullback divergence is not computed on a card; leave `device` out")
        return X if isinstance(X, Histograms) else Histograms(X, allow_zeros=self.smoothing > 0)

    def as_centers(self, given: np.ndarray) -> np.ndarray:
        totals = given.sum(axis=1, keepdims=True)
        if given.min() < 0 or not 0 < totals.min() <= totals.max() < math.inf:
            raise InputError(
                "`init` has a negative value or a row of zeros; give a histogram for each cluster"
            )
        return given / totals

    def distance(self, losses: np.ndarray) -> np.ndarray:
        return losses

    def width(self, scale: float) -> float:
        return scale

    def labeller(self, centers: np.ndarray) -> Labeller:
        return Divergences(centers, self.smoothing).label

    def distances(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return Divergences(centers, self.smoothing).table

    def runner_up(self, centers: np.ndarray) -> RunnerUp:
        return Divergences(centers, self.smoothing).runner_up


def geometry_of(settings: Mapping[str, Any]) -> Geometry:
    if settings["loss"] == "kl":
        return Kullback(float(settings["smoothing"]))
    return Euclidean(settings.get("metric") == "cosine")
