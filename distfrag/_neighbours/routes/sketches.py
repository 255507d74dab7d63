"""The route through sketches, which serves data with a few large components, such as raw pixels."""

import math
from typing import Any, NamedTuple

import numpy as np

from distfrag._neighbours.basis import sketch_length
from distfrag._neighbours.distances import rough_centers
from distfrag._neighbours.kernels.bounds import BOX_PAIRS, GROUP, SketchedCenters, SketchedRows, grouped
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.projection import EPS, RADIUS, REMAINDER, TILE, Frame, sketch_rows
from distfrag._neighbours.kernels.sketches import find_nearest, scratch_for
from distfrag._neighbours.reading import round_up, thread_scratch
from distfrag._neighbours.routes.route import CenterSet, Route
from distfrag._runtime.kernels.buffers import aligned_copy, aligned_zeros

_REGROUP_EVERY = 4  # Steps.


def sketch_centers(centers: np.ndarray, frame: Frame, axes: np.ndarray) -> tuple[np.ndarray, float]:
    """Sketch in float64, so that one small slack serves for every centre."""
    centered = centers - frame.origin
    squares = np.einsum("ij,ij->i", centered, centered)
    sketches = centered @ axes[:, : len(frame.origin)].T
    sketches[:, REMAINDER] = np.sqrt(np.maximum(0, squares - np.einsum("ij,ij->i", sketches, sketches)))
    sketches *= (RADIUS / np.maximum(np.sqrt(squares), RADIUS / frame.scale))[:, None]
    if not np.isfinite(sketches).all():
        return np.zeros(sketches.shape, np.int16), math.inf
    # The axes were rounded to float32, which leaves this doubt in a squared remainder.
    root_m = math.sqrt(len(axes))
    doubt = 3 * EPS * root_m * np.einsum("ij,ij->i", sketches, sketches) + 1e-9
    slack = 0.51 * root_m + float(np.max(doubt / np.maximum(sketches[:, REMAINDER], np.sqrt(doubt))))
    return np.rint(sketches).astype(np.int16), slack


def _padded(items: np.ndarray) -> np.ndarray:
    """Repeat the last item up to a whole group."""
    return items[np.minimum(np.arange(round_up(len(items), GROUP)), len(items) - 1)]


def _in_lanes(sketches: np.ndarray) -> np.ndarray:
    """Lay sketches (n, m) out as (groups, m / 2, GROUP, 2)."""
    return aligned_copy(_padded(sketches).reshape(-1, GROUP, sketches.shape[1] // 2, 2).swapaxes(1, 2))


def _table(sketches: np.ndarray) -> np.ndarray:
    """Lay sketches out as the `table` of `SketchedCenters`."""
    lengths = np.einsum("ij,ij->i", sketches, sketches, dtype=np.int32)
    return _in_lanes(np.hstack([lengths[:, None].view(np.int16), -2 * sketches]))


def _sketched_centers(sketches: np.ndarray, slack: float, order: np.ndarray) -> SketchedCenters:
    members = _padded(order)
    corners = sketches[members, : 2 * BOX_PAIRS].reshape(-1, GROUP, 2 * BOX_PAIRS)
    low, high = _in_lanes(corners.min(axis=1)), _in_lanes(corners.max(axis=1))
    in_use = np.full(len(corners), 0xFFFF, np.uint64)
    in_use[-1] >>= np.uint64(len(members) - len(order))
    return SketchedCenters(_table(sketches[members]), members, in_use, np.argsort(order), low, high, slack)


class _Grouping(NamedTuple):
    """An order of the centres, and the steps that it has served."""

    order: np.ndarray
    age: int


class SketchRoute(Route[SketchedRows]):
    """Centres as sketches in groups. The groups of an earlier step serve for a few more."""

    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: _Grouping | None = None) -> None:
        basis, d = centers.basis, centers.values.shape[1]
        self._centers, self._frame = centers.values, basis.frame
        self._rough = rough_centers(centers.values, dtype, basis.scale, centers.cosine)
        self.types = self._rough.values.dtype.char
        self._axes = aligned_zeros((sketch_length(d), round_up(d, 8)), np.float32)
        places = np.delete(np.arange(len(self._axes)), REMAINDER)[: len(basis.axes)]
        self._axes[places, :d] = basis.axes[: len(places)]
        sketches, slack = sketch_centers(centers.values, self._frame, self._axes)
        if hint is None or hint.age % _REGROUP_EVERY == 1:
            hint = _Grouping(grouped(sketches), 0 if hint is None else hint.age)
        self._sketched = _sketched_centers(sketches, slack, hint.order)
        self.hint = hint._replace(age=hint.age + 1)

    @staticmethod
    def state_bytes(n_values: int, k: int) -> int:
        return 2 * sketch_length(n_values) + 28

    def new_state(self, rows: FullRows, *, kept: bool) -> SketchedRows:
        n, (m, width) = len(rows.values), self._axes.shape
        state = SketchedRows(
            pairs=np.empty((n, m // 2), np.int32),
            lengths=np.empty(n, np.int32),
            slack=np.empty(n, np.float32),
            labels=np.full(n, -1, np.int32),
            upper=np.full(n, np.inf, np.float32),
            lower=np.zeros(n, np.float32),
        )
        tile, products = aligned_zeros((TILE, width), np.float32), np.empty((TILE + 1, m), np.float32)
        sketch_rows(rows, self._frame, self._axes, tile, products, state)
        return state

    def update(self, rows: FullRows, state: SketchedRows, drift: np.ndarray | None) -> int:
        if drift is None:
            drift, state.upper[:], state.lower[:] = np.zeros(len(self._centers)), np.inf, 0
        return find_nearest(rows, state, *self.arguments(drift, len(state.labels)))

    def arguments(self, drift: np.ndarray, n_rows: int) -> tuple[Any, ...]:
        work = thread_scratch(scratch_for, round_up(n_rows, 1 << 14), len(self._sketched.table))
        return self._centers, self._rough, self._sketched, drift, work

    def cycles(self, distances: float, *, kept: bool) -> float:
        n_groups = len(self._sketched.table)
        groups = n_groups / 2 + min(n_groups, 2 * distances) * (len(self._axes) + 8)
        searching, sketching = 120 + groups + distances * self._rough.cycles, self._axes.size / 10 + 100
        return 0.6 * searching + sketching / 20 if kept else searching + sketching
