"""Landmarks: the blobs and saddles of a thumbnail, each with 128 bits that describe its surroundings.

They are the peaks of the Hessian's determinant over place and scale, so a crop or a resized copy has the
same ones. The bits are the signs of the surroundings' cosine transform, once these are turned and mirrored
into a standard position. The whole frame is a landmark too, in all eight positions.
"""

import numpy as np

from distfrag._answers.alignment.planes import blurred, resample
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import (
    at_most,
    lane_sum,
    load,
    lowest_bit,
    magnitude,
    maximum,
    splat,
    store,
)

# `even` and `odd` hold alternate bits.
# `box` is the middle and the half sides, (y, x, y, x), in units of 1 / BOX_UNIT of the image's sides.
# `turn` has a bit each for flipping y, for flipping x, and then for swapping the two.
LANDMARK = np.dtype(
    [("even", "<u8"), ("odd", "<u8"), ("box", "<u2", 4), ("image", "<u4"), ("slot", "u1"), ("turn", "u1")],
    align=True,
)
BOX_UNIT = 1 << 15

_QUOTAS = (52, 36, 6)  # For each octave. A crop to half holds a quarter of one octave's, in the next.
MOST_LANDMARKS = 8 + sum(_QUOTAS)
_SIDE, _FREQUENCIES, _LANES = 16, 12, 16
_SPACING = 0.7  # Of the samples, in units of the landmark's scale.
_SCALES = 1.15 * 2 ** (np.arange(5) / 3)
_INCREMENTS = np.sqrt(np.diff(_SCALES**2, prepend=0.5**2))
_FAINTEST = 0.05  # The least determinant, in squared grey values.


def _cosines(window: np.ndarray) -> np.ndarray:
    waves = np.cos(np.pi * np.outer(np.arange(_SIDE) + 0.5, np.arange(_SIDE)) / _SIDE)
    return np.round(window[:, None] * waves, 4).astype(np.float32)


_WAVES = _cosines(np.sin(np.pi * (np.arange(_SIDE) + 1.5) / (_SIDE + 2)) ** 0.5)
# Slow waves come first, since their signs last best. The first three say nothing once in position.
_ORDER: np.ndarray = np.array(
    sorted(np.ndindex(_FREQUENCIES + 1, _FREQUENCIES + 1), key=lambda f: (f[0] ** 2 + f[1] ** 2, f))[3:131]
)


