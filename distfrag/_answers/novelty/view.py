"""The view of novelty: every image's score beside the normal ones', and heat maps on one scale."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from distfrag._data.images.store import StoredMaps
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands
from distfrag._views.report.entries import (
    LEAST_IMAGE_BYTES,
    MOST_TABLE_ROWS,
    Entry,
    affordable,
    image_entries,
    map_entry,
    size_of,
    spread,
    table_entry,
)
from distfrag._views.report.frames import Frame, greatest_values, read_frames
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief

HEAT_STEPS = 63
NORMAL_SCORES = "model_normal_scores"

_MOST_PICTURES, _MOST_CLOSE_UPS, _MOST_SCORES = 2000, 100, 5000
_PICTURE_BYTES = 15_000  # Enough to judge an image by. A small image needs fewer.
_MAP_CELLS, _LARGEST_MAP_SIDE, _CLOSE_UP_SIDE = 6_000_000, 1024, 384
_TABLE_SHARE, _MAP_SHARE = 0.2, 0.25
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


def some_scores(store: Store, name: str) -> np.ndarray:
    """Return those of an array's scores that there are or, of very many, those of evenly spaced images."""
    if name not in store:
        return np.empty(0)
    scores = store[name].take(spread(_MOST_SCORES, store[name].shape[0])).astype(np.float64)
    return np.sort(scores[np.isfinite(scores)])


def heat_scale(store: Store) -> tuple[float, float]:
    """Return the heats that are drawn coolest and hottest in every map.

    A store with a threshold names them. Otherwise the hottest is the score a few ranks down, so that one
    gross fault does not hide the rest.
    """
    if "map_ranges" in store.summary:
        low, high = store.summary["map_ranges"]["heat"]
        return low, high
    scores = most_unusual(store, 1 + min(10, store["score"].shape[0] // 10))["score"]
    return 0.0, float(scores[-1]) if len(scores) and scores[-1] > 0 else 1.0


def read_heat(store: Store, frames: Sequence[Frame]) -> list[np.ndarray]:
    return read_frames(StoredMaps(store, "heat"), frames, greatest_values)


def _table(ranked: np.ndarray, peaks: np.ndarray, backdrops: Backdrops, room: float) -> Entry:
    origins = backdrops.origins(ranked["image"].tolist())
    columns = {
        "image": ranked["image"].tolist(),
        "file": [origin.file for origin in origins],
        "page": [origin.page for origin in origins],
        "score": ranked["score"].tolist(),
        "top": peaks[:, 0].tolist(),
        "left": peaks[:, 1].tolist(),
    }
    return table_entry(columns, room)


def _ranks_to_draw(scores: np.ndarray, threshold: float | None, count: int) -> list[int]:
    """Return the first ranks, then those round the threshold, and then some from all over the rest."""
    at_threshold = 0 if threshold is None else int(np.sum(scores > threshold))
    near = range(max(0, at_threshold - count // 8), at_threshold + count // 8)
    ranks = [*range(count - count // 2), *near, *spread(count // 4, len(scores)), *range(count)]
    return [rank for rank in dict.fromkeys(ranks) if rank < len(scores)][:count]


class NoveltyView(ImagesView):
    roles: ClassVar = {"normal": "Normal images"}

    def figures(self) -> list[Figure]:
        found = self.store.summary
        is_own_norm = found.get("own_norm", self.store.inputs.keys() <= {"images"})
        norm = "which are their own norm" if is_own_norm else "judged by normal images"
        if "n_images" not in found:
            return [Figure("Novelty", "\u2013", self.where())]
        if found.get("threshold") is not None:
            above = f"score above {brief(found['threshold'])} {self.where()}, {norm}"
            return [Figure("Suspects", brief(found["n_suspect"]), above)]
        highest = brief(found["most_unusual"][0]["score"]) if found["most_unusual"] else "\u2013"
        return [Figure("Novelty", highest, f"the highest score {self.where()}, {norm}")]

    def _maps(self, frames: list[Frame], scale: tuple[float, float], room: float) -> list[Entry]:
        side = min(_LARGEST_MAP_SIDE, int((_MAP_CELLS / max(1, len(frames))) ** 0.5))
        frames = [frame.within(side) for frame in frames]
        steps = (np.interp(heat, scale, (0, HEAT_STEPS)).round() for heat in read_heat(self.store, frames))
        return [
            map_entry(frame, cells, room / len(frames), keep_greatest=True)
            for frame, cells in zip(frames, steps, strict=True)
        ]

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        store, threshold = self.store, self.store.summary.get("threshold")
        ranked = most_unusual(store, MOST_TABLE_ROWS)
        peaks = store["peak"].take(ranked["image"]).astype(int)
        table = _table(ranked, peaks, backdrops, _TABLE_SHARE * room)
        is_whole = table["length"] == len(ranked) < MOST_TABLE_ROWS

        each = min(_PICTURE_BYTES, 2 * backdrops.whole(0).n_cells) + LEAST_IMAGE_BYTES // 2
        count = int(np.clip(room / 2 / each, 6, _MOST_PICTURES))
        ranks = _ranks_to_draw(ranked["score"][: table["length"]], threshold, count)
        wholes = [backdrops.whole(ranked["image"][rank]) for rank in ranks]
        close_ups = [
            whole.around(peaks[rank, 0], peaks[rank, 1], _CLOSE_UP_SIDE)
            for whole, rank in zip(wholes[:_MOST_CLOSE_UPS], ranks, strict=False)
            if max(whole.shape) > 2 * _CLOSE_UP_SIDE
        ]
        scale = heat_scale(store)
        entry = {
            "ranked": table,
            "scores": None if is_whole else some_scores(store, "score").tolist(),
            "normal": some_scores(store, NORMAL_SCORES).tolist(),
            "threshold": threshold,
            "nSuspects": store.summary.get("n_suspect"),
            "isOwnNorm": store.summary.get("own_norm"),
            "falseAlarms": store.summary.get("false_alarms"),
            "scale": scale,
            "steps": HEAT_STEPS,
            "maps": self._maps(affordable(wholes) + close_ups, scale, _MAP_SHARE * room),
        }
        drawn = [whole.image for whole in wholes]
        return entry | {"images": image_entries(backdrops, drawn, close_ups, room - size_of(entry))}
