"""Logarithms and exponentials that give the same bits on every processor.

NumPy and the C library choose their code by processor, and the last digit follows. These use only
IEEE's four operations, in a fixed order, and err by about one unit in the last place.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import convert, lane_sum, load, splat

TINY = float(np.finfo(np.float64).tiny)

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # Small multiples of the first are exact.
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to a whole number, which the low bits of the sum then hold.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LEAST_EXPONENT = -708.0  # Below it lie subnormal numbers, which are slow.
_LISTED_COUNTS = 1024
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Of an even number of coefficients, the highest first. Two chains of operations run side by side."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for index in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[index], even * square + coefficients[index + 1]
    return odd * x + even


@inline
def scalar_log(x: float) -> float:
    """Split x into 2^power (1 + f), and use log(1 + f) = 2 atanh(f / (2 + f))."""
    bits = np.float64(max(x, TINY)).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    f = np.int64(bits - (power << 52)).view(np.float64) - 1.0
    twos = np.int64(power + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    ratio = f / (2.0 + f)
    rest = ratio * (f - ratio * ratio * _polynomial(_ATANH_SERIES, ratio * ratio))
    return twos * _LN2_HIGH + (f - (rest - twos * _LN2_LOW))


@inline
def split_exp(x: float) -> tuple[float, float]:
    """Return a power of two and a small excess, so that exp(x) = power (1 + excess), for x up to 709."""
    rounded = max(x, _LEAST_EXPONENT) * (1 / _LN2_HIGH) + _ROUNDER
    twos = rounded - _ROUNDER
    rest = (max(x, _LEAST_EXPONENT) - twos * _LN2_HIGH) - twos * _LN2_LOW
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return power if x >= _LEAST_EXPONENT else 0.0, rest + rest * rest * _polynomial(_EXP_SERIES, rest)


@lean_kernel
def _take_logs(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = scalar_log(values[i])


@lean_kernel
def _take_exps(values: np.ndarray, less: float) -> None:
    for i in range(len(values)):
        power, excess = split_exp(values[i])
        values[i] = (power - less) + power * excess


def log(values: ArrayLike) -> np.ndarray:
    """Return the logs of finite values. Those below `TINY` count as `TINY`, so that 0 log 0 is 0."""
    logs = np.array(values, np.float64, order="C")
    _take_logs(logs.reshape(-1))
    return logs


def log1p(value: float) -> float:
    """Return log(1 + value), with all its digits near 0."""
    rounded = 1 + value
    return value if rounded == 1 else float(log(rounded)) * value / (rounded - 1)


def exp(values: ArrayLike) -> np.ndarray:
    """Return the exponentials of values up to 709. Those that would be subnormal are 0."""
    results = np.array(values, np.float64, order="C")
    _take_exps(results.reshape(-1), 0.0)
    return results


def expm1(values: ArrayLike) -> np.ndarray:
    """Return exp(values) - 1, with all its digits near 0."""
    results = np.array(values, np.float64, order="C")
    _take_exps(results.reshape(-1), 1.0)
    return results


@inline
def row_total(counts: np.ndarray, i: int) -> float:
    d, lanes = counts.shape[1], splat(0.0, 8)
    for s in range(0, d - 7, 8):
        lanes = lanes + convert(load(counts, i * d + s, 8), np.float64)
    total = lane_sum(lanes)
    for s in range(d - d % 8, d):
        total += counts[i, s]
    return total


@inline
def _largest_if_whole(counts: np.ndarray, i: int) -> int:
    """Return a row's largest count, or at least `_LISTED_COUNTS` if one is too large or not whole."""
    largest = np.int32(0)
    for s in range(counts.shape[1]):
        whole = np.int32(min(np.float64(counts[i, s]), _LISTED_COUNTS))
        largest = np.int32(max(largest, whole if whole == counts[i, s] else np.int32(_LISTED_COUNTS)))
    return np.int64(largest)  # type: ignore[return-value]


@kernel
def smoothed_logs(counts: np.ndarray, smoothing: float, logs: np.ndarray) -> None:
    """Fill `logs` (n, d) with the logs of (1 - smoothing) counts / total + smoothing / d, row by row.

    Small whole counts repeat, in a row and in rows that share a total, so their logs are looked up.
    """
    n, d = counts.shape
    listed, n_listed = np.empty(_LISTED_COUNTS), 0
    previous_total, run = 0.0, 0
    for i in range(n):
        total = row_total(counts, i)
        if total != previous_total:
            previous_total, run, n_listed = total, 0, 0
        factor, least, run = (1 - smoothing) / total, smoothing / d, run + d
        largest = _largest_if_whole(counts, i)
        if largest < min(_LISTED_COUNTS, run * 3 // 4):
            while n_listed <= largest:
                for count in range(n_listed, n_listed + 16):
                    listed[np.uint64(count)] = scalar_log(count * factor + least)
                n_listed += 16
            for s in range(d):
                logs[i, s] = listed[np.uint32(counts[i, s])]
        elif total > 1e-300:
            for s in range(d):
                logs[i, s] = scalar_log(counts[i, s] * factor + least)
        else:  # The factor has overflowed.
            for s in range(d):
                logs[i, s] = scalar_log(counts[i, s] / total * (1 - smoothing) + least)
