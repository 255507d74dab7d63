"""The search through codes on a processor with a matrix unit. It keeps bounds once the centres slow down."""

import itertools

import numpy as np

from distfrag._neighbours.coding import CodedState, CodeSearch, room_for_rivals
from distfrag._neighbours.kernels import sweep as nearest_sweep
from distfrag._neighbours.kernels.amx import LINES, TILE
from distfrag._neighbours.kernels.codes import ERROR, WORD, FullRows
from distfrag._neighbours.kernels.distances import RoughCenters
from distfrag._neighbours.kernels.projection import Frame
from distfrag._neighbours.kernels.scan import LEVELS_BELOW
from distfrag._neighbours.kernels.sweep import MOST_PANELS, Best, Shelf
from distfrag._neighbours.reading import thread_scratch
from distfrag._runtime.kernels.buffers import aligned_copy

_SHELF_BYTES = 1 << 20  # Half of a core's second cache, on the processors that have the unit.
_LEAST_WEAR, _MOST_WEAR, _VALUES_A_LEVEL = 8, 32, 24


class SweepSearch(CodeSearch):
    def __init__(self, centers: np.ndarray, rough: RoughCenters, frame: Frame, as_bytes: bool) -> None:
        super().__init__(centers, rough, frame, as_bytes)
        n_panels = self._k // WORD
        facts = aligned_copy(self._coded.facts.reshape(n_panels, WORD, 4).swapaxes(1, 2))
        errors = aligned_copy(facts[:, ERROR].reshape(n_panels, -1, 16).max(axis=1))
        most_panels = min(MOST_PANELS, max(1, _SHELF_BYTES // (WORD * (self._width + 4 * TILE))))
        n_shelves = -(-n_panels // most_panels)
        self._shelves = [
            Shelf(
                first=start * WORD,
                in_use=self._coded.in_use[start:stop],
                values=self._coded.panels[start * WORD // LINES : stop * WORD // LINES],
                facts=facts[start:stop],
                errors=errors[start:stop],
            )
            for start, stop in itertools.pairwise(n_panels * cut // n_shelves for cut in range(n_shelves + 1))
        ]

    @property
    def _scan_cycles(self) -> float:
        return self._k * (self._width / WORD * 0.1 + 0.3) + 0.1 * self._width + 150

    @property
    def _panel_shape(self) -> tuple[int, int]:
        return self._width // 4, LINES

    def _bounds_pay(self, wear: float, state: CodedState) -> bool:
        """Bounds that wear fast cost more than they save, the more so if rows are short or they are new."""
        bearable = min(max(self._width / _VALUES_A_LEVEL, _LEAST_WEAR), _MOST_WEAR)
        return len(state.bounds.levels) > 0 and wear < bearable * (1 if state.overworn is None else 2)

    def update(self, rows: FullRows, state: CodedState, drift: np.ndarray | None) -> int:
        if drift is not None and self._bounds_pay(drift.mean() * state.bounds.per_unit, state):
            return super().update(rows, state, drift)
        state.overworn = None
        return self._scan(rows, state, np.arange(len(state.labels)))

    def _scan(self, rows: FullRows, state: CodedState, chosen: np.ndarray) -> int:
        width, bounds, spent = self._width, state.bounds, 0
        if not len(chosen):
            return 0
        work, rivals, contest = thread_scratch(
            "sweeping",
            (width,),
            lambda: (nearest_sweep.scratch_for(width), *room_for_rivals(TILE * MOST_PANELS * WORD)),
        )
        best = Best(state.labels, *np.empty((2, len(state.labels)), np.float32))
        if state.overworn is None:
            bounds = bounds._replace(levels=bounds.levels[:0])
        for shelf in self._shelves:
            left = chosen
            while len(left):
                done, count = nearest_sweep.sweep(state.codes, left, shelf, bounds, best, rivals, work)
                spent += self._decide(rows, state, rivals, count, contest)
                left = left[done:]
        if state.overworn is None:  # Levels are written before a row's distance is known, so from the last.
            np.subtract(np.minimum(best.upper, 1e30), LEVELS_BELOW / bounds.per_unit, out=bounds.floors)
        return spent
