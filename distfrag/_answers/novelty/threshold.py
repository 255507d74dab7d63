"""The threshold for a rate of false alarms, from held-out images of which some may be flawed."""

import logging
import math

import numpy as np
from scipy.special import bdtrc

_FAR_OUT = 4  # Times the way from the median score to the upper quartile.
_SOUND_FAR_OUT = 0.01  # The share of sound images that may score far out. Real ones have 0 to 3%.
_BY_CHANCE = 0.01  # A number of such scores that sound images give less often than this shows flaws.
_MOST_EXCESS = 0.8  # Of the rate: what may be added to it if the images that are set apart are all sound.

_log = logging.getLogger("distfrag")


def images_needed(false_alarms: float) -> int:
    return math.ceil(1 / false_alarms - 1e-9) - 1


def _rank(n_scores: int, false_alarms: float) -> int:
    return math.ceil((n_scores + 1) * (1 - false_alarms) - 1e-9)


def rate_if_sound(n_kept: int, n_apart: int, false_alarms: float) -> float:
    """Return the chance of a false alarm if the scores that were set apart are of sound images after all."""
    return 1 - min(_rank(n_kept, false_alarms), n_kept) / (n_kept + n_apart + 1)


def n_far_out(scores: np.ndarray, false_alarms: float, *, are_normal: bool) -> int:
    """Return how many of the highest scores to set apart, since flawed images would raise the threshold.

    No score tells a flawed image from a rare sound one. So images that are said to be normal go only if
    too many lie far out, and only so many that the rate stays near the one asked, whichever they are.
    """
    usual, high = np.quantile(scores, [0.5, 0.75])
    count = int(np.count_nonzero(scores > usual + _FAR_OUT * (high - usual)))
    if are_normal and bdtrc(count - 1, len(scores), _SOUND_FAR_OUT) > _BY_CHANCE:
        return 0
    count = max(0, count - int(_SOUND_FAR_OUT * len(scores)))
    most_rate = (1 + _MOST_EXCESS) * false_alarms
    while are_normal and count and rate_if_sound(len(scores) - count, count, false_alarms) > most_rate:
        count -= 1
    return count


def threshold_of(scores: np.ndarray, false_alarms: float) -> float:
    """Return what a new normal image passes with a chance of `false_alarms` at most, given sorted scores."""
    if (rank := _rank(len(scores), false_alarms)) > len(scores):
        _log.warning(
            "%d normal images are too few for %.3g%% of false alarms, which takes %d; the threshold is the "
            "highest of their scores, so expect about %.2g%%",
            len(scores), 100 * false_alarms, images_needed(false_alarms), 100 / (len(scores) + 1),
        )  # fmt: skip
    return float(scores[min(rank, len(scores)) - 1])
