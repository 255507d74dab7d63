"""The figures, sizes, times and settings of a report's summary."""

from collections.abc import Mapping
from typing import NamedTuple

from distfrag._kinds import KINDS
from distfrag._runtime.memory import format_bytes
from distfrag._runtime.stores.store import Store
from distfrag._views.report.found import Found, store_name
from distfrag._views.report.inputs import Inputs
from distfrag._views.report.listing import row_nouns
from distfrag._views.report.view import Figure
from distfrag._views.report.wording import brief, counted, shorten
from distfrag._views.results import Results


class Bar(NamedTuple):
    name: str
    value: float
    text: str


def _told_apart(name: str, store: Store) -> str:
    """Add the store's name, unless it is named after its kind."""
    return name if store_name(store) == f"{store.kind}.zarr" else f"{name} ({shorten(store_name(store), 40)})"


def _stage_name(store: Store) -> str:
    return _told_apart(KINDS[store.kind].maker, store)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _row_figure(results: Results) -> Figure:
    shape = results.patch_shape
    each = f"each as {counted(shape[0], 'value')}" if len(shape) == 1 else " \u00d7 ".join(map(str, shape))
    dtype = f", {results.rows.dtype}" if results.rows else ""
    return Figure(row_nouns(results)[1].capitalize(), brief(results.n_patches), each + dtype)


def _headline(found: Found, inputs: Inputs) -> list[Figure]:
    figures = [_row_figure(found.results)] if found.results else []
    for view in found.views:
        for name, value, remark in view.figures():
            figures.append(Figure(_told_apart(name, view.store), value, inputs.shown(remark)))
    seconds = sum(store.summary["seconds"] for store in inputs.stores)
    return [*figures, Figure("Total time", _duration(seconds), "of all stages, without this report")]


def _sizes(found: Found, stores: list[Store]) -> list[Bar]:
    rows = found.results and found.results.rows
    sizes = [("Raw rows", rows.n_rows * rows.n_values * rows.dtype.itemsize)] if rows else []
    for store in stores:
        sizes.append(
            (shorten(store_name(store), 40), sum((store.folder / name).size() for name in store.arrays))
        )
    return [Bar(name, size, format_bytes(size)) for name, size in sizes]


def _facts(facts: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(name, brief(value)) for name, value in facts.items() if value is not None and name != "table"]


def summary_of(found: Found, inputs: Inputs) -> dict[str, object]:
    """Return what the page's template says without a script."""
    seconds = [(_stage_name(store), store.summary["seconds"]) for store in inputs.stores]
    return {
        "title": shorten(found.folder.location.rpartition("/")[2], 200),
        "inputs": inputs.sets(),
        "remarks": inputs.remarks(),
        "headline": _headline(found, inputs),
        "terms": {word: meaning for view in found.views for word, meaning in view.terms.items()},
        "tables": [table for view in found.views for table in view.tables()],
        "sizes": _sizes(found, inputs.stores),
        "times": [Bar(name, value, _duration(value)) for name, value in seconds],
        "stages": [
            (_stage_name(store), _facts(inputs.shown(store.settings)), _facts(inputs.shown(store.summary)))
            for store in inputs.stores
        ],
    }
