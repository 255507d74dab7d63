"""Assignment of patches to fragments, LANES patches at a time.

A *tile* (values, lanes) holds up to LANES patches transposed, so that one value of one fragment meets them
all in a single vector. A narrower tile must be followed in memory by LANES values, which are read and unused.

A codebook arrives as `starts` (k + 1,), `positions` and `contents`: fragment j has the values
contents[starts[j]:starts[j + 1]] at those positions of a flat patch, `channels` to a pixel.

The errors that decide are float64 sums in the order of the positions: exact for 8- and 16-bit data, and the
same on every processor for floats.
"""

from typing import Any

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import at_most, count_bits, load, lowest_bit, multiply_add, splat

LANES = 64
ERROR_WEIGHT = 0.25  # Symbols that one alpha of squared error is worth.
CANDIDATE = np.dtype(
    [("priority", "f8"), ("error", "f8"), ("rank", "i4"), ("fragment", "i4"), ("lane", "i4"), ("next", "i4")]
)

_ALL_LANES = np.uint64(2**LANES - 1)
_ONE = np.uint64(1)
_FEW_LANES = 1  # Up to this many, exact errors cost less than the filter.
_BUCKET_BITS = 5  # 32 buckets of priorities to an octave.


@inline
def _within(
    tile: np.ndarray, positions: np.ndarray, contents: np.ndarray, start: int, stop: int, limit: float
) -> Any:
    """Return the lanes in which a fragment's error may be at most `limit`, working in the tile's own type."""
    total = splat(tile.dtype.type(0), LANES)
    for entry in range(np.uint64(start), np.uint64(stop)):
        difference = load(tile, np.int64(positions[entry]) * tile.shape[1], LANES) - splat(
            contents[entry], LANES
        )
        total = multiply_add(difference, difference, total)
    # Twice the worst that float32 rounding and underflow can do to the sum.
    slack = 1.0 + (stop - start + 4) * 2.0**-23
    return at_most(total, splat(tile.dtype.type(limit * slack * slack + 1e-30), LANES))


@inline
def _error(
    tile: np.ndarray, lane: int, positions: np.ndarray, contents: np.ndarray, start: int, stop: int
) -> float:
    total = 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        difference = np.float64(tile[positions[entry], np.uint64(lane)]) - np.float64(contents[entry])
        total += difference * difference
    return total


@inline
def _bucket(priority: float) -> Any:
    """A step function that never falls as a positive priority rises: the leading bits of the float."""
    return (np.float64(priority + 1.0).view(np.int64) >> (52 - _BUCKET_BITS)) - (1023 << _BUCKET_BITS)


@inline
def _covered(
    taken: np.ndarray, positions: np.ndarray, start: int, stop: int, channels: int, lanes: np.uint64
) -> Any:
    """Return those of `lanes` in which a support meets a pixel that is taken."""
    hit = np.uint64(0)
    entry, step, end = np.uint64(start), np.uint64(channels), np.uint64(stop)
    last = end - step
    while entry < end:
        # Four at a time, repeating the last pixel: most supports are tiny, and this branch is hard to guess.
        for _ in range(4):
            hit |= taken[positions[min(entry, last)]]
            entry += step
        if hit & lanes == lanes:
            break
    return hit & lanes


@lean_kernel
def fill_tile(rows: np.ndarray, tile: np.ndarray) -> None:
    """Transpose rows (n, values) into the first n lanes of a tile (values, lanes)."""
    for first in range(0, rows.shape[1], 64):
        for lane in range(len(rows)):
            for position in range(np.uint64(first), np.uint64(min(first + 64, rows.shape[1]))):
                tile[position, lane] = rows[lane, position]


