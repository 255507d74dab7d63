"""The parts of a collection that a model is learned from."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from distfrag._data.arrays import sample_indices
from distfrag._data.images.collection import Images, Tile
from distfrag._data.images.sampling import read_regions, sample_crops, sample_windows
from distfrag._encoders.planes import Plane, whole_windows
from distfrag._encoders.shades import NothingToLearnError

MOST_VALUES = 48 << 20  # In a sample. Not bytes: the type of the pixels must not change what is drawn.
SAMPLED_VALUES = 50_000
_MOST_DRAWS = 8
_ALL_NODATA = "every sampled pixel is nodata; check `nodata`, or cut the images to their data"

Corners = tuple[np.ndarray, ...]  # The image, row and column of each of some windows.

_log = logging.getLogger("distfrag")


def sample_pixels(images: Images, wanted: int) -> int:
    """Return the most pixels that `draw_crops` brings, give or take a half."""
    return min(images.n_pixels, wanted, MOST_VALUES // images.n_channels)


def crop_pixels(images: Images, wanted: int) -> int:
    """Return how many pixels `draw_crops` brings. It takes a collection whole if that is little more."""
    wanted = sample_pixels(images, wanted)
    return images.n_pixels if images.n_pixels <= 1.5 * wanted else wanted


def _valid_pixels(crop: Tile) -> int:
    return crop.core.n_pixels if crop.valid is None else int(crop.valid.sum())


def draw_crops(images: Images, wanted: int, side: int, rng: np.random.Generator) -> list[Tile]:
    """Return all the images if they hold about `wanted` pixels at most, else random squares of them."""
    if (wanted := crop_pixels(images, wanted)) == images.n_pixels:
        crops = read_regions(images, [images.tiling.whole(image) for image in range(len(images))])
    else:
        areas = np.minimum(images.tiling.stack_shapes, side).prod(axis=1)
        weights = images.tiling.stack_counts * images.tiling.stack_shapes.prod(axis=1)
        count, crops = max(1, round(wanted / np.average(areas, weights=weights))), []
        for _ in range(_MOST_DRAWS):  # More than once only where many crops hold nothing but nodata.
            crops += filter(_valid_pixels, sample_crops(images, count, side, rng))
            if 2 * len(crops) >= count:
                break
        _log.info("learning from %s random crops of up to %s pixels a side", f"{len(crops):,}", side)
    if not (crops := list(filter(_valid_pixels, crops))):
        raise NothingToLearnError(_ALL_NODATA)
    return crops


def sample_values(images: Images, rng: np.random.Generator) -> np.ndarray:
    """Return random pixels (n, channel) that have data: enough to judge their range by."""
    if not len(pixels := sample_windows(images, SAMPLED_VALUES, 1, rng)[0][:, 0, 0]):
        raise NothingToLearnError(_ALL_NODATA)
    return pixels


def pixels_of(crops: Sequence[Tile]) -> np.ndarray:
    """Return the crops' valid pixels, as (n, channel)."""
    rows = [
        crop.pixels.reshape(-1, crop.pixels.shape[3]) if crop.valid is None else crop.pixels[crop.valid]
        for crop in crops
    ]
    return np.concatenate(rows)


def draw_corners(masks: Sequence[np.ndarray], count: int, rng: np.random.Generator) -> list[Corners]:
    """Return, for each of the masks (n, y, x), its share of up to `count` different places that are true."""
    starts = np.cumsum([0, *map(np.count_nonzero, masks)])
    chosen = sample_indices(int(starts[-1]), count, rng)
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [
        np.unravel_index(np.flatnonzero(mask)[share - start], mask.shape)
        for mask, start, share in zip(masks, starts, shares, strict=False)
    ]


def windows_at(planes: Sequence[Plane], size: int, corners: Sequence[Corners]) -> np.ndarray:
    windows = [np.empty((0, size, size, planes[0].shades.shape[3]), np.int16)]
    for plane, index in zip(planes, corners, strict=True):
        if len(index[0]):
            windows.append(np.moveaxis(sliding_window_view(plane.shades, (size, size), (1, 2)), 3, -1)[index])
    return np.concatenate(windows)


def draw_windows(planes: Sequence[Plane], size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` different windows (n, size, size, channel) that are free of nodata."""
    return windows_at(
        planes, size, draw_corners([whole_windows(each.valid, size) for each in planes], count, rng)
    )
