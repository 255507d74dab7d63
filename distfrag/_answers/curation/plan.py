"""Planning a search for near copies on a sample: its cells, how far rows reach, and how wide sketches are."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distfrag._answers.curation.cells import Cells
from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows
from distfrag._neighbours.basis import Basis, Sketches
from distfrag._neighbours.kernels.projection import RADIUS
from distfrag._neighbours.reading import unit_rows
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.passes.threads import kept_threads, map_on_threads, pieces
from distfrag._runtime.stores.arrays import Record

RECALL = 0.9994  # Of trial pairs. They are a sample, and at most 1 in 1,000 of all pairs should be missed.
SAMPLE_BYTES = 48 << 20

_QUICK_SECONDS = 40  # Of one processor. A search that is no longer than this misses no pair.
_MOST_CELLS, _ROWS_PER_CELL, _CELL_AXES = 2048, 32, 128
_MOST_VISITS = 64  # For each row. Beyond that, fewer and larger cells are quicker.
_ONE_CELL_ROWS = 2000
_TRIALS, _COPIES = 4000, 5
_WIDTHS = (16, 24, 32, 48, 64, 96, 128, 192)
_FALSE_SUSPECTS = 0.05
_NEIGHBOURS = 128
_MOST_AXES, _AXIS_ROWS, _AXIS_VALUES = 256, 2048, 4 << 20
_FARTHEST = 1e15  # Lengths are cut to this, so that their squares fit in float32.


@dataclass(frozen=True)
class Plan:
    """Lengths are in the sketches' units. `recall` is 1 only if no pair can be missed."""

    basis: Basis
    cosine: bool
    cells: Cells
    within: float
    reach: float
    width: int
    recall: float
    entries: np.ndarray  # Expected in each cell: its own rows and its visitors.
    comparisons: float

    @property
    def seconds(self) -> float:
        return _seconds(self.comparisons, float(self.entries.sum()), self.width)

    def sketch(self, rows: np.ndarray) -> Sketches:
        values, errors = self.basis.project(rows, self.cosine)
        return Sketches(values, np.minimum(errors, _FARTHEST))

    def record(self) -> Record:
        own = {name: value for name, value in vars(self).items() if name not in ("basis", "cells")}
        return {**vars(self.basis), "centers": self.cells.centers, **own}

    @classmethod
    def from_record(cls, record: Record) -> "Plan":
        fields: dict[str, Any] = {name: each if each.ndim else each.item() for name, each in record.items()}
        basis = Basis(fields.pop("origin"), fields.pop("scale"), fields.pop("axes"))
        return cls(basis, cells=Cells(fields.pop("centers")), **fields)


def _seconds(comparisons: float, entries: float, width: int) -> float:
    """Return the time that a search takes one processor, roughly. It is the same figure on any machine."""
    return (comparisons + 600 * entries) * (24 + width) * 2.5e-11


class _Trial(NamedTuple):
    """Rows that played no part in fitting the cells, each with made-up copies at the full distance."""

    borders: np.ndarray  # (rows, cells)
    needed: np.ndarray  # The least reach at which each copy meets its row.
    shares: np.ndarray  # Of all rows, those at home in each cell.

    def visits(self, reach: float) -> np.ndarray:
        """Return the share of all rows that each cell sees, its own included."""
        return np.maximum((self.borders <= reach).mean(axis=0), self.shares)

    def comparisons(self, reach: float, n_rows: int) -> float:
        return float((self.visits(reach) - self.shares / 2) @ self.shares) * n_rows**2

    def least_reach(self, within: float) -> float:
        """Return the reach that finds `RECALL` of the copies."""
        return min(within / 2, float(np.quantile(self.needed, RECALL, method="higher")))

    def quick_reach(self, within: float, n_rows: int, width: int) -> float:
        """Return the longest reach that is quick, or else the least."""
        for reach in np.linspace(within / 2, self.least_reach(within), 12).tolist():
            entries = float(self.visits(reach).sum()) * n_rows
            if _seconds(self.comparisons(reach, n_rows), entries, width) <= _QUICK_SECONDS:
                break
        return reach


