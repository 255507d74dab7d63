import json

import numpy as np
import pytest
import tifffile

from distfrag import InputError
from tests.images.making import assert_same, noise, notes, pages, plain_grid, run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 7},
        {"tile": (16, 32), "compression": "zstd", "bigtiff": True},
        {"tile": (16, 16)},
        {"rowsperstrip": 9, "compression": "lzw", "predictor": True, "metadata": None},
    ],
)
def test_encodings(path, monkeypatch, dtype, options):
    pixels = noise(40, 50, 3, dtype=dtype)
    tifffile.imwrite(path, pixels, photometric="rgb", **options)
    assert_same(pages(path)[0], pixels)
    monkeypatch.setattr("distfrag._data.files.formats.tiff._PLAIN_CODECS", ())  # As a large file is read.
    assert_same(pages(path)[0], pixels)
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate", **options)
    assert_same(pages(path)[0], pixels)


@pytest.mark.parametrize(
    "options", [{}, {"tile": (128, 256)}, {"rowsperstrip": 100, "compression": "packbits"}]
)
def test_large_pages_are_read_by_region(path, options):
    pixels = noise(2, 1200, 2100)
    tifffile.imwrite(path, pixels, **options)
    assert_same(pages(path, size=(70, 90), max_pixels=300_000), plain_grid(pixels, (70, 90), (70, 90))[0])
    result = run(path, size=20, samples=40)
    for patch, page, y, x in zip(*(result[k] for k in ("patches", "page", "top", "left")), strict=True):
        assert_same(patch, pixels[page, y : y + 20, x : x + 20])


def test_small_scenes_are_read_together_but_named_and_placed_singly(tmp_path, monkeypatch):
    scenes = noise(5, 8, 8, dtype="f4")

    def write(number, value):
        scenes[number, 0, 0] = value
        tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 100 * number, 50, 0))]
        tifffile.imwrite(tmp_path / f"{number}.tif", scenes[number], extratags=tags, metadata=None)

    for number in range(5):
        write(number, 0)
    with monkeypatch.context() as patch:
        patch.setattr("distfrag._data.ingest.reading.open_reader", None)
        result = run(tmp_path)
    assert_same(result["patches"], scenes)
    assert [json.loads(text)["transform"][2] for text in result["image_placement"]] == [0, 100, 200, 300, 400]
    for value, options in [(np.nan, {}), (-3.4e38, {}), (-5, {"log": True})]:
        write(3, value)
        with pytest.raises(InputError, match=r"3\.tif"):
            run(tmp_path, **options)
    write(3, -3.4e38)
    (note,) = run(tmp_path, nodata=0)["notes"]
    assert (note["files"], note["example"]) == (1, str(tmp_path / "3.tif"))


def test_jpeg_compression_gives_rgb(path):
    pixels = np.full((40, 50, 3), (200, 30, 90), np.uint8)
    tifffile.imwrite(path, pixels, compression="jpeg", tile=(16, 16))
    assert np.abs(pages(path)[0, :32, :48].astype(int) - (200, 30, 90)).max() <= 2


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_low_depths_are_scaled_and_min_is_white_is_inverted(path, bits, photometric):
    dtype = np.uint16 if bits == 16 else np.uint8
    stored = (noise(8, 16, dtype=np.uint16) >> (16 - bits)).astype(bool if bits == 1 else dtype)
    if bits in (2, 4):  # Not every imagecodecs can pack these.
        packed = np.packbits(np.unpackbits(stored[..., None], axis=2)[..., -bits:].reshape(8, -1), axis=1)
        tifffile.imwrite(path, packed, photometric=photometric, metadata=None)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages[0].tags["ImageWidth"].overwrite(16)
            tiff.pages[0].tags["BitsPerSample"].overwrite(bits)
    else:
        tifffile.imwrite(path, stored, photometric=photometric)
    expected = stored.astype(dtype) * dtype(np.iinfo(dtype).max // (2**bits - 1))
    assert_same(pages(path)[0], ~expected if photometric == "miniswhite" else expected)


def test_palettes_keep_the_depth_of_their_colours(path):
    indices, table = noise(8, 9), noise(3, 256, dtype=np.uint16)
    tifffile.imwrite(path, indices, colormap=table)
    assert_same(pages(path)[0], table.T[indices])
    tifffile.imwrite(path, indices, colormap=(table >> 8) * 257)
    assert_same(pages(path)[0], (table >> 8).astype(np.uint8).T[indices])


def test_four_channels_go_by_metadata(path):
    pixels = np.full((6, 6, 4), (255, 0, 102, 51), np.uint8)
    for options, expected, note in [
        ({"photometric": "separated"}, (0, 204, 122), ""),
        ({"photometric": "rgb", "extrasamples": ["unassalpha"]}, (51, 0, 20), "laid on black"),
        ({"photometric": "rgb", "extrasamples": ["unspecified"]}, (255, 0, 102), "bands beyond"),
    ]:
        tifffile.imwrite(path, pixels, **options)
        result = run(path, channels="rgb", transparency="black")
        assert tuple(result["patches"][0, 0, 0]) == expected
        assert note in notes(result)
    assert_same(pages(path)[0], pixels)


@pytest.mark.parametrize("metadata", [None, {}])
def test_three_pages_are_not_rgb_unless_axes_says_so(path, metadata):
    pixels = noise(3, 8, 9)
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata=metadata)
    assert_same(pages(path), pixels)
    assert_same(pages(path, axes="CYX")[0], np.moveaxis(pixels, 0, 2))
    tifffile.imwrite(path, pixels, photometric="rgb", planarconfig="separate", metadata=metadata)
    assert_same(pages(path, axes="ZYX"), pixels)
    with pytest.raises(InputError, match=r"`axes='YX'` does not fit shape \(3, 8, 9\)"):
        run(path, axes="YX")


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"ome": True, "compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
    ],
)
def test_hyperstacks_give_pages_of_channels(path, options):
    pixels = noise(2, 4, 3, 8, 9, dtype=np.uint16)
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": "TZCYX"}, **options)
    expected = np.moveaxis(pixels, 2, -1).reshape(8, 8, 9, 3)
    assert_same(pages(path), expected)
    result = run(path)
    assert_same(result["patches"], np.floor(expected.mean(axis=3) + 0.5).astype(np.uint16))
    assert "averaged" in notes(result)


