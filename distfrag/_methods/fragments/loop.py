"""The fragmentation merge loop of Appert 2020.

Start with one fragment a patch. Two fragments *share* the pixels where their union is within the
error limit, and a merge gives those pixels to a new fragment. The loop makes, again and again, the
merge that shortens the code most, among the partners of a pivot or among all pairs.

It is fast because it seldom computes an error. Each value's mean and unused error budget are held
in a 16-bit code, 32 of which are compared at once, for upper bounds on what two fragments share;
only a leading candidate is then counted exactly, so the merges are those of the plain definition.
While supports are large they are bitsets, and a candidate is abandoned once it cannot win. When
they have shrunk, each pixel lists the fragments that hold it, and a search reads only the pivot's
pixels. Short searches run a thousand to a kernel call, and long ones are split among threads.

The log of decisions is the only state that matters. A resumed job, and a worker that takes over a
shard of pixels, rebuild the rest by replaying it.
"""

import contextlib
import heapq
import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from distfrag._methods.fragments.loop_log import Log
from distfrag._methods.fragments.loop_pixels import (
    MAX_SLOTS,
    Contents,
    Scale,
    content_type,
    scale_of,
    state_bytes,
)
from distfrag._methods.fragments.loop_threads import OnThreads
from distfrag._methods.fragments.loop_workers import OnWorkers, on_workers
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.limits import active_client, current_limits, thread_count
from distfrag._runtime.memory import spare_bytes
from distfrag._runtime.parameters import one_of, real_number, whole_number
from distfrag._runtime.progress import Progress
from distfrag._runtime.shards import room_of, workers_of
from distfrag._runtime.stores.output import Output

CHECKPOINT = "merges"
CHECKPOINT_SECONDS = 1.0
LARGE_STATE_BYTES = 4_000_000_000  # Below this, a search takes threads less than a round trip to workers.
_FRAGMENT_BYTES = 600  # A fragment's share of the tables, the log and the label sets.
_OTHER_MERGES = "the saved merges are not those of these patches; pass `overwrite=True` to start again"

_log = logging.getLogger("distfrag")


@dataclass(frozen=True)
class Merged:
    """What the merge loop found. Empty fragments are dropped and the other k are renumbered in order.

    Attributes
    ----------
    merges : int64 (m, 2)
        The merged pairs, by their numbers before the renumbering.
    lengths : float64 (m,)
        The length of the sample's code after each merge. The last one is `code_length`.
    support_offsets : int64 (k + 1,)
    support_pixels : int32 (entries,)
        Fragment j covers ``support_pixels[support_offsets[j] : support_offsets[j + 1]]``, in rising order.
    contents : (entries, channels)
        The value at each of those pixels: of the sample's type for integers, float64 for floats.
    weights : int64 (k,)
        How many patches of the sample use each fragment.
    label_offsets : int64 (n + 1,)
    labels : int32
        Patch i is made of ``labels[label_offsets[i] : label_offsets[i + 1]]``, in rising order.
    code_length : float
        In symbols. It is a whole number if the support weight is.
    distortion : float
        The sample's mean squared error per value.
    """

    merges: np.ndarray
    lengths: np.ndarray
    support_offsets: np.ndarray
    support_pixels: np.ndarray
    contents: np.ndarray
    weights: np.ndarray
    label_offsets: np.ndarray
    labels: np.ndarray
    code_length: float
    distortion: float


def _state_bytes(shape: tuple[int, int, int], dtype: DTypeLike) -> int:
    narrow = np.dtype(dtype).itemsize == 1 and 255**2 * shape[0] * shape[2] < 2**31
    return state_bytes(*shape, np.int32 if narrow else np.float64, dtype)


