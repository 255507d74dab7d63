"""Whitened patches, which differ in shape and no longer in brightness (Coates, Lee and Ng 2011)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

DAMPING = 0.1  # Times the mean eigenvalue, added to each before whitening.
FLOOR_SHARE = 0.02  # Of the patches' mean variance. Fainter patches are not raised to full contrast.


def whitening_of(rows: np.ndarray, damping: float = DAMPING) -> np.ndarray:
    """Return the symmetric matrix that whitens centred rows (n, d) of about unit variance."""
    spreads, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return axes / np.sqrt(np.maximum(spreads, 0) + damping * max(spreads.mean(), 1e-4)) @ axes.T


def _less_their_means(rows: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows without their own means, and their variances (n, 1)."""
    rows = rows - rows.mean(axis=1, keepdims=True, dtype=float)
    return rows.astype(dtype, copy=False), np.einsum("ij,ij->i", rows, rows)[:, None] / rows.shape[1]


@dataclass(frozen=True, eq=False)
class Whitening:
    """A row loses its mean, is divided by sqrt(variance + floor), and becomes ``(row - mean) @ matrix``."""

    floor: float
    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def learn(cls, rows: np.ndarray) -> Self:
        rows, variances = _less_their_means(rows, float)
        floor = FLOOR_SHARE * float(variances.mean()) or 1.0
        rows /= np.sqrt(variances + floor)
        mean = rows.mean(axis=0)
        return cls(floor, mean.astype(np.float32), whitening_of(rows - mean).astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows, variances = _less_their_means(rows, np.float32)
        rows *= (1 / np.sqrt(variances + self.floor)).astype(np.float32)
        return np.subtract(rows, self.mean, out=rows) @ self.matrix

    def shapes(self, whitened: np.ndarray) -> np.ndarray:
        """Undo the whitening, which gives patches without brightness or contrast."""
        return np.linalg.solve(self.matrix.T, whitened.T).T + self.mean
