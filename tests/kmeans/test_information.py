import json
import tracemalloc
from unittest import SkipTest

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator
from typer.testing import CliRunner

import distfrag
from distfrag import InformationKMeans, InputError, jobs
from distfrag._cli.app import app
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import geometry, histograms
from distfrag._methods.kmeans.information_steps import InformationDescent
from tests.stats.reference import assert_close, cases

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_forms = pytest.mark.parametrize("tau", [None, "auto"])


def bags(n=300, d=30, k=4, words=80, seed=0):
    rng = np.random.default_rng(seed)
    topics, labels = rng.dirichlet(np.full(d, 0.4), k), rng.integers(k, size=n)
    return rng.multinomial(words, topics[labels]), labels, topics


def plain_step(counts, centers, smoothing, tau, weights):
    """Return the divergences, the criterion and the next centres, straight from their definitions."""
    p = (1 - smoothing) * counts / counts.sum(axis=1, keepdims=True) + smoothing / counts.shape[1]
    table = np.array([[(q * np.log(q / row)).sum() for q in centers] for row in p])
    labels, losses = table.argmin(axis=1), table.min(axis=1)
    pulls = weights if tau is None else weights * np.exp(-losses / tau)
    criterion = (
        np.average(losses, weights=weights) if tau is None else -tau * np.log(pulls.sum() / weights.sum())
    )
    following = centers.copy()
    for j in set(labels[weights > 0]):
        mean = np.exp(np.average(np.log(p[labels == j]), axis=0, weights=pulls[labels == j]))
        following[j] = mean / mean.sum()
    return table, criterion, following


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_reference_step(form):
    ((case, expected),) = cases("information_step")
    X = form(case["counts"])
    model = InformationKMeans(2, case["eta"], init=case["centres"], max_iter=1).fit(X)
    assert model.labels_.tolist() == expected["labels"]
    assert_close(model.cluster_centers_, expected["new_centres"])
    assert_close([model.history_[0], model.inertia_ / 4], [expected["I"], expected["I_after"]])
    assert_close(model.inertia_ / 4, -np.mean(expected["log_Z"]))


@given(
    st.integers(0, 10**6),
    st.integers(2, 20),
    st.sampled_from([0, 1e-9, 0.01, 0.9]),
    st.sampled_from([None, 0.1, 5]),
    st.sampled_from([np.uint8, np.float32, sparse.csr_matrix, sparse.coo_array, "small blocks"]),
)
def test_a_step_against_its_plain_twin(seed, d, smoothing, tau, form):
    rng = np.random.default_rng(seed)
    counts, centers = bags(25, d, 3, 12, seed)[0] + (smoothing == 0), rng.dirichlet(np.ones(d), 4)
    weights = np.append(rng.integers(3, size=24), 1.5)
    X = Rows(counts, block_rows=4) if form == "small blocks" else form(counts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histograms, "PIECE_VALUES", 60)
        model = InformationKMeans(4, smoothing, tau=tau, init=centers, max_iter=1).fit(
            X, sample_weight=weights
        )
        found = model.transform(X)
    _, criterion, following = plain_step(counts, centers, smoothing, tau, weights)
    table = plain_step(counts, following, smoothing, tau, weights)[0]
    assert_close(model.cluster_centers_, following)
    assert_close(model.history_, [criterion])
    assert_close(found, table)
    fresh = counts + np.sqrt(np.arange(2, d + 2))
    assert_close(
        model.score_samples(fresh), -plain_step(fresh, following, smoothing, tau, weights)[0].min(axis=1)
    )


@given(st.integers(0, 10**6), st.sampled_from([None, "auto", 1e-4, 0.3]), st.sampled_from(["auto", "random"]))
def test_no_step_raises_the_criterion(seed, tau, init):
    rng = np.random.default_rng(seed)
    X = bags(80, 8, 6, 10, seed)[0]
    model = InformationKMeans(4, tau=tau, init=init, tol=0, max_iter=8, random_state=seed)
    history = model.fit(X, sample_weight=rng.random(80)).history_
    assert (np.diff(history) <= 1e-12).all()
    if tau is None and init == "random":  # The default start takes steps of its own, and may need no more.
        assert history[-1] < history[0]
    assert_close(model.cluster_centers_.sum(axis=1), 1)


def test_the_robust_form_ignores_outliers_that_capture_the_plain_one():
    errors = {None: [], "auto": []}
    for seed in range(4):
        X, _, topics = bags(600, 40, 5, 200, seed)
        rng = np.random.default_rng(seed)
        spoiled = np.vstack([X, rng.multinomial(200, rng.dirichlet(np.full(40, 0.05), 60))])
        clean = InformationKMeans(5, init=topics).fit(X).cluster_centers_
        for tau, found in errors.items():
            centers = InformationKMeans(5, tau=tau, random_state=seed).fit(spoiled).cluster_centers_
            found.append(abs(clean[:, None] - centers).sum(axis=2).min(axis=1).max())
    assert max(errors["auto"]) < 0.05 < min(errors[None])