def _client_for(shape: tuple[int, int, int], dtype: DTypeLike, shard: bool | None) -> Any:
    """Return the client whose workers are to hold the loop's state, or None for this process."""
    if shard is None:
        fits = loop_bytes(shape, dtype) + math.prod(shape) * np.dtype(dtype).itemsize <= spare_bytes()
        if fits and shape[0] * shape[1] <= MAX_SLOTS:
            needed = _state_bytes(shape, dtype)
            client = active_client() if needed > LARGE_STATE_BYTES else None
            # The margin is for shards, which do not fill a worker to the brim.
            roomy = client is not None and sum(map(room_of, workers_of(client).values())) > 1.5 * needed
            return client if roomy else None
        # Local workers would draw on the same memory.
        return None if current_limits().local_workers else active_client()
    if shard and active_client() is None:
        raise InputError(
            "sharding the merge loop needs workers; give `workers` or `cluster`, or start a Dask client"
        )
    return active_client() if shard else None


def loop_bytes(
    shape: tuple[int, int, int],
    dtype: DTypeLike,
    *,
    max_merges: int | None = None,
    shard: bool | None = False,
) -> int:
    """Return the memory that the loop needs on this machine, beside a sample (n, pixels, channels)."""
    n, pixels, channels = shape
    merges = 4 * n * math.isqrt(pixels) // 5  # Twice what photographs and Fashion-MNIST take.
    tables = _FRAGMENT_BYTES * (n + (merges if max_merges is None else min(merges, max_merges)))
    if shard is not False and _client_for(shape, dtype, shard) is not None:
        gathered = tables + 2 * n * pixels * (4 + content_type(dtype).itemsize * channels)
        return gathered + (_state_bytes(shape, dtype) if current_limits().local_workers else 0)
    return tables + _state_bytes(shape, dtype)


@contextlib.contextmanager
def _searcher(
    sample: np.ndarray, scale: Scale, log: Log, shard: bool | None
) -> Iterator[OnThreads | OnWorkers]:
    n, pixels, channels = sample.shape
    if (client := _client_for((n, pixels, channels), sample.dtype, shard)) is not None:
        _log.info("the merge loop's pixels are sharded over the workers")
        with on_workers(client, sample, scale, log) as searcher:
            yield searcher
        return
    if n * pixels > MAX_SLOTS:
        raise InputError(
            f"one process can fragment {MAX_SLOTS:,} pixels, not {n * pixels:,}; "
            "use a cluster or lower `sample`"
        )
    threads = thread_count() * max(1, current_limits().local_workers)  # Those workers are idle meanwhile.
    with ThreadPoolExecutor(threads, "distfrag") as pool:
        yield OnThreads(sample, scale, log, pool, threads)


def _pivot_steps(searcher: OnThreads | OnWorkers, log: Log, max_merges: int) -> Iterator[None]:
    while log.n_merges < max_merges and log.pivot() >= 0:
        searcher.decide(max_merges - log.n_merges)
        yield


def _best_pair_steps(searcher: OnThreads | OnWorkers, log: Log, max_merges: int) -> Iterator[None]:
    """Merge the best of all pairs, again and again.

    The gain of a pair never rises. So each fragment keeps the best pair that it last found, as a
    bound on its pairs with the fragments of that time, and only the leading one is looked at again.
    """

    def unsearched(fragment: int) -> tuple[float, int, int, int, int, int]:
        return -math.inf, -1, -1, fragment, 0, -1

    # Entries: -gain, the pair, whose best it is, the pixels shared, and the sum of the two sizes then.
    queue = [unsearched(fragment) for fragment in range(log.n_fragments)]
    while queue and log.n_merges < max_merges:
        _, a, b, fragment, shared, sizes = heapq.heappop(queue)
        if sizes == log.sizes[a] + log.sizes[b]:
            heapq.heappush(queue, unsearched(fragment))
            heapq.heappush(queue, unsearched(log.n_fragments))
            log.record(a, b, shared)
        elif log.worths[fragment] > 2:
            partner, shared = searcher.best_partner(fragment)
            if partner >= 0:
                a, b = sorted((fragment, partner))
                gain = log.beta * shared - int(log.weights[a] + log.weights[b]) - 2
                heapq.heappush(queue, (-gain, a, b, fragment, shared, int(log.sizes[a] + log.sizes[b])))
        yield


