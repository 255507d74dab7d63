"""Tiles at lower resolutions, on grids that start at their image's corner.

Each value is computed from its neighbours alone, in one order, so no seam shows where tiles meet.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import ndimage

from distfrag._data.images.collection import Tile
from distfrag._encoders.cell_kernels import enlarge_greatest
from distfrag._encoders.shades import Mixer

_PHASES = ((0, 0), (0, 1), (1, 0), (1, 1))


def whole_windows(valid: np.ndarray, size: int) -> np.ndarray:
    """Say which windows of valid (n, y, x) hold no nodata, at their top left corners."""
    for _ in range(size - 1):
        valid = valid[:, 1:] & valid[:, :-1]
    for _ in range(size - 1):
        valid = valid[:, :, 1:] & valid[:, :, :-1]
    return valid


def block_sums(values: np.ndarray, side: int, dtype: DTypeLike) -> np.ndarray:
    """Add up squares of values (n, y, x, ...), whose height and width are multiples of `side`."""
    rows = values[:, ::side].astype(dtype)
    for offset in range(1, side):
        rows += values[:, offset::side]
    sums = rows[:, :, ::side].copy()
    for offset in range(1, side):
        sums += rows[:, :, offset::side]
    return sums


def blurred(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted means along the last two axes, beyond which lie zeros. Weights are whole numbers."""
    for axis in (-1, -2):
        cells = ndimage.correlate1d(cells, weights, axis, mode="constant")
    cells /= np.float32(weights.sum() ** 2)
    return cells


def rounded_box(radius: int) -> np.ndarray:
    """Return the weights of a box whose ends slope."""
    return np.convolve(np.ones(2 * radius - 1), np.ones(3))


@dataclass(frozen=True)
class Plane:
    """Shades (n, y, x, channel), and where they are `valid` (n, y, x). They are 0 elsewhere."""

    shades: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(cls, tile: Tile, shades: np.ndarray, step: int) -> Self:
        """Pad a tile's shades with nodata, to the nearest multiples of `step` in its image."""
        extent = tile.extent
        padding = [
            (0, 0),
            (extent.top % step, -extent.bottom % step),
            (extent.left % step, -extent.right % step),
        ]
        if tile.valid is None:
            return cls(np.pad(shades, [*padding, (0, 0)]), np.pad(np.ones(extent.shape, bool), padding))
        return cls(np.pad(shades * tile.valid[..., None], [*padding, (0, 0)]), np.pad(tile.valid, padding))

    def mixed(self, mixer: Mixer) -> Self:
        return type(self)(mixer(self.shades), self.valid)

    def reduced(self, side: int) -> Self:
        """Return the mean of the valid shades in each square."""
        if side == 1:
            return self
        counts = block_sums(self.valid, side, np.float32)
        means = block_sums(self.shades, side, np.int32) / np.maximum(counts, 1)[..., None]
        return type(self)(np.rint(means, out=means).astype(np.int16), counts > 0)

    def halvings(self) -> Self:
        """Return the four ways to halve the resolution, as four times as many images. See `interleaved`.

        A pattern with an even period would look different in each, depending on where it starts.
        """
        padding = [(0, 0), (0, 1), (0, 1)]
        shades, valid = np.pad(self.shades, [*padding, (0, 0)]), np.pad(self.valid, padding)
        rows = shades[:, 1:] + shades[:, :-1]  # Two shades fit in int16.
        means = ((rows[:, :, 1:] >> 1) + (rows[:, :, :-1] >> 1)) >> 1
        valid = whole_windows(valid, 2)
        return type(self)(
            *(np.concatenate([each[:, y::2, x::2] for y, x in _PHASES]) for each in (means, valid))
        )

    def centered(self, values: np.ndarray, size: int, missing: float) -> np.ndarray:
        """Move the windows' values to their middles. `missing` stands where no window is free of nodata."""
        moved = np.full(self.valid.shape, missing, values.dtype)
        first, (rows, columns) = (size - 1) // 2, values.shape[1:]
        target = moved[:, first : first + rows, first : first + columns]
        np.copyto(target, values, where=whole_windows(self.valid, size))
        return moved


def interleaved(values: np.ndarray) -> np.ndarray:
    """Put the values (4 n, y, x) of `Plane.halvings` back at their pixels."""
    pixels = np.empty((len(values) // 4, 2 * values.shape[1], 2 * values.shape[2]), values.dtype)
    for (y, x), part in zip(_PHASES, np.split(values, 4), strict=True):
        pixels[:, y::2, x::2] = part
    return pixels


def cell_middles(tile: Tile, side: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the image at the middles of the cells of ``Plane.of(tile, _, step)``."""
    rows, columns = (
        np.arange(ends.start // step * step, -(-ends.stop // step) * step, side) + side / 2
        for ends in (tile.extent.rows, tile.extent.columns)
    )
    return rows, columns


def interpolated(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Interpolate the last two axes linearly. The value of cell i stands at i + 1/2."""
    for places in (rows, columns):
        before, rest = np.divmod(places - 0.5, 1)
        first, second = (values.take(before.astype(int) + step, axis=-2, mode="clip") for step in (0, 1))
        values = (first + rest.astype(np.float32)[:, None] * (second - first)).swapaxes(-1, -2)
    return values


def _neighbours(pixels: slice, origin: int, side: int, n_cells: int) -> tuple[np.ndarray, ...]:
    before, rest = np.divmod(2 * (np.arange(pixels.start, pixels.stop) - origin) + 1 - side, 2 * side)
    pair = np.clip([before, before + 1], 0, n_cells - 1).astype(np.uint32)
    return pair[0], pair[1], (rest / (2 * side)).astype(np.float32)


def enlarged(tile: Tile, cells: np.ndarray, side: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate cells (k, n, y, x) of ``Plane.of(tile, shades, step)`` at the pixels of the core.

    Returns each pixel's greatest value, and which of the k it is.
    """
    rows = _neighbours(tile.core.rows, tile.extent.top // step * step, side, cells.shape[2])
    columns = _neighbours(tile.core.columns, tile.extent.left // step * step, side, cells.shape[3])
    greatest, which = np.empty(tile.core.shape, np.float32), np.empty(tile.core.shape, np.int16)
    enlarge_greatest(np.ascontiguousarray(cells, np.float32), rows, columns, greatest, which)
    return greatest, which
