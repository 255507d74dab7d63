import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from distfrag._data.rows.arrays import Rows
from distfrag._methods.statistics import directional, thresholded
from distfrag._methods.statistics.influence import smoothed_psi
from distfrag._methods.statistics.mean import pilot_groups, pilot_radius, plug_in_scales
from distfrag._methods.statistics.offsets import Offsets, Selection, geometric_median, pilot_centre
from distfrag._runtime.memory import plan_memory
from tests.stats.reference import assert_close, cases

SEEDS = st.integers(0, 10**6)


def offsets_of(X, centre=None, block_rows=2):
    X = np.array(X, float)
    centre = np.zeros(X.shape[1]) if centre is None else np.array(centre, float)
    return Offsets(Rows(X, block_rows=block_rows), Selection(), centre, plan_memory("a test"))


@pytest.mark.parametrize(("case", "expected"), cases("thresholded_mean"))
def test_thresholded_mean(case, expected):
    assert_close(thresholded.mean_offset(offsets_of(case["X"]), 1 / case["lam"]), expected["mean"])


@pytest.mark.parametrize(("case", "expected"), cases("thresholded_terms"))
def test_clipping_terms(case, expected):
    n, p, rho, level = case["n"], case["p"], case["rho"], -math.log(case["delta"])
    length = thresholded.threshold(n, level, case["v"])
    with_bias = case["M_p"] * rho * (1 + rho * math.sqrt(0.6 * level / (case["v"] * n)))
    found = [thresholded.clipping_error(length, p, each) * n ** (p / 2) for each in (case["A_p"], with_bias)]
    assert_close(found, [expected["C_p"], expected["C_p_prime"]])


@pytest.mark.parametrize(("case", "expected"), cases("thresholded_bound"))
def test_thresholded_radius(case, expected):
    n, level = case["n"], -math.log(case["delta"])
    assert_close(1 / thresholded.threshold(n, level, case["v"]), expected["lam"])
    assert_close(thresholded.radius(n, level, case["T"], case["v"], case["rho"]), expected["bound"])


@pytest.mark.parametrize(("case", "expected"), cases("pilot_radius"))
def test_pilot_radius(case, expected):
    assert pilot_groups(-math.log(case["delta"])) == expected["blocks"]
    assert_close(pilot_radius(case["n"], expected["blocks"], case["T"]), expected["rho"])


@pytest.mark.parametrize(("case", "expected"), cases("plug_in_scales"))
def test_plug_in_scales(case, expected):
    found = plug_in_scales(offsets_of(case["X"], case["centre"]), -math.log(case["delta"]), seed=0)
    assert_close(found, [expected["T"], expected["v"]])


def test_smoothed_psi():
    inputs, outputs = zip(*cases("smoothed_psi"), strict=True)
    found = smoothed_psi(*(np.array([case[name] for case in inputs], float) for name in "ts"))
    assert_close(found, [[case[name] for case in outputs] for name in ("F", "dF_dt")])


@given(st.floats(-12, 12), st.floats(0.05, 20))
def test_smoothed_psi_is_the_integral(t, s):
    edge, law = math.sqrt(2), stats.norm(t, s)
    cubic = integrate.fixed_quad(lambda u: (u - u**3 / 6) * law.pdf(u), -edge, edge, n=300)[0]
    slope = integrate.fixed_quad(lambda u: (1 - u**2 / 2) * law.pdf(u), -edge, edge, n=300)[0]
    expected = cubic + 2 * edge / 3 * (law.sf(edge) - law.cdf(-edge))
    assert_close(smoothed_psi(np.array([t]), np.array([s])), [[expected], [slope]])


@pytest.mark.parametrize(("case", "expected"), cases("directional_parameters"))
def test_directional_tuning(case, expected):
    tuning = directional.Tuning.of(case["n"], -math.log(case["delta"]), case["T"], case["v"])
    assert_close([tuning.rate, tuning.smoothing, tuning.error], list(expected.values()))


@pytest.mark.parametrize(("case", "expected"), cases("directional_pass"))
def test_directional_pass(case, expected):
    offsets, tuning = offsets_of(case["X"]), directional.Tuning(case["lam"], case["beta"], math.nan)
    values, gradients = directional.along(offsets, tuning, np.array([case["theta"]], float))
    start = directional.linearise(offsets, tuning)
    assert_close([values[0], start.certificate], [expected["E"], expected["U"]])
    assert_close([gradients[0], start.offset], [expected["grad_E"], expected["m_lin"]])


def gap_in_the_plane(offsets, tuning, points):
    angles = np.linspace(0, math.pi, 360)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    values, _ = directional.along(offsets, tuning, directions)
    return [abs(directions @ point - values).max() for point in points]


def test_the_certificate_bounds_the_gap_and_refinement_lowers_it():
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(12):
        offsets = offsets_of(rng.pareto(2.2, (200, 2)) - 0.8, block_rows=200)
        tuning = directional.Tuning.of(200, 4.6, *plug_in_scales(offsets, 4.6, seed=0))
        start = directional.linearise(offsets, tuning, keep_longest=True)
        refined = directional.refine(offsets, tuning, start, 8, seed=0)
        before, after = gap_in_the_plane(offsets, tuning, [start.offset, refined])
        assert after <= before <= start.certificate <= tuning.error
        shares.append(after / before)
    assert np.mean(shares) < 0.6


@given(SEEDS, st.integers(1, 8), st.integers(1, 5))
def test_least_move_against_a_general_solver(seed, count, d):
    rng = np.random.default_rng(seed)
    directions, misses = rng.normal(size=(count, d)), rng.normal(size=count)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def cost(move):
        return abs(directions @ move - misses).max() ** 2 + 0.01 * move @ move

    sides = np.column_stack([np.vstack([directions, -directions]), np.ones(2 * count)])
    rival = optimize.minimize(
        lambda x: x[-1] ** 2 + 0.01 * x[:-1] @ x[:-1],
        np.append(np.zeros(d), 10),
        constraints=optimize.LinearConstraint(sides, np.append(misses, -misses)),
        tol=1e-12,
    )
    assert cost(directional.least_move(directions, misses)) <= cost(rival.x[:-1]) + 1e-9


@given(SEEDS, st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_no_point_beats_the_geometric_median(seed, count, d, with_ties):
    rng = np.random.default_rng(seed)
    points = rng.integers(3, size=(count, d)).astype(float) if with_ties else rng.standard_cauchy((count, d))

    def cost(place):
        return np.linalg.norm(points - place, axis=1).sum()

    median = geometric_median(points)
    rival = optimize.minimize(cost, median + 0.01, method="Nelder-Mead", tol=1e-9).fun
    assert cost(median) <= min(rival, *map(cost, points)) + 1e-6


@given(SEEDS, st.integers(1, 9), st.integers(1, 5), st.sampled_from([(0, 1), (0, 2), (1, 2)]))
def test_groups_are_dealt_across_blocks(seed, block_rows, n_groups, selection):
    X = np.random.default_rng(seed).integers(256, size=(23, 3), dtype=np.uint8)
    chosen = X[selection[0] :: selection[1]]
    means = np.array([chosen[group::n_groups].mean(axis=0) for group in range(n_groups)])
    found = pilot_centre(Rows(X, block_rows=block_rows), Selection(*selection), n_groups, plan_memory("test"))
    assert_close(found, geometric_median(means))
