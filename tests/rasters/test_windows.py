import numpy as np
import pytest
import tifffile

from distfrag import InputError, jobs
from distfrag._data.rows.opening import open_rows
from distfrag._runtime.stores.store import open_store
from distfrag._views.results import open_results
from tests.images.making import arrays_of, assert_same, noise

pytestmark = pytest.mark.usefixtures("small_tiles")


def write_scenes(folder, holes, channels=()):
    folder.mkdir()
    for number, shape in enumerate([(9, 9), (9, 9), (3, 30), (45, 38), (12, 8), (20, 60)]):
        image = noise(*shape, *channels, dtype=np.uint16, seed=number) | 1
        if holes:
            image[5:30, 7:] = 0
        tifffile.imwrite(folder / f"{number}.tif", image, extratags=[(42113, "s", 0, "0")] * holes)
    return folder


@pytest.mark.parametrize(("size", "stride"), [(4, 1), ((5, 3), (2, 7)), (18, 3), (1, None)])
@pytest.mark.parametrize(("holes", "channels"), [(False, ()), (True, (3,))])
def test_windows_are_the_stored_patches(tmp_path, monkeypatch, size, stride, holes, channels):
    monkeypatch.setattr("distfrag._runtime.stores.arrays.BLOCK_BYTES", 6000)
    folder = write_scenes(tmp_path / "in", holes and size != 18, channels)
    jobs.ingest(folder, tmp_path / "i.zarr", images=True, channels="keep")
    cut = jobs.ingest(folder, tmp_path / "p.zarr", size=size, stride=stride, nodata="drop", channels="keep")
    monkeypatch.setattr("distfrag._data.rows.windows._LOWEST_STRIP", 4)
    monkeypatch.setattr("distfrag._data.rows.windows._CACHE_SHARE", 0 if size == 4 else 0.25)
    stored, windows = open_store(tmp_path / "p.zarr"), open_rows(tmp_path / "i.zarr", size, stride)
    assert (windows.origins.reading, windows.n_rows) == (stored.settings, cut["n_patches"])
    assert windows.block_rows == stored["patches"].chunk_rows
    assert_same(
        windows.take(range(windows.n_rows)).reshape(-1, *windows.patch_shape), stored["patches"].read()
    )
    origins = {**windows.origins.tables, **windows.origins.columns}
    assert origins.keys() == stored.arrays.keys() - {"patches"}
    for name, array in origins.items():
        assert array.chunk_rows == stored[name].chunk_rows
        assert_same(array.read(), stored[name].read())


def test_commands_give_the_results_of_the_stored_patches(tmp_path):
    folder, grid = write_scenes(tmp_path / "in", holes=True), {"size": 4, "stride": 3}
    cut, whole = tmp_path / "cut", tmp_path / "whole"
    n_patches = jobs.ingest(folder, cut / "patches.zarr", nodata="drop", **grid)["n_patches"]
    jobs.ingest(folder, whole / "images.zarr", images=True)
    for run, data, options in ((cut, cut / "patches.zarr", {}), (whole, whole / "images.zarr", grid)):
        jobs.kmeans(data, run / "kmeans.zarr", 3, **options)
        jobs.fragment(data, run / "fragments.zarr", **options)
        jobs.apply(run / "kmeans.zarr", data, run / "labelled.zarr")
        jobs.apply(run / "fragments.zarr", data, run / "coded.zarr")
        jobs.decode(run / "fragments.zarr", run / "decoded.zarr")
        jobs.export("labels", run, run / "labels.csv")
        jobs.export("maps", run, run / "maps")
        assert jobs.report(run, sample=20)["n_patches"] == n_patches
        assert open_results(run).rows.n_rows == n_patches
    for name in ("kmeans", "fragments", "labelled", "coded", "decoded"):
        np.testing.assert_equal(arrays_of(whole / f"{name}.zarr"), arrays_of(cut / f"{name}.zarr"))
    assert (whole / "labels.csv").read_text() == (cut / "labels.csv").read_text()
    assert (whole / "maps/3.tif").read_bytes() == (cut / "maps/3.tif").read_bytes()


@pytest.mark.parametrize(
    ("size", "stride", "message"),
    [
        (None, None, "mixed sizes: .*0.tif is 9x9"),
        (None, 2, "`stride` needs `size`"),
        (50, None, r"larger than every image \(.*3.tif is 45x38"),
        (19, None, "every patch touches a nodata pixel"),
    ],
)
def test_windows_that_cannot_be_cut_are_refused(tmp_path, size, stride, message):
    jobs.ingest(write_scenes(tmp_path / "in", holes=True), tmp_path / "i.zarr", images=True)
    with pytest.raises(InputError, match=message):
        open_rows(tmp_path / "i.zarr", size, stride)


def test_patches_are_not_cut_again(tmp_path):
    jobs.ingest(write_scenes(tmp_path / "in", holes=False), tmp_path / "p.zarr", size=4)
    with pytest.raises(InputError, match="already cut"):
        jobs.fragment(tmp_path / "p.zarr", tmp_path / "f.zarr", size=4)


def test_a_model_is_applied_at_another_stride(tmp_path):
    images, model = tmp_path / "i.zarr", tmp_path / "k.zarr"
    jobs.ingest(write_scenes(tmp_path / "in", holes=True), images, images=True)
    jobs.kmeans(images, model, 3, size=4)
    jobs.apply(model, images, tmp_path / "dense.zarr", stride=1)
    sparse, dense = arrays_of(model), arrays_of(tmp_path / "dense.zarr")
    shared = (dense["top"] % 4 == 0) & (dense["left"] % 4 == 0)
    assert not shared.all()
    assert_same(dense["labels"][shared], sparse["labels"])
