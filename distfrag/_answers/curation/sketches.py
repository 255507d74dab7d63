"""Sketches: a row's leading principal coordinates, which never lie further apart than the rows do."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._answers.curation.kernels import center_rows

EPS = 2.0**-24  # The relative error of rounding to float32.

_MOST_AXES, _MOST_AXIS_VALUES = 256, 4 << 20
_AXIS_ROWS = 2048


def widened(rows: np.ndarray) -> np.ndarray:
    """Return a copy in float32, or in float64 if that would round the rows: the kernels' two types."""
    return np.array(rows, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64, order="C")


def factors_of(rows: np.ndarray, unit: bool) -> np.ndarray:
    """Return what each row is multiplied by: 1, or what makes it a `unit` vector (0 for a zero one)."""
    if not unit:
        return np.ones(len(rows))
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return np.divide(1, np.sqrt(squares), out=np.zeros(len(rows)), where=squares > 0)


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


class Sketches(NamedTuple):
    """Float32 coordinates, and how far rounding can have moved each row's."""

    values: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Sketcher:
    """Moves rows to `origin`, multiplies them by `scale`, and projects them on orthonormal `axes`."""

    unit: bool
    origin: np.ndarray
    scale: float
    axes: np.ndarray  # (n_values, n_axes)

    @classmethod
    def fit(cls, sample: np.ndarray, unit: bool) -> "Sketcher":
        from sklearn.utils.extmath import randomized_svd

        n_values = sample.shape[1]
        rows = sample[: max(16, min(_AXIS_ROWS, _MOST_AXIS_VALUES // n_values))].astype(np.float64)
        rows *= factors_of(rows, unit)[:, None]
        origin = np.median(rows, axis=0)
        rows -= origin
        lengths = np.sqrt(squared_lengths(rows))
        usual = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
        rows /= np.maximum(lengths, usual)[:, None]  # Or a few outliers would choose the axes.
        n_axes = min(_MOST_AXES, *rows.shape)
        axes = randomized_svd(rows, n_axes, n_iter=1, transpose=False, random_state=0)[-1]
        return cls(unit, origin, 1 / usual, np.ascontiguousarray(axes.T, np.float32))

    def centered(self, rows: np.ndarray) -> np.ndarray:
        rows, out = widened(rows), np.empty(rows.shape, np.float32)
        center_rows(rows, factors_of(rows, self.unit), self.origin, self.scale, out)
        return out

    def __call__(self, rows: np.ndarray) -> Sketches:
        centered, (n_values, n_axes) = self.centered(rows), self.axes.shape
        relative_error = (n_values + 8) * EPS * n_axes**0.5
        return Sketches(centered @ self.axes, relative_error * np.sqrt(squared_lengths(centered)))
