"""Anchors: the extrema of differences of blurs at three scales, each with a descriptor.

Nothing is decimated, so anchors move exactly as the picture does. The blurs mix a small figure with its
neighbours, so on a flat ground the centre of each small blot is an anchor too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distfrag._answers.motifs.kernels.anchors import (
    DESCRIPTOR,
    GRID,
    LANES,
    LARGEST_VALUE,
    blur,
    describe,
    find_extrema,
)
from distfrag._answers.motifs.kernels.blots import list_blots
from distfrag._answers.motifs.kernels.places import Picture
from distfrag._answers.motifs.units import SPAN, Units
from distfrag._runtime.kernels.buffers import aligned_empty

N_SCALES = 3
RESPONSE_NOISE = (0.2, 0.075, 0.036)  # What white noise of 1 leaves in each scale's response.
BLURRED_NOISE = (0.273, 0.123, 0.06)  # And in the plane that its descriptors sample.
CENTRE = 4  # The first samples of a descriptor, which surround its anchor.
_NOISE_MULTIPLE = 4
_INK = SPAN / 4  # How far a blot stands out from the ground.
LEAST_BLOT, _WIDEST_BLOT = 3, 16.0  # In pixels: its area, and its side.
STACK_PIXELS = 1 << 18


@dataclass(frozen=True)
class Anchors:
    """Points of any scales. `response` is positive at bright ones."""

    scale: np.ndarray
    image: np.ndarray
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
    def pixels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The image of each, and the nearest row and column."""
        return self.image, np.rint(self.y).astype(np.int32), np.rint(self.x).astype(np.int32)


_NONE = np.empty(0, np.float32)
_NO_ANCHORS = Anchors(
    np.empty(0, np.int32), np.empty(0, np.int32), _NONE, _NONE, _NONE, np.empty((0, DESCRIPTOR), np.float32)
)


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


def stacks_of(n_images: int, height: int, width: int) -> list[slice]:
    """Cut images of one size into the runs that are searched at once, so that small ones cost no more."""
    count = max(1, STACK_PIXELS // (height * (whole_vectors(width) + 2 * LANES)))
    return [slice(first, min(first + count, n_images)) for first in range(0, n_images, count)]


def as_picture(pixels: np.ndarray) -> Picture:
    """Lay out (image, channel, y, x), with NaN for no data, as the kernels want it."""
    width = pixels.shape[3]
    padded = aligned_empty((*pixels.shape[:3], whole_vectors(width) + 2 * LANES), np.float32)
    valid = np.zeros(padded[:, 0].shape, np.float32)
    inside = padded[..., LANES : LANES + width]
    inside[:], missing = pixels, np.isnan(pixels[:, 0])
    valid[..., LANES : LANES + width] = ~missing
    if missing.any():
        np.copyto(inside, 0, where=missing[:, None])
    padded[..., :LANES], padded[..., LANES + width :] = inside[..., :1], inside[..., -1:]
    return Picture(padded, valid)


def sample_grids(
    planes: np.ndarray, image: np.ndarray, y: np.ndarray, x: np.ndarray, scale: int
) -> np.ndarray:
    descriptors = np.empty((len(y), DESCRIPTOR), np.float32)
    describe(planes, image, y, x, spacing(scale), descriptors)
    return descriptors


def find_extreme_anchors(picture: Picture, units: Units, least: np.ndarray) -> Anchors:
    """Return, scale by scale, the anchors that reach `least` (scale, sign)."""
    planes, scales = units.mixed(picture.pixels), np.flatnonzero(np.isfinite(least).any(axis=1)).tolist()
    if planes.shape[1] < 3 or not scales:
        return _NO_ANCHORS
    line = aligned_empty((planes.shape[2] + 2 * LANES,), np.float32)
    # One allocation, so large that the allocator keeps its pages for the next picture.
    work, parts = aligned_empty((5, *planes.shape), np.float32), []
    (fine, coarse, response), found = work[:3], work[3:].reshape(-1, 4)
    blur(planes, 1, line, fine, response)
    for scale in range(scales[-1] + 1):
        blur(fine, 2 << scale, line, coarse, response)
        if scale in scales:
            dark, bright = least[scale]
            count = find_extrema(response, picture.valid, -dark, bright, found)
            image, y, x, strength = found[:count].T.copy()
            image = image.astype(np.int32)
            descriptors = sample_grids(fine, image, y, x, scale)
            parts.append(Anchors(np.full(count, scale, np.int32), image, y, x - LANES, strength, descriptors))
        fine, coarse = coarse, fine
    return join_anchors(parts)


def find_blots(
    pixels: np.ndarray, units: Units, ground: float, least_area: int, widest: float = math.inf
) -> np.ndarray:
    """Return the `BLOT`s of (image, channel, y, x)."""
    least = np.float32(max(_INK, _NOISE_MULTIPLE * units.noise))
    return list_blots(
        np.ascontiguousarray(units.mixed(pixels)), np.float32(ground), least, least_area, widest
    )


def find_blot_anchors(pixels: np.ndarray, units: Units) -> Anchors:
    """Return the centres of the small blots, as anchors of the finest scale."""
    if units.ground is None:
        return _NO_ANCHORS
    blots = find_blots(pixels, units, units.ground, LEAST_BLOT, _WIDEST_BLOT)
    descriptors = np.rint(blots["samples"] + np.float32(units.ground)).clip(-LARGEST_VALUE, LARGEST_VALUE)
    image, y, x = (blots[name].copy() for name in ("image", "y", "x"))
    # The response of an extremum on a thin stroke is about this share of its relief.
    return Anchors(np.zeros_like(image), image, y, x, blots["relief"] / 8, descriptors)


def find_anchors(pixels: np.ndarray, picture: Picture, units: Units, least: np.ndarray) -> Anchors:
    """Return both sorts of anchors of (image, channel, y, x), which `picture` lays out."""
    return join_anchors([find_extreme_anchors(picture, units, least), find_blot_anchors(pixels, units)])
