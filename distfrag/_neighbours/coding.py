"""The search through codes of a byte a value, which serves data with no few large components."""

from dataclasses import dataclass

import numpy as np

from distfrag._neighbours.kernels import codes as nearest_codes
from distfrag._neighbours.kernels import revise as nearest_revise
from distfrag._neighbours.kernels import scan as nearest_scan
from distfrag._neighbours.kernels.codes import SQUARE, STEP, WORD, ZERO_CODE, Codes, Contest, FullRows, Rivals
from distfrag._neighbours.kernels.distances import RoughCenters
from distfrag._neighbours.kernels.instructions import HAS_VNNI, PANEL
from distfrag._neighbours.kernels.projection import Frame
from distfrag._neighbours.kernels.revise import BATCH, MOST_MET, Revision
from distfrag._neighbours.kernels.scan import TILE, Bounds, CodedCenters
from distfrag._neighbours.reading import NO_FACTORS, read_only, round_up, thread_scratch
from distfrag._runtime.kernels.buffers import aligned_empty, aligned_zeros

MOST_VALUES = 1 << 18  # In a row. Beyond it, sums of squared codes could overflow.
_MOST_BOUNDS = 1 << 13  # For a row. More would take longer to wear than they save.
_LEVELS_A_DISTANCE = 160  # The levels of a bound in the distance from a usual row to its centre.
_CYCLES_A_WORD = 0.55 if HAS_VNNI else 1.6  # For the products of WORD bytes.
_CYCLES_A_PAIR = 4 if HAS_VNNI else 12  # For listing and judging one of a row and a centre.


@dataclass
class CodedState:
    """What is known of the rows of a block."""

    codes: Codes
    labels: np.ndarray
    bounds: Bounds
    overworn: np.ndarray | None = None  # For each centre, in levels. None while the bounds are void.


def room_for_rivals(count: int) -> tuple[Rivals, Contest]:
    """Return lists for a kernel that may add `count` rivals at once."""
    rivals = Rivals(*np.empty((2, count + 16384), np.int32))
    return rivals, Contest.empty(len(rivals.rows))


def coded_bytes(n_values: int, k: int) -> int:
    """Return the bytes of a `CodedState` with bounds, for each row."""
    return round_up(n_values, WORD) + 32 + round_up(k, WORD) * (k <= _MOST_BOUNDS)


