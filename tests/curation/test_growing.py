"""Collections that grow: several stores as one, warm starts, and stores of any name."""

import numpy as np
import pandas as pd
import pytest
import xarray
from dask.distributed import Client

from distfrag import InputError, KMeans, jobs, load, open_labels, open_patches
from distfrag._runtime.stores import arrays
from tests.curation.making import stored, topics

X = topics(900)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 128)


@pytest.fixture
def parts(tmp_path):
    return [stored(tmp_path / "old", X[:500]), stored(tmp_path / "new", X[500:])]


def test_several_stores_cluster_as_one_and_keep_their_origins(tmp_path, parts):
    jobs.kmeans(parts, tmp_path / "both.zarr", 5, loss="squared")
    jobs.kmeans(stored(tmp_path / "whole", X), tmp_path / "one.zarr", 5, loss="squared")
    both, one = (open_labels(tmp_path / name).compute() for name in ("both.zarr", "one.zarr"))
    pd.testing.assert_frame_equal(both.drop(columns=["file", "page"]), one.drop(columns=["file", "page"]))
    assert [name.split("/")[-2] for name in both.file] == 500 * ["old"] + 400 * ["new"]
    assert both.page.tolist() == [*range(500), *range(400)]
    assert jobs.info(tmp_path / "both.zarr", verify=True)


def test_copies_are_found_across_stores(tmp_path, parts):
    jobs.kmeans([*parts, stored(tmp_path / "again", X[[7, 600]])], tmp_path / "k.zarr", 5, loss="squared")
    jobs.duplicates(tmp_path, tmp_path / "copies.csv", 0)
    table = pd.read_csv(tmp_path / "copies.csv")
    found = [(name.split("/")[-2], page) for name, page in zip(table.file, table.page, strict=True)]
    assert found == [("old", 7), ("new", 100), ("again", 0), ("again", 1)]


def test_image_stores_are_joined_with_their_sizes(tmp_path):
    rng = np.random.default_rng(0)
    for name, side in (("a", 8), ("b", 12)):
        np.save(tmp_path / f"{name}.npy", rng.integers(255, size=(2, side, side), dtype=np.uint8))
        jobs.ingest(tmp_path / f"{name}.npy", tmp_path / f"{name}.zarr", size=4)
    jobs.kmeans([tmp_path / "b.zarr", tmp_path / "a.zarr"], tmp_path / "k.zarr", 3, loss="squared")
    table, patches = (
        open_labels(tmp_path).compute(),
        open_patches([tmp_path / "b.zarr", tmp_path / "a.zarr"]).values,
    )
    for row in table.itertuples():
        np.testing.assert_array_equal(
            patches[row.patch], np.load(row.file)[row.page, row.top :, row.left :][:4, :4]
        )
    assert jobs.report(tmp_path)["n_shown"] == len(table) == 26


def test_stores_that_do_not_go_together_are_refused(tmp_path, parts):
    for other, message in [
        (parts[0], "the same store"),
        (stored(tmp_path / "short", X[:, :5]), "rows of shape"),
    ]:
        with pytest.raises(InputError, match=message):
            jobs.kmeans([parts[0], other], tmp_path / "k.zarr", 5)
    with pytest.raises(InputError, match="would replace its own input"):
        jobs.kmeans(parts, parts[1], 5, overwrite=True)


def test_a_stored_model_is_a_start_and_shows_its_training_error_when_applied(tmp_path, parts):
    first = jobs.kmeans(parts[0], tmp_path / "first.zarr", 5, loss="squared")
    jobs.kmeans(parts, tmp_path / "next.zarr", init=tmp_path / "first.zarr", loss="squared")
    expected = KMeans(5, init=load(tmp_path / "first.zarr").cluster_centers_).fit(X)
    np.testing.assert_array_equal(load(tmp_path / "next.zarr").cluster_centers_, expected.cluster_centers_)
    with pytest.raises(InputError, match="has 5 centres, not 6"):
        jobs.kmeans(parts, tmp_path / "more.zarr", 6, init=tmp_path / "first.zarr")
    applied = jobs.apply(tmp_path / "first.zarr", parts[1], tmp_path / "applied.zarr")
    assert applied["training_mse"] == first["mse"] != applied["mse"]


