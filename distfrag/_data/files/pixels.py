"""From the pixels that a reader returns to those of the store: channels, alpha, depth and holes."""

import functools

import numpy as np
from PIL import Image

from distfrag._data.files.alpha import grounds
from distfrag._data.files.failures import HOLES, UnreadableError, needs_option
from distfrag._data.files.formats.header import Header, are_fills, full_scale, is_value, undeclared_fill
from distfrag._data.files.settings import Settings

LOG_OFFSET = 0.01
_LUMA = (19595, 38470, 7471)  # ITU-R BT.601, in units of 2**-16, as Pillow rounds it.
_PIXELS_AT_ONCE = 1 << 16  # Temporaries of this size stay in the processor's cache.


def to_stored(header: Header) -> np.ndarray:
    """Return the matrix from (column, row, 1) in the upright, resized image to the same in the file."""
    (height, width), (rows, columns) = header.upright_shape, header.shape
    matrix = np.diag([width / columns, height / rows, 1])[[1, 0, 2] if header.orientation > 4 else [0, 1, 2]]
    if header.orientation in (2, 3, 7, 8):
        matrix[0] = [0, 0, header.width] - matrix[0]
    if header.orientation in (3, 4, 6, 7):
        matrix[1] = [0, 0, header.height] - matrix[1]
    return matrix


def colour_channels(header: Header) -> list[int]:
    return [0, 1, 2] if header.is_rgb else [c for c in range(header.channels) if c != header.alpha]


def blends(header: Header, settings: Settings) -> bool:
    """Whether the colours are laid on a ground. Where alpha is stored with them, `auto` has no need to."""
    is_asked = settings.transparency in ("black", "white")
    is_needed = settings.transparency == "auto" and settings.channels != "keep"
    return header.alpha is not None and (is_asked or is_needed)


def count_channels(header: Header, settings: Settings) -> int:
    if settings.channels == "keep":
        return header.channels - blends(header, settings)
    return 1 if settings.channels == "grey" else 3


def store_type(header: Header, settings: Settings) -> np.dtype:
    return np.dtype(np.float32 if settings.log else settings.depth or header.dtype)


def masks_by_alpha(header: Header, settings: Settings) -> bool:
    """Whether wholly transparent pixels are nodata, as in GDAL. They never stop a run."""
    return header.alpha is not None and settings.nodata != "fail" and settings.transparency == "ignore"


def marks_holes(header: Header, settings: Settings) -> bool:
    """Whether the file can say that a pixel has no value, other than by NaN."""
    return header.nodata is not None or header.masked or masks_by_alpha(header, settings)


def may_have_holes(header: Header, settings: Settings) -> bool:
    """Whether `prepare` may return NaN, to mark a pixel that has no value."""
    return isinstance(settings.nodata, str) and (marks_holes(header, settings) or header.dtype[0] == "f")


def working_type(header: Header, settings: Settings) -> np.dtype:
    dtype = store_type(header, settings)
    return np.promote_types(dtype, np.float32) if may_have_holes(header, settings) else dtype


def as_set(header: Header, settings: Settings) -> Header:
    """Return a file's header without the orientation or the alpha that the settings overrule."""
    header = header if settings.exif else header._replace(orientation=1)
    return header._replace(alpha=None) if settings.transparency == "band" else header


def unmarked_fill(stored: np.ndarray, header: Header, settings: Settings) -> float | None:
    """Return a value near the largest float that the file does not itself call nodata, or stop at it."""
    is_declared = header.nodata is not None and are_fills(np.array(header.nodata))  # Perhaps in few digits.
    if is_declared or undeclared_fill(np.ma.getdata(stored)) is None:
        return None
    if (fill := undeclared_fill(np.ma.compressed(stored))) and settings.nodata == "fail":
        raise UnreadableError(HOLES._replace(reason=f"it has pixels of {fill:g}, which stands for no value"))
    return fill


def prepare(stored: np.ndarray, header: Header, settings: Settings) -> np.ndarray:
    """Return what a reader gave, converted, upright and resized."""
    pixels = _convert(stored, header, settings)
    if header.orientation in (2, 3, 7, 8):
        pixels = pixels[:, :, ::-1]
    if header.orientation in (3, 4, 6, 7):
        pixels = pixels[:, ::-1]
    pixels = pixels.swapaxes(1, 2) if header.orientation > 4 else pixels
    return pixels if header.shape == header.upright_shape else _resize(pixels, header.shape)


def _resize(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resample with Pillow's bilinear filter, which averages when it shrinks. NaN spreads."""
    result = np.empty((len(pixels), *shape, pixels.shape[-1]), pixels.dtype)
    for page, channel in np.ndindex(len(pixels), pixels.shape[-1]):
        plane = np.ascontiguousarray(pixels[page, :, :, channel], "u1" if pixels.dtype == "u1" else "f4")
        resized = np.asarray(Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR))
        if plane.dtype.kind == "f" and pixels.dtype.kind != "f":
            resized = np.clip(np.rint(resized, dtype="f8"), pixels[page].min(), pixels[page].max())
        result[page, :, :, channel] = resized
    return result


