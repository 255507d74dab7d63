"""Little memory, nowhere to write, and a damaged cache of compiled kernels."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask.local
import h5py
import numpy as np
import pytest
from PIL import Image

import distfrag as package
from benchmarks.memory import at_least_limit
from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.kernels import merge_lists, variance
from distfrag._runtime.kernels import jit, simd
from distfrag._runtime.kernels.jit import _Entries
from distfrag._runtime.memory import PROCESS_BYTES, TooLittleMemoryError, process_bytes
from distfrag._runtime.passes import run_pass
from tests.jobs.harness import distfrag, distfrag_here, save_scene

CAP = 700_000_000
CAPPED = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
try:
    bytearray({CAP})
except MemoryError:
    from distfrag._cli.app import main; main()
raise SystemExit("the cap does not hold here")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
@pytest.mark.slow
def test_a_run_on_more_data_than_a_hard_cap_allows(tmp_path):
    save_scene(tmp_path / "scene.png", 520, 520)
    options = "--size 64 --stride 1 -k 4 --max-iter 2 --fragment-sample 20 --syntax-sample 200 --max-levels 2"
    # BLAS reserves a buffer for each core of the machine, which the cap would count though it is not used.
    summary = distfrag(
        tmp_path,
        *f"run scene.png -o out {options} --threads 2".split(),
        launcher=("-c", CAPPED),
        environment={"OPENBLAS_NUM_THREADS": "1"},
    ).summary
    assert summary["n_patches"] * 64 * 64 > 1.2 * CAP
    assert summary["syntax"]["n_patches"] == summary["n_patches"]
    assert 0 < summary["fragment"]["distortion"] <= summary["fragment"]["alpha"]
    shutil.rmtree(tmp_path / "out")


class Generated:
    """A billion patches, of which each holds its own number modulo 251."""

    shape, dtype = (10**9, 32, 32), np.dtype(np.uint8)

    def __getitem__(self, rows):
        numbers = np.arange(*rows.indices(10**9)) % 251
        return np.broadcast_to(numbers.astype(np.uint8)[:, None, None], (len(numbers), 32, 32))


def test_the_driver_and_the_graph_stay_small_at_a_billion_patches(monkeypatch):
    sizes, get = [], dask.local.get_async

    def measured(submit, threads, graph, *rest, **more):
        sizes.append(len(graph))
        return get(submit, threads, graph, *rest, **more)

    monkeypatch.setattr(dask.local, "get_async", measured)
    rows = Rows(Generated())
    with package.resources(threads=1):
        run_pass(rows, len, int.__add__, blocks=[0], title="loading libraries")
        tracemalloc.start()
        try:
            count = run_pass(rows, len, int.__add__, title="counting")
            chosen = sample_indices(rows.n_rows, 20, np.random.default_rng(0))
            sample = rows.take(chosen)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert count == 10**9
    np.testing.assert_array_equal(sample[:, -1], chosen % 251)
    assert max(sizes) < 3000
    assert peak < 25_000_000  # A bit for each patch would be 125 MB.


def test_a_job_at_its_least_limit_is_not_refused_as_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 2)
    monkeypatch.setattr("distfrag._runtime.job._CHECKSUMS_PER_TASK", 4)
    np.save(rows := tmp_path / "rows.npy", np.ones((40, 3), np.float32))
    with pytest.raises(TooLittleMemoryError) as refusal:
        package.ingest(rows, tmp_path / "v.zarr", vectors=True, memory=process_bytes() + 10**6)
    assert (
        package.ingest(rows, tmp_path / "v.zarr", vectors=True, memory=refusal.value.needed)["n_patches"]
        == 40
    )


@pytest.mark.slow
def test_jobs_without_kernels_need_little_and_keep_within_their_least_limits(tmp_path):
    Image.fromarray(np.zeros((2000, 2000, 4), np.uint8), "CMYK").save(tmp_path / "inks.jpg")
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        file.create_dataset("heights", data=np.ones((64, 64), np.int16)).attrs["scale_factor"] = 0.1
    for line in (
        "ingest inks.jpg --images -o inks.zarr",
        "ingest packed.h5 --size 8 -o patches.zarr",
        "mean patches.zarr",
    ):
        limit, peak, error = at_least_limit(line, tmp_path)
        assert not error
        assert limit / 2 <= peak <= limit < PROCESS_BYTES, line


def without_privilege():
    """Return what to put before a command so that file modes bind it, even if we are root."""
    if os.geteuid():
        return []
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("root needs util-linux's setpriv to give up writing everywhere")
    return prefix


def test_a_read_only_install_with_no_writable_home_runs(tmp_path):
    prefix, locked, patches = without_privilege(), tmp_path / "locked", tmp_path / "patches.zarr"
    package.ingest(save_scene(tmp_path / "scene.png", 64, 64), patches, size=8)
    shutil.copytree(
        Path(package.__file__).parent, locked / "distfrag", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))
    }
    command = "kmeans", patches, "-k", "3", "--loss", "kl", "--max-iter", "2"
    subprocess.run(["chmod", "-R", "a-w", locked], check=True)
    try:
        assert subprocess.run([*prefix, "touch", locked / "proof"], capture_output=True).returncode
        result = subprocess.run(
            [
                *prefix,
                sys.executable,
                "-m",
                "distfrag",
                *command,
                "-o",
                tmp_path / "k.zarr",
                "--workers=1",
                "--json",
            ],
            cwd=locked,
            env={**environment, "HOME": str(locked)},
            capture_output=True,
            text=True,
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", locked], check=True)
    assert result.returncode == 0, result.stderr
    assert "set NUMBA_CACHE_DIR" in result.stderr  # So it was the locked copy that ran.
    assert json.loads(result.stdout)["mse"] == distfrag_here(*command, "-o", tmp_path / "here.zarr")["mse"]


KERNEL = """
import numpy as np
from distfrag._methods.fragments.kernels.variance import add_deviations
sums, squares = np.zeros((2, 1))
add_deviations(np.array([[3], [4]], np.uint8), np.zeros(1), sums, squares)
print(sums[0], squares[0], sum(add_deviations.stats.cache_hits.values()))
"""


def test_a_truncated_cache_costs_one_compilation(tmp_path):
    def cache_hits():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        *results, hits = subprocess.check_output([sys.executable, "-c", KERNEL], env=environment).split()
        assert results == [b"7.0", b"25.0"]
        return int(hits)

    assert cache_hits() == 0
    (file,) = tmp_path.rglob("*.nb?")
    os.truncate(file, file.stat().st_size // 2)
    assert cache_hits() == 0
    assert cache_hits() == 1


def test_the_cache_never_gives_another_kernel_s_code(tmp_path):
    def entries(source):
        return _Entries(str(tmp_path), "kernel", source)

    keys = [(signature, processor, "bytecode") for signature in "ab" for processor in ("old", "new")]
    for key in keys:
        entries("today").save(key, f"code for {key}")
    assert [entries("today").load(key) for key in keys] == [f"code for {key}" for key in keys]
    with pytest.raises(FileNotFoundError):  # The cache takes that for a miss.
        entries("edited").load(keys[0])
    first, second, *_ = tmp_path.iterdir()
    shutil.copy(first, second)
    assert sum(entries("today").load(key) is None for key in keys) == 1


def test_a_kernel_is_compiled_again_when_a_module_that_it_inlines_changes(tmp_path, monkeypatch):
    def digest():
        jit._source_digest.cache_clear()
        return jit._source_digest(merge_lists.__name__)

    before = digest()
    monkeypatch.setattr(variance, "__file__", str(tmp_path / "edited.py"))
    (tmp_path / "edited.py").write_text("")
    assert digest() == before
    monkeypatch.setattr(simd, "__file__", str(tmp_path / "edited.py"))
    assert digest() != before
    jit._source_digest.cache_clear()