def test_stores_are_paired_whatever_their_names(tmp_path, parts):
    folder = parts[0].parent
    jobs.kmeans(parts[0], folder / "five.zarr", 5, loss="squared")
    folder = folder.rename(tmp_path / "moved")
    assert jobs.report(folder)["stores"] == ["patches", "kmeans"]
    jobs.kmeans(folder / "vectors.zarr", folder / "three.zarr", 3, loss="squared")
    with pytest.raises(InputError, match=r"several kmeans stores \(five.zarr, three.zarr\)"):
        jobs.export("labels", folder, tmp_path / "labels.csv")
    assert jobs.report(folder / "three.zarr", tmp_path / "three.html")["stores"] == ["patches", "kmeans"]


def test_concat_never_names_a_wrong_file(parts):
    old, new = map(open_patches, parts)
    for dimension in ("patch", "store"):
        with pytest.raises(InputError, match="open the stores together"):
            xarray.concat([old[:9].compute(), 2 * new[:9]], dimension)
    both = open_patches(parts)
    assert [both.files[source].split("/")[-2] for source in both.source.values[[499, 500]]] == ["old", "new"]
    assert xarray.concat([old[:3], old[9:]], "patch").sizes["patch"] == 494
    np.testing.assert_array_equal((old[:400] - new).map_blocks(abs), abs(X[:400] - X[500:]))


def test_cosine_passes_from_a_model_to_its_successor_and_to_the_search_for_copies(tmp_path):
    store = stored(tmp_path, rows := np.vstack([X, 3 * X[:2]]))
    jobs.kmeans(store, tmp_path / "first.zarr", 5, loss="squared", metric="cosine")
    expected = KMeans(5, metric="cosine", random_state=0).fit(rows).cluster_centers_
    np.testing.assert_array_equal(load(tmp_path / "first.zarr").cluster_centers_, expected)
    jobs.kmeans(store, tmp_path / "kmeans.zarr", init=tmp_path / "first.zarr", loss="squared")
    np.testing.assert_allclose(np.linalg.norm(load(tmp_path / "kmeans.zarr").cluster_centers_, axis=1), 1)
    assert jobs.duplicates(tmp_path, tmp_path / "copies.csv", 1e-3)["n_to_drop"] == 2


@pytest.mark.parametrize(("job", "n_clusters"), [(jobs.kmeans, 3), (jobs.sweep, [2, 3])])
def test_a_zero_vector_is_named_by_its_file(tmp_path, parts, job, n_clusters):
    holed = stored(tmp_path, X[:200] * (np.arange(200) != 150)[:, None].astype("f4"), "holed")
    with pytest.raises(InputError, match=r"row 650 of .*holed.npy, page 150, id 650\) is a zero vector"):
        job([parts[0], holed], tmp_path / "out", n_clusters, loss="squared", metric="cosine")
    job([parts[0], holed], tmp_path / "out", n_clusters, loss="squared")


def test_workers_curate_joined_stores_to_the_same_bytes(tmp_path, parts):
    def curate(out):
        again = stored(out, X[::9] + np.float32(0.01))
        jobs.kmeans([*parts, again], out / "kmeans.zarr", 5, loss="squared")
        jobs.duplicates(out, out / "copies.parquet", 0.1)
        jobs.subset(out, out / "subset.parquet", 300, without_copies=out / "copies.parquet")
        return [
            pd.read_parquet(out / f"{name}.parquet").drop(columns="file") for name in ("copies", "subset")
        ]

    expected = curate(tmp_path / "threads")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **options):
        found = curate(tmp_path / "workers")
    assert list(map(len, found)) == [200, 300]
    assert all(map(pd.DataFrame.equals, found, expected))
