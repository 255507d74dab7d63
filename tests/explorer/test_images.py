"""The reports of whole images: what they hold, where their pictures come from, and their bytes."""

import json
import re
import shutil

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import distfrag
from distfrag import InputError, StoreError, jobs
from distfrag._data.images.images import as_images
from distfrag._views.report import page
from distfrag._views.report.display import Tone
from distfrag._views.report.found import open_found
from distfrag._views.report.frames import Frame, first_labels, greatest_values, mean_colours, read_frames
from tests.explorer.folders import FLAW, stamps, stored
from tests.report.runs import data_of, picture
from tests.words.pictures import surface


def results_of(report):
    return data_of(report)["results"]


def test_each_command_reports_everything_in_its_folder(pictured):
    written = (pictured / "report.html").stat().st_ino
    assert jobs.report(pictured)["stores"] == ["motifs", "segments", "novelty", "words"]
    assert (pictured / "report.html").stat().st_ino == written


def test_an_overwrite_keeps_the_other_results_in_the_report(pictured, tmp_path, caplog):
    folder = shutil.copytree(pictured, tmp_path / "copy")
    (folder / "kmeans.zarr").mkdir()  # Another command's fault does not stop this one.
    summary = jobs.words(folder / "halves.zarr", folder, n_words=4, sample=500, overwrite=True)
    assert summary["report"]["path"] == str(folder / "report.html")
    *others, words = results_of(folder / "report.html")
    assert (others, words["allWords"]) == (results_of(pictured / "report.html")[:3], 4)
    assert "left out of the report" in caplog.text
    with pytest.raises(StoreError, match=r"kmeans\.zarr"):
        jobs.report(folder)


@pytest.mark.parametrize("command", [jobs.words, jobs.novelty, jobs.motifs])
def test_a_foreign_report_is_refused_before_any_work(pictured, tmp_path, command):
    (tmp_path / "report.html").write_text("my thesis")
    with pytest.raises(InputError, match="not a distfrag report"):
        command(pictured / "halves.npy", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]


def test_pictures_come_from_the_image_store_and_failing_that_from_the_files(pictured, tmp_path):
    pixels = surface(20, (48, 64), FLAW)
    for name in ("stored", "applied"):
        (tmp_path / name).mkdir()
    jobs.apply(pictured / "novelty.zarr", stored(tmp_path, "new", pixels[None]), tmp_path / "stored/a.zarr")
    jobs.apply(pictured / "novelty.zarr", tmp_path / "new.npy", tmp_path / "applied/a.zarr")

    def image_in(name):
        jobs.report(tmp_path / name, overwrite=True)
        return results_of(tmp_path / name / "report.html")[0]["images"]["0"]

    np.testing.assert_array_equal(picture(image_in("applied")["frames"][0]["picture"]), pixels)
    (tmp_path / "new.npy").unlink()
    np.testing.assert_array_equal(picture(image_in("stored")["frames"][0]["picture"]), pixels)
    assert "gone" in image_in("applied")["reason"]


def test_models_without_images_show_what_they_hold(pictured, tmp_path):
    for kind in ("motifs", "words", "segments", "novelty"):
        distfrag.load(pictured / f"{kind}.zarr").save(tmp_path / f"{kind}.zarr")
    assert len(jobs.report(tmp_path)["stores"]) == 4
    motifs, words = results_of(tmp_path / "report.html")
    assert (len(motifs["motifs"]), len(motifs["rules"]), len(words["words"])) == (2, 1, 16)


