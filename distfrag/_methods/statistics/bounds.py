"""The formulas of the generalisation bounds. `distfrag.bounds` states their common conditions."""

import math
from dataclasses import dataclass

from distfrag._methods.statistics.checks import count, log_inverse
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import real_number

_ROOT_2_PLUS_1 = math.sqrt(2) + 1


@dataclass(frozen=True)
class KMeansBound:
    """The three forms of a k-means bound, in the units of the loss.

    Attributes
    ----------
    expectation : float
        On average over samples, the global empirical minimiser's risk exceeds the best by at most this.
    deviation : float
        With probability 1 - delta, for all centres at once, risk <= empirical risk + deviation.
        Lloyd's algorithm finds only a local minimum, so this alone applies to a fitted model.
    excess : float
        With probability 1 - delta, the global empirical minimiser's risk <= best risk + excess.
    loss_range : float
        The length of the interval that holds the loss.
    vacuous : bool
        Whether the bound is no smaller than `loss_range`, and so says nothing.
    """

    expectation: float
    deviation: float
    excess: float
    loss_range: float
    vacuous: bool


@dataclass(frozen=True)
class CodebookBound:
    """The forms of a bound on a codebook's distortion, in squared pixel units.

    Attributes
    ----------
    penalty : float
        What to add to a codebook's empirical distortion when choosing among codebooks.
    deviation : float
        With probability 1 - delta, for all codebooks at once, risk <= empirical risk + deviation.
    excess : float
        With probability 1 - delta, the penalised choice has a risk of at most any codebook's risk
        plus that codebook's excess.
    loss_range : float
        The largest possible distortion.
    vacuous : bool
        Whether the bound is no smaller than `loss_range`, and so says nothing.
    """

    penalty: float
    deviation: float
    excess: float
    loss_range: float
    vacuous: bool


@dataclass(frozen=True)
class HoldoutBound:
    """With probability 1 - delta, risk <= average loss on the fresh rows + `margin`.

    It is `vacuous` if the margin is no smaller than `loss_range`, the width of the loss.
    """

    margin: float
    loss_range: float
    vacuous: bool


@dataclass(frozen=True)
class CompressionBound:
    """`bound` = `rate` + `blur`, in nats per pixel: the cost of the code, and that of its error."""

    bound: float
    rate: float
    blur: float


