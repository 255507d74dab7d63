"""What a file says that its values mean: fill values, packing, masks, display tables and side pictures."""

import json
import re

import imagecodecs
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray
import zarr
from PIL import Image

from distfrag import InputError, ingest
from distfrag._data.images.images import as_images
from tests.images.making import assert_same, noise, notes, pages, run, save

GREY, COLOUR = noise(32, 32), noise(32, 32, 3)
RIGHT_HALF = np.broadcast_to(np.arange(32) >= 16, (32, 32))
RAMP = np.arange(256, dtype=np.uint16) * 257
GEO = {"crs": "EPSG:32633", "transform": (10, 0, 500_000, 0, -20, 4_000_000)}


def assert_right_half_is_kept(path, image, **options):
    kept = run(path, size=16, nodata="drop", channels="keep", **options)
    assert_same(kept["patches"], [image[:16, 16:], image[16:, 16:]])
    assert kept["nodata_patches"] == 2


def write_with_gdal(path, image, mask=None, colours=None, inside=True, **profile):
    bands = np.moveaxis(np.atleast_3d(image), -1, 0)
    place = {**GEO, "transform": rasterio.Affine(*GEO["transform"])}
    profile = {"height": 32, "width": 32, "count": len(bands), "dtype": image.dtype, **place, **profile}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inside), rasterio.open(path, "w", **profile) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(np.ascontiguousarray(mask))
        if colours:
            file.write_colormap(1, colours)
    return path


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -9999.0},
        {"_FillValue": 0.0},
        {"missing_value": -1.5},
        {"dtype": "int16", "scale_factor": 0.5, "add_offset": 270.0, "_FillValue": -9999},
        {"dtype": "int8", "_Unsigned": "true", "scale_factor": 1.0, "add_offset": 270.0, "_FillValue": -1},
    ],
)
def test_what_xarray_wrote_is_read_as_xarray_reads_it(tmp_path, zarr_format, encoding):
    image = GREY // 2 + np.float32(370)
    data = xarray.Dataset({"t": (("y", "x"), np.where(RIGHT_HALF, image, np.nan))})
    data.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"t": encoding}, consolidated=False)
    assert_right_half_is_kept(tmp_path / "a.zarr", image)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_array_keeps_its_fill_value(tmp_path, zarr_format):
    zarr.create_array(tmp_path / "a.zarr", data=GREY * RIGHT_HALF, fill_value=0, zarr_format=zarr_format)
    assert_same(pages(tmp_path / "a.zarr", nodata="drop")[0], GREY * RIGHT_HALF)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize(
    "attrs", [{"valid_range": [0, 255]}, {"valid_min": 0}, {"missing_value": [-3, -2, -1]}]
)
def test_values_that_are_declared_invalid_are_nodata(tmp_path, dtype, attrs):
    image = GREY.astype(dtype)
    stored = np.where(RIGHT_HALF, image, -1 - np.arange(32)[:, None] // 16).astype(dtype)
    zarr.create_array(tmp_path / "a.zarr", data=stored, attributes=attrs)
    assert_right_half_is_kept(tmp_path / "a.zarr", image)


def test_coordinates_are_no_images_but_name_the_axes_and_place_them(tmp_path):
    coordinates = {
        "i": ("i", 10 + np.arange(32) / 4, {"units": "degrees_east"}),
        "j": ("j", 50 + np.arange(32) / 2, {"units": "degrees_north", "bounds": "edges"}),
        "height": (("i", "j"), noise(32, 32, seed=1)),
    }
    data = xarray.Dataset({"t": (("i", "j"), GREY), "edges": (("j", "two"), np.ones((32, 2)))}, coordinates)
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    result = run(tmp_path / "a.zarr")
    assert_same(result["patches"], [GREY.T])
    assert "edges, height" in notes(result)
    assert "south to north" in notes(result)
    placement = json.loads(result["image_placement"][0])
    assert (placement["pixel_size"], placement["unit"]) == ([0.5, 0.25], "degree")
    assert rasterio.CRS.from_wkt(placement["crs"]).to_epsg() == 4326
    assert rasterio.transform.xy(rasterio.Affine(*placement["transform"]), 2, 4) == (11, 51)


@pytest.mark.parametrize(("name", "inside"), [("a.tif", True), ("a.tif", False), ("a.png", False)])
def test_gdal_masks_inside_and_beside_a_file(tmp_path, name, inside):
    path = write_with_gdal(tmp_path / name, COLOUR, RIGHT_HALF, inside=inside)
    assert (tmp_path / f"{name}.msk").exists() != inside
    for given in (path, tmp_path):
        assert_right_half_is_kept(given, COLOUR)
    assert_same(pages(path, nodata=7)[0], np.where(RIGHT_HALF[..., None], COLOUR, 7))
    with pytest.raises(InputError, match="nodata pixels"):
        run(path)


def test_a_gdal_mask_at_the_end_of_a_jpeg(tmp_path):
    mask = noise(32, 32, seed=1) > 100
    paths = [write_with_gdal(tmp_path / f"{n}.jpg", COLOUR, mask if n == 3 else None) for n in range(4)]
    expected = np.array([imagecodecs.jpeg8_decode(paths[0].read_bytes())] * 4)
    expected[3, ~mask] = 7
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "distfrag._data.ingest.scan._LEAST_TASKS", 1
        )  # One task sees that the headers are alike.
        assert_same(pages(tmp_path, nodata=7), expected)


