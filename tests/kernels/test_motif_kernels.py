"""The kernels of motifs against plain twins."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from distfrag._answers.motifs.kernels.anchors import LARGEST_VALUE, SAMPLES
from distfrag._answers.motifs.kernels.keys import KEY, KeyBank, Matches, match_keys
from distfrag._answers.motifs.kernels.members import SPOT, Atlas, align, cut, innovation
from distfrag._answers.motifs.kernels.pairs import has_things, pair_moments, shrunk_grey
from distfrag._answers.motifs.searching.anchors import as_picture, find_blots, find_extreme_anchors
from distfrag._answers.motifs.searching.searcher import Searcher
from distfrag._answers.motifs.shape import Shape
from distfrag._answers.motifs.units import Units

UNITS = Units(0.0, 1.0, 2.0, 6400.0, (1.0,))


def field(shape, seed=0, grain=1.5):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), grain)
    return (80 * values / values.std()).astype(np.float32)


def plain_blur(plane, gap):
    taps = np.kron([1, 4, 6, 4, 1], np.eye(gap)[0])[: 4 * gap + 1] / 16
    return ndimage.correlate(plane, np.outer(taps, taps), mode="nearest")


@pytest.mark.parametrize("scale", range(3))
def test_anchors_are_the_extrema_of_differences_of_blurs(scale):
    image, least = field((70, 96)), np.full((3, 2), np.inf)
    least[scale] = 2, 5
    anchors = find_extreme_anchors(as_picture(np.stack([-image, image])[:, None]), UNITS, least)
    anchors = anchors[anchors.image == 1]
    blurs = [np.pad(image.astype(float), [(0, 0), (16, 16)], "edge")]
    for gap in (1, 2, 4, 8):
        blurs.append(plain_blur(blurs[-1], gap))
    response = blurs[scale + 1] - blurs[scale + 2]
    is_peak = (response == ndimage.maximum_filter(response, 3)) & (response >= 5)
    is_pit = (response == ndimage.minimum_filter(response, 3)) & (response <= -2)
    y, x = np.nonzero((is_peak | is_pit)[1:-1, 16:-16])
    np.testing.assert_array_equal(anchors.pixels[1:], (y + 1, x))
    np.testing.assert_allclose(anchors.response, response[y + 1, x + 16], atol=1e-3)
    rows, columns = np.stack([anchors.y, anchors.x + 16])[..., None] + (SAMPLES.T[:, None] - 2.5) * (
        2 << scale
    )
    inside = (rows >= 0) & (rows < 69) & (columns >= 0) & (columns < 127)
    samples = ndimage.map_coordinates(blurs[scale + 1], [rows, columns], order=1)
    assert inside.sum() > 100
    assert abs(anchors.descriptors - samples.clip(-LARGEST_VALUE, LARGEST_VALUE))[inside].max() < 0.51


def test_blots_are_the_connected_pieces_of_what_stands_out():
    images = 2 * field((2, 40, 50), grain=(0, 1, 1))
    blots, expected = find_blots(images[:, None], UNITS, 0.0, 3), []
    for number, image in enumerate(images):
        labels, count = ndimage.label(abs(image) > 128, np.ones((3, 3)))
        for mask in (labels == each for each in range(1, count + 1)):
            (y, x), padded = np.nonzero(mask), np.pad(mask, 1)
            outline = np.diff(padded, axis=0).sum() + np.diff(padded, axis=1).sum()
            rows, columns = np.array([[y.mean()], [x.mean()]]) + 2 * SAMPLES.T - 5
            shares = (1 - abs(rows[:, None] - y) / 2).clip(0) * (1 - abs(columns[:, None] - x) / 2).clip(0)
            facts = (
                number,
                len(y),
                outline,
                1 + max(np.ptp(y), np.ptp(x)),
                y.mean(),
                x.mean(),
                image[mask].mean(),
            )
            expected += [[*facts, *(shares @ image[mask] / 4)]] * (len(y) >= 3)
    assert len(blots) > 20
    np.testing.assert_allclose(
        np.column_stack([blots[name] for name in blots.dtype.names]), expected, atol=0.01
    )


def test_an_anchor_gets_its_nearest_allowed_key_and_the_rivals():
    rng = np.random.default_rng(0)
    samples, descriptors = (rng.normal(size=(n, 1)) + 0.2 * rng.normal(size=(n, 32)) for n in (256, 200))
    weights, keys, allowed = rng.random((256, 32)) / 16, np.zeros(256, KEY), rng.random(256) < 0.3
    keys["motif"], tags, lowest = np.arange(256), rng.random(200), rng.random(16) - 0.3
    packs = (
        np.ascontiguousarray(each.reshape(16, 16, 32).transpose(0, 2, 1), np.float32)
        for each in (samples, weights)
    )
    bank = KeyBank(keys, *packs, np.float32(lowest), np.float32(lowest + 0.3))
    matches = Matches(np.empty((200, 3), np.int32), np.empty((200, 3), np.float32), 0.4, 0.04)
    match_keys(bank, np.float32(descriptors), np.float32(tags), allowed, matches)
    for descriptor, tag, found in zip(descriptors, tags, matches.keys, strict=True):
        is_tried = allowed & np.repeat((lowest <= tag) & (tag <= lowest + 0.3), 16)
        distances = np.where(is_tried, (weights * np.square(samples - descriptor)).sum(axis=1), np.inf)
        best = np.argsort(distances)[:3]
        best = best[distances[best] < min(0.4, 1.5 * distances.min() + 0.04)]
        assert found[found >= 0].tolist() == best.tolist()


@pytest.mark.parametrize(("shrink", "blur", "swell"), [(1, 0.8, 0), (3, 0, 0), (2, 1.2, -1), (1, 0.65, 1)])
def test_coarsening_widens_blurs_and_shrinks_on_the_grid_of_the_image(shrink, blur, swell):
    planes = expected = field((2, 2, 21, 26), grain=0.5)
    planes[0, :, 9, 9] = np.nan
    for axis, start in ((2, 7), (3, 5)):
        expected = np.moveaxis(expected, axis, 0)
        if swell:
            expected = swell * np.maximum(swell * expected, swell * np.r_[expected[:1], expected[:-1]])
        rows = np.arange(-(start % shrink), len(expected) + -(start + len(expected)) % shrink)
        expected = expected[rows.clip(0, len(expected) - 1)]
        expected = ndimage.gaussian_filter(expected, blur, mode="nearest", truncate=3, axes=[0])
        expected = np.moveaxis(expected.reshape(-1, shrink, *expected.shape[1:]).mean(axis=1), 0, axis)
    coarse = replace(UNITS, shrink=shrink, blur=blur, swell=swell).coarsened(planes, 7, 5)
    np.testing.assert_allclose(coarse, expected, atol=1e-3)


def test_a_shrunk_grey_picture_has_the_means_of_squares():
    plane = 3 * field((20, 25))
    means = np.pad(plane, [(0, 1), (0, 2)], "edge").reshape(7, 3, 9, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(
        shrunk_grey(plane, 3, 512), ((means + 256) * 255 / 512).clip(0, 255), atol=0.501
    )


def test_the_moments_of_a_pair():
    pair = np.array([field((3, 20, 23), seed) + 50 for seed in (0, 1)])
    gaps = pair[0] - pair[1]
    twists = np.diff(np.diff(gaps, axis=1), axis=2)
    expected = np.square(gaps).mean(), pair.var(axis=(2, 3)).sum(axis=0).mean(), np.square(twists).mean() / 4
    assert pair_moments(*pair) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("contrast", [10, 90, 110, 126])
def test_things_are_the_grown_pieces_of_what_stands_out(contrast):
    grey = np.uint8((128 + field((30, 41)) / 2).clip(0, 255))
    stands_out = abs(grey - np.median(grey)) > contrast
    things, count = ndimage.label(ndimage.maximum_filter(stands_out, 3))
    widest = max((each.stop - each.start for box in ndimage.find_objects(things) for each in box), default=0)
    for least, side in [(count + 1, widest), (max(count, 1), widest), (count + 1, widest - 1)]:
        expected = stands_out.mean() > 0.5 or count >= least or 0 < widest > side
        assert has_things(grey, float(contrast), least, float(side)) == expected


def atlas_of(image):
    return Atlas(image.ravel(), np.array([0, image.size]), *np.array([image.shape[1:]]).T.copy(), len(image))


def test_windows_are_cut_with_nan_outside():
    image, windows = field((2, 9, 11)), np.empty((2, 2, 6, 7), np.float32)
    cut(atlas_of(image), np.array([(0, -2, 6), (0, 5, -3)], SPOT), windows)
    padded = np.pad(image, [(0, 0), (9, 9), (9, 9)], constant_values=np.nan)
    np.testing.assert_array_equal(windows, [padded[:, 7:13, 15:22], padded[:, 14:20, 6:13]])


def test_members_slide_onto_their_seed():
    image = np.tile(field((1, 40, 40), grain=2), 2)
    groups, errors = np.array([[(0, 20, 20), (0, 21, 59), (-1, 0, 0)]], SPOT), np.empty((1, 3), np.float32)
    align(atlas_of(image), groups, 6, errors)
    assert groups[0, 1].tolist() == (0, 20, 60)
    assert errors.tolist() == [[0, 0, np.inf]]


def test_innovation_is_what_least_squares_leaves():
    planes = field((2, 12, 15)) + field((2, 12, 15), 1, 0) / 10
    planes[0, 5, 5] = np.nan
    near = [
        planes[:, 1:, 1:-1],
        planes[:, 1:, :-2],
        planes[:, :-1, :-2],
        planes[:, :-1, 1:-1],
        planes[:, :-1, 2:],
    ]
    rows = np.column_stack([*map(np.ravel, near), np.ones(near[0].size)])
    rows = rows[~np.isnan(rows).any(axis=1)]
    left = np.linalg.lstsq(rows[:, 1:], rows[:, 0])[1][0]
    assert innovation(planes) == pytest.approx((left / (len(rows) - 5), len(rows)))


@pytest.mark.parametrize("shift", [(0, 0), (0.25, -0.25), (-0.25, 0)])
def test_a_place_has_the_phases_and_the_error_of_a_plain_comparison(shift):
    scene, support = field((1, 80, 90), grain=2), np.pad(np.ones((30, 35), bool), 4)
    shape = Shape(scene[:, 20:58, 30:73].copy(), support, support, 9.0, None, 1000.0, 10.0)
    image = ndimage.shift(scene, (0, *shift), mode="nearest") + field(scene.shape, 1, 0) / 40
    found = Searcher([shape], UNITS).find(image[None])
    (place,) = found.places
    assert place[["top", "left", "down", "across"]].tolist() == (24, 34, 4 * shift[0], 4 * shift[1])
    gaps = image[:, 24:54, 34:69] - shape.moved(place["down"], place["across"])[:, *shape.box]
    assert place["error"] == pytest.approx(np.square(gaps).mean(), rel=1e-4)
    assert (found.owners == np.pad(np.zeros((30, 35)), [(24, 26), (34, 21)], constant_values=-1)).all()
