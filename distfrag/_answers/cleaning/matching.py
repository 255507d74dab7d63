"""Matching landmarks by their bits, and the poses that the matches of two images vote for."""

import numpy as np

from distfrag._answers.cleaning.landmarks import BOX_UNIT, MOST_LANDMARKS
from distfrag._runtime.kernels.jit import inline, kernel, lean_kernel
from distfrag._runtime.kernels.simd import count_bits

# A landmark of `image` and its like in `other`, whose bits differ in `distance` places.
MATCH = np.dtype(
    [
        ("image", "<u4"),
        ("other", "<u4"),
        ("box", "<u2", 4),
        ("other_box", "<u2", 4),
        ("slot", "u1"),
        ("turn", "u1"),
        ("other_turn", "u1"),
        ("distance", "u1"),
    ],
    align=True,
)
CANDIDATE = np.dtype([("image", "<i8"), ("other", "<i8"), ("votes", "<f8"), ("pose", "<f8", (3, 3))])

REACH = 96  # A landmark is compared with so many on either side, in the order of their bits.
FARTHEST = 28  # Bits that may differ. Unrelated landmarks differ in about 64.
_TRIED = 4  # Of the matches of two images, so many are tried as the pose.


@lean_kernel
def match_sorted(
    even: np.ndarray,
    odd: np.ndarray,
    images: np.ndarray,
    n_own: int,
    wants_own: bool,
    distances: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Find the nearest two likes within `REACH` of each landmark of the first `n_own` images.

    The likes are of others of those images if `wants_own`, and else of the rest. `nearest` (n, 2) gets their
    places, each with its distance above the low 32 bits. It is left as it is where there is no nearer like.
    """
    for i in range(len(images)):
        if images[i] >= n_own:
            continue
        start, stop = max(0, i - REACH), min(len(images), i + REACH + 1)
        a, b, others, least = even[start:stop], odd[start:stop], images[start:stop], 128
        own_a, own_b, image = even[i], odd[i], images[i]
        for j in range(stop - start):
            is_unwanted = (others[j] == image) | ((others[j] < n_own) != wants_own)
            distance = count_bits(a[j] ^ own_a) + count_bits(b[j] ^ own_b) + 128 * is_unwanted
            distances[j], least = distance, min(least, distance)
        if least > FARTHEST:
            continue
        for j in range(stop - start):
            found = distances[j] * 2**32 + start + j
            if found < nearest[i, 1]:
                nearest[i, 0], nearest[i, 1] = min(found, nearest[i, 0]), max(found, nearest[i, 0])


@inline
def _pose_of(matches: np.ndarray, number: int, pose: np.ndarray) -> None:
    """Fill in the pose that lays one match's box on its other box."""
    match = matches[number]
    for axis in range(2):
        own = axis ^ (match.turn ^ match.other_turn) >> 2
        sign = 1 - 2 * ((match.turn >> own ^ match.other_turn >> axis) & 1)
        pose[axis, own], pose[axis, 1 - own] = sign * match.other_box[2 + axis] / match.box[2 + own], 0
        pose[axis, 2] = (match.other_box[axis] - pose[axis, own] * match.box[own]) / BOX_UNIT


@inline
def _agrees(matches: np.ndarray, number: int, lead: int, pose: np.ndarray, theirs: np.ndarray) -> bool:
    """Say whether a match fits the pose of the `lead` match, whose scale is known to about a tenth."""
    match = matches[number]
    _pose_of(matches, number, theirs)
    for axis in range(2):
        own = int(pose[axis, 0] == 0)
        if not 0.75 < theirs[axis, own] / pose[axis, own] < 1.33:
            return False
        away = abs(pose[axis, 0]) * abs(np.int64(match.box[0]) - matches[lead].box[0]) + abs(
            pose[axis, 1]
        ) * abs(np.int64(match.box[1]) - matches[lead].box[1])
        error = pose[axis, own] * match.box[own] + pose[axis, 2] * BOX_UNIT - match.other_box[axis]
        if abs(error) > 0.15 * away + 0.25 * min(
            match.other_box[2 + axis], matches[lead].other_box[2 + axis]
        ):
            return False
    return True


@kernel
def _fit(matches: np.ndarray, members: np.ndarray, pose: np.ndarray) -> None:
    """Scale and shift a pose to fit these matches best. The boxes' sizes count too, for a lone one."""
    middles, products, squares = np.zeros((2, 2)), 0.0, 0.0
    for number in members:
        match = matches[number]
        for axis in range(2):
            middles[0, axis] += (pose[axis, 0] * match.box[0] + pose[axis, 1] * match.box[1]) / len(members)
            middles[1, axis] += match.other_box[axis] / len(members)
    for number in members:
        match = matches[number]
        for axis in range(2):
            offset = pose[axis, 0] * match.box[0] + pose[axis, 1] * match.box[1] - middles[0, axis]
            size = abs(pose[axis, 0] * match.box[2] + pose[axis, 1] * match.box[3])
            products += (
                offset * (match.other_box[axis] - middles[1, axis]) + 0.1 * size * match.other_box[2 + axis]
            )
            squares += offset * offset + 0.1 * size * size
    for axis in range(2):
        pose[axis, :2] *= products / squares
        pose[axis, 2] = (middles[1, axis] - products / squares * middles[0, axis]) / BOX_UNIT


@kernel
def vote(matches: np.ndarray, least: float, candidates: np.ndarray) -> int:
    """Fill in a candidate for each pair of images whose best pose has `least` votes, and return their number.

    The matches are sorted by image, other and distance. A near match has more votes than a far one.
    """
    count, start, pose, theirs = 0, 0, np.eye(3), np.eye(3)
    members, voters, attempt = np.empty(MOST_LANDMARKS, np.int64), np.zeros(MOST_LANDMARKS, np.int64), 0
    while start < len(matches):
        stop, first, best = start, matches[start], least - 0.5
        while (
            stop < len(matches) and matches[stop].image == first.image and matches[stop].other == first.other
        ):
            stop += 1
        for lead in range(start, min(stop, start + _TRIED)):
            _pose_of(matches, lead, pose)
            attempt, size, votes = attempt + 1, 0, 0.0
            for number in range(start, stop):
                if voters[matches[number].slot] != attempt and _agrees(matches, number, lead, pose, theirs):
                    voters[matches[number].slot], members[size] = attempt, number
                    size += 1
                    votes += (FARTHEST + 4 - matches[number].distance) * (
                        0.25 if matches[number].slot < 8 else 1
                    )
            if votes > best:
                _fit(matches, members[:size], pose)
                best, found = votes, candidates[count]
                found.image, found.other, found.votes = first.image, first.other, votes
                found.pose[:] = pose
        count += best > least - 0.5
        start = stop
    return count
