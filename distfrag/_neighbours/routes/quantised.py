"""The route through rows quantised to bytes, which serves data with no few large components."""

from typing import Any

import numpy as np

from distfrag._neighbours.distances import rough_centers
from distfrag._neighbours.kernels import revise, scan
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.instructions import HAS_VNNI, PANEL
from distfrag._neighbours.kernels.quantised import WORD
from distfrag._neighbours.kernels.revise import MOST_MET
from distfrag._neighbours.kernels.scan import Bounds, Known, Prepared
from distfrag._neighbours.quantising import Quantiser
from distfrag._neighbours.reading import round_up, spread_rows, squared_distances, thread_scratch
from distfrag._neighbours.routes.route import CenterSet, Route
from distfrag._runtime.kernels.buffers import aligned_empty
from distfrag._runtime.kernels.jit import typed_by

_MOST_BOUNDS = 1 << 13  # For a row. Keeping more up to date would take longer than they save.
_TICKS_A_DISTANCE = 160  # The ticks in the distance from a usual row to its centre.
_USUAL_ROWS = 12  # That distance is the median of so many.
_CYCLES_A_WORD = 0.55 if HAS_VNNI else 1.6  # For the products of WORD bytes.
_CYCLES_A_PAIR = 4 if HAS_VNNI else 12  # For listing and judging one pair of a row and a centre.


class QuantisedRoute(Route[Known]):
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        (k, d), frame = centers.values.shape, centers.basis.frame
        self._centers, self._k, self._width = centers.values, round_up(k, WORD), round_up(d, WORD)
        self._rough = rough_centers(centers.values, dtype, frame.scale, centers.cosine)
        self._quantiser = Quantiser(frame, dtype, centers.cosine)
        self._quantised = self._quantiser.centers(centers.values, *self._panel_shape)
        self._prepared = Prepared(self._quantised, self._rough, centers.values)
        self.types = self._rough.values.dtype.char
        self._vector_cycles = self._k * (d / WORD * _CYCLES_A_WORD + 0.4)  # For a row and all centres.
        pair_cycles = self._width / WORD * (_CYCLES_A_WORD + 1) + _CYCLES_A_PAIR
        self._most_met = min(int((self._scan_cycles + 0.6 * self._k) / pair_cycles), MOST_MET, self._k - 1)
        self.is_one_kernel = self._k <= _MOST_BOUNDS

    @property
    def _scan_cycles(self) -> float:
        return self._vector_cycles

    @property
    def _panel_shape(self) -> tuple[int, int]:
        """The quads of values, and the centres, in one panel."""
        return -(-self._centers.shape[1] // 4), PANEL

    @staticmethod
    def state_bytes(n_values: int, k: int) -> int:
        return round_up(n_values, WORD) + 36 + round_up(k, WORD) * (k <= _MOST_BOUNDS)

    def cycles(self, distances: float, *, kept: bool) -> float:
        deciding = (distances + min(distances, 0.8)) * self._rough.cycles + 100 * min(distances, 1)
        if kept and self._k <= _MOST_BOUNDS:
            return 0.15 * self._vector_cycles + 0.3 * self._width + 120 + deciding
        return self._scan_cycles + 0.6 * self._width + 80 + deciding

    def _usual_distance(self, rows: FullRows) -> float:
        few = spread_rows(rows, _USUAL_ROWS)
        self.update(few, state := self.new_state(few, kept=False), None)
        squared = np.sort(squared_distances(few.values, self._centers, state.labels, few.factors))
        return min(max(squared[len(squared) // 2] ** 0.5 * self._rough.scale, 1), 1e9)

    def new_state(self, rows: FullRows, *, kept: bool) -> Known:
        n, has_bounds = len(rows.values), kept and self._k <= _MOST_BOUNDS
        per_unit = np.float32(_TICKS_A_DISTANCE / self._usual_distance(rows) if has_bounds else 1)
        bounds = Bounds(aligned_empty((n * has_bounds, self._k), np.uint8), np.empty(n, np.float32), per_unit)
        labels, chosen = np.empty((2, n), np.int32)
        overworn = np.empty(len(self._centers) * has_bounds)
        return Known(self._quantiser.rows(rows), labels, bounds, overworn, chosen, np.zeros(1, bool))

    def update(self, rows: FullRows, state: Known, drift: np.ndarray | None) -> int:
        if drift is None or not state.are_bounded[0]:
            state.are_bounded[0] = len(state.bounds.ticks) > 0
            return self._scan_all(rows, state)
        self._revise(rows, state, self.arguments(drift, len(state.labels)))
        return 0

    def arguments(self, drift: np.ndarray, n_rows: int) -> tuple[Any, ...]:
        work = thread_scratch(revise.scratch_for, self._k, self._most_met)
        return drift, self._prepared, work, thread_scratch(scan.scratch_for, self._k)

    def _revise(self, rows: FullRows, state: Known, arguments: tuple[Any, ...]) -> None:
        typed_by((rows.values.dtype, self.types), revise.revise, rows, state, *arguments)

    def _scan_all(self, rows: FullRows, state: Known) -> int:
        state.overworn[:] = 0
        scan.choose_all(state.chosen)
        return self._scan(rows, state, len(state.labels))

    def _scan(self, rows: FullRows, state: Known, n_chosen: int) -> int:
        work, types = thread_scratch(scan.scratch_for, self._k), (rows.values.dtype, self.types)
        return typed_by(types, scan.scan, rows, state, n_chosen, self._prepared, work)
