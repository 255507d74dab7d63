import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from distfrag._data.files.access import Opener
from distfrag._data.files.cells import read_reduced
from distfrag._data.files.failures import UnreadableError
from distfrag._data.files.find import find_inputs
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.settings import check_settings
from tests.images.making import noise, save


def reduced(path, side, **options):
    entries = find_inputs([str(path)]).entries
    settings = check_settings(**IngestOptions(path, **options).recorded())
    with Opener(entries) as opener:
        return [(page, pixels) for page, _, pixels in read_reduced(opener, 0, side, settings)]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize(("channels", "mode"), [("grey", "L"), ("rgb", "RGB")])
def test_a_photo_comes_upright_and_small(tmp_path, name, channels, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / name, load_sample_image("china.jpg")[:256, :384], exif=exif)
    ((_, pixels),) = reduced(path, 64, channels=channels)
    with Image.open(path) as image:
        expected = np.atleast_3d(ImageOps.exif_transpose(image).convert(mode).reduce(4))
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 1.5


def test_tiled_pages_are_averaged_in_their_own_type(tmp_path):
    pages = noise(2, 1500, 1100, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pages, tile=(256, 256))
    numbers, small = zip(*reduced(tmp_path / "a.tif", 110), strict=True)
    assert (numbers, small[0].dtype) == ((0, 1), np.uint16)
    assert np.abs(np.squeeze(small) - pages.reshape(2, 150, 10, 110, 10).mean(axis=(2, 4))).max() <= 1


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_cut_jpeg_is_refused(tmp_path, ending):
    path = save(tmp_path / "a.jpg", noise(128, 128, 3))
    path.write_bytes(path.read_bytes()[:-3000] + ending)
    with pytest.raises(UnreadableError, match="truncated"):
        reduced(path, 16)
