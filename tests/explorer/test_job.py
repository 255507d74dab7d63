import base64
import json
import re
import shutil
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tifffile
import xarray
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import distfrag
from distfrag import InputError, StoreError, jobs
from distfrag._cli.app import app
from distfrag._methods.fragments.view_patches import flatten, labels_at
from distfrag._methods.kmeans.extremes import find_extremes
from distfrag._views.report import backdrops, page
from distfrag._views.report.display import tone_of
from distfrag._views.report.found import open_found
from distfrag._views.report.sample import choose_side
from distfrag._views.results import open_results
from tests.report.runs import HOSTILE, data_of, picture, rows_of, run, save_scenes, scene


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_the_page_holds_what_the_stores_hold(finished, tmp_path):
    summary = jobs.report(finished, tmp_path / "r.html", sample=60, seed=3)
    data, patches = rows_of(tmp_path / "r.html"), distfrag.open_patches(finished / "patches.zarr").compute()
    code = distfrag.load(finished / "fragments.zarr").code_
    decoded, maps = np.asarray(code.decode()), np.asarray(code.fragment_maps())
    assert (summary["n_patches"], summary["sample"], summary["n_shown"]) == (240, 60, len(data["patches"]))
    assert summary["bytes"] == (tmp_path / "r.html").stat().st_size
    assert {entry["id"] for entry in data["outliers"]} <= {entry["id"] for entry in data["patches"]}
    assert (data["random"], data["allPatches"], data["seed"]) == (60, 240, 3)
    for entry in data["patches"]:
        patch = patches[entry["id"]]
        np.testing.assert_array_equal(picture(entry["original"]), patch)
        np.testing.assert_array_equal(picture(entry["decoded"]), decoded[entry["id"]])
        assert entry["mse"] == pytest.approx(np.mean((patch.data - decoded[entry["id"]].astype(float)) ** 2))
        assert (entry["top"], entry["left"]) == (patch.top, patch.left)
        assert (
            data["images"][str(entry["image"])]["file"]
            == Path(patches.attrs["files"][int(patch.source)]).name
        )
        nodes = np.array(entry["tree"], object).reshape(-1, 5)
        leaves = np.array([-1, *sorted(nodes[nodes[:, 1] == 0, 3])])
        regions = np.frombuffer(zlib.decompress(base64.b64decode(entry["regions"])), np.uint8)
        np.testing.assert_array_equal(leaves[regions], maps[entry["id"]].ravel())


def test_extremes_are_those_of_a_full_sort(finished):
    stored = xarray.open_zarr(finished / "kmeans.zarr")
    labels, distance = stored.labels.values, stored.held_out_distance.values
    found = find_extremes(
        open_results(finished)["kmeans"], np.array([0, 2]), nearest=5, farthest=3, overall=7
    )
    assert found.overall["patch"].tolist() == sorted(range(240), key=lambda i: -distance[i])[:7]
    assert found.overall["patch"][0] == 2 * 12 + 3
    for cluster in (0, 2):
        members = np.flatnonzero(labels == cluster).tolist()
        near, far = sorted(members, key=lambda i: distance[i]), sorted(members, key=lambda i: -distance[i])
        assert found.of_cluster(cluster) == (near[:5], [i for i in far[:3] if i not in near[:5]])
    assert found.of_cluster(1) == ([], [])


@given(st.lists(st.sets(st.integers(0, 7)), min_size=8, max_size=30), st.integers(1, 6))
def test_labels_read_off_a_tree_are_the_grammars(sets, max_rules):
    code = distfrag.SyntaxAnalyzer(max_rules).fit(sets * 3).code_
    for i in range(len(sets)):
        rows = code.leaf_labels(i).tolist()
        for level, labels in enumerate(rows):
            assert labels_at(flatten(code.tree(i)), level) == dict(zip(rows[0], labels, strict=True))


@pytest.mark.parametrize("room", [300_000, 600_000])
def test_the_budget_holds_for_incompressible_patches_and_long_names(tmp_path, room):
    folder = tmp_path / ("<" * 200) / ("\u00e9" * 100)
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(30):
        Image.fromarray(rng.integers(256, size=(64, 128), dtype=np.uint8)).save(folder / f"{number}.png")
    found = open_found(run(folder, tmp_path / "run", size=64, k=20, stages=["kmeans", "fragments"]))
    text, facts = page.make_page(found, page.Choices(2000, None, 0), room)
    assert 0.7 * room < len(text) <= room
    assert 0 < facts["sample"] < 60
    assert b'"isCutShort":true' in text


def test_huge_patches_are_thinned_and_the_page_says_so(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).integers(256, size=(2, 1000, 500), dtype=np.uint8))
    jobs.report(run(tmp_path / "a.npy", tmp_path / "run", size=None, stages=[]))
    data = rows_of(tmp_path / "run/report.html")
    assert picture(data["patches"][0]["original"]).shape == (data["height"], data["width"]) == (334, 167)
    assert data["step"] == 3


