"""One map as a TIFF, PNG or OME-Zarr file, written band by band."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import imagecodecs
import numcodecs
import numpy as np
import tifffile

from distfrag._data.files.formats.placement import Placement
from distfrag._data.images.maps import nodata_value
from distfrag._runtime.stores.arrays import encode_numbers
from distfrag._runtime.stores.folder import Folder

BAND_ROWS = 512  # And the side of a file's tiles.
PALETTE_LEVELS = 255  # The last entry of a PNG's palette is for nodata.

_LARGEST_PLAIN = 2 * BAND_ROWS  # The side of a map that needs neither tiles nor overviews.
_BIG_TIFF_BYTES = 2**31  # Overviews add a third, and noise does not compress.
_GDAL_NODATA = 42113
_PER_CENTIMETRE = {"angstrom": 1e8, "nanometer": 1e7, "micrometer": 1e4, "millimeter": 10, "centimeter": 1}
_PER_CENTIMETRE |= {"meter": 0.01, "inch": 1 / 2.54}


@dataclass(frozen=True)
class Raster:
    """A map that comes in bands of `BAND_ROWS` whole rows, once. Nodata is NaN, or -1."""

    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    placement: Placement
    bands: Iterable[np.ndarray]

    def level_shapes(self) -> list[tuple[int, int]]:
        """Return the shape of the map and those of its overviews, each half the last."""
        shapes = [self.shape]
        while max(self.shape) > _LARGEST_PLAIN and max(shapes[-1]) > BAND_ROWS:
            shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
        return shapes


def _halve(band: np.ndarray) -> np.ndarray:
    """Return every other label, or the mean of each four values that are not NaN."""
    if band.dtype.kind != "f":
        return np.ascontiguousarray(band[::2, ::2])
    total = np.zeros_like(band[::2, ::2])
    count = np.zeros(total.shape, np.uint8)
    for part in (band[::2, ::2], band[::2, 1::2], band[1::2, ::2], band[1::2, 1::2]):
        covered, known = (slice(part.shape[0]), slice(part.shape[1])), ~np.isnan(part)
        np.add(total[covered], part, out=total[covered], where=known)
        count[covered] += known
    with np.errstate(invalid="ignore"):
        return np.divide(total, count, out=total)


class _Spool:
    """The next overview, kept in a temporary file while the level above it is written."""

    def __init__(self, file: IO[bytes], width: int, dtype: np.dtype) -> None:
        self._file, self._width, self._dtype = file, width, dtype
        self._sizes: list[int] = []
        self._start = file.seek(0, 2)

    def passing(self, bands: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for band in bands:
            content = encode_numbers(_halve(band))
            self._file.seek(0, 2)
            self._sizes.append(self._file.write(content))
            yield band

    def bands(self) -> Iterator[np.ndarray]:
        position = self._start
        for first in range(0, len(self._sizes), 2):
            self._file.seek(position)
            halves = [
                imagecodecs.blosc_decode(self._file.read(size), numthreads=1)
                for size in self._sizes[first : first + 2]
            ]
            position = self._file.tell()
            yield np.frombuffer(b"".join(halves), self._dtype).reshape(-1, self._width)


def _levels(raster: Raster, scratch: str | None) -> Iterator[tuple[tuple[int, int], Iterable[np.ndarray]]]:
    """Yield the shape and the bands of each level. Use up one before asking for the next."""
    shapes, bands = raster.level_shapes(), raster.bands
    if len(shapes) == 1:
        yield raster.shape, bands
        return
    with tempfile.TemporaryFile(dir=scratch) as file:
        for shape in shapes[:-1]:
            spool = _Spool(file, -(-shape[1] // 2), raster.dtype)
            yield shape, spool.passing(bands)
            bands = spool.bands()
        yield shapes[-1], bands


def _tiff_tags(raster: Raster) -> dict[str, Any]:
    placement = raster.placement
    tags: dict[str, Any] = {"extratags": list(placement.geotiff)}
    if placement.pixel_size and placement.unit in _PER_CENTIMETRE and not placement.geotiff:
        resolution = tuple(_PER_CENTIMETRE[placement.unit] / size for size in placement.pixel_size[::-1])
        if max(resolution) < 2**32:  # The most that the tag holds.
            tags |= {"resolution": resolution, "resolutionunit": "centimeter"}
    return tags


def write_tiff(path: str, raster: Raster, scratch: str | None = None) -> None:
    is_tiled = len(raster.level_shapes()) > 1
    nodata = (_GDAL_NODATA, "s", 0, str(nodata_value(raster.dtype)), True)
    is_big = math.prod(raster.shape) * raster.dtype.itemsize > _BIG_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=is_big, ome=False, shaped=False) as tiff:
        for shape, bands in _levels(raster, scratch):
            tags: dict[str, Any] = _tiff_tags(raster) if shape == raster.shape else {"subfiletype": 1}
            tags["extratags"] = [*tags.get("extratags", ()), nodata]
            lefts = range(0, shape[1], BAND_ROWS)
            tiles = (band[:, left : left + BAND_ROWS] for band in bands for left in lefts)
            tiff.write(
                tiles if is_tiled else np.concatenate(list(bands)),
                shape=shape,
                dtype=raster.dtype,
                tile=(BAND_ROWS, BAND_ROWS) if is_tiled else None,
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                maxworkers=1,
                **tags,
            )


def _ome_attributes(raster: Raster, n_labels: int | None) -> dict[str, Any]:
    size, unit = raster.placement.pixel_size or (1.0, 1.0), raster.placement.unit
    axis = {"type": "space"} | ({"unit": unit} if unit not in (None, "degree") else {})
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [{"type": "scale", "scale": [side * 2**level for side in size]}],
        }
        for level in range(len(raster.level_shapes()))
    ]
    axes = [{"name": name, **axis} for name in "yx"]
    attributes: dict[str, Any] = {
        "multiscales": [{"version": "0.4", "name": raster.name, "axes": axes, "datasets": datasets}]
    }
    if n_labels:
        colours = _label_colours(n_labels).tolist()
        listed = [{"label-value": label, "rgba": [*colour, 255]} for label, colour in enumerate(colours)]
        attributes["image-label"] = {"version": "0.4", "colors": listed}
    return attributes


def write_ome_zarr(
    folder: Folder, name: str, raster: Raster, n_labels: int | None, scratch: str | None
) -> None:
    """Write OME-Zarr 0.4. The group's own files come last, so an unfinished map does not open."""
    import zarr

    for level, (shape, bands) in enumerate(_levels(raster, scratch)):
        array = zarr.create_array(
            folder.path(f"{name}/{level}"),
            shape=shape,
            dtype=raster.dtype,
            chunks=tuple(min(side, BAND_ROWS) for side in shape),
            fill_value=nodata_value(raster.dtype),
            compressors=numcodecs.Zlib(1),
            chunk_key_encoding={"name": "v2", "separator": "/"},
            zarr_format=2,
            overwrite=True,
        )
        for number, band in enumerate(bands):
            array[number * BAND_ROWS : (number + 1) * BAND_ROWS] = band
    folder.write(f"{name}/.zattrs", json.dumps(_ome_attributes(raster, n_labels), indent=1).encode())
    folder.write(f"{name}/.zgroup", b'{"zarr_format": 2}')


