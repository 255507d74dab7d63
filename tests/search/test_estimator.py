import dask.array as da
import numpy as np
import pytest
import sklearn.neighbors
from sklearn.utils.estimator_checks import check_estimator

import distfrag
from distfrag import InputError, NearestNeighbors
from distfrag._data.rows.arrays import Rows
from distfrag._neighbours import queries as batches
from tests.kmeans import plain

X = np.random.default_rng(0).normal(size=(900, 20))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("queries", [None, X[:70] + 0.1], ids=["own", "others"])
def test_it_agrees_with_scikit_learn(metric, dtype, queries):
    rows = X.astype(dtype)
    ours = NearestNeighbors(7, metric=metric).fit(Rows(rows, block_rows=130)).kneighbors(queries)
    theirs = sklearn.neighbors.NearestNeighbors(n_neighbors=7, metric=metric).fit(rows.astype(float))
    distances, indices = theirs.kneighbors(queries)
    assert np.array_equal(ours[1], indices)
    np.testing.assert_allclose(ours[0], distances, rtol=1e-9)


def test_ties_go_to_the_earlier_row_however_the_work_is_shared(monkeypatch):
    rows = plain.patches(300).repeat(3, axis=0)[np.random.default_rng(0).permutation(900)]
    expected = plain.all_squared(rows[:600], rows).argsort(axis=1, kind="stable")[:, :5]
    for threads, held in (
        (1, rows),
        (3, rows),
        (3, Rows(rows, block_rows=64)),
        (2, da.from_array(rows, 100)),
    ):
        with distfrag.resources(threads=threads):
            assert np.array_equal(NearestNeighbors().fit(held).kneighbors(rows[:600])[1], expected)
        monkeypatch.setattr(batches, "_BATCH_BYTES", 1 << 19)


def test_a_row_among_many_copies_is_not_its_own_neighbour():
    indices = NearestNeighbors(2).fit(np.ones((5, 3))).kneighbors(return_distance=False)
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_rows_far_from_every_query_are_still_ranked():
    rows = np.vstack([X[:3] * 1e120, X[:2] * 1e-120])
    expected = plain.all_squared(X[:4] * 1e-120, rows).argsort(axis=1, kind="stable")
    assert np.array_equal(NearestNeighbors().fit(rows).kneighbors(X[:4] * 1e-120)[1], expected)


@pytest.mark.parametrize(
    ("settings", "queries", "message"),
    [
        ({"n_neighbors": 900}, None, "899 rows to choose from"),
        ({"n_neighbors": 0}, None, "`n_neighbors` must be"),
        ({"metric": "manhattan"}, None, "`metric` must be one of"),
        ({}, X[:, :3], "have shape 3, but"),
        ({}, np.full((1, 20), np.nan), "NaN"),
        ({"metric": "cosine"}, np.zeros((1, 20)), "zero vector"),
    ],
)
def test_bad_input_is_named(settings, queries, message):
    with pytest.raises(InputError, match=message):
        NearestNeighbors(**settings).fit(X).kneighbors(queries)


def test_scikit_learns_own_checks():
    check_estimator(NearestNeighbors(2))
