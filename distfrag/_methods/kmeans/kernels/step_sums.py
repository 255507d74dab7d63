"""A step's sums of rows by cluster: exact ones, which rows enter and leave, and those of the robust loss."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import (
    FullRows,
    exact_squared,
    factor_of,
    prefetch_row,
    rows_ahead,
    value_at,
)
from distfrag._neighbours.kernels.fine import FineCenters, fine_squared
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.portable_math import split_exp
from distfrag._runtime.kernels.simd import (
    Vector,
    convert,
    fused,
    lane,
    load,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    rounded,
    splat,
    store,
)

if TYPE_CHECKING:
    from distfrag._methods.kmeans.kernels.shifted_sums import ShiftedSums

SAFE_WIDTHS = 30  # A cluster with a loss below so many widths needs no shift, which spares much rescaling.
NEGLIGIBLE = 600.0  # A weight below exp(-600) of its cluster's reference would only make subnormal numbers.
CHUNK = 16
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_INVERSE_FACTORIALS = tuple(float(1 / np.prod(np.arange(1, n + 1))) for n in range(13, 0, -1))


class Sums(NamedTuple):
    sums: np.ndarray  # (k, d)
    totals: np.ndarray  # (k,)


@inline
def _whole(values: Vector, scale: float) -> Vector:
    return convert(rounded(convert(values, np.float64) * splat(scale, 16)), np.int64)


@inline
def _move_row(rows: np.ndarray, i: int, scale: float, sums: np.ndarray, left: int, joined: int) -> None:
    d = rows.shape[1]
    for s in range(0, d - 15, 16):
        values = _whole(load(rows, i * d + s, 16), scale)
        store(sums, joined * d + s, load(sums, joined * d + s, 16) + values)
        if left >= 0:
            store(sums, left * d + s, load(sums, left * d + s, 16) - values)
    for s in range(d - d % 16, d):
        value = np.int64(np.rint(value_at(rows, i * d + s) * scale))
        sums[joined, s] += value
        if left >= 0:
            sums[left, s] -= value


@lean_kernel
def move_rows(
    rows: FullRows, scale: float, moved: np.ndarray, old: np.ndarray, new: np.ndarray, total: Sums
) -> None:
    """Move rows from cluster `old` (-1 for none) to `new`. The int64 sums are of rint(row * scale)."""
    for turn in range(len(moved)):
        i = moved[turn]
        prefetch_row(rows.values, moved[min(turn + 3, len(moved) - 1)])
        _move_row(rows.values, i, scale * factor_of(rows.factors, i), total.sums, old[i], new[i])
        total.totals[new[i]] += 1
        total.totals[max(old[i], 0)] -= old[i] >= 0


@inline
def _cluster(labels: np.ndarray, weights: np.ndarray, i: int, k: int) -> int:
    return unsigned(min(unsigned(labels[i]), k) if factor_of(weights, i) > 0 else k)


@inline
def _sort_by_label(labels: np.ndarray, weights: np.ndarray, starts: np.ndarray, order: np.ndarray) -> int:
    """List the rows of k clusters, one after another, and count them. `starts` is (k + 2,) zeros.

    Those without weight, or of other clusters, come last and are not counted.
    """
    k = len(starts) - 2
    for i in range(len(labels)):
        starts[_cluster(labels, weights, i, k) + 1] += 1
    for j in range(1, len(starts)):
        starts[j] += starts[j - 1]
    for i in range(len(labels)):
        label = _cluster(labels, weights, i, k)
        order[unsigned(starts[label])] = i
        starts[label] += 1
    return starts[k - 1]


@inline
def _decay(exponents: Vector) -> tuple[Vector, Vector]:
    """Return exp(-x) and 1 - exp(-x) of 16 lanes, by operations that round alike on every processor."""
    one, x = splat(1.0, 16), minimum(exponents, splat(700.0, 16))
    halvings = rounded(x * splat(1.4426950408889634, 16))
    rest = halvings * splat(_LN2_HIGH, 16) - x + halvings * splat(_LN2_LOW, 16)
    series = splat(0.0, 16)
    for coefficient in _INVERSE_FACTORIALS:
        series = fused(series, rest, splat(coefficient, 16))
    biased = reinterpret(splat(2.0**52 + 1023, 16) - halvings, np.int64)
    power = reinterpret(biased * splat(1 << 52, 16), np.float64)
    part = power * series * rest
    return power + part, one - power - part


@inline
def add_pulled(rows: np.ndarray, coming: np.ndarray, pulls: np.ndarray, sums: np.ndarray, j: int) -> None:
    """Add the first rows of `coming`, one for each pull, to a cluster's sum, and fetch later ones.

    It takes a stretch of the sum at a time, which meanwhile stays in registers.
    """
    d, members = rows.shape[1], coming[: len(pulls)]
    later = coming[min(CHUNK, len(coming) - len(pulls)) :]
    for at in range(len(members)):
        prefetch(rows, later[at] * d + d - 1)
    for s in range(0, d - 31, 32):
        wide = load(sums, j * d + s, 32)
        for at in range(len(members)):
            prefetch(rows, later[at] * d + s)
            prefetch(rows, later[at] * d + s + 16)
            wide = fused(convert(load(rows, members[at] * d + s, 32), np.float64), splat(pulls[at], 32), wide)
        store(sums, j * d + s, wide)
    for s in range(d - d % 32, d - 15, 16):
        narrow = load(sums, j * d + s, 16)
        for at in range(len(members)):
            narrow = fused(
                convert(load(rows, members[at] * d + s, 16), np.float64), splat(pulls[at], 16), narrow
            )
        store(sums, j * d + s, narrow)
    for s in range(d - d % 16, d):
        value = sums[j, s]
        for at in range(len(members)):
            value += value_at(rows, members[at] * d + s) * pulls[at]
        sums[j, s] = value


class Members(NamedTuple):
    """The rows of positive weight, cluster by cluster, with the labels and sample weights of all rows."""

    order: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # Empty for weights of one.


@kernel
def _members(labels: np.ndarray, weights: np.ndarray, k: int) -> Members:
    order = np.empty(len(labels), np.int64)
    return Members(
        order[: _sort_by_label(labels, weights, np.zeros(k + 2, np.int32), order)], labels, weights
    )


class Chunk(NamedTuple):
    """Scratch for the few rows that `pull` has in hand."""

    losses: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray
    pulls: np.ndarray
    lost: np.ndarray


@inline
def _lower_reference(total: "ShiftedSums", j: int, loss: float) -> None:
    least = 0.0 if loss < SAFE_WIDTHS * total.width else loss
    if total.totals[j] > 0:
        fading = lane(_decay(splat((total.least[j] - least) / total.width, 16))[0], 0)
        total.totals[j] *= fading
        for s in range(total.sums.shape[1]):
            total.sums[j, s] *= fading
    total.least[j] = least


@inline
def _measure_chunk(
    rows: FullRows,
    centers: np.ndarray,
    fine: FineCenters,
    members: Members,
    first: int,
    total: "ShiftedSums",
    chunk: Chunk,
) -> int:
    """Note the losses and weights of the next few members, and return how many those are.

    A row that lowers its cluster's reference waits until the cluster's earlier rows have been added.
    """
    values, order, ahead = rows.values, members.order, rows_ahead(rows.values)
    size, last = min(CHUNK, len(order) - first), -1
    for at in range(size):
        i = unsigned(order[unsigned(first + at)])
        j = unsigned(members.labels[i])
        if values.itemsize == 1 and len(fine.squares):
            loss = fine_squared(values, i, rows.squares[i], fine, j)
        else:
            later = order[min(first + at + ahead, len(order) - 1)]
            loss = exact_squared(values, i, centers, j, factor_of(rows.factors, i), later)
        if loss < total.least[j]:
            if j == last:
                return at
            _lower_reference(total, j, loss)
        chunk.losses[at], chunk.weights[at], last = loss, factor_of(members.weights, i), j
    return size


@inline
def _pull(
    rows: FullRows,
    centers: np.ndarray,
    fine: FineCenters,
    members: Members,
    total: "ShiftedSums",
    chunk: Chunk,
) -> None:
    """In this order a cluster's centre and sum stay in cache, and so does a row between its two uses."""
    values, order, labels = rows.values, members.order, members.labels
    per_width = splat(1 / total.width, 16)
    first = 0
    while first < len(order):
        size = _measure_chunk(rows, centers, fine, members, first, total, chunk)
        some, is_shifted = order[first : first + size], False
        for at in range(size):
            chunk.shifts[at] = shift = total.least[unsigned(labels[unsigned(some[at])])]
            is_shifted |= shift != 0
        losses, weights = load(chunk.losses, 0, 16), load(chunk.weights, 0, 16)
        exponents = losses * per_width
        kept, taken = _decay(exponents)
        if is_shifted:
            exponents = maximum(losses - load(chunk.shifts, 0, 16), splat(0.0, 16)) * per_width
            kept = _decay(exponents)[0]
        store(chunk.pulls, 0, weights * kept)
        store(chunk.losses, 0, exponents)
        store(chunk.lost, 0, weights * taken)
        start = 0
        while start < size:
            j, stop = unsigned(labels[unsigned(some[start])]), start
            pulled, summed, lost = total.totals[j], total.plain[j, 0], total.plain[j, 1]
            while stop < size and labels[unsigned(some[stop])] == j:
                weight = chunk.pulls[stop] if chunk.losses[stop] < NEGLIGIBLE else 0.0
                chunk.pulls[stop], pulled = weight * factor_of(rows.factors, some[stop]), pulled + weight
                summed, lost, stop = summed + chunk.weights[stop], lost + chunk.lost[stop], stop + 1
            total.totals[j], total.plain[j, 0], total.plain[j, 1] = pulled, summed, lost
            add_pulled(values, order[first + start :], chunk.pulls[start:stop], total.sums, j)
            start = stop
        first += size


