"""The search's portable forms, run in a process that is compiled for an older processor."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from distfrag import KMeans, RobustKMeans
from distfrag._neighbours.kernels import instructions
from distfrag._neighbours.search import Search, filtering_routes
from distfrag._runtime.stores.store import digest

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "OPENBLAS_CORETYPE": "Haswell"}


def digest_of_fits(patch):
    """Fit by the quantised route, whichever is quicker here, and count the steps that revised bounds."""
    rng, found, revised = np.random.default_rng(0), [], []
    route = filtering_routes()[1]
    revise = route._revise
    patch.setattr(Search, "quickest_route", lambda *_, kept: route)
    patch.setattr(route, "_revise", lambda *args: revised.append(True) or revise(*args))
    X = rng.normal(size=(40, 100))[rng.integers(40, size=3000)] + rng.normal(size=(3000, 100))
    for rows, metric in ((np.uint8(X * 16 + 128), "euclidean"), (np.float16(X), "cosine")):
        for model in (KMeans(90), RobustKMeans(90, sigma=1.0 if metric == "cosine" else 300.0)):
            model.set_params(init=rows[-90:], metric=metric, max_iter=12, tol=0).fit(rows)
            found += [model.cluster_centers_, model.history_, model.labels_, model.inertia_]
    assert sum(revised) >= 20
    return digest(*found)


@pytest.fixture(scope="module")
def elsewhere():
    root = Path(__file__).parents[2]
    return subprocess.check_output(
        [sys.executable, __file__], env=os.environ | AVX2 | {"PYTHONPATH": str(root)}, text=True
    )


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the portable forms are the only ones here")
def test_fits_have_the_same_bits_without_avx_512(multiplier, elsewhere, monkeypatch):
    assert elsewhere.split() == ["False", digest_of_fits(monkeypatch)]


if __name__ == "__main__":
    print(instructions.HAS_VNNI, digest_of_fits(pytest.MonkeyPatch()))
