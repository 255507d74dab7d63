"""What the three estimators of whole images all promise."""

import functools
import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import distfrag
from distfrag import InputError, NoveltyDetector, Segmenter, VisualWords
from distfrag._data.images import tiling
from tests.words.pictures import halves, two_workers

IMAGES = np.array([halves((64, 72), seed)[0] for seed in range(2)])
UNFITTED = {
    "words": VisualWords(10, 4, sample=1000, random_state=0),
    "segments": Segmenter(2, 17, random_state=0),
    "novelty": NoveltyDetector(random_state=0),
}
METHODS = {"words": ("predict", "transform"), "segments": ("predict",), "novelty": ("maps", "score_samples")}

pytestmark = pytest.mark.parametrize("kind", UNFITTED)


@functools.cache
def fitted(kind):
    return clone(UNFITTED[kind]).fit(IMAGES)


def answers(kind, images, model=None):
    """Return the maps, and then the rows if the estimator has any."""
    return [getattr(model or fitted(kind), name)(images) for name in METHODS[kind]]


def test_tiles_leave_no_seam(kind, monkeypatch):
    image = np.ma.masked_array(halves((333, 301), 5)[0])
    image[50:70, 100:140] = np.ma.masked
    whole = answers(kind, [image])
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 64)
    with distfrag.resources(threads=3):
        np.testing.assert_equal(answers(kind, [image]), whole)


def test_an_images_answer_does_not_depend_on_its_company(kind):
    alone, mixed = answers(kind, IMAGES[1:]), answers(kind, [IMAGES[0, :41, :53], IMAGES[1], IMAGES[0]])
    np.testing.assert_equal([each[1] for each in mixed], [each[0] for each in alone])
    assert mixed[0][0].shape == (41, 53)


def test_lazy_images_on_workers_give_the_same_model_and_lazy_answers(kind):
    lazy = da.from_array(IMAGES, (1, 30, 50))
    with two_workers():
        found = [each.compute() for each in answers(kind, lazy, clone(UNFITTED[kind]).fit(lazy))]
    np.testing.assert_equal(found, answers(kind, IMAGES))


def test_a_16_bit_copy_gives_the_same_answers(kind, caplog):
    deep, expected = IMAGES.astype(np.uint16) * 257, answers(kind, IMAGES)
    np.testing.assert_equal(answers(kind, deep, clone(UNFITTED[kind]).fit(deep)), expected)
    np.testing.assert_equal(answers(kind, IMAGES / 255), expected)
    assert "multiplied by 255" in caplog.text


def test_nodata_is_marked_and_its_values_count_for_nothing(kind):
    mask = np.zeros(IMAGES.shape, bool)
    mask[0, 10:30, 20:45] = mask[1] = True
    first, second = (
        answers(kind, np.ma.masked_array(np.where(mask, fill, IMAGES), mask)) for fill in (0, 255)
    )
    np.testing.assert_equal(first, second)
    missing = np.isnan(first[0]) | (first[0] == -1)
    assert missing[mask].all()
    assert not missing[0, 34:].any()


def test_saving_and_pickling_keep_the_model(kind, tmp_path):
    fitted(kind).save(tmp_path / "model.zarr")
    for model in (distfrag.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(fitted(kind)))):
        assert model.get_params() == UNFITTED[kind].get_params()
        np.testing.assert_equal(answers(kind, IMAGES, model), answers(kind, IMAGES))


def test_settings_changed_after_fitting_do_not_break_the_model(kind):
    model = pickle.loads(pickle.dumps(fitted(kind)))
    model.set_params(
        **{name: 99 for name in ("n_words", "size", "n_segments", "window") if hasattr(model, name)}
    )
    np.testing.assert_equal(answers(kind, IMAGES, model), answers(kind, IMAGES))


def test_bad_images_are_refused_with_their_cause(kind):
    with pytest.raises(NotFittedError):
        answers(kind, IMAGES, UNFITTED[kind])
    for images, cause in [
        (np.full_like(IMAGES, 7), "not constant"),
        (np.ma.masked_array(IMAGES, True), "nodata"),
        ([IMAGES[0], IMAGES[1, :3]], "image 1 is 3x72, smaller than a window"),
        (IMAGES[0], "put a single image in a list"),
        (np.where(IMAGES > 100, np.nan, 0), "contains NaN"),
    ]:
        with pytest.raises(InputError, match=cause):
            clone(UNFITTED[kind]).fit(images)
    for images, cause in [
        (IMAGES[..., None].repeat(3, axis=3), "fitted on images of 1 channel"),
        (IMAGES[:, :3], "smaller than a window"),
        (IMAGES * 1e6, "bring them to the model's type and scale"),
    ]:
        with pytest.raises(InputError, match=cause):
            answers(kind, images)
