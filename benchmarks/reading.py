"""Name the motifs of a printed page by aligning their occurrences with its text."""

import numpy as np
import pandas as pd
from scipy import ndimage, signal

_SKIP = 1.0  # The cost of a character or an occurrence that has no partner.


def _in_reading_order(found: pd.DataFrame, page: np.ndarray) -> np.ndarray:
    """Return a page's motifs line by line, with -1 for a space."""
    sizes = found[["height", "width"]].to_numpy()
    side = np.median(sizes[:, 0])
    ink = ndimage.gaussian_filter1d((page < 128).sum(axis=1).astype(float), side / 3)
    middles = signal.find_peaks(ink, distance=side)[0]
    lines = abs((found.top.to_numpy() + sizes[:, 0] / 2)[:, None] - middles).argmin(axis=1)
    order = np.lexsort((found.left + sizes[:, 1] / 2, lines))
    lefts = found.left.to_numpy()[order]
    is_gap = (lefts[1:] - (lefts + sizes[order, 1])[:-1] > side / 5) | (np.diff(lines[order]) > 0)
    return np.insert(found.motif.to_numpy()[order], np.flatnonzero(is_gap) + 1, -1)


def _aligned(gains: np.ndarray) -> list[tuple[int, int]]:
    """Return the rising pairs of rows and columns whose gains add up to the most."""
    best = np.zeros(np.add(gains.shape, 1))
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + gain))
    (row, column), pairs = gains.shape, []
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            pairs.append((row := row - 1, column := column - 1))
    return pairs


def read_pages(found: pd.DataFrame, pages: list[np.ndarray], texts: list[str]) -> pd.DataFrame:
    """Return how often each motif (a row) stands where the text has each character (a column)."""
    lines = [_in_reading_order(found[found.image == i], page) for i, page in enumerate(pages)]
    letters = sorted(set(" ".join(" ".join(texts).split())))  # The space comes first.
    spelled = [np.searchsorted(letters, list(" ".join(text.split()))) for text in texts]
    # At first only the spaces are known, and that frequent motifs are frequent letters.
    n_found = np.bincount(np.concatenate(lines) + 1, minlength=found.motif.max() + 2)[:, None] + 1.0
    gains = 2 * _SKIP - 0.5 * abs(np.log(n_found / np.bincount(np.concatenate(spelled))))
    gains[0], gains[:, 0], gains[0, 0] = 0, 0, 6 * _SKIP
    for _ in range(4):
        table = np.zeros_like(gains)
        for motifs, text in zip(lines, spelled, strict=True):
            rows, columns = np.transpose(_aligned(gains[motifs + 1][:, text]))
            np.add.at(table, (motifs[rows] + 1, text[columns]), 1)
        gains[1:, 1:] = (_SKIP / 2 + 4 * _SKIP * table / n_found)[1:, 1:]
    return pd.DataFrame(table[1:, 1:].astype(int), columns=letters[1:])
