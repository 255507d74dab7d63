"""The units in which motifs are learned, so that 8-bit, 16-bit and float copies give the same ones."""

import functools
from dataclasses import dataclass

import numpy as np

from distfrag._answers.motifs.kernels.scale import coarsen
from distfrag._runtime.errors import InputError

SPAN = 512  # Of the sample's values, in these units.
LEAST_NOISE = 1.5
_GIVE = 0.25
_LARGEST_VALUE = 1e145


@functools.lru_cache
def _taps(shrink: int, blur: float) -> np.ndarray:
    """Return the filter of a Gaussian blur and then a mean of `shrink` pixels."""
    radius = int(3 * blur + 0.5)
    bell = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / (blur or 1)))
    return np.convolve(bell / bell.sum(), np.full(shrink, 1 / shrink)).astype(np.float32)


@dataclass(frozen=True)
class Units:
    """A value is ``origin + unit * x``. The other figures are in terms of x.

    `mix` weighs the channels into the one plane on which anchors are found, and `ground` is the usual
    flat ground in that plane, if there is one. Ragged figures are compared at a coarser scale: after
    a Gaussian `blur`, each square of `shrink` pixels a side becomes one. `noise` is of that scale.
    `bond` is the share of its greatest relief at which the pixels of a figure hold together. Before the
    blur, what is dark is made a pixel wider if `swell` is -1, and what is bright if it is 1.
    """

    origin: float
    unit: float
    noise: float
    variance: float
    mix: tuple[float, ...]
    ground: float | None = None
    shrink: int = 1
    blur: float = 0
    bond: float = 0.27
    swell: int = 0

    @property
    def is_coarse(self) -> bool:
        return self.shrink > 1 or self.blur > 0

    @property
    def give(self) -> float:
        """The share by which a figure's relief may vary. After a blur, a thicker stroke is a stronger one."""
        return _GIVE * self.is_coarse

    def mixed(self, planes: np.ndarray) -> np.ndarray:
        """Turn (..., channel, y, x) into (..., y, x)."""
        if self.mix == (1,):
            return planes[..., 0, :, :]
        channels = np.moveaxis(planes, -3, 0)
        return np.asarray(
            sum(np.float32(weight) * each for weight, each in zip(self.mix, channels, strict=True))
        )

    def planes(self, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """Turn (image, y, x, channel) into float32 (image, channel, y, x), with NaN for no data."""
        exact = np.float32 if pixels.dtype.itemsize <= 2 else np.float64
        planes = np.subtract(pixels.transpose(0, 3, 1, 2), exact(self.origin), dtype=exact, order="C")
        planes *= exact(1 / self.unit)
        if pixels.dtype.itemsize > 1:
            np.clip(planes, -1e6, 1e6, out=planes)  # So that squares stay finite.
        planes = planes.astype(np.float32, copy=False)
        if valid is not None:
            np.copyto(planes, np.nan, where=~valid[:, None])
        return planes

    def coarsened(self, planes: np.ndarray, top: int = 0, left: int = 0) -> np.ndarray:
        """Blur and shrink planes whose corner is this pixel of their image, on that image's grid."""
        if not self.is_coarse:
            return planes
        step, taps = self.shrink, _taps(self.shrink, self.blur)
        radius = (len(taps) - step) // 2
        top, left, (height, width) = top % step, left % step, planes.shape[2:]
        coarse = np.empty(
            (*planes.shape[:2], -(-(top + height) // step), -(-(left + width) // step)), np.float32
        )
        fine = np.ascontiguousarray(planes).reshape(-1, height, width)
        coarsen(
            fine, taps, step, -top - radius, -left - radius, self.swell, coarse.reshape(-1, *coarse.shape[2:])
        )
        return coarse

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
    if max(-low, high) > _LARGEST_VALUE:
        raise InputError(
            f"the values reach {max(-low, high):.3g}, whose square no float holds; scale them down"
        )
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
