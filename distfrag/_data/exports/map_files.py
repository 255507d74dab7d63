"""One map as a TIFF, PNG or OME-Zarr file, written band by band."""

import errno
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numcodecs
import numpy as np
import tifffile
import zarr

from distfrag._data.exports.patches import write_plain_tiff
from distfrag._data.files.formats import gdal
from distfrag._data.files.formats.gdal import DETAILS
from distfrag._data.files.formats.placement import METRES, Placement
from distfrag._data.images.maps import nodata_value
from distfrag._runtime.stores.folder_destination import Files
from distfrag._runtime.stores.store import digest

BAND_ROWS = 512  # And the side of a file's tiles.
GDAL_CACHE_BYTES = 16 << 20
_PALETTE_COLOURS = 255  # The last entry of a PNG's palette is for nodata.
_LARGEST_PLAIN = 2 * BAND_ROWS  # The side of a map that needs neither tiles nor overviews.


class Raster(NamedTuple):
    """A map that comes in bands of `BAND_ROWS` whole rows, once. `limits` bound the values of all maps."""

    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    placement: Placement
    limits: Sequence[float]
    bands: Iterable[np.ndarray]

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, with NaN for nodata, and not labels, with -1."""
        return self.dtype.kind == "f"

    def resolutions(self) -> list[tuple[int, int]]:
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


def _is_shift(place: Placement) -> bool:
    """Say whether a place is only a scale and a translation, as a microscope's stage gives."""
    if not place.transform or place.crs:
        return False
    across, skew, _, shear, down, _ = place.transform
    return min(across, down) > 0 and skew == shear == 0


def keeps_place(format: str, place: Placement) -> bool:
    return format == "tiff" or not place.has_position or (format == "ome-zarr" and _is_shift(place))


def _resolution_tags(place: Placement) -> dict[str, float]:
    """A size that is not on Earth goes into TIFF's own tags, as pixels a centimetre."""
    if not place.pixel_size or place.unit not in METRES or place.crs:
        return {}
    down, across = (0.01 / (METRES[place.unit] * size) for size in place.pixel_size)
    tags = {"TIFFTAG_XRESOLUTION": across, "TIFFTAG_YRESOLUTION": down, "TIFFTAG_RESOLUTIONUNIT": 3}
    return tags if max(down, across) < 2**32 else {}  # The most that the tag holds.


def write_tiff(files: Files, name: str, raster: Raster) -> None:
    if raster.placement or len(raster.resolutions()) > 1:
        return _write_geotiff(files, name, raster)
    with files.folder.writing(name) as path:  # GDAL takes several times as long to write a small file.
        nodata = gdal.NODATA_TAG, "s", 0, str(nodata_value(raster.dtype))
        options = {"extratags": [nodata], "compressionargs": {"level": 1}}
        write_plain_tiff(path, (*raster.shape, 1), raster.dtype, raster.bands, **options)


