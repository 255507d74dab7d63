"""Do syntax labels follow what moves? Alignment against chance, level by level.

Two patches show the same points at different places. Alignment is the share of those points that have one
label in both. Chance is the sum over labels of the product of their shares of the two patches' areas.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Settings, report, shared
from distfrag import Fragmenter, SyntaxAnalyzer, ingest, open_patches

NEAREST, FARTHEST = 20, 100  # Pixels between the two places.
MOST_PAIRS, RESAMPLINGS = 3000, 1000
SIZE = 300
HEAD_FRAME = (102, 640, 502, 1040)  # Of photo0.png: every patch in it holds the whole head.
SCENE, BAND, OBJECT = 96, 32, 20
RULES_PER_LEVEL = (300, 30, 3000)

Window = tuple[slice, slice]


class Pair(NamedTuple):
    """Patch i shows in `here` what patch j shows in `there`."""

    i: int
    j: int
    here: Window
    there: Window


def _window(top: int, left: int, height: int, width: int) -> Window:
    return slice(top, top + height), slice(left, left + width)


def _near(places: np.ndarray, groups: np.ndarray, most: int) -> np.ndarray:
    """Return a seeded choice of the pairs in one group whose places are at the right distance."""
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    fit = (groups[:, None] == groups) & (distances >= NEAREST) & (distances <= FARTHEST)
    return np.random.default_rng(0).permutation(np.argwhere(np.triu(fit)))[:most]


def overlaps(photos: np.ndarray, corners: np.ndarray, size: int) -> Iterator[Pair]:
    for i, j in _near(corners, photos, MOST_PAIRS):
        shift = corners[j] - corners[i]
        extent = size - abs(shift)
        yield Pair(i, j, _window(*np.maximum(shift, 0), *extent), _window(*np.maximum(-shift, 0), *extent))


def _joint_shares(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    counts = np.bincount((first * shape[1] + second).ravel(), minlength=shape[0] * shape[1])
    return counts.reshape(shape) / first.size


def pair_scores(maps: np.ndarray, labels: list[np.ndarray], pairs: list[Pair]) -> np.ndarray:
    """Return (pairs, 3, levels): alignment, chance, and alignment with the shift reversed.

    `maps` gives each pixel's leaf, as a column of its patch's `labels` (levels, leaves). The reversed shift
    compares unrelated points that are as far apart, so it shows what large regions score by size alone.
    """
    areas = [np.bincount(each.ravel()) / each.size for each in maps]
    scores = []
    for i, j, here, there in pairs:
        same = labels[i][:, :, None] == labels[j][:, None, :]
        shares = [
            _joint_shares(maps[i][here], maps[j][there], same.shape[1:]),
            np.outer(areas[i], areas[j]),
            _joint_shares(maps[i][there], maps[j][here], same.shape[1:]),
        ]
        scores.append(np.einsum("sab,lab->sl", shares, same))
    return np.array(scores)


def _interval(values: np.ndarray, pairs: list[Pair], n_patches: int) -> list[float]:
    """Return a 95% interval for the mean. Pairs share patches, so it is patches that are resampled."""
    draws = np.random.default_rng(0).multinomial(n_patches, np.full(n_patches, 1 / n_patches), RESAMPLINGS)
    weights = draws[:, [pair.i for pair in pairs]] * draws[:, [pair.j for pair in pairs]]
    weights = weights[weights.any(axis=1)]
    return np.quantile(weights @ values / weights.sum(axis=1), [0.025, 0.975]).round(4).tolist()


def study(name: str, patches: np.ndarray, pairs: list[Pair], distortion: float = 0.1) -> None:
    """Report every level at the published 300 rules a level, and the top one at other settings."""
    code = Fragmenter(distortion, max_merges=2000, sample=None, mode="published").fit(patches).code_
    maps = code.fragment_maps()
    for each, row in zip(maps, code.label_matrix(), strict=True):
        each[:] = np.searchsorted(row.indices, each)
    models = [SyntaxAnalyzer(max_rules).fit(code) for max_rules in RULES_PER_LEVEL]
    shown = [(models[0], level) for level in range(len(models[0].levels_) + 1)]
    shown += [(model, len(model.levels_)) for model in models[1:]]
    labels = [
        np.concatenate(
            [models[0].code_.leaf_labels(i), *(each.code_.leaf_labels(i)[-1:] for each in models[1:])]
        )
        for i in range(len(patches))
    ]
    scores = pair_scores(maps, labels, pairs)
    for row, (model, level) in enumerate(shown):
        aligned, chance, reversed_ = scores[:, :, row].T
        report(
            "alignment",
            data=name,
            distortion=distortion,
            max_rules=model.max_rules,
            level=level,
            classes=sum(len(each.classes) for each in model.levels_[:level]),
            labels_per_patch=float(np.mean([len(set(each[row])) for each in labels])),
            pairs=len(pairs),
            alignment=aligned.mean(),
            chance=chance.mean(),
            over_chance=_interval(aligned - chance, pairs, len(patches)),
            reversed=reversed_.mean(),
            over_reversed=_interval(aligned - reversed_, pairs, len(patches)),
        )


def _photo_study(
    name: str, patches: np.ndarray, origins: np.ndarray, settings: Settings, **options: float
) -> None:
    kept = slice(20 if settings.quick else None)
    pairs = list(overlaps(origins[kept, 0], origins[kept, 1:], SIZE))
    study(name, patches[kept], pairs, **options)


def bench_kittens(settings: Settings) -> None:
    origins = np.loadtxt(shared("data/kitten-positions.csv"), int, delimiter=",", skiprows=1)
    for log in (False, True):
        photos = []
        for number in range(3):
            store = settings.scratch / f"photo-{number}-{log}.zarr"
            ingest(shared(f"data/kittens/photo{number}.png"), store, log=log)
            photos.append(open_patches(store).values[0])
        patches = np.stack([photos[photo][_window(top, left, SIZE, SIZE)] for photo, top, left in origins])
        _photo_study("kittens, log" if log else "kittens", patches, origins, settings)


def bench_head(settings: Settings) -> None:
    for log, distortion in ((False, 0.1), (True, 0.1), (False, 0.3)):
        store = settings.scratch / f"head-{log}.zarr"
        ingest(shared("data/kittens/photo0.png"), store, size=SIZE, samples=300, frame=HEAD_FRAME, log=log)
        patches = open_patches(store)
        origins = np.column_stack([patches.source, patches.top, patches.left])
        _photo_study("head, log" if log else "head", patches.values, origins, settings, distortion=distortion)


def scenes(n: int, step: int) -> tuple[np.ndarray, list[Pair]]:
    """Paste three textures on a noisy ground, each in a band of its own, at a multiple of `step` along it."""
    rng = np.random.default_rng(0)
    images, pairs = rng.normal(128, 3, (n, SCENE, SCENE)), []
    for band in range(3):
        texture = np.where(gaussian_filter(rng.normal(size=(OBJECT, OBJECT)), 1.5) > 0, 90, -90)
        lefts = rng.choice(np.arange(2, SCENE - OBJECT, step), n)
        windows = [_window(band * BAND + (BAND - OBJECT) // 2, left, OBJECT, OBJECT) for left in lefts]
        for image, window in zip(images, windows, strict=True):
            image[window] += texture
        near = _near(lefts[:, None], np.zeros(n), MOST_PAIRS // 3)
        pairs += [Pair(i, j, windows[i], windows[j]) for i, j in near]
    return images.round().astype(np.uint8), pairs


def bench_scenes(settings: Settings) -> None:
    for name, step in (("scenes, 4 places", 24), ("scenes, 74 places", 1)):
        study(name, *scenes(30 if settings.quick else 300, step))
