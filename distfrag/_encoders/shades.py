"""Pixels of any type and scale as small whole numbers, *shades*, which is all that the methods see."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from distfrag._encoders.parts import Stored
from distfrag._runtime.errors import InputError

LARGEST_SHADE = 16383
# A power of two, so that no 8-bit value lies halfway between two shades: 16-bit and float copies
# of an 8-bit image then get the very same shades.
SPAN = 4096
_TAIL = 0.002
_MOST_VALUES = 1 << 21  # Of a sample, to judge a range or a covariance by.
_MIX_UNITS = 1 << 14


class NothingToLearnError(InputError):
    """The images are constant, or hold too little data."""


def thinned(rows: np.ndarray, most_values: int = _MOST_VALUES) -> np.ndarray:
    """Return evenly spaced rows, few enough to work on in float64."""
    return rows[:: -(-rows.size // most_values) | 1]


def as_shades(values: np.ndarray) -> np.ndarray:
    """Round and clip floats, which are overwritten."""
    return np.clip(np.rint(values, out=values), -LARGEST_SHADE, LARGEST_SHADE, out=values).astype(np.int16)


@dataclass(frozen=True, eq=False)
class PixelRange:
    """Each channel's usual values, which are spread over `SPAN` shades around 0."""

    low: Annotated[np.ndarray, Stored("low")]
    high: Annotated[np.ndarray, Stored("high")]

    @classmethod
    def learn(cls, pixels: np.ndarray) -> Self:
        """Take the range of pixels (n, channel) less its tails, or all of it where nothing else varies."""
        low, high = np.quantile(thinned(pixels).astype(float), [_TAIL, 1 - _TAIL], axis=0, method="nearest")
        varies = low < high
        low, high = np.where(varies, low, pixels.min(axis=0)), np.where(varies, high, pixels.max(axis=0))
        if not (low < high).any():
            raise NothingToLearnError(
                f"all {len(pixels):,} sampled pixels have the same value, so there is nothing to learn; "
                "give images that are not constant"
            )
        return cls(low, high)

    @property
    def middles(self) -> np.ndarray:
        return self.low / 2 + self.high / 2

    @property
    def inverse_spans(self) -> np.ndarray:
        return self.gains / SPAN

    @property
    def gains(self) -> np.ndarray:
        """Shades to a unit of each channel. A constant channel is left out."""
        spans = self.high - self.low
        return np.divide(SPAN, spans, out=np.zeros_like(spans), where=spans > 0)

    @property
    def peak(self) -> float:
        return float(np.abs([self.low, self.high]).max())

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # Whole lines at a time: NumPy is slow along an axis of three channels.
        lines, width = pixels.reshape(-1, pixels.shape[-2] * pixels.shape[-1]), pixels.shape[-2]
        values = lines - np.tile(self.middles, width)
        values *= np.tile(self.gains, width)
        return as_shades(values).reshape(pixels.shape)


@dataclass(frozen=True, eq=False)
class Mixer:
    """Combines channels. The weights (channel, output) are whole numbers, so any BLAS gives one result."""

    weights: Annotated[np.ndarray, Stored("weights")]

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        return cls(np.rint(matrix * _MIX_UNITS))

    @classmethod
    def principal(cls, rows: np.ndarray, most: int, share: float = 1.0) -> Self:
        """Keep up to `most` principal components of rows (n, channel): enough for `share` of the variance."""
        variances, axes = principal_axes(rows)
        needed = 1 + np.count_nonzero(np.cumsum(variances) < share * variances.sum())
        axes = axes[:, : min(most, needed)]
        return cls.of(axes / np.abs(axes).sum(axis=0).max())

    @classmethod
    def at_most(cls, rows: np.ndarray, most: int) -> Self:
        """Keep the channels of rows (n, channel) as they are if they are few, else their main components."""
        return cls.of(np.eye(rows.shape[1])) if rows.shape[1] <= most else cls.principal(rows, most)

    def __call__(self, shades: np.ndarray) -> np.ndarray:
        if np.array_equal(self.weights, _MIX_UNITS * np.eye(len(self.weights))):
            return shades
        mixed = shades.reshape(-1, shades.shape[-1]).astype(float) @ (self.weights / _MIX_UNITS)
        return as_shades(mixed).reshape(*shades.shape[:-1], -1)


def principal_axes(rows: np.ndarray, most_values: int = _MOST_VALUES) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances of rows (n, d), the largest first, and their axes as columns."""
    rows = thinned(rows, most_values).astype(float)
    rows -= rows.mean(axis=0)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return np.maximum(variances[::-1], 0), (axes * signs)[:, ::-1]
