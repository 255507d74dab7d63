import numpy as np
import pytest
from scipy import ndimage

from distfrag._answers.alignment import kernels, planes
from distfrag._answers.alignment.comparing import areas, compare, covering, inverses
from distfrag._answers.cleaning import landmarks, matching
from tests.cleaning.pictures import captioned, scene


def grey(image, size):
    return np.array(image.convert("L").resize(size))


@pytest.mark.parametrize("shape", [(2, 2), (3, 40), (33, 17), (50, 64)])
def test_planes_are_blurred_and_resampled_as_scipy_does(shape):
    plane = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(
        planes.blurred(plane, 0.8, 2), ndimage.gaussian_filter(plane, (0.8, 2), mode="nearest"), atol=0.01
    )
    grid, out = np.array([[0.7, 0.2, -1], [-0.1, 1.3, 0.4]]), np.empty((20, 30), np.float32)
    planes.resample(plane, grid, out)
    expected = ndimage.affine_transform(plane, grid, output_shape=out.shape, order=1, mode="nearest")
    np.testing.assert_allclose(out, expected, atol=0.003)


def test_a_rough_pose_is_refined_and_only_the_same_picture_agrees():
    whole, part = grey(scene(0), (156, 104)), grey(scene(0).crop((90, 24, 342, 192)), (156, 104))
    true = np.array([[0.7, 0, 0.1], [0, 0.7, 0.25], [0, 0, 1]])
    rough = true + np.array([[0.02, 0.01, -0.02], [0, -0.02, 0.02], [0, 0, 0]])
    found = compare(part, (255 * (whole / 255) ** 0.7).astype("u1"), rough)
    np.testing.assert_allclose(found.pose, true, atol=0.003)
    assert found.is_plain
    assert compare(part, grey(scene(1), (156, 104)), rough) is None
    marked = compare(whole, grey(captioned(scene(0)), (156, 104)), np.eye(3))
    assert (marked.is_plain, marked.usual < 0.2, 0.1 < marked.off < 0.3, marked.added > 0) == (
        False,
        True,
        True,
        True,
    )
    np.testing.assert_allclose(inverses(rough[None])[0], np.linalg.inv(rough))
    np.testing.assert_allclose(
        [areas(true[None]), covering(true[None]), covering(inverses(true[None]))], [[0.49], [0.49], [1]]
    )


def test_the_side_of_an_addition_is_that_of_a_plain_computation():
    a, b = (grey(each, (90, 60)).astype("f4") for each in (scene(0), captioned(scene(0), "black")))

    def edges(plane):
        return np.hypot(np.diff(plane, axis=0)[:, :-1], np.diff(plane, axis=1)[:-1])

    gains = planes.blurred(np.pad(edges(b - a) ** 2 * (edges(b) - edges(a)), (0, 1)), 1.5, 1.5)
    assert kernels._added(a, b) == pytest.approx(gains.sum() / np.abs(gains).sum(), 1e-4)
    assert kernels._added(a, b) == -kernels._added(b, a) > 0.8


def marks_of(picture):
    marks = np.zeros(landmarks.MOST_LANDMARKS, landmarks.LANDMARK)
    return marks[: landmarks.find_landmarks(np.ascontiguousarray(picture), marks)]


@pytest.mark.parametrize("turn", range(1, 8))
def test_landmarks_keep_their_bits_when_turned_and_vote_for_that_pose(turn):
    picture, pose = grey(scene(0), (129, 97)), np.eye(3)
    turned = picture[:: 1 - 2 * (turn & 1), :: 1 - (turn & 2)]
    for axis in np.flatnonzero([turn & 1, turn & 2]):
        pose[axis] = np.eye(3)[2] - pose[axis]
    own, others = marks_of(picture), marks_of(turned.T if turn & 4 else turned)
    distances = sum(np.bitwise_count(own[word][:, None] ^ others[word]) for word in ("even", "odd"))
    assert np.mean(distances.min(axis=1) <= 2) > 0.8
    i, j = np.nonzero(distances <= 2)
    matches, found = np.zeros(len(i), matching.MATCH), np.zeros(2, matching.CANDIDATE)
    for name in ("box", "slot", "turn"):
        matches[name] = own[name][i]
    matches["other_box"], matches["other_turn"] = others["box"][j], others["turn"][j]
    assert matching.vote(matches, 24, found) == 1
    np.testing.assert_allclose(found["pose"][0], pose[[1, 0, 2]] if turn & 4 else pose, atol=0.002)


@pytest.mark.parametrize("wants_own", [True, False])
def test_sorted_landmarks_find_their_nearest_two(wants_own):
    rng, n = np.random.default_rng(0), 500
    (even, odd), images = rng.integers(2**40, size=(2, n), dtype="u8"), rng.integers(30, size=n, dtype="u4")
    nearest = np.full((n, 2), (matching.FARTHEST + 1) << 32)
    matching.match_sorted(even, odd, images, 20, wants_own, np.empty(2 * matching.REACH + 1, int), nearest)
    distances, places = (
        (np.bitwise_count(even[:, None] ^ even) + np.bitwise_count(odd[:, None] ^ odd)).astype(int),
        np.arange(n),
    )
    is_wanted = (images[:, None] < 20) & (images[:, None] != images) & ((images < 20) == wants_own)
    keys = np.where(
        is_wanted & (abs(places[:, None] - places) <= matching.REACH), distances << 32 | places, 2**62
    )
    np.testing.assert_array_equal(nearest, np.minimum(np.sort(keys)[:, :2], (matching.FARTHEST + 1) << 32))
