"""The commands on whole images give what the estimators give, and keep the promises of every job."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image

import distfrag
from distfrag import InputError, StoreError, jobs
from distfrag._answers.novelty.method import NoveltyMethod
from distfrag._answers.segments.method import SegmentsMethod
from distfrag._data.images import results
from distfrag._encoders.words.method import WordsMethod
from tests.jobs.harness import assert_same_store, distfrag_here
from tests.words.pictures import halves, surface, two_workers

FLAW = (30, 50)
PHOTOS = [surface(0), surface(1, (72, 64)), surface(2, flaw=FLAW), surface(3)]
NAMES = ["0.png", "1.png", "2.png", "3.png"]
SCENE = halves()[0]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with contextlib.chdir(folder):
        for name, images in {"photos": PHOTOS, "a": [surface(7), surface(8)], "b": [surface(9)]}.items():
            Path(name).mkdir()
            for number, image in enumerate(images):
                Image.fromarray(image).save(f"{name}/{number}.png")
        Image.fromarray(SCENE).save("scene.png")
        distfrag_here("words", "photos", "-o", "words", "-k", "12", "--size", "4", "--sample", "2000")
        distfrag_here("segment", "scene.png", "-o", "segments", "-k", "2")
        distfrag_here("novelty", "photos", "-o", "novelty", "--normal", "a", "--normal", "b")
    return folder


@pytest.fixture(autouse=True)
def in_the_folder(made, monkeypatch):
    monkeypatch.chdir(made)


def exported(store, folder):
    jobs.export("maps", store, folder)
    return [tifffile.imread(file) for file in sorted(Path(folder).glob("*.tif*"))]


def test_words_stores_the_estimators_vocabulary_and_maps(tmp_path):
    model = distfrag.VisualWords(12, 4, sample=2000, random_state=0).fit(PHOTOS)
    np.testing.assert_array_equal(distfrag.load("words/words.zarr").words_, model.words_)
    np.testing.assert_equal(exported("words", tmp_path / "maps"), model.predict(PHOTOS))


def test_features_are_the_same_in_every_format_and_keyed_by_file(tmp_path):
    expected = distfrag.load("words/words.zarr").set_params(grid=2).transform(PHOTOS)
    for name in ("f.parquet", "f.NPY", "f.zarr"):
        assert jobs.features("photos", tmp_path / name, words="words", grid=2)["n_features"] == 48
    jobs.apply(tmp_path / "f.zarr", "photos", tmp_path / "again.npy")
    table, keys = pd.read_parquet(tmp_path / "f.parquet"), pd.read_csv(tmp_path / "f.NPY.csv")
    for found in (
        np.stack(table["features"]),
        np.load(tmp_path / "f.NPY"),
        zarr.open(tmp_path / "f.zarr")["features"][:],
        np.load(tmp_path / "again.npy"),
    ):
        np.testing.assert_array_equal(found, expected)
    assert [Path(file).name for file in table["file"]] == NAMES
    assert keys["file"].tolist() == table["file"].tolist()
    assert not list(tmp_path.glob(".*"))


def test_segment_stores_the_estimators_labels_and_apply_repeats_them(tmp_path):
    expected = distfrag.Segmenter(2, random_state=0).fit_predict([SCENE])
    summary = jobs.apply("segments/segments.zarr", "scene.png", tmp_path / "again.zarr")
    np.testing.assert_equal(exported("segments", tmp_path / "first"), expected)
    np.testing.assert_equal(exported(tmp_path / "again.zarr", tmp_path / "second"), expected)
    assert summary["shares"] == (np.bincount(expected[0].ravel()) / SCENE.size).tolist()


def test_segment_counts_the_words_that_it_is_given(tmp_path):
    jobs.segment("segments/images.zarr", tmp_path, 2, words="words")
    expected = distfrag.Segmenter(2, words=distfrag.load("words/words.zarr"), random_state=0).fit_predict(
        [SCENE]
    )
    np.testing.assert_equal(distfrag.load(tmp_path / "segments.zarr").predict([SCENE]), expected)
    with pytest.raises(StoreError, match="other work"):
        jobs.segment("segments/images.zarr", tmp_path, 2)


def test_novelty_ranks_the_flawed_image_first_and_says_where(tmp_path):
    model = distfrag.NoveltyDetector(random_state=0).fit([surface(7), surface(8), surface(9)])
    jobs.export("scores", "novelty", tmp_path / "scores.csv")
    table = pd.read_csv(tmp_path / "scores.csv")
    assert list(table) == ["file", "page", "score", "suspect"]
    assert Path(table["file"][0]).name == "2.png"
    assert table["score"].tolist() == pytest.approx(sorted(-model.score_samples(PHOTOS), reverse=True), 1e-12)
    assert np.abs(zarr.open("novelty/novelty.zarr")["peak"][2] - FLAW).max() <= 8
    np.testing.assert_equal(exported("novelty", tmp_path / "maps"), model.maps(PHOTOS))


def interrupt(*_):
    raise KeyboardInterrupt


JOBS = {
    "words": lambda out: jobs.words("photos", out, n_words=12, size=4, sample=2000),
    "segments": lambda out: jobs.segment("scene.png", out, 2),
    "novelty": lambda out: jobs.novelty("photos", out, normal=["a", "b"]),
}


@pytest.mark.parametrize("kind", JOBS)
def test_a_job_stopped_on_threads_keeps_its_model_and_ends_on_workers_with_the_same_bits(
    kind, tmp_path, monkeypatch
):
    with monkeypatch.context() as patched:
        patched.setattr(results.MapArray, "write_block", interrupt)
        with pytest.raises(KeyboardInterrupt):
            JOBS[kind](tmp_path)
    for method in (WordsMethod, SegmentsMethod, NoveltyMethod):
        monkeypatch.setattr(method, "fit", interrupt)
    with two_workers():
        JOBS[kind](tmp_path)
    assert_same_store(tmp_path / f"{kind}.zarr", f"{kind}/{kind}.zarr")


def test_features_learns_words_if_it_is_given_none_and_not_again_when_resumed(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(results._Writer, "write_block", interrupt)
        with pytest.raises(KeyboardInterrupt):
            jobs.features("photos", tmp_path / "f.npy", n_words=5, size=3, grid=1)
    assert not (tmp_path / "f.npy").exists()
    expected = distfrag.VisualWords(5, 3, 1, random_state=0).fit_transform(PHOTOS)
    monkeypatch.setattr(WordsMethod, "fit", interrupt)
    jobs.features("photos", tmp_path / "f.npy", n_words=5, size=3, grid=1)
    np.testing.assert_array_equal(np.load(tmp_path / "f.npy"), expected)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda out: jobs.segment("photos", out, 2, window=65),
            r"0.png is 64x80, smaller than a window of 65x65",
        ),
        (lambda out: jobs.features("photos", out / "f.csv"), "end the output in .parquet, .npy or .zarr"),
        (lambda out: jobs.features("photos", out / "f.npy", words="words", size=5), "have `size=4`"),
        (lambda out: jobs.features("photos", out / "f.npy", words="segments"), "is not a distfrag store"),
        (lambda out: jobs.features("photos", out / "f.npy", words="words", channels="rgb"), "of 1 channel"),
        (lambda out: jobs.segment("photos", out, 2, words="words", log=True), "read without `log=True`"),
        (lambda out: jobs.export("scores", "segments/segments.zarr", out / "s.csv"), "not a novelty store"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(call, message, tmp_path):
    with pytest.raises(InputError, match=message):
        call(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_saved_model_has_no_scores_until_it_is_applied(tmp_path):
    distfrag.load("novelty/novelty.zarr").save(tmp_path / "model.zarr")
    with pytest.raises(InputError, match="make some with `distfrag apply`"):
        jobs.export("scores", tmp_path / "model.zarr", tmp_path / "scores.csv")
    summary = jobs.apply(tmp_path / "model.zarr", "photos", tmp_path / "new.zarr")
    assert summary["most_unusual"] == jobs.novelty("photos", "novelty", normal=["a", "b"])["most_unusual"]
