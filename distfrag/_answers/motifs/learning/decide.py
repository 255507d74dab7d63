"""The driver's decisions in a round: which candidates to keep, trim, merge and drop."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.doubles import without_doubles
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.support import EIGHT, LEAST_AREA, part_on
from distfrag._answers.motifs.searching.keys import choose_keys
from distfrag._answers.motifs.shape import Box, overlap_at
from distfrag._answers.motifs.units import Units

_TAKEN_SHARE = 0.6
_CONSULTED = 24
_MOST_RAGGED = 1.3  # Times the usual.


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


def _equally_ragged(candidates: list[Candidate]) -> list[Candidate]:
    """Give each figure about the usual scatter for its contrast, as all the print is equally ragged.

    By its own scatter, one grown from close twins would find only those, and a mixed one anything.
    """
    figures = [each for each in candidates if each.shape.is_figure]
    shares = [each.shape.scatter / each.shape.contrast for each in figures]
    usual = float(np.median(np.repeat(shares, [len(each.spots) for each in figures]))) if figures else 0
    evened = [
        replace(
            each,
            shape=replace(
                each.shape, scatter=min(max(share, usual), _MOST_RAGGED * usual) * each.shape.contrast
            ),
        )
        for each, share in zip(figures, shares, strict=True)
    ]
    return evened + [each for each in candidates if not each.shape.is_figure]


def decide(candidates: list[Candidate], sample: Sample) -> list[Candidate]:
    """Return the motifs to keep."""
    cover, kept = _Cover(sample), []
    is_all_figures = all(each.shape.is_figure for each in candidates)  # Which are never trimmed.
    for candidate in sorted(candidates, key=lambda each: -each.saving):
        if candidate.saving <= 0 or candidate.shape.is_loose(sample.units.noise):
            continue
        rest = _trimmed(candidate, cover, sample.units)
        if rest is not None and rest.saving > 0 and len(rest.keys.anchors):
            kept.append(rest)
            if not is_all_figures:
                cover.add(rest)
    return without_doubles(_equally_ragged(kept) if sample.units.is_coarse else kept, sample.units)
