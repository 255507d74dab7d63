"""*Views*: images resized to a square, with the filters of Pillow, for any type and channels.

Resizing is linear, so the view of a large image is the sum of its tiles' shares.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Framing(NamedTuple):
    """A view shows the middle `share` of each side, or of the shorter side if it `keeps_shape`."""

    is_cubic: bool = True
    share: float = 1.0
    keeps_shape: bool = False


def _cubic(x: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -1/2, at distances that are not negative."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - x / 2) * x - 4) * x + 2, 0))


@functools.lru_cache(64)
def _weights(length: int, resized: int, side: int, is_cubic: bool) -> sparse.csc_array:
    """Return the matrix (side, length) that resizes an axis, and keeps its middle."""
    step = length / resized
    width = max(step, 1)  # The filter widens as the image shrinks, so that fine detail does not alias.
    middles = step * (round((resized - side) / 2) + np.arange(side)[:, None] + 0.5)
    reach = int(np.ceil((1 + is_cubic) * width))
    pixels = middles.astype(int) + np.arange(-reach, reach + 1)
    distances = np.abs(pixels + 0.5 - middles) / width
    weights = (
        (_cubic(distances) if is_cubic else np.maximum(1 - distances, 0)) * (pixels >= 0) * (pixels < length)
    )
    weights /= weights.sum(axis=1, keepdims=True)
    rows, _ = used = np.nonzero(weights)
    return sparse.csc_array((weights[used].astype(np.float32), (rows, pixels[used])), (side, length))


def view_share(
    pixels: np.ndarray, corner: tuple[int, int], shape: tuple[int, int], side: int, framing: Framing
) -> np.ndarray:
    """Return what pixels (n, y, x, channel), at a `corner` of images of `shape`, add to their views."""
    for axis, start, length in zip((1, 2), corner, shape, strict=True):
        scaled = int(side / framing.share) * length // (min(shape) if framing.keeps_shape else length)
        weights, count = _weights(length, scaled, side, framing.is_cubic), pixels.shape[axis]
        lines = np.ascontiguousarray(np.moveaxis(pixels, axis, 0), np.float32)
        resized = (weights if count == length else weights[:, start : start + count]) @ lines.reshape(
            count, -1
        )
        pixels = np.moveaxis(resized.reshape(side, *lines.shape[1:]), 0, axis)
    return pixels
