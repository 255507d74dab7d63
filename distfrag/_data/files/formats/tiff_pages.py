"""Regions of TIFF pages, decoded from the tiles or strips that they touch."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, TiffPage

from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.gdal import NODATA_TAG

JPEG_2000 = frozenset(each for each in COMPRESSION if "2000" in each.name)
_RECOMPRESS = "convert it with libtiff (tiffcp -c zip IN OUT.tif)"


def first_segment(page: TiffPage) -> bytes:
    """Return the first tile or strip that was written, as it is stored."""
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False):
        if offset and count:
            page.parent.filehandle.seek(offset)
            return page.parent.filehandle.read(count)
    return b""


def _check_decodable(page: TiffPage) -> None:
    if page.dtype is None:
        reason = f"TIFF samples of {page.bitspersample} bits in this format are not read"
        raise unsupported(reason, _RECOMPRESS)
    if page.compression != COMPRESSION.NONE and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise unsupported(f"TIFF compression {name} is not supported", _RECOMPRESS)
    if page.compression == COMPRESSION.OJPEG:  # Only some of these hold a whole JPEG in each strip.
        segment = first_segment(page)
        try:
            page.decode(segment, 0, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        except (RuntimeError, ValueError):
            segment = b""
        if not segment.startswith(b"\xff\xd8") and not (segment and page.jpegheader):
            cure = "convert it with libtiff (tiff2rgba -n IN OUT.tif)"
            raise unsupported("it is a TIFF with old-style JPEG, which distfrag does not read", cure)


def _with_lerc_holes(segment: np.ndarray, data: bytes) -> np.ndarray:
    """LERC keeps NaN in a mask, which tifffile passes over, giving 0."""
    _, is_valid = imagecodecs.lerc_decode(data, masks=True)
    if is_valid is None:
        return segment
    _, height, width, _ = segment.shape
    if is_valid.ndim == 3:  # One for each band.
        is_valid = np.moveaxis(is_valid, 0, -1)
    return np.where(np.atleast_3d(is_valid)[:height, :width], segment, np.nan)


class Pages:
    """Pages of one kind as an array whose indexing decodes only the tiles or strips it needs.

    With `offset`, the pages lie uncompressed and end to end from there, and need no directories.
    """

    def __init__(
        self, pages: Sequence[TiffPage], keyframe: TiffPage, leading: tuple[int, ...], offset: int | None
    ) -> None:
        if keyframe.compression in JPEG_2000:
            keyframe.subsampling = (1, 1)  # The decoder undoes it, and tifffile would refuse to try.
        _check_decodable(keyframe)
        self.keyframe, self.dtype, self.shape = keyframe, np.dtype(keyframe.dtype), leading + keyframe.shape
        self._pages, self._leading, self._offset = pages, leading, offset if keyframe.is_final else None
        self._handle = keyframe.parent.filehandle
        are_written = (all(page.dataoffsets) and all(page.databytecounts) for page in pages)
        self.has_gaps = self._offset is None and not all(are_written)
        # GDAL reads them as 0 in a GeoTIFF that has no nodata value.
        self.masks_gaps = self.has_gaps and not (keyframe.is_geotiff and NODATA_TAG not in keyframe.tags)
        self._is_plain = keyframe.is_final and not self.has_gaps
        _, _, height, width, samples = keyframe.shaped
        strip = 1, 1 if self._is_plain else min(keyframe.rowsperstrip or height, height), width
        tile = keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth
        self._segment = tile if keyframe.is_tiled else strip
        sizes = dict(zip("ZYX", self._segment, strict=True), S=samples)
        self.chunks = (*[1] * len(leading), *(sizes[axis] for axis in keyframe.axes))
        if self._end() > self._handle.size:
            raise damaged()

    def _end(self) -> int:
        """Return where in the file the last pixel ends."""
        if self._offset is not None:
            return self._offset + math.prod(self.shape) * self.dtype.itemsize
        fewest = min(len(page.dataoffsets) for page in self._pages)
        if len(self._pages) < math.prod(self._leading) or fewest < math.prod(self.keyframe.chunked):
            raise damaged("the file is truncated: tiles, strips or pages are missing")
        return max(max(map(operator.add, page.dataoffsets, page.databytecounts)) for page in self._pages)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        """Return a region, which is masked in the tiles and strips that were never written."""
        numbers = np.arange(math.prod(self._leading)).reshape(self._leading)[key[: len(self._leading)]]
        inner = dict(zip(self.keyframe.axes, key[len(self._leading) :], strict=True))
        planes, _, _, _, samples = self.keyframe.shaped
        box = (inner.get("Z", slice(0, 1)), inner["Y"], inner["X"])
        result = np.empty((numbers.size, planes, *(s.stop - s.start for s in box), samples), self.dtype)
        if self.masks_gaps:
            result = np.ma.MaskedArray(result, np.zeros(result.shape, bool))
        for number, pixels in zip(numbers.ravel().tolist(), result, strict=True):
            (self._read_plain if self._is_plain else self._read_segments)(number, box, pixels)
        if "S" in inner:
            result = result[:, inner["S"]] if planes > 1 else result[..., inner["S"]]
        return result.reshape([s.stop - s.start for s in key])

    def _read_plain(self, number: int, box: tuple[slice, slice, slice], out: np.ndarray) -> None:
        planes, depth, height, width, samples = self.keyframe.shaped
        if self._offset is None:
            start = self._pages[number].dataoffsets[0]
        else:
            start = self._offset + number * self.keyframe.nbytes
        stored = self.dtype.newbyteorder(self.keyframe.parent.byteorder)
        row_bytes = width * samples * stored.itemsize
        for plane, z in itertools.product(range(planes), range(box[0].start, box[0].stop)):
            self._handle.seek(start + ((plane * depth + z) * height + box[1].start) * row_bytes)
            data = self._handle.read((box[1].stop - box[1].start) * row_bytes)
            out[plane, z - box[0].start] = np.frombuffer(data, stored).reshape(-1, width, samples)[:, box[2]]

    def _read_segments(self, number: int, box: tuple[slice, slice, slice], out: np.ndarray) -> None:
        page, keyframe = self._pages[number], self.keyframe
        jpeg = {"jpegtables": page.jpegtables, "jpegheader": keyframe.jpegheader}
        planes, *extent, _ = keyframe.shaped
        deep, down, across = (-(-size // step) for size, step in zip(extent, self._segment, strict=True))
        for plane, *overlaps in itertools.product(range(planes), *map(_overlaps, box, self._segment)):
            (z, y, x), source, target = zip(*overlaps, strict=True)
            index = ((plane * deep + z) * down + y) * across + x
            if page.dataoffsets[index] and page.databytecounts[index]:
                self._handle.seek(page.dataoffsets[index])
                data = self._handle.read(page.databytecounts[index])
                segment = np.asarray(keyframe.decode(data, index, **jpeg)[0])
                if keyframe.compression == COMPRESSION.LERC and self.dtype.kind == "f":
                    segment = _with_lerc_holes(segment, data)
                out[plane, *target] = segment[source]
            else:
                out[plane, *target] = 0
                if self.masks_gaps:
                    out[plane, *target] = np.ma.masked


def _overlaps(wanted: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, give each tile that is touched: its number, the part wanted, and where that goes."""
    for edge in range(wanted.start - wanted.start % step, wanted.stop, step):
        low, high = max(wanted.start, edge), min(wanted.stop, edge + step)
        yield edge // step, slice(low - edge, high - edge), slice(low - wanted.start, high - wanted.start)
