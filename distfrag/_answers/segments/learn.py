"""Learning a `SegmentModel`: label some sites, learn to tell their labels, and let that label them again.

The first labels are a user's marks, or groups of wide windows or of an encoder's vectors.
"""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from distfrag._answers.segments.cues import Cues
from distfrag._answers.segments.grouping import group_vectors, group_windows
from distfrag._answers.segments.model import CellGrid, SegmentModel, VectorEvidence
from distfrag._answers.segments.sites import PATCH_CELLS, Sites, site_stride
from distfrag._data.arrays import sample_indices
from distfrag._data.images.collection import Images, Tile
from distfrag._encoders.encoder import Grid
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.model import Fit, on_this_device
from distfrag._encoders.planes import Plane
from distfrag._encoders.resizing import GRID_HALO, ResizingEncoder
from distfrag._encoders.samples import draw_crops, pixels_of
from distfrag._encoders.shades import NothingToLearnError, PixelRange, principal_axes
from distfrag._encoders.visits import tiles_of, visit
from distfrag._encoders.words.model import WordModel
from distfrag._runtime.memory import MemoryPlan

T = TypeVar("T")

SAMPLED_CELLS, _SAMPLED_TILES, _MARKED_CELLS = 140_000, 64, 100_000
_AXES = 128  # Of an encoder's vectors, which are reduced to their main components.
_TILE_CELLS = 400_000  # Of a sample of whole tiles, which must be larger to be as varied.
_CROP_WINDOWS = 3  # A crop's side.
_TAUGHT_PATCHES = 16_000
_REFITS = 2
_SITES_PER_MARK = 2  # Of those that teach the model back. More would drown the marks of a small region.
_SURE = 0.6  # The least share of the odds with which a site's own guess is taught back to the model.
_TRUST, _TRUST_IN_VECTORS = 100, 3  # The regression's C. An encoder's vectors fit a few marks too easily.
_NEVER = -1e4  # The log odds of a segment that no site belongs to.

_log = logging.getLogger("distfrag")


