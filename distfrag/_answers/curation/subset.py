"""Choosing rows evenly over the clusters, with only counts coming back to the driver.

Each row gets a random key from its number and the seed, and each cluster gives the rows of its least
keys. So a row is chosen if its key is at most its cluster's threshold, which a few passes find.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._answers.curation.groups import random_keys
from distfrag._data.rows.arrays import as_rows
from distfrag._methods.kmeans.learners import SquaredLearner
from distfrag._neighbours.search import Search
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import StoredArray

_ROWS_AT_ONCE = 1 << 18
_TABLE_BITS = 19  # A table of counts has about 2^19 entries.


class Keyed(NamedTuple):
    classes: np.ndarray
    keys: np.ndarray  # uint64


def even_quotas(sizes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Share out `total`. A small cluster gives all it has, and the others' shares differ by at most 1."""
    low, high = 0, int(sizes.max())
    while low < high:
        share = (low + high + 1) // 2
        low, high = (share, high) if np.minimum(sizes, share).sum() <= total else (low, share - 1)
    quotas, order = np.minimum(sizes, low), rng.permutation(len(sizes))
    quotas[order[sizes[order] > low][: total - quotas.sum()]] += 1
    return np.asarray(quotas)


def tree_of(centers: np.ndarray, counts: Sequence[int], seed: int) -> list[np.ndarray]:
    """Cluster the centres again and again, and return each node's parent, from the leaves up.

    Each centre counts once, whatever its cluster's size. So the upper levels spread over the space, where
    the leaves crowd where the rows do (Vo et al. 2024, Automatic data curation for self-supervised learning).
    """
    parents = []
    for count in counts:
        upper = SquaredLearner(n_clusters=count, seed=seed).fit(as_rows(centers)).model.centers
        parents.append(Search(upper).labels(centers))
        centers = upper
    return parents


def tree_quotas(
    sizes: np.ndarray, parents: Sequence[np.ndarray], total: int, rng: np.random.Generator
) -> np.ndarray:
    """Share `total` evenly among the top nodes, each one's share among its children, and so on down."""
    if not parents:
        return even_quotas(sizes, total, rng)
    n_nodes = len(parents[1]) if len(parents) > 1 else 0
    shares = tree_quotas(np.bincount(parents[0], sizes, n_nodes).astype(np.int64), parents[1:], total, rng)
    quotas = np.zeros_like(sizes)
    for node in np.flatnonzero(shares):
        children = np.flatnonzero(parents[0] == node)
        quotas[children] = even_quotas(sizes[children], shares[node], rng)
    return quotas


def _count_digits(
    keyed: Callable[[Block], Keyed], prefixes: np.ndarray, shift: int, bits: int, block: Block
) -> np.ndarray:
    classes, keys = keyed(block)
    digits = (keys - prefixes[classes]) >> np.uint64(shift)  # Keys below the prefix wrap round.
    inside = digits < 1 << bits
    places = (classes[inside].astype(np.int64) << bits) + digits[inside].astype(np.int64)
    return np.bincount(places, minlength=len(prefixes) << bits).reshape(len(prefixes), -1)


def thresholds(source: Source, keyed: Callable[[Block], Keyed], ranks: np.ndarray) -> np.ndarray:
    """Return for each class a number that its `ranks` least keys, and their equals, do not exceed.

    It is a radix selection: each pass settles the next few bits. Ranks count from 1.
    """
    prefixes, ranks, each = np.zeros(len(ranks), np.uint64), ranks.copy(), np.arange(len(ranks))
    step, shift = min(16, max(4, _TABLE_BITS - len(ranks).bit_length())), 64
    while shift:
        bits = min(step, shift)
        shift -= bits
        work = functools.partial(_count_digits, keyed, prefixes, shift, bits)
        counts = run_pass(source, work, operator.add, title="choosing rows", minor=True)
        totals = counts.cumsum(axis=1)
        digits = (totals >= ranks[:, None]).argmax(axis=1)
        ranks -= totals[each, digits] - counts[each, digits]
        prefixes = prefixes + (digits.astype(np.uint64) << np.uint64(shift))
        if ((ranks == counts[each, digits]) | (ranks == 0)).all():
            break
    return prefixes + np.uint64((1 << shift) - 1)


