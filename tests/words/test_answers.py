"""The estimators find what is there."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks.scenes import accuracy, mosaics
from distfrag import InputError, NoveltyDetector, Segmenter, VisualWords, resources
from distfrag._runtime.memory import process_bytes
from tests import workloads
from tests.words.pictures import as_bytes, grain, halves, surface


def test_features_tell_grains_apart_in_a_pipeline():
    classes = np.arange(60) % 2
    images = np.array(
        [grain((20, 20), [(0.5, 1), (1, 0.5)][kind], seed) for seed, kind in enumerate(classes)]
    )
    pipeline = make_pipeline(VisualWords(12, 3, 1, sample=2000, random_state=0), RidgeClassifier(0.01))
    assert pipeline.fit(images[:20], classes[:20]).score(images[20:], classes[20:]) == 1
    assert pipeline[0].get_feature_names_out()[-1] == "row0_column0_word11"


def test_a_cell_of_the_grid_has_the_features_of_its_own_pixels():
    image = halves((43, 63))[0]
    model = VisualWords(8, 4, 2, sample=1000, random_state=0).fit([image])
    top_right = model.transform([image]).reshape(2, 2, 8)[0, 1]
    np.testing.assert_array_equal(top_right, model.set_params(grid=1).transform([image[:23, 30:]])[0])


@pytest.mark.parametrize("channels", [3, 9])
def test_regions_that_differ_in_texture_or_in_colour_are_all_found(channels):
    image, truth = halves((128, 128))
    tint = np.zeros((128, 1, channels))
    tint[64:, :, -2:] = 40, -40
    images, model = [as_bytes(image[..., None] + tint)], Segmenter(4, 21, random_state=0)
    assert accuracy(model.fit_predict(images)[0], truth + 2 * (np.arange(128) >= 64)[:, None]) > 0.95
    model.set_params(n_segments=2, texture_only=True)
    assert accuracy(model.fit_predict(images)[0], truth) > 0.95


def test_a_periodic_pattern_is_one_segment_wherever_it_starts():
    rows, columns = np.indices((96, 96))
    truth, images = (columns > 48).astype(int), []
    for seed, (down, across) in enumerate(np.ndindex(2, 2)):
        board = ((rows + down) // 4 + (columns + across) // 4) % 2 * 2 - 1.0
        images.append(as_bytes(128 + 30 * np.choose(truth, [board, grain((96, 96), 1, seed)])))
    labels = Segmenter(3, 17, random_state=0).fit_predict(np.array(images))
    assert len(np.unique(labels[:, 12:-12, 12:36])) == 1


def test_a_photograph_is_cut_at_its_outlines():
    photo = load_sample_image("china.jpg")[::2, ::2]
    (labels,) = Segmenter(4, 17, random_state=0).fit_predict([photo])
    sky, tower = [labels[:30, :50], labels[30:60, 200:250]], labels[50:, 75:120]
    assert not np.isin(tower, sky).any()


def test_textures_keep_their_labels_in_images_of_unequal_brightness():
    images, truth = map(np.array, zip(*(halves(seed=seed) for seed in range(4)), strict=True))
    images = as_bytes(images + np.array([-40, -40, 40, 40])[:, None, None])
    assert accuracy(Segmenter(2, random_state=0).fit_predict(images), truth) > 0.95


def test_a_collection_is_its_own_norm():
    images = [surface(seed) for seed in range(20)]
    images[3] = surface(3, flaw=(20, 60))
    images[8] = as_bytes(
        128 + 25 * grain((64, 80), (1, 2.5))
    )  # Smoother all over: each window is a usual one.
    model = NoveltyDetector(random_state=0).fit(images)
    scores, heat = model.score_samples(images), model.maps(images)
    assert sorted(np.argsort(scores)[:2]) == [3, 8]
    assert scores.tolist() == [-each.max() for each in heat]
    assert np.abs(np.subtract(np.unravel_index(heat[3].argmax(), (64, 80)), (20, 60))).max() <= 8


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (VisualWords(1), "`n_words` must be a whole number of at least 2"),
        (VisualWords(size=40), "lower `size`"),
        (VisualWords(sample=10), "`sample` must be a whole number of at least 256"),
        (VisualWords(16000), "need as many windows"),
        (Segmenter(1000), "at most 256 segments"),
        (Segmenter(2, 4), "`window` must be a whole number of at least 9"),
        (Segmenter(2, words="words.zarr"), "must be a VisualWords"),
    ],
)
def test_bad_settings_are_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        model.fit([halves()[0]])


def test_mosaics():
    images, truth = mosaics()
    assert accuracy(Segmenter(3, random_state=0).fit_predict(images), truth) > 0.98


@pytest.mark.slow
def test_magnetic_tiles():
    train, good, defective = (
        [
            np.asarray(Image.open(file).convert("L"))
            for file in sorted(workloads.shared(f"data/defects/{part}").iterdir())
        ]
        for part in ("train", "good", "defective")
    )
    scores = NoveltyDetector(random_state=0).fit(train).score_samples(good + defective)
    assert roc_auc_score(np.arange(len(scores)) < len(good), scores) > 0.77


def test_a_narrow_window_needs_no_more_memory_than_a_wide_one():
    images = np.random.default_rng(0).integers(256, size=(4, 384, 384), dtype=np.uint8)
    with resources(memory=process_bytes() + 420_000_000, threads=1):
        tracemalloc.start()
        Segmenter(3, window=9, random_state=0).fit(images)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 300e6
