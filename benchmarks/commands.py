"""A small run of every command that writes, for the soak benchmark and the tests of refusals."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Case:
    """`line` reads `input` and writes `output`. Adding `other` makes it other work, and `bad` an error."""

    line: str
    input: str
    output: str
    other: str
    bad: str = "--threads 0"

    def arguments(self, *more: str) -> list[str]:
        return shlex.split(" ".join([self.line.format(self.input), "-o", self.output, *more]))


# In an order in which each finds its input.
CASES = {
    "ingest": Case("ingest {} --size 16 --stride 2", "scene.png", "p.zarr", "--stride 3", "--size 9000"),
    "kmeans": Case("kmeans {} -k 8 --max-iter 6", "p.zarr", "k.zarr", "-k 5", "-k 100000000"),
    "ingest images": Case("ingest {} --images", "scene.png", "i.zarr", "--log", "--size 8"),
    "kmeans of windows": Case(
        "kmeans {} -k 8 --max-iter 6 --size 16 --stride 2", "i.zarr", "ki.zarr", "--stride 3", "--size 9000"
    ),
    "export maps": Case("export maps {}", "ki.zarr", "maps", "--format png", "--format jpeg"),
    "fragment": Case("fragment {} --sample 100", "p.zarr", "f.zarr", "--sample 60", "--shard"),
    "syntax": Case("syntax {} --sample 200 --max-levels 3", "f.zarr", "s.zarr", "--seed 1", "--max-rules -1"),
    "apply centres": Case("apply k.zarr {}", "p.zarr", "ak.zarr", ""),
    "apply codebook": Case("apply f.zarr {}", "p.zarr", "af.zarr", ""),
    "apply grammar": Case("apply s.zarr {}", "f.zarr", "as.zarr", ""),
    "decode": Case("decode {}", "f.zarr", "d.zarr", "", "--format zarr --assemble"),
    "decode images": Case("decode {} --assemble", "f.zarr", "images", "--format tiff", "--format jpeg"),
    "mean": Case("mean {}", "p.zarr", "mean.npy", "--method directional", "--delta 2"),
    "words": Case("words {} -k 8 --sample 500", "scene.png", "words", "-k 6", "--size 9000"),
    "features": Case("features {} --words words", "scene.png", "f.parquet", "--grid 2", "--grid 9000"),
    "segment": Case("segment {} -k 2", "scene.png", "segments", "-k 3", "--window 1"),
    "novelty": Case("novelty {}", "scene.png", "novelty", "--seed 1", "--normal none.png"),
    "apply segmenter": Case("apply segments/segments.zarr {}", "scene.png", "ag.zarr", ""),
    "export scores": Case("export scores {}", "novelty/novelty.zarr", "scores.csv", "", "--patches 0:5"),
    "motifs": Case("motifs {} --max-size 16", "scene.png", "motifs", "--max-size 20", "--max-size 0"),
    "apply motifs": Case("apply motifs/motifs.zarr {}", "scene.png", "am.zarr", ""),
    "export occurrences": Case("export occurrences {}", "motifs/motifs.zarr", "places.parquet", ""),
    "clean": Case("clean {}", "scene.png", "cleaned", "--no-exif", "--against none.png"),
    "export review": Case("export review {}", "cleaned/review.zarr", "review.csv", "", "--patches 0:5"),
    "ingest vectors": Case("ingest {} --vectors", "rows.npy", "v.zarr", "", "--size 8"),
    "search": Case("search {} scene.png", "p.zarr", "found.csv", "-n 3", "-n 0"),
    "sweep": Case("sweep {} -k 2,4 --max-iter 6", "p.zarr", "sweep", "--seed 1", "--held-out 2"),
    "duplicates": Case("duplicates {} --within 90", "p.zarr", "copies.zarr", "--within 80", "--metric x"),
    "duplicates table": Case(
        "duplicates {} --within 90", "p.zarr", "copies.csv", "--within 80", "--metric x"
    ),
    "export duplicates": Case("export duplicates {}", "copies.zarr", "copies.parquet", "", "--patches 0:5"),
    "subset": Case("subset {} -n 20 --without-copies 90", "k.zarr", "subset.csv", "--seed 1", "-n 100000000"),
    "run": Case(
        "run {} --size 16 --stride 4 -k 8 --max-iter 6 --fragment-sample 60 --max-levels 2",
        "scene.png",
        "out",
        "--stride 5",
        "-k 100000000",
    ),
    "report": Case("report {} --sample 20", "out", "report.html", "--seed 1", "--bands 7"),
    "export labels": Case("export labels {}", "out", "labels.csv", "--patches 0:5", "--patches x"),
    "export parquet": Case("export labels {}", "k.zarr", "labels.parquet", "--patches 0:5", "--patches x"),
    "export trees": Case(
        "export trees {} --patches :50", "out", "trees.jsonl", "--patches :5", "--patches x"
    ),
}


def make_inputs(folder: Path, side: int) -> None:
    """Write the files that the cases start from: an image of noisy flat shapes, and vectors."""
    rng, image = np.random.default_rng(0), np.full((side, side), 90, np.uint8)
    for top, left, tall, wide in rng.integers([0, 0, 4, 4], [side, side, 24, 24], (side * side // 150, 4)):
        image[top : top + tall, left : left + wide] = 50 * rng.integers(5)
    Image.fromarray(image + rng.integers(0, 6, image.shape, np.uint8)).save(folder / "scene.png")
    np.save(folder / "rows.npy", rng.standard_normal((side * side, 48)).astype(np.float16))


def _without_times(file: Path) -> bytes:
    if file.suffix == ".html":
        return b"a report" if file.read_bytes().rstrip().endswith(b"</html>") else b"part of a report"
    content = file.read_bytes()
    manifest = json.loads(content).get("attributes", {}).get("distfrag") if file.name == "zarr.json" else None
    return content if manifest is None else f"{manifest['complete']} {manifest['fingerprint']}".encode()


def contents(output: Path, *, working_files: bool = True) -> dict[str, bytes]:
    """Return an output's files. Reports and the roots of stores hold times, so they are summed up."""
    files = [output] if output.is_file() else sorted(file for file in output.rglob("*") if file.is_file())
    names = {str(file.relative_to(output)): file for file in files}
    kept = [name for name in names if working_files or not ("_work/" in name or name.endswith(".tmp"))]
    return {name: _without_times(names[name]) for name in kept}
