"""The quantised route on a processor with a matrix unit. It keeps bounds once the centres slow down."""

import itertools
from typing import Any

import numpy as np

from distfrag._neighbours.kernels import revise, sweep
from distfrag._neighbours.kernels.amx import LINES, TILE
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.quantised import ERROR, WORD, Contest, Jury, Rivals, decide, room_for_rivals
from distfrag._neighbours.kernels.scan import TICKS_BELOW, Known
from distfrag._neighbours.kernels.sweep import MOST_PANELS, Best, Section
from distfrag._neighbours.reading import thread_scratch
from distfrag._neighbours.routes.quantised import QuantisedRoute
from distfrag._neighbours.routes.route import CenterSet
from distfrag._runtime.kernels.buffers import aligned_copy

_SECTION_BYTES = 1 << 20  # Half of a core's second cache, on the processors that have the unit.
_LEAST_WEAR, _MOST_WEAR, _VALUES_A_TICK = 8, 32, 24


def _scratch_for(width: int) -> tuple[sweep.Scratch, Rivals, Contest]:
    return sweep.scratch_for(width), *room_for_rivals(TILE * MOST_PANELS * WORD)


class MatrixUnitRoute(QuantisedRoute):
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        super().__init__(centers, dtype)
        n_panels, self.is_one_kernel = self._k // WORD, False
        facts = aligned_copy(self._quantised.facts.reshape(n_panels, WORD, 4).swapaxes(1, 2))
        errors = aligned_copy(facts[:, ERROR].reshape(n_panels, -1, 16).max(axis=1))
        most_panels = min(MOST_PANELS, max(1, _SECTION_BYTES // (WORD * (self._width + 4 * TILE))))
        n_sections = -(-n_panels // most_panels)
        self._sections = [
            Section(
                first=start * WORD,
                in_use=self._quantised.in_use[start:stop],
                values=self._quantised.panels[start * WORD // LINES : stop * WORD // LINES],
                facts=facts[start:stop],
                errors=errors[start:stop],
            )
            for start, stop in itertools.pairwise(
                n_panels * cut // n_sections for cut in range(n_sections + 1)
            )
        ]

    @property
    def _scan_cycles(self) -> float:
        return self._k * (self._width / WORD * 0.1 + 0.3) + 0.1 * self._width + 150

    @property
    def _panel_shape(self) -> tuple[int, int]:
        return self._width // 4, LINES

    def _bounds_pay(self, wear: float, state: Known) -> bool:
        """Bounds that wear fast cost more than they save, the more so if rows are short or they are new."""
        bearable = min(max(self._width / _VALUES_A_TICK, _LEAST_WEAR), _MOST_WEAR)
        return len(state.bounds.ticks) > 0 and wear < bearable * (2 if state.are_bounded[0] else 1)

    def update(self, rows: FullRows, state: Known, drift: np.ndarray | None) -> int:
        if drift is not None and self._bounds_pay(drift.mean() * state.bounds.per_unit, state):
            return super().update(rows, state, drift)
        state.are_bounded[0] = False
        return self._scan_all(rows, state)

    def _revise(self, rows: FullRows, state: Known, arguments: tuple[Any, ...]) -> None:
        drift, centers, work, _ = arguments
        if n_chosen := revise.revise(rows, state, drift, centers, work, None):
            self._scan(rows, state, n_chosen)

    def _scan(self, rows: FullRows, state: Known, n_chosen: int) -> int:
        quantised, bounds, chosen, spent = state.quantised, state.bounds, state.chosen, 0
        work, rivals, contest = thread_scratch(_scratch_for, self._width)
        best = Best(state.labels, *np.empty((2, len(state.labels)), np.float32))
        if not state.are_bounded[0]:
            bounds = bounds._replace(ticks=bounds.ticks[:0])
        for section in self._sections:
            left = chosen[:n_chosen]
            while len(left):
                done, count = sweep.sweep(quantised, left, section, bounds, best, rivals, work)
                decide(Jury(rows, self._centers, self._rough, rivals, contest), count, state.labels)
                left, spent = left[done:], spent + count
        # A sweep writes a row's ticks before it knows the row's distance, so this one sets the next's floors.
        if not state.are_bounded[0]:
            np.subtract(np.minimum(best.upper, 1e30), TICKS_BELOW / bounds.per_unit, out=bounds.floors)
        return spent
