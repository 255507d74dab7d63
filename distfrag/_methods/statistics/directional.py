"""Catoni and Giulini's directional mean (Catoni 2021), in one pass and with a certificate.

E(u) estimates the mean along each unit vector u, within `error` for all u at once. The estimator
wants the point m whose gap, the largest |<u, m> - E(u)|, is least. Linearising the influence
function at 0 gives a point in one pass, and its remainder bounds that point's gap.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls

from distfrag._methods.statistics.influence import smoothed_psi
from distfrag._methods.statistics.offsets import N_VECTORS, Offsets, leading_axes, top_moment

_ANCHOR = 0.1  # The root of the weight that holds the refined point near the linearised one.


@dataclass(frozen=True)
class Tuning:
    """The sources' lambda, smoothing width and epsilon."""

    rate: float
    smoothing: float
    error: float

    @classmethod
    def of(cls, n: int, surprise: float, total: float, largest: float) -> "Tuning":
        """Tune from bounds on the trace and top eigenvalue of the offsets' second moments."""
        rate = math.sqrt(2 * surprise / n) / math.sqrt(largest)
        error = math.sqrt(total / n) + math.sqrt(2 * largest * surprise / n)
        return cls(rate, (largest / (2 * total * surprise)) ** 0.25, error)

    def widths(self, norms: np.ndarray) -> np.ndarray:
        return self.rate * self.smoothing * norms

    def root_curvatures(self, norms: np.ndarray) -> np.ndarray:
        """Return the root of kappa, for which |F(t, s) - t F'(0, s)| <= kappa t^2 on a row's range of t."""
        near = np.sqrt(np.minimum(self.rate * norms / 6, 0.2652))
        return np.asarray(np.minimum(near, math.sqrt(0.2282) / np.maximum(self.widths(norms), 1e-3)))


@dataclass(frozen=True)
class Linearised:
    """The one-pass point, a bound on its gap, and directions in which the gap may be large."""

    offset: np.ndarray
    certificate: float
    longest: np.ndarray
    axes: np.ndarray | None


def _longest(z: np.ndarray, norms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-norms, kind="stable")[:count]
    return z[order], norms[order]


def _linear_sums(tuning: Tuning, matrix: bool, n_kept: int, z: np.ndarray, norms: np.ndarray) -> Any:
    kept = _longest(z, norms, n_kept) if n_kept else (z[:0].copy(), norms[:0])
    weighted = smoothed_psi(np.zeros(1), tuning.widths(norms))[1] @ z
    factors = tuning.root_curvatures(norms)
    if not matrix:
        return weighted, np.square(factors * norms).sum(), *kept
    z *= factors[:, None]
    return weighted, z.T @ z, *kept


def _merge_linear(n_kept: int, a: Any, b: Any) -> Any:
    kept = _longest(np.concatenate([a[2], b[2]]), np.concatenate([a[3], b[3]]), n_kept)
    return a[0] + b[0], a[1] + b[1], *kept


def linearise(offsets: Offsets, tuning: Tuning, *, keep_longest: bool = False) -> Linearised:
    """For long rows the certificate uses a trace: power iteration errs low, and would certify nothing."""
    matrix, n_kept = offsets.fits_matrix, N_VECTORS * keep_longest
    weighted, moments, rows, norms = offsets.reduce(
        "averaging",
        functools.partial(_linear_sums, tuning, matrix, n_kept),
        functools.partial(_merge_linear, n_kept),
        large_summary=matrix or keep_longest,
    )
    top, axes = leading_axes(moments / offsets.n) if matrix else (float(moments) / offsets.n, None)
    return Linearised(weighted / offsets.n, tuning.rate * top, rows[norms > 0] / norms[norms > 0, None], axes)


def _directional_sums(tuning: Tuning, directions: np.ndarray, z: np.ndarray, norms: np.ndarray) -> Any:
    values, slopes = smoothed_psi(tuning.rate * (directions @ z.T), tuning.widths(norms))
    return values.sum(axis=1), slopes @ z


def along(offsets: Offsets, tuning: Tuning, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return E(u) and its gradient for each row u of `directions`."""
    summarise = functools.partial(_directional_sums, tuning, directions)
    values, gradients = offsets.reduce("refining", summarise, large_summary=True)
    return values / (offsets.n * tuning.rate), gradients / offsets.n


def least_move(directions: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """Minimise t^2 + |_ANCHOR move|^2 subject to |directions @ move - misses| <= t.

    This is a least-distance problem in (_ANCHOR move, t), which one non-negative least squares
    solves (Lawson and Hanson). The move lies in the span of the directions.
    """
    unit = abs(misses).max()
    if unit == 0:
        return np.zeros(directions.shape[1])
    span, coordinates = np.linalg.qr(directions.T)
    one_side = np.vstack([coordinates / _ANCHOR, np.ones(len(misses)), misses / unit])
    other_side = -one_side
    other_side[-2] = 1
    system = np.hstack([one_side, other_side])
    target = np.zeros(len(system))
    target[-1] = 1
    residual = system @ nnls(system, target, maxiter=100 * system.shape[1])[0] - target
    return np.asarray(span @ residual[:-2] * (-unit / _ANCHOR / residual[-1]))


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, norms, out=np.zeros_like(rows), where=norms > 0)


def refine(offsets: Offsets, tuning: Tuning, start: Linearised, n_passes: int, seed: int) -> np.ndarray:
    """Lower the gap by cutting planes: a few directions climb towards it, and the point answers."""
    axes = top_moment(offsets, tuning.root_curvatures, seed)[1] if start.axes is None else start.axes
    trials = np.vstack([start.longest, axes])
    steps = np.full(len(trials), 0.5)
    pool, misses = np.empty((0, trials.shape[1])), np.empty(0)
    for number in range(n_passes):
        new_values, new_gradients = along(offsets, tuning, trials)
        pool, misses = np.vstack([pool, trials]), np.append(misses, new_values - trials @ start.offset)
        point = start.offset + least_move(pool, misses)
        if number == 0:
            directions, values, gradients = trials, new_values, new_gradients
        else:
            grew = abs(new_values - trials @ point) > abs(values - directions @ point)
            directions[grew], values[grew] = trials[grew], new_values[grew]
            gradients[grew] = new_gradients[grew]
            steps = np.where(grew, np.minimum(1, 1.5 * steps), steps / 2)
        ascent = np.sign(values - directions @ point)[:, None] * (gradients - point)
        ascent -= np.einsum("ij,ij->i", ascent, directions)[:, None] * directions
        moved = directions + steps[:, None] * _unit_rows(ascent)
        # In one dimension the ascent is rounding noise, which can cancel its direction.
        trials = np.where(moved.any(axis=1, keepdims=True), _unit_rows(moved), directions)
    return np.asarray(point)
