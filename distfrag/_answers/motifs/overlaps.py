"""Which images share content, and at what offset: occurrences vote, and the pixels decide."""

import contextlib
import functools
import logging
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.table import Sheets, origin_columns
from distfrag._data.images.collection import Images
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import on_threads
from distfrag._runtime.passes import gather_pass, run_pass
from distfrag._runtime.sources import Held
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import Columns

OVERLAP = np.dtype(
    [(name, np.int64) for name in ("image", "other_image", "top", "left", "height", "width", "votes")]
    + [("error", np.float64)]
)
DRIVER_BYTES = 120_000_000

_LANDMARK = np.dtype(
    [("key", np.uint64), ("image", np.int64), ("top", np.int32), ("left", np.int32), ("area", np.int32)]
)
_MOST_LANDMARKS, _MOST_VOTES = 500_000, 1_000_000
_RARE = 256  # Occurrences of a motif that names a place by itself. Others need their neighbours.
_NEIGHBOURS = 3
_LEAST_AREA = 200  # Of the occurrences that agree on an offset.
_CHECKED_SIDE = 256
_GREATEST_MISFIT = 0.25  # Of what unrelated pixels would differ by.
_PAIRS_PER_TASK = 256

_log = logging.getLogger("distfrag")


class _Voters(NamedTuple):
    """For each motif: its area, and whether it is rare. Keys up to `last_key` vote."""

    areas: np.ndarray
    is_rare: np.ndarray
    last_key: int


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9))


def _landmarks(voters: _Voters, block: Block) -> np.ndarray:
    """Give each occurrence a key that the same point of another image would have too."""
    found = block.data
    points = np.column_stack([found["image"] * 1e5, found["top"], found["left"]])
    nearest = KDTree(points).query(points, _NEIGHBOURS + 1, distance_upper_bound=1e4)[1]
    own = _scrambled(found["motif"])
    around = np.append(own, np.uint64(0))[nearest].sum(axis=1)
    marks = np.empty(len(found), _LANDMARK)
    marks["key"] = np.where(voters.is_rare[found["motif"]], own, _scrambled(own + around))
    marks["image"], marks["top"], marks["left"] = found["image"], found["top"], found["left"]
    marks["area"] = voters.areas[found["motif"]] * found["visible"]
    return marks[marks["key"] <= np.uint64(voters.last_key)]


