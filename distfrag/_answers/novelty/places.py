"""What is usual at each place of an image, which matters for parts that are always framed alike.

An edge that every normal image has at one place is then no flaw there, and a colour that is normal in
one place can be wrong in another. Where images are not aligned, every place learns about the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import ndimage

from distfrag._answers.novelty.measures import CELL
from distfrag._data.images.tiling import Region
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import interpolated

LEAST_IMAGES = 10  # With fewer, no place can be told from another.
SOUND_SHARE = 0.85  # Of the images, at least, is taken to be normal at each place.
_MOST_PLACES = 40  # Along each side.
_LEAST_RANGE, _LEAST_COLOUR_RANGE = 0.02, 0.05


class Evidence(NamedTuple):
    """Values (value, n, y, x) for the cells of a tile, whose `middles` are rows and columns of the image.

    `wide` measures are used as they are. `detail` and `lines` count by how far they pass what is usual at
    their place, and `colours` by how far they lie from it to either side.
    """

    core: Region
    middles: tuple[np.ndarray, np.ndarray]
    valid: np.ndarray
    wide: np.ndarray
    detail: np.ndarray
    lines: np.ndarray
    colours: np.ndarray

    @property
    def local(self) -> np.ndarray:
        return np.concatenate([self.detail, self.lines])

    def highs(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the greatest local measure, colour and negated colour at each place, or else NaN."""
        values = np.where(self.valid, np.concatenate([self.local, self.colours, -self.colours]), np.nan)[:, 0]
        for axis, ends in ((1, self.core.rows), (2, self.core.columns)):
            middles, count = self.middles[axis - 1], shape[axis - 1]
            inside = np.flatnonzero((middles >= ends.start) & (middles < ends.stop))
            places, starts = np.unique(
                middles[inside] * count // self.core.image_shape[axis - 1], return_index=True
            )
            lines = np.moveaxis(values, axis, 0)
            pooled = np.full((count, *lines.shape[1:]), np.nan, np.float32)
            if len(inside):
                pooled[places.astype(int)] = np.fmax.reduceat(lines[inside], starts)
            values = np.moveaxis(pooled, 0, axis)
        return values


def places_for(image_shapes: np.ndarray) -> tuple[int, int]:
    """Return how many places there are down and across. Each holds a cell of even the smallest image."""
    down, across = np.clip(image_shapes.min(axis=0) // CELL, 1, _MOST_PLACES).tolist()
    return down, across


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Along the first axis, without NaN. NumPy's `nanquantile` would loop in Python."""
    ranks = (share * (np.count_nonzero(~np.isnan(values), axis=0, keepdims=True) - 1) + 0.5).astype(int)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)[0]


@dataclass(frozen=True, eq=False)
class Places:
    """The usual range at each place: from `low` to `high`, as (value, row, column), colours last."""

    low: Annotated[np.ndarray, Stored("low")]
    high: Annotated[np.ndarray, Stored("high")]

    @classmethod
    def learn(cls, highs: Sequence[np.ndarray], typical: np.ndarray, *, by_place: bool) -> Self:
        """Learn from the `Evidence.highs` of images, and the `typical` value of each local measure."""
        stack = np.stack(highs)
        anywhere = _quantile(np.moveaxis(stack, 1, 3).reshape(-1, stack.shape[1]), SOUND_SHARE)[:, None, None]
        high = _quantile(stack, SOUND_SHARE) if by_place else anywhere
        # Parts are never framed quite alike, so each place allows what its neighbours do.
        high = ndimage.uniform_filter(
            ndimage.maximum_filter(np.where(np.isnan(high), anywhere, high), (1, 3, 3)), (1, 3, 3)
        )
        local, colours, negated = np.split(high, [len(typical), (len(high) + len(typical)) // 2])
        floor = np.broadcast_to(typical[:, None, None], local.shape)
        # A place that has always been plain is no more sensitive than the usual one.
        local = np.maximum(
            np.maximum(local, np.reshape(list(map(np.median, local)), (-1, 1, 1))), floor + _LEAST_RANGE
        )
        low = np.concatenate([floor, -negated - _LEAST_COLOUR_RANGE / 2], dtype=np.float32)
        return cls(low, np.concatenate([local, colours + _LEAST_COLOUR_RANGE / 2], dtype=np.float32))

    def measures(self, evidence: Evidence) -> np.ndarray:
        """Return (measure, n, y, x): the wide ones, those of detail, one for lines and one for colour."""
        cell = np.divide(evidence.core.image_shape, self.low.shape[1:])
        rows, columns = evidence.middles
        low, high = (
            interpolated(each, rows / cell[0], columns / cell[1])[:, None] for each in (self.low, self.high)
        )
        values = (np.concatenate([evidence.local, evidence.colours]) - low) / np.maximum(
            high - low, _LEAST_RANGE
        )
        detail, lines, colours = np.split(values, np.cumsum([len(evidence.detail), len(evidence.lines)]))
        greatest = [each.max(axis=0, keepdims=True) for each in (lines, np.abs(colours - 0.5)) if len(each)]
        return np.concatenate([evidence.wide, detail, *greatest])
