"""What an alpha band holds, judged by its pixels, and the ground that keeps a drawing visible."""

import itertools
from typing import Literal

import numpy as np

from distfrag._data.files.formats.header import Contents, Header, Reader, full_scale

Role = Literal["data", "mask", "drawing"]

_GROUNDS = np.array([1, 0, 0.5, 0.75, 0.25])  # Tones from black at 0 to white at 1, the most wanted first.
_MOST_PIXELS = 1 << 20  # Of a page, that are looked at.
_WINDOW = 256


def is_judged_in_part(header: Header) -> bool:
    """Say whether a page is read in pieces, so that no task sees all of it."""
    return header.unit is not None and header.height * header.width > _MOST_PIXELS


def _some_rows(pixels: np.ndarray) -> np.ndarray:
    return np.ma.getdata(pixels)[:, :: -(-pixels.shape[1] * pixels.shape[2] // _MOST_PIXELS)]


def _spread(size: int) -> list[slice]:
    starts = (step * max(0, size - _WINDOW) // 3 for step in range(4))
    return [slice(start, min(size, start + _WINDOW)) for start in starts]


def sample(reader: Reader, header: Header) -> np.ndarray:
    """Return (piece, y, x, channel) of a stack: its first pages, or windows from all over a large one."""
    if not is_judged_in_part(header):
        n_pages = min(header.n_pages, 16, max(1, _MOST_PIXELS // (header.height * header.width)))
        whole = slice(0, header.height), slice(0, header.width)
        return _some_rows(reader.read(header, slice(0, n_pages), *whole))
    windows = itertools.product(_spread(header.height), _spread(header.width))
    return np.concatenate([np.ma.getdata(reader.read(header, slice(0, 1), *window)) for window in windows])


def role(reader: Reader, contents: Contents) -> Role | None:
    """Judge a file's first alpha band. One that is the same everywhere shows nothing, and gives None.

    Opacity is mostly all or nothing, and a measurement such as infrared is mostly neither. A mask cuts out a
    solid part of a scene, which has texture. A drawing is flat, or thin, so that its shape is what it says.
    """
    header, band = next((header, header.alpha) for header in contents.headers if header.alpha is not None)
    pixels = sample(reader, header)
    alpha, colours = pixels[..., band], np.delete(pixels, band, axis=-1)
    if alpha.min() == alpha.max():
        return None
    is_on_map, visible = bool(header.placement.crs or header.placement.transform), alpha != 0
    n_visible, n_partial = visible.sum(), (visible & (alpha != full_scale(header))).sum()
    neighbours = visible[:, :, 1:] & visible[:, :, :-1]
    texture = (neighbours & (colours[:, :, 1:] != colours[:, :, :-1]).any(axis=-1)).sum() / n_visible
    is_flat = (colours[visible] == colours[visible][0]).all()
    graded = n_partial / n_visible if np.ptp(alpha[visible]) else 0
    if graded > 0.1 if is_on_map else graded > 0.5 and visible.mean() > 0.5 and not is_flat:
        return "data"
    n_edges = (visible[:, :, 1:] != visible[:, :, :-1]).sum() + (visible[:, 1:] != visible[:, :-1]).sum()
    is_solid = n_edges + n_partial < n_visible / 10
    return "mask" if (is_on_map and not is_flat) or (is_solid and texture > 0.25) else "drawing"


def grounds(pixels: np.ndarray, header: Header) -> np.ndarray:
    """Return for each page the first of white, black and three greys that no part of its outline is near.

    If each is near some of it, as around a photograph, the first is taken that is near a quarter at most.
    """
    assert header.alpha is not None
    pixels = _some_rows(pixels)
    alpha = pixels[..., header.alpha]
    opaque = np.pad(alpha >= full_scale(header), [(0, 0), (1, 1), (1, 1)], constant_values=True)
    inner = opaque[:, 1:-1, 1:-1] & opaque[:, :-2, 1:-1] & opaque[:, 2:, 1:-1]
    inner &= opaque[:, 1:-1, :-2] & opaque[:, 1:-1, 2:]
    is_outline = (alpha > full_scale(header) / 4) & ~inner  # Fainter pixels' colours are rounded badly.
    outline = pixels.reshape(-1, header.channels).take(np.flatnonzero(is_outline), axis=0).astype(np.float32)
    colours = np.delete(outline, header.alpha, axis=1)
    is_rgb = header.is_rgb and colours.shape[1] == 3
    tones = colours @ [0.299, 0.587, 0.114] if is_rgb else colours.mean(axis=1)
    tones = tones / (outline[:, header.alpha] if header.premultiplied else full_scale(header))
    quarters = np.rint(4 * np.clip(np.nan_to_num(tones), 0, 1)).astype(int)
    pages = np.repeat(np.arange(len(pixels)), np.count_nonzero(is_outline, axis=(1, 2)))
    counts = np.bincount(5 * pages + quarters, minlength=5 * len(pixels)).reshape(-1, 5)
    near = counts[:, (4 * _GROUNDS).astype(int)]
    return _GROUNDS[np.argmin((near > 0).astype(int) + (4 * near > near.sum(axis=1, keepdims=True)), axis=1)]


def with_grounds(reader: Reader, contents: Contents) -> Contents:
    return contents._replace(headers=tuple(with_ground(reader, header) for header in contents.headers))


def with_ground(reader: Reader, header: Header) -> Header:
    """Settle the ground of a large page, so that all its pieces get the same."""
    if header.alpha is None or not is_judged_in_part(header):
        return header
    windows = sample(reader, header)
    return header._replace(ground=float(grounds(windows.reshape(1, -1, *windows.shape[2:]), header)[0]))
