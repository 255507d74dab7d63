"""Find the patches of a collection that are least like the rest.

    python examples/outliers.py -o outliers              # a sample photograph, with three faults drawn in
    python examples/outliers.py IMAGES/ -o outliers --size 32

Robust k-means gives no centre to a few odd patches, so they stay far from every centre. Plain k-means
would spend centres on them, and they would then look typical. The result is a list, and outliers.png.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import distfrag


def photograph_with_faults(path):
    """Write a photograph with dead lines, noise and a test pattern in it."""
    pixels = np.array(Image.fromarray(load_sample_image("flower.jpg")).convert("L"))
    pixels[64:80, 96:112] = 255 * (np.arange(16) % 2)
    pixels[208:224, 320:336] = 255 * np.random.default_rng(0).integers(2, size=(16, 16))
    pixels[352:368, 528:544] = 255 * ((np.indices((16, 16)) // 4).sum(axis=0) % 2)
    if not path.exists():  # A newer file would be a changed input.
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return path


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", nargs="*", help="image files or folders")
    parser.add_argument("-o", "--output", type=Path, default=Path("outliers"))
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("-k", "--clusters", type=int, default=32)
    parser.add_argument("--count", type=int, default=12, help="how many patches to list")
    options = parser.parse_args()
    folder = options.output

    images = options.images or photograph_with_faults(folder / "faulty.png")
    distfrag.ingest(images, folder / "patches.zarr", size=options.size)
    patches = distfrag.open_patches(folder / "patches.zarr")
    model = distfrag.RobustKMeans(options.clusters, random_state=0).fit(folder / "patches.zarr")

    # The scores are a Dask array, and only the lowest few are brought here.
    worst = model.score_samples(folder / "patches.zarr").argtopk(-options.count).compute()
    found = patches.isel(patch=worst).compute()
    titles = []
    for patch in found:
        file = patches.attrs["files"][int(patch.source)]
        print(f"{file}  page {int(patch.page)}  top {int(patch.top)}  left {int(patch.left)}")
        titles.append(f"top {int(patch.top)}, left {int(patch.left)}")

    columns = min(6, len(found))
    figure = plt.figure(figsize=(1.6 * columns, 1.8 * -(-len(found) // columns)), layout="constrained")
    for place, (patch, title) in enumerate(zip(found, titles, strict=True), 1):
        axes = figure.add_subplot(-(-len(found) // columns), columns, place, xticks=[], yticks=[])
        axes.imshow(patch, cmap="gray", vmin=found.min(), vmax=found.max())
        axes.set_title(title, fontsize=8)
    figure.savefig(folder / "outliers.png")


if __name__ == "__main__":
    main()
