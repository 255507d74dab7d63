"""The small fits on the driver that a model of images is made of."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from distfrag._runtime.cards import has_card, require_card, wants_card
from distfrag._runtime.limits import current_limits, limited_to, on_threads

E = TypeVar("E", bound=BaseEstimator)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Run steps of a larger model, whose user can do nothing about their outliers or empty clusters."""

    def is_kept(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    log = logging.getLogger("distfrag")
    log.addFilter(is_kept)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        log.removeFilter(is_kept)


def fit_quietly(estimator: E, *data: np.ndarray) -> E:
    """Fit a sample in this process: on its processor, if it has no card and drives workers that do."""
    limits = current_limits()
    if wants_card():
        require_card()
        limits = limits if has_card() else replace(limits, device="cpu")
    with limited_to(limits), on_threads(), quietly():
        estimator.fit(*data)
    return estimator