@pytest.mark.parametrize("options", [{"compress": "lerc"}, {"compress": "lerc_zstd", "tiled": True}])
@pytest.mark.parametrize("image", [GREY, COLOUR])
def test_nan_that_lerc_keeps_in_a_mask(tmp_path, image, options):
    stored = image.astype("f4")
    stored[~RIGHT_HALF] = np.nan
    assert_right_half_is_kept(write_with_gdal(tmp_path / "a.tif", stored, **options), image.astype("f4"))


def test_a_changed_mask_is_a_changed_input(tmp_path):
    path = save(tmp_path / "in/a.png", GREY)
    ingest(path, tmp_path / "p.zarr", size=16, nodata="drop")
    tifffile.imwrite(f"{path}.msk", RIGHT_HALF.copy())
    with pytest.raises(InputError, match=r"a\.png has changed"):
        ingest(path, tmp_path / "p.zarr", size=16, nodata="drop")


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_each_page_has_its_own_mask_or_none(tmp_path, options):
    masks = [None, RIGHT_HALF, RIGHT_HALF.T, None]
    with tifffile.TiffWriter(tmp_path / "a.tif", **options) as tiff:
        for mask in masks:
            tiff.write(GREY, metadata=None)
            if mask is not None:
                tiff.write(mask.copy(), subfiletype=4, photometric="mask", metadata=None)
    expected = [GREY if mask is None else np.where(mask, GREY, 7) for mask in masks]
    assert_same(pages(tmp_path, nodata=7), expected)


def test_a_mask_file_adds_to_the_nodata_value(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, extratags=[(42113, "s", 0, str(GREY[0, -1]))])
    tifffile.imwrite(f"{path}.msk", RIGHT_HALF.copy())
    assert_same(pages(path, nodata=7), [np.where(RIGHT_HALF & (GREY[0, -1] != GREY), GREY, 7)])


def test_a_mask_file_with_a_band_for_each(tmp_path):
    path, valid = save(tmp_path / "a.png", COLOUR), noise(32, 32, 3, seed=1) > 50
    tifffile.imwrite(f"{path}.msk", valid * np.uint8(255))
    assert_same(pages(path, nodata=7), [np.where(valid, COLOUR, 7)])


