"""`algorithm="graph"`: against SuperKMeans' hierarchy and our exact fit, and at a million clusters."""

import functools
import os

import numpy as np

import distfrag
from benchmarks.harness import MissingData, Settings, race, report, run_measured
from benchmarks.kmeans import peer
from benchmarks.starts import ESTIMATORS, topics

CHECKED_ROWS = 50_000


def _error(X: np.ndarray, centers: np.ndarray) -> float:
    """Return the mean squared distance to the nearest centre, of rows from all over X."""
    rows = X[:: max(1, len(X) // CHECKED_ROWS)]
    return float(np.square(distfrag.NearestNeighbors(1).fit(centers).kneighbors(rows)[0]).mean())


def _fit(estimator: type, X: np.ndarray, k: int, algorithm: str = "graph") -> distfrag.KMeans:
    return estimator(k, algorithm=algorithm, random_state=0).fit(X)


def bench_hierarchy(settings: Settings) -> None:
    """Our times include labelling every row. The peer only trains."""
    n, k = (40_000, 1000) if settings.quick else (2_000_000, 50_000)
    X, hierarchy = topics(n, 128, 2 * k), peer("superkmeans").SuperKMeans
    ours = {each.__name__: functools.partial(_fit, each, X, k) for each in ESTIMATORS}
    warm_ups = {each.__name__: functools.partial(_fit, each, X[:20_000], 1000) for each in ESTIMATORS}
    times = race(
        ours | {"peer": lambda: hierarchy(k, 128, hierarchical=True).train(X)}, settings.repeats, warm_ups
    )
    their_error = _error(X, times["peer"].result)
    for name in ours:
        model = times[name].result
        report(
            f"{name} on topics {X.shape}, k = {k}",
            seconds=times[name].seconds,
            superkmeans_seconds=times["peer"].seconds,
            error_over_theirs=_error(X, model.cluster_centers_) / their_error,
            error_of_our_labels_over_theirs=model.inertia_ / n / their_error,
            nearest_share=model.nearest_share_,
        )


def bench_own_embeddings(settings: Settings) -> None:
    """The (n, d) array in the file DISTFRAG_EMBEDDINGS, with a cluster for each 25 rows."""
    if not (file := os.environ.get("DISTFRAG_EMBEDDINGS")):
        raise MissingData("set DISTFRAG_EMBEDDINGS to a .npy file of embeddings")
    X = np.load(file)[: 5000 if settings.quick else None]
    fits = {
        each: functools.partial(_fit, distfrag.KMeans, X, len(X) // 25, each) for each in ("graph", "exact")
    }
    warm_ups = {each: functools.partial(_fit, distfrag.KMeans, X[:5000], 1000, each) for each in fits}
    graph, exact = race(fits, settings.repeats, warm_ups).values()
    report(
        f"KMeans on {X.shape}, k = {len(X) // 25}",
        seconds=graph.seconds,
        exact_seconds=exact.seconds,
        error_over_exact=graph.result.inertia_ / exact.result.inertia_,
        nearest_share=graph.result.nearest_share_,
    )


def bench_million(settings: Settings) -> None:
    """The whole command, once. The rows are the same topics again and again, with fresh noise."""
    n, k, parts = (20_000, 2000, 2) if settings.quick else (2_000_000, 1_000_000, 10)
    X, rng, files = topics(n, 128, n // 2), np.random.default_rng(1), []
    for part in range(parts):
        files.append(settings.scratch / f"part-{part}.npy")
        np.save(files[-1], (X + 0.03 * rng.standard_normal(X.shape, np.float32)).astype(np.float16))
    del X
    distfrag.jobs.ingest(files, store := settings.scratch / "vectors.zarr", vectors=True)
    options = "-k", k, "--algorithm", "graph", "--memory", "8GB", "--json"
    summary, seconds, peak = run_measured(
        "-m", "distfrag", "kmeans", store, "-o", store.with_name("k.zarr"), *options
    )
    report(
        f"the command on {n * parts} x 128 float16, k = {k}",
        seconds=seconds,
        peak_bytes=peak,
        **{name: summary[name] for name in ("n_iter", "mse", "nearest_share")},
    )
