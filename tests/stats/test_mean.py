import json
import math

import dask.array as da
import numpy as np
import pytest
from typer.testing import CliRunner

import distfrag
from benchmarks import means
from distfrag import InputError, robust_mean
from distfrag._cli.app import app
from distfrag._data.rows.arrays import Rows
from distfrag._methods.statistics import offsets
from tests.stats.reference import assert_close

every_estimator = pytest.mark.parametrize("options", means.ESTIMATORS.values(), ids=means.ESTIMATORS)


def heavy(n=400, d=6):
    return means.student(np.random.default_rng(0), n, d)


@pytest.mark.parametrize(
    ("law", "trials", "limits"),
    [(means.student, 400, (0.6, 0.7)), (means.pareto, 400, (0.8, 0.8)), (means.normal, 100, (1.05, 1.05))],
)
def test_error_beside_the_sample_mean(law, trials, limits):
    error = means.errors(law, trials, ["thresholded", "directional"])["error"]
    assert error["thresholded"] <= limits[0] * error["sample mean"]
    assert error["directional"] <= limits[1] * error["sample mean"]


@pytest.mark.parametrize("name", ["thresholded", "directional"])
def test_split_mode_covers_at_its_level(name):
    for law, d in ((means.student, 10), (means.pareto, 1), (means.spike, 1)):
        assert np.mean(means.coverage(law, d, 0.1, name, 60) > 1) <= 0.1
    assert np.mean(means.coverage(means.normal, 10, 0.1, name, 20, understate=1000) > 1) > 0.5


