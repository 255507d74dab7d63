"""Normal vectors of an encoder's grid, as k-means centres. They take the place of PatchCore's coreset.

The normal images are dealt into *folds*, each with its own centres. A vector's distance is its mean distance
from the few nearest folds but the very nearest. So no image vouches for itself, nor one flaw for its like.
A held-out image lacks its own fold. To be comparable, a new one gets the mean over leaving out each fold.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from distfrag._answers.novelty.measures import CELL
from distfrag._answers.novelty.places import Evidence
from distfrag._data.images.collection import Tile, assemble
from distfrag._encoders.encoder import Grid
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.parts import Stored
from distfrag._encoders.planes import interpolated
from distfrag._encoders.resizing import GRID_HALO, ResizingEncoder
from distfrag._encoders.visits import one_image
from distfrag._encoders.words.model import LLOYD_STEPS
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._neighbours.search import Search

FOLDS, CENTERS = 8, 128
_VECTORS_PER_CENTER = 8  # At least.
_WITNESSES = 3  # The folds whose distances count.
_COLOUR_SPREAD, _LEAST_SPREAD = 0.25, 0.05  # The first is a share of the vectors' own spread.
_PEAK_SHARE = 0.01  # Of an image's vectors. Their mean distance is steadier than the greatest one.


def peak_of(distances: np.ndarray) -> float:
    return float(np.sort(distances)[-max(1, round(_PEAK_SHARE * len(distances))) :].mean())


def _witnesses(n_folds: int) -> np.ndarray:
    """Return the weights of the folds' distances, from the nearest on."""
    weights = np.zeros(n_folds)
    weights[min(1, n_folds - 1) :][:_WITNESSES] = 1
    return weights / weights.sum()


def _witnesses_without_each(n_folds: int) -> np.ndarray:
    fewer = _witnesses(max(1, n_folds - 1))
    return np.mean([np.insert(fewer, rank, 0) for rank in range(n_folds)], axis=0) if n_folds > 1 else fewer


def grid_of(encoder: ResizingEncoder, tile: Tile) -> Grid:
    """The windows need a wider halo than the encoder is to see."""
    return encoder.grid(assemble(tile.core, tile.core.grown(GRID_HALO).overlap(tile.extent), [tile]))


def with_colours(grid: Grid, evidence: Evidence, image: int = 0) -> np.ndarray:
    """Return the vectors (row, column, value) of a grid of one image, and after each its cell's colour."""
    places = (
        (own - cells[0]) / CELL + 0.5 for own, cells in zip(grid.middles, evidence.middles, strict=True)
    )
    return np.dstack([grid.vectors[0], *interpolated(evidence.colours[:, image], *places)])


@dataclass(frozen=True, eq=False)
class NormalVectors:
    """A network is nearly blind to brightness, so each vector is joined by its colour, scaled by `gains`.

    `witnesses` weigh the folds' distances, if not as `_witnesses` does. A distance gives heat by how many
    `unit` it lies above `typical`. Early models of format 3 have none of the three.
    """

    encoder: Annotated[ResizingEncoder, Stored("encoder")]
    folds: Annotated[tuple[np.ndarray, ...], Stored("folds")]  # The centres of each.
    gains: Annotated[np.ndarray, Stored("gains")]
    witnesses: Annotated[np.ndarray | None, Stored("witnesses")] = None
    typical: Annotated[float, Stored("typical")] = 0.0
    unit: Annotated[float, Stored("unit")] = 1.0

    @classmethod
    def learn(
        cls, encoder: ResizingEncoder, folds: Sequence[Sequence[np.ndarray]], n_colours: int, seed: int
    ) -> Self:
        """Learn from the vectors `with_colours` of the tiles of each fold."""
        variances = np.concatenate([tile[::8] for fold in folds for tile in fold]).var(
            axis=0, dtype=np.float32
        )
        own, colour = (np.sqrt(each.sum()) for each in np.split(variances, [-n_colours]))
        gains = np.ones_like(variances)
        gains[-n_colours:] = _COLOUR_SPREAD * own / max(colour, _LEAST_SPREAD)

        def centers(vectors: np.ndarray) -> np.ndarray:
            count = int(np.clip(len(vectors) // _VECTORS_PER_CENTER, 1, CENTERS))
            kmeans = RobustKMeans(count, max_iter=LLOYD_STEPS, random_state=seed)
            return np.asarray(fit_quietly(kmeans, vectors).cluster_centers_, np.float32)

        learned = tuple(centers(np.concatenate(fold) * gains) for fold in folds)
        return cls(encoder, learned, gains, _witnesses_without_each(len(folds)))

    def without(self, fold: int) -> Self:
        others = tuple(each for i, each in enumerate(self.folds) if i != fold)
        is_left_out = 0 < len(others) < len(self.folds)
        return dataclasses.replace(self, folds=others, witnesses=None) if is_left_out else self

    @functools.cached_property
    def _searches(self) -> list[Search]:
        return [Search(centers.astype(float)) for centers in self.folds]

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors * self.gains
        squares = np.sort([search.nearest(vectors, 1)[1][:, 0] for search in self._searches], axis=0)
        weights = _witnesses(len(squares)) if self.witnesses is None else self.witnesses
        return (weights[:, None] * squares).sum(axis=0)

    def measure(self, tile: Tile, evidence: Evidence) -> np.ndarray:
        """Return (n, y, x) at the evidence's cells, from distances that are scaled to peak at `peak_of`."""
        maps = []
        for image in range(tile.core.first_image, tile.core.images.stop):
            grid = grid_of(self.encoder, one_image(tile, image))
            vectors, (counts,) = with_colours(grid, evidence, image - tile.core.first_image), grid.is_own
            distances = self.distances(vectors.reshape(counts.size, -1)).reshape(counts.shape)
            own = distances[counts] if counts.any() else distances.ravel()
            values = grid.interpolated(np.minimum(distances, own.max()), *evidence.middles)
            maps.append(values * (peak_of(own) / (values.max() or 1)))
        return np.maximum(np.array(maps, np.float32) - self.typical, 0) / self.unit
