import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from distfrag import KMeans, RobustKMeans
from distfrag._data.rows.arrays import Rows
from tests.kmeans import plain


@pytest.mark.parametrize(
    ("X", "start", "sigma", "centers", "before", "after"),
    [
        (
            [[0, 0], [1, 0], [0, 2], [5, 5], [6, 5], [20, 20]],
            [[0, 1], [5, 4]],
            1.5,
            [[0.2859023491752157, 0.7140976508247843], [5.44467194473763, 5]],
            2.194221732191055,
            1.557282937434323,
        ),
        ([[0], [1], [2], [4]], [[1], [3], [50]], 1, [[1], [4], [50]], 0.6994043497743885, 0.438140392759677),
        (
            [[100], [100.01], [-200], [-200.02]],
            [[1], [-1]],
            1,
            [[100.00270902201828], [-200.00036678579517]],
            9803.140693918042,
            0.00011151734124092982,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:only 2 of 3")
def test_reference_steps(X, start, sigma, centers, before, after):
    def fit(steps):
        return RobustKMeans(len(start), sigma, init=start, max_iter=steps, tol=0).fit(X)

    np.testing.assert_allclose(fit(1).cluster_centers_, centers, rtol=1e-9)
    np.testing.assert_allclose(fit(2).history_, [before, after], rtol=1e-9)


@given(st.integers(0, 2**32), st.sampled_from([0.01, 1.0, 30.0, 1e3]), st.integers(1, 40), st.booleans())
@pytest.mark.filterwarnings("ignore:only")
def test_a_step_is_its_plain_twin_and_never_raises_the_criterion(seed, sigma, block_rows, weighted):
    rng = np.random.default_rng(seed)
    X, start = rng.standard_t(2, (60, 18)) * 5, rng.normal(size=(4, 18)) * 5
    weights = rng.integers(3, size=60) if weighted else np.ones(60)

    def fit(steps):
        model = RobustKMeans(4, sigma, init=start, max_iter=steps, tol=0)
        return model.fit(Rows(X, block_rows=block_rows), sample_weight=weights if weighted else None)

    centers, criterion = plain.robust_step(X, start, sigma, weights)
    np.testing.assert_allclose(fit(1).cluster_centers_, centers, rtol=1e-7, atol=1e-9)
    history = fit(8).history_
    assert history[0] == pytest.approx(criterion, rel=1e-9)
    assert (np.diff(history) <= 1e-12 * history[0]).all()


def test_a_huge_sigma_gives_plain_k_means():
    X = plain.patches(500)
    robust, squared = RobustKMeans(5, 1e12, init=X[:5], max_iter=1), KMeans(5, init=X[:5], max_iter=1)
    np.testing.assert_allclose(robust.fit(X).cluster_centers_, squared.fit(X).cluster_centers_)
    np.testing.assert_allclose(robust.history_, squared.history_)


def test_a_wide_sigma_does_not_end_the_fit_early():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    robust, squared = RobustKMeans(10, 1e6, init=X[:10]).fit(X), KMeans(10, init=X[:10], tol=0).fit(X)
    np.testing.assert_allclose(robust.cluster_centers_, squared.cluster_centers_, atol=1e-9)


def contaminated(d, share, seed):
    """Five clusters of spread 1, and a share of outliers of spread 50."""
    rng, angles = np.random.default_rng(seed), np.arange(5) * 2 * np.pi / 5
    pentagon = np.column_stack([np.cos(angles), np.sin(angles)]) * 3 / np.sin(np.pi / 5)
    truth = pentagon if d == 2 else np.eye(5, d) * 3 / 2**0.5
    X = truth[rng.integers(5, size=2000)] + rng.normal(size=(2000, d)) / d**0.5
    X[: int(2000 * share)] = rng.normal(size=(int(2000 * share), d)) * 50 / d**0.5
    return X, truth


def center_error(model, X, truth):
    squared = plain.all_squared(truth, model.fit(X).cluster_centers_)
    return squared[linear_sum_assignment(squared)].mean() ** 0.5


@pytest.mark.parametrize("share", [0.05, 0.1])
@pytest.mark.parametrize("d", [2, 64, 784])
def test_outliers_capture_scikit_learn_but_not_us(d, share):
    for seed in range(3):
        X, truth = contaminated(d, share, seed)
        assert center_error(RobustKMeans(5, random_state=seed), X, truth) < 0.15
        assert center_error(sklearn.cluster.KMeans(5, random_state=seed), X, truth) > 10


def test_the_outliers_score_lowest_and_sigma_follows_its_rule():
    X, _ = contaminated(64, 0.05, 0)
    model = RobustKMeans(5, random_state=0).fit(X)
    assert set(np.argsort(model.score_samples(X))[:100]) == set(range(100))
    assert model.sigma_**2 == pytest.approx(4 * np.median(model.score_samples(X) ** 2), rel=1e-3)


def test_only_a_sigma_fixed_beforehand_proves_the_bound():
    X, _ = contaminated(2, 0.05, 0)
    automatic, fixed = RobustKMeans(5, random_state=0).fit(X), RobustKMeans(5, 2.0, random_state=0).fit(X)
    assert "same rows" in automatic.bound().reason
    assert fixed.bound().proven
    assert fixed.bound().vacuous
    losses = 8 * -np.expm1(plain.all_squared(X, fixed.cluster_centers_).min(axis=1) / -8)
    assert fixed.bound().empirical == pytest.approx(losses.mean())
    held = automatic.holdout_bound(contaminated(2, 0.05, 1)[0])
    assert held.proven
    assert not held.vacuous
