"""The speed of syntax analysis: learning every level, and applying a grammar to a collection."""

import time

import numpy as np

from benchmarks import workloads
from benchmarks.harness import Settings, race, report
from distfrag import Fragmenter, SyntaxAnalyzer, jobs

KITTENS_ALPHA, FASHION_ALPHA = 201.5, 567.5


def _compile() -> None:
    SyntaxAnalyzer().fit([{1, 2}] * 3)


def bench_kittens(settings: Settings) -> None:
    """Learn all levels of the published experiment and code its 300 patches."""
    patches = workloads.kittens()[:, ::10, ::10] if settings.quick else workloads.kittens()
    code = Fragmenter(alpha=KITTENS_ALPHA, max_merges=2000, sample=None, mode="published").fit(patches).code_
    timing = race({"fit": lambda: SyntaxAnalyzer().fit(code)}, settings.repeats, {"fit": _compile})["fit"]
    levels = timing.result.levels_
    report(
        "syntax of kittens",
        seconds=timing.seconds,
        compile_seconds=timing.warm_up_seconds,
        levels=len(levels),
        rules=sum(len(level.rules) for level in levels),
        classes=sum(len(level.classes) for level in levels),
    )


def bench_fashion(settings: Settings) -> None:
    """Learn on samples of several sizes, apply each grammar to n and 10 n sets, and run store to store."""
    n, samples = (1000, [200]) if settings.quick else (60_000, [2000, 5000, 10_000])
    fragmenter = Fragmenter(alpha=FASHION_ALPHA, sample=n // 30).fit(workloads.fashion()[:n])
    matrix = fragmenter.code_.label_matrix()
    tenfold = matrix[np.tile(np.arange(n), 10)]
    _compile()
    for sample in samples:
        model = SyntaxAnalyzer(sample=None).fit(matrix[:sample])
        contenders = {
            "learn": lambda sample=sample: SyntaxAnalyzer(sample=None).fit(matrix[:sample]),
            "n": lambda model=model: model.encode(matrix),
            "10 n": lambda model=model: model.encode(tenfold),
        }
        timings = race(contenders, settings.repeats)
        report(
            "syntax of fashion",
            sample=sample,
            labels_per_patch=matrix.nnz / n,
            levels=len(model.levels_),
            learn_seconds=timings["learn"].seconds,
            apply_microseconds_per_patch=1e6 * timings["n"].seconds / n,
            at_ten_times_the_patches=1e5 * timings["10 n"].seconds / n,
        )
    fragmenter.save(settings.scratch / "fragments.zarr")
    start = time.perf_counter()
    summary = jobs.syntax(settings.scratch / "fragments.zarr", settings.scratch / "syntax.zarr")
    report("syntax of fashion, store to store", **{**summary, "seconds": time.perf_counter() - start})
