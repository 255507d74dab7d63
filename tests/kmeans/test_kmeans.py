import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import xarray
import zarr
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import distfrag
from distfrag import InputError, KMeans, RobustKMeans
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import lloyd
from distfrag._methods.kmeans.base import learner_of
from distfrag._neighbours import blocks
from distfrag._runtime.memory import MemoryPlan
from tests.kmeans import plain

X = plain.patches(3000)
START = X[:20] + np.random.default_rng(0).uniform(0, 0.5, (20, 64))  # No row is equally near to two.
both = pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])


def assert_follows_scikit_learn(X, start, sample_weight=None, **settings):
    ours = KMeans(len(start), init=start, **settings).fit(X, sample_weight=sample_weight)
    theirs = sklearn.cluster.KMeans(len(start), init=start, **settings)
    theirs.fit(X.astype(float), sample_weight=sample_weight)
    assert ours.n_iter_ == theirs.n_iter_
    assert np.array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-8)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    return ours, theirs


@pytest.mark.parametrize("settings", [{"max_iter": 3}, {"tol": 0}, {"tol": 0.05}])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "float32"])
def test_it_follows_scikit_learn(dtype, settings):
    assert_follows_scikit_learn(X.astype(dtype), START, **settings)


def test_weights_and_methods_follow_scikit_learn():
    weights = np.random.default_rng(1).integers(4, size=len(X))
    ours, theirs = assert_follows_scikit_learn(X, START, weights, tol=0.05)
    new = plain.patches(200, seed=1)
    assert np.array_equal(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(ours.transform(new), theirs.transform(new))
    assert ours.score(new) == pytest.approx(theirs.score(new))
    first = np.average(plain.all_squared(X, START).min(axis=1), weights=weights)
    assert ours.history_[0] == pytest.approx(first, rel=1e-10)


def test_an_empty_cluster_is_refilled_as_scikit_learn_does():
    assert_follows_scikit_learn(X, np.vstack([START, np.full(64, 255.0) * (np.arange(64) % 2)]), max_iter=4)


def test_noise_on_which_nothing_prunes_follows_scikit_learn():
    noise = np.random.default_rng(0).integers(256, size=(2000, 100), dtype=np.uint8)
    assert_follows_scikit_learn(
        noise, noise[:50] + np.random.default_rng(1).random((50, 100)) / 4, max_iter=4
    )


@pytest.mark.parametrize("init_size", ["auto", 500])
def test_one_wild_row_does_not_end_a_fit_from_our_own_start(init_size):
    tame = KMeans(20, init_size=init_size, random_state=0).fit(X)
    wild = KMeans(21, init_size=init_size, random_state=0).fit(np.vstack([X, np.full(64, 1e7)]))
    assert wild.n_iter_ > 5
    assert wild.inertia_ < 1.02 * tame.inertia_


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans, distfrag.InformationKMeans])
def test_a_command_has_the_defaults_of_its_estimator(estimator):
    learner = learner_of(estimator(random_state=0))
    assert learner == type(learner)(n_clusters=8, seed=0)


def test_default_seeding_is_as_good_as_scikit_learns():
    ours, theirs = (
        np.mean([estimator(30, random_state=seed).fit(X).inertia_ for seed in range(4)])
        for estimator in (KMeans, sklearn.cluster.KMeans)
    )
    assert ours < 1.01 * theirs


@both
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_results_are_the_same_bits_whatever_holds_runs_or_caches_the_rows(estimator, dtype, monkeypatch):
    def fit(array):
        model = estimator(12, random_state=0, max_iter=6).fit(Rows(array, block_rows=128))
        return (
            model.cluster_centers_.tobytes(),
            model.history_.tobytes(),
            model.inertia_,
            list(np.asarray(model.labels_)),
        )

    data = X[:1100].astype(dtype)
    with distfrag.resources(threads=1):
        expected = fit(data)
    with distfrag.resources(threads=5):
        assert fit(da.from_array(data, chunks=(1000, 20))) == expected
    for cache_bytes in (0, 30_000, 10**9):
        monkeypatch.setattr(estimator._learner, "_plan", lambda *_, size=cache_bytes: MemoryPlan(2, size))
        assert fit(zarr.array(data, chunks=(128, 64))) == expected


def test_sums_stay_right_when_a_block_forgets_its_labels(monkeypatch):
    expected = KMeans(20, init=START, max_iter=6).fit(Rows(X, block_rows=500))
    step = lloyd.SquaredDescent.step

    def forgetful(descent, centers):
        descent._space.cache.take((blocks._LABELS, 3))
        return step(descent, centers)

    monkeypatch.setattr(lloyd.SquaredDescent, "step", forgetful)
    found = KMeans(20, init=START, max_iter=6).fit(Rows(X, block_rows=500))
    assert np.array_equal(found.cluster_centers_, expected.cluster_centers_)


