"""Any array with named axes, seen as pages of (y, x, channel).

Y and X are the picture; C and S are its channels; every other letter counts pages, in C order.
"""

import math
import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from distfrag._data.files.failures import needs_option, not_an_image
from distfrag._data.files.formats.header import Contents, Finish, Header, as_pixels, pixel_type, with_holes

CHANNEL_AXES = "CS"
SIDE_PICTURES = "a slide's label, macro and thumbnail pictures were left out"
REDUCED_COPIES = "reduced-resolution copies were left out"
_SIDE_WORD = r"(slide[ _]?)?(label|macro([ _]mask)?|thumbnail|overview|preview)"
# The word alone, set off from a file's name, or before "image". A sample may be called "double label".
_SIDE_NAME = re.compile(
    rf"(.*( - |[#\[(]))?{_SIDE_WORD}[\])]?|(.*[\W_])?{_SIDE_WORD}[ _]?image[\])]?", re.IGNORECASE
)


class Array(Protocol):
    """Values that are read when they are sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: tuple[slice, ...], /) -> object: ...  # Whatever NumPy takes for an array.


def is_side_picture(name: str) -> bool:
    """Say whether this is the name of a slide's label, which can show a patient's name, or of its like."""
    return bool(_SIDE_NAME.fullmatch(name.strip()))


def guess_axes(shape: tuple[int, ...]) -> str:
    """Name the axes of an array that came without names."""
    match shape:
        case [] | [_]:
            raise not_an_image(f"an array of shape {shape} is not an image")
        case [_, _]:
            return "YX"
        case [height, width, last]:
            return "YXC" if last in (1, 3, 4) and min(height, width) > 4 else "NYX"
        case [_, 1 | 3 | 4, height, width] if min(height, width) > 4:
            return "NCYX"
        case [_, height, width, last] if last <= 4 or last < height == width:
            return "NYXC"
    example = "TCZYX".rjust(len(shape), "N") if len(shape) > 4 else "NYXC or NCYX"
    raise needs_option(f"the axes of shape {shape} are unclear", f"name them with `axes`, as in {example}")


class Stack:
    """`chunks` is the shape of the parts that decode together. An array may mask what has no value.

    A format that knows more of the values replaces `header`, and `finish`, which makes pixels of them.
    """

    def __init__(self, format: str, array: Array, axes: str, chunks: Sequence[int]) -> None:
        shape = array.shape
        if len(axes) != len(shape):
            raise needs_option(f"`axes={axes!r}` does not fit shape {shape}", "give one letter for each axis")
        self._array, self._y, self._x = array, axes.index("Y"), axes.index("X")
        self._page_axes = [i for i, axis in enumerate(axes) if axis not in "YX" + CHANNEL_AXES]
        channel_axes = [i for i, axis in enumerate(axes) if axis in CHANNEL_AXES]
        self._order = [*self._page_axes, self._y, self._x, *channel_axes]
        self._page_shape = [shape[i] for i in self._page_axes]
        self._channels = channels = math.prod(shape[i] for i in channel_axes)
        chunks = list(map(min, chunks, shape))
        unit = math.prod(chunks[i] for i in self._page_axes), chunks[self._y], chunks[self._x]
        dtype = pixel_type(array.dtype)
        page = Header(format, shape[self._y], shape[self._x], channels, dtype.name, 8 * dtype.itemsize)
        self.header = page._replace(is_rgb=channels in (3, 4), n_pages=math.prod(self._page_shape), unit=unit)
        self.finish: Finish = as_pixels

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
            shape = (count, piece.shape[self._y], piece.shape[self._x], self._channels)
            pieces.append(piece.transpose(self._order).reshape(shape))
            page += count
        if len(pieces) == 1:
            return pieces[0]
        return np.ma.concatenate(pieces) if any(map(np.ma.is_masked, pieces)) else np.concatenate(pieces)


class StackReader:
    """The reader of a file that holds one or more stacks."""

    def __init__(self, *stacks: Stack) -> None:
        self.stacks, self.notes = list(stacks), list[str]()

    def inspect(self) -> Contents:
        """A stack's pages are numbered after those of the last, unless its header puts them later."""
        headers, page = [], 0
        for part, stack in enumerate(self.stacks):
            page = max(page, stack.header.first_page)
            headers.append(stack.header._replace(part=part, first_page=page))
            page += stack.header.n_pages
        if not headers:
            raise not_an_image("it holds no array of pixels")
        return Contents(tuple(headers), tuple(dict.fromkeys(self.notes)))

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        stack = self.stacks[header.part]
        stored = stack.read(pages, rows, columns)
        holes: np.ndarray | np.bool = np.ma.getmask(stored)
        if holes.ndim and header.needs_all_bands_empty and header.format != "TIFF":  # TIFF's are gaps.
            holes = holes.all(axis=-1, keepdims=True)
        return with_holes(stack.finish(np.ma.getdata(stored)), holes)
