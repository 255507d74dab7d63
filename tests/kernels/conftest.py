import pytest

from distfrag._neighbours import sweeping
from distfrag._neighbours.kernels import amx as nearest_amx
from tests.kernels import plain_amx


@pytest.fixture(params=["vectors", "matrix unit", "matrix unit, small shelves"])
def multiplier(request, monkeypatch):
    """Compare codes in each way: with the processor's matrix unit or, if it has none, with a plain one."""
    if request.param == "vectors":
        monkeypatch.setattr(nearest_amx, "is_usable", lambda: False)
    elif not nearest_amx.is_usable():
        plain_amx.stand_in(monkeypatch)
    if request.param.endswith("small shelves"):
        monkeypatch.setattr(sweeping, "_SHELF_BYTES", 0)
    yield
    assert not plain_amx.faults
