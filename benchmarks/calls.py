"""Every command and public method, on a small input and a large one, to show where the time goes."""

import functools
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import distfrag
from benchmarks import scenes
from benchmarks.commands import CASES, make_inputs
from benchmarks.harness import Settings, report

Calls = Iterator[tuple[str, Callable[[], object]]]


def _clocks() -> np.ndarray:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])


def _compare(calls: Callable[[int], Calls], small: int, large: int) -> None:
    """Time each call once at each size, after a round that compiles."""
    times: dict[str, list[np.ndarray]] = {}
    for size in (small, small, large):
        for name, call in calls(size):
            before = _clocks()
            call()
            times.setdefault(name, []).append(_clocks() - before)
    for name, (_, (seconds, _), (large_seconds, large_cpu)) in times.items():
        report(name, small_seconds=seconds, large_seconds=large_seconds, large_cpu_seconds=large_cpu)


def _commands(scratch: Path, side: int) -> Calls:
    make_inputs(folder := Path(tempfile.mkdtemp(dir=scratch)), side)
    run = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    lines = {name: case.arguments() for name, case in CASES.items()} | {"info": ["info", "k.zarr"]}
    for name, arguments in lines.items():
        yield name, functools.partial(run, [sys.executable, "-m", "distfrag", *arguments])


def bench_commands(settings: Settings) -> None:
    """Through the shell, on one made-up image of 128 x 128 and of 1,536 x 1,536."""
    _compare(functools.partial(_commands, settings.scratch), 128, 160 if settings.quick else 1536)


def _methods_of(model, X, names: str, scratch: Path) -> Calls:
    title = type(model).__name__
    for name in ["fit", *names.split()]:
        yield f"{title}.{name}", functools.partial(getattr(model, name), X)
    if hasattr(model, "save"):
        yield f"{title}.save", functools.partial(model.save, scratch / "model.zarr", overwrite=True)
        yield f"load of {title}", functools.partial(distfrag.load, scratch / "model.zarr")


def _methods(scratch: Path, count: int) -> Calls:
    images = scenes.objects(count, seed=7)[0]
    patches = images.reshape(count, 8, 16, 8, 16).swapaxes(2, 3).reshape(-1, 16, 16)
    methods, seeded = functools.partial(_methods_of, scratch=scratch), {"random_state": 0}
    for kind in (distfrag.KMeans, distfrag.RobustKMeans, distfrag.InformationKMeans):
        bound = "holdout_bound" * (kind is not distfrag.InformationKMeans)
        model = kind(40, **seeded)
        yield from methods(model, patches, f"predict transform score score_samples {bound}")
    yield (
        "sweep_k",
        functools.partial(distfrag.sweep_k, distfrag.RobustKMeans(**seeded), patches, [4, 16, 64]),
    )
    for method in ("thresholded", "directional"):
        yield f"robust_mean, {method}", functools.partial(distfrag.robust_mean, patches, method)
    yield from methods(search := distfrag.NearestNeighbors(), patches, "")
    yield "NearestNeighbors.kneighbors", functools.partial(search.kneighbors, patches[:2000])
    fragmenter = distfrag.Fragmenter(**seeded)
    yield from methods(fragmenter, patches, "encode transform score holdout_bound")
    yield from methods(
        distfrag.SyntaxAnalyzer(**seeded), fragmenter.encode(patches), "encode transform score"
    )
    yield from methods(distfrag.VisualWords(**seeded), images, "predict transform")
    yield from methods(distfrag.Encoder(**seeded), images, "transform")
    yield from methods(distfrag.Segmenter(**seeded), images, "predict")
    yield from methods(distfrag.NoveltyDetector(**seeded), images, "predict score_samples maps")
    yield from methods(distfrag.MotifFinder(**seeded), images, "predict encode occurrences forests overlaps")


def bench_methods(settings: Settings) -> None:
    """On 24 and on 1,000 made-up images of 128 x 128, or on their 64 patches each."""
    with warnings.catch_warnings(action="ignore"):
        _compare(functools.partial(_methods, settings.scratch), 24, 30 if settings.quick else 1000)
