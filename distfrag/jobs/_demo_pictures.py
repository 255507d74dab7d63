"""The demo's pictures: two photographs that scikit-learn ships, and pages and cloth that are drawn here."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

PHOTOS = [str(files("sklearn.datasets.images") / name) for name in ("china.jpg", "flower.jpg")]

Named = Iterator[tuple[str, np.ndarray]]

_WORDS = ("the", "and", "fox", "dog", "quick", "brown", "lazy", "jumps", "over", "find", "what", "again")
_N_PAGES, _PAGE_SHAPE, _TYPE_SIZE, _LINE_HEIGHT, _MARGIN = 8, (240, 320), 20, 30, 14
_SEAL_SIDE = 44
_SEAL_CUTS = ((1, (165, 85, 455, 375)), (0, (90, 50, 290, 250)))  # A photograph, and a box in it.
_N_CLOTHS, _CLOTH_SIDE, _THREAD = 24, 160, 6.3
_FLAWS = {5: "hole", 11: "pulled thread", 14: "stain", 20: "cut"}


def _with_noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).round().astype(np.uint8))


def _seals() -> list[Image.Image]:
    disc = Image.new("L", (_SEAL_SIDE, _SEAL_SIDE))
    ImageDraw.Draw(disc).ellipse((0, 0, _SEAL_SIDE - 1, _SEAL_SIDE - 1), 255)
    seals = []
    for photo, box in _SEAL_CUTS:
        with Image.open(PHOTOS[photo]) as image:
            seals.append(image.resize(disc.size, Image.Resampling.LANCZOS, box))
        seals[-1].putalpha(disc)
    return seals


def pages(rng: np.random.Generator) -> Named:
    """Yield pages of a dozen words in random order, each with two round seals stamped over the print."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSerif.ttf"), _TYPE_SIZE)
    (height, width), seals = _PAGE_SHAPE, _seals()
    for number in range(_N_PAGES):
        page = Image.new("RGB", (width, height), (238, 232, 218))
        pen = ImageDraw.Draw(page)
        for top in range(_MARGIN, height - _LINE_HEIGHT, _LINE_HEIGHT):
            left = _MARGIN + int(rng.integers(8))
            while left + font.getlength(word := rng.choice(_WORDS)) < width - _MARGIN:
                for letter in word + "  ":
                    pen.text((left, top), letter, (40, 36, 44), font)
                    left += round(font.getlength(letter)) + (letter != " ")
        for seal in seals:
            page.paste(seal, rng.integers([width - _SEAL_SIDE, height - _SEAL_SIDE]).tolist(), seal)
        yield f"page-{number}.png", _with_noise(np.asarray(page), rng)


def _weave(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the brightness of a twill, at places that are counted in threads."""
    is_warp = (np.floor(rows) + np.floor(columns)) % 4 < 2
    return np.where(is_warp, 70 + 120 * np.sin(np.pi * (columns % 1)), 60 + 80 * np.sin(np.pi * (rows % 1)))


def _cloth(flaw: str | None, rng: np.random.Generator) -> np.ndarray:
    grid = np.indices((_CLOTH_SIDE, _CLOTH_SIDE), float)
    wobble = 40 * ndimage.gaussian_filter(rng.normal(size=grid.shape), (0, 14, 14))
    rows, columns = grid + wobble + rng.uniform(0, 100, (2, 1, 1))
    down, across = grid - rng.uniform(0.25, 0.75, (2, 1, 1)) * _CLOTH_SIDE
    if flaw == "pulled thread":
        rows += 7 * np.exp(-((down / 9) ** 2) - (across / 7) ** 2)
    cloth = _weave(rows / _THREAD, columns / _THREAD)
    if flaw == "hole":
        cloth[np.hypot(down, across) < 5] = 35
    elif flaw == "stain":
        cloth *= 1 - 0.55 * np.exp(-((np.hypot(down, 0.7 * across) / 8) ** 4))
    elif flaw == "cut":
        cloth[(abs(down + 0.6 * across) < 1.3) & (abs(across) < 18)] = 215
    return np.asarray(ndimage.gaussian_filter(cloth, 0.6) * rng.uniform(0.9, 1.1))


def cloths(rng: np.random.Generator) -> Named:
    """Yield squares of woven cloth, four of which have a flaw."""
    for number in range(_N_CLOTHS):
        yield f"cloth-{number:02}.png", _with_noise(_cloth(_FLAWS.get(number), rng), rng)
