import numpy as np
import pytest
import tifffile
import xarray as xr

from distfrag import InputError, jobs
from distfrag._data.files.formats.tiff_pages import Pages
from distfrag._data.files.options import ImageReading
from distfrag._data.images.images import as_images
from distfrag._data.images.store import TiledArray, image_origins
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from tests.images.making import assert_same, noise, save

pytestmark = pytest.mark.usefixtures("small_tiles")


@pytest.fixture
def collection(tmp_path):
    """A folder of many sizes and formats, and its images in order."""
    folder = tmp_path / "in"
    images = [noise(*shape, 3, seed=n) for n, shape in enumerate([(5, 7), (5, 7), (40, 37), (3, 50), (9, 9)])]
    for number, image in enumerate(images):
        save(folder / f"{number}.png", image)
    stack, slide, turned = noise(9, 6, 6, 3), noise(70, 50, 3), noise(20, 45, 3)
    np.save(folder / "5.npy", stack)
    tifffile.imwrite(folder / "6.tif", slide, tile=(32, 32))
    tifffile.imwrite(folder / "7.tif", turned, rowsperstrip=3, extratags=[(274, "H", 1, 6)])
    return folder, [*images, *stack, slide, np.rot90(turned, -1)]


def chunks(store):
    return {str(path.relative_to(store)): path.read_bytes() for path in store.glob("*/c.*")}


@pytest.mark.parametrize("cell_pixels", [64, 1 << 20])
def test_each_image_is_stored_whole(collection, tmp_path, monkeypatch, cell_pixels):
    monkeypatch.setattr("distfrag._data.files.cells.CELL_PIXELS", cell_pixels)
    monkeypatch.setattr("distfrag._data.files.cells._CELL_WIDTH", 16)
    monkeypatch.setattr("distfrag._data.files.formats.tiff._PLAIN_CODECS", ())  # These stand for large files.
    folder, plain = collection
    summary = jobs.ingest(folder, tmp_path / "i.zarr", images=True, channels="rgb")
    assert (summary["n_images"], summary["n_pixels"]) == (len(plain), sum(each.size for each in plain) // 3)
    images = as_images(tmp_path / "i.zarr")
    for number, image in enumerate(plain):
        assert_same(images.read(number).pixels[0], image)
    for block in range(images.tiling.n_blocks):
        for stored, held in zip(
            images.read_block(block, 5), as_images(plain).read_block(block, 5), strict=True
        ):
            assert (stored.core, stored.extent) == (held.core, held.extent)
            assert_same(stored.pixels, held.pixels)
    files, pages = image_origins(images.store, [2, 8])
    assert (files.tolist(), pages.tolist()) == ([str(folder / "2.png"), str(folder / "5.npy")], [0, 3])
    assert_same(xr.open_zarr(tmp_path / "i.zarr")["pixels"][0, :35].values, plain[0].reshape(-1, 3))


def test_a_tile_of_a_file_is_decoded_once(tmp_path, monkeypatch):
    monkeypatch.setattr("distfrag._data.files.cells.CELL_PIXELS", 64)
    monkeypatch.setattr("distfrag._data.files.cells._CELL_WIDTH", 16)
    monkeypatch.setattr("distfrag._data.files.formats.tiff._PLAIN_CODECS", ())  # These stand for large files.
    tifffile.imwrite(tmp_path / "a.tif", noise(96, 96), tile=(32, 32))
    read, boxes = Pages._read_segments, []
    monkeypatch.setattr(Pages, "_read_segments", lambda *args: (boxes.append(args[2]), read(*args)))
    jobs.ingest(tmp_path / "a.tif", tmp_path / "i.zarr", images=True)
    assert len(boxes) == 9


def test_an_interrupted_ingest_resumes_to_the_same_bytes(collection, tmp_path, monkeypatch):
    folder, _ = collection
    jobs.ingest(folder, tmp_path / "whole.zarr", images=True, threads=2)
    write, written = TiledArray.write, []

    def failing(self, index, values):
        written.append(index)
        if written.count(20) == 1 and index == 20:
            raise KeyboardInterrupt
        write(self, index, values)

    monkeypatch.setattr(TiledArray, "write", failing)
    with pytest.raises(KeyboardInterrupt):
        jobs.ingest(folder, tmp_path / "cut.zarr", images=True, threads=1)
    jobs.ingest(folder, tmp_path / "cut.zarr", images=True, threads=1)
    assert written.count(0) == 1
    assert chunks(tmp_path / "cut.zarr") == chunks(tmp_path / "whole.zarr")


def test_nodata_becomes_a_mask_and_pixels_keep_their_type(tmp_path):
    image = noise(40, 40, dtype=np.int16) | 1
    image[10:30, 5:20] = -9998
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, "-9998")])
    assert jobs.ingest(tmp_path / "a.tif", tmp_path / "i.zarr", images=True)["nodata_pixels"] == 300
    tile = as_images(tmp_path / "i.zarr").read(0)
    assert_same(tile.valid[0], image != -9998)
    assert_same(tile.pixels[0, ..., 0], np.where(image == -9998, 0, image))
    assert jobs.ingest(tmp_path / "a.tif", tmp_path / "f.zarr", images=True, nodata=7)["nodata_pixels"] == 0


