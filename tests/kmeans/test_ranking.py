"""A fitted row is no evidence for its own centre."""

import numpy as np
import pytest
import xarray
from scipy import sparse

import distfrag
from distfrag import InformationKMeans, KMeans, RobustKMeans
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans.extremes import find_extremes
from distfrag._runtime.stores.store import open_store
from tests.kmeans import plain
from tests.workloads import fashion


def with_blocks(images, block):
    """Replace the first ten images by random black and white blocks."""
    count = images.shape[1] // block
    blocks = np.random.default_rng(0).integers(2, size=(10, count, count), dtype=np.uint8) * 255
    return np.concatenate([blocks.repeat(block, axis=1).repeat(block, axis=2), images[10:]])


@pytest.mark.parametrize("weighted", [False, True])
def test_scores_are_distances_to_the_centres_made_without_the_row(weighted):
    rng = np.random.default_rng(0)
    X = rng.standard_t(2, (300, 3))
    weights = rng.uniform(1, 2, 300) if weighted else np.ones(300)
    model = KMeans(20, tol=0, random_state=0).fit(Rows(X, block_rows=37), sample_weight=weights)
    assert np.bincount(model.labels_).min() == 1
    assert np.bincount(model.labels_).max() > 32
    expected = []
    for i, label in enumerate(model.labels_):
        centers, others = model.cluster_centers_.copy(), (model.labels_ == label) & (np.arange(300) != i)
        if 15 * weights[i] > weights[others].sum():
            centers[label] = (
                np.average(X[others], axis=0, weights=weights[others]) if others.any() else np.inf
            )
        expected.append(plain.all_squared(X[i : i + 1], centers).min() ** 0.5)
    np.testing.assert_allclose(-model.score_samples(X), expected)
    np.testing.assert_allclose(-model.score_samples(X[::-2]), expected[::-2])
    np.testing.assert_allclose(-model.score_samples(X + 1e-3), model.transform(X + 1e-3).min(axis=1))


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
@pytest.mark.parametrize(("copies", "noise"), [(2, 0), (3, 0), (3, 3), (8, 0)])
def test_copies_of_an_outlier_do_not_vouch_for_each_other(estimator, copies, noise):
    rng = np.random.default_rng(0)
    odd = 255.0 * rng.integers(2, size=(3, 64)).repeat(copies, axis=0) + rng.normal(
        0, noise, (3 * copies, 64)
    )
    X = np.vstack([odd, plain.patches(1500), np.full((40, 64), 7)])
    scores = estimator(60, random_state=0).fit(X).score_samples(X)
    assert set(np.argsort(scores)[: len(odd)]) == set(range(len(odd)))


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_lone_directions_come_first_under_the_cosine_metric(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 32))[np.arange(600) % 10] + 0.2 * rng.normal(size=(600, 32))
    X[:5] = rng.normal(size=(5, 32))
    X *= 10 ** rng.uniform(-2, 2, (600, 1))
    scores = estimator(30, metric="cosine", random_state=0).fit(X).score_samples(X)
    assert set(np.argsort(scores)[:5]) == set(range(5))


def test_a_lone_row_with_no_other_centre_keeps_its_distance():
    assert KMeans(1).fit([[1.0, 2.0]]).score_samples([[1.0, 2.0]]).tolist() == [0]


def test_a_lone_histogram_is_known_again_in_sparse_form():
    X = np.vstack([np.random.default_rng(0).multinomial(50, [0.5, 0.3, 0.2, 0], 40), [0, 1, 0, 49]])
    model = InformationKMeans(2, random_state=0).fit(X)
    for form in (X, sparse.csr_array(X)):
        assert -model.score_samples(form)[-1] == pytest.approx(model.transform(X)[-1].max())


def test_the_robust_start_gives_no_centre_to_a_lone_outlier():
    X = with_blocks(plain.patches(1500).reshape(-1, 8, 8), 1)
    model = RobustKMeans(100, random_state=0).fit(X)
    assert model.transform(X[:10]).min() > 500


@pytest.mark.parametrize("loss", ["robust", "squared"])
def test_outliers_with_centres_of_their_own_come_first_in_every_ranking(loss, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = with_blocks(plain.patches(600).reshape(-1, 8, 8), 1)
    np.save("rows.npy", X)
    distfrag.ingest("rows.npy", "patches.zarr")
    if loss == "robust":  # Its own start would give them none.
        RobustKMeans(40, init=X[:40]).fit(X).save("model.zarr")
        distfrag.jobs.apply("model.zarr", "patches.zarr", "kmeans.zarr")
    else:
        distfrag.jobs.kmeans("patches.zarr", "kmeans.zarr", 40, loss=loss)
    stored, table = xarray.open_zarr("kmeans.zarr"), distfrag.open_labels(".").compute()
    assert stored["distance"][:10].max() < 1
    scores = distfrag.load("kmeans.zarr").score_samples(X)
    assert set(np.argsort(scores)[:10]) == set(range(10))
    np.testing.assert_array_equal(stored["held_out_distance"], -scores)
    np.testing.assert_array_equal(table["held_out_distance"], -scores)
    shown = find_extremes(
        open_store("kmeans.zarr", "kmeans"), np.arange(0), nearest=0, farthest=0, overall=10
    )
    assert set(shown.overall["patch"]) == set(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
@pytest.mark.parametrize("k", [16, 1024])
def test_blocks_among_fashion_rank_in_the_first_twenty(estimator, k):
    X = with_blocks(fashion("t10k"), 4)
    scores = estimator(k, max_iter=5, random_state=0).fit(X).score_samples(X)
    assert set(np.argsort(scores)[:20]) >= set(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_three_copies_of_three_random_images_rank_first_among_fashion(estimator):
    odd = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8).repeat(3, axis=0)
    X = np.concatenate([odd, fashion("t10k")[:8000]])
    assert set(np.argsort(estimator(300, random_state=0).fit(X).score_samples(X))[:9]) == set(range(9))
