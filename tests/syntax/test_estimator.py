import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from distfrag import Fragmenter, InputError, SyntaxAnalyzer, load
from tests.syntax.scenes import quadrants


def random_matrix(n):
    return scipy.sparse.csr_matrix(np.random.default_rng(0).random((n, 30)) < 0.2)


def rows_of(matrix):
    return [set(row) for row in scipy.sparse.lil_array(matrix).rows]


def test_every_form_of_input_gives_one_grammar(tmp_path):
    import dask.array as da

    patches, _ = quadrants(200)
    fragmenter = Fragmenter(alpha=0, sample=60).fit(patches)
    fragmenter.save(tmp_path / "f.zarr")
    matrix = fragmenter.code_.label_matrix()
    sets = rows_of(matrix)
    expected = SyntaxAnalyzer().fit(sets)
    assert expected.levels_
    lazy = da.from_array(matrix, chunks=(64, -1), asarray=False)
    unsorted = (np.array(sorted(each, reverse=True)) for each in sets)
    for form in (fragmenter.code_, tmp_path / "f.zarr", matrix, matrix.tocoo(), lazy, unsorted):
        model = SyntaxAnalyzer().fit(form)
        assert model.levels_ == expected.levels_
        assert model.code_.decode() == sets
        assert model.tree(199) == expected.tree(199)


def test_the_sample_is_seeded_and_every_set_is_coded():
    matrix = random_matrix(9000)
    model = SyntaxAnalyzer(sample=50, random_state=3).fit(matrix)
    assert len(set(model.sample_indices_)) == 50
    assert model.levels_ == SyntaxAnalyzer().fit(matrix[model.sample_indices_]).levels_
    assert model.levels_ == clone(model).fit(matrix).levels_
    assert model.levels_ != clone(model).set_params(random_state=4).fit(matrix).levels_
    assert model.code_.decode() == rows_of(matrix)
    assert model.code_.leaf_labels(8999)[0].tolist() == matrix[8999].indices.tolist()
    sizes = [len(SyntaxAnalyzer(max_levels=1, sample=s).fit(matrix).sample_indices_) for s in ("auto", None)]
    assert sizes == [5000, 9000]


def test_transform_marks_the_labels_of_a_level():
    matrix = random_matrix(80)
    model = SyntaxAnalyzer(max_rules=10).fit(matrix)
    assert len(model.levels_) > 2
    for level in (0, 2, None):
        labels = [model.code_.leaf_labels(i)[-1 if level is None else level] for i in range(80)]
        found = model.transform(matrix, level=level)
        assert rows_of(found) == [{s if s >= 0 else 29 - s for s in row} for row in labels]
        assert found.shape == (80, len(model.get_feature_names_out()))
    assert model.score(matrix) == -found.nnz / 80
    with pytest.warns(UserWarning, match="from 30 on"):
        assert rows_of(model.transform([{3, 30, 31}])) == [{3}]


def test_works_after_a_fragmenter_in_a_grid_search():
    patches, kinds = quadrants(150)
    pipeline = make_pipeline(Fragmenter(alpha=0, sample=40), SyntaxAnalyzer(), LogisticRegression())
    search = GridSearchCV(pipeline, {"syntaxanalyzer__max_rules": [0, 2]}, cv=2, error_score="raise")
    assert search.fit(patches, kinds[:, 0]).score(patches, kinds[:, 0]) == 1
    alone = GridSearchCV(SyntaxAnalyzer(), {"max_rules": [0, 50]}, cv=2, error_score="raise")
    assert alone.fit(random_matrix(200)).best_params_ == {"max_rules": 50}


def test_lazy_patches_give_lazy_features():
    import dask.array as da

    patches, _ = quadrants(100)
    pipeline = make_pipeline(Fragmenter(alpha=0, sample=40), SyntaxAnalyzer())
    lazy = clone(pipeline).fit_transform(da.from_array(patches, chunks=30))
    assert rows_of(lazy.compute()) == rows_of(pipeline.fit_transform(patches))


@pytest.mark.parametrize(
    "sets", [rows_of(random_matrix(5000)), [set()], [{0, 2**62 - 1, 5}] * 3 + [{2**62 - 2}]]
)
def test_a_saved_model_is_the_same(sets, tmp_path):
    model = SyntaxAnalyzer(max_rules=40, sample=100).fit(sets)
    model.save(tmp_path / "s.zarr")
    model.save(tmp_path / "s.zarr")
    loaded = load(tmp_path / "s.zarr")
    assert (loaded.get_params(), loaded.levels_) == (model.get_params(), model.levels_)
    assert loaded.sample_indices_.tolist() == model.sample_indices_.tolist()
    assert loaded.code_.decode() == sets
    assert loaded.tree(-1) == model.tree(-1)
    with pytest.raises(InputError, match="holds other work"):
        clone(model).fit([*sets, {1}]).save(tmp_path / "s.zarr")


@pytest.mark.parametrize(
    ("sets", "words"),
    [
        ([], "no sets"),
        ([{1}, {-1}], "set 1 holds -1"),
        ([{1.5}], "whole numbers"),
        ([{"cat"}], "whole numbers"),
        ([[True, False]], "whole numbers"),
        ([[0, 1, 0]], "twice"),
        ([1, 2], "not a set"),
        (None, "holds no sets"),
        (np.eye(3, dtype=int), "dense array"),
        (scipy.sparse.csr_matrix([[np.nan, 1]]), "holds nan"),
    ],
)
def test_bad_sets_are_refused(sets, words):
    with pytest.raises(InputError, match=words):
        SyntaxAnalyzer().fit(sets)


@pytest.mark.parametrize(
    "bad", [{"max_rules": -1}, {"max_classes": 1.5}, {"max_levels": -1}, {"sample": 0}, {"sample": "all"}]
)
def test_bad_settings_are_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        SyntaxAnalyzer(**bad).fit([{1}])


def test_bad_requests_are_refused():
    for method in ("encode", "transform", "score"):
        with pytest.raises(NotFittedError):
            getattr(SyntaxAnalyzer(), method)([{1}])
    model = SyntaxAnalyzer().fit([{1, 2}] * 3)
    with pytest.raises(InputError, match="no set 3"):
        model.tree(3)
    with pytest.raises(InputError, match="no level 2"):
        model.transform([{1}], level=2)
