"""Choosing among fitted models, with bounds that hold for all of them at once."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import as_rows
from distfrag._methods.fragments.codebook import Codebook
from distfrag._methods.fragments.coder import Coder, Totals, fitted_to, measure
from distfrag._methods.fragments.estimator import Fragmenter, model_of
from distfrag._methods.kmeans.estimators import KMeans
from distfrag._methods.kmeans.robust_estimator import RobustKMeans
from distfrag._methods.selection.paired import PairedLosses, paired_losses
from distfrag._methods.statistics import bounds
from distfrag._methods.statistics.checks import log_inverse
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import real_number

_log = logging.getLogger("distfrag")


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The outcome of `choose_k` or `choose_codebook`.

    Attributes
    ----------
    model
        The chosen model.
    index : int
        Its place among the candidates.
    risks : tuple of RiskBound
        One for each candidate. With probability 1 - delta all hold together, so the chosen one does.
    sigma : float or None
        The common scale of the loss, or None for the squared loss.
    doubt : str or None
        Says so if the margin of `choose_k` hid a candidate whose loss is clearly lower.
    """

    model: Any
    index: int
    risks: tuple[bounds.RiskBound, ...]
    sigma: float | None
    doubt: str | None = None


def _candidates(models: Iterable[Any], *kinds: type) -> list[Any]:
    found = list(models) if isinstance(models, Iterable) else []
    if not found or not all(isinstance(model, kinds) for model in found):
        raise InputError(f"models must be a list of fitted {' or '.join(kind.__name__ for kind in kinds)}")
    for model in found:
        check_is_fitted(model)
    return found


def _scale(name: str, value: object) -> float:
    scale = real_number(name, value, positive=True)
    if not 1e-150 < scale < 1e150:
        raise InputError(f"the square of {name}={scale} is beyond float64; give one on the scale of the data")
    return scale


def _why_undecided(
    models: list[Any], losses: PairedLosses, index: int, margin: float, delta: float
) -> str | None:
    means, lowest = losses.means, int(losses.means.argmin())
    if means[index] - means[lowest] <= losses.margins(delta)[index, lowest]:
        return None
    chosen, better = (len(models[each].cluster_centers_) for each in (index, lowest))
    return (
        f"the bound cannot tell k={chosen} from k={better}, whose held-out loss is clearly "
        f"{1 - means[lowest] / means[index]:.1%} lower, since its margin is {margin / means[index]:.1%} "
        "of the loss; pass `tolerance`, or compare them with distfrag.sweep_k"
    )


def choose_k(
    models: Iterable[KMeans | RobustKMeans],
    X: Any,
    *,
    sigma: float | None = None,
    tolerance: float | None = None,
    delta: float = 0.05,
) -> Choice:
    """Choose the number of clusters by the robust criterion on held-out rows, in one pass.

    More centres nearly always quantise a little better, so this takes the fewest that come within
    `tolerance` of the best.

    Parameters
    ----------
    models : list of fitted KMeans or RobustKMeans
    X : array or path
        Rows that played no part in any fit, nor in setting `sigma`.
    sigma : float, optional
        The one scale at which all models are scored. By default the least of their own.
    tolerance : float, optional
        A difference in the criterion, in squared units, that is not worth more centres. By default
        it is the bounds' margin, which shrinks as X grows. 0 takes the lowest criterion.
    delta : float
        The probability that any of the bounds fails.

    Returns
    -------
    Choice
    """
    found = _candidates(models, KMeans, RobustKMeans)
    log_inverse(delta)
    own_sigmas = [model.sigma_ for model in found if isinstance(model, RobustKMeans)]
    if sigma is None and not own_sigmas:
        raise InputError(
            "KMeans has no scale of its own; pass sigma, a distance beyond which rows are outliers"
        )
    sigma = _scale("sigma", min(own_sigmas) if sigma is None else sigma)
    rows, width = as_rows(X), 2 * sigma**2
    margin = bounds.holdout(rows.n_rows, width=width, delta=delta / len(found)).margin
    by_margin = tolerance is None
    tolerance = margin if tolerance is None else real_number("tolerance", tolerance)

    losses = paired_losses(found, rows, width)
    criteria = losses.means
    good = np.flatnonzero(criteria <= criteria.min() + tolerance).tolist()
    index = min(good, key=lambda each: (len(found[each].cluster_centers_), criteria[each]))
    risks = tuple(
        bounds.RiskBound(empirical=criterion, margin=margin, loss_range=width, delta=delta)
        for criterion in criteria.tolist()
    )
    doubt = _why_undecided(found, losses, index, margin, delta) if by_margin else None
    if doubt:
        _log.warning(doubt)
    return Choice(model=found[index], index=index, risks=risks, sigma=sigma, doubt=doubt)


