"""Anchors: the extrema of differences of blurs at three scales, each with a descriptor.

Nothing is decimated, so anchors move exactly as the picture does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distfrag._answers.motifs.kernels.anchors import (
    DESCRIPTOR,
    GRID,
    LANES,
    blur,
    describe,
    find_extrema,
)
from distfrag._answers.motifs.kernels.places import Picture
from distfrag._answers.motifs.units import Units
from distfrag._runtime.kernels.buffers import aligned_empty

N_SCALES = 3
RESPONSE_NOISE = (0.2, 0.075, 0.036)  # What white noise of 1 leaves in each scale's response.
BLURRED_NOISE = (0.273, 0.123, 0.06)  # And in the plane that its descriptors sample.
CENTRE = 4  # The first samples of a descriptor, which surround its anchor.
_NOISE_MULTIPLE = 4


@dataclass(frozen=True)
class Anchors:
    """Points of any scales. `response` is positive at bright ones."""

    scale: np.ndarray
    y: np.ndarray
    x: np.ndarray
    response: np.ndarray
    descriptors: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, chosen: np.ndarray) -> "Anchors":
        return Anchors(*(each[chosen] for each in vars(self).values()))

    def moved(self, down: int, across: int) -> "Anchors":
        return replace(self, y=self.y + down, x=self.x + across)

    @property
    def kinds(self) -> np.ndarray:
        """Twice the scale, and 1 more if bright."""
        return 2 * self.scale + (self.response > 0)

    @property
    def brightness(self) -> np.ndarray:
        """The mean of the samples that surround each."""
        return np.asarray(sum(self.descriptors[:, sample] for sample in range(CENTRE)) / CENTRE)

    @property
    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """The nearest row and column of each."""
        return np.rint(self.y).astype(np.int32), np.rint(self.x).astype(np.int32)


_NONE = np.empty(0, np.float32)
_NO_ANCHORS = Anchors(np.empty(0, np.int32), _NONE, _NONE, _NONE, np.empty((0, DESCRIPTOR), np.float32))


def join_anchors(parts: Sequence[Anchors]) -> Anchors:
    if len(parts) == 1:
        return parts[0]
    return Anchors(
        *map(np.concatenate, zip(*(vars(each).values() for each in (_NO_ANCHORS, *parts)), strict=True))
    )


def spacing(scale: int) -> int:
    return 2 << scale


def reach(scale: int) -> int:
    """Return half the side of a descriptor's window."""
    return spacing(scale) * GRID // 2


def least_responses(units: Units, side: float = np.inf) -> np.ndarray:
    """Return by scale, for dark and for bright, the response that noise rarely reaches.

    It is infinite for the coarser scales whose descriptors do not fit in `side`.
    """
    noise = units.noise * math.hypot(*units.mix)
    fits = [not scale or 2 * reach(scale) < side for scale in range(N_SCALES)]
    return np.where(fits, _NOISE_MULTIPLE * noise * np.array(RESPONSE_NOISE), np.inf)[:, None].repeat(
        2, axis=1
    )


def whole_vectors(length: int) -> int:
    return -(-length // LANES) * LANES


def as_picture(pixels: np.ndarray) -> Picture:
    """Lay out (channel, y, x), with NaN for no data, as the kernels want it."""
    channels, height, width = pixels.shape
    padded = aligned_empty((channels, height, whole_vectors(width) + 2 * LANES), np.float32)
    valid = np.zeros(padded.shape[1:], np.float32)
    inside = padded[:, :, LANES : LANES + width]
    inside[:], missing = pixels, np.isnan(pixels[0])
    valid[:, LANES : LANES + width] = ~missing
    if missing.any():
        inside[:, missing] = 0
    padded[:, :, :LANES], padded[:, :, LANES + width :] = inside[:, :, :1], inside[:, :, -1:]
    return Picture(padded, valid)


def sample_grids(plane: np.ndarray, y: np.ndarray, x: np.ndarray, scale: int) -> np.ndarray:
    descriptors = np.empty((len(y), DESCRIPTOR), np.float32)
    describe(plane, y, x, spacing(scale), descriptors)
    return descriptors


def find_anchors(picture: Picture, mix: np.ndarray, least: np.ndarray) -> Anchors:
    """Return, scale by scale, the anchors that reach `least` (scale, sign). `mix` weighs the channels."""
    plane, scales = picture.pixels[0], np.flatnonzero(np.isfinite(least).any(axis=1)).tolist()
    if len(plane) < 3 or not scales:
        return _NO_ANCHORS
    if len(mix) > 1:
        plane = sum(weight * channel for weight, channel in zip(mix, picture.pixels, strict=True))
    line = aligned_empty((plane.shape[1] + 2 * LANES,), np.float32)
    fine, coarse, response = aligned_empty((3, *plane.shape), np.float32)
    found, parts = np.empty((plane.size // 2, 3), np.float32), []
    blur(plane, 1, line, fine, response)
    for scale in range(scales[-1] + 1):
        blur(fine, 2 << scale, line, coarse, response)
        if scale in scales:
            dark, bright = least[scale]
            count = find_extrema(response, picture.valid, -dark, bright, found)
            y, x, strength = found[:count].T.copy()
            parts.append(
                Anchors(
                    np.full(count, scale, np.int32), y, x - LANES, strength, sample_grids(fine, y, x, scale)
                )
            )
        fine, coarse = coarse, fine
    return join_anchors(parts)
