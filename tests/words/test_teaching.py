"""Segments that are taught from a few strokes, and those of each image alone."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import distfrag
from benchmarks.scenes import accuracy
from distfrag import InputError, Segmenter, jobs
from distfrag._answers.segments.marks import Labels
from distfrag._data.images import tiling
from distfrag._data.images.images import as_images
from tests.words.pictures import as_bytes, grain, halves

(FIRST, TRUTH), (SECOND, _) = halves(seed=0), halves(seed=1)
STROKES = np.full(TRUTH.shape, -1)
STROKES[20:70, 10:14], STROKES[20:70, 110:114] = 9, 4
WANTED = np.where(TRUTH, 4, 9)


def save_as(way, path):
    zeros = np.maximum(STROKES, 0)
    if way == "napari":
        tifffile.imwrite(path.with_suffix(".tif"), zeros.astype(np.int32))
    elif way == "qupath":
        picture = Image.fromarray(zeros.astype(np.uint8))
        picture.putpalette(np.random.default_rng(0).integers(256, size=30).tolist())
        picture.save(f"{path}-labels.png")
    elif way == "qgis":
        values = np.where(STROKES < 0, -9999, STROKES).astype(np.float32)
        tifffile.imwrite(f"{path}_Mask.TIF", values, extratags=[(42113, "s", 0, "-9999", True)])
    else:
        Image.fromarray(np.dstack([zeros] * 3 + [255 * (STROKES >= 0)]).astype(np.uint8)).save(
            f"{path}.png.png"
        )


@pytest.fixture
def folders(tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    for name, image in {"a_1": SECOND, "a": FIRST}.items():
        Image.fromarray(image).save(tmp_path / f"images/{name}.png")
    return tmp_path / "images", tmp_path / "labels", tmp_path / "out"


@pytest.mark.parametrize("encoder", ["words", "pixels", "whitened"])
def test_strokes_in_one_image_teach_all_with_the_users_own_labels(encoder, tmp_path):
    images = as_bytes(np.array([SECOND, FIRST]) + 60 * TRUTH * (encoder == "pixels"))
    model = Segmenter(encoder=encoder, random_state=0).fit(images, labels=[None, STROKES])
    model.save(tmp_path / "model.zarr")
    assert model.classes_.tolist() == [4, 9]
    assert (distfrag.load(tmp_path / "model.zarr").predict(images[:1]) == WANTED).mean() > 0.93


def test_whitened_windows_tell_two_grains_apart_without_strokes():
    image, truth = halves((256, 256))
    labels = Segmenter(2, encoder="whitened", random_state=0).fit_predict([image])
    assert accuracy(np.array(labels), truth[None]) > 0.93


def test_a_small_region_is_not_drowned_by_a_large_one():
    image, marks = 128 + 30 * grain((400, 400), (0.5, 2)), np.full((400, 400), -1)
    image[100:140, 100:140] = 128 + 30 * grain((40, 40), (2, 0.5))
    marks[118:121, 108:132], marks[300:303, 100:160] = 1, 0
    (labels,) = Segmenter(random_state=0).fit_predict([as_bytes(image)], labels=[marks])
    assert labels[100:140, 100:140].mean() > 0.8
    assert labels.mean() < 0.02


def test_strokes_in_different_tiles_of_a_large_image_all_count(monkeypatch):
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 64)
    assert (Segmenter(random_state=0).fit_predict(FIRST[None], labels=STROKES[None]) == WANTED).mean() > 0.93


@pytest.mark.parametrize("way", ["napari", "qupath", "qgis", "transparent"])
def test_label_files_are_read_as_their_programs_save_them(way, folders):
    images, labels, out = folders
    save_as(way, labels / "a")
    jobs.ingest(images, out, images=True)
    ((image, marks),) = Labels.of_files(labels).on(stored := as_images(out)).items()
    assert stored.name(image).endswith("a.png")
    np.testing.assert_array_equal(marks, Labels.of_maps([STROKES]).on(as_images([FIRST]))[0])


def test_the_command_writes_the_users_labels(folders):
    images, labels, out = folders
    Image.fromarray(np.choose((STROKES + 1) // 5, [255, 0, 200]).astype(np.uint8)).save(labels / "a.png")
    summary = jobs.segment(images, out, labels=labels, unlabelled=255)
    assert summary["labels"] == [0, 200]
    assert summary["shares"] == pytest.approx([TRUTH.mean(), 1 - TRUTH.mean()], abs=0.05)
    jobs.export("maps", out, out / "maps")
    assert (tifffile.imread(out / "maps/a_1.tif") == np.where(TRUTH, 0, 200)).mean() > 0.93


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("b.png", STROKES + 1, "no image has the name of"),
        ("a.png", STROKES[:, :120] + 1, "is 96x120, but .*a.png is 96x128"),
        ("a.png", STROKES == 4, "from 2 to 256 different labels, not 1"),
        ("a.jpg", STROKES + 1, "JPEG alters the values"),
        ("a.png", np.dstack([STROKES + 1, 0 * STROKES, 0 * STROKES]), "it holds colours"),
    ],
)
def test_bad_label_files_are_refused_by_name(name, values, cause, folders):
    images, labels, out = folders
    Image.fromarray(values.astype(np.uint8)).save(labels / name)
    with pytest.raises(InputError, match=cause):
        jobs.segment(images, out, labels=labels)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"y": [STROKES]}, "pass them as `labels`"),
        ({"y": STROKES[None]}, "pass them as `labels`"),
        ({"labels": STROKES}, "give `labels` one for each image"),
        ({"labels": [STROKES, None]}, "2 maps for 1 images"),
        ({"labels": [STROKES / 2]}, "labels are whole numbers"),
    ],
)
def test_bad_label_maps_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Segmenter().fit([FIRST], **given)


@pytest.mark.parametrize("side", [64, 1024])
def test_each_image_alone_has_all_its_segments_or_a_note(side, monkeypatch, caplog):
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", side)
    dim = as_bytes(20 + 15 * TRUTH + 2 * grain(TRUTH.shape, 1))
    maps = Segmenter(2, per_image=True, random_state=0).fit_predict([FIRST, dim, np.full_like(dim, 9)])
    assert min(accuracy(each, TRUTH) for each in maps[:2]) > 0.93
    assert not maps[2].any()
    assert "so that a segment is empty: 1" in caplog.text


def test_each_image_can_be_taught_by_its_own_labels(folders):
    images, labels, out = folders
    save_as("napari", labels / "a")
    with pytest.raises(InputError, match=r"a_1\.png has no labels"):
        jobs.segment(images, out, labels=labels, per_image=True)
    Image.fromarray(np.choose((STROKES + 1) // 5, [0, 9, 5]).astype(np.uint8)).save(labels / "a_1.png")
    assert jobs.segment(images, out, labels=labels, per_image=True, overwrite=True)["labels"] == [4, 5, 9]
    jobs.export("maps", out, out / "maps")
    for name, wanted in {"a": WANTED, "a_1": np.where(TRUTH, 9, 5)}.items():
        assert (tifffile.imread(out / f"maps/{name}.tif") == wanted).mean() > 0.93
    with pytest.raises(InputError, match="nothing to say of other images"):
        jobs.apply(out / "segments.zarr", images, out / "again.zarr")


def test_a_segment_that_is_empty_is_noted(caplog):
    model = Segmenter(2, random_state=0).fit([FIRST])
    assert not caplog.text
    model.predict([FIRST[:, :40]])
    assert "segments that are empty in these images" in caplog.text
