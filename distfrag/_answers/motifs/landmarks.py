"""Landmarks: strong anchors, each under a key that the same point has in another crop of its picture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distfrag._answers.motifs.kernels.anchors import GRID, SAMPLES
from distfrag._answers.motifs.searching.anchors import (
    as_picture,
    find_extreme_anchors,
    least_responses,
    stacks_of,
)
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images, Tile

LANDMARK = np.dtype([("key", np.uint32), ("image", np.int64), ("y", np.int32), ("x", np.int32)])
STEPS = 8  # Of a landmark's place, in a pixel.
PIXELS_PER_LANDMARK = 80  # At the least.
LEAST_OVERLAP = 200  # In pixels.

_MOST_LANDMARKS = 1_500_000
_CELLS = np.array([12, 16, 32])  # By scale: the side of a square that has one landmark.
_MOST_REPEATS = 4  # Of a key in one image. More make a pattern, which says nothing of an offset.
_ORDERS = [(down, across) for down in range(GRID) for across in range(GRID) if 0 < down + across < GRID]
# Cosine waves over a descriptor's grid. They are whole numbers and sum to zero, so their products are exact.
_WAVES = np.rint(8 * np.cos(np.pi * (SAMPLES[:, None] + 0.5) * _ORDERS / GRID).prod(axis=2))
_WAVES = len(_WAVES) * _WAVES - _WAVES.sum(axis=0)


def landmark_share(images: Images) -> float:
    """Return the share of the keys that are kept, so that the landmarks fit on the driver."""
    if len(images) < 2 or images.tiling.stack_shapes.prod(axis=1).max() < LEAST_OVERLAP:
        return 0
    return min(1, _MOST_LANDMARKS * PIXELS_PER_LANDMARK / images.n_pixels)


def in_grey(units: Units) -> Units:
    """Return units that mix three channels as JPEG does for the one plane that it keeps well."""
    return replace(units, mix=(0.299, 0.587, 0.114)) if len(units.mix) == 3 else units


def _in_tile(tile: Tile, units: Units, share: float) -> np.ndarray:
    parts, core, extent = [np.empty(0, LANDMARK)], tile.core, tile.extent
    for some in stacks_of(*extent.shape) if share else ():
        planes = units.planes(tile.pixels[some], None if tile.valid is None else tile.valid[some])
        anchors = find_extreme_anchors(as_picture(planes), units, least_responses(units))
        image, y, x = anchors.pixels
        y, x, sides = y + extent.top, x + extent.left, _CELLS[anchors.scale]
        order = np.flatnonzero((y >= core.top) & (y < core.bottom) & (x >= core.left) & (x < core.right))
        order = order[np.argsort(-abs(anchors.response[order]), kind="stable")]
        cells = np.array([anchors.scale, image, (y - core.top) // sides, (x - core.left) // sides])[:, order]
        anchors = anchors[
            order[np.unique(np.ravel_multi_index(cells, (3, 1 << 13, 128, 128)), return_index=True)[1]]
        ]
        signs = (anchors.descriptors @ _WAVES > 0) @ (1 << np.arange(len(_ORDERS)))
        marks = np.empty(len(anchors), LANDMARK)
        # An odd factor permutes the keys, so that the lowest are a fair draw.
        marks["key"] = (8 * signs + anchors.kinds) * 0x9E3779B1 % 2**32
        marks["image"] = anchors.image.astype(np.int64) + core.first_image + some.start
        marks["y"] = np.rint(STEPS * anchors.y) + STEPS * extent.top
        marks["x"] = np.rint(STEPS * anchors.x) + STEPS * extent.left
        names = anchors.image.astype(np.int64) << 32 | marks["key"]
        _, places, repeats = np.unique(names, return_inverse=True, return_counts=True)
        parts.append(marks[(repeats[places] <= _MOST_REPEATS) & (marks["key"] < share * 2**32)])
    return np.concatenate(parts)


def landmarks_of(units: Units, share: float, tiles: Sequence[Tile]) -> np.ndarray:
    """Return the `LANDMARK`s in the cores of a block's tiles, for this `share` of the keys."""
    return np.concatenate([_in_tile(tile, in_grey(units), share) for tile in tiles])
