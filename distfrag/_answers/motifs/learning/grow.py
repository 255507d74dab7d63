"""Growing a motif from windows round its members: its content, its support and what it saves."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.kernels.members import innovation
from distfrag._answers.motifs.learning.support import (
    EIGHT,
    LEAST_AREA,
    body_of,
    figure_part,
    part_on,
    relief_of,
    solid_part,
    with_ground,
    within,
)
from distfrag._answers.motifs.searching.anchors import LEAST_BLOT
from distfrag._answers.motifs.searching.keys import Keys, choose_keys
from distfrag._answers.motifs.shape import MARGIN, Shape, box_of, slopes, softened
from distfrag._answers.motifs.units import LEAST_NOISE, Units

_AGREEING_SHARE = 0.7
_FIGURE_SLACK, _TWIN_SLACK = 0.33, 0.45  # Of a figure's contrast: from the median, and from another member.
_MEASURED_MEMBERS = 16
_MANY_MEMBERS = 16


class Members(NamedTuple):
    """Windows (member, channel, y, x) with NaN for no data, and the pixels that are known to recur.

    Of several figures, the one with the most `focus` is grown.
    """

    windows: np.ndarray
    core: np.ndarray
    focus: np.ndarray
    ground: np.ndarray | None
    is_seed: bool


class Grown(NamedTuple):
    """A shape whose canvas starts at this row and column of the windows, and the members that it kept."""

    shape: Shape
    keys: Keys
    members: np.ndarray
    top: int
    left: int


def _median(windows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.moveaxis(windows, 0, -1).copy(), axis=-1)
    low, high = (
        np.take_along_axis(ordered, each[None, ..., None], -1) for each in ((counts - 1) // 2, counts // 2)
    )
    return np.asarray(low + high)[..., 0] / 2


def _filled(content: np.ndarray) -> np.ndarray:
    """Give the pixels that no member shows the value of the nearest one."""
    missing = np.isnan(content[0])
    if not missing.any():
        return content
    return content[:, *ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)]


def _in_phase(windows: np.ndarray, content: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Undo each member's shift of under a pixel, to first order."""
    both = np.stack(slopes(content))
    basis = both[:, :, core].reshape(2, -1)
    gaps = np.nan_to_num((windows[:, :, core] - content[:, core]).reshape(len(windows), -1))
    gaps[np.square(gaps) > 4 * np.square(basis).sum(axis=0) + 9 * np.median(np.square(gaps))] = 0
    moments = np.einsum("ap,bp->ab", basis, basis).astype(np.float64) + np.eye(2)
    shifts = np.einsum("ab,bp,mp->ma", np.linalg.inv(moments).astype(np.float32), basis, gaps)
    shifts = np.clip(shifts, -0.6, 0.6)[:, :, None, None, None]
    return np.asarray(windows - shifts[:, 0] * both[0] - shifts[:, 1] * both[1])


def _evened(windows: np.ndarray, content: np.ndarray, members: Members, give: float) -> np.ndarray:
    """Bring each member of a figure to the content's boldness."""
    if members.ground is None or not give:
        return windows
    relief, reliefs = (content - members.ground)[:, members.core], windows - members.ground
    own = reliefs[:, :, members.core]
    boldness = np.nansum(own * relief, axis=(1, 2)) / (((own == own) * relief**2).sum(axis=(1, 2)) + 1)
    return np.asarray(members.ground + reliefs / boldness.clip(1 - give, 1 + give)[:, None, None, None])


