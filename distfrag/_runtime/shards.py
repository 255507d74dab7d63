"""The decision loop on a cluster: workers hold shards and answer; the driver decides and logs.

A shard is a cache. It is built from data that the driver keeps, and `applied` says how many entries
of the driver's log it has replayed. Every question carries the end of the log, so asking twice does
no harm, and a shard that is lost, or moved to a worker that has just arrived, is built again and
catches up. An answer counts only when every shard has given its part.

Questions go by `Client.run`, whose round is several times as short as a task's.
"""

import asyncio
import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits
from distfrag._runtime.memory import PROCESS_BYTES, format_bytes

if TYPE_CHECKING:
    from distributed import Client, Worker

WAIT_SECONDS = 600.0  # For workers that are queued or lost, unless the cluster has a time-out of its own.
GRACE_SECONDS = 60.0  # For workers that nobody has announced.
_ATTEMPTS = 20  # At one question, before we conclude that it is what kills the workers.
_USABLE_SHARE = 0.9  # Dask's nanny kills a worker at 95% of its limit.

_log = logging.getLogger("distfrag")


class Shard(Protocol):
    applied: int

    def replay(self, entries: np.ndarray) -> None:
        """Apply the entries of the log that follow the first `applied`, and count them in."""


@dataclass
class _Held:
    """One loop's shards on one worker. A question whose caller was cut off may still hold a lock."""

    pool: ThreadPoolExecutor
    shards: dict[int, tuple[Shard, threading.Lock]] = field(default_factory=dict)


class _Question(NamedTuple):
    loop: str
    places: dict[str, list[int]]
    start: int  # The sequence number of the first of `entries`.
    entries: np.ndarray
    method: str
    arguments: tuple[Any, ...]
    add: bool


def _held_by(worker: "Worker") -> dict[str, _Held]:
    return vars(worker).setdefault("_distfrag_shards", {})


def _release(loop: str, dask_worker: "Worker") -> None:
    if held := _held_by(dask_worker).pop(loop, None):
        held.pool.shutdown(wait=False, cancel_futures=True)


async def _build(
    loop: str, index: int, make: Callable[..., Shard], data: tuple[Any, ...], dask_worker: "Worker"
) -> None:
    loops = _held_by(dask_worker)
    if loop not in loops:
        loops[loop] = _Held(ThreadPoolExecutor(dask_worker.state.nthreads, "distfrag-shard"))
    held = loops[loop]
    held.shards[index] = await asyncio.wrap_future(held.pool.submit(make, *data)), threading.Lock()


def _answer_one(shard: Shard, lock: threading.Lock, question: _Question) -> Any:
    with lock:
        shard.replay(question.entries[shard.applied - question.start :])
        return getattr(shard, question.method)(*question.arguments)


async def _answer(question: _Question, dask_worker: "Worker") -> tuple[list[int], Any]:
    """Return which shards this worker could ask, and their answers, or the sum of them."""
    held, mine = _held_by(dask_worker).get(question.loop), question.places.get(dask_worker.address, [])
    if held is None:
        return [], []
    ready = [i for i in mine if i in held.shards and held.shards[i][0].applied >= question.start]
    asked = [held.pool.submit(_answer_one, *held.shards[i], question) for i in ready]
    answers = await asyncio.gather(*map(asyncio.wrap_future, asked))
    return ready, [sum(answers)] if question.add and answers else answers


def _keep(loop: str, places: dict[str, list[int]], dask_worker: "Worker") -> list[int]:
    """Drop the shards that now belong elsewhere, and return the others."""
    held = _held_by(dask_worker).get(loop)
    if held is None:
        return []
    held.shards = {i: held.shards[i] for i in places.get(dask_worker.address, []) if i in held.shards}
    return list(held.shards)


def room_of(worker: dict[str, Any]) -> float:
    """Return the bytes of shards that a worker can hold, given its entry in `scheduler_info`."""
    limit = worker["memory_limit"]
    return max(0.0, _USABLE_SHARE * limit - PROCESS_BYTES) if limit else float("inf")


def workers_of(client: "Client") -> dict[str, dict[str, Any]]:
    return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])


