"""The figures, inputs and settings of a report's summary."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from distfrag._kinds import KINDS
from distfrag._runtime.memory import format_bytes
from distfrag._runtime.stores.store import Store
from distfrag._views.report.found import Found, made_from, store_name
from distfrag._views.report.view import Figure
from distfrag._views.report.wording import LISTED, brief, counted, shorten
from distfrag._views.results import Results


class Bar(NamedTuple):
    name: str
    value: float
    text: str


def _row_figure(results: Results) -> Figure:
    shape = " \u00d7 ".join(map(str, results.patch_shape))
    dtype = f" {results.rows.dtype}" if results.rows else ""
    noun = "Vectors" if len(results.patch_shape) == 1 else "Patches"
    return Figure(noun, brief(results.n_patches), shape + dtype)


def _told_apart(name: str, store: Store) -> str:
    """Add the store's name, unless it is named after its kind."""
    return name if store_name(store) == f"{store.kind}.zarr" else f"{name} ({shorten(store_name(store), 40)})"


def headline(found: Found) -> list[Figure]:
    figures = [_row_figure(found.rows)] if found.rows else []
    for view in found.views:
        figures += [each._replace(name=_told_apart(each.name, view.store)) for each in view.figures()]
    total = sum(bar.value for bar in times(found))
    return [*figures, Figure("Total time", _duration(total), "of all stages, without this report")]


def _stage_name(store: Store) -> str:
    return _told_apart(KINDS[store.kind].maker, store)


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
    return sum((store.folder / name).size() for name in store.arrays)


def sizes(found: Found) -> list[Bar]:
    rows = found.rows and found.rows.rows
    bars = [("Raw rows", rows.n_rows * rows.n_values * rows.dtype.itemsize)] if rows else []
    for store in _all_stores(found):
        bars.append((shorten(store_name(store), 40), _stored_bytes(store)))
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
        "first": [shorten(name, 300) for name in files.read_chunk(0)[:LISTED]],
        "more": max(0, files.shape[0] - LISTED),
        "remarks": list(filter(None, left_out)),
    }


def inputs(found: Found) -> list[dict[str, Any]]:
    """Return for each set of files how many there were, the first few, and what ingest left out."""
    distinct: dict[tuple[str, ...], dict[str, Any]] = {}
    for facts in (_inputs_of(store) for store in _all_stores(found) if "files" in store):
        distinct.setdefault((facts["count"], *facts["first"]), facts)
    return list(distinct.values())


def stages(found: Found) -> list[dict[str, Any]]:
    def rows(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [
            (name, brief(value)) for name, value in facts.items() if value is not None and name != "table"
        ]

    return [
        {"name": _stage_name(store), "settings": rows(store.settings), "outcome": rows(store.summary)}
        for store in _all_stores(found)
    ]
