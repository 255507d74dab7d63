"""A fitted segmenter: each bin is evidence for each segment, and neighbouring cells settle on one."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from distfrag._answers.segments.cues import WORD_SIZE, ByCue, Cues
from distfrag._data.images.tiles import Tile
from distfrag._encoders.model import PixelModel
from distfrag._encoders.parts import Stored
from distfrag._encoders.words.kernels.cells import add_table_rows
from distfrag._encoders.words.planes import Plane, block_sums, blurred, enlarged, rounded_box

_ROUNDS = 5
_PULL = 10  # In log odds: of neighbours that all agree, and the most that a cell's own evidence counts.
_LEAST_SAY = np.float32(0.1)  # Of a cell without words.
_FIRST_CERTAINTY = 4  # A window's mean evidence is surer than the small patch's that the table is for.


@dataclass(frozen=True)
class CellGrid:
    """The lengths that follow from `window`. Evidence is gathered in square cells, about 8 to a window."""

    window: Annotated[int, Stored("window")]

    @property
    def side(self) -> int:
        """Of a cell, in pixels. It is even, for the cues at half the resolution."""
        return 2 * max(1, round(self.window / 16))

    @property
    def span(self) -> int:
        """Of a window, in cells."""
        return round(self.window / self.side)

    @property
    def reach(self) -> int:
        """How many cells away a neighbour may be."""
        return round(3 * self.span / 8)

    def halo(self, word_size: int) -> int:
        cells = self.span // 2 + _ROUNDS * self.reach + 2
        return cells * self.side + max(word_size // 2, WORD_SIZE + 1)

    def coverage(self, plane: Plane) -> np.ndarray:
        """Return the share of each cell (n, y, x) that has data."""
        return block_sums(plane.valid, self.side, np.float32) / np.float32(self.side**2)


def _shares(log_odds: np.ndarray) -> np.ndarray:
    """A softmax over the first axis, with (1 + x/8)^8 for exp(x), whose bits depend on the processor."""
    odds = np.maximum((log_odds - log_odds.max(axis=0)) * np.float32(1 / 8) + 1, 0)
    for _ in range(3):
        odds *= odds
    odds /= sum(odds)
    return odds


@dataclass(frozen=True, eq=False)
class SegmentModel(PixelModel):
    """`table` (bin, segment) and `bias` (segment,) give log odds from the mean bins of a small patch."""

    cues: Annotated[Cues, Stored("cues")]
    grid: Annotated[CellGrid, Stored("grid")]
    table: Annotated[np.ndarray, Stored("table")]
    bias: Annotated[np.ndarray, Stored("bias")]
    told_by: Annotated[str, Stored("told_by")]  # The cues that the segments were found by, in words.

    @property
    def halo(self) -> int:
        return self.grid.halo(self.cues.fine.size)

    def _evidence(self, bins: ByCue, coverage: np.ndarray) -> np.ndarray:
        cells = coverage[..., None] * self.bias
        for cue_bins, rows in zip(bins, self.cues.split(self.table, 0), strict=True):
            add_table_rows(cue_bins, rows / np.float32(cue_bins.size // coverage.size), cells)
        # At a border there is colour but no word, and one cue alone misleads: let the neighbours decide.
        with_words = block_sums(bins.contrast >= 0, self.grid.side, np.float32) / np.float32(
            self.grid.side**2
        )
        return np.multiply(np.moveaxis(cells, 3, 0), np.maximum(with_words, _LEAST_SAY), order="C")

    def log_odds(self, bins: ByCue, coverage: np.ndarray) -> np.ndarray:
        """Return (segment, n, y, x) for the cells, after mean-field rounds of a Potts model."""
        evidence = self._evidence(bins, coverage)
        log_odds = _FIRST_CERTAINTY * blurred(evidence, rounded_box(self.grid.span // 2))
        own = np.maximum(evidence - evidence.max(axis=0), -_PULL)
        own = (own + blurred(own, np.ones(3))) / 2
        for _ in range(_ROUNDS):
            log_odds = own + _PULL * blurred(_shares(log_odds) * coverage, rounded_box(self.grid.reach))
        return log_odds

    def labels(self, tile: Tile) -> np.ndarray:
        side = self.grid.side
        plane = Plane.of(tile, self.pixel_range(tile.pixels), side)
        return enlarged(tile, self.log_odds(self.cues.bins(plane), self.grid.coverage(plane)), side, side)[1]

    def results(self, tile: Tile) -> dict[str, np.ndarray]:
        """Return the core's labels, and each image's pixels in each segment."""
        labels, k = self.labels(tile), len(self.bias)
        counted = labels if tile.valid is None else np.where(tile.crop(tile.valid), labels, k)
        areas = [np.bincount(image.ravel(), minlength=k + 1)[:k] for image in counted]
        return {"labels": labels, "area": np.array(areas)}