def _joined(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Join landmarks. Past a limit, which a few very common keys can break, the lowest keys are kept."""
    marks = np.concatenate([a, b])
    return (
        marks
        if len(marks) <= _MOST_LANDMARKS
        else marks[np.argsort(marks["key"], kind="stable")[:_MOST_LANDMARKS]]
    )


def _candidates(marks: np.ndarray, most: int) -> np.ndarray:
    """Return each pair of images with the offset on which the greatest area of occurrences agrees."""
    marks = marks[np.argsort(marks["key"], kind="stable")]
    keys, first, seconds = marks["key"].copy(), np.arange(len(marks)), []
    firsts: list[np.ndarray] = []
    # A landmark is paired with the next one of its key, then with the next but one, while there is room.
    for step in range(1, _RARE):
        first = first[first + step < len(keys)]
        first = first[keys[first] == keys[first + step]]
        if sum(map(len, firsts)) + len(first) > _MOST_VOTES:
            break
        firsts.append(first[marks["image"][first] != marks["image"][first + step]])
        seconds.append(firsts[-1] + step)
    a, b = np.concatenate(firsts), np.concatenate(seconds)
    columns = [
        marks["image"][a],
        marks["image"][b],
        *(marks[name][a] - marks[name][b] for name in ("top", "left")),
    ]
    order = np.lexsort(columns[::-1])
    starts = np.flatnonzero(np.any([np.diff(each[order], prepend=-1) != 0 for each in columns], axis=0))
    areas = np.add.reduceat(np.minimum(marks["area"][a], marks["area"][b])[order].astype(np.int64), starts)
    votes, enough = np.diff(starts, append=len(order)), np.flatnonzero(areas >= _LEAST_AREA)
    enough = enough[np.argsort(-areas[enough], kind="stable")]
    pairs = np.column_stack([each[order[starts[enough]]] for each in columns])
    best = np.unique(pairs[:, :2], axis=0, return_index=True)[1]
    best = best[best <= np.sort(best)[:most].max(initial=0)]
    candidates = np.zeros(len(best), OVERLAP)
    for name, column in zip(("image", "other_image", "top", "left"), pairs[best].T, strict=True):
        candidates[name] = column
    candidates["votes"] = votes[enough[best]]
    return candidates


def _compare(images: Images, pair: np.void) -> bool:
    """Fill in a pair's common size and error. Say whether the middle of their overlap is the same."""
    ours, theirs = images.tiling.shapes_of([pair["image"], pair["other_image"]])
    offset = np.array([pair["top"], pair["left"]])
    start, stop = np.maximum(offset, 0), np.minimum(ours, offset + theirs)
    pair["height"], pair["width"] = size = stop - start
    if size.min() < 2:
        return False
    start = start + np.maximum(size - _CHECKED_SIDE, 0) // 2
    stop = np.minimum(stop, start + _CHECKED_SIDE)
    tiles = [
        images.read(int(image), *map(slice, (start - origin).tolist(), (stop - origin).tolist()))
        for image, origin in ((pair["image"], 0), (pair["other_image"], offset))
    ]
    a, b = (tile.pixels.reshape(-1, images.n_channels).T.astype(np.float64) for tile in tiles)
    if masks := [tile.valid.ravel() for tile in tiles if tile.valid is not None]:
        a, b = (each[:, np.all(masks, axis=0)] for each in (a, b))
    if not a.size:
        return False
    pair["error"] = np.square(a - b).mean()
    return bool(pair["error"] <= _GREATEST_MISFIT * (a.var(axis=1) + b.var(axis=1)).mean())


def _verified(images: Images, block: Block) -> np.ndarray:
    pairs = block.data.copy()
    return np.asarray(pairs[[_compare(images, pair) for pair in pairs]])


def find_overlaps(images: Images, model: Model, sheets: Sheets, counts: np.ndarray) -> np.ndarray:
    """Return the `OVERLAP`s among images, given their occurrences and how many each motif has."""
    if len(images) < 2 or not counts.any():
        return np.empty(0, OVERLAP)
    share = min(1.0, _MOST_LANDMARKS / counts.sum())
    if share < 1:
        _log.info("overlaps are sought with %.2g of the occurrences, so small ones may be missed", share)
    areas = np.array([shape.support.sum() for shape in model.full_shapes])
    work = functools.partial(_landmarks, _Voters(areas, counts <= _RARE, min(int(share * 2**64), 2**64 - 1)))
    with on_threads() if images.in_memory else contextlib.nullcontext():
        marks = run_pass(sheets, work, _joined, title="listing landmarks", minor=True)
        pairs = _candidates(marks, min(10_000 + 32 * len(images), _MOST_VOTES))
        if not len(pairs):
            return pairs
        parts = np.split(pairs, range(_PAIRS_PER_TASK, len(pairs), _PAIRS_PER_TASK))
        source = Held(parts, len(pairs), _PAIRS_PER_TASK)
        return np.concatenate(
            gather_pass(source, functools.partial(_verified, images), title="comparing images", minor=True)
        )


def overlap_table(overlaps: np.ndarray, origins: Store | None) -> Source:
    columns: Columns = {
        **origin_columns(origins, overlaps["image"].copy()),
        **origin_columns(origins, overlaps["other_image"].copy(), "other_"),
        **{
            name: overlaps[name].copy()
            for name in ("top", "left", "height", "width", "votes", "error", "image", "other_image")
        },
    }
    return Held([columns], 1, 1)
