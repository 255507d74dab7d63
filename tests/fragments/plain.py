"""Slow, obvious twins of the fragment kernels, and small data to compare them on."""

import math

import numpy as np
from hypothesis import strategies as st

from distfrag._methods.fragments.codebook import Codebook
from distfrag._runtime.stores.store_destination import StoreDestination

# Each type's levels: the ends of its range, and close neighbours that float32 cannot tell apart.
LEVELS = {
    "uint8": [0, 1, 3, 100, 255],
    "uint16": [0, 65000, 65001, 65003, 65535],
    "int16": [-32768, -2, 0, 1, 32767],
    "float32": [-1e20, 0, 1e-25, 0.1, 0.3],
    "float64": [-3, 0.1, 1e9, 1e9 + 0.25, 1e9 + 1],
}


def fragments_of(codebook):
    """Return each fragment as {pixel: [value of each channel]}."""
    pixels, contents = codebook.pixels.tolist(), codebook.contents.tolist()
    return [
        {pixels[at]: contents[at] for at in range(*codebook.offsets[j : j + 2])} for j in range(len(codebook))
    ]


def sets_of(offsets, labels):
    return [labels[offsets[i] : offsets[i + 1]].tolist() for i in range(len(offsets) - 1)]


def loss(patch, fragment, sigma=None):
    total = 0.0
    for pixel, content in fragment.items():
        for value, level in zip(patch[pixel], content, strict=True):
            error = (value - level) * (value - level)
            total += error if sigma is None else -2 * sigma**2 * math.expm1(-error / (2 * sigma**2))
    return total


def pack(patch, fragments, alpha, beta):
    """Return the labels that the greedy rule gives a patch, which is a list of pixels."""
    ranked = []
    for number, fragment in enumerate(fragments):
        error = loss(patch, fragment)
        penalty = 0.25 * error / alpha if alpha else (math.inf if error else 0)
        ranked.append((penalty - (beta * len(fragment) - 1), number, error))
    labels, taken, spent = [], set(), 0.0
    for cost, number, error in sorted(ranked):
        if cost < 0 and taken.isdisjoint(fragments[number]) and spent + error <= alpha * np.size(patch):
            labels.append(number)
            taken |= set(fragments[number])
            spent += error
    return sorted(labels)


def decode(patch, labels, fragments):
    pixels = list(patch)
    for label in labels:
        for pixel, content in fragments[label].items():
            pixels[pixel] = content
    return pixels


def all_tilings(fragments, uncovered):
    """Yield every set of fragments that partitions a set of pixels."""
    if not uncovered:
        yield []
        return
    for number, fragment in enumerate(fragments):
        if min(uncovered) in fragment and set(fragment) <= uncovered:
            for rest in all_tilings(fragments, uncovered - set(fragment)):
                yield [number, *rest]


def make_codebook(fragments, tilings, shape, dtype, alpha=1.0, beta=2.0):
    return Codebook(
        patch_shape=shape,
        dtype=dtype,
        alpha=alpha,
        support_weight=beta,
        offsets=np.cumsum([0, *map(len, fragments)]),
        pixels=np.array([pixel for fragment in fragments for pixel in fragment], np.int32),
        contents=np.array([content for fragment in fragments for content in fragment.values()], dtype),
        tiling_offsets=np.cumsum([0, *map(len, tilings)]),
        tiling_labels=np.array([label for tiling in tilings for label in tiling], np.int32),
    )


@st.composite
def cases(draw, dtypes=tuple(LEVELS)):
    """Draw patches (n, pixels, channels) and a codebook made by cutting up other such patches."""
    dtype, rng = draw(st.sampled_from(dtypes)), np.random.default_rng(draw(st.integers(0, 2**32)))
    d, channels = draw(st.integers(1, 14)), draw(st.sampled_from([1, 1, 3]))
    levels = draw(st.lists(st.sampled_from(LEVELS[dtype]), min_size=2, max_size=3))
    patches = rng.choice(np.array(levels, dtype), (draw(st.sampled_from([1, 7, 64, 67])), d, channels))
    fragments, tilings = [], []
    for patch in rng.choice(np.array(levels, dtype), (draw(st.integers(1, 8)), d, channels)).tolist():
        parts, first = rng.integers(rng.integers(1, d + 1), size=d), len(fragments)
        fragments += [{p: patch[p] for p in range(d) if parts[p] == part} for part in np.unique(parts)]
        tilings.append(list(range(first, len(fragments))))
    step = float(np.ptp(np.array(levels, np.float64))) ** 2
    alpha = draw(st.sampled_from([0, 1e-3, 0.5, 2.0, step / 8, step / 4, step]))
    beta = draw(st.sampled_from([1.0 + channels, 0.5, 3.3]))
    return patches, make_codebook(fragments, tilings, (d, 1, channels), dtype, float(alpha), beta)


def scenes(n, dtype="uint8", channels=(), noise=3, seed=0):
    """Return 6x8 patches whose halves each show one of three pictures, with a little noise."""
    left, right = np.random.default_rng(99).uniform(40, 215, (2, 3, 6, 4, *channels))
    rng = np.random.default_rng(seed)
    patches = np.concatenate([left[rng.integers(3, size=n)], right[rng.integers(3, size=n)]], axis=2)
    patches += rng.normal(0, noise, patches.shape)
    scale, shift = {"uint16": (250, 0), "int16": (200, -25000), "float32": (0.01, -1)}.get(dtype, (1, 0))
    return (patches * scale + shift).astype(dtype)


def patch_store(path, patches, block_rows=32):
    """Write a patch store of small blocks, whose origins count the rows."""
    with StoreDestination(
        path, "patches", settings={"size": 6}, inputs={"sum": float(np.nansum(patches))}
    ).claim() as store:
        dims = ("patch", "y", "x", "channel")[: patches.ndim]
        numbers = np.arange(len(patches), dtype=np.int32)
        columns = {
            "patches": patches,
            "source": numbers % 2,
            "page": 0 * numbers,
            "top": numbers,
            "left": 2 * numbers,
        }
        for name, values in columns.items():
            array = store.declare(name, values.shape, values.dtype, dims[: values.ndim], block_rows)
            for index in range(array.n_chunks):
                array.write_chunk(index, values[index * block_rows : (index + 1) * block_rows])
        store.put("files", ["a.png", "b.png"], ("file",))
        store.finish({"n_patches": len(patches)})
    return path


def errors(decoded, patches):
    """Return each patch's mean squared error."""
    return ((np.asarray(decoded, np.float64) - patches) ** 2).reshape(len(patches), -1).mean(axis=1)
