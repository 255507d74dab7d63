"""Compare every window of an image with a vocabulary, without cutting the windows out.

Whitening and the removal of a window's mean are folded into int16 filters, so a comparison is a
convolution of the image itself. The products are exact, and the float steps after them are never
fused, so a window gives the same bits in any tile and on any processor. Scores are whole numbers,
so the order of their sums does not matter either.

`shades` is int16 (n, y, x, channel), followed in memory by one spare value. `gains` is float32
(n, rows, columns): what each window is multiplied by, at its top left corner.
"""

from typing import Any, NamedTuple

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    convert,
    lane_min,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    paired_products,
    reinterpret,
    splat,
    square_root,
    store,
)

BANK = 32  # Filters that are applied together, to four windows at a time.
RUN = 512  # Windows whose scores are added in int32.


class Filters(NamedTuple):
    """Affine maps of a window: output i is ``shifts[i] + gain * step * (window . filter i)``.

    `taps` is int16 (banks, size, pairs, BANK, 2): for each row of the window, its values in pairs.
    """

    taps: np.ndarray
    step: np.float32
    shifts: np.ndarray


@inline
def _pair(shades: np.ndarray, index: int) -> Any:
    return reinterpret(splat(lane_min(reinterpret(load(shades, index, 2), np.int32)), 16), np.int16)


@inline
def _products(shades: np.ndarray, taps: np.ndarray, bank: int, starts: np.ndarray) -> Any:
    """Return the products of the four windows at flat indices `starts` with a bank, in two halves each."""
    size, n_pairs = taps.shape[1:3]
    line, tap = shades.shape[2] * shades.shape[3], bank * size * n_pairs * 2 * BANK
    first, second, third, fourth = starts[0], starts[1], starts[2], starts[3]
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(np.int32(0), 16)
    for row in range(size):
        at, end = row * line, row * line + 2 * n_pairs
        while at < end:
            low, high = load(taps, tap, 32), load(taps, tap + 32, 32)
            a, b = _pair(shades, first + at), _pair(shades, second + at)
            c, d = _pair(shades, third + at), _pair(shades, fourth + at)
            a0, a1 = a0 + paired_products(a, low), a1 + paired_products(a, high)
            b0, b1 = b0 + paired_products(b, low), b1 + paired_products(b, high)
            c0, c1 = c0 + paired_products(c, low), c1 + paired_products(c, high)
            d0, d1 = d0 + paired_products(d, low), d1 + paired_products(d, high)
            at, tap = at + 2, tap + 2 * BANK
    return (a0, a1), (b0, b1), (c0, c1), (d0, d1)


@inline
def _outputs(products: Any, gain: float, filters: Filters, bank: int) -> Any:
    factor = splat(gain * filters.step, 16)
    low = load(filters.shifts, bank * BANK, 16) + convert(products[0], np.float32) * factor
    return low, load(filters.shifts, bank * BANK + 16, 16) + convert(products[1], np.float32) * factor


@inline
def _put(rows: np.ndarray, row: int, bank: int, halves: Any) -> None:
    store(rows, row * rows.shape[1] + bank * BANK, halves[0])
    store(rows, row * rows.shape[1] + bank * BANK + 16, halves[1])


@inline
def _apply(
    shades: np.ndarray, filters: Filters, starts: np.ndarray, gains: np.ndarray, out: np.ndarray
) -> None:
    """Write the outputs of four windows to the rows of `out`."""
    for bank in range(len(filters.taps)):
        a, b, c, d = _products(shades, filters.taps, bank, starts)
        _put(out, 0, bank, _outputs(a, gains[0], filters, bank))
        _put(out, 1, bank, _outputs(b, gains[1], filters, bank))
        _put(out, 2, bank, _outputs(c, gains[2], filters, bank))
        _put(out, 3, bank, _outputs(d, gains[3], filters, bank))


@inline
def _squared_length(rows: np.ndarray, row: int) -> Any:
    total = splat(np.float32(0), 16)
    for at in range(row * rows.shape[1], (row + 1) * rows.shape[1], 16):
        total = total + load(rows, at, 16) * load(rows, at, 16)
    return lane_sum(total)


@inline
def _least(rows: np.ndarray, row: int) -> Any:
    """Return the first place of a row's least value, and that value."""
    first, width = row * rows.shape[1], rows.shape[1]
    lows = load(rows, first, 16)
    for at in range(16, width, 16):
        lows = minimum(lows, load(rows, first + at, 16))
    least, place = lane_min(lows), 0
    for at in range(width - BANK, -1, -BANK):
        found = at_most(load(rows, first + at, 32), splat(least, 32))
        place = at + lowest_bit(found) if found else place
    return place, least


