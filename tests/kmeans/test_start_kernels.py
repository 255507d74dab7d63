"""The kernels of the start, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distfrag._methods.kmeans.kernels.dropping import drop_cheapest, price_centers
from distfrag._methods.kmeans.kernels.greedy import OWN_EVIDENCE, draw_judges
from distfrag._methods.kmeans.kernels.losses import bounded, pulls_of
from distfrag._methods.kmeans.kernels.sample import Cells
from distfrag._methods.kmeans.seeding import quantile
from distfrag._methods.kmeans.seeding_sample import EuclideanSample
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.kernels.bounds import GROUP, grouped
from distfrag._runtime.kernels.groups import group_by, one_group

sizes = given(st.integers(1, 600), st.integers(1, 40), st.integers(1, 20))


def sample_and_centers(n, k, d):
    rng = np.random.default_rng([n, k, d])
    rows, centers = rng.normal(size=(n, d)).astype("f4"), rng.normal(size=(k, d)).astype("f4")
    return EuclideanSample(rows, None, Basis.fit(rows)), centers.astype("f8"), rng


def plain_table(rows, centers):
    return sum(np.square(rows[:, None, s] - centers[:, s].astype("f4")) for s in range(rows.shape[1]))


@sizes
@settings(max_examples=25)
def test_tables_and_the_two_nearest_within_cells(n, k, d):
    sample, centers, rng = sample_and_centers(n, k, d)
    rows, candidates = rng.integers(n, size=300), rng.integers(n, size=k)
    assert np.array_equal(
        sample.table(rows, candidates)[:, :k], plain_table(sample.values[rows], sample.values[candidates])
    )
    homes, center_homes = rng.integers(7, size=n) // 2 * 2, rng.integers(7, size=k)  # Some cells lack either.
    found = sample.two_nearest(centers, Cells(group_by(homes, 7), group_by(center_homes, 7)))
    table = np.where(homes[:, None] == center_homes, plain_table(sample.values, centers), np.inf)
    ordered = np.sort(np.column_stack([table, np.full(n, np.inf)]))
    assert np.array_equal([found.losses, found.second_losses], ordered[:, :2].T)
    assert np.array_equal(found.labels, table.argmin(axis=1))
    has_second = ordered[:, 1] < np.inf
    assert np.array_equal(table[np.arange(n), found.second_labels][has_second], ordered[has_second, 1])


def test_a_loss_that_rounding_explains_is_zero():
    rows = np.array([[1e3, 0.1], [1e3, 0.1 + 1e-9]])
    found = EuclideanSample(rows, None, Basis.fit(rows)).nearest(rows[:1] + 1e-13)
    assert found[1].tolist() == [0, pytest.approx(1e-18, rel=1e-3, abs=0)]


@sizes
@settings(max_examples=25)
def test_pulls_and_means(n, k, d):
    sample, previous, rng = sample_and_centers(n, k, d)
    labels, losses, weights = rng.integers(k, size=n, dtype="i4"), 9000 + rng.random(n), 0.5 + rng.random(n)
    least = np.array([losses[labels == label].min() for label in labels])
    pulls = pulls_of(labels, losses, weights, 0.3, k)
    np.testing.assert_allclose(pulls, weights * np.exp((least - losses) / 0.3), rtol=1e-14)
    np.testing.assert_allclose(bounded(losses, 4e3), 4e3 * (1 - np.exp(-losses / 4e3)), rtol=1e-14)
    assert np.array_equal(bounded(losses, np.inf), losses)
    expected = previous.copy()
    for label in set(labels):
        expected[label] = np.average(sample.values[labels == label], 0, pulls[labels == label])
    np.testing.assert_allclose(sample.means(labels, pulls, previous), expected, atol=1e-14)


@pytest.mark.parametrize("width", [np.inf, 2.0])
def test_the_cheapest_centres_go_unless_they_inherit(width):
    sample, _, rng = sample_and_centers(500, 30, 3)
    weights, losses = (
        0.5 + rng.random(500),
        lambda plain: plain if width == np.inf else 2 - 2 * np.exp(-plain / 2),
    )
    found = sample.two_nearest(sample.as_centers(np.arange(30)), Cells(one_group(500), one_group(30)))
    rises = (1 + OWN_EVIDENCE * (width < np.inf)) * losses(found.second_losses) - losses(found.losses)
    costs, heirs = prices = price_centers(found, found.losses, weights, width, 30)
    np.testing.assert_allclose(costs, np.bincount(found.labels, weights * rises))
    assert np.array_equal(heirs, found.second_labels[:30])  # Those rows lie on the centres.
    dropped = []
    for center in np.argsort(costs):
        is_free = center not in heirs[dropped] and heirs[center] not in dropped
        dropped += [center] * bool(is_free and len(dropped) < 9 and costs[center] <= 2 * np.sort(costs)[8])
    is_kept, labels, new_losses = drop_cheapest(found, prices, np.argsort(costs), 9)
    assert np.flatnonzero(~is_kept).tolist() == sorted(dropped)
    choices = np.column_stack([found.labels, found.second_labels, heirs[found.labels]])
    assert np.flatnonzero(is_kept)[labels].tolist() == [own[is_kept[own]][0] for own in choices]
    assert np.array_equal(new_losses, np.where(is_kept[found.labels], found.losses, found.second_losses))


def test_a_crowded_cell_draws_fewer_judges_who_count_for_more():
    rng = np.random.default_rng(0)
    homes, (chances, luck, weights) = 2 * (rng.random(40_000) < 0.1), rng.random((3, 40_000))
    candidates, judges, shares = draw_judges(group_by(homes, 3), weights < 0.01, chances, luck, weights)
    chances[homes == 0] *= 8192 / chances[homes == 0].sum()
    for cell in range(3):
        assert np.array_equal(candidates.split()[cell], np.flatnonzero((homes == cell) & (weights < 0.01)))
        assert np.array_equal(judges.split()[cell], np.flatnonzero((homes == cell) & (luck < chances)))
    drawn = np.concatenate(judges.split())
    np.testing.assert_allclose(shares[: len(drawn)], (weights / chances)[drawn])


@given(st.integers(1, 50), st.sampled_from([0, 0.1, 0.5, 0.75, 1]))
def test_quantiles_of_even_weights_are_numpys(n, share):
    values = np.random.default_rng(n).integers(9, size=n) / 7
    assert quantile(values, np.ones(n), share) == pytest.approx(np.quantile(values, share), rel=1e-15)


@given(st.integers(1, 200), st.integers(0, 7))
def test_sketches_are_grouped_along_their_widest_coordinate(n, widest):
    sketches = np.random.default_rng(n).integers(2, size=(n, 8), dtype="i2")
    sketches[:, widest] = 100 * (np.random.default_rng(n).permutation(n) // 2)
    order = grouped(sketches)
    assert sorted(order) == list(range(n))
    for first in range(0, n, GROUP):
        some = slice(first, first + GROUP)
        assert sorted(sketches[order[some], widest]) == sorted(sketches[:, widest])[some]
