"""The bounds of a fitted codebook, in squared pixel values."""

import numpy as np

from distfrag import bounds
from distfrag._engine.rows import Rows
from distfrag._fragments.coder import Coder, Totals, measure
from distfrag._stats.checks import log_inverse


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


def own_bound(coder: Coder, totals: Totals, delta: float) -> bounds.RiskBound:
    log_inverse(delta)
    codebook, width = coder.codebook, _loss_range(coder, totals)[0]
    if coder.mode == "pack" or width == 0:
        # Rounded up, so that the sum is never a hair below the limit.
        margin = max(0.0, float(np.nextafter(width - _mean_loss(coder, totals), np.inf))) if width else 0.0
        return _risk(coder, totals, margin, delta)
    n, k = int(totals.n_patches), len(codebook)
    most, area = int(np.diff(codebook.tiling_offsets).max()), len(codebook.pixels) / codebook.n_pixels
    if coder.sigma is None:
        found = bounds.fragmentation(n, k, K=most, S=area, a=width**0.5 / 2, delta=delta)
    else:
        found = bounds.weak_distortion(n, k, K=most, S=area, sigma=coder.sigma, delta=delta)
    chosen = "k, K and S were" if coder.sigma is None else "k, K and S, and sigma unless it was given, were"
    return _risk(coder, totals, found.deviation, delta, f"{chosen} not fixed before the patches were seen")


def holdout_bound(coder: Coder, rows: Rows, delta: float) -> bounds.RiskBound:
    unit_margin = bounds.holdout(rows.n_rows, width=1, delta=delta).margin
    totals = measure(coder, rows)
    return _risk(coder, totals, unit_margin * _loss_range(coder, totals)[0], delta)
