"""The job of `subset`."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np

from distfrag._answers.curation.duplicates_job import PassingSearch
from distfrag._answers.curation.found import is_table, open_copies, read_copies
from distfrag._answers.curation.options import DuplicatesOptions, SubsetOptions
from distfrag._answers.curation.subset import Pool, Subset, is_listed, is_stored_copy, tree_of
from distfrag._methods.kmeans.store import ranking_of
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import real_number, seed_from, whole_number, whole_numbers
from distfrag._runtime.sources import Computed
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import SUFFIXES, Columns, plan_table, write_table
from distfrag._views.results import open_results
from distfrag._views.tables.labels import label_table


def _chosen_in(subset: Subset, labels: Source, index: int) -> Columns:
    block = Block(index, Source(subset.pool.labels.shape[0], labels.block_rows), [])
    places = subset.rows_in(block) - block.start
    return {name: column.take(places) for name, column in labels.read(index).items()}


def _levels(tree: int | Sequence[int] | str | None, n_clusters: int) -> list[int]:
    """Return the number of nodes at each level above the clusters, from the lowest up."""
    counts = [] if tree is None else whole_numbers("tree", tree)[::-1]
    if counts and counts[0] >= n_clusters:
        raise InputError(
            f"`tree` must have fewer nodes at each level than the {n_clusters:,} clusters, not {counts[0]:,}"
        )
    return counts


class SubsetJob(Job):
    destination: FileDestination

    def __init__(self, options: SubsetOptions) -> None:
        self._size, self._seed = whole_number("n", options.n), seed_from(options.seed)
        self._outliers = real_number("without_outliers", options.without_outliers)
        if self._outliers >= 1:
            raise InputError(f"`without_outliers` is a share, such as 0.01, not {self._outliers:g}")
        results = self._results = open_results(options.input)
        self._clusters, self._labels = results["kmeans"], label_table(results)
        if not results.has_labels:
            raise InputError(f"{self._clusters} holds a model but no labels; make them with `distfrag apply`")
        if self._size > results.n_patches:
            raise InputError(f"cannot choose {self._size:,} of {results.n_patches:,} rows; lower `n`")
        self._tree = _levels(options.tree, self._clusters["centers"].shape[0])
        self._copies, self._search = options.without_copies, None
        reads: list[Location | Store] = list(results.reads)
        if isinstance(self._copies, str | os.PathLike):
            reads.append(self._copies if is_table(self._copies) else open_copies(self._copies, self._results))
        elif self._copies is not None:
            within = real_number("without_copies", self._copies)
            self._search = PassingSearch(
                results, DuplicatesOptions(options.input, options.output, within, force=options.force)
            )
        self.destination = FileDestination(options.output, SUFFIXES, overwrite=options.overwrite, reads=reads)

    def plan(self) -> None:
        plan_table(self.destination.suffix, compiles=bool(self._tree) or self._search is not None)

    def _is_copy(self) -> Callable[[Block], np.ndarray] | None:
        if self._search is not None:
            return functools.partial(is_stored_copy, self._search.run()["group"])
        if not isinstance(self._copies, str | os.PathLike):
            return None
        if not is_table(self._copies):
            return functools.partial(is_stored_copy, open_copies(self._copies, self._results)["group"])
        dropped = [batch.patch[~batch.keep].to_numpy() for batch in read_copies(self._copies, self._results)]
        return functools.partial(is_listed, np.sort(np.concatenate([np.empty(0, np.int64), *dropped])))

    def work(self, output: IO[bytes]) -> Summary:
        clusters = self._clusters
        pool = Pool(clusters["labels"], ranking_of(clusters), clusters["centers"].shape[0], self._is_copy())
        centers = clusters["centers"].read().reshape(pool.n_clusters, -1)
        pool = pool.without_outliers(self._outliers) if self._outliers else pool
        subset = Subset.draw(pool, self._size, tree_of(centers, self._tree, self._seed), self._seed)
        labels, census, quotas = self._labels, subset.census, subset.quotas
        table = Computed(
            functools.partial(_chosen_in, subset, labels), clusters["labels"].shape[0], labels.block_rows
        )
        return {
            "path": str(self.destination),
            "n_patches": write_table(table, output, self.destination.suffix),
            "chosen_from": int(census.sizes.sum()),
            "copies_left_out": census.copies,
            "outliers_left_out": census.outliers,
            "n_clusters": int(np.count_nonzero(quotas)),
            "most_from_a_cluster": int(quotas.max()),
            "clusters_taken_whole": int(np.count_nonzero((quotas == census.sizes) & (quotas > 0))),
        }

    def conclude(self, summary: Summary) -> Summary:
        if self._search is not None:
            self._search.remove()
        return summary
