import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

from distfrag._methods.kmeans.histograms import Divergences
from distfrag._neighbours.kernels import tables
from distfrag._neighbours.reading import as_stored
from distfrag._runtime.kernels import portable_math


def test_logs_and_exponentials_are_right_to_the_last_digit_or_so():
    rng = np.random.default_rng(0)
    exponents = rng.uniform(-700, 700, 9000) / 10.0 ** rng.integers(12, size=9000)
    np.testing.assert_allclose(portable_math.exp(exponents), np.exp(exponents), rtol=5e-16)
    np.testing.assert_allclose(portable_math.expm1(exponents), np.expm1(exponents), rtol=7e-16)
    np.testing.assert_allclose(portable_math.log(np.exp(exponents)), np.log(np.exp(exponents)), rtol=5e-16)
    for value in (-0.4, -1e-9, -1e-20, 0.0):
        assert portable_math.log1p(value) == pytest.approx(np.log1p(value), rel=1e-15, abs=0)
    assert portable_math.exp([0, -800, -np.inf]).tolist() == [1, 0, 0]
    assert portable_math.expm1([0, -800, -np.inf]).tolist() == [0, -1, -1]
    assert portable_math.log([1, 0]).tolist() == [0, np.log(portable_math.TINY)]


@pytest.mark.parametrize("scale", [1, 0.5, 100, 1e-312])
def test_logs_that_are_looked_up_are_those_of_each_row_alone(scale):
    counts = np.random.default_rng(0).multinomial(200, np.full(21, 1 / 21), 120) * float(scale)
    counts[90] *= 2
    together, alone = np.empty((2, *counts.shape))
    portable_math.smoothed_logs(counts, 0.01, together)
    for row, logs in zip(counts, alone, strict=True):
        portable_math.smoothed_logs(row[None], 0.01, logs[None])
    np.testing.assert_array_equal(together, alone)
    np.testing.assert_allclose(together, np.log(counts / counts.sum(axis=1)[:, None] * 0.99 + 0.01 / 21))


@given(st.integers(1, 9), st.integers(1, 35), st.integers(1, 20), st.sampled_from([np.float32, np.float64]))
def test_distances_have_the_bits_of_a_plain_loop(n, k, d, dtype):
    rng = np.random.default_rng([n, k, d])
    rows, centers = rng.normal(size=(n, d)).astype(dtype), rng.normal(size=(k, d)).astype(dtype)
    packed = tables.in_lanes(centers, tables.DISTANCE_LANES, dtype)
    table = tables.squared_table(packed, as_stored(rows))
    expected = sum(np.square(rows[:, None, s] - centers[:, s]) for s in range(d))
    np.testing.assert_array_equal(table[:, :k], expected)
    found, ordered = tables.two_nearest(table, k), np.sort(expected)
    np.testing.assert_array_equal(found.labels, expected.argmin(axis=1))
    np.testing.assert_array_equal(found.losses, ordered[:, 0])
    np.testing.assert_array_equal(found.second_losses, ordered[:, 1] if k > 1 else np.inf)


@given(st.integers(1, 20), st.integers(1, 40), st.integers(2, 70), st.sampled_from([0, 1e-12, 1e-7, 1e-4, 1]))
def test_the_filter_keeps_the_least_divergence_however_close_the_others(n, k, d, spread):
    rng = np.random.default_rng([n, k, d])
    counts = rng.poisson(rng.exponential(3, d), (n, d)) + np.eye(1, d)
    centers = rng.dirichlet(np.full(d, 0.3)) * np.exp(spread * rng.normal(size=(k, d)))
    centers /= centers.sum(axis=1, keepdims=True)
    smoothed = counts / counts.sum(axis=1, keepdims=True) * (1 - 1e-9) + 1e-9 / d
    divergences = Divergences(centers, 1e-9)
    table, (labels, losses) = divergences.table(counts), divergences.label(counts)
    np.testing.assert_allclose(table, rel_entr(centers, smoothed[:, None]).sum(axis=2), atol=1e-13)
    np.testing.assert_array_equal(labels, table.argmin(axis=1))
    np.testing.assert_array_equal(losses, table.min(axis=1))
