"""Learning the normal windows and cells from crops, some of which may not be normal."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distfrag._answers.novelty.measures import (
    CELL,
    RADII,
    WORD_SIZE,
    Descriptions,
    Excess,
    NormalCells,
    NormalWords,
)
from distfrag._answers.novelty.model import NoveltyModel
from distfrag._answers.novelty.places import SOUND_SHARE
from distfrag._data.images.collection import Tile
from distfrag._data.rows.whitening import DAMPING
from distfrag._encoders.planes import Plane, whole_windows
from distfrag._encoders.samples import Corners, draw_corners, windows_at
from distfrag._encoders.shades import as_shades
from distfrag._encoders.words.model import LLOYD_STEPS
from distfrag._encoders.words.vocabulary import Centering, Vocabulary
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._runtime.errors import InputError

_WINDOWS, _CELLS = 30_000, 15_000
_FAR = 1.5  # Times the median distance.
_WINDOWS_PER_WORD, _AREAS_PER_WORD = 50, 4
_LEAST_COARSE_WINDOWS = 2000  # Fewer would be learned by heart, and every new image would look odd by them.
_AREA_SIDE = 128  # In pixels.
_LEAST_AREAS = 0.08  # A word that is found in a smaller share of the areas is not a normal one.
_PRIOR_WINDOWS = 10  # Each word's usual distance starts as that of all, with the weight of so many.
_LEAST_SPREAD = 0.05
_CELL_SHADES = 256  # To a spread of a value that describes cells.


class _Recipe(NamedTuple):
    most_words: int
    centering: Centering
    damping: float


_OF_WINDOWS = _Recipe(64, "channel", DAMPING)
# Amounts of detail move together and a flaw shows where they do not, so they are whitened more fully.
_OF_DESCRIPTIONS = (_Recipe(8, "none", DAMPING), _Recipe(4, "none", 0.003), _Recipe(4, "none", 0.003))


def _areas(corners: Sequence[Corners], reduction: int) -> np.ndarray:
    """Number the squares of the crops in which some windows lie."""
    side = _AREA_SIDE // reduction
    places = [
        crop << 40 | rows // side << 20 | columns // side for crop, (_, rows, columns) in enumerate(corners)
    ]
    return np.unique(np.concatenate(places), return_inverse=True)[1]


def _same_area_share(areas: np.ndarray) -> float:
    """Return the chance that two of the windows lie in one area, or 1 if there are not two."""
    counts = np.bincount(areas)
    return float(counts @ (counts - 1)) / (len(areas) * (len(areas) - 1)) if len(areas) > 1 else 1.0


def _normal_words(
    windows: np.ndarray, areas: np.ndarray, recipe: _Recipe, rng: np.random.Generator
) -> NormalWords:
    """Keep the words that are widespread. An edge is rare but in every image; a flaw may fill one image."""
    n_words = max(1, min(recipe.most_words, len(windows) // _WINDOWS_PER_WORD))
    kmeans = RobustKMeans(n_words, max_iter=LLOYD_STEPS, random_state=rng)
    vocabulary = Vocabulary.learn(windows, kmeans, recipe.centering, damping=recipe.damping)
    words = vocabulary.nearest(windows).ravel()
    crowding = np.array([_same_area_share(areas[words == word]) for word in range(n_words)])
    most = max(_same_area_share(areas) / _LEAST_AREAS, np.median(crowding[words]))
    vocabulary = dataclasses.replace(vocabulary, centers=vocabulary.centers[crowding <= most])
    words, distances = (each.ravel() for each in vocabulary.distances(windows))
    sums, sizes = (np.bincount(words, weights, vocabulary.n_words) for weights in (distances, None))
    overall = distances.mean() + 1e-3
    usual = np.maximum((sums + _PRIOR_WINDOWS * overall) / (sizes + _PRIOR_WINDOWS), 0.1 * overall)
    return NormalWords(vocabulary, usual.astype(np.float32))


def _normal_cells(
    described: Sequence[np.ndarray], valid: Sequence[np.ndarray], recipe: _Recipe, rng: np.random.Generator
) -> NormalCells:
    """Fit twice, the second time without the farthest cells, which would hide their kind by its variance."""
    corners = draw_corners(valid, _CELLS, rng)
    rows = np.concatenate([each[index] for each, index in zip(described, corners, strict=True)])
    low, centers, high = np.quantile(rows, [0.1, 0.5, 0.9], axis=0)
    gains = _CELL_SHADES / np.maximum(high - low, _LEAST_SPREAD)
    shades, areas = as_shades((rows - centers) * gains)[:, None, None], _areas(corners, CELL)
    # The cells of one area overlap, so few areas are few examples, which must not be learned by heart.
    n_areas = int(areas.max()) + 1
    most_words = int(np.clip(n_areas // _AREAS_PER_WORD, 1, recipe.most_words))
    recipe = _Recipe(most_words, recipe.centering, max(recipe.damping, 1 / n_areas))
    ratios = _normal_words(shades, areas, recipe._replace(most_words=1), rng).ratios(shades).ravel()
    is_kept = ratios <= max(_FAR * np.median(ratios), np.quantile(ratios, SOUND_SHARE))
    return NormalCells(centers, gains, _normal_words(shades[is_kept], areas[is_kept], recipe, rng))


def _words_by_reduction(
    mixed: Sequence[dict[int, Plane]], rng: np.random.Generator, known: Sequence[NormalWords]
) -> list[NormalWords]:
    """Stop at the first reduction with too few windows, or keep its words if some are `known`."""
    words: list[NormalWords] = []
    for reduction in list(RADII)[: len(known) or None]:
        planes = [each[reduction] for each in mixed]
        corners = draw_corners([whole_windows(plane.valid, WORD_SIZE) for plane in planes], _WINDOWS, rng)
        windows = windows_at(planes, WORD_SIZE, corners)
        if len(windows) < (_LEAST_COARSE_WINDOWS if words and not known else _WINDOWS_PER_WORD):
            break
        words.append(_normal_words(windows, _areas(corners, reduction), _OF_WINDOWS, rng))
    if not words and not known:
        raise InputError(
            f"learning needs {_WINDOWS_PER_WORD} windows of {WORD_SIZE}x{WORD_SIZE} that are free of nodata, "
            f"but {len(windows)} were found; give more or larger images"
        )
    return [*words, *known[len(words) :]]


def with_windows(model: NoveltyModel, tiles: Sequence[Tile], rng: np.random.Generator) -> NoveltyModel:
    """Return the model with the normal words and cells of some tiles, of one image each."""
    logs = (model.logs(tile, RADII) for tile in tiles)
    colours, mixed = zip(*((each[CELL], model.mixed(each)) for each in logs), strict=True)
    words = _words_by_reduction(mixed, rng, model.words)
    excesses = [list(map(Excess.of, each.values(), words, RADII)) for each in mixed]
    described = list(map(Descriptions.of, colours, mixed, excesses))
    valid = [plane.valid for plane in colours]
    cells = tuple(
        _normal_cells(each, valid, recipe, rng)
        for each, recipe in zip(zip(*described, strict=True), _OF_DESCRIPTIONS, strict=True)
    )
    return dataclasses.replace(model, words=tuple(words), cells=cells)
