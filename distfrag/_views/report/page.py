"""The explorer's page: its template, style, scripts and data in one text."""

import base64
import hashlib
import logging
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from distfrag._data.rows.origins import Origins
from distfrag._runtime.options import Summary
from distfrag._version import __version__
from distfrag._views.report.backdrops import Backdrops, tone_note
from distfrag._views.report.display import ERROR_RAMP, Bands, Choices
from distfrag._views.report.entries import Entry, size_of, to_json
from distfrag._views.report.found import Found, store_name
from distfrag._views.report.inputs import Inputs
from distfrag._views.report.listing import Listing
from distfrag._views.report.summary import summary_of
from distfrag._views.report.view import ImagesView, RowsView, View
from distfrag._views.report.wording import brief, shorten

_SCRIPTS = ("dom", "tables", "places", "pictures", "viewer", "charts", "search", "plane", "rows", "sample")
_VIEW_BYTES = 3000  # For the facts that a view gets after its pictures.
_ROWS_WEIGHT = 2  # The views of patches get this many times the room of one other.
_NAMES_SHARE = 0.1
_MOST_RESULTS = 12
_DATA_MARK = "<distfrag-data>"  # The data joins the page as bytes: as text each copy takes twice as many.

_log = logging.getLogger("distfrag")


def _asset(name: str) -> str:
    return (files("distfrag._views.report") / "assets" / name).read_text(encoding="utf-8")


def _script(views: Sequence[View]) -> str:
    blocks = (f"{{\n{script}\n}}" for script in dict.fromkeys(view.script() for view in views) if script)
    return "\n".join(
        ['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS), *blocks, _asset("main.js")]
    )


def _render(data: Entry, script: str, **context: object) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(_asset("page.html")).render(
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        data=_DATA_MARK,
        **context,
    )
    # A folder's name may not be Unicode.
    before, _, after = page.encode(errors="replace").partition(_DATA_MARK.encode())
    return b"".join([before, to_json(data).encode(), after])


def _images_entry(found: Found, view: ImagesView, bands: Bands, room: float) -> Entry | None:
    store = view.store
    names = {"kind": store.kind, "store": shorten(store_name(store), 60)}
    if "files" not in store:
        entry = view.entry_without_images(bands, room)
        return entry and names | entry
    backdrops = Backdrops(Origins.of(store), found.nearby, bands)
    entry = view.entry(backdrops, bands, room)
    tone = tone_note(Origins.of(store), backdrops.tone, backdrops.n_channels)
    return {**names, **entry, "allImages": len(backdrops), "tone": tone}


def _first_few(views: list[ImagesView]) -> list[ImagesView]:
    if left_out := [store_name(view.store) for view in views[_MOST_RESULTS:]]:
        _log.warning(
            "a report draws %d results at most; for %s, give the store itself", _MOST_RESULTS, brief(left_out)
        )
    return views[:_MOST_RESULTS]


def make_page(found: Found, choices: Choices, room: float) -> tuple[bytes, Summary]:
    """Return a page of at most `room` bytes, and the facts that its summary states."""
    results, views = found.results, found.views
    of_images = _first_few([view for view in views if isinstance(view, ImagesView)])
    of_rows = [view for view in views if isinstance(view, RowsView) and results and results.patch_shape]
    of_rows.sort(key=lambda view: view.share)
    script = _script([*of_images, *of_rows])
    curves = [curve._asdict() for view in views for curve in view.curves()]
    inputs = Inputs(found)
    names, context = inputs.names(_NAMES_SHARE * room), summary_of(found, inputs)
    data: Entry = {"curves": curves, "ramp": ERROR_RAMP, "names": names, "results": [], "rows": None}
    room -= len(_render(data, script, **context)) + _VIEW_BYTES * (len(of_images) + 1)
    for count, view in enumerate(of_images):
        share = room / (len(of_images) - count + (_ROWS_WEIGHT if of_rows else 0))
        if entry := _images_entry(found, view, choices.bands, share):
            data["results"].append(entry)
            room -= size_of(entry)
    facts: Summary = {"stores": [store.kind for store in found.stores]}
    if results is not None:
        facts = {"n_patches": results.n_patches, **facts, "n_shown": 0, "sample": 0}
    if results is not None and of_rows:
        listing = Listing(results, found.nearby, choices, room)
        parts = {name: value for view in of_rows for name, value in view.entry(listing).items()}
        data["rows"] = parts | listing.entry()
        facts.update(n_shown=len(listing.sampled), sample=parts.get("random", 0))
    return _render(data, script, **context), facts