def _even_share(labels: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` sites, with as many of each label as there are of any."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate([each[:: -(-len(each) * len(members) // count)] for each in members])


def _taught(
    model: SegmentModel, features: np.ndarray, labels: np.ndarray, trust: float, *, balanced: bool = True
) -> SegmentModel:
    """Return the model with the table of a logistic regression from sites' features to their labels."""
    table, bias = np.zeros_like(model.table), np.full_like(model.bias, _NEVER)
    present = np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        chosen = _even_share(labels, _TAUGHT_PATCHES)
        features = features[chosen]
        if model.fit.settings["texture_only"]:
            model.cues.split(features, 1).colour[:] = 0
        usual = features.mean(axis=0)
        regression = LogisticRegression(C=trust, max_iter=60, class_weight="balanced" if balanced else None)
        fit_quietly(regression, features - usual, labels[chosen])
        fitted = present[-len(regression.coef_) :]  # Of two classes, only the second has weights.
        table[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
        # A cue that is missing, as words are at a border, then favours no segment.
        n_bins = sum(model.cues.sizes)
        for rows, shares in zip(model.cues.split(table, 0), model.cues.split(usual, 0), strict=True):
            rows -= shares @ rows
        bias -= usual[n_bins:] @ table[n_bins:]
    return replace(model, table=table, bias=bias)


def _features(sites: Sites) -> np.ndarray:
    return np.hstack([sites.shares([PATCH_CELLS])[0], sites.vectors()])


def _marked_features(
    model: SegmentModel, marks: Mapping[int, np.ndarray], most: int, tile: Tile
) -> tuple[np.ndarray, np.ndarray]:
    core, own = tile.core, marks[tile.core.first_image]
    own = own[((own[:, :2] >= (core.top, core.left)) & (own[:, :2] < (core.bottom, core.right))).all(axis=1)]
    sites = Sites(model.scene(tile), model, 1, own[_even_share(own[:, 2], most)])
    return _features(sites), sites.marked


def sampled_tiles(images: Images, grid: CellGrid) -> int:
    """Return how many whole tiles a fit may hold."""
    largest = int(np.minimum(images.tiling.stack_shapes, images.tiling.side).prod(axis=1).max())
    return int(np.clip(_TILE_CELLS * grid.side**2 // largest, 1, _SAMPLED_TILES))


def _seen(encoder: ResizingEncoder | None, tile: Tile) -> tuple[Tile, Grid | None]:
    tile = replace(tile, pixels=tile.pixels.copy())  # A view would hold its whole block.
    return tile, None if encoder is None else encoder.grid(tile)


def _vector_evidence(encoder: ResizingEncoder, grids: Sequence[Grid]) -> VectorEvidence:
    vectors = np.concatenate(
        [grid.vectors.reshape(-1, grid.vectors.shape[3])[:: 1 + len(grids) // 8] for grid in grids]
    )
    variances, axes = principal_axes(vectors, most_values=vectors.size)
    return VectorEvidence(
        encoder, (axes[:, :_AXES] / np.sqrt(max(variances.sum(), 1e-12))).astype(np.float32)
    )


@dataclass(frozen=True)
class Learner:
    """One fit. `marks` are those of `Labels.on`, and `values` the labels that they stand for."""

    images: Images
    fit: Fit
    plan: MemoryPlan
    words: WordModel | None
    encoder: ResizingEncoder | None
    marks: Mapping[int, np.ndarray] | None = None
    values: np.ndarray | None = None

    def _visit(self, tiles: np.ndarray, halo: int, work: Callable[[Tile], T], title: str) -> list[T]:
        return [
            result for _, result in visit(self.images, tiles, halo, on_this_device(work), title, self.plan)
        ]

    def _marked_tiles(self, marks: Mapping[int, np.ndarray]) -> np.ndarray:
        tiling = self.images.tiling
        blocks = {
            image: tiling.blocks_at(np.full(len(own), image), own[:, 0], own[:, 1])
            for image, own in marks.items()
        }
        return np.array([(block, image) for image, some in blocks.items() for block in np.unique(some)])

    def _sample(self, grid: CellGrid, rng: np.random.Generator) -> list[tuple[Tile, Grid | None]]:
        """Return crops or, for an encoder or marks, whole tiles: the marked ones, if there are marks."""
        images, pixels = self.images, SAMPLED_CELLS * grid.side**2
        if self.encoder is None and self.marks is None:
            return [(crop, None) for crop in draw_crops(images, pixels, _CROP_WINDOWS * grid.window, rng)]
        if self.marks is None:
            tiles = tiles_of(images, sample_indices(len(images), _SAMPLED_TILES, rng))
        else:
            tiles = self._marked_tiles(self.marks)
        tiles = tiles[sample_indices(len(tiles), sampled_tiles(images, grid), rng)]
        halo = 0 if self.encoder is None else GRID_HALO
        found = self._visit(tiles, halo, functools.partial(_seen, self.encoder), "reading a sample")
        if not (found := [pair for pair in found if pair[0].valid is None or pair[0].valid.any()]):
            raise NothingToLearnError(
                "every sampled pixel is nodata; check `nodata`, or cut the images to their data"
            )
        return found

    def _untaught(self) -> tuple[SegmentModel, list[Sites]]:
        """Return a model that knows the cues and no segments yet, and the sites of a sample."""
        settings, words = self.fit.settings, self.words
        grid, seed = CellGrid(int(settings["window"])), settings["seed"]
        tiles, grids = zip(*self._sample(grid, np.random.default_rng([seed, 0])), strict=True)
        pixel_range = PixelRange.learn(pixels_of(tiles)) if words is None else words.pixel_range
        planes = [Plane.of(tile, pixel_range(tile.pixels), grid.side) for tile in tiles]
        cues = Cues.learn(planes, words, np.random.default_rng([seed, 1]))
        vectors = None if self.encoder is None else _vector_evidence(self.encoder, grids)
        n_features = sum(cues.sizes) + (0 if vectors is None else vectors.axes.shape[1])
        n_segments = settings["n_segments"] if self.values is None else len(self.values)
        blank = np.zeros((n_features, n_segments), np.float32)
        model = SegmentModel(self.fit, pixel_range, cues, grid, blank, blank[0], "", vectors, self.values)
        stride = site_stride(grid, sum(tile.core.n_pixels for tile in tiles))
        return model, [Sites(scene, model, stride) for scene in map(model.scene, tiles, grids)]

    def _from_groups(self, model: SegmentModel, sample: Sequence[Sites]) -> SegmentModel:
        """Segments are numbered from the largest in the sample."""
        settings, grid, cues, n_segments = self.fit.settings, model.grid, model.cues, len(model.bias)
        starts = np.cumsum([0, *map(len, sample)])
        neighbours = np.hstack(
            [start + sites.neighbours(grid.span) for start, sites in zip(starts, sample, strict=False)]
        )
        if starts[-1] < n_segments or not neighbours.size:
            raise NothingToLearnError(
                f"the images hold too little data for {n_segments} segments with a window of {grid.window}; "
                "lower `n_segments` or `window`"
            )
        if self.encoder is None:
            windows, features = np.concatenate(
                [sites.shares([grid.span, PATCH_CELLS]) for sites in sample], axis=1
            )
            colours = None if settings["texture_only"] else cues.colours
            grouping = group_windows(
                cues.split(windows, 1),
                cues.split(features, 1),
                colours,
                neighbours,
                n_segments,
                settings["seed"],
            )
        else:
            features = np.concatenate([_features(sites) for sites in sample])
            grouping = group_vectors(features[:, sum(cues.sizes) :], neighbours, n_segments, settings["seed"])
        _log.info("the segments differ most clearly in %s", grouping.cues)

        labels = grouping.labels
        model = _taught(replace(model, told_by=grouping.cues), features, labels, _TRUST)
        for _ in range(_REFITS):
            refined = np.concatenate([sites.log_odds(model).argmax(axis=0) for sites in sample])
            if len(np.unique(refined)) < len(np.unique(labels)):
                break
            labels, model = refined, _taught(model, features, refined, _TRUST)
        order = np.argsort(-np.bincount(labels, minlength=n_segments), kind="stable")
        return replace(model, table=np.ascontiguousarray(model.table[:, order]), bias=model.bias[order])

    def _from_marks(
        self, model: SegmentModel, sample: Sequence[Sites], marks: Mapping[int, np.ndarray]
    ) -> SegmentModel:
        """The marks show a small part of each region, so the sites that an encoder is sure of join them."""
        tiles = self._marked_tiles(marks)
        most = max(len(model.bias), _MARKED_CELLS // len(tiles))
        work = functools.partial(_marked_features, model, marks, most)
        found = self._visit(tiles, model.halo, work, "reading the labelled places")
        marked, labels = map(np.concatenate, zip(*found, strict=True))
        if len(np.unique(labels)) < 2:
            raise NothingToLearnError(
                "the marks of all labels, or of all but one, lie on nodata; mark pixels that have data"
            )
        model = replace(model, told_by="the given labels")
        if (
            self.encoder is None
        ):  # The Potts model wears small regions down, and each refit would do so again.
            return _taught(model, marked, labels, _TRUST)
        model = _taught(model, marked, labels, _TRUST_IN_VECTORS)
        step = 1 + sum(map(len, sample)) // (_SITES_PER_MARK * len(marked))
        features = np.concatenate([_features(sites)[::step] for sites in sample])
        for _ in range(_REFITS):
            odds = softmax(np.hstack([sites.log_odds(model)[:, ::step] for sites in sample]), axis=0)
            sure = np.flatnonzero(odds.max(axis=0) > _SURE)
            guessed = np.concatenate([labels, odds[:, sure].argmax(axis=0)])
            model = _taught(
                model, np.vstack([marked, features[sure]]), guessed, _TRUST_IN_VECTORS, balanced=False
            )
        return model

    def learn(self) -> SegmentModel:
        model, sample = self._untaught()
        if self.marks is None:
            return self._from_groups(model, sample)
        return self._from_marks(model, sample, self.marks)
