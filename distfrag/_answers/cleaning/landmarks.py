"""Landmarks: the blobs and saddles of a thumbnail, each with 128 bits that describe its surroundings.

They are the peaks of the Hessian's determinant over place and scale, so a crop or a resized copy has the
same ones. The bits are the signs of the surroundings' cosine transform, once these are turned and mirrored
into a standard position. The whole frame is a landmark too, in all eight positions.
"""

import numpy as np

from distfrag._answers.alignment.planes import blurred, resample
from distfrag._runtime.kernels.jit import kernel

# `even` and `odd` hold alternate bits.
# `box` is the middle and the half sides, (y, x, y, x), in units of 1 / BOX_UNIT of the image's sides.
# `turn` has a bit each for flipping y, for flipping x, and then for swapping the two.
LANDMARK = np.dtype(
    [("even", "<u8"), ("odd", "<u8"), ("box", "<u2", 4), ("image", "<u4"), ("slot", "u1"), ("turn", "u1")],
    align=True,
)
BOX_UNIT = 1 << 15

_QUOTAS = (40, 28, 6)  # For each octave. A crop to half holds a quarter of one octave's, in the next.
MOST_LANDMARKS = 8 + sum(_QUOTAS)
_SIDE, _FREQUENCIES = 16, 12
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


@kernel
def _spectrum(patch: np.ndarray) -> np.ndarray:
    half, out, mean = (
        np.zeros((_SIDE, _SIDE), np.float32),
        np.zeros((_SIDE, _SIDE), np.float32),
        np.float32(patch.mean()),
    )
    for y in range(_SIDE):
        for x in range(_SIDE):
            value = patch[y, x] - mean
            for v in range(_SIDE):
                half[y, v] += value * _WAVES[x, v]
    for u in range(_FREQUENCIES + 1):
        for y in range(_SIDE):
            for v in range(_SIDE):
                out[u, v] += _WAVES[y, u] * half[y, v]
    return out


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


@kernel
def _determinants(plane: np.ndarray, scale: float) -> np.ndarray:
    out, factor, two = np.zeros_like(plane), np.float32(scale**4), np.float32(2)
    for y in range(1, len(plane) - 1):
        above, row, below, result = plane[y - 1], plane[y], plane[y + 1], out[y, 1:]
        for x in range(len(row) - 2):
            yy, xx = above[x + 1] + below[x + 1] - two * row[x + 1], row[x] + row[x + 2] - two * row[x + 1]
            xy = (below[x + 2] - below[x] - above[x + 2] + above[x]) * np.float32(0.25)
            result[x] = abs(yy * xx - xy * xy) * factor
    return out


@kernel
def _peaks(responses: list[np.ndarray]) -> np.ndarray:
    """Return (strength, layer, y, x, scale) of the peaks whose surroundings are mostly inside the plane."""
    height, width = responses[0].shape
    found, count, is_peak = np.empty((height * width // 4 + 1, 5)), 0, np.empty(width, np.bool_)
    for layer in range(1, 4):
        finer, own, coarser, rim = (
            responses[layer - 1],
            responses[layer],
            responses[layer + 1],
            int(3.5 * _SCALES[layer]),
        )
        for y in range(rim, height - rim):
            above, row, below, less, more = own[y - 1], own[y], own[y + 1], finer[y], coarser[y]
            for x in range(width - 2):
                sides = max(max(row[x], row[x + 2]), max(above[x + 1], below[x + 1]))
                corners = max(max(above[x], above[x + 2]), max(below[x], below[x + 2]))
                is_peak[x] = row[x + 1] > max(
                    max(sides, corners), max(max(less[x + 1], more[x + 1]), np.float32(_FAINTEST))
                )
            for x in range(rim, width - rim):
                if is_peak[x - 1] and count < len(found):
                    peak = np.float64(row[x])
                    down = (below[x] - above[x]) / (4 * peak - 2 * (below[x] + above[x]))
                    along = (row[x + 1] - row[x - 1]) / (4 * peak - 2 * (row[x + 1] + row[x - 1]))
                    up = (more[x] - less[x]) / (4 * peak - 2 * (more[x] + less[x]))
                    found[count] = (
                        peak,
                        float(layer),
                        y + down,
                        x + along,
                        _SCALES[layer] * (1 + 0.231 * up + 0.027 * up * up),
                    )
                    count += 1
    return found[:count]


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
    spectrum, count = _spectrum(patch), 8
    for turn in range(8):
        _describe(spectrum, turn, (0.5, 0.5, 0.5, 0.5), marks, turn)
    plane = blurred(plane, _INCREMENTS[0], _INCREMENTS[0])
    for octave, quota in enumerate(_QUOTAS):
        layers = [plane]
        for increment in _INCREMENTS[1:]:
            layers.append(blurred(layers[-1], increment, increment))
        peaks = _peaks([_determinants(layers[i], _SCALES[i]) for i in range(5)])
        for peak in _spread(peaks, plane.shape[0], plane.shape[1], quota):
            _, layer, y, x, scale = peaks[peak]
            grid[0, 0] = grid[1, 1] = step = _SPACING * scale
            grid[0, 2], grid[1, 2] = y - step * (_SIDE - 1) / 2, x - step * (_SIDE - 1) / 2
            resample(layers[int(layer) - 1], grid, patch)
            spectrum, zoom = _spectrum(patch), 2**octave
            down, along, half = spectrum[1, 0], spectrum[0, 1], zoom * step * _SIDE / 2
            turn = (down < 0) + 2 * (along < 0) + 4 * (abs(down) < abs(along))
            box = (zoom * y + 0.5) / height, (zoom * x + 0.5) / width, half / height, half / width
            _describe(spectrum, turn, box, marks, count)
            count += 1
        plane = layers[3][::2, ::2].copy()
    return count
