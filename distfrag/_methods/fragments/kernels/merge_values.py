"""The merge loop's exact statistics, and the 16-bit quantised values that stand in for them in searches.

Fragment j lives in the row of the patch that first gave it up: a merge puts the new fragment in
the slots that its pivot leaves, so n rows hold every fragment.

Call a slot's *slack* what it leaves unused of the error limit, per member. Two slots with means m,
weights w and slacks u can merge only if

    |m_a - m_b|^2 <= u_a (1 + w_a / w_b) + u_b (1 + w_b / w_a)

which is the exact test but for the rounding of integer contents. A code holds both sides of that in
16 bits. Its low 6 bits are the slack in 64ths of a squared `unit`, and the code as a whole is within
32.5 of the mean, at `STEPS` steps a unit, modulo 2^16. Wrapping can only shorten a difference, so
the quantised never rule out a pair that fits, whatever the range of the data.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from distfrag._runtime.kernels.jit import inline, lean_kernel

STEPS = 2560.0
ROUNDING_ERROR = 65.0  # Of a difference of two quantised values, in steps.
BLOCK = 32  # Pixels whose quantised values share a cache line.
_TINY = float(np.finfo(np.float64).tiny)


class Table(NamedTuple):
    """One entry a fragment. `n_fragments[0]` are in use; sizes count only the pixels held here."""

    weight: ndarray
    size: ndarray
    row: ndarray
    n_fragments: ndarray


class Values(NamedTuple):
    """The slots of all rows.

    `moments` is (n, pixels, channels + 1). For `whole` numbers it holds each channel's sum, then the
    sum of all squares; for floats each channel's mean, then the sum of all squared deviations.
    `quantised` is int16 (n, blocks, channels, BLOCK), measured from `origin`. A difference of quantised that
    is under `trusted` steps has not wrapped.
    """

    moments: ndarray
    quantised: ndarray
    whole: bool
    alpha: float
    unit: float
    origin: float
    trusted: float


@inline
def code_index(quantised: ndarray, row: int, pixel: int) -> int:
    """Return the flat index of a slot's first quantised value."""
    return (row * quantised.shape[1] + (pixel >> 5)) * quantised.shape[2] * BLOCK + (pixel & 31)


@inline
def moment_index(values: Values, row: int, pixel: int) -> int:
    return (row * values.moments.shape[1] + pixel) * values.moments.shape[2]


@inline
def code_margin(channels: int) -> tuple[float, float]:
    """Return (f, g) such that (r + the error of a quantised distance)^2 <= f r^2 + g for all r."""
    error = ROUNDING_ERROR * np.sqrt(channels)
    return 1 + error / (2 * STEPS), error * (error + 2 * STEPS)


@inline
def code_of(values: Values, mean: float, slack: int) -> int:
    steps = int((mean - values.origin) * (STEPS / values.unit) + 0.5)
    return ((steps - slack + 32) & -64) + slack


@inline
def slack_of(values: Values, variance: float) -> int:
    """Return s such that the slack is between s and s + 1 64ths of a squared unit."""
    slack = values.alpha * values.quantised.shape[2] - variance
    return min(63, max(0, int(slack * (64 / values.unit**2))))


@inline
def fits(values: Values, row_a: int, row_b: int, pixel: int, weight_a: float, weight_b: float) -> bool:
    """Say, exactly, whether the union of two slots is within the error limit."""
    moments, channels, weight = values.moments, values.quantised.shape[2], weight_a + weight_b
    error = float(moments[row_a, pixel, channels]) + float(moments[row_b, pixel, channels])
    for channel in range(channels):
        a, b = float(moments[row_a, pixel, channel]), float(moments[row_b, pixel, channel])
        if values.whole:
            content = np.floor((a + b) / weight + 0.5)
            error += content * (weight * content - 2 * (a + b))
        elif a != b:  # The square may underflow, but unequal values must never merge for free.
            error += max((b - a) * (b - a) * (weight_a * weight_b / weight), _TINY)
    return error <= (values.alpha * weight) * channels


@inline
def absorb(
    values: Values, row_a: int, row_b: int, pixel: int | np.int64, weight_a: float, weight_b: float
) -> None:
    """Replace the slot of row a with its union with that of row b."""
    moments, channels, weight = values.moments, values.quantised.shape[2], weight_a + weight_b
    second = float(moments[row_a, pixel, channels]) + float(moments[row_b, pixel, channels])
    deviations, share = second, 1 / weight
    for channel in range(channels):
        a, b = float(moments[row_a, pixel, channel]), float(moments[row_b, pixel, channel])
        if values.whole:
            moments[row_a, pixel, channel] = a + b
            near = np.floor((a + b) * share)  # Going by way of an integer avoids cancellation.
            rest = a + b - weight * near
            deviations = deviations + near * (weight * near - 2 * (a + b)) - rest * rest * share
        elif a != b:
            moments[row_a, pixel, channel] = a + (b - a) * (weight_b / weight)
            second = deviations = second + max((b - a) * (b - a) * (weight_a * weight_b / weight), _TINY)
    moments[row_a, pixel, channels] = second
    slack = slack_of(values, deviations * share)
    for channel in range(channels):
        mean = moments[row_a, pixel, channel] * (share if values.whole else 1.0)
        values.quantised[row_a, pixel >> 5, channel, pixel & 31] = code_of(values, mean, slack)


@inline
def gain_of(beta: float, shared: int, weight: int) -> float:
    return beta * shared - weight - 2


@inline
def beats(gain: float, fragment: int, best_gain: float, best: int) -> bool:
    return gain > best_gain or (gain == best_gain and fragment < best)


@inline
def add_fragment(table: Table, a: int, b: int, shared: int) -> None:
    new = table.n_fragments[0]
    table.n_fragments[0] = new + 1
    table.weight[new] = table.weight[a] + table.weight[b]
    table.row[new] = table.row[a]
    table.size[new] = shared
    table.size[a] -= shared
    table.size[b] -= shared


@lean_kernel
def fill_rows(values: Values, first: int, patches: ndarray) -> None:
    """Start the rows from `first` on as these whole patches (rows, pixels, channels)."""
    channels, slack = patches.shape[2], slack_of(values, 0.0)
    for i in range(len(patches)):
        for channel in range(channels):
            for pixel in range(patches.shape[1]):
                value = patches[i, pixel, channel]
                values.moments[first + i, pixel, channel] = value
                if values.whole:
                    values.moments[first + i, pixel, channels] += value * value
                values.quantised[first + i, pixel >> 5, channel, pixel & 31] = code_of(values, value, slack)


@lean_kernel
def read_contents(
    table: Table,
    values: Values,
    start: ndarray,
    held: ndarray,
    pixels: ndarray,
    contents: ndarray,
    errors: ndarray,
) -> None:
    """Write all fragments' `pixels` and `contents` one after the other, and add up each pixel's error.

    Fragment j holds ``held[start[j]:][:size[j]]``.
    """
    channels, end = values.quantised.shape[2], 0
    for fragment in range(table.n_fragments[0]):
        row, weight = table.row[fragment], float(table.weight[fragment])
        for pixel in held[start[fragment] :][: table.size[fragment]]:
            error = float(values.moments[row, pixel, channels])
            for channel in range(channels):
                first = float(values.moments[row, pixel, channel])
                if values.whole:
                    content = np.floor(first / weight + 0.5)
                    error += content * (weight * content - 2 * first)
                    contents[end, channel] = np.int64(content)
                else:
                    contents[end, channel] = first
            pixels[end] = pixel
            errors[pixel] += error
            end += 1