@lean_kernel
def _transform(patch: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the cosine transform of a patch less its mean. The patch is overwritten."""
    total = load(patch, 0, _SIDE)
    for y in range(1, _SIDE):
        total = total + load(patch, y * _SIDE, _SIDE)
    mean = lane_sum(total) / np.float32(_SIDE * _SIDE)
    for y in range(_SIDE):
        total = splat(np.float32(0), _SIDE)
        for x in range(_SIDE):
            total = total + splat(patch[y, x] - mean, _SIDE) * load(_WAVES, x * _SIDE, _SIDE)
        store(patch, y * _SIDE, total)
    for u in range(_FREQUENCIES + 1):
        total = splat(np.float32(0), _SIDE)
        for y in range(_SIDE):
            total = total + splat(_WAVES[y, u], _SIDE) * load(patch, y * _SIDE, _SIDE)
        store(out, u * _SIDE, total)


@kernel
def _describe(
    spectrum: np.ndarray, turn: int, box: tuple[float, float, float, float], marks: np.ndarray, slot: int
) -> None:
    mark = marks[slot]
    mark.turn, mark.slot = turn, slot
    for i in range(4):
        mark.box[i] = int(min(box[i], 1.99) * BOX_UNIT)
    for word in range(2):
        bits = np.uint64(0)
        for i in range(word, 128, 2):
            u, v = _ORDER[i, turn >> 2], _ORDER[i, 1 - (turn >> 2)]
            is_flipped = (u & turn ^ v & turn >> 1) & 1
            bits = bits << np.uint64(1) | np.uint64((spectrum[u, v] > 0) ^ is_flipped)
        if word:
            mark.odd = bits
        else:
            mark.even = bits


@lean_kernel
def _determinants(plane: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Fill flat `out`. The values at the left and the right edge mean nothing."""
    width, factor, two = plane.shape[1], splat(np.float32(scale**4), _LANES), splat(np.float32(2), _LANES)
    last = plane.size - width - 1 - _LANES
    for step in range(width + 1, last + _LANES if last > width else 0, _LANES):
        at = min(step, last)
        above, below, twice = at - width, at + width, two * load(plane, at, _LANES)
        yy = load(plane, above, _LANES) + load(plane, below, _LANES) - twice
        xx = load(plane, at - 1, _LANES) + load(plane, at + 1, _LANES) - twice
        xy = (
            load(plane, below + 1, _LANES)
            - load(plane, below - 1, _LANES)
            - load(plane, above + 1, _LANES)
            + load(plane, above - 1, _LANES)
        )
        store(out, at, magnitude(yy * xx - xy * xy * splat(np.float32(1 / 16), _LANES)) * factor)


@inline
def _summit(before: float, peak: float, after: float) -> float:
    """Return where a parabola through three values is highest, from the middle one."""
    return (after - before) / (4 * peak - 2 * (after + before))


@lean_kernel
def _peaks(values: np.ndarray, height: int, width: int, found: np.ndarray) -> int:
    """Fill in (strength, layer, y, x, scale) of the peaks whose surroundings are mostly inside the plane.

    `values` holds the determinants of five layers, one after another.
    """
    count, size = 0, len(values) // 5
    for layer in range(1, 4):
        rim = int(3.5 * _SCALES[layer])
        for start in range(layer * size + rim * width, layer * size + (height - rim) * width, _LANES):
            around = splat(np.float32(_FAINTEST), _LANES)
            for away in (1, width - 1, width, width + 1, size):
                around = maximum(
                    around, maximum(load(values, start - away, _LANES), load(values, start + away, _LANES))
                )
            lanes = at_most(load(values, start, _LANES), around) ^ np.uint64(2**_LANES - 1)
            while lanes:
                at, lanes = start + lowest_bit(lanes), lanes & lanes - np.uint64(1)
                (y, x), peak = divmod(at - layer * size, width), values[at]
                if rim <= x < width - rim and y < height - rim and count < len(found):
                    up = _summit(values[at - size], peak, values[at + size])
                    found[count, 0], found[count, 1] = peak, layer
                    found[count, 2] = y + _summit(values[at - width], peak, values[at + width])
                    found[count, 3] = x + _summit(values[at - 1], peak, values[at + 1])
                    found[count, 4] = _SCALES[layer] * (1 + 0.231 * up + 0.027 * up * up)  # 2^(up / 3)
                    count += 1
    return count


@kernel
def _spread(peaks: np.ndarray, height: int, width: int, count: int) -> np.ndarray:
    """Choose strong peaks from all over the plane: the best of each part, then the second best, and so on."""
    order, taken, turns = np.argsort(-peaks[:, 0], kind="mergesort"), np.zeros((4, 4)), np.empty(len(peaks))
    for place, peak in enumerate(order):
        part = int(4 * peaks[peak, 2] / height), int(4 * peaks[peak, 3] / width)
        turns[place] = -taken[part]
        taken[part] -= 1
    return order[np.argsort(turns, kind="mergesort")[:count]]


@kernel
def find_landmarks(thumbnail: np.ndarray, marks: np.ndarray) -> int:
    """Fill in `marks`, but for their image, and return how many there are. The sides are 2 or longer."""
    (height, width), plane = thumbnail.shape, thumbnail.astype(np.float32)
    patch, grid = np.empty((_SIDE, _SIDE), np.float32), np.zeros((2, 3))
    grid[0, 0], grid[1, 1] = height / _SIDE, width / _SIDE
    grid[0, 2], grid[1, 2] = (grid[0, 0] - 1) / 2, (grid[1, 1] - 1) / 2
    resample(blurred(plane, 0.4 * grid[0, 0], 0.4 * grid[1, 1]), grid, patch)
    spectrum, count = np.empty_like(patch), 8
    _transform(patch, spectrum)
    for turn in range(8):
        _describe(spectrum, turn, (0.5, 0.5, 0.5, 0.5), marks, turn)
    plane = blurred(plane, _INCREMENTS[0], _INCREMENTS[0])
    for octave, quota in enumerate(_QUOTAS):
        layers, zoom = [plane], 2**octave
        for increment in _INCREMENTS[1:]:
            layers.append(blurred(layers[-1], increment, increment))
        values, peaks = np.zeros((5, plane.size + _LANES), np.float32), np.empty((plane.size // 4, 5))
        for i in range(5):
            _determinants(layers[i], _SCALES[i], values[i])
        peaks = peaks[: _peaks(values.ravel(), plane.shape[0], plane.shape[1], peaks)]
        for peak in _spread(peaks, plane.shape[0], plane.shape[1], quota):
            _, layer, y, x, scale = peaks[peak]
            grid[0, 0] = grid[1, 1] = step = _SPACING * scale
            grid[0, 2], grid[1, 2] = y - step * (_SIDE - 1) / 2, x - step * (_SIDE - 1) / 2
            resample(layers[int(layer) - 1], grid, patch)
            _transform(patch, spectrum)
            down, along, half = spectrum[1, 0], spectrum[0, 1], zoom * step * _SIDE / 2
            turn = (down < 0) + 2 * (along < 0) + 4 * (abs(down) < abs(along))
            box = (zoom * y + 0.5) / height, (zoom * x + 0.5) / width, half / height, half / width
            _describe(spectrum, turn, box, marks, count)
            count += 1
        plane = layers[3][::2, ::2].copy()
    return count
