"""The driver's decisions in a round: which candidates to keep, trim, merge and drop."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.support import EIGHT, LEAST_AREA, part_on
from distfrag._answers.motifs.searching.anchors import as_picture, find_anchors, least_responses
from distfrag._answers.motifs.searching.keys import Keys, choose_keys
from distfrag._answers.motifs.searching.searcher import APART, Searcher
from distfrag._answers.motifs.shape import TOLERANCE, Box, Shape, overlap_at, softened
from distfrag._answers.motifs.units import Units

_TAKEN_SHARE = 0.6
_CONSULTED = 24


@dataclass(frozen=True, eq=False)
class Candidate:
    """A shape, the corners of its canvas in the sample, and how many whole occurrences they add up to."""

    shape: Shape
    spots: np.ndarray
    amount: float
    refits: int
    keys: Keys

    @cached_property
    def saving(self) -> float:
        """Nats. One occurrence pays for the content, each for its place, and the outline a nat a step."""
        support = np.pad(self.shape.support, 1)
        outline = np.diff(support, axis=0).sum() + np.diff(support, axis=1).sum()
        return float((self.amount - 1) * self.shape.rate - len(self.spots) * self.shape.price - outline)


class _Cover:
    """The pixels of the sample that the motifs kept so far lie on."""

    def __init__(self, sample: Sample) -> None:
        self._maps = [
            np.zeros(size, bool) for size in zip(sample.atlas.heights, sample.atlas.widths, strict=True)
        ]

    def _overlaps(self, spots: np.ndarray, size: tuple[int, ...]) -> Iterator[tuple[np.ndarray, Box]]:
        for piece, y, x in spots.tolist():
            there, here = overlap_at(y, x, size, self._maps[piece].shape)
            yield self._maps[piece][there], here

    def taken(self, candidate: Candidate) -> np.ndarray:
        """Return the pixels of its canvas that are covered in most of its members."""
        shape = candidate.shape.support.shape
        covered, seen = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
        for part, where in self._overlaps(candidate.spots[:: 1 + len(candidate.spots) // _CONSULTED], shape):
            covered[where] += part
            seen[where] += 1
        return np.asarray(covered > _TAKEN_SHARE * seen)

    def add(self, candidate: Candidate) -> None:
        support = candidate.shape.support
        for part, where in self._overlaps(candidate.spots, support.shape):
            part |= support[where]


def _trimmed(candidate: Candidate, cover: _Cover, units: Units) -> Candidate | None:
    shape = candidate.shape
    if shape.is_figure or not ((taken := cover.taken(candidate)) & shape.support).any():
        return candidate
    support = part_on(shape.support & ~taken, shape.detail, EIGHT)
    if support.sum() < LEAST_AREA:
        return None
    rate = shape.rate * float(shape.detail[support].sum())
    shape = replace(shape, support=support, checked=support, rate=rate)
    return replace(candidate, shape=shape, keys=choose_keys(shape, units))


def _is_reproduced(shape: Shape, searcher: Searcher, allowed: np.ndarray) -> bool:
    """Say whether other motifs, found in this one's content, show it within the limit on the error."""
    # On its ground, a figure is no part of a larger one. Elsewhere, what lies round a motif is unknown.
    pixels = shape.on_ground
    anchors = find_anchors(as_picture(shape.content), searcher.units.weights, least_responses(searcher.units))
    found = searcher.find_at(as_picture(pixels), anchors, pixels.shape[2], allowed)
    # The edge between a thing and whatever lies round it is the thing's own.
    is_shown = found.owners >= 0 if shape.is_figure else ndimage.binary_dilation(found.owners >= 0, EIGHT)
    if shape.detail[is_shown].sum() < 0.8:
        return False
    if not shape.is_figure:
        error = np.square(searcher.drawn(found, pixels) - pixels)[:, shape.checked].mean()
        return bool(error <= TOLERANCE / 3 * shape.contrast + 0.7 * shape.scatter)
    gaps = softened(searcher.drawn(found, np.full_like(pixels, shape.ground)) - pixels)
    error = np.square(gaps[shape.checked]).mean()
    is_like = gaps.max() <= shape.flaw and error <= TOLERANCE / 2 * shape.contrast + shape.scatter / 4
    return bool(is_like and found.places["detail"].min() >= APART)


def _standing(candidate: Candidate) -> tuple[float, float]:
    """Return a key by which the first of two motifs that reproduce each other is the one to drop.

    Among motifs on no ground that is the rarer or the larger: a thing joined with one of its backgrounds.
    """
    if candidate.shape.is_figure:
        return 0, candidate.saving
    return len(candidate.spots), -int(candidate.shape.support.sum())


def decide(candidates: list[Candidate], sample: Sample) -> tuple[list[Candidate], Counter[str]]:
    """Return the motifs to keep, and how many candidates met each fate."""
    log: Counter[str] = Counter()
    cover, kept = _Cover(sample), []
    for candidate in sorted(candidates, key=lambda each: -each.saving):
        if candidate.saving <= 0:
            log["unpaid"] += 1
        elif candidate.shape.is_loose(sample.units.noise):
            log["loose"] += 1
        elif (rest := _trimmed(candidate, cover, sample.units)) is None or rest.saving <= 0:
            log["covered"] += 1
        elif not len(rest.keys.anchors):
            log["unanchored"] += 1
        else:
            cover.add(rest)
            kept.append(rest)
    shapes, alive = [each.shape for each in kept], np.ones(len(kept), bool)
    searcher = Searcher(shapes, sample.units, [each.keys for each in kept])
    # A seed is grown from a few chosen members, so it ousts no motif until it has been searched for.
    is_tried = np.array([each.refits > 0 for each in kept], bool)
    for index in sorted(range(len(kept)), key=lambda index: _standing(kept[index])):
        alive[index] = False
        rivals = alive & is_tried if is_tried[index] else alive
        alive[index] = not _is_reproduced(shapes[index], searcher, rivals)
    log["merged"] = int((~alive).sum())
    kept = [each for each, is_alive in zip(kept, alive, strict=True) if is_alive]
    log["new"] = sum(not each.refits for each in kept)
    return kept, log
