"""Motifs, segments, odd images, copies and exact k-means, for image collections larger than memory.

The names in ``__all__`` are the public interface. Every module whose name starts with an
underscore is private and may change in any release.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from distfrag._runtime.errors import NEEDS_WSL, InputError, StoreError
from distfrag._version import __version__ as __version__

if TYPE_CHECKING:
    from distfrag import bounds, jobs, plot
    from distfrag._answers.motifs.estimator import MotifFinder
    from distfrag._answers.novelty.estimator import NoveltyDetector
    from distfrag._answers.search.estimator import NearestNeighbors
    from distfrag._answers.segments.estimator import Segmenter
    from distfrag._encoders.features.estimator import Encoder
    from distfrag._encoders.words.estimator import VisualWords
    from distfrag._loading import load, open_labels, open_patches
    from distfrag._methods.fragments.estimator import Fragmenter
    from distfrag._methods.kmeans.estimators import KMeans
    from distfrag._methods.kmeans.information import InformationKMeans
    from distfrag._methods.kmeans.robust_estimator import RobustKMeans
    from distfrag._methods.selection.sweep import sweep_k
    from distfrag._methods.statistics.mean import robust_mean
    from distfrag._methods.syntax.estimator import SyntaxAnalyzer
    from distfrag._runtime.clusters.resources import resources
    from distfrag.jobs import ingest

__all__ = [
    "Encoder",
    "Fragmenter",
    "InformationKMeans",
    "InputError",
    "KMeans",
    "MotifFinder",
    "NearestNeighbors",
    "NoveltyDetector",
    "RobustKMeans",
    "Segmenter",
    "StoreError",
    "SyntaxAnalyzer",
    "VisualWords",
    "bounds",
    "ingest",
    "jobs",
    "load",
    "open_labels",
    "open_patches",
    "plot",
    "resources",
    "robust_mean",
    "sweep_k",
]

# Imported on first use, so that `distfrag --help` loads neither numba nor Dask.
_HOMES = {
    "Encoder": "_encoders.features.estimator",
    "Fragmenter": "_methods.fragments.estimator",
    "InformationKMeans": "_methods.kmeans.information",
    "KMeans": "_methods.kmeans.estimators",
    "NearestNeighbors": "_answers.search.estimator",
    "NoveltyDetector": "_answers.novelty.estimator",
    "MotifFinder": "_answers.motifs.estimator",
    "RobustKMeans": "_methods.kmeans.robust_estimator",
    "Segmenter": "_answers.segments.estimator",
    "SyntaxAnalyzer": "_methods.syntax.estimator",
    "VisualWords": "_encoders.words.estimator",
    "ingest": "jobs",
    "load": "_loading",
    "open_labels": "_loading",
    "open_patches": "_loading",
    "resources": "_runtime.clusters.resources",
    "robust_mean": "_methods.statistics.mean",
    "sweep_k": "_methods.selection.sweep",
}


def __getattr__(name: str) -> Any:
    if name in __all__ and sys.platform == "win32":
        raise ImportError(NEEDS_WSL)
    if name in _HOMES:
        return getattr(import_module(f"distfrag.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"distfrag.{name}")
    raise AttributeError(f"module 'distfrag' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
