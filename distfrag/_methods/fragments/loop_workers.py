"""The merge loop on a cluster: each worker holds ranges of pixels, and the driver adds their counts.

A decision needs upper bounds for all candidates, and then exact counts for the leading few. Bounds
stay true as supports shrink, so those of the likely next pivot are fetched along with the exact
counts for this one, and most decisions take a single round.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from distfrag._methods.fragments.loop_log import Log
from distfrag._methods.fragments.loop_pixels import Contents, Pixels, Scale, state_bytes
from distfrag._runtime.shards import Shards, workers_of

if TYPE_CHECKING:
    from distributed import Client

SHARD_BYTES = 100_000_000  # Small enough to fill workers evenly, and to spread over those that come late.
_LEADERS = 6


def _joined(parts: list[Contents], edges: list[int]) -> Contents:
    """Interleave the shards' contents, fragment by fragment."""
    sizes = np.sum([part.sizes for part in parts], axis=0)
    pixels = np.empty(sizes.sum(), np.int32)
    values = np.empty((len(pixels), parts[0].values.shape[1]), parts[0].values.dtype)
    ends = np.cumsum(sizes) - sizes
    for part, edge in zip(parts, edges, strict=False):
        ends += part.sizes
        places = np.repeat(ends - np.cumsum(part.sizes), part.sizes) + np.arange(len(part.pixels))
        pixels[places], values[places] = part.pixels + edge, part.values
    return Contents(sizes, pixels, values, np.concatenate([part.errors for part in parts]))


class OnWorkers:
    """Finds partners for the fragments of `log`. Shard i holds the pixels from edges[i] to edges[i + 1]."""

    def __init__(self, shards: Shards, edges: list[int], log: Log) -> None:
        self._shards, self._edges, self._log = shards, edges, log
        self._bounded, self._bounds = -1, np.zeros(0, np.int32)

    def _count(self, pivot: int, others: list[int], coming: int) -> np.ndarray:
        """Return what the pivot shares with `others`, and keep the bounds for `coming` unless it is -1."""
        counts: np.ndarray = self._shards.total(self._log.decisions, "counts", pivot, others, coming)
        if coming >= 0:
            self._bounded, self._bounds = coming, counts[len(others) :]
        return counts[: len(others)]

    def best_partner(self, pivot: int, coming: int = -1) -> tuple[int, int]:
        """Return the partner that gains most and the pixels shared, or (-1, 0) if none gains."""
        log = self._log
        if self._bounded != pivot:
            self._count(pivot, [], pivot)
        shared = np.minimum(log.sizes, log.sizes[pivot])
        shared[: len(self._bounds)] = np.minimum(shared[: len(self._bounds)], self._bounds)
        shared[pivot], self._bounded = 0, -1
        exact, batch = np.zeros(len(shared), bool), _LEADERS
        while True:
            gains = log.gains(pivot, shared)
            best = int(gains.argmax())
            if gains[best] <= 0:
                return -1, 0
            if exact[best]:
                return best, int(shared[best])
            unsettled = np.flatnonzero(~exact & (gains > 0))
            leaders = unsettled[np.argsort(-gains[unsettled], kind="stable")[:batch]]
            shared[leaders], exact[leaders] = self._count(pivot, leaders.tolist(), coming), True
            coming, batch = -1, 4 * batch

    def decide(self, most: int) -> None:
        """Log the next pivot's decision."""
        pivot, worths = self._log.pivot(), self._log.worths.copy()
        worths[pivot] = 0
        self._log.record(pivot, *self.best_partner(pivot, int(worths.argmax())))

    def contents(self) -> Contents:
        return _joined(list(self._shards.each(self._log.decisions, "contents")), self._edges)


@contextlib.contextmanager
def on_workers(client: "Client", sample: np.ndarray, scale: Scale, log: Log) -> Iterator[OnWorkers]:
    n, pixels, channels = sample.shape
    threads = max(1, sum(worker["nthreads"] for worker in workers_of(client).values()))
    per_thread = -(
        -state_bytes(n, pixels, channels, scale.moment_type, sample.dtype) // (SHARD_BYTES * threads)
    )
    count = min(pixels, per_thread * threads)
    edges = [pixels * i // count for i in range(count + 1)]
    with Shards(
        client,
        Pixels,
        lambda i: (np.ascontiguousarray(sample[:, edges[i] : edges[i + 1]]), scale),
        count=count,
        shard_bytes=state_bytes(n, -(-pixels // count), channels, scale.moment_type, sample.dtype),
        what="the merge loop",
        cure="lower `sample`",
    ) as shards:
        yield OnWorkers(shards, edges, log)
