"""Fits that fail, values far from the rest, and input that is not what it says."""

import multiprocessing
import os
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import distfrag
from distfrag import InformationKMeans, InputError, KMeans, RobustKMeans, jobs

X = np.random.default_rng(0).normal(size=(1000, 4))
PIXELS = np.random.default_rng(0).integers(1, 256, (500, 16), np.uint8)
every = pytest.mark.parametrize("estimator", [KMeans, RobustKMeans, InformationKMeans])


@every
def test_a_failed_fit_leaves_the_model_as_it_was(estimator):
    model, wider = estimator(4, random_state=0), np.full((50, 100), np.nan)
    with pytest.raises(InputError, match="NaN"):
        model.fit(wider)
    with pytest.raises(NotFittedError):
        model.predict(PIXELS)
    labels = model.fit(PIXELS).labels_
    with pytest.raises(InputError, match="NaN"):
        model.fit(wider)
    assert np.array_equal(model.predict(PIXELS), labels)
    with pytest.raises(InputError, match="expecting 16 features"):
        model.predict(np.ones_like(wider))


def test_centres_set_by_hand_must_be_as_wide_as_the_rows():
    model = KMeans(4, random_state=0).fit(X)
    model.cluster_centers_ = X[:4, :2]
    with pytest.raises(InputError, match=r"give centres as \(k, 4\)"):
        model.predict(X)


@every
def test_a_pickled_model_holds_none_of_its_lazy_rows(estimator):
    rows = da.from_array(PIXELS, chunks=100)
    model = estimator(4, init=rows[:4], max_iter=2).fit(rows)
    assert PIXELS[-1].tobytes() not in (pickled := pickle.dumps(model))
    assert np.array_equal(pickle.loads(pickled).predict(PIXELS), model.labels_.compute())


@pytest.mark.parametrize(
    "rows", [np.vstack([X, np.full((1, 4), 1e10)]), np.vstack([X, X + 1e9])], ids=["fill value", "far group"]
)
def test_far_rows_cost_the_distances_and_the_criterion_no_digits(rows):
    start = rows[[0, 1, 2, -1, -2, -3]]
    model = KMeans(6, init=start, max_iter=30, tol=0).fit(rows)
    np.testing.assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-9)
    assert model.history_[0] == pytest.approx(cdist(rows, start, "sqeuclidean").min(axis=1).mean(), rel=1e-9)
    assert (np.diff(model.history_) <= 1e-9).all()


def test_more_starts_are_never_worse_beside_a_fill_value():
    rows = np.vstack([X, np.full((1, 4), 1e9)])
    inertias = [KMeans(10, n_init=n, tol=0, random_state=0).fit(rows).inertia_ for n in range(1, 6)]
    assert inertias == sorted(inertias, reverse=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.map_blocks(lambda block: block / 255, dtype="u1"), "declares type uint8"),
        (lambda rows: da.ma.masked_greater(rows, 200), "masked values"),
        (lambda rows: rows.map_blocks(scipy.sparse.csr_matrix), "is sparse"),
    ],
)
def test_chunks_that_would_be_misread_are_refused(change, message):
    rows, model = change(da.from_array(PIXELS, chunks=100)), KMeans(3, random_state=0).fit(PIXELS)
    for use in (model.fit, lambda rows: model.predict(rows).compute(), distfrag.robust_mean):
        with pytest.raises(InputError, match=message):
            use(rows)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(init=lambda X, k, random_state: X[:k]),
        KMeans(sample=np.ones(2)),
        RobustKMeans(sigma=np.ones(2)),
        InformationKMeans(tau=np.ones(2)),
    ],
)
def test_a_setting_of_the_wrong_kind_is_named(model):
    with pytest.raises(InputError, match=r"^`(init|sample|sigma|tau)`"):
        model.fit(PIXELS)


def test_a_radius_that_the_fitted_rows_exceed_proves_nothing(tmp_path):
    KMeans(3, random_state=0).fit(X).save(tmp_path / "model.zarr")
    model = distfrag.load(tmp_path / "model.zarr")
    assert model.bound(radius=10).proven
    assert model.bound(radius=0.01).reason == "some rows lie outside the stated radius"


def test_booleans_have_a_bound_of_their_own():
    assert KMeans(3, random_state=0).fit(PIXELS > 128).bound().loss_range == 16


def test_a_model_is_not_applied_in_silence_to_patches_on_another_scale(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", 100 + PIXELS.reshape(-1, 4, 4) // 8)
    distfrag.ingest("rows.npy", "plain", depth="float32")
    distfrag.ingest("rows.npy", "log", log=True)
    jobs.kmeans("plain", "centres", 3)
    jobs.fragment("log", "codebook", sample=20)
    with pytest.raises(InputError, match="ingest without it"):
        jobs.apply("centres", "log", "out")
    with pytest.raises(InputError, match="ingest with it"):
        jobs.apply("codebook", "plain", "out")

    KMeans(3, random_state=0).fit(distfrag.open_patches("plain").values).save("of-an-array")
    for name in ("plain", "log"):
        jobs.apply("of-an-array", name, f"{name}-labels")
        assert ("same `log` and `depth`" in caplog.text) == (name == "log")


def _centres_on_two_threads(rows):
    with distfrag.resources(threads=2):
        return RobustKMeans(40, max_iter=2, random_state=0).fit(rows).cluster_centers_


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_is_forked_after_a_fit_can_fit():
    rows = np.random.default_rng(0).integers(256, size=(20_000, 256), dtype=np.uint8)
    expected = _centres_on_two_threads(rows)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(not np.array_equal(_centres_on_two_threads(rows), expected)))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
