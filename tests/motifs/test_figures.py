"""Figures on a flat ground: exact glyphs, and ragged print."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import distfrag
from benchmarks import scenes
from distfrag import MotifFinder

LETTERS = "aehkstw"


def sheet_of(glyphs, count=30):
    """Return a sheet of random glyphs, and which each is."""
    which = np.random.default_rng(1).integers(len(glyphs), size=(count, count))
    return np.block([list(row) for row in glyphs[which]]).astype(np.uint8), which.ravel()


def random_glyphs(side=6, pitch=9):
    """Most are in several pieces."""
    glyphs = np.zeros((6, pitch, pitch))
    glyphs[:, 1 : 1 + side, 1 : 1 + side] = 255 * (np.random.default_rng(0).random((6, side, side)) < 0.5)
    return glyphs


def bitmap_digits():
    images = [Image.new("L", (7, 12), 255) for _ in range(10)]
    for digit, image in enumerate(images):
        ImageDraw.Draw(image).text((0, 0), str(digit), 0, ImageFont.load_default_imagefont())
    return np.array(images)


def ragged_page(size, seed=0):
    """Return a black and white page, wider than a tile, and the count of each letter."""
    rng, font, pitch = np.random.default_rng(seed), ImageFont.load_default(2 * size), 2 * size + 5
    which = rng.integers(len(LETTERS), size=(8, 2200 // pitch))
    image = Image.new("L", (2300, 12 * pitch))
    for (row, column), letter in np.ndenumerate(which):
        ImageDraw.Draw(image).text((30 + pitch * column, 20 + 1.4 * pitch * row), LETTERS[letter], 255, font)
    ink = ndimage.gaussian_filter(np.asarray(image.reduce(2), float), size / 40)
    roughness = ndimage.gaussian_filter(rng.standard_normal(ink.shape), size / 40)
    return np.uint8(255 * (ink * (1 + 0.15 * roughness / roughness.std()) < 110)), np.bincount(which.ravel())


def counts_of(model):
    return sorted(motif.count for motif in model.motifs_)


@pytest.mark.parametrize("glyphs", [random_glyphs(), random_glyphs(8, 10), bitmap_digits()])
def test_each_exact_glyph_is_one_motif(glyphs):
    sheet, which = sheet_of(glyphs)
    model = MotifFinder().fit([sheet])
    assert counts_of(model) == sorted(np.bincount(which))
    assert (model.predict([sheet])[0][sheet != glyphs[0, 0, 0]] >= 0).all()
    assert all(ndimage.label(motif.support, np.ones((3, 3)))[1] == 1 for motif in model.motifs_)


def test_a_glyph_in_each_tiny_image():
    which = np.random.default_rng(0).integers(6, size=600)
    assert counts_of(MotifFinder().fit(random_glyphs(7, 12)[which])) == sorted(np.bincount(which))


@pytest.mark.parametrize("size", [40, 72])
def test_each_ragged_letter_is_one_motif_at_any_resolution(size, tmp_path):
    page, counts = ragged_page(size)
    model = MotifFinder().fit([page])
    assert counts_of(model) == sorted(counts)

    page, counts = ragged_page(size, seed=1)
    (labels,), found = model.predict([page]), model.occurrences([page])
    assert sorted(np.bincount(found.motif)) == sorted(counts)
    assert (labels[page == 0] >= 0).mean() > 0.99
    moved = [np.roll(page, step, axis) for step in (-1, 1) for axis in (0, 1)]
    placed, errors = np.full(page.shape, -1), []
    for row in found.itertuples():
        motif = model.motifs_[row.motif]
        box = np.s_[row.top : row.top + len(motif.support), row.left : row.left + motif.support.shape[1]]
        placed[box][motif.support] = row.motif
        errors.append([abs(each[box] - motif.content.astype(float)).mean() for each in (page, *moved)])
    assert (placed == labels)[labels >= 0].all()
    assert np.mean(errors, axis=0).argmin() == 0  # They fit best where they are said to lie.
    assert np.square(model.encode([page]).decode()[0] - page.astype(float)).mean() <= model.alpha_

    model.save(tmp_path / "model.zarr")
    for other in (distfrag.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        assert other.occurrences([page]).equals(found)
        assert (other.picture(0) == model.picture(0)).all()


def test_a_letter_that_often_breaks_is_one_motif_with_several_forms(tmp_path):
    """Where "e" has lost its bar it is nearer to "c", but it keeps the neighbours of an "e"."""
    rng, font = np.random.default_rng(0), ImageFont.load_default(48)
    image, counts = Image.new("L", (2400, 1900)), Counter()
    pen = ImageDraw.Draw(image)
    for top, left in itertools.product(range(20, 1800, 70), range(20, 2200, 160)):
        for letter in rng.choice(["the", "set", "hew", "acks", "tact", "was"]):
            pen.text((left, top), letter, 255, font)
            if letter == "e" and rng.random() < 0.3:
                pen.rectangle((left + 8, top + 30, left + rng.integers(12, 19), top + 38), 0)
            left += font.getlength(letter) + 7 + rng.random()
            counts[letter] += 1
    ink = ndimage.gaussian_filter(np.asarray(image.reduce(2), float), 0.5)
    page = np.uint8(255 * (ink * (1 + 0.3 * rng.standard_normal(ink.shape)) < 110))
    model = MotifFinder().fit([page])
    np.testing.assert_allclose(counts_of(model), sorted(counts.values()), rtol=0.02)

    model.save(tmp_path / "model.zarr")
    loaded = distfrag.load(tmp_path / "model.zarr")
    assert loaded._model.forms
    assert loaded.occurrences([page]).equals(model.occurrences([page]))


def test_print_that_differs_only_by_noise_is_not_blurred():
    model = MotifFinder(32).fit(scenes.pages(1)[0])
    assert not model._model.units.is_coarse
