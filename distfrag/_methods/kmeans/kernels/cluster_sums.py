"""Sums of rows by cluster, and the centres that they give."""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import value_at
from distfrag._runtime.kernels.jit import lean_kernel
from distfrag._runtime.kernels.simd import (
    Lowering,
    Vector,
    convert,
    intrinsic,
    lane_sum,
    load,
    splat,
    store,
)
from distfrag._runtime.passes.threads import in_stretches


@lean_kernel
def add_rows(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    """Add weighted rows, in order, to float64 `sums` (k, d), and their weights to `totals` (k,)."""
    d = rows.shape[1]
    for i in range(len(rows)):
        j, weight = labels[i], weights[i]
        if weight == 0:
            continue
        totals[j] += weight
        for s in range(0, d - 15, 16):
            values = convert(load(rows, i * d + s, 16), np.float64)
            store(sums, j * d + s, load(sums, j * d + s, 16) + values * splat(weight, 16))
        for s in range(d - d % 16, d):
            sums[j, s] += weight * value_at(rows, i * d + s)


@lean_kernel
def lower_least(labels: np.ndarray, squared: np.ndarray, weights: np.ndarray, least: np.ndarray) -> None:
    """Lower `least` (k,) to each cluster's smallest squared distance among rows of positive weight."""
    for i in range(len(labels)):
        if weights[i] > 0:
            least[labels[i]] = min(least[labels[i]], squared[i])


@lean_kernel
def average(sums: np.ndarray, totals: np.ndarray, previous: np.ndarray, centers: np.ndarray) -> None:
    """Fill `centers` with the clusters' means; a cluster without weight keeps its previous centre."""
    for j in range(len(sums)):
        total = np.float64(totals[j])
        for s in range(sums.shape[1]):
            centers[j, s] = sums[j, s] / total if total > 0 else previous[j, s]


@intrinsic
def _quotient(_: object, a: Vector, b: Vector) -> Lowering:
    return a(a, b), lambda context, builder, _, args: builder.fdiv(*args)


class Recentering(NamedTuple):
    """What `recenter` fills."""

    means: np.ndarray  # (k, d)
    shifts: np.ndarray  # (k,) from each centre to its mean, squared
    explained: np.ndarray  # (k,) by how much its rows' squared distances fall short of those to `origin`


@lean_kernel
def _recenter(
    sums: np.ndarray,
    unit: float,
    totals: np.ndarray,
    centers: np.ndarray,
    origin: np.ndarray,
    out: Recentering,
) -> None:
    d = len(origin)
    for j in range(len(sums)):
        total, squares, lanes = np.float64(totals[j]), splat(0.0, 16), splat(0.0, 16)
        for s in range(0, d - 15, 16):
            center, base = load(centers, j * d + s, 16), load(origin, s, 16)
            summed = convert(load(sums, j * d + s, 16), np.float64) * splat(unit, 16)
            lanes = lanes + (center - base) * (summed + summed - splat(total, 16) * (center + base))
            mean = _quotient(summed, splat(total, 16)) if total > 0 else center
            squares = squares + (mean - center) * (mean - center)
            store(out.means, j * d + s, mean)
        out.shifts[j], out.explained[j] = lane_sum(squares), lane_sum(lanes)
        for s in range(d - d % 16, d):
            value, old = sums[j, s] * unit, centers[j, s]
            out.explained[j] += (old - origin[s]) * (2.0 * value - total * (old + origin[s]))
            out.means[j, s] = value / total if total > 0 else old
            out.shifts[j] += (out.means[j, s] - old) ** 2


def recenter(
    sums: np.ndarray,
    unit: float,
    totals: np.ndarray,
    centers: np.ndarray,
    origin: np.ndarray,
    means: np.ndarray,
) -> Recentering:
    """Fill in the means of clusters whose rows add up to sums * unit. One without weight keeps its centre."""
    out = Recentering(means, np.empty(len(means)), np.empty(len(means)))

    def move(some: slice) -> None:
        _recenter(sums[some], unit, totals[some], centers[some], origin, Recentering(*(a[some] for a in out)))

    in_stretches(move, len(means), means.size)
    return out


@lean_kernel
def _extrapolate(centers: np.ndarray, velocity: np.ndarray, momentum: float, out: np.ndarray) -> None:
    for j in range(len(out)):
        for s in range(out.shape[1]):
            out[j, s] = velocity[j, s] * momentum + centers[j, s]


def extrapolated(centers: np.ndarray, velocity: np.ndarray, momentum: float) -> np.ndarray:
    """Return centres + velocity * momentum."""
    out = np.empty(centers.shape)
    in_stretches(
        lambda some: _extrapolate(centers[some], velocity[some], momentum, out[some]), len(out), out.size
    )
    return out