def test_patches_are_thinned_only_as_far_as_lets_enough_of_them_fit():
    sides = [choose_side((300, 300, 1), count, 1, 15_000_000) for count in (50, 300, 10**9)]
    assert sides == [300, 150, 150]
    assert choose_side((64, 64, 3), 2000, 3, 15_000_000) == 64


def test_a_finished_report_is_left_alone_and_any_other_of_ours_is_replaced(copy):
    report = copy / "report.html"
    first = jobs.report(copy, sample=5)
    stamp, whole = report.stat().st_ino, rows_of(report)
    assert jobs.report(copy, sample=5) == first
    assert report.stat().st_ino == stamp
    report.write_bytes(report.read_bytes()[:5000])
    jobs.report(copy, sample=5)
    assert rows_of(report) == whole
    jobs.report(copy, sample=5, seed=1)
    assert rows_of(report)["patches"] != whole["patches"]
    shutil.rmtree(copy / "syntax.zarr")
    assert jobs.report(copy, sample=5, seed=1)["stores"] == ["patches", "kmeans", "fragments"]


def test_the_data_does_not_depend_on_threads(finished, tmp_path):
    for threads in (1, 3):
        with distfrag.resources(threads=threads):
            jobs.report(finished, tmp_path / f"{threads}.html", sample=30)
    assert data_of(tmp_path / "1.html") == data_of(tmp_path / "3.html")


def test_no_other_file_is_replaced(copy):
    (copy / "report.html").write_text("<!doctype html>\nmy thesis")
    with pytest.raises(InputError, match="not a distfrag report"):
        jobs.report(copy, overwrite=True)
    assert (copy / "report.html").read_text() == "<!doctype html>\nmy thesis"
    for output, cause in [
        (copy, "is a folder"),
        (copy / "patches.zarr/r.html", "inside the store"),
        (copy / "report.html/r.html", "cannot write"),
    ]:
        with pytest.raises(InputError, match=cause):
            jobs.report(copy, output)


def test_a_failure_keeps_the_old_report_and_leaves_no_draft(copy):
    jobs.report(copy, sample=5)
    before, names = (copy / "report.html").read_bytes(), sorted(copy.iterdir())
    (copy / "kmeans.zarr/labels/c.1").unlink()
    with pytest.raises(StoreError, match=r"labels/c\.1 is missing"):
        jobs.report(copy, overwrite=True)
    assert ((copy / "report.html").read_bytes(), sorted(copy.iterdir())) == (before, names)


def test_bad_input_is_named(copy, tmp_path):
    for arguments, options, cause in [
        ([tmp_path / "nothing"], {}, "holds none of"),
        ([copy / "kmeans.zarr"], {}, "single store"),
        ([copy], {"sample": 0}, "`sample` must be"),
        ([copy], {"bands": "1"}, "from 0 to 0"),
    ]:
        with pytest.raises(InputError, match=cause):
            jobs.report(*arguments, **options)
    assert not (copy / "report.html").exists()


def test_stores_of_different_runs_are_refused(copy, finished):
    distfrag.ingest(finished.parent / "images", copy / "patches.zarr", size=12, samples=240, overwrite=True)
    with pytest.raises(StoreError, match=r"kmeans\.zarr was made from another store"):
        jobs.report(copy)


def test_models_saved_from_python_must_fit_the_patches_beside_them(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 50)  # As `finished` was cut.
    shutil.copytree(finished / "patches.zarr", tmp_path / "patches.zarr")
    patches = distfrag.open_patches(tmp_path / "patches.zarr").values
    distfrag.KMeans(3, random_state=0).fit(patches).save(tmp_path / "kmeans.zarr")
    distfrag.Fragmenter(sample=20).fit(patches).save(tmp_path / "fragments.zarr")
    assert jobs.report(tmp_path)["n_shown"] == 240
    assert [cluster["typical"] for cluster in rows_of(tmp_path / "report.html")["clusters"]] == [[]] * 3
    distfrag.Fragmenter(sample=20).fit(patches[:, :6]).save(tmp_path / "fragments.zarr", overwrite=True)
    with pytest.raises(StoreError, match="different patches"):
        jobs.report(tmp_path)


def test_stores_and_report_at_a_url(finished, tmp_path):
    system, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    system.put(str(finished), root, recursive=True)
    try:
        summary = jobs.report(f"memory://{root}", sample=5)
        assert jobs.report(f"memory://{root}", sample=5) == summary
        system.get_file(f"{root}/report.html", tmp_path / "remote.html")
    finally:
        system.rm(root, recursive=True)
    jobs.report(finished, tmp_path / "local.html", sample=5)
    assert rows_of(tmp_path / "remote.html") == rows_of(tmp_path / "local.html")


def test_source_images_that_cannot_be_drawn_say_why(tmp_path, monkeypatch):
    folder = run(save_scenes(tmp_path / "images"), tmp_path / "run", stages=[])
    (tmp_path / "images" / HOSTILE).unlink()
    jobs.report(folder)
    images = rows_of(folder / "report.html")["images"]
    assert "gone" in images["0"]["reason"]
    assert picture(images["1"]["frames"][0]["picture"]).shape == (120, 144)
    monkeypatch.setattr(backdrops, "spare_bytes", lambda: 1000)
    jobs.report(folder, overwrite=True)
    assert "memory" in rows_of(folder / "report.html")["images"]["1"]["reason"]