def _try_cells(cells: Cells, fitted: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> _Trial:
    borders, each, needed = cells.border_distances(rows), np.arange(len(rows)), []
    for shift in range(1, _COPIES + 1):  # A row's own step is partly along it, and so crosses fewer borders.
        theirs = cells.border_distances(rows + np.roll(steps, shift, axis=0))
        needed.append(np.minimum(borders[each, theirs.argmin(axis=1)], theirs[each, borders.argmin(axis=1)]))
    shares = np.bincount(cells.homes(fitted), minlength=len(cells)) / len(fitted)
    return _Trial(borders, np.concatenate(needed), shares)


def _unit_steps(basis: Basis, rows: np.ndarray) -> np.ndarray:
    """Return the sketches of unit steps from row to row: copies differ as the data does, only less."""
    steps = np.subtract(rows, np.roll(rows, 1, axis=0), dtype=np.float64)
    steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
    return steps.astype(np.float32) @ basis.axes.T


def _width(sketches: np.ndarray, within: float, comparisons_per_entry: float) -> int:
    """Return how many coordinates keep most false pairs apart. The sketches are sorted by their cell."""
    n_axes = sketches.shape[1]
    widths = [*(width for width in _WIDTHS if width < n_axes), n_axes]

    def count_close(group: np.ndarray) -> np.ndarray:
        some, close = group.astype(np.float64), np.zeros(len(widths))
        for number, width in enumerate(widths):
            part = some[:, :width]
            squares = np.vecdot(part, part) * (1 - 1e-9)
            close[number] = np.count_nonzero(squares + squares[:, None] - 2 * part @ part.T <= within**2)
        return close

    groups = pieces(sketches, _NEIGHBOURS)
    close = np.sum(map_on_threads(count_close, groups), axis=0)
    n_pairs = sum(len(group) ** 2 for group in groups)
    false, true = close - close[-1], close[-1] - len(sketches)
    is_enough = (false <= true) | (false / n_pairs * comparisons_per_entry <= _FALSE_SUSPECTS)
    return widths[int(np.argmax(is_enough | (false == 0)))]


def _most_cells(n_rows: int) -> int:
    return 1 if n_rows <= _ONE_CELL_ROWS else min(_MOST_CELLS, math.isqrt(n_rows) // 2)


def sample_size(rows: Rows) -> int:
    fitting = SAMPLE_BYTES // (rows.n_values * rows.dtype.itemsize)
    return max(16, min(_ROWS_PER_CELL * _most_cells(rows.n_rows) + _TRIALS, fitting))


def planning_bytes(rows: Rows) -> int:
    """Return what planning holds beside its sample: the steps between trial rows, then their borders."""
    return max(32 * min(_TRIALS * rows.n_values, _AXIS_VALUES), 20 * _TRIALS * _most_cells(rows.n_rows))


def plan_search(rows: Rows, within: float, *, cosine: bool, exact: bool) -> Plan:
    n_rows, rng = rows.n_rows, np.random.default_rng([0, 14])
    n_cells = _most_cells(n_rows)
    sample = rng.permutation(rows.take(sample_indices(n_rows, sample_size(rows), rng)))
    if cosine:
        sample[~sample.any(axis=1)] = 1  # The search itself refuses a zero vector, and says where it is.
    n_trials = max(1, min(_TRIALS, len(sample) // 3, _AXIS_VALUES // rows.n_values))
    n_examples = max(16, min(_TRIALS, _AXIS_VALUES // rows.n_values))
    with single_threaded_blas, kept_threads():
        examples = unit_rows(sample[:n_examples]) if cosine else sample[:n_examples]
        basis = Basis.fit(examples[:_AXIS_ROWS], _MOST_AXES)
        basis = dataclasses.replace(basis, scale=basis.scale / RADIUS)  # Sketches travel as float16.
        parts = np.array_split(sample, 16)
        sketches = np.concatenate(map_on_threads(lambda part: basis.project(part, cosine).values, parts))
        radius = min(within * basis.scale, _FARTHEST)
        points = np.ascontiguousarray(sketches[:, :_CELL_AXES])
        tried, fitted = points[:n_trials], points[min(n_trials, len(points) - 1) :]
        steps = radius * _unit_steps(basis, examples[:n_trials])[:, :_CELL_AXES]
        n_cells = max(1, min(n_cells, len(fitted) // 8))
        while True:
            cells = Cells.fit(fitted, n_cells, radius)
            trial = _try_cells(cells, fitted, tried, steps)
            by_cell = sketches[np.argsort(cells.homes(points), kind="stable")]
            reach = radius / 2 if exact else trial.least_reach(radius)
            per_entry = 2 * trial.comparisons(reach, n_rows) / (trial.visits(reach).sum() * n_rows)
            width = _width(by_cell, radius, per_entry)
            reach = reach if exact else trial.quick_reach(radius, n_rows, width)
            if trial.visits(reach).sum() <= _MOST_VISITS:
                break
            n_cells = len(cells) // 3
        entries, comparisons = trial.visits(reach) * n_rows, trial.comparisons(reach, n_rows)
    basis = dataclasses.replace(basis, axes=basis.axes[: max(width, points.shape[1])])
    found = np.count_nonzero(trial.needed <= reach) / (len(trial.needed) + 1)
    recall = 1.0 if reach == radius / 2 or len(cells) == 1 else float(found)
    return Plan(basis, cosine, cells, radius, reach, width, recall, entries, comparisons)
