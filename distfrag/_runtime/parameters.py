"""Checks of the settings that users give, with one wording for all."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np

from distfrag._runtime.errors import InputError

RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None


def _named(name: str) -> str:
    """Mark the name of an option, so that the command line shows its flag. A phrase stays as it is."""
    return f"`{name}`" if name.isidentifier() else name


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{_named(name)} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def whole_numbers(name: str, value: Iterable[object] | int | str) -> list[int]:
    """Return the different numbers of a list such as 16,64,256, in rising order."""
    if isinstance(value, str):
        return whole_numbers(
            name, [int(word) if word.strip().isdecimal() else word for word in value.split(",")]
        )
    return sorted({whole_number(name, each) for each in (value if isinstance(value, Iterable) else [value])})


def real_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return a finite number that is not negative, and not zero either if `positive`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(number) or number < 0 or (positive and number == 0):
        bound = "above 0" if positive else "of at least 0"
        raise InputError(f"{_named(name)} must be a finite number {bound}, not {value!r}")
    return number


def is_word(value: object, word: str | None) -> bool:
    """Say whether a setting is this word, or None. `==` would fail on an array given by mistake."""
    return isinstance(value, str | None) and value == word


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{_named(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def seed_from(random_state: object) -> int:
    """Return a seed to record, from a number, a NumPy generator, or None for NumPy's global one."""
    if random_state is None:
        return int(np.random.randint(2**31))  # noqa: NPY002  (As scikit-learn does.)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return whole_number("random_state", random_state, least=0)
