"""Printed pages with a known text: the two scans as other presses and scanners would give them."""

import functools
import io
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from benchmarks.harness import shared


def _files() -> list[Path]:
    return sorted(shared("data/scans").glob("*.tiff"))


def texts() -> list[str]:
    return [file.with_suffix(".txt").read_text() for file in _files()]


def as_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def scanned(
    scale: float = 1, *, ink: int = 0, skew: float = 0, grey: bool = False, quality: int | None = None
) -> list[np.ndarray]:
    """Return the scans, with strokes wider by `ink` pixels, turned by `skew` degrees, and then resized.

    They are black and white again unless `grey`. JPEG of a `quality` has dull paper and ink, and noise.
    """
    pages, rng = [], np.random.default_rng(0)
    for number, file in enumerate(_files()):
        page = np.asarray(Image.open(file).convert("L"))
        page = (ndimage.minimum_filter if ink > 0 else ndimage.maximum_filter)(page, 1 + abs(ink))
        image = Image.fromarray(page).rotate(skew * (-1) ** number, Image.Resampling.BILINEAR, fillcolor=255)
        page = np.asarray(
            image.resize([round(scale * side) for side in image.size], Image.Resampling.LANCZOS)
        )
        if quality:
            page = 50 + 0.65 * ndimage.gaussian_filter(page.astype(float), 0.7) + rng.normal(0, 5, page.shape)
            page = as_jpeg(page.round().astype(np.uint8), quality)
        pages.append(page if grey or quality else np.uint8(255) * (page >= 128))
    return pages


def _set_in_type(text: str, face: ImageFont.FreeTypeFont) -> Image.Image:
    size = face.size
    image = Image.new("L", (34 * size, 80 * size))
    pen, left, top = ImageDraw.Draw(image), size, size
    for word in text.split():
        if left + face.getlength(word) > 32 * size:
            left, top = size, top + 1.37 * size
        for letter in word + " ":
            pen.text((left, top), letter, 255, face)
            left += face.getlength(letter) + size / 50
    return image.crop((0, 0, image.width, round(top + 2 * size)))


def typeset(font: str, size: int, ink: float = 0) -> list[np.ndarray]:
    """Return the scans' text in another typeface, with ragged edges and ink that varies over the page."""
    face = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", font), 2 * size)
    pages, rng = [], np.random.default_rng(0)
    for text in texts():
        cover = ndimage.gaussian_filter(np.float32(_set_in_type(text, face).reduce(2)) / 255, size / 45)
        for reach, strength in ((size / 45, 0.14), (size / 3, 0.1)):
            field = ndimage.gaussian_filter(rng.standard_normal(cover.shape, np.float32), reach, truncate=2)
            cover *= 1 + strength * field / field.std()
        pages.append(np.uint8(255) * (cover < 0.42 - ink))
    return pages


Prints = dict[str, Callable[[], list[np.ndarray]]]

TUNED_ON: Prints = {
    "scans": scanned,
    "eroded": functools.partial(scanned, ink=-1),
    "thickened": functools.partial(scanned, ink=1),
    "thickened twice": functools.partial(scanned, ink=2),
    "at 0.5": functools.partial(scanned, 0.5),
    "at 0.5, grey": functools.partial(scanned, 0.5, grey=True),
    "at 0.67": functools.partial(scanned, 0.67),
    "at 0.8, grey": functools.partial(scanned, 0.8, grey=True),
    "at 1.33": functools.partial(scanned, 1.33),
    "skewed by 0.7 degrees": functools.partial(scanned, skew=0.7),
    "JPEG": functools.partial(scanned, quality=60),
    "STIX": functools.partial(typeset, "STIXGeneral.ttf", 42),
    "DejaVu Sans": functools.partial(typeset, "DejaVuSans.ttf", 30),
}
KEPT_BACK: Prints = {
    "at 0.6": functools.partial(scanned, 0.6),
    "at 0.75": functools.partial(scanned, 0.75),
    "at 1.15, skewed by 0.4 degrees": functools.partial(scanned, 1.15, skew=0.4),
    "at 1.4, grey": functools.partial(scanned, 1.4, grey=True),
    "eroded, at 0.85, grey": functools.partial(scanned, 0.85, ink=-1, grey=True),
    "thickened twice, at 1.2": functools.partial(scanned, 1.2, ink=2),
    "JPEG at 0.7": functools.partial(scanned, 0.7, quality=40),
    "Computer Modern": functools.partial(typeset, "cmr10.ttf", 46, 0.05),
    "DejaVu Serif, light": functools.partial(typeset, "DejaVuSerif.ttf", 36, -0.08),
    "STIX Italic": functools.partial(typeset, "STIXGeneralItalic.ttf", 50),
}