@both_forms
def test_dense_sparse_and_lazy_input_agree(tau):
    X, labels, _ = bags(4200)
    model = InformationKMeans(4, tau=tau, random_state=0)
    expected = clone(model).fit(X)
    assert adjusted_rand_score(labels, expected.labels_) > 0.99
    lazy = da.from_array(X, (1000, 30))
    for form in (sparse.csc_matrix(X), lazy, lazy.map_blocks(sparse.csr_matrix)):
        model.fit(form)
        assert isinstance(model.labels_, da.Array) == isinstance(form, da.Array)
        np.testing.assert_array_equal(model.labels_, expected.labels_)
        assert_close(model.cluster_centers_, expected.cluster_centers_)
        assert_close(np.asarray(model.transform(form)), expected.transform(X))
    sampled = clone(model).set_params(sample=200).fit(sparse.csr_array(X))
    assert adjusted_rand_score(labels, sampled.labels_) > 0.99


@both_forms
def test_sparse_rows_are_never_made_dense(tau):
    n, d = 5000, 20_000  # 800 MB if dense.
    columns = np.random.default_rng(0).integers(d, size=5 * n)
    X = sparse.csr_array((np.ones(5 * n), columns, np.arange(n + 1) * 5), (n, d))
    InformationKMeans(2, tau=tau).fit(X[:9])  # Compile first.
    tracemalloc.start()
    try:
        InformationKMeans(3, tau=tau, max_iter=2, random_state=0).fit(X).transform(X)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_repeated_sparse_entries_add_up_and_the_input_is_untouched():
    X = sparse.csr_array(([2.0, 1, 3, 0, 4], [1, 0, 1, 0, 2], [0, 3, 5]), (2, 3))
    model = InformationKMeans(1).fit(X)
    assert X.data.tolist() == [2, 1, 3, 0, 4]
    assert_close(model.cluster_centers_, InformationKMeans(1).fit([[1, 5, 0], [0, 0, 4]]).cluster_centers_)