def test_a_slide_too_large_to_draw_whole_still_gives_close_ups(tmp_path, monkeypatch):
    slide = np.random.default_rng(0).integers(256, size=(300, 280), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    tifffile.imwrite(tmp_path / "slide.tif", slide, tile=(256, 256))
    monkeypatch.setattr(backdrops, "_FILE_PIXELS_IN_ALL", slide.size // 2)
    jobs.report(run(tmp_path / "slide.tif", tmp_path / "run", k=2, stages=["kmeans"], samples=20))
    image = rows_of(tmp_path / "run/report.html")["images"]["0"]
    assert "decodes at most" in image["reason"]
    assert len(image["frames"]) == 20
    for frame in image["frames"]:
        top, left, height, width = frame["box"]
        assert (
            abs(picture(frame["picture"]) - slide[top : top + height, left : left + width].astype(int)).mean()
            < 8
        )


def test_a_large_photograph_is_read_at_a_fraction_of_its_size(tmp_path):
    ramp = np.add.outer(np.linspace(0, 100, 800), np.linspace(0, 150, 1200)).astype(np.uint8)
    Image.fromarray(ramp).save(tmp_path / "ramp.jpg")
    found = open_results(run(tmp_path / "ramp.jpg", tmp_path / "run", stages=[], samples=1))
    images = backdrops.Backdrops(found.origins, [], None)
    ((pixels, _),) = images.read([images.whole(0).within(150)])
    np.testing.assert_allclose(pixels, ramp[4::8, 4::8], atol=3)


def test_bright_low_contrast_data_is_stretched_despite_a_hot_pixel():
    values = np.random.default_rng(0).integers(60000, 60050, (5000, 1)).astype(np.uint16)
    values[0] = 65535
    shown = tone_of(values, np.uint16)(np.array([[[60000], [60025], [60049]]]))
    np.testing.assert_allclose(shown, [[0, 130, 255]], atol=1)
    assert tone_of(np.full((9, 1), 1e30), np.float64)(np.full((1, 1, 1), 1e30)).item() in (127, 128)


def test_the_command_draws_the_chosen_bands(tmp_path):
    bands = np.stack([scene(np.random.default_rng(band), 1, 2) for band in range(5)], axis=-1)
    np.save(tmp_path / "bands.npy", bands)
    folder = run(tmp_path / "bands.npy", tmp_path / "run", channels="keep", axes="YXC", stages=[])
    outcome = CliRunner().invoke(app, ["report", str(folder), "--bands", "4,0,2", "--json"])
    assert json.loads(outcome.stdout)["n_shown"] == 2
    shown = picture(rows_of(folder / "report.html")["patches"][1]["original"])
    np.testing.assert_array_equal(shown, bands[:, 12:, [4, 0, 2]])
    assert "Channels 4, 0, 2 of 5 drawn as red, green and blue" in (folder / "report.html").read_text("utf-8")


def test_the_sample_is_not_the_one_that_the_codebook_was_learned_on(finished, tmp_path):
    jobs.report(finished, tmp_path / "r.html", sample=25)  # As many as `finished` learned on, with its seed.
    shown = [entry for entry in rows_of(tmp_path / "r.html")["patches"] if "extra" not in entry]
    learned = distfrag.load(finished / "fragments.zarr").sample_indices_
    assert len(shown) == len(learned) == 25
    assert len({entry["id"] for entry in shown} & {*learned}) < 10  # By chance, 2.6 are in both.


def test_whatever_is_listed_has_a_picture_of_its_image(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(80):
        Image.fromarray(scene(np.random.default_rng(number), 2, 3)).save(tmp_path / f"images/{number}.png")
    jobs.report(run(tmp_path / "images", tmp_path / "run", k=8, stages=["kmeans"]), sample=10)
    rows = rows_of(tmp_path / "run/report.html")
    listed = rows["outliers"] + [each for c in rows["clusters"] for each in c["typical"] + c["untypical"]]
    assert len({entry["image"] for entry in listed}) > 48
    for entry in listed:
        image = rows["images"][str(entry["image"])]
        np.testing.assert_array_equal(
            picture(image["frames"][0]["picture"]), Image.open(tmp_path / "images" / image["file"])
        )


def test_the_summary_has_real_sizes_and_a_total_time(finished, tmp_path):
    jobs.report(finished, tmp_path / "r.html", sample=1)
    text = (tmp_path / "r.html").read_text("utf-8")
    seconds = sum(jobs.info(store)["seconds"] for store in finished.glob("*.zarr"))
    assert re.search(r"Total time</dt><dd><strong>(.*?) ", text)[1] == f"{seconds:.1f}"
    chunks = sum(file.stat().st_size for file in (finished / "patches.zarr").glob("*/c*"))
    shown = re.search(r"patches.zarr</th>.*?<td>(.*?) kB", text, re.DOTALL)[1]
    assert float(shown) == pytest.approx(chunks / 1000, rel=0.01)
