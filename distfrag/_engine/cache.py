"""What the passes of one job keep between them, in whichever process ran the task.

A task may find its entry missing or stale, so nothing here may change a result.
"""

import contextlib
import threading
import uuid
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from distfrag._engine.runtime import running_client


@dataclass
class _Shelf:
    entries: dict[Hashable, Any] = field(default_factory=dict)
    sizes: dict[Hashable, int] = field(default_factory=dict)
    used: int = 0


_shelves: dict[str, _Shelf] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class JobCache:
    """A picklable handle. Passes visit blocks in a cycle, so a full cache keeps what it has."""

    token: str
    budget: int

    def get(self, key: Hashable) -> Any:
        shelf = _shelves.get(self.token)
        return None if shelf is None else shelf.entries.get(key)

    def take(self, key: Hashable) -> Any:
        """Remove and return an entry that the task will change. Its room stays reserved."""
        shelf = _shelves.get(self.token)
        return None if shelf is None else shelf.entries.pop(key, None)

    def put(self, key: Hashable, value: Any, size: int) -> bool:
        """Keep a value of `size` bytes if there is room, and say whether there was."""
        with _lock:
            shelf = _shelves.setdefault(self.token, _Shelf())
            used = shelf.used + size - shelf.sizes.get(key, 0)
            if used > self.budget:
                return False
            shelf.entries[key], shelf.sizes[key], shelf.used = value, size, used
            return True


def _drop(token: str) -> None:
    _shelves.pop(token, None)


@contextlib.contextmanager
def job_cache(budget: int) -> Iterator[JobCache]:
    """Give a cache of `budget` bytes a process, and empty it everywhere at the end."""
    cache = JobCache(uuid.uuid4().hex, budget)
    try:
        yield cache
    finally:
        _drop(cache.token)
        if (client := running_client()) is not None:
            with contextlib.suppress(Exception):  # A worker that is gone has no cache to empty.
                client.run(_drop, cache.token, on_error="ignore", callback_timeout=5)
