"""The one sketcher: a row's leading principal coordinates, which never lie further apart than rows do."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import FullRows
from distfrag._neighbours.kernels.projection import EPS, RADIUS, Frame, center_rows
from distfrag._neighbours.reading import NO_FACTORS, as_stored, for_kernels, full_rows
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels.buffers import aligned_copy

OVERFLOW = "the values are so large that their squares overflow; scale them down"

_POWER_STEPS = 2
_SPARE_AXES = 8
_WILD = 1e4  # An example whose squared offset is so many times that of 99% would drag the origin and axes.


def sketch_length(n_values: int) -> int:
    """Return the coordinates of the search's own sketches: one for each axis, and one for the remainder."""
    return 8 if n_values <= 48 else 16 if n_values <= 400 else 32


def _principal_axes(centered: np.ndarray, count: int) -> np.ndarray:
    """Return orthonormal rows near the leading principal axes, by subspace iteration."""
    n, d = centered.shape
    sides = np.random.default_rng(0).standard_normal((n, min(n, d, count + _SPARE_AXES)), np.float32)
    span = np.linalg.qr(centered.T @ sides)[0]
    for _ in range(_POWER_STEPS):
        span = np.linalg.qr(centered.T @ (centered @ span))[0]
    inside = (centered @ span).astype(np.float64)
    leading = span @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1][:, :count]
    return np.linalg.qr(leading)[0].T


def _centered(rows: FullRows, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    centered, squares = np.empty(rows.values.shape, np.float32), np.empty(len(rows.values))
    center_rows(rows, frame, centered, squares)
    return centered, squares


class Sketches(NamedTuple):
    """Float32 coordinates (n, axes), and how far rounding can have moved each row's."""

    values: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Basis:
    """Rows are moved to `origin`, multiplied by `scale`, and projected on orthonormal `axes` (count, d).

    A basis decides how much a search prunes, and never what it finds.
    """

    origin: np.ndarray
    scale: float
    axes: np.ndarray

    @classmethod
    def fit(cls, examples: np.ndarray, n_axes: int | None = None) -> "Basis":
        """Fit up to `n_axes`: by default, as many as the search uses. Most examples lie within RADIUS."""
        examples, d = for_kernels(examples), examples.shape[1]
        low, high = float(examples.min()), float(examples.max())
        if max(-low, high) > 1e150:
            raise InputError(OVERFLOW)
        origin, unit = examples.mean(axis=0, dtype=np.float64), 1 / max(high - low or 1.0, 1e-150)
        centered, squares = _centered(
            FullRows(as_stored(examples), NO_FACTORS, NO_FACTORS), Frame(origin, unit)
        )
        n_axes = sketch_length(d) - 1 if n_axes is None else n_axes
        if not 1e-12 < squares.max() < 1e12:
            return cls(origin, unit, np.eye(min(n_axes, 1), d, dtype=np.float32))
        ranked = np.sort(squares)
        is_tame = squares <= _WILD * ranked[99 * (len(ranked) - 1) // 100]
        if not is_tame.all() and np.ptp(examples[is_tame], axis=0).any():
            return cls.fit(examples[is_tame], n_axes)
        radius = math.sqrt(min(ranked[-1], 1e3 * ranked[9 * len(ranked) // 10] or math.inf))
        axes = _principal_axes(centered, n_axes) if n_axes else np.empty((0, d))
        return cls(origin, unit * RADIUS / (1.25 * radius), axes.astype(np.float32, order="C"))

    def __reduce__(self) -> tuple[Callable[..., "Basis"], tuple[np.ndarray, float, np.ndarray]]:
        return _unpickled, (self.origin, self.scale, self.axes)

    @property
    def frame(self) -> Frame:
        return Frame(self.origin, self.scale)

    def project(self, rows: np.ndarray, cosine: bool = False) -> Sketches:
        """Sketch rows. One that is too far away for float32 gets zeros, and an infinite error."""
        (centered, squares), (n_axes, d) = _centered(full_rows(rows, cosine), self.frame), self.axes.shape
        is_far = ~(squares < 1e30)
        centered[is_far], squares[is_far] = 0, np.inf
        errors = (d + 8) * EPS * math.sqrt(n_axes) * np.sqrt(squares)
        return Sketches(centered @ self.axes.T, errors.astype(np.float32))


def _unpickled(origin: np.ndarray, scale: float, axes: np.ndarray) -> Basis:
    """Arrays that have travelled may be read-only or unaligned, for which numba would compile again."""
    return Basis(aligned_copy(origin), scale, axes)