class _Checkpoints:
    """A context that resumes a log from a store, and saves it there now and then, and on the way out."""

    def __init__(self, store: Output | None, log: Log) -> None:
        self._store, self._log = store, log
        saved = None if store is None else store.load_checkpoint(CHECKPOINT)
        if saved is not None:
            for a, b, shared in saved["decisions"].tolist():
                if max(a, b) >= log.n_fragments:
                    raise StoreError(_OTHER_MERGES)
                log.record(a, b, shared)
            _log.info("resuming the merge loop after %s merges", f"{log.n_merges:,}")
        self._saved, self._due = len(log.decisions), time.monotonic() + CHECKPOINT_SECONDS

    def save(self) -> None:
        decisions, started = self._log.decisions, time.monotonic()
        if self._store is not None and len(decisions) > self._saved:
            self._store.save_checkpoint(CHECKPOINT, decisions=decisions)
        now = time.monotonic()
        self._saved, self._due = len(decisions), now + max(CHECKPOINT_SECONDS, 20 * (now - started))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def __enter__(self) -> "_Checkpoints":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # A failure to save must not hide the error that stopped the loop.
        with contextlib.nullcontext() if error_type is None else contextlib.suppress(Exception):
            self.save()


def _merged(log: Log, contents: Contents, n_values: int) -> Merged:
    if not np.array_equal(contents.sizes, log.sizes):
        raise StoreError(_OTHER_MERGES)
    decisions, kept = log.decisions, log.sizes > 0
    made = decisions[:, 1] >= 0
    label_offsets, labels = log.label_sets()
    return Merged(
        merges=decisions[made, :2],
        lengths=log.ledger.lengths[: len(made)][made],
        support_offsets=np.append(0, np.cumsum(log.sizes[kept])),
        support_pixels=contents.pixels,
        contents=contents.values,
        weights=log.weights[kept],
        label_offsets=label_offsets,
        labels=labels,
        code_length=log.code_length,
        distortion=math.fsum(contents.errors) / n_values,
    )


def merge_patches(
    sample: np.ndarray,
    alpha: float,
    *,
    support_weight: float | None = None,
    pairing: str = "pivot",
    max_merges: int | None = None,
    shard: bool | None = None,
    store: Output | None = None,
) -> Merged:
    """Fragment a sample of shape (n, pixels, channels), within a mean squared error of `alpha` a value.

    `support_weight` is the cost of one pixel of a support, by default 1 + channels. `shard` says
    whether the active client's workers hold the pixels; by default they do if the state is large.
    The log is checkpointed in `store` and resumed from there. Neither changes the result.
    """
    n, pixels, channels = sample.shape
    if not sample.size or sample.dtype.kind not in "iuf":
        raise InputError(f"cannot fragment {sample.dtype} patches of shape {sample.shape}; give some numbers")
    beta = 1.0 + channels if support_weight is None else real_number("support_weight", support_weight)
    steps = _pivot_steps if one_of("pairing", pairing, ("pivot", "best")) == "pivot" else _best_pair_steps
    most = sample.size if max_merges is None else whole_number("max_merges", max_merges, least=0)
    scale, log = scale_of(sample, real_number("alpha", alpha)), Log(n, pixels, beta)
    with (
        Progress("merge loop", max_merges, "merges") as progress,
        _searcher(sample, scale, log, shard) as searcher,
    ):
        with _Checkpoints(store, log) as checkpoints:
            for _ in steps(searcher, log, most):
                progress.advance(log.n_merges - progress.done, f"length {log.code_length:,.0f}")
                checkpoints.save_if_due()
        contents = searcher.contents()
    return _merged(log, contents, sample.size)
