"""Rows and centres *quantised* to a byte a value, each with a step of its own and a known error.

By the triangle inequality, the distance between a row and a centre is within the sum of their two
errors of the distance between their quantised forms. Lengths are in the units of a `Frame`.
"""

from typing import NamedTuple

import numpy as np

from distfrag._neighbours.kernels.bounds import unsigned
from distfrag._neighbours.kernels.distances import (
    FullRows,
    RoughCenters,
    exact_squared,
    factor_of,
    prefetch_row,
    rough_squared,
    rows_ahead,
)
from distfrag._neighbours.kernels.instructions import centers_reach
from distfrag._neighbours.kernels.projection import Frame, center_row
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import (
    convert,
    lane_min,
    lane_sum,
    load,
    magnitude,
    maximum,
    multiply_add,
    negated,
    paired_products,
    rounded,
    splat,
    store,
)
from distfrag._runtime.kernels.turns import next_turn

WORD = 64  # The bits of a mask. Rows are padded to a multiple of it, and so is the number of centres.
ZERO_BYTE = 128
MOST_VALUES = 1 << 18  # In a row. Beyond it, sums of squared bytes could overflow.
# The columns of `facts`. A centre's OFFSET is an int32: minus its product with the origin's bytes.
STEP, SQUARE, ERROR, OFFSET = range(4)
# In float32, a squared distance is off by under 7 * 2^-24 times the sum of the two squared lengths. So a
# distance is off by under 6.5e-4 times the sum of the lengths. The rest of this share covers later rounding.
_ROUNDING = 7e-4
_FEW = 16  # Rows that `decide` takes through one short loop after another.


class Quantised(NamedTuple):
    values: np.ndarray  # (n, width) uint8
    facts: np.ndarray  # (n, 4) float32


class QuantisedCenters(NamedTuple):
    """Signed bytes, padded to a whole WORD of centres with some that are far from everything."""

    values: np.ndarray  # (k, width) int8
    facts: np.ndarray  # (k, 4) float32, with STEP times -2
    columns: np.ndarray  # (4, k): the same
    panels: np.ndarray  # (k / PANEL, d / 4, PANEL) int32: the values again, four to a lane
    in_use: np.ndarray  # (k / WORD,) uint64: masks of the centres that are not padding


class Rivals(NamedTuple):
    """Pairs of a row and a centre that may be nearer than the row's label. A row's pairs are adjacent."""

    rows: np.ndarray
    centers: np.ndarray


@inline
def _fill_in(out: Quantised, i: int, square: float, error: float) -> None:
    """Give a row bytes that say nothing."""
    out.values[i], out.facts[i, STEP], out.facts[i, SQUARE], out.facts[i, ERROR] = ZERO_BYTE, 0, square, error


