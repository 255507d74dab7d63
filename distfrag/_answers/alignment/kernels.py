"""Refining a pose by the steps of Lucas and Kanade, from coarse to fine, and comparing what then overlaps."""

import numpy as np

from distfrag._answers.alignment.planes import blurred, halved, resample
from distfrag._runtime.kernels.jit import kernel

LEAST_SIDE = 8  # Of an overlap, in pixels.
OFF = 3.0  # A block that differs by so many times its allowance shows something else.

_BLOCK, _KNOTS = 4, 9
_LEAST_NOISE, _SLACK = 0.2, 0.003  # A block may differ by this variance, and by this share of its own.
_COARSEST_SIDE = 14
_STEPS, _SETTLED = 6, 0.06  # The most steps at a resolution, and the move in pixels that ends them.
_HOPELESS = 0.5  # The correlation below which the search for a pose ends.
_FAINT = np.float32(
    2.0
)  # A variance, in grey values of 255, below which detail is not raised to full contrast.


@kernel
def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            out[i, j] = a[i, 0] * b[0, j] + a[i, 1] * b[1, j] + a[i, 2] * b[2, j]
    return out


@kernel
def _scaling(y: float, x: float, top: float, left: float) -> np.ndarray:
    out = np.eye(3)
    out[0, 0], out[1, 1], out[0, 2], out[1, 2] = y, x, top, left
    return out


@kernel
def inverse(pose: np.ndarray) -> np.ndarray:
    out, determinant = np.eye(3), pose[0, 0] * pose[1, 1] - pose[0, 1] * pose[1, 0]
    out[0, 0], out[0, 1] = pose[1, 1] / determinant, -pose[0, 1] / determinant
    out[1, 0], out[1, 1] = -pose[1, 0] / determinant, pose[0, 0] / determinant
    for i in range(2):
        out[i, 2] = -(out[i, 0] * pose[0, 2] + out[i, 1] * pose[1, 2])
    return out


@kernel
def _overlap(back: np.ndarray, axis: int, size: float, length: int) -> tuple[int, int]:
    """Return the first and the last pixel but one, along an axis, that the other picture covers."""
    middle = (back[axis, 0] + back[axis, 1]) / 2 + back[axis, 2]
    half = abs(abs(back[axis, 0]) - abs(back[axis, 1])) / 2
    first, stop = (middle - half) * size + 0.7, (middle + half) * size + 0.3
    return (int(max(first, 0)), int(min(stop, length))) if 0 < stop < 1e6 and first < length else (0, 0)