def test_a_damaged_tile_is_named(collection, tmp_path):
    jobs.ingest(collection[0], tmp_path / "i.zarr", images=True)
    (tmp_path / "i.zarr/pixels/c.2.0.0").unlink()
    with pytest.raises(InputError, match=r"c\.2\.0\.0 is missing"):
        as_images(tmp_path / "i.zarr").read(2)


@pytest.mark.parametrize("option", [{"size": 4}, {"samples": 4}, {"frame": "0,0,4,4"}])
def test_options_of_patches_are_refused(collection, tmp_path, option):
    with pytest.raises(InputError, match="does not apply to whole images"):
        jobs.ingest(collection[0], tmp_path / "i.zarr", images=True, **option)


def test_a_dry_run_writes_nothing_and_names_the_bad_file(collection, tmp_path):
    (collection[0] / "8.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    summary = jobs.ingest(collection[0], images=True, dry_run=True)
    assert summary["n_images"] == len(collection[1])
    assert "8.png" in summary["would_fail"]
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(("shapes", "n_channels"), [([()], 1), ([(), (3,)], 3), ([(6,)], 6)])
def test_commands_keep_the_channels_that_the_files_have(tmp_path, shapes, n_channels):
    for number, shape in enumerate(shapes):
        options = {"planarconfig": "contig"} if shape == (6,) else {}
        tifffile.imwrite(tmp_path / f"{number}.tif", noise(9, 9, *shape), **options)
    given = ImageInput(tmp_path / "*.tif", scratch_place(tmp_path / "out.csv"), ImageReading())
    assert given.plan().n_channels == n_channels
    with given.opened() as store:
        assert_same(as_images(store).read(len(shapes) - 1).pixels.squeeze(), noise(9, 9, *shapes[-1]))
    assert len(list(tmp_path.iterdir())) == len(shapes)


@pytest.mark.parametrize(("error", "stays"), [(InputError, False), (KeyboardInterrupt, True)])
def test_a_scratch_store_stays_only_for_a_job_that_can_resume(collection, tmp_path, error, stays):
    given = ImageInput(collection[0], tmp_path / "scratch.zarr", ImageReading())
    with pytest.raises(error), given.opened():
        raise error
    assert (tmp_path / "scratch.zarr").exists() == stays


def test_a_store_as_input_is_not_read_in_another_way(collection, tmp_path):
    store = tmp_path / "i.zarr"
    jobs.ingest(collection[0], store, images=True)
    assert ImageInput(store, tmp_path / "unused", ImageReading(channels="grey")).is_stored
    with pytest.raises(InputError, match="`channels` says how files are read"):
        ImageInput(store, tmp_path / "unused", ImageReading(channels="rgb"))
    with pytest.raises(InputError, match="the only input"):
        ImageInput([store, collection[0]], tmp_path / "unused", ImageReading())
