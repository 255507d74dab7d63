"""The settings of a fragmentation, checked once for the estimator and the command."""

import math
from dataclasses import dataclass

from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import is_word, one_of, real_number, seed_from, whole_number

ASSIGNMENTS = ("pack", "tiling")  # The ways to code a patch with a given codebook.
MODES = (*ASSIGNMENTS, "published")


@dataclass(frozen=True)
class Settings:
    """All that decides the result, beside the data. Of `distortion` and `alpha`, one is None."""

    distortion: float | None
    alpha: float | None
    max_merges: int | None
    pairing: str
    sample: int | str | None
    mode: str
    refine: int
    loss: str
    sigma: float | str
    support_weight: float | None
    seed: int

    @property
    def assignment(self) -> str:
        return "tiling" if self.mode == "tiling" else "pack"

    def sigma_for(self, alpha: float) -> float | None:
        """Return the scale of the weak loss, or None for the squared loss."""
        if self.loss == "squared":
            return None
        if not isinstance(self.sigma, str):
            return self.sigma
        if alpha == 0 and self.mode == "tiling":
            raise InputError("alpha is 0, so the weak loss has no automatic scale; give sigma")
        return 2 * math.sqrt(alpha) or None  # Packing at alpha = 0 leaves no error for any loss to weigh.


def check_settings(
    *,
    distortion: object,
    alpha: object,
    max_merges: object,
    pairing: object,
    sample: int | str | None,
    mode: object,
    refine: object,
    loss: object,
    sigma: float | str,
    support_weight: object,
    seed: object,
) -> Settings:
    if distortion is not None or alpha is None:
        distortion = real_number("distortion", distortion)
    if not (sample is None or is_word(sample, "auto")):
        sample = whole_number("`sample`, unless it is 'auto',", sample)
    if not is_word(sigma, "auto"):
        sigma = real_number("`sigma`, unless it is 'auto',", sigma, positive=True)
        if not 1e-150 < sigma < 1e150:
            raise InputError(f"sigma = {sigma:g} cannot be squared in float64; rescale the data")
    if support_weight is not None:
        support_weight = real_number("support_weight", support_weight, positive=True)
    return Settings(
        distortion=distortion if alpha is None else None,
        alpha=None if alpha is None else real_number("alpha", alpha),
        max_merges=None if max_merges is None else whole_number("max_merges", max_merges, least=0),
        pairing=one_of("pairing", pairing, ("pivot", "best")),
        sample=sample,
        mode=one_of("mode", mode, MODES),
        refine=whole_number("refine", refine, least=0),
        loss=one_of("loss", loss, ("squared", "weak")),
        sigma=sigma,
        support_weight=support_weight,
        seed=seed_from(seed),
    )
