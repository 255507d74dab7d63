"""The default starts, and the default width of the robust loss."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import distfrag
from distfrag import InformationKMeans, KMeans, RobustKMeans
from distfrag._methods.kmeans.kernels.greedy import Offers, choose_greedily

DIGITS = load_digits().data[:800].astype(np.float32) * 15


@given(st.integers(0, 2**32), st.integers(1, 12))
def test_the_lazy_greedy_choice_is_the_plain_one(seed, count):
    rng = np.random.default_rng(seed)
    losses, table, weights = rng.random(15), 3 * rng.random((9, 15)), rng.random((9, 15))
    offers = Offers(np.arange(10) * 15, np.tile(np.arange(15), 9), table.ravel(), weights.ravel())
    found, expected = choose_greedily(offers, losses, count), []
    while len(expected) < count and (gains := (weights * (losses - table).clip(0)).sum(axis=1)).max() > 0:
        expected.append(gains.argmax())
        losses = np.minimum(losses, table[gains.argmax()])
    assert found.tolist() == expected


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_each_of_many_clusters_gets_a_centre_on_any_threads(estimator):
    rng = np.random.default_rng(0)
    truth, odds = rng.normal(size=(400, 16)), 1 / np.arange(100, 500)
    X = truth[rng.choice(400, 12_000, p=odds / odds.sum())] + 0.1 * rng.normal(size=(12_000, 16))
    X = X.astype(np.float32)
    found = []
    for threads in (1, 3):
        with distfrag.resources(threads=threads):
            found.append(estimator(400, max_iter=1, random_state=0).fit(X).cluster_centers_)
    np.testing.assert_array_equal(*found)
    assert cdist(truth, found[0]).min(axis=1).max() < 0.3


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans, InformationKMeans])
@pytest.mark.parametrize("copies", [1, 3])
def test_as_many_clusters_as_distinct_rows_fit_them_exactly(estimator, copies):
    assert estimator(210, random_state=0).fit(DIGITS[:210].repeat(copies, axis=0)).inertia_ < 1e-9


@pytest.mark.parametrize("unit", [2.0**-70, 2.0**70])
def test_the_start_does_not_depend_on_the_unit(unit):
    plain, scaled = (RobustKMeans(10, random_state=0).fit(DIGITS * np.float32(each)) for each in (1, unit))
    np.testing.assert_allclose(scaled.cluster_centers_ / unit, plain.cluster_centers_, atol=1e-3)


def noise(count, width=64):
    return np.random.default_rng([count, width]).standard_normal((count, width), np.float32)


BACKGROUNDS = {
    "55% bright": [240 + 2 * noise(980)],
    "98% bright": [240 + 2 * noise(40_000)],
    "90% zeros": [np.zeros((7200, 64))],
    "almost zeros": [0.01 * noise(3200)],
    "uneven light": [230 + 2 * noise(3200) + 5 * noise(3200, 1)],
    "black and white": [np.zeros((2000, 64)), 240 + 2 * noise(2000)],
    "repeated rows": [(DIGITS[:2] / 2 + 100).repeat(1500, axis=0)],
}
OUTLIERS = {
    "45% gross": [3000 * noise(650)],
    "of every size": [noise(600) * 10 ** (4 + noise(600, 1) / 2)],
    "on another scale": [50 * DIGITS[:400]],
    "with background": [2000 * noise(1500), 240 + 2 * noise(3000)],
    "with zeros": [2000 * noise(2800), np.zeros((3200, 64))],
}


def error_over_a_clean_fit(model):
    clean = KMeans(20, random_state=0).fit(DIGITS).inertia_
    return np.square(model.transform(DIGITS).min(axis=1)).sum() / clean


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BACKGROUNDS)
def test_background_does_not_hide_the_real_rows(name):
    model = RobustKMeans(20, random_state=0).fit(np.vstack([DIGITS, *BACKGROUNDS[name]], dtype=np.float32))
    assert error_over_a_clean_fit(model) < 1.15
    assert model.ignored_share_ == 0


@pytest.mark.parametrize("name", OUTLIERS)
def test_many_outliers_are_ignored_and_reported(name):
    X = np.vstack([DIGITS, *OUTLIERS[name]], dtype=np.float32)
    with pytest.warns(UserWarning, match=r"ignored \d\d% of the rows.*`sigma`"):
        model = RobustKMeans(20, random_state=0).fit(X)
    assert error_over_a_clean_fit(model) < 1.15
    assert model.ignored_share_ == pytest.approx(len(OUTLIERS[name][0]) / len(X), abs=0.005)


@pytest.mark.parametrize("others", [BACKGROUNDS["black and white"], OUTLIERS["with zeros"]])
@pytest.mark.filterwarnings("ignore:the fit ignored")
def test_many_centres_take_their_sigma_from_a_pilot(others):
    model = RobustKMeans(150, random_state=0).fit(np.vstack([DIGITS, *others], dtype=np.float32))
    clean = KMeans(150, random_state=0).fit(DIGITS).inertia_
    assert np.square(model.transform(DIGITS).min(axis=1)).sum() < 1.15 * clean


@pytest.mark.filterwarnings("error")
def test_background_does_not_hide_directions():
    X = np.vstack([DIGITS, 240 + 2 * noise(5000)])
    model, clean = (RobustKMeans(20, metric="cosine", random_state=0).fit(each) for each in (X, DIGITS))
    assert np.square(model.transform(DIGITS).min(axis=1)).sum() < 1.15 * clean.inertia_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_differ_mostly_in_level_are_not_ignored_beside_background(seed):
    real = np.random.default_rng(seed).uniform(0, 200, (1000, 1)) + 8 * noise(1000)
    X = np.vstack([real, 240 + 2 * noise(1300)], dtype=np.float32)
    model = RobustKMeans(5, random_state=seed).fit(X)
    assert model.inertia_ < 1.15 * KMeans(5, random_state=0).fit(X).inertia_


def test_given_centres_get_a_sigma_that_reaches_the_real_rows():
    X = np.vstack([DIGITS, *BACKGROUNDS["55% bright"]])
    assert error_over_a_clean_fit(RobustKMeans(20, init=X[781:801]).fit(X)) < 1.15


def test_histograms_of_background_do_not_hide_the_others():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(30, 0.4), 6)
    X = rng.multinomial(np.repeat([100, 20_000], [500, 2500]), topics[np.r_[np.arange(500) % 5, [5] * 2500]])
    model = InformationKMeans(6, tau="auto", random_state=0).fit(X)
    assert model.ignored_share_ < 0.01
    assert len(set(model.labels_[:5])) == 5


def test_the_command_reports_what_a_narrow_sigma_ignores(tmp_path, caplog):
    np.save(tmp_path / "rows.npy", np.vstack([DIGITS, np.zeros((1200, 64))], dtype="f4").reshape(-1, 8, 8))
    distfrag.ingest(tmp_path / "rows.npy", tmp_path / "patches.zarr")
    summary = distfrag.jobs.kmeans(tmp_path / "patches.zarr", tmp_path / "k.zarr", 3, sigma=1.0)
    assert summary["ignored_share"] == distfrag.load(tmp_path / "k.zarr").ignored_share_ == (800 - 2) / 2000
    assert "ignored 40% of the rows" in caplog.text
