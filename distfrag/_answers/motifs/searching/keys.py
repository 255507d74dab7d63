"""Keys: the anchors by which a motif is recognised, and the places that they propose in an image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.kernels.anchors import DESCRIPTOR, LANES
from distfrag._answers.motifs.kernels.keys import KEY, KeyBank, Matches, match_keys
from distfrag._answers.motifs.kernels.places import PLACE
from distfrag._answers.motifs.searching.anchors import (
    BLURRED_NOISE,
    CENTRE,
    N_SCALES,
    Anchors,
    as_picture,
    find_blot_anchors,
    find_extreme_anchors,
    join_anchors,
    least_responses,
    sample_grids,
    whole_vectors,
)
from distfrag._answers.motifs.shape import Shape, box_of
from distfrag._answers.motifs.units import Units

_CELL = 16  # A motif keeps the strongest few anchors in each square of this side.
_KEYS_PER_CELL = 2
_LEAST_KEYS = 6
_MANY_KEYS = 10  # That lie wholly on the motif.
_FAINT_KEY = 0.4  # Of a figure's strongest response.
_BRIGHTNESS_SLACK = 0.7  # Of a key's standard deviation.
_KIND_STEP = 4096  # Added to the brightness for each scale and sign, so that only like anchors meet.
_PLACES = (1 << 20, 1 << 13, 1 << 14, 1 << 14)  # Bounds on motifs, images of a stack, rows and columns.
_ROW = _PLACES[3]


class Reach(NamedTuple):
    """How many keys an anchor may match, and the limits of `Matches` on their distances."""

    n_keys: int
    farthest: float
    margin: float


NARROW, WIDE = Reach(3, 0.4, 0.04), Reach(6, 0.8, 0.3)


class Keys(NamedTuple):
    """Anchors of a motif, from its checked box's corner, and how far each sample lies on checked pixels."""

    anchors: Anchors
    masks: np.ndarray


