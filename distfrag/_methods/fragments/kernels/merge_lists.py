"""The merge loop once supports are small: each pixel lists the fragments that hold it.

A search then reads only the lists of the pivot's own pixels, 32 entries at a time, and adds one to
the count of each fragment that the quantised do not rule out. Those counts are upper bounds that are
rarely more than 2% too high, so only the leading candidate or two are counted exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from distfrag._methods.fragments.kernels.merge_values import (
    STEPS,
    Table,
    Values,
    absorb,
    add_fragment,
    beats,
    code_index,
    code_margin,
    fits,
    gain_of,
    moment_index,
)
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    convert,
    count_bits,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
)

LANES = 32  # Arrays that are read by vector have this many spare entries at the end.
_BATCH = 64  # Vectors of entries that are filtered before those that passed are counted.
SCRATCH = _BATCH * (2 + LANES) + LANES
_AHEAD = 6  # Memory is fetched this many pixels before it is read.
# Row b lists the set bits of the byte b.
_BIT_PLACES = np.array([sorted(range(8), key=lambda i: -(b >> i & 1)) for b in range(256)], np.uint32)


class Lists(NamedTuple):
    """Supports, indexed both ways.

    Fragment j holds ``pixels[start[j]:][:size[j]]``, in rising order. Pixel s is held by the
    ``length[s]`` entries from ``first[s]`` on, in any order. An entry has an `owner`, a copy of
    its `quantised` (channels, entries) and a `reach`. `marks` (all zero) and `found` are scratch.
    """

    start: ndarray
    pixels: ndarray
    first: ndarray
    length: ndarray
    owner: ndarray
    quantised: ndarray
    reach: ndarray
    marks: ndarray
    found: ndarray


@inline
def _slack_of(code: int, weight: int) -> float:
    """Return at least the slack of all members together, in squared steps."""
    return ((code & 63) + 1) * (STEPS**2 / 64 * 1.0001) * weight


@inline
def _high_half(number: float) -> np.int64:
    """Return the high 16 bits of a float32, rounded up."""
    return (np.int64(np.float32(number).view(np.uint32)) + 0xFFFF) >> 16


@inline
def _set_entry(
    table: Table, quantised: ndarray, lists: Lists, entry: int, fragment: int, pixel: int | np.int64
) -> None:
    """Fill an entry. Its reach packs two short floats: the slack of all members, and 1 / weight."""
    row, weight = table.row[fragment], table.weight[fragment]
    lists.owner[entry] = fragment
    for channel in range(quantised.shape[2]):
        lists.quantised[channel, entry] = quantised[row, pixel >> 5, channel, pixel & 31]
    slack = _slack_of(quantised[row, pixel >> 5, 0, pixel & 31], weight)
    lists.reach[entry] = _high_half(slack) << 16 | _high_half(1 / weight)


@inline
def _find_entry(lists: Lists, pixel: int | np.int64, fragment: int) -> int:
    entry, wanted = lists.first[pixel], splat(np.uint32(fragment), 32)
    while True:
        equal = at_most(load(lists.owner, entry, 32) - wanted, splat(np.uint32(0), 32))
        if equal:
            return entry + lowest_bit(equal)
        entry += LANES


@lean_kernel
def fill_lists(table: Table, quantised: ndarray, lists: Lists, cursor: ndarray) -> None:
    """Lay out and fill the pixels' lists from the fragments' supports. `cursor` is a copy of `start`."""
    for pixel in lists.pixels:
        lists.length[pixel] += 1
    end = 0
    for pixel in range(len(lists.first)):
        lists.first[pixel] = end
        end += lists.length[pixel]
        lists.length[pixel] = 0
    for stop in range(256, len(lists.first) + 256, 256):  # A band at a time, so that writes stay in cache.
        for fragment in range(table.n_fragments[0]):
            at, end = cursor[fragment], lists.start[fragment] + table.size[fragment]
            while at < end and lists.pixels[at] < stop:
                pixel = lists.pixels[at]
                _set_entry(table, quantised, lists, lists.first[pixel] + lists.length[pixel], fragment, pixel)
                lists.length[pixel] += 1
                at += 1
            cursor[fragment] = at


@inline
def _count_passed(owner: ndarray, scratch: ndarray, filled: int, counts: ndarray) -> None:
    """Add one to the count of each entry that `scratch` names, by pairs (first entry, mask).

    There is no branch on the masks, which could not be predicted, and loads go ahead of stores,
    since a processor may hold back each load until it knows where earlier stores go.
    """
    end = first = 2 * _BATCH
    eight = splat(np.uint32(8), 8)
    for i in range(0, filled, 2):
        entry, mask = splat(scratch[np.uint64(i)], 8), np.int64(scratch[np.uint64(i + 1)])
        a = load(_BIT_PLACES, 8 * (mask & 255), 8) + entry
        b = load(_BIT_PLACES, 8 * (mask >> 8 & 255), 8) + entry + eight
        c = load(_BIT_PLACES, 8 * (mask >> 16 & 255), 8) + entry + eight + eight
        d = load(_BIT_PLACES, 8 * (mask >> 24), 8) + entry + eight + eight + eight
        store(scratch, end, a)
        store(scratch, end + count_bits(np.uint64(mask & 0xFF)), b)
        store(scratch, end + count_bits(np.uint64(mask & 0xFFFF)), c)
        store(scratch, end + count_bits(np.uint64(mask & 0xFFFFFF)), d)
        end += count_bits(np.uint64(mask))
    for at in range(first, end):
        scratch[np.uint64(at)] = owner[scratch[np.uint64(at)]]
    for at in range(first, end):
        counts[scratch[np.uint64(at)]] += 1


@lean_kernel
def tally_lists(
    table: Table,
    quantised: ndarray,
    lists: Lists,
    pivot: int,
    part: int | np.int64,
    parts: int | np.int64,
    scratch: ndarray,
    counts: ndarray,
) -> None:
    """Add to each fragment's count an upper bound on what it shares of one part of the pivot's pixels.

    `scratch` is uint32 (SCRATCH,).
    """
    channels, entries = lists.quantised.shape
    row, weight, size = table.row[pivot], table.weight[pivot], table.size[pivot]
    factor, margin = code_margin(channels)
    share, shrink = splat(np.float32(1 / weight), 32), splat(np.float32(0.9999 / factor), 32)
    allowance = splat(np.float32(margin / factor), 32)
    stop, filled = lists.start[pivot] + size * (part + 1) // parts, 0
    for at in range(lists.start[pivot] + size * part // parts, stop):
        pixel = lists.pixels[np.uint64(at)]
        ahead = lists.first[lists.pixels[np.uint64(min(at + _AHEAD, stop - 1))]]
        later = lists.pixels[np.uint64(min(at + 2 * _AHEAD, stop - 1))]
        prefetch(quantised, code_index(quantised, row, later))
        prefetch(lists.first, later)
        prefetch(lists.length, later)
        own = quantised[row, pixel >> 5, 0, pixel & 31]
        slack = splat(np.float32(_slack_of(own, weight)), 32)
        end = lists.first[pixel] + lists.length[pixel]
        for entry in range(lists.first[pixel], end, LANES):
            prefetch(lists.quantised, ahead)
            prefetch(lists.reach, ahead)
            prefetch(lists.reach, ahead + 16)
            prefetch(lists.owner, ahead)
            prefetch(lists.owner, ahead + 16)
            ahead += LANES
            difference = convert(load(lists.quantised, entry, 32) - splat(own, 32), np.float32)
            distance = difference * difference
            for channel in range(1, channels):
                mean = splat(quantised[row, pixel >> 5, channel, pixel & 31], 32)
                difference = convert(load(lists.quantised, channel * entries + entry, 32) - mean, np.float32)
                distance = multiply_add(difference, difference, distance)
            packed = load(lists.reach, entry, 32)
            shares = reinterpret(packed * splat(np.uint32(65536), 32), np.float32) + share
            near = at_most(
                distance * shrink, multiply_add(reinterpret(packed, np.float32) + slack, shares, allowance)
            )
            scratch[np.uint64(filled)] = entry
            scratch[np.uint64(filled + 1)] = near & np.uint64((1 << min(LANES, end - entry)) - 1)
            filled += 2
            if filled == 2 * _BATCH:
                _count_passed(lists.owner, scratch, filled, counts)
                filled = 0
    _count_passed(lists.owner, scratch, filled, counts)


@inline
def _remove_marked(lists: Lists, start: int, size: int) -> None:
    end = start
    for at in range(start, start + size):
        pixel = lists.pixels[np.uint64(at)]
        lists.pixels[np.uint64(end)] = pixel
        end += 1 - lists.marks[pixel]


@inline
def _merge_found(table: Table, values: Values, lists: Lists, a: int, b: int, count: int) -> None:
    new, found = table.n_fragments[0], lists.found[:count]
    for pixel in found:
        lists.marks[pixel] = 1
    _remove_marked(lists, lists.start[a], table.size[a])
    _remove_marked(lists, lists.start[b], table.size[b])
    add_fragment(table, a, b, count)
    lists.start[new] = lists.start[a] + table.size[a]
    for i in range(count):
        pixel = np.int64(found[i])
        coming = found[min(i + _AHEAD, count - 1)]
        prefetch(values.quantised, code_index(values.quantised, table.row[a], coming))
        for entry in range(lists.first[coming], lists.first[coming] + min(lists.length[coming], 256), 16):
            prefetch(lists.owner, entry)
        lists.marks[pixel] = 0
        lists.pixels[lists.start[new] + i] = pixel
        absorb(values, table.row[a], table.row[b], pixel, float(table.weight[a]), float(table.weight[b]))
        _set_entry(table, values.quantised, lists, _find_entry(lists, pixel, a), new, pixel)
        lists.length[pixel] -= 1
        gap, last = _find_entry(lists, pixel, b), lists.first[pixel] + lists.length[pixel]
        lists.owner[gap], lists.reach[gap] = lists.owner[last], lists.reach[last]
        for channel in range(len(lists.quantised)):
            lists.quantised[channel, gap] = lists.quantised[channel, last]


@lean_kernel
def share_in_lists(table: Table, values: Values, lists: Lists, a: int, b: int, merge: bool | np.bool) -> int:
    """Count the pixels that a and b share, and if `merge` give them to a new fragment."""
    of_a, overlap, count = lists.pixels[lists.start[a] :][: table.size[a]], 0, 0
    for pixel in of_a:
        lists.marks[pixel] = 1
    for pixel in lists.pixels[lists.start[b] :][: table.size[b]]:
        lists.found[np.uint64(overlap)] = pixel
        overlap += lists.marks[pixel]
    for pixel in of_a:
        lists.marks[pixel] = 0
    row_a, row_b, weight_a, weight_b = table.row[a], table.row[b], table.weight[a], table.weight[b]
    for i in range(overlap):
        coming = lists.found[min(i + 3 * _AHEAD, overlap - 1)]
        prefetch(values.moments, moment_index(values, row_a, coming))
        prefetch(values.moments, moment_index(values, row_b, coming))
        lists.found[np.uint64(count)] = pixel = lists.found[i]
        count += fits(values, row_a, row_b, pixel, float(weight_a), float(weight_b))
    if merge:
        _merge_found(table, values, lists, a, b, count)
    return count


@inline
def _leader(table: Table, pivot: int, beta: float, counts: ndarray, best_gain: float, best: int) -> int:
    """Return the fragment whose count promises the most, or `best` if none promises to beat it."""
    weight, needed = table.weight[pivot], splat(np.int32(1), 32)
    for first in range(0, table.n_fragments[0], LANES):
        lanes = at_most(needed, load(counts, first, 32))
        while lanes:
            other = first + lowest_bit(lanes)
            lanes &= lanes - np.uint64(1)
            gain = gain_of(beta, counts[other], weight + table.weight[other])
            if beats(gain, other, best_gain, best):
                best_gain, best = gain, other
            if not lanes:
                needed = splat(np.int32((best_gain + weight + 3) / beta + (1 - 1e-6)), 32)
    return best


@lean_kernel
def settle_lists(
    table: Table, values: Values, lists: Lists, pivot: int, beta: float, counts: ndarray
) -> tuple[float, int, int]:
    """Return (gain, partner, shared pixels) for the pivot's best partner; the partner is -1 if none gains.

    `counts` holds upper bounds, and is left zero.
    """
    counts[pivot] = 0
    best_gain, best, best_count = 0.0, int(np.int64(-1)), 0
    while True:
        leader = _leader(table, pivot, beta, counts, best_gain, best)
        if leader == best:
            break
        count = share_in_lists(table, values, lists, pivot, leader, np.bool_(False))
        gain = gain_of(beta, count, table.weight[pivot] + table.weight[leader])
        if beats(gain, leader, best_gain, best):
            best_gain, best, best_count = gain, leader, count
        if count == counts[leader]:
            break
        counts[leader] = 0
    for other in range(table.n_fragments[0]):
        counts[other] = 0
    return best_gain, best, best_count
