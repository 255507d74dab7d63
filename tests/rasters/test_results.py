import numpy as np
import pytest

from distfrag._data.images.images import as_images
from distfrag._data.images.maps import PerImage
from distfrag._data.images.results import write_results
from distfrag._data.images.store import StoredMaps
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.stores.store_destination import StoreDestination

pytestmark = pytest.mark.usefixtures("small_tiles")


def write(path, images, work):
    with StoreDestination(path, "kmeans", settings={}, inputs={}).claim() as output:
        rows = {"total": PerImage((), np.int64, np.add, np.negative)}
        write_results(output, images.tiles(3), work, maps={"twice": "int16"}, rows=rows, title="writing")
        output.finish({})


def test_maps_and_rows_are_stored_and_resumed(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(5, 7), (5, 7), (40, 17), (9, 3), (3, 50), (8, 8)]
    plain = [np.ma.masked_less(rng.integers(0, 100, shape), 5) for shape in shapes]
    images, seen = as_images(plain), []

    def work(tile):
        seen.append(tile.core)
        if tile.core.first_image == 5 and seen.count(tile.core) == 1:
            raise RuntimeError("interrupted")
        core = tile.crop(tile.pixels)[..., 0]
        return {"twice": 2 * core, "total": core.sum(axis=(1, 2))}

    with pytest.raises(RuntimeError, match="interrupted"):
        write(tmp_path / "out", images, work)
    write(tmp_path / "out", images, work)
    assert len(seen) == len(set(seen)) + 1

    store = open_store(tmp_path / "out")
    assert store["total"].read().tolist() == [-image.sum() for image in plain]
    maps = StoredMaps(store, "twice")
    for number, image in enumerate(plain):
        tile = maps.read(number)
        assert np.array_equal(tile.pixels[0, ..., 0], 2 * image.filled(0))
        assert np.array_equal(tile.valid[0], ~image.mask) if image.mask.any() else tile.valid is None
