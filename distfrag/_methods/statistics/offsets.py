"""The passes that the robust means share: a pilot centre, and sums over the rows' offsets from it."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import add_each, fold_pass

MATRIX_LIMIT = 1024  # The longest rows for which a d x d sum is formed.
N_VECTORS = 8
PIECE_VALUES = 1 << 20  # The most values that a task holds as float64, unless one row is longer.
_CACHED_VALUES = 1 << 16
_PIECE_ROWS = 2048
_POWER_PASSES = 4
_LONGEST = 1e140  # Every estimator's influence has saturated long before, and the square is finite.
LARGEST_VARIANCE = 1e200
_TOO_LARGE = "X holds values so large that their variance overflows; divide X by a constant"

Summarise = Callable[[np.ndarray, np.ndarray], Any]


@dataclass(frozen=True)
class Selection:
    """Rows `first`, `first + step`, ... of the data."""

    first: int = 0
    step: int = 1

    def count(self, n_rows: int) -> int:
        return len(range(self.first, n_rows, self.step))

    def of(self, block: Block) -> np.ndarray:
        return np.asarray(block.data[(self.first - block.start) % self.step :: self.step])


def _offsets(rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows - centre in float64 and their norms. Astronomic ones keep only their direction."""
    with np.errstate(over="ignore"):
        offsets = rows.astype(np.float64)
        offsets -= centre
        norms = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    for index in np.flatnonzero(norms > _LONGEST):
        row = np.nan_to_num(offsets[index])
        row /= abs(row).max()
        offsets[index], norms[index] = row * (_LONGEST / np.linalg.norm(row)), _LONGEST
    return offsets, norms


