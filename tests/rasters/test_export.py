import warnings

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image
from rasterio.transform import Affine

from distfrag import InputError, jobs
from distfrag._data.images.images import as_images
from distfrag._data.images.results import write_results
from distfrag._runtime.job import save_store
from distfrag._runtime.stores.store_destination import StoreDestination
from tests.images.making import arrays_of, assert_same, noise, save

pytestmark = pytest.mark.usefixtures("small_tiles")

NORTH_UP = Affine(10, 0, 500_000, 0, -10, 4_600_000)


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    for module in ("map_files", "maps"):
        monkeypatch.setattr(f"distfrag._data.exports.{module}.BAND_ROWS", 16)
    monkeypatch.setattr("distfrag._data.exports.map_files._LARGEST_PLAIN", 32)


def scene():
    image = noise(75, 101) | 1
    image[10:40, 20:70] = 0
    return image


def write_geotiff(path, image, transform=NORTH_UP, crs="EPSG:32631"):
    profile = {"height": image.shape[0], "width": image.shape[1], "count": 1, "dtype": image.dtype}
    with rasterio.open(path, "w", "GTiff", crs=crs, transform=transform, nodata=0, **profile) as file:
        file.write(image, 1)
    return path


def results_of(inputs, folder, **reading):
    """Store two maps of the images: each pixel modulo 5, and its half."""

    def work(tile):
        return {"labels": tile.pixels[..., 0] % 5, "heat": tile.pixels[..., 0] / 2}

    def write(output):
        tiles = as_images(folder / "i.zarr").tiles()
        write_results(output, tiles, work, maps={"labels": "int8", "heat": "float32"}, title="mapping")
        return {}

    jobs.ingest(inputs, folder / "i.zarr", images=True, **reading)
    save_store(StoreDestination(folder / "r.zarr", "kmeans", settings={}, inputs={}), write)
    return folder / "r.zarr"


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (NORTH_UP, "EPSG:32631"),
        (NORTH_UP @ Affine.rotation(20), "+proj=laea +lat_0=12 +lon_0=34 +ellps=GRS80"),
    ],
)
def test_a_geotiff_gives_a_geotiff_on_its_grid(tmp_path, transform, crs):
    image = scene()
    results = results_of(write_geotiff(tmp_path / "scene.tif", image, transform, crs), tmp_path)
    for values, expected in (("labels", image % 5), ("heat", image / 2)):
        jobs.export("maps", results, tmp_path / values, values=values)
        with (
            rasterio.open(tmp_path / "scene.tif") as source,
            rasterio.open(tmp_path / values / "scene.tif") as made,
        ):
            assert (made.crs, made.transform, made.shape) == (source.crs, source.transform, source.shape)
            assert_same(made.read_masks(1), source.read_masks(1))
            assert np.array_equal(made.read(1)[image > 0], expected[image > 0])
            assert (made.block_shapes, len(made.overviews(1))) == ([(16, 16)], 3)


@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(20)])
@pytest.mark.parametrize("pixel_is", ["Area", "Point"])
def test_the_map_of_a_resized_scene_covers_the_same_ground(tmp_path, transform, pixel_is):
    source = write_geotiff(tmp_path / "scene.tif", scene(), transform)
    with rasterio.open(source, "r+") as file:
        file.update_tags(AREA_OR_POINT=pixel_is)
    jobs.export("maps", results_of(source, tmp_path, resize="25x40"), tmp_path / "maps")
    with rasterio.open(source) as original, rasterio.open(tmp_path / "maps/scene.tif") as made:
        assert (made.crs, made.shape) == (original.crs, (25, 40))
        assert made.transform.almost_equals(original.transform @ Affine.scale(101 / 40, 75 / 25))


def test_overviews_pick_labels_and_average_values(tmp_path):
    image = scene()[:72, :96]
    results = results_of(write_geotiff(tmp_path / "even.tif", image), tmp_path)
    jobs.export("maps", results, tmp_path / "labels")
    labels = np.where(image > 0, image.astype(np.int16) % 5, -1)
    for page, step in enumerate([1, 2, 4, 8]):
        overview = tifffile.imread(tmp_path / "labels/even.tif", key=page)
        assert any(np.array_equal(overview, labels[y::step, x::step]) for y, x in np.ndindex(step, step))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The mean of no values.
        halved = np.nanmean(np.where(image > 0, image / 2, np.nan).reshape(36, 2, 48, 2), axis=(1, 3))
    for format in ("tiff", "ome-zarr"):
        jobs.export("maps", results, tmp_path / format, values="heat", format=format)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "tiff/even.tif", key=1), halved, rtol=1e-6)
    np.testing.assert_allclose(zarr.open_array(tmp_path / "ome-zarr/even.ome.zarr/1")[:], halved, rtol=1e-6)


def test_png_holds_labels_unchanged_and_says_the_range_of_values(tmp_path):
    image = scene()
    results = results_of(write_geotiff(tmp_path / "scene.tif", image), tmp_path)
    jobs.export("maps", results, tmp_path / "labels", format="png")
    with Image.open(tmp_path / "labels/scene.png") as picture:
        assert_same(np.asarray(picture), np.where(image > 0, image % 5, 255))
        assert_same(np.asarray(picture.convert("RGBA"))[..., 3] > 0, image > 0)
    assert jobs.export("maps", results, tmp_path / "heat", format="png", values="heat")["range"] == [
        0.5,
        127.5,
    ]
    with Image.open(tmp_path / "heat/scene.png") as picture:
        assert_same(np.asarray(picture), np.where(image > 0, image - 1, 255))


