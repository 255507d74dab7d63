"""A tile: the pixels of a region, with the halo around it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from distfrag._data.images.tiling import Region


@dataclass(frozen=True)
class Tile:
    """Pixels (image, y, x, channel) in their own type, C-ordered and finite. Never write to them.

    They cover `extent`, which is `core` and its halo. The cores of all tiles cover each pixel of the
    collection once. `valid` (image, y, x) is False where there is no data, and the pixels there are
    zero; it is None if the tile has no such pixel.
    """

    pixels: np.ndarray
    valid: np.ndarray | None
    core: Region
    extent: Region

    def crop(self, values: np.ndarray) -> np.ndarray:
        """Return the core of an array (image, y, x, ...) that covers the tile's extent."""
        return values[self.core.within(self.extent)]


def assemble(core: Region, extent: Region, parts: Iterable[Tile]) -> Tile:
    """Return the tile over `extent`, from tiles that cover it. One part at a time is held."""
    pixels = valid = None
    for part in parts:
        shared = extent.overlap(part.extent)
        if not shared.n_pixels:
            continue
        source, target = shared.within(part.extent), shared.within(extent)
        if shared == extent:
            pixels = np.ascontiguousarray(part.pixels[source])
        else:
            if pixels is None:
                pixels = np.empty((*extent.shape, part.pixels.shape[3]), part.pixels.dtype)
            pixels[target] = part.pixels[source]
        if part.valid is not None and not part.valid[source].all():
            valid = np.ones(extent.shape, bool) if valid is None else valid
            valid[target] = part.valid[source]
    assert pixels is not None
    return Tile(pixels, valid, core, extent)
