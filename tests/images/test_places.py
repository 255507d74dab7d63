"""Where an image lies: from its own tags, its sidecars or its coordinates, to the map that is exported."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import rasterio
import rasterio.warp
import tifffile
import xarray
import zarr
from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint

from distfrag import jobs
from distfrag._data.exports.maps import _placement
from distfrag._data.files.formats.placement import Placement
from tests.images.making import assert_same, noise, notes, pages, run, save
from tests.rasters.test_export import results_of

IMAGE = noise(8, 12)
UTM, NORTH_UP = CRS.from_epsg(32631), Affine(10, 0, 500_000, 0, -10, 4_000_000)
WORLD = "10\n0\n0\n-10\n500005\n3999995\n"
PAM = "<PAMDataset><SRS>{}</SRS><GeoTransform>500000,10,0,4000000,0,-10</GeoTransform>{}</PAMDataset>"


def place_of(inputs, **options):
    return Placement(**json.loads(run(inputs, **options)["image_placement"][0]))


def exported(inputs, folder, **reading):
    jobs.export("maps", results_of(inputs, folder, **reading), folder / "maps")
    (path,) = (folder / "maps").glob("*.tif")
    return rasterio.open(path)


def write(path, **profile):
    with rasterio.open(path, "w", height=8, width=12, count=1, dtype="uint8", **profile) as file:
        file.write(IMAGE, 1)
    return path


@pytest.fixture
def server(tmp_path):
    """Serve the test's folder on loopback. Give its URL, and the list of what was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{serving.server_port}", asked
        serving.shutdown()


@pytest.mark.parametrize(
    ("name", "world"), [("a.tif", "a.tfw"), ("A.JPG", "A.JGW"), ("a.png", "a.pngw"), ("a.bmp", "a.wld")]
)
def test_a_world_file_places_its_image(tmp_path, name, world):
    path = save(tmp_path / name, IMAGE)
    (tmp_path / world).write_text(WORLD)
    assert Affine(*place_of(path).transform) == NORTH_UP
    assert not run(tmp_path)["passed_over"]


@pytest.mark.parametrize("how", ["folder", "zip", "gztar", "folder at a URL", "file at a URL"])
def test_sidecars_count_wherever_the_files_lie(tmp_path, server, how):
    (tmp_path / "in").mkdir()
    path = write(tmp_path / "in/a.tif", crs="EPSG:32632", transform=Affine.scale(3))
    band = '<PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand>'
    (tmp_path / "in/a.tif.aux.xml").write_text(PAM.format("EPSG:32631", band))
    tifffile.imwrite(f"{path}.msk", np.where(IMAGE > 99, 255, 0).astype("u1"))
    given = {
        "folder": path.parent,
        "folder at a URL": f"{server[0]}/in/",
        "file at a URL": f"{server[0]}/in/a.tif",
    }
    result = run(given.get(how) or shutil.make_archive(tmp_path / "a", how, path.parent), nodata=-1)
    assert_same(result["patches"], [np.where(IMAGE > 99, IMAGE * np.float32(2), -1)])
    place = Placement(**json.loads(result["image_placement"][0]))
    assert (CRS.from_wkt(place.crs), Affine(*place.transform), place.unit) == (UTM, NORTH_UP, "meter")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jp2"])
def test_no_file_sends_gdal_elsewhere(tmp_path, server, name):
    url, asked = server
    path = save(tmp_path / name, IMAGE)
    source = f"<SimpleSource><SourceFilename>/vsicurl/{url}/b.tif</SourceFilename></SimpleSource>"
    vrt = f'<VRTDataset rasterXSize="12" rasterYSize="8"><VRTRasterBand>{source}</VRTRasterBand></VRTDataset>'
    overviews = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/{url}/c.tif</MDI></Metadata>'
    band = '<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>'
    (tmp_path / f"{name}.aux.xml").write_text(PAM.format(f"{url}/crs", overviews + band))
    (tmp_path / f"{name}.ovr").write_text(vrt)
    assert_same(pages(path, nodata=0), [IMAGE])
    (tmp_path / f"{name}.msk").write_text(vrt)
    assert jobs.ingest([path, save(tmp_path / "d.png", IMAGE)], dry_run=True)["would_fail"]
    assert not asked


def test_no_mask_sends_gdal_elsewhere(tmp_path, server):
    url, asked = server
    item = f'<Item name="OVERVIEW_FILE" domain="OVERVIEWS">/vsicurl/{url}/c.tif</Item>'
    options = {"extratags": [(42112, "s", 0, f"<GDALMetadata>{item}</GDALMetadata>")], "metadata": None}
    tifffile.imwrite(f"{save(tmp_path / 'a.png', IMAGE)}.msk", IMAGE > 99, **options)
    assert_same(pages(tmp_path / "a.png", nodata=0), [IMAGE * (IMAGE > 99)])
    with tifffile.TiffWriter(tmp_path / "b.tif") as tiff:
        tiff.write(IMAGE, **options)
        tiff.write(IMAGE > 99, subfiletype=4, photometric="mask", metadata=None)
    assert run([tmp_path / "a.png", tmp_path / "b.tif"], nodata=0, on_error="skip")["n_files"] == 1
    assert not asked