@pytest.mark.parametrize("inside", [True, False])
def test_a_large_mask_is_read_in_pieces_on_any_thread(tmp_path, monkeypatch, inside):
    monkeypatch.setattr("distfrag._data.files.cells.CELL_PIXELS", 256)
    monkeypatch.setattr("distfrag._data.files.cells._CELL_WIDTH", 16)
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 2)
    mask, tiles = noise(32, 32, seed=1) > 100, {"tiled": True, "blockxsize": 16, "blockysize": 16}
    path = write_with_gdal(tmp_path / "a.tif", GREY, mask, inside=inside, **tiles)
    expected = np.where(mask, GREY, 7).reshape(4, 8, 4, 8).swapaxes(1, 2).reshape(16, 8, 8)
    assert_same(pages(path, size=8, nodata=7, threads=2), expected)


def test_a_mask_among_the_sub_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(COLOUR, subifds=1, metadata=None)
        tiff.write(RIGHT_HALF.copy(), subfiletype=4, photometric="mask", metadata=None)
    assert_right_half_is_kept(tmp_path / "a.tif", COLOUR)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_alpha_is_a_mask_once_nodata_has_a_rule(tmp_path, name):
    image = np.dstack([COLOUR, RIGHT_HALF * np.uint8(200)])
    path = save(tmp_path / name, image)
    assert_right_half_is_kept(path, image)
    assert_same(pages(path, nodata=7)[0, 0, 0], np.uint8([7, 7, 7, 0]))
    assert "`nodata='drop'` masks by it" in notes(run(path, transparency="ignore"))
    assert run(path, size=16, nodata="drop", transparency="white")["n_patches"] == 4


def test_nodata_of_a_palette_is_an_index_and_no_colour(tmp_path):
    indices = np.where(RIGHT_HALF, GREY % 2, 2).astype(np.uint8)
    colours = {0: (2, 2, 2), 1: (9, 8, 7), 2: (9, 8, 7)}
    path = write_with_gdal(tmp_path / "a.tif", indices, colours=colours, nodata=2, photometric="palette")
    assert_right_half_is_kept(path, np.uint8(list(colours.values()))[indices])


def test_nodata_in_an_aux_file_is_applied_and_its_statistics_change_nothing(tmp_path):
    path, image = tmp_path / "a.tif", (GREY | 1) * RIGHT_HALF
    tifffile.imwrite(path, image)
    stamp = run(path)["file_stamp"]
    band = '<PAMDataset><PAMRasterBand band="1">{}</PAMRasterBand></PAMDataset>'
    (tmp_path / "a.tif.aux.xml").write_text(band.format("<Histograms/>"))
    assert_same(run(path)["file_stamp"], stamp)
    (tmp_path / "a.tif.aux.xml").write_text(band.format("<NoDataValue>0.0E+00</NoDataValue><Scale>2</Scale>"))
    assert_right_half_is_kept(path, image * np.float32(2))
    assert "scale and offset" in notes(run(path, nodata=0))


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_gdals_scale_and_offset_are_applied_to_each_band(tmp_path, name):
    stored = np.where(RIGHT_HALF[..., None], COLOUR | 1, 0).astype("u2")
    with rasterio.open(write_with_gdal(tmp_path / "b.tif", stored, nodata=0), "r+") as file:
        file.scales, file.offsets = [0.5, 2, 1], [-1, 0, 100]
    rasterio.shutil.copy(tmp_path / "b.tif", tmp_path / name)
    expected = np.float32(stored * [0.5, 2, 1] + [-1, 0, 100])
    assert_same(
        pages(tmp_path / name, size=16, nodata="drop")[..., :3], [expected[:16, 16:], expected[16:, 16:]]
    )


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(("stated", "stored"), [("-3.40282e+38", -3.4028235e38), ("-9999.901", -9999.9)])
def test_nodata_that_was_stated_in_few_digits(tmp_path, byteorder, stated, stored):
    image = np.where(RIGHT_HALF, GREY, stored).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", image, byteorder=byteorder, extratags=[(42113, "s", 0, stated)])
    assert_right_half_is_kept(tmp_path / "a.tif", image)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", -3.4028235e38), ("f4", 9.96921e36), ("f8", 3.4028235e38), ("f8", -1.797e308)]
)
def test_an_undeclared_fill_is_named_and_not_learned_from(tmp_path, dtype, fill):
    image, named = np.where(RIGHT_HALF, GREY.astype(dtype), np.array(fill, dtype)), re.escape(f"{fill:g}")
    np.save(path := tmp_path / "a.npy", image)
    assert_right_half_is_kept(path, image)
    with pytest.raises(InputError, match=rf"a\.npy: it has pixels of {named}.*`nodata"):
        run(path)
    summary = ingest(path, tmp_path / "i.zarr", images=True)
    assert_same(as_images(tmp_path / "i.zarr").read(0).valid, [RIGHT_HALF])
    for each in (summary, run(path, size=16, nodata="drop"), run(path, nodata=0)):
        assert re.search(f"{named} were taken for nodata", notes(each))
    with pytest.raises(InputError, match=f"image 0 contains {named}"):
        as_images(image[None]).read(0)


