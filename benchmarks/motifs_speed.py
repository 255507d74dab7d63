"""Finding motifs: against template matching by FFT, and on a collection larger than `--memory`."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.fft
import tifffile
from scipy.spatial import KDTree

from benchmarks import scenes
from benchmarks.harness import Settings, race, report, run_measured
from benchmarks.motifs import TYPEFACES, noisy_kittens
from distfrag import MotifFinder

N_MOTIFS = 100
LIMIT = 1_200_000_000
NEAR = 2  # Pixels between two finds of one thing.


class Find(NamedTuple):
    image: int
    motif: int
    top: int
    left: int


class TemplateMatcher:
    """The squared error of each motif's support at every place that holds it whole, in float32.

    It is as quick as we could make it: the motifs' spectra are made beforehand, an image's two are
    shared by all motifs, and a motif takes one inverse transform.
    """

    def __init__(self, model: MotifFinder, images: np.ndarray) -> None:
        self._shape = [scipy.fft.next_fast_len(side, real=True) for side in images.shape[1:]]
        limits = 1.5 * model.occurrences(images).groupby("motif").error.median()
        self._templates = []
        for number, motif in enumerate(model.motifs_):
            mask = motif.support.astype(np.float32)
            content = mask * (motif.content - np.float32(128))
            limit = limits.get(number, 0) * mask.sum() - np.square(content).sum()
            spectra = (scipy.fft.rfft2(each, self._shape).conj() for each in (mask, -2 * content))
            self._templates.append(
                (*spectra, np.float32(limit), np.subtract(images.shape[1:], mask.shape) + 1)
            )

    def _match(self, index: int, image: np.ndarray) -> list[Find]:
        centred, finds = image - np.float32(128), []
        squares, values = (scipy.fft.rfft2(each, self._shape) for each in (centred * centred, centred))
        for number, (mask, content, limit, (height, width)) in enumerate(self._templates):
            spectrum = squares * mask
            spectrum += values * content
            errors = scipy.fft.irfft2(spectrum, self._shape, overwrite_x=True)[:height, :width]
            y, x = np.divmod(np.flatnonzero(errors < limit), width)
            for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)):
                if len(y):
                    is_least = errors[y, x] <= errors[(y + down) % height, (x + across) % width]
                    y, x = y[is_least], x[is_least]
            finds += map(functools.partial(Find, index, number), y.tolist(), x.tolist())
        return finds

    def find(self, images: np.ndarray) -> list[Find]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return [find for finds in pool.map(self._match, range(len(images)), images) for find in finds]


def _finds(frame) -> list[Find]:
    return list(map(Find._make, frame[list(Find._fields)].to_numpy().tolist()))


def _race(
    name: str, model: MotifFinder, images: np.ndarray, subject: Callable[[Find], Hashable], repeats: int
) -> None:
    """`subject` says what really lies at a find. A true one is of the subject that its motif mostly finds."""
    matcher = TemplateMatcher(model, images)
    timings = race({"ours": lambda: model.occurrences(images), "fft": lambda: matcher.find(images)}, repeats)
    ours, theirs = _finds(timings["ours"].result), timings["fft"].result
    usual = {
        motif: what for (motif, what), _ in Counter((f.motif, subject(f)) for f in ours).most_common()[::-1]
    }
    true = [find for find in theirs if subject(find) == usual.get(find.motif)]
    kinds = {what: number for number, what in enumerate(set(usual.values()))}

    def points(finds: list[Find]) -> list[tuple[float, ...]]:
        """Motifs of one subject stand for each other, since only one of them can take a place."""
        middles = [np.array(motif.support.shape) / 2 for motif in model.motifs_]
        return [(9 * f.image, 9 * kinds[usual[f.motif]], *(middles[f.motif] + f[2:])) for f in finds]

    distances = KDTree(points(ours)).query(points(true), p=np.inf)[0]
    report(
        "finding motifs",
        data=name,
        motifs=len(model.motifs_),
        pixels=images.size,
        seconds=timings["ours"].seconds,
        fft_seconds=timings["fft"].seconds,
        times_faster=timings["fft"].seconds / timings["ours"].seconds,
        fft_finds=len(theirs),
        fft_true_finds=len(true),
        share_of_them_found=np.mean(distances <= NEAR),
        finds=len(ours),
        true_finds=sum(subject(find) == usual[find.motif] for find in ours),
    )


def bench_letters(settings: Settings) -> None:
    """Six typefaces, found in other pages."""
    old, new = (
        [scenes.pages(n, seed=seed, font=font, size=size) for font, size in TYPEFACES.items()]
        for seed, n in ((0, 2), (1, 1 if settings.quick else 3))
    )
    model = MotifFinder(32, N_MOTIFS).fit(np.concatenate([images for images, _ in old]))
    images, truth = map(np.concatenate, zip(*new, strict=True))
    inks = [np.argwhere(motif.support & (motif.content < 150)) for motif in model.motifs_]

    def letter(find: Find) -> Hashable:
        y, x = (inks[find.motif] + find[2:]).clip(0, images.shape[1] - 1).T
        return find.image * len(TYPEFACES) // len(images), np.bincount(
            truth[find.image, y, x] + 1, minlength=1
        ).argmax()

    _race("pages", model, images, letter, settings.repeats)


def bench_photographs(settings: Settings) -> None:
    """Pieces of one photograph, learned on half of its windows and found in the others."""
    images, origins = noisy_kittens()
    chosen = np.flatnonzero(origins[:, 0] == 0)[: 20 if settings.quick else None]
    model, new = MotifFinder(64, N_MOTIFS).fit(images[chosen[::2]]), chosen[1::2]

    def point(find: Find) -> Hashable:
        return tuple(origins[new[find.image], 1:] + find[2:])

    _race("kittens, noise of 5", model, images[new], point, settings.repeats)


def bench_tiny_images(settings: Settings) -> None:
    """5,041 images of 12x12 with a glyph in each, against the same pixels as one page."""
    rng, glyphs = np.random.default_rng(0), np.zeros((6, 12, 12), np.uint8)
    glyphs[:, 2:9, 2:9] = 255 * rng.integers(2, size=(6, 7, 7))
    grid = glyphs[rng.integers(6, size=(71, 71))]
    cases = {"tiny": grid.reshape(-1, 12, 12), "page": np.block([list(row) for row in grid])[None]}
    timings = race(
        {name: functools.partial(MotifFinder().fit_predict, each) for name, each in cases.items()},
        settings.repeats,
    )
    tiny, page = (timings[name].seconds for name in cases)
    report("tiny images", seconds=tiny, page_seconds=page, times_as_long=tiny / page)


def bench_scaling(settings: Settings) -> None:
    """Sheets of 2560 x 2560 in float32, each 16 pages. Motifs are learned on 40, and applied to 4 and 40."""
    pages, rng = scenes.pages(16, noise=0)[0], np.random.default_rng(0)
    few, many = (1, 3) if settings.quick else (4, 40)
    folders = {count: settings.scratch / f"sheets{count}" for count in (few, many)}
    for folder in folders.values():
        folder.mkdir()
    for number in range(many):
        sheet = np.block([list(row) for row in pages[rng.integers(16, size=(4, 4))]])
        noisy = sheet + 6 * rng.standard_normal(sheet.shape, np.float32)
        for count, folder in folders.items():
            if number < count:
                tifffile.imwrite(folder / f"{number:02}.tif", noisy)

    def run(work: str, *arguments: object) -> None:
        summary, seconds, peak = run_measured("-m", "distfrag", *arguments, "--memory", LIMIT, "--json")
        report(
            work,
            **{name: summary[name] for name in ("n_pixels", "n_motifs", "n_occurrences")},
            data_bytes=4 * summary["n_pixels"],
            seconds=seconds,
            store_seconds=summary["seconds"],
            peak_pss=peak,
            within_limit=peak <= LIMIT,
        )

    out = settings.scratch / "out"
    run("motifs", "motifs", folders[many], "-o", out, "--max-size", 32)
    run_measured("-m", "distfrag", "ingest", folders[few], "-o", out / "few.zarr", "--images", "--json")
    for name in ("few", "images"):
        run(
            "apply",
            "apply",
            out / "motifs.zarr",
            out / f"{name}.zarr",
            "-o",
            settings.scratch / f"{name}.zarr",
        )