def _write_geotiff(files: Files, name: str, raster: Raster) -> None:
    import rasterio

    place, (height, width), n_resolutions = raster.placement, raster.shape, len(raster.resolutions())
    crs = rasterio.CRS.from_wkt(place.crs) if place.crs else rasterio.CRS()
    options = {"crs": crs, "dtype": raster.dtype, "nodata": nodata_value(raster.dtype)}
    options |= {"compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
    if n_resolutions > 1:
        options |= {"tiled": True, "blockxsize": BAND_ROWS, "blockysize": BAND_ROWS}
    if place.transform:
        options["transform"] = rasterio.Affine(*place.transform)
    if place.control_points:
        options["gcps"] = [rasterio.control.GroundControlPoint(*point) for point in place.control_points]
    with files.folder.writing(name) as path, rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
        with gdal.quietly():
            file = rasterio.open(path, "w", "GTiff", width, height, 1, **options)
        with file:
            file.update_tags(**_resolution_tags(place))
            file.update_tags(ns="RPC", **dict(place.rpcs))
            for top, band in zip(range(0, height, BAND_ROWS), raster.bands, strict=True):
                file.write(band, 1, window=((top, top + len(band)), (0, width)))
            if n_resolutions > 1:
                how = rasterio.enums.Resampling["average" if raster.is_real else "nearest"]
                file.build_overviews([2**step for step in range(1, n_resolutions)], how)
        _check_whole(path, n_resolutions)
        if (details := Path(path + DETAILS)).exists():  # For a coordinate system that GeoTIFF cannot hold.
            for missing in files.missing(digest(name), [name + DETAILS]):
                files.folder.write(missing, details.read_bytes())
            details.unlink()


def _check_whole(path: str, n_pages: int) -> None:
    """rasterio does not report what fails as a file is closed."""
    try:
        with tifffile.TiffFile(path) as tiff:
            parts = [np.array([page.dataoffsets, page.databytecounts]) for page in tiff.pages]
    except tifffile.TiffFileError:
        parts = []
    size = os.path.getsize(path)
    if len(parts) != n_pages or not all(each.all() and each.sum(axis=0).max() <= size for each in parts):
        raise OSError(errno.EIO, "GDAL could not write the whole file; check that the disk has room", path)


def _ome_transformations(raster: Raster, factor: int) -> list[dict[str, object]]:
    """Place the resolution whose pixels are `factor` times as wide as the map's."""
    place = raster.placement
    size = np.array(place.pixel_size or (1.0, 1.0))
    steps: list[dict[str, object]] = [{"type": "scale", "scale": (size * factor).tolist()}]
    if _is_shift(place):  # OME-Zarr places the middle of the first pixel. A label is picked, not averaged.
        middle = (place.transform[5], place.transform[2]) + size / 2 * (factor if raster.is_real else 1)
        steps.append({"type": "translation", "translation": middle.tolist()})
    return steps


def _ome_attributes(raster: Raster) -> Mapping[str, object]:
    unit = raster.placement.unit
    axes = [{"name": name, "type": "space"} | ({"unit": unit} if unit in METRES else {}) for name in "yx"]
    datasets = [
        {"path": str(step), "coordinateTransformations": _ome_transformations(raster, 2**step)}
        for step in range(len(raster.resolutions()))
    ]
    scales = {"multiscales": [{"version": "0.4", "name": raster.name, "axes": axes, "datasets": datasets}]}
    if raster.is_real:
        return scales
    colours = _label_colours(int(raster.limits[1]) + 1).tolist()
    listed = [{"label-value": label, "rgba": [*colour, 255]} for label, colour in enumerate(colours)]
    return {**scales, "image-label": {"version": "0.4", "colors": listed}}


def _halved_bands(array: zarr.Array) -> Iterable[np.ndarray]:
    for top in range(0, array.shape[0], 2 * BAND_ROWS):
        tops = range(top, min(top + 2 * BAND_ROWS, array.shape[0]), BAND_ROWS)
        yield np.concatenate([_halve(np.asarray(array[row : row + BAND_ROWS])) for row in tops])


def write_ome_zarr(files: Files, name: str, raster: Raster) -> None:
    """Write OME-Zarr 0.4. The group's own files come last, so an unfinished map does not open."""
    folder, bands = files.folder, raster.bands
    for step, shape in enumerate(raster.resolutions()):
        array = zarr.create_array(
            folder.path(f"{name}/{step}"),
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
        bands = _halved_bands(array)
    folder.write(f"{name}/.zattrs", json.dumps(_ome_attributes(raster), indent=1).encode())
    folder.write(f"{name}/.zgroup", b'{"zarr_format": 2}')


def _label_colours(count: int) -> np.ndarray:
    """Return colours (count, 3) of which neighbours in number differ, as steps of the golden angle do."""
    from matplotlib.colors import hsv_to_rgb

    labels = np.arange(count)
    hsv = (0.58 + 0.381966 * labels) % 1, 0.85 - 0.3 * (labels // 3 % 2), 0.95 - 0.15 * (labels % 3)
    return np.rint(255 * hsv_to_rgb(np.column_stack(hsv))).astype(np.uint8)


def _palette_entries(band: np.ndarray, low: float, high: float) -> np.ndarray:
    entries = np.rint((np.clip(band, low, high) - low) * ((_PALETTE_COLOURS - 1) / (high - low or 1)))
    return np.nan_to_num(entries, copy=False, nan=_PALETTE_COLOURS)


def write_png(files: Files, name: str, raster: Raster) -> None:
    """Write labels as they are, and other values as colours between the limits. Nodata is transparent."""
    from matplotlib import colormaps
    from PIL import Image, PngImagePlugin

    (low, high), text = raster.limits, PngImagePlugin.PngInfo()
    palette = None if raster.is_real or high >= _PALETTE_COLOURS else _label_colours(_PALETTE_COLOURS)
    if raster.is_real:
        palette = colormaps["inferno"](np.linspace(0, 1, _PALETTE_COLOURS), bytes=True)[:, :3]
        text.add_text("Comment", f"{raster.name} from {low!r} at entry 0 to {high!r} at entry 254")
    pixels = np.empty(raster.shape, np.uint16 if palette is None else np.uint8)
    for number, band in enumerate(raster.bands):
        entries = _palette_entries(band, low, high) if raster.is_real else band  # -1 wraps to the last value.
        pixels[number * BAND_ROWS : (number + 1) * BAND_ROWS] = entries
    picture = Image.fromarray(pixels)
    if palette is not None:
        picture.putpalette(palette.tobytes() + bytes(3))
    with files.folder.writing(name) as path:
        picture.save(path, "PNG", transparency=int(np.iinfo(pixels.dtype).max), pnginfo=text)
