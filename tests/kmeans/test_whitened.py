"""Whitened patches are clustered by their shapes."""

import numpy as np
import pytest
import zarr
from sklearn.metrics import adjusted_rand_score

import distfrag
from distfrag import InputError, jobs
from tests.jobs.harness import assert_same_store

RNG = np.random.default_rng(0)
KINDS = RNG.integers(2, size=600)
EDGE = np.sign(np.arange(6) - 2.5) * np.ones((6, 1))
SHAPES = np.array([EDGE, EDGE.T])
PATCHES = (
    RNG.uniform(50, 200, (600, 1, 1))
    + RNG.uniform(10, 30, (600, 1, 1)) * SHAPES[KINDS]
    + RNG.normal(size=(600, 6, 6))
).astype(np.uint8)


@pytest.fixture(autouse=True)
def patches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("patches.npy", PATCHES)
    jobs.ingest("patches.npy", "patches.zarr")


def test_clusters_are_of_shapes_and_the_model_whitens_new_patches_itself():
    jobs.kmeans("patches.zarr", "plain.zarr", 2)
    assert adjusted_rand_score(KINDS, zarr.open("plain.zarr")["labels"][:]) < 0.1
    jobs.kmeans("patches.zarr", "kmeans.zarr", 2, encoder="whitened")
    store = zarr.open("kmeans.zarr")
    labels = store["labels"][:]
    assert adjusted_rand_score(KINDS, labels) == 1
    np.testing.assert_allclose(store["shapes"][:][labels], SHAPES[KINDS], atol=0.1)
    np.testing.assert_array_equal(distfrag.load("kmeans.zarr").predict(PATCHES), labels)
    jobs.apply("kmeans.zarr", "patches.zarr", "applied.zarr")
    jobs.kmeans("patches.zarr", "continued.zarr", init="kmeans.zarr")
    for name in ("applied.zarr", "continued.zarr"):
        np.testing.assert_array_equal(zarr.open(name)["labels"][:], labels)
    jobs.kmeans("patches.zarr", "one-thread.zarr", 2, encoder="whitened", threads=1)
    assert_same_store("one-thread.zarr", "kmeans.zarr")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoder": "dinov2"}, "one of 'pixels', 'whitened'"),
        ({"encoder": "whitened", "loss": "kl"}, "no histograms"),
    ],
)
def test_what_cannot_be_whitened_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        jobs.kmeans("patches.zarr", "kmeans.zarr", 2, **options)
