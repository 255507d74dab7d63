"""Bringing pictures to the scale at which they are compared."""

import numpy as np

from distfrag._runtime.kernels.jit import inline, kernel


@inline
def _add_widened(
    total: np.ndarray, weight: np.float32, here: np.ndarray, before: np.ndarray, swell: int
) -> None:
    """Add values to a total, or if there is a `swell` the greater (1) or lesser (-1) of two."""
    sign = np.float32(swell)
    if swell:
        for x in range(len(total)):
            total[x] += weight * sign * np.maximum(sign * here[x], sign * before[x])
    else:
        for x in range(len(total)):
            total[x] += weight * here[x]


@kernel
def coarsen(
    planes: np.ndarray, taps: np.ndarray, step: int, top: int, left: int, swell: int, coarse: np.ndarray
) -> None:
    """Filter (plane, y, x) down and then across, and keep every `step`-th pixel. Edges repeat.

    The taps of the first pixel start at row `top` and column `left`.
    """
    _, height, width = planes.shape
    line, reach = np.empty(width, np.float32), coarse.shape[2] + len(taps) // step + 1
    phases = np.empty((step, reach), np.float32)  # A line dealt out in turn, so that each tap reads a run.
    for plane in range(len(planes)):
        for y in range(coarse.shape[1]):
            line[:] = 0
            for tap in range(len(taps)):
                row = top + y * step + tap
                here, before = min(max(row, 0), height - 1), max(min(row, height - 1) - 1, 0)
                _add_widened(line, taps[tap], planes[plane, here], planes[plane, before], swell)
            for x in range(width - 1 if swell else 0, 0, -1):
                line[x] = swell * np.maximum(swell * line[x], swell * line[x - 1])
            for phase in range(step):
                for x in range(reach):
                    phases[phase, x] = line[np.uint64(min(max(left + x * step + phase, 0), width - 1))]
            coarse[plane, y] = 0
            for tap in range(len(taps)):
                run = phases[tap % step, tap // step :]
                _add_widened(coarse[plane, y], taps[tap], run, run, 0)
