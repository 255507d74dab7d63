"""Regions of TIFF pages, decoded from the tiles or strips that they touch."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION

GDAL_NODATA = 42113


class Pages:
    """Pages of one kind as an array whose indexing decodes only the tiles or strips it needs.

    With `offset`, the pages lie uncompressed and end to end from there, and need no directories.
    """

    def __init__(
        self, pages: Sequence[Any], keyframe: Any, leading: tuple[int, ...], offset: int | None
    ) -> None:
        if keyframe.dtype is None:
            raise ValueError(
                f"TIFF samples of {keyframe.bitspersample} bits in this format are not supported"
            )
        if (
            keyframe.compression != COMPRESSION.NONE
            and keyframe.compression not in tifffile.TIFF.DECOMPRESSORS
        ):
            raise ValueError(
                f"TIFF compression {keyframe.compression!r} is not supported; save it with deflate"
            )
        self.keyframe, self.dtype, self.shape = keyframe, keyframe.dtype, (*leading, *keyframe.shape)
        self._pages, self._leading, self._offset = pages, leading, offset if keyframe.is_final else None
        self._handle = keyframe.parent.filehandle
        _, _, height, width, _ = keyframe.shaped
        if keyframe.is_tiled:
            self._segment = (keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth)
        else:
            self._segment = (
                1,
                1 if keyframe.is_final else min(keyframe.rowsperstrip or height, height),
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
                raise ValueError("the file is truncated: tiles, strips or pages are missing")
            end = max(max(map(operator.add, page.dataoffsets, page.databytecounts)) for page in self._pages)
        if end > self._handle.size:
            raise ValueError("the file is truncated")

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        outer, inner = (
            key[: len(self._leading)],
            dict(zip(self.keyframe.axes, key[len(self._leading) :], strict=True)),
        )
        numbers = np.arange(math.prod(self._leading)).reshape(self._leading)[outer].ravel()
        planes, _, _, _, samples = self.keyframe.shaped
        box = (inner.get("Z", slice(0, 1)), inner["Y"], inner["X"])
        result = np.empty((len(numbers), planes, *(s.stop - s.start for s in box), samples), self.dtype)
        for number, pixels in zip(numbers.tolist(), result, strict=True):
            (self._read_plain if self.keyframe.is_final else self._read_segments)(number, box, pixels)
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
        planes, *extent, _ = keyframe.shaped
        grid = [-(-size // step) for size, step in zip(extent, self._segment, strict=True)]
        spans = [
            range(s.start // step, -(-s.stop // step)) for s, step in zip(box, self._segment, strict=True)
        ]
        jpeg = {"jpegtables": page.jpegtables, "jpegheader": keyframe.jpegheader}
        for plane, *cell in itertools.product(range(planes), *spans):
            index = ((plane * grid[0] + cell[0]) * grid[1] + cell[1]) * grid[2] + cell[2]
            source, target = [], []
            for position, step, wanted in zip(cell, self._segment, box, strict=True):
                low, high = max(wanted.start, position * step), min(wanted.stop, (position + 1) * step)
                source.append(slice(low - position * step, high - position * step))
                target.append(slice(low - wanted.start, high - wanted.start))
            if page.dataoffsets[index] and page.databytecounts[index]:
                self._handle.seek(page.dataoffsets[index])
                data = self._handle.read(page.databytecounts[index])
                out[plane][tuple(target)] = keyframe.decode(data, index, **jpeg)[0][tuple(source)]
            elif keyframe.is_geotiff or GDAL_NODATA in keyframe.tags:  # GDAL leaves out empty tiles.
                out[plane][tuple(target)] = keyframe.nodata
            else:
                raise ValueError("a tile or strip was never written")