@pytest.mark.parametrize(
    ("dtype", "mark"), [("i8", -9999), ("i8", -(2**63)), ("u8", 2**64 - 1), ("u4", 2**32 - 1)]
)
def test_nodata_of_wide_integers(tmp_path, dtype, mark):
    image = np.where(RIGHT_HALF, GREY.astype(dtype), np.array(mark, dtype))
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, str(mark))])
    assert_right_half_is_kept(tmp_path / "a.tif", image)


def test_a_colour_that_gdal_calls_nodata(tmp_path):
    image = np.where(RIGHT_HALF[..., None], COLOUR, np.uint8([255, 0, 7]))
    with rasterio.open(write_with_gdal(tmp_path / "a.tif", image), "r+") as file:
        file.update_tags(NODATA_VALUES="255 0 7")
    assert_right_half_is_kept(tmp_path / "a.tif", image)


def test_one_empty_band_of_a_satellite_scene_empties_the_pixel(tmp_path):
    image = noise(32, 32, 5, dtype="u2") | 1
    image[~RIGHT_HALF, 3] = 0
    assert_right_half_is_kept(write_with_gdal(tmp_path / "a.tif", image, nodata=0), image)


def test_an_aux_file_names_an_index_of_a_pictures_palette(tmp_path):
    indices, colours = np.where(RIGHT_HALF, GREY % 2, 2).astype(np.uint8), [2, 2, 2, 9, 8, 7, 9, 8, 7]
    picture = Image.fromarray(indices)
    picture.putpalette(colours)
    picture.save(tmp_path / "a.png")
    band = '<PAMRasterBand band="1"><NoDataValue>2</NoDataValue></PAMRasterBand>'
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert_right_half_is_kept(tmp_path / "a.png", np.uint8(colours).reshape(3, 3)[indices])
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{band}")
    with pytest.raises(InputError, match=r"\.aux\.xml file is damaged"):
        run(tmp_path)


