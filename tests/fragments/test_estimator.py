import doctest
import logging

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from distfrag import Fragmenter, InputError, bounds
from distfrag._data.rows.arrays import Rows
from distfrag._methods.fragments import estimator, learn
from distfrag._methods.fragments.loop import merge_patches
from distfrag._runtime.limits import Limits, limited_to
from distfrag._runtime.memory import PROCESS_BYTES
from distfrag._runtime.passes import gather_pass
from tests.fragments import plain


@pytest.fixture(scope="module")
def patches():
    return plain.scenes(150, noise=12)


@pytest.fixture(scope="module")
def model(patches):
    return Fragmenter(sample=20).fit(patches)


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("uint8", ()), ("uint8", (3,)), ("uint16", (3,)), ("int16", ()), ("float32", (2,)), ("float64", ())],
)
def test_the_collection_and_each_packed_patch_meet_the_limit(dtype, channels):
    patches = plain.scenes(120, dtype, channels, noise=14)
    model = Fragmenter(sample=15).fit(Rows(patches, block_rows=50))
    decoded = model.code_.decode()
    assert (decoded.shape, decoded.dtype) == (patches.shape, patches.dtype)
    assert model.alpha_ == pytest.approx(0.1 * patches.astype(np.float64).var(axis=0).mean())
    errors = plain.errors(decoded, patches)
    assert 0 < model.distortion_ == pytest.approx(errors.mean())
    assert model.distortion_ <= model.alpha_
    assert errors.max() <= model.alpha_
    assert plain.errors(model.encode(patches).decode(), patches).max() <= model.alpha_


@pytest.mark.parametrize("n_patches", [1, 2, 40, 300])
def test_pack_mode_keeps_each_patch_within_the_limit_where_the_sample_is_all(n_patches):
    patches = plain.scenes(n_patches, noise=14)
    model = Fragmenter().fit(patches)
    assert len(model.sample_indices_) == n_patches
    assert plain.errors(model.code_.decode(), patches).max() <= model.alpha_


def test_the_published_mode_limits_only_the_mean():
    patches = np.random.default_rng(0).laplace(size=(200, 8)) * np.geomspace(1, 3, 200)[:, None]
    for mode, is_each_within in (("published", False), ("pack", True)):
        model = Fragmenter(distortion=0.5, mode=mode).fit(patches)
        errors = ((model.code_.decode() - patches) ** 2).mean(axis=1)
        assert errors.mean() <= model.alpha_
        assert (errors.max() <= model.alpha_) == is_each_within


def test_only_the_published_mode_keeps_the_loops_code(model, patches):
    sample = patches[model.sample_indices_]
    merged = merge_patches(sample.reshape(20, -1, 1), model.alpha_)
    np.testing.assert_array_equal(model.merges_, merged.merges)
    packed = model.encode(patches)
    np.testing.assert_array_equal(model.code_.fragment_maps(), packed.fragment_maps())
    assert model.code_.length == packed.length
    alone = Fragmenter(alpha=model.alpha_, mode="published").fit(sample)
    np.testing.assert_array_equal(alone.code_.label_matrix().indices, merged.labels)
    assert (alone.code_length_, alone.distortion_) == (merged.code_length, pytest.approx(merged.distortion))
    assert plain.errors(alone.encode(sample).decode(), sample).max() <= alone.alpha_


@pytest.mark.parametrize("mode", ["pack", "tiling"])
@pytest.mark.parametrize(
    "patches",
    [
        np.arange(12, dtype=np.uint8).reshape(1, 3, 4),
        np.array([[3], [200], [3], [7]], np.uint8),
        np.full((9, 4, 4), 7, np.uint8),
        np.full((9, 4, 4), 0.1),
        np.eye(6, dtype=bool),
        np.eye(6, dtype=np.float16) / 3,
        np.eye(6, dtype=">u2") * np.uint16(300),
    ],
    ids=["one patch", "one pixel", "constant", "constant float", "bool", "float16", "big-endian"],
)
def test_alpha_zero_is_lossless_on_awkward_data(patches, mode):
    model = Fragmenter(distortion=0, mode=mode, refine=1).fit(patches)
    np.testing.assert_array_equal(model.code_.decode(), patches)
    np.testing.assert_array_equal(model.encode(patches[:, ::-1]).decode(), patches[:, ::-1])
    assert model.distortion_ == 0


def test_constant_images_give_alpha_zero_and_one_fragment():
    model = Fragmenter(loss="weak", refine=1).fit(np.full((9, 8, 8), 0.1))
    assert (model.alpha_, model.n_fragments_, model.distortion_) == (0, 1, 0)


def test_float32_means_stay_wide_where_rounding_them_would_break_the_limit():
    patches = np.repeat(np.array([[1], [1 + 2**-23]], np.float32), 8, axis=1)
    model = Fragmenter(alpha=0.3 * 2.0**-46).fit(patches)
    assert model.n_fragments_ == 1
    assert plain.errors(model.code_.decode(), patches).mean() <= model.alpha_
    assert plain.errors(model.encode(3 * patches).decode(), 3 * patches).max() == 0


