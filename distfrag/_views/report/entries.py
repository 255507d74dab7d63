"""Images, maps and tables as the page holds them. Each is shrunk until it fits its share of the bytes."""

import base64
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distfrag._views.report.backdrops import Backdrops
from distfrag._views.report.display import picture_uri
from distfrag._views.report.frames import Frame

Entry = dict[str, Any]

LEAST_IMAGE_BYTES = 5000  # A view lists no more images than can have this much each.
MOST_TABLE_ROWS = 100_000  # As Python's objects they take some 70 MB.

_MOST_CELLS, _LARGEST_SIDE = 2048**2, 4096  # Of one picture.
_BYTES_PER_CELL = 0.3  # Of a photograph as JPEG, in base64.
_FRAME_BYTES = 1000  # A JPEG's tables, and the frame's box or the reason for its absence.
_LEAST_SIDE = 8
_CLOSE_UP_SHARE = 0.5
_OVERVIEW_PIXELS = 20_000_000_000  # Read for the whole pictures of one view, beside its first.


def to_json(value: object) -> str:
    """Return JSON that is ASCII and cannot end its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def size_of(value: object) -> int:
    return len(to_json(value))


def as_many_as_fit(entries: Sequence[Entry], room: float) -> list[Entry]:
    totals = np.cumsum([size_of(entry) + 1 for entry in entries])
    return list(entries[: int(np.searchsorted(totals, room, side="right"))])


def _packed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def deflated(values: np.ndarray) -> str:
    """Return whole numbers from 0 as base64, in the least type that holds them."""
    small = values.astype(np.min_scalar_type(int(values.max(initial=0))).newbyteorder("<"))
    return _packed(small.tobytes())


def table_entry(columns: Mapping[str, Sequence[object]], room: float) -> Entry:
    """Return as many of a table's first rows as fit, for the script's `unpackTable`. `length` counts them."""
    length = min(MOST_TABLE_ROWS, *map(len, columns.values()))
    while True:
        text = _packed(to_json({name: values[:length] for name, values in columns.items()}).encode())
        if len(text) <= room or not length:
            return {"columns": text, "length": length}
        length = int(0.95 * length * max(0, room) / len(text))


def map_entry(frame: Frame, cells: np.ndarray, room: float, *, keep_greatest: bool = False) -> Entry:
    step = frame.step
    while True:
        entry = {
            "image": frame.image,
            "box": frame.box,
            "step": step,
            "shape": cells.shape,
            "cells": deflated(cells),
        }
        if size_of(entry) <= room or cells.size == 1:
            return entry
        for axis in (0, 1):
            starts = np.arange(0, cells.shape[axis], 2)
            cells = np.maximum.reduceat(cells, starts, axis) if keep_greatest else cells.take(starts, axis)
        step *= 2


def fitted_uri(pixels: np.ndarray, room: float) -> str:
    side = max(pixels.shape[:2])
    while len(uri := picture_uri(pixels, side, quality=80)) > room and side > _LEAST_SIDE:
        side = max(_LEAST_SIDE, int(0.9 * side * math.sqrt(max(0, room) / len(uri))))
    return uri


def _whole_frames(wholes: list[Frame], n_cells: float) -> list[Frame]:
    """Share cells among images. What the small ones do not need goes to the large ones."""
    frames = {}
    for count, whole in enumerate(sorted(wholes, key=lambda frame: frame.n_cells)):
        share = np.clip(n_cells / (len(wholes) - count), 1, _MOST_CELLS)
        frame = whole._replace(step=math.ceil(math.sqrt(whole.n_cells / share))).within(_LARGEST_SIDE)
        frames[whole.image], n_cells = frame, n_cells - frame.n_cells
    return [frames[whole.image] for whole in wholes]


def affordable(wholes: list[Frame]) -> list[Frame]:
    """Return as many of the first images as can be read in a bounded time."""
    pixels = np.cumsum([0, *(whole.n_cells for whole in wholes[1:])])
    return wholes[: np.searchsorted(pixels, _OVERVIEW_PIXELS, side="right")]


def _plan(wholes: list[Frame], close_ups: Sequence[Frame], room: float) -> list[Frame]:
    """Return the whole images, and the first close-ups of those that had to be shrunk, image by image."""
    n_cells = (room - _FRAME_BYTES * len(wholes)) / _BYTES_PER_CELL
    shrunk = {frame.image for frame in _whole_frames(wholes, n_cells) if frame.step > 1}
    close_ups = [frame for frame in dict.fromkeys(close_ups) if frame.image in shrunk and frame not in wholes]
    costs = np.cumsum([0, *(frame.n_cells + _FRAME_BYTES / _BYTES_PER_CELL for frame in close_ups)])
    count = np.searchsorted(costs[1:], _CLOSE_UP_SHARE * n_cells, side="right")
    order = {whole.image: place for place, whole in enumerate(wholes)}
    frames = _whole_frames(affordable(wholes), n_cells - costs[count]) + close_ups[:count]
    return sorted(frames, key=lambda frame: order[frame.image])


def image_names(backdrops: Backdrops, images: Sequence[int]) -> dict[int, Entry]:
    entries: dict[int, Entry] = {}
    for whole, (file, page) in zip(map(backdrops.whole, images), backdrops.origins(images), strict=True):
        entries[whole.image] = {
            "file": file,
            "page": page,
            "height": whole.height,
            "width": whole.width,
            "frames": [],
        }
    return entries


def image_entries(
    backdrops: Backdrops, images: Sequence[int], close_ups: Sequence[Frame], room: float
) -> dict[int, Entry]:
    """Describe some images, each with its picture. `images` and `close_ups` have the most wanted first."""
    if not (images := list(dict.fromkeys(images))):
        return {}
    entries, wholes = image_names(backdrops, images), list(map(backdrops.whole, images))
    room -= size_of(entries)
    frames = _plan(wholes, close_ups, room)
    n_cells, room = sum(frame.n_cells for frame in frames), room - _FRAME_BYTES * len(frames)
    for frame, (pixels, reason) in zip(frames, backdrops.read(frames), strict=True):
        share, n_cells = max(0.0, room) * frame.n_cells / n_cells, n_cells - frame.n_cells
        room += _FRAME_BYTES
        if pixels is None:
            entries[frame.image]["reason"] = reason
            room -= size_of(reason) + len(',"reason":')
            continue
        entry = {"box": frame.box, "picture": fitted_uri(pixels, share + 0.9 * _FRAME_BYTES)}
        if size_of(entry) < room:
            entries[frame.image]["frames"].append(entry)
            room -= size_of(entry) + 1
    return entries


def spread(count: int, total: int) -> list[int]:
    """Return at most `count` of the numbers below `total`, evenly spaced."""
    count = min(count, total)
    return [(2 * place + 1) * total // (2 * count) for place in range(count)]
