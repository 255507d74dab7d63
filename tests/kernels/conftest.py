import pytest

from distfrag._neighbours.kernels import amx
from distfrag._neighbours.routes import matrix_unit
from tests.kernels import plain_amx


@pytest.fixture(params=["vectors", "matrix unit", "matrix unit, small sections"])
def multiplier(request, monkeypatch):
    """Multiply bytes in each way: with the processor's matrix unit or, if it has none, with a plain one."""
    if request.param == "vectors":
        monkeypatch.setattr(amx, "is_usable", lambda: False)
    elif not amx.is_usable():
        plain_amx.stand_in(monkeypatch)
    if request.param.endswith("small sections"):
        monkeypatch.setattr(matrix_unit, "_SECTION_BYTES", 0)
    yield
    assert not plain_amx.faults
