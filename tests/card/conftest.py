"""The card's code runs on a card if there is one, and otherwise on Triton's interpreter with CPU tensors."""

import importlib.util
import os

import pytest

from distfrag import resources

HAS_EXTRA = all(map(importlib.util.find_spec, ["torch", "triton"]))


@pytest.fixture
def on_card(monkeypatch):
    if not HAS_EXTRA:
        pytest.skip("install the extra 'gpu'")
    import torch

    if not torch.cuda.is_available() or "TRITON_INTERPRET" in os.environ:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    return lambda **options: resources(device="cuda", **options)
