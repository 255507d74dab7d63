"""Data that is not shipped with the project. A test that needs it skips and says how to get it."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

FASHION = Path(os.environ.get("DISTFRAG_FASHION", "/usr/share/datasets/fashion-mnist"))


def shared(relative):
    """Return a path under the folder of reference data that DISTFRAG_SHARED names."""
    root = os.environ.get("DISTFRAG_SHARED")
    if not root or not (Path(root) / relative).exists():
        pytest.skip(f"set DISTFRAG_SHARED to a folder that holds {relative}")
    return Path(root) / relative


def fashion(part="train"):
    path = FASHION / f"{part}-images-idx3-ubyte.gz"
    if not path.exists():
        pytest.skip("install Debian's dataset-fashion-mnist, or set DISTFRAG_FASHION")
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