def _unit_deviation(codebook: Codebook, n: int, weak: bool, delta: float) -> float:
    """Return the deviation for a loss in [0, 1], paying for k, K and S having come from the data.

    Each k >= 2 gets the share 1 / (k (k - 1)) of delta, which its k^2 whole pairs (K, S) split evenly.
    """
    k, most = len(codebook), int(np.diff(codebook.tiling_offsets).max())
    if k < 2:
        raise InputError("a bound needs at least 2 fragments; leave this codebook out")
    area, share = math.ceil(len(codebook.pixels) / codebook.n_pixels), delta / (k**3 * (k - 1))
    if weak:
        return bounds.weak_distortion(n, k, K=most, S=area, sigma=math.sqrt(0.5), delta=share).deviation
    return bounds.fragmentation(n, k, K=most, S=area, a=0.5, delta=share).deviation


def _squared_range(books: list[Codebook], totals: Totals, a: float | None) -> tuple[float, str | None]:
    """Return the largest squared error, and why it is not sure, if it is not."""
    highest = max(totals.highest, *(float(book.contents.max()) for book in books))
    lowest = min(totals.lowest, *(float(book.contents.min()) for book in books))
    if a is not None:
        if highest - lowest > 2 * a:
            raise InputError(
                f"the values run from {lowest:g} to {highest:g}, more than 2 a = {2 * a:g}; raise a"
            )
        return 4 * a * a, None
    dtype = np.result_type(*(book.contents.dtype for book in books))
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).max - np.iinfo(dtype).min) ** 2, None
    return (highest - lowest) ** 2, "the range of the values was taken from the data"


def choose_codebook(
    models: Iterable[Fragmenter],
    X: Any,
    *,
    sigma: float | None = None,
    a: float | None = None,
    delta: float = 0.05,
) -> Choice:
    """Choose the codebook whose tiling distortion plus penalty is least.

    The penalty is the `deviation` of `fragmentation` or `weak_distortion`, so the choice has the lowest
    bound. It is heavy: it favours small codebooks unless there are millions of patches.

    Parameters
    ----------
    models : list of fitted Fragmenter
    X : array or path
        The patches. They may be those that the codebooks were learned on.
    sigma : float, optional
        Use the weak distortion at this scale, fixed before the patches were seen.
    a : float, optional
        For the squared loss, half the length of an interval known to hold every value. For integers
        it follows from their type. For floats the bounds are not proven without it.
    delta : float
        The probability that any of the bounds fails.

    Returns
    -------
    Choice
    """
    found, rows = _candidates(models, Fragmenter), as_rows(X)
    log_inverse(delta)
    if sigma is not None and a is not None:
        raise InputError("sigma is for the weak loss and a for the squared one; give only one of them")
    sigma, a = None if sigma is None else _scale("sigma", sigma), None if a is None else _scale("a", a)
    books, deviations = [fitted_to(model_of(model).codebook, rows) for model in found], []
    for number, book in enumerate(books):
        try:
            deviations.append(_unit_deviation(book, rows.n_rows, sigma is not None, delta))
        except InputError as error:
            raise InputError(f"models[{number}]: {error}") from None

    totals = [measure(Coder(book, "tiling", sigma), rows) for book in books]
    width, reason = _squared_range(books, totals[0], a) if sigma is None else (2 * sigma**2, None)
    risks = tuple(
        bounds.RiskBound(
            empirical=total.loss / (rows.n_rows * rows.n_values),
            margin=deviation * width,
            loss_range=width,
            delta=delta,
            reason=reason,
        )
        for total, deviation in zip(totals, deviations, strict=True)
    )
    index = int(np.argmin([risk.upper for risk in risks]))
    return Choice(model=found[index], index=index, risks=risks, sigma=sigma)
