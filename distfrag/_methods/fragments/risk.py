"""The bounds of a fitted codebook, in squared pixel values."""

import math

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.coder import Coder, Totals, measure
from distfrag._methods.fragments.model import Model
from distfrag._methods.statistics import bounds
from distfrag._methods.statistics.checks import log_inverse
from distfrag._runtime.errors import InputError


def _loss_range(coder: Coder, totals: Totals) -> tuple[float, str | None]:
    """Return the most that a patch can lose per value, and why that is only an estimate, if it is."""
    contents = coder.codebook.contents
    sure = [coder.codebook.alpha] if coder.mode == "pack" else []
    if coder.sigma is not None:
        sure.append(2 * coder.sigma**2)
    if contents.dtype.kind != "f":
        sure.append((2.0 ** (8 * contents.itemsize) - 1) ** 2)
    if sure:
        return min(sure), None
    spread = max(totals.highest, float(contents.max())) - min(totals.lowest, float(contents.min()))
    return spread**2, "the range of the values was taken from the data"


def _risk(coder: Coder, totals: Totals, margin: float, delta: float, *reasons: str) -> bounds.RiskBound:
    width, doubt = _loss_range(coder, totals)
    return bounds.RiskBound(
        empirical=_mean_loss(coder, totals),
        margin=margin,
        loss_range=width,
        delta=delta,
        reason="; ".join(filter(None, [*reasons, doubt])) or None,
    )


def _mean_loss(coder: Coder, totals: Totals) -> float:
    return totals.loss / (totals.n_patches * coder.codebook.n_values)


def own_bound(model: Model, totals: Totals, delta: float) -> bounds.RiskBound:
    log_inverse(delta)  # Refuses a bad delta in either mode.
    coder, codebook = model.own_coder(), model.codebook
    width = _loss_range(coder, totals)[0]
    if coder.mode == "pack" or width == 0:
        # Rounded up, so that the sum is never a hair below the limit.
        margin = max(0.0, math.nextafter(width - _mean_loss(coder, totals), math.inf)) if width else 0.0
        return _risk(coder, totals, margin, delta)
    n, k = int(totals.n_patches), len(codebook)
    if k < 2:
        raise InputError("this bound needs at least 2 fragments; use holdout_bound")
    most, area = int(np.diff(codebook.tiling_offsets).max()), -(-len(codebook.pixels) // codebook.n_pixels)
    # The data chose k, K and S, so delta is shared among all whole values of them. The shares add up to 1.
    share = delta / (k**3 * (k - 1))
    if coder.sigma is None:
        found = bounds.fragmentation(n, k, K=most, S=area, a=math.sqrt(width) / 2, delta=share)
    else:
        found = bounds.weak_distortion(n, k, K=most, S=area, sigma=coder.sigma, delta=share)
    is_fitted = coder.sigma is not None and model.settings.sigma == "auto" and model.settings.alpha is None
    reasons = ["sigma was chosen on the same patches"] if is_fitted else []
    return _risk(coder, totals, found.deviation, delta, *reasons)


def holdout_bound(coder: Coder, rows: Rows, delta: float) -> bounds.RiskBound:
    unit_margin = bounds.holdout(rows.n_rows, width=1, delta=delta).margin
    totals = measure(coder, rows)
    return _risk(coder, totals, unit_margin * _loss_range(coder, totals)[0], delta)
