"""Novelty decides: its threshold, the places that it knows, and its mask."""

import pickle

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image

import distfrag
from distfrag import InputError, NoveltyDetector, jobs
from distfrag._answers.novelty.centers import NormalVectors
from distfrag._answers.novelty.method import NoveltyMethod
from distfrag._answers.novelty.threshold import n_far_out, threshold_of
from distfrag._data.images import tiling
from distfrag._data.images.images import as_images
from tests.words.pictures import as_bytes, grain, surface, two_workers


def part(seed, hole=(20, 16)):
    """A plate with a dark hole, which normal plates have on the left."""
    image = 150 + 12 * grain((40, 64), 1, seed)
    if hole is not None:
        image[np.hypot(*(np.indices(image.shape) - np.reshape(hole, (2, 1, 1)))) < 8] -= 90
    return as_bytes(image)


@pytest.fixture(scope="module", params=["words", "pixels"])
def detector(request):
    size = {"words": None, "pixels": 2}[request.param]
    return NoveltyDetector(request.param, 0.1, size=size, random_state=0).fit(list(map(part, range(60))))


@pytest.mark.parametrize(
    ("count", "rate", "passed"), [(19, 0.05, 0), (39, 0.05, 1), (100, 0.1, 9), (9, 0.1, 0)]
)
def test_the_threshold_is_the_lowest_score_that_keeps_the_rate(count, rate, passed, caplog):
    scores = np.arange(count, dtype=float)
    assert (scores > threshold_of(scores, rate)).sum() == passed
    assert (passed + 1) / (count + 1) <= rate < (passed + 2) / (count + 1)
    assert not caplog.text


def test_new_normal_images_are_suspect_at_about_the_rate_that_was_asked(detector):
    new = list(map(part, range(100, 250)))
    verdicts, scores = detector.predict(new), detector.score_samples(new)
    assert 0.02 <= (verdicts == -1).mean() <= 0.2
    np.testing.assert_array_equal(verdicts == -1, scores < detector.offset_)
    assert (detector.threshold_, len(detector.normal_scores_)) == (-detector.offset_, 60)


def test_a_pickled_detector_scores_alike_on_workers(detector):
    new = [part(70), part(71, None)]
    expected = detector.score_samples(new)
    with two_workers():
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(detector)).score_samples(new), expected)


def test_a_few_small_images_are_not_learned_by_heart():
    model = NoveltyDetector(random_state=0).fit([surface(seed, (56, 56)) for seed in range(5)])
    assert (model.predict([surface(seed, (56, 56)) for seed in range(10, 30)]) == -1).mean() < 0.4


def test_a_hole_that_is_missing_or_in_the_wrong_place_is_suspect(detector):
    assert detector.predict([part(70, None), part(71, (20, 46))]).tolist() == [-1, -1]


def test_an_encoder_keeps_what_the_words_see_in_a_large_image(monkeypatch):
    """The image has several tiles, and the encoder sees less of their halos than the words do."""
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 192)
    model = NoveltyDetector("pixels", 0.5, size=2, random_state=0)
    model.fit([surface(seed, (80, 400)) for seed in range(2)])
    (heat,) = model.maps([surface(9, (80, 400), flaw=(40, 300))])
    assert np.abs(np.subtract(np.unravel_index(heat.argmax(), heat.shape), (40, 300))).max() <= 10
    assert heat.max() > model.threshold_


def test_a_fold_does_not_vouch_for_its_own_vectors():
    usual, odd = np.zeros((1, 4), np.float32), np.ones((1, 4), np.float32)
    assert NormalVectors(None, (np.vstack([usual, odd]), usual, usual), np.ones(4)).distances(
        np.vstack([usual, odd])
    ).tolist() == [0, 4]


@pytest.mark.parametrize("n_folds", [2, 3, 8])
def test_a_new_vector_is_as_far_as_a_held_out_one_on_average(n_folds):
    rng = np.random.default_rng(0)
    normal = NormalVectors.learn(None, rng.normal(size=(n_folds, 1, 40, 4)).astype(np.float32), 1, seed=0)
    new = rng.normal(size=(50, 4)).astype(np.float32)
    held_out = [normal.without(fold).distances(new) for fold in range(n_folds)]
    np.testing.assert_allclose(normal.distances(new), np.mean(held_out, axis=0))


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (60, 0.1), (200, 0.05), (1000, 0.01)])
def test_setting_scores_apart_never_doubles_the_rate_of_sound_images(count, rate):
    """Their tail is so long that a tenth lie far out. The share above a score is known exactly."""
    shares = np.sort(np.random.default_rng(0).random((500, count)))[:, ::-1]
    kept = [each[: count - n_far_out(1 / each, rate, are_normal=True)] for each in shares]
    assert np.mean([1 / threshold_of(1 / each, rate) for each in kept]) < 1.9 * rate


