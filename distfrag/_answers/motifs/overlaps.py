"""Which images share content, and at what offset: landmarks vote, and the pixels decide."""

import contextlib
import functools
import itertools
import logging
import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from distfrag._answers.alignment.comparing import compare, is_plain
from distfrag._answers.alignment.kernels import LEAST_SIDE
from distfrag._answers.motifs.kernels.pairs import has_things, pair_moments, shrunk_grey
from distfrag._answers.motifs.landmarks import (
    LANDMARK,
    LEAST_OVERLAP,
    PIXELS_PER_LANDMARK,
    STEPS,
    in_grey,
    landmark_share,
)
from distfrag._answers.motifs.table import origin_columns
from distfrag._answers.motifs.units import SPAN, Units
from distfrag._data.images.collection import Images, Tile
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.limits import on_threads
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.sources import Held
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import Columns

OVERLAP = np.dtype(
    [(name, np.int64) for name in ("image", "other_image", "top", "left", "height", "width", "votes")]
    + [("error", np.float64)]
)

_LEAST_VOTES, _LEAST_TURNOUT = 2, 0.02  # The turnout is of the landmarks that an overlap would usually hold.
_MOST_VOTES, _VOTES_PER_LANDMARK = 1_500_000, 40
_BYTES_PER_LANDMARK, _BYTES_PER_VOTE = 70, 80
_MOST_PAIRS, _PAIRS_PER_IMAGE = 20_000, 32
_COMPARED_SIDE = 192
_MISFIT, _ROUGH_MISFIT = 0.06, 0.25  # Of what unrelated pixels would differ by: in the end, and a pixel out.
_LEAST_THINGS, _WIDEST_THING, _AMPLE_SHARE = 3, 64, 0.15
_GRAIN_ALLOWED, _MOST_STRETCH = 2, 0.6  # Times the grain that is measured; and in compared pixels.
_PAIRS_PER_TASK = 64
_IN_PLACE = np.eye(3)

_log = logging.getLogger("distfrag")


def _most_votes(n_landmarks: int) -> int:
    return min(_VOTES_PER_LANDMARK * n_landmarks, _MOST_VOTES)


def plan_overlaps(images: Images) -> MemoryPlan:
    n_landmarks = int(landmark_share(images) * images.n_pixels) // PIXELS_PER_LANDMARK
    held = _BYTES_PER_LANDMARK * n_landmarks + _BYTES_PER_VOTE * _most_votes(n_landmarks)
    window = int(np.minimum(images.tiling.stack_shapes, images.tiling.side).prod(axis=1).max())
    task = 2 * images.tiles().block_bytes + window * (24 + 32 * images.n_channels)
    return plan_memory("finding overlaps", driver_bytes=held, task_bytes=task if n_landmarks else 0)


