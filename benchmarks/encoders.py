"""What encoders find in real pictures, and how fast a network runs. The networks need their extra."""

import importlib.util
import io
import json
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score, roc_auc_score

import distfrag
from benchmarks.harness import MissingData, Settings, race, report, run_measured, shared

_PARTS = "train", "good", "defective"
_DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def _with_networks(*names: str) -> list[str]:
    """Return the names, or only "words" where timm is not installed."""
    found = [name for name in names if name == "words" or importlib.util.find_spec("timm")]
    if not found:
        raise MissingData("install the extra 'networks'")
    return found


def _unzipped(name: str) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(shared(f"data/{name}.zip")) as archive:
        return {
            each: np.asarray(Image.open(io.BytesIO(archive.read(each))))
            for each in sorted(archive.namelist())
        }


def inspected(name: str) -> list[list[np.ndarray]]:
    """Return the normal, the good and the defective images of "solar" or "defects"."""
    if name == "solar":
        images = _unzipped(name)
        return [[image for file, image in images.items() if file.startswith(part)] for part in _PARTS]
    folders = (sorted(shared(f"data/defects/{part}").iterdir()) for part in _PARTS)
    return [[np.asarray(Image.open(file).convert("L")) for file in files] for files in folders]


def inspect(name: str, contender: str, is_spoilt: bool, step: int = 1) -> dict[str, float]:
    """A tenth as many defective images as there are normal ones are set apart, to spoil those with."""
    normal, good, defective = (part[::step] for part in inspected(name))
    rng, count = np.random.default_rng(0), len(normal) // 10
    apart, rest = np.split(rng.permutation(len(defective)), [count])
    if is_spoilt:
        for place, number in zip(rng.permutation(len(normal)), apart, strict=False):
            normal[place] = defective[number]
    figures = {}
    if contender == "patchcore":
        from benchmarks import patchcore

        scores = patchcore.scores(normal, good + defective)
    else:
        model = distfrag.NoveltyDetector(contender, random_state=0).fit(normal)
        scores = -model.score_samples(good + defective)
        figures["false_alarms"] = np.mean(scores[: len(good)] > model.threshold_)
    of_good, of_defective = np.split(scores, [len(good)])
    for title, some in {
        "auroc_of_the_rest": of_defective[rest],
        **({} if is_spoilt else {"auroc": of_defective}),
    }.items():
        figures[title] = roc_auc_score(np.arange(len(good) + len(some)) >= len(good), np.r_[of_good, some])
    if not is_spoilt:
        figures["caught_at_5_percent"] = np.mean(of_defective > np.quantile(of_good, 0.95))
    return {**figures, "cpu_seconds": time.process_time()}


def _inspections(settings: Settings, contenders: list[str], is_spoilt: bool) -> None:
    for name in ("defects", "solar"):
        for contender in contenders:
            arguments = json.dumps([name, contender, is_spoilt, 8 if settings.quick else 1])
            figures, seconds, peak = run_measured("-m", __name__, arguments)
            report(
                f"inspecting {name}", by=contender, spoilt=is_spoilt, **figures, seconds=seconds, peak=peak
            )


def bench_inspection(settings: Settings) -> None:
    _inspections(settings, _with_networks("words", "dinov2", "timm/resnet18.a1_in1k", "patchcore"), False)


def bench_spoilt_inspection(settings: Settings) -> None:
    _inspections(settings, _with_networks("words", "dinov2"), True)


def bench_clusters(settings: Settings) -> None:
    files = dict(list(_unzipped("cifar").items())[:: 30 if settings.quick else 1])
    classes = np.unique([file.split("/")[0] for file in files], return_inverse=True)[1]
    for name in _with_networks("words", "dinov2"):
        vectors = distfrag.Encoder(name).transform(np.array(list(files.values())))
        labels = distfrag.RobustKMeans(10, random_state=0).fit_predict(vectors)
        neighbours = distfrag.NearestNeighbors(10).fit(vectors).kneighbors()[1]
        precision = float(np.mean(classes[neighbours] == classes[:, None]))
        report("cifar", encoder=name, nmi=normalized_mutual_info_score(classes, labels), precision=precision)


