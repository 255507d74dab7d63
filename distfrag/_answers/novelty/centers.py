"""Normal vectors of an encoder's grid, as k-means centres. They take the place of PatchCore's coreset.

The normal images are dealt into *folds*, each with its own centres. A vector's distance is the mean of its
distances from the folds, without the least. So no image vouches for itself, nor one flaw for its like.
"""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from distfrag._data.images.tiles import Tile
from distfrag._encoders.fitting import fit_quietly
from distfrag._encoders.parts import Stored
from distfrag._encoders.resizing import ResizingEncoder
from distfrag._encoders.visits import one_image
from distfrag._encoders.words.model import LLOYD_STEPS
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._neighbours.search import Search

FOLDS, CENTERS = 8, 128
_VECTORS_PER_CENTER = 8  # At least.
_PEAK_SHARE = 0.01  # Of an image's vectors. Their mean distance is steadier than the greatest one.


def peak_of(distances: np.ndarray) -> float:
    return float(np.sort(distances)[-max(1, round(_PEAK_SHARE * len(distances))) :].mean())


@dataclass(frozen=True, eq=False)
class NormalVectors:
    encoder: Annotated[ResizingEncoder, Stored("encoder")]
    folds: Annotated[tuple[np.ndarray, ...], Stored("folds")]  # The centres of each.

    @classmethod
    def learn(cls, encoder: ResizingEncoder, folds: Iterable[np.ndarray], seed: int) -> Self:
        def centers(vectors: np.ndarray) -> np.ndarray:
            count = int(np.clip(len(vectors) // _VECTORS_PER_CENTER, 1, CENTERS))
            kmeans = RobustKMeans(count, max_iter=LLOYD_STEPS, random_state=seed)
            return np.asarray(fit_quietly(kmeans, vectors).cluster_centers_, np.float32)

        return cls(encoder, tuple(map(centers, folds)))

    def without(self, fold: int | None) -> Self:
        return dataclasses.replace(
            self, folds=tuple(each for i, each in enumerate(self.folds) if i != fold) or self.folds
        )

    @functools.cached_property
    def _searches(self) -> list[Search]:
        return [Search(centers.astype(float)) for centers in self.folds]

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        squares = np.sort([search.nearest(vectors, 1)[1][:, 0] for search in self._searches], axis=0)
        return squares[min(1, len(squares) - 1) :].mean(axis=0)

    def measure(self, tile: Tile, middles: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return distances (n, y, x) at some rows and columns, scaled so that each map peaks at `peak_of`."""
        maps = []
        for image in range(tile.core.first_image, tile.core.images.stop):
            grid = self.encoder.grid(one_image(tile, image))
            (vectors,), (counts,) = grid.vectors, grid.is_own
            distances = self.distances(vectors.reshape(counts.size, -1)).reshape(counts.shape)
            own = distances[counts] if counts.any() else distances.ravel()
            values = grid.interpolated(np.minimum(distances, own.max()), *middles)
            maps.append(values * (peak_of(own) / (values.max() or 1)))
        return np.array(maps, np.float32)