def spread(
    count: int, threads: dict[str, int], room: dict[str, int], old: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Share out `count` shards by threads, within each worker's room, moving as few as possible."""
    quota = dict.fromkeys(sorted(threads), 0)
    for _ in range(count):
        free = (worker for worker in quota if quota[worker] < room[worker])
        quota[min(free, key=lambda w: ((quota[w] + 1) / threads[w], quota[w] >= len(old.get(w, []))))] += 1
    places = {worker: old.get(worker, [])[: quota[worker]] for worker in quota}
    homeless = sorted(set(range(count)).difference(*places.values()))
    for worker, shards in places.items():
        shards.extend(homeless.pop() for _ in range(quota[worker] - len(shards)))
    return places


class Shards:
    """A context that keeps `count` shards of `shard_bytes` each on a client's workers.

    Shard i is ``make(*data(i))``. `what` and `cure` word the refusal when they do not fit.
    """

    def __init__(
        self,
        client: "Client",
        make: Callable[..., Shard],
        data: Callable[[int], tuple[Any, ...]],
        *,
        count: int,
        shard_bytes: int,
        what: str,
        cure: str,
    ) -> None:
        self._client, self._make, self._data, self._count = client, make, data, count
        self._shard_bytes, self._what, self._cure = shard_bytes, what, cure
        self._name = uuid.uuid4().hex
        self._places: dict[str, list[int]] = {}
        self._sent = 0  # How much of the log every shard has had.
        self._has_newcomers = False

    def __enter__(self) -> "Shards":
        return self

    def __exit__(self, *_: object) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._run(_release, self._name)

    def _run(self, function: Any, *arguments: Any, workers: list[str] | None = None) -> dict[str, Any]:
        """Return the replies of the workers that could be reached."""
        replies = self._client.run(function, *arguments, workers=workers, on_error="return")
        for reply in replies.values():
            if isinstance(reply, BaseException) and not isinstance(reply, OSError):
                raise reply
        return {worker: reply for worker, reply in replies.items() if not isinstance(reply, OSError)}

    def _patience(self, workers: int) -> float:
        """Return for how long it is worth waiting for more than this many workers."""
        pool = current_limits().pool
        expected = pool.expected_workers if pool else len(getattr(self._client.cluster, "plan", ()))
        if self._places or workers < max(1, expected):
            return pool.timeout if pool else WAIT_SECONDS
        return 0.0 if expected else GRACE_SECONDS

    def _wait_for_room(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return each worker's threads and how many shards it can hold, once they can hold all."""
        started, warned = time.monotonic(), False
        while True:
            workers = workers_of(self._client)
            room = {
                name: int(min(self._count, room_of(w) / self._shard_bytes)) for name, w in workers.items()
            }
            if sum(room.values()) >= self._count:
                return {name: worker["nthreads"] for name, worker in workers.items()}, room
            shortfall = (
                f"{self._what} needs {format_bytes(self._count * self._shard_bytes)} on workers but the "
                f"{len(workers)} that are up can hold {format_bytes(sum(room.values()) * self._shard_bytes)}"
            )
            if time.monotonic() - started >= self._patience(len(workers)):
                raise InputError(f"{shortfall}; add workers or give them more memory, or {self._cure}")
            if not warned:
                _log.warning("%s; waiting for more", shortfall)
                warned = True
            time.sleep(0.2)

    def _place(self) -> None:
        """Spread the shards over the workers that are up, and build those that are missing."""
        self._places = spread(self._count, *self._wait_for_room(), self._places)
        kept = self._run(_keep, self._name, self._places)

        def build(worker: str) -> None:
            for index in sorted(set(self._places.get(worker, ())) - set(kept[worker])):
                arguments = self._name, index, self._make, self._data(index)
                if not self._run(_build, *arguments, workers=[worker]):
                    return

        pool = ThreadPoolExecutor(8)  # Few enough that the data in flight stays small.
        try:
            list(pool.map(build, kept))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._sent = 0

    def _ask(self, log: np.ndarray, method: str, arguments: tuple[Any, ...], add: bool) -> list[Any]:
        for attempt in range(_ATTEMPTS):
            if attempt or not self._places or self._has_newcomers:
                self._place()
            entries = log[self._sent :]
            question = _Question(self._name, self._places, self._sent, entries, method, arguments, add)
            replies = self._run(_answer, question)
            self._has_newcomers = not replies.keys() <= self._places.keys()
            if sum(len(shards) for shards, _ in replies.values()) == self._count:
                self._sent = len(log)
                return list(replies.values())
            _log.warning("%s lost a worker; rebuilding its shards from the log", self._what)
            time.sleep(0.1 * attempt)
        raise RuntimeError(f"{self._what} lost workers {_ATTEMPTS} times at one step; see the workers' logs")

    def total(self, log: np.ndarray, method: str, *arguments: Any) -> Any:
        """Bring every shard to the end of `log`, and add up what a method of theirs returns."""
        return sum(answer for _, answers in self._ask(log, method, arguments, True) for answer in answers)

    def each(self, log: np.ndarray, method: str, *arguments: Any) -> Sequence[Any]:
        """Bring every shard to the end of `log`, and return what a method of theirs returns, in order."""
        replies = self._ask(log, method, arguments, False)
        answers = {i: answer for reply in replies for i, answer in zip(*reply, strict=True)}
        return [answers[i] for i in range(self._count)]
