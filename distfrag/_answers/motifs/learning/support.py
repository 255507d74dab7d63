"""Outlines: which of the pixels that members agree on are a motif's own."""

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.shape import box_of
from distfrag._answers.motifs.units import Units

LEAST_AREA = 12
EIGHT = np.ones((3, 3), bool)
_BARE, _FAINT = (
    0.135,
    0.06,
)  # Of a figure's greatest relief: the most on bare ground, and the least on its rim.
_JOINING = np.array([[0, 1], [1, 1], [1, 1], [0, 1]], bool)  # It closes a gap of 1 across, or of 3 down.
_RIM = 2  # The most pixels by which a ragged figure reaches past its body.
_WITNESSES = 6  # Members, without which no piece is joined.
_STEADY_SHARE, _STEADY_ERROR = 0.85, 0.3  # So many members show a piece, within this share of its energy.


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


def body_of(relief: np.ndarray, focus: np.ndarray, units: Units) -> np.ndarray:
    """Return the connected pixels in focus that stand well out from the ground."""
    peak = relief[focus > 0].max(initial=0)
    return part_on(relief > max(units.bond * peak, 2 * units.noise), focus * relief, EIGHT)


def _with_its_pieces(body: np.ndarray, relief: np.ndarray, errors: np.ndarray, units: Units) -> np.ndarray:
    """Add the pieces that lie by a body in nearly all members, as the dot of an "i" does."""
    pieces, count = ndimage.label((relief > units.bond * relief[body].max()) & ~body, EIGHT)
    rims = ndimage.maximum_filter(pieces, 3).ravel()
    energies, *misfits = (np.bincount(rims, each.ravel(), count + 1) for each in (relief**2, *errors))
    is_steady = (np.array(misfits) <= _STEADY_ERROR * energies).mean(axis=0) >= _STEADY_SHARE
    steady = (pieces > 0) & is_steady[pieces]
    reach = ndimage.binary_dilation(steady | body, _JOINING)
    joined = part_on(reach, body, EIGHT)
    # Pieces that go on to the edge of the windows are a pattern of figures, not one.
    is_endless = joined.sum() > joined[1:-1, 1:-1].sum()
    return part_on(steady | body, body, EIGHT) if is_endless else body | (joined & steady)


def figure_part(
    relief: np.ndarray, agreed: np.ndarray, errors: np.ndarray | None, focus: np.ndarray, units: Units
) -> np.ndarray:
    """Return the figure in focus with its faint rim and what it encloses, without its neighbours.

    `errors` are the members' squared errors at each pixel, unless it is a seed, whose members were chosen
    for having the same neighbours.
    """
    # Figures touch, so one that has been searched for reaches past its focus only by steady pieces.
    own = body_of(relief * agreed * (errors is None or ndimage.binary_dilation(focus, EIGHT)), focus, units)
    if not own.any():
        return own
    if errors is not None and len(errors) >= _WITNESSES:
        own = _with_its_pieces(own, relief, errors, units)
    peak = relief[own].max()
    others = (relief > units.bond * peak) & ~ndimage.binary_dilation(own, EIGHT)
    nearest = ndimage.distance_transform_edt(~(own | others), return_distances=False, return_indices=True)
    faint = agreed & own[*nearest] & (relief > max(_FAINT * peak, units.noise))
    # Further from a ragged figure, what is faint is the mean of its neighbours.
    support = ndimage.binary_dilation(own, EIGHT, _RIM if units.is_coarse else 0, faint | own)
    if ndimage.label(support, EIGHT)[1] > 1:  # The ground between its pieces connects them.
        box = box_of(support)
        support[box] |= ndimage.binary_dilation(own, _JOINING)[box]
    return _without_holes(support, np.inf)


def with_ground(support: np.ndarray, relief: np.ndarray, agreed: np.ndarray, width: int) -> np.ndarray:
    """Add to a figure the bare ground within `width` pixels of it."""
    is_bare = agreed & (relief < _BARE * relief[support].max(initial=0))
    return np.asarray(support | (ndimage.binary_dilation(support, EIGHT, width) & is_bare))
