import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import ndimage

from distfrag import InputError
from distfrag._data.images.images import as_images
from distfrag._data.images.maps import PerImage, map_images, map_pixels
from distfrag._data.images.sampling import sample_crops, sample_windows
from distfrag._data.images.tiling import Tiling

pytestmark = pytest.mark.usefixtures("small_tiles")

SHAPES = [(5, 7), (5, 7), (9, 3), (40, 17), (16, 16), (3, 50), (4, 4), (70, 70), (8, 8), (8, 8)]


def mixed(channels=()):
    rng = np.random.default_rng(0)
    return [rng.integers(1, 256, (*shape, *channels), np.uint8) for shape in SHAPES]


def stacked(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


FORMS = {
    "list": lambda: (mixed(), mixed()),
    "dask list": lambda: ([da.from_array(image, 11) for image in mixed()], mixed()),
    "small": lambda: (stacked(23, 5, 6), stacked(23, 5, 6)),
    "large": lambda: (stacked(2, 35, 20), stacked(2, 35, 20)),
    "dask small": lambda: (da.from_array(stacked(23, 5, 6), 4), stacked(23, 5, 6)),
    "dask large": lambda: (da.from_array(stacked(2, 35, 20), 9), stacked(2, 35, 20)),
    "zarr": lambda: (zarr.array(stacked(2, 35, 20)), stacked(2, 35, 20)),
}


@pytest.mark.parametrize("seed", range(20))
def test_blocks_cover_each_pixel_once_and_keep_their_bound(seed):
    rng = np.random.default_rng(seed)
    counts, (heights, widths) = rng.integers(1, 9, 6), rng.choice([1, 3, 7, 16, 17, 40], (2, 6))
    tiling = Tiling(counts, heights, widths, 16)
    covered = [np.zeros(shape, int) for shape in np.repeat(np.c_[heights, widths], counts, axis=0)]
    for block in range(tiling.n_blocks):
        regions = tiling.regions(block)
        for halo in (0, 5):
            assert sum(region.grown(halo).clipped().n_pixels for region in regions) <= tiling.most_pixels(
                halo
            )
        for region in regions:
            assert tiling.blocks_under(region) == [block]
            for image in covered[region.images]:
                image[region.rows, region.columns] += 1
    assert all((image == 1).all() for image in covered)
    assert tiling.most_pixels() <= 256


@pytest.mark.parametrize("halo", [2, 19])
@pytest.mark.parametrize("form", FORMS)
def test_maps_have_no_seams_and_the_form_of_the_input(form, halo):
    def local_maximum(tile):
        size = 2 * halo + 1
        return tile.crop(ndimage.maximum_filter(tile.pixels[..., 0], (1, size, size)))

    given, plain = FORMS[form]()
    maps = map_pixels(as_images(given).tiles(halo), local_maximum, np.int16)
    assert isinstance(maps, list) == ("list" in form)
    assert isinstance(maps[0], da.Array) == ("dask" in form or form == "zarr")
    for made, image in zip(dask.compute(maps)[0], plain, strict=True):
        assert np.array_equal(made, ndimage.maximum_filter(image, 2 * halo + 1, mode="mirror"))


@pytest.mark.parametrize("form", FORMS)
def test_results_of_tiles_are_combined_for_each_image(form):
    given, plain = FORMS[form]()
    tiles = as_images(given).tiles(1)
    sums = map_images(
        tiles, lambda tile: tile.crop(tile.pixels).sum((1, 2), int), PerImage((1,), int, np.add, np.negative)
    )
    assert (-np.asarray(sums)[:, 0]).tolist() == [image.sum() for image in plain]


@pytest.mark.parametrize("form", FORMS)
def test_sampled_windows_are_those_at_their_places(form):
    given, plain = FORMS[form]()
    windows, places = sample_windows(as_images(given), 100, (4, 5), np.random.default_rng(0))
    corners = list(zip(places.image, places.top, places.left, strict=True))
    assert len(set(corners)) == (92 if "small" in form else 100)
    for window, (image, top, left) in zip(windows, corners, strict=True):
        assert np.array_equal(window[..., 0], plain[image][top : top + 4, left : left + 5])


@pytest.mark.parametrize("form", FORMS)
def test_crops_fit_their_images(form):
    given, plain = FORMS[form]()
    crops = sample_crops(as_images(given), 30, 18, np.random.default_rng(0))
    assert len(crops) > 10
    for crop in crops:
        image = plain[crop.core.first_image]
        assert crop.core.shape[1:] == tuple(np.minimum(image.shape, 18))
        assert np.array_equal(crop.pixels[0, ..., 0], image[crop.core.rows, crop.core.columns])


def test_masked_pixels_are_nodata():
    image = np.ma.masked_array(stacked(60, 60, 3).astype(np.float32))
    image[:45, :, 1] = np.ma.masked
    image.data[0, 0] = np.nan
    images = as_images([image])
    windows, places = sample_windows(images, 200, 3, np.random.default_rng(0))
    assert len(windows) == 200
    assert places.top.min() == 45
    (made,) = map_pixels(images.tiles(2), lambda tile: np.ones(tile.core.shape), np.int16)
    assert (made[:45] == -1).all()
    assert (made[45:] == 1).all()
    assert not images.read(0, slice(-3, 45)).pixels.any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((5, 5)), "put a single image in a list"),
        ([], "is empty"),
        (np.zeros((0, 5, 5)), "holds no pixel"),
        ([np.zeros((5, 5)), np.zeros((5, 5, 3))], "the same channels"),
        ([np.zeros((5, 5)), np.zeros((5, 5), np.uint8)], "image 1 is uint8"),
        ([np.zeros((5, 5)), np.full((5, 5), np.nan)], "image 1 contains NaN"),
    ],
)
def test_bad_images_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_images(given).read_block(0)