@pytest.mark.parametrize("kind", ["dask", "zarr", "xarray", "store"])
def test_lazy_input_gives_the_same_code_lazily(model, patches, kind, tmp_path):
    lazy = {
        "dask": lambda: Rows(da.from_array(patches, chunks=(37, 3, 8)), block_rows=40),
        "zarr": lambda: zarr.array(patches),
        "xarray": lambda: xarray.DataArray(patches).chunk(),
        "store": lambda: plain.patch_store(tmp_path / "p.zarr", patches),
    }[kind]()
    other = Fragmenter(alpha=model.alpha_, sample=20).fit(lazy)
    assert (other.code_length_, other.distortion_) == (model.code_length_, model.distortion_)
    for got, expected in ((other.code_, model.code_), (other.encode(lazy), model.encode(patches))):
        assert isinstance(got.decode(), da.Array)
        np.testing.assert_array_equal(got.decode(), expected.decode())
        np.testing.assert_array_equal(got.fragment_maps(), expected.fragment_maps())
        np.testing.assert_array_equal(got.take([149, 3, 3]).decode(), expected.decode()[[149, 3, 3]])
        assert got.length == expected.length
        blocks = gather_pass(got.label_sets(), lambda block: plain.sets_of(*block.data), title="")
        assert [a for block in blocks for a in block] == [
            row.indices.tolist() for row in expected.label_matrix()
        ]
    features = other.transform(lazy)
    assert isinstance(features, da.Array)
    assert (features.compute() != model.transform(patches)).nnz == 0


def test_encoding_a_dask_array_computes_nothing(model):
    def fail(block):
        raise AssertionError

    code = model.encode(da.zeros((10, 6, 8), dtype="u1").map_blocks(fail, meta=np.empty((0, 0, 0), "u1")))
    assert (len(code), code.decode().shape) == (10, (10, 6, 8))


def test_features_are_the_fragments_of_each_map(model, patches):
    features, maps = model.transform(patches), model.encode(patches).fragment_maps()
    assert scipy.sparse.issparse(features)
    assert features.shape == (150, model.n_fragments_) == (150, len(model.get_feature_names_out()))
    assert [set(row.indices) for row in features] == [set(each.ravel()) - {-1} for each in maps]
    assert (model.transform(patches.reshape(150, -1)) != features).nnz == 0


def test_take_checks_its_indices(model):
    assert model.code_.take([]).decode().shape == (0, 6, 8)
    np.testing.assert_array_equal(model.code_.take([-1]).decode(), model.code_.decode()[-1:])
    for bad in ([150], [0.5], [True, False]):
        with pytest.raises(InputError):
            model.code_.take(bad)


def test_the_seed_chooses_the_sample(patches):
    first, same, other = (Fragmenter(sample=9, random_state=seed).fit(patches) for seed in (4, 4, 5))
    np.testing.assert_array_equal(first.merges_, same.merges_)
    assert first.sample_indices_.tolist() == same.sample_indices_.tolist() != other.sample_indices_.tolist()


def test_threads_change_nothing():
    rows, results = Rows(plain.scenes(400, "float32", noise=12), block_rows=16), []
    for threads in (1, 3):
        with limited_to(Limits(threads=threads)):
            model = Fragmenter(sample=10, refine=2, loss="weak").fit(rows)
        results.append((model.alpha_, model.history_.tolist(), model.code_.decode().tobytes()))
    assert results[0] == results[1]


def test_the_automatic_sample_has_two_caps(monkeypatch):
    patches = np.zeros((2500, 4), np.uint8)
    assert len(Fragmenter(max_merges=0).fit(patches).sample_indices_) == 2000
    monkeypatch.setattr(learn, "AUTO_SAMPLE_VALUES", 400)
    assert len(Fragmenter(max_merges=0).fit(patches).sample_indices_) == 100
    assert len(Fragmenter(max_merges=0, sample=None).fit(patches).sample_indices_) == 2500


def test_memory_lowers_only_an_automatic_sample(patches, monkeypatch, caplog):
    monkeypatch.setattr(learn, "loop_bytes", lambda shape, *_, **__: shape[0] * 10**8)
    sizes = []
    for workers in (0, 1):
        with limited_to(Limits(memory=PROCESS_BYTES + 4 * 10**9, local_workers=workers)):
            with caplog.at_level(logging.WARNING):
                sizes.append(len(Fragmenter().fit(patches).sample_indices_))
            with pytest.raises(InputError, match=r"sample of 100 patches needs .* lower `sample`"):
                Fragmenter(sample=100).fit(patches)
    assert 20 < sizes[0] == sizes[1] < 40
    assert f"lowered to {sizes[0]} patches" in caplog.text


