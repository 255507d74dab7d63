"""The route that measures every pair, which serves where there are too few values to be worth a filter."""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.direct import LANES, label_long_rows, label_short_rows
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.routes.route import CenterSet, Route
from distfrag._runtime.kernels.buffers import aligned_zeros


class Labels(NamedTuple):
    labels: np.ndarray


class DirectRoute(Route[Labels]):
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        self._centers = centers.values

    @staticmethod
    def state_bytes(n_values: int, k: int) -> int:
        return 4

    def new_state(self, rows: FullRows, *, kept: bool) -> Labels:
        return Labels(np.empty(len(rows.values), np.int32))

    def update(self, rows: FullRows, state: Labels, drift: np.ndarray | None) -> int:
        if rows.values.shape[1] < LANES:
            label_short_rows(rows, self._centers, aligned_zeros((LANES, LANES)), state.labels)
        else:
            label_long_rows(rows, self._centers, state.labels)
        return len(state.labels) * len(self._centers)

    def cycles(self, distances: float, *, kept: bool) -> float:
        d = self._centers.shape[1]
        return distances * ((d + 2) / 7 if d < LANES else d / 6 + 2 * (d % LANES) + 12)
