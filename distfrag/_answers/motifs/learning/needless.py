"""Dropping the ragged figures that the print reads as well without: halves of letters, and pairs of them."""

import numpy as np

from distfrag._answers.motifs.learning.candidate import Candidate
from distfrag._answers.motifs.learning.sample import Sample
from distfrag._answers.motifs.learning.seeds import spots_at
from distfrag._answers.motifs.searching.anchors import as_picture, find_anchors
from distfrag._answers.motifs.searching.searcher import Searcher

_TRIED, _BESIDE = 15, 8  # Members, and the pixels round each that show its neighbours.
# In usual errors of a figure, or its own if less: what each member must gain, or else all together.
_LEAST_GAIN, _AMPLE_GAIN = 0.4, 8


def _gain(
    figure: Candidate, sample: Sample, searcher: Searcher, every: np.ndarray, rest: np.ndarray
) -> float:
    """Return how much the squared error round a typical member grows if only the `rest` are sought."""
    spots, (height, width) = figure.spots[:: 1 + len(figure.spots) // _TRIED], figure.shape.support.shape
    corners = spots_at(spots["piece"], spots["y"] - _BESIDE, spots["x"] - _BESIDE)
    pixels = sample.windows(corners, height + 2 * _BESIDE, width + 2 * _BESIDE)
    picture, bare, errors = as_picture(pixels), np.zeros_like(pixels) + figure.shape.ground, []
    anchors = find_anchors(pixels, picture, sample.units, searcher.least)
    for allowed in (every, rest):
        gaps = searcher.drawn(searcher.find_at(picture, anchors, pixels.shape[3], allowed), bare) - pixels
        squares = np.square(gaps[..., _BESIDE:-_BESIDE, _BESIDE:-_BESIDE]).mean(axis=1)
        errors.append(np.nansum(squares, axis=(1, 2)))
    return float(np.median(errors[1] - errors[0]))


def are_needed(candidates: list[Candidate], leads: np.ndarray, sample: Sample) -> np.ndarray:
    """Try each motif, rarest first. `leads` names for each candidate the one whose form it is."""
    alive = np.ones(len(leads), bool)
    if not sample.units.is_coarse or not candidates:
        return alive
    searcher = Searcher([each.shape for each in candidates], sample.units, [each.keys for each in candidates])
    own = [len(each.spots) for each in candidates]
    errors = [each.shape.scatter * each.shape.checked.sum() for each in candidates]
    usual, counts = np.median(np.repeat(errors, own)), np.bincount(leads, own)
    for lead in sorted(set(leads.tolist()), key=lambda each: (counts[each], each)):
        figure, rest = candidates[lead], alive & (leads != lead)
        least = min(usual, errors[lead]) * min(_LEAST_GAIN, _AMPLE_GAIN / counts[lead])
        if figure.shape.is_figure and _gain(figure, sample, searcher, alive, rest) < least:
            alive = rest
    return alive
