"""`device="cuda"`: against flash-kmeans, and against the same call on this machine's cores."""

import functools
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

import distfrag
from benchmarks import scenes
from benchmarks.harness import MissingData, Settings, race, report, run_measured

STEPS = 10


def _require_card() -> None:
    try:
        import torch
    except ImportError:
        raise MissingData("install the extra 'gpu'") from None
    if not torch.cuda.is_available():
        raise MissingData("there is no card")
    report("card", name=torch.cuda.get_device_name(), torch=torch.__version__)


@functools.cache
def _embeddings(n: int, d: int, quick: bool) -> np.ndarray:
    return scenes.embeddings(n // 20 if quick else n, d).astype(np.float16)


def _on_card(work: Callable[[], object]) -> object:
    with distfrag.resources(device="cuda"):
        return work()


def _fit(estimator: type, X: np.ndarray, k: int, **options: object) -> distfrag.KMeans:
    return estimator(k, random_state=0, **options).fit(X)


def _flash_kmeans(X: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    rows, centers = (torch.from_numpy(each).cuda()[None] for each in (X, start))
    labels, centers, _ = batch_kmeans_Euclid(rows, len(start), STEPS, tol=0.0, init_centroids=centers)
    return labels.cpu().numpy(), centers.cpu().numpy()


def _wrong_labels(X: np.ndarray, model: distfrag.KMeans) -> int:
    """Count the labels that are not those of plain float64 products."""
    import torch

    centers = torch.from_numpy(model.cluster_centers_).cuda()
    halves, parts = centers.square().sum(dim=1) / 2, torch.from_numpy(X).cuda().split(8192)
    labels = [torch.addmm(halves, part.double(), centers.T, alpha=-1).argmin(dim=1) for part in parts]
    return int((torch.cat(labels).cpu().numpy() != model.labels_).sum())


def _compare(work: str, fit: Callable, small: Callable, repeats: int, peer: Callable | None = None):
    """Report a fit on the card, and once on the cores after the `small` one has compiled their kernels."""
    contenders = {"card": functools.partial(_on_card, fit), **({"flash_kmeans": peer} if peer else {})}
    times = race(contenders, repeats, contenders) | race({"cores": fit}, 1, {"cores": small})
    ours, plain = times["card"].result, times["cores"].result
    report(
        work,
        **{f"{name}_seconds": each.seconds for name, each in times.items()},
        n_iter=ours.n_iter_,
        gap_to_the_cores=float(np.abs(ours.cluster_centers_ - plain.cluster_centers_).max()),
    )
    return ours


def bench_steps(settings: Settings) -> None:
    """From host memory and a given start. Our times include labelling the rows with the last centres."""
    _require_card()
    has_peer = find_spec("flash_kmeans") is not None
    for n, d, k in ((1_000_000, 768, 16_384), (1_000_000, 768, 1024), (2_000_000, 128, 50_000)):
        X = _embeddings(n, d, settings.quick)
        start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
        peer = functools.partial(_flash_kmeans, X, start) if has_peer else None
        for estimator, options in ((distfrag.KMeans, {}), (distfrag.RobustKMeans, {"sigma": 1.0})):
            fit = functools.partial(_fit, estimator, max_iter=STEPS, tol=0, **options)
            work = f"{STEPS} steps of {estimator.__name__} on {X.shape}, k = {k}"
            whole, small = functools.partial(fit, X, k, init=start), functools.partial(fit, X[:20_000], 1000)
            report(work, wrong_labels=_wrong_labels(X, _compare(work, whole, small, settings.repeats, peer)))


def bench_defaults(settings: Settings) -> None:
    _require_card()
    X, fit = _embeddings(1_000_000, 768, settings.quick), functools.partial(_fit, distfrag.RobustKMeans)
    for k in (1024, 16_384):
        whole, small = functools.partial(fit, X, k), functools.partial(fit, X[:20_000], 1000)
        _compare(f"RobustKMeans with defaults on {X.shape}, k = {k}", whole, small, settings.repeats)


def bench_search(settings: Settings) -> None:
    _require_card()
    X = _embeddings(1_000_000, 768, settings.quick)
    search = functools.partial(distfrag.NearestNeighbors(10).fit(X).kneighbors, X[:5000])
    contenders = {"card": functools.partial(_on_card, search), "cores": search}
    card, cores = race(contenders, settings.repeats, contenders).values()
    report(
        f"the nearest 10 of 5,000 queries among {X.shape}",
        card_seconds=card.seconds,
        cores_seconds=cores.seconds,
        same=np.array_equal(card.result, cores.result),
    )


def bench_command(settings: Settings) -> None:
    """The whole command on a store, once."""
    _require_card()
    np.save(file := settings.scratch / "rows.npy", X := _embeddings(1_000_000, 768, settings.quick))
    distfrag.jobs.ingest(file, store := settings.scratch / "rows.zarr", vectors=True)
    options = "-o", store.with_name("k.zarr"), "-k", 16_384, "--device", "cuda", "--json"
    summary, seconds, peak = run_measured("-m", "distfrag", "kmeans", store, *options)
    report(f"the command on {X.shape}, k = 16384", seconds=seconds, peak_bytes=peak, n_iter=summary["n_iter"])
