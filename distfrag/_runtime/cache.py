"""What the passes of one job keep between them, in whichever process ran the task.

A task may find its entry missing or stale, so nothing here may change a result.
"""

import contextlib
import threading
import uuid
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from distfrag._runtime.limits import running_client


@dataclass
class _Contents:
    """Entries, and by rank the room that is reserved for each key."""

    entries: dict[Hashable, Any] = field(default_factory=dict)
    sizes: dict[int, dict[Hashable, int]] = field(default_factory=dict)
    used: Counter[int] = field(default_factory=Counter)

    def make_room(self, rank: int, budget: int) -> None:
        """Drop the latest entries of the lowest ranks, until no more than `budget` is used."""
        for lower in sorted(each for each in self.sizes if each < rank):
            while self.sizes[lower] and self.used.total() > budget:
                key, size = self.sizes[lower].popitem()
                self.entries.pop(key, None)
                self.used[lower] -= size


_contents_by_job: dict[str, _Contents] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class JobCache:
    """A picklable handle. Passes visit blocks in a cycle, so a full cache keeps what it has."""

    token: str
    budget: int

    def get(self, key: Hashable) -> Any:
        contents = _contents_by_job.get(self.token)
        return None if contents is None else contents.entries.get(key)

    def take(self, key: Hashable) -> Any:
        """Remove and return an entry that the task will change. Its room stays reserved."""
        contents = _contents_by_job.get(self.token)
        return None if contents is None else contents.entries.pop(key, None)

    def give_back(self, key: Hashable, value: object, rank: int) -> None:
        """Return what was taken, unless its room has been given to another."""
        with _lock:
            if (contents := _contents_by_job.get(self.token)) and key in contents.sizes.get(rank, ()):
                contents.entries[key] = value

    def put(self, key: Hashable, value: object, size: int, rank: int = 0) -> bool:
        """Keep a value of `size` bytes if there is room, and say whether there was.

        Entries of a lower `rank` give way to it. A key always comes with the same rank.
        """
        with _lock:
            contents = _contents_by_job.get(self.token) or _contents_by_job.setdefault(
                self.token, _Contents()
            )
            sizes = contents.sizes.setdefault(rank, {})
            if growth := size - sizes.get(key, 0):
                if growth + sum(used for each, used in contents.used.items() if each >= rank) > self.budget:
                    return False
                contents.make_room(rank, self.budget - growth)
            contents.entries[key], sizes[key] = value, size
            contents.used[rank] += growth
            return True


def _drop(token: str) -> None:
    _contents_by_job.pop(token, None)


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