def test_split_mode_by_hand():
    X, level, total, largest = heavy(401), math.log(2 / 0.05), 126, 21
    groups = math.ceil(3.5 * level)
    centre = offsets.geometric_median(np.array([X[::2][g::groups].mean(axis=0) for g in range(groups)]))
    rho, z = 4.1 * math.sqrt(total / (201 // groups)), X[1::2] - centre
    lam = 4 * math.sqrt(2 * level / (1.2 * largest * 200))
    second = total + rho**2
    radius = math.sqrt(4 * total / 200) + math.sqrt(2.4 * largest * level / 200)
    radius += lam / 4 * math.sqrt(second * largest)
    radius += 4 / 27 * lam**2 * second * rho * (1 + rho * math.sqrt(0.6 * level / (largest * 200)))
    weights = np.minimum(1, 1 / (lam * np.linalg.norm(z, axis=1)))
    assert weights.min() < 1

    scales = {"delta": 0.05, "total_variance": total, "max_variance": largest}
    result = robust_mean(Rows(X, block_rows=7), **scales)
    assert (result.proven, result.certificate) == (True, None)
    assert_close([*result.mean, result.radius], [*(centre + weights @ z / 200), radius])
    other = robust_mean(X, "directional", **scales)
    error = math.sqrt(second / 200) + math.sqrt(2 * (largest + rho**2) * level / 200)
    assert_close(other.radius - other.certificate, error)


def test_estimated_scales_prove_nothing_and_refinement_pays_for_its_move():
    plain, refined = robust_mean(heavy(), "directional"), robust_mean(heavy(), "directional", refine=4)
    assert not plain.proven
    assert not refined.proven
    assert refined.radius > plain.radius
    assert_close(refined.radius - plain.radius, np.linalg.norm(refined.mean - plain.mean))


@every_estimator
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_it_follows_shifts_and_scales(options, scale):
    base, moved = robust_mean(heavy(), **options), robust_mean((heavy() + 1000) * scale, **options)
    np.testing.assert_allclose(moved.mean / scale - 1000, base.mean, atol=1e-6)
    np.testing.assert_allclose(moved.radius / scale, base.radius, rtol=1e-5)


@every_estimator
def test_an_astronomic_outlier_counts_no_more_than_a_large_one(options):
    results = []
    for size in (1e15, 1e300):
        X = heavy()
        X[17] = size
        results.append(robust_mean(X, **options))
    np.testing.assert_allclose(results[0].mean, results[1].mean, atol=1e-7)
    assert np.linalg.norm(results[1].mean) < results[1].radius < 2 * robust_mean(heavy(), **options).radius


@every_estimator
@pytest.mark.parametrize(
    "X", [np.arange(6.0).reshape(1, 2, 3), np.full((50, 2, 2, 3), 200, np.uint8), np.ones((9, 1), bool)]
)
def test_one_row_and_constant_rows(options, X):
    result = robust_mean(X, **options)
    np.testing.assert_array_equal(result.mean, X[0].astype(float), strict=True)
    assert (result.radius, result.proven) == (0, False)


@every_estimator
@pytest.mark.parametrize("shape", [(2, 1), (3, 4), (300, 1), (2, 1100)])
def test_few_rows_or_one_value(options, shape):
    X = heavy(*shape)
    result = robust_mean(X, **options)
    assert np.linalg.norm(result.mean - X.mean(axis=0)) < result.radius < np.inf


@every_estimator
def test_long_rows_without_a_matrix_agree_with_it(options, monkeypatch):
    X = heavy(300, 40) * np.geomspace(3, 0.1, 40)
    exact = robust_mean(X, **options)
    monkeypatch.setattr(offsets, "MATRIX_LIMIT", 39)
    found = robust_mean(X, **options)
    assert 0.98 * exact.max_variance <= found.max_variance <= exact.max_variance * (1 + 1e-12)
    assert np.linalg.norm(found.mean - exact.mean) < 0.02 * exact.radius
    assert exact.certificate is None or found.certificate > exact.certificate


@pytest.mark.parametrize(
    "options", [{}, {"method": "directional", "refine": 2}, {"method": "directional", "total_variance": 100}]
)
def test_the_same_bits_on_any_threads_or_workers(options):
    from distributed import Client

    X = heavy(120, 5)
    with distfrag.resources(threads=1):
        expected = robust_mean(Rows(X, block_rows=11), **options)
    with distfrag.resources(threads=3):
        found = [robust_mean(Rows(da.from_array(X, (17, 2)), block_rows=11), **options)]
    with Client(n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
        found.append(robust_mean(Rows(X, block_rows=11), **options))
    for result in found:
        assert (result.mean.tolist(), result.radius) == (expected.mean.tolist(), expected.radius)


def test_split_mode_with_blocks_of_one_row():
    found = robust_mean(Rows(heavy(50), block_rows=1), total_variance=126)
    assert_close(found.mean, robust_mean(heavy(50), total_variance=126).mean)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (heavy(), {"delta": 0}, "between 0 and 1"),
        (heavy(), {"delta": 1.5}, "between 0 and 1"),
        (heavy(), {"method": "median"}, "`method` must be one of"),
        (heavy(), {"refine": 2}, "only to the directional"),
        (heavy(), {"max_variance": 1}, "needs total_variance"),
        (heavy(), {"total_variance": 0}, "`total_variance` must be"),
        (heavy(), {"total_variance": 1, "max_variance": 2}, "exceeds total_variance"),
        (heavy(36), {"total_variance": 1}, "at least 37 rows, not 36"),
        (np.array([[1.0], [np.nan]]), {}, "NaN, first in row 1"),
        (heavy() * 1e200, {}, "so large"),
        (np.full((100, 2), 1e308), {}, "so large"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(InputError, match=message):
        robust_mean(X, **options)


def test_rows_too_long_for_the_memory_are_refused_before_any_is_read():
    X = da.zeros((100, 20_000, 20_000), dtype=np.uint8, chunks=(1, -1, -1))
    with distfrag.resources(memory="1GB"), pytest.raises(InputError, match=r"needs .* allows 1 GB"):
        robust_mean(X)


def test_the_command(tmp_path):
    X = np.random.default_rng(0).integers(256, size=(60, 4, 5), dtype=np.uint8)
    np.save(tmp_path / "stack.npy", X)
    distfrag.ingest(tmp_path / "stack.npy", tmp_path / "p.zarr")
    command = ["mean", str(tmp_path / "p.zarr"), "--json", "-o", str(tmp_path / "mean.npy")]

    summary = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    expected = robust_mean(X)
    assert (summary["n_patches"], summary["radius"], summary["proven"]) == (60, expected.radius, False)
    assert summary["mean"] == expected.mean.ravel().tolist()
    with pytest.raises(InputError, match="pass --overwrite"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    np.testing.assert_array_equal(np.load(tmp_path / "mean.npy"), expected.mean)

    split = ["--overwrite", "--method", "directional", "--delta", "0.1", "--total-variance", "4e5"]
    summary = json.loads(CliRunner().invoke(app, command + split, catch_exceptions=False).stdout)
    assert summary["proven"]
    assert summary["radius"] == robust_mean(X, "directional", 0.1, total_variance=4e5).radius
