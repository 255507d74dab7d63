"""Cluster a patch store that is larger than the memory allowed.

    python examples/larger_than_memory.py -o big                     # 2.6 GB of patches within 1 GB
    python examples/larger_than_memory.py IMAGES/ -o big --memory 4GB

Every 64x64 window of an image is a patch, so two small colour photographs make gigabytes. An estimator
that is given a store's path reads it block by block, and returns its results for each patch as Dask arrays.
The store takes up to its full size on disk; remove the folder afterwards.
"""

import argparse
import logging
import resource
import sys
from importlib.resources import files
from pathlib import Path

import dask.array as da

import distfrag
from distfrag import plot


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", nargs="*", help="image files or folders")
    parser.add_argument("-o", "--output", type=Path, default=Path("big"))
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--stride", default="1x2", help="the step between patches, down and across")
    parser.add_argument("-k", "--clusters", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--memory", default="1GB")
    options = parser.parse_args()
    images = options.images or [
        files("sklearn.datasets.images") / name for name in ("china.jpg", "flower.jpg")
    ]
    store = options.output / "patches.zarr"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("distfrag").setLevel(logging.INFO)  # Shows progress.

    with distfrag.resources(memory=options.memory):
        cut = distfrag.ingest(images, store, size=options.size, stride=options.stride, channels="rgb")
        model = distfrag.KMeans(options.clusters, max_iter=options.steps, random_state=0).fit(store)
        sizes = da.bincount(model.labels_, minlength=options.clusters).compute()
        model.save(options.output / "kmeans.zarr", overwrite=True)
        plot.centers(options.output).savefig(options.output / "centers.png")

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{cut['n_patches']:,} patches, {cut['patch_bytes'] / 1e9:.2f} GB")
    print("cluster sizes:", *sizes)
    print(f"peak memory {peak / 1e9:.2f} GB, of {options.memory} allowed")


if __name__ == "__main__":
    main()