def test_ome_planes_in_other_files_are_neither_invented_nor_repeated(tmp_path):
    pixels = noise(2, 8, 9)
    plane = '<TiffData FirstZ="{0}" IFD="0"><UUID FileName="{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    for z in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" '
            'DimensionOrder="XYZCT" Type="uint8" SizeX="9" SizeY="8" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel SamplesPerPixel="1"/>{plane.format(0)}{plane.format(1)}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", pixels[z], description=xml, metadata=None, ome=False)
    result = run(tmp_path)
    assert_same(result["patches"], pixels)
    assert "several files" in notes(result)


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_of_mixed_sizes_keep_their_order_and_overviews_are_reported(path, metadata):
    images = [noise(8, 8), noise(4, 4), noise(8, 8, seed=1)]
    with tifffile.TiffWriter(path) as writer:
        for image in images:
            writer.write(image, metadata=metadata)
        writer.write(noise(4, 6), subfiletype=1, metadata=metadata)
    result = run(path, size=4)
    assert_same(result["patches"], plain_grid(images, (4, 4), (4, 4))[0])
    assert result["page"].tolist() == [0] * 4 + [1] + [2] * 4
    assert "left out" in notes(result)


@pytest.mark.parametrize(
    "options", [{"metadata": None}, {}, {"imagej": True}, {"ome": True}, {"compression": "lzw"}]
)
@pytest.mark.parametrize("kept", [0.2, 0.5, 0.8])
def test_a_truncated_stack_never_loses_pages_silently(path, options, kept):
    tifffile.imwrite(path, noise(6, 40, 40), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"a\.tif.*truncated"):
        run(path)


def test_an_unknown_colour_space_is_refused(path):
    tifffile.imwrite(path, noise(8, 8, 3), photometric="cielab")
    with pytest.raises(InputError, match="CIELAB"):
        run(path)


def test_recorded_axes_hold_however_the_writer_cut_the_pages(path):
    cube = noise(2, 8, 9, 5)
    tifffile.imwrite(path, cube, metadata={"axes": "ZYXC"})
    assert_same(pages(path), cube)


def test_imagej_channels_are_not_confused_with_colour_or_alpha(path):
    colour, channels = noise(2, 8, 9, 3), noise(2, 8, 9)
    tifffile.imwrite(path, colour, imagej=True)
    assert_same(pages(path), colour)
    tifffile.imwrite(path, channels, imagej=True, colormap=noise(3, 256, dtype=np.uint16))
    assert_same(pages(path)[0], np.moveaxis(channels, 0, 2))


def test_pages_keep_their_own_numbers_when_axes_make_more_of_them(path):
    with tifffile.TiffWriter(path) as tiff:
        for width in (8, 9):
            tiff.write(noise(3, 8, width), photometric="rgb", planarconfig="separate", metadata=None)
    assert run(path, axes="NYX", size=8)["page"].tolist() == list(range(6))
