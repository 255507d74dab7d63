"""What workers cost a k-means step: beside threads, and to the driver of a large cluster."""

import asyncio
import contextlib
import functools
import resource
import subprocess
import sys
import time
import warnings
from unittest import mock

import dask
import distributed
import numpy as np
import zarr

import distfrag
from benchmarks.harness import Settings, report, run_measured, shared
from benchmarks.kmeans import compile_for, fit, start, workload
from distfrag._methods.kmeans.descent import Run
from distfrag._runtime.limits import on_threads

K = 256
_WORKERS_A_PROCESS = 250  # More would run out of file descriptors.
# A thousand workers in one process would spend its time on watching themselves.
_IDLE_WORKERS = {
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1h",
    "distributed.admin.tick.cycle": "1h",
    "distributed.admin.tick.limit": "10h",
    "distributed.worker.profile.enabled": False,
    **{f"distributed.worker.memory.{act}": False for act in ("target", "spill", "pause", "terminate")},
}


def _later_steps(estimator, store, init: np.ndarray, steps: int) -> float:
    """Return the mean seconds of the steps beyond the fifth. The first reads the rows, and varies much."""
    ends, advance = [], Run.advance

    def timed(*arguments) -> None:
        advance(*arguments)
        ends.append(time.perf_counter())

    with mock.patch.object(Run, "advance", timed):
        fit(estimator, store, init, steps)
    return float(np.diff(ends[4:]).mean())


def _step_seconds(estimator, store, init: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the median of that on two threads, and on the running workers."""
    work, times = functools.partial(_later_steps, estimator, store, init, 7 if settings.quick else 25), []
    for _ in range(settings.repeats):
        with on_threads(), distfrag.resources(threads=2):
            threads = work()
        times.append((threads, work()))
    return np.median(times, axis=0)


def bench_two_workers(settings: Settings) -> None:
    X, store = workload("tiles", settings), settings.scratch / "tiles.zarr"
    np.save(settings.scratch / "rows.npy", X.reshape(-1, 16, 16))
    distfrag.ingest(settings.scratch / "rows.npy", store)
    compile_for(X)
    init = start(X, K)
    sigma = distfrag.RobustKMeans(K, init=init, max_iter=1, sample=20_000, random_state=0).fit(X).sigma_
    estimators = {
        "RobustKMeans": functools.partial(distfrag.RobustKMeans, sigma=sigma),
        "KMeans": distfrag.KMeans,
    }
    with distfrag.resources(workers=2):
        for name, estimator in estimators.items():
            threads, workers = _step_seconds(estimator, store, init, settings)
            report(
                f"a step of {name} on tiles from their store, k = {K}",
                threads_seconds=threads,
                workers_seconds=workers,
                workers_over_threads=workers / threads,
            )


def bench_flat_memory(settings: Settings) -> None:
    """The peak of the command on two workers, for the photographs' windows of 48 x 48: 2.4 and 9.5 GB."""
    patches, peaks = settings.scratch / "patches.zarr", []
    options = "-k", 64, "--max-iter", 3, "--workers", 2, "--memory", "1.5GB", "--overwrite", "--json"
    for stride in (32, 16, 8) if settings.quick else (32, 2, 1):  # The first round only compiles.
        distfrag.ingest(shared("data/kittens"), patches, size=48, stride=stride, overwrite=True)
        command = "kmeans", patches, "-o", settings.scratch / "kmeans.zarr", *options
        peaks.append(run_measured("-m", "distfrag", *command)[2])
    _, small, large = peaks
    report("peak PSS on two workers", stride_2_bytes=small, stride_1_bytes=large, growth=large / small)


async def _serve(address: str, count: int) -> None:
    options = {"nthreads": 1, "memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await distributed.Worker(address, silence_logs=50, **options) for _ in range(count)]
    await workers[0].finished()


@contextlib.contextmanager
def _simulated_cluster(count: int):
    """Run the scheduler here, as a command does, and real Dask workers in a few other processes."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    on_loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(0, dashboard_address=None, silence_logs=50, **on_loopback) as cluster,
        distributed.Client(cluster) as client,
        contextlib.ExitStack() as hosts,
    ):
        for first in range(0, count, _WORKERS_A_PROCESS):
            arguments = cluster.scheduler_address, str(min(_WORKERS_A_PROCESS, count - first))
            hosts.callback(
                hosts.enter_context(subprocess.Popen([sys.executable, "-m", __name__, *arguments])).kill
            )
        client.wait_for_workers(count, timeout=600)
        yield cluster


def _clocks() -> np.ndarray:
    """Return the CPU seconds of this process, and the seconds by the clock."""
    return np.array([time.process_time(), time.perf_counter()])


class _PassClock(distributed.SchedulerPlugin):
    def __init__(self) -> None:
        self.starts = []

    def update_graph(self, *_, **__) -> None:
        self.starts.append(_clocks())


def bench_driver(settings: Settings) -> None:
    """The CPU time of the driver, with its scheduler, for a robust step. Each worker has one block.

    The simulated workers share the cores, so a step lasts long. What the driver spends meanwhile on
    their heartbeats is measured on the idle cluster, taken off, and reported apart.
    """
    rng, steps = np.random.default_rng(0), 2 + settings.repeats
    init, block = rng.normal(size=(64, 256)), rng.normal(size=(2048, 256))
    for count in (4, 12) if settings.quick else (64, 1000):
        path = settings.scratch / f"{count}.zarr"
        X = zarr.create_array(path, shape=(count * 2048, 256), chunks=block.shape, dtype="f8")
        X[:2048] = block  # The rest is blank, and quick to read. These rows keep the centres moving.
        single_blocks = mock.patch("distfrag._methods.kmeans.workspace._SPAN_BYTES", 0)
        scheduled = mock.patch("distfrag._runtime.passes.repeated._BRIEF_SECONDS", 0)
        with (
            _simulated_cluster(count) as cluster,
            single_blocks,
            scheduled,
            warnings.catch_warnings(action="ignore"),
        ):
            cluster.scheduler.add_plugin(passes := _PassClock(), name="passes")
            fit(distfrag.RobustKMeans, X, init, steps, sigma=30.0)
            before = _clocks()
            time.sleep(1 if settings.quick else 5)
            idle = np.divide(*(_clocks() - before))
        # The first two steps open connections and load kernels, and the last pass labels.
        cpu, clock = np.median(np.diff(passes.starts[-1 - settings.repeats :], axis=0), axis=0)
        report(
            f"the driver of {count} simulated workers",
            cpu_seconds_a_step=cpu - idle * clock,
            idle_cpu_share=idle,
            clock_seconds_a_step=clock,
        )


if __name__ == "__main__":
    with dask.config.set(_IDLE_WORKERS):
        asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
