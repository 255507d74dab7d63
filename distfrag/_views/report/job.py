"""The job of `report`: from the stores of a folder to one HTML file."""

import json
import time
from typing import IO

import numpy as np

from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import seed_from, whole_number
from distfrag._runtime.stores.directory_destination import Directory
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import Folder, Location, folder_at
from distfrag._runtime.stores.store import digest, is_store
from distfrag._version import __version__
from distfrag._views.report.display import Choices
from distfrag._views.report.found import Found, open_found
from distfrag._views.report.options import ReportOptions
from distfrag._views.report.page import make_page

MAX_BYTES = 15_000_000

# A report starts with the mark and then its stamp, a line of JSON, by which a later job knows it.
_MARK, _STAMP_END = b"<!doctype html>\n<!-- distfrag report ", b" -->\n"
_STAMP_BYTES = 1000


def require_report_or_nothing(place: Folder) -> None:
    if place.is_file() and place.read_part("", 0, len(_MARK)) != _MARK:
        raise InputError(
            f"{place} is not a distfrag report, so it is never overwritten; choose another output"
        )


class _ReportFile(FileDestination):
    """A report of other work is replaced, and with `overwrite` one of the same work too. No other file is."""

    def __init__(self, location: Location, found: Found, work: str, overwrite: bool) -> None:
        super().__init__(location, [".html", ".htm"], overwrite=overwrite, reads=found.stores)
        self._work = work

    def _check_existing(self) -> Summary | None:
        require_report_or_nothing(self.place)
        if self.overwrite and not self.keeps_same:
            return None
        content = self.place.read_part("", 0, MAX_BYTES) or b""
        stamp, _, page = content.removeprefix(_MARK).partition(_STAMP_END)
        try:
            found = json.loads(stamp)
            is_same = found["checksum"] == digest(self._work, np.frombuffer(page, np.uint8))
            return {**found["summary"], "bytes": len(content)} if is_same else None
        except (ValueError, KeyError, TypeError):
            return None


class ReportJob(Job):
    """A command that ends with a report gives its `final` folder, of which the input may be a draft."""

    def __init__(self, options: ReportOptions, final: Folder | None = None) -> None:
        self._choices = Choices(
            whole_number("sample", options.sample), options.bands, seed_from(options.seed)
        )
        found = self._found = open_found(options.input, final)
        folder = folder_at(options.input)
        if options.output is None and is_store(options.input):
            raise InputError(f"{folder} is a single store; give the folder that holds it, or an `output`")
        stores = [(store.fingerprint, store.summary) for store in found.stores]
        self._work = digest(__version__, stores, [view.stamp() for view in found.views], self._choices)
        location = folder.path("report.html") if options.output is None else options.output
        self.destination = _ReportFile(location, found, self._work, options.overwrite)

    def work(self, output: IO[bytes]) -> Summary:
        started = time.perf_counter()
        page, facts = make_page(self._found, self._choices, MAX_BYTES - _STAMP_BYTES)
        summary = {**facts, "seconds": round(time.perf_counter() - started, 3)}
        stamp = json.dumps(
            {"checksum": digest(self._work, np.frombuffer(page, np.uint8)), "summary": summary}
        ).encode()
        return {**summary, "bytes": output.write(_MARK + stamp + _STAMP_END) + output.write(page)}

    def conclude(self, summary: Summary) -> Summary:
        return {"path": str(self.destination), **summary}


def report_stage(directory: Directory, seed: int) -> ReportJob:
    """Return the last stage of a command that fills a directory."""
    return ReportJob(ReportOptions(str(directory.folder), seed=seed), directory.final)