@lean_kernel
def quantise(
    rows: np.ndarray, factors: np.ndarray, frame: Frame, are_centers: bool, out: Quantised, line: np.ndarray
) -> None:
    """Round rows to ZERO_BYTE plus or minus 127 at most. `line` is (width,) float32 zeros, as scratch."""
    width, facts = len(line), out.facts
    most = min(127, 2**31 // (256 * rows.shape[1])) if are_centers else 127  # Products must fit an int32.
    for i in range(len(rows)):
        if width > MOST_VALUES or not center_row(rows, i, factor_of(factors, i), frame, line, 0) < 1e30:
            _fill_in(out, i, 0.0, np.inf)
            continue
        largest = splat(np.float32(1e-12), 32)
        for s in range(0, width, 32):
            values = load(line, s, 32)
            largest = maximum(centers_reach(values) if are_centers else magnitude(values), largest)
        step = np.float32(-lane_min(negated(largest)) / most)
        per_step, lost, squares = (
            splat(np.float32(1 / step), 32),
            splat(np.float32(0), 32),
            splat(np.int32(0), 32),
        )
        for s in range(0, width, 32):
            values = load(line, s, 32)
            steps = rounded(values * per_step)
            gap, whole = multiply_add(steps, splat(-step, 32), values), convert(steps, np.int32)
            lost, squares = multiply_add(gap, gap, lost), squares + whole * whole
            store(out.values, i * width + s, convert(whole + splat(np.int32(ZERO_BYTE), 32), np.uint8))
        square = np.float64(step) ** 2 * lane_sum(convert(squares, np.int64))
        facts[i, STEP], facts[i, SQUARE] = step, square
        facts[i, ERROR] = 1.01 * np.sqrt(lane_sum(lost)) + _ROUNDING * np.sqrt(square) + 1e-10


@lean_kernel
def copy_bytes(rows: np.ndarray, origin: np.ndarray, step: float, out: Quantised) -> None:
    """Take uint8 rows as they are, about a whole `origin`. That is int16, and padded with zeros."""
    d, width = rows.shape[1], len(origin)
    for i in range(len(rows)):
        prefetch_row(rows, i + 4)
        for s in range(0, d - 15, 16):
            store(out.values, i * width + s, load(rows, i * d + s, 16))
        for s in range(d - d % 16, d):
            out.values[i, s] = rows[i, s]
    for i in range(len(rows)):
        squares = splat(np.int32(0), 16)
        for s in range(0, width, 32):
            gap = convert(load(out.values, i * width + s, 32), np.int16) - load(origin, s, 32)
            squares = squares + paired_products(gap, gap)
        square = step * step * lane_sum(convert(squares, np.int64))
        out.facts[i, STEP], out.facts[i, SQUARE] = step, square
        out.facts[i, ERROR] = _ROUNDING * np.sqrt(square) + 1e-10


@inline
def _lay_out(centers: Quantised, origin_bytes: np.ndarray, panels: np.ndarray) -> None:
    """Make centres' bytes signed, in place, note their offsets, and copy them to int32 `panels`."""
    width, (_, n_quads, panel) = len(origin_bytes), panels.shape
    quads, offsets = centers.values.view(np.int32), centers.facts.view(np.int32)
    for j in range(len(centers.values)):
        total = splat(np.int32(0), 16)
        for s in range(0, width, 32):
            signed = convert(load(centers.values, j * width + s, 32), np.int16) - splat(
                np.int16(ZERO_BYTE), 32
            )
            total = total + paired_products(signed, load(origin_bytes, s, 32))
            store(centers.values, j * width + s, convert(signed, np.uint8))
        offsets[j, OFFSET] = -lane_sum(total)
        for quad in range(n_quads):
            panels[j // panel, quad, j % panel] = quads[j, quad]


@kernel
def quantise_centers(
    turns: np.ndarray, centers: FullRows, frame: Frame, origin_bytes: np.ndarray, out: QuantisedCenters
) -> None:
    """Fill `out`. The items are WORDs of centres."""
    line = np.zeros(len(origin_bytes), np.float32)
    words = next_turn(turns)
    while len(words):
        first, stop = words.start * WORD, words.stop * WORD
        some, own = (
            centers.values[first:stop],
            Quantised(out.values[first:stop].view(np.uint8), out.facts[first:stop]),
        )
        quantise(some, centers.factors, frame, True, own, line)
        for j in range(len(some), stop - first):
            _fill_in(own, j, 1e37, 0.0)
        _lay_out(own, origin_bytes, out.panels[first // out.panels.shape[2] :])
        for j in range(first, stop):
            out.facts[j, STEP] *= -2
            for column in range(4):
                out.columns[column, j] = out.facts[j, column]
        for word in words:
            out.in_use[word] = ~np.uint64(0) >> np.uint64(max(0, (word + 1) * WORD - len(centers.values)))
        words = next_turn(turns)


class Contest(NamedTuple):
    """Scratch for `decide`."""

    starts: np.ndarray  # Where each row's pairs start: one longer than the rivals
    least: np.ndarray  # For each of a few rows, the two least squared distances so far
    second: np.ndarray
    best: np.ndarray

    @classmethod
    def empty(cls, n_rivals: int) -> "Contest":
        return cls(np.empty(n_rivals + 1, np.int32), np.zeros(_FEW), np.zeros(_FEW), np.zeros(_FEW, np.int32))


@inline
def _exactly_nearest(rows: FullRows, i: int, centers: np.ndarray, own: int, rivals: np.ndarray) -> int:
    best, least = own, np.inf
    for at in range(-1, len(rivals)):
        j = own if at < 0 else rivals[at]
        squared = exact_squared(rows.values, i, centers, j, factor_of(rows.factors, i))
        if at < 0 or squared < least or (squared == least and j < best):
            best, least = j, squared
    return best


def room_for_rivals(count: int) -> tuple[Rivals, Contest]:
    """Return lists for a kernel that may add `count` rivals at once."""
    rivals = Rivals(*np.empty((2, count + 16384), np.int32))
    return rivals, Contest.empty(len(rivals.rows))


class Jury(NamedTuple):
    """What it takes to decide among rivals."""

    rows: FullRows
    centers: np.ndarray
    rough: RoughCenters
    rivals: Rivals
    work: Contest


@lean_kernel
def decide(jury: Jury, count: int, labels: np.ndarray) -> None:
    """Give each row the nearest of its label and its rivals, of which `count` are listed in all.

    Rough distances decide, or else exact ones.
    """
    rows, centers, rough, rivals, work = jury
    grow, shrink = (1 + rough.relative) * rough.scale, (1 - rough.relative) * rough.scale
    starts, least, second, best = work
    n_rows, last, ahead = 0, -1, rows_ahead(rows.values)
    for at in range(count):
        starts[unsigned(n_rows)] = at
        n_rows, last = n_rows + (rivals.rows[at] != last), rivals.rows[at]
    starts[n_rows] = count
    for first in range(0, n_rows, _FEW):
        size, turn, last = min(_FEW, n_rows - first), -1, -1
        for at in range(size):
            prefetch_row(rows.values, rivals.rows[unsigned(starts[min(first + at + ahead, n_rows - 1)])])
            i = unsigned(rivals.rows[unsigned(starts[unsigned(first + at)])])
            least[at] = rough_squared(rows, i, rough, unsigned(labels[i]))
            second[at], best[at] = np.inf, labels[i]
        for at in range(starts[first], starts[first + size]):
            i, j = unsigned(rivals.rows[unsigned(at)]), unsigned(rivals.centers[unsigned(at)])
            turn, last, squared = unsigned(turn + (i != last)), i, rough_squared(rows, i, rough, j)
            best[turn] += (j - best[turn]) * (squared < least[turn])
            second[turn] = min(second[turn], max(least[turn], squared))
            least[turn] = min(least[turn], squared)
        for at in range(_FEW):
            least[at], second[at] = np.sqrt(least[at]) * grow, np.sqrt(second[at]) * shrink
        for at in range(size):
            start, stop = starts[unsigned(first + at)], starts[unsigned(first + at + 1)]
            i = unsigned(rivals.rows[unsigned(start)])
            if not np.inf > second[at] > least[at] + 2 * rough.absolute:
                best[at] = _exactly_nearest(rows, i, centers, labels[i], rivals.centers[start:stop])
            labels[i] = best[at]
