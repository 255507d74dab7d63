"""The report job: from the stores of a run to one HTML file."""

import json
import logging
import time
from collections.abc import Sequence
from typing import Any

from distfrag import __version__
from distfrag._errors import InputError
from distfrag._parameters import seed_from, whole_number
from distfrag._report.results import open_results
from distfrag._report.target import Target
from distfrag._storage.folder import Location
from distfrag._storage.store import digest, is_store

MAX_BYTES = 15_000_000

# A report starts with the mark and then its stamp, a line of JSON, by which a later job knows it.
_MARK, _STAMP_END = b"<!doctype html>\n<!-- distfrag report ", b" -->\n"
_STAMP_BYTES = 1000

_log = logging.getLogger("distfrag")


def _finished_summary(content: bytes, work: str) -> dict[str, Any] | None:
    """Return the summary of a report if it is of this work, and intact."""
    stamp, _, page = content.removeprefix(_MARK).partition(_STAMP_END)
    try:
        found = json.loads(stamp)
        return dict(found["summary"]) if found["checksum"] == digest(work, page.decode()) else None
    except (ValueError, KeyError, TypeError):
        return None


def run_report(
    directory: Location,
    output: Location | None = None,
    *,
    sample: int = 2000,
    bands: Sequence[int] | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the explorer of the stores in `directory`, by default to report.html there.

    It shows at most `sample` patches, and fewer if they do not fit. `bands` are the one or three channels
    to draw. A report of other work is replaced, and with `overwrite` one of the same work too. No other file
    ever is.
    """
    started = time.perf_counter()
    sample, seed = whole_number("sample", sample), seed_from(seed)
    results = open_results(directory)
    if output is None and is_store(directory):
        raise InputError(
            f"{results.folder} is a single store; give the folder that holds it, or -o FILE.html"
        )
    target = Target(results.folder.path("report.html") if output is None else output, results)
    stores = [(store.fingerprint, store.summary) for store in results.stores.values()]
    work = digest(__version__, stores, sample, bands, seed)
    if target.exists():
        if target.read(len(_MARK)) != _MARK:
            raise InputError(
                f"{target} is not a distfrag report, so it is never overwritten; choose another output"
            )
        content = target.read(MAX_BYTES)
        if not overwrite and (summary := _finished_summary(content, work)) is not None:
            _log.info("%s is already complete", target)
            return {"path": str(target), **summary, "bytes": len(content)}

    from distfrag._report.page import make_page

    with target.writing() as file:
        page, facts = make_page(results, sample, bands, seed, MAX_BYTES - _STAMP_BYTES)
        summary = {
            "n_patches": results.n_patches,
            **facts,
            "seconds": round(time.perf_counter() - started, 3),
        }
        stamp = json.dumps({"checksum": digest(work, page), "summary": summary}).encode()
        size = file.write(_MARK + stamp + _STAMP_END + page.encode())
    _log.info("wrote %s", target)
    return {"path": str(target), **summary, "bytes": size}
