import dask.array as da
import numpy as np
import pytest

import distfrag
from distfrag import InputError, KMeans, RobustKMeans
from distfrag._data.rows.arrays import Rows
from tests.kmeans import plain

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 70))[RNG.integers(12, size=900)] + RNG.normal(size=(900, 70))
X = (X * RNG.uniform(0.1, 30, (900, 1))).astype(np.float16)
both = pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])


@both
@pytest.mark.parametrize("weighted", [False, True])
def test_steps_are_those_on_unit_rows_with_unit_centres(estimator, weighted):
    weights = np.arange(900) % 3 if weighted else None
    sigma = {"sigma": 0.7} if estimator is RobustKMeans else {}
    model = estimator(9, metric="cosine", init=X[:9], max_iter=4, tol=0, **sigma)
    model.fit(Rows(X, block_rows=200), sample_weight=weights)
    unit = plain.unit(X)
    centers = unit[:9]
    for criterion in model.history_:
        means, expected = plain.robust_step(
            unit, centers, sigma.get("sigma", 1e4), np.ones(900) if weights is None else weights
        )
        centers = plain.unit(means)
        assert criterion == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12 if sigma else 1e-8)
    cosines = unit @ model.cluster_centers_.T
    assert np.array_equal(model.labels_, cosines.argmax(axis=1))
    assert np.array_equal(model.predict(X * 2), model.labels_)
    np.testing.assert_allclose(model.transform(X), np.sqrt(2 - 2 * cosines))


@both
def test_a_saved_model_keeps_its_metric(estimator, tmp_path):
    model = estimator(12, metric="cosine", random_state=0).fit(X)
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-14)
    assert (np.diff(model.history_) <= 1e-12).all()
    model.save(tmp_path / "model.zarr")
    loaded = distfrag.load(tmp_path / "model.zarr")
    assert (loaded.metric, loaded.score(X), loaded.bound()) == ("cosine", model.score(X), model.bound())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_float16_gives_the_bits_of_the_same_values_in_float32(metric):
    half, single = (
        KMeans(9, metric=metric, init=X[:9], max_iter=5).fit(rows) for rows in (X, X.astype(np.float32))
    )
    assert half.cluster_centers_.tobytes() == single.cluster_centers_.tobytes()


@both
@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_a_zero_vector_is_named(estimator, hold):
    rows, model = X.copy(), estimator(3, metric="cosine", max_iter=1)
    rows[417] = -0.0
    with pytest.raises(InputError, match="row 417 of X is a zero vector"):
        model.fit(Rows(hold(rows), block_rows=200))
    for method in (model.fit(X).predict, model.transform, model.score):
        with pytest.raises(InputError, match="row 417 of X is a zero vector"):
            np.asarray(method(Rows(hold(rows), block_rows=200)))
    with pytest.raises(InputError, match="row 1 of `init` is a zero vector"):
        model.set_params(init=rows[416:419]).fit(X)


def test_opposite_rows_leave_their_centre_where_it_was():
    model = KMeans(1, metric="cosine", init=[[0, 2]]).fit(np.array([[1.0, 0], [-3, 0]]))
    assert model.cluster_centers_.tolist() == [[0, 1]]


def test_an_unknown_metric_is_refused():
    with pytest.raises(InputError, match=r"metric.* must be one of"):
        KMeans(2, metric="manhattan").fit(X)
