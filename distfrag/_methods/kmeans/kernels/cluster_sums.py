"""Sums of rows by cluster, and the centres that they give."""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.distances import exact_squared, value_at
from distfrag._runtime.kernels.buffers import aligned_empty
from distfrag._runtime.kernels.jit import inline, lean_kernel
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
from distfrag._runtime.kernels.turns import next_turn
from distfrag._runtime.passes.threads import in_turns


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


@intrinsic
def _quotient(_: object, a: Vector, b: Vector) -> Lowering:
    return a(a, b), lambda context, builder, _, args: builder.fdiv(*args)


class Recentering(NamedTuple):
    """What `recenter` fills."""

    means: np.ndarray  # (k, d)
    shifts: np.ndarray  # (k,) from each centre to its mean, squared
    explained: np.ndarray  # (k,) by how much its rows' squared distances fall short of those to `origin`

    @classmethod
    def empty(cls, k: int, d: int) -> "Recentering":
        return cls(aligned_empty((k, d)), np.empty(k), np.empty(k))


@inline
def move_center(
    j: int,
    sums: np.ndarray,
    unit: float,
    total: float,
    centers: np.ndarray,
    origin: np.ndarray,
    out: Recentering,
) -> None:
    d, squares, lanes = len(origin), splat(0.0, 16), splat(0.0, 16)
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


@lean_kernel
def _recenter(
    turns: np.ndarray,
    sums: np.ndarray,
    unit: float,
    totals: np.ndarray,
    centers: np.ndarray,
    origin: np.ndarray,
    out: Recentering,
) -> None:
    some = next_turn(turns)
    while len(some):
        for j in some:
            move_center(j, sums, unit, np.float64(totals[j]), centers, origin, out)
        some = next_turn(turns)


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
    in_turns(_recenter, len(means), 3 * means.shape[1], sums, unit, totals, centers, origin, out)
    return out


@lean_kernel
def _extrapolate(
    turns: np.ndarray,
    centers: np.ndarray,
    previous: np.ndarray,
    momentum: float,
    limits: tuple[float, float],
    origins: np.ndarray,
    ahead: np.ndarray,
    shifts: np.ndarray,
) -> None:
    some = next_turn(turns)
    while len(some):
        for j in some:
            for s in range(ahead.shape[1]):
                value = (centers[j, s] - previous[j, s]) * momentum + centers[j, s]
                ahead[j, s] = min(max(value, limits[0]), limits[1])
            shifts[j] = exact_squared(ahead, j, origins, j)
        some = next_turn(turns)


def extrapolate(
    centers: np.ndarray,
    previous: np.ndarray,
    momentum: float,
    limits: tuple[float, float],
    origins: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Move centres on by `momentum` times their last change. Also give their shifts from `origins`."""
    (k, d), ahead, shifts = centers.shape, aligned_empty(centers.shape), np.empty(len(centers))
    in_turns(_extrapolate, k, 4 * d, centers, previous, momentum, limits, origins, ahead, shifts)
    return ahead, shifts
