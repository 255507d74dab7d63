"""Matching the anchors of an image with the keys of motifs."""

from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.kernels.anchors import DESCRIPTOR, LANES
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import at_most, lane, load, lowest_bit, splat

_RIVAL_RATIO = 1.5
_STRIDE = 8  # Samples between looks at whether any key of a pack is still near.

KEY = np.dtype([("motif", np.int32), ("y", np.float32), ("x", np.float32)], align=True)


class KeyBank(NamedTuple):
    """Keys in packs of a vector. `samples` and `weights` are (pack, sample, lane).

    A pack is tried only on anchors whose tag lies from its `lowest` to its `highest`.
    """

    keys: np.ndarray
    samples: np.ndarray
    weights: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


class Matches(NamedTuple):
    """For each anchor, its nearest keys and their distances (anchor, rank), and -1 for none.

    A distance is a squared one, over the key's own contrast. None is past `farthest`, or past
    1.5 times the nearest plus `margin`.
    """

    keys: np.ndarray
    distances: np.ndarray
    farthest: float
    margin: float


@inline
def _insert(matches: Matches, anchor: int, key: int, distance: float) -> None:
    place = matches.keys.shape[1] - 1
    while place and matches.distances[anchor, place - 1] > distance:
        matches.distances[anchor, place] = matches.distances[anchor, place - 1]
        matches.keys[anchor, place] = matches.keys[anchor, place - 1]
        place -= 1
    matches.distances[anchor, place], matches.keys[anchor, place] = distance, key


@inline
def _try_pack(
    bank: KeyBank,
    pack: int,
    descriptors: np.ndarray,
    anchor: int,
    allowed: np.ndarray,
    matches: Matches,
    limit: np.float32,
) -> np.float32:
    """Enter the keys of a pack that are nearer than `limit`, and return the new limit."""
    even = odd = splat(np.float32(0), LANES)
    lanes = np.uint64(0)
    for first in range(0, DESCRIPTOR, _STRIDE):
        for sample in range(first, first + _STRIDE):
            at = (pack * DESCRIPTOR + sample) * LANES
            gap = load(bank.samples, at, LANES) - splat(descriptors[anchor, np.uint64(sample)], LANES)
            even, odd = odd, even + gap * gap * load(bank.weights, at, LANES)
        lanes = at_most(even + odd, splat(limit, LANES))
        if not lanes:
            break
    while lanes:
        number = lowest_bit(lanes)
        lanes &= lanes - np.uint64(1)
        key, distance = pack * LANES + number, lane(even + odd, number)
        if distance < limit and allowed[bank.keys[key].motif]:
            _insert(matches, anchor, key, distance)
            rival = np.float32(_RIVAL_RATIO * matches.distances[anchor, 0] + matches.margin)
            limit = min(matches.distances[anchor, -1], rival)
    return limit


@lean_kernel
def match_keys(
    bank: KeyBank, descriptors: np.ndarray, tags: np.ndarray, allowed: np.ndarray, matches: Matches
) -> None:
    """Find each anchor's nearest key among those of `allowed` motifs, and its rivals."""
    for anchor in range(len(tags)):
        limit, tag = np.float32(matches.farthest), splat(tags[anchor], LANES)
        for place in range(matches.keys.shape[1]):
            matches.keys[anchor, place], matches.distances[anchor, place] = -1, limit
        for first in range(0, len(bank.lowest), LANES):
            packs = at_most(load(bank.lowest, first, LANES), tag)
            packs &= at_most(tag, load(bank.highest, first, LANES))
            while packs:
                limit = _try_pack(
                    bank, first + lowest_bit(packs), descriptors, anchor, allowed, matches, limit
                )
                packs &= packs - np.uint64(1)
        for place in range(1, matches.keys.shape[1]):
            if matches.distances[anchor, place] > limit:
                matches.keys[anchor, place] = -1