class CodeSearch:
    """Centres as codes. `as_bytes` says that the rows are uint8, and so their own codes."""

    def __init__(self, centers: np.ndarray, rough: RoughCenters, frame: Frame, as_bytes: bool) -> None:
        k, d = centers.shape
        self._centers, self._rough, self._as_bytes = centers, rough, as_bytes and 1e-9 < frame.scale < 1e9
        self._k, self._width = round_up(k, WORD), round_up(d, WORD)
        self._origin_code = np.zeros(self._width, np.int16)
        self._origin_code[:d] = np.rint(frame.origin.clip(0, 255)) if self._as_bytes else ZERO_CODE
        if self._as_bytes:
            frame = Frame(self._origin_code[:d].astype(np.float64), float(np.float32(frame.scale)))
        self._frame = frame
        self._coded = self._code_centers()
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

    def _code_centers(self) -> CodedCenters:
        k, (n_quads, panel) = len(self._centers), self._panel_shape
        codes = Codes(
            aligned_empty((self._k, self._width), np.uint8), aligned_zeros((self._k, 4), np.float32)
        )
        codes.values[k:], codes.facts[k:, SQUARE] = ZERO_CODE, 1e37
        line = aligned_zeros((self._width,), np.float32)
        nearest_codes.encode(read_only(self._centers), NO_FACTORS, self._frame, True, codes, line)
        panels = aligned_empty((self._k // panel, n_quads, panel), np.int32)
        nearest_codes.lay_out(codes, self._origin_code, panels)
        codes.facts[:, STEP] *= -2
        in_use = np.packbits(np.arange(self._k) < k, bitorder="little").view("<u8")
        return CodedCenters(codes.values.view(np.int8), codes.facts, codes.facts.T.copy(), panels, in_use)

    def cycles(self, rivals: float, kept: bool) -> float:
        """Estimate the cycles that a row takes in a step, if it has so many rivals."""
        deciding = (rivals + min(rivals, 0.8)) * self._rough.cycles + 100 * min(rivals, 1)
        if kept and self._k <= _MOST_BOUNDS:
            return 0.15 * self._vector_cycles + 0.3 * self._width + 120 + deciding
        return self._scan_cycles + 0.6 * self._width + 80 + deciding

    def new_state(self, rows: FullRows, distance: float | None = None) -> CodedState:
        """Code rows. With `distance`, that of a usual row to its centre, make room for bounds too."""
        n = len(rows.values)
        codes = Codes(aligned_empty((n, self._width), np.uint8), np.empty((n, 4), np.float32))
        if self._as_bytes:
            codes.values[:, rows.values.shape[1] :] = 0
            nearest_codes.copy_bytes(rows.values, self._origin_code, self._frame.scale, codes)
        else:
            line = aligned_zeros((self._width,), np.float32)
            nearest_codes.encode(rows.values, rows.factors, self._frame, False, codes, line)
        bounded = distance is not None and self._k <= _MOST_BOUNDS
        per_unit = np.float32(_LEVELS_A_DISTANCE / np.clip(distance or 1, 1, 1e9))
        bounds = Bounds(aligned_empty((n * bounded, self._k), np.uint8), np.empty(n, np.float32), per_unit)
        return CodedState(codes, np.empty(n, np.int32), bounds)

    def update(self, rows: FullRows, state: CodedState, drift: np.ndarray | None) -> int:
        """Label the rows, and return the number of rivals that needed a full distance.

        `drift` is how far each centre has moved since the state's last update, if that is known.
        """
        if drift is None or state.overworn is None:
            state.overworn = np.zeros(len(self._centers)) if len(state.bounds.levels) else None
            return self._scan(rows, state, np.arange(len(state.labels)))
        spent, chosen = self._revise(rows, state, drift)
        return spent + self._scan(rows, state, chosen)

    def _decide(self, rows: FullRows, state: CodedState, rivals: Rivals, count: int, work: Contest) -> int:
        listed = Rivals(rivals.rows[:count], rivals.centers[:count])
        nearest_codes.decide(rows, self._centers, self._rough, listed, state.labels, work)
        return count

    def _revise(self, rows: FullRows, state: CodedState, drift: np.ndarray) -> tuple[int, np.ndarray]:
        """Label rows from their bounds. Return the number of rivals, and the rows that are left to scan."""
        k, most_met, n = self._k, self._most_met, len(state.labels)
        work, rivals, contest = thread_scratch(
            "revising",
            (k, most_met),
            lambda: (nearest_revise.scratch_for(k, most_met), *room_for_rivals(BATCH * most_met)),
        )
        revision, done, spent = Revision(np.zeros(k, np.uint8), most_met, np.empty(n, bool)), 0, 0
        assert state.overworn is not None
        nearest_revise.wear_down(drift, state.bounds.per_unit, state.overworn, revision.wear)
        while done < n:
            done, count = nearest_revise.revise(
                state.codes, done, self._coded, state.bounds, revision, state.labels, rivals, work
            )
            spent += self._decide(rows, state, rivals, count, contest)
        return spent, revision.to_scan.nonzero()[0]

    def _scan(self, rows: FullRows, state: CodedState, chosen: np.ndarray) -> int:
        k, spent = self._k, 0
        work, rivals, contest = thread_scratch(
            "scanning", (k,), lambda: (nearest_scan.scratch_for(k), *room_for_rivals(TILE * k))
        )
        while len(chosen):
            done, count = nearest_scan.scan(
                state.codes, chosen, self._coded, state.bounds, state.labels, rivals, work
            )
            spent += self._decide(rows, state, rivals, count, contest)
            chosen = chosen[done:]
        return spent
