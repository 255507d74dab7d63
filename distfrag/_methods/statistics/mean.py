"""Means that heavy tails do not move, with a confidence radius (Catoni 2021)."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._methods.statistics import directional, thresholded
from distfrag._methods.statistics.checks import log_inverse
from distfrag._methods.statistics.offsets import (
    LARGEST_VARIANCE,
    MATRIX_LIMIT,
    N_VECTORS,
    PIECE_VALUES,
    Offsets,
    Selection,
    clipped_variance,
    pilot_centre,
    shrinkage,
    top_moment,
)
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.parameters import RandomState, one_of, real_number, seed_from, whole_number

_METHODS = ("thresholded", "directional")


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustMean:
    """What `robust_mean` returns.

    Attributes
    ----------
    mean : ndarray of float64
        The estimate, in the shape of one row of X.
    radius : float
        With probability 1 - `delta`, the true mean lies within this Euclidean distance of `mean`.
    proven : bool
        Whether that is a theorem, for independent rows and the variances that you gave. If not, the
        radius rests on estimated variances, which heavy tails or few rows make too low.
    delta : float
        The probability of failure.
    total_variance, max_variance : float
        The scales that were used, as given or as estimated.
    certificate : float or None
        For the directional method, the part of the radius that pays for not solving its minimax
        problem exactly. While it is at most half the radius, the exact solution promises no more.
    """

    mean: np.ndarray
    radius: float
    proven: bool
    delta: float
    total_variance: float
    max_variance: float
    certificate: float | None


def pilot_groups(surprise: float) -> int:
    return math.ceil(3.5 * surprise)


def pilot_radius(n: int, n_groups: int, total: float) -> float:
    return 4.1 * math.sqrt(total / (n // n_groups))


def plug_in_scales(offsets: Offsets, surprise: float, seed: int, floor: float = 0.0) -> tuple[float, float]:
    """Estimate the total and the largest variance. The latter is at least `floor` times the former."""
    total, length = clipped_variance(offsets, math.ceil(surprise))
    if total == 0 or floor >= 1:
        return total, floor * total
    largest, _ = top_moment(offsets, functools.partial(shrinkage, length), seed)
    return total, max(largest, floor * total)


def _given_scales(total: object, largest: object) -> tuple[float, float] | None:
    if total is None:
        if largest is not None:
            raise InputError("max_variance needs total_variance too; give both, or neither to estimate them")
        return None
    total = real_number("total_variance", total, positive=True)
    largest = total if largest is None else real_number("max_variance", largest, positive=True)
    if largest > total:
        raise InputError(
            f"max_variance ({largest:g}) exceeds total_variance ({total:g}), the sum over all directions; "
            "swap them, or leave max_variance out"
        )
    if total > LARGEST_VARIANCE or largest < 1 / LARGEST_VARIANCE:
        raise InputError("the variances must lie between 1e-200 and 1e200; rescale X")
    return total, largest


def _plan(rows: Rows, n_groups: int, refine: int) -> MemoryPlan:
    d = rows.n_values
    summary = 8 * d * max(n_groups, d if d <= MATRIX_LIMIT else 0, (2 if refine else 1) * N_VECTORS)
    waiting = 3 * math.ceil(math.log(4 * math.isqrt(rows.n_blocks), 4))  # Summaries in the merge tree.
    pool = 8 * d * 2 * N_VECTORS * refine
    return plan_memory(
        f"the mean of rows of {d:,} values",
        driver_bytes=max(4, min(waiting, rows.n_blocks)) * summary + 5 * pool,
        task_bytes=6 * rows.block_bytes + 3 * summary + 3 * 8 * max(d, PIECE_VALUES),
        cure="lower refine" if refine else "use smaller patches",
    )


def robust_mean(
    X: Any,
    method: str = "thresholded",
    delta: float = 0.01,
    *,
    total_variance: float | None = None,
    max_variance: float | None = None,
    refine: int = 0,
    random_state: RandomState = 0,
) -> RobustMean:
    """Estimate the mean of heavy-tailed rows about as well as that of Gaussian ones.

    It needs only a finite variance, and reads the data about four times. It is no defence against
    contamination: more than log(1 / delta) gross outliers inflate the estimated scales.

    Parameters
    ----------
    X : array or path
        A NumPy, Dask, Zarr or xarray array whose first axis counts the rows, or a patch store.
    method : {"thresholded", "directional"}
        Cut each row's offset from a pilot centre to a common length, or damp it by Catoni and
        Giulini's influence function. The second has the smaller radius.
    delta : float
        The probability that the radius fails.
    total_variance : float, optional
        A known bound on the trace of the rows' covariance. Giving it selects split mode, whose radius
        is proven: the even rows place the pilot centre and the odd rows are averaged. By default the
        variances are estimated, and every row serves for everything.
    max_variance : float, optional
        In split mode, a known bound on the variance in any one direction. By default `total_variance`.
    refine : int
        Further passes that move the directional estimate towards the exact minimax point. The
        distance moved is added to the radius.
    random_state : int, Generator or None
        Starts the power iteration that rows of more than 1,024 values need.

    Returns
    -------
    RobustMean

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_t(3, size=(10_000, 5))
    >>> result = robust_mean(X, total_variance=15, max_variance=3)
    >>> result.proven, bool(np.linalg.norm(result.mean) < result.radius)
    (True, True)
    """
    method, surprise = one_of("method", method, _METHODS), log_inverse(delta)
    refine, seed = whole_number("refine", refine, least=0), seed_from(random_state)
    if refine and method != "directional":
        raise InputError("refine applies only to the directional method; choose that, or leave refine at 0")
    given = _given_scales(total_variance, max_variance)
    rows = as_rows(X)

    pilot = averaged = Selection()
    if given:
        pilot, averaged, surprise = Selection(0, 2), Selection(1, 2), surprise + math.log(2)
        if rows.n_rows < (needed := 2 * pilot_groups(surprise) - 1):
            raise InputError(
                f"a proven radius at delta = {delta:g} needs at least {needed} rows, not {rows.n_rows}; "
                "use more rows or a larger delta, or leave the variances out"
            )
    n_pilot = pilot.count(rows.n_rows)
    n_groups = min(n_pilot, pilot_groups(surprise))
    plan = _plan(rows, n_groups, refine)

    with single_threaded_blas:
        offsets = Offsets(rows, averaged, pilot_centre(rows, pilot, n_groups, plan), plan)
        # Without a floor under the largest variance, thresholding cuts skewed data too short.
        floor = 4 / surprise if method == "thresholded" else 0.0
        total, largest = given or plug_in_scales(offsets, surprise, seed, floor)
        bias = pilot_radius(n_pilot, n_groups, total)
        shift, radius = np.zeros(rows.n_values), 0.0
        certificate = 0.0 if method == "directional" else None
        if largest > 0 and method == "thresholded":
            shift = thresholded.mean_offset(offsets, thresholded.threshold(offsets.n, surprise, largest))
            radius = thresholded.radius(offsets.n, surprise, total, largest, bias)
        elif largest > 0:
            extra = bias * bias if given else 0.0  # Estimated scales are already about the pilot centre.
            tuning = directional.Tuning.of(offsets.n, surprise, total + extra, largest + extra)
            start = directional.linearise(offsets, tuning, keep_longest=refine > 0)
            shift = directional.refine(offsets, tuning, start, refine, seed) if refine else start.offset
            certificate = start.certificate + float(np.linalg.norm(shift - start.offset))
            radius = tuning.error + certificate
    return RobustMean(
        mean=(offsets.centre + shift).reshape(rows.patch_shape),
        radius=radius,
        proven=given is not None,
        delta=float(delta),
        total_variance=total,
        max_variance=largest,
        certificate=certificate,
    )