@kernel
def pack_tile(
    tile: np.ndarray,
    n: int,
    starts: np.ndarray,
    positions: np.ndarray,
    contents: np.ndarray,
    channels: int,
    fragments: np.ndarray,
    savings: np.ndarray,
    alpha: float,
    pool: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    taken: np.ndarray,
) -> bool:
    """Pack the first n patches of a tile greedily. Return False if `pool` (of CANDIDATE) is too small.

    The codebook is in falling order of `savings` (all positive), and `fragments` gives its true numbers.
    A fragment's priority is at most its saving, so every candidate above the next saving can be settled
    before that fragment is looked at, and by then it overlaps what is taken in most lanes.

    OUT: labels (lanes, pixels), flattened, starts with the counts[i] labels of each lane i, unsorted. Bit i
    of taken (values,) says that lane i has that value from a fragment.
    """
    budget = alpha * tile.shape[0]
    spent = np.zeros(LANES)
    queue = np.empty(LANES, np.int32)
    taken[:] = 0
    counts[:] = 0
    if len(fragments) == 0:
        return True
    top = _bucket(savings[0])
    buckets = np.full(top + 1, -1, np.int32)
    lanes = _ALL_LANES >> np.uint64(LANES - n)
    free, used = -1, 0

    for rank in range(len(fragments) + 1):
        floor = _bucket(savings[rank]) if rank < len(fragments) else -1
        while top > floor:
            # Sort what still fits into a list per lane. Few survive, and ties arrive last first.
            waiting = np.uint64(0)
            queue[:] = -1
            item = buckets[top]
            top -= 1
            while item >= 0:
                new = pool[item]
                following, bit = new.next, _ONE << np.uint64(new.lane)
                if _covered(taken, positions, starts[new.rank], starts[new.rank + 1], channels, bit):
                    new.next, free = free, item
                else:
                    before, after = -1, queue[new.lane]
                    while after >= 0 and (
                        pool[after].priority > new.priority
                        or (pool[after].priority == new.priority and pool[after].fragment < new.fragment)
                    ):
                        before, after = after, pool[after].next
                    new.next = after
                    if before < 0:
                        queue[new.lane] = item
                    else:
                        pool[before].next = item
                    waiting |= bit
                item = following
            while waiting:
                lane = lowest_bit(waiting)
                waiting &= waiting - _ONE
                item, bit = queue[lane], _ONE << np.uint64(lane)
                while item >= 0:
                    best = pool[item]
                    start, stop = starts[best.rank], starts[best.rank + 1]
                    if spent[lane] + best.error <= budget and not _covered(
                        taken, positions, start, stop, channels, bit
                    ):
                        spent[lane] += best.error
                        labels[lane, counts[lane]] = best.fragment
                        counts[lane] += 1
                        for entry in range(np.uint64(start), np.uint64(stop)):
                            taken[positions[entry]] |= bit
                    following = best.next
                    best.next, free = free, item
                    item = following
        if floor < 0:
            break

        start, stop = starts[rank], starts[rank + 1]
        open_lanes = lanes ^ _covered(taken, positions, start, stop, channels, lanes)
        if not open_lanes:
            continue
        if count_bits(open_lanes) > _FEW_LANES:
            open_lanes &= _within(
                tile, positions, contents, start, stop, savings[rank] * alpha / ERROR_WEIGHT
            )
        if used + LANES > len(pool):
            return False
        while open_lanes:
            lane = lowest_bit(open_lanes)
            open_lanes &= open_lanes - _ONE
            error = _error(tile, lane, positions, contents, start, stop)
            priority = savings[rank] - ERROR_WEIGHT * error / alpha if alpha else savings[rank]
            if priority > 0 and spent[lane] + error <= budget:
                if free >= 0:
                    item, free = free, pool[free].next
                else:
                    item, used = used, used + 1
                new, bucket = pool[item], _bucket(priority)
                new.priority, new.error, new.lane = priority, error, lane
                new.rank, new.fragment = rank, fragments[rank]
                new.next, buckets[bucket] = buckets[bucket], item

    flat, end = labels.ravel(), np.int64(0)
    for lane in range(n):
        for at in range(counts[lane]):
            flat[end + at] = labels[lane, at]
        end += counts[lane]
    return True


@lean_kernel
def gather_private(
    rows: np.ndarray, taken: np.ndarray, channels: int, private: np.ndarray, sizes: np.ndarray
) -> int:
    """Copy the values that `pack_tile` left over into `private`, and count each row's pixels in `sizes`.

    `private` needs room for all the values. Returns how many it holds.
    """
    end = np.int64(0)
    for lane in range(len(rows)):
        start = end
        for position in range(np.uint64(rows.shape[1])):
            private[np.uint64(end)] = rows[lane, position]
            end += 1 - np.int64((taken[position] >> np.uint64(lane)) & _ONE)
        sizes[lane] = (end - start) // channels
    return int(end)
