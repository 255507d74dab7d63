"""Learning a `SegmentModel` from crops: group wide windows, then learn to tell the groups from small ones."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from distfrag._answers.segments.cues import Cues
from distfrag._answers.segments.grouping import group_windows
from distfrag._answers.segments.model import CellGrid, SegmentModel
from distfrag._data.images.tiles import Tile
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.model import Fit
from distfrag._encoders.shades import PixelRange
from distfrag._encoders.words.model import WordModel
from distfrag._encoders.words.planes import Plane
from distfrag._encoders.words.samples import pixels_of
from distfrag._runtime.errors import InputError

_PATCH_CELLS = 3  # The side of the small patches.
_TAUGHT_PATCHES = 16_000
_REFITS = 2
_NEVER = -1e4  # The log odds of a segment that no window belongs to.

_log = logging.getLogger("distfrag")


class _Crop:
    """A crop's bins, and its *sites*: the cells, on a sparse lattice, around which bins are counted."""

    def __init__(self, plane: Plane, cues: Cues, grid: CellGrid) -> None:
        self.bins, self.coverage = cues.bins(plane), grid.coverage(plane)
        self._cues, self._stride = cues, max(1, grid.span // 4)
        self._lattice = self.coverage[0, :: self._stride, :: self._stride] >= 0.5
        self.rows, self.columns = (self._stride * each for each in np.nonzero(self._lattice))

    def neighbours(self, span: int) -> np.ndarray:
        """Return pairs (2, m) of sites that are `span` cells apart, or as far as the crop allows."""
        numbers = np.where(self._lattice, np.cumsum(self._lattice).reshape(self._lattice.shape) - 1, -1)
        lag = max(1, min(span // self._stride, max(numbers.shape) // 2))
        down, across = [numbers[:-lag], numbers[lag:]], [numbers[:, :-lag], numbers[:, lag:]]
        pairs = np.concatenate([np.reshape(down, (2, -1)), np.reshape(across, (2, -1))], axis=1)
        return pairs[:, (pairs >= 0).all(axis=0)]

    def shares(self, spans: Sequence[int]) -> np.ndarray:
        """Return each cue's histogram in squares of `spans` cells around the sites: (span, site, bin)."""
        (height, width), parts = self.coverage.shape[1:], []
        for (bins,), size in zip(self.bins, self._cues.sizes, strict=True):
            rows, columns = (np.arange(length) // (len(bins) // height) + 1 for length in bins.shape)
            places = ((rows[:, None] * (width + 1) + columns) * size + bins)[bins >= 0]
            sums = np.bincount(places, minlength=(height + 1) * (width + 1) * size).astype(np.int32)
            sums = sums.reshape(height + 1, width + 1, size)
            np.cumsum(np.cumsum(sums, axis=0, out=sums), axis=1, out=sums)
            counts = np.array([self._box_sums(sums, span) for span in spans], np.float32)
            parts.append(counts / np.maximum(counts.sum(axis=2, keepdims=True), 1))
        return np.concatenate(parts, axis=2)

    def _box_sums(self, sums: np.ndarray, span: int) -> np.ndarray:
        ends = np.array([[-(span // 2)], [span - span // 2]])
        top, bottom = np.clip(self.rows + ends, 0, sums.shape[0] - 1)
        left, right = np.clip(self.columns + ends, 0, sums.shape[1] - 1)
        return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]

    def labels(self, model: SegmentModel) -> np.ndarray:
        return model.log_odds(self.bins, self.coverage)[:, 0, self.rows, self.columns].argmax(axis=0)


def _taught(model: SegmentModel, patches: np.ndarray, labels: np.ndarray) -> SegmentModel:
    """Return the model with the table of a logistic regression from patches' histograms to labels."""
    table, bias = np.zeros_like(model.table), np.full_like(model.bias, _NEVER)
    present = np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        members = [np.flatnonzero(labels == label) for label in present]
        chosen = np.concatenate(
            [each[:: -(-len(each) * len(present) // _TAUGHT_PATCHES)] for each in members]
        )
        usual = patches[chosen].mean(axis=0)
        regression = LogisticRegression(C=100, max_iter=60, class_weight="balanced")
        fit_quietly(regression, patches[chosen] - usual, labels[chosen])
        fitted = present[-len(regression.coef_) :]  # Of two classes, only the second has weights.
        table[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
        # A cue that is missing, as words are at a border, then favours no segment.
        for rows, shares in zip(model.cues.split(table, 0), model.cues.split(usual, 0), strict=True):
            rows -= shares @ rows
    return dataclasses.replace(model, table=table, bias=bias)


def learn_segments(tiles: Sequence[Tile], grid: CellGrid, words: WordModel | None, fit: Fit) -> SegmentModel:
    """Learn from tiles of one image each. Segments are numbered from the largest in them."""
    n_segments, texture_only, seed = (fit.settings[name] for name in ("n_segments", "texture_only", "seed"))
    pixel_range = PixelRange.learn(pixels_of(tiles)) if words is None else words.pixel_range
    planes = [Plane.of(tile, pixel_range(tile.pixels), grid.side) for tile in tiles]
    cues = Cues.learn(planes, words, np.random.default_rng([seed, 1]))
    crops = [_Crop(plane, cues, grid) for plane in planes]
    starts = np.cumsum([0, *(len(crop.rows) for crop in crops)])
    neighbours = np.hstack(
        [start + crop.neighbours(grid.span) for start, crop in zip(starts, crops, strict=False)]
    )
    if starts[-1] < n_segments or not neighbours.size:
        raise InputError(
            f"the images hold too little data for {n_segments} segments with a window of {grid.window}; "
            "lower `n_segments` or `window`"
        )
    windows, patches = np.concatenate([crop.shares([grid.span, _PATCH_CELLS]) for crop in crops], axis=1)
    colours = None if texture_only else cues.colours
    grouping = group_windows(
        cues.split(windows, 1), cues.split(patches, 1), colours, neighbours, n_segments, seed
    )
    _log.info("the segments differ most clearly in %s", grouping.cues)
    if texture_only:
        cues.split(patches, 1).colour[:] = 0

    blank = np.zeros((sum(cues.sizes), n_segments), np.float32)
    labels = grouping.labels
    model = _taught(
        SegmentModel(fit, pixel_range, cues, grid, blank, blank[0], grouping.cues), patches, labels
    )
    for _ in range(_REFITS):
        refined = np.concatenate([crop.labels(model) for crop in crops])
        if len(np.unique(refined)) < len(np.unique(labels)):
            break
        labels, model = refined, _taught(model, patches, refined)
    order = np.argsort(-np.bincount(labels, minlength=n_segments), kind="stable")
    return dataclasses.replace(
        model, table=np.ascontiguousarray(model.table[:, order]), bias=model.bias[order]
    )