@pytest.mark.parametrize("boxes", [{"GeoJP2": "NO"}, {"GMLJP2": "NO"}])
def test_either_box_places_jpeg_2000(tmp_path, boxes):
    place = place_of(write(tmp_path / "a.jp2", driver="JP2OpenJPEG", crs=UTM, transform=NORTH_UP, **boxes))
    assert (CRS.from_wkt(place.crs), Affine(*place.transform)) == (UTM, NORTH_UP)


def test_each_page_of_a_tiff_has_its_own_place(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=">") as tiff:
        for left in (100, 200):
            tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, left, 50, 0))]
            tiff.write(IMAGE, extratags=tags, metadata=None)
    assert [json.loads(text)["transform"][2] for text in run(tmp_path)["image_placement"]] == [100, 200]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_image_keeps_its_ground(tmp_path, orientation):
    numbers = np.arange(96, dtype="u1").reshape(8, 12)
    tifffile.imwrite(tmp_path / "a.tif", numbers, extratags=[(274, "H", 1, orientation)])
    (tmp_path / "a.tfw").write_text(WORLD)
    result = run(tmp_path)
    transform = Affine(*json.loads(result["image_placement"][0])["transform"])
    for (row, column), number in np.ndenumerate(result["patches"][0]):
        assert transform @ (column + 0.5, row + 0.5) == NORTH_UP @ (number % 12 + 0.5, number // 12 + 0.5)


def test_control_points_and_camera_models_reach_the_map(tmp_path):
    points = [GroundControlPoint(row, column, 5 * column, 7 * row) for row in (0, 8) for column in (0, 12)]
    lists = {
        f"{axis}_{part}_coeff": [1.0] + [0.0] * 19 for axis in ("line", "samp") for part in ("num", "den")
    }
    numbers = {f"{a}_{b}": 2.0 for a in ("height", "lat", "long", "line", "samp") for b in ("off", "scale")}
    path = write(tmp_path / "a.tif", crs=UTM, gcps=points, rpcs=rasterio.rpc.RPC(**lists, **numbers))
    with rasterio.open(path) as source, exported(path, tmp_path / "same") as made:
        assert made.rpcs == source.rpcs
    with exported(path, tmp_path / "half", resize=(4, 6)) as made:
        assert [(p.row, p.col, p.x, p.y) for p in made.gcps[0]] == [
            (p.row / 2, p.col / 2, p.x, p.y) for p in points
        ]
        assert made.gcps[1] == UTM


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_a_camera_model_follows_a_turned_and_resized_image(tmp_path, orientation):
    def terms(*first):
        return [*first, *[0.0] * (20 - len(first))]

    numbers = {f"{a}_{b}": 1.0 for a in ("height", "lat", "long") for b in ("off", "scale")}
    numbers |= {"line_off": 4, "line_scale": 3, "samp_off": 6, "samp_scale": 5}
    lists = {"line_num_coeff": terms(0, 0.2, -1), "samp_num_coeff": terms(0, 1, 0.1)}
    camera = rasterio.rpc.RPC(line_den_coeff=terms(1), samp_den_coeff=terms(1, 0.1), **lists, **numbers)
    image, ground = np.zeros((8, 12), "u1"), (1.5, 0.7)
    with rasterio.transform.RPCTransformer(camera) as model:
        row, column = model.rowcol(*ground, op=float)
    image[int(row), int(column)] = 255
    with tifffile.TiffFile(write(tmp_path / "gdal.tif", rpcs=camera)) as tiff:
        tags = [(274, "H", 1, orientation), (50844, "d", 92, tiff.pages[0].tags[50844].value)]
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=tags)
    places = []
    for resize in (None, (4, 3)):
        result = run(tmp_path / "a.tif", resize=resize)
        kept = rasterio.rpc.RPC.from_gdal(dict(json.loads(result["image_placement"][0])["rpcs"]))
        with rasterio.transform.RPCTransformer(kept) as model:
            places.append(np.divide(model.rowcol(*ground, op=float), result["patch_shape"]))
        if not resize:
            assert result["patches"][0][tuple((places[0] * result["patch_shape"]).astype(int))] == 255
    np.testing.assert_allclose(*places)


def cube(path, mapping, y=None, x=None, units="m"):
    axes = {} if y is None else {"y": ("y", y, {"units": units}), "x": ("x", x, {"units": units})}
    variables = {"a": (("y", "x"), IMAGE, {"grid_mapping": "crs"}), "crs": ((), 0, mapping)}
    xarray.Dataset(variables, axes).to_zarr(path, consolidated=False)
    return path


