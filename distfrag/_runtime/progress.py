"""Progress: a bar on a terminal, a live line in a notebook, and otherwise a line now and then in the log."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

LOG_SECONDS = 10.0
_REDRAW_SECONDS = 0.5

_log = logging.getLogger("distfrag")
_displays: list[Any] = []


@contextlib.contextmanager
def shown_on(display: Any) -> Iterator[None]:
    """Draw progress on a `rich.progress.Progress` instead of logging it."""
    _displays.append(display)
    try:
        with display:
            yield
    finally:
        _displays.pop()


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread()


class _NotebookLine:
    """A line of a cell's output that is rewritten in place. It needs no widget."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown = time.monotonic()

    def show(self, text: str, *, is_last: bool = False) -> None:
        if time.monotonic() - self._shown < _REDRAW_SECONDS and not (is_last and self._handle):
            return
        from IPython.display import display

        self._shown = time.monotonic()
        if self._handle is not None:
            self._handle.update({"text/plain": text}, raw=True)
        elif text:
            self._handle = display({"text/plain": text}, raw=True, display_id=True)


def is_watched() -> bool:
    return bool(_displays) or _in_notebook() or _log.isEnabledFor(logging.INFO)


class Progress:
    """A context that counts work done out of `total`, which is None when unknown.

    A `minor` one is a part of other work, and logs nothing unless it takes long.
    """

    def __init__(self, title: str, total: int | None = None, unit: str = "", *, minor: bool = False) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, 0
        self.minor = minor
        self._note = ""
        self._started = self._logged = time.monotonic()
        self._display = _displays[-1] if _displays else None
        self._line = _NotebookLine() if _in_notebook() else None

    def __enter__(self) -> "Progress":
        if self._display is not None:
            self._bar = self._display.add_task(self.title, total=self.total, status="", visible=False)
        return self

    def _status(self) -> str:
        count = f"{self.done:,}" if self.total is None else f"{self.done:,}/{self.total:,}"
        return f"{count} {self.unit}".strip() + (f", {self._note}" if self._note else "")

    def advance(self, amount: int = 1, note: str = "") -> None:
        self.done += amount
        self._note = note or self._note
        now = time.monotonic()
        elapsed = now - self._started
        if self._display is not None:
            self._display.update(self._bar, completed=self.done, status=self._status(), visible=elapsed > 0.5)
        elif self._line is not None:
            self._line.show(f"{self.title}: {self._status()}, {elapsed:.0f} s so far")
        elif now - self._logged >= max(LOG_SECONDS, min(elapsed / 20, 300)):
            self._logged = now
            _log.info("%s: %s, %.0f s so far", self.title, self._status(), elapsed)

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._display is not None:
            self._display.remove_task(self._bar)
        outcome = ""
        if error_type is None and not self.minor:
            self.total = None
            outcome = f"{self.title}: {self._status()}, in {time.monotonic() - self._started:.1f} s"
            _log.info("%s", outcome)
        if self._line is not None:
            self._line.show(outcome, is_last=True)
