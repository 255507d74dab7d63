"""The most and least typical patches of a k-means store, found by one pass."""

import functools
from typing import NamedTuple

import numpy as np

from distfrag._methods.kmeans.store import ranking_of
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.store import Store

_ROW = np.dtype([("patch", np.int64), ("cluster", np.int64), ("distance", np.float64)])


class Extremes(NamedTuple):
    """Rows of (patch, cluster, held-out distance), the most extreme first. Ties go to the earlier patch."""

    nearest: np.ndarray
    farthest: np.ndarray
    overall: np.ndarray

    def of_cluster(self, cluster: int) -> tuple[list[int], list[int]]:
        """Return a cluster's typical patches, and its least typical ones that are not among them."""
        near, far = (
            rows["patch"][rows["cluster"] == cluster].tolist() for rows in (self.nearest, self.farthest)
        )
        return near, [patch for patch in far if patch not in near]


class _Counts(NamedTuple):
    nearest: int
    farthest: int
    overall: int


def _first_of_each(rows: np.ndarray, sign: int, count: int) -> np.ndarray:
    rows = rows[np.lexsort((rows["patch"], sign * rows["distance"], rows["cluster"]))]
    return rows[np.arange(len(rows)) - np.searchsorted(rows["cluster"], rows["cluster"]) < count]


def _keep(counts: _Counts, *parts: Extremes) -> Extremes:
    near, far, overall = (np.concatenate(rows) for rows in zip(*parts, strict=True))
    overall = overall[np.lexsort((overall["patch"], -overall["distance"]))[: counts.overall]]
    return Extremes(
        _first_of_each(near, 1, counts.nearest), _first_of_each(far, -1, counts.farthest), overall
    )


def _of_block(
    labels: StoredArray,
    distance: StoredArray,
    clusters: np.ndarray,
    counts: _Counts,
    block: Block,
) -> Extremes:
    rows = np.empty(len(block), _ROW)
    rows["patch"] = np.arange(block.start, block.stop)
    rows["cluster"], rows["distance"] = labels.read_chunk(block.index), distance.read_chunk(block.index)
    members = rows[np.isin(rows["cluster"], clusters)]
    return _keep(counts, Extremes(members, members, rows))


def find_extremes(
    store: Store, clusters: np.ndarray, *, nearest: int, farthest: int, overall: int
) -> Extremes:
    """Find each of these clusters' `nearest` and `farthest` members, and the `overall` farthest patches."""
    if "labels" not in store:
        raise InputError(f"{store} holds only centres; label the patches with `distfrag apply`")
    labels, counts = store["labels"], _Counts(nearest, farthest, overall)
    return run_pass(
        Source(labels.shape[0], labels.chunk_rows),
        functools.partial(_of_block, labels, ranking_of(store), clusters, counts),
        functools.partial(_keep, counts),
        title="finding the least typical patches",
        minor=True,
    )
