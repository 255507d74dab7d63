"""What the samples of a TIFF page mean: palettes, display tables, inks and YCbCr."""

import functools
import io

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage

from distfrag._data.files.failures import unsupported
from distfrag._data.files.formats.header import Finish, Header, as_pixels, cmyk_to_rgb, widen_to_bytes
from distfrag._data.files.formats.jpeg2000 import describe
from distfrag._data.files.formats.tiff_pages import JPEG_2000, first_segment

_INK_SET, _LUMA_WEIGHTS, _REFERENCE_BLACK_WHITE = 332, 529, 532
_JPEG = frozenset({COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY})
_MICROSCOPY = frozenset({"imagej", "ome", "lsm", "fluoview", "stk", "metaseries", "micromanager", "nih"})


def bits_of(page: TiffPage) -> int:
    return 8 if isinstance(page.bitspersample, tuple) else page.bitspersample  # RGB565 is unpacked to 8.


def interpret(page: TiffPage, header: Header, notes: list[str]) -> tuple[Header, Finish]:
    """Return what the samples mean, and the function that turns them into such pixels."""
    photometric, bits = page.photometric, bits_of(page)
    has_channel_pages = header.channels > page.samplesperpixel
    if _is_for_display(page):
        notes.append("its colour table is for display, and the intensities were read")
        photometric = PHOTOMETRIC.MINISBLACK
    elif page.compression == COMPRESSION.APERIO_JP2000_YCBC:  # Whatever its tag says.
        photometric = PHOTOMETRIC.YCBCR if page.samplesperpixel == 3 else photometric
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not has_channel_pages:
        if header.channels > 2:
            raise unsupported("a palette TIFF with several bands is not supported", "convert it to RGB")
        table = _palette(page.colormap)
        alpha = 3 if header.channels == 2 else None
        header = header._replace(
            channels=header.channels + 2,
            dtype=table.dtype.name,
            bits=8 * table.itemsize,
            is_rgb=True,
            alpha=alpha,
        )
        return header, functools.partial(_expand_palette, table)

    is_float = np.dtype(header.dtype).kind == "f"
    steps: list[Finish] = [as_pixels]
    if 1 < bits < 8:
        steps.append(functools.partial(widen_to_bytes, bits=bits))
    full_scale = 1 if is_float else 2 ** max(bits, 8) - 1
    n_colours, channels = 1, header.channels
    if photometric == PHOTOMETRIC.MINISWHITE:
        white = -1 if np.dtype(header.dtype).kind == "i" else full_scale
        steps.append(functools.partial(_invert, white, channels - len(page.extrasamples)))
    elif photometric == PHOTOMETRIC.SEPARATED and channels >= 4 and page.tags.valueof(_INK_SET, 1) == 1:
        steps.append(lambda inks: cmyk_to_rgb(inks, full_scale))
        n_colours, channels = 3, channels - 1
    elif photometric == PHOTOMETRIC.YCBCR and channels >= 3:
        n_colours = 3
        if not _decoder_makes_rgb(page):
            if page.is_subsampled or bits != 8 or channels != 3:
                raise unsupported("this kind of YCbCr TIFF is not supported", "convert it with tiff2rgba")
            weights = _fractions(page, _LUMA_WEIGHTS, (0.299, 0.587, 0.114))
            limits = _fractions(page, _REFERENCE_BLACK_WHITE, (0, 255, 128, 255, 128, 255))
            steps.append(functools.partial(_ycbcr_to_rgb, weights, limits))
    elif photometric == PHOTOMETRIC.RGB and channels >= 3:
        n_colours = 3
    elif photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        name = getattr(photometric, "name", photometric)
        raise unsupported(f"TIFF colour space {name} is not supported", "convert it to RGB or grey")

    header = header._replace(channels=channels)
    if not has_channel_pages:
        header = header._replace(is_rgb=n_colours == 3)
        for index, extra in enumerate(page.extrasamples, channels - len(page.extrasamples)):
            if extra != EXTRASAMPLE.UNSPECIFIED and index >= n_colours and header.alpha is None:
                header = header._replace(alpha=index, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
    if len(steps) == 1:
        return header, as_pixels
    return header, lambda values: functools.reduce(lambda result, step: step(result), steps, values)


def _is_for_display(page: TiffPage) -> bool:
    """Microscopy programs save the table that they show intensities with as a palette, or as min-is-white."""
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return bool(page.parent.is_imagej)
    return page.photometric == PHOTOMETRIC.PALETTE and bool(page.parent.flags & _MICROSCOPY)


def _decoder_makes_rgb(page: TiffPage) -> bool:
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        return False
    if page.compression in JPEG_2000:
        segment = first_segment(page)
        return not segment or describe(io.BytesIO(segment)).decoder_makes_rgb
    return page.compression in _JPEG


def _palette(colormap: np.ndarray) -> np.ndarray:
    """Return (index, 3), in 8 bits if that is all the writer had."""
    table = colormap.T
    if table.max() < 256:
        return table.astype(np.uint8)
    if not (table % 257).any() or not (table % 256).any():
        return (table >> 8).astype(np.uint8)
    return table.astype(np.uint16)


def _expand_palette(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    colours = table[values[..., 0].astype(np.uint16)]
    if values.shape[-1] == 1:
        return colours
    opacity = values[..., 1:].astype(table.dtype) * table.dtype.type(
        257 if table.itemsize > values.itemsize else 1
    )
    return np.concatenate([colours, opacity], axis=-1)


def _invert(white: int, count: int, values: np.ndarray) -> np.ndarray:
    result = values.copy()
    result[..., :count] = white - values[..., :count]
    return result


def _fractions(page: TiffPage, tag: int, default: tuple[float, ...]) -> np.ndarray:
    pairs = np.array(page.tags.valueof(tag, ()), float)
    return (
        pairs[::2] / pairs[1::2]
        if len(pairs) == 2 * len(default) and pairs[1::2].all()
        else np.array(default)
    )


def _ycbcr_to_rgb(weights: np.ndarray, limits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """TIFF 6.0, section 21. `limits` are the stored values of each band's zero and of its largest value."""
    red, green, blue = weights
    to_red, to_blue = 2 - 2 * red, 2 - 2 * blue
    matrix = np.array([[1, 1, 1], [0, -to_blue * blue / green, to_blue], [to_red, -to_red * red / green, 0]])
    scales = np.array([255, 127, 127]) / (limits[1::2] - limits[::2])
    rgb = (values - limits[::2].astype("f4")) @ (scales[:, None] * matrix).astype("f4")
    return np.clip(np.rint(rgb), 0, 255).astype(np.uint8)