def _outlined(settings: Settings) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """Return photographs, each with the regions that several people drew."""
    folder = shared("data/outlines")
    names = sorted({file.stem.split("-")[0] for file in folder.glob("*.png")})[
        : 2 if settings.quick else None
    ]
    drawn = (
        [np.asarray(Image.open(file)) for file in sorted(folder.glob(f"{name}-*.png"))] for name in names
    )
    return list(
        zip((np.asarray(Image.open(shared(f"data/photos/{name}.jpg"))) for name in names), drawn, strict=True)
    )


def _scribbles(regions: np.ndarray) -> np.ndarray:
    """Return three strokes of 3x50 in each region that holds 2% of the pixels, and -1 elsewhere."""
    rng, marks = np.random.default_rng(0), np.full(regions.shape, -1)
    for region in np.flatnonzero(np.bincount(regions.ravel()) > 0.02 * regions.size):
        for row, column in rng.permutation(np.argwhere(regions == region))[:3]:
            stroke = np.s_[max(row - 1, 0) : row + 2, max(column - 25, 0) : column + 25]
            marks[stroke][regions[stroke] == region] = region
    return marks


def bench_segments(settings: Settings) -> None:
    photos, drawn = zip(*_outlined(settings), strict=True)
    for name in _with_networks("words", "dinov2"):
        model = distfrag.Segmenter(4, encoder=name, per_image=True, random_state=0)
        taught = model.fit_predict(photos, labels=[_scribbles(each[0]) for each in drawn])
        right = [np.mean(labels == each[0]) for labels, each in zip(taught, drawn, strict=True)]
        agreements = [
            np.mean([adjusted_rand_score(regions.ravel()[::7], labels.ravel()[::7]) for regions in each])
            for labels, each in zip(model.fit_predict(photos), drawn, strict=True)
        ]
        report(
            "outlined",
            encoder=name,
            right_from_scribbles=np.mean(right),
            agreement_untaught=np.mean(agreements),
        )


def _plain_loop(files: list[Path]) -> np.ndarray:
    """As timm's documentation has it: batches of 32 in float32, on all cores."""
    import timm
    import torch

    network = timm.create_model(_DINOV2, pretrained=True, num_classes=0, img_size=224).eval()
    prepare = timm.data.create_transform(
        **timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=network)
    )
    batches = (files[first : first + 32] for first in range(0, len(files), 32))
    with torch.inference_mode():
        return np.vstack(
            [
                network(torch.stack([prepare(Image.open(file).convert("RGB")) for file in batch]))
                for batch in batches
            ]
        )


def bench_speed(settings: Settings) -> None:
    """From JPEG files to vectors, the building of the network included."""
    _with_networks("dinov2")
    from distfrag._encoders.networks import running

    files, output = (
        sorted(shared("data/photos").glob("*.jpg"))[: 8 if settings.quick else None],
        settings.scratch / "f.npy",
    )

    def ours(files: list[Path]) -> np.ndarray:
        running._kept.cache_clear()
        distfrag.jobs.features(files, output, encoder="dinov2", keep_order=True, overwrite=True)
        return np.load(output)

    loops = {"distfrag": ours, "plain loop": _plain_loop}
    timings = race(
        {name: lambda loop=loop: loop(files) for name, loop in loops.items()},
        settings.repeats,
        {name: lambda loop=loop: loop(files[:2]) for name, loop in loops.items()},
    )
    first, second = (
        timing.result / np.linalg.norm(timing.result, axis=1, keepdims=True) for timing in timings.values()
    )
    rates = {name: len(files) / timing.seconds for name, timing in timings.items()}
    report(
        "JPEG files to vectors",
        files=len(files),
        **rates,
        least_cosine=float((first * second).sum(axis=1).min()),
    )


if __name__ == "__main__":
    print(json.dumps(inspect(*json.loads(sys.argv[1]))))
