"""The exact search for the nearest rows, against faiss's."""

import functools

import numpy as np

import distfrag
from benchmarks import scenes, workloads
from benchmarks.harness import Settings, race, report
from benchmarks.kmeans import peer

NEIGHBOURS = 10


def _against_faiss(name: str, X: np.ndarray, queries: np.ndarray, settings: Settings) -> None:
    """faiss gets float32, and neither the conversion nor its `add` is timed. Our `fit` is."""
    index, floats = peer("faiss").IndexFlatL2(X.shape[1]), queries.astype(np.float32)
    index.add(X.astype(np.float32, copy=False))

    def search(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return distfrag.NearestNeighbors(NEIGHBOURS).fit(rows).kneighbors(queries)

    contenders = {"ours": functools.partial(search, X), "faiss": lambda: index.search(floats, NEIGHBOURS)}
    ours, theirs = race(contenders, settings.repeats, {"ours": lambda: search(X[:100])}).values()
    report(
        f"the nearest {NEIGHBOURS} of {len(queries)} queries among {name} {X.shape}",
        seconds=ours.seconds,
        faiss_seconds=theirs.seconds,
        speedup=theirs.seconds / ours.seconds,
        share_in_the_same_place=float(np.mean(ours.result[1] == theirs.result[1])),
    )


def bench_embeddings(settings: Settings) -> None:
    X = scenes.embeddings(12_000 if settings.quick else 402_000)
    _against_faiss("embeddings", X[2000:], X[:2000], settings)


def bench_fashion(settings: Settings) -> None:
    X, queries = (workloads.fashion(part).reshape(-1, 784) for part in ("train", "t10k"))
    _against_faiss("fashion", X[: 5000 if settings.quick else None], queries[:2000], settings)
