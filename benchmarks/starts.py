"""The default starts: their time and error at large k, and what background and outliers do to them."""

import functools
import warnings

import numpy as np
import sklearn.cluster
from sklearn.datasets import load_sample_images

import distfrag
from benchmarks.harness import Settings, race, report
from benchmarks.kmeans import error, peer
from benchmarks.workloads import fashion

ESTIMATORS = distfrag.KMeans, distfrag.RobustKMeans
STEPS = 20


def windows(n: int) -> np.ndarray:
    """Return 8x8 windows of two photographs, normalised and whitened."""
    rng, photos = np.random.default_rng(0), np.stack(load_sample_images().images).mean(axis=3)
    every = np.lib.stride_tricks.sliding_window_view(photos, (8, 8), axis=(1, 2))
    chosen = rng.choice(np.prod(every.shape[:3]), n, replace=False)
    X = every[np.unravel_index(chosen, every.shape[:3])].reshape(n, 64)
    X = (X - X.mean(axis=1, keepdims=True)) / np.sqrt(X.var(axis=1, keepdims=True) + 10)
    variances, axes = np.linalg.eigh(np.cov(X.T))
    return ((X - X.mean(axis=0)) @ (axes / np.sqrt(variances + 0.1)) @ axes.T).astype(np.float32)


def topics(n: int, d: int, n_topics: int) -> np.ndarray:
    """Return unit vectors round topics of unequal size, which themselves lie round fewer themes."""
    rng, spectrum = np.random.default_rng(0), (np.arange(1, d + 1) ** -0.4).astype(np.float32)

    def round_about(centers: np.ndarray, count: int) -> np.ndarray:
        odds = 1 / (np.arange(len(centers)) + len(centers) / 20)
        rows = rng.standard_normal((count, d), np.float32)
        rows *= spectrum
        rows += centers[rng.choice(len(centers), count, p=odds / odds.sum())]
        return rows

    themes = round_about(np.zeros((1, d), np.float32), max(1, n_topics // 100))
    X = round_about(round_about(themes, n_topics), n)
    X = X @ np.linalg.qr(rng.standard_normal((d, d)))[0].astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def default_fit(estimator, X: np.ndarray, k: int) -> np.ndarray:
    return estimator(k, max_iter=STEPS, tol=0, random_state=0).fit(X).cluster_centers_


def faiss_fit(X: np.ndarray, k: int) -> np.ndarray:
    model = peer("faiss").Kmeans(
        X.shape[1], k, niter=STEPS, max_points_per_centroid=len(X), min_points_per_centroid=1
    )
    model.train(X)
    return model.centroids


def bench_large_k(settings: Settings) -> None:
    """Our times hold the start, 20 steps and the labelling; faiss's, 20 steps from random rows."""
    n, k = (10_000, 200) if settings.quick else (150_000, 3000)
    noise = np.random.default_rng(0).standard_normal((n, 64), np.float32)
    for name, X in {"windows": windows(n), "topics": topics(n, 64, k), "noise": noise}.items():
        ours = {each.__name__: functools.partial(default_fit, each, X, k) for each in ESTIMATORS}
        warm_ups = {each.__name__: functools.partial(default_fit, each, X[:5000], 200) for each in ESTIMATORS}
        times = race(ours | {"faiss": functools.partial(faiss_fit, X, k)}, settings.repeats, warm_ups)
        their_error = error(X, times["faiss"].result)
        for each in ours:
            report(
                f"{each}'s start and {STEPS} steps on {name} {X.shape}, k = {k}",
                seconds=times[each].seconds,
                faiss_seconds=times["faiss"].seconds,
                speedup=times["faiss"].seconds / times[each].seconds,
                error_over_faiss=error(X, times[each].result) / their_error,
            )


def bench_background(settings: Settings) -> None:
    """The error on 2,000 real rows over that of a fit to them alone: the worst of `repeats` seeds."""
    real, rng = fashion()[:2000].reshape(2000, -1).astype(np.float32), np.random.default_rng(0)
    clean = error(real, sklearn.cluster.KMeans(20, random_state=0).fit(real).cluster_centers_)
    kinds = {  # The shares of all rows, and how to draw the others.
        "bright background": ((0.55, 0.75, 0.9), functools.partial(rng.normal, 240, 2)),
        "zeros": ((0.55, 0.75, 0.9), np.zeros),
        "gross outliers": ((0.05, 0.25, 0.45), functools.partial(rng.normal, 0, 2000)),
    }
    for name, (shares, draw) in kinds.items():
        for share in shares[:1] if settings.quick else shares:
            X = np.vstack([real, draw((round(2000 * share / (1 - share)), 784))], dtype=np.float32)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fits = [
                    distfrag.RobustKMeans(20, random_state=seed).fit(X) for seed in range(settings.repeats)
                ]
            theirs = sklearn.cluster.KMeans(20, random_state=0).fit(X)
            report(
                f"{share:.0%} {name} beside fashion, k = 20",
                error_over_clean=max(error(real, each.cluster_centers_) for each in fits) / clean,
                scikit_learn_error_over_clean=error(real, theirs.cluster_centers_) / clean,
                ignored_share=max(each.ignored_share_ for each in fits),
                warned=bool(caught),
            )


def bench_lone_outliers(settings: Settings) -> None:
    """Ten of 10,000 images become random black and white blocks. The best possible last rank is 10."""
    X = fashion("t10k").copy()
    X[:10] = np.kron(np.random.default_rng(0).integers(2, size=(10, 7, 7)), np.full((4, 4), 255))
    for k in (16,) if settings.quick else (16, 64, 256, 1024):
        scores = {each.__name__: each(k, random_state=0).fit(X).score_samples(X) for each in ESTIMATORS}
        ranks = {name: int((each <= each[:10].max()).sum()) for name, each in scores.items()}
        report(f"last rank of ten outliers among fashion, k = {k}", **ranks)
