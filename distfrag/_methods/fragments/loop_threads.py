"""The merge loop in one process: long searches are split among threads, short ones run in batches."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from distfrag._methods.fragments.kernels.merge_bitsets import search_bitsets
from distfrag._methods.fragments.kernels.merge_decisions import decide_in_bitsets, decide_in_lists
from distfrag._methods.fragments.kernels.merge_lists import LANES, SCRATCH, settle_lists, tally_lists
from distfrag._methods.fragments.loop_log import Log
from distfrag._methods.fragments.loop_pixels import Contents, Pixels, Scale

# Timings choose only how work is cut up, never a decision.
PART_SECONDS = 100e-6  # The least work that is worth waking a thread for.
_BATCH_SECONDS = 0.02  # How long a kernel keeps progress, the checkpoint and Ctrl-C waiting.
_MAX_BATCH = 1024


class OnThreads:
    """Finds partners for the fragments of `log`, with all pixels in this process."""

    def __init__(self, sample: np.ndarray, scale: Scale, log: Log, pool: Executor, threads: int) -> None:
        self._log, self._pool, self._threads = log, pool, threads
        self._pixels = Pixels(sample, scale, pool.map)
        self._scratch = np.empty((threads, SCRATCH), np.uint32)
        self._counts = np.zeros((threads, 0), np.int32)
        self._seconds = PART_SECONDS  # What a search has lately taken one thread.

    def _prepare(self, merges: int) -> int:
        """Catch up with the log and make room for up to this many merges. Return how many."""
        pixels = self._pixels
        pixels.replay(self._log.decisions[pixels.applied :])
        merges = pixels.reserve(merges)
        if self._counts.shape[1] < len(pixels.table.size) + LANES:
            self._counts = np.zeros((self._threads, len(pixels.table.size) + LANES), np.int32)
        return merges

    def _parts(self) -> int:
        return max(1, min(self._threads, int(self._seconds / PART_SECONDS)))

    def _in_parts(self, work: Callable[[int], Any], parts: int) -> list[Any]:
        others = [self._pool.submit(work, part) for part in range(1, parts)]
        started = time.thread_time()
        first = work(0)
        self._seconds += 0.2 * (parts * (time.thread_time() - started) - self._seconds)
        return [first, *(other.result() for other in others)]

    def best_partner(self, pivot: int) -> tuple[int, int]:
        """Return the partner that gains most and the pixels shared, or (-1, 0) if none gains."""
        self._prepare(1)
        pixels, beta, parts = self._pixels, self._log.beta, self._parts()
        table, values, lists = pixels.table, pixels.values, pixels.lists
        if lists is None:
            gains = np.zeros(parts)
            answers = self._in_parts(
                lambda part: search_bitsets(table, values, pixels.bits, pivot, beta, part, gains), parts
            )
            return min(answers, key=lambda answer: (-answer[0], answer[1]))[1:]
        scratch, counts = self._scratch, self._counts
        self._in_parts(
            lambda part: tally_lists(
                table, values.quantised, lists, pivot, part, parts, scratch[part], counts[part]
            ),
            parts,
        )
        for part in counts[1:parts, : pixels.n_fragments]:
            counts[0, : len(part)] += part
            part.fill(0)
        return settle_lists(table, values, lists, pivot, beta, counts[0])[1:]

    def decide(self, most: int) -> None:
        """Log the decisions of the next pivot and perhaps of those after it, `most` at most."""
        log, pixels = self._log, self._pixels
        if self._parts() > 1:
            pivot = log.pivot()
            log.record(pivot, *self.best_partner(pivot))
            return
        batch = self._prepare(
            min(most, _MAX_BATCH, 1 + int(_BATCH_SECONDS / self._seconds), 1 + pixels.applied)
        )
        log.reserve(batch)
        state, started = (log.ledger, pixels.table, pixels.values), time.thread_time()
        if pixels.lists is None:
            decide_in_bitsets(*state, pixels.bits, np.zeros(1), batch)
        else:
            decide_in_lists(*state, pixels.lists, self._scratch[0], self._counts[0], batch)
        self._seconds = max(1e-7, (time.thread_time() - started) / batch)
        pixels.applied = len(log.decisions)

    def contents(self) -> Contents:
        self._pixels.replay(self._log.decisions[self._pixels.applied :])
        return self._pixels.contents()