def geometric_median(points: np.ndarray) -> np.ndarray:
    """Minimise the sum of distances to the points, by Weiszfeld's steps as Vardi and Zhang amend them."""

    def step_from(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets, norms = _offsets(points, place)
        weights = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        pull = weights @ offsets
        strength, coincident = np.linalg.norm(pull), np.count_nonzero(norms == 0)
        if strength <= coincident:
            return np.zeros_like(place), norms
        return pull * ((1 - coincident / strength) / weights.sum()), norms

    median = np.median(points, axis=0)
    for iteration in range(1000):
        step, norms = step_from(median)
        moved = median + step
        if np.linalg.norm(moved - median) <= 1e-10 * np.sort(norms)[len(norms) // 2]:
            break
        # The steps crawl towards a median that is one of the points, so try the nearest outright.
        if iteration % 16 == 15 and not step_from(nearest := points[norms.argmin()])[0].any():
            return np.array(nearest)
        median = moved
    return np.asarray(median)


def _add_groups(selection: Selection, n_groups: int, sums: np.ndarray | None, block: Block) -> np.ndarray:
    rows, before = selection.of(block), selection.count(block.start)
    if sums is None:
        sums = np.zeros((n_groups, rows.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        for first in range(min(n_groups, len(rows))):
            sums[(before + first) % n_groups] += rows[first::n_groups].sum(axis=0, dtype=np.float64)
    return sums


def pilot_centre(rows: Rows, selection: Selection, n_groups: int, plan: MemoryPlan) -> np.ndarray:
    """Deal the rows into groups in turn, and return the geometric median of their means (Minsker 2015)."""
    fold = functools.partial(_add_groups, selection, n_groups)
    sums: np.ndarray = fold_pass(rows, fold, np.add, title="mean: pilot centre", plan=plan)
    if not np.isfinite(sums).all():
        raise InputError(_TOO_LARGE)
    n = selection.count(rows.n_rows)
    sums /= np.array([len(range(group, n, n_groups)) for group in range(n_groups)])[:, None]
    return geometric_median(sums)


def _merge_present(merge: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else merge(a, b)


@dataclass(frozen=True)
class _Fold:
    selection: Selection
    centre: np.ndarray
    piece_rows: int
    summarise: Summarise
    merge: Callable[[Any, Any], Any]

    def _pieces(self, block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rows = self.selection.of(block)
        for start in range(0, len(rows), self.piece_rows):
            yield _offsets(rows[start : start + self.piece_rows], self.centre)

    def __call__(self, total: Any, block: Block) -> Any:
        for offsets, norms in self._pieces(block):
            total = self.merge(total, self.summarise(offsets, norms))
        return total


@dataclass(frozen=True)
class Offsets:
    """The selected rows less a centre. They exist only a piece at a time, inside a pass."""

    rows: Rows
    selection: Selection
    centre: np.ndarray
    plan: MemoryPlan

    @property
    def n(self) -> int:
        return self.selection.count(self.rows.n_rows)

    @property
    def fits_matrix(self) -> bool:
        return self.rows.n_values <= MATRIX_LIMIT

    def reduce(
        self, title: str, summarise: Summarise, merge: Any = add_each, *, large_summary: bool = False
    ) -> Any:
        """Merge ``summarise(offsets, norms)`` over all pieces. It may overwrite its arguments."""
        values = PIECE_VALUES if large_summary else _CACHED_VALUES
        piece_rows = max(1, min(_PIECE_ROWS, values // self.rows.n_values))
        merge = functools.partial(_merge_present, merge)
        fold = _Fold(self.selection, self.centre, piece_rows, summarise, merge)
        return fold_pass(self.rows, fold, merge, title=f"mean: {title}", plan=self.plan)


def shrinkage(length: float, norms: np.ndarray) -> np.ndarray:
    """Return the factors that bring rows of these norms down to at most `length`, which is positive."""
    return np.asarray(length / np.maximum(norms, length))


def _largest_apart(count: int, squares: np.ndarray, rest: float) -> tuple[np.ndarray, float]:
    """Keep the largest squares out of the sum: to subtract a huge one afterwards would lose the rest."""
    squares = np.sort(squares)
    return squares[-count:], rest + float(squares[:-count].sum())


def _split_squares(count: int, _: np.ndarray, norms: np.ndarray) -> tuple[np.ndarray, float]:
    return _largest_apart(count, norms * norms, 0.0)


def _merge_squares(count: int, a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[np.ndarray, float]:
    return _largest_apart(count, np.concatenate([a[0], b[0]]), a[1] + b[1])


def clipped_variance(offsets: Offsets, n_clipped: int) -> tuple[float, float]:
    """Return the mean squared norm once the `n_clipped` longest rows are cut to the next, and that norm."""
    # Always under half of the rows: the shortest offsets of a tiny sample say nothing of its spread.
    count = min(n_clipped, (offsets.n - 1) // 2) + 1
    largest, rest = offsets.reduce(
        "total variance", functools.partial(_split_squares, count), functools.partial(_merge_squares, count)
    )
    variance = float(rest + count * largest[0]) / offsets.n
    if variance > LARGEST_VARIANCE:
        raise InputError(_TOO_LARGE)
    return variance, math.sqrt(largest[0])


def _moments(
    factors: Callable[[np.ndarray], np.ndarray], basis: np.ndarray | None, z: np.ndarray, norms: np.ndarray
) -> tuple[np.ndarray]:
    z *= factors(norms)[:, None]
    return (z.T @ z if basis is None else (basis @ z.T) @ z,)


def leading_axes(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a symmetric matrix's top eigenvalue, and its leading eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return float(values[-1]), vectors.T[::-1][:N_VECTORS]


def top_moment(
    offsets: Offsets, factors: Callable[[np.ndarray], np.ndarray], seed: int
) -> tuple[float, np.ndarray]:
    """Return the `leading_axes` of the second moments of the rows, each times ``factors(norm)``.

    For long rows they come from block power iteration, whose eigenvalue is a little low.
    """

    def times(basis: np.ndarray | None) -> np.ndarray:
        summarise = functools.partial(_moments, factors, basis)
        return np.asarray(offsets.reduce("largest variance", summarise, large_summary=True)[0] / offsets.n)

    if offsets.fits_matrix:
        return leading_axes(times(None))
    start = np.random.default_rng(seed).standard_normal((offsets.rows.n_values, N_VECTORS))
    basis = np.linalg.qr(start)[0].T
    for _ in range(_POWER_PASSES):
        _, values, basis = np.linalg.svd(times(basis), full_matrices=False)
    return float(values[0]), basis
