"""Data far larger than `--memory`: peak PSS of the process tree, and time, at two sizes.

The smaller size has half the patches of the larger one. The stores go to the temporary folder,
which needs 20 GB; set TMPDIR to move it.
"""

import json
import shutil
import sys

import numpy as np
import zarr
from zarr.storage import MemoryStore

from benchmarks.harness import Settings, report, run_measured, shared

LIMIT = 1_500_000_000
ALLOWED_GROWTH = 1.15
CHUNK = (1 << 16, 4)  # Of the generated rows.
KMEANS = ("-k", 64, "--max-iter", 10, "--tol", 0)  # The same number of steps at both sizes.


def _distfrag(*arguments: object) -> tuple[dict, float, int]:
    return run_measured("-m", "distfrag", *arguments, "--memory", LIMIT, "--json")


def _strides(settings: Settings) -> tuple[str, str]:
    return ("16x8", "8") if settings.quick else ("2x1", "1")


def _compare(work: str, small: dict, large: dict) -> None:
    growth = large["peak_pss"] / small["peak_pss"]
    report(
        f"{work}, larger size over smaller",
        patches=large["n_patches"] / small["n_patches"],
        time=large["seconds"] / small["seconds"],
        peak_pss=growth,
        both_exceed_the_limit=small["data_bytes"] > LIMIT,
        growth_under_15_percent=growth < ALLOWED_GROWTH,
    )


def _result(work: str, summary: dict, size: int, seconds: float, peak: int, **more: object) -> dict:
    count = summary["n_patches"]
    row = {"n_patches": count, "data_bytes": count * size**2, "seconds": seconds, "peak_pss": peak}
    report(work, **row, limit=LIMIT, within_limit=peak <= LIMIT, **more)
    return row


def bench_kmeans(settings: Settings) -> None:
    """k-means on the kitten photographs at --size 64 --stride 1, which is 16.5 GB."""
    patches, clusters, rows = settings.scratch / "patches.zarr", settings.scratch / "kmeans.zarr", []
    for stride in (None, *_strides(settings)):
        cut = _distfrag(
            "ingest", shared("data/kittens"), "-o", patches, "--size", 64, "--stride", stride or 16
        )
        summary, *cost = _distfrag("kmeans", patches, "-o", clusters, *KMEANS)
        if stride:  # The first round only compiles.
            _result("ingest, size 64", cut[0], 64, *cut[1:], stride=stride)
            rows.append(
                _result("kmeans, size 64", summary, 64, *cost, stride=stride, steps=summary["n_iter"])
            )
        for store in (patches, clusters):
            shutil.rmtree(store)
    _compare("kmeans", *rows)


def bench_run(settings: Settings) -> None:
    """Every stage on the kitten photographs at --size 32 --stride 1, which is 4.4 GB."""
    output, rows = settings.scratch / "out", []
    for stride in (None, *_strides(settings)):
        command = "run", shared("data/kittens"), "-o", output, "--size", 32, "--stride", stride or 32
        summary, *cost = _distfrag(*command, *KMEANS)
        if stride:
            stages = {name: stage["seconds"] for name, stage in summary.items() if isinstance(stage, dict)}
            rows.append(_result("run, size 32", summary, 32, *cost, stride=stride, stage_seconds=stages))
        shutil.rmtree(output)
    _compare("run", *rows)


def _generated(rows: slice) -> np.ndarray:
    """Make rows of four values around four levels."""
    noise = np.random.default_rng(rows.start).integers(0, 256, (rows.stop - rows.start, 4), np.uint8)
    return noise[:, :1] & 0xC0 | noise & 0x0F


class _GeneratingStore(MemoryStore):
    """Makes the uncompressed chunks of one array when they are read."""

    async def get(self, key, prototype, byte_range=None):
        if not key.startswith("c/"):
            return await super().get(key, prototype, byte_range)
        first = int(key.split("/")[1]) * CHUNK[0]
        return prototype.buffer.from_bytes(_generated(slice(first, first + CHUNK[0])).tobytes())


def _fit_generated(n_rows: int, form: str) -> dict:
    import dask.array as da
    import dask.local

    import distfrag

    sizes, get = [], dask.local.get_async
    dask.local.get_async = lambda submit, threads, graph, *rest, **options: (
        sizes.append(len(graph)) or get(submit, threads, graph, *rest, **options)
    )
    if form == "store":  # Tasks read their own blocks, as they do from a store.
        X = zarr.create_array(
            _GeneratingStore(), shape=(n_rows, 4), chunks=CHUNK, dtype=np.uint8, compressors=None
        )
    else:
        X = da.map_blocks(
            lambda block_info: _generated(slice(*block_info[None]["array-location"][0])),
            chunks=da.core.normalize_chunks(CHUNK, (n_rows, 4)),
            meta=np.empty((0, 0), np.uint8),
        )
    with distfrag.resources(memory="700MB"):
        model = distfrag.KMeans(4, max_iter=1, random_state=0).fit(X)
    return {
        "graph_tasks": max(sizes),
        "mse": model.inertia_ / (4 * n_rows),  # The noise's variance is 21.25.
        "lazy_labels": isinstance(model.labels_, da.Array),
    }


def bench_billion(settings: Settings) -> None:
    """One k-means step on a billion generated rows: the driver must stay as small as for a tenth."""
    for form in ("store", "dask array"):
        for n_rows in (10**6, 10**7) if settings.quick else (10**8, 10**9):
            facts, seconds, peak = run_measured("-m", "benchmarks.out_of_core", n_rows, form)
            report(
                "kmeans, generated rows", form=form, n_patches=n_rows, seconds=seconds, peak_pss=peak, **facts
            )


if __name__ == "__main__":
    print(json.dumps(_fit_generated(int(sys.argv[1]), sys.argv[2])))
