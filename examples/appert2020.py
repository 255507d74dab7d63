"""The experiment of Appert 2020, on any three photographs.

    python examples/appert2020.py A.jpg B.jpg C.jpg -o experiment

It cuts 300 random patches of 300x300 grey pixels, fragments them to a distortion of 0.1 in 2,000 merges, and
analyses their syntax with 300 rules and 300 classes a level. It writes five figures and report.html. The
positions of the patches are random, so the pictures are like the published ones but not the same.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

import distfrag
from distfrag import plot


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", nargs="+", help="photographs, or a folder of them")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiment"))
    parser.add_argument("--patches", type=int, default=300)
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--merges", type=int, default=2000)
    parser.add_argument("--frame", metavar="TOP,LEFT,BOTTOM,RIGHT", help="take patches only from this region")
    parser.add_argument("--log", action="store_true", help="work on the logarithm of the pixels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--overwrite", action="store_true", help="replace an experiment with other settings")
    return parser.parse_args()


def fit(options):
    folder, seed, overwrite = options.output, options.seed, options.overwrite
    cutting = {"size": options.size, "samples": options.patches, "frame": options.frame, "log": options.log}
    distfrag.ingest(options.photos, folder / "patches.zarr", **cutting, seed=seed, overwrite=overwrite)

    fragmenter = distfrag.Fragmenter(
        mode="published", distortion=0.1, max_merges=options.merges, sample=None, random_state=seed
    )
    fragmenter.fit(folder / "patches.zarr").save(folder / "fragments.zarr", overwrite=overwrite)
    print(f"{fragmenter.n_fragments_:,} fragments after {len(fragmenter.merges_):,} merges")
    print(f"distortion {fragmenter.distortion_:.4g}, within alpha {fragmenter.alpha_:.4g}")

    analyzer = distfrag.SyntaxAnalyzer(max_rules=300, max_classes=300, sample=None, random_state=seed)
    analyzer.fit(folder / "fragments.zarr").save(folder / "syntax.zarr", overwrite=overwrite)
    for number, level in enumerate(analyzer.levels_, 1):
        print(f"level {number}: {len(level.rules)} rules, {len(level.classes)} classes")
    return analyzer


def draw(folder, analyzer):
    top_sets = analyzer.code_.top_sets()
    some = np.unique(np.linspace(0, len(top_sets) - 1, 5).astype(int))
    n_levels = len(analyzer.levels_)
    levels = sorted({1, (n_levels + 1) // 2, n_levels}) if n_levels else []

    def readable(patch):
        """Prefer many joins among few leaves."""
        n_leaves = analyzer.code_.leaf_labels(patch).shape[1]
        return n_leaves - len(top_sets[patch]) - 2 * max(0, n_leaves - 16)

    figures = {
        "approximation": plot.patches(folder, some, levels=[]),
        "fragments": plot.label(folder, level=0),
        "top-labels": plot.patches(folder, some, levels=levels),
        "tree": plot.tree(folder, max(range(len(top_sets)), key=readable)),
        "one-label": plot.label(folder),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=130)
        print("wrote", folder / f"{name}.png", flush=True)


def main():
    options = parse_options()
    draw(options.output, fit(options))
    subprocess.run([sys.executable, "-m", "distfrag", "report", options.output], check=True)


if __name__ == "__main__":
    try:
        main()
    except distfrag.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
