"""The rows among which a start is chosen. The driver holds them, and works on them with its threads."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from distfrag._methods.kmeans.kernels.sample import Cells, fill_table, find_two_nearest, take_means
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.graph import GraphSearch, find_links
from distfrag._neighbours.kernels.tables import DISTANCE_LANES, TwoNearest, tile_rows
from distfrag._neighbours.reading import (
    as_stored,
    for_kernels,
    kernel_dtype,
    read_only,
    round_up,
    rounding_of,
)
from distfrag._neighbours.search import Examples, Search
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.groups import group_by, one_group
from distfrag._runtime.kernels.simd import HALF
from distfrag._runtime.passes.threads import in_turns, kept_thread_count, map_on_threads, pieces

_LEAST_WORK = 1 << 24  # Rows times centres times values. Less is not worth sharing.
_FEW_CENTERS = 32  # For more, the pruned search repays its preparation.
_SEARCH_VALUES = 1 << 20  # Of the rows that a thread walks the graph with at a time.
_PAIRS_A_VALUE = 6  # So many pairs of values are compared in the time that one is read.
_SEARCHED_ROOTS, _MOST_PIVOTS = 16, 1024  # For a start by levels. The first is times the root of k.
_LEAST_PIXELS = 8  # In fewer, brightness cannot be told from content.


class SeedingSample(ABC):
    """Weighted rows under some loss. Methods take and give the numbers of rows in the sample."""

    # The default width of the robust loss, as a multiple of the median loss.
    width_in_medians: ClassVar[float]
    most_searched = math.inf  # Among more centres than this, a row meets only those of its cell.
    most_pivots = math.inf  # Centres that need more cells than this are parted by levels.

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.values = values
        self.weights = np.ones(values.shape[0]) if weights is None else weights

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_values(self) -> int:
        return int(self.values.shape[1])

    def subset(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Self:
        return self._like(self._taken(rows), self.weights[rows] if weights is None else weights)

    def _like(self, values: np.ndarray, weights: np.ndarray) -> Self:
        other = copy.copy(self)
        other.values, other.weights = values, weights
        return other

    def _taken(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]

    @abstractmethod
    def of_centers(self, centers: np.ndarray) -> "SeedingSample":
        """Return a sample whose rows are these centres."""

    @abstractmethod
    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        """Return float64 centres that lie on these rows."""

    @abstractmethod
    def table(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the losses of some rows to centres on others, perhaps followed by spare columns."""

    @abstractmethod
    def means(self, labels: np.ndarray, pulls: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the centres of rows weighted by `pulls`. A cluster without any keeps its `previous` one."""

    @abstractmethod
    def two_nearest(self, centers: np.ndarray, cells: Cells) -> TwoNearest:
        """Find each row's two nearest among the centres of its cell. With none, its losses are infinite."""

    @abstractmethod
    def nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre among all, and its loss. One that rounding explains is 0."""

    def noise_gain(self, k: int) -> float:
        """Return by how much k centres lower the log of the loss of rows that have no structure."""
        return 2 * float(portable_math.log(k)) / self.n_values

    def losses_beside_brightness(self, rows: np.ndarray) -> np.ndarray | None:
        """Return these rows' losses to their mean, each channel's brightness apart, if they are pictures."""
        return None


def _narrowed(rows: np.ndarray) -> np.ndarray:
    """Return float64 rows as float32, which is twice as quick, if that changes no value."""
    with np.errstate(over="ignore"):
        return (
            narrow
            if rows.dtype == np.float64 and (rows == (narrow := rows.astype(np.float32))).all()
            else rows
        )


def table_type(rows: np.ndarray) -> np.dtype:
    """Return float32 where it holds the rows exactly and their squares are within its range."""
    if rows.dtype == HALF:
        return kernel_dtype(HALF)
    if rows.dtype == np.float32 and not 1e-6 < max(-float(rows.min()), float(rows.max())) < 1e14:
        return np.dtype(np.float64)
    return np.result_type(rows.dtype, np.float32)


class EuclideanSample(SeedingSample):
    """The loss is a squared distance, and its width is 2 sigma^2."""

    width_in_medians = 8

    def __init__(
        self, rows: np.ndarray, weights: np.ndarray | None, basis: Basis, n_channels: int = 1
    ) -> None:
        super().__init__(as_stored(_narrowed(rows)), weights)
        self._n_channels = n_channels
        self._examples: Examples | None = Examples(self.values, len(self))
        self._basis, self._real = basis, table_type(self.values)

    def of_centers(self, centers: np.ndarray) -> "EuclideanSample":
        sample = self._like(as_stored(centers.astype(self._real)), np.ones(len(centers)))
        sample._examples = None
        return sample

    def _taken(self, rows: np.ndarray) -> np.ndarray:
        return as_stored(self.values.take(rows, axis=0))

    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        return for_kernels(self.values[rows]).astype(np.float64)

    def _in_tiles(self, kernel: Callable[..., None], n_rows: int, n_centers: int, *arguments: object) -> None:
        size = tile_rows(self.n_values)
        values = size * self.n_values * round_up(n_centers, DISTANCE_LANES) // _PAIRS_A_VALUE
        in_turns(kernel, -(-n_rows // size), values, self.values, *arguments)

    def table(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        table = np.empty((len(rows), round_up(len(candidates), DISTANCE_LANES)), self._real)
        self._in_tiles(fill_table, len(rows), len(candidates), rows, candidates, table)
        return table

    def two_nearest(self, centers: np.ndarray, cells: Cells) -> TwoNearest:
        found, each = TwoNearest.empty(len(self)), -(-len(centers) // (len(cells.centers.starts) - 1))
        self._in_tiles(
            find_two_nearest, len(self), each, read_only(centers), cells, np.empty(0, self._real), found
        )
        return found

    def means(self, labels: np.ndarray, pulls: np.ndarray, previous: np.ndarray) -> np.ndarray:
        means, each = np.empty(previous.shape), self.n_values * -(-len(self) // len(previous))
        in_turns(
            take_means, len(means), each, self.values, group_by(labels, len(means)), pulls, previous, means
        )
        return means

    def by_levels(self, k: int) -> Self:
        """Keep the work of starting k centres from growing as the rows times k, or as k squared."""
        self.most_searched, self.most_pivots = _SEARCHED_ROOTS * math.isqrt(k), _MOST_PIVOTS
        return self

    def nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(centers) <= _FEW_CENTERS:
            return self.two_nearest(centers, Cells(one_group(len(self)), one_group(len(centers))))[:2]
        labels, losses = map(np.concatenate, zip(*self._searched(centers), strict=True))
        losses[losses <= rounding_of(centers)[labels]] = 0
        return labels, losses

    def _searched(self, centers: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        if len(centers) > self.most_searched:  # The graph's answers depend on the pieces, so these are fixed.
            graph = GraphSearch(centers, find_links(centers), self._basis, cosine=False)
            return map_on_threads(graph.assign, pieces(self.values, -(-_SEARCH_VALUES // self.n_values)))
        threads = min(kept_thread_count(), self.values.size * len(centers) // _LEAST_WORK + 1)
        count = round_up(self.values.size // (4 * _SEARCH_VALUES) + 1, threads)
        assign = Search(centers, self._basis, examples=self._examples).assign
        return map_on_threads(assign, pieces(self.values, -(-len(self) // count)))

    def losses_beside_brightness(self, rows: np.ndarray) -> np.ndarray | None:
        if self.n_values < _LEAST_PIXELS * self._n_channels:
            return None
        values = self.as_centers(rows).reshape(len(rows), -1, self._n_channels)
        values -= values.mean(axis=1, keepdims=True)
        values -= values.mean(axis=0)
        return np.asarray(np.square(values).sum(axis=(1, 2)))
