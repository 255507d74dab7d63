"""What a person sees: progress and log lines on stderr, the summary on stdout."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from distfrag._runtime.memory import format_bytes
from distfrag._runtime.options import Summary
from distfrag._runtime.progress import shown_on

_LONGEST_LIST = 10


class _StderrHandler(logging.Handler):
    """Looks stderr up for each line, because a live display replaces it."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self._spell = spell

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A log on a full disk must not stop the job.
            print(self._spell(self.format(record)), file=sys.stderr, flush=True)


def _live_display() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TextColumn("{task.fields[status]}"), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextlib.contextmanager
def showing_progress(spell: Callable[[str], str]) -> Iterator[None]:
    on_terminal = sys.stderr.isatty()
    handler = _StderrHandler(spell)
    handler.setFormatter(
        logging.Formatter("%(message)s" if on_terminal else "%(asctime)s %(message)s", "%F %T")
    )
    log = logging.getLogger("distfrag")
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with shown_on(_live_display()) if on_terminal else contextlib.nullcontext():
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _brief(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_brief(each)}" for name, each in value.items()) or "none"
    if isinstance(value, list | tuple):
        more = [f"... ({len(value)} in all; --json lists them)"] if len(value) > _LONGEST_LIST else []
        separator = "; " if any(isinstance(each, Mapping | list) for each in value) else ", "
        return separator.join([*map(_brief, value[:_LONGEST_LIST]), *more]) or "none"
    return "none" if value is None else str(value)


def print_job_script(summary: Summary) -> None:
    """Print the script alone on stdout, so that it can be saved."""
    print(
        f"{summary['jobs']} {summary['kind']} job(s) like this would start {summary['workers']} worker(s), "
        f"each with {summary['worker_threads']} thread(s) and {format_bytes(summary['worker_bytes'])}:",
        file=sys.stderr,
    )
    print(summary["job_script"], end="")


def print_summary(summary: Mapping[str, Any], indent: str = "") -> None:
    for name, value in summary.items():
        if isinstance(value, Mapping) and value and len(indent) < 4:
            print(f"{indent}{name}:")
            print_summary(value, indent + "  ")
        elif name == "table":
            lines = [list(value[0]), *([_brief(cell) for cell in row.values()] for row in value)]
            widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
            for line in lines:
                print(indent + "  ".join(map(str.rjust, line, widths)))
        else:
            print(f"{indent}{name}: {_brief(value)}")
