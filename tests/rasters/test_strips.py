import numpy as np
import pytest

from distfrag._data.images.images import as_images
from distfrag._data.images.sampling import grid_of
from distfrag._data.images.tiling import Region
from distfrag._data.rows.windows import Strips
from tests.images.making import assert_same, noise


@pytest.mark.parametrize(("most_pixels", "decodings"), [(10**6, 1), (2 * 8 * 160, 2), (2 * 4 * 160, 4)])
def test_a_tile_is_decoded_once_for_each_strip(small_tiles, monkeypatch, most_pixels, decodings):
    monkeypatch.setattr("distfrag._data.rows.windows._LOWEST_STRIP", 2)
    image, decoded = noise(48, 160), []
    images = as_images([image])

    def decode(block):
        decoded.append(block)
        return images.read_block(block)

    strips = Strips(grid_of(images, (3, 20)), images.tiling, decode, n_readers=1, most_pixels=most_pixels)
    for top in range(46):
        for left in range(0, 140, 14):
            box = Region(0, 1, image.shape, top, left, top + 3, left + 20)
            assert_same(
                strips.box(box, top // 16 * 10 + left // 16).pixels[0, ..., 0], image[box.rows, box.columns]
            )
    assert np.bincount(decoded).tolist() == [decodings] * 30