@dataclass(frozen=True)
class Pool:
    """The rows to choose from: not those of which `is_copy` says so, nor those beyond `farthest`."""

    labels: StoredArray
    distances: StoredArray
    n_clusters: int
    is_copy: Callable[[Block], np.ndarray] | None = None
    farthest: np.uint64 | None = None  # The bits of a distance, which sort as distances do.

    @property
    def source(self) -> Source:
        chunk_rows = self.labels.chunk_rows
        return Source(self.labels.shape[0], chunk_rows * max(1, _ROWS_AT_ONCE // chunk_rows))

    def _distance_keys(self, block: Block) -> Keyed:
        return Keyed(np.zeros(len(block), np.int8), np.abs(_read(self.distances, block)).view(np.uint64))

    def without_outliers(self, share: float) -> "Pool":
        """Leave out that share of all rows which is farthest from its centres. Ties stay."""
        n_rows = self.labels.shape[0]
        rank = np.array([n_rows - min(n_rows - 1, round(share * n_rows))])
        return dataclasses.replace(self, farthest=thresholds(self.source, self._distance_keys, rank)[0])

    def _faults(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Say of each row whether it is a copy, and whether it is otherwise an outlier."""
        is_copy = is_far = np.zeros(len(block), bool)
        if self.is_copy is not None:
            is_copy = self.is_copy(block)
        if self.farthest is not None:
            is_far = self._distance_keys(block).keys > self.farthest
        return is_copy, is_far & ~is_copy

    def members(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and the clusters of a block's rows that are in the pool."""
        places = np.flatnonzero(~np.logical_or(*self._faults(block)))
        return block.start + places, _read(self.labels, block)[places]

    def _count(self, block: Block) -> "Census":
        is_copy, is_far = self._faults(block)
        sizes = np.bincount(_read(self.labels, block)[~(is_copy | is_far)], minlength=self.n_clusters)
        return Census(sizes, int(is_copy.sum()), int(is_far.sum()))

    def census(self) -> "Census":
        return run_pass(self.source, self._count, Census.merged, title="counting rows", minor=True)


class Census(NamedTuple):
    sizes: np.ndarray
    copies: int
    outliers: int

    def merged(self, other: "Census") -> "Census":
        return Census(*map(operator.add, self, other))


def _read(array: StoredArray, block: Block) -> np.ndarray:
    return array.take(np.arange(block.start, block.stop))


def is_stored_copy(groups: StoredArray, block: Block) -> np.ndarray:
    names = _read(groups, block)
    return (names >= 0) & (names != np.arange(block.start, block.stop))


def is_listed(rows: np.ndarray, block: Block) -> np.ndarray:
    """Say of each row of a block whether it is among the sorted `rows`."""
    is_among = np.zeros(len(block), bool)
    is_among[rows[slice(*np.searchsorted(rows, [block.start, block.stop]))] - block.start] = True
    return is_among


def _keyed_members(pool: Pool, salt: np.uint64, block: Block) -> Keyed:
    rows, clusters = pool.members(block)
    return Keyed(clusters, random_keys(rows, salt))


@dataclass(frozen=True)
class Subset:
    pool: Pool
    census: Census
    quotas: np.ndarray
    salt: np.uint64
    limits: np.ndarray

    @classmethod
    def draw(cls, pool: Pool, size: int, parents: Sequence[np.ndarray], seed: int) -> "Subset":
        census = pool.census()
        if size > (available := int(census.sizes.sum())):
            left = " left without copies and outliers" if census.copies or census.outliers else ""
            raise InputError(f"cannot choose {size:,} of the {available:,} rows{left}; lower `n`")
        quotas = tree_quotas(census.sizes, parents, size, np.random.default_rng([seed, 0]))
        salt = np.random.default_rng([seed, 1]).integers(2**64, dtype=np.uint64)
        limits = thresholds(pool.source, functools.partial(_keyed_members, pool, salt), quotas)
        return cls(pool, census, quotas, salt, limits)

    def rows_in(self, block: Block) -> np.ndarray:
        rows, clusters = self.pool.members(block)
        return np.asarray(
            rows[(random_keys(rows, self.salt) <= self.limits[clusters]) & (self.quotas[clusters] > 0)]
        )
