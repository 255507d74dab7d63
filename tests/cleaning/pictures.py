import io

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from distfrag import jobs


def scene(seed, size=(360, 240)):
    """Discs of all sizes that hide each other, whose statistics are much like a photograph's."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, "grey")
    draw = ImageDraw.Draw(image)
    for radius in np.sort(4 / np.sqrt(rng.uniform(0.005, 1, 700)))[::-1]:
        draw.circle(tuple(rng.random(2) * size), radius, tuple(rng.integers(20, 220, 3)))
    return image.filter(ImageFilter.GaussianBlur(0.5))


def form(seed):
    """One layout, filled in with other words."""
    rng, image = np.random.default_rng(seed), scene(0)
    draw = ImageDraw.Draw(image)
    draw.rectangle((60, 90, 300, 140), "white")
    draw.text((66, 98), "".join(rng.choice(list("ABCDEHKMORSTWX"), 11)), "black", font_size=30)
    return image


def captioned(image, colour="white"):
    image = image.copy()
    ImageDraw.Draw(image).text((10, 20), "SAMPLE", colour, font_size=50)
    return image


def with_ball(image, left):
    image = image.copy()
    ImageDraw.Draw(image).circle((left, 120), 25, "white", "black", 4)
    return image


def compressed(image, quality):
    image.save(file := io.BytesIO(), "jpeg", quality=quality)
    return file.getvalue()


def saved(folder, images):
    """`images` are pictures, or the contents of files, by name."""
    folder.mkdir(exist_ok=True)
    for name, image in images.items():
        (folder / f"{name}.jpg").write_bytes(image if isinstance(image, bytes) else compressed(image, 92))
    return folder


def review(output):
    """Return the table of a folder that `clean` wrote, by the files' own names."""
    jobs.export("review", output, path := output.with_suffix(".parquet"), overwrite=True)
    table = pd.read_parquet(path)
    for name in ("file", "match"):
        table[name] = table[name].str.replace(r".*/|\.\w+$", "", regex=True)
    return table.set_index("file")
