"""Whether two pictures show the same pixels where they overlap, whatever their sizes and tones.

A *pose* is an affine map, (3, 3), of (y, x, 1) in one picture to the same point in another. Coordinates run
from 0 to 1 over each picture, so a pose holds at any resolution.
"""

from typing import NamedTuple

import numpy as np

from distfrag._answers.alignment.kernels import differences, inverse, overlay

SLIP = 0.03  # Frames whose corners are within this share of their sides count as nearly the same.

_PLAIN_USUAL, _PLAIN_WORST = 0.45, 3.0
_HOPELESS_USUAL = 3.5
_CORNERS = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
_AMPLE_BLOCKS = 60


class Comparison(NamedTuple):
    """How two pictures differ, over the `n_blocks` of their overlap that hold detail.

    A block's error is its difference over what noise and resampling explain. `usual` is the error of the
    better 60%, and `worst` the greatest. `off` is the share of blocks that show something else, and `added`
    is 1 if that was all put on the second picture, and -1 if on the first. `similarity` runs from 0 to 1.
    """

    pose: np.ndarray
    similarity: float
    usual: float
    worst: float
    off: float
    added: float
    n_blocks: float

    @property
    def is_plain(self) -> bool:
        return bool(is_plain(self.usual, self.worst, self.n_blocks))


def trust(n_blocks: np.ndarray | float) -> np.ndarray:
    """Return what a limit on the errors is multiplied by. Few blocks can agree by chance."""
    return np.asarray(np.sqrt(np.minimum(1, np.divide(n_blocks, _AMPLE_BLOCKS))))


def is_plain(
    usual: np.ndarray | float, worst: np.ndarray | float, n_blocks: np.ndarray | float
) -> np.ndarray:
    """Say whether pictures differ by no more than resampling and compression. Look-alikes differ by more."""
    return np.asarray(np.maximum(usual / _PLAIN_USUAL, worst / _PLAIN_WORST) <= trust(n_blocks))


def slips(poses: np.ndarray) -> np.ndarray:
    """Return how far the corners of each first picture lie from the second's, as a share of its sides."""
    corners = (poses[..., :2, :, None] * _CORNERS).sum(axis=-2)
    return np.asarray(np.abs(corners - np.rint(corners.clip(0, 1))).max(axis=(-1, -2)))


def _compare_at(
    first: np.ndarray, second: np.ndarray, pose: np.ndarray, noise: float, is_exact: bool
) -> Comparison | None:
    if abs(pose[0, 0] * pose[1, 1] - pose[0, 1] * pose[1, 0]) * second.size >= first.size:
        pose, a, b = overlay(first, second, pose, is_exact)
    else:
        back, b, a = overlay(second, first, inverse(pose), is_exact)
        pose = inverse(back)
    if not a.size:
        return None
    found = Comparison(pose, *differences(a, b, noise).tolist())
    if found.is_plain or found.usual > _HOPELESS_USUAL:
        return found
    other = Comparison(pose, *differences(b, a, noise).tolist())  # A tone curve that clips has no inverse.
    return min(found, other._replace(added=-other.added), key=lambda each: each.usual)


def compare(first: np.ndarray, second: np.ndarray, pose: np.ndarray, noise: float = 0.0) -> Comparison | None:
    """Align two grey pictures of uint8 from a rough pose of the first on the second, and compare them.

    They should be about 128 pixels across, and the pose right to within a twentieth of their overlap.
    `noise` is any variance that compression is known to have added. Return None if they do not align.
    """
    if np.array_equal(first, second):
        return Comparison(np.eye(3), 1, 0, 0, 0, 0, _AMPLE_BLOCKS)
    first, second, pose, framed = first.astype(np.float32), second.astype(np.float32), np.array(pose), None
    if slips(pose) < SLIP:  # Most edits keep the frame exactly, and refining would only fit their noise.
        framed = _compare_at(first, second, np.rint(pose), noise, True)
        if framed and framed.is_plain:
            return framed
    refined = _compare_at(first, second, pose, noise, False)
    return framed if framed and refined and framed.usual <= 1.1 * refined.usual + 0.05 else refined


def inverses(poses: np.ndarray) -> np.ndarray:
    """Invert poses (n, 3, 3), by cofactors: LAPACK's last bits depend on the processor."""
    cofactors = np.cross(np.roll(poses, -1, axis=1), np.roll(poses, -2, axis=1))
    return np.asarray(cofactors.swapaxes(1, 2) / cofactors[:, 2, 2, None, None])


def areas(poses: np.ndarray) -> np.ndarray:
    """Return the area of each first picture, where that of the second is 1."""
    return np.abs(poses[:, 0, 0] * poses[:, 1, 1] - poses[:, 0, 1] * poses[:, 1, 0])


def covering(poses: np.ndarray) -> np.ndarray:
    """Return the share of each second picture that the first covers. A slight tilt is ignored."""
    middles, halves = (
        poses[:, :2, :2].sum(axis=2) / 2 + poses[:, :2, 2],
        np.abs(poses[:, :2, :2]).max(axis=2) / 2,
    )
    return np.asarray((np.clip(middles + halves, 0, 1) - np.clip(middles - halves, 0, 1)).prod(axis=1))
