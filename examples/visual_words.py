"""Cluster pictures by their bags of visual words.

    python examples/visual_words.py -o words                     # tiles of scikit-learn's two photographs
    python examples/visual_words.py PHOTOS/ -o words --size 96

Each picture, a square tile of an image, is cut into small patches. k-means on the patches gives a
vocabulary, a picture becomes the counts of its words, and information k-means groups those
histograms. The result is clusters.png: a row for each cluster, from its most typical picture to its least.
"""

import argparse
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import sparse

import distfrag

SHOWN = 16


def cut_into_patches(pictures, side):
    """From (n, size, size, channels) to (n * patches a picture, side * side * channels), lazily."""
    n, size, _, channels = pictures.shape
    across = size // side
    grid = pictures.reshape(n, across, side, across, side, channels).transpose(0, 1, 3, 2, 4, 5)
    return grid.reshape(n * across * across, side * side * channels)


def count_words(words, n_words):
    """From each picture's word numbers, (n, patches a picture), to sparse counts, (n, n_words)."""
    starts = np.arange(len(words) + 1) * words.shape[1]
    return sparse.csr_matrix((np.ones(words.size), words.ravel(), starts), (len(words), n_words))


def contact_sheet(pictures, labels, typicality):
    """Return a row for each cluster, largest first, of pictures spread evenly over its members."""
    size, clusters = pictures.shape[1], np.argsort(-np.bincount(labels))[: len(np.unique(labels))]
    sheet = Image.new("RGB", (SHOWN * (size + 2), len(clusters) * (size + 6)), "white")
    white = 255 if pictures.dtype == np.uint8 else float(pictures.max())
    for row, cluster in enumerate(clusters):
        members = np.flatnonzero(labels == cluster)
        members = members[np.argsort(-typicality[members])]
        shown = members[np.linspace(0, len(members) - 1, min(SHOWN, len(members))).astype(int)]
        for column, picture in enumerate(pictures[shown].compute()):
            pixels = np.clip(picture * (255 / white), 0, 255).astype(np.uint8)
            sheet.paste(Image.fromarray(pixels), (column * (size + 2), row * (size + 6)))
    return sheet


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", nargs="*", help="files or folders")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--size", type=int, default=48, help="side of a picture")
    parser.add_argument("--word", type=int, default=4, help="side of a word; it must divide --size")
    parser.add_argument("--words", type=int, default=64, help="size of the vocabulary")
    parser.add_argument("-k", type=int, default=8, help="number of clusters")
    options = parser.parse_args()
    if options.size % options.word:
        parser.error("--word must divide --size")

    samples = files("sklearn.datasets.images")
    images = options.images or [str(samples / name) for name in ("china.jpg", "flower.jpg")]
    store = options.output / "pictures.zarr"
    distfrag.ingest(images, store, size=options.size, channels="rgb")
    pictures = distfrag.open_patches(store).data

    patches = cut_into_patches(pictures, options.word)
    vocabulary = distfrag.KMeans(options.words, sample=100_000, random_state=0).fit(patches)
    words = vocabulary.labels_.reshape(len(pictures), -1).rechunk({1: -1})
    chunks, meta = (words.chunks[0], options.words), sparse.csr_matrix((0, 0))
    bags = words.map_blocks(count_words, options.words, chunks=chunks, meta=meta).compute()

    model = distfrag.InformationKMeans(options.k, n_init=5, random_state=0).fit(bags)
    contact_sheet(pictures, model.labels_, model.score_samples(bags)).save(options.output / "clusters.png")
    np.save(options.output / "labels.npy", model.labels_)
    print(f"{len(pictures)} pictures in clusters of {sorted(np.bincount(model.labels_).tolist())[::-1]}")
    print(f"mean divergence {model.inertia_ / len(pictures):.3f} nats; see {options.output / 'clusters.png'}")


if __name__ == "__main__":
    main()
