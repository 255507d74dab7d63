"""The jobs of `duplicates`, to a store or to a table, and of `export duplicates`."""

import functools
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import IO

import numpy as np

from distfrag._answers.curation.groups import BYTES_PER_COPY, Groups
from distfrag._answers.curation.options import DuplicatesOptions
from distfrag._answers.curation.pairs import entry_dtype
from distfrag._answers.curation.plan import SAMPLE_BYTES, Plan, plan_search, planning_bytes, sample_size
from distfrag._answers.curation.search import CopySearch, Found, task_bytes
from distfrag._answers.curation.spread import SpreadJob
from distfrag._answers.curation.store import KIND, copy_table, crowd_warning, declare_groups, write_groups
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.checks import naming_zero_vectors
from distfrag._data.rows.joined import join_rows
from distfrag._data.rows.origins import Origins
from distfrag._data.rows.relatives import made_from
from distfrag._data.rows.store import ZeroVectorError
from distfrag._neighbours.reading import METRICS, DirectedRows
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs, run_job
from distfrag._runtime.memory import plan_all, plan_memory
from distfrag._runtime.options import ExportOptions, Summary
from distfrag._runtime.parameters import one_of, real_number
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import CHECKPOINTS, Store, is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import SUFFIXES, plan_table, write_table
from distfrag._views.results import Results, open_results

_HOPELESS_HOURS = 240  # Of one processor.
_RULE = "near a kept row"  # So that a store whose groups are chains does not pass for the same work.

_log = logging.getLogger("distfrag")


def _group(found: Found, n_rows: int, arrays: Mapping[str, StoredArray], _: Block) -> Summary:
    """This is one task, so that what grows with the copies stays with a worker."""
    groups = Groups.of(n_rows, n_own := arrays["group"].shape[0], found.turns, found.repeats)
    write_groups(arrays, groups)
    sizes, is_dropped = np.unique_counts(groups.group).counts, groups.group != groups.rows
    return {
        "n_groups": len(sizes),
        "n_with_copies": len(groups.rows),
        "n_to_drop": int(np.count_nonzero(is_dropped)),
        **({"n_leaks": int(np.count_nonzero(groups.group >= n_own))} if n_rows > n_own else {}),
        "largest_group": int(sizes.max(initial=0)),
        "n_unequal": int(np.count_nonzero(groups.distance[is_dropped])),
    }


def _metric_of(options: DuplicatesOptions, results: Results) -> str:
    of_model = results["kmeans"].settings.get("metric") if "kmeans" in results else None
    return one_of("metric", options.metric or of_model or "euclidean", METRICS)


def _other_rows(location: Location | None) -> Rows | None:
    return None if location is None else open_results(location, ["kmeans"]).require_rows()