@dataclass(frozen=True, kw_only=True)
class RiskBound:
    """What a fitted model's `bound` and `holdout_bound` return.

    With probability 1 - `delta`, the expected loss on a fresh row is at most `upper`.

    Attributes
    ----------
    empirical : float
        The average loss over the rows, in the data's own (squared) units.
    margin : float
        What the theory adds to it.
    loss_range : float
        The largest possible loss.
    delta : float
        The probability that the bound fails.
    reason : str or None
        The condition of the theorem that was not met, if any. The bound is then only an estimate.
    upper : float
        ``empirical + margin``.
    vacuous : bool
        Whether `upper` reaches `loss_range`, which holds without any data.
    proven : bool
        Whether every condition that can be checked holds. Independence of the rows cannot be.
    """

    empirical: float
    margin: float
    loss_range: float
    delta: float
    reason: str | None = None

    @property
    def upper(self) -> float:
        return self.empirical + self.margin

    @property
    def vacuous(self) -> bool:
        return self.upper >= self.loss_range

    @property
    def proven(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        text = f"risk <= {self.upper:.6g} ({self.empirical:.6g} + {self.margin:.6g}), delta = {self.delta:g}"
        if self.vacuous:
            text += f"; vacuous, as the loss is at most {self.loss_range:.6g}"
        return text if self.proven else f"{text}; not proven: {self.reason}"


def _chaining(n: int, parts: float, entropy: float) -> float:
    return math.log2(n / parts) * math.sqrt(8 * entropy / n) + 2 * math.sqrt(entropy / n)


def _hoeffding(n: int, delta: float, width: float) -> float:
    return width * math.sqrt(log_inverse(delta) / (2 * n))


def _rows_and_centres(n: int, k: int) -> tuple[int, int]:
    n, k = count("n", n), count("k", k, least=2)
    if n < 2 * k:
        raise InputError(f"this bound needs at least 2 k = {2 * k} rows, not {n}; use more rows or a lower k")
    return n, k


def _linear(n: int, k: int, delta: float, unit: float, norm: float, width: float) -> KMeansBound:
    """Return the linear bound, with `norm` and `width` counted in `unit` so that no square overflows."""
    spread = k * width**2 + 2 * (1 + math.log(k)) * norm**2
    expectation = unit * (norm * _chaining(n, k, math.log(k)) + math.sqrt(_ROOT_2_PLUS_1 * spread / n))
    width *= unit
    margin = _hoeffding(n, delta, width)
    deviation = expectation + margin
    return KMeansBound(expectation, deviation, deviation + margin, width, deviation >= width)


def linear_kmeans(
    n: int, k: int, *, theta_norm: float, w_norm: float, width: float, delta: float = 0.05
) -> KMeansBound:
    """Bound the risk of the loss ``min_j <theta_j, W>``, from which the other k-means bounds follow.

    Parameters
    ----------
    n, k : int
        The numbers of rows and of centres, with k >= 2 and n >= 2 k.
    theta_norm : float
        A bound on the root of the sum over j of ``|theta_j|^2``.
    w_norm : float
        A sure bound on ``|W|``.
    width : float
        The length of an interval that holds the loss.
    delta : float
        The probability of failure.

    Returns
    -------
    KMeansBound
        Vacuous if its `deviation` reaches `width`.
    """
    n, k = _rows_and_centres(n, k)
    norm = real_number("theta_norm", theta_norm, positive=True) * real_number("w_norm", w_norm, positive=True)
    width = real_number("width", width, positive=True)
    return _linear(n, k, delta, width, norm / width, 1)


def robust_kmeans(n: int, k: int, *, sigma: float, delta: float = 0.05) -> KMeansBound:
    """Bound the risk of the loss ``2 sigma^2 (1 - exp(-min_j |x - c_j|^2 / (2 sigma^2)))``.

    The rows need have no moment at all.

    Parameters
    ----------
    n, k : int
        The numbers of rows and of centres, with k >= 2 and n >= 2 k.
    sigma : float
        The scale of the loss, fixed before the rows are seen.
    delta : float
        The probability of failure.

    Returns
    -------
    KMeansBound
        Vacuous if its `deviation` reaches 2 sigma^2.
    """
    n, k = _rows_and_centres(n, k)
    sigma = real_number("sigma", sigma, positive=True)
    return _linear(n, k, delta, 2 * sigma * sigma, math.sqrt(k), 1)


def quadratic_kmeans(n: int, k: int, *, B: float, delta: float = 0.05) -> KMeansBound:
    """Bound the risk of the loss ``min_j |x - c_j|^2``, for rows and centres in a ball.

    Parameters
    ----------
    n, k : int
        The numbers of rows and of centres, with k >= 2 and n >= 2 k.
    B : float
        The radius of a ball, about any fixed point, that surely holds every row.
    delta : float
        The probability of failure.

    Returns
    -------
    KMeansBound
        Its `expectation` is the closed form ``16 B^2 log(n / k) sqrt(k log(k) / n)``, and it is
        vacuous if that reaches 4 B^2. The other two forms come from `linear_kmeans`.
    """
    n, k = _rows_and_centres(n, k)
    B = real_number("B", B, positive=True)
    linear = _linear(n, k, delta, B * B, 3 * math.sqrt(k), 4)
    expectation = 16 * B * B * math.log(n / k) * math.sqrt(k * math.log(k) / n)
    width = linear.loss_range
    return KMeansBound(expectation, linear.deviation, linear.excess, width, expectation >= width)


def _codebook_terms(
    n: int, k: int, K: int, S: float, log_T: float | None, delta: float
) -> tuple[float, float, float, float]:
    """Return the chaining term, the union term over supports, log_T and S K / n."""
    n, k, K, S = count("n", n), count("k", k, least=2), count("K", K), real_number("S", S)
    for name, value in (("K", K), ("S", S)):
        if not 1 <= value <= k:
            raise InputError(f"{name} must lie between 1 and k = {k}, not {value:g}")
    if n < 2 * S * K:
        raise InputError(
            f"this bound needs at least 2 S K = {math.ceil(2 * S * K)} rows, not {n}; "
            "use more rows, a smaller codebook or a held-out bound"
        )
    log_T = K * (1 + math.log(k / K)) if log_T is None else real_number("log_T", log_T)
    if log_T < math.log(2):
        raise InputError(f"this bound needs at least 2 tilings, so log_T must reach log 2, not {log_T:g}")
    union = math.sqrt((k * (k - 1) * math.log(2) + 2 * log_inverse(delta)) / n)
    return math.sqrt(S * K) * _chaining(n, S * K, log_T), union, log_T, S * K / n


def fragmentation(
    n: int, k: int, *, K: int, S: float, a: float, log_T: float | None = None, delta: float = 0.05
) -> CodebookBound:
    """Bound the mean squared error per pixel of the best tiling by a codebook's fragments.

    Parameters
    ----------
    n, k : int
        The numbers of patches and of fragments, with k >= 2 and n >= 2 S K.
    K : int
        The most fragments in a tiling, from 1 to k.
    S : float
        A bound, from 1 to k, on the fragments' total area counted in whole patches.
    a : float
        Half the length of an interval that surely holds pixels and contents: 127.5 for 8 bits.
    log_T : float, optional
        A bound on the log of the number of tilings. By default ``K log(e k / K)``.
    delta : float
        The probability of failure.

    Returns
    -------
    CodebookBound
        Vacuous if its `deviation` reaches 4 a^2.
    """
    chaining, union, log_T, share = _codebook_terms(n, k, K, S, log_T, delta)
    a = real_number("a", a, positive=True)
    width = 4 * a * a
    penalty = a * a * (math.sqrt(10) * chaining + math.sqrt(4 * _ROOT_2_PLUS_1 * (9 + 5 * log_T) * share))
    deviation = penalty + width * union / 2
    return CodebookBound(penalty, deviation, penalty + width * union, width, deviation >= width)


def weak_distortion(
    n: int, k: int, *, K: int, S: float, sigma: float, log_T: float | None = None, delta: float = 0.05
) -> CodebookBound:
    """Bound the mean over pixels of ``2 sigma^2 (1 - exp(-error^2 / (2 sigma^2)))``.

    The pixels need not be bounded.

    Parameters
    ----------
    n, k, K, S, log_T, delta
        As for `fragmentation`.
    sigma : float
        The scale of the loss in pixel units, fixed before the patches are seen.

    Returns
    -------
    CodebookBound
        Vacuous if its `excess` reaches 2 sigma^2.
    """
    chaining, union, log_T, share = _codebook_terms(n, k, K, S, log_T, delta)
    sigma = real_number("sigma", sigma, positive=True)
    width = 2 * sigma * sigma
    penalty = width * (chaining + math.sqrt(_ROOT_2_PLUS_1 * (3 + 2 * log_T) * share))
    excess = penalty + width * union
    return CodebookBound(penalty, penalty + width * union / 2, excess, width, excess >= width)


def holdout(n: int, *, width: float, delta: float = 0.05) -> HoldoutBound:
    """Bound the risk of a model by its loss on rows that played no part in making it (Hoeffding).

    Parameters
    ----------
    n : int
        The number of fresh rows.
    width : float
        The length of an interval that holds the loss: 2 sigma^2 for the robust and weak losses,
        4 a^2 for distortion, 4 B^2 for squared distance.
    delta : float
        The probability of failure.

    Returns
    -------
    HoldoutBound
    """
    width = real_number("width", width, positive=True)
    margin = _hoeffding(count("n", n), delta, width)
    return HoldoutBound(margin, width, margin >= width)


def compression(*, bits: float, n: int, d: int, alpha: float, sigma: float) -> CompressionBound:
    """Bound how well a short lossy code of a sample estimates the law of its rows.

    Blur rows and decodings with Gaussian noise of deviation `sigma`. The coding law, which must be
    exchangeable, then predicts a blurred row with an expected Kullback divergence per pixel of at
    most the bound. A divergence has no largest value, so this bound is never flagged as vacuous.

    Parameters
    ----------
    bits : float
        The expected length of the whole sample's code. An observed length only estimates it.
    n, d : int
        The numbers of rows and of pixels in a row.
    alpha : float
        A sure bound on the mean squared error per pixel.
    sigma : float
        The deviation of the blur, in pixel units.

    Returns
    -------
    CompressionBound
    """
    rate = real_number("bits", bits) * math.log(2) / (count("n", n) * count("d", d))
    sigma = real_number("sigma", sigma, positive=True)
    blur = real_number("alpha", alpha) / sigma / sigma / 2
    return CompressionBound(rate + blur, rate, blur)
