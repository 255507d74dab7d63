import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from distfrag import InputError
from tests.images.making import (
    PNG_CHANNELS,
    assert_same,
    noise,
    notes,
    pages,
    plain_grid,
    png_bytes,
    png_chunk,
    run,
    save,
)

PNG_KINDS = [(0, bits) for bits in (1, 2, 4, 8, 16)] + [(c, bits) for c in (2, 4, 6) for bits in (8, 16)]


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(("colour", "bits"), PNG_KINDS)
def test_png_of_every_type_keeps_its_values(tmp_path, colour, bits):
    samples = noise(5, 7, PNG_CHANNELS[colour], dtype=np.uint16) >> (16 - bits)
    (tmp_path / "a.png").write_bytes(png_bytes(samples, bits, colour))
    expected = samples if bits == 16 else (samples * (255 // (2**bits - 1))).astype(np.uint8)
    assert_same(pages(tmp_path)[0], expected.squeeze())


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_png_palettes_are_expanded(tmp_path, bits):
    table, indices = noise(2**bits, 3), noise(5, 7) >> (8 - bits)
    (tmp_path / "a.png").write_bytes(png_bytes(indices, bits, 3, png_chunk(b"PLTE", table.tobytes())))
    assert_same(pages(tmp_path)[0], table[indices])


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "L", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("a.webp", "RGB", {}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.bmp", "RGB", {}),
        ("a.bmp", "P", {}),
        ("a.bmp", "1", {}),
        ("a.gif", "P", {}),
        ("a.gif", "L", {}),
    ],
)
def test_pictures_match_pillow(tmp_path, name, mode, options):
    Image.fromarray(noise(20, 30, 3)).convert(mode).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        for channels, plain_mode in (("rgb", "RGB"), ("grey", "L")):
            expected = np.asarray(image.convert("RGB").convert(plain_mode), int)
            assert np.abs(pages(tmp_path, channels=channels)[0] - expected).max() <= (name == "a.jpg")


def test_twelve_bit_jpeg(tmp_path):
    data = imagecodecs.jpeg8_encode(np.full((16, 16), 4000, np.uint16), level=100, bitspersample=12)
    (tmp_path / "a.jpg").write_bytes(data)
    result = run(tmp_path)
    assert result["depths"] == {"uint12": 1}
    assert np.abs(result["patches"].astype(int) - 4000).max() <= 1


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_every_frame_of_an_animation_is_a_page(tmp_path, name):
    frames = noise(3, 9, 8, 3) // 128 * 255
    rest = [Image.fromarray(frame) for frame in frames[1:]]
    result = run(
        save(tmp_path / name, frames[0], save_all=True, append_images=rest, lossless=True), channels="rgb"
    )
    assert_same(result["patches"], frames)
    assert result["page"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied(tmp_path, name, orientation):
    path = save(tmp_path / name, noise(8, 16), exif=exif(orientation), lossless=True)
    with Image.open(path) as image:
        assert_same(run(path)["patches"][0], ImageOps.exif_transpose(image).convert("L"))
        if orientation == 6:
            assert_same(run(path, exif=False)["patches"][0], image.convert("L"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_of_a_tiff_that_is_read_by_tile(tmp_path, orientation):
    stored = noise(1100, 1300)
    tifffile.imwrite(tmp_path / "a.tif", stored, tile=(256, 128), extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(stored)
    image.info["exif"] = exif(orientation).tobytes()
    expected, _ = plain_grid(
        [np.asarray(ImageOps.exif_transpose(image))], (90, 70), (90, 70), (5, 9, 1250, 1250)
    )
    assert_same(pages(tmp_path, size=(90, 70), frame=(5, 9, 1250, 1250)), expected)


def test_a_file_whose_start_is_like_its_neighbours_is_still_read_for_itself(tmp_path):
    pixels = noise(6, 6)
    turned = png_chunk(b"eXIf", exif(3).tobytes()[6:])
    for name in "abcdfgh":
        (tmp_path / f"{name}.png").write_bytes(png_bytes(pixels, 8, 0))
    (tmp_path / "e.png").write_bytes(png_bytes(pixels, 8, 0, after=turned))
    (tmp_path / "i.png").write_bytes(png_bytes(pixels, 8, 0, before=png_chunk(b"tRNS", b"\0\0")))
    result = run(tmp_path, transparency="ignore")
    assert_same(result["patches"], [pixels] * 4 + [pixels[::-1, ::-1]] + [pixels] * 4)
    assert "alpha was left out" in notes(result)


def test_damaged_exif_means_upright(tmp_path):
    path = save(tmp_path / "a.jpg", noise(8, 16), exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense")
    assert pages(path).shape == (1, 8, 16)


def test_a_thumbnail_or_trailing_data_does_not_hide_or_fake_truncation(tmp_path):
    thumbnail = io.BytesIO()
    Image.fromarray(noise(8, 8)).save(thumbnail, "JPEG")
    path = save(tmp_path / "a.jpg", noise(64, 64), exif=exif(1).tobytes() + thumbnail.getvalue())
    data, expected = path.read_bytes(), pages(path)
    path.write_bytes(data + b"a motion photo's video")
    assert_same(pages(path), expected)
    path.write_bytes(data[:-500])
    with pytest.raises(InputError, match=r"a\.jpg.*truncated"):
        run(path)


@pytest.mark.parametrize("shape", [(64, 64), (64, 64, 3)])
def test_a_jpeg_that_was_cut_and_closed_is_told_from_a_grey_one(tmp_path, shape):
    pixels = noise(*shape)
    pixels[32:] = 128
    path = save(tmp_path / "a.jpg", pixels)
    assert (pages(path)[0, -1] == 128).all()
    path.write_bytes(path.read_bytes()[:-500] + b"\xff\xd9")
    with pytest.raises(InputError, match="truncated"):
        run(path)


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_each_frame_of_a_deep_animation_keeps_its_depth(tmp_path, channels):
    frames = noise(3, 8, 9, *channels, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(frames))
    assert_same(pages(tmp_path), frames)
