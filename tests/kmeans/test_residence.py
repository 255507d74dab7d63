"""A step has three ways through the rows: block by block, span by span, and all spans in one kernel."""

import numpy as np
import pytest
import zarr

from distfrag import KMeans, RobustKMeans, resources
from distfrag._data.rows.arrays import Rows
from distfrag._methods.kmeans import resident_steps, workspace
from distfrag._neighbours.routes.direct import DirectRoute
from distfrag._neighbours.routes.quantised import QuantisedRoute
from distfrag._neighbours.routes.sketches import SketchRoute
from distfrag._neighbours.search import Search

pytestmark = pytest.mark.filterwarnings("ignore:the fit ignored", "ignore:only . of 12")

RNG = np.random.default_rng(0)
X = (4 * RNG.normal(size=(9, 20))[RNG.integers(9, size=2700)] + RNG.normal(size=(2700, 20))).astype("f4")
WEIGHTS = RNG.integers(3, size=len(X)) * RNG.random(len(X))
START = X[:12] * np.linspace(1, 3, 12)[:, None]
CASES = {
    "whole sums": (KMeans(12, init=START), None),
    "weighted sums": (KMeans(12, init=START), WEIGHTS),
    "robust": (RobustKMeans(12, init=START, sigma=9), WEIGHTS),
    "far from all centres": (RobustKMeans(12, init=START, sigma=0.3), None),
    "restarts on the sphere": (KMeans(12, n_init=2, metric="cosine", random_state=0), None),
}


@pytest.fixture
def whole_steps(monkeypatch):
    calls, call = [], resident_steps.ResidentSteps._call
    monkeypatch.setattr(resident_steps.ResidentSteps, "_call", lambda *given: calls.append(call(*given)))
    return calls


@pytest.mark.parametrize(
    ("case", "route", "span_bytes"),
    [
        *((case, QuantisedRoute, 1 << 30) for case in CASES),
        ("robust", SketchRoute, 20_000),
        ("robust", QuantisedRoute, 0),
        ("whole sums", DirectRoute, 1 << 30),
    ],
)
def test_each_way_gives_the_same_bits(monkeypatch, whole_steps, case, route, span_bytes):
    model, weights = CASES[case]
    monkeypatch.setattr(Search, "quickest_route", lambda *_, kept: route)
    monkeypatch.setattr(workspace, "_SPAN_BYTES", span_bytes)

    def fitted(hold, threads):
        with resources(threads=threads):
            model.set_params(max_iter=6, tol=0).fit(Rows(hold(X), block_rows=23), sample_weight=weights)
        return model.cluster_centers_.tobytes(), model.history_.tolist(), model.inertia_

    expected = fitted(np.asarray, 1)
    assert len(whole_steps) >= 3
    assert fitted(np.asfortranarray, 5) == expected
    whole_steps.clear()
    monkeypatch.setattr(resident_steps, "_FEWEST_SPANS", len(X))
    assert fitted(np.asarray, 2) == expected
    monkeypatch.setattr(workspace, "_fits_cache", lambda *_: False)
    assert fitted(lambda rows: zarr.array(rows, chunks=(460, 20)), 2) == expected
    assert not whole_steps


def test_a_long_step_is_many_calls_so_that_it_can_be_stopped(monkeypatch, whole_steps):
    model = RobustKMeans(12, init=START, sigma=9, max_iter=2)
    expected = model.fit(Rows(X, block_rows=23)).cluster_centers_
    monkeypatch.setattr(resident_steps, "_CALL_WORK", 0)
    assert np.array_equal(model.fit(Rows(X, block_rows=23)).cluster_centers_, expected)
    assert len(whole_steps) > 20