def test_imagejs_calibration_is_applied(tmp_path):
    signed = noise(8, 8, dtype="i2")
    stored = (signed.astype(int) + 32768).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata={"cf": 0, "c0": -32768.0, "c1": 1.0})
    assert_same(pages(tmp_path), [signed.astype("f4")])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}},
    ],
)
def test_a_microscope_states_its_pixel_size(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    placement = json.loads(run(tmp_path)["image_placement"][0])
    assert {key: value for key, value in placement.items() if value} == {
        "pixel_size": [0.5, 0.25],
        "unit": "micrometer",
    }


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiles_that_were_never_written_are_nodata(tmp_path, compression):
    tiles = iter([COLOUR[:16, :16], None, COLOUR[16:, :16], None])
    options = {"shape": COLOUR.shape, "dtype": "u1", "tile": (16, 16), "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    assert_same(pages(tmp_path, size=16, nodata="drop"), [COLOUR[:16, :16], COLOUR[16:, :16]])
    assert "never written" in notes(run(tmp_path, nodata=255))


@pytest.mark.parametrize(
    "display", [{"colormap": np.array([RAMP * 0, RAMP * 0, RAMP])}, {"photometric": "miniswhite"}]
)
def test_imagej_display_tables_leave_the_intensities(tmp_path, display):
    tifffile.imwrite(tmp_path / "a.tif", GREY, description="ImageJ=1.54f\n", metadata=None, **display)
    result = run(tmp_path)
    assert_same(result["patches"], [GREY])
    assert "for display" in notes(result)


@pytest.mark.parametrize(("compression", "photometric"), [(33003, 2), (33003, 6), (33005, 2), (34712, 6)])
def test_the_colour_space_of_a_jpeg_2000_slide(tmp_path, compression, photometric):
    stored = (220, 120, 180) if (compression, photometric) == (33005, 2) else (157, 141, 173)
    tile = imagecodecs.jpeg2k_encode(np.full((32, 32, 3), stored, "u1"), codecformat="j2k", mct=False)
    options = {"shape": (32, 32, 3), "dtype": "u1", "tile": (32, 32), "photometric": "rgb", "metadata": None}
    tifffile.imwrite(tmp_path / "a.svs", iter([tile]), compression=compression, **options)
    with tifffile.TiffFile(tmp_path / "a.svs", mode="r+") as tiff:
        tiff.pages[0].tags[262].overwrite(photometric)
    assert np.abs(pages(tmp_path)[0] - np.array([220, 120, 180])).max() <= 1


@pytest.mark.parametrize("name", ["label image", "macro", "a.svs - Label", "a.czi #macro mask image"])
@pytest.mark.parametrize("container", ["ome", "description", "page name", "zarr", "npz"])
def test_a_slides_label_is_left_out_of_any_container(tmp_path, container, name):
    pictures = {"double label": COLOUR, name: noise(32, 32, 3, seed=1)}
    if container == "npz":
        np.savez(tmp_path / "a.npz", **pictures)
    elif container == "zarr":
        root = zarr.create_group(tmp_path / "a.zarr", attributes={"bioformats2raw.layout": 3})
        for index, (title, image) in enumerate(pictures.items()):
            scales = [{"name": title, "axes": list("yxc"), "datasets": [{"path": "0"}]}]
            root.create_group(str(index), attributes={"multiscales": scales}).create_array("0", data=image)
    else:
        with tifffile.TiffWriter(tmp_path / "a.tif", ome=container == "ome") as tiff:
            for title, image in pictures.items():
                options = {
                    "ome": {"metadata": {"Name": title}},
                    "description": {"description": title, "metadata": None},
                    "page name": {"extratags": [(285, "s", 0, title)], "metadata": None},
                }
                tiff.write(image, **options[container])
    result = run(tmp_path, channels="keep")
    assert_same(result["patches"], [COLOUR])
    assert "left out" in notes(result)


def test_a_label_that_only_the_ome_xml_of_a_zarr_names(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", attributes={"bioformats2raw.layout": 3}, zarr_format=2)
    scales = [{"axes": list("yx"), "datasets": [{"path": "0"}]}]
    for index, image in enumerate([GREY, ~GREY]):
        root.create_group(str(index), attributes={"multiscales": scales}).create_array("0", data=image)
    root.create_group("OME")
    xml = '<OME xmlns="urn:ome"><Image Name="tissue"/><Image Name="label image"/></OME>'
    (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(xml)
    assert_same(pages(tmp_path), [GREY])


def test_ycbcr_follows_its_own_weights_and_range(tmp_path):
    weights, limits = (2126, 10_000, 7152, 10_000, 722, 10_000), (16, 1, 235, 1, *(128, 1, 240, 1) * 2)
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "extratags": [(529, 5, 3, weights)]}
    tifffile.imwrite(tmp_path / "a.tif", COLOUR // 2 + 64, **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags[532].overwrite(limits)
    by_libtiff = imagecodecs.tiff_decode((tmp_path / "a.tif").read_bytes(), asrgb=True)[..., :3]
    assert np.abs(pages(tmp_path)[0].astype(int) - by_libtiff).max() <= 3  # It rounds each band first.
