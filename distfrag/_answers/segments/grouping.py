"""Grouping windows into segments, by the cues that separate them best."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from distfrag._answers.segments.borders import Borders
from distfrag._answers.segments.cues import ByCue
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.words.vocabulary import Vocabulary
from distfrag._methods.kmeans.estimators import KMeans

_RIDGE, _RIDGE_PER_COLUMN = 0.1, 15
_STARTS, _FITTED_WINDOWS = 6, 5_000
_CLEAR_MARGIN = 0.6  # A window has a margin of 1 at its centre, and of 0 halfway to the next.
_LITTLE_DOUBT = 0.1  # About what the windows that straddle two regions cause.
_CLEARLY_LESS = 0.88  # Brightness differs by chance between images, so it must do clearly better.
_FEW_STRANGERS = 0.3
_SOME_DOUBT, _CLEARLY_MORE, _FAR_MORE = 0.2, 1.5, 15
_SHARP, _SHARP_IF_EVEN, _EVEN = 0.65, 0.55, 0.72  # See `Borders`.
_COLOURFUL = 0.25  # The share of the pixels' variance that windows' means must keep, to be told by it.
_CONTRAST_WEIGHT, _TEXTURE_WEIGHT = 2.2, 0.25  # Beside colour, in a scene.


class Grouping(NamedTuple):
    cues: str
    labels: np.ndarray
    doubt: float
    points: np.ndarray  # What was clustered.


def _mean_contrast(shares: ByCue) -> np.ndarray:
    return shares.contrast @ np.linspace(0, 1, shares.contrast.shape[1], dtype=np.float32)[:, None]


def _descriptions(shares: ByCue, palette: np.ndarray | None) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield ways to describe windows, from texture alone to colour alone."""
    words, contrast = [np.sqrt(shares.fine), np.sqrt(shares.coarse)], _mean_contrast(shares)
    yield "texture", [*words, contrast]
    if palette is not None:
        yield "texture and mean colour", [*words, contrast, shares.colour @ palette.astype(np.float32)]
        yield "texture and colours", [*words, np.sqrt(shares.contrast), np.sqrt(shares.colour)]
        yield "colours", [np.sqrt(shares.colour)]


def _steady_axes(rows: np.ndarray, neighbours: np.ndarray, count: int) -> np.ndarray:
    """Project rows on the axes along which neighbours differ least, for how much all rows differ.

    This is slow feature analysis (Wiskott and Sejnowski 2002). It weighs each cue by how well it
    tells regions apart, whatever its units. Each axis is scaled by its correlation between neighbours.
    """
    rows -= rows.mean(axis=0)
    steps = rows[neighbours[0]] - rows[neighbours[1]]
    total, noise = (
        (rows.T @ rows).astype(float) / len(rows),
        (steps.T @ steps).astype(float) / (2 * len(steps)),
    )
    # With few windows for so many columns, some axis is steady by chance.
    caution = max(_RIDGE, _RIDGE_PER_COLUMN * rows.shape[1] / len(rows))
    ridge = np.diag(caution * np.diag(noise) + 1e-4 * np.diag(total) + 1e-6)
    unsteadiness, axes = scipy.linalg.eigh(noise + ridge, total + ridge)
    return rows @ (axes * np.maximum(1 - unsteadiness, 0.01))[:, :count].astype(np.float32)


def _means_by(labels: np.ndarray, values: np.ndarray, n_segments: int) -> np.ndarray:
    """Return each cluster's mean value, or 1 if it is empty."""
    sizes = np.bincount(labels, minlength=n_segments)
    return np.where(sizes, np.bincount(labels, values, n_segments) / np.maximum(sizes, 1), 1)