def choose_keys(shape: Shape, units: Units) -> Keys:
    """Choose a motif's most telling anchors, spread over it so that a part can be found too."""
    least = least_responses(units, 2 * min(shape.size) // (1 + shape.is_figure))
    anchors = find_extreme_anchors(as_picture(shape.content[None]), units, least)
    checked = np.pad(shape.checked, 2)[None].astype(np.float32)
    masks = np.concatenate(
        [
            sample_grids(checked, anchors.image[at], anchors.y[at] + 2, anchors.x[at] + 2, scale)
            for scale in range(N_SCALES)
            for at in [anchors.scale == scale]
        ]
    )
    shares, strength = masks.mean(axis=1), abs(anchors.response)
    usable = shape.checked[anchors.pixels[1:]] & (shares >= np.where(anchors.scale, 0.6, 0.25))
    if shape.is_figure:  # The gaps round it have anchors too, which move with its neighbours.
        usable &= shape.support[anchors.pixels[1:]]
        usable &= strength >= _FAINT_KEY * strength[usable].max(initial=0)
    # A fine anchor is cheap to find and places a motif exactly, so past a safe strength it goes first.
    merit = np.minimum(strength / least[anchors.scale, 0], 3 - anchors.scale / 2) + 1e-3 * strength * shares
    if not shape.is_figure:  # Those at the rim move with whatever lies beside it.
        merit += 2 * shares
    anchors, masks, merit = anchors[usable], masks[usable], merit[usable]
    cells = anchors.y // _CELL * 4096 + anchors.x // _CELL
    order, ranks = np.lexsort((-merit, cells)), np.empty(len(cells), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    chosen = ranks < _KEYS_PER_CELL
    chosen[np.lexsort((-merit, ranks))[:_LEAST_KEYS]] = True
    anchors, masks = anchors[chosen], masks[chosen]
    if shape.is_figure:
        blots = find_blot_anchors(shape.on_ground[None], units)
        blot = blots[np.argsort(-blots.descriptors.var(axis=1), kind="stable")[:1]]
        anchors, masks = (
            join_anchors([anchors, blot]),
            np.concatenate([masks, np.ones_like(blot.descriptors)]),
        )
    rows, columns = box_of(shape.checked)
    return Keys(anchors.moved(-rows.start, -columns.start), masks)


def _tags(anchors: Anchors) -> np.ndarray:
    """Return a number for each anchor that only anchors of its kind and about its brightness come near."""
    return np.asarray(anchors.brightness + _KIND_STEP * anchors.kinds, np.float32)


def _bank(anchors: Anchors, masks: np.ndarray, motifs: np.ndarray, noise: float) -> KeyBank:
    values, counts = anchors.descriptors.astype(np.float64), masks.sum(axis=1)
    contrast = (masks * values**2).sum(axis=1) - (masks * values).sum(axis=1) ** 2 / counts
    contrast += counts * (6 * (noise * np.array(BLURRED_NOISE)[anchors.scale]) ** 2 + 1)
    is_centred = masks[:, :CENTRE].all(axis=1)
    slack, tags = (
        np.where(is_centred, _BRIGHTNESS_SLACK * np.sqrt(contrast / counts), _KIND_STEP / 4),
        _tags(anchors),
    )
    order = np.lexsort((tags, np.frexp(slack)[1], anchors.kinds))
    # A pack holds keys of one kind, so each kind is padded with keys that match nothing.
    parts = [order[anchors.kinds[order] == kind] for kind in range(2 * N_SCALES)]
    order = np.concatenate([np.pad(part, (0, -len(part) % LANES), constant_values=-1) for part in parts])

    def packs(column: np.ndarray, filler: float) -> np.ndarray:
        padded = np.concatenate([column, np.full((1, *column.shape[1:]), filler)], dtype=np.float32)
        return np.ascontiguousarray(np.moveaxis(padded[order].reshape(-1, LANES, *column.shape[1:]), 1, -1))

    keys = np.zeros(len(order), KEY)
    keys["motif"], keys["y"], keys["x"] = motifs[order], anchors.y[order], anchors.x[order]
    lowest, highest = packs(tags - slack, np.inf).min(axis=1), packs(tags + slack, -np.inf).max(axis=1)
    extra = 0, whole_vectors(len(lowest)) - len(lowest)
    bounds = (np.pad(each, extra, constant_values=np.nan) for each in (lowest, highest))
    return KeyBank(keys, packs(values, 1e6), packs(masks / contrast[:, None], 1), *bounds)


def place_names(motif: np.ndarray, image: np.ndarray, top: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Number places, so that a pixel across adds 1 and a pixel down adds `_ROW`."""
    return np.asarray(np.ravel_multi_index((motif, image, top + _ROW // 2, left + _ROW // 2), _PLACES))


class Proposer:
    """The keys of a set of motifs. `least` is the weakest response, by scale and sign, that can match one."""

    def __init__(self, keys: Sequence[Keys], units: Units) -> None:
        counts = np.array([len(each.masks) for each in keys], int)
        anchors = join_anchors([each.anchors for each in keys])
        masks = np.concatenate([np.empty((0, DESCRIPTOR)), *(each.masks for each in keys)])
        self._bank = _bank(anchors, masks, np.repeat(np.arange(len(keys)), counts), units.noise)
        self._has_many_keys = np.array([each.masks.all(axis=1).sum() >= _MANY_KEYS for each in keys], bool)
        weakest = np.full(2 * N_SCALES, np.inf)
        np.minimum.at(weakest, anchors.kinds, abs(anchors.response))
        self.least = np.maximum(weakest.reshape(-1, 2) / 2, least_responses(units))

    def propose(self, anchors: Anchors, allowed: np.ndarray | None, reach: Reach) -> np.ndarray:
        """Return distinct places, without those that only one of a motif's many keys proposes."""
        allowed = np.ones(len(self._has_many_keys), bool) if allowed is None else allowed
        size = len(anchors), reach.n_keys
        matches = Matches(np.empty(size, np.int32), np.empty(size, np.float32), reach.farthest, reach.margin)
        match_keys(self._bank, anchors.descriptors, _tags(anchors), allowed, matches)
        hits = np.flatnonzero(matches.keys >= 0)
        anchor, keys = hits // reach.n_keys, self._bank.keys[matches.keys.ravel()[hits]]
        tops, lefts = (
            np.rint(each[anchor] - keys[name]).astype(int)
            for each, name in ((anchors.y, "y"), (anchors.x, "x"))
        )
        chosen = self._seconded(np.sort(place_names(keys["motif"], anchors.image[anchor], tops, lefts)))
        places = np.zeros(len(chosen), PLACE)
        places["motif"], places["image"], tops, lefts = np.unravel_index(chosen, _PLACES)
        places["top"], places["left"] = tops - _ROW // 2, lefts - _ROW // 2
        return places

    def _seconded(self, names: np.ndarray) -> np.ndarray:
        firsts = np.flatnonzero(np.diff(names, prepend=names[:1] - 1))
        names, votes = names[firsts], np.diff(firsts, append=len(names))
        kept = (votes > 1) | ~self._has_many_keys[names // math.prod(_PLACES[1:])]
        # A place next to one that has more votes, or as many and comes first, would only slide there.
        beaten, below = np.zeros(len(names), bool), np.searchsorted(names, names + _ROW - 1)
        for at, step in (
            (np.arange(1, len(names) + 1), 0),
            (below, _ROW),
            (below + 1, _ROW),
            (below + 2, _ROW),
        ):
            one = np.flatnonzero(abs(names.take(at, mode="clip") - names - step) <= 1)
            one = one[at[one] < len(names)]
            kept[one] = kept[at[one]] = True
            beaten[np.where(votes[one] < votes[at[one]], one, at[one])] = True
        return names[kept & ~beaten]