def _member_errors(errors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return each member's mean error on a mask, or infinity for one that shows too little of it."""
    inside = errors[:, mask]
    counts = (inside == inside).sum(axis=1)
    return np.where(4 * counts >= counts.max(), np.nansum(inside, axis=1) / np.maximum(counts, 1), np.inf)


def _typical(errors: np.ndarray) -> float:
    return float(np.median(errors[np.isfinite(errors)]))


def _expected_errors(errors: np.ndarray, content: np.ndarray, core: np.ndarray) -> np.ndarray:
    """Return the squared error that a true member has at each pixel: a floor, and more on slopes."""
    down, across = slopes(content)
    steepness, own = (down * down + across * across).mean(axis=0), _member_errors(errors, core)
    # The core may reach past the motif, so the floor is that of the members and pixels that agree best.
    better = errors[np.argsort(own, kind="stable")[: max(2, np.isfinite(own).sum() // 2)]]
    counts = ndimage.uniform_filter((better == better).sum(axis=0).astype(np.float32), 5)
    local = ndimage.uniform_filter(np.nansum(better, axis=0), 5) / np.maximum(counts, 1e-3)
    core = core & (counts > 1) if (core & (counts > 1)).any() else core
    floor = 1.2 * np.quantile(local[core], 0.25) + LEAST_NOISE**2
    steep = core & (steepness >= np.quantile(steepness[core], 0.7))
    growth = np.clip(np.quantile((local - floor)[steep] / (steepness[steep] + 1), 0.3), 0, 0.05)
    return np.asarray(floor + growth * steepness, np.float32)


def _halved(planes: np.ndarray) -> np.ndarray:
    rows = planes[:, :-1:2] + planes[:, 1::2]
    return np.asarray(rows[:, :, :-1:2] + rows[:, :, 1::2]) / 4


def _rate(pixels: np.ndarray, residuals: np.ndarray, area: int) -> float:
    """Return the nats that a member saves when its residuals are coded in place of its pixels.

    Both are coded by the best linear prediction from neighbours, at the resolution that saves the most.
    So what any smooth or straight thing would do saves nothing.
    """
    best, floor = 0.0, LEAST_NOISE**2
    for _ in range(4):
        (plain, count), (left, _) = innovation(pixels), innovation(residuals)
        if count < 30:
            break
        best = max(best, min(area, 1.5 * count / len(pixels)) / 2 * np.log((plain + floor) / (left + floor)))
        pixels, residuals, area, floor = _halved(pixels), _halved(residuals), area // 4, floor / 2
    return float(best)


@dataclass(frozen=True)
class Grower:
    units: Units
    max_size: int

    def _twins(self, members: Members, ground: np.ndarray) -> tuple[Members, np.ndarray]:
        """Narrow a seed to the members that show the whole of its first one's figure, if there are any."""
        windows = np.where(np.isnan(members.windows), ground, members.windows)
        relief = relief_of(windows[0], ground)
        body = body_of(relief, members.focus, self.units)
        if body.any():
            near = ndimage.binary_dilation(body, EIGHT)
            box = box_of(near, 2)
            windows = _in_phase(windows[..., *box], windows[0][:, *box], near[box])
            flaws = softened(windows - windows[0])[:, near[box]].max(axis=1)
            kept = np.flatnonzero(flaws <= _TWIN_SLACK * relief[body].max() + self.units.noise)
            if len(kept) > 1:
                return members._replace(windows=members.windows[kept], core=near), kept
        return members, np.arange(len(windows))

    def _agreement(self, members: Members, content: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Say where each member agrees with the content."""
        gaps = members.windows - content
        if members.ground is None:
            errors = np.square(gaps).mean(axis=1) * (counts / np.maximum(counts - 1, 1)).astype(np.float32)
            return np.asarray(errors <= 8 * _expected_errors(errors, content, members.core))
        has_data = gaps[:, 0] == gaps[:, 0]
        peak = relief_of(content, members.ground)[members.core].max()
        return np.asarray(
            has_data
            & (softened(np.where(has_data[:, None], gaps, 0)) <= _FIGURE_SLACK * peak + self.units.noise)
        )

    def _outline(
        self, members: Members, content: np.ndarray, agreed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the support, and the checked pixels."""
        if members.ground is None:
            support = self._limited(solid_part(agreed, members.core), members.core)
            return support, support
        relief = relief_of(content, members.ground)
        errors = None if members.is_seed else np.nan_to_num(np.square(members.windows - content).mean(axis=1))
        support = self._limited(
            figure_part(relief, agreed, errors, members.focus, self.units),
            members.core,
        )
        # Crisp figures may be a pixel apart. Ragged ones need more ground, to tell an "l" from an "h".
        return support, with_ground(support, relief, agreed, 1 + self.units.is_coarse)

    def _limited(self, support: np.ndarray, core: np.ndarray) -> np.ndarray:
        return part_on(within(support, 1 + 3.0 * core, self.max_size), core, EIGHT)

    def grow(self, members: Members) -> Grown | None:
        """Return the motif that the members agree on, if there is one. Its price is left at zero."""
        grown, windows = self._grow(members), members.windows
        is_sound = grown is not None and not grown.shape.is_loose(self.units.noise)
        if is_sound or members.is_seed or len(windows) < _MANY_MEMBERS:
            return grown
        # A rough motif also finds other things, and they would spoil it. Its better half may be pure.
        content = _median(windows, (windows[:, 0] == windows[:, 0]).sum(axis=0))
        errors = _member_errors(np.square(windows - content).mean(axis=1), members.core)
        better = np.argsort(errors, kind="stable")[: len(windows) // 2]
        return self._grow(members._replace(windows=windows[better]))

    def _grow(self, members: Members) -> Grown | None:
        kept = np.arange(len(members.windows))
        if members.is_seed and members.ground is not None:
            members, kept = self._twins(members, members.ground)
        unshifted = members.windows
        counts = (unshifted[:, 0] == unshifted[:, 0]).sum(axis=0)
        core = members.core & (counts > 1)
        if core.sum() < LEAST_AREA:
            return None
        content = _filled(_median(unshifted, counts))
        members = members._replace(core=core)
        windows = _evened(_in_phase(unshifted, content, core), content, members, self.units.give)
        members = members._replace(windows=windows)
        agrees = self._agreement(members, content, counts)
        least = np.maximum(_AGREEING_SHARE * counts, min(max(2, len(unshifted) // 5), 4))
        support, checked = self._outline(members, content, agrees.sum(axis=0) >= least)
        if checked.sum() < LEAST_AREA or support.sum() < LEAST_BLOT:
            return None
        box = box_of(support, MARGIN)
        rough = Shape(content[:, *box], support[box].copy(), checked[box].copy(), 0, members.ground, 0, 0)
        shape = self._refined(rough, *(each[..., *box] for each in (members.windows, unshifted, agrees)))
        return Grown(shape, choose_keys(shape, self.units), kept, box[0].start, box[1].start)

    def _refined(self, shape: Shape, windows: np.ndarray, unshifted: np.ndarray, agrees: np.ndarray) -> Shape:
        """Make the content the mean of the members that agree, and measure the scatter and the rate."""
        used = (agrees | ~shape.checked) & (windows[:, 0] == windows[:, 0])
        counts = used.sum(axis=0).astype(np.float32)
        totals = np.where(used[:, None], windows, 0).sum(axis=0)
        content = np.where(counts > 0, totals / np.maximum(counts, 1), shape.content)
        # Each member is judged by the mean of the others, as a new one would be.
        residuals = (windows - content) * np.where(used, counts / np.maximum(counts - 1, 1), 1)[:, None]
        residuals[..., ~shape.checked | (counts < 2)] = np.nan
        errors = _member_errors(np.square(residuals).mean(axis=1), shape.checked)
        better = np.argsort(errors, kind="stable")[: max(2, (2 * np.isfinite(errors).sum() + 2) // 3)]
        better = better[:: -(-len(better) // _MEASURED_MEMBERS)]
        left = self.units.mixed(residuals[better])
        rate = _rate(self.units.mixed(unshifted[better]) + 0 * left, left, int(shape.checked.sum()))
        return replace(shape, content=content, scatter=_typical(errors) + LEAST_NOISE**2, rate=rate)
