"""What encoders find in real pictures, and how fast a network runs. The networks need their extra."""

import functools
import importlib.util
import io
import itertools
import json
import shutil
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.feature import multiscale_basic_features
from skimage.future import fit_segmenter, predict_segmenter
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score, roc_auc_score

import distfrag
from benchmarks.harness import MissingData, Settings, race, report, run_measured, shared

_INSPECTED, _PARTS = ("defects", "solar"), ("train", "good", "defective")
_DINOV2, _RESNET = "timm/vit_small_patch14_dinov2.lvd142m", "timm/resnet18.a1_in1k"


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


def inspect(name: str, contender: str, is_spoilt: bool, seed: int, step: int) -> dict[str, float]:
    """A tenth as many defective images as there are normal ones are set apart, to spoil those with."""
    normal, good, defective = (part[::step] for part in inspected(name))
    rng, count = np.random.default_rng(seed), len(normal) // 10
    apart, rest = np.split(rng.permutation(len(defective)), [count])
    if is_spoilt:
        for place, number in zip(rng.permutation(len(normal)), apart, strict=False):
            normal[place] = defective[number]
    figures = {}
    if contender == "patchcore":
        from benchmarks import patchcore

        scores = patchcore.scores(normal, good + defective)
    else:
        model = distfrag.NoveltyDetector(contender, random_state=seed).fit(normal)
        scores = -model.score_samples(good + defective)
        figures["false_alarms"] = np.mean(scores[: len(good)] > model.threshold_)
        figures["caught_of_the_rest"] = np.mean(scores[len(good) :][rest] > model.threshold_)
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
    """Each repeat has another seed."""
    for name, contender, seed in itertools.product(_INSPECTED, contenders, range(settings.repeats)):
        arguments = json.dumps([name, contender, is_spoilt, seed, 8 if settings.quick else 1])
        figures, _, peak = run_measured("-m", __name__, arguments)
        report(f"inspecting {name}", by=contender, spoilt=is_spoilt, seed=seed, **figures, peak=peak)


def bench_inspection(settings: Settings) -> None:
    _inspections(settings, _with_networks("words", "dinov2", _RESNET, "patchcore"), False)


def bench_spoilt_inspection(settings: Settings) -> None:
    _inspections(settings, _with_networks("words", "dinov2"), True)


def bench_false_alarms(settings: Settings) -> None:
    """All sound images are split in two at random, and each half is inspected by the other."""
    for name, encoder in itertools.product(_INSPECTED, _with_networks("words", "dinov2")):
        normal, good, _ = inspected(name)
        sound = (normal + good)[:: 8 if settings.quick else 1]
        for seed in range(settings.repeats):
            order = np.random.default_rng(seed).permutation(len(sound))
            halves = [[sound[number] for number in half] for half in np.array_split(order, 2)]
            model = distfrag.NoveltyDetector(encoder, random_state=seed)
            rates = [np.mean(model.fit(one).predict(other) < 0) for one, other in (halves, halves[::-1])]
            report(f"false alarms on {name}", by=encoder, seed=seed, rates=rates, mean=np.mean(rates))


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


def _by_forest(photo: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """scikit-image's trainable segmentation, with its default features and scikit-learn's default forest."""
    features = multiscale_basic_features(photo, channel_axis=-1)
    forest = fit_segmenter(marks + 1, features, RandomForestClassifier(random_state=0))
    return np.asarray(predict_segmenter(features, forest) - 1)


def bench_forest(settings: Settings) -> None:
    right = [
        np.mean(_by_forest(photo, _scribbles(drawn[0])) == drawn[0]) for photo, drawn in _outlined(settings)
    ]
    report("outlined", by="a random forest", right_from_scribbles=np.mean(right))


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


def _plain_loop(name: str, files: list[Path]) -> np.ndarray:
    """As timm's documentation has it: batches of 32 in float32, on all cores."""
    import timm
    import torch

    size = {"img_size": 224} if name == _DINOV2 else {}
    network = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **size).eval()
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


def _speed(settings: Settings, name: str, copies: int) -> None:
    """From JPEG files to vectors, the building of the network included.

    With ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2, a processor stands
    in for one without bfloat16.
    """
    _with_networks(name)
    from distfrag._encoders.networks import running

    photos = sorted(shared("data/photos").glob("*.jpg"))
    photos = photos[:8] if settings.quick else photos * copies
    files = [shutil.copyfile(each, settings.scratch / f"{number}.jpg") for number, each in enumerate(photos)]

    def ours(name: str, files: list[Path]) -> np.ndarray:
        running._kept.cache_clear()
        output = settings.scratch / "f.npy"
        distfrag.jobs.features(files, output, encoder=name, keep_order=True, overwrite=True)
        return np.load(output)

    loops = {"distfrag": ours, "plain loop": _plain_loop}
    timings = race(
        {title: functools.partial(loop, name, files) for title, loop in loops.items()},
        settings.repeats,
        {title: functools.partial(loop, name, files[:2]) for title, loop in loops.items()},
    )
    first, second = (
        timing.result / np.linalg.norm(timing.result, axis=1, keepdims=True) for timing in timings.values()
    )
    report(
        "JPEG files to vectors",
        network=name,
        bfloat16=running.processor_has_bfloat16(),
        files=len(files),
        **{f"{title}, seconds": timing.seconds for title, timing in timings.items()},
        least_cosine=float((first * second).sum(axis=1).min()),
    )


def bench_dinov2_speed(settings: Settings) -> None:
    _speed(settings, _DINOV2, 1)


def bench_resnet_speed(settings: Settings) -> None:
    _speed(settings, _RESNET, 4)


if __name__ == "__main__":
    print(json.dumps(inspect(*json.loads(sys.argv[1]))))
