"""The figures, settings and curves of a report's summary."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from distfrag._data.images.store import reading_of
from distfrag._data.rows.joined import parts_of
from distfrag._runtime.memory import format_bytes
from distfrag._runtime.stores.store import Store, open_store
from distfrag._views.report.display import Tone
from distfrag._views.report.found import Found, made_from, store_name
from distfrag._views.results import Results

_STAGES = {"patches": "Ingest", "images": "Ingest", "kmeans": "k-means"}
_LISTED, _LONGEST_TEXT, _CURVE_POINTS = 5, 1000, 400


class Curve(NamedTuple):
    title: str
    x_label: str
    x: list[int]
    y: list[float]


class Bar(NamedTuple):
    name: str
    value: float
    text: str


def shorten(text: str, length: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}\u2026{text[-length // 2 :]}"


def brief(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return brief([f"{name} {brief(each)}" for name, each in value.items()])
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - _LISTED:,} more"] if len(value) > _LISTED else []
        separator = "; " if any(isinstance(each, Mapping) for each in value) else ", "
        return shorten(separator.join([*map(brief, value[:_LISTED]), *more])) or "none"
    return "none" if value is None else shorten(str(value))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _curve(title: str, x_label: str, values: Any, first: int) -> Curve:
    at = np.unique(np.linspace(0, len(values) - 1, _CURVE_POINTS).round().astype(np.int64))
    return Curve(title, x_label, (at + first).tolist(), np.asarray(values, np.float64)[at].tolist())


def curves(results: Results) -> list[Curve]:
    series = []
    if "kmeans" in results:
        series.append(("k-means criterion", "step", results["kmeans"]["history"].read(), 1))
    if "fragments" in results:
        model = results.fragmenter
        series.append(("Sample's code length", "merge", model.merge_lengths_, 1))
        if len(model.history_) > 1:
            series.append(("Loss per value under refinement", "round", model.history_, 0))
    if "syntax" in results:
        series.append(("Rules made", "syntax level", results["syntax"]["rules_per_level"].read(), 1))
    return [_curve(*each) for each in series if len(each[2]) and np.isfinite(each[2]).all()]


class Figure(NamedTuple):
    name: str
    value: str
    remark: str


def _cluster_figure(found: Mapping[str, Any]) -> Figure:
    error = "divergence" if "divergence" in found else "mse"
    ending = "converged" if found["converged"] else "not converged"
    remark = f"{error} {brief(found[error])}, {ending} in {counted(found['n_iter'], 'step')}"
    if found.get("ignored_share"):
        remark += f"; {found['ignored_share']:.1%} of the rows were too far to move a centre"
    return Figure("Clusters", brief(found["n_clusters"]), remark)


def _fragment_figures(found: Mapping[str, Any]) -> list[Figure]:
    psnr = "exact" if not found["distortion"] else f"{found['psnr']:.1f} dB" if found["psnr"] else "none"
    per_patch = f"{brief(found['labels_per_patch'])} a patch, {found['private_share']:.0%} of pixels private"
    length = f"symbols, {brief(found['code_length'] / found['n_patches'])} a patch"
    return [
        Figure("Fragments", brief(found["n_fragments"]), per_patch),
        Figure(
            "Distortion", brief(found["distortion"]), f"mean squared error; alpha is {brief(found['alpha'])}"
        ),
        Figure("PSNR", psnr, f"for a peak of {brief(found['peak'])}"),
        Figure("Code length", brief(found["code_length"]), length),
    ]


def _row_figures(results: Results) -> list[Figure]:
    shape = " \u00d7 ".join(map(str, results.patch_shape))
    dtype = f" {results['patches']['patches'].dtype}" if "patches" in results else ""
    noun = "Vectors" if len(results.patch_shape) == 1 else "Patches"
    figures = [Figure(noun, brief(results.n_patches), shape + dtype)]
    if "kmeans" in results:
        figures.append(_cluster_figure(results["kmeans"].summary))
    if "fragments" in results:
        figures += _fragment_figures(results["fragments"].summary)
    if "syntax" in results:
        found = results["syntax"].summary
        made = f"{counted(found['n_rules'], 'rule')}, {counted(found['n_classes'], 'class', 'classes')}"
        figures.append(Figure("Syntax levels", brief(found["n_levels"]), made))
    return figures


def _figure_of(store: Store) -> Figure:
    found, name = store.summary, _stage_name(store)
    where = f"in {counted(found['n_images'], 'image')}" if "n_images" in found else "a model alone"
    if store.kind == "sweep":
        return Figure(name, f"k = {found['best_k']}", f"the best of {len(found['table'])} on held-out rows")
    if "covered_share" in found:
        occurrences = counted(found["n_occurrences"], "occurrence")
        where = f"{occurrences} {where}, on {found['covered_share']:.0%} of the pixels"
    if found.get("most_unusual"):
        return Figure(name, brief(found["most_unusual"][0]["score"]), f"the highest score {where}")
    return Figure(name, brief(found.get(f"n_{store.kind}", "\u2013")), where)


def headline(found: Found) -> list[Figure]:
    figures = [*map(_figure_of, found.others), *(_row_figures(found.rows) if found.rows else [])]
    total = sum(bar.value for bar in times(found))
    return [*figures, Figure("Total time", _duration(total), "of all stages, without this report")]


def _stage_name(store: Store) -> str:
    name = _STAGES.get(store.kind, store.kind.capitalize())
    is_plain = store_name(store) == f"{store.kind}.zarr" or store.kind == "patches"
    return name if is_plain else f"{name} ({shorten(store_name(store), 40)})"


def _all_stores(found: Found) -> list[Store]:
    """Return the results, after the image stores in their folder that they were made from."""
    folders = {str(store.folder) for store in found.stores}
    images = {
        store_name(images): images
        for images in reversed(found.nearby)
        if images.kind == "images" and str(images.folder) not in folders
        if any(made_from(store, images, name) for store in found.others for name in ("images", "normal"))
    }
    return [images[name] for name in sorted(images)] + found.stores


def _stored_bytes(store: Store) -> int:
    """Windows and features are laid out as patches only when they are read, so their store is opened anew."""
    return sum((store.folder / name).size() for name in open_store(str(store.folder)).arrays)


def sizes(found: Found) -> list[Bar]:
    bars = []
    for store in _all_stores(found):
        if store.kind == "patches":
            rows = store["patches"]
            bars.append(("Raw rows", math.prod(rows.shape) * rows.numpy_dtype.itemsize))
        bars.append((shorten(store_name(store), 40), sum(map(_stored_bytes, parts_of(store)))))
        if store.kind == "fragments":
            bars.append(("of which the code", store.summary["code_bytes"]))
    return [Bar(name, size, format_bytes(size)) for name, size in bars]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def times(found: Found) -> list[Bar]:
    seconds = [(_stage_name(store), store.summary["seconds"]) for store in _all_stores(found)]
    return [Bar(name, value, _duration(value)) for name, value in seconds]


def _inputs_of(store: Store) -> dict[str, Any]:
    files, found = store["files"], store.summary if store.kind in ("patches", "images") else {}
    skipped = found.get("skipped", [])
    left_out = [
        f"{counted(len(skipped), 'bad file')} skipped: {brief(skipped)}" if skipped else "",
        f"{counted(found['too_small'], 'image')} too small for a patch" if found.get("too_small") else "",
        *(brief(note["note"]) for note in found.get("notes", [])),
    ]
    return {
        "count": counted(files.shape[0], "file"),
        "first": [shorten(name, 300) for name in files.read_chunk(0)[:_LISTED]],
        "more": max(0, files.shape[0] - _LISTED),
        "remarks": list(filter(None, left_out)),
    }


def inputs(found: Found) -> list[dict[str, Any]]:
    """Return for each set of files how many there were, the first few, and what ingest left out."""
    distinct: dict[tuple[str, ...], dict[str, Any]] = {}
    for facts in (_inputs_of(store) for store in _all_stores(found) if "files" in store):
        distinct.setdefault((facts["count"], *facts["first"]), facts)
    return list(distinct.values())


def sweeps(found: Found) -> list[dict[str, Any]]:
    return [
        {
            "name": _stage_name(store),
            "note": store.summary["note"],
            "columns": list(store.summary["table"][0]),
            "rows": [list(map(brief, row.values())) for row in store.summary["table"]],
            "best": brief(store.summary["best_k"]),
        }
        for store in found.of_kind("sweep")
    ]


def stages(found: Found) -> list[dict[str, Any]]:
    def rows(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [
            (name, brief(value)) for name, value in facts.items() if value is not None and name != "table"
        ]

    return [
        {"name": _stage_name(store), "settings": rows(store.settings), "outcome": rows(store.summary)}
        for store in _all_stores(found)
    ]


def tone_note(store: Store | None, tone: Tone | None, n_channels: int) -> str:
    if tone is None:
        return ""
    reading = {} if store is None else store.settings if store.kind == "patches" else reading_of(store)
    return (
        f"{tone.describe(n_channels)} Values are logarithms."
        if reading.get("log")
        else tone.describe(n_channels)
    )
