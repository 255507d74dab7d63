"""Generalisation bounds for k-means and fragmentation (Appert 2020, Catoni 2021).

The *risk* of a model is its expected loss on a fresh row. Every bound takes the rows to be
independent and identically distributed, and its settings (`k`, `sigma`, `S`, `K`, ...) to be fixed
before the rows are seen. Overlapping patches of one image are not independent. Logarithms are
natural. Outside its conditions a function raises `InputError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distfrag._methods.statistics.bounds import (
    CodebookBound,
    CompressionBound,
    HoldoutBound,
    KMeansBound,
    RiskBound,
    compression,
    fragmentation,
    holdout,
    linear_kmeans,
    quadratic_kmeans,
    robust_kmeans,
    weak_distortion,
)

if TYPE_CHECKING:
    from distfrag._methods.selection.choice import Choice, choose_codebook, choose_k

__all__ = [
    "Choice",
    "CodebookBound",
    "CompressionBound",
    "HoldoutBound",
    "KMeansBound",
    "RiskBound",
    "choose_codebook",
    "choose_k",
    "compression",
    "fragmentation",
    "holdout",
    "linear_kmeans",
    "quadratic_kmeans",
    "robust_kmeans",
    "weak_distortion",
]


def __getattr__(name: str) -> Any:
    # The choices among models load scikit-learn and numba, so they are imported on first use.
    if name in __all__:
        return getattr(import_module("distfrag._methods.selection.choice"), name)
    raise AttributeError(f"module 'distfrag.bounds' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
