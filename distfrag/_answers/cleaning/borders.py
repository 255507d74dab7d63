"""Telling a picture with an added border from one that shows more of the scene."""

import numpy as np

from distfrag._answers.alignment.comparing import areas, inverses

_FLAT, _STEP = 3, 8  # In grey values: the most that a border varies, and the least by which it stands out.
_THIN = 2  # Pixels. In a thinner border some of the picture shows, since thumbnails are smoothed.


def _is_border(picture: np.ndarray, pose: np.ndarray) -> bool:
    """Say whether all of a picture beyond the frame that `pose` puts on it is flat, and ends at that frame.

    The paper of a page is no border, since it goes on inside the frame of a crop.
    """
    corners, steps = pose[:2] @ [[0, 1], [0, 1], [1, 1]], []
    for rows, ends in zip((picture, picture.T), corners, strict=True):
        for side, share in ((rows, ends.min()), (rows[::-1], 1 - ends.max())):
            if not 0.5 <= (gap := share * len(side)) < len(side) - 2:
                continue
            strip, rim = side[: max(1, int(gap - 1))], side[int(gap + 1.5)]
            if strip.std() > _FLAT + (0.4 * rim.std() if gap < _THIN else 0):
                return False
            steps.append(np.abs(rim - strip.mean()).mean())
    return bool(steps) and bool(np.mean(steps) > _STEP)


def added_border(first: np.ndarray, second: np.ndarray, pose: np.ndarray) -> int:
    """Return 1 if the second picture is the first with a border, -1 if it is the other way round, or 0."""
    if (area := areas(pose[None])[0]) < 1:
        return int(_is_border(second, pose))
    return -int(area > 1 and _is_border(first, inverses(pose[None])[0]))
