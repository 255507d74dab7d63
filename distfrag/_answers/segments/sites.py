"""The *sites* of a sampled tile: the cells around which its cues are counted, to learn from."""

from collections.abc import Sequence

import numpy as np

from distfrag._answers.segments.model import CellGrid, Scene, SegmentModel

PATCH_CELLS = 3  # The side of the small patches that segments are told from.
DENSE_SITES = 35_000  # The most cells of a sample that may all be sites. Each takes several kB.


def site_stride(grid: CellGrid, n_pixels: int) -> int:
    """Return how many cells apart the sites of a sample lie: about a quarter of a window."""
    return max(grid.span // 4, 1 if n_pixels <= DENSE_SITES * grid.side**2 else 2)


class Sites:
    """The cells of a sparse lattice that have data or, if `marks` (row, column, label) are given, theirs."""

    def __init__(
        self, scene: Scene, model: SegmentModel, stride: int, marks: np.ndarray | None = None
    ) -> None:
        self.scene, self._sizes, self._stride = scene, model.cues.sizes, stride
        self._lattice = scene.coverage[0, :: self._stride, :: self._stride] >= 0.5
        self.rows, self.columns = (self._stride * each for each in np.nonzero(self._lattice))
        if marks is not None:
            corner = [each[0] - model.grid.side / 2 for each in scene.middles]
            cells = np.unique(
                np.column_stack([(marks[:, :2] - corner) // model.grid.side, marks[:, 2]]).astype(int), axis=0
            )
            self.rows, self.columns, self.marked = cells[scene.coverage[0, cells[:, 0], cells[:, 1]] > 0].T

    def __len__(self) -> int:
        return len(self.rows)

    def neighbours(self, span: int) -> np.ndarray:
        """Return pairs (2, m) of the lattice's sites that are `span` cells apart, or as far as it allows."""
        numbers = np.where(self._lattice, np.cumsum(self._lattice).reshape(self._lattice.shape) - 1, -1)
        lag = max(1, min(span // self._stride, max(numbers.shape) // 2))
        down, across = [numbers[:-lag], numbers[lag:]], [numbers[:, :-lag], numbers[:, lag:]]
        pairs = np.concatenate([np.reshape(down, (2, -1)), np.reshape(across, (2, -1))], axis=1)
        return pairs[:, (pairs >= 0).all(axis=0)]

    def shares(self, spans: Sequence[int]) -> np.ndarray:
        """Return each cue's histogram in squares of `spans` cells around the sites: (span, site, bin)."""
        (height, width), parts = self.scene.coverage.shape[1:], []
        for (bins,), size in zip(self.scene.bins, self._sizes, strict=True):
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

    def vectors(self) -> np.ndarray:
        """Return the encoder's vectors at the sites, which have no columns if there is none."""
        vectors = self.scene.vectors
        if vectors is None:
            return np.empty((len(self), 0), np.float32)
        return vectors.interpolated(np.moveaxis(vectors.vectors[0], 2, 0), *self.scene.middles)[
            :, self.rows, self.columns
        ].T

    def log_odds(self, model: SegmentModel) -> np.ndarray:
        return model.log_odds(self.scene)[:, 0, self.rows, self.columns]
