"""Catoni and Giulini's influence function, smoothed by Gaussian noise.

psi(t) = u - u^3 / 6, where u is t clipped to [-sqrt 2, sqrt 2], and F(t, s) = E psi(t + s N).
"""

import math

import numpy as np
from scipy.special import erf, ndtr

_EDGE = math.sqrt(2)
_PLATEAU = 2 * _EDGE / 3
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_NODES = _EDGE * _NODES
_NODE_WEIGHTS = _EDGE * _NODE_WEIGHTS * (1 - _NODES**2 / 2)
_FAR = 40.0  # Deviations beyond which the normal density is zero in float64.


def _density(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _closed_form(t: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integrate the cubic against the normal law. This cancels badly for large t or s."""
    with np.errstate(over="ignore"):
        a, b = np.clip((-_EDGE - t) / s, -_FAR, _FAR), np.clip((_EDGE - t) / s, -_FAR, _FAR)
    at_a, at_b, below = _density(a), _density(b), ndtr(a)
    mass = ndtr(b) - below
    first = at_a - at_b
    second = mass + a * at_a - b * at_b
    third = (a * a + 2) * at_a - (b * b + 2) * at_b
    rise = 1 - t * t / 2
    cubic = (t - t**3 / 6) * mass + s * rise * first - t * s * s / 2 * second - s**3 / 6 * third
    return _PLATEAU * (ndtr(-b) - below) + cubic, rise * mass - t * s * first - s * s / 2 * second


def _quadrature(t: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integrate by parts over the support of psi', where the integrand is smooth if s >= 1."""
    x = np.clip((t[:, None] - _NODES) / s[:, None], -_FAR, _FAR)
    return erf(x / _EDGE) @ _NODE_WEIGHTS / 2, _density(x) @ _NODE_WEIGHTS / s


def smoothed_psi(t: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return F(t, s) and its derivative in t, for arrays that broadcast together."""
    t, s = np.broadcast_arrays(t, s)
    clipped = np.clip(t, -_EDGE, _EDGE)
    value = clipped - clipped**3 / 6  # Right where s = 0, and where the noise cannot reach the cubic.
    slope = np.where(abs(t) < _EDGE, 1 - clipped**2 / 2, 0.0)
    narrow = (s > 0) & (s < 1) & (abs(t) <= _EDGE + 9 * s)
    for where, formula in ((narrow, _closed_form), (s >= 1, _quadrature)):
        if where.any():
            value[where], slope[where] = formula(t[where], s[where])
    return value, slope
