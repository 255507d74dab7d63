"""The merge loop against its plain twin and against known results."""

import hashlib
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from distfrag._methods.fragments import loop_pixels, loop_threads
from distfrag._methods.fragments.loop import merge_patches
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import Limits, limited_to
from tests.fragments.loop.plain import as_lists, blotches, plain_loop
from tests.workloads import fashion, shared

# (type, least value, spread): low and high contrast, at both ends of each type.
INTEGERS = [
    (np.uint8, 0, 3),
    (np.uint8, 0, 255),
    (np.uint8, 235, 20),
    (np.int8, -128, 255),
    (np.uint16, 0, 65535),
    (np.uint16, 65500, 35),
    (np.int16, -32768, 65535),
    (np.int32, -(2**31), 2**22),
    (np.int64, 2**62, 1000),
    (np.uint64, 2**64 - 101, 100),
]
FLOATS = [(np.float32, 0, 1), (np.float32, -4.6, 1e-3), (np.float64, 1e6, 50), (np.float64, 0, 1e-30)]


@st.composite
def problems(draw, kinds):
    dtype, least, spread = draw(st.sampled_from(kinds))
    shape = (
        draw(st.integers(1, 9)),
        draw(st.sampled_from([1, 5, 12, 32, 33, 70])),
        draw(st.sampled_from([1, 1, 3])),
    )
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    noise = draw(st.sampled_from([0, 0.001, 0.1, 1]))
    values = spread * (
        (1 - noise) * rng.random(3)[rng.integers(0, 3, (*shape[:2], 1))] + noise * rng.random(shape)
    )
    sample = (
        (least + values).astype(dtype)
        if kinds is FLOATS
        else (least + values.astype(int).astype(object)).astype(dtype)
    )
    alpha = (noise * spread) ** 2 * draw(st.sampled_from([0, 0.005, 0.02, 0.06, 1]))
    options = {
        "beta": draw(st.sampled_from([2.0, 4.0, 0.7, 25.0])),
        "pairing": draw(st.sampled_from(["pivot", "best"])),
        "max_merges": draw(st.sampled_from([None, None, 3])),
    }
    return sample, alpha, options


ENGINES = st.tuples(st.sampled_from([1, 1.5, 3]), st.sampled_from([1, 3]))


def run(sample, alpha, engine, beta=None, **options):
    """Run the loop with lists from this many fragments a patch on, and every search on this many threads."""
    with (
        mock.patch.object(loop_pixels, "BITSETS_PER_PATCH", engine[0]),
        mock.patch.object(loop_threads.OnThreads, "_parts", return_value=engine[1]),
        limited_to(Limits(threads=engine[1])),
    ):
        return as_lists(merge_patches(sample, alpha, support_weight=beta, **options))


@settings(max_examples=150)
@given(problems(INTEGERS), ENGINES)
def test_integers_match_the_plain_loop_exactly(problem, engine):
    sample, alpha, options = problem
    assert run(sample, alpha, engine, **options) == plain_loop(sample, alpha, **options)


@settings(max_examples=60)
@given(problems(FLOATS), ENGINES)
def test_floats_match_the_plain_loop(problem, engine):
    sample, alpha, options = problem
    found, expected = run(sample, alpha, engine, **options), plain_loop(sample, alpha, **options)
    np.testing.assert_allclose(found.pop("contents"), expected.pop("contents"), rtol=1e-12)
    assert found.pop("distortion") == pytest.approx(expected.pop("distortion"), rel=1e-6, abs=0)
    assert found == expected


@settings(max_examples=100)
@given(
    st.sampled_from([1, 2, 3, 20, 200]),
    st.sampled_from([1, 2, 7]),
    st.sampled_from([1, 3, 12]),
    st.sampled_from([0.3, 2.0, 200.0, 1e5]),
    st.sampled_from([2, 6, 60]),
    st.sampled_from([1, 3]),
)
def test_codes_never_misjudge_a_pixel(weight_a, weight_b, channels, alpha, spread, bitsets):
    """Two groups of any slack, at distances on both sides of the limit and far enough apart to wrap."""
    rng, n, d = np.random.default_rng(0), weight_a + weight_b, 1100
    values = rng.uniform(-1, 1, (n, d, channels)) * rng.random((d, 1)) * 1.6
    values[weight_a:] += rng.uniform(-1, 1, (d, 1)) * spread
    sample = np.round(30000 + values * alpha**0.5).astype(np.uint16)
    with mock.patch.object(loop_pixels, "BITSETS_PER_PATCH", bitsets):
        pixels = loop_pixels.Pixels(sample, loop_pixels.scale_of(sample, alpha))

    def within_limit(group):
        errors = (group - np.floor(group.mean(axis=0) + 0.5)) ** 2
        return errors.sum(axis=(0, 2)) <= alpha * len(group) * channels

    fitting, ends = within_limit(sample), []
    for first, stop in (0, weight_a), (weight_a, n):
        ends.append(first)
        for patch in range(first + 1, stop):
            pixels.share(ends[-1], patch, merge=True)
            ends[-1] = pixels.n_fragments - 1
            fitting &= within_limit(sample[first : patch + 1])
    exact, *bounds = pixels.counts(ends[0], ends[1:], ends[0])
    assert exact == fitting.sum()
    assert bounds[ends[1]] >= exact


