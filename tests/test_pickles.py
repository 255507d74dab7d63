"""A pickled model works, and does not give away the data that it was fitted to."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
import zarr

import distfrag

ROWS = np.random.default_rng(0).integers(1, 256, (6000, 64), np.uint8)
IMAGES = ROWS.reshape(60, 80, 80)
SETS = [set(row[:20].tolist()) for row in ROWS]
MODELS = {
    "KMeans": (distfrag.KMeans(3, max_iter=2, random_state=0), ROWS),
    "RobustKMeans": (distfrag.RobustKMeans(3, max_iter=2, random_state=0), ROWS),
    "InformationKMeans": (distfrag.InformationKMeans(3, max_iter=2, random_state=0), ROWS),
    "Fragmenter": (distfrag.Fragmenter(sample=10), ROWS),
    "VisualWords": (distfrag.VisualWords(4, random_state=0), IMAGES),
    "Segmenter": (distfrag.Segmenter(2, random_state=0), IMAGES),
    "NoveltyDetector": (distfrag.NoveltyDetector(random_state=0), IMAGES),
    "MotifFinder": (distfrag.MotifFinder(16), IMAGES),
}


def through_a_pickle(model):
    return pickle.loads(pickle.dumps(model))


def stretches_in(content, data):
    """Count the short stretches of the data, of some hundreds that are tried, that stand in the content."""
    values = data.tobytes()
    return sum(values[start : start + 8] in content for start in range(0, len(values), 1000))


@pytest.mark.parametrize("hold", [np.asarray, da.from_array, zarr.array])
@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_holds_no_input(name, hold):
    model, data = MODELS[name]
    assert stretches_in(pickle.dumps(data), data) > 300
    assert stretches_in(pickle.dumps(copy.copy(model).fit(hold(data))), data) < 4  # Fragments keep a sample.


def test_a_fragmenter_leaves_its_code_behind_and_can_still_be_saved(tmp_path):
    model = distfrag.Fragmenter(sample=10).fit(ROWS[:200])
    expected = model.code_.decode()
    assert np.array_equal(copy.deepcopy(model).code_.decode(), expected)
    with pytest.raises(AttributeError, match="came through a pickle"):
        through_a_pickle(model).code_  # noqa: B018
    through_a_pickle(model).save(tmp_path / "bare.zarr")
    assert np.array_equal(distfrag.load(tmp_path / "bare.zarr").encode(ROWS[:200]).decode(), expected)
    with pytest.raises(distfrag.StoreError, match="a codebook but no code"):
        distfrag.jobs.decode(tmp_path / "bare.zarr", tmp_path / "decoded.zarr")
    model.save(tmp_path / "whole.zarr")  # A code in a store is only a path.
    assert np.array_equal(through_a_pickle(distfrag.load(tmp_path / "whole.zarr")).code_.decode(), expected)


def test_a_grammar_leaves_its_code_behind_and_can_still_be_saved(tmp_path):
    model = distfrag.SyntaxAnalyzer(max_levels=2, sample=100).fit(SETS)
    assert not hasattr(through_a_pickle(model), "code_")
    through_a_pickle(model).save(tmp_path / "bare.zarr")
    assert distfrag.load(tmp_path / "bare.zarr").encode(SETS).top_sets() == model.code_.top_sets()
