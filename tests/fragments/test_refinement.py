import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distfrag import Fragmenter
from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments.coder import Coder, measure
from distfrag._methods.fragments.refine import refine_once
from tests.fragments import plain
from tests.workloads import fashion


def test_a_weak_step_gives_the_known_values():
    patches = np.array([[0, 1, 5], [1, 1, 6], [9, 2, 0], [0, 0, 1]], np.float64)
    fragments, tilings = [{0: [1], 1: [1]}, {2: [5]}, {2: [1]}], [[0, 1], [0, 1], [0, 2], [0, 2]]
    coder = Coder(plain.make_codebook(fragments, tilings, (3,), "float64"), "tiling", 2.0, np.arange(4))
    rows = Rows(patches, block_rows=3)
    assert measure(coder, rows).squared_error / 12 == pytest.approx(5.833333333333333)
    codebook, before = refine_once(coder, rows, "")
    after = measure(Coder(codebook, "tiling", 2.0, np.arange(4)), rows).loss / 12
    assert before == pytest.approx(1.13645541457635, rel=1e-12)
    assert codebook.contents.ravel() == pytest.approx(
        [0.36271238124570393, 1, 5.468790626626244, 0.5312093733737563], rel=1e-12
    )
    assert after == pytest.approx(0.9603650384797319, rel=1e-12)
    assert before - after >= 0.16254258014121034


@given(plain.cases(("uint8", "float64")), st.sampled_from([None, 0.5, 40.0]), st.integers(5, 70))
def test_a_round_matches_its_twin_in_any_blocks(case, sigma, block_rows):
    patches, codebook = case
    coder, rows = Coder(codebook, "tiling", sigma), patches.reshape(len(patches), -1)
    record = coder.code(rows, 0)
    sets = plain.sets_of(record.offsets, record.labels)
    refined = plain.fragments_of(refine_once(coder, Rows(rows, block_rows=block_rows), "")[0])
    for number, fragment in enumerate(plain.fragments_of(codebook)):
        members = patches[[number in labels for labels in sets]].astype(np.float64)
        if not len(members):
            assert refined[number] == fragment
            continue
        for pixel, channel in itertools.product(fragment, range(codebook.channels)):
            values, old, new = (
                members[:, pixel, channel],
                fragment[pixel][channel],
                refined[number][pixel][channel],
            )
            exponents = (values - old) ** 2 / (np.inf if sigma is None else 2 * sigma**2)
            mean = np.average(values, weights=np.exp(exponents.min() - exponents))
            if abs(new - mean) > (0.5 + 1e-9 if patches.dtype == np.uint8 else 1e-6):
                assert sigma is not None
                before, after = (sum(plain.loss([[v]], {0: [c]}, sigma) for v in values) for c in (old, new))
                assert after < before - np.exp(-exponents).sum() * (mean - old) ** 2


def test_a_content_that_began_on_a_gross_error_leaves_it():
    patches = np.array([[255], [99], [100], [101], [100]], np.uint8)
    coder = Coder(plain.make_codebook([{0: [255]}], [[0]], (1,), "uint8"), "tiling", 10.0)
    assert refine_once(coder, Rows(patches, block_rows=2), "")[0].contents.tolist() == [[100]]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("loss", ["squared", "weak"])
def test_the_tiling_criterion_never_rises(dtype, loss):
    patches = plain.scenes(300, dtype, noise=12)
    model = Fragmenter(sample=12, mode="tiling", refine=5, loss=loss).fit(patches)
    assert len(model.history_) == 6
    assert (np.diff(model.history_) <= 1e-12 * model.history_[0]).all()
    assert model.history_[-1] < 0.9 * model.history_[0]

    squares = (model.code_.decode().astype(np.float64) - patches) ** 2
    width = 8 * model.alpha_
    expected = squares.mean() if loss == "squared" else width * (1 - np.exp(-squares / width)).mean()
    assert model.history_[-1] == pytest.approx(expected)
    assert model.distortion_ == pytest.approx(squares.mean())
    assert (model.code_.fragment_maps() >= 0).all()


@pytest.mark.parametrize(("seed", "loss"), list(itertools.product(range(4), ["squared", "weak"])))
def test_the_reported_criterion_bounds_that_of_the_best_tilings(seed, loss):
    patches = np.random.default_rng(seed).choice(np.array([0, 9, 60], np.uint8), (30, 12))
    model = Fragmenter(alpha=30, sample=6, mode="tiling", refine=seed % 2, loss=loss, support_weight=4).fit(
        patches
    )
    fragments = plain.fragments_of(model.code_.codebook)
    tilings = list(plain.all_tilings(fragments, set(range(12))))
    assert len(tilings) >= 6
    best = [
        min(sum(plain.loss(patch, fragments[j], model.sigma_) for j in tiling) for tiling in tilings)
        for patch in patches[..., None].tolist()
    ]
    assert sum(best) / patches.size <= model.history_[-1] * (1 + 1e-12)
    assert all(row.indices.tolist() in map(sorted, tilings) for row in model.code_.label_matrix())


@pytest.mark.parametrize("loss", ["squared", "weak"])
def test_after_refinement_every_packed_patch_meets_the_limit(loss):
    patches = plain.scenes(200, noise=14)
    first, refined = (Fragmenter(sample=20, refine=rounds, loss=loss).fit(patches) for rounds in (0, 2))
    assert plain.errors(refined.code_.decode(), patches).max() <= refined.alpha_
    assert refined.code_length_ < first.code_length_


# Packing gains less: it gives a noisy patch those fragments that happen to share its noise.
@pytest.mark.parametrize(("mode", "ratio"), [("pack", 0.9), ("tiling", 0.7)])
def test_the_weak_loss_sees_through_salt_and_pepper(mode, ratio):
    clean, noisy, rng = plain.scenes(1500, noise=0), plain.scenes(1500, noise=4), np.random.default_rng(1)
    hit = rng.random(noisy.shape) < 0.1
    noisy[hit] = rng.choice([0, 255], hit.sum())
    distance = {}
    for loss in ("squared", "weak"):
        model = Fragmenter(alpha=1500, sample=30, mode=mode, refine=3, loss=loss, sigma=25).fit(noisy)
        shared = model.code_.fragment_maps() >= 0
        distance[loss] = np.abs(model.code_.decode().astype(np.float64) - clean)[shared].mean()
    assert distance["weak"] < ratio * distance["squared"]


def test_two_rounds_shorten_the_code_of_fashion_by_four_percent():
    train, test = fashion(), fashion("t10k")
    model = Fragmenter(alpha=567.5).fit(train[:2000])
    first = model.encode(test)
    assert first.length <= 385 * len(test)
    assert plain.errors(first.decode(), test).max() <= 567.5

    codebook = model.code_.codebook
    for _ in range(2):
        codebook, _ = refine_once(Coder(codebook, "pack", None), Rows(train[:20_000]), "")
    assert measure(Coder(codebook, "pack", None), Rows(test)).length <= 0.96 * first.length
