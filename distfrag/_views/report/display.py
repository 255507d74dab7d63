"""From stored values to what a screen shows: eight-bit pixels, label colours and inline pictures."""

import base64
import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from PIL import Image

from distfrag._data.arrays import sample_indices
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import gather_pass
from distfrag._views.results import Results

Bands = Sequence[int] | str | None

RENDERING_MEMORY = 75_000_000  # A full page as data, as text of two bytes a letter, and twice as bytes.
PAGE_MEMORY = 120_000_000  # With a batch of pictures that did not fit.
LOSSLESS_SIDE = 64  # Larger pictures are JPEG.
ERROR_RAMP = ((0, 0, 4), (81, 18, 124), (183, 55, 121), (252, 137, 97), (252, 253, 191))
_ERROR_STEPS = 16
_TONE_PATCHES, _TONE_SIDE = 200, 48
_CLIPPED_PERCENT = 0.1
_DIM_RANGE = 64  # Eight-bit data that spans less is stretched too.


class Choices(NamedTuple):
    sample: int
    bands: Bands
    seed: int


def image_shape(patch_shape: Sequence[int]) -> tuple[int, int, int]:
    """Return a patch's (height, width, channels). A flat row is one line of pixels."""
    if len(patch_shape) == 1:
        return 1, patch_shape[0], 1
    return patch_shape[0], patch_shape[1], patch_shape[2] if len(patch_shape) == 3 else 1


