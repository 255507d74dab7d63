"""The view of a review: each dropped image beside the one kept for it, the flawed ones, and every verdict."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from distfrag._answers.cleaning.flaws import BLANK, BRIGHT, PROBLEMS
from distfrag._answers.cleaning.gallery import Gallery, picture_of
from distfrag._answers.cleaning.store import COLUMNS
from distfrag._answers.cleaning.thumbnails import BLOCK_BYTES
from distfrag._answers.cleaning.verdicts import LEAST_COVER
from distfrag._data.files.access import Entry as File
from distfrag._data.files.access import Opener
from distfrag._data.files.cells import read_reduced
from distfrag._data.files.settings import Settings
from distfrag._data.rows.relatives import stores_in
from distfrag._runtime.blocks import Block
from distfrag._runtime.memory import plan_memory, spare_bytes
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands, picture_uri
from distfrag._views.report.entries import MOST_TABLE_ROWS, Entry, size_of, table_entry
from distfrag._views.report.found import parent_of, source_images
from distfrag._views.report.paths import common_folder, own_name, path_from
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief

_MOST_PAIRS, _MOST_FLAWED = 400, 60  # Of each flaw.
_SIDE, _MOST_FILE_BYTES = 256, 64 << 20
_TABLE_SHARE = 0.4


def _in_colour(store: Store, name: str, page: int, measures: np.void, room: int) -> np.ndarray | None:
    """Read a picture from its file, if that is local, quick to read, and of the size that it had."""
    decoded = measures["pixels"] * (1 if measures["jpeg_step"] else 8)
    if decoded > room:
        return None
    settings = replace(Settings(**store.settings), channels="rgb")
    with contextlib.suppress(Exception):  # Whatever has become of the file, its thumbnail will do.
        entries = [File(name, os.path.getsize(name), 0)]
        with Opener(entries) as opener:
            ((_, header, pixels),) = read_reduced(opener, 0, _SIDE * 5 // 8, settings, pages=[page])
        is_same = np.float32(header.height * header.width) == measures["pixels"]
        return pixels if is_same and header.depth == "uint8" and pixels.dtype == np.uint8 else None
    return None


def _pictures_in(
    gallery: Gallery, wanted: Mapping[int, tuple[str, int]], room: int, block: Block
) -> dict[int, Entry]:
    """Images of other collections are drawn from their thumbnails, so that their files are not read again."""
    (start, rows, measures), pictures = gallery.thumbnails(block.index), {}
    for image in wanted.keys() & range(start, start + len(rows)):
        own = measures[image - start]
        pixels = _in_colour(gallery.stores[0], *wanted[image], own, room) if image < gallery.n_own else None
        pixels = picture_of(rows[image - start], own) if pixels is None else pixels
        pictures[image] = {"uri": picture_uri(pixels, _SIDE, quality=70), "pixels": float(own["pixels"])}
    return pictures


def _pictures(gallery: Gallery, images: Sequence[int], room: float) -> dict[int, Entry]:
    """Return the pictures of as many of the first images as fit."""
    if not (images := [image for image in dict.fromkeys(images) if image < gallery.n_images]):
        return {}
    names, pages = gallery.origins(np.array(images))
    wanted = dict(zip(images, zip(names, pages.tolist(), strict=True), strict=True))
    file_bytes = min(_MOST_FILE_BYTES, spare_bytes() // 8)
    parts = gather_pass(
        gallery.blocks,
        functools.partial(_pictures_in, gallery, wanted, file_bytes),
        blocks=np.unique(gallery.block_of(np.array(images))).tolist(),
        title="drawing",
        minor=True,
        plan=plan_memory("the report", task_bytes=3 * file_bytes + 2 * BLOCK_BYTES),
    )
    found = {image: picture for part in parts for image, picture in part.items()}
    totals = np.cumsum([size_of(found[image]) + 20 for image in images])
    return {image: found[image] for image in images[: np.searchsorted(totals, room)]}


class ReviewView(ImagesView):
    roles: ClassVar = {"thumbnails": "Analysed"} | {
        f"against {number}": "Compared against" for number in range(1, 10)
    }

    def figures(self) -> list[Figure]:
        summary = self.store.summary
        dropped = ", ".join(f"{count:,} {name}" for name, count in summary["problems"].items() if count)
        return [
            Figure(
                "Kept",
                brief(summary["n_kept"]),
                f"of {summary['n_images']:,} images; dropped: {dropped or 'none'}",
            )
        ]

    def _gallery(self) -> Gallery | None:
        """Return the thumbnails as far as they are still to be found."""
        nearby, stores = stores_in(parent_of(self.store.folder)), []
        for role in ["thumbnails", *(f"against {number}" for number in range(1, len(self.store.inputs)))]:
            if (found := source_images(self.store, nearby, role)) is None:
                break
            stores.append(found)
        return Gallery(stores) if stores else None

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        store, folder = self.store, common_folder(self.store["file"])
        problems, match, similarity = (
            store[name].read() for name in ("problem", "match_image", "similarity")
        )
        pairs = np.flatnonzero(match >= 0)
        pairs = pairs[np.argsort(similarity[pairs], kind="stable")]
        flawed = [np.flatnonzero(problems == name)[:_MOST_FLAWED] for name in PROBLEMS[BLANK : BRIGHT + 1]]
        drawn = np.concatenate([*flawed, np.c_[pairs, match[pairs]][:_MOST_PAIRS].ravel()])

        # If not all rows fit, those that are dropped come first.
        rows = np.lexsort((np.nan_to_num(similarity), problems == ""))[:MOST_TABLE_ROWS]
        rows = np.sort(rows) if len(problems) <= MOST_TABLE_ROWS // 2 else rows
        columns = {name: store[name].take(rows).tolist() for name in (*COLUMNS, "match_image")}
        for name in ("file", "match"):
            columns[name] = [path_from(folder, path) for path in columns[name]]
        columns["similarity"] = [None if np.isnan(value) else value for value in columns["similarity"]]
        table = table_entry({"image": rows.tolist(), **columns}, _TABLE_SHARE * room)
        gallery = self._gallery()
        return {
            "table": table,
            "columns": COLUMNS,
            "all": len(problems),
            "counts": store.summary["problems"],
            "folder": own_name(folder),
            "cover": LEAST_COVER,
            "first": (drawn[-2 * len(pairs[:_MOST_PAIRS]) :] if len(pairs) else drawn)[:12].tolist(),
            "warnings": store.summary.get("warnings", []),
            "reasons": {
                path_from(folder, each["file"]): each["reason"] for each in store.summary["skipped"][:1000]
            },
            "pictures": _pictures(gallery, drawn.tolist(), 0.95 * room - size_of(table)) if gallery else {},
        }
