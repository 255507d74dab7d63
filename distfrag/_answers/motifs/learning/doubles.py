"""Dropping the candidates that others reproduce: a second "e", or a "th" beside "t" and "h"."""

import math

import numpy as np
from scipy import ndimage

from distfrag._answers.motifs.kernels.places import PHASES
from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.support import EIGHT
from distfrag._answers.motifs.searching.anchors import as_picture, find_anchors, least_responses
from distfrag._answers.motifs.searching.searcher import APART, Searcher
from distfrag._answers.motifs.shape import TOLERANCE, Shape, overlap_at, slopes, softened
from distfrag._answers.motifs.units import Units

_LEAST_SHOWN = 0.8  # Of its detail.
_FLAW = 0.21  # Of a figure's greatest relief: the most by which its double differs at any pixel.
_RAGGED_FLAW = 0.18  # Less, since close doubles do no harm: they become forms of one motif.
_SPECK = 0.22  # Of a figure's ink.
_SELDOM = 1 / 4  # Of the count of a figure against that of its part, or the other way round.


def _unexplained(relief: np.ndarray, parts: list[Shape], places: np.ndarray, units: Units) -> np.ndarray:
    """Return what is left of a figure's relief when the parts that were found in it are taken away."""
    changes = []
    for part, place in zip(parts, places, strict=True):
        top, left = place["top"] - part.box[0].start, place["left"] - part.box[1].start
        there, here = overlap_at(top, left, part.support.shape, relief.shape[1:])
        drawn = np.zeros_like(relief)
        drawn[:, *there] = np.nan_to_num(part.relief * part.support)[:, *here]
        if place["down"] or place["across"]:
            drawn = ndimage.shift(
                drawn, (0, place["down"] / PHASES, place["across"] / PHASES), mode="grid-constant"
            )
        relief = relief - drawn
        changes += [*slopes(drawn), drawn, ndimage.laplace(drawn)]
    if not units.is_coarse:
        return relief
    # A ragged figure is the same if it lies a little further, or is darker or thicker.
    basis = np.reshape(changes, (len(changes), -1)).T
    return np.asarray(relief - (basis @ np.linalg.lstsq(basis, relief.ravel())[0]).reshape(relief.shape))


def _may_be_split(figure: Candidate, parts: list[Candidate], units: Units) -> bool:
    count, rarest = len(figure.spots), min(len(part.spots) for part in parts)
    if not units.is_coarse:
        # The two legs of a broken "h" are motifs too, but are seldom found once the whole letter is.
        return not figure.refits or rarest >= _SELDOM * count
    # In ragged print "c" and "l" are nearly a "d", and a stem and a dot can pass for many letters.
    second = sorted(part.shape.ink.sum() for part in parts)[-2]
    return bool(figure.refits and count < _SELDOM * rarest and second >= _SPECK * figure.shape.ink.sum())


def _is_made_of(figure: Candidate, parts: list[Candidate], places: np.ndarray, units: Units) -> bool:
    shape, count = figure.shape, len(figure.spots)
    if len(parts) > 1 and not _may_be_split(figure, parts, units):
        return False
    if units.is_coarse and figure.refits and len(parts[0].spots) < count:  # An "I" is nearly an "l".
        return False
    if not units.is_coarse and places["detail"].min() < APART:
        return False
    relief = softened(shape.relief)
    gaps = softened(_unexplained(shape.relief, [part.shape for part in parts], places, units))
    flaw = (_RAGGED_FLAW if units.is_coarse else _FLAW) * relief.max() + 1.5 * math.sqrt(
        shape.scatter / min(count, 32)
    )
    return bool(gaps.max() <= flaw)


def _is_reproduced(one: Candidate, others: list[Candidate], searcher: Searcher, allowed: np.ndarray) -> bool:
    """Say whether the `allowed` others, found in this one's content, show it closely enough."""
    # On its ground, a figure is no part of a larger one. Elsewhere, what lies round a motif is unknown.
    shape, units = one.shape, searcher.units
    pixels = shape.on_ground[None]
    anchors = find_anchors(pixels, as_picture(shape.content[None]), units, least_responses(units))
    found = searcher.find_at(as_picture(pixels), anchors, pixels.shape[3], allowed)
    is_shown = found.owners[0] >= 0
    # The edge between a thing and whatever lies round it is the thing's own.
    if (
        shape.detail[is_shown if shape.is_figure else ndimage.binary_dilation(is_shown, EIGHT)].sum()
        < _LEAST_SHOWN
    ):
        return False
    if shape.is_figure:
        return _is_made_of(one, [others[each] for each in found.places["motif"]], found.places, units)
    error = np.square(searcher.drawn(found, pixels) - pixels)[..., shape.checked].mean()
    return bool(error <= TOLERANCE / 3 * shape.contrast + 0.7 * shape.scatter)


def _standing(candidate: Candidate, units: Units) -> tuple[float, float]:
    """Return a key by which the first of two motifs that reproduce each other is the one to drop.

    Among motifs on no ground that is the rarer or the larger: a thing joined with one of its backgrounds.
    """
    if candidate.shape.is_figure:
        return len(candidate.spots) * units.is_coarse, candidate.saving
    return len(candidate.spots), -int(candidate.shape.support.sum())


def without_doubles(candidates: list[Candidate], units: Units) -> list[Candidate]:
    searcher = Searcher([each.shape for each in candidates], units, [each.keys for each in candidates])
    # A seed is grown from a few chosen members, so it ousts no motif until it has been searched for.
    is_tried, alive = np.array([each.refits > 0 for each in candidates], bool), np.ones(len(candidates), bool)
    for index in sorted(range(len(candidates)), key=lambda index: _standing(candidates[index], units)):
        alive[index] = False
        rivals = alive & is_tried if is_tried[index] else alive
        alive[index] = not _is_reproduced(candidates[index], candidates, searcher, rivals)
    return [each for each, is_alive in zip(candidates, alive, strict=True) if is_alive]
