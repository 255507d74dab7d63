"""The robust means by simulation: their error beside the sample mean's, and their radii's coverage."""

import math

import numpy as np

from benchmarks.harness import Settings, report
from distfrag import robust_mean

N, D = 500, 10
ESTIMATORS = {
    "thresholded": {},
    "directional": {"method": "directional"},
    "refined": {"method": "directional", "refine": 8},
}


def student(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.standard_normal((n, d)) / np.sqrt(rng.chisquare(2.1, (n, 1)) / 2.1)


def pareto(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.pareto(2.5, (n, d)) + 1 - 2.5 / 1.5


def normal(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.standard_normal((n, d))


def spike(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """All the variance lies in about two rows of a sample, which clipping removes: the hard case."""
    chance = 2 / n
    return ((rng.random((n, d)) < chance) - chance) / math.sqrt(chance * (1 - chance))


# Each law has mean 0 and uncorrelated coordinates of this variance.
VARIANCES = {student: 21.0, pareto: 2.5 / (1.5**2 * 0.5), normal: 1.0, spike: 1.0}


def errors(law, trials: int, names=tuple(ESTIMATORS)) -> dict[str, dict[str, float]]:
    """Return each estimator's 99% error in default mode, and how often its estimated radius failed."""
    rng = np.random.default_rng(0)
    found = {name: [] for name in ("sample mean", *names)}
    failures = dict.fromkeys(names, 0)
    for _ in range(trials):
        X = law(rng, N, D)
        found["sample mean"].append(np.linalg.norm(X.mean(axis=0)))
        for name in names:
            result = robust_mean(X, **ESTIMATORS[name])
            found[name].append(np.linalg.norm(result.mean))
            failures[name] += int(found[name][-1] > result.radius)
    quantiles = {name: float(np.quantile(each, 0.99)) for name, each in found.items()}
    return {"error": quantiles, "failed": {name: count / trials for name, count in failures.items()}}


def coverage(law, d: int, delta: float, name: str, trials: int, understate: float = 1) -> np.ndarray:
    """Return error / radius in each trial of split mode, given the true variances over `understate`."""
    rng = np.random.default_rng(1)
    variance = VARIANCES[law] / understate
    scales = {"total_variance": d * variance, "max_variance": variance}
    results = [robust_mean(law(rng, N, d), delta=delta, **scales, **ESTIMATORS[name]) for _ in range(trials)]
    return np.array([np.linalg.norm(result.mean) / result.radius for result in results])


def bench_error(settings: Settings) -> None:
    trials = 10 if settings.quick else 1000
    for law in (student, pareto, normal):
        found = errors(law, trials)
        for name, error in found["error"].items():
            report(
                f"99% error of the {name}, {law.__name__}, n = {N}, d = {D}",
                trials=trials,
                error=error,
                over_sample_mean=error / found["error"]["sample mean"],
                estimated_radius_failed=found["failed"].get(name),
            )


def bench_coverage(settings: Settings) -> None:
    trials = 5 if settings.quick else 500
    for law in VARIANCES:
        for d, delta in ((1, 0.5), (1, 0.01), (D, 0.1)):
            for name in ("thresholded", "directional"):
                ratios = coverage(law, d, delta, name, trials)
                report(
                    f"split mode, {name}, {law.__name__}, n = {N}, d = {d}, delta = {delta}",
                    trials=trials,
                    failed=float(np.mean(ratios > 1)),
                    worst_error_over_radius=float(ratios.max()),
                )