@kernel
def _detail(plane: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    out = blurred(plane, fine, fine)
    out -= blurred(plane, coarse, coarse)
    return out


@kernel
def _even_detail(plane: np.ndarray) -> np.ndarray:
    """Return the detail at even contrast, so that neither a change of tone nor a caption weighs much."""
    detail = _detail(plane, 0.8, 2.0)
    values, spread = detail.ravel(), blurred(detail * detail, 2.5, 2.5).ravel()
    for i in range(len(values)):
        values[i] /= np.sqrt(spread[i] + _FAINT)
    return detail


@kernel
def _solved(system: np.ndarray) -> np.ndarray:
    """Solve positive definite equations whose right side is their last column. LAPACK's bits would vary."""
    for i in range(len(system)):
        for j in range(len(system)):
            factor = (system[j, i] - (i == j)) / system[i, i]
            for k in range(system.shape[1]):
                system[j, k] -= factor * system[i, k]
    return system[:, -1]


@kernel
def _step(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return the move of b's grid that brings it nearer to a, its size in pixels, and their correlation."""
    (height, width), one = a.shape, np.float32(1)
    columns = np.zeros((15, width - 2), np.float32)  # Sums down the columns, which can run side by side.
    aa, bb, ab = (
        np.zeros(width - 2, np.float32),
        np.zeros(width - 2, np.float32),
        np.zeros(width - 2, np.float32),
    )
    terms, both = np.empty((5, width - 2), np.float32), a + b
    for y in range(1, height - 1):
        own, other, above, row, below = a[y, 1:], b[y, 1:], both[y - 1, 1:], both[y], both[y + 1, 1:]
        for x in range(width - 2):
            error = own[x] - other[x]
            down, along = (below[x] - above[x]) * np.float32(0.25), (row[x + 2] - row[x]) * np.float32(0.25)
            weight = one / (one + error * error)
            terms[0, x], terms[1, x], terms[2, x] = (
                weight * down * down,
                weight * down * along,
                weight * along * along,
            )
            terms[3, x], terms[4, x] = weight * down * error, weight * along * error
        for x in range(width - 2):
            aa[x] += own[x] * own[x]
            bb[x] += other[x] * other[x]
            ab[x] += own[x] * other[x]
        v = np.float32((2 * y + 1) / height - 1)
        for term in range(5):
            values, plain, once, twice = (
                terms[term],
                columns[3 * term],
                columns[3 * term + 1],
                columns[3 * term + 2],
            )
            for x in range(width - 2):
                plain[x] += values[x]
                once[x] += values[x] * v
                twice[x] += values[x] * v * v
    system = np.zeros((6, 7))  # The unknowns are the move down and along, each as a sum of v, u and 1.
    for x in range(width - 2):
        u = (2 * x + 3) / width - 1
        for i in range(6):
            power, factor = int(i % 3 == 0), u if i % 3 == 1 else 1.0
            system[i, 6] += columns[3 * (3 + i // 3) + power, x] * factor
            for j in range(6):
                term = 3 * (i // 3 + j // 3) + power + (j % 3 == 0)
                system[i, j] += columns[term, x] * factor * (u if j % 3 == 1 else 1.0)
    damping = 1e-3 * (system[2, 2] + system[5, 5]) + 1e-6  # Stripes do not say how far to slide along them.
    for i in range(6):
        system[i, i] += damping
    solution, move = _solved(system), np.eye(3)
    for i in range(2):
        by_v, by_u, shift = solution[3 * i], solution[3 * i + 1], solution[3 * i + 2]
        move[i, 0] += 2 * by_v / height
        move[i, 1] += 2 * by_u / width
        move[i, 2] += shift + by_v * (1 / height - 1) + by_u * (1 / width - 1)
    return move, np.abs(solution).max(), ab.sum() / np.sqrt(aa.sum() * bb.sum() + 1e-9)


@kernel
def _pyramid(picture: np.ndarray) -> list[np.ndarray]:
    planes = [picture]
    while min(planes[-1].shape) >= 2 * LEAST_SIDE:
        planes.append(halved(planes[-1]))
    return planes


@kernel
def overlay(
    first: np.ndarray, second: np.ndarray, pose: np.ndarray, is_exact: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a better pose of the first picture on the second, and both overlaps on the first's grid.

    The first should be the coarser. The overlaps are empty if the pictures do not match even roughly.
    A pose that `is_exact` is not refined.
    """
    own, other = ([first], [second]) if is_exact else (_pyramid(first), _pyramid(second))
    nothing = np.empty((0, 0), np.float32)
    a, b, is_rough = nothing, nothing, True
    for shrunk in range(len(own) - 1, -1, -1):
        height, width = first.shape[0] / 2**shrunk, first.shape[1] / 2**shrunk
        back = inverse(pose)
        (top, bottom), (left, right) = (
            _overlap(back, 0, height, len(own[shrunk])),
            _overlap(back, 1, width, own[shrunk].shape[1]),
        )
        if min(bottom - top, right - left) < (_COARSEST_SIDE if shrunk else LEAST_SIDE):
            a = b = nothing
            continue
        to_first = _scaling(1 / height, 1 / width, (top + 0.5) / height, (left + 0.5) / width)
        down = (abs(pose[0, 0]) / height + abs(pose[0, 1]) / width) * second.shape[0]
        along = (abs(pose[1, 0]) / height + abs(pose[1, 1]) / width) * second.shape[1]
        theirs = min(shrunk, len(other) - 1)
        from_second = _scaling(second.shape[0] / 2**theirs, second.shape[1] / 2**theirs, -0.5, -0.5)
        source, down, along = other[theirs], down / 2**theirs, along / 2**theirs
        if max(down, along) > 1.2:  # Give the finer picture the blur of the coarser's pixels.
            source = blurred(
                source, 0.4 * np.sqrt(max(down**2 - 1, 0.01)), 0.4 * np.sqrt(max(along**2 - 1, 0.01))
            )
        a, grid = own[shrunk][top:bottom, left:right].copy(), _product(from_second, _product(pose, to_first))
        b = np.empty_like(a)
        resample(source, grid, b)
        if is_exact or (shrunk == 0 and not is_rough and a.size > 4096):  # Half the resolution placed it.
            break
        target, correlation = _even_detail(a), 0.0
        for _ in range(_STEPS):
            move, size, correlation = _step(target, _even_detail(b))
            if not size < 3:
                return pose, nothing, nothing
            grid = _product(grid, move)
            if size < _SETTLED * (1 + 2 * (shrunk > 0)) and shrunk:
                break
            resample(source, grid, b)
            if size < _SETTLED:
                break
        if correlation < _HOPELESS:
            return pose, nothing, nothing
        pose, is_rough = _product(inverse(from_second), _product(grid, inverse(to_first))), False
    return pose, a, b


@kernel
def _retoned(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return a under the tone curve and the sharpening that bring it nearest to most of b."""
    edges, own, other = (a - blurred(a, 0.7, 0.7)).ravel(), a.ravel(), b.ravel()
    places = (own - own.min()) * np.float32((_KNOTS - 1) / (own.max() - own.min() + 0.01))
    out, weights = np.empty_like(own), np.ones_like(own)
    for tolerance in (12.0, 3.0, 0.0):
        system = np.zeros((_KNOTS + 1, _KNOTS + 2))
        for i in range(0, len(own), 1 + 2 * (len(own) > 1500)):
            knot = int(places[i])
            terms = (
                (knot, knot + 1.0 - places[i]),
                (knot + 1, float(places[i] - knot)),
                (_KNOTS, np.float64(edges[i])),
            )
            for row, factor in terms:
                system[row, -1] += weights[i] * factor * other[i]
                for column, value in terms:
                    system[row, column] += weights[i] * factor * value
        for knot in range(_KNOTS - 1):  # A knot without pixels follows its neighbours.
            for row, column in ((knot, knot + 1), (knot + 1, knot)):
                system[row, row] += 0.01
                system[row, column] -= 0.01
        system[_KNOTS, _KNOTS] += 1
        curve = _solved(system).astype(np.float32)
        for i in range(len(own)):
            below = np.uint32(places[i])
            low, high = curve[below], curve[below + np.uint32(1)]
            out[i] = low + (places[i] - np.float32(below)) * (high - low) + curve[_KNOTS] * edges[i]
            weights[i] = (
                np.float32(1)
                / (np.float32(tolerance**2 + 0.1) + (out[i] - other[i]) ** 2)
                * np.float32(tolerance**2)
            )
    return out.reshape(a.shape)


@kernel
def _block_moments(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return for each block the mean squares of a and of b, and their mean product."""
    height, width = a.shape[0] - 2, a.shape[1] - 2  # Their rims were resampled with different surroundings.
    n_down, n_along = height // _BLOCK, width // _BLOCK
    moments = np.zeros((n_down * n_along, 3))
    for block in range(len(moments)):
        i, j = divmod(block, n_along)
        rows, columns = (
            range(1 + i * height // n_down, 1 + (i + 1) * height // n_down),
            range(1 + j * width // n_along, 1 + (j + 1) * width // n_along),
        )
        aa = bb = ab = np.float32(0)
        for y in rows:
            for x in columns:
                aa, bb, ab = aa + a[y, x] * a[y, x], bb + b[y, x] * b[y, x], ab + a[y, x] * b[y, x]
        count = len(rows) * len(columns)
        moments[block] = aa / count, bb / count, ab / count
    return moments


@kernel
def _added(a: np.ndarray, b: np.ndarray) -> float:
    """Say from -1 to 1 whether the edges of their difference are all edges of a, or all of b.

    The outline of a caption is in the picture that has it, whatever its colour and its ground.
    """
    gains = np.zeros(a.shape, np.float32)
    for y in range(len(a) - 1):
        for x in range(a.shape[1] - 1):
            a_down, a_along = a[y + 1, x] - a[y, x], a[y, x + 1] - a[y, x]
            b_down, b_along = b[y + 1, x] - b[y, x], b[y, x + 1] - b[y, x]
            weight = (a_down - b_down) * (a_down - b_down) + (a_along - b_along) * (a_along - b_along)
            gains[y, x] = weight * (
                np.sqrt(b_down * b_down + b_along * b_along) - np.sqrt(a_down * a_down + a_along * a_along)
            )
    net, gross = 0.0, 1e-6
    for gain in blurred(gains, 1.5, 1.5).ravel():
        net, gross = net + gain, gross + abs(gain)
    return net / gross


@kernel
def differences(a: np.ndarray, b: np.ndarray, noise: float) -> np.ndarray:
    """Return how two overlaps differ once a has b's tones, as the fields of `Comparison` after its pose."""
    whole_a, whole_b = a, b
    if a.size > 2500 and min(a.shape) >= 2 * LEAST_SIDE + 4:
        # The rim may hold a little of what lies beyond it in only one of them.
        a, b, noise = halved(a[2:-2, 2:-2].copy()), halved(b[2:-2, 2:-2].copy()), noise / 4
    moments = _block_moments(_detail(_retoned(a, b), 0.8, 3.0), _detail(b, 0.8, 3.0))
    errors, noise, count, agreeing = np.empty(len(moments)), _LEAST_NOISE + 0.2 * noise, 0, 0.0
    for aa, bb, ab in moments:
        if max(aa, bb) > 2 * _LEAST_NOISE:
            # A change of contrast counts for little: no curve of the grey follows one of each colour.
            residual = 2 * (np.sqrt(aa * bb) - ab) + 0.25 * (np.sqrt(aa) - np.sqrt(bb)) ** 2
            errors[count] = np.sqrt(max(residual, 0) / (noise + _SLACK * (aa + bb) / 2))
            agreeing += 1 / (1 + (errors[count] / OFF) ** 2)
            count += 1
    if not count:
        return np.array([0, np.inf, np.inf, 1, 0, 0])
    errors = np.sort(errors[:count])
    usual, off = np.sqrt((errors[: int(0.6 * count) + 1] ** 2).mean()), (errors > OFF).sum() / count
    added = _added(_retoned(whole_a, whole_b), whole_b) if 0 < off < 0.5 else 0.0
    return np.array([agreeing / count, usual, errors[-1], off, added, count])
