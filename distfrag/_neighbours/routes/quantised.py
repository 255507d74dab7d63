"""The route through rows quantised to bytes, which serves data with no few large components."""

from dataclasses import dataclass

import numpy as np

from distfrag._neighbours.distances import rough_centers
from distfrag._neighbours.kernels import revise, scan
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.instructions import HAS_VNNI, PANEL
from distfrag._neighbours.kernels.quantised import WORD, Contest, Jury, Quantised, Rivals
from distfrag._neighbours.kernels.revise import BATCH, MOST_MET, Revision
from distfrag._neighbours.kernels.scan import TILE, Bounds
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


@dataclass
class QuantisedState:
    quantised: Quantised
    labels: np.ndarray
    bounds: Bounds
    overworn: np.ndarray | None = None  # As `revise` keeps it. None while the bounds are void.


def room_for_rivals(count: int) -> tuple[Rivals, Contest]:
    """Return lists for a kernel that may add `count` rivals at once."""
    rivals = Rivals(*np.empty((2, count + 16384), np.int32))
    return rivals, Contest.empty(len(rivals.rows))


class QuantisedRoute(Route[QuantisedState]):
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        (k, d), frame = centers.values.shape, centers.basis.frame
        self._centers, self._k, self._width = centers.values, round_up(k, WORD), round_up(d, WORD)
        self._rough = rough_centers(centers.values, dtype, frame.scale, centers.cosine)
        self._quantiser = Quantiser(frame, dtype, centers.cosine)
        self._quantised = self._quantiser.centers(centers.values, *self._panel_shape)
        self._vector_cycles = self._k * (d / WORD * _CYCLES_A_WORD + 0.4)  # For a row and all centres.
        pair_cycles = self._width / WORD * (_CYCLES_A_WORD + 1) + _CYCLES_A_PAIR
        self._most_met = min(int((self._scan_cycles + 0.6 * self._k) / pair_cycles), MOST_MET, self._k - 1)

    @property
    def _scan_cycles(self) -> float:
        return self._vector_cycles

    @property
    def _panel_shape(self) -> tuple[int, int]:
        """The quads of values, and the centres, in one panel."""
        return -(-self._centers.shape[1] // 4), PANEL

    @staticmethod
    def state_bytes(n_values: int, k: int) -> int:
        return round_up(n_values, WORD) + 32 + round_up(k, WORD) * (k <= _MOST_BOUNDS)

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

    def new_state(self, rows: FullRows, *, kept: bool) -> QuantisedState:
        n, has_bounds = len(rows.values), kept and self._k <= _MOST_BOUNDS
        per_unit = np.float32(_TICKS_A_DISTANCE / self._usual_distance(rows) if has_bounds else 1)
        bounds = Bounds(aligned_empty((n * has_bounds, self._k), np.uint8), np.empty(n, np.float32), per_unit)
        return QuantisedState(self._quantiser.rows(rows), np.empty(n, np.int32), bounds)

    def update(self, rows: FullRows, state: QuantisedState, drift: np.ndarray | None) -> int:
        if drift is None or state.overworn is None:
            state.overworn = np.zeros(len(self._centers)) if len(state.bounds.ticks) else None
            return self._scan(rows, state, np.arange(len(state.labels)))
        spent, chosen = self._revise(rows, state, drift)
        return spent + self._scan(rows, state, chosen)

    def _revise(self, rows: FullRows, state: QuantisedState, drift: np.ndarray) -> tuple[int, np.ndarray]:
        """Label rows from their bounds. Return the number of rivals, and the rows that are left to scan."""
        k, most_met, n = self._k, self._most_met, len(state.labels)
        work, room = thread_scratch(
            "revising",
            (k, most_met),
            lambda: (revise.scratch_for(k, most_met), room_for_rivals(BATCH * most_met)),
        )
        assert state.overworn is not None
        revision = Revision(drift, state.overworn, np.zeros(k, np.uint8), most_met, np.empty(n, bool))
        jury = Jury(rows, self._centers, self._rough, *room)
        arguments = state.quantised, self._quantised, state.bounds, revision, state.labels, jury, work
        spent = typed_by(jury.types, revise.revise, *arguments)
        return spent, revision.to_scan.nonzero()[0]

    def _scan(self, rows: FullRows, state: QuantisedState, chosen: np.ndarray) -> int:
        if not len(chosen):
            return 0
        k = self._k
        work, room = thread_scratch(
            "scanning", (k,), lambda: (scan.scratch_for(k), room_for_rivals(TILE * k))
        )
        jury = Jury(rows, self._centers, self._rough, *room)
        arguments = state.quantised, chosen, self._quantised, state.bounds, state.labels, jury, work
        return typed_by(jury.types, scan.scan, *arguments)
