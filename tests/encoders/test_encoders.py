"""The encoders that need no network, and the vectors of tiles."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image

import distfrag
from distfrag import Encoder, InputError, jobs
from distfrag._data.images import tiling
from distfrag._encoders.encoder import whole_tile
from distfrag._encoders.features import tiles
from distfrag._encoders.networks import weights
from distfrag._encoders.views import Framing, view_share
from tests.jobs.harness import assert_same_store
from tests.words.pictures import as_bytes, grain, halves, two_workers

IMAGES = np.array([halves((64, 72), seed)[0] for seed in range(3)])
SIZES = {"pixels": 8, "whitened": 8, "words": 3}


@pytest.mark.parametrize("shape", [(11, 9), (150, 97)])
@pytest.mark.parametrize(
    ("framing", "resample"),
    [
        (Framing(), Image.BICUBIC),
        (Framing(False), Image.BILINEAR),
        (Framing(True, 0.875, True), Image.BICUBIC),
    ],
)
def test_a_view_is_what_pillow_makes(shape, framing, resample):
    image = grain(shape, 1).astype(np.float32)
    height, width = (
        int(24 / framing.share) * np.array(shape) // (min(shape) if framing.keeps_shape else shape)
    )
    top, left = round((height - 24) / 2), round((width - 24) / 2)
    expected = Image.fromarray(image).resize((width, height), resample).crop((left, top, left + 24, top + 24))
    view = view_share(image[None, ..., None], (0, 0), shape, 24, framing)
    np.testing.assert_allclose(view[0, ..., 0], expected, atol=1e-4)


@pytest.mark.parametrize("name", SIZES)
def test_every_encoder_gives_a_vector_and_a_grid_and_is_kept_by_a_store(name, tmp_path, monkeypatch):
    encoder = Encoder(name, SIZES[name])
    vectors = encoder.transform(IMAGES)
    assert (vectors.dtype, vectors.shape[1]) == (np.float32, len(encoder.get_feature_names_out()))
    grid = encoder._model.grid(whole_tile(IMAGES[..., None]))
    assert (len(grid.vectors), grid.vectors.ndim, grid.shape, grid.is_own.all()) == (3, 4, (64, 72), True)
    encoder.save(tmp_path / "model.zarr")
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 64)  # Now each image is cut in two.
    np.testing.assert_allclose(distfrag.load(tmp_path / "model.zarr").transform(IMAGES), vectors, atol=1e-4)


def test_whitened_vectors_ignore_brightness_and_pixels_do_not():
    for name, is_same in {"whitened": True, "pixels": False}.items():
        first, second = Encoder(name, 8).fit(IMAGES).transform([IMAGES[0] // 2, IMAGES[0] // 2 + 90])
        assert np.allclose(first, second, atol=1e-3) == is_same


def test_deep_pixels_are_seen_on_the_scale_of_their_type_or_else_of_their_own_range():
    expected = Encoder("pixels").transform(IMAGES)
    for copy in (IMAGES.astype(np.uint16) * 257, IMAGES / 255, IMAGES.astype(np.float32)):
        np.testing.assert_allclose(Encoder("pixels").transform(copy), expected, atol=1e-5)
    for dim in (IMAGES.astype(np.uint16) * 16, IMAGES * 1e-3 - 7):
        vectors = Encoder("pixels").transform(dim)
        assert np.corrcoef(vectors.ravel(), expected.ravel())[0, 1] > 0.9999
        assert vectors.std() > expected.std()


def test_many_bands_become_their_three_main_components():
    bands = np.multiply.outer(IMAGES, np.arange(1.0, 8))
    seen = Encoder("pixels", 16).transform(bands).reshape(-1, 3)
    assert np.corrcoef(seen[:, 0], Encoder("pixels", 16).transform(IMAGES).ravel())[0, 1] > 0.999
    np.testing.assert_allclose(seen[:, 1:], 0.5, atol=0.01)


@pytest.fixture
def slide(tmp_path):
    """Six rows of eight tiles of 32: dark tissue, light tissue, glass with a speck, and one with a hole."""
    kinds = np.zeros((6, 8), int)
    kinds[1:5, 1:4], kinds[2:6, 5:8] = 1, 2
    tones = np.choose(kinds, [235, 70, 150]).repeat(32, 0).repeat(32, 1)
    pixels = (
        as_bytes(tones + np.where(tones < 200, 25 * grain(tones.shape, 2), 2 * grain(tones.shape, 0))) | 1
    )
    pixels[5:8, 5:8], pixels[40, 40], kinds[1, 1] = 20, 0, 0
    tifffile.imwrite(tmp_path / "slide.tif", pixels, extratags=[(42113, "s", 0, "0", True)])
    return tmp_path / "slide.tif", kinds


def test_two_commands_lay_clusters_of_tiles_on_the_slide(slide, tmp_path):
    file, kinds = slide
    summary = jobs.features(file, tmp_path / "f.zarr", tile=32, encoder="pixels", size=4)
    assert [summary[f"{name}_tiles"] for name in ("n", "blank", "nodata")] == [23, 24, 1]
    jobs.kmeans(tmp_path / "f.zarr", tmp_path / "kmeans.zarr", 2)
    jobs.export("maps", tmp_path / "kmeans.zarr", tmp_path / "maps")
    found = tifffile.imread(next((tmp_path / "maps").glob("*.tif")))[16::32, 16::32]
    np.testing.assert_array_equal(found, np.choose(kinds, [-1, found[2, 2], 1 - found[2, 2]]))
    assert (
        jobs.features(file, tmp_path / "all.npy", tile=32, encoder="pixels", keep_blank=True)["n_tiles"] == 47
    )


@pytest.mark.parametrize("name", ["words", "whitened"])
def test_a_tile_has_the_vector_of_its_own_pixels_and_apply_repeats_it(name, slide, tmp_path):
    options = {"n_words": 8} if name == "words" else {}
    jobs.features(slide[0], tmp_path / "f.zarr", tile=32, encoder=name, size=4, **options)
    jobs.apply(tmp_path / "f.zarr", slide[0], tmp_path / "again.parquet")
    table, pixels = pd.read_parquet(tmp_path / "again.parquet"), tifffile.imread(slide[0])
    assert list(table) == ["file", "page", "top", "left", "features"]
    np.testing.assert_array_equal(np.stack(table.features), zarr.open(tmp_path / "f.zarr")["features"][:])
    cut = [pixels[top : top + 32, left : left + 32] for top, left in zip(table.top, table.left, strict=True)]
    np.testing.assert_allclose(
        distfrag.load(tmp_path / "f.zarr").transform(cut), np.stack(table.features), atol=1e-4
    )


def test_tiles_resume_on_workers_with_the_same_bits(slide, tmp_path, monkeypatch):
    def encode(name):
        jobs.features(slide[0], tmp_path / name, tile=32, encoder="pixels")

    def stop_at_the_second(writer, chunk, write=tiles._Writer.__call__):
        if chunk.index == 1:
            raise KeyboardInterrupt
        write(writer, chunk)

    encode("whole.zarr")
    with monkeypatch.context() as patched:
        patched.setattr(tiles._Writer, "__call__", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            encode("resumed.zarr")
    with two_workers():
        encode("resumed.zarr")
    assert_same_store(tmp_path / "resumed.zarr", tmp_path / "whole.zarr")


def test_vectors_of_different_encoders_are_not_joined(slide, tmp_path):
    for name in ("pixels", "whitened"):
        jobs.features(slide[0], tmp_path / f"{name}.zarr", tile=32, encoder=name)
    with pytest.raises(InputError, match="different encoders"):
        jobs.kmeans([tmp_path / "pixels.zarr", tmp_path / "whitened.zarr"], tmp_path / "kmeans.zarr", 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoder": "dino"}, "must be words, pixels, whitened, dinov2"),
        ({"encoder": "dinov2"}, r"needs torch and timm; run: pip install 'distfrag\[networks\]'"),
        ({"encoder": "pixels", "grid": 2}, "applies only to `encoder='words'`"),
        ({"encoder": "pixels", "size": 500}, "at most 32 wide"),
        ({"tile": 300}, "larger than every image"),
        ({"keep_blank": True}, "applies only to tiles"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, cause, slide, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=cause):
        jobs.features(slide[0], tmp_path / "f.zarr", **options)
    assert list(tmp_path.iterdir()) == [slide[0]]


def test_the_table_beside_an_array_never_replaces_an_input(slide, tmp_path):
    (listed := tmp_path / "f.npy.csv").write_text(f"file\n{slide[0]}\n")
    with pytest.raises(InputError, match="own input"):
        jobs.features(listed, tmp_path / "f.npy", encoder="pixels", overwrite=True)
    assert listed.read_text() == f"file\n{slide[0]}\n"
