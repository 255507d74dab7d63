"""The measure behind docs/results.md must tell labels that follow an object from labels that do not."""

import numpy as np
import pytest

from benchmarks.worth_alignment import overlaps, pair_scores


def test_only_labels_that_move_with_the_picture_beat_the_reversed_shift():
    picture = np.random.default_rng(0).integers(4, size=(160, 160))
    corners = np.array([[0, 30], [25, 0], [50, 55]])
    pairs = list(overlaps(np.zeros(3), corners, 100))
    labels = [np.arange(4)[None]] * 3
    assert len(pairs) == 3

    moving = np.stack([picture[top : top + 100, left : left + 100] for top, left in corners])
    assert pair_scores(moving, labels, pairs).mean(axis=0).ravel() == pytest.approx([1, 0.25, 0.25], abs=0.02)

    quarters = np.kron([[0, 1], [2, 3]], np.ones((50, 50), int))
    aligned, chance, reversed_ = pair_scores(np.stack([quarters] * 3), labels, pairs)[:, :, 0].T
    assert aligned.max() > 0
    assert aligned == pytest.approx(reversed_)
    assert chance == pytest.approx(0.25)
