"""What is in an alpha band is kept: as a drawing's shape, as a mask, or as a band of data."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageDraw

from distfrag import ingest, jobs
from distfrag._data.images.images import as_images
from distfrag._data.images.store import reading_of
from tests.images.making import assert_same, noise, notes, pages, run, save

COLOUR = noise(32, 32, 3)
RIGHT_HALF = np.broadcast_to(np.arange(32) >= 16, (32, 32))
INKS = [(0, 0, 0), (255, 255, 255), (128, 128, 128), (250, 250, 245), (255, 0, 0), (255, 255, 0), (0, 0, 90)]


def drawing(ink, shift=0):
    picture = Image.new("RGBA", (32, 32), (*ink, 0))
    ImageDraw.Draw(picture).ellipse((4 + shift, 4, 20 + shift, 20), outline=(*ink, 255), width=2)
    return np.asarray(picture)


def whole(inputs, folder, **options):
    ingest(inputs, folder / "i.zarr", images=True, **{"channels": "auto", **options})
    return as_images(folder / "i.zarr")


def geotiff(path, image):
    profile = {"crs": "EPSG:32610", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 4_000_000)}
    with rasterio.open(path, "w", "GTiff", 32, 32, 4, dtype="uint8", **profile) as file:
        file.write(np.moveaxis(image, -1, 0))
        assert file.colorinterp[3].name == "alpha"
    return path


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "npy"])
def test_a_drawing_of_any_colour_stands_out_and_keeps_its_ink(tmp_path, suffix):
    drawings = np.array([drawing(ink, shift) for shift, ink in enumerate(INKS)])
    (tmp_path / "in").mkdir()
    for number, each in enumerate(drawings):
        path = tmp_path / f"in/{number}.{suffix}"
        np.save(path, each) if suffix == "npy" else save(path, each, lossless=True)
    images = whole(tmp_path / "in", tmp_path)
    for number, (grey, drawn) in enumerate(zip(run(tmp_path / "in")["patches"], drawings, strict=True)):
        tile, is_ink = images.read(number), drawn[..., 3] > 0
        assert np.array_equal(np.abs(grey.astype(int) - grey[-1, -1]) >= 32, is_ink)
        assert tile.valid is None
        assert_same(tile.pixels[0, is_ink], drawn[is_ink, :3])


def test_clean_sees_drawings(tmp_path):
    for number, ink in enumerate(INKS[:3]):
        save(tmp_path / f"in/{number}.png", drawing(ink, 4 * number))
    assert jobs.clean(tmp_path / "in", tmp_path / "out")["problems"]["blank"] == 0


def test_a_drawing_in_black_and_white_lies_on_grey(tmp_path):
    black, white = drawing((0, 0, 0)), drawing((255, 255, 255), 9)
    both = np.where(white[..., 3:] > 0, white, black)
    assert_same(run(save(tmp_path / "a.png", both))["patches"][0], np.where(both[..., 3], both[..., 0], 128))


def test_palettes_and_grey_have_alpha_too(tmp_path):
    drawn = drawing((0, 0, 0))
    save(tmp_path / "a.png", drawn[..., 2:])
    save(tmp_path / "b.gif", drawn)
    assert_same(run(tmp_path)["patches"], [~drawn[..., 3]] * 2)


@pytest.mark.parametrize("alpha", [0, 255])
def test_alpha_that_says_nothing_leaves_the_colours(tmp_path, alpha):
    save(tmp_path / "a.png", np.dstack([COLOUR, np.full((32, 32), alpha, "u1")]))
    assert_same(pages(tmp_path, channels="rgb"), [COLOUR])


def test_all_tiles_of_a_large_drawing_lie_on_one_ground(tmp_path):
    image = np.zeros((2100, 1100, 2), np.uint8)
    image[:20, ::7] = 255
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(256, 256), photometric="minisblack", extrasamples=[2])
    assert_same(run(tmp_path)["patches"], [image[..., 1]])


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.npy"])
def test_a_fourth_band_of_data_is_a_band(tmp_path, name):
    image = np.dstack([COLOUR, noise(32, 32) // 16 + np.where(RIGHT_HALF, 200, 100).astype("u1")])
    {"a.tif": geotiff, "a.png": save, "a.npy": np.save}[name](tmp_path / name, image)
    images = whole(tmp_path / name, tmp_path)
    assert_same(images.read(0).pixels, [image])
    assert reading_of(images.store)["transparency"] == "band"
    result = run(tmp_path / name)
    assert_same(result["patches"], [np.floor(image.mean(axis=2) + 0.5).astype("u1")])
    assert "read as a band" in notes(result)


def test_infrared_that_is_mostly_saturated_is_still_data(tmp_path):
    image = np.dstack([COLOUR, np.where(np.broadcast_to(np.arange(32) < 8, (32, 32)), 90, 255).astype("u1")])
    assert_same(whole(geotiff(tmp_path / "a.tif", image), tmp_path).read(0).pixels, [image])


def test_one_drawing_among_many_cut_out_scenes_is_not_lost(tmp_path):
    for number in range(40):
        save(tmp_path / f"in/{number}.png", np.dstack([COLOUR, RIGHT_HALF * np.uint8(255)]))
    drawn = drawing((0, 0, 0))
    save(tmp_path / "in/1.png", drawn)
    assert_same(whole(tmp_path / "in", tmp_path).read(1).pixels[0, ..., 0], ~drawn[..., 3])


@pytest.mark.parametrize("write", [geotiff, save])
def test_the_empty_border_of_a_scene_is_nodata(tmp_path, write):
    path = write(tmp_path / "a.tif", np.dstack([COLOUR, RIGHT_HALF * np.uint8(255)]))
    assert_same(whole(path, tmp_path).read(0).valid, [RIGHT_HALF])


@pytest.mark.parametrize("others", [0, 255])
def test_a_band_of_data_is_found_in_a_mosaic_that_is_mostly_blank_or_masked(tmp_path, others):
    place = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 100, 50, 0))]
    for number in range(34):
        scene = noise(8, 8, 4).copy()
        if number != 1:
            scene[:, :4, 3], scene[:, 4:, 3] = 0, others
        tifffile.imwrite(tmp_path / f"{number}.tif", scene, extratags=place, metadata=None)
    assert run(tmp_path)["transparency"] == "band"
