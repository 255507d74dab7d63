"""The rows among which a start is chosen. The driver holds them, and works on them with its threads."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from distfrag._methods.kmeans.kernels import cluster_sums
from distfrag._methods.kmeans.kernels.step_sums import Sums, add_members
from distfrag._methods.kmeans.labelling import Labeller
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.graph import GraphSearch, find_links
from distfrag._neighbours.kernels import tables
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.tables import DISTANCE_LANES, TwoNearest
from distfrag._neighbours.reading import NO_FACTORS, as_stored, for_kernels, kernel_dtype, rounding_of
from distfrag._neighbours.search import Search
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.kernels.simd import HALF
from distfrag._runtime.passes.threads import in_stretches, kept_thread_count, map_on_threads, pieces

PIECE_VALUES = 1 << 18  # Of the rows, or of the table, that a thread works on at a time.
_LEAST_WORK = 1 << 24  # Rows times centres times values. Less is not worth sharing.
_FEW_CENTERS = 32  # For more, the pruned search repays its preparation.
_SEARCH_VALUES = 1 << 20
_SHORT_ROW = 16
_SEARCHED_ROOTS, _MOST_PIVOTS = 16, 1024  # For a start by levels. The first is times the root of k.
_LEAST_PIXELS = 8  # In fewer, brightness cannot be told from content.


class Cell(NamedTuple):
    """Rows of the sample, and the centres near them, which are all that they are compared with."""

    rows: np.ndarray
    centers: np.ndarray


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
        part = copy.copy(self)
        part.values, part.weights = self._taken(rows), self.weights[rows] if weights is None else weights
        return part

    def _taken(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]

    @abstractmethod
    def of_centers(self, centers: np.ndarray) -> "SeedingSample":
        """Return a sample whose rows are these centres."""

    @abstractmethod
    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        """Return float64 centres that lie on these rows."""

    @abstractmethod
    def table_to(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from rows to their losses to the centres, perhaps followed by spare columns."""

    @abstractmethod
    def means(self, labels: np.ndarray, pulls: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the centres of rows weighted by `pulls`. A cluster without any keeps its `previous` one."""

    @abstractmethod
    def rounding(self, centers: np.ndarray) -> np.ndarray:
        """Return the loss to each centre that rounding alone could explain."""

    def piece_rows(self, n_centers: int) -> int:
        """Return the most rows that a table is made for at once."""
        return max(16, PIECE_VALUES // max(n_centers, self.n_values))

    def shared(self, cells: Sequence[Cell]) -> list[Cell]:
        """Cut cells into a few parts for each thread."""
        work = self.n_values * sum(len(cell.rows) * max(len(cell.centers), 16) for cell in cells)
        if work <= _LEAST_WORK or (threads := kept_thread_count()) == 1:
            return list(cells)
        most = max(_LEAST_WORK // 4, work // (4 * threads)) // self.n_values
        return [
            Cell(rows, cell.centers)
            for cell in cells
            for rows in pieces(cell.rows, most // max(len(cell.centers), 16))
        ]

    def two_nearest(self, centers: np.ndarray, cells: Sequence[Cell]) -> TwoNearest:
        """Find each row's two nearest among the centres of its cell. A row in none has infinite losses."""
        found = TwoNearest.empty(len(self))
        found.labels[:], found.losses[:] = 0, np.inf

        def search(cell: Cell) -> None:
            table = self.table_to(centers[cell.centers])
            for rows in pieces(cell.rows, self.piece_rows(len(cell.centers))):
                tables.note_two_nearest(table(rows), rows, cell.centers, found)

        map_on_threads(search, self.shared(cells), lambda cell: len(cell.rows) * len(cell.centers))
        self._zero_rounding(centers, found.labels, found.losses)
        return found

    def _zero_rounding(self, centers: np.ndarray, labels: np.ndarray, losses: np.ndarray) -> None:
        losses[losses <= self.rounding(centers)[labels]] = 0

    @abstractmethod
    def nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre among all, and its loss."""

    def _joined(
        self, found: Sequence[tuple[np.ndarray, np.ndarray]], centers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, losses = (np.concatenate(parts) for parts in zip(*found, strict=True))
        self._zero_rounding(centers, labels, losses)
        return labels, losses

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
        self._basis, self._real = basis, table_type(self.values)

    def of_centers(self, centers: np.ndarray) -> "EuclideanSample":
        sample = EuclideanSample(centers.astype(self._real), None, self._basis)
        sample._real, sample.most_pivots = self._real, self.most_pivots
        return sample

    def _taken(self, rows: np.ndarray) -> np.ndarray:
        return as_stored(self.values.take(rows, axis=0))

    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        return for_kernels(self.values[rows]).astype(np.float64)

    def table_to(self, centers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        packed = tables.in_lanes(centers, DISTANCE_LANES, self._real)
        return functools.partial(tables.squared_table, packed, self.values)

    def piece_rows(self, n_centers: int) -> int:
        return max(16, PIECE_VALUES // max(n_centers, DISTANCE_LANES))

    def means(self, labels: np.ndarray, pulls: np.ndarray, previous: np.ndarray) -> np.ndarray:
        sums = np.zeros(previous.shape)

        def average(some: slice) -> None:
            totals, own = np.zeros(some.stop - some.start), np.subtract(labels, some.start, dtype=np.int32)
            add_members(FullRows(self.values, NO_FACTORS, NO_FACTORS), own, pulls, Sums(sums[some], totals))
            cluster_sums.average(sums[some], totals, previous[some], sums[some])

        # Each thread reads all the labels, which is most of the work if rows are short.
        in_stretches(average, len(sums), len(self) * (self.n_values - _SHORT_ROW))
        return sums

    def rounding(self, centers: np.ndarray) -> np.ndarray:
        return rounding_of(centers)

    def _search(self, centers: np.ndarray) -> Labeller:
        if len(centers) <= self.most_searched:
            return Search(centers, self._basis).assigner(self.values)
        return GraphSearch(centers, find_links(centers), self._basis, cosine=False).assign

    def by_levels(self, k: int) -> Self:
        """Keep the work of starting k centres from growing as the rows times k, or as k squared."""
        self.most_searched, self.most_pivots = _SEARCHED_ROOTS * math.isqrt(k), _MOST_PIVOTS
        return self

    def nearest(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(centers) <= _FEW_CENTERS:
            return self.two_nearest(centers, [Cell(np.arange(len(self)), np.arange(len(centers)))])[:2]
        return self._joined(self._searched(centers), centers)

    def _searched(self, centers: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        # The graph's answers depend on the pieces, so these must not depend on the threads.
        step = -(-_SEARCH_VALUES // self.n_values)
        return map_on_threads(self._search(centers), pieces(self.values, step))

    def losses_beside_brightness(self, rows: np.ndarray) -> np.ndarray | None:
        if self.n_values < _LEAST_PIXELS * self._n_channels:
            return None
        values = self.as_centers(rows).reshape(len(rows), -1, self._n_channels)
        values -= values.mean(axis=1, keepdims=True)
        values -= values.mean(axis=0)
        return np.asarray(np.square(values).sum(axis=(1, 2)))
