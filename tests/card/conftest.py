"""The card's code runs on a card or, with TRITON_INTERPRET=1, on Triton's interpreter with CPU tensors."""

import importlib.util

import pytest

from distfrag import resources
from distfrag._runtime.cards import has_card

HAS_EXTRA = all(map(importlib.util.find_spec, ["torch", "triton"]))


@pytest.fixture
def on_card():
    if not HAS_EXTRA:
        pytest.skip("install the extra 'gpu'")
    if not has_card():
        pytest.skip("there is no card; set TRITON_INTERPRET=1")
    return lambda **options: resources(device="cuda", **options)
