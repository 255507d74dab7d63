"""Coding what motifs leave over, as the flat squares of a quadtree, until an error limit is met.

A square lies under the motifs, and so fills only the pixels that they leave bare, or over them.
"""

import itertools
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.units import as_type

_SAFE_SHARE = 1 - 1e-6  # Of the limit, so that rounding in sums cannot break it.


class Canvas(NamedTuple):
    """Pixels (image, y, x, channel) that motifs have painted, and which those are."""

    pixels: np.ndarray
    is_painted: np.ndarray


class Squares(NamedTuple):
    """Those of one side: their image, row and column as a flat index, and their values (square, channel)."""

    places: np.ndarray
    is_over: np.ndarray
    values: np.ndarray


class _Moments(NamedTuple):
    counts: np.ndarray
    means: np.ndarray
    spread: np.ndarray

    def halved(self) -> "_Moments":
        """Merge each 2 by 2 cells. Equal values keep a spread of exactly zero."""
        moments = self
        for axis in (1, 2):
            (m, n), (a, b), spreads = (_pairs(each, axis) for each in moments)
            share, gap = n / np.maximum(m + n, 1), b - a
            means = np.where(m[..., None] > 0, a + share[..., None] * gap, b)
            moments = _Moments(m + n, means, sum(spreads) + m * share * np.square(gap).sum(axis=3))
        return moments

    def flattened(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Return the best value of the type for each cell, and the error that it leaves."""
        values = as_type(self.means, dtype)
        return values, self.spread + self.counts * np.square(values - self.means).sum(axis=3)


class _Level(NamedTuple):
    errors: np.ndarray
    is_over: np.ndarray
    is_needed: np.ndarray
    values: np.ndarray


def _pairs(cells: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    if cells.shape[axis] % 2:
        cells = np.pad(cells, [(0, int(each == axis)) for each in range(cells.ndim)])
    before = (slice(None),) * axis
    return cells[*before, ::2], cells[*before, 1::2]


def _summed(cells: np.ndarray) -> np.ndarray:
    return np.asarray(np.add(*_pairs(np.add(*_pairs(cells, 1)), 2)))


def _doubled(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cells.repeat(2, axis=1).repeat(2, axis=2)[:, : shape[1], : shape[2]]


def _levels(pixels: np.ndarray, valid: np.ndarray, canvas: Canvas) -> list[_Level]:
    """Return the best square for each cell, from the whole image down to its pixels."""
    exact, zeros = pixels.astype(np.float64), np.zeros(valid.shape)
    every, bare = (
        _Moments(mask.astype(np.float64), exact, zeros) for mask in (valid, valid & ~canvas.is_painted)
    )
    painted = np.square(exact - canvas.pixels).sum(axis=3) * (valid & canvas.is_painted)
    levels = [_Level(zeros, painted > 0, (painted > 0) | (bare.counts > 0), pixels)]
    while max(painted.shape[1:]) > 1:
        every, bare, painted = every.halved(), bare.halved(), _summed(painted)
        (over, over_errors), (under, errors) = every.flattened(pixels.dtype), bare.flattened(pixels.dtype)
        is_over = over_errors < errors + painted
        errors = np.minimum(over_errors, errors + painted)
        levels.append(
            _Level(errors, is_over, is_over | (bare.counts > 0), np.where(is_over[..., None], over, under))
        )
    return levels[::-1]


def _thresholds(levels: list[_Level], limits: np.ndarray) -> np.ndarray:
    """Return for each image the greatest error that a square may keep."""
    count = len(limits)
    errors, gains = [np.zeros((count, 1))], [np.zeros((count, 1))]
    for level, below in itertools.pairwise(levels):
        # A cell's error is at least that of its quarters. This only keeps rounding from undoing that.
        np.minimum(below.errors, _doubled(level.errors, below.errors.shape), out=below.errors)
        errors.append(level.errors.reshape(count, -1))
        gains.append((level.errors - _summed(below.errors)).clip(0).reshape(count, -1))
    joined = np.hstack(errors)
    order = np.argsort(joined, axis=1, kind="stable")
    left = np.take_along_axis(np.hstack(gains), order, 1).cumsum(axis=1)
    rising = np.take_along_axis(joined, order, 1)
    n_kept = (left <= limits[:, None]).sum(axis=1)
    first_split = np.append(rising, np.full((count, 1), np.inf), axis=1)[np.arange(count), n_kept]
    return np.asarray(np.nextafter(first_split, 0))


def fit_squares(pixels: np.ndarray, valid: np.ndarray, canvas: Canvas, alpha: float) -> list[Squares]:
    """Split the worst square of each image until its mean squared error is at most `alpha`.

    The squares come by size, from the one that holds a whole image down to single pixels.
    """
    levels = _levels(pixels, valid, canvas)
    thresholds = _thresholds(levels, _SAFE_SHARE * alpha * pixels.shape[3] * valid.sum(axis=(1, 2)))
    is_split, squares = np.ones((len(pixels), 1, 1), bool), []
    for level in levels:
        is_reached = _doubled(is_split, level.errors.shape)
        is_split = is_reached & (level.errors > thresholds[:, None, None])
        chosen = is_reached & ~is_split & level.is_needed
        squares.append(
            Squares(np.flatnonzero(chosen).astype(np.int32), level.is_over[chosen], level.values[chosen])
        )
    return squares


def draw_squares(squares: list[Squares], canvas: Canvas) -> np.ndarray:
    count, height, width, n_channels = canvas.pixels.shape
    values, is_over = np.zeros((count, 1, 1, n_channels), canvas.pixels.dtype), np.zeros((count, 1, 1), bool)
    for level, each in enumerate(squares):
        side = 1 << (len(squares) - 1 - level)
        shape = count, -(-height // side), -(-width // side)
        values, is_over, at = (
            _doubled(values, shape),
            _doubled(is_over, shape),
            np.unravel_index(each.places, shape),
        )
        values[at], is_over[at] = each.values, each.is_over
    return np.where((canvas.is_painted & ~is_over)[..., None], canvas.pixels, values)
