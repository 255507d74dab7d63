"""The fragmentation merge loop: against a plain one, on threads and workers, and for each pixel type."""

import dataclasses
import json
import sys
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_sample_images

from benchmarks import workloads
from benchmarks.harness import Settings, race, report, run_measured
from benchmarks.plain_loop import plain_merges
from distfrag import Fragmenter, resources


@dataclasses.dataclass(frozen=True)
class Job:
    """Each way to run it returns the merges."""

    sample: np.ndarray
    alpha: float
    max_merges: int | None = None

    def run(self, shard: bool = False) -> np.ndarray:
        model = Fragmenter(
            alpha=self.alpha, max_merges=self.max_merges, sample=None, mode="published", shard=shard
        )
        return model.fit(self.sample).merges_

    def on_threads(self, threads: int) -> Callable[[], np.ndarray]:
        def run() -> np.ndarray:
            with resources(threads=threads):
                return self.run()

        return run

    def plainly(self) -> np.ndarray:
        return plain_merges(self.sample, self.alpha, self.max_merges)

    def small(self) -> "Job":
        """Return a job that is just large enough to compile every kernel."""
        return Job(self.sample[:40, :32, :32], self.alpha)


def kittens(quick: bool) -> Job:
    sample = workloads.kittens()
    return Job(sample[:60, :30], 201.5, 300) if quick else Job(sample, 201.5, 2000)


def fashion(quick: bool) -> Job:
    return Job(workloads.fashion()[: 200 if quick else 2000], 567.5)


def _require_same(found: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(found, expected):
        raise AssertionError("the contenders made different merges")


def _against_the_plain_loop(name: str, job: Job, settings: Settings) -> None:
    timings = race(
        {"plain": job.plainly, "two": job.on_threads(2), "one": job.on_threads(1)},
        settings.repeats,
        {"plain": job.small().plainly, "two": job.small().run},
    )
    plain, two, one = timings.values()
    for timing in two, one:
        _require_same(timing.result, plain.result)
    report(
        f"merge loop, {name}",
        merges=len(two.result),
        plain_seconds=plain.seconds,
        two_threads_seconds=two.seconds,
        one_thread_seconds=one.seconds,
        speed_up=plain.seconds / two.seconds,
        warm_up_seconds=two.warm_up_seconds,
    )


def bench_kittens(settings: Settings) -> None:
    _against_the_plain_loop("kittens", kittens(settings.quick), settings)


def bench_fashion(settings: Settings) -> None:
    _against_the_plain_loop("fashion", fashion(settings.quick), settings)


def bench_memory(settings: Settings) -> None:
    """The peak of a whole process that loads the kittens and fragments them."""
    job = kittens(settings.quick)
    job.small().run()
    merges, _, peak = run_measured("-m", "benchmarks.merge_loop", "quick" if settings.quick else "full")
    report("merge loop, kittens, memory", merges=merges, peak_bytes=peak)


def bench_workers(settings: Settings) -> None:
    job = kittens(settings.quick)
    with resources(workers=2, threads=1):
        timings = race(
            {"workers": lambda: job.run(shard=True), "threads": lambda: job.run(shard=False)},
            settings.repeats,
            {"workers": lambda: job.small().run(shard=True), "threads": lambda: job.small().run(shard=False)},
        )
    workers, threads = timings.values()
    _require_same(workers.result, threads.result)
    report(
        "merge loop, kittens, two workers",
        workers_seconds=workers.seconds,
        two_threads_seconds=threads.seconds,
        extra_ms_a_merge=1000 * (workers.seconds - threads.seconds) / len(threads.result),
    )


def bench_types(settings: Settings) -> None:
    """What `distfrag run` does by default: 2,000 patches of 32 x 32, to the end."""
    rng, n = np.random.default_rng(0), 200 if settings.quick else 2000
    windows = np.lib.stride_tricks.sliding_window_view(
        np.stack(load_sample_images().images), (32, 32), (1, 2)
    )
    colour = windows[tuple(rng.integers(0, windows.shape[:3], (n, 3)).T)].transpose(0, 2, 3, 1)
    grey = colour[..., 1]
    samples = {
        "grey uint8": grey,
        "colour uint8": colour,
        "grey uint16": grey * np.uint16(256) + rng.integers(0, 256, grey.shape, np.uint16),
        "grey float32": np.log(grey / np.float32(255) + np.float32(0.01)),
    }
    jobs = {name: Job(x, 0.1 * float(x.var(axis=0, dtype=float).mean())) for name, x in samples.items()}
    timings = race(
        {name: job.on_threads(2) for name, job in jobs.items()},
        settings.repeats,
        {name: job.small().run for name, job in jobs.items()},
    )
    for name, timing in timings.items():
        report(
            f"merge loop, {n} patches of 32 x 32, {name}",
            merges=len(timing.result),
            seconds=timing.seconds,
        )


if __name__ == "__main__":
    print(json.dumps(len(kittens(sys.argv[1] == "quick").on_threads(2)())))
