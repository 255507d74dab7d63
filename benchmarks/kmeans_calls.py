"""The estimators' other calls, and small fits, against scikit-learn's."""

import functools
from collections.abc import Callable

import numpy as np
import sklearn.cluster
from sklearn.datasets import load_digits

import distfrag
from benchmarks.harness import Settings, race, report


def _repeated(count: int, work: Callable[[], object]) -> None:
    for _ in range(count):
        work()


def _compare(work: str, ours: Callable, theirs: Callable, settings: Settings, count: int = 1) -> None:
    calls = {"ours": ours, "theirs": theirs}
    contenders = {name: functools.partial(_repeated, count, call) for name, call in calls.items()}
    mine, other = (timing.seconds / count for timing in race(contenders, settings.repeats, calls).values())
    report(work, seconds=mine, scikit_learn_seconds=other, speedup=other / mine)


def bench_methods(settings: Settings) -> None:
    rng = np.random.default_rng(0)
    for n, d, k in ((1_500_000, 12, 24), (400_000, 40, 10), (50_000, 512, 200)):
        n = n // 100 if settings.quick else n
        X = rng.standard_normal((k, d), np.float32)[rng.integers(k, size=n)]
        X += rng.standard_normal((n, d), np.float32)
        models = [
            each(k, init=X[:k], max_iter=3).fit(X[:5000])
            for each in (distfrag.KMeans, sklearn.cluster.KMeans)
        ]
        for method in ("predict", "transform", "score"):
            for rows, count in ((X, 1), (X[:1], 300)):
                ours, theirs = (functools.partial(getattr(model, method), rows) for model in models)
                _compare(f"{method} of {rows.shape}, k = {k}", ours, theirs, settings, count)


def _fit_with_seeds(estimator: type, X: np.ndarray, k: int) -> None:
    for seed in range(5):
        estimator(k, random_state=seed).fit(X)


def bench_small_fits(settings: Settings) -> None:
    digits = load_digits().data
    for name, X, k in (
        ("the digits", digits, 10),
        ("300 of them in 4 values", digits[:300, 18:22].copy(), 3),
    ):
        ours, theirs = (
            functools.partial(_fit_with_seeds, each, X, k)
            for each in (distfrag.KMeans, sklearn.cluster.KMeans)
        )
        _compare(f"five default fits of {name}, k = {k}", ours, theirs, settings, 3)
