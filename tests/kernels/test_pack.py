import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments import assign, compact
from distfrag._methods.fragments.codebook import Record
from distfrag._methods.fragments.learn import mean_variance
from tests.fragments import plain


def flat(patches):
    return patches.reshape(len(patches), -1)


@settings(max_examples=150)
@given(plain.cases())
def test_packing_and_decoding_match_their_twins(case):
    patches, codebook = case
    fragments = plain.fragments_of(codebook)
    record = assign.pack_rows(flat(patches), codebook)
    expected = [
        plain.pack(patch, fragments, codebook.alpha, codebook.support_weight) for patch in patches.tolist()
    ]
    assert plain.sets_of(record.offsets, record.labels) == expected

    decoded = [plain.decode(*pair, fragments) for pair in zip(patches.tolist(), expected, strict=True)]
    assert codebook.decode(record).reshape(patches.shape).tolist() == decoded
    owners = [{pixel: j for j in labels for pixel in fragments[j]} for labels in expected]
    maps = [[owner.get(pixel, -1) for pixel in range(codebook.n_pixels)] for owner in owners]
    assert flat(codebook.fragment_maps(record)).tolist() == maps

    left = [row.count(-1) for row in maps]
    length = sum(
        len(a) + 1 + (codebook.support_weight * b + 3 if b else 0)
        for a, b in zip(expected, left, strict=True)
    )
    assert record.length(codebook.support_weight) == pytest.approx(length)
    for sigma in (None, 1.5):
        losses = [
            plain.loss(p, fragments[j], sigma)
            for p, a in zip(patches.tolist(), expected, strict=True)
            for j in a
        ]
        assert codebook.error(flat(patches), record, sigma) == pytest.approx(sum(losses), rel=1e-12, abs=0)


def test_packing_survives_a_pool_that_is_too_small(monkeypatch):
    fragments = [{pixel: [level]} for level in range(6) for pixel in range(5)]
    codebook = plain.make_codebook(fragments, [], (5,), "uint8", alpha=9.0)
    patches = np.random.default_rng(0).integers(8, size=(70, 5), dtype=np.uint8)
    monkeypatch.setattr(assign, "_FIRST_POOL", 1)
    record = assign.pack_rows(patches, codebook)
    expected = [plain.pack(patch, fragments, 9.0, 2.0) for patch in patches[..., None].tolist()]
    assert plain.sets_of(record.offsets, record.labels) == expected


def test_the_float32_filter_keeps_a_large_fragment_that_only_just_pays():
    rng = np.random.default_rng(0)
    patches = np.zeros((64, 40_000), np.uint16)
    patches[:, :4000] = rng.permuted(np.tile(rng.integers(50_000, 65_536, 4000), (64, 1)), axis=1)
    error = float((patches[0, :4000].astype(np.int64) ** 2).sum())
    fragments = [{pixel: [0] for pixel in range(4000)}]
    for factor, taken in ((1 + 1e-12, 64), (1 - 1e-12, 0)):
        codebook = plain.make_codebook(fragments, [], (40_000,), "uint16", alpha=factor * error / 4 / 7999)
        assert len(assign.pack_rows(patches, codebook).labels) == taken


@given(plain.cases(("uint8", "float64")), st.sampled_from([None, 0.3, 2.0, 1e6]))
def test_tiling_takes_the_best_of_the_samples_label_sets(case, sigma):
    patches, codebook = case
    fragments = plain.fragments_of(codebook)
    tilings = plain.sets_of(codebook.tiling_offsets, codebook.tiling_labels)
    record = assign.tile_rows(flat(patches), codebook, sigma)
    assert not len(record.private)
    for patch, labels in zip(patches.tolist(), plain.sets_of(record.offsets, record.labels), strict=True):
        losses = [sum(plain.loss(patch, fragments[j], sigma) for j in tiling) for tiling in tilings]
        assert losses[tilings.index(labels)] == pytest.approx(min(losses), rel=1e-12, abs=0)
        if sigma is None and patches.dtype == np.uint8:
            assert labels == tilings[losses.index(min(losses))]


@given(plain.cases())
def test_compact_forms_give_back_every_bit(case):
    patches, codebook = case
    record = assign.pack_rows(flat(patches), codebook)
    again = compact.unpack_code(compact.pack_code(record), patches.dtype, codebook.channels)
    fragments = compact.unpack_fragments(compact.pack_fragments(codebook))
    originals = [*record, codebook.offsets, codebook.pixels, codebook.contents]
    for got, expected in zip([*again, *fragments], originals, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_compact_forms_hold_wide_numbers():
    private = np.array([[-(2**53)], [2**53], [0]])
    record = Record(
        np.array([0, 0, 3]), np.array([0, 70_000, 2**31 - 1], np.int32), np.array([0, 3, 3]), private
    )
    for got, expected in zip(
        compact.unpack_code(compact.pack_code(record), private.dtype, 1), record, strict=True
    ):
        np.testing.assert_array_equal(got, expected, strict=True)


@given(plain.cases(("uint8", "float64")), st.integers(1, 70))
def test_variance_matches_its_twin_in_any_blocks(case, block_rows):
    patches = flat(case[0])
    columns = (patches.astype(np.float64) - patches[0]).T.tolist()
    squares = [(value - math.fsum(column) / len(column)) ** 2 for column in columns for value in column]
    expected = math.fsum(squares) / len(squares)
    assert mean_variance(Rows(patches, block_rows=block_rows)) == pytest.approx(expected, rel=1e-6, abs=0)
