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
        choices = [label, *links[label]]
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
    table[np.arange(200), labels] = np.inf
    np.testing.assert_allclose(
        search.runner_up(rows, labels), np.take_along_axis(table, links[labels], 1).min(1)
    )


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
