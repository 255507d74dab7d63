import pytest

from distfrag._data.images import tiling


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles of 16 pixels, so that small images have seams."""
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 16)