def _label_colours(count: int) -> np.ndarray:
    """Return colours (count, 3) of which neighbours in number differ, as steps of the golden angle do."""
    from matplotlib.colors import hsv_to_rgb

    labels = np.arange(count)
    hsv = np.column_stack(
        [(0.58 + 0.381966 * labels) % 1, 0.85 - 0.3 * (labels // 3 % 2), 0.95 - 0.15 * (labels % 3)]
    )
    return np.rint(255 * hsv_to_rgb(hsv)).astype(np.uint8)


def _png_coding(raster: Raster, low: float, high: float) -> tuple[Callable, np.ndarray | None]:
    """Return how values become a PNG's, and its palette if it has one."""
    if raster.dtype.kind != "f":
        return np.asarray, _label_colours(PALETTE_LEVELS) if high < PALETTE_LEVELS else None
    from matplotlib import colormaps

    def to_levels(band: np.ndarray) -> np.ndarray:
        levels = np.rint((band - low) * ((PALETTE_LEVELS - 1) / (high - low or 1)))
        return np.nan_to_num(levels, copy=False, nan=PALETTE_LEVELS)

    return to_levels, colormaps["inferno"](np.linspace(0, 1, PALETTE_LEVELS), bytes=True)[:, :3]


def write_png(path: str, raster: Raster, low: float, high: float) -> None:
    """Write labels as they are, and other values as levels from `low` to `high`. Nodata is transparent."""
    from PIL import Image, PngImagePlugin

    code, palette = _png_coding(raster, low, high)
    pixels = np.empty(raster.shape, np.uint16 if palette is None else np.uint8)
    for number, band in enumerate(raster.bands):
        pixels[number * BAND_ROWS : (number + 1) * BAND_ROWS] = code(band)  # -1 wraps to the last value.
    picture, text = Image.fromarray(pixels), PngImagePlugin.PngInfo()
    if palette is not None:
        picture.putpalette(palette.tobytes() + bytes(3))
    if raster.dtype.kind == "f":
        text.add_text("Comment", f"{raster.name} from {low!r} at level 0 to {high!r} at level 254")
    picture.save(path, "PNG", transparency=int(np.iinfo(pixels.dtype).max), pnginfo=text)
