"""Checks of the arguments that bounds and confidence radii share."""

import math
from numbers import Real

from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import whole_number


def count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number, which may be written as 1e9."""
    return whole_number(name, int(value) if isinstance(value, float) and value.is_integer() else value, least)


def log_inverse(delta: object) -> float:
    """Return log(1 / delta) for a probability of failure."""
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise InputError(
            f"delta, the probability of failure, must lie strictly between 0 and 1, not {delta!r}"
        )
    return -math.log(delta)
