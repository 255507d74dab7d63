"""The route that measures every pair, which serves where the centres are too few to be worth preparing."""

from typing import Any

import numpy as np

from distfrag._neighbours.kernels.direct import LANES, Labels, label_rows
from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.routes.route import CenterSet, Route
from distfrag._runtime.kernels.buffers import aligned_empty

_CACHED_VALUES = 128  # A tile of longer rows does not fit the nearest cache.


class DirectRoute(Route[Labels]):
    def __init__(self, centers: CenterSet, dtype: np.dtype, hint: object = None) -> None:
        self._centers = centers.values

    @staticmethod
    def state_bytes(n_values: int, k: int) -> int:
        return 4

    def new_state(self, rows: FullRows, *, kept: bool) -> Labels:
        return Labels(np.empty(len(rows.values), np.int32))

    def update(self, rows: FullRows, state: Labels, drift: np.ndarray | None) -> int:
        return label_rows(rows, state, *self.arguments(drift, len(state.labels))) * len(self._centers)

    def arguments(self, drift: np.ndarray | None, n_rows: int) -> tuple[Any, ...]:
        return (
            self._centers,
            aligned_empty((self._centers.shape[1], LANES), np.float32),
            np.empty(LANES, np.int32),
        )

    def cycles(self, distances: float, *, kept: bool) -> float:
        k, d = self._centers.shape
        filtering = (d + k * (d + 3) * 3 / LANES) * (1 if d <= _CACHED_VALUES else 3)
        return filtering + distances * (d / 6 + 2 * (d % 16) + 12)
