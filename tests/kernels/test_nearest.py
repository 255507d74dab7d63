import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from distfrag._methods.kmeans.kernels import cluster_sums, step_sums
from distfrag._methods.kmeans.robust import ShiftedSums
from distfrag._neighbours.basis import Basis
from distfrag._neighbours.distances import AllDistances, fine_centers
from distfrag._neighbours.kernels import amx, fine, instructions
from distfrag._neighbours.reading import for_kernels, full_rows, kernel_dtype, squared_distances
from distfrag._neighbours.routes.direct import DirectRoute
from distfrag._neighbours.routes.route import CenterSet
from distfrag._neighbours.routes.sketches import SketchRoute, sketch_centers
from distfrag._neighbours.search import Search, filtering_routes
from distfrag._runtime.kernels.jit import target_has
from distfrag._runtime.kernels.simd import intrinsic, load, store
from tests.kmeans import plain


@st.composite
def cases(draw, dtypes=("uint8", "uint16", "float16", "float32", "float64")):
    """Rows of low rank or pure noise, bright or dark, of any contrast, and centres among them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    n, k = draw(st.sampled_from([1, 3, 70, 200])), draw(st.sampled_from([1, 2, 15, 17, 40, 270]))
    d = draw(st.sampled_from([1, 2, 15, 16, 17, 33, 64, 100, 420, 1030]))
    rank = draw(st.sampled_from([1, 3, d]))
    shape = rng.normal(size=(n + k, rank)) @ rng.normal(size=(rank, d)) / rank**0.5 + rng.normal(
        0, 0.05, (n + k, d)
    )
    if dtype == np.float16:
        values = shape * draw(st.sampled_from([1e-5, 1.0, 1e3]))
    elif dtype.kind == "f":
        shape[rng.random(n + k) < 0.02] *= 1e4
        values = (shape + draw(st.sampled_from([0, 1e4]))) * draw(st.sampled_from([1e-30, 1e-3, 1.0, 1e25]))
    else:
        top = np.iinfo(dtype).max
        level, contrast = draw(st.sampled_from([(0.5, top / 4), (0.995, 1.0), (0, 2.0)]))
        values = np.clip(level * top + contrast * shape, 0, top)
    rows, centers = values[:n].astype(dtype), values[n:]
    if draw(st.booleans()):
        centers = rows[rng.integers(n, size=k)].astype(float)  # Repeated centres, and exact ties.
    return rows, centers, rng


@pytest.mark.usefixtures("multiplier")
@given(cases(), st.booleans(), st.booleans())
@settings(max_examples=200)
def test_all_routes_find_the_nearest_centre_step_after_step(case, cosine, kept):
    rows, centers, rng = case
    seen, cosine = rows.astype(float), cosine and rows.any(axis=1).all() and centers.any(axis=1).all()
    if cosine:
        seen, centers = plain.unit(seen), plain.unit(centers)
    full, search = (
        full_rows(rows, cosine),
        Search(centers, Basis.fit(seen[: len(rows) // 2 + 1]), cosine=cosine),
    )
    every = [search.track(full, route, kept=kept) for route in (DirectRoute, *filtering_routes())]
    for pace in (0, 1e-6, 0.002, 0.02, 0.5, 0.02):
        centers = centers + pace * (seen[rng.integers(len(rows), size=len(centers))] - centers)
        search, state = search.updated(centers), every[0].state
        for tracked in every:
            search.advance(full, tracked, search.previous_stamp if pace else None)
            assert np.array_equal(tracked.state.labels, state.labels)
        if pace in (0, 0.5):
            plain.assert_nearest(seen, centers, state.labels, rounding=1e-15 * cosine)
    labels, squared = search.assign(rows)
    assert np.array_equal(labels, state.labels)
    np.testing.assert_allclose(squared, np.square(seen - centers[labels]).sum(axis=1), 1e-13, 1e-15 * cosine)


@given(cases(), st.sampled_from([1, 2, 5, 300]))
@settings(max_examples=100)
def test_the_nearest_m_are_the_first_of_all_exact_distances(case, m):
    rows, centers, _ = case
    table = np.stack(
        [squared_distances(rows, centers, np.full(len(rows), j, "i4")) for j in range(len(centers))], 1
    )
    found = Search(centers).nearest(rows, m := min(m, len(centers)))
    assert np.array_equal(found.indices, table.argsort(axis=1, kind="stable")[:, :m])
    assert np.array_equal(found.squared, np.sort(table)[:, :m])


def test_quantised_rows_cope_with_more_rivals_than_their_lists_hold(multiplier):
    rng = np.random.default_rng(0)
    rows, centers = (
        rng.normal(size=(3000, 20)).astype(np.float32),
        rng.normal(size=(10, 20)).repeat(20, axis=0),
    )
    full, search = full_rows(rows, False), Search(centers, Basis.fit(rows))
    _, state = tracked = search.track(full, filtering_routes()[1], kept=True)
    for step in range(3):
        search = search.updated(centers := centers + rng.normal(0, 1e-5, centers.shape))
        search.advance(full, tracked, search.previous_stamp if step else None)
        assert np.array_equal(state.labels, plain.all_squared(rows, centers).argmin(axis=1))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_every_bound_that_is_kept_holds(multiplier, dtype):
    rng = np.random.default_rng(0)
    rows = np.clip(
        rng.normal(128, 30, (60, 70))[rng.integers(60, size=700)] + rng.normal(0, 9, (700, 70)), 0, 255
    )
    rows, centers = rows.astype(dtype), rows[:200] + rng.normal(0, 9, (200, 70))
    basis, full, n_known = Basis.fit(rows), full_rows(rows, False), []
    search = Search(centers, basis)
    _, state = tracked = search.track(full, filtering_routes()[1], kept=True)
    for pace in (0, 0.1, 0.3, 9, 0.1, 0.2):  # The leap voids the bounds, or has most rows scanned again.
        search = search.updated(centers := centers + rng.normal(0, pace, centers.shape))
        search.advance(full, tracked, search.previous_stamp if pace else None)
        distances = np.sqrt(plain.all_squared(rows, centers)) * basis.scale
        assert np.array_equal(state.labels, distances.argmin(axis=1))
        if state.are_bounded[0]:
            ticks, floors, per_unit = state.bounds
            known = ticks[:, :200] > 0
            assert (floors[:, None] + ticks[:, :200] / per_unit <= distances)[known].all()
            n_known.append(known.mean())
    assert len(n_known) >= 4
    assert min(n_known) > 0.9


@pytest.mark.skipif(not amx.is_usable(), reason="this processor has no matrix unit")
def test_a_system_that_refuses_the_matrix_unit_is_believed(monkeypatch):
    monkeypatch.setattr(amx, "_TILE_DATA", 63)  # No such part of a processor's state exists.
    assert not amx.is_usable.__wrapped__()


@pytest.mark.parametrize(
    ("feature", "emit", "lanes"),
    [
        (None, instructions._in_16_bits, 16),
        ("avx2", instructions._by_pairs, 8),
        ("avx512bw", instructions._by_pairs, 16),
        ("avx512vnni", instructions._by_vnni, 16),
    ],
)
def test_every_form_of_the_byte_product_is_exact(feature, emit, lanes):
    if feature and not target_has(feature):
        pytest.skip(f"this processor lacks {feature}")
    add = intrinsic(lambda _, a, b, c: (a(a, b, c), lambda _, builder, __, args: emit(builder, *args)))
    rng, size = np.random.default_rng(0), 4 * lanes
    unsigned, signed = rng.integers(256, size=size, dtype="u1"), rng.integers(-64, 65, size, dtype="i1")
    unsigned[:8], signed[:8] = 255, [127, 1, 64, 64, -64, -64, -127, -1]  # The most that a centre may have.

    @numba.njit
    def accumulate(totals, left, right):
        store(totals, 0, add(load(totals, 0, lanes), load(left, 0, size), load(right, 0, size)))

    accumulate(totals := np.ones(lanes, np.int32), unsigned, signed)
    assert np.array_equal(totals, 1 + (unsigned.astype(int) * signed).reshape(-1, 4).sum(axis=1))


def test_quantised_rows_do_not_saturate_on_black_and_white_stripes(multiplier):
    rng = np.random.default_rng(0)
    rows = np.uint8(255 * rng.integers(2, size=(500, 32)).repeat(4, axis=1))
    centers = np.vstack([rows[:40], np.abs(rows[:40] - rng.uniform(0, 90, (40, 128)))])
    search, full = Search(centers, Basis.fit(rows)), full_rows(rows, False)
    search.advance(full, tracked := search.track(full, filtering_routes()[1], kept=False), None)
    assert np.array_equal(tracked.state.labels, plain.all_squared(rows, centers).argmin(axis=1))


@pytest.mark.parametrize("d", [32, 33, 63, 100, 4096])
def test_distances_in_integers_are_those_in_floats(d):
    rng = np.random.default_rng(d)
    rows = np.uint8([np.zeros(d), np.full(d, 255), *rng.integers(256, size=(4, d))])
    centers = np.array([*rows[:3], *rng.uniform(0, 255, (2, d)), rows[3] * (1 - 1e-6), np.full(d, 255.3)])
    full, split, expected = full_rows(rows, False), fine_centers(centers), plain.all_squared(rows, centers)
    fine_squared = numba.njit(lambda *arguments: fine.fine_squared(*arguments))
    for (i, j), squared in np.ndenumerate(expected):
        found = fine_squared(full.values, i, full.squares[i], split, j)
        assert abs(found - squared) <= 2.0**-35 * ((d * squared) ** 0.5 + 64 * (j > 2))
    centers[0, -1] = -1
    assert not len(fine_centers(centers).squares)


def test_every_finite_float16_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][None, 1:]
    assert for_kernels(halves).tobytes() == halves.astype(np.float32).tobytes()


@given(cases())
@settings(max_examples=80)
def test_sketches_are_never_further_apart_than_rows(case):
    rows, centers, _ = case
    basis = Basis.fit(rows)
    route = SketchRoute(CenterSet(centers, False, basis), kernel_dtype(rows.dtype))
    state = route.new_state(full_rows(rows, False), kept=False)
    sketches, slack = sketch_centers(centers, basis.frame, route._axes)
    apart = np.sqrt(plain.all_squared(state.pairs.view(np.int16), sketches))
    assert (
        apart <= np.sqrt(plain.all_squared(rows, centers)) * basis.scale + state.slack[:, None] + slack
    ).all()


@given(cases(), st.sampled_from([1, 8, 256]))
@settings(max_examples=40)
def test_projections_are_never_further_apart_than_rows(case, n_axes):
    rows = case[0][:70]
    basis = Basis.fit(rows[: len(rows) // 2 + 1], n_axes)
    values, errors = basis.project(rows)
    true = np.sqrt(plain.all_squared(rows, rows.astype(float))) * basis.scale
    assert (np.sqrt(plain.all_squared(values, values)) <= true + errors + errors[:, None]).all()


def test_a_wild_example_does_not_move_the_basis():
    rows = np.random.default_rng(0).normal(size=(500, 20))
    tame, wild = Basis.fit(rows), Basis.fit(np.vstack([rows, np.full(20, 1e9)]))
    assert (list(wild.origin), wild.scale) == (list(tame.origin), tame.scale)


@pytest.mark.parametrize("with_dark_rows", [False, True])
def test_no_centre_is_wrongly_pruned_on_bright_low_contrast_16_bit_data(with_dark_rows):
    rng = np.random.default_rng(0)
    rows = np.uint16(65500) + plain.patches(1500, 16) // 32
    if with_dark_rows:  # They move the origin far from the bright rows, and use up the sketches' range.
        rows[::3] -= 65000
    centers = rows[:60] + rng.uniform(-0.01, 0.01, (60, 256))
    centers[30:] = centers[:30] + rng.uniform(-1e-4, 1e-4, (30, 256))  # Finer than float32 at this level.
    search, full = Search(centers, Basis.fit(rows)), full_rows(rows, False)
    for route in filtering_routes():
        search.advance(full, tracked := search.track(full, route, kept=False), None)
        assert np.array_equal(tracked.state.labels, plain.all_squared(rows, centers).argmin(axis=1))


@given(cases(["uint8", "uint16"]))
def test_moving_rows_keeps_the_sums_exact(case):
    rows, centers, rng = case
    sums, counts = np.zeros(centers.shape, np.int64), np.zeros(len(centers), np.int64)
    old = np.full(len(rows), -1, np.int32)
    for _ in range(2):
        new = rng.integers(len(centers), size=len(rows), dtype=np.int32)
        moved = np.flatnonzero(old != new)
        step_sums.move_rows(full_rows(rows, False), 1.0, moved, old, new, step_sums.Sums(sums, counts))
        old = new
    members = new == np.arange(len(centers))[:, None]
    assert np.array_equal(sums, members.astype(np.int64) @ rows)
    assert np.array_equal(counts, members.sum(axis=1))


@given(cases(["uint8", "float64"]))
def test_weighted_sums_give_the_means_and_the_criterion(case):
    rows, centers, rng = case
    labels = rng.integers(len(centers), size=len(rows), dtype=np.int32)
    weights = rng.integers(3, size=len(rows)) / 3
    sums, totals = np.zeros(centers.shape), np.zeros(len(centers))
    cluster_sums.add_rows(for_kernels(rows), labels, weights, sums, totals)
    origin = rows.mean(axis=0)
    means, shifts, explained = cluster_sums.recenter(
        4 * sums, 0.25, totals, centers, origin, np.empty(centers.shape)
    )
    for j, mean in enumerate(means):
        pull = weights * (labels == j)
        expected = np.average(rows, axis=0, weights=pull) if pull.any() else centers[j]
        np.testing.assert_allclose(mean, expected, rtol=0, atol=1e-13 * float(np.abs(rows).max()))
    about_origin, about_centers = (
        weights @ np.square(rows - point).sum(axis=1) for point in (origin, centers[labels])
    )
    np.testing.assert_allclose(shifts, np.square(means - centers).sum(axis=1), 1e-12)
    assert abs(about_origin - explained.sum() - about_centers) <= 1e-9 * (about_origin + about_centers)


@given(st.integers(0, 1000), st.sampled_from([1e-4, 0.02, 1.0, 1e12]), st.integers(0, 40))
def test_robust_sums_give_the_same_means_however_they_are_shifted_and_split(seed, width, cut):
    rng = np.random.default_rng(seed)
    labels, rows = np.arange(40, dtype=np.int32) % 3, rng.normal(size=(40, 2))
    losses, weights = rng.random(40) * 2, rng.integers(1, 4, 40) * 1.0
    parts = [ShiftedSums.empty(width, 4, 2) for _ in range(2)]
    for part, some in zip([0, 1, 1], np.split(np.arange(40), [cut // 2, cut]), strict=True):
        pulls = parts[part].weigh(labels[some], losses[some], weights[some])
        cluster_sums.add_rows(rows[some], labels[some], pulls, parts[part].sums, parts[part].totals)
    total = parts[0].merged(parts[1])
    for j in range(3):
        pulls = weights[j::3] * np.exp((losses[j::3].min() - losses[j::3]) / width)
        np.testing.assert_allclose(total.sums[j] / total.totals[j], np.average(rows[j::3], 0, pulls), 1e-9)
    if width > 1e6:
        expected = np.average(losses, weights=weights)
    else:
        expected = -width * logsumexp(-losses / width, b=weights / weights.sum())
    np.testing.assert_allclose(total.criterion(), expected, 1e-10)


def test_all_distances_keep_their_digits_on_bright_data():
    rows = np.uint16(65000) + plain.patches(50) // 16
    centers = rows[:5].astype(float)
    np.testing.assert_allclose(AllDistances(centers)(rows), np.sqrt(plain.all_squared(rows, centers)))
