import itertools
import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import distfrag
from distfrag import InputError, MotifFinder
from distfrag._answers.motifs.learning import rounds
from tests.motifs.making import discs, finished, paste, places_in, stamped, texture, things_of


def test_pasted_things_are_learned_whole(model):
    things, support = discs()
    assert sorted(things_of(model)) == [0, 1]
    for motif, which in zip(model.motifs_, things_of(model), strict=True):
        assert (motif.support != support).sum() <= 8
        assert np.abs(motif.content - things[which].clip(0, 255))[support].mean() < 1
        assert motif.count == 16
    assert model.motifs_[0].saving >= model.motifs_[1].saving > 0
    assert (model.picture(0)[..., 3] == 255 * model.motifs_[0].support).all()
    assert not model.rules_


def test_a_grain_that_recurs_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    images, stamp = rng.integers(256, size=(24, 64, 64), dtype=np.uint8), rng.integers(256, size=(20, 20))
    for image, (top, left) in zip(images, rng.integers(44, size=(24, 2)), strict=True):
        image[top : top + 20, left : left + 20] = stamp
    (motif,) = MotifFinder(32).fit(images).motifs_
    assert motif.count == 24
    assert abs(motif.support.sum() - 400) <= 20


def test_they_are_found_in_new_images(model):
    images, truth, places = stamped(8, seed=1)
    frame = model.occurrences(images)
    assert places_in(frame, model) == sorted(places)
    assert frame.error.between(2, 8).all()  # The noise has a variance of 4.
    assert (np.append(things_of(model), -1)[model.predict(images)] == truth).mean() > 0.995


def test_things_cut_by_the_border_or_by_each_other_are_found(model):
    rng = np.random.default_rng(2)
    image, places = texture(rng, (70, 90)), [(0, 0, -6, 10), (0, 1, 40, 74), (0, 0, 36, 20), (0, 1, 38, 34)]
    truth = np.full(image.shape, -1)
    for _, *place in places:
        paste(image, *place, truth)
    images = [finished(image, rng)]
    frame = model.occurrences(images)
    assert places_in(frame, model) == sorted(places)
    assert (frame.visible < 0.9).sum() == 3
    assert (np.append(things_of(model), -1)[model.predict(images)[0]] == truth).mean() > 0.99


def test_a_thing_on_a_seam_is_found_once(model):
    rng = np.random.default_rng(3)
    images = [texture(rng, (1100, 1060)), texture(rng, (30, 41)), texture(rng, (1, 5))]
    places = [(0, 0, 1013, 1013), (0, 1, 1003, 40), (0, 0, 1023, 80), (0, 1, 500, 1012), (1, 0, 4, 9)]
    for image, *place in places:
        paste(images[image], *place)
    images = [finished(each, rng) for each in images]
    assert places_in(model.occurrences(images), model) == sorted(places)
    labels = model.predict(images)
    assert [each.shape for each in labels] == [each.shape for each in images]
    assert ((labels[0][1013:1035, 1013:1035] >= 0) != discs()[1]).sum() <= 8


def test_nodata_has_no_label_and_hides_nothing_else(model):
    images, _, places = stamped(4, seed=4)
    masked = np.ma.masked_array(images)
    masked[:, 30:33] = np.ma.masked
    assert places_in(model.occurrences(masked), model) == sorted(places)
    assert (model.predict(masked)[:, 30:33] == -1).all()


@pytest.mark.parametrize("convert", [lambda x: x.astype(np.uint16) * 257, lambda x: x / np.float32(255) - 3])
def test_type_and_scale_do_not_matter(model, convert):
    images = stamped()[0]
    other = MotifFinder(max_size=32).fit(convert(images))
    assert other.motifs_[0].content.dtype == convert(images).dtype
    assert (other.predict(convert(images)) == model.predict(images)).mean() > 0.999


def test_colour():
    images, _, places = stamped(channels=(3,))
    model = MotifFinder(max_size=32).fit(images)
    assert places_in(model.occurrences(images), model) == sorted(places)
    decoded = model.encode(images).decode()
    assert decoded.shape == images.shape
    assert np.square(decoded - images.astype(float)).mean(axis=(1, 2, 3)).max() <= model.alpha_


@pytest.mark.parametrize("kind", ["noise", "texture", "flat", "ramp", "tiny"])
def test_nothing_is_invented(kind, caplog):
    rng = np.random.default_rng(0)
    images = {
        "noise": rng.random((8, 64, 64)),
        "texture": texture(rng, (512, 64), 2).reshape(8, 64, 64),
        "flat": np.full((8, 64, 64), 7, np.uint8),
        "ramp": np.arange(64.0) * np.ones((8, 64, 1)),
        "tiny": rng.random((3, 1, 2)),
    }[kind]
    model = MotifFinder().fit(images)
    assert model.motifs_ == model.rules_ == []
    assert "nothing recurs" in caplog.text
    assert (model.predict(images) == -1).all()
    assert model.occurrences(images).empty
    assert model.overlaps(images).empty
    assert np.square(model.encode(images).decode() - images).mean() <= model.alpha_


def test_lazy_images_give_the_same_lazily(model):
    images = stamped(4, seed=1)[0]
    lazy = da.from_array(images, chunks=(3, 50, 50))
    assert (model.predict(lazy).compute() == model.predict(images)).all()
    assert places_in(model.occurrences(lazy).compute(), model) == places_in(model.occurrences(images), model)
    assert (model.encode(lazy).decode().compute() == model.encode(images).decode()).all()
    assert model.encode(lazy).length == model.encode(images).length


def test_a_saved_or_pickled_model_is_the_same(model, tmp_path):
    images = stamped(4, seed=1)[0]
    model.save(tmp_path / "model.zarr")
    for other in (distfrag.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params()
        assert other.occurrences(images).equals(model.occurrences(images))
    with pytest.raises(InputError, match="no images"):
        distfrag.jobs.export("occurrences", tmp_path / "model.zarr", tmp_path / "table.csv")


def test_max_motifs_keeps_the_best(model):
    (kept,) = clone(model).set_params(max_motifs=1).fit(stamped()[0]).motifs_
    assert (kept.content == model.motifs_[0].content).all()


@pytest.mark.parametrize(
    "bad",
    [
        {"max_size": 4},
        {"max_size": 257},
        {"max_size": 8.5},
        {"max_motifs": -1},
        {"sample": "all"},
        {"alpha": -1},
    ],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=f"`{next(iter(bad))}`"):
        MotifFinder(**bad).fit(np.zeros((1, 9, 9)))


def test_values_too_large_to_square_are_refused():
    with pytest.raises(InputError, match="scale them down"):
        MotifFinder().fit(stamped(2)[0] * 2.0**600)


def test_small_images_are_searched_together_as_each_alone(model):
    images = stamped(6, seed=2)[0]
    assert (model.predict(images) == np.concatenate([model.predict(each[None]) for each in images])).all()


def test_the_best_round_stands(model, monkeypatch):
    decide, calls = rounds.decide, itertools.count()
    monkeypatch.setattr(rounds, "decide", lambda *given: decide(*given)[: None if next(calls) < 3 else 0])
    assert [motif.count for motif in clone(model).fit(stamped()[0]).motifs_] == [16, 16]


def test_unlike_images_are_refused(model):
    images = stamped(2)[0]
    with pytest.raises(NotFittedError):
        MotifFinder().predict(images)
    with pytest.raises(InputError, match="channel"):
        model.predict(np.stack([images] * 3, axis=3))
    with pytest.raises(InputError, match="that scale"):
        model.predict(images / 255)
    assert (model.predict(images.astype(float)) == model.predict(images)).all()
