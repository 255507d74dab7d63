"""The small fits on the driver that a model of images is made of."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from distfrag._runtime.limits import on_threads

E = TypeVar("E", bound=BaseEstimator)


@contextlib.contextmanager
def _without_info_lines() -> Iterator[None]:
    def is_kept(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    log = logging.getLogger("distfrag")
    log.addFilter(is_kept)
    try:
        yield
    finally:
        log.removeFilter(is_kept)


def fit_quietly(estimator: E, *data: np.ndarray) -> E:
    """Fit a step of a larger model, whose user can do nothing about its outliers or empty clusters."""
    with on_threads(), _without_info_lines(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        estimator.fit(*data)
    return estimator