@pytest.mark.parametrize("engine", [(1, 1), (1, 3), (3, 1), (3, 3)])
def test_long_supports_and_long_lists_match_the_plain_loop(engine):
    for sample in blotches(4, 2200), blotches(70, 6):
        assert run(sample, 30.0, engine) == plain_loop(sample, 30.0, 2.0)


@pytest.mark.parametrize("pairing", ["pivot", "best"])
def test_the_reference_cases(pairing):
    for case in json.loads(shared("data/fragment-values.json").read_text())["small"]:
        patches = np.array(case["patches"], np.uint8)
        sample = patches.reshape(len(patches), patches.shape[1] * patches.shape[2], -1)
        found = as_lists(merge_patches(sample, case["alpha"], pairing=pairing))
        found["n_fragments"] = len(found["weights"])
        assert {name: found[name] for name in case[pairing]} == case[pairing]


def figures(merged):
    digest = hashlib.sha256(np.ascontiguousarray(merged.merges, "<i8").tobytes()).hexdigest()[:16]
    return digest, len(merged.weights), merged.code_length, merged.distortion


@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (300, ("e1e6f9414dafd907", 3876, 108871, 143.77136054421769)),
        (2000, ("2582957585efe06f", 24471, 619623, 146.8449304846939)),
    ],
)
def test_fashion(n, expected):
    assert figures(merge_patches(fashion()[:n].reshape(n, -1, 1), 567.5)) == expected


def test_kittens():
    photos = [np.asarray(Image.open(shared(f"data/kittens/photo{i}.png"))) for i in range(3)]
    places = np.loadtxt(shared("data/kitten-positions.csv"), int, delimiter=",", skiprows=1)
    sample = np.stack([photos[p][y : y + 300, x : x + 300] for p, y, x in places]).reshape(300, -1, 1)
    merged = merge_patches(sample, 201.5, max_merges=2000)
    assert figures(merged) == ("4bd285d47ccdc1e9", 2296, 19140827, 75.49598855555556)


@pytest.mark.parametrize("pairing", ["pivot", "best"])
@pytest.mark.parametrize("value", [np.uint16(65535), np.float32(0.1)])
def test_constant_patches_become_one_fragment(pairing, value):
    merged = merge_patches(np.full((50, 400, 1), value), 0.0, pairing=pairing)
    assert merged.weights.tolist() == [50]
    assert (merged.contents == value).all()
    assert merged.distortion == 0


def test_at_alpha_zero_only_equal_floats_merge():
    sample = np.zeros((4, 20, 1))
    sample[1], sample[2:] = 1e-200, 1.0
    sample[3, 10:] = np.nextafter(1, 2)
    merged = merge_patches(sample, 0.0)
    assert merged.merges.tolist() == [[2, 3]]
    assert merged.distortion == 0


def test_layout_and_byte_order_do_not_matter_and_the_sample_is_left_alone():
    sample = blotches(10, 40, 3, np.uint16) + 300
    other = np.asfortranarray(sample).astype(">u2")
    other.flags.writeable = False
    assert as_lists(merge_patches(other, 30.0)) == as_lists(merge_patches(sample, 30.0))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0, 2**31 - 1], {}, "convert the patches to float64"),
        ([0, np.nan], {}, "NaN"),
        ([0, -np.inf], {}, "inf"),
        ([0, 1e200], {}, "rescale"),
        ([0, 1], {"alpha": -1}, "alpha"),
        ([0, 1], {"pairing": "worst"}, "pairing"),
        ([0, 1], {"max_merges": -1}, "max_merges"),
        ([0, 1], {"support_weight": np.inf}, "support_weight"),
        ([0, 1], {"shard": True}, "needs workers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(values, options, message):
    with pytest.raises(InputError, match=message):
        merge_patches(np.array(values).reshape(2, 1, 1), **{"alpha": 1.0, **options})