class SearchJob(Job):
    """Fills a store of near copies. Its scratch files lie among its checkpoints."""

    destination: StoreDestination

    def __init__(self, options: DuplicatesOptions, results: Results) -> None:
        self._within, self._metric = real_number("within", options.within), _metric_of(options, results)
        self._exact, self.force = options.exact, options.force
        if self._metric == "cosine" and self._within >= 2:
            raise InputError(
                f"no two unit vectors are more than 2 apart; lower `within` from {self._within:g}"
            )
        self._own, self._against = results.require_rows(), _other_rows(options.against)
        self._rows = join_rows([self._own, self._against]) if self._against else self._own
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings={"within": self._within, "metric": self._metric, "exact": self._exact, "rule": _RULE},
            inputs={"patches": self._own.fingerprint}
            | ({"against": self._against.fingerprint} if self._against else {}),
            overwrite=options.overwrite,
            reads=[store for store in [*results.reads, *self._rows.stores] if store.kind != KIND],
        )

    def plan(self) -> Needs:
        rows, begun = self._rows, self.destination.begun
        sample = 4 * min(SAMPLE_BYTES, 8 * rows.n_values * sample_size(rows))
        plan = functools.partial(plan_memory, "the search for copies", driver_bytes=sample)
        plan_all(
            [
                lambda: plan(driver_bytes=sample + planning_bytes(rows)),
                lambda: plan(task_bytes=task_bytes(rows)),
            ]
        )
        self._memory = plan(task_bytes=task_bytes(rows))
        if saved := begun and begun.load_checkpoint("plan"):
            self._plan = Plan.from_record(saved)
        else:
            self._plan = plan_search(rows, self._within, cosine=self._metric == "cosine", exact=self._exact)
        comparisons, hours, hopeless = self._plan.comparisons, self._plan.seconds / 3600, ""
        cure = "lower `within`, or leave out `exact`" if self._exact else "lower `within`"
        if hours > _HOPELESS_HOURS:
            hopeless = f"this would compare {comparisons:.1g} pairs, for {hours:,.0f} processor hours; {cure}"
        scratch = self._plan.entries.sum() * entry_dtype(self._plan.width).itemsize
        return Needs(bytes=scratch, files=rows.n_blocks, hopeless=hopeless, cure=cure)

    def work(self, output: Output) -> Summary:
        rows, plan, scratch = self._rows, self._plan, output.folder / CHECKPOINTS / "search"
        n_own = self._own.n_rows
        output.save_checkpoint("plan", **plan.record())
        with naming_zero_vectors(self._rows, output):
            links = CopySearch(
                DirectedRows(rows) if plan.cosine else rows, n_own, self._within, plan, scratch, self._memory
            ).find_links()
        needed = task_bytes(rows) + BYTES_PER_COPY * links.n_linked
        plan_memory("grouping the copies", task_bytes=needed, cure="lower `within`")
        work = functools.partial(
            _group, links, rows.n_rows, declare_groups(output, n_own, self._own.block_rows)
        )
        (found,) = gather_pass(Source(rows.n_rows, rows.n_rows), work, title="grouping", minor=True)
        for warning in crowd_warning(n_own, found.pop("n_unequal")):
            _log.warning("%s", warning)
        search = {"exact": plan.recall == 1, "estimated_recall": round(plan.recall, 4)}
        facts = {"n_patches": n_own, "within": self._within, "metric": self._metric, **found, **search}
        facts |= {"against": list(map(str, self._against.stores))} if self._against else {}
        return facts | made_from(self._own, self.destination.place)


class PassingSearch:
    """A search for the sake of one table. Its store lies beside that, so that it can be resumed."""

    def __init__(self, results: Results, options: DuplicatesOptions) -> None:
        self._job = SearchJob(
            replace(options, output=f"{os.fspath(options.output)}.search", overwrite=True), results
        )
        self._job.destination.keeps_same = True

    def run(self) -> Store:
        try:
            run_job(self._job)
        except ZeroVectorError:
            self.remove()
            raise
        return open_store(str(self._job.destination))

    def remove(self) -> None:
        self._job.destination.place.remove("")


class _TableJob(Job):
    destination: FileDestination

    def __init__(self, results: Results, against: Rows | None, output: Location, overwrite: bool) -> None:
        self._results, self._against = results, against.origins if against else Origins()
        reads = [*results.reads, *self._against.stores]
        self.destination = FileDestination(output, SUFFIXES, overwrite=overwrite, reads=reads)

    def plan(self) -> None:
        plan_table(self.destination.suffix)

    def _write(self, store: Store, output: IO[bytes]) -> Summary:
        write_table(copy_table(store, self._results.origins, self._against), output, self.destination.suffix)
        facts = {name: value for name, value in store.summary.items() if name != "made_from"}
        return {"path": str(self.destination), **facts}


class _SearchedTableJob(_TableJob):
    def __init__(self, options: DuplicatesOptions, results: Results) -> None:
        super().__init__(results, _other_rows(options.against), options.output, options.overwrite)
        self._search = PassingSearch(results, options)

    def work(self, output: IO[bytes]) -> Summary:
        return self._write(self._search.run(), output)

    def conclude(self, summary: Summary) -> Summary:
        self._search.remove()
        return summary


class ExportJob(_TableJob):
    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to duplicates; leave it out")
        results = open_results(options.input, [KIND])
        self._store = results[KIND]
        against = _other_rows(next(filter(is_store, self._store.summary.get("against", [])), None))
        is_same = against and against.fingerprint == self._store.inputs["against"]
        super().__init__(results, against if is_same else None, options.output, options.overwrite)

    def work(self, output: IO[bytes]) -> Summary:
        return self._write(self._store, output)


def duplicates_job(options: DuplicatesOptions) -> Job:
    results = open_results(options.input, ["kmeans"])
    if options.within is None:
        rows, against = results.require_rows(), _other_rows(options.against)
        reads = [*results.reads, *(join_rows([rows, against]).stores if against else ())]
        return SpreadJob(options, rows, against, _metric_of(options, results), reads)
    is_stored = os.fspath(options.output).rstrip("/").lower().endswith(".zarr")
    return SearchJob(options, results) if is_stored else _SearchedTableJob(options, results)
