import pickle

import dask.array as da
import numpy as np
import pytest
import xarray

import distfrag
from distfrag import InputError, KMeans, RobustKMeans, jobs
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import graph_steps, learners, seeding_sample
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.graph import GraphSearch, find_links
from tests.kmeans import plain

X = plain.patches(6000) | 1
both = pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])


def plain_walk(row, centers, links, label):
    while True:
        choices = [label, *links.targets[links.starts[label] : links.starts[label + 1]]]
        if (best := choices[plain.all_squared(row[None], centers[choices]).argmin()]) == label:
            return label
        label = best


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.parametrize("k", [1, 20, 500])
def test_a_walk_is_its_plain_twin(dtype, k):
    rng = np.random.default_rng(0)
    rows, centers = X[:200].astype(dtype), X[-k:] + rng.normal(0, 1, (k, 64))
    links, before = find_links(centers), rng.integers(k, size=200)
    search = pickle.loads(pickle.dumps(GraphSearch(centers, links, Basis.fit(rows), cosine=False)))
    labels, squared = search.assign(rows, before)
    assert labels.tolist() == [
        plain_walk(row, centers, links, j) for row, j in zip(rows, before, strict=True)
    ]
    table = plain.all_squared(rows, centers)
    np.testing.assert_allclose(squared, table[np.arange(200), labels])
    linked = np.split(links.targets, links.starts[1:])
    others = [table[i, linked[label]].min(initial=np.inf) for i, label in enumerate(labels)]
    np.testing.assert_allclose(search.runner_up(rows, labels), others)
    assert not any(label in linked[label] for label in range(k))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_empty_clusters_are_refilled(metric):
    init = np.vstack([X[:40], np.repeat(X[:1], 10, axis=0)])
    model = KMeans(50, init=init, metric=metric, algorithm="graph", tol=0, max_iter=4).fit(X)
    assert len(np.unique(model.labels_)) == 50
    assert (np.diff(model.history_) <= 0).all()


@both
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_descends_to_near_the_exact_fit(estimator, metric):
    exact = estimator(600, metric=metric, random_state=0).fit(X)
    sigma = {"sigma": exact.sigma_} if estimator is RobustKMeans else {}
    graph = estimator(600, metric=metric, algorithm="graph", tol=0, max_iter=9, random_state=0, **sigma).fit(
        X
    )
    assert (np.diff(graph.history_) <= 1e-12 * graph.history_[0]).all()
    assert graph.history_[-1] < 1.03 * exact.history_[-1]
    assert graph.nearest_share_ == pytest.approx(np.mean(graph.labels_ == graph.predict(X)), abs=0.01)
    assert graph.inertia_ < 1.005 * np.square(graph.transform(X).min(axis=1)).sum()


@both
def test_with_few_centres_its_steps_are_the_exact_ones(estimator):
    weights = np.random.default_rng(0).integers(3, size=len(X))
    settings = {
        "init": KMeans(8, random_state=0).fit(X[:500]).cluster_centers_,
        "max_iter": 4,
        "tol": 0,
        "random_state": 0,
    }
    exact, graph = (
        estimator(8, algorithm=each, **settings).fit(X, None, weights) for each in ("exact", "graph")
    )
    np.testing.assert_allclose(graph.cluster_centers_, exact.cluster_centers_, rtol=1e-9)
    np.testing.assert_allclose(graph.history_, exact.history_, rtol=1e-9)


@both
def test_the_bits_do_not_depend_on_threads_waves_or_what_holds_the_rows(estimator, monkeypatch):
    monkeypatch.setattr(seeding_sample, "_MOST_PIVOTS", 4)

    def fit(array, threads):
        with distfrag.resources(threads=threads):
            model = estimator(700, algorithm="graph", max_iter=3, random_state=0).fit(
                Rows(array, block_rows=7)
            )
        return model.cluster_centers_.tobytes(), model.history_.tobytes(), model.inertia_

    expected = fit(X[:2500], 1)
    monkeypatch.setattr(graph_steps, "WAVE_BYTES", 0)
    assert fit(X[:2500], 3) == fit(da.from_array(X[:2500], 1000), 2) == expected


def test_a_sample_is_fitted_and_all_rows_enter_the_graph():
    model = KMeans(400, algorithm="graph", sample=3000, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(np.square(X - model.cluster_centers_[model.labels_]).sum())
    assert model.inertia_ < 1.01 * -model.score(X)


def test_the_command_resumes_to_the_same_bits_and_states_its_share(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", X)
    jobs.ingest("rows.npy", "rows.zarr", vectors=True)
    options = {"algorithm": "graph", "max_iter": 6, "tol": 0}
    summary, allowed, step = (
        jobs.kmeans("rows.zarr", "a.zarr", 500, **options),
        [1, 2],
        graph_steps.GraphDescent.step,
    )
    with monkeypatch.context() as patch:
        patch.setattr(graph_steps.GraphDescent, "step", lambda *arguments: allowed.pop() and step(*arguments))
        with pytest.raises(IndexError):
            jobs.kmeans("rows.zarr", "b.zarr", 500, **options)
    assert jobs.kmeans("rows.zarr", "b.zarr", 500, **options)["resumed_from_step"] == 2
    assert xarray.open_zarr("a.zarr").equals(xarray.open_zarr("b.zarr"))
    assert 0.97 < summary["nearest_share"] == distfrag.load("a.zarr").nearest_share_


@pytest.mark.slow
def test_workers_give_the_bits_of_threads():
    model, rows = RobustKMeans(500, algorithm="graph", max_iter=3, random_state=0), Rows(X, block_rows=500)
    expected = model.fit(rows).cluster_centers_
    with distfrag.resources(workers=2):
        assert np.array_equal(model.fit(rows).cluster_centers_, expected)


def test_a_slow_exact_fit_names_the_graph(monkeypatch, caplog):
    monkeypatch.setattr(learners, "_MANY_CLUSTERS", 10)
    for limit in (1e12, 1e3):
        monkeypatch.setattr(learners, "_SLOW_STEP", limit)
        KMeans(20, max_iter=1, random_state=0).fit(X[:500])
        assert ("algorithm='graph'" in caplog.text) == (limit == 1e3)


def test_it_makes_one_start():
    with pytest.raises(InputError, match="makes one start"):
        KMeans(algorithm="graph", n_init=2).fit(X)
