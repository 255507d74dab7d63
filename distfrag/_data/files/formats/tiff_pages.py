"""Regions of TIFF pages, decoded from the tiles or strips that they touch."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, TiffFrame, TiffPage

from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.formats.gdal import NODATA_TAG

JPEG_2000 = frozenset(
    {
        COMPRESSION.APERIO_JP2000_YCBC,
        COMPRESSION.JPEG_2000_LOSSY,
        COMPRESSION.APERIO_JP2000_RGB,
        COMPRESSION.JPEG2000,
    }
)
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
        raise unsupported(
            f"TIFF samples of {page.bitspersample} bits in this format are not read", _RECOMPRESS
        )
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
        self,
        pages: Sequence[TiffPage | TiffFrame],
        keyframe: TiffPage,
        leading: tuple[int, ...],
        offset: int | None,
    ) -> None:
        if keyframe.compression in JPEG_2000:
            keyframe.subsampling = (1, 1)  # The decoder undoes it, and tifffile would refuse to try.
        _check_decodable(keyframe)
        self.keyframe, self.dtype, self.shape = (
            keyframe,
            np.dtype(keyframe.dtype),
            (*leading, *keyframe.shape),
        )
        self._pages, self._leading, self._offset = pages, leading, offset if keyframe.is_final else None
        self._handle = keyframe.parent.filehandle
        _, _, height, width, _ = keyframe.shaped
        self.has_gaps = self._offset is None and not all(
            all(page.dataoffsets) and all(page.databytecounts) for page in pages
        )
        # GDAL reads them as 0 in a GeoTIFF that has no nodata value.
        self.masks_gaps = self.has_gaps and not (keyframe.is_geotiff and NODATA_TAG not in keyframe.tags)
        self._is_plain = keyframe.is_final and not self.has_gaps
        if keyframe.is_tiled:
            self._segment = (keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth)
        else:
            self._segment = (
                1,
                1 if self._is_plain else min(keyframe.rowsperstrip or height, height),
                width,
            )
        sizes = dict(zip("ZYX", self._segment, strict=True), S=keyframe.shaped[4])
        self.chunks = (*[1] * len(leading), *(sizes[axis] for axis in keyframe.axes))
        self._check_length()

    def _check_length(self) -> None:
        if self._offset is not None:
            end = self._offset + math.prod(self.shape) * self.dtype.itemsize
        else:
            count = math.prod(self.keyframe.chunked)
            if len(self._pages) < math.prod(self._leading) or any(
                len(p.dataoffsets) < count for p in self._pages
            ):
                raise damaged("the file is truncated: tiles, strips or pages are missing")
            end = max(max(map(operator.add, page.dataoffsets, page.databytecounts)) for page in self._pages)
        if end > self._handle.size:
            raise damaged()

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        """Return a region, which is masked in the tiles and strips that were never written."""
        outer, inner = (
            key[: len(self._leading)],
            dict(zip(self.keyframe.axes, key[len(self._leading) :], strict=True)),
        )
        numbers = np.arange(math.prod(self._leading)).reshape(self._leading)[outer].ravel()
        planes, _, _, _, samples = self.keyframe.shaped
        box = (inner.get("Z", slice(0, 1)), inner["Y"], inner["X"])
        result = np.empty((len(numbers), planes, *(s.stop - s.start for s in box), samples), self.dtype)
        if self.masks_gaps:
            result = np.ma.MaskedArray(result, np.zeros(result.shape, bool))
        for number, pixels in zip(numbers.tolist(), result, strict=True):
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
        for index, source, target in self._segments(box):
            if page.dataoffsets[index] and page.databytecounts[index]:
                self._handle.seek(page.dataoffsets[index])
                data = self._handle.read(page.databytecounts[index])
                segment = np.asarray(keyframe.decode(data, index, **jpeg)[0])
                if keyframe.compression == COMPRESSION.LERC and self.dtype.kind == "f":
                    segment = _with_lerc_holes(segment, data)
                out[target] = segment[source]
            else:
                out[target] = 0
                if self.masks_gaps:
                    out[target] = np.ma.masked

    def _segments(self, box: tuple[slice, slice, slice]) -> Iterator[tuple[int, tuple, tuple]]:
        """Give each tile or strip that a box touches: its number, the part wanted, and where that goes."""
        planes, *extent, _ = self.keyframe.shaped
        grid = [-(-size // step) for size, step in zip(extent, self._segment, strict=True)]
        spans = [
            range(s.start // step, -(-s.stop // step)) for s, step in zip(box, self._segment, strict=True)
        ]
        for plane, *cell in itertools.product(range(planes), *spans):
            index = ((plane * grid[0] + cell[0]) * grid[1] + cell[1]) * grid[2] + cell[2]
            source, target = [], []
            for position, step, wanted in zip(cell, self._segment, box, strict=True):
                low, high = max(wanted.start, position * step), min(wanted.stop, (position + 1) * step)
                source.append(slice(low - position * step, high - position * step))
                target.append(slice(low - wanted.start, high - wanted.start))
            yield index, tuple(source), (plane, *target)
