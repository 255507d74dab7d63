"""Progress: a live bar on a terminal, and a line now and then in the log otherwise."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

LOG_SECONDS = 10.0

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


def is_watched() -> bool:
    return bool(_displays) or _log.isEnabledFor(logging.INFO)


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
        elif now - self._logged >= max(LOG_SECONDS, min(elapsed / 20, 300)):
            self._logged = now
            _log.info("%s: %s, %.0f s so far", self.title, self._status(), elapsed)

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._display is not None:
            self._display.remove_task(self._bar)
        if error_type is None and not self.minor:
            self.total = None
            _log.info("%s: %s, in %.1f s", self.title, self._status(), time.monotonic() - self._started)
