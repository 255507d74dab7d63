"""The explorer's page: its template, style, scripts and data in one text."""

import base64
import hashlib
import logging
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from distfrag._runtime.stores.store import Store
from distfrag._version import __version__
from distfrag._views.report import summary
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import ERROR_RAMP, Bands
from distfrag._views.report.entries import Entry, size_of, to_json
from distfrag._views.report.found import IMAGE_KINDS, Found, store_name
from distfrag._views.report.motifs import motifs_view
from distfrag._views.report.novelty import novelty_view
from distfrag._views.report.patches import rows_view
from distfrag._views.report.segments import segments_view
from distfrag._views.report.words import words_view

_SCRIPTS = (
    *("dom", "places", "pictures", "viewer", "charts"),
    *("motifs", "segments", "novelty", "words"),
    *("rows", "plane", "clusters", "regions", "tree", "matches", "fragments"),
    *("search", "main"),
)
_VIEW_BYTES = 3000  # For the facts that a view gets after its pictures.
_ROWS_WEIGHT = 2  # The views of patches get this many times the room of one other.
_MOST_RESULTS = 12
_DATA_MARK = "<distfrag-data>"  # The data joins the page as bytes: as text each copy takes twice as many.

_log = logging.getLogger("distfrag")


class Choices(NamedTuple):
    sample: int
    bands: Bands
    seed: int


def _asset(name: str) -> str:
    return (files("distfrag._views.report") / "assets" / name).read_text(encoding="utf-8")


def _render(data: Entry, **context: Any) -> bytes:
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(_asset("page.html")).render(
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        counted=summary.counted,
        data=_DATA_MARK,
        **context,
    )
    # A folder's name may not be Unicode.
    before, _, after = page.encode(errors="replace").partition(_DATA_MARK.encode())
    return b"".join([before, to_json(data).encode(), after])


def _has_view(store: Store) -> bool:
    """Without images, a model of segments or of novelty has nothing to draw."""
    return store.kind in ("motifs", "words") or (store.kind in IMAGE_KINDS and "files" in store)


def _image_view(found: Found, store: Store, bands: Bands, room: float) -> Entry:
    backdrops = Backdrops(store, found.nearby, bands) if "files" in store else None
    if store.kind == "motifs":
        view = motifs_view(store, backdrops, room)
    elif store.kind == "words":
        view = words_view(store, backdrops, bands, room)
    else:
        assert backdrops is not None
        view = (segments_view if store.kind == "segments" else novelty_view)(store, backdrops, room)
    if backdrops is not None:
        view |= {
            "allImages": len(backdrops),
            "tone": summary.tone_note(store, backdrops.tone, backdrops.n_channels),
        }
    return {"kind": store.kind, "store": summary.shorten(store_name(store), 60), **view}


def make_page(found: Found, choices: Choices, room: float) -> tuple[bytes, dict[str, Any]]:
    """Return a page of at most `room` bytes, and the facts that its summary states."""
    stores = list(filter(_has_view, found.others))
    if len(stores) > _MOST_RESULTS:
        left_out = summary.brief(list(map(store_name, stores[_MOST_RESULTS:])))
        _log.warning(
            "a report draws %d results at most; for %s, give the store itself", _MOST_RESULTS, left_out
        )
        del stores[_MOST_RESULTS:]
    rows = found.rows
    curves = [curve._asdict() for curve in summary.curves(rows)] if rows else []
    data: Entry = {"curves": curves, "ramp": ERROR_RAMP, "results": [], "rows": None}
    context = {
        "title": summary.shorten(found.folder.location.rpartition("/")[2], 200),
        "kinds": [store.kind for store in found.stores],
        **{
            name: getattr(summary, name)(found)
            for name in ("headline", "inputs", "sizes", "times", "sweeps", "stages")
        },
    }
    room -= len(_render(data, **context)) + _VIEW_BYTES * (len(stores) + 1)
    has_rows = rows is not None and bool(rows.patch_shape)
    for count, store in enumerate(stores):
        share = room / (len(stores) - count + (_ROWS_WEIGHT if has_rows else 0))
        data["results"].append(_image_view(found, store, choices.bands, share))
        room -= size_of(data["results"][-1])
    facts: dict[str, Any] = {"stores": context["kinds"]}
    if rows is not None:
        facts = {"n_patches": rows.n_patches, **facts, "n_shown": 0, "sample": 0}
    if has_rows:
        shown = data["rows"] = rows_view(found, choices.sample, choices.seed, choices.bands, room)
        facts.update(n_shown=len(shown["patches"]), sample=shown["random"])
    return _render(data, **context), facts