def _grouped(cues: str, points: np.ndarray, neighbours: np.ndarray, n_segments: int, seed: int) -> Grouping:
    kmeans = KMeans(n_segments, n_init=_STARTS, max_iter=30, random_state=seed)
    centers = fit_quietly(kmeans, points[:: -(-len(points) // _FITTED_WINDOWS)]).cluster_centers_
    squares = np.square(centers).sum(axis=1) - 2 * points @ centers.T
    (labels, seconds), each = np.argsort(squares, axis=1, kind="stable")[:, :2].T, np.arange(len(points))
    gaps = np.square(centers[labels] - centers[seconds]).sum(axis=1)
    margins = (squares[each, seconds] - squares[each, labels]) / np.maximum(gaps, 1e-12)
    between = _means_by(labels, np.maximum(1 - margins / _CLEAR_MARGIN, 0), n_segments)
    # A cluster that is seldom its own neighbour is a line, such as the edges between flat areas.
    pairs = labels[neighbours]
    strangers = _means_by(pairs.ravel(), np.tile(pairs[0] != pairs[1], 2), n_segments)
    doubt = float((between + np.maximum(strangers - _FEW_STRANGERS, 0)).mean())
    return Grouping(cues, labels, doubt, points)


def group_vectors(vectors: np.ndarray, neighbours: np.ndarray, k: int, seed: int) -> Grouping:
    return _grouped("the encoder's vectors", vectors, neighbours, k, seed)


def _standardised(palette: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Give colours (k, channel), which have these shares of the pixels, a total variance of 1."""
    variance = shares @ np.square(palette - shares @ palette).sum(axis=1)
    return (palette / np.sqrt(max(variance, 1e-12))).astype(np.float32)


class _Verdict(NamedTuple):
    """A grouping's borders in the windows' words, and in their mean colours."""

    texture: Borders
    colour: Borders

    @property
    def parts_textures(self) -> bool:
        return self.texture.evenness >= _EVEN and self.texture.sharpness >= _SHARP_IF_EVEN

    @property
    def is_sharp(self) -> bool:
        least = _SHARP_IF_EVEN if self.parts_textures else _SHARP
        return sum(each.found for each in self) >= least * sum(each.expected for each in self)

    @property
    def explained(self) -> float:
        return sum(max(0, each.explained) for each in self)


def _surfaces(
    groupings: Iterator[Grouping], judge: Callable[[Grouping], _Verdict]
) -> tuple[Grouping, _Verdict]:
    """Keep the grouping with the fewest windows between its clusters.

    Light that changes slowly leaves many windows between clusters, and so does the splitting of one
    kind of region; true regions leave few. So do images of unequal exposure, but they have no borders.
    """
    best = next(groupings)
    verdict = judge(best)
    while best.doubt > _LITTLE_DOUBT and (rival := next(groupings, None)):
        if rival.doubt >= best.doubt:
            continue
        rivals = judge(rival)
        is_sound = best.doubt <= _SOME_DOUBT and verdict.parts_textures
        if rival.doubt < _CLEARLY_LESS * best.doubt:
            wins = not is_sound or rivals.explained > verdict.explained
        else:
            wins = rivals.is_sharp and rivals.explained > _CLEARLY_MORE * verdict.explained
        if wins:
            best, verdict = rival, rivals
    return best, verdict


def group_windows(
    windows: ByCue, patches: ByCue, colours: Vocabulary | None, neighbours: np.ndarray, k: int, seed: int
) -> Grouping:
    """Group windows as k surfaces or, if those meet at no sharp borders, as the parts of a scene.

    `windows` and `patches` are histograms around the same sites, `colours` is None to leave them out,
    and `neighbours` (2, m) are pairs of windows side by side. In a photograph what is steadiest is the
    sky's tint or the depth of focus, so a scene's parts are told by colour and contrast as they are.
    """
    groupings = (
        _grouped(cues, _steady_axes(np.hstack(columns), neighbours, 2 * k + 2), neighbours, k, seed)
        for cues, columns in _descriptions(windows, None if colours is None else colours.centers)
    )
    if colours is None:
        return next(groupings)
    usual = windows.colour.mean(axis=0)
    whitened, plain = (_standardised(each, usual) for each in (colours.centers, colours.pictures()[:, 0, 0]))
    means = windows.colour @ whitened

    def judge(grouping: Grouping) -> _Verdict:
        words = np.sqrt(np.hstack([windows.fine, windows.coarse]))
        return _Verdict(*(Borders.of(grouping.labels, rows, neighbours) for rows in (words, means)))

    surfaces, verdict = _surfaces(groupings, judge)
    if means.var(axis=0).sum() < _COLOURFUL:
        return surfaces
    looks = [
        patches.colour @ whitened,
        patches.colour @ plain,
        _CONTRAST_WEIGHT * _mean_contrast(windows),
        _TEXTURE_WEIGHT * surfaces.points[:, :k],
    ]
    scene = _grouped("colour and contrast", np.hstack(looks), neighbours, k, seed)
    needed = verdict.explained * (_FAR_MORE if verdict.is_sharp else 1)
    return scene if judge(scene).explained > needed else surfaces
