"""The units in which motifs are learned, so that 8-bit, 16-bit and float copies give the same ones."""

from dataclasses import dataclass

import numpy as np

SPAN = 512  # Of the sample's values, in these units.
LEAST_NOISE = 1.5


@dataclass(frozen=True)
class Units:
    """A value is ``origin + unit * x``. The other figures are in terms of x.

    `mix` weighs the channels into the one plane on which anchors are found.
    """

    origin: float
    unit: float
    noise: float
    variance: float
    mix: tuple[float, ...]

    @property
    def weights(self) -> np.ndarray:
        return np.array(self.mix, np.float32)

    def planes(self, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """Turn an image (y, x, channel) into float32 (channel, y, x), with NaN for no data."""
        exact = np.float32 if pixels.dtype.itemsize <= 2 else np.float64
        planes = np.subtract(np.moveaxis(pixels, 2, 0), exact(self.origin), dtype=exact, order="C")
        planes *= exact(1 / self.unit)
        if pixels.dtype.itemsize > 1:
            np.clip(planes, -1e6, 1e6, out=planes)  # So that squares stay finite.
        planes = planes.astype(np.float32, copy=False)
        if valid is not None:
            planes[:, ~valid] = np.nan
        return planes

    def values(self, planes: np.ndarray) -> np.ndarray:
        """Turn (channel, y, x) back into float64 (y, x, channel)."""
        return self.origin + self.unit * np.moveaxis(planes, 0, 2).astype(np.float64)


def as_type(values: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """Return the nearest values that a type has."""
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
    return np.asarray(np.rint(values).clip(limits.min, highest).astype(dtype))


def measure_units(squares: np.ndarray) -> Units:
    """Measure the units on windows (n, 2, 2, channel) of the sample."""
    squares = squares.astype(np.float64)
    values = squares.reshape(-1, squares.shape[3])
    low, high = np.quantile(values, [1e-4, 1 - 1e-4])
    if low == high:
        low, high = values.min(), values.max()
    unit = (high - low) / SPAN or 1.0
    values = (values - (low + high) / 2) / unit
    # The lower quartile of a difference that is blind to slopes: detail raises it less than the median.
    twists = np.abs(squares[:, 0, 0] - squares[:, 0, 1] - squares[:, 1, 0] + squares[:, 1, 1]) / (2 * unit)
    noise = max(np.sqrt(np.mean(np.square(twists[twists <= np.median(twists)]))) / 0.378, LEAST_NOISE)
    centred = values - values.mean(axis=0)
    axis = np.linalg.eigh(np.einsum("ia,ib->ab", centred, centred))[1][:, -1]
    axis *= np.sign(axis[np.abs(axis).argmax()]) / np.abs(axis).sum()
    variance = float(values.var(axis=0).mean())
    return Units(float(low + high) / 2, float(unit), float(noise), variance, tuple(axis.round(4).tolist()))