@kernel
def nearest_words(
    shades: np.ndarray,
    gains: np.ndarray,
    axes: Filters,
    words: Filters,
    nearest: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Fill `nearest` with each window's word and `squares`, unless it is empty, with its squared distance.

    `axes` whiten a window z, and `words` give |word|^2 - 2 z . word.
    """
    n, rows, columns = gains.shape
    whitened = np.empty((4, len(axes.shifts)), np.float32)
    partial = np.empty((4, len(words.shifts)), np.float32)
    starts, four_gains = np.empty(4, np.int64), np.empty(4, np.float32)
    for image in range(n):
        for y in range(rows):
            for left in range(0, columns, 4):
                for i in range(4):
                    x = min(left + i, columns - 1)
                    starts[i] = ((image * shades.shape[1] + y) * shades.shape[2] + x) * shades.shape[3]
                    four_gains[i] = gains[image, y, x]
                _apply(shades, words, starts, four_gains, partial)
                if squares.size:
                    _apply(shades, axes, starts, four_gains, whitened)
                for i in range(min(4, columns - left)):
                    nearest[image, y, left + i], least = _least(partial, i)
                    if squares.size:
                        squares[image, y, left + i] = max(_squared_length(whitened, i) + least, np.float32(0))


@inline
def _roots(partial: Any, square: float) -> Any:
    squares, zero = splat(square, 16), splat(np.float32(0), 16)
    low, high = maximum(partial[0] + squares, zero), maximum(partial[1] + squares, zero)
    return convert(square_root(low), np.int32), convert(square_root(high), np.int32)


@inline
def _measure(
    shades: np.ndarray,
    words: Filters,
    starts: np.ndarray,
    gains: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write four windows' distances to the rows of `out`. Roots are taken while the next products are."""
    for bank in range(len(words.taps)):
        a, b, c, d = _products(shades, words.taps, bank, starts)
        _put(out, 0, bank, _roots(_outputs(a, gains[0], words, bank), squares[0]))
        _put(out, 1, bank, _roots(_outputs(b, gains[1], words, bank), squares[1]))
        _put(out, 2, bank, _roots(_outputs(c, gains[2], words, bank), squares[2]))
        _put(out, 3, bank, _roots(_outputs(d, gains[3], words, bank), squares[3]))


@inline
def _mean(distances: np.ndarray, row: int, n_words: int) -> Any:
    width, added = distances.shape[1], splat(np.int32(0), 16)
    for at in range(row * width, (row + 1) * width, BANK):
        added = added + (load(distances, at, 16) + load(distances, at + 16, 16))
    spare = (width - n_words) * distances[row, 0]  # Copies of word 0 fill the last bank.
    return np.int32((lane_sum(added) - spare) * (1 / n_words))


@inline
def _add_scores(distances: np.ndarray, means: np.ndarray, total: np.ndarray) -> None:
    """Add max(0, mean - distance) of four windows to `total`."""
    a, b, c, d = splat(means[0], 16), splat(means[1], 16), splat(means[2], 16), splat(means[3], 16)
    width, all_means = distances.shape[1], a + b + c + d
    for at in range(0, width, 16):
        early = minimum(a, load(distances, at, 16)) + minimum(b, load(distances, width + at, 16))
        late = minimum(c, load(distances, 2 * width + at, 16)) + minimum(
            d, load(distances, 3 * width + at, 16)
        )
        store(total, at, load(total, at, 16) + (all_means - (early + late)))


@kernel
def add_word_scores(
    shades: np.ndarray,
    gains: np.ndarray,
    axes: Filters,
    words: Filters,
    flat: np.ndarray,
    box: tuple[int, int, int, int],
    totals: np.ndarray,
) -> None:
    """Add to totals (n, words + 1) the scores of the windows in `box`, and their number.

    `box` is (top, bottom, left, right). A gain of 0 marks a constant window, whose scores are
    `flat`, and a negative one a window to leave out.
    """
    top, bottom, left, right = box
    whitened = np.empty((4, len(axes.shifts)), np.float32)
    distances, means = np.empty((4, len(words.shifts)), np.int32), np.empty(4, np.int32)
    starts, run_gains = np.zeros(RUN + 4, np.int64), np.zeros(RUN + 4, np.float32)
    squares, total = np.empty(RUN + 4, np.float32), np.zeros(len(words.shifts), np.int32)
    for image in range(len(gains)):
        y, x = top, left
        while y < bottom:
            count = n_flat = 0
            while y < bottom and count < RUN:
                starts[count] = ((image * shades.shape[1] + y) * shades.shape[2] + x) * shades.shape[3]
                run_gains[count] = gain = gains[image, y, x]
                count, n_flat = count + (gain > 0), n_flat + (gain == 0)
                y, x = (y, x + 1) if x + 1 < right else (y + 1, left)
            for first in range(0, count, 4):
                _apply(shades, axes, starts[first:], run_gains[first:], whitened)
                for i in range(4):
                    squares[first + i] = _squared_length(whitened, i)
            for first in range(0, count, 4):
                _measure(shades, words, starts[first:], run_gains[first:], squares[first:], distances)
                for i in range(4):
                    means[i] = _mean(distances, i, len(flat)) if first + i < count else 0
                if first + 4 > count:
                    distances[count - first :] = 0
                _add_scores(distances, means, total)
            for word in range(len(flat)):
                totals[image, word] += total[word] + n_flat * flat[word]
            totals[image, len(flat)] += count + n_flat
            total[:] = 0


@kernel
def window_variances(shades: np.ndarray, size: int, groups: int, out: np.ndarray) -> None:
    """Fill `out` with each window's variance about one mean, or one for each channel if `groups` says so."""
    n, rows, columns = out.shape
    channels = shades.shape[3]
    count, line = size * size * channels // groups, shades.shape[2] * channels
    lines = shades.reshape(n, shades.shape[1], line)
    # Whole numbers, which float64 holds exactly. They are first added down, then across.
    down, down_squares = np.empty(line), np.empty(line)
    across, spread = np.empty(columns), np.empty(columns)
    for image in range(n):
        down[:], down_squares[:] = 0, 0
        for y in range(rows + size - 1):
            for i in range(line):
                new = np.float64(lines[image, y, i])
                old = np.float64(lines[image, y - size, i]) if y >= size else 0.0
                down[i] += new - old
                down_squares[i] += new * new - old * old
            if y < size - 1:
                continue
            spread[:] = 0
            for group in range(groups):
                across[:] = 0
                for offset in range(group, size * channels, groups):
                    for x in range(columns):
                        at = np.uint64(x * channels + offset)
                        across[x] += down[at]
                        spread[x] += count * down_squares[at]
                for x in range(columns):
                    spread[x] -= across[x] * across[x]
            for x in range(columns):
                out[image, y - size + 1, x] = spread[x] * (1 / (count * count * groups))
