"""Grids, samples, channels, depths, alpha and holes."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from distfrag import InputError, ingest
from distfrag._data.images.images import as_images
from distfrag._data.ingest.layout import Draws
from distfrag._runtime.stores import arrays
from distfrag._runtime.stores.store import open_store
from tests.images.making import assert_same, noise, notes, pages, plain_grid, png_bytes, run, save
from tests.images.rereading import read_source


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def geotiff(path, pixels, nodata, **options):
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, str(nodata))], **options)
    return path


@given(
    st.lists(st.tuples(pairs(1, 14), st.integers(1, 3)), min_size=1, max_size=3),
    pairs(1, 5),
    pairs(1, 6),
    st.none() | st.just((1, 2, 9, 20)),
    st.sampled_from(["png", "tif"]),
)
def test_grids_match_plain_loops_whatever_the_blocks(shapes, size, stride, frame, suffix):
    images = [noise(*shape, 3, seed=seed) for shape, count in shapes for seed in range(count)]
    expected, origins = plain_grid(images, size, stride, frame)
    assume(len(expected))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_MAX_BLOCK_ROWS", 1 + len(expected) // 3)
        for number, image in enumerate(images):
            save(Path(folder, f"{number}.{suffix}"), image)
        result = run(folder, size=size, stride=stride, frame=frame, channels="rgb")
    assert_same(result["patches"], expected)
    assert list(zip(result["source"], result["top"], result["left"], strict=True)) == origins
    assert result["too_small"] == len(images) - len({origin[0] for origin in origins})
    assert list(zip(result["image_height"], result["image_width"], strict=True)) == [
        i.shape[:2] for i in images
    ]


def test_samples_are_seeded_distinct_sorted_and_inside_the_frame(tmp_path):
    images = [noise(30, 40, seed=seed) for seed in range(3)]
    for number, image in enumerate(images):
        save(tmp_path / f"{number}.png", image)
    first, again, other = (run(tmp_path, size=5, samples=200, frame="2,3,20,30", seed=s) for s in (1, 1, 2))
    every, origins = plain_grid(images, (5, 5), (1, 1), (2, 3, 20, 30))
    drawn = [origins.index(o) for o in zip(first["source"], first["top"], first["left"], strict=True)]
    assert drawn == sorted(set(drawn))
    assert len(drawn) == 200
    assert_same(first["patches"], every[drawn])
    assert_same(first["patches"], again["patches"])
    assert (first["patches"] != other["patches"]).any()


@pytest.mark.parametrize(("population", "count"), [(10_000, 10_000), (50_000, 20_000), (10**15, 20_000)])
def test_draws_are_uniform_and_any_part_can_be_drawn_alone(population, count):
    draws = Draws(population, count, seed=0)
    whole = draws.take(0, count)
    assert len(whole) == count
    assert (np.diff(whole) > 0).all()
    assert 0 <= whole[0] <= whole[-1] < population
    assert np.abs(whole / population - np.arange(count) / count).max() < 1.63 / count**0.5  # Kolmogorov, 1%.
    assert_same(draws.take(4000, 9001), whole[4000:9001])


@pytest.mark.parametrize(("dtype", "full"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_log(tmp_path, dtype, full):
    np.save(tmp_path / "a", noise(6, 6, dtype=dtype))
    actual = pages(tmp_path, log=True)[0]
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, np.log(noise(6, 6, dtype=dtype) / full + 0.01), atol=1e-6)


def test_sixteen_bit_colour_gives_sixteen_bit_grey(tmp_path):
    pixels = noise(6, 6, 3, dtype=np.uint16)
    pixels[0, 0] = 65535
    (tmp_path / "a.png").write_bytes(png_bytes(pixels, 16, 2))
    grey = run(tmp_path)["patches"][0]
    assert grey[0, 0] == 65535
    assert np.abs(grey - pixels @ [0.299, 0.587, 0.114]).max() < 1


def test_mixed_collections_name_two_files_and_the_option(tmp_path):
    save(tmp_path / "a.png", noise(6, 6))
    for pixels, options, message in [
        (noise(6, 7), {}, r"a\.png is 6x6 and .*b\.png is 6x7.*`size`"),
        (noise(6, 6, dtype=np.uint16), {}, r"a\.png is uint8 and .*b\.png is uint16.*`depth"),
        (noise(6, 6, 3), {"channels": "keep"}, r"a\.png is 1-channel and .*b\.png is 3-channel.*`channels"),
    ]:
        save(tmp_path / "b.png", pixels)
        with pytest.raises(InputError, match=message):
            run(tmp_path, **options)


def test_depth_rescales_on_request_and_never_clips(tmp_path):
    narrow = noise(6, 6)
    wide = narrow.astype(np.uint16) * 257
    save(tmp_path / "a.png", narrow)
    save(tmp_path / "b.png", wide)
    assert_same(pages(tmp_path, depth="uint8"), [narrow, narrow])
    assert_same(pages(tmp_path, depth="uint16"), [wide, wide])
    assert_same(pages(tmp_path, depth="float32"), np.float32([narrow / 255, wide / 65535]))
    np.save(tmp_path / "c", np.full((6, 6), -0.5))
    with pytest.raises(InputError, match=r"c\.npy.*would clip"):
        run(tmp_path, depth="uint8")
    with pytest.raises(InputError, match=r"c\.npy.*`log`.*negative"):
        run(tmp_path / "c.npy", log=True)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("options", [{"depth": "uint8"}, {"depth": "float32"}, {"log": True}])
def test_wide_integers_are_kept_but_never_scaled_to_black(tmp_path, dtype, options):
    np.save(tmp_path / "a", pixels := noise(6, 6).astype(dtype))
    assert_same(pages(tmp_path), [pixels])
    with pytest.raises(InputError, match=rf"a\.npy is {dtype}, which does not say what value is white"):
        run(tmp_path, **options)


def test_the_scale_of_floats_among_integers_and_doubtful_axes_are_noted(tmp_path):
    np.save(tmp_path / "a", noise(3, 6, 6).astype(np.float32))
    assert [each["note"] for each in run(tmp_path)["notes"]] == [
        "axes were taken to be NYX (`axes` sets them)"
    ]
    save(tmp_path / "b.png", noise(6, 6))
    assert "floats were taken to run from 0 to 1" in str(run(tmp_path, depth="float32")["notes"])


def test_a_sound_file_is_not_blamed_for_a_setting(tmp_path):
    np.save(tmp_path / "a", np.full((6, 6), np.nan))
    with pytest.raises(InputError, match=r"-100; fill with a `nodata` value of 0 or more$"):
        run(tmp_path, nodata=-100, log=True)


def test_alpha_rules(tmp_path):
    path = save(tmp_path / "a.png", np.full((2, 2, 4), (200, 100, 0, 51), np.uint8))
    for channels, rule, expected in [
        ("rgb", "ignore", [200, 100, 0]),
        ("rgb", "black", [40, 20, 0]),
        ("rgb", "white", [244, 224, 204]),
        ("keep", "ignore", [200, 100, 0, 51]),
        ("keep", "black", [40, 20, 0]),
    ]:
        assert pages(path, channels=channels, transparency=rule)[0, 0, 0].tolist() == expected
    save(path, np.full((2, 2, 2), (200, 51), np.uint8))
    assert pages(path, channels="rgb", transparency="ignore")[0, 0, 0].tolist() == [200] * 3


@pytest.mark.parametrize(
    ("dtype", "hole", "declared"),
    [
        ("f4", np.nan, "nan"),
        ("f8", np.inf, "nan"),
        ("i2", -9999, -9999),
        ("f4", -3.4028235e38, -3.4028235e38),
    ],
)
def test_hole_rules(tmp_path, monkeypatch, dtype, hole, declared):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 7)
    image = np.arange(400, dtype=dtype).reshape(20, 20)
    image[6:13, 1:] = image[17, 5] = hole
    path, is_hole = geotiff(tmp_path / "a.tif", image, declared), ~np.isin(image, np.arange(400))
    with pytest.raises(InputError, match=r"a\.tif.*NaN.*`nodata"):
        run(path, size=2)
    assert run(path, size=2, frame=(0, 0, 6, 20))["n_patches"] == 30
    assert_same(pages(path, nodata=-1)[0], np.where(is_hole, -1, image))

    every, origins = plain_grid([image], (2, 2), (2, 2))
    whole = ~plain_grid([is_hole], (2, 2), (2, 2))[0].any(axis=(1, 2))
    result = run(path, size=2, nodata="drop")
    assert_same(result["patches"], every[whole])
    assert result["top"].tolist() == np.array(origins)[whole, 1].tolist()
    assert result["nodata_patches"] == 41


def test_a_colour_with_one_zero_is_not_nodata(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.array([[[255, 0, 0], [0, 0, 0]]], np.uint8), 0, photometric="rgb")
    assert pages(path, size=1, nodata="drop").tolist() == [[[[255, 0, 0]]]]
    assert "set to 7" in notes(run(path, nodata=7))
    with pytest.raises(InputError, match="`nodata=-1` is not a value"):
        run(path, nodata=-1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 9}, r"larger than every image.*a\.png, 6x8.*`size`"),
        ({"size": 0}, "`size` must be"),
        ({"size": "3by3"}, "`size` must be"),
        ({"resize": "1x2x3"}, "`resize` must be"),
        ({"stride": 2}, "needs `size`"),
        ({"size": 2, "stride": 2, "samples": 2}, "one of them"),
        ({"size": 6, "samples": 4}, "more than the 3"),
        ({"frame": "1,2,3"}, "four numbers"),
        ({"frame": (3, 3, 1, 1)}, "no room"),
        ({"frame": (10, 10, 20, 20)}, "outside every image"),
        ({"channels": "cmyk"}, "`channels` must be"),
        ({"nodata": "nan"}, "`nodata` must be"),
        ({"axes": "NCY"}, "one Y and one X"),
    ],
)
def test_bad_settings(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(save(tmp_path / "a.png", noise(6, 8)), **options)


def test_resize_brings_upright_images_of_mixed_sizes_to_one(tmp_path):
    images = [noise(30, 20, 3), noise(5, 7, 3), noise(8, 12, 3), noise(1100, 1000, 3)]
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "in/0.png", np.rot90(images[0]), exif=exif)
    for number, suffix in enumerate(["bmp", "png", "tif"], 1):
        save(tmp_path / f"in/{number}.{suffix}", images[number])
    expected = np.array([Image.fromarray(each).resize((12, 8), Image.Resampling.BILINEAR) for each in images])
    summary = ingest(tmp_path / "in", tmp_path / "p.zarr", resize="8x12", channels="rgb")
    store = open_store(tmp_path / "p.zarr")
    assert_same(store["patches"].read(), expected)
    assert "resized to 8x12, which changed the aspect ratio" in notes(summary)
    assert_same(read_source(store, 0), expected[0])
    cut = pages(tmp_path / "in", resize=(8, 12), size=4, frame=(4, 0, 8, 8))
    assert_same(cut, plain_grid(expected, (4, 4), (4, 4), (4, 0, 8, 8))[0])
    ingest(tmp_path / "in", tmp_path / "i.zarr", resize="8x12", channels="rgb", images=True)
    assert_same(as_images(tmp_path / "i.zarr").read(3).pixels[0], expected[3])


def test_resize_keeps_the_depth_and_blends_no_nodata_into_pixels(tmp_path):
    image = np.full((16, 16), 40_000, np.uint16)
    image[:, :3] = 0
    result = run(geotiff(tmp_path / "a.tif", image, 0), resize=8, size=(8, 1), nodata="drop")
    assert result["left"].tolist() == [2, 3, 4, 5, 6, 7]
    assert_same(result["patches"], np.full((6, 8, 1), 40_000, np.uint16))
