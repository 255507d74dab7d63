"""Learning a detector: what is normal, where it is so, and the threshold for a rate of false alarms."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from distfrag._answers.novelty.centers import FOLDS, NormalVectors, grid_of, peak_of, with_colours
from distfrag._answers.novelty.learn_windows import with_windows
from distfrag._answers.novelty.measures import LogScale
from distfrag._answers.novelty.model import SCORE, NoveltyModel, Thermometer, masked
from distfrag._answers.novelty.places import LEAST_IMAGES, SOUND_SHARE, Evidence, Places, places_for
from distfrag._answers.novelty.threshold import images_needed, n_far_out, rate_if_sound, threshold_of
from distfrag._data.arrays import sample_indices
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.tiling import Region
from distfrag._encoders.model import Fit, on_this_device
from distfrag._encoders.planes import Plane
from distfrag._encoders.resizing import GRID_HALO, ResizingEncoder
from distfrag._encoders.samples import draw_crops, pixels_of, sample_pixels
from distfrag._encoders.shades import Mixer, PixelRange, thinned
from distfrag._encoders.visits import tiles_of, visit
from distfrag._encoders.words.model import MOST_CHANNELS
from distfrag._runtime.errors import InputError
from distfrag._runtime.kernels import portable_math
from distfrag._runtime.memory import MemoryPlan

T = TypeVar("T")

_SAMPLED_PIXELS, SAMPLED_IMAGES, SAMPLED_VECTORS = 8 << 20, 256, 64_000
_CROP_SIDE, _MOST_CROPS = 192, 1024
_VISITED_PIXELS = 1 << 30  # Of whole images in one step of the fit, unless the threshold needs more.
_ALARMS_SEEN = 10  # Among the held-out images, if there are enough. The rate is then right to about a third.
_FEW_CROPS, _FEW_PIXELS = 64, 2 << 20
_NAMED = 10  # Images in a warning.
_PEAK_CELLS = 16
_LEAST_PEAK, _LEAST_SPREAD = 0.05, 0.25
_RADIUS = 2  # In cells. Windows' measures are noisy, so their heat is averaged.
_NARROW_WEIGHT = 1.5  # Of the last two measures, lines and colour, beside the seven that overlap.
_VECTORS_WEIGHT = 2.5  # The heat of one spread of their peaks: about twice that of the windows' own.

_log = logging.getLogger("distfrag")


def sampled_pixels(images: Images) -> int:
    """Small images give fewer, since each crop costs some time whatever its size."""
    return sample_pixels(images, min(_SAMPLED_PIXELS, _MOST_CROPS * images.n_pixels // len(images)))


def _square_peaks(found: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the greatest of measures (measure, 1, y, x) in each square of cells that has data."""
    found = np.where(valid, found, -np.inf)[:, 0]
    for axis in (1, 2):
        starts = np.arange(0, max(1, found.shape[axis] - _PEAK_CELLS // 2), _PEAK_CELLS)
        found = np.maximum.reduceat(found, starts, axis)
    return found[:, np.isfinite(found[0])]


def _scales(values: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Return the three arrays of a `Thermometer`, from values and peaks (measure, many)."""
    typical = np.median(values, axis=1)
    usual, high = np.maximum(
        np.quantile(peaks, [0.5, SOUND_SHARE], axis=1, method="lower") - typical, _LEAST_PEAK
    )
    return np.array([typical, usual, np.maximum(portable_math.log(high / usual), _LEAST_SPREAD)])


def _crop_scales(places: Places, crops: Sequence[Evidence]) -> np.ndarray:
    found = [(places.measures(crop), crop.valid) for crop in crops]
    return _scales(
        np.hstack([each[:, valid] for each, valid in found]),
        np.hstack([_square_peaks(*pair) for pair in found]),
    )


def _highs(model: NoveltyModel, shape: tuple[int, int], tile: Tile) -> np.ndarray:
    return model.evidence(masked(tile, model.mask)).highs(shape)


def _some_vectors(model: NoveltyModel, encoder: ResizingEncoder, count: int, tile: Tile) -> np.ndarray:
    tile, core = masked(tile, model.mask), tile.core
    grid = grid_of(encoder, tile)
    vectors = with_colours(grid, model.evidence(tile))[grid.is_own[0]]
    rng = np.random.default_rng([model.fit.settings["seed"], core.first_image, core.top, core.left])
    return vectors[sample_indices(len(vectors), count, rng)].astype(np.float16)


def _held_out_peaks(models: Mapping[int, NoveltyModel], tile: Tile) -> np.ndarray:
    return models[tile.core.first_image].peaks(tile)


def _by_image(found: Sequence[tuple[Region, T]], join: Callable[[T, T], T]) -> dict[int, T]:
    joined: dict[int, T] = {}
    for core, result in found:
        image = core.first_image
        joined[image] = join(joined[image], result) if image in joined else result
    return joined


@dataclass(frozen=True)
class Learner:
    """One fit. Sampled images are dealt into folds, and each is scored without what its fold taught."""

    images: Images
    fit: Fit
    mask: np.ndarray | None
    plan: MemoryPlan
    is_own_norm: bool  # Whether the images are those to inspect, and so not known to be normal.

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.fit.settings["seed"], step])

    def _draw(self, count: int, step: int, *, needed: int = 0) -> np.ndarray:
        """Return up to `count` images: fewer if they are very large, but `needed` if there are as many."""
        images = self.images
        affordable = _VISITED_PIXELS * len(images) // images.n_pixels
        count = min(count, max(affordable, needed if len(images) >= needed else 0))
        return sample_indices(len(images), count, self._rng(step))

    def _learn_vectors(
        self, model: NoveltyModel, encoder: ResizingEncoder
    ) -> tuple[NormalVectors, dict[int, int]]:
        """Also return the fold of each image that they were drawn from."""
        images, seed, rng = self.images, self.fit.settings["seed"], self._rng(2)
        tiles = tiles_of(images, sample_indices(len(images), SAMPLED_IMAGES, rng))
        tiles = tiles[sample_indices(len(tiles), SAMPLED_IMAGES, rng)]
        work = functools.partial(_some_vectors, model, encoder, SAMPLED_VECTORS // len(tiles))
        seen = visit(images, tiles, GRID_HALO, on_this_device(work), "encoding normal images", self.plan)
        if not (found := [(core.first_image, vectors) for core, vectors in seen if len(vectors)]):
            raise InputError(
                "the encoder's cells all lie on nodata or under `mask`; raise `size`, or mask less"
            )
        sources = np.unique([image for image, _ in found], return_inverse=True)[1]
        folds = (
            sources if sources.any() else np.arange(len(found))
        ) % FOLDS  # One image is dealt tile by tile.
        members = [
            [each for (_, each), its in zip(found, folds, strict=True) if its == fold]
            for fold in range(folds.max() + 1)
        ]
        normal = NormalVectors.learn(encoder, members, model.mixer.weights.shape[1], seed)
        distances = [
            d for fold, some in enumerate(members) for d in map(normal.without(fold).distances, some)
        ]
        scales = _scales(np.concatenate(distances)[None], np.array([list(map(peak_of, distances))]))
        typical, usual_peak, spread = scales[:, 0].tolist()
        normal = replace(normal, typical=typical, unit=usual_peak * spread / _VECTORS_WEIGHT)
        return normal, {image: fold for (image, _), fold in zip(found, folds.tolist(), strict=True)}

    def _held_out_scores(self, halo: int, held_out: Callable[[int], NoveltyModel]) -> list[tuple[float, int]]:
        """Return the scores of some images, each with its image, from the lowest on."""
        images, rate = self.images, self.fit.settings["false_alarms"]
        count = max(SAMPLED_IMAGES, math.ceil(_ALARMS_SEEN / rate))
        if len(chosen := self._draw(count, 4, needed=images_needed(rate))) < 2:
            return []
        work = functools.partial(_held_out_peaks, {image: held_out(image) for image in chosen.tolist()})
        found = visit(
            images, tiles_of(images, chosen), halo, on_this_device(work), "setting the threshold", self.plan
        )
        peaks = _by_image(found, SCORE.combine)
        scores = SCORE.rows(np.concatenate(list(peaks.values()))).tolist()
        return sorted(pair for pair in zip(scores, peaks, strict=True) if not math.isnan(pair[0]))

    def _with_threshold(self, model: NoveltyModel, held_out: Callable[[int], NoveltyModel]) -> NoveltyModel:
        """`held_out` gives the model that an image has had no part in."""
        if len(ranked := self._held_out_scores(model.halo, held_out)) < 2:
            _log.warning(
                "the normal images are too few, or too large, to hold any out, so there is no threshold"
            )
            return model
        scores, rate = np.array([score for score, _ in ranked]), self.fit.settings["false_alarms"]
        n_apart = n_far_out(scores, rate, are_normal=not self.is_own_norm)
        scores = scores[: len(scores) - n_apart]
        if n_apart and not self.is_own_norm:
            _log.warning(
                "normal images that score far above the rest, and so do not count for the threshold: %d, "
                "first of all %s; if they are sound, expect %.2g%% of false alarms",
                n_apart,
                ", ".join(self.images.name(image) for _, image in ranked[::-1][: min(n_apart, _NAMED)]),
                100 * rate_if_sound(len(scores), n_apart, rate),
            )
        return replace(model, normal_scores=scores, threshold=threshold_of(scores, rate))

    def _crops(self) -> list[Tile]:
        drawn = draw_crops(self.images, sampled_pixels(self.images), _CROP_SIDE, self._rng(0))
        crops = (masked(crop, self.mask) for crop in drawn)
        if not (kept := [crop for crop in crops if crop.valid is None or crop.valid.any()]):
            raise InputError("`mask` leaves out every sampled pixel; it must be 0 where the images count")
        return kept

    def _blank(self, crops: Sequence[Tile]) -> NoveltyModel:
        """Return a model that knows only how to scale and mix the channels."""
        pixel_range = PixelRange.learn(pixels := pixels_of(crops))
        log_scale, shades = LogScale.of(pixel_range), pixel_range(thinned(pixels))[None, None]
        mixer = Mixer.at_most(
            log_scale(Plane(shades, np.ones(shades.shape[:3], bool))).shades[0, 0], MOST_CHANNELS
        )
        nothing = Thermometer(*np.empty((3, 0)))
        return NoveltyModel(self.fit, pixel_range, log_scale, mixer, (), (), nothing, mask=self.mask)

    def learn(self, encoder: ResizingEncoder | None) -> NoveltyModel:
        images, crops = self.images, self._crops()
        blank = self._blank(crops)
        model = with_windows(blank, crops, self._rng(1))
        evidence, shape = list(map(model.evidence, crops)), places_for(images.tiling.stack_shapes)
        typical = np.median(np.hstack([each.local[:, each.valid][:, ::7] for each in evidence]), axis=1)

        chosen = self._draw(SAMPLED_IMAGES, 3)
        if by_place := len(chosen) >= LEAST_IMAGES:
            work = functools.partial(_highs, model, shape)
            found = visit(images, tiles_of(images, chosen), model.halo, work, "learning places", self.plan)
        else:
            found = [(each.core, each.highs(shape)) for each in evidence]
        highs = _by_image(found, np.fmax)
        places = Places.learn(list(highs.values()), typical, by_place=by_place)
        scales = _crop_scales(places, evidence)
        # Only widespread words are kept, so in a large sample no one image has a say in them.
        is_small = len(crops) < _FEW_CROPS and sum(crop.core.n_pixels for crop in crops) < _FEW_PIXELS
        crops, evidence = crops if is_small else [], []

        scales[2, -2:] /= _NARROW_WEIGHT
        vectors, folds = (None, {}) if encoder is None else self._learn_vectors(blank, encoder)
        thermometer = replace(Thermometer(*scales), radius=_RADIUS)
        model = replace(model, thermometer=thermometer, places=places, vectors=vectors)

        def fold_of(image: int) -> int:
            return folds.get(image, image % FOLDS)

        @functools.cache
        def held_out(fold: int) -> NoveltyModel:
            others = [each for image, each in highs.items() if fold_of(image) != fold]
            unseen = Places.learn(others, typical, by_place=by_place) if others else places
            without = replace(
                model, places=unseen, vectors=None if vectors is None else vectors.without(fold)
            )
            rest = [crop for crop in crops if fold_of(crop.core.first_image) != fold]
            return with_windows(without, rest, self._rng(1)) if rest else without

        return self._with_threshold(model, lambda image: held_out(fold_of(image)))
