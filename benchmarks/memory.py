"""Is `--memory` kept, and is a plan near the truth? Each command runs at the least limit that it accepts.

The inputs have the shapes that strain a plan. Peak over plan should lie between a half and 1.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from dask.utils import parse_bytes
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Settings, report
from distfrag._runtime.memory import PROCESS_BYTES

_WHOLE_IMAGES = [
    "ingest {} --images -o images.zarr",
    "words {} -o words",
    "features {} -o features.zarr",
    "segment {} -k 3 -o segments",
    "novelty {} -o novelty",
    "motifs {} -o motifs",
    "apply novelty/novelty.zarr {} -o applied.zarr",
    "export scores novelty/novelty.zarr -o scores.csv",
    "export occurrences motifs/motifs.zarr -o occurrences.csv",
    "report segments -o segments.html",
]
_PATCHES = [
    "ingest {} --size 8 -o patches.zarr",
    "fragment patches.zarr -o fragments.zarr",
    "syntax fragments.zarr -o syntax.zarr",
    "decode fragments.zarr -o decoded.zarr",
    "mean patches.zarr -o mean.npy",
    "sweep patches.zarr -k 4,8 --max-iter 5 -o sweep",
    "run {} --size 8 --max-iter 5 -o run",
]


def _run(line: str, limit: int, folder: Path) -> tuple[int, str, int]:
    """Return a command's exit code, its messages and its peak resident size, which the kernel counts."""
    with tempfile.TemporaryFile("w+") as messages:
        command = [sys.executable, "-m", "distfrag", *shlex.split(line), "--memory", str(limit)]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        messages.seek(0)
        return process.returncode, messages.read(), usage.ru_maxrss * 1024


def _measure(shape: str, lines: Sequence[str], name: str, folder: Path) -> None:
    for line in (each.format(name) for each in lines):
        limit = PROCESS_BYTES + 1
        while True:
            code, messages, peak = _run(line, limit, folder)
            needed = re.search(r"needs ([\d.]+ \w+) but --memory allows", messages) if code else None
            if needed is None or parse_bytes(needed[1]) <= limit:
                break
            limit = parse_bytes(needed[1])
        outcome = {"error": messages.splitlines()[-1]} if code else {"peak_over_plan": peak / limit}
        report(shape, command=line, plan_mb=limit // 10**6, peak_mb=peak // 10**6, **outcome)


def _blobs(shape: tuple[int, ...]) -> np.ndarray:
    noise = gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5, axes=(1, 2))
    return np.clip(128 + 200 * noise, 0, 255).astype(np.uint8)


def bench_tiny_images(settings: Settings) -> None:
    np.save(settings.scratch / "tiny.npy", _blobs((300 if settings.quick else 5000, 16, 16)))
    _measure("tiny images", _WHOLE_IMAGES + _PATCHES, "tiny.npy --axes IYX", settings.scratch)


def bench_many_bands(settings: Settings) -> None:
    np.save(settings.scratch / "bands.npy", _blobs((1, 128, 128, 20 if settings.quick else 200))[0])
    _measure("many bands", _WHOLE_IMAGES + _PATCHES, "bands.npy --axes YXC --channels keep", settings.scratch)


def bench_dense_finds(settings: Settings) -> None:
    """One image that is filled with small glyphs."""
    rng, count = np.random.default_rng(0), 100 if settings.quick else 890
    glyphs = np.full((6, 9, 9), 255, np.uint8)
    glyphs[:, 2:7, 2:7] = 255 * rng.integers(2, size=(6, 5, 5))
    sheet = glyphs[rng.integers(6, size=(count, count))].transpose(0, 2, 1, 3).reshape(9 * count, -1)
    np.save(settings.scratch / "glyphs.npy", sheet)
    lines = [
        "motifs {} --max-size 16 -o motifs",
        "export occurrences motifs/motifs.zarr -o occurrences.csv",
        "export maps motifs/motifs.zarr -o maps",
    ]
    _measure("dense finds", lines, "glyphs.npy", settings.scratch)


def bench_long_text(settings: Settings) -> None:
    """Vectors whose ids take 1 kB each."""
    rng, count = np.random.default_rng(0), 20_000 if settings.quick else 300_000
    vectors = pyarrow.FixedSizeListArray.from_arrays(rng.normal(size=count * 16).astype(np.float32), 16)
    table = pyarrow.table({"id": [rng.bytes(500).hex() for _ in range(count)], "vector": vectors})
    pyarrow.parquet.write_table(table, settings.scratch / "vectors.parquet")
    lines = [
        "ingest {} --vectors --id-column id -o vectors.zarr",
        "kmeans vectors.zarr -k 16 --max-iter 5 -o kmeans.zarr",
        "apply kmeans.zarr vectors.zarr -o applied.zarr",
        "export labels kmeans.zarr -o labels.csv",
        "duplicates vectors.zarr --within 1 -o copies.csv",
        "subset kmeans.zarr -n 10000 -o subset.csv",
        "report kmeans.zarr -o report.html",
    ]
    _measure("long text", lines, "vectors.parquet", settings.scratch)
