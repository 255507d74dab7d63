"""What a reader says of a file before any pixel is decoded."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from distfrag._data.files.failures import unsupported
from distfrag._data.files.formats.placement import Placement

Finish: TypeAlias = Callable[[np.ndarray], np.ndarray]  # From the values that a file stores to pixels.

_LEAST_FILL = 9e35  # NetCDF's default fill is 9.97e36, and some programs write 1e36.


class Header(NamedTuple):
    """A stack of pages of one shape and type, described as `Reader.read` returns it."""

    format: str
    height: int
    width: int
    channels: int
    dtype: str
    bits: int  # Significant bits: 12 for a 12-bit TIFF, which is read as uint16.
    is_rgb: bool = False  # Whether the first three channels are red, green and blue.
    alpha: int | None = None  # The channel that holds opacity.
    premultiplied: bool = False
    orientation: int = 1  # As in EXIF, 1 to 8.
    nodata: float | None = None
    n_pages: int = 1
    first_page: int = 0  # The number, within the file, of this stack's first page.
    part: int = 0  # Which array or series of the file it is.
    unit: tuple[int, int, int] | None = None  # Pages, rows and columns that decode together; None: a page.
    masked: bool = False  # Whether `read` may return a masked array, whose masked values are nodata.
    is_plain: bool = False  # Whether it is a TIFF file's only page, whose pixels are what libtiff gives.
    placement: Placement = Placement()
    ground: float | None = None  # The tone to lay a page on, if it is too large to be judged whole.
    resized: tuple[int, int] | None = None  # The size to which each upright page is brought.

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width once upright and resized."""
        return self.resized or self.upright_shape

    @property
    def upright_shape(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)

    @property
    def unit_shape(self) -> tuple[int, int, int]:
        return self.unit or (1, self.height, self.width)

    @property
    def weight(self) -> int:
        """How many of the largest pixels of a PNG, of 8 bytes, one of these counts as."""
        return -(-self.channels * self.bits // 64)

    @property
    def needs_all_bands_empty(self) -> bool:
        """Whether a pixel is nodata only if all its bands are: where 0 is nodata, pure red is a colour."""
        return self.dtype == "uint8" or (self.is_rgb and self.dtype[0] == "u")

    @property
    def depth(self) -> str:
        is_full = self.bits == 8 * np.dtype(self.dtype).itemsize
        return self.dtype if is_full else f"{self.dtype.rstrip('0123456789')}{self.bits}"

    def with_type(self, dtype: np.dtype) -> "Header":
        return self._replace(dtype=dtype.name, bits=8 * dtype.itemsize)


class Contents(NamedTuple):
    headers: tuple[Header, ...]
    notes: tuple[str, ...] = ()  # What was left out or assumed, for the summary.


class Reader(Protocol):
    def inspect(self) -> Contents: ...

    def read(self, header: Header, pages: slice, rows: slice, columns: slice) -> np.ndarray:
        """Return (page, y, x, channel) as stored, not yet upright. Pages count from the stack's first."""


def valid_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def pixel_type(dtype: np.dtype) -> np.dtype:
    """Return the type in which an array's values are read."""
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise unsupported(f"values of type {dtype} are not pixels", "save integers or real numbers")
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(np.float32) if dtype.kind == "f" and dtype.itemsize < 4 else dtype.newbyteorder("=")


def full_scale(header: Header) -> int:
    return {"u": 2**header.bits - 1, "i": 2 ** (header.bits - 1) - 1, "f": 1}[header.dtype[0]]


def as_pixels(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return values * np.uint8(255)
    return values.astype(pixel_type(values.dtype), copy=False)


def unpacked_type(stored: np.dtype, scale: float, offset: float) -> np.dtype:
    """Return the type for stored * scale + offset: float32 if that keeps neighbouring values well apart."""
    if stored.kind == "f":
        return np.promote_types(stored, np.float32)
    is_enough = stored.itemsize <= 2 and abs(offset) < 2**21 * abs(scale)
    return np.dtype(np.float32 if is_enough else np.float64)


def is_value(values: np.ndarray, number: float) -> np.ndarray:
    """Compare floats with GDAL's tolerance, since a file may state its nodata in rounded decimals."""
    if values.dtype.kind != "f":
        return values == number
    margin = abs(number) * 2.0**-21
    with np.errstate(over="ignore"):
        return (values >= number - margin) & (values <= number + margin)


def are_fills(values: np.ndarray) -> np.ndarray:
    """Say which values lie near the largest float32 or float64, as only a mark for "no value" does."""
    sizes = np.abs(values, dtype=np.float64)
    return ((sizes > _LEAST_FILL) & (sizes < 3.5e38)) | ((sizes > 1e305) & (sizes < np.inf))


def undeclared_fill(values: np.ndarray) -> float | None:
    """Return the first value that `are_fills` finds, if there is one."""
    if values.dtype.kind != "f" or values.itemsize < 4 or not values.size:
        return None
    if np.fmin.reduce(values, None) > -_LEAST_FILL and np.fmax.reduce(values, None) < _LEAST_FILL:
        return None
    fills = values[are_fills(values)]
    return float(fills[0]) if len(fills) else None


def with_holes(pixels: np.ndarray, holes: np.ndarray | np.bool) -> np.ndarray:
    """Mask these values, besides any that are masked already. Holes in other bands than theirs mask all."""
    if holes.shape[-1:] != pixels.shape[-1:] and holes.ndim:
        holes = holes.any(axis=-1, keepdims=True)
    return np.ma.MaskedArray(pixels, np.ma.getmaskarray(pixels) | holes) if holes.any() else pixels