def thinning(shape: Sequence[int], side: int) -> int:
    """Return the step between pixels that leaves at most `side` of them each way."""
    return -(-max(shape[:2]) // side)


@dataclass(frozen=True)
class Tone:
    """The channels that are drawn, and for each the values that are black and white."""

    bands: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return (y, x, channel) values as uint8 (y, x) or (y, x, 3)."""
        return self.of_bands(pixels[..., self.bands])

    def of_bands(self, values: np.ndarray) -> np.ndarray:
        low, high = np.array(self.low), np.array(self.high)
        with np.errstate(over="ignore"):
            scaled = (values - low) * (255 / (high - low))
        shown = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
        return shown[..., 0] if len(self.bands) == 1 else shown

    def describe(self, n_channels: int) -> str:
        spans = dict.fromkeys(
            f"{low:.5g} to {high:.5g}" for low, high in zip(self.low, self.high, strict=True)
        )
        text = f"Black to white is {', '.join(spans)}."
        if self.bands == tuple(range(n_channels)):
            return text
        drawn = "in grey" if len(self.bands) == 1 else "as red, green and blue"
        noun = "Channel" if len(self.bands) == 1 else "Channels"
        bands = f"{noun} {', '.join(map(str, self.bands))}"
        return f"{bands} of {n_channels} drawn {drawn}; the results count all. {text}"


def check_bands(bands: Bands, n_channels: int) -> tuple[int, ...]:
    if bands is None:
        return (0, 1, 2) if n_channels >= 3 else (0,)
    words = bands.split(",") if isinstance(bands, str) else np.atleast_1d(bands).tolist()
    words = [str(word).strip() for word in words]
    if len(words) not in (1, 3) or not all(word.isdecimal() and int(word) < n_channels for word in words):
        raise InputError(f"`bands` must be one or three channels from 0 to {n_channels - 1}, not {bands!r}")
    return tuple(map(int, words))


def tone_of(values: np.ndarray, dtype: DTypeLike, bands: Bands = None) -> Tone:
    """Fit a tone to (pixels, channels) values. Colour shares one range; other bands have one each."""
    chosen = check_bands(bands, values.shape[1])
    values = values if len(values) else np.zeros((1, values.shape[1]))  # All of it was nodata.
    values, n_channels = values[:, chosen].astype(np.float64), values.shape[1]
    if np.dtype(dtype) == np.uint8 and not 0 < np.ptp(values) < _DIM_RANGE:
        return Tone(chosen, (0.0,) * len(chosen), (255.0,) * len(chosen))
    columns = list(values.T) if n_channels > 3 else [values] * len(chosen)
    low, high = zip(*map(_span, columns), strict=True)
    return Tone(chosen, low, high)


def _span(values: np.ndarray) -> tuple[float, float]:
    for percent in (_CLIPPED_PERCENT, 0):
        low, high = np.percentile(values, [percent, 100 - percent]).tolist()
        if high > low:
            return low, high
    return low - max(1.0, abs(low)), low + max(1.0, abs(low))


def _some_pixels(wanted: np.ndarray, shape: tuple[int, int, int], block: Block) -> np.ndarray:
    rows, step = (
        wanted[(block.start <= wanted) & (wanted < block.stop)] - block.start,
        thinning(shape, _TONE_SIDE),
    )
    return np.asarray(block.data.reshape(-1, *shape)[rows, ::step, ::step].reshape(-1, shape[2]))


def choose_tone(results: Results, bands: Bands = None) -> Tone:
    """Return one tone for a whole collection, the same whichever patches are shown."""
    shape = image_shape(results.patch_shape)
    if rows := results.values:
        wanted = sample_indices(rows.n_rows, _TONE_PATCHES, np.random.default_rng(0))
        parts = gather_pass(
            rows,
            functools.partial(_some_pixels, wanted, shape),
            blocks=np.unique(wanted // rows.block_rows).tolist(),
            title="choosing the display range",
            minor=True,
            plan=plan_memory("the report", task_bytes=4 * rows.block_bytes),
        )
        return tone_of(np.concatenate(parts), rows.dtype, bands)
    return centre_tone(results["kmeans"]["centers"].read_chunk(0), bands)


def centre_tone(centres: np.ndarray, bands: Bands) -> Tone:
    return tone_of(centres.reshape(-1, image_shape(centres.shape[1:])[2]), centres.dtype, bands)


def at_full_contrast(shapes: np.ndarray, bands: Bands) -> np.ndarray:
    """Return signed (n, y, x, channel) values as uint8 (n, y, x[, 3]) round mid-grey. Faint ones stay so."""
    shapes = shapes[..., check_bands(bands, shapes.shape[3])]
    peaks = np.abs(shapes).max(axis=(1, 2, 3), keepdims=True)
    shown = np.rint(127.5 + 127.5 * shapes / np.maximum(peaks, 0.2 * peaks.max() or 1)).astype(np.uint8)
    return shown[..., 0] if shown.shape[3] == 1 else shown


def label_colours(labels: ArrayLike) -> np.ndarray:
    """Return a fixed uint8 colour for each label. `labelColour` in assets/pictures.js gives the same."""
    mixed = (np.asarray(labels, np.int64) + 1) * 0x9E3779B1 & 0xFFFFFFFF
    hue, light = mixed[..., None] / 2**32 * 12, 0.42 + 0.1 * ((mixed[..., None] >> 12) & 3)
    turns = (hue + np.array([0, 8, 4])) % 12
    wave = np.minimum(turns - 3, 9 - turns).clip(-1, 1)
    return np.floor(255 * (light - 0.68 * np.minimum(light, 1 - light) * wave) + 0.5).astype(np.uint8)


def _uri(image: Image.Image, kind: str, **options: object) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def picture_uri(shown: np.ndarray, side: int | None = None, *, quality: int = 88) -> str:
    """Return eight-bit pixels as a data URI, shrunk to `side` if they are larger."""
    image = Image.fromarray(shown)
    if side:
        image.thumbnail((side, side), Image.Resampling.BOX)
    if max(image.size) <= LOSSLESS_SIDE:
        return _uri(image, "png")
    return _uri(image, "jpeg", quality=quality, subsampling=0, optimize=True)


def cut_out_uri(rgba: np.ndarray) -> str:
    """Return a picture with transparent parts, in one channel if it is grey."""
    is_grey = (rgba[..., :1] == rgba[..., 1:3]).all()
    return _uri(Image.fromarray(np.ascontiguousarray(rgba[..., 2:] if is_grey else rgba)), "png")


def error_uri(share: np.ndarray) -> str:
    """Return errors, as shares of the largest that is told apart, in the colours of `ERROR_RAMP`."""
    image = Image.fromarray((share.clip(0, 1) * (_ERROR_STEPS - 1)).round().astype(np.uint8))
    steps = np.linspace(0, len(ERROR_RAMP) - 1, _ERROR_STEPS)
    palette = [np.interp(steps, range(len(ERROR_RAMP)), channel) for channel in zip(*ERROR_RAMP, strict=True)]
    image.putpalette(np.column_stack(palette).round().astype(np.uint8).tobytes())
    return _uri(image, "png", bits=4)
