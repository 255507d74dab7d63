"""The merge loop while supports are large: each is a bitset, and candidates are tried one by one.

A candidate is dropped as soon as a bound shows that it cannot beat the best so far: first its size,
then the size of its overlap with the pivot, then that overlap less the pixels that the quantised have
ruled out so far, 32 at a time. The few that remain are counted exactly, and even then the quantised
settle all but the pixels within a few percent of the limit.

`bits` is uint32 (fragments, words), with an even number of words, a word to each block of quantised,
and spare rows at the end so that a vector load never leaves it.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from distfrag._methods.fragments.kernels.merge_lanes import high_square, shifted_right, word_pair
from distfrag._methods.fragments.kernels.merge_values import (
    BLOCK,
    STEPS,
    Table,
    Values,
    absorb,
    add_fragment,
    beats,
    code_margin,
    fits,
    gain_of,
)
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    convert,
    count_bits,
    load,
    lowest_bit,
    minimum,
    prefetch,
    splat,
)

# Squared differences of quantised values are kept to their high 16 bits.
_UNIT = STEPS**2 / 65536
_SATURATED = 16383
_LAST = np.uint64(1 << 32)

# The reach of two slots is ((a's slack * gauge[0] + b's slack * gauge[1]) >> gauge[2]) + gauge[3].
Gauge = tuple[Any, Any, Any, Any]


@inline
def _gauge(for_a: float, for_b: float, constant: float, outer: bool | np.bool) -> Gauge:
    """Return a gauge for these values of a 64th of slack, rounded outwards or inwards."""
    shift = 5
    while shift >= 2 and (for_a + for_b) * (1 << shift) > 1038:  # 63 times that must fit 16 bits.
        shift -= 1
    if shift < 2 or abs(constant) > _SATURATED:
        for_a, for_b, shift, constant = 0.0, 0.0, 15, 32767.0 if outer else -1.0
    return (
        splat(np.uint16(for_a * (1 << shift) + outer), 32),
        splat(np.uint16(for_b * (1 << shift) + outer), 32),
        splat(np.uint16(shift), 32),
        splat(np.int16(constant), 32),
    )


@inline
def _outer_gauge(channels: int, weight_a: float, weight_b: float) -> Gauge:
    """Return a gauge beyond whose reach no pixel fits."""
    factor, margin = code_margin(channels)
    each = factor * _UNIT / 64 * (weight_a + weight_b) / (weight_a * weight_b)
    constant = each * (weight_a + weight_b) + margin / 65536 + 2
    return _gauge(each * weight_a, each * weight_b, constant, np.bool_(True))


@inline
def _inner_gauge(values: Values, weight_a: float, weight_b: float) -> Gauge:
    """Return a gauge within whose reach every pixel fits, unless its difference has wrapped."""
    channels = values.quantised.shape[2]
    factor, margin = code_margin(channels)
    each = _UNIT / 64 / factor * (weight_a + weight_b) / (weight_a * weight_b)
    rounding = each * (weight_a + weight_b) * 16 * channels / values.unit**2 if values.whole else 0.0
    constant = rounding + margin / 65536 + channels + 1
    return _gauge(each * weight_a, each * weight_b, -constant, np.bool_(False))


@inline
def _distances(quantised: ndarray, at_a: int, at_b: int) -> Any:
    difference = load(quantised, at_a, 32) - load(quantised, at_b, 32)
    total = high_square(difference)
    for offset in range(BLOCK, BLOCK * quantised.shape[2], BLOCK):
        difference = load(quantised, at_a + offset, 32) - load(quantised, at_b + offset, 32)
        total = minimum(total, splat(np.int16(_SATURATED), 32)) + high_square(difference)
    return total


@inline
def _reach(quantised: ndarray, at_a: int, at_b: int, gauge: Gauge) -> Any:
    slack = splat(np.uint16(63), 32)
    from_a = (convert(load(quantised, at_a, 32), np.uint16) & slack) * gauge[0]
    from_b = (convert(load(quantised, at_b, 32), np.uint16) & slack) * gauge[1]
    return convert(shifted_right(from_a + from_b, gauge[2]), np.int16) + gauge[3]


@inline
def _common_words(bits: ndarray, a: int, b: int, first: int) -> Any:
    """Return a mask of which of the 32 words from `first` on have a pixel of both a and b."""
    words = bits.shape[1]
    both = load(bits, a * words + first, 32) & load(bits, b * words + first, 32)
    inside = np.uint64((1 << min(32, words - first)) - 1)
    return ~at_most(both, splat(np.uint32(0), 32)) & inside


@inline
def _overlap(bits: ndarray, a: int, b: int) -> int:
    words, total = bits.shape[1], 0
    for pair in range(words >> 1):
        total += count_bits(word_pair(bits, a * words, pair) & word_pair(bits, b * words, pair))
    return total


@inline
def _upper_bound(table: Table, quantised: ndarray, bits: ndarray, a: int, b: int, needed: int) -> int:
    """Bound the pixels that a and b share, giving up once the bound is under `needed`."""
    bound = _overlap(bits, a, b)
    if bound < needed:
        return bound
    gauge = _outer_gauge(quantised.shape[2], table.weight[a], table.weight[b])
    stride = BLOCK * quantised.shape[2]
    start_a, start_b = table.row[a] * quantised.shape[1] * stride, table.row[b] * quantised.shape[1] * stride
    coming = _common_words(bits, a, b, 0)
    for first in range(0, bits.shape[1], 32):
        words = coming
        coming = ahead = _common_words(bits, a, b, first + 32) if first + 32 < bits.shape[1] else np.uint64(0)
        while words:
            word = first + lowest_bit(words)
            words &= words - np.uint64(1)
            at_a, at_b = start_a + word * stride, start_b + word * stride
            for _ in range(2):  # Two to one, as the next 32 words may have more in common than these.
                prefetch(quantised, start_b + (first + 32 + lowest_bit(ahead | _LAST)) * stride)
                ahead &= ahead - np.uint64(1)
            near = at_most(_distances(quantised, at_a, at_b), _reach(quantised, at_a, at_b, gauge))
            both = bits[np.uint64(a), np.uint64(word)] & bits[np.uint64(b), np.uint64(word)]
            bound -= count_bits(np.uint64(both) & ~near)
            if bound < needed:
                return bound
    return bound


@lean_kernel
def share_in_bitsets(
    table: Table, values: Values, bits: ndarray, a: int, b: int, merge: bool | np.bool
) -> int:
    """Count the pixels that a and b share, and if `merge` give them to a new fragment."""
    quantised, row_a, row_b = values.quantised, table.row[a], table.row[b]
    weight_a, weight_b = float(table.weight[a]), float(table.weight[b])
    outer, inner = (
        _outer_gauge(quantised.shape[2], weight_a, weight_b),
        _inner_gauge(values, weight_a, weight_b),
    )
    trusted = splat(np.int16(min(_SATURATED, values.trusted**2 // 65536) - 1), 32)
    stride, count = BLOCK * quantised.shape[2], 0
    for first in range(0, bits.shape[1], 32):
        words = _common_words(bits, a, b, first)
        while words:
            word = first + lowest_bit(words)
            words &= words - np.uint64(1)
            at_a, at_b = (
                (row_a * quantised.shape[1] + word) * stride,
                (row_b * quantised.shape[1] + word) * stride,
            )
            distances = _distances(quantised, at_a, at_b)
            shared = np.uint64(bits[a, word] & bits[b, word])
            shared &= at_most(distances, _reach(quantised, at_a, at_b, outer))
            unsure = shared & ~at_most(distances, minimum(_reach(quantised, at_a, at_b, inner), trusted))
            while unsure:
                lane = lowest_bit(unsure)
                unsure &= unsure - np.uint64(1)
                fitting = fits(values, row_a, row_b, BLOCK * word + lane, weight_a, weight_b)
                shared ^= np.uint64((1 - fitting) << lane)
            count += count_bits(shared)
            if merge:
                bits[table.n_fragments[0], word] = shared
                bits[a, word] ^= shared
                bits[b, word] ^= shared
                while shared:
                    absorb(values, row_a, row_b, BLOCK * word + lowest_bit(shared), weight_a, weight_b)
                    shared &= shared - np.uint64(1)
    if merge:
        add_fragment(table, a, b, count)
    return count


@lean_kernel
def search_bitsets(
    table: Table, values: Values, bits: ndarray, pivot: int, beta: float, part: int | np.int64, gains: ndarray
) -> tuple[float, int, int]:
    """Return (gain, partner, shared pixels) for the pivot's best partner; the partner is -1 if none gains.

    One of len(gains) threads tries every len(gains)-th fragment. Each posts its best gain in `gains`,
    which start at 0, and skips what another has beaten. So only the best of their answers counts.
    """
    best_gain, best, best_count = 0.0, -1, 0
    for other in range(part, table.n_fragments[0], len(gains)):
        weight = table.weight[pivot] + table.weight[other]
        if other == pivot or gain_of(beta, min(table.size[pivot], table.size[other]), weight) <= best_gain:
            continue
        rival = 0.0
        for posted in gains:
            rival = max(rival, posted)
        needed = int((rival + weight + 2) / beta - 1e-6) + 1
        if table.size[other] < needed:
            continue
        bound = _upper_bound(table, values.quantised, bits, pivot, other, needed)
        if bound >= needed and gain_of(beta, bound, weight) > best_gain:
            count = share_in_bitsets(table, values, bits, pivot, other, np.bool_(False))
            if beats(gain_of(beta, count, weight), other, best_gain, best):
                best_gain, best, best_count = gain_of(beta, count, weight), other, count
                gains[part] = best_gain
    return best_gain, best, best_count


@lean_kernel
def tally_bitsets(table: Table, quantised: ndarray, bits: ndarray, pivot: int, counts: ndarray) -> None:
    """Add to each fragment's count an upper bound on the pixels that it shares with the pivot."""
    for other in range(table.n_fragments[0]):
        counts[other] += _upper_bound(table, quantised, bits, pivot, other, 1)


@lean_kernel
def list_pixels(bits: ndarray, count: int, pixels: ndarray) -> None:
    """Write the supports of the first `count` fragments one after the other."""
    end = 0
    for fragment in range(count):
        for word in range(bits.shape[1]):
            held = np.uint64(bits[fragment, word])
            while held:
                pixels[end] = BLOCK * word + lowest_bit(held)
                held &= held - np.uint64(1)
                end += 1
