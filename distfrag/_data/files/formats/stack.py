"""Any array with named axes, seen as pages of (y, x, channel).

Y and X are the picture; C and S are its channels; every other letter counts pages, in C order.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from distfrag._data.files.failures import needs_option, not_an_image
from distfrag._data.files.formats.header import Contents, Finish, Header, as_pixels, pixel_type, with_holes

CHANNEL_AXES = "CS"


class Array(Protocol):
    """Values that are read when they are sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: tuple[slice, ...], /) -> object: ...  # Whatever NumPy takes for an array.


def guess_axes(shape: Sequence[int]) -> str:
    """Name the axes of an array that came without names."""
    if len(shape) == 2:
        return "YX"
    if len(shape) == 3:
        return "YXC" if shape[2] in (1, 3, 4) and min(shape[:2]) > 4 else "NYX"
    if len(shape) == 4:
        if shape[3] <= 4:
            return "NYXC"
        if shape[1] in (1, 3, 4) and shape[2] > 4:
            return "NCYX"
        if shape[3] < min(shape[1:3]) and shape[1] == shape[2]:
            return "NYXC"
    if len(shape) < 2:
        raise not_an_image(f"an array of shape {tuple(shape)} is not an image")
    example = "TCZYX"[-len(shape) :].rjust(len(shape), "N") if len(shape) > 4 else "NYXC or NCYX"
    raise needs_option(
        f"the axes of shape {tuple(shape)} are unclear", f"name them with `axes`, as in {example}"
    )


def check_axes(axes: str, shape: Sequence[int]) -> str:
    if len(axes) != len(shape):
        raise needs_option(
            f"`axes={axes!r}` does not fit shape {tuple(shape)}", "give one letter for each axis"
        )
    return axes


class Stack:
    """`chunks` is the shape of the parts that decode together. An array may mask what has no value."""

    def __init__(self, array: Array, axes: str, chunks: Sequence[int]) -> None:
        self._array, self._axes = array, axes
        self._page_axes = [i for i, axis in enumerate(axes) if axis not in "YX" + CHANNEL_AXES]
        channel_axes = [i for i, axis in enumerate(axes) if axis in CHANNEL_AXES]
        self._y, self._x = axes.index("Y"), axes.index("X")
        self._order = [*self._page_axes, self._y, self._x, *channel_axes]
        self._page_shape = [array.shape[i] for i in self._page_axes]
        self.n_pages = math.prod(self._page_shape)
        self.channels = math.prod(array.shape[i] for i in channel_axes)
        self._chunks = [min(chunk, size) for chunk, size in zip(chunks, array.shape, strict=True)]

    def header(self, format: str, *, is_rgb: bool) -> Header:
        dtype, shape, chunks = pixel_type(self._array.dtype), self._array.shape, self._chunks
        return Header(
            format,
            shape[self._y],
            shape[self._x],
            self.channels,
            dtype.name,
            8 * dtype.itemsize,
            is_rgb,
            n_pages=self.n_pages,
            unit=(math.prod(chunks[i] for i in self._page_axes), chunks[self._y], chunks[self._x]),
        )

    def read(self, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        key = [slice(0, size) for size in self._array.shape]
        key[self._y], key[self._x] = rows, columns
        pieces, page = [], pages.start
        while page < pages.stop:
            count = 1
            if self._page_axes:  # Take as many pages as follow one another along the last page axis.
                index = [int(i) for i in np.unravel_index(page, self._page_shape)]
                count = min(pages.stop - page, self._page_shape[-1] - index[-1])
                for axis, start in zip(self._page_axes, index, strict=True):
                    key[axis] = slice(start, start + (count if axis == self._page_axes[-1] else 1))
            piece = np.asanyarray(self._array[tuple(key)])
            shape = (count, piece.shape[self._y], piece.shape[self._x], self.channels)
            pieces.append(piece.transpose(self._order).reshape(shape))
            page += count
        if len(pieces) == 1:
            return pieces[0]
        return np.ma.concatenate(pieces) if any(map(np.ma.is_masked, pieces)) else np.concatenate(pieces)


class StackReader:
    """The reader of a file that holds one or more stacks."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._headers: list[Header] = []
        self._parts: list[tuple[Stack, Finish]] = []

    @property
    def next_page(self) -> int:
        return self._headers[-1].first_page + self._headers[-1].n_pages if self._headers else 0

    def add(
        self, stack: Stack, header: Header, finish: Finish = as_pixels, first_page: int | None = None
    ) -> None:
        first_page = self.next_page if first_page is None else first_page
        self._headers.append(header._replace(part=len(self._parts), first_page=first_page))
        self._parts.append((stack, finish))

    def inspect(self) -> Contents:
        if not self._headers:
            raise not_an_image("it holds no array of pixels")
        return Contents(tuple(self._headers), tuple(dict.fromkeys(self.notes)))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        stack, finish = self._parts[header.part]
        stored = stack.read(pages, rows, columns)
        holes: np.ndarray | np.bool = np.ma.getmask(stored)
        if holes.ndim and header.needs_all_bands_empty and header.format != "TIFF":  # TIFF's are gaps.
            holes = holes.all(axis=-1, keepdims=True)
        return with_holes(finish(np.ma.getdata(stored)), holes)