def _convert(pixels: np.ndarray, header: Header, settings: Settings) -> np.ndarray:
    """Return (page, y, x, channel) in the working type."""
    channels, dtype = count_channels(header, settings), working_type(header, settings)
    differs = header.dtype[0] == "f" or marks_holes(header, settings) or settings.log or settings.depth
    if not differs and channels == header.channels and (settings.channels != "rgb" or header.alpha is None):
        return pixels
    tones = None
    if blends(header, settings) and np.ma.getdata(pixels)[..., header.alpha].min() < full_scale(header):
        pixels, tones = _with_grounds(pixels, header, settings)
    flat = pixels.reshape(-1, header.channels)
    result, page_pixels = np.empty((len(flat), channels), dtype), pixels.shape[1] * pixels.shape[2]
    for start in range(0, len(flat), _PIXELS_AT_ONCE):
        stop = min(start + _PIXELS_AT_ONCE, len(flat))
        ground = None if tones is None else tones[np.arange(start, stop) // page_pixels]
        _convert_into(result[start:stop], flat[start:stop], ground, header, settings)
    return result.reshape(*pixels.shape[:-1], channels)


def _with_grounds(pixels: np.ndarray, header: Header, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return the pages to blend, and the tone to lay each on."""
    if (tone := {"black": 0, "white": 1}.get(settings.transparency, header.ground)) is not None:
        return pixels, np.full(len(pixels), tone, np.float32)
    hidden = np.flatnonzero(~np.ma.getdata(pixels)[..., header.alpha].any(axis=(1, 2)))
    if unused := [page for page in hidden if (pixels[page] != pixels[page, 0, 0]).any()]:
        pixels = pixels.copy()  # Some programs leave alpha at 0 under a whole picture.
        pixels[unused, :, :, header.alpha] = full_scale(header)
    return pixels, grounds(pixels, header).astype(np.float32)


def _convert_into(
    out: np.ndarray, read: np.ndarray, ground: np.ndarray | None, header: Header, settings: Settings
) -> None:
    stored = np.ma.getdata(read)
    keeps_alpha = settings.channels == "keep" and not blends(header, settings)
    bands = [c for c in range(header.channels) if keeps_alpha or c != header.alpha]
    wanted = colour_channels(header) if settings.channels == "rgb" else bands
    values = stored[:, : len(wanted)] if wanted[-1] == len(wanted) - 1 else stored[:, wanted]
    marks = _marks(values, header)
    if np.ma.is_masked(read):
        marks.append(np.ma.getmaskarray(read)[:, wanted])
    if header.alpha is not None and masks_by_alpha(header, settings):
        marks.append((stored[:, header.alpha, None] == 0) & np.not_equal(wanted, header.alpha))
    marks = [mark for mark in marks if mark.any()]
    holes = functools.reduce(np.logical_or, marks) if marks else None
    if holes is not None:
        fill = 0 if isinstance(settings.nodata, str) else settings.nodata
        values = np.where(holes, values.dtype.type(fill), values)
    if ground is not None:
        values = _blend(values, stored[:, header.alpha], ground, header)
    if settings.channels == "grey" and len(wanted) > 1:
        values = _grey(values, header.is_rgb and len(wanted) == 3)[:, None]
    out[:] = _rescale(values, header, settings)
    if holes is not None and isinstance(settings.nodata, str):
        out[holes.any(axis=1)] = np.nan


def _marks(values: np.ndarray, header: Header) -> list[np.ndarray]:
    """Return masks of the values that themselves mean nodata."""
    marks = [~np.isfinite(values)] if values.dtype.kind == "f" else []
    if undeclared_fill(values) is not None:
        marks.append(are_fills(values))
    if header.nodata is not None:
        marked = is_value(values, header.nodata)
        marks.append(marked.all(axis=1, keepdims=True) if header.needs_all_bands_empty else marked)
    return marks


def _like(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.floor(values + 0.5)).astype(dtype)


def _blend(values: np.ndarray, alpha: np.ndarray, ground: np.ndarray, header: Header) -> np.ndarray:
    """Blend a band at a time, since NumPy is slow along a last axis of three."""
    full = np.promote_types(values.dtype, np.float32).type(full_scale(header))
    opacity = np.fmin(np.fmax(alpha / full, 0), 1)
    behind, blended = (1 - opacity) * ground * full, np.empty(values.shape, values.dtype, order="F")
    for band in range(values.shape[1]):
        mixed = values[:, band] * (1 if header.premultiplied else opacity) + behind
        blended[:, band] = mixed if values.dtype.kind == "f" else np.floor(np.minimum(mixed, full) + 0.5)
    return blended


def _grey(values: np.ndarray, is_rgb: bool) -> np.ndarray:
    if not is_rgb:
        return _like(values.mean(axis=1, dtype=np.float64), values.dtype)
    is_exact = values.dtype.kind == "u" and values.itemsize <= 2
    wide = np.uint32 if is_exact else np.float64
    total: np.ndarray = values[:, 0].astype(wide)
    total *= _LUMA[0]
    for channel in (1, 2):
        total += np.multiply(values[:, channel], _LUMA[channel], dtype=wide)
    return (total + 2**15) >> 16 if is_exact else _like(total / 2**16, values.dtype)


def _rescale(values: np.ndarray, header: Header, settings: Settings) -> np.ndarray:
    if settings.log:
        shifted = values / full_scale(header) + LOG_OFFSET
        if shifted.min() <= 0:
            is_fill = values.min() == settings.nodata
            cure = "fill with a `nodata` value of 0 or more" if is_fill else "leave out `log`"
            raise needs_option(f"`log` cannot take its negative value {values.min():g}", cure)
        return np.log(shifted)
    if settings.depth in (None, header.depth):
        return values
    fraction = values / np.float64(full_scale(header))
    if settings.depth == "float32":
        if max(fraction.max(), -fraction.min()) > np.finfo(np.float32).max:
            raise needs_option("its values are too large for `depth='float32'`", "leave that out")
        return fraction
    if fraction.min() < 0 or fraction.max() > 1:
        reason = f"its values leave the range 0 to {full_scale(header)}"
        cure = "bring them into it, or keep them unscaled by leaving out `depth`"
        raise needs_option(f"{reason}, which `depth={settings.depth!r}` would clip", cure)
    return np.floor(fraction * np.iinfo(settings.depth).max + 0.5)
