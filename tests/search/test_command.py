import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from distfrag import InputError, jobs
from distfrag._answers.search import job
from distfrag._neighbours import queries as batches
from tests.kmeans import plain

X = np.random.default_rng(0).normal(size=(500, 24)).astype(np.float32)


@pytest.fixture
def vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", X)
    np.save("queries.npy", X[:200] + 0.3)
    jobs.ingest("rows.npy", "rows.zarr", vectors=True)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, pixels in enumerate(plain.patches(12, 48).reshape(-1, 48, 48)):
        Image.fromarray(pixels).save(f"photos/{number:02}.png")
    Image.open("photos/08.png").save("<b>query.jpg", quality=98)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_table_has_each_querys_nearest_rows(vectors, metric):
    summary = jobs.search("rows.zarr", "queries.npy", "found.parquet", 3, metric=metric)
    table, seen = pd.read_parquet("found.parquet"), plain.unit if metric == "cosine" else np.asarray
    distances = plain.all_squared(seen(X[:200] + 0.3), seen(X)) ** 0.5
    assert list(table)[:4] == ["query", "rank", "distance", "patch"]
    assert table[["query", "rank"]].to_numpy().tolist() == [[q, r] for q in range(200) for r in (1, 2, 3)]
    assert np.array_equal(table["patch"], distances.argsort()[:, :3].ravel())
    assert np.array_equal(table["id"], table["patch"])
    np.testing.assert_allclose(table["distance"], np.sort(distances)[:, :3].ravel())
    assert (summary["n_queries"], summary["metric"]) == (200, metric)
    assert sorted(os.listdir()) == ["found.parquet", "queries.npy", "rows.npy", "rows.zarr"]


def test_an_interrupted_search_goes_on_from_its_last_batch(vectors, monkeypatch):
    jobs.search("rows.zarr", "rows.zarr", "whole.csv")
    monkeypatch.setattr(batches, "_BATCH_BYTES", 0)
    passes, nearest_rows = [], job.nearest_on_device

    def interrupted_once(*arguments, **options):
        passes.append(True)
        if len(passes) == 3:
            raise KeyboardInterrupt
        return nearest_rows(*arguments, **options)

    monkeypatch.setattr(job, "nearest_on_device", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        jobs.search("rows.zarr", "rows.zarr", "resumed.csv")
    jobs.search("rows.zarr", "rows.zarr", "resumed.csv")
    assert len(passes) == 8 + 1
    assert Path("resumed.csv").read_bytes() == Path("whole.csv").read_bytes()


@pytest.mark.parametrize("kind", ["features", "tiles", "whole patches", "cut patches"])
def test_a_query_image_is_read_as_the_stores_own_were(photos, kind):
    if kind in ("features", "tiles"):
        jobs.features("photos", "rows.zarr", n_words=16, tile=24 if kind == "tiles" else None)
    else:
        jobs.ingest("photos", "rows.zarr", resize=32, size=16 if kind == "cut patches" else None)
    summary, table = jobs.search("rows.zarr", "<b>query.jpg", "found.csv", 3), pd.read_csv("found.csv")
    assert summary["n_queries"] == (4 if kind in ("tiles", "cut patches") else 1)
    assert {Path(file).name for file in table["file"][table["rank"] == 1]} == {"08.png"}
    sheet = Path(summary["sheet"]).read_text()
    assert sheet.count("<img") == 4 * summary["n_queries"]
    assert "&lt;b&gt;query.jpg" in sheet
    assert os.getcwd() not in sheet


def test_queries_that_cannot_be_compared_are_refused_and_leave_nothing(vectors, photos):
    np.save("short.npy", X[:, :5])
    np.save("zero.npy", 0 * X[:2])
    before = sorted(os.listdir())
    for queries, message in (
        ("short.npy", "have shape 5, but"),
        ("photos/01.png", "no encoder for images"),
        (["rows.zarr", "queries.npy"], "one kind at a time"),
        ("zero.npy", "zero.npy.*zero vector"),
    ):
        with pytest.raises(InputError, match=message):
            jobs.search("rows.zarr", queries, "found.csv", metric="cosine")
        assert sorted(os.listdir()) == before


def test_a_folder_in_the_place_of_a_hidden_store_is_left_alone(vectors):
    Path(".found.csv.queries.zarr").mkdir()
    (note := Path(".found.csv.queries.zarr/note.txt")).write_text("mine")
    with pytest.raises(InputError):
        jobs.search("rows.zarr", "queries.npy", "found.csv")
    jobs.search("rows.zarr", "rows.zarr", "found.csv")
    assert note.read_text() == "mine"


@pytest.mark.slow
def test_workers_write_the_same_table(vectors):
    for name, workers in (("threads.csv", None), ("workers.csv", 2)):
        jobs.search("rows.zarr", "queries.npy", name, workers=workers)
    assert Path("workers.csv").read_bytes() == Path("threads.csv").read_bytes()
