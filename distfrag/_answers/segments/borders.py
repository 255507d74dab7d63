"""Judging segments by their borders, on values that no clustering has stretched."""

from typing import NamedTuple, Self

import numpy as np


class Borders(NamedTuple):
    """How the differences s of neighbouring windows compare with the differences d of their segments' means.

    `found` and `expected` are the sums of s . d and of d . d. `evenness` is 1 if neighbours within a
    segment differ as much as any two of its windows, and less if the segment changes from place to place.
    """

    found: float
    expected: float
    evenness: float

    @classmethod
    def of(cls, labels: np.ndarray, rows: np.ndarray, neighbours: np.ndarray) -> Self:
        present, labels = np.unique(labels, return_inverse=True)
        means = np.array([rows[labels == label].mean(axis=0) for label in range(len(present))])
        crosses = labels[neighbours[0]] != labels[neighbours[1]]
        steps = rows[neighbours[0]] - rows[neighbours[1]]
        gaps = np.subtract(*means[labels[neighbours[:, crosses]]])
        near = _dot(steps[~crosses], steps[~crosses]) / max(1, 2 * int(np.count_nonzero(~crosses)))
        rests = rows - means[labels]
        return cls(_dot(steps[crosses], gaps), _dot(gaps, gaps), near * len(rows) / (_dot(rests, rests) or 1))

    @property
    def sharpness(self) -> float:
        """About 3/4 where one surface ends and another begins, and less where a slow change is cut."""
        return self.found / self.expected if self.expected else 1.0

    @property
    def explained(self) -> float:
        """How much of the neighbours' squared differences the segments account for. It may be negative."""
        return 2 * self.found - self.expected


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", first, second).sum(dtype=float))
