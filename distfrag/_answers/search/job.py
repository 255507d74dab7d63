"""The job of `search`. What it finds goes to a hidden store beside the output first, so that it resumes."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import IO

import numpy as np

from distfrag._answers.search.options import SearchOptions
from distfrag._answers.search.queries import QueryInput
from distfrag._answers.search.sheet import contact_sheet, has_pictures
from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.checks import naming_zero_vectors
from distfrag._data.rows.origins import Origins
from distfrag._neighbours.devices import nearest_on_device
from distfrag._neighbours.queries import plan_search, query_batch
from distfrag._neighbours.reading import METRICS, DirectedRows
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.job import Job, run_job
from distfrag._runtime.memory import plan_all
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import one_of, whole_number
from distfrag._runtime.sources import Computed
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import SUFFIXES, Columns, plan_table, write_table
from distfrag._views.results import open_results

KIND = "neighbours"

_log = logging.getLogger("distfrag")


class _NeighboursJob(Job):
    """A pass over the rows for each batch of queries, which fills one chunk of each array."""

    def __init__(self, rows: Rows, queries: Rows, n: int, metric: str, place: str) -> None:
        self._n, self._cosine = n, metric == "cosine"
        self._rows, self._queries = rows, queries
        self._batch = min(queries.n_rows, query_batch(rows.n_values, n))
        inputs = {"rows": rows.fingerprint, "queries": queries.fingerprint}
        self.destination = StoreDestination(
            place,
            KIND,
            settings={"n": n, "metric": metric},
            inputs=inputs,
            overwrite=True,
            reads=[*rows.stores, *queries.stores],
        )
        self.destination.keeps_same = True

    def plan(self) -> None:
        plan_search(self._rows, self._batch, self._n)

    def work(self, output: Output) -> Summary:
        rows, queries, batch = self._rows, self._queries, self._batch
        patch, distance = (
            output.declare(name, (queries.n_rows, self._n), dtype, ("query", "rank"), batch)
            for name, dtype in (("patch", "int64"), ("distance", "float64"))
        )
        with naming_zero_vectors(queries, output), naming_zero_vectors(rows, output):
            if self._cosine:
                rows, queries = DirectedRows(rows), DirectedRows(queries)
            for index in range(patch.n_chunks):
                if not distance.has_chunk(index):
                    some = queries.take(np.arange(index * batch, min((index + 1) * batch, queries.n_rows)))
                    found = nearest_on_device(rows, some, self._n, cosine=self._cosine)
                    patch.write_chunk(index, found.indices)
                    distance.write_chunk(index, np.sqrt(found.squared))
        return {"n_queries": queries.n_rows, "n_patches": rows.n_rows, **output.settings}


def _table_block(found: Store, of_rows: Origins, of_queries: Origins, index: int) -> Columns:
    patches = found["patch"].read_chunk(index)
    queries, ranks = np.indices(patches.shape).reshape(2, -1)
    queries += index * found["patch"].chunk_rows
    return {
        "query": queries,
        "rank": ranks + 1,
        "distance": found["distance"].read_chunk(index).ravel(),
        "patch": patches.ravel(),
        **of_rows.take(patches.ravel()),
        **{f"query_{name}": column for name, column in of_queries.take(queries).items()},
    }


class _SheetJob(Job):
    destination: FileDestination
    page: bytes

    def __init__(self, destination: FileDestination) -> None:
        self.destination = destination

    def work(self, output: IO[bytes]) -> Summary:
        output.write(self.page)
        return {"sheet": str(self.destination)}


class SearchJob(Job):
    destination: FileDestination

    def __init__(self, options: SearchOptions) -> None:
        results = open_results(options.input, ["kmeans"])
        if not results.stores and results.rows is None:
            raise InputError(
                f"{results.folder} holds no rows; make them with `distfrag features` or `ingest`"
            )
        rows = self._rows = results.require_rows()
        fitted = results["kmeans"].settings.get("metric") if "kmeans" in results else None
        self._metric = one_of("metric", options.metric or fitted or "euclidean", METRICS)
        self._n = min(whole_number("n", options.n), rows.n_rows)
        if self._n < options.n:
            _log.info("%s has only %d rows, so each query gets those", rows, rows.n_rows)
        parent, _, name = folder_at(options.output).location.rpartition("/")
        self._queries = QueryInput.like(rows, options.queries, f"{parent}/.{name}.queries.zarr")
        self._found = f"{parent}/.{name}.neighbours.zarr"
        writing = functools.partial(
            FileDestination, overwrite=options.overwrite, reads=[*results.reads, *self._queries.names]
        )
        self.destination = writing(options.output, (*SUFFIXES, ".html"))
        has_sheet = self.destination.suffix != ".html" and has_pictures(rows)
        self._sheet = _SheetJob(writing(f"{self.destination}.html", [".html"])) if has_sheet else None

    def plan(self) -> None:
        if self._sheet is not None:
            self._sheet.destination.check()
        plan_all([lambda: plan_table(self.destination.suffix), lambda: plan_search(self._rows, 1, self._n)])

    @contextlib.contextmanager
    def _hidden_stores(self) -> Iterator[None]:
        """They stay to be resumed, and after a `StoreError`, when they may be another job's."""
        try:
            yield
        except InputError as error:
            if not isinstance(error, StoreError):
                self._remove_hidden()
            raise
        self._remove_hidden()

    def _remove_hidden(self) -> None:
        for place in filter(is_store, (self._queries.place, self._found)):
            folder_at(place).remove("")

    def work(self, output: IO[bytes]) -> Summary:
        with self._hidden_stores():
            rows, queries = self._rows, self._queries.open(self._rows)
            summary = run_job(_NeighboursJob(rows, queries, self._n, self._metric, self._found))
            found = open_store(self._found, KIND)
            if self.destination.suffix == ".html":
                output.write(contact_sheet(found, rows, queries))
            else:
                read = functools.partial(_table_block, found, rows.origins, queries.origins)
                write_table(
                    Computed(read, queries.n_rows, found["patch"].chunk_rows), output, self.destination.suffix
                )
            if self._sheet is not None:
                self._sheet.page = contact_sheet(found, rows, queries)
                summary |= run_job(self._sheet)
        return {"path": str(self.destination), **summary}
