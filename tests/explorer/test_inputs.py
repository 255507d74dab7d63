"""What a report says of its inputs: which they were, what went wrong with them, and not where they lie."""

import base64
import json
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from distfrag import jobs
from distfrag._views.report.entries import table_entry
from distfrag._views.report.paths import without_folders
from tests.explorer.browsing import click, searched, text
from tests.report.runs import data_of, run, scene

PRIVATE = "my patients"


def unpacked(table):
    return json.loads(zlib.decompress(base64.b64decode(table["columns"])))


def all_text(report):
    """Return the page's bytes, and what its tables hold in packed form."""
    return report.read_text("utf-8") + json.dumps([unpacked(table) for table in data_of(report)["names"]])


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """A report on two folders of 30 images, one broken file and one of another kind."""
    root = tmp_path_factory.mktemp("ward") / PRIVATE
    for number in range(60):
        (folder := root / "scans" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(np.random.default_rng(number), 1, 1)).save(folder / f"img_{number}.png")
    (root / "scans/a/cut.png").write_bytes((folder / "img_1.png").read_bytes()[:20])
    (root / "scans/a/letter.docx").write_text("Dear")
    jobs.report(run(root / "scans", root / "run", k=1, stages=["kmeans"], on_error="skip"), sample=1)
    return root / "run/report.html"


def test_the_first_screen_says_what_was_analysed_and_what_was_left_out(visit, ward):
    page = visit(ward)
    assert text(page, ".inputs h3").startswith("Analysed: 60 images from scans")
    assert "1 file skipped" in text(page, ".remarks")
    assert "docx" in text(page, ".remarks")
    assert text(click(page, "#found summary"), ".remarks li").startswith("a/cut.png: ")


def test_search_tells_a_file_that_is_not_shown_from_one_that_does_not_exist(visit, ward):
    page, rows = visit(ward), data_of(ward)["rows"]
    shown = {image["file"] for image in rows["images"].values()}
    unshown = min({f"a/img_{number}.png" for number in range(0, 60, 2)} - shown)
    assert searched(page, unshown) == f"{unshown} was analysed, but this file holds no picture of it."
    assert searched(page, "img_61.png") == "No input has that name."
    assert searched(page, "cut.png").startswith("a/cut.png was skipped: ")
    farthest = rows["images"][str(rows["outliers"][0]["image"])]["file"]
    assert "Least typical" in searched(page, f"{ward.parents[1]}/scans/{farthest}")
    assert searched(page, "cluster 1") == "There is no cluster 1: the numbers run from 0 to 0."


def test_no_folder_above_the_inputs_is_in_the_page(ward, pictured):
    assert PRIVATE not in all_text(ward)
    assert ward.parents[2].name not in all_text(ward)
    assert pictured.parent.name not in all_text(pictured / "report.html")


def test_ids_that_are_paths_lose_their_common_folder_too(tmp_path):
    ids = [f"/home/{PRIVATE}/{row % 2}/{row}.jpg" for row in range(9)]
    pd.DataFrame({"id": ids, "embedding": list(np.eye(9, dtype=np.float32))}).to_parquet(
        tmp_path / "v.parquet"
    )
    jobs.ingest(tmp_path / "v.parquet", tmp_path / "run/patches.zarr", vectors=True)
    jobs.report(tmp_path / "run")
    report = tmp_path / "run/report.html"
    assert data_of(report)["rows"]["patches"][3]["name"] == "1/3.jpg"
    assert PRIVATE not in all_text(report)
    assert tmp_path.parent.name not in all_text(report)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("/data/my scans/a/1.png", "a/1.png"),
        ("/home/some one/mask.png", "mask.png"),
        ("s3://bucket/run/images.zarr/", "images.zarr"),
        ("/data/my scans/a/1.png is cut short", "a/1.png is cut short"),
        ("cannot read '/mnt/x/y.tif' (1/2 of it)", "cannot read 'y.tif' (1/2 of it)"),
        ([{"file": "/data/my scans/1.png", "page": 0}], [{"file": "1.png", "page": 0}]),
        ("timm/vit_small", "timm/vit_small"),
    ],
)
def test_paths_in_settings_and_sentences(stored, shown):
    assert without_folders(stored, ["/data/my scans/"]) == shown


def test_a_table_keeps_its_first_rows_when_all_do_not_fit():
    names = [np.random.default_rng(number).bytes(20).hex() for number in range(1000)]
    table = table_entry({"name": names}, 5000)
    assert 4000 < len(table["columns"]) <= 5000
    assert unpacked(table) == {"name": names[: table["length"]]}


def test_a_warning_of_a_method_is_stored_and_shown(visit, finished, tmp_path):
    np.save(tmp_path / "bright.npy", scene(np.random.default_rng(0), 2, 2) * np.float32(300))
    jobs.ingest(tmp_path / "bright.npy", tmp_path / "patches.zarr", size=12)
    (warning,) = jobs.apply(finished / "kmeans.zarr", tmp_path / "patches.zarr", tmp_path / "kmeans.zarr")[
        "warnings"
    ]
    assert "times worse" in warning
    jobs.report(tmp_path)
    assert text(visit(tmp_path / "report.html"), ".remarks") == f"kmeans: {warning}"


def test_the_summary_names_each_command_and_its_rows(visit, pictured, tmp_path):
    jobs.features(pictured / "stamps.zarr", tmp_path / "features.zarr", words=pictured)
    jobs.duplicates(tmp_path / "features.zarr", tmp_path / "duplicates.zarr", within=0.01)
    jobs.report(tmp_path)
    page = visit(tmp_path / "report.html", "summary")
    assert page.locator(".card:has(.facts) h3").all_inner_texts()[-2:] == ["features", "duplicates"]
    assert page.locator(".headline dt").all_inner_texts()[:2] == ["Images", "Near copies"]
    assert "vector" not in page.inner_text("main").lower()
