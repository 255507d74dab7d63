"""The contact sheet: a page with a line for each query, and its nearest rows beside it."""

import functools
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import Origins
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import image_shape, picture_uri, thinning, tone_of
from distfrag._views.report.frames import Frame
from distfrag._views.report.paths import common_folder, path_from
from distfrag._views.report.wording import shorten

_MOST_QUERIES, _MOST_RANKS = 50, 20
_SIDE = 128


class Card(NamedTuple):
    """One row. Without a `picture`, the `remark` may say why."""

    name: str
    picture: str = ""
    remark: str = ""


def has_pictures(rows: Rows) -> bool:
    return len(rows.patch_shape) > 1 or rows.origins.has_images


def row_names(of_rows: Origins, numbers: np.ndarray) -> list[str]:
    if not (origins := of_rows.take(numbers)):
        return [f"row {number}" for number in numbers]
    folder, names = common_folder(of_rows.tables["files"]), []
    for origin in (dict(zip(origins, values, strict=True)) for values in zip(*origins.values(), strict=True)):
        if "id" in origin:
            names.append(f"{path_from(folder, origin['file'])}, id {origin['id']}")
            continue
        page = f", page {origin['page']}" if origin["page"] else ""
        place = f" at {origin['top']}, {origin['left']}" if origin.get("top") or origin.get("left") else ""
        names.append(path_from(folder, origin["file"]) + page + place)
    return [shorten(name, 120) for name in names]


def _thinned(shape: tuple[int, int, int], step: int, block: np.ndarray) -> np.ndarray:
    return block.reshape(-1, *shape)[:, ::step, ::step].reshape(len(block), -1)


def _patch_pictures(rows: Rows, numbers: np.ndarray) -> list[tuple[str, str]]:
    shape = image_shape(rows.patch_shape)
    step = thinning(shape, 2 * _SIDE)
    thin = (-(-shape[0] // step), -(-shape[1] // step), shape[2])
    patches = rows.map(functools.partial(_thinned, shape, step), thin).take(numbers).reshape(-1, *thin)
    values = patches.reshape(-1, shape[2])
    tone = tone_of(values[:: len(values) // 200_000 + 1], rows.dtype)
    return [(picture_uri(tone(patch), _SIDE), "") for patch in patches]


def _source_pictures(rows: Rows, numbers: np.ndarray) -> list[tuple[str, str]]:
    """Draw the images, or the tiles of images, that vectors stand for. `numbers` must rise."""
    backdrops, origins = Backdrops(rows.origins, [], None), rows.origins
    place = {name: column.take(numbers) for name, column in origins.columns.items()}
    frames = list(map(backdrops.whole, backdrops.sources.numbers(place["source"], place["page"])))
    if origins.are_placed:
        corners = zip(frames, place["top"].tolist(), place["left"].tolist(), strict=True)
        frames = [Frame(frame.image, top, left, *origins.reading["size"]) for frame, top, left in corners]
    drawn = backdrops.read([frame.within(2 * _SIDE) for frame in frames])
    return [("" if pixels is None else picture_uri(pixels, _SIDE), reason) for pixels, reason in drawn]


def _cards(rows: Rows, numbers: np.ndarray) -> dict[int, Card]:
    numbers = np.unique(numbers)
    draw = _patch_pictures if len(rows.patch_shape) > 1 else _source_pictures
    pictures = draw(rows, numbers) if has_pictures(rows) else [("", "")] * len(numbers)
    cards = zip(numbers.tolist(), row_names(rows.origins, numbers), pictures, strict=True)
    return {number: Card(name, *picture) for number, name, picture in cards}


def pairs_sheet(
    queries: Rows, shown: np.ndarray, rows: Rows, nearest: np.ndarray, distances: np.ndarray, about: str
) -> bytes:
    """Return a page that needs no other file: some queries, each with its `nearest` (n, m) rows."""
    template = (files(__package__) / "sheet.html").read_text(encoding="utf-8")
    lines = zip(shown.tolist(), nearest.tolist(), distances.tolist(), strict=True)
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        lines=[(query, list(zip(*line, strict=True))) for query, *line in lines],
        queries=_cards(queries, shown),
        rows=_cards(rows, nearest),
        about=about,
        side=_SIDE,
    )
    return page.encode(errors="replace")  # A file's name may not be Unicode.


def contact_sheet(found: Store, rows: Rows, queries: Rows) -> bytes:
    """Return the page of a search's first queries and their first ranks."""
    shown, facts = np.arange(min(queries.n_rows, _MOST_QUERIES)), found.summary
    patches, distances = (found[name].take(shown)[:, :_MOST_RANKS] for name in ("patch", "distance"))
    about = (
        f"Each line has a query and then its nearest {patches.shape[1]} of {facts['n_patches']:,} rows, "
        + ("with distances as unit vectors." if facts["metric"] == "cosine" else "with Euclidean distances.")
    )
    if patches.shape != (facts["n_queries"], facts["n"]):
        about += f" These are the first {len(shown)} of {facts['n_queries']:,} queries."
        about += f" A table has them all, with {facts['n']} rows each."
    return pairs_sheet(queries, shown, rows, patches, distances, about)
