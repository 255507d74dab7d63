"""JPEG 2000, PNM, AVIF, HDF5, MRC and Parquet, and the formats that are only named."""

import gzip
import io
import json
import shutil
import struct

import imagecodecs
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tifffile
from PIL import Image

from distfrag import InputError, ingest
from distfrag._data.files.formats.signatures import why_unread
from tests.images.making import assert_same, noise, notes, pages, run, save

STACK = noise(5, 12, 10, dtype=np.uint16)


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("image", "bits", "depth"),
    [
        (noise(12, 10), 8, "uint8"),
        (noise(12, 10, 4), 8, "uint8"),
        (noise(12, 10, 3, dtype=np.uint16), 16, "uint16"),
        (STACK[0] >> 4, 12, "uint12"),
        (noise(12, 10, dtype=np.int16), 16, "int16"),
    ],
)
def test_jpeg_2000_keeps_its_depth(tmp_path, container, image, bits, depth):
    data = imagecodecs.jpeg2k_encode(image, codecformat=container, bitspersample=bits, reversible=True)
    (tmp_path / "a").write_bytes(data)
    result = run(tmp_path, channels="keep")
    assert_same(result["patches"], [image])
    assert result["depths"] == {depth: 1}
    (tmp_path / "a").write_bytes(data[:-40])
    with pytest.raises(InputError, match="truncated"):
        run(tmp_path)


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("white", [255, 4095, 65535, 15])
def test_pnm_keeps_its_depth(tmp_path, is_plain, channels, white):
    image = (noise(6, 7, *channels, dtype=np.uint16) & white).astype("u1" if white < 256 else "u2")
    head = f"P{2 + len(channels) + (0 if is_plain else 3)}\n# made here\n7 6\n{white}\n".encode()
    text = " ".join(map(str, image.ravel())).encode()
    data = head + (text if is_plain else image.astype(image.dtype.newbyteorder(">")).tobytes())
    (tmp_path / "a.pnm").write_bytes(data)
    assert_same(pages(tmp_path), [image * (17 if white == 15 else 1)])
    (tmp_path / "a.pnm").write_bytes(data[:-9])
    with pytest.raises(InputError, match="truncated"):
        run(tmp_path)


def test_pnm_bitmaps_and_floats(tmp_path):
    bits, floats = noise(6, 7) > 127, noise(6, 7, dtype="f4")
    assert_same(pages(save(tmp_path / "a.pbm", bits)), [bits * np.uint8(255)])
    assert_same(pages(save(tmp_path / "a.pfm", floats)), [floats])