@kernel
def pull(
    rows: FullRows,
    centers: np.ndarray,
    fine: FineCenters,
    labels: np.ndarray,
    weights: np.ndarray,
    total: "ShiftedSums",
) -> None:
    """Add rows to the sums, each with its weight times exp(-squared distance / width).

    Distances are to the `fine` centres, unless there are none. `weights` is empty for weights of one.
    Each cluster's rows are added one by one, so the sums do not depend on how calls share the rows.
    """
    chunk = Chunk(np.zeros(CHUNK), np.zeros(CHUNK), np.zeros(CHUNK), np.zeros(CHUNK), np.zeros(CHUNK))
    _pull(rows, centers, fine, _members(labels, weights, len(centers)), total, chunk)


@inline
def _fading(total: "ShiftedSums", j: int, least: float) -> float:
    power, excess = split_exp((least - total.least[j]) / total.width if total.least[j] < np.inf else 0.0)
    return power + power * excess


@lean_kernel
def absorb(total: "ShiftedSums", other: "ShiftedSums", first: int, stop: int) -> None:
    """Add the sums of later rows to `total`, for some clusters."""
    for j in range(unsigned(first), unsigned(stop)):
        least = min(total.least[j], other.least[j])
        mine, theirs = _fading(total, j, least), _fading(other, j, least)
        for s in range(total.sums.shape[1]):
            total.sums[j, s] = total.sums[j, s] * mine + other.sums[j, s] * theirs
        total.least[j], total.totals[j] = least, total.totals[j] * mine + other.totals[j] * theirs
        for at in range(2):
            total.plain[j, at] += other.plain[j, at]


@inline
def _add_each_cluster(rows: FullRows, members: Members, total: Sums, pulls: np.ndarray) -> None:
    order, labels, start = members.order, members.labels, 0
    while start < len(order):
        j, stop = labels[order[start]], start
        while stop < min(len(order), start + CHUNK) and labels[order[stop]] == j:
            weight = factor_of(members.weights, order[stop])
            pulls[stop - start] = weight * factor_of(rows.factors, order[stop])
            total.totals[j] += weight
            stop += 1
        add_pulled(rows.values, order[start:], pulls[: stop - start], total.sums, j)
        start = stop


@kernel
def add_members(rows: FullRows, labels: np.ndarray, weights: np.ndarray, total: Sums) -> None:
    """Add rows to the float64 sums of their clusters, if there are any. Empty `weights` are ones."""
    _add_each_cluster(rows, _members(labels, weights, len(total.totals)), total, np.empty(CHUNK))
