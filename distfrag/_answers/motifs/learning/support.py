"""Outlines: which of the pixels that members agree on are a motif's own."""

import numpy as np
from scipy import ndimage

LEAST_AREA = 12
EIGHT = np.ones((3, 3), bool)
_STRONG, _FAINT = 0.27, 0.06  # Of a figure's contrast with its ground: what holds it together, and its rim.


def part_on(mask: np.ndarray, weights: np.ndarray, structure: np.ndarray | None = None) -> np.ndarray:
    """Return the connected part of a mask that has the most weight."""
    parts, count = ndimage.label(mask, structure)
    totals = np.bincount(parts.ravel(), weights.ravel(), count + 1)[1:]
    return np.asarray(parts == 1 + totals.argmax()) if totals.any() else np.zeros_like(mask)


def _without_holes(mask: np.ndarray, largest: float) -> np.ndarray:
    parts = ndimage.label(~np.pad(mask, 1))[0]
    is_hole = np.bincount(parts.ravel()) <= largest
    is_hole[parts[0, 0]] = False
    return np.asarray(mask | is_hole[parts[1:-1, 1:-1]])


def within(mask: np.ndarray, weights: np.ndarray, side: int) -> np.ndarray:
    """Cut a mask down to the square of `side` that holds the most weight."""
    for axis in (0, 1):
        if mask.shape[axis] > side:
            totals = np.convolve((mask * weights).sum(axis=1 - axis), np.ones(side), "valid")
            lines = np.arange(mask.shape[axis]) - totals.argmax()
            mask = mask & np.expand_dims((lines >= 0) & (lines < side), 1 - axis)
    return mask


def solid_part(agreed: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Return the agreed part at the core, without the threads and holes that chance makes."""
    support = part_on(ndimage.binary_opening(_without_holes(agreed, 4), EIGHT), core)
    return _without_holes(support | (agreed & ndimage.binary_dilation(support)), support.sum() / 50)


def relief_of(content: np.ndarray, ground: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(content - ground).mean(axis=0)))


def body_of(relief: np.ndarray, focus: np.ndarray, noise: float) -> np.ndarray:
    """Return the connected pixels in focus that stand well out from the ground."""
    peak = relief[focus > 0].max(initial=0)
    return part_on(relief > max(_STRONG * peak, 2 * noise), focus * relief, EIGHT)


def figure_part(relief: np.ndarray, agreed: np.ndarray, focus: np.ndarray, noise: float) -> np.ndarray:
    """Return the figure in focus with its faint rim and what it encloses, without its neighbours."""
    own = body_of(relief * agreed, focus, noise)
    if not own.any():
        return own
    peak = relief[own].max()
    others = (relief > _STRONG * peak) & ~ndimage.binary_dilation(own, EIGHT)
    nearest = ndimage.distance_transform_edt(~(own | others), return_distances=False, return_indices=True)
    faint = agreed & own[*nearest] & (relief > max(_FAINT * peak, noise))
    return _without_holes(part_on(faint | own, own, EIGHT), np.inf)


def with_ground(support: np.ndarray, relief: np.ndarray, agreed: np.ndarray) -> np.ndarray:
    """Add to a figure the bare ground within two pixels of it."""
    is_bare = agreed & (relief < _STRONG / 2 * relief[support].max(initial=0))
    return np.asarray(support | (ndimage.binary_dilation(support, EIGHT, 2) & is_bare))
