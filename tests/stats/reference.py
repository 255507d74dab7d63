"""Expected values, computed apart from the library."""

import json
from pathlib import Path

import numpy as np

_VALUES = json.loads((Path(__file__).parent / "reference_values.json").read_text())


def cases(name):
    return [(case["input"], case["output"]) for case in _VALUES[name]]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