def test_it_works_in_a_pipeline_and_a_search():
    patches = plain.scenes(120).reshape(120, -1)
    left = np.unique(plain.scenes(120, noise=0)[:, 0, 0], return_inverse=True)[1]
    pipeline = make_pipeline(Fragmenter(sample=25), LogisticRegression())
    search = GridSearchCV(pipeline, {"fragmenter__distortion": [0, 0.1]}, cv=2).fit(patches, left)
    assert search.best_params_ == {"fragmenter__distortion": 0.1}
    assert search.best_score_ > 0.95
    for mode in ("pack", "tiling"):
        alone = GridSearchCV(Fragmenter(mode=mode), {"sample": [1, 25]}, cv=2).fit(patches)
        assert alone.best_params_ == {"sample": 25}
    assert clone(search.best_estimator_[0]).get_params() == search.best_estimator_[0].get_params()


def test_the_score_is_minus_the_cost_of_a_patch(model, patches):
    assert model.score(patches) == -model.encode(patches).length / 150


@pytest.mark.parametrize(("loss", "width"), [("squared", 255**2), ("weak", 2 * 20**2)])
def test_tiling_bounds_are_those_of_the_theory(loss, width):
    model = Fragmenter(mode="tiling", sample=8, loss=loss, sigma=20).fit(plain.scenes(1000))
    fresh = plain.scenes(500, seed=1)
    held_out = model.holdout_bound(fresh, delta=0.1)
    assert held_out.empirical == -model.score(fresh)
    assert held_out.margin == pytest.approx(width * np.sqrt(np.log(10) / 1000))
    assert held_out.proven
    assert not held_out.vacuous

    own, fragments = model.bound(), plain.fragments_of(model.code_.codebook)
    sizes = {
        "K": model.code_.label_matrix().getnnz(axis=1).max(),
        "S": np.ceil(sum(map(len, fragments)) / 48),
    }
    theory = bounds.fragmentation if loss == "squared" else bounds.weak_distortion
    scale = {"a": 127.5} if loss == "squared" else {"sigma": 20}
    k = len(fragments)
    assert own.margin == pytest.approx(
        theory(1000, k, **sizes, **scale, delta=0.05 / (k**4 - k**3)).deviation
    )
    assert (own.empirical, own.vacuous, own.proven) == (model.history_[-1], True, True)


def test_a_sigma_from_the_same_patches_proves_nothing():
    model = Fragmenter(mode="tiling", sample=8, loss="weak").fit(plain.scenes(1000))
    assert "sigma" in model.bound().reason
    assert model.holdout_bound(plain.scenes(50, seed=1)).proven


def test_packing_is_bounded_by_alpha(model):
    fresh = plain.scenes(500, noise=12, seed=1)
    assert model.bound().upper == pytest.approx(model.alpha_)
    assert model.bound().vacuous
    held_out = model.holdout_bound(fresh)
    assert held_out.empirical == pytest.approx(plain.errors(model.encode(fresh).decode(), fresh).mean())
    assert held_out.loss_range == model.alpha_
    assert model.holdout_bound(fresh, mode="tiling").loss_range == 255**2
    with pytest.raises(InputError, match="delta"):
        model.bound(delta=1)


def test_a_range_taken_from_floats_proves_nothing():
    model = Fragmenter(mode="tiling", sample=8).fit(plain.scenes(20, "float32"))
    assert not model.holdout_bound(plain.scenes(20, "float32", seed=1)).proven
    with pytest.raises(InputError, match="rows"):
        model.bound()


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": np.nan},
        {"distortion": -0.1},
        {"max_merges": -1},
        {"pairing": "any"},
        {"sample": 0},
        {"sample": "all"},
        {"mode": "tile"},
        {"refine": 1.5},
        {"loss": "robust"},
        {"sigma": 0},
        {"sigma": 1e-200},
        {"support_weight": 0},
        {"shard": "yes"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(options, patches):
    with pytest.raises(InputError, match=next(iter(options))):
        Fragmenter(**options).fit(patches)


@pytest.mark.parametrize("alpha", [None, 1.0])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")])
def test_a_bad_value_outside_the_sample_is_found(value, message, alpha):
    patches = plain.scenes(50, "float64")
    patches[0, 0, 0] = value
    with pytest.raises(InputError, match=message):
        Fragmenter(alpha=alpha, sample=2).fit(patches)


def test_other_patches_than_the_models_are_refused(model, patches):
    for other in (patches[:, :5], patches.reshape(-1, 8, 6), patches.reshape(-1, 6, 4, 2)):
        with pytest.raises(InputError, match=r"shape \(6, 8\)"):
            model.encode(other)
    with pytest.raises(InputError, match="uint8 values, not uint16"):
        model.transform(patches.astype(np.uint16))
    with pytest.raises(InputError, match="give sigma"):
        Fragmenter(alpha=0, mode="tiling", loss="weak").fit(patches)
    with pytest.raises(NotFittedError):
        Fragmenter().encode(patches)


def test_the_docstring_example():
    assert doctest.testmod(estimator) == (0, 3)
