"""The job of `export scores`."""

import functools
from typing import IO

import numpy as np

from distfrag._answers.novelty.method import NoveltyMethod, ranking
from distfrag._data.images.store import Sources
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ExportOptions, Summary
from distfrag._runtime.sources import Computed
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._runtime.tables import SUFFIXES, Columns, plan_table, write_table

_ROWS_AT_ONCE = 10_000


class ScoresJob(Job):
    """Write the ranked table."""

    destination: FileDestination

    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to scores; leave it out")
        inside = folder_at(options.input).path("novelty.zarr")
        place = inside if not is_store(options.input) and is_store(inside) else options.input
        self._store = open_store(place, NoveltyMethod.kind)
        if "score" not in self._store:
            raise InputError(f"{self._store} holds a model and no scores; make some with `distfrag apply`")
        self.destination = FileDestination(
            options.output, SUFFIXES, overwrite=options.overwrite, reads=[self._store]
        )

    def plan(self) -> None:
        plan_table(self.destination.suffix, driver_bytes=40 * self._store["score"].shape[0], compiles=False)

    def work(self, output: IO[bytes]) -> Summary:
        scores = self._store["score"].read()
        read = functools.partial(
            _ranked_rows,
            Sources(self._store),
            self._store["files"],
            scores,
            self._store.summary.get("threshold"),
            ranking(scores),
        )
        n_rows = write_table(Computed(read, len(scores), _ROWS_AT_ONCE), output, self.destination.suffix)
        return {"path": str(self.destination), "n_images": n_rows, "bytes": output.tell()}


def _ranked_rows(
    sources: Sources,
    files: StoredArray,
    scores: np.ndarray,
    threshold: float | None,
    order: np.ndarray,
    index: int,
) -> Columns:
    images = order[index * _ROWS_AT_ONCE : (index + 1) * _ROWS_AT_ONCE]
    numbers, pages = sources.origins(images)
    verdict = {} if threshold is None else {"suspect": scores[images] > threshold}
    return {"file": files.take(numbers), "page": pages, "score": scores[images], **verdict}
