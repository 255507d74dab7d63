"""The card's code runs on a card or, with TRITON_INTERPRET=1, on Triton's interpreter with CPU tensors."""

import ctypes
import importlib.util
import os

import numpy as np
import pytest

from distfrag import resources
from distfrag._runtime.cards import has_card

HAS_EXTRA = all(map(importlib.util.find_spec, ["torch", "triton"]))


def adapt_the_interpreter(monkeypatch):
    """Its fused multiply-add rounds twice. Give it the C library's, which rounds once as a card does."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    fused = np.vectorize(ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL("libm.so.6"))))
    monkeypatch.setattr(
        InterpreterBuilder,
        "create_fma",
        lambda _, a, b, c: TensorHandle(fused(a.data, b.data, c.data), c.dtype.scalar),
    )
    # It spends its time on each operation, and not on each value.
    monkeypatch.setattr("distfrag._neighbours.card.kernels._PAIRS", 128)
    monkeypatch.setattr("distfrag._neighbours.card.kernels._ROUNDED_ROWS", 256)


@pytest.fixture
def on_card(monkeypatch):
    if not HAS_EXTRA:
        pytest.skip("install the extra 'gpu'")
    if not has_card():
        pytest.skip("there is no card; set TRITON_INTERPRET=1")
    monkeypatch.setattr("distfrag._neighbours.devices._LONGER", 2)
    if os.environ.get("TRITON_INTERPRET") == "1":
        adapt_the_interpreter(monkeypatch)
    return lambda **options: resources(device="cuda", **options)
