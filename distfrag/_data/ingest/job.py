"""What every ingest does, of images or of vectors: it finds its files, and knows its store by them."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from distfrag._data.files.access import Entry
from distfrag._data.files.failures import BadFileError, printable
from distfrag._data.files.find import Wanted, find_inputs
from distfrag._data.files.names import input_names
from distfrag._data.files.options import IngestOptions
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.destination import spare
from distfrag._runtime.stores.output import ABANDONED, Output
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination


class _StoreOfFiles(StoreDestination):
    """It names the file by which the inputs differ from those of the store that is there."""

    stamps: dict[str, int]

    def check(self) -> Summary | None:
        if not self.overwrite and is_store(str(self)) and (changes := self._changes()):
            more = f", and {len(changes) - 1:,} more" if len(changes) > 1 else ""
            raise StoreError(
                f"{self} holds other work, made from other input {next(iter(self.inputs))}: "
                f"{changes[0]}{more}; pass `overwrite=True` or choose another output"
            )
        return super().check()

    def _changes(self) -> list[str]:
        old, stamps = open_store(str(self), finished=False), self.stamps
        if old.inputs.keys() != self.inputs.keys() or old.inputs == self.inputs or old.notes.get(ABANDONED):
            return []
        try:
            known = dict(zip(old["files"].read(), old["file_stamp"].read().tolist(), strict=True))
        except StoreError:
            return []  # It stopped before listing its files, and is refused all the same.
        skipped = {each["file"] for each in old.summary.get("skipped", ())}
        is_reordered = list(known) != [name for name in stamps if name in known]
        return [
            *(f"{name} has changed" for name in known if stamps.get(name, known[name]) != known[name]),
            *(f"{name} is no longer among them" for name in known if name not in stamps),
            *(f"{name} is new" for name in stamps if name not in known and name not in skipped),
        ] or ["the same files come in another order"] * is_reordered


class FilesJob(Job):
    destination: _StoreOfFiles

    def __init__(self, options: IngestOptions, wanted: Wanted, settings: Mapping[str, object]) -> None:
        if options.output is None and not options.dry_run:
            raise InputError("ingest needs an `output`, such as patches.zarr")
        names, output = input_names(options.inputs), os.fspath(options.output or "")
        listing = self._listing = find_inputs(names, wanted, output=output, keep_order=options.keep_order)
        if not listing.entries and not listing.bad:
            others = f" (passed over: {listing.others()})" if listing.others() else ""
            where = printable(", ".join(names[:3]))
            raise InputError(f"no {wanted.name} found in {where}{others}; {wanted.cure}")
        spare(entry.path for entry in listing.entries)
        folders = {each.path if each.container else each.path.rpartition("/")[0] for each in listing.entries}
        stamps = {printable(entry.name): entry.version for entry in listing.entries}
        self.destination = _StoreOfFiles(
            output,
            "patches",
            settings=settings,
            inputs={wanted.name: self._fingerprint(stamps)},
            overwrite=options.overwrite,
            reads=[*names, *folders - {""}],
        )
        self.destination.stamps, self.force = stamps, options.force

    def work(self, output: Output) -> Summary:
        if lists := list(filter(os.path.isfile, self._listing.lists)):  # So that no export replaces them.
            output.put("lists", np.array(list(map(printable, lists)), object), ["list"])
        files = [printable(entry.name) for entry in self._entries()]
        output.put("files", np.array(files, object), ["file"])
        output.put("file_stamp", np.fromiter(map(self.destination.stamps.get, files), np.int64), ["file"])
        try:
            return self._fill(output)
        except BadFileError:
            output.abandon()  # Every cure changes the files or the settings.
            raise

    def _entries(self) -> Sequence[Entry]:
        """Return the files that are read."""
        return self._listing.entries

    @abstractmethod
    def _fingerprint(self, stamps: dict[str, int]) -> str: ...

    @abstractmethod
    def _fill(self, output: Output) -> Summary: ...

    @abstractmethod
    def foretell(self) -> Summary:
        """Read only headers, and return the summary."""


class DryRun(Job):
    def __init__(self, job: FilesJob) -> None:
        self._job = job

    def work(self, output: None) -> Summary:
        return self._job.foretell()