def test_large_noisy_images_fit_and_keep_a_sharp_close_up_of_what_was_found(pictured, tmp_path):
    large = np.random.default_rng(0).integers(256, size=(1, 500, 4200), dtype=np.uint8)
    large[0, 300:364, 2000:2080] = stamps()[0][0]
    images = stored(tmp_path, "large", large)
    for kind in ("motifs", "segments", "novelty", "words"):
        jobs.apply(pictured / f"{kind}.zarr", images, tmp_path / f"{kind}.zarr")
    for room in (400_000, 3_000_000):
        text, _ = page.make_page(open_found(tmp_path), page.Choices(1, None, 0), room)
        assert 0.5 * room < len(text) <= room
        views = json.loads(re.search(r'type="application/json">(.*?)</script>', text.decode())[1])["results"]
        assert [view["images"]["0"]["frames"][0]["box"] for view in views] == [[0, 0, 500, 4200]] * 4
    (area,) = views[0]["areas"]
    assert (stamps()[1][0] + (300, 2000)).tolist() in [corners[0] for corners in area["places"].values()]
    top, left, height, width = (close_up := views[2]["images"]["0"]["frames"][1])["box"]
    assert picture(close_up["picture"]).shape[0] > 200
    ((row, column),) = zarr.open(tmp_path / "novelty.zarr")["peak"][:]
    assert top <= row < top + height
    assert left <= column < left + width


@given(st.integers(0, 30), st.integers(0, 1030), st.integers(1, 9))
def test_frames_across_tiles_are_those_of_the_whole_image(top, left, step):
    values = np.random.default_rng(0).integers(256, size=(1, 40, 1100), dtype=np.uint8)
    images, frame = as_images(values), Frame(0, top, left, 10, 70, step)
    part = values[0, top : top + 10, left : left + 70]
    cells = [[part[y : y + step, x : x + step] for x in range(0, 70, step)] for y in range(0, 10, step)]
    (greatest,), (labels,) = (
        read_frames(images, [frame], shrink) for shrink in (greatest_values, first_labels)
    )
    assert greatest.tolist() == [[cell.max() for cell in row] for row in cells]
    is_uncut = np.arange(labels.shape[1]) != (1024 - left) // step
    np.testing.assert_array_equal(labels[:, is_uncut], part[::step, ::step][:, is_uncut].astype(int) + 1)
    if step < 8:  # Larger cells are averaged over some of their pixels.
        (means,) = read_frames(images, [frame], lambda each: mean_colours(Tone((0,), (0,), (255,)), each))
        expected = np.array([[cell.mean() for cell in row] for row in cells])
        np.testing.assert_allclose(means[:, is_uncut], expected[:, is_uncut], atol=0.5)


def test_an_edited_table_of_copies_makes_a_new_report(curated, tmp_path):
    folder = shutil.copytree(curated, tmp_path / "copy")
    jobs.report(folder)
    lines = (folder / "copies.csv").read_text().splitlines()
    (folder / "copies.csv").write_text("\n".join(line for line in lines if "<b>51<" not in line))
    jobs.report(folder)
    pairs = data_of(folder / "report.html")["rows"]["copies"]["pairs"]
    assert sorted([row["id"] for row in pair["rows"]] for pair in pairs) == [[50, 3], [52, 4]]


def test_the_features_of_images_are_shown_as_their_images(pictured, tmp_path):
    jobs.features(pictured / "stamps.zarr", tmp_path / "features.zarr", words=pictured)
    jobs.kmeans(tmp_path / "features.zarr", tmp_path / "kmeans.zarr", 2)
    jobs.report(tmp_path)
    rows = data_of(tmp_path / "report.html")["rows"]
    first = rows["outliers"][0]
    shown = picture(rows["images"][str(first["image"])]["frames"][0]["picture"])
    assert abs(shown - stamps()[0][first["id"]].astype(int)).mean() < 6


def test_a_sweep_gives_its_table(curated, tmp_path):
    best = jobs.sweep(curated / "patches.zarr", tmp_path, [2, 3], held_out=0.5)["best_k"]
    assert jobs.report(tmp_path)["stores"] == ["sweep"]
    assert f'<tr class="best"><td>{best}</td>' in (tmp_path / "report.html").read_text("utf-8")
