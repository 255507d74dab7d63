import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distfrag import MotifFinder
from distfrag._answers.motifs.squares import Canvas, draw_squares, fit_squares
from tests.motifs.making import finished, paste, stamped, texture


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19), st.integers(1, 3)),
    st.sampled_from(["uint8", "int16", "float32", "float64"]),
    st.sampled_from([0, 1e-9, 0.3, 40, 900, 1e6]),
    st.integers(0, 99),
)
def test_squares_keep_each_image_within_the_limit(shape, dtype, alpha, seed):
    rng = np.random.default_rng(seed)
    pixels = (rng.random(shape) * rng.choice([2, 200], (shape[0], 1, 1, 1))).astype(dtype)
    valid, is_painted = rng.random((2, *shape[:3])) < 0.8
    canvas = Canvas(np.where(rng.random(shape) < 0.9, pixels, pixels[::-1, ::-1]), is_painted)
    drawn = draw_squares(fit_squares(pixels, valid, canvas, alpha), canvas)
    errors = np.square(drawn.astype(float) - pixels).mean(axis=3) * valid
    assert drawn.dtype == dtype
    assert (errors.sum(axis=(1, 2)) <= alpha * valid.sum(axis=(1, 2))).all()


def test_a_ground_under_a_motif_is_one_square():
    pixels = np.full((1, 16, 16, 1), 0.1)
    pixels[0, 3:9, 5:12] = np.random.default_rng(0).random((6, 7, 1))
    squares = fit_squares(pixels, np.ones((1, 16, 16), bool), Canvas(pixels, pixels[..., 0] != 0.1), 0)
    assert [len(each.places) for each in squares] == [1, 0, 0, 0, 0]


def test_motifs_shorten_the_code_and_it_keeps_the_limit(model):
    images = stamped(8, seed=1)[0]
    plain = MotifFinder(max_motifs=0).fit(stamped()[0])
    code = model.encode(images)
    errors = np.square(code.decode() - images.astype(float)).mean(axis=(1, 2))
    assert model.alpha_ == plain.alpha_ == pytest.approx(0.1 * images.var(), rel=0.05)
    assert (errors <= model.alpha_).all()
    assert (errors > 0.95 * model.alpha_).all()
    assert code.length < 0.87 * plain.encode(images).length  # The things cover 15% of the pixels.


def test_alpha_zero_is_lossless_across_seams():
    rng = np.random.default_rng(1)
    images = [texture(rng, (40, 1060)), texture(rng, (33, 27))]
    paste(images[0], 0, 5, 1010)
    images = [finished(each, rng) for each in images]
    model = MotifFinder(max_size=32, alpha=0).fit(stamped()[0])
    for decoded, image in zip(model.encode(images).decode(), images, strict=True):
        np.testing.assert_array_equal(decoded, image, strict=True)
