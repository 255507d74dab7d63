"""The view of segments: their shares, typical crops, and labels over some images."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distfrag._data.images.store import StoredMaps
from distfrag._runtime.blocks import Block
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.store import Store
from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import Bands, label_colours
from distfrag._views.report.entries import (
    LEAST_IMAGE_BYTES,
    Entry,
    affordable,
    fitted_uri,
    image_entries,
    map_entry,
    size_of,
    spread,
)
from distfrag._views.report.frames import Frame, first_labels, read_frames
from distfrag._views.report.view import Figure, ImagesView
from distfrag._views.report.wording import brief

_MOST_IMAGES, _MOST_SEGMENTS, _CROPS = 48, 64, 6
_MAP_CELLS, _SEARCH_SIDE, _GRID = 6_000_000, 256, 4
_LARGEST_MAP_SIDE, _CLOSE_UP_SIDE, _LEAST_CROP_SIDE, _LARGEST_CROP_SIDE = 2048, 384, 32, 128
_USUAL_CROP_SIDE = 64
_MAP_SHARE, _CROP_SHARE = 0.25, 0.15
_SEGMENT_COLOURS = (
    (0, 114, 220), (255, 170, 0), (0, 175, 110), (230, 45, 95), (150, 90, 235),
    (80, 215, 240), (245, 235, 60), (160, 85, 30), (255, 160, 205), (150, 215, 90),
)  # fmt: skip


class Crop(NamedTuple):
    frame: Frame
    segment: int


def segment_colours(segments: np.ndarray) -> np.ndarray:
    """Return a uint8 colour for each segment. The first ten are chosen to be told apart."""
    chosen = np.array(_SEGMENT_COLOURS, np.uint8)
    is_chosen = (segments < len(chosen))[..., None]
    return np.where(is_chosen, chosen[segments % len(chosen)], label_colours(segments))


def _largest_in(block: Block) -> np.ndarray:
    return np.stack([block.data.max(axis=0), block.start + block.data.argmax(axis=0)])


def _larger(early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return np.where(late[0] > early[0], late, early)


def choose_images(store: Store, backdrops: Backdrops, count: int) -> list[int]:
    """Return the image that has the most of each segment, and then some from all over the collection."""
    areas, images = run_pass(
        chunks_of(store["area"]), _largest_in, _larger, title="choosing images", minor=True
    )
    chosen = [*images[:_MOST_SEGMENTS][areas[:_MOST_SEGMENTS] > 0].tolist(), *spread(count, len(backdrops))]
    wholes = [backdrops.whole(image) for image in dict.fromkeys(chosen)][:count]
    return [whole.image for whole in affordable(wholes)]


def segment_labels(store: Store) -> list[int]:
    """Return the value that the maps hold for each segment. Taught segments have the user's own."""
    return list(store.summary.get("labels") or range(len(store.summary["shares"])))


def read_labels(store: Store, frames: Sequence[Frame]) -> list[np.ndarray]:
    """Return each cell's segment, counted from 1 in the order of the shares, or 0 at nodata."""
    labels = np.array(segment_labels(store))
    counting = np.zeros(labels.max() + 2, np.int32)
    counting[labels + 1] = 1 + np.arange(len(labels))
    return [counting[cells] for cells in read_frames(StoredMaps(store, "labels"), frames, first_labels)]


def _deepest(frame: Frame, labels: np.ndarray) -> Iterator[tuple[int, float, int, int]]:
    """Yield (segment, depth, row, column) of each segment's deepest point in each square of a grid."""
    thin = -(-max(labels.shape) // _SEARCH_SIDE)
    labels, step = labels[::thin, ::thin], thin * frame.step
    is_inside = ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)
    depth = step * ndimage.distance_transform_edt(np.pad(is_inside, 1))[1:-1, 1:-1].ravel()
    rows, columns = np.indices(labels.shape).reshape(2, -1)
    squares = _GRID * rows // len(labels) * _GRID + _GRID * columns // labels.shape[1]
    order = np.argsort(-depth, kind="stable")
    _, firsts = np.unique((labels.ravel() * _GRID**2 + squares)[order], return_index=True)
    for at in order[np.sort(firsts)]:
        yield int(labels.flat[at]) - 1, float(depth[at]), int(rows[at] * step), int(columns[at] * step)


