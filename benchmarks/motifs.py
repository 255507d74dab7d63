"""What motifs find, on workloads whose answers are known, and how long their code is."""

from collections import Counter

import numpy as np
import pandas as pd
from PIL import Image
from skimage import data

from benchmarks import prints, scenes, workloads
from benchmarks.components import Components
from benchmarks.harness import Settings, report, shared
from benchmarks.reading import read_pages
from benchmarks.worth_alignment import overlaps
from distfrag import Fragmenter, MotifFinder

TYPEFACES = {
    "DejaVuSerif.ttf": 24,
    "DejaVuSans.ttf": 18,
    "DejaVuSerif-Italic.ttf": 24,
    "DejaVuSansMono-Bold.ttf": 26,
    "STIXGeneral.ttf": 26,
    "cmr10.ttf": 28,
}
PEERS = [(Components.by_bitmaps, 0.45), (Components.by_blurs, 0.1)]  # Each at the best of three limits.


def noisy_kittens(seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows with noise of 5, and the photograph, top and left of each."""
    origins = np.genfromtxt(shared("data/kitten-positions.csv"), int, delimiter=",", skip_header=1)
    windows = workloads.kittens()
    noise = 5 * np.random.default_rng(seed).standard_normal(windows.shape, np.float32)
    return (windows + noise).round().clip(0, 255).astype(np.uint8), origins


def _book() -> list[np.ndarray]:
    return [np.asarray(Image.open(file)) for file in sorted(shared("data/book").glob("*.png"))]


def _sizes(model: MotifFinder) -> dict[str, int]:
    return {"motifs": len(model.motifs_), "rules": len(model.rules_), "classes": len(model.classes_)}


def bench_objects(settings: Settings) -> None:
    """Each object's overlap in new scenes, with only as many of the first motifs as there are objects."""
    others = [
        data.astronaut()[90:146, 190:246, 0],
        data.coffee()[200:232, 300:332, 1],
        data.text()[40:64, 100:124],
    ]
    for name, options in {"objects": {}, "other objects": {"things": others, "noise": 8.0}}.items():
        n = 30 if settings.quick else 120
        model = MotifFinder().fit(scenes.objects(n, **options)[0])
        images, truth = scenes.objects(n, seed=1, **options)
        labels = model.predict(images)
        overlap = scenes.overlap(np.where(labels <= truth.max(), labels, -1), truth)
        report("motifs", data=name, **_sizes(model), overlap=overlap.round(3).tolist())


def bench_pages(settings: Settings) -> None:
    for font, size in list(TYPEFACES.items())[: 1 if settings.quick else None]:
        images, truth = scenes.pages(font=font, size=size)
        model = MotifFinder(max_size=32).fit(images)
        labels = model.predict(images)
        inks = (truth[(labels == motif) & (truth >= 0)] for motif in range(len(model.motifs_)))
        letters = [chr(97 + np.bincount(ink, minlength=1).argmax()) for ink in inks]
        words = ["".join(letters[motif] for motif in rule.motifs) for rule in model.rules_]
        report(
            "motifs",
            data=f"pages, {font} at {size}",
            **_sizes(model),
            explained_by_60=scenes.explained(labels, truth, 60),
            explained_by_30=scenes.explained(labels, truth, 30),
            finds_the="the" in words,
            first_rules=words[:8],
            letter_classes=[
                "".join(letters[s] for s in sorted(each) if s < len(letters)) for each in model.classes_
            ],
        )


def _ink_covered(model: MotifFinder, pages: list[np.ndarray]) -> float:
    """Return the share of the ink that the first 100 motifs cover."""
    under = np.concatenate(
        [labels[page < 128] for labels, page in zip(model.predict(pages), pages, strict=True)]
    )
    return np.mean((under >= 0) & (under < 100))


def bench_book(_: Settings) -> None:
    model = MotifFinder().fit(pages := _book())
    report("motifs", data="book", **_sizes(model), covered_by_100=_ink_covered(model, pages))


def _reading(found: pd.DataFrame, pages: list[np.ndarray]) -> dict[str, object]:
    """A character has the motif that most often stands for it. The text has italics and small print too."""
    wanted = Counter("".join("".join(prints.texts()).split()))
    table, counts = read_pages(found, pages, prints.texts()), found.motif.value_counts()
    right = table.max(axis=1).groupby(table.idxmax(axis=1)).max()
    return {
        "read_right": right.sum() / wanted.total(),
        "share_of_e": table["e"].max() / wanted["e"],
        "found_and_wanted": {
            each: [int(counts[table[each].idxmax()]), count] for each, count in wanted.most_common(5)
        },
    }


def _read_prints(cases: prints.Prints, settings: Settings) -> None:
    for name, make in list(cases.items())[: 1 if settings.quick else None]:
        model = MotifFinder().fit(pages := make())
        found = model.occurrences(pages)
        found[["height", "width"]] = np.array([motif.support.shape for motif in model.motifs_])[found.motif]
        report(
            "motifs",
            data=name,
            **_sizes(model),
            covered_by_100=_ink_covered(model, pages),
            **_reading(found, pages),
        )
        components = Components(pages)
        for method, limit in PEERS:
            found = method(components, limit)
            inks = found.groupby("motif").area.sum()
            sizes = {"groups": len(inks), "covered_by_100": inks.nlargest(100).sum() / inks.sum()}
            report(f"components {method.__name__}", data=name, limit=limit, **sizes, **_reading(found, pages))


def bench_scans(settings: Settings) -> None:
    _read_prints(prints.TUNED_ON, settings)


def bench_other_scans(settings: Settings) -> None:
    """Variants that played no part in choosing the method's constants."""
    _read_prints(prints.KEPT_BACK, settings)


def bench_crops(settings: Settings) -> None:
    """Photographs, and a crop of each that has 30 to 80% of its sides and was saved as JPEG."""
    files = sorted(shared("data/photos").glob("*.jpg"))[: 10 if settings.quick else 100]
    photos, rng = [np.asarray(Image.open(file).convert("RGB")) for file in files], np.random.default_rng(0)
    for quality in (92, 70, 50):
        crops, wanted = [], set()
        for number, photo in enumerate(photos):
            height, width = size = np.multiply(photo.shape[:2], rng.uniform(0.3, 0.8)).astype(int)
            top, left = rng.integers(photo.shape[:2] - size).tolist()
            crops.append(prints.as_jpeg(photo[top : top + height, left : left + width], quality))
            wanted.add((number, len(photos) + number, top, left))
        table = MotifFinder(max_motifs=0).fit(photos + crops).overlaps(photos + crops)
        found = set(map(tuple, table[["image", "other_image", "top", "left"]].to_numpy().tolist()))
        report(
            "overlaps",
            quality=quality,
            crops=len(crops),
            found=len(found & wanted),
            wrong=len(found - wanted),
        )


def _alignment(labels: np.ndarray, origins: np.ndarray) -> dict[str, float]:
    """Score as `worth_alignment.py` does. A pixel with no label is a miss."""
    shares = (
        np.array([np.bincount(each.ravel() + 1, minlength=labels.max() + 2)[1:] for each in labels])
        / labels[0].size
    )
    scores = [
        [
            np.mean((labels[i][here] == labels[j][there]) & (labels[i][here] >= 0)),
            shares[i] @ shares[j],
            np.mean((labels[i][there] == labels[j][here]) & (labels[i][there] >= 0)),
        ]
        for i, j, here, there in overlaps(origins[:, 0], origins[:, 1:], labels.shape[1])
    ]
    return dict(zip(("alignment", "chance", "reversed"), np.mean(scores, axis=0).tolist(), strict=True))


def _crop_matches(model: MotifFinder, images: np.ndarray, origins: np.ndarray) -> dict[str, float]:
    """Score `overlaps` against the pairs of windows that share at least 64 pixels each way."""
    found, shifts = model.overlaps(images), origins - origins[:, None]
    wanted = np.triu((shifts[..., 0] == 0) & (abs(shifts[..., 1:]) <= images.shape[1] - 64).all(axis=2), 1)
    truth = shifts[found.image, found.other_image]
    is_right = (truth[:, 0] == 0) & (abs(truth[:, 1:] - found[["top", "left"]].to_numpy()) <= 1).all(axis=1)
    recall = wanted[found.image[is_right], found.other_image[is_right]].sum() / wanted.sum()
    return {"overlaps": len(found), "overlap_precision": is_right.mean(), "overlap_recall": recall}


def bench_kittens(settings: Settings) -> None:
    images, origins = (each[: 20 if settings.quick else None] for each in noisy_kittens())
    model = MotifFinder().fit(images)
    scores = _alignment(model.predict(images), origins) | _crop_matches(model, images, origins)
    report("motifs", data="kittens, noise of 5", **_sizes(model), **scores)


def bench_nothing(_: Settings) -> None:
    """Collections in which nothing recurs."""
    photographs = [data.camera(), data.coins(), data.moon(), data.grass(), data.gravel()]
    photographs += [each[..., 1] for each in (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())]
    noise = np.random.default_rng(0).integers(256, size=(20, 256, 256), dtype=np.uint8)
    for name, images in {"unrelated photographs": photographs, "noise": noise}.items():
        model = MotifFinder().fit(images)
        covered = np.mean(np.concatenate([each.ravel() for each in model.predict(images)]) >= 0)
        report("motifs", data=name, **_sizes(model), covered=covered)


def bench_code(settings: Settings) -> None:
    """Symbols, with the codebook's, at one limit on the error: that of the published fragments."""
    cases = {
        "objects": (scenes.objects(30 if settings.quick else 120)[0], 64),
        "pages": (scenes.pages()[0], 32),
        "60 kittens, noise of 5": (noisy_kittens()[0][: 20 if settings.quick else 60], 64),
    }
    for name, (images, max_size) in cases.items():
        fragments = Fragmenter(sample=None, mode="published").fit(images)
        lengths = {"fragments": fragments.code_length_}
        for key, most in {"squares_alone": 0, "motifs": None}.items():
            model = MotifFinder(max_size, most, alpha=fragments.alpha_).fit(images)
            code = model.encode(images)
            lengths[key] = code.length + model.codebook_length_
        errors = np.square(code.decode() - images.astype(float)).mean(axis=(1, 2))
        report(
            "code length",
            data=name,
            **lengths,
            motif_codebook=model.codebook_length_,
            alpha=model.alpha_,
            fragments_error=np.square(fragments.code_.decode() - images.astype(float)).mean(),
            mean_error=errors.mean(),
            worst_error=errors.max(),
        )