def test_flawed_images_among_the_normal_ones_are_named_and_do_not_set_the_threshold(caplog):
    images = [surface(seed, flaw=(30, 40) if seed in (3, 12, 21, 30) else None) for seed in range(40)]
    model = NoveltyDetector(false_alarms=0.1, random_state=0).fit(images)
    assert (
        "do not count for the threshold: 4, first of all image 3, image 21, image 30, image 12;"
        in caplog.text
    )
    assert "if they are sound, expect 17% of false alarms" in caplog.text
    assert model.predict([surface(seed, flaw=(30, 40)) for seed in range(50, 56)]).tolist() == [-1] * 6


def test_too_few_images_are_said_to_be_so(caplog):
    model = NoveltyDetector(random_state=0).fit(list(map(surface, range(4))))
    assert "4 normal images are too few for 5% of false alarms, which takes 19" in caplog.text
    assert model.threshold_ == model.normal_scores_.max()
    assert model.fit([surface(0)]).threshold_ is None
    with pytest.raises(InputError, match="no threshold"):
        model.predict([surface(1)])


def test_gross_flaws_do_not_set_the_threshold_of_their_own_collection(tmp_path):
    images = [surface(seed, flaw=(30, 40) if seed in (2, 7) else None) for seed in range(12)]
    np.save(tmp_path / "images.npy", images)
    jobs.novelty(tmp_path / "images.npy", tmp_path / "out")
    assert np.flatnonzero(zarr.open(tmp_path / "out/novelty.zarr")["suspect"][:]).tolist() == [2, 7]


def test_the_command_leaves_a_masked_stamp_out_and_apply_keeps_its_scale(tmp_path):
    mask = np.zeros((64, 80), np.uint8)
    mask[:16, :30] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    stamped = np.where(mask, 255 * (grain((64, 80), 1) > 0), surface(40)).astype(np.uint8)
    new = [surface(40), stamped, surface(41, flaw=(40, 50))]
    for name, images in {"normal": map(surface, range(20)), "new": new}.items():
        (tmp_path / name).mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / f"{name}/{number}.png")
    first = jobs.novelty(
        tmp_path / "new", tmp_path / "out", normal=tmp_path / "normal", mask=tmp_path / "mask.png"
    )
    again = jobs.apply(tmp_path / "out/novelty.zarr", tmp_path / "new/1.png", tmp_path / "again.zarr")
    assert first["map_ranges"] == again["map_ranges"]
    assert first["map_ranges"]["heat"][0] < first["threshold"] < first["map_ranges"]["heat"][1]
    store = zarr.open(tmp_path / "out/novelty.zarr")
    assert store["score"][0] == store["score"][1]
    assert (store["suspect"][:].tolist(), first["n_suspect"]) == ([False, False, True], 1)
    jobs.export("scores", tmp_path / "out", tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv")["suspect"].tolist() == [True, False, False]
    model = distfrag.load(tmp_path / "out/novelty.zarr")
    np.testing.assert_array_equal(np.isnan(model.maps([stamped])[0]), mask > 0)
    with pytest.raises(InputError, match="the mask is 64x80, but image 0 is 64x70"):
        model.maps([stamped[:, :70]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"false_alarms": 5}, "a share below 1, such as 0.05"),
        ({"false_alarms": 0}, "above 0"),
        ({"mask": np.ones((64, 80))}, "leaves out every pixel"),
        ({"mask": np.zeros((64, 80, 3))}, r"one image \(y, x\)"),
        ({"size": 224}, "does not apply to `encoder='words'`"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        NoveltyDetector(**options).fit([surface(0)])


@pytest.mark.parametrize("side", [16, 32])
def test_small_images_are_planned_without_halos_that_they_do_not_have(side):
    images = as_images(np.zeros((5000, side, side), np.uint8))
    with distfrag.resources(memory="1GB", threads=1):
        NoveltyMethod(0).plan_fit(images)