def _votes(marks: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (image, other image, top, left) for pairs of landmarks with one key.

    Also return the images that share most of their keys with more others than there was room to pair.
    """
    marks = marks[np.lexsort((marks["image"], marks["key"]))]
    key, image, y, x = (marks[name].copy() for name in ("key", "image", "y", "x"))
    first, parts = np.arange(len(key)), [np.empty((0, 4), np.int32)]
    # A landmark is paired with the next one of its key, then with the next but one, while there is room.
    for step in itertools.count(1):
        first = first[first + step < len(key)]
        first = first[key[first] == key[first + step]]
        if not 0 < len(first) <= room:
            break
        a = first[image[first] != image[first + step]]
        offsets = [(each[a] - each[a + step] + STEPS // 2) // STEPS for each in (y, x)]
        parts.append(np.column_stack([image[a], image[a + step], *offsets]).astype(np.int32))
        room -= len(first)
    is_crowded = np.isin(key, key[first])
    return np.concatenate(parts), np.flatnonzero(2 * np.bincount(image, is_crowded) > np.bincount(image))


def _candidates(votes: np.ndarray, images: Images, marks: np.ndarray | None = None) -> np.ndarray:
    """Return each pair of images with the offset that has the most votes. Those of `marks` must be enough."""
    votes = votes[np.lexsort(votes.T[::-1])]
    starts = np.flatnonzero(np.diff(votes, axis=0, prepend=np.int32(-1)).any(axis=1))
    counts = np.diff(starts, append=len(votes))
    least = 1 if marks is None else _LEAST_VOTES
    votes, counts = votes[starts[counts >= least]], counts[counts >= least]
    shapes = images.tiling.shapes_of(votes[:, :2])
    sizes = np.minimum(shapes[:, 0], votes[:, 2:] + shapes[:, 1]) - np.maximum(votes[:, 2:], 0)
    areas = sizes.clip(0).prod(axis=1)
    # The corners of two images may lie in one thing that both show.
    is_ample = (sizes.max(axis=1) > _WIDEST_THING) | (areas >= _AMPLE_SHARE * shapes.prod(axis=2).min(axis=1))
    if marks is not None:
        densities = np.bincount(marks["image"])[votes[:, :2]] / shapes.prod(axis=2)
        is_ample &= counts >= _LEAST_TURNOUT * densities.min(axis=1) * areas
    order = np.flatnonzero(is_ample & (areas >= LEAST_OVERLAP))
    order = order[np.argsort(-counts[order], kind="stable")]
    best = order[np.unique(votes[order, :2], axis=0, return_index=True)[1]]
    pairs = np.zeros(len(best), OVERLAP)
    pairs["image"], pairs["other_image"], pairs["top"], pairs["left"] = votes[best].T
    pairs["votes"] = counts[best]
    return pairs


def _in_open_groups(overlaps: np.ndarray) -> np.ndarray:
    """Leave out the groups, such as copies, in which every image is already paired with every other."""
    names, ends = np.unique(np.append(overlaps["image"], overlaps["other_image"]), return_inverse=True)
    first, second = ends.astype(np.int32).reshape(2, -1)
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(len(names),) * 2)
    groups = connected_components(graph, directed=False)[1]
    sizes = np.bincount(groups)
    return np.asarray(overlaps[(2 * np.bincount(groups[first]) < sizes * (sizes - 1))[groups[first]]])


def _implied(overlaps: np.ndarray, images: Images, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the further pairs that overlap by their offsets to a third image, and the crowded images."""
    # An image's corner serves as a landmark in each image that overlaps it.
    corners = np.empty((2, len(overlaps)), LANDMARK)
    corners["image"] = ends = overlaps["image"], overlaps["other_image"]
    corners["key"] = ends[::-1]
    corners["y"], corners["x"] = (np.outer([STEPS, -STEPS], overlaps[name]) for name in ("top", "left"))
    votes, crowded = _votes(corners.ravel(), room // 2 - corners.size)  # Each takes twice a vote's memory.
    known, named = (np.ravel_multi_index(each, (len(images),) * 2) for each in (ends, tuple(votes.T[:2])))
    return _candidates(votes[~np.isin(named, known)], images), crowded


def _likeliest(pairs: np.ndarray, most: int) -> np.ndarray:
    """Keep so many pairs: the one with the most votes of each image, then its second, and so on."""
    order = np.lexsort((-pairs["votes"], pairs["other_image"]))
    later = pairs["other_image"][order]
    ranks = np.arange(len(order)) - np.searchsorted(later, later)
    return pairs[np.sort(order[np.argsort(ranks, kind="stable")[:most]])]


class _Reader:
    """Pairs come in the order of their first images, so the last of those is kept if it fits in a tile."""

    def __init__(self, images: Images) -> None:
        self.images, self._whole = images, functools.lru_cache(1)(images.read)

    def first(self, image: int, rows: slice, columns: slice) -> Tile:
        if max(self.images.tiling.whole(image).image_shape) > self.images.tiling.side:
            return self.images.read(image, rows, columns)
        whole = self._whole(image)
        part = replace(whole.core, top=rows.start, bottom=rows.stop, left=columns.start, right=columns.stop)
        valid = None if whole.valid is None else whole.valid[:, rows, columns]
        return Tile(whole.pixels[:, rows, columns].copy(), valid, part, part)


def _windows(reader: _Reader, pair: np.void) -> list[Tile]:
    """Fill in a pair's common size, and read that overlap from both, or its middle if it exceeds a tile."""
    image, other, *offset = pair.item()[:4]
    tiling, ours, theirs = reader.images.tiling, [], []
    axes = tiling.whole(image).image_shape, tiling.whole(other).image_shape, offset, ("height", "width")
    for length, other_length, shift, name in zip(*axes, strict=True):
        pair[name] = size = min(length, shift + other_length) - max(shift, 0)
        start = max(shift, 0) + max(size - tiling.side, 0) // 2
        ours.append(slice(start, stop := start + min(size, tiling.side)))
        theirs.append(slice(start - shift, stop - shift))
    return [reader.first(image, *ours), reader.images.read(other, *theirs)]


def _is_same(reader: _Reader, units: Units, pair: np.void, *, may_move: bool = True) -> bool:
    """Fill in a pair's error, and say whether their overlap shows the same scene."""
    tiles = _windows(reader, pair)
    planes, size = [units.planes(tile.pixels, tile.valid) for tile in tiles], tiles[0].pixels.shape[1:3]
    masks, share = [tile.valid[0] for tile in tiles if tile.valid is not None], 1.0
    if masks and 0 < (share := float((has_data := np.logical_and.reduce(masks)).mean())) < 1:
        mean = planes[0][..., has_data].mean(axis=2, keepdims=True)
        planes[0][..., ~has_data] = planes[1][..., ~has_data] = mean
    if not share or min(size) < LEAST_SIDE:
        return False
    # Noise and compression differ from one pixel to the next. Pictures that only look alike differ broadly.
    error, unrelated, grain = pair_moments(planes[0][0], planes[1][0])
    pair["error"], noise = error / share * units.unit**2, units.noise * units.shrink
    if error > _ROUGH_MISFIT * unrelated:
        return False
    factor = max(1, round(math.sqrt(math.prod(size)) / _COMPARED_SIDE))
    first, second = (shrunk_grey(units.mixed(each)[0], factor, SPAN) for each in planes)
    grey = 255 / SPAN / factor  # What a unit of noise becomes.
    # Any two screens may share a thing or two on a flat ground.
    is_whole = all(tile.core.is_whole for tile in tiles)
    if not (is_whole or has_things(first, 4 * grey * noise + 2, _LEAST_THINGS, _WIDEST_THING / factor)):
        return False
    found = compare(first, second, _IN_PLACE, float(_GRAIN_ALLOWED * grey**2 * grain))
    if found is None or not is_plain(found.usual, found.worst, found.n_blocks):
        return False
    down = across = 0
    if not np.array_equal(found.pose, _IN_PLACE):
        corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
        moves = (found.pose @ corners - corners)[:2].T * size
        if error > 1.2 * grain and np.ptp(moves, axis=0).max() > _MOST_STRETCH * factor:  # At another zoom.
            return False
        down, across = np.rint(moves.mean(axis=0)).astype(int)  # Few votes can be a pixel out.
    if not (down or across):
        return bool(error <= _MISFIT * unrelated + 3 * noise**2)
    pair["top"], pair["left"] = pair["top"] - down, pair["left"] - across
    return may_move and max(abs(down), abs(across)) == 1 and _is_same(reader, units, pair, may_move=False)


def _verified(images: Images, units: Units, block: Block) -> np.ndarray:
    pairs, reader = block.data.copy(), _Reader(images)
    return np.asarray(pairs[[_is_same(reader, units, pair) for pair in pairs]])


def _compared(images: Images, units: Units, pairs: np.ndarray) -> np.ndarray:
    """Return the pairs whose pixels agree."""
    most = _MOST_PAIRS + _PAIRS_PER_IMAGE * len(images)
    if len(pairs) > most:
        _log.warning(
            "the list of overlaps is cut short: of %s likely pairs, only the likeliest %s are compared",
            f"{len(pairs):,}",
            f"{most:,}",
        )
        pairs = _likeliest(pairs, most)
    if not len(pairs):
        return pairs
    source = Held(
        np.split(pairs, range(_PAIRS_PER_TASK, len(pairs), _PAIRS_PER_TASK)), len(pairs), _PAIRS_PER_TASK
    )
    work = functools.partial(_verified, images, in_grey(units))
    with on_threads() if images.in_memory else contextlib.nullcontext():
        parts = gather_pass(source, work, title="comparing images", minor=True, plan=plan_overlaps(images))
    return np.concatenate(parts)


def find_overlaps(images: Images, units: Units, marks: np.ndarray) -> np.ndarray:
    """Return the `OVERLAP`s among images, given their landmarks. It warns of each limit that it meets."""
    if 0 < (share := landmark_share(images)) < 1:
        _log.warning("overlaps are sought with %.2g of the landmarks, so small ones may be missed", share)
    room = _most_votes(len(marks))
    votes, crowded = _votes(marks, room)
    direct = _compared(images, units, _candidates(votes, images, marks))
    del votes
    # Blurred parts have too few landmarks, so the overlaps that were found propose more.
    pairs, also_crowded = _implied(_in_open_groups(direct), images, room)
    implied = _compared(images, units, pairs)
    implied["votes"] = 0
    overlaps = np.concatenate([direct, implied])
    overlaps = overlaps[np.lexsort((overlaps["other_image"], overlaps["image"]))]
    crowded = np.union1d(crowded, also_crowded)
    if n_crowded := np.isin(crowded, [overlaps["image"], overlaps["other_image"]]).sum():
        _log.warning(
            "the list of overlaps is cut short: %s images overlap too many others to be paired with all",
            f"{n_crowded:,}",
        )
    return overlaps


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
