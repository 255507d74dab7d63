"""What is measured of each image, and the flaws that this shows beside the rest of its collection."""

import numpy as np

from distfrag._answers.alignment.planes import blurred
from distfrag._runtime.kernels.jit import kernel

MEASURES = np.dtype(
    [
        (name, "<f4")
        for name in (
            "height",  # Of the thumbnail. It is 0 for an image that could not be read.
            "width",
            "pixels",  # Of the image itself.
            "is_grey",
            "jpeg_step",  # To which its slowest waves were rounded, in grey values of 255; or 0.
            "darkest",  # These two are after a slight blur, as shares of white.
            "brightest",
            "white",  # The share of pixels that are white.
            "black",
            "sharpness",
        )
    ]
)
PROBLEMS = ("", "copy", "leak", "blank", "blurred", "dark", "bright", "unreadable")
NONE, COPY, LEAK, BLANK, BLURRED, DARK, BRIGHT, UNREADABLE = range(len(PROBLEMS))

_SPREADS = 4  # A flawed image lies so many robust deviations from the median, and also below a share of it:
_BLANK_SHARE, _TONE_SHARE, _SHARP_SHARE = 0.04, 0.3, 0.65
_SOFT = 0.65  # A sharp photograph has about 1.1. Dense print has far more, and so makes a picture seem soft.
_BURNT, _SELDOM_BURNT = 0.55, 0.15
_DEEP = 0.3  # A thing on a white ground has darker shadows, and a burnt-out photograph seldom has.
_PAPER, _PRINT, _INK = 0.4, 1.5, 0.93  # A page among photographs is pale too, but sharper.


@kernel
def measure(thumbnail: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return the last five `MEASURES`, with tones in the thumbnail's own grey values.

    Sharpness is the finest detail over coarser detail. Fourth powers let the sharpest part decide, so that a
    soft background does not count.
    """
    plane = thumbnail.astype(np.float32)
    soft = blurred(plane, 1.0, 1.0)
    softer, sums = blurred(soft, 2.0, 2.0), np.zeros((4, plane.shape[1]), np.float32)
    low, high = soft[0].copy(), soft[0].copy()
    for y in range(len(plane)):
        for x in range(plane.shape[1]):
            fine, coarse = plane[y, x] - soft[y, x], soft[y, x] - softer[y, x]
            sums[0, x] += np.float32(plane[y, x] >= 250)
            sums[1, x] += np.float32(plane[y, x] <= 3)
            sums[2, x] += (fine * fine) * (fine * fine)
            sums[3, x] += (coarse * coarse) * (coarse * coarse)
        for x in range(plane.shape[1]):
            low[x], high[x] = min(low[x], soft[y, x]), max(high[x], soft[y, x])
    sharpness = np.sqrt(np.sqrt((sums[2].sum() + 1e-6) / (sums[3].sum() + 1e-6)))
    return low.min(), high.max(), sums[0].sum() / plane.size, sums[1].sum() / plane.size, sharpness


def _is_low(values: np.ndarray, norm: np.ndarray, share: float) -> np.ndarray:
    if not len(norm := norm[norm > 0]):
        return np.zeros(len(values), bool)
    middle = np.median(norm)
    spread = np.median(np.maximum(norm / middle, middle / norm)) ** 1.48
    return np.asarray(values < middle * min(share, spread**-_SPREADS))


def find_flaws(measures: np.ndarray, norm: np.ndarray) -> np.ndarray:
    """Return each image's problem, of those that need no other image. `norm` measures the collection."""
    norm = norm[norm["height"] > 0]
    ranges, norm_ranges = (each["brightest"] - each["darkest"] for each in (measures, norm))
    least = _BLANK_SHARE * np.quantile(norm_ranges, 0.9) if len(norm) else 0
    norm = norm[norm_ranges > least]
    is_bright = _is_low(1 - measures["darkest"], 1 - norm["darkest"], _TONE_SHARE) & (
        measures["brightest"] <= 1.001
    )
    if len(norm) and np.quantile(norm["white"], 0.9) < _SELDOM_BURNT:  # Not pages, nor goods on white.
        is_bright |= (measures["white"] > _BURNT) & (measures["darkest"] > _DEEP)
    is_bright &= ~(
        (measures["white"] > _PAPER) & (measures["sharpness"] > _PRINT) & (measures["darkest"] < _INK)
    )
    flaws = {
        UNREADABLE: measures["height"] == 0,
        BLANK: ranges <= np.maximum(least, 1e-6 * np.abs(measures["brightest"])),
        DARK: _is_low(measures["brightest"], norm["brightest"], _TONE_SHARE) & (measures["darkest"] >= 0),
        BRIGHT: is_bright,
        BLURRED: _is_low(measures["sharpness"], norm["sharpness"], _SHARP_SHARE)
        & (measures["sharpness"] < _SOFT),
    }
    return np.select(list(flaws.values()), list(flaws), NONE).astype(np.uint8)


def damage(measures: np.ndarray) -> np.ndarray:
    """Weigh compression, clipping, blur and lost colour, to choose among copies of one size."""
    clipped = measures["white"] + measures["black"] + 0.002
    softness = 1 / np.maximum(measures["sharpness"], 1e-3)
    return np.asarray(
        (measures["jpeg_step"] + 2) * np.sqrt(np.sqrt(clipped)) * softness * (1 + measures["is_grey"])
    )


def noise(measures: np.ndarray) -> np.ndarray:
    """Return the variance that JPEG has added to each thumbnail, roughly."""
    shrinking = measures["height"] * measures["width"] / np.maximum(measures["pixels"], 1)
    return np.asarray(measures["jpeg_step"] ** 2 / 20 * shrinking)
