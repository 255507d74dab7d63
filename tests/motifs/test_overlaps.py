import io

import numpy as np
from PIL import Image

from distfrag import MotifFinder
from distfrag._answers.motifs import landmarks, overlaps
from tests.motifs.making import finished, stamped, texture


def overlaps_of(images):
    return MotifFinder(max_motifs=0).fit(images).overlaps(images)


def as_jpeg(image, quality):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def test_crops_are_matched_at_their_offsets():
    rng = np.random.default_rng(5)
    scene, corners = texture(rng, (130, 130)), [(0, 0), (25, 10), (12, 40), (45, 48)]
    crops = [scene[top : top + 80, left : left + 80] for top, left in corners] + [texture(rng, (80, 80))]
    images = finished(np.array(crops), rng)
    frame = overlaps_of(images)
    assert len(frame) >= 5
    for row in frame.itertuples():
        offset = np.subtract(corners[row.other_image], corners[row.image])
        assert [row.top, row.left, row.height, row.width] == [*offset, *(80 - abs(offset))]
        assert 6 < row.error < 10


def test_crops_that_share_no_landmark_are_matched_through_a_third():
    rng = np.random.default_rng(0)
    scene, lefts = texture(rng, (100, 330)), [0, 130, 0, 250]
    scene[:, 110:220] = texture(rng, (100, 110), 30)
    crops = [scene[:, :200], scene[:, 130:], scene, scene[:, 250:]]
    frame = overlaps_of([finished(crop, rng) for crop in crops])
    found = frame[["image", "other_image", "top", "left"]].to_numpy().tolist()
    assert found == [[a, b, 0, lefts[b] - lefts[a]] for a, b in [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]]
    assert (frame.votes == 0).tolist() == [True, False, False, False, False]


def test_a_third_image_does_not_vouch_for_the_pixels():
    rng = np.random.default_rng(0)
    scene = texture(rng, (100, 300))
    first, second = (np.hstack([scene[:, :200], texture(rng, (100, 100))]) for _ in range(2))
    found = overlaps_of([finished(each, rng) for each in (first, second, scene[:, :150])])
    assert found[["image", "other_image"]].to_numpy().tolist() == [[0, 2], [1, 2]]


def test_sharing_a_thing_is_not_an_overlap(model):
    assert model.overlaps(stamped()[0]).empty


def test_crops_that_were_saved_as_jpeg_are_found():
    rng = np.random.default_rng(0)
    scenes = [finished(texture(rng, (150, 200, 3), 3), rng) for _ in range(6)]
    corners = rng.integers(50, size=(6, 2)).tolist()
    crops = [
        as_jpeg(scene[y : y + 90, x : x + 130], 70) for scene, (y, x) in zip(scenes, corners, strict=True)
    ]
    found = overlaps_of(scenes + crops)[["image", "other_image", "top", "left"]]
    assert found.to_numpy().tolist() == [[i, 6 + i, *corner] for i, corner in enumerate(corners)]


def test_screens_that_show_one_sprite_do_not_overlap():
    rng = np.random.default_rng(0)
    screens, sprite = np.full((8, 100, 140), 240, np.uint8), finished(texture(rng, (24, 24)), rng)
    for screen in screens:
        for top, left in rng.integers(12, size=(2, 2)) + np.array([(0, 0), (62, 102)]):
            screen[top : top + 24, left : left + 24] = sprite
    assert overlaps_of(screens).empty


def test_pictures_that_only_look_alike_do_not_overlap():
    rng = np.random.default_rng(0)
    common = texture(rng, (128, 128), 2)
    assert overlaps_of(
        finished([common + 0.15 * (texture(rng, common.shape, 2) - 128) for _ in range(4)], rng)
    ).empty


def test_a_whole_list_of_many_copies_is_not_called_short(caplog):
    assert len(overlaps_of(np.repeat(stamped(1)[0][:, :40, :40], 50, axis=0))) == 50 * 49 // 2
    assert not caplog.text


def test_every_limit_is_stated(monkeypatch, caplog):
    copies = np.repeat(stamped(1)[0], 12, axis=0)
    assert len(overlaps_of(copies)) == 66
    assert not caplog.text
    for module, limits, words in [
        (overlaps, {"_MOST_PAIRS": 20, "_PAIRS_PER_IMAGE": 0}, "of 66 likely pairs, only the likeliest 20"),
        (overlaps, {"_VOTES_PER_LANDMARK": 2}, "12 images overlap too many others"),
        (landmarks, {"_MOST_LANDMARKS": 384}, "with 0.5 of the landmarks"),
    ]:
        with monkeypatch.context() as patch:
            for name, value in limits.items():
                patch.setattr(module, name, value)
            found = overlaps_of(copies)
        assert words in caplog.text
        assert {*found.image, *found.other_image} == set(range(12))
