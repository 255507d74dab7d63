import dask.array as da
import numpy as np
import pytest

from distfrag import InformationKMeans, InputError, KMeans, RobustKMeans, jobs, load, resources
from distfrag._encoders.fitting import fit_quietly
from tests.words.pictures import two_workers

pytestmark = pytest.mark.filterwarnings("ignore:only . of 7 clusters", "ignore:the fit ignored")

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(6, 12))[RNG.integers(6, size=640)] * 3 + RNG.normal(size=(640, 12)) + 20
ROWS[::97] *= 40  # Far from all centres, so that robust sums must shift.
WEIGHTS = RNG.integers(3, size=640).astype(float)


@pytest.fixture(autouse=True)
def small_batches(on_card, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 40)
    monkeypatch.setattr("distfrag._neighbours.card.rows.BATCH_ROWS", 240)


def fitted(estimator, rows=ROWS, weights=None, **options):
    start = np.asarray(rows[:7], np.float64) + np.eye(7, 12) * [
        [0],
        [0],
        [0],
        [0],
        [0],
        [0],
        [1e4],
    ]  # One is empty.
    options = {
        "init": start,
        "max_iter": 3,
        **({"sigma": 4.0} if estimator is RobustKMeans else {}),
        **options,
    }
    return estimator(7, random_state=0, **options).fit(rows, sample_weight=weights)


@pytest.mark.parametrize(
    ("dtype", "weights", "options"),
    [
        ("float16", None, {}),
        ("uint16", None, {}),
        ("float32", WEIGHTS, {}),
        ("float64", WEIGHTS, {"metric": "cosine"}),
        ("float32", None, {"init": "k-means++"}),
    ],
)
@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_a_fit_agrees_with_the_processor_to_rounding(estimator, dtype, weights, options, on_card):
    rows = ROWS.astype(dtype)
    with on_card():
        model = fitted(estimator, rows, weights, **options)
    plain = fitted(estimator, rows, weights, **options)
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_, rtol=1e-7)
    np.testing.assert_allclose(model.history_, plain.history_, rtol=1e-7)
    np.testing.assert_array_equal(model.labels_, model.predict(rows))


def test_a_start_of_many_centres_is_the_processors(on_card):
    model = RobustKMeans(40, max_iter=1, random_state=0)
    plain = model.fit(ROWS).cluster_centers_, model.sigma_
    with on_card():
        np.testing.assert_allclose(model.fit(ROWS).cluster_centers_, plain[0], rtol=1e-9)
    assert model.sigma_ == plain[1]


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_the_bits_are_the_same_on_workers_and_when_rows_are_streamed(estimator, on_card, monkeypatch):
    from distfrag._methods.kmeans import card_steps

    sent, send = [], card_steps.sent
    monkeypatch.setattr(card_steps, "sent", lambda *given: sent.append(1) or send(*given))
    with on_card(threads=1):
        model = fitted(estimator)
        assert len(sent) == 3  # Each batch went to the card once.
        np.testing.assert_allclose(
            fitted(estimator, da.from_array(ROWS)).cluster_centers_, model.cluster_centers_
        )
    with on_card(), two_workers():
        np.testing.assert_array_equal(fitted(estimator).cluster_centers_, model.cluster_centers_)
    sent.clear()
    monkeypatch.setattr(card_steps, "has_room", lambda _: False)
    with on_card(threads=2):
        np.testing.assert_array_equal(fitted(estimator).cluster_centers_, model.cluster_centers_)
    assert len(sent) >= 3 * model.n_iter_


def test_a_command_resumes_to_the_same_bits_but_not_on_the_other_device(tmp_path, monkeypatch):
    from distfrag._methods.kmeans.card_steps import CardRobustDescent

    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((240, 12), np.float32))
    jobs.ingest(tmp_path / "rows.npy", rows := tmp_path / "rows.zarr", vectors=True)
    monkeypatch.setattr(CardRobustDescent, "checkpoint_seconds", 0)
    options, step, steps = (
        {"n_clusters": 9, "max_iter": 4, "init_size": 20},
        CardRobustDescent.step,
        iter([1, 1, 0]),
    )
    jobs.kmeans(rows, tmp_path / "whole.zarr", device="cuda", **options)
    with monkeypatch.context() as patch:
        patch.setattr(CardRobustDescent, "step", lambda *given: 1 / next(steps) and step(*given))
        with pytest.raises(ZeroDivisionError):
            jobs.kmeans(rows, tmp_path / "cut.zarr", device="cuda", **options)
    with pytest.raises(InputError, match="device"):
        jobs.kmeans(rows, tmp_path / "cut.zarr", **options)
    assert jobs.kmeans(rows, tmp_path / "cut.zarr", device="cuda", **options)["resumed_from_step"] == 2
    np.testing.assert_array_equal(
        *(load(tmp_path / name).cluster_centers_ for name in ("cut.zarr", "whole.zarr"))
    )


@pytest.mark.parametrize("model", [InformationKMeans(2), KMeans(2, algorithm="graph")])
def test_what_a_card_cannot_do_is_refused(model):
    with resources(device="cuda"), pytest.raises(InputError, match="leave `device` out"):
        model.fit(np.abs(ROWS))


def test_only_a_driver_of_workers_may_lack_a_card_for_its_samples(on_card, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    model = KMeans(3, random_state=0)
    with on_card():
        with pytest.raises(InputError, match="needs a card"):
            fit_quietly(model, ROWS)
        with two_workers():
            centers = fit_quietly(model, ROWS).cluster_centers_
    np.testing.assert_array_equal(centers, model.fit(ROWS).cluster_centers_)
