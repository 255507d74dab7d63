"""From pixels to a grid of square cells, and back."""

import numpy as np

from distfrag._runtime.kernels.jit import kernel


@kernel
def add_table_rows(bins: np.ndarray, table: np.ndarray, cells: np.ndarray) -> None:
    """Add table[bin] to the cell (n, y, x, k) of each of bins (n, y * side, x * side) that is not -1."""
    side = bins.shape[1] // cells.shape[1]
    for image in range(len(bins)):
        for y in range(bins.shape[1]):
            line, sums = bins[image, y], cells[image, y // side]
            for cell in range(cells.shape[2]):
                for x in range(cell * side, (cell + 1) * side):
                    if line[x] >= 0:
                        for k in range(table.shape[1]):
                            sums[cell, k] += table[np.uint64(line[x]), k]


@kernel
def enlarge_greatest(
    cells: np.ndarray,
    rows: tuple[np.ndarray, ...],
    columns: tuple[np.ndarray, ...],
    greatest: np.ndarray,
    which: np.ndarray,
) -> None:
    """Interpolate cells (k, n, y, x) linearly, and keep each pixel's greatest value and its first k.

    `rows` and `columns` are each (the cell before, the cell after, the weight of the one after).
    """
    (above, below, down), (before, after, across) = rows, columns
    line = np.empty(cells.shape[3], np.float32)
    for image in range(cells.shape[1]):
        for y in range(len(down)):
            best, best_k = greatest[image, y], which[image, y]
            for k in range(len(cells)):
                upper, lower = cells[k, image, above[y]], cells[k, image, below[y]]
                for x in range(len(line)):
                    line[x] = upper[x] + down[y] * (lower[x] - upper[x])
                for x in range(len(across)):
                    value = line[before[x]] + across[x] * (line[after[x]] - line[before[x]])
                    if k == 0 or value > best[x]:
                        best[x], best_k[x] = value, k


@kernel
def add_bends(shades: np.ndarray, valid: np.ndarray, cells: np.ndarray) -> None:
    """Add to cells (5, n, y, x) the sizes of second differences of shades (n, y * side, x * side, channel).

    They are taken across, down and along both diagonals, at pixels whose neighbours are all `valid`.
    The last plane counts those pixels.
    """
    n, height, width, channels = shades.shape
    side = height // cells.shape[2]
    for image in range(n):
        for y in range(1, height - 1):
            above, line, below = shades[image, y - 1], shades[image, y], shades[image, y + 1]
            top, middle, bottom = valid[image, y - 1], valid[image, y], valid[image, y + 1]
            for cell in range(cells.shape[3]):
                across = down = falling = rising = count = 0
                for column in range(max(1, cell * side), min(width - 1, (cell + 1) * side)):
                    left, x, right = np.uint64(column - 1), np.uint64(column), np.uint64(column + 1)
                    whole = top[left] & top[x] & top[right] & middle[left] & middle[x] & middle[right]
                    if whole & bottom[left] & bottom[x] & bottom[right]:
                        count += channels
                        for c in range(channels):
                            across += abs(line[left, c] + line[right, c] - 2 * line[x, c])
                            down += abs(above[x, c] + below[x, c] - 2 * line[x, c])
                            falling += abs(above[left, c] + below[right, c] - 2 * line[x, c])
                            rising += abs(above[right, c] + below[left, c] - 2 * line[x, c])
                for k, total in enumerate((across, down, falling, rising, count)):
                    cells[k, image, y // side, cell] += total