def test_avif_is_turned_upright_and_keeps_its_depth(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / "a.avif", noise(12, 10, 3), exif=exif)
    with Image.open(path) as image:
        assert_same(pages(path), [np.rot90(np.asarray(image), -1)])
    for deep in (noise(12, 10, 3, dtype=np.uint16) >> 6, STACK[0] >> 6):
        path.write_bytes(imagecodecs.avif_encode(deep, level=100, bitspersample=10, speed=10))
        result = run(path, channels="keep")
        assert_same(result["patches"], [deep])
        assert result["depths"] == {"uint10": 1}


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 5, 5), "compression": "gzip"}])
def test_hdf5_images_are_told_from_tables_and_may_be_named(tmp_path, options):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "in/a.h5"
    path.parent.mkdir()
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("scan/raw", data=STACK.astype(">u2"), **options)
        file["same"], file["soft"] = file["scan/raw"], h5py.SoftLink("/scan/raw")
        file["truth"], file["meta/table"], file["title"] = STACK // 2, np.ones((5, 9)), "text"
        file["away"] = h5py.ExternalLink("gone.h5", "/data")
    result = run(path.parent)
    assert_same(result["patches"], np.concatenate([STACK, STACK // 2]))
    assert all(words in notes(result) for words in ("meta/table", "FILE::NAME", "other files"))
    assert_same(pages(f"{path}::/scan/raw"), STACK)
    assert_same(pages(f"{path.parent}/*.h5::truth"), STACK // 2)
    assert_same(pages(shutil.make_archive(tmp_path / "a", "zip", path.parent)), result["patches"])
    with pytest.raises(InputError, match=r"no array nothing; name one of .*truth"):
        run(f"{path}::nothing")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        run(path)


def test_netcdf_is_read_by_its_dimensions_and_conventions(tmp_path):
    h5py = pytest.importorskip("h5py")
    stored = noise(2, 6, 3, dtype=np.int8).astype("i2")
    with h5py.File(tmp_path / "a.nc", "w") as file:
        variable = file.create_dataset("t", (3, 6, 3), "i2", fillvalue=-32767)
        variable[:2] = stored
        variable.attrs.update(scale_factor=[0.5], add_offset=[270.0], coordinates=np.bytes_("area"))
        for axis, (name, size) in enumerate({"time": 3, "lon": 6, "lat": 3}.items()):
            file[name] = np.arange(size)
            file[name].make_scale(name)
            variable.dims[axis].attach_scale(file[name])
        file["area"] = np.ones((3, 6, 3))
    assert_same(pages(tmp_path, nodata="drop"), (stored * 0.5 + 270).astype("f4").swapaxes(1, 2))


def test_hdf5_that_needs_something_else_says_what(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = STACK
    layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "data", STACK.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert_same(pages(tmp_path / "a.h5"), STACK)
    with h5py.File(tmp_path / "part.h5", "a") as file:
        assert_same(pages(tmp_path / "a.h5"), STACK)
        file.move("data", "other")
    with pytest.raises(InputError, match=r"part\.h5::data, which is not there"):
        run(tmp_path / "a.h5")
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match=r"part\.h5, which is not there"):
        run(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=STACK, compression=65_000, allow_unknown_filter=True)
    with pytest.raises(InputError, match="install hdf5plugin"):
        run(tmp_path / "a.h5")


@pytest.mark.parametrize("terms", [{}, {"mode": "a"}, {"locking": False}, {"locking": True}, {"swmr": True}])
def test_hdf5_that_the_caller_has_open_is_read(tmp_path, terms):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["data"] = STACK
    with h5py.File(tmp_path / "a.h5", **terms) as file:
        assert_same(pages(tmp_path), STACK)
        assert_same(file["data"][:], STACK)


def test_tables_and_models_beside_images_are_passed_over(tmp_path):
    h5py = pytest.importorskip("h5py")
    save(tmp_path / "a.png", STACK[0])
    pyarrow.parquet.write_table(pyarrow.table({"hash": [b"abc"], "label": [1]}), tmp_path / "labels.parquet")
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["kernel"], file.attrs["keras_version"] = np.ones((3, 3, 3, 3)), "2.4"
    result = run(tmp_path)
    assert (result["n_patches"], result["passed_over"]) == (1, {".h5": 1, ".parquet": 1})
    with pytest.raises(InputError, match="no column of image bytes"):
        run(tmp_path / "labels.parquet")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f4"])
def test_mrc_is_read_as_mrcfile_reads_it(tmp_path, dtype, compression):
    mrcfile = pytest.importorskip("mrcfile")
    stack = noise(3, 12, 4, dtype=np.dtype(dtype).newbyteorder("="))
    with mrcfile.new(tmp_path / "a.map", stack.astype(dtype), compression) as file:
        file.voxel_size = (1.5, 2, 3)
        file.set_extended_header(np.zeros(10, "V4"))
    result = run(tmp_path)
    assert_same(result["patches"], stack)
    assert json.loads(result["image_placement"][0])["pixel_size"] == [2, 1.5]


def test_old_mrc_files_and_imods_unsigned_bytes(tmp_path):
    mrcfile = pytest.importorskip("mrcfile")
    mrcfile.write(tmp_path / "a.mrc", noise(6, 7).view("i1"))
    data = bytearray((tmp_path / "a.mrc").read_bytes())
    data[152:160], data[208:216] = struct.pack("<2i", 1146047817, 0), bytes(8)
    (tmp_path / "a.mrc").write_bytes(data)
    assert_same(pages(tmp_path), [noise(6, 7)])


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    monkeypatch.setattr("distfrag._data.files.formats.signatures._EXTRAS", {"HDF5": ("no_h5py", "hdf5")})
    why_unread.cache_clear()
    with pytest.raises(InputError, match=r"install 'distfrag\[hdf5\]'"):
        run(tmp_path)
    why_unread.cache_clear()


@pytest.mark.parametrize("as_records", [True, False])
def test_each_row_of_a_parquet_table_is_a_file(tmp_path, as_records):
    images = noise(50, 6, 7)
    cells = [imagecodecs.png_encode(image) for image in images]
    cells[0], cells[30] = None, cells[30][:-30]
    column = [cell and {"bytes": cell, "path": "a.png"} for cell in cells] if as_records else cells
    table = pyarrow.table({"mask": [cells[1]] * 50, "image": column, "caption": ["P1 2 3 "] * 50})
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(table, path, row_group_size=20)
    result = run(tmp_path, on_error="skip")
    assert_same(result["patches"], np.delete(images, [0, 30], axis=0))
    assert [each["file"] for each in result["skipped"]] == [f"{path}::image/00", f"{path}::image/30"]
    assert "left out: mask" in notes(result)
    assert_same(pages(f"{path}::mask"), [images[1]] * 50)
    pyarrow.parquet.write_table(table.rename_columns(["left", "right", "caption"]), path)
    with pytest.raises(InputError, match="left, right; name one"):
        run(path)


NIFTI = struct.pack("<i340x4s", 348, b"n+1\0")
FOREIGN = {
    "a.dcm": (b"II*\0\x20\xa1\7".ljust(128, b"\0") + b"DICM\2\0", "DICOM.*dcmj2pnm"),
    "a.tif": (bytes(128) + b"DICM\2\0", "DICOM"),
    "a.nii": (NIFTI, "NIfTI.*nibabel"),
    "a.nii.gz": (gzip.compress(NIFTI), "NIfTI"),
    "a.fits": (b"SIMPLE  =" + b"T".rjust(21).ljust(2871), "FITS.*astropy"),
    "a.nc": (b"CDF\1\0\0\0\0", "NetCDF-3.*nccopy"),
    "a.czi": (b"ZISRAWFILE\0", "CZI.*bfconvert"),
    "a.jpg": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIF.*magick"),
    "a.jls": (b"\xff\xd8\xff\xf7\0\x0b", "JPEG LS"),
    "a.vrt": (b'<VRTDataset rasterXSize="2">', "VRT.*gdal_translate"),
    "a.7z": (b"7z\xbc\xaf\x27\x1c\0\4", "7-Zip.*unpack"),
    "a.nef": (b"MM\0*", "camera raw"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_known_format_is_named_with_a_way_to_convert_it(tmp_path, name):
    content, words = FOREIGN[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words) as refusal:
        run(tmp_path / name)
    assert not any(word in str(refusal.value) for word in ("corrupt", "truncated", "damaged", "repair"))
    save(tmp_path / "b.png", STACK[0])
    summary = ingest(tmp_path, dry_run=True)
    kinds = [each["kind"] for each in summary["skipped"]]
    assert kinds == ["unsupported"] if name in ("a.tif", "a.jpg") else "does not read" in notes(summary)


def test_old_style_jpeg_in_tiff_is_named(tmp_path):
    jpeg = io.BytesIO()
    Image.fromarray(noise(16, 16)).save(jpeg, "JPEG")
    scan = jpeg.getvalue().partition(b"\xff\xda")[2][8:]
    tifffile.imwrite(tmp_path / "a.tif", iter([scan]), shape=(16, 16), dtype="u1", compression=7)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(6)
    with pytest.raises(InputError, match=r"old-style JPEG.*convert it"):
        run(tmp_path)