def test_pixel_size_reaches_tiff_and_ome_zarr(tmp_path):
    image, sizes = noise(40, 50), {"axes": "YX", "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}
    tifffile.imwrite(tmp_path / "slide.ome.tif", image, metadata=sizes)
    results = results_of(tmp_path / "slide.ome.tif", tmp_path)
    jobs.export("maps", results, tmp_path / "tiff")
    with tifffile.TiffFile(tmp_path / "tiff/slide.tif") as tiff:
        assert tiff.pages[0].get_resolution("micrometer") == pytest.approx((4, 2))
    for _ in range(2):
        jobs.export("maps", results, tmp_path / "ome", format="ome-zarr")
        group = zarr.open_group(tmp_path / "ome/slide.ome.zarr", mode="r")
        (multiscale,) = group.attrs["multiscales"]
        assert [axis["unit"] for axis in multiscale["axes"]] == ["micrometer"] * 2
        assert multiscale["datasets"][1]["coordinateTransformations"][0]["scale"] == [1, 0.5]
        assert len(group.attrs["image-label"]["colors"]) == 5
        assert np.array_equal(group["0"][:], image % 5)
        assert np.array_equal(group["2"][:], image[::4, ::4] % 5)
        for unwritten in (".zgroup", "0/1/1"):  # As a kill would leave it.
            (tmp_path / "ome/slide.ome.zarr" / unwritten).unlink()


def test_maps_are_named_after_their_sources_without_collisions(tmp_path):
    images = [noise(5, 6, seed=seed) for seed in range(5)]
    save(tmp_path / "in/a/x.png", images[0])
    save(tmp_path / "in/b/X.png", images[1])
    np.save(tmp_path / "in/stack.npy", images[2:4])
    save(tmp_path / "in/z.png", images[4])
    results = results_of(tmp_path / "in", tmp_path)
    jobs.export("maps", results, tmp_path / "maps", format="ome-zarr")
    jobs.export("maps", results, tmp_path / "maps", overwrite=True)
    names = ["x.0.tif", "X.1.tif", "stack.page00000.tif", "stack.page00001.tif", "z.tif"]
    assert {path.name for path in (tmp_path / "maps").glob("[!.]*")} == set(names)
    for name, image in zip(names, images, strict=True):
        assert np.array_equal(tifffile.imread(tmp_path / "maps" / name), image % 5)


@pytest.mark.parametrize(
    "grid", [{"size": 4}, {"size": (7, 5), "stride": (1, 3)}, {"size": 3, "stride": 5, "frame": "3,9,60,200"}]
)
def test_each_pixel_takes_the_patch_whose_middle_is_nearest(tmp_path, monkeypatch, grid):
    monkeypatch.setattr("distfrag._runtime.stores.arrays.BLOCK_BYTES", 2000)
    paths = [write_geotiff(tmp_path / f"{n}.tif", each) for n, each in enumerate([scene()[:2], scene()])]
    height, width = jobs.ingest(paths, tmp_path / "p.zarr", nodata="drop", **grid)["patch_shape"]
    jobs.ingest(paths, tmp_path / "all.zarr", nodata=1, **grid)
    jobs.kmeans(tmp_path / "p.zarr", tmp_path / "k.zarr", 3, max_iter=2)
    found, whole = arrays_of(tmp_path / "k.zarr"), arrays_of(tmp_path / "all.zarr")
    rows = {corner: row for row, corner in enumerate(zip(found["top"], found["left"], strict=True))}
    nearest, gaps = np.full((75, 101), -1), np.full((75, 101), np.inf)
    gap = np.add.outer(*((np.arange(side) - (side - 1) / 2) ** 2 for side in (height, width)))
    for top, left in zip(whole["top"], whole["left"], strict=True):
        window = np.s_[top : top + height, left : left + width]
        nearest[window][gap <= gaps[window]] = rows.get((top, left), -1)
        gaps[window] = np.minimum(gaps[window], gap)
    for values, nodata in (("labels", -1), ("distance", np.nan)):
        jobs.export("maps", tmp_path / "k.zarr", tmp_path / values, values=values)
        with rasterio.open(tmp_path / values / "1.tif") as made:
            assert made.transform == NORTH_UP
            np.testing.assert_allclose(made.read(1), np.append(found[values], nodata)[nearest], rtol=1e-6)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / values / "0.tif"), np.full((2, 101), nodata))


def test_stores_of_different_grids_give_no_map(tmp_path):
    stores = [tmp_path / f"{stride}.zarr" for stride in (4, 3)]
    for store in stores:
        jobs.ingest(save(store.with_suffix(".png"), noise(30, 30)), store, size=4, stride=store.stem)
    jobs.kmeans(stores, tmp_path / "k.zarr", 3, max_iter=2)
    with pytest.raises(InputError, match="several grids"):
        jobs.export("maps", tmp_path, tmp_path / "maps")


def test_what_has_no_map_is_refused(tmp_path):
    jobs.ingest(save(tmp_path / "a.png", noise(30, 30)), tmp_path / "p.zarr", size=4, samples=50)
    jobs.kmeans(tmp_path / "p.zarr", tmp_path / "k.zarr", 3, max_iter=2)
    for store, options, message in [
        ("p.zarr", {}, "there are no maps"),
        ("k.zarr", {}, "drawn at random"),
        ("k.zarr", {"values": "heat"}, "must be distance or labels"),
        ("k.zarr", {"format": "jpeg"}, "format"),
    ]:
        with pytest.raises(InputError, match=message):
            jobs.export("maps", tmp_path / store, tmp_path / "maps", **options)
    assert not (tmp_path / "maps").exists()
