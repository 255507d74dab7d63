"""From a store back to images."""

import shutil

import fsspec
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from distfrag import InputError, ingest
from distfrag._data.exports.patches import ImageFilesJob
from distfrag._data.rows.arrays import as_rows
from distfrag._runtime.job import run_job
from distfrag._runtime.stores import arrays
from distfrag._runtime.stores.store import open_store
from tests.images.making import assert_same, noise, plain_png, save
from tests.images.rereading import read_source


def write_images(store, output, format="png", assemble=False, overwrite=False):
    options = {"format": format, "assemble": assemble, "overwrite": overwrite}
    return run_job(ImageFilesJob(store, as_rows(store), output, **options))


@pytest.fixture
def cut(tmp_path):
    def cut(**options):
        ingest(tmp_path / "in", tmp_path / "p.zarr", channels="keep", overwrite=True, **options)
        return open_store(tmp_path / "p.zarr")

    (tmp_path / "in").mkdir()
    return cut


def written(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".distfrag")


@pytest.mark.parametrize("stride", [(4, 6), (2, 3), (1, 6)])
@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_a_grid_goes_back_together(tmp_path, monkeypatch, cut, stride, channels):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 5)
    images = {
        name: noise(*shape, *channels, dtype=np.uint16)
        for name, shape in [("a", (12, 18)), ("b", (4, 6)), ("c", (8, 6))]
    }
    for name, image in images.items():
        (tmp_path / "in" / f"{name}.png").write_bytes(imagecodecs.png_encode(image))
    store = cut(size=(4, 6), stride=stride)
    for format in ("png", "tiff"):
        summary = write_images(store, tmp_path / format, format=format, assemble=True)
        assert (summary["n_files"], summary["cropped"]) == (3, 0)
    for name, image in images.items():
        assert_same(plain_png((tmp_path / f"png/{name}.png").read_bytes()).squeeze(), image)
        assert_same(tifffile.imread(tmp_path / f"tiff/{name}.tif"), image)


def test_large_pages_become_tiled_tiffs_of_what_the_grid_covers(tmp_path, cut):
    stack = noise(2, 610, 1120, dtype=np.int16)
    np.save(tmp_path / "in/a.npy", stack)
    store = cut(size=100)
    with pytest.raises(InputError, match=r"int16.*`format='tiff'`"):
        write_images(store, tmp_path / "out")
    assert write_images(store, tmp_path / "out", format="tiff", assemble=True)["cropped"] == 2
    assert_same(tifffile.imread(tmp_path / "out/a.page00001.tif"), stack[1, :600, :1100])


@pytest.mark.parametrize("options", [{"samples": 6}, {"stride": 5}])
def test_patches_with_gaps_are_written_singly_but_not_assembled(tmp_path, cut, options):
    save(tmp_path / "in/a.png", noise(10, 14))
    store = cut(size=4, **options)
    with pytest.raises(InputError, match=r"a\.png do not form a grid"):
        write_images(store, tmp_path / "out", assemble=True)
    assert not (tmp_path / "out").exists()
    write_images(store, tmp_path / "out")
    assert_same(
        np.array([Image.open(tmp_path / "out" / n) for n in written(tmp_path / "out")]),
        store["patches"].read(),
    )
    write_images(store, f"memory://{tmp_path.name}")
    assert len(fsspec.filesystem("memory").glob(f"/{tmp_path.name}/*.png")) == 6


@pytest.mark.parametrize("block_rows", [1, 2, 5, 100])
def test_patches_left_by_nodata_are_assembled_if_they_form_a_rectangle(
    tmp_path, monkeypatch, cut, block_rows
):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", block_rows)
    pages = noise(3, 12, 16).astype(np.float32)
    pages[0, :4] = pages[1] = pages[2, :, 8:] = np.nan
    np.save(tmp_path / "in/a.npy", pages)
    options = {"size": 4, "stride": 2, "nodata": "drop", "axes": "NYX"}
    summary = write_images(cut(**options), tmp_path / "out", format="tiff", assemble=True)
    assert (summary["n_files"], summary["cropped"]) == (2, 2)
    assert_same(tifffile.imread(tmp_path / "out/a.page00000.tif"), pages[0, 4:])
    assert_same(tifffile.imread(tmp_path / "out/a.page00002.tif"), pages[2, :, :8])
    pages[2, 11, 0] = np.nan
    np.save(tmp_path / "in/a.npy", pages)
    with pytest.raises(InputError, match="do not form a grid"):
        write_images(cut(**options), tmp_path / "other", format="tiff", assemble=True)


def test_names_are_safe_and_distinct(tmp_path, cut):
    for name in ("x/a.png", "y/A.jpg", "-<b> é;.png"):
        save(tmp_path / "in" / name, noise(4, 4))
    write_images(cut(), tmp_path / "out", assemble=True)
    assert written(tmp_path / "out") == ["A.2.png", "a.1.png", "b_é.png"]


def test_other_work_is_never_overwritten(tmp_path, cut):
    original, out = save(tmp_path / "in/a.png", noise(4, 4)).read_bytes(), tmp_path / "out"
    store = cut(size=4)
    with pytest.raises(InputError, match="holds other files"):
        write_images(store, tmp_path / "in", assemble=True, overwrite=True)
    write_images(store, out)
    (out / "patch-0.png").unlink()
    write_images(store, out)
    (out / "a.png").write_bytes(original)
    assert written(out) == ["a.png", "patch-0.png"]
    with pytest.raises(InputError, match="`overwrite=True`"):
        write_images(store, out, format="tiff")
    write_images(store, out, format="tiff", overwrite=True)
    assert written(out) == ["a.png", "patch-0.tif"]
    with pytest.raises(InputError, match="not written by distfrag"):
        write_images(store, out, assemble=True, overwrite=True)
    assert (out / "a.png").read_bytes() == original


def test_sources_are_read_again_as_they_were_ingested(tmp_path, cut):
    stack = noise(2, 1100, 1300)
    tifffile.imwrite(tmp_path / "in/a.tif", stack, tile=(256, 256), extratags=[(274, "H", 1, 6)])
    save(tmp_path / "more/b.png", noise(9, 8))
    shutil.make_archive(tmp_path / "in/b", "zip", tmp_path / "more")
    store = cut(size=4, frame=(0, 0, 8, 8))
    assert_same(read_source(store, 0, 1, step=3), np.rot90(stack[1], -1)[::3, ::3])
    assert_same(read_source(store, 1), noise(9, 8))
    tifffile.imwrite(tmp_path / "in/a.tif", stack[0])
    with pytest.raises(InputError, match=r"a\.tif has gone or changed"):
        read_source(store, 0)
