"""The fused kernels against the recipe, written plainly in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from distfrag._encoders.cell_kernels import add_bends, add_table_rows, enlarge_greatest
from distfrag._encoders.shades import LARGEST_SHADE
from distfrag._encoders.words.vocabulary import Vocabulary

# Size, channels, words, centering and by_contrast: odd rows, and words that do not fill a bank.
SHAPES = [(6, 1, 40, "window", True), (3, 3, 5, "channel", True), (1, 7, 33, "none", False)]


def made_up(size, channels, n_words, centering, by_contrast):
    rng, d = np.random.default_rng(0), size * size * channels
    whitening = np.eye(d) + 0.2 * rng.normal(size=(d, d))
    floor = 1e4 if by_contrast else 1e8
    vocabulary = Vocabulary(
        size,
        centering,
        by_contrast,
        floor,
        0.1 * rng.normal(size=d),
        whitening,
        rng.normal(size=(n_words, d)),
    )
    shades = rng.integers(-LARGEST_SHADE, LARGEST_SHADE + 1, (2, 27, 38, channels), np.int16)
    shades[0, :9, :9] = 77
    shades[1, :9] = LARGEST_SHADE * np.sign(shades[1, :9])
    return vocabulary, shades


def plain_distances(vocabulary, shades):
    size = vocabulary.size
    windows = np.moveaxis(sliding_window_view(shades.astype(float), (size, size), (1, 2)), 3, -1)
    if axes := {"window": (3, 4, 5), "channel": (3, 4), "none": ()}[vocabulary.centering]:
        windows = windows - windows.mean(axis=axes, keepdims=True)
    rows = windows.reshape(-1, len(vocabulary.mean))
    rows = rows / np.sqrt(
        vocabulary.floor + vocabulary.by_contrast * np.square(rows).mean(axis=1, keepdims=True)
    )
    distances = cdist((rows - vocabulary.mean) @ vocabulary.whitening, vocabulary.centers)
    return distances.reshape(*windows.shape[:3], -1)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_window_gets_its_nearest_word_and_distance(shape):
    vocabulary, shades = made_up(*shape)
    expected, (words, distances) = plain_distances(vocabulary, shades), vocabulary.distances(shades)
    np.testing.assert_allclose(
        np.take_along_axis(expected, words[..., None], 3)[..., 0], expected.min(3), 1e-3
    )
    np.testing.assert_allclose(distances, expected.min(axis=3), 1e-3)
    np.testing.assert_array_equal(vocabulary.nearest(shades), words)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_scores_are_added_over_the_usable_windows_of_each_box(shape):
    vocabulary, shades = made_up(*shape)
    distances = plain_distances(vocabulary, shades)
    usable = np.random.default_rng(1).random(distances.shape[:3]) < 0.9
    scores = np.maximum(distances.mean(axis=3, keepdims=True) - distances, 0) * usable[..., None]
    boxes = [(0, 22, 0, 33), (3, 4, 5, 8), (7, 7, 0, 9)]
    for (top, bottom, left, right), sums in zip(
        boxes, vocabulary.score_sums(shades, usable, boxes), strict=True
    ):
        expected = scores[:, top:bottom, left:right].sum(axis=(1, 2))
        np.testing.assert_allclose(sums[:, :-1] / vocabulary.score_units, expected, rtol=2e-3, atol=0.03)
        np.testing.assert_array_equal(sums[:, -1], usable[:, top:bottom, left:right].sum(axis=(1, 2)))


def test_table_rows_are_added_in_cells():
    rng = np.random.default_rng(0)
    codes, table = rng.integers(-1, 5, (2, 6, 9), np.int16), rng.integers(9, size=(5, 4)).astype(np.float32)
    cells = np.ones((2, 2, 3, 4), np.float32)
    add_table_rows(codes, table, cells)
    expected = (table[codes] * (codes >= 0)[..., None]).reshape(2, 2, 3, 3, 3, 4).sum(axis=(2, 4))
    np.testing.assert_array_equal(cells, 1 + expected)


def test_bends_are_second_differences_away_from_nodata():
    rng = np.random.default_rng(0)
    shades = rng.integers(-LARGEST_SHADE, LARGEST_SHADE, (2, 8, 12, 3), np.int16)
    valid, cells = rng.random((2, 8, 12)) < 0.97, np.zeros((5, 2, 4, 6), np.float32)
    add_bends(shades, valid, cells)
    expected = np.zeros_like(cells)
    for image, y, x in np.ndindex(2, 6, 10):
        if valid[image, y : y + 3, x : x + 3].all():
            w = shades[image, y : y + 3, x : x + 3].astype(int)
            ends = [w[1, 0] + w[1, 2], w[0, 1] + w[2, 1], w[0, 0] + w[2, 2], w[0, 2] + w[2, 0]]
            expected[:, image, (y + 1) // 2, (x + 1) // 2] += [*np.abs(ends - 2 * w[1, 1]).sum(axis=1), 3]
    np.testing.assert_array_equal(cells, expected)


def test_enlarging_keeps_the_greatest_interpolated_value():
    cells = np.random.default_rng(0).random((3, 2, 2, 2), np.float32)
    weights = np.linspace(0, 1, 5, dtype=np.float32)
    between = np.zeros(5, np.uint32), np.ones(5, np.uint32), weights
    greatest, which = np.empty((2, 5, 5), np.float32), np.empty((2, 5, 5), np.int16)
    enlarge_greatest(cells, between, between, greatest, which)
    blend = np.column_stack([1 - weights, weights])
    expected = blend @ cells @ blend.T
    np.testing.assert_allclose(greatest, expected.max(axis=0), 1e-5)
    np.testing.assert_array_equal(which, expected.argmax(axis=0))