@both
def test_lazy_input_gives_lazy_output(estimator):
    patches = xarray.DataArray(da.from_array(X.reshape(-1, 8, 8), chunks=700))
    model = estimator(5, random_state=0).fit(patches)
    for method in (model.predict, model.transform, model.score_samples):
        assert isinstance(method(patches), da.Array)
        np.testing.assert_allclose(method(patches).compute(), method(X))
    assert np.array_equal(model.labels_.compute(), model.predict(X))


@both
def test_restarts_keep_the_best(estimator):
    fixed = {"sigma": 200.0} if estimator is RobustKMeans else {}
    scores = [
        estimator(10, init="random", n_init=n, random_state=3, **fixed).fit(X).score(X) for n in (1, 3, 8)
    ]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1]


@both
def test_a_sample_is_fitted_and_all_rows_are_labelled(estimator):
    model = estimator(5, sample=300, random_state=0).fit(X)
    assert model.init_size_ == 300
    assert model.inertia_ == pytest.approx(plain.all_squared(X, model.cluster_centers_).min(axis=1).sum())


@both
@pytest.mark.parametrize("value", [7, 0.1])
def test_duplicate_and_constant_rows_work(estimator, value):
    rows = np.repeat(np.array([[1, 2], [5, 5], [9, 0]]) * value, 30, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 of 5"):
        model = estimator(5, random_state=0).fit(rows)
    assert model.inertia_ < 1e-25
    assert model.n_iter_ <= 2
    for tiny in (np.full((1, 1), value), np.full((9, 2, 2), value)):
        np.testing.assert_allclose(estimator(1).fit(tiny).cluster_centers_, value)


@both
def test_rows_without_weight_are_never_centres(estimator):
    rows, weights = np.vstack([X[:50], np.full((500, 64), 1e6)]), np.arange(550) < 50
    assert estimator(4, random_state=0).fit(rows, sample_weight=weights).cluster_centers_.max() < 256


@both
def test_a_saved_model_is_the_same_model(estimator, tmp_path):
    model = estimator(20, init=START, max_iter=2, random_state=1).fit(X.reshape(-1, 8, 8))
    model.save(tmp_path / "model.zarr")
    loaded = distfrag.load(tmp_path / "model.zarr")
    assert type(loaded) is estimator
    assert (loaded.inertia_, loaded.score(X), loaded.bound()) == (
        model.inertia_,
        model.score(X),
        model.bound(),
    )
    assert np.array_equal(loaded.fit(X).cluster_centers_, model.cluster_centers_)
    with pytest.raises(InputError, match="patches of 8x8, not 4x16"):
        model.predict(X.reshape(-1, 4, 16))


def test_the_squared_bound_needs_a_known_range():
    model, fresh = KMeans(2, random_state=0).fit(X), plain.patches(500, seed=1)
    held = model.holdout_bound(fresh, delta=0.1)
    assert held.proven
    assert held.upper == pytest.approx(-model.score(fresh) / 500 + 64 * 255**2 * (np.log(10) / 1000) ** 0.5)
    assert not model.holdout_bound(fresh / 1, radius=1).proven
    with pytest.raises(InputError, match="radius="):
        model.holdout_bound(fresh / 1)


@both
@pytest.mark.parametrize(
    ("settings", "fit", "message"),
    [
        ({"n_clusters": 11}, {}, "n_samples=10"),
        ({"n_clusters": 0}, {}, "`n_clusters` must be"),
        ({"init": "best"}, {}, "`init` must be one of"),
        ({"init": np.ones((3, 2))}, {}, "init has shape"),
        ({"sample": 2}, {}, "`sample` must be a whole number of at least 8"),
        ({"tol": -1}, {}, "`tol` must be"),
        ({}, {"sample_weight": -np.ones(10)}, "10 negative weights"),
        ({}, {"sample_weight": np.ones(9)}, "one weight for each"),
        ({}, {"X": np.full((10, 2), np.nan)}, "NaN"),
        ({}, {"X": X[:10] * 1e200}, "overflow"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_input_is_named(estimator, settings, fit, message):
    with pytest.raises(InputError, match=message):
        estimator(**settings).fit(**{"X": X[:10], **fit})


@both
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks(estimator):
    reason = "seeding draws other rows when they are repeated and shuffled, as in scikit-learn's KMeans"
    check_estimator(
        estimator(3), expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": reason}
    )


@both
def test_pipelines_and_grid_search(estimator):
    name = f"{estimator.__name__.lower()}__n_clusters"
    search = GridSearchCV(make_pipeline(StandardScaler(), estimator(random_state=0)), {name: [1, 6]}, cv=2)
    assert search.fit(X[:400]).best_params_ == {name: 6}
