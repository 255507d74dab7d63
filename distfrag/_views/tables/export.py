"""`export labels`, and what it shares with other exports of something about each patch."""

import re
from collections.abc import Collection
from typing import IO

from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ExportOptions, Summary
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.tables import SUFFIXES, plan_table, write_table
from distfrag._views.results import open_results
from distfrag._views.tables.labels import label_table


def _span(patches: int | str | None, n_patches: int) -> range:
    if patches is None:
        return range(n_patches)
    if match := re.fullmatch(r"(\d*):(\d*)|(\d+)", str(patches).strip()):
        start, stop, single = match.groups()
        span = (
            range(int(single), int(single) + 1) if single else range(int(start or 0), int(stop or n_patches))
        )
        if span and span.start < n_patches:
            return range(span.start, min(span.stop, n_patches))
    raise InputError(
        f"`patches` must be a number or START:STOP within the {n_patches:,} patches, "
        f"as in 0:100, not {patches!r}"
    )


class PatchExport(Job):
    destination: FileDestination

    def __init__(self, options: ExportOptions, suffixes: Collection[str]) -> None:
        self._results = open_results(options.input)
        self._span = _span(options.patches, self._results.n_patches)
        reads = self._results.reads
        self.destination = FileDestination(options.output, suffixes, overwrite=options.overwrite, reads=reads)

    def plan(self) -> None:
        # The labels of k-means are plain arrays, while the others are decoded.
        plan_table(self.destination.suffix, compiles=self._results.stores.keys() != {"kmeans"})

    def _summary(self, output: IO[bytes]) -> Summary:
        return {"path": str(self.destination), "n_patches": len(self._span), "bytes": output.tell()}


class LabelsJob(PatchExport):
    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options, SUFFIXES)
        self._table = label_table(self._results, self._span)

    def work(self, output: IO[bytes]) -> Summary:
        write_table(self._table, output, self.destination.suffix)
        return self._summary(output)