def typical_crops(
    store: Store, frames: Sequence[Frame], maps: Sequence[np.ndarray], count: int
) -> list[Crop]:
    """Return up to `count` squares deep inside each segment, apart from each other and in many images."""
    if store.summary.get("per_image"):  # A segment of one image has nothing to do with that of another.
        return []
    side = int(
        np.clip(store.settings.get("window") or _USUAL_CROP_SIDE, _LEAST_CROP_SIDE, _LARGEST_CROP_SIDE)
    )
    ranked: dict[int, list[tuple[float, float, Frame]]] = defaultdict(list)
    for frame, labels in zip(frames, maps, strict=True):
        taken: dict[int, list[Frame]] = defaultdict(list)
        for segment, depth, row, column in _deepest(frame, labels):
            crop, others = frame.around(row, column, side), taken[segment]
            if all(max(abs(crop.top - each.top), abs(crop.left - each.left)) >= side for each in others):
                # Crops that cross a border serve only for a thin segment. The images take turns.
                turn = len(others) if 2 * depth >= side else math.inf
                ranked[segment].append((turn, -depth, crop))
                others.append(crop)
    crops = []
    for segment in range(_MOST_SEGMENTS):
        best = sorted(ranked[segment])[:count]
        inside = [each for each in best if each[0] < math.inf]
        crops += [Crop(crop, segment) for *_, crop in inside or best]
    return crops


def _listed(store: Store, backdrops: Backdrops, crops: list[Crop], room: float) -> list[Entry]:
    pairs = list(zip(segment_labels(store), store.summary["shares"], strict=True))[:_MOST_SEGMENTS]
    segments: list[Entry] = [{"id": label, "share": share, "crops": []} for label, share in pairs]
    pictures = backdrops.read([crop.frame for crop in crops])
    for (frame, segment), (pixels, _) in zip(crops, pictures, strict=True):
        picture = {} if pixels is None else {"picture": fitted_uri(pixels, room / len(crops))}
        segments[segment]["crops"].append({"image": frame.image, "box": frame.box, **picture})
    return segments


class SegmentsView(ImagesView):
    def figures(self) -> list[Figure]:
        return [Figure("Segments", brief(self.store.summary.get("n_segments", "\u2013")), self.where())]

    def entry(self, backdrops: Backdrops, bands: Bands, room: float) -> Entry:
        store = self.store
        shares = store.summary["shares"]
        images = choose_images(store, backdrops, max(1, min(_MOST_IMAGES, int(room / 4 / LEAST_IMAGE_BYTES))))
        side = min(_LARGEST_MAP_SIDE, int((_MAP_CELLS / len(images)) ** 0.5))
        frames = [backdrops.whole(image).within(side) for image in images]
        maps = read_labels(store, frames)
        n_listed = min(len(shares), _MOST_SEGMENTS)
        count = min(_CROPS, int(_CROP_SHARE * room / n_listed / LEAST_IMAGE_BYTES))
        crops = sorted(typical_crops(store, frames, maps, count), key=lambda crop: crop.frame.image)

        steps = {frame.image: frame.step for frame in frames}
        close_ups = [
            backdrops.whole(frame.image).around(*frame.middle, _CLOSE_UP_SIDE)
            for frame, _ in crops
            if steps[frame.image] > 2
        ][: _MAP_CELLS // _CLOSE_UP_SIDE**2]
        layers = list(zip(frames + close_ups, maps + read_labels(store, close_ups), strict=True))
        view = {
            "segments": _listed(store, backdrops, crops, _CROP_SHARE * room),
            "allSegments": len(shares),
            "colours": segment_colours(np.arange(min(len(shares), 1024))).tolist(),
            "areTaught": "labels" in store.summary,
            "arePerImage": store.summary.get("per_image"),
            "toldBy": store.summary.get("told_by"),
            "areas": dict(zip(images, store["area"].take(images)[:, :n_listed].tolist(), strict=True)),
            "maps": [map_entry(frame, cells, _MAP_SHARE * room / len(layers)) for frame, cells in layers],
        }
        return view | {"images": image_entries(backdrops, images, close_ups, room - size_of(view))}