@pytest.mark.parametrize("tau", [None, 0.5])
def test_weights_count_as_repeats(tau):
    X, _, topics = bags(60)
    repeats = np.arange(60) % 3
    model = InformationKMeans(4, tau=tau, init=topics)
    weighted, repeated = clone(model).fit(X, sample_weight=repeats), model.fit(X.repeat(repeats, axis=0))
    assert_close(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_close(weighted.inertia_, repeated.inertia_)


def test_restarts_keep_the_best():
    X = bags(k=8)[0]
    models = [InformationKMeans(8, init="random", random_state=seed) for seed in range(3)]
    one, many = (np.array([model.set_params(n_init=n).fit(X).inertia_ for model in models]) for n in (1, 6))
    assert (many <= one).all()
    assert many.mean() < 0.95 * one.mean()


@both_forms
@pytest.mark.parametrize("X", [[[3, 1]], [[2], [5], [1]], [[1, 2], [2, 4], [3, 6]]])
def test_one_row_one_bin_and_equal_rows(tau, X):
    model = InformationKMeans(len(X), tau=tau, random_state=0).fit(X)
    assert model.inertia_ < 1e-12
    assert_close(model.cluster_centers_[0], 0.99 * np.divide(X[0], sum(X[0])) + 0.01 / len(X[0]))


@pytest.mark.parametrize("form", [lambda X: Rows(X, block_rows=900), sparse.csr_array])
def test_the_same_bits_on_any_threads_or_workers(form):
    from distributed import Client

    X, model = bags(4200)[0], InformationKMeans(6, tau="auto", max_iter=3, random_state=0)
    with distfrag.resources(threads=1):
        expected = clone(model).fit(form(X))
    with distfrag.resources(threads=3):
        found = [clone(model).fit(form(X))]
    with Client(n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
        found.append(clone(model).fit(form(X)))
    for each in found:
        np.testing.assert_array_equal(each.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize(
    "form",
    [np.array, sparse.csr_array, da.from_array, lambda X: da.from_array(X).map_blocks(sparse.csr_matrix)],
)
@pytest.mark.parametrize(
    ("row", "smoothing", "message"),
    [
        ([3, -1], 0.01, "Negative values in data, first in row 2050"),
        ([0, 0], 0.01, "row 2050 of X is all zeros"),
        ([1, np.nan], 0.01, "NaN.* row 2050"),
        ([1e308, 1e308], 0.01, "overflows, first in row 2050"),
        ([0, 1], 0, "row 2050 of X has a count of 0.*set `smoothing` above 0"),
    ],
)
def test_a_bad_histogram_is_named(form, row, smoothing, message):
    X = np.ones((2060, 2))
    model = InformationKMeans(1, smoothing).fit(X[:3])
    X[2050] = row
    with pytest.raises(InputError, match=message):
        np.asarray(model.predict(form(X)))
    with pytest.raises(InputError, match=message):
        model.fit(form(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smoothing": 1}, "below 1"),
        ({"smoothing": -0.1}, "`smoothing` must be"),
        ({"tau": 0}, "tau"),
        ({"tau": "median"}, "tau"),
        ({"init": [[1, -1], [1, 1]]}, "`init` has a negative"),
        ({"n_clusters": 4}, "n_samples=3"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        InformationKMeans(2).set_params(**options).fit(np.ones((3, 2)))


NOT_HISTOGRAMS = dict.fromkeys(
    [
        "check_estimators_dtypes",
        "check_sample_weights_pandas_series",
        "check_sample_weights_not_an_array",
        "check_estimator_sparse_tag",
        "check_estimator_sparse_array",
        "check_estimator_sparse_matrix",
        "check_fit2d_1feature",
    ],
    "its data hold a row of zeros, which is no histogram",
) | {"check_clustering": "its data hold negative values, in spite of the positive_only tag"}
RANDOM_START = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "as in scikit-learn's KMeans, weights and repeated rows draw different starts",
)


def any_data_as_histograms(_, X):
    """Let the checks that do not bring histograms still run."""
    if isinstance(X, histograms.Histograms):
        return X
    shifted = X.tocsr() + sparse.csr_array(np.ones(X.shape)) if sparse.issparse(X) else np.asarray(X) + 4
    return histograms.Histograms(shifted, allow_zeros=True)


@both_forms
def test_scikit_learn_conformance(tau, monkeypatch):
    options = {"n_clusters": 2, "tau": tau, "max_iter": 5}
    for estimator, check in estimator_checks_generator(InformationKMeans(**options)):
        name = check.func.__name__
        if name in NOT_HISTOGRAMS:
            with pytest.raises((InputError, AssertionError, ValueError)):
                check(estimator)
            with monkeypatch.context() as patch:
                patch.setattr(geometry.Kullback, "rows", any_data_as_histograms)
                check(InformationKMeans(**options))
        elif name not in RANDOM_START:
            try:
                check(estimator)
            except SkipTest:
                assert name == "check_array_api_input"


def test_in_a_pipeline_and_a_grid_search():
    X, labels, _ = bags(120, k=3)
    texts = [" ".join(f"w{word}" for word in np.repeat(np.arange(30), row)) for row in X]
    pipeline = make_pipeline(CountVectorizer(), InformationKMeans(random_state=0))
    search = GridSearchCV(pipeline, {"informationkmeans__n_clusters": [1, 2, 3]}, cv=2).fit(texts)
    assert adjusted_rand_score(labels, search.predict(texts)) == 1


@both_forms
def test_saving_and_loading(tau, tmp_path):
    X = sparse.csr_array(bags()[0])
    model = InformationKMeans(4, 0.05, tau=tau, random_state=3).fit(X)
    model.save(tmp_path / "model.zarr")
    loaded = distfrag.load(tmp_path / "model.zarr")
    assert (loaded.get_params(), loaded.tau_, loaded.score(X)) == (
        model.get_params(),
        model.tau_,
        model.score(X),
    )


@pytest.fixture
def store(tmp_path):
    np.save(tmp_path / "stack.npy", bags(k=7, words=20)[0].astype(np.uint8).reshape(-1, 5, 6))
    distfrag.ingest(tmp_path / "stack.npy", tmp_path / "p.zarr")
    return tmp_path / "p.zarr"


def test_the_commands(store, tmp_path):
    import xarray

    def run(*arguments):
        return json.loads(
            CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout
        )

    summary = run("kmeans", store, "-o", tmp_path / "k.zarr", "-k", 4, "--loss", "kl")
    run("apply", tmp_path / "k.zarr", store, "-o", tmp_path / "applied.zarr")
    model = InformationKMeans(4, random_state=0).fit(store)
    assert summary["divergence"] == model.inertia_ / 300
    counts = distfrag.open_patches(store).values.reshape(300, -1)
    scaled = model.cluster_centers_[np.asarray(model.labels_)] * counts.sum(axis=1, keepdims=True)
    assert summary["mse"] == pytest.approx(np.square(scaled - counts).mean())
    for name in ("k.zarr", "applied.zarr"):
        saved = xarray.open_zarr(tmp_path / name)
        np.testing.assert_array_equal(saved["labels"], model.labels_)
        np.testing.assert_array_equal(saved["distance"], model.transform(store).min(axis=1))
        np.testing.assert_array_equal(saved["held_out_distance"], -model.score_samples(store))


def test_a_stopped_job_resumes_to_the_same_centres(store, tmp_path, monkeypatch):
    options = {"loss": "kl", "tau": "auto", "tol": 0, "max_iter": 6}
    jobs.kmeans(store, tmp_path / "whole.zarr", 4, **options)
    allowed, step = [1, 2], InformationDescent.step
    with monkeypatch.context() as patch:
        patch.setattr(InformationDescent, "step", lambda *arguments: allowed.pop() and step(*arguments))
        with pytest.raises(IndexError, match="pop from empty"):
            jobs.kmeans(store, tmp_path / "cut.zarr", 4, **options)
    assert jobs.kmeans(store, tmp_path / "cut.zarr", 4, **options)["resumed_from_step"] == 2
    whole, cut = (distfrag.load(tmp_path / name) for name in ("whole.zarr", "cut.zarr"))
    np.testing.assert_array_equal(cut.cluster_centers_, whole.cluster_centers_)
