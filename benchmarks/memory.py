"""Is `--memory` kept, and is a plan near the truth? Each command runs at the least limit that it accepts.

The inputs have the shapes that strain a plan. Peak over plan should lie between a half and 1.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from dask.utils import parse_bytes
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Settings, report
from distfrag._runtime.memory import BARE_BYTES

_WHOLE_IMAGES = [
    "ingest {} --images -o images.zarr",
    "words {} -o words",
    "features {} -o features.zarr",
    "segment {} -k 3 --window 9 -o segments",
    "novelty {} -o novelty",
    "motifs {} -o motifs",
    "apply novelty/novelty.zarr images.zarr -o applied.zarr",
    "export scores novelty/novelty.zarr -o scores.csv",
    "export occurrences motifs/motifs.zarr -o occurrences.csv",
    "report segments -o segments.html",
]
_CLEAN = "clean {} -o cleaned"
_PATCHES = [
    "ingest {} --size 8 -o patches.zarr",
    "fragment patches.zarr -o fragments.zarr",
    "syntax fragments.zarr -o syntax.zarr",
    "decode fragments.zarr -o decoded.zarr",
    "mean patches.zarr -o mean.npy",
    "sweep patches.zarr -k 4,8 --held-out 0.3 --max-iter 5 -o sweep",
    "run {} --size 8 --max-iter 5 -o run",
]


# The kernel's own count for this program. That of `getrusage` would begin at the benchmark's peak.
_COMMAND = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read()))
from distfrag._cli.app import main; main()
"""


def _run(line: str, limit: int, folder: Path) -> tuple[int, str, int]:
    """Return a command's exit code, its messages and its peak resident size."""
    command = [sys.executable, "-c", _COMMAND, *shlex.split(line), "--memory", str(limit)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stderr, 1024 * int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1])


def at_least_limit(line: str, folder: Path) -> tuple[int, int, str]:
    """Return the least limit that a command accepts, its peak under that, and its error if it failed."""
    limit = BARE_BYTES
    while True:
        code, messages, peak = _run(line, limit, folder)
        needed = re.search(r"needs ([\d.]+ \w+) but --memory allows", messages) if code else None
        if needed is None or parse_bytes(needed[1]) <= limit:
            return limit, peak, messages.splitlines()[-1] if code else ""
        limit = parse_bytes(needed[1])


def _measure(shape: str, lines: Sequence[str], name: str, folder: Path) -> None:
    for line in (each.format(name) for each in lines):
        limit, peak, error = at_least_limit(line, folder)
        outcome = {"error": error} if error else {"peak_over_plan": peak / limit}
        report(shape, command=line, plan_mb=limit // 10**6, peak_mb=peak // 10**6, **outcome)


def _blobs(shape: tuple[int, ...]) -> np.ndarray:
    noise = gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5, axes=(1, 2))
    return np.clip(128 + 200 * noise, 0, 255).astype(np.uint8)


def bench_tiny_images(settings: Settings) -> None:
    np.save(settings.scratch / "tiny.npy", _blobs((300 if settings.quick else 5000, 16, 16)))
    _measure("tiny images", [*_WHOLE_IMAGES, _CLEAN, *_PATCHES], "tiny.npy --axes IYX", settings.scratch)


def bench_many_bands(settings: Settings) -> None:
    np.save(settings.scratch / "bands.npy", _blobs((1, 128, 128, 20 if settings.quick else 200))[0])
    _measure("many bands", _WHOLE_IMAGES + _PATCHES, "bands.npy --axes YXC --channels keep", settings.scratch)
    _measure("many bands", [_CLEAN], "bands.npy --axes YXC", settings.scratch)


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
    np.save(settings.scratch / "queries.npy", rng.normal(size=(2000, 16)))
    lines = [
        "ingest {} --vectors --id-column id -o vectors.zarr",
        "kmeans vectors.zarr -k 16 --max-iter 5 -o kmeans.zarr",
        "apply kmeans.zarr vectors.zarr -o applied.zarr",
        "export labels kmeans.zarr -o labels.csv",
        "duplicates vectors.zarr --within 1 -o copies.csv",
        "subset kmeans.zarr -n 10000 -o subset.csv",
        "search vectors.zarr queries.npy -o found.csv",
        "report kmeans.zarr -o report.html",
    ]
    _measure("long text", lines, "vectors.parquet", settings.scratch)


def bench_full_blocks(settings: Settings) -> None:
    """Large files of several formats, and 400 MB of vectors. No task is smaller than it is planned to be."""
    (folder := settings.scratch / "large").mkdir(exist_ok=True)
    picture = np.tile(_blobs((1, 600, 600, 3))[0], (1, 1, 1) if settings.quick else (4, 5, 1))
    for number, suffix in enumerate(["png", "jpg", "webp", "jp2", "tif"]):
        Image.fromarray(np.roll(picture, 100 * number, 1)).save(folder / f"{number}.{suffix}")
    shape = (2000 if settings.quick else 400_000, 256)
    np.save(settings.scratch / "rows.npy", np.random.default_rng(0).random(shape, np.float32))
    lines = [
        "ingest rows.npy --vectors -o rows.zarr",
        "kmeans rows.zarr -k 64 --max-iter 3 -o centres.zarr",
        "ingest {} --images --channels rgb -o images.zarr",
        "ingest {} --size 16 --channels rgb -o patches.zarr",
        "mean patches.zarr -o mean.npy",
        "segment images.zarr -k 3 -o segments",
        "report segments -o segments.html",
        "export maps segments -o maps",
        "export maps segments --format png -o pictures",
        "kmeans patches.zarr -k 8 --max-iter 2 -o kmeans.zarr",
        "export labels kmeans.zarr -o labels.parquet",
        "export maps kmeans.zarr -o clusters",
    ]
    _measure("full blocks", lines, "large", settings.scratch)
