"""The flat ground of a picture, and the scale at which the figures on it are compared."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.searching.anchors import find_blots
from distfrag._answers.motifs.units import LEAST_NOISE, SPAN, Units

_GROUND_SHARE = 0.45
_EVEN, _UNEVEN = 0.01, 0.08  # Of the range of values: how much a ground may vary, and how much paper may.
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
_LEAST_LETTER, _WIDEST_LETTER = 12, 200  # In pixels: its area, and its side.
_LEAST_LETTERS, _ENOUGH_LETTERS = 100, 5000
_RAGGED_SHARE = 0.25  # Of the blots, that have no exact copy.
_USUAL_SIDE = 11  # Of a letter, at the scale for which the search is made.
_BOND, _LEAST_BOND, _MOST_BOND = 2.7, 0.27, 0.5
_MOST_SHRINK = 8
_THICK_STROKE, _HEAVY = 3, 0.16  # In pixels, and as a share of the side.
_TWO_TONE_BLUR, _THIN_STROKE, _SWELLING = (
    0.65,
    1.6,
    0.75,
)  # In pixels. A stroke is twice its area over its outline.
_SIDE_IN_BLURS, _MOST_BLUR, _LEAST_BLUR = (
    14,
    0.8,
    0.1,
)  # The most is in shrunk pixels, past which letters touch.


def _commonest(colours: np.ndarray, slack: float, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the colour that many of (image, channel, pixel) have, or NaN, and how far they may be off."""
    if not colours.shape[2]:
        return np.full(colours.shape[:2], np.nan, np.float32), np.zeros(len(colours))
    ordered = np.sort(colours, axis=2)  # NaN comes last.
    counts = (ordered[:, :1] == ordered[:, :1]).sum(axis=2, keepdims=True)
    spans = (_GROUND_SHARE * counts).astype(int)
    ends = np.arange(colours.shape[2]) + spans
    widths = np.take_along_axis(ordered, np.minimum(ends, counts - 1), 2) - ordered
    np.copyto(widths, np.inf, where=(ends >= counts) | (spans == 0))
    extent = np.take_along_axis(ordered, counts - 1, 2) - ordered[..., :1]
    limits = slack + share * extent.max(axis=(1, 2))
    middles = np.take_along_axis(ordered, widths.argmin(axis=2, keepdims=True) + spans // 2, 2)[..., 0]
    return np.where((widths.min(axis=2).max(axis=1) <= limits)[:, None], middles, np.nan), limits


def find_grounds(stack: np.ndarray, noise: float, *, is_print: bool) -> np.ndarray:
    """Return the colours (image, channel, 1, 1) at which much of each image is flat, or NaN."""
    unevenness = _UNEVEN if is_print else _EVEN
    height, width = (side // 3 * 3 for side in stack.shape[2:])
    cells = np.asarray(sum(stack[..., a:height:3, b:width:3] for a, b in np.ndindex(3, 3))) / 9
    grounds = _commonest(cells.reshape(*stack.shape[:2], -1), 0.8 * noise, unevenness)[0]
    # Dense figures leave few flat cells. But unlike one colour of a texture, their ground is all connected.
    pixels = stack.reshape(*stack.shape[:2], -1)
    colours, limits = _commonest(pixels[..., :: 1 if pixels.shape[2] < 10_000 else 11], 1.6 * noise, _EVEN)
    if (tried := np.isnan(grounds[:, 0]) & ~np.isnan(colours).any(axis=1)).any():
        is_bare = (
            abs(stack[tried] - colours[tried, :, None, None]).mean(axis=1) <= 2 * limits[tried, None, None]
        )
        parts = ndimage.label(is_bare, _IN_PLANE)[0]
        largest = (np.bincount(parts.ravel())[parts] * is_bare).max(axis=(1, 2))
        tried[tried] = largest >= _GROUND_SHARE * pixels.shape[2]
        grounds[tried] = colours[tried]
    return grounds[..., None, None]


def usual_ground(grounds: np.ndarray) -> np.ndarray | None:
    """Return the median of some images' grounds, if most have one."""
    flat = grounds[np.isfinite(grounds).all(axis=(1, 2, 3))]
    return np.median(flat, axis=0) if 2 * len(flat) > len(grounds) else None


def _letters(stacks: Iterable[np.ndarray], units: Units) -> tuple[np.ndarray, np.ndarray] | None:
    """Return blots, and the steps between pixels at their edges, unless few stacks look like print."""
    parts, steps, n_others = [], [], 0
    for stack in stacks:
        ground = usual_ground(find_grounds(stack, units.noise, is_print=True))
        blots = (
            None if ground is None else find_blots(stack, units, units.mixed(ground).item(), _LEAST_LETTER)
        )
        # What lies under a flat sky is mostly one blot.
        if (
            blots is None
            or 2 * blots["outline"][blots["side"] > _WIDEST_LETTER].sum() > blots["outline"].sum()
        ):
            n_others += 1
        else:
            parts.append(blots)
            across = abs(np.diff(units.mixed(stack)[:, ::4]))
            steps.append(across[across > SPAN / 8])
        if sum(map(len, parts)) > _ENOUGH_LETTERS or n_others > 2 * len(parts) + 6:
            break
    if n_others > 2 * len(parts) or sum(map(len, parts)) < _LEAST_LETTERS:
        return None
    return np.concatenate(parts), np.concatenate(steps)


def with_scale(units: Units, stacks: Iterable[np.ndarray], max_size: int | None) -> Units:
    """Return units that shrink and blur, if the stacks are mostly of thin, ragged figures, as print is."""
    if (letters := _letters(stacks, units)) is None:
        return units
    blots, steps = letters
    moments = [np.rint(blots[axis] % 1 * blots["area"]) for axis in "yx"]
    copies = np.unique(
        np.column_stack([blots["area"], blots["outline"], *moments]), axis=0, return_counts=True
    )[1]
    side, stroke = float(np.median(blots["side"])), float(np.median(2 * blots["area"] / blots["outline"]))
    if (copies == 1).sum() < _RAGGED_SHARE * len(blots) or 3 * stroke > side:
        return units
    # In black and white, a stroke is a pixel wider or narrower by chance, and thin ones break.
    is_two_tone, swell = 2 * (steps > 0.9 * SPAN).sum() > len(steps), 0
    if is_two_tone:  # Light strokes gain a pixel. Heavy ones lose one, so that their letters part.
        gain = (stroke < _THIN_STROKE) - (stroke > max(_THICK_STROKE, _HEAVY * side))
        side, stroke, swell = (
            side + gain,
            stroke + _SWELLING * gain,
            gain * int(np.sign(np.median(blots["relief"]))),
        )
    shrink = max(
        1,
        round(min(side / _USUAL_SIDE, 1.2 * stroke, (max_size or math.inf) / _USUAL_SIDE - 1, _MOST_SHRINK)),
    )
    # A blur of b pixels leaves an edge steps of about 0.5 / b of its height.
    present = 0.5 * SPAN / np.quantile(steps, 0.95) if len(steps) else math.inf
    wanted = min(side / _SIDE_IN_BLURS, max(1, _MOST_BLUR * shrink))
    least = _TWO_TONE_BLUR if is_two_tone else _LEAST_BLUR
    blur = math.sqrt(max(wanted**2 - present**2, least**2))
    # Bold letters all but touch, and light ones have hairlines that all but vanish.
    boldness = stroke / side * float(np.median(abs(blots["relief"]))) / SPAN
    bond = min(max(_BOND * boldness, _LEAST_BOND), _MOST_BOND)
    noise = max(units.noise / shrink, LEAST_NOISE)
    return replace(units, shrink=shrink, blur=blur, bond=bond, swell=swell, noise=noise)
