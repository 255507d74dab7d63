"""What would stop many cores, measured on two: the shares of the CPU time that cannot be spread.

`lock_share` is the time for which the interpreter's lock is held, as py-spy samples it. `serial_share` is
the time for which one core works alone: 2 x wall - CPU. All runs are warm, and each share is a median.
"""

import functools
import hashlib
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

import distfrag
from benchmarks import scenes
from benchmarks.harness import MissingData, Settings, report
from distfrag import jobs

T = TypeVar("T")

RATE = 400  # Samples a second.
OUT = "out.zarr"


def _locked_samples(work: Callable[[], object], file: Path) -> Counter[str]:
    """Count the samples in which the lock is held, by the innermost line of ours."""
    if not shutil.which("py-spy"):
        raise MissingData("install the extra 'bench' for py-spy")
    command = f"py-spy record --gil --nonblocking --format raw --rate {RATE} --pid {os.getpid()} --output"
    with subprocess.Popen([*command.split(), file], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as spy:
        if not spy.stdout.readline():  # It says when it has begun.
            raise MissingData("py-spy may not trace this process; run as root, or lower ptrace_scope")
        work()
        spy.send_signal(signal.SIGINT)
        spy.communicate()
    samples: Counter[str] = Counter()
    for stack, count in (line.rsplit(" ", 1) for line in file.read_text().splitlines()):
        samples[next((frame for frame in stack.split(";")[::-1] if "distfrag/" in frame), "")] += int(count)
    return samples


def _time_alone(work: Callable[[], object]) -> tuple[float, float]:
    """Return the CPU seconds, and the share of them for which one core works alone."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return cpu, (2 * wall - cpu) / cpu


def measure(name: str, work: Callable[[], object], settings: Settings) -> None:
    def repeated(run: Callable[[], T], count: int = settings.repeats) -> Iterator[T]:
        for _ in range(count):
            yield run()
            shutil.rmtree(settings.scratch / OUT, ignore_errors=True)  # Deleting is no part of the pass.

    list(repeated(work, 1))
    seconds, alone = np.transpose(list(repeated(lambda: _time_alone(work))))
    samples = list(repeated(lambda: _locked_samples(work, settings.scratch / "samples.txt")))
    locked = [each.total() / RATE / np.median(seconds) for each in samples]
    report(
        name,
        cpu_seconds=np.median(seconds),
        lock_share=np.median(locked),
        serial_share=np.median(alone),
        lock_range=np.round([min(locked), max(locked)], 4).tolist(),
        serial_range=np.round([min(alone), max(alone)], 4).tolist(),
        most_locked=dict(sum(samples, Counter()).most_common(int(os.environ.get("TOP", 3)))),
    )


def bench_floor(settings: Settings) -> None:
    """Two threads that never wait: what the machine's other work alone adds to `serial_share`."""
    data, pool = bytes(2 << 20), ThreadPoolExecutor(2)

    def hash_until(end: float) -> None:
        while time.perf_counter() < end:
            hashlib.sha256(data)

    def work() -> None:
        list(pool.map(hash_until, [time.perf_counter() + (0.1 if settings.quick else 3)] * 2))

    with pool:
        measure("hashing on two threads", work, settings)


def bench_fit(settings: Settings) -> None:
    X = scenes.embeddings(20_000 if settings.quick else 400_000, 512).astype(np.float16)
    with distfrag.resources(threads=2):
        fit = functools.partial(distfrag.RobustKMeans(800, random_state=0).fit, X)
        measure(f"a default RobustKMeans fit of {X.shape}, k = 800", fit, settings)


def bench_commands(settings: Settings) -> None:
    """Models are fitted beforehand on a few images, so that what is measured is the pass over all."""
    folder, count = settings.scratch, 4 if settings.quick else 160
    (folder / "pages").mkdir()
    pages = scenes.pages()[0]
    for number in range(count):
        Image.fromarray(np.roll(pages[number % len(pages)], number, axis=1)).save(
            folder / f"pages/{number}.png"
        )
    np.save(folder / "vectors.npy", scenes.embeddings(1000 * count).astype(np.float16))
    few, images, patches, out = (folder / name for name in ("pages/0.png", "i.zarr", "p.zarr", OUT))
    run = {"threads": 2}
    jobs.ingest(folder / "pages", images, images=True)
    jobs.ingest(folder / "pages", patches, size=16, stride=8)
    jobs.ingest(folder / "vectors.npy", vectors := folder / "v.zarr", vectors=True)
    jobs.fragment(patches, folder / "fragments.zarr", sample=500)
    jobs.features(few, folder / "features.zarr")
    for command in (jobs.novelty, jobs.motifs, functools.partial(jobs.segment, n_segments=2)):
        command(few, folder / getattr(command, "func", command).__name__)
    apply = functools.partial(functools.partial, jobs.apply, output=out, **run)
    for name, work in {
        "ingest": functools.partial(jobs.ingest, folder / "pages", out, size=16, stride=4, **run),
        "fragment assignment": apply(folder / "fragments.zarr", patches),
        "features": apply(folder / "features.zarr", images),
        "segment": apply(folder / "segment/segments.zarr", images),
        "novelty": apply(folder / "novelty/novelty.zarr", images),
        "motifs": apply(folder / "motifs/motifs.zarr", images),
        "duplicates": functools.partial(jobs.duplicates, vectors, out, 0.3, **run),
    }.items():
        measure(name, work, settings)
