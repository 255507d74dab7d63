"""Divergences and starts give the same bits whatever instructions the processor has."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from distfrag import InformationKMeans
from distfrag._runtime.stores.store import digest

OLD_PROCESSOR = {
    "NUMBA_CPU_NAME": "x86-64",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Nehalem",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX2,-FMA,-AVX",
    "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
}


def digest_of_fits():
    rng = np.random.default_rng(0)
    counts = (
        rng.integers(1, 9, (20, 37))[rng.integers(20, size=3000)] * rng.integers(4, size=(3000, 37)) * 1.0
    )
    found = []
    for X in (counts, sparse.csr_array(counts)):
        for tau in (None, "auto"):
            model = InformationKMeans(20, tau=tau, max_iter=4, random_state=0).fit(X)
            found += [model.cluster_centers_, model.history_, model.transform(X), model.score_samples(X)]
    return digest(*found)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it turns off the vector instructions of x86")
def test_information_kmeans_has_the_same_bits_without_avx_or_fma():
    code = "from tests.kmeans.test_processors import digest_of_fits; print(digest_of_fits())"
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | OLD_PROCESSOR, cwd=Path(__file__).parents[2], text=True
    )
    assert elsewhere.strip() == digest_of_fits()