@pytest.mark.parametrize("part", ["", "::a", "/a"])
@pytest.mark.parametrize("units", ["m", "km"])
@pytest.mark.parametrize("by_numbers", [False, True])
def test_coordinates_are_brought_to_the_unit_of_their_system(tmp_path, part, units, by_numbers):
    metres = {"m": 1, "km": 1000}[units]
    y, x = (3_999_995 - 10 * np.arange(8)) / metres, (500_005 + 10 * np.arange(12)) / metres
    numbers = {
        "grid_mapping_name": "transverse_mercator",
        "longitude_of_central_meridian": 3,
        "scale_factor_at_central_meridian": 0.9996,
        "false_easting": 500_000 / metres,
    }
    path = cube(tmp_path / "a.zarr", numbers if by_numbers else {"crs_wkt": UTM.to_wkt()}, y, x, units)
    place = place_of(f"{path}{part}")
    assert Affine(*place.transform).almost_equals(NORTH_UP)
    same_point = rasterio.warp.transform(CRS.from_wkt(place.crs), UTM, [400_000], [4_000_000])
    np.testing.assert_allclose(same_point, [[400_000], [4_000_000]])


def test_a_stated_transform_serves_without_coordinates(tmp_path):
    mapping = {"spatial_ref": UTM.to_wkt(), "GeoTransform": "500000 10 0 4000000 0 -10"}
    with exported(cube(tmp_path / "a.zarr", mapping), tmp_path) as made:
        assert (made.crs, made.transform) == (UTM, NORTH_UP)
    assert (
        "cannot hold the place of 1"
        in jobs.export("maps", tmp_path / "r.zarr", tmp_path / "png", format="png")["note"]
    )


def test_a_system_that_geotiff_cannot_hold_goes_beside_the_map(tmp_path):
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 39.25,
        "grid_north_pole_longitude": -162,
    }
    path = cube(tmp_path / "a.zarr", mapping, np.arange(8.0), np.arange(12.0), "degrees")
    with exported(path, tmp_path) as made:
        assert "39.25" in made.crs.to_wkt()
    jobs.export("maps", tmp_path / "r.zarr", tmp_path / "maps", format="png", overwrite=True)
    assert [each.name for each in (tmp_path / "maps").glob("[!.]*")] == ["a.png"]


def test_a_place_that_is_no_grid_gets_a_note(tmp_path):
    path = cube(tmp_path / "a.zarr", {"crs_wkt": UTM.to_wkt()}, np.arange(8.0) ** 2, np.arange(12.0))
    assert "place was not kept" in notes(run(path))


@pytest.mark.parametrize("version", ["0.5", "0.6"])
def test_ome_zarr_keeps_its_channels_and_translation(tmp_path, version):
    axes = [{"name": "stain", "type": "channel"}, *({"name": name, "unit": "micrometer"} for name in "yx")]
    steps = [
        {"type": "scale", "scale": [1, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 100, 200]},
    ]
    image = {"axes": axes}
    if version == "0.6":
        image = {
            "coordinateSystems": [{"name": "other", "axes": axes[::-1]}, {"name": "stage", "axes": axes}]
        }
        steps = [{"type": "sequence", "transformations": steps, "output": {"name": "stage"}}]
    image["datasets"] = [{"path": "0", "coordinateTransformations": steps}]
    group = zarr.create_group(tmp_path / "a.ome.zarr", attributes={"ome": {"multiscales": [image]}})
    group.create_array("0", data=np.stack([IMAGE, ~IMAGE]))
    assert_same(pages(tmp_path), [np.dstack([IMAGE, ~IMAGE])])
    with exported(tmp_path / "a.ome.zarr", tmp_path) as made:
        assert made.xy(0, 0) == (200, 100)
    assert "note" not in jobs.export("maps", tmp_path / "r.zarr", tmp_path / "ome", format="ome-zarr")
    (scales,) = zarr.open_group(tmp_path / "ome/a.ome.zarr", mode="r").attrs["multiscales"]
    assert scales["datasets"][0]["coordinateTransformations"][1]["translation"] == [100, 200]


def test_the_place_in_an_earlier_store_is_still_read():
    keys = [1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32631]
    tags = [
        [33550, 12, 3, [10.0, 10.0, 0.0], True],
        [33922, 12, 6, [0, 0, 0, 500_000.0, 4_000_000.0, 0], True],
        [34735, 3, 16, keys, True],
        [34737, 2, 0, "WGS 84|", True],
    ]
    place = _placement(json.dumps({"pixel_size": [10, 10], "unit": "meter", "geotiff": tags}))
    assert (CRS.from_wkt(place.crs), Affine(*place.transform)) == (UTM, NORTH_UP)
    assert _placement('{"pixel_size": [2, 1], "unit": null, "geotiff": []}').pixel_size == [2, 1]


def test_plain_files_load_neither_rasterio_nor_xarray(tmp_path):
    for name in ("a.png", "a.jpg", "a.tif", "a.jp2"):
        save(tmp_path / "in" / name, IMAGE)
    zarr.create_array(tmp_path / "in/a.zarr", data=IMAGE)
    program = "import sys, distfrag; distfrag.ingest(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", program, tmp_path / "in", tmp_path / "p.zarr"]
    assert not {"rasterio", "xarray"} & set(subprocess.check_output(command, text=True).split())
