import numpy as np
import pytest

from distfrag import KMeans, RobustKMeans
from distfrag._methods.kmeans.descent import Descent, Run, Step
from tests.kmeans import plain

X = np.random.default_rng(0).integers(256, size=(20_000, 2), dtype=np.uint8)  # Lloyd's steps creep on it.
both = pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])


@both
def test_it_passes_the_plain_steps_in_half_as_many(estimator):
    sigma = {"sigma": 40.0} if estimator is RobustKMeans else {}
    start = estimator(60, init="random", max_iter=1, random_state=0, **sigma).fit(X).cluster_centers_
    slow = estimator(60, init=start, tol=0, max_iter=40, **sigma).fit(X)
    quick = estimator(60, init="random", tol=0, max_iter=20, random_state=0, **sigma).fit(X)
    assert quick.history_[1] == slow.history_[0]
    assert quick.history_[-1] < slow.history_[-1]


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_no_step_raises_the_criterion(estimator, metric):
    for seed in range(4):
        rows = plain.patches(300 + seed, 4) | 1
        model = estimator(25, metric=metric, init="random", tol=0, max_iter=25, random_state=seed).fit(rows)
        assert (np.diff(model.history_) <= 1e-11 * model.history_[1:]).all()


def test_without_a_tolerance_it_ends_at_the_means():
    model = KMeans(20, tol=0, random_state=0).fit(X[:3000])
    means = [X[:3000][model.labels_ == label].mean(axis=0) for label in range(20)]
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-14)


def test_it_stops_when_five_steps_gain_little():
    history = RobustKMeans(60, random_state=0).fit(X).history_
    gains = history[:-5] / history[5:] - 1
    assert gains[-1] < 1e-4 <= gains[:-1].min()


class Shrinking(Descent):
    """Steps go nine tenths of the way to zero, so that momentum overshoots."""

    least_gain = 0.0
    seed = assigner = None

    def step(self, centers):
        return Step(centers / 10, float(np.square(centers).sum()), False)


def test_a_step_that_overshoots_is_taken_back_and_a_saved_run_goes_on_alike():
    whole, resumed, streaks = Run(np.ones((1, 1))), Run(np.ones((1, 1))), []
    for _ in range(12):
        whole.hasten(Shrinking())
        resumed = Run.restore(resumed.arrays("run_"), "run_")
        resumed.hasten(Shrinking())
        streaks.append(whole.streak)
    assert resumed.history == whole.history == sorted(whole.history, reverse=True)
    assert 1 in streaks[1:]
