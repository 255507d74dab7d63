"""The search through sketches, which serves data with a few large components, such as raw pixels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._methods.kmeans.descent import OVERFLOW
from distfrag._neighbours.kernels import projection as nearest_projection
from distfrag._neighbours.kernels import sketches as nearest
from distfrag._neighbours.kernels.bounds import BOX_PAIRS, GROUP, RowState, SketchedCenters
from distfrag._neighbours.kernels.codes import FullRows
from distfrag._neighbours.kernels.distances import FIXED_POINT, RoughCenters, narrow_centers, round_centers
from distfrag._neighbours.kernels.projection import EPS, RADIUS, REMAINDER, TILE, Frame
from distfrag._neighbours.reading import for_kernels, round_up, thread_scratch
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_empty, aligned_zeros

_POWER_STEPS = 2
_SPARE_AXES = 8


def sketch_length(n_values: int) -> int:
    return 8 if n_values <= 48 else 16 if n_values <= 400 else 32


def state_bytes(n_values: int) -> int:
    """Return the bytes of a `RowState` for each row."""
    return 2 * sketch_length(n_values) + 28


def _principal_axes(centered: np.ndarray, count: int) -> np.ndarray:
    """Return orthonormal rows near the leading principal axes, by subspace iteration."""
    n, d = centered.shape
    sides = np.random.default_rng(0).standard_normal((n, min(n, d, count + _SPARE_AXES)), np.float32)
    span = np.linalg.qr(centered.T @ sides)[0]
    for _ in range(_POWER_STEPS):
        span = np.linalg.qr(centered.T @ (centered @ span))[0]
    inside = (centered @ span).astype(np.float64)
    leading = span @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1][:, :count]
    return np.linalg.qr(leading)[0].T


@dataclass(frozen=True)
class Basis:
    """How rows are sketched. It decides how much is pruned, and never which centre is found."""

    origin: np.ndarray
    scale: float
    axes: np.ndarray

    @classmethod
    def fit(cls, examples: np.ndarray) -> "Basis":
        examples, (n, d) = for_kernels(examples), examples.shape
        low, high = float(examples.min()), float(examples.max())
        if max(-low, high) > 1e150:
            raise InputError(OVERFLOW)
        origin = examples.mean(axis=0, dtype=np.float64)
        unit = 1 / max(high - low or 1.0, 1e-150)
        centered, squares = np.empty((n, d), np.float32), np.empty(n)
        nearest_projection.center_rows(examples, Frame(origin, unit), centered, squares)
        axes = aligned_zeros((sketch_length(d), round_up(d, 8)), np.float32)
        if not 1e-12 < squares.max() < 1e12:
            return cls(origin, unit, axes)
        leading = _principal_axes(centered, len(axes) - 1)
        axes[np.delete(np.arange(len(axes)), REMAINDER)[: len(leading)], :d] = leading
        # A few wild examples must not take all 16 bits.
        radius = math.sqrt(min(squares.max(), 1e3 * np.quantile(squares, 0.9) or math.inf))
        return cls(origin, unit * RADIUS / (1.25 * radius), axes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked_basis, (self.origin, self.scale, self.axes)

    @property
    def frame(self) -> Frame:
        return Frame(self.origin, self.scale)

    def sketch(self, rows: FullRows) -> RowState:
        n, (m, width) = len(rows.values), self.axes.shape
        state = RowState(
            pairs=np.empty((n, m // 2), np.int32),
            lengths=np.empty(n, np.int32),
            slack=np.empty(n, np.float32),
            squares=rows.squares,
            labels=np.full(n, -1, np.int32),
            upper=np.full(n, np.inf, np.float32),
            lower=np.zeros(n, np.float32),
            factors=rows.factors,
        )
        tile, products = aligned_zeros((TILE, width), np.float32), np.empty((TILE + 1, m), np.float32)
        nearest_projection.sketch_rows(rows.values, self.frame, self.axes, tile, products, state)
        return state

    def sketch_centers(self, centers: np.ndarray) -> tuple[np.ndarray, float]:
        """Sketch in float64, so that one small slack serves for every centre."""
        centered = centers - self.origin
        squares = np.einsum("ij,ij->i", centered, centered)
        sketches = centered @ self.axes[:, : len(self.origin)].T
        sketches[:, REMAINDER] = np.sqrt(np.maximum(0, squares - np.einsum("ij,ij->i", sketches, sketches)))
        sketches *= (RADIUS / np.maximum(np.sqrt(squares), RADIUS / self.scale))[:, None]
        if not np.isfinite(sketches).all():
            return np.zeros(sketches.shape, np.int16), math.inf
        # The axes were rounded to float32, which leaves this doubt in a squared remainder.
        root_m = math.sqrt(len(self.axes))
        doubt = 3 * EPS * root_m * np.einsum("ij,ij->i", sketches, sketches) + 1e-9
        slack = 0.51 * root_m + float(np.max(doubt / np.maximum(sketches[:, REMAINDER], np.sqrt(doubt))))
        return np.rint(sketches).astype(np.int16), slack


def _unpacked_basis(origin: np.ndarray, scale: float, axes: np.ndarray) -> Basis:
    return Basis(aligned_copy(origin), scale, aligned_copy(axes))


def rough_centers(
    centers: np.ndarray, row_dtype: np.dtype, scale: float, cosine: bool = False
) -> RoughCenters:
    """Return centres in the cheapest type that suits the rows."""
    k, d = centers.shape
    centers = np.require(centers, np.float64, ["C", "A", "W"])
    if row_dtype == np.uint8 and not cosine and d >= 16:
        values, squares = aligned_empty((k, round_up(d, 16)), np.int16), np.empty(k)
        if round_centers(centers, values, squares):
            # Half a unit in each value, and the rounding of three float64 terms of up to d * 255^2.
            error = (0.5 / FIXED_POINT + 1e-5) * math.sqrt(d)
            return RoughCenters(values, squares, scale, 1e-12, error * scale)
    if row_dtype != np.float64 and 1e-8 < scale < 1e12:
        values = aligned_empty((k, d), np.float32)
        if (length := math.sqrt(narrow_centers(centers, values))) < 1e15:
            # Rounding moves a centre by EPS of its length at most, and a row that is scaled by twice that.
            error = EPS * (length + 2 * cosine) + 1e-19 * math.sqrt(d)
            return RoughCenters(values, np.empty(0), scale, (d / 32 + 48) * EPS, 1.01 * error * scale)
    error = 2.0**-50 if cosine else 1e-150
    return RoughCenters(centers, np.empty(0), scale, (d + 64) * 2.0**-52, error * scale)


def grouping(sketches: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
    """Order centres so that each run of GROUP has a small box: halve along the widest coordinate."""
    members = np.arange(len(sketches)) if members is None else members
    if len(members) <= GROUP:
        return members
    corners = sketches[members, : 2 * BOX_PAIRS].astype(np.float32)
    members = members[np.argsort(corners[:, corners.var(axis=0).argmax()])]
    half = round_up(len(members) // 2, GROUP)
    return np.concatenate([grouping(sketches, members[:half]), grouping(sketches, members[half:])])


def _padded(items: np.ndarray) -> np.ndarray:
    """Repeat the last item up to a whole group."""
    return items[np.minimum(np.arange(round_up(len(items), GROUP)), len(items) - 1)]


def _in_lanes(sketches: np.ndarray) -> np.ndarray:
    """Lay sketches (n, m) out as (groups, m / 2, GROUP, 2)."""
    return aligned_copy(_padded(sketches).reshape(-1, GROUP, sketches.shape[1] // 2, 2).swapaxes(1, 2))


def sketch_table(sketches: np.ndarray) -> np.ndarray:
    """Lay sketches out as the `table` of `SketchedCenters`."""
    lengths = np.einsum("ij,ij->i", sketches, sketches, dtype=np.int32)
    return _in_lanes(np.hstack([lengths[:, None].view(np.int16), -2 * sketches]))


def sketched_centers(sketches: np.ndarray, slack: float, order: np.ndarray) -> SketchedCenters:
    members = _padded(order)
    corners = sketches[members, : 2 * BOX_PAIRS].reshape(-1, GROUP, 2 * BOX_PAIRS)
    low, high = _in_lanes(corners.min(axis=1)), _in_lanes(corners.max(axis=1))
    in_use = np.full(len(corners), 0xFFFF, np.uint64)
    in_use[-1] >>= np.uint64(len(members) - len(order))
    return SketchedCenters(
        sketch_table(sketches[members]), members, in_use, np.argsort(order), low, high, slack
    )


class SketchSearch:
    """Centres as sketches in groups. An `order` from an earlier step saves grouping them again."""

    def __init__(
        self, centers: np.ndarray, rough: RoughCenters, basis: Basis, order: np.ndarray | None
    ) -> None:
        sketches, slack = basis.sketch_centers(centers)
        self.order = grouping(sketches) if order is None else order
        self._centers, self._rough, self._axes = centers, rough, basis.axes
        self._sketched = sketched_centers(sketches, slack, self.order)

    def cycles(self, distances: float, kept: bool) -> float:
        """Estimate the cycles that a row takes in a step, if it needs so many full distances."""
        n_groups = len(self._sketched.table)
        groups = n_groups / 2 + min(n_groups, 2 * distances) * (len(self._axes) + 8)
        searching, sketching = 120 + groups + distances * self._rough.cycles, self._axes.size / 10 + 100
        return 0.6 * searching + sketching / 20 if kept else searching + sketching

    def update(self, rows: FullRows, state: RowState, drift: np.ndarray | None) -> int:
        """Label the rows, and return the number of full distances that it took.

        `drift` is how far each centre has moved since the state's last update, if that is known.
        """
        if drift is None:
            drift, state.upper[:], state.lower[:] = np.zeros(len(self._centers)), np.inf, 0
        sizes = round_up(len(rows.values), 1 << 14), len(self._sketched.table)
        work = thread_scratch("sketches", sizes, lambda: nearest.scratch_for(sizes[0], self._sketched))
        return int(
            nearest.find_nearest(rows.values, self._centers, self._rough, self._sketched, drift, state, work)
        )
