"""`clean` beside pHash: what each finds among edited photographs and look-alikes, and their time and memory.

The photographs are those of BSDS500, the solar cells those of elpv-dataset.
"""

import functools
import io
import itertools
import zipfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy.sparse.csgraph import connected_components

from benchmarks.harness import Settings, report, run_measured, shared
from benchmarks.phash import phash
from benchmarks.workloads import fashion
from distfrag import jobs

LIMIT = 1_500_000_000
_SIZE = (481, 321)
PHASH_BITS = 10  # Hashes that differ in no more are copies. It is the usual choice.

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def _crop(share: float, image: Image.Image, rng: np.random.Generator) -> Image.Image:
    width, height = round(image.width * share), round(image.height * share)
    left, top = rng.integers(image.width - width + 1), rng.integers(image.height - height + 1)
    return image.crop((left, top, left + width, top + height))


def _captioned(
    image: Image.Image, rng: np.random.Generator, colour: str = "white", outline: int = 0
) -> Image.Image:
    image, top = image.copy(), int(rng.integers(image.height * 3 // 4))
    style = {"font_size": image.width // 9, "stroke_width": outline, "stroke_fill": "black"}
    ImageDraw.Draw(image).text((10, top), "SAMPLE 2027", colour, **style)
    return image


def _bordered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    widths = rng.choice([(4, 4), (12, 12), (40, 40), (0, 60)]).tolist()
    return ImageOps.expand(image, tuple(widths), str(rng.choice(["white", "black", "grey", "red"])))


def _with_thing(image: Image.Image, thing: Image.Image, left: int, top: int) -> Image.Image:
    image, mask = image.copy(), Image.new("L", thing.size)
    ImageDraw.Draw(mask).ellipse((0, 0, *thing.size), 255)
    image.paste(thing, (left, top), mask)
    return image


EDITS: dict[str, Edit] = {
    "half": lambda image, _: image.resize((image.width // 2, image.height // 2), Image.LANCZOS),
    "jpeg": lambda image, _: image,  # Saved at quality 25.
    "crop90": functools.partial(_crop, 0.9),
    "crop70": functools.partial(_crop, 0.7),
    "crop50": functools.partial(_crop, 0.5),
    "mirror": lambda image, _: ImageOps.mirror(image),
    "turn": lambda image, rng: image.rotate(rng.choice([90, 270]), expand=True),
    "bright": lambda image, _: ImageEnhance.Brightness(image).enhance(1.3),
    "grey": lambda image, _: image.convert("L"),
    "caption": _captioned,
    "squash": lambda image, _: image.resize((224, 224)),
}
FLAWS: dict[str, Edit] = {
    "blurred": lambda image, _: image.filter(ImageFilter.GaussianBlur(max(image.size) / 90)),
    "dark": lambda image, _: ImageEnhance.Brightness(image).enhance(0.15),
    "blank": lambda _, rng: Image.fromarray(
        rng.normal(rng.integers(256), 2, (300, 400)).clip(0, 255).astype("u1")
    ),
}


def _save(image: Image.Image, folder: Path, source: int, kind: str) -> None:
    image.save(folder / f"{source:06}-{kind}.jpg", quality=25 if kind == "jpeg" else 92)


def _photographs() -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted(shared("data/photos").glob("*.jpg"))]


def _phash_groups(paths: Iterable[Path]) -> np.ndarray:
    hashes = np.array(list(map(phash, paths)), np.uint64)
    return connected_components(np.bitwise_count(hashes ^ hashes[:, None]) <= PHASH_BITS)[1]


def _review(folder: Path) -> pd.DataFrame:
    """Return the table of a folder that was cleaned, with each file's `source` and `kind`."""
    jobs.export("review", f"{folder}.out", f"{folder}.parquet", overwrite=True)
    table = pd.read_parquet(f"{folder}.parquet")
    table[["source", "kind"]] = table.file.str.extract(r"(\d+)-(\w+)\.jpg$")
    return table.assign(group=table.group.where(table.group >= 0, -1 - table.index))


def _scores(table: pd.DataFrame) -> dict[str, object]:
    sound = table[~table.kind.isin(FLAWS)]
    is_found = sound.group == sound.source.map(sound[sound.kind == "original"].set_index("source").group)
    return {
        "recall": is_found.groupby(sound.kind).mean().drop("original").round(3).to_dict(),
        "wrongly_joined": int((sound.groupby("group").source.nunique() - 1).sum()),
    }


def _beside_phash(name: str, folder: Path) -> pd.DataFrame:
    jobs.clean(folder, f"{folder}.out")
    table = _review(folder)
    report(f"clean on {name}", images=len(table), **_scores(table))
    report(f"pHash on {name}", **_scores(table.assign(group=_phash_groups(map(Path, table.file)))))
    return table


def bench_album(settings: Settings) -> None:
    """In each album a photograph has another edited copy, but for a few that are flawed instead."""
    photographs, rng = _photographs()[: 40 if settings.quick else None], np.random.default_rng(0)
    tables, edits = [], list(EDITS)
    for number in range(1 if settings.quick else len(edits)):
        (folder := settings.scratch / f"album{number}").mkdir()
        for source, image in enumerate(photographs):
            flaw = dict(enumerate(FLAWS)).get((source + 3 * number) % 50)
            _save(FLAWS[flaw](image, rng) if flaw else image, folder, source, flaw or "original")
            if not flaw:
                _save(EDITS[kind := edits[(source + number) % len(edits)]](image, rng), folder, source, kind)
        jobs.clean(folder, f"{folder}.out")
        table = _review(folder)
        table["phash"] = _phash_groups(map(Path, table.file))
        tables.append(
            table.assign(
                **{name: f"{number} " + table[name].astype(str) for name in ("source", "group", "phash")}
            )
        )
    table = pd.concat(tables, ignore_index=True)
    flawed = table[table.kind.isin(FLAWS)]
    report(
        "clean on albums",
        images=len(table),
        **_scores(table),
        flaws_found=(flawed.problem == flawed.kind).groupby(flawed.kind).mean().to_dict(),
        sound_flagged=float((table.problem[table.kind == "original"].isin(["", "copy"]) == 0).mean()),
    )
    report("pHash on albums", **_scores(table.assign(group=table.phash)))


def bench_kept(settings: Settings) -> None:
    """Is the original kept, and not its captioned or bordered copy? Are both kept if something has moved?"""
    photographs, rng = _photographs()[: 20 if settings.quick else None], np.random.default_rng(0)
    edits = {
        "white": _captioned,
        "black": functools.partial(_captioned, colour="black"),
        "outlined": functools.partial(_captioned, outline=2),
        "border": _bordered,
    }
    for kind in [*edits, "moved"]:
        (folder := settings.scratch / kind).mkdir()
        for source, image in enumerate(photographs):
            if kind == "moved":
                thing, (left, top) = (
                    photographs[source - 1].crop((120, 120, 160, 200)),
                    rng.integers(20, 160, 2),
                )
                other = _with_thing(image, thing, left + rng.integers(10, 100), top + rng.integers(30))
                image = _with_thing(image, thing, left, top)
            _save(image, folder, source, "original")
            _save(other if kind == "moved" else edits[kind](image, rng), folder, source, kind)
        jobs.clean(folder, f"{folder}.out")
        table = _review(folder)
        report(f"clean on {kind}", dropped=(~table.keep).groupby(table.kind).sum().to_dict())


def bench_look_alikes(settings: Settings) -> None:
    """Pictures that all differ, so that every join is wrong."""
    with zipfile.ZipFile(shared("data/solar.zip")) as archive:
        cells = [Image.open(io.BytesIO(archive.read(name))) for name in sorted(archive.namelist())]
    pages = [*sorted(shared("data/book").iterdir()), *sorted(shared("data/scans").glob("*.tiff"))]
    for name, images in {
        "solar": cells[: 60 if settings.quick else None],
        "pages": map(Image.open, pages),
        "fashion": map(Image.fromarray, 255 - fashion()[: 100 if settings.quick else 5000]),
    }.items():
        (folder := settings.scratch / name).mkdir()
        for source, image in enumerate(images):
            _save(image.convert("L"), folder, source, "original")
        _beside_phash(name, folder)
    (folder := settings.scratch / "compressed").mkdir()
    for source, image in enumerate(cells[: 60 if settings.quick else None]):
        for kind in ("original", "jpeg")[: 1 + (source % 5 == 0)]:
            _save(image.convert("L"), folder, source, kind)
    _beside_phash("solar, a fifth with a copy", folder)


def _warped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turn, stretch and shear the middle of a picture, so far that two results are seldom copies."""
    turn, shear = rng.uniform(0, 2 * np.pi), rng.uniform(-0.6, 0.6)
    linear = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    linear = linear @ np.array([[1, shear], [0, 1]]) * rng.uniform(0.5, 1, 2)
    linear /= max(1, (np.abs(linear) @ _SIZE / image.size).max())
    corner = (image.size - linear @ _SIZE) / 2
    return image.transform(_SIZE, Image.AFFINE, np.c_[linear, corner].ravel().tolist())


def _double_exposures(folder: Path, sources: Sequence[int]) -> None:
    """Each is two warped photographs. One in nineteen also gets an edited copy."""
    photographs = _photographs()
    for source in sources:
        rng = np.random.default_rng(source)
        first, second = (
            _warped(photographs[each], rng) for each in rng.choice(len(photographs), 2, replace=False)
        )
        _save(image := Image.blend(first, second, 0.5), folder, source, "original")
        if source % 19 == 0:
            _save(EDITS[kind := rng.choice(list(EDITS))](image, rng), folder, source, kind)


def fill(folder: Path, count: int) -> None:
    folder.mkdir()
    with ProcessPoolExecutor() as pool:
        list(
            pool.map(_double_exposures, itertools.repeat(folder), np.array_split(range(count * 19 // 20), 8))
        )


def _timed_clean(folder: Path) -> float:
    output = f"{folder}.out"
    summary, seconds, peak = run_measured(
        "-m", "distfrag", "clean", folder, "-o", output, "--memory", LIMIT, "--json"
    )
    assert peak <= LIMIT, "the memory limit was passed"
    stored = sum(path.stat().st_size for path in Path(output).rglob("*"))
    report(
        f"clean on {summary['n_images']:,} files",
        seconds=seconds,
        peak_bytes=peak,
        stored_bytes=stored,
        **_scores(_review(folder)),
    )
    return seconds


def bench_speed(settings: Settings) -> None:
    """Both are whole processes. pHash only hashes, on all cores, and compares nothing."""
    fill(warm := settings.scratch / "warm", 40)
    jobs.clean(warm, f"{warm}.out")
    fill(folder := settings.scratch / "photographs", 200 if settings.quick else 20_000)
    ours, theirs = _timed_clean(folder), run_measured("-m", "benchmarks.phash", folder)[1]
    report("a loop of pHash", seconds=theirs, clean_over_phash=ours / theirs)


def bench_growth(settings: Settings) -> None:
    """It needs 15 GB of scratch space."""
    seconds = []
    for count in (40, 100, 1000) if settings.quick else (40, 20_000, 200_000):
        fill(folder := settings.scratch / str(count), count)
        seconds.append(_timed_clean(folder))
    report("ten times as many files", time_ratio=seconds[2] / seconds[1])
