"""The view of novelty: the most unusual images, with their heat maps."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from distfrag._data.images.results import open_maps
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands
from distfrag._views.report.entries import LEAST_IMAGE_BYTES, Entry, image_entries, map_entry, size_of
from distfrag._views.report.frames import Frame, greatest_values, read_frames
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief

HEAT_STEPS = 63

_MOST_IMAGES, _MAP_SIDE, _CLOSE_UP_SIDE = 100, 256, 384
_MAP_SHARE = 0.3
_PIXELS_IN_ALL = 20_000_000_000  # Of the maps that are drawn whole beside the first, which bounds the time.
_RANKED = np.dtype([("image", np.int64), ("score", np.float64)])


def _highest(count: int, *parts: np.ndarray) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows[np.argsort(-rows["score"], kind="stable")[:count]]


def _highest_in(count: int, block: Block) -> np.ndarray:
    rows = np.empty(len(block), _RANKED)
    rows["image"], rows["score"] = np.arange(block.start, block.stop), block.data
    return _highest(count, rows[np.isfinite(rows["score"])])


def most_unusual(store: Store, count: int) -> np.ndarray:
    """Return rows of (image, score), the highest first. Images that are all nodata have no score."""
    highest_in, highest = (functools.partial(each, count) for each in (_highest_in, _highest))
    return run_pass(chunks_of(store["score"]), highest_in, highest, title="ranking", minor=True)


def least_full_heat(store: Store) -> float:
    """Return the least heat that is drawn hottest. An image with a higher score is drawn to its own.

    On one scale for all, a single gross fault would hide the rest. On their own, plain images look hot.
    """
    scores = most_unusual(store, 1 + min(10, store["score"].shape[0] // 10))["score"]
    return float(scores[-1]) if len(scores) and scores[-1] > 0 else 1.0


def read_heat(store: Store, frames: Sequence[Frame]) -> list[np.ndarray]:
    return read_frames(open_maps(store, "heat"), frames, greatest_values)


class NoveltyView(ImagesView):
    roles: ClassVar = {"normal": "Normal images"}

    def figures(self) -> list[Figure]:
        ranked = self.store.summary.get("most_unusual")
        highest = brief(ranked[0]["score"]) if ranked else "\u2013"
        return [Figure("Novelty", highest, f"the highest score {self.where()}" if ranked else self.where())]

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        store = self.store
        ranked = most_unusual(store, max(1, min(_MOST_IMAGES, int(room / 3 / LEAST_IMAGE_BYTES))))
        images, peaks = ranked["image"].tolist(), store["peak"].take(ranked["image"]).astype(int).tolist()
        least, wholes = least_full_heat(store), list(map(backdrops.whole, images))
        full = {image: max(least, score) for image, score in ranked.tolist()}
        close_ups = [
            whole.around(row, column, _CLOSE_UP_SIDE)
            for whole, (row, column) in zip(wholes, peaks, strict=True)
            if max(whole.shape) > 2 * _CLOSE_UP_SIDE
        ]
        pixels = np.cumsum([0, *(whole.n_cells for whole in wholes[1:])])
        frames = wholes[: np.searchsorted(pixels, _PIXELS_IN_ALL, side="right")] + close_ups
        side = _MAP_SIDE * (1 if len(wholes) > 6 else 4)
        frames, maps = [frame.within(side) for frame in frames], []
        for frame, heat in zip(frames, read_heat(store, frames), strict=True):
            cells = np.rint(HEAT_STEPS * (heat / full[frame.image]).clip(0, 1))
            maps.append(map_entry(frame, cells, _MAP_SHARE * room / len(frames), keep_greatest=True))
        view = {
            "ranked": [
                {"image": image, "score": score, "peak": peak, "full": full[image]}
                for (image, score), peak in zip(ranked.tolist(), peaks, strict=True)
            ],
            "steps": HEAT_STEPS,
            "maps": maps,
        }
        return view | {"images": image_entries(backdrops, images, close_ups, room - size_of(view))}
