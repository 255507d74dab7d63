import functools

import numpy as np
import pandas as pd
import pytest

from distfrag import InputError, jobs, open_labels
from distfrag._answers.curation import subset
from distfrag._answers.curation.found import find_copies
from distfrag._runtime.blocks import Source
from distfrag._runtime.stores import arrays
from distfrag._runtime.stores.folder import folder_at
from distfrag._views.results import open_results
from tests.curation.making import stored

SIZES = (1500, 400, 90, 10)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Four unequal clusters. Rows 100 to 199 copy rows 0 to 99."""
    folder, rng = tmp_path_factory.mktemp("run"), np.random.default_rng(0)
    X = np.repeat(100 * np.eye(4, 8), SIZES, axis=0) + rng.standard_normal((2000, 8))
    X[100:200] = X[:100] + 1e-4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_MAX_BLOCK_ROWS", 300)
        jobs.kmeans(stored(folder, X.astype("f4")), folder / "clusters.zarr", 4, loss="squared")
    return folder


def chosen(run, path, n, **options):
    summary = jobs.subset(run, path, n, **options)
    return pd.read_parquet(path), summary


def test_small_clusters_give_all_and_the_others_equal_shares(run, tmp_path):
    table, summary = chosen(run, tmp_path / "a.parquet", 501)
    assert sorted(table.cluster.value_counts()) == [10, 90, 200, 201]
    assert (summary["n_patches"], summary["clusters_taken_whole"]) == (501, 2)
    jobs.export("labels", run, tmp_path / "all.parquet")
    pd.testing.assert_frame_equal(
        table, pd.read_parquet(tmp_path / "all.parquet").iloc[table.patch].reset_index(drop=True)
    )
    assert 600 < table.patch[table.patch < 1500].mean() < 900
    assert chosen(run, tmp_path / "same.parquet", 501, threads=1)[0].equals(table)
    assert not chosen(run, tmp_path / "other.parquet", 501, seed=1)[0].equals(table)
    assert chosen(run, tmp_path / "few.parquet", 3)[0].cluster.nunique() == 3


def test_copies_and_outliers_are_left_out(run, tmp_path):
    labels = open_labels(run).compute()
    left = sorted(
        set(range(2000)) - set(range(100, 200)) - set(labels.nlargest(20, "held_out_distance").patch)
    )
    table, summary = chosen(
        run, tmp_path / "a.parquet", len(left), without_copies=0.01, without_outliers=0.01
    )
    assert (table.patch.tolist(), summary["copies_left_out"]) == (left, 100)
    jobs.duplicates(run, tmp_path / "copies.zarr", 0.01)
    options = {"without_copies": tmp_path / "copies.zarr", "without_outliers": 0.01}
    assert chosen(run, tmp_path / "b.parquet", len(left), **options)[0].equals(table)
    with pytest.raises(InputError, match="rows left without copies and outliers; lower `n`"):
        chosen(run, tmp_path / "c.parquet", len(left) + 1, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "b.parquet", "copies.zarr"]


def test_a_tree_of_clusters_is_not_swayed_by_where_the_clusters_crowd(tmp_path):
    """One topic has 12 of the 15 clusters, and so four fifths of a flat subset."""
    centers = np.repeat(1000 * np.eye(4, 16), [12, 1, 1, 1], axis=0) + 30 * np.eye(15, 16, 1)
    X = np.repeat(centers, [50] * 14 + [10], axis=0) + np.random.default_rng(0).standard_normal((710, 16))
    jobs.kmeans(stored(tmp_path, X), tmp_path / "kmeans.zarr", 15, loss="squared")
    for name, tree, expected in [("flat", None, [96, 8, 8, 8]), ("tree", "4", [36, 37, 37, 10])]:
        table, _ = chosen(tmp_path, tmp_path / f"{name}.parquet", 120, tree=tree)
        assert sorted(np.bincount(X[table.patch, :4].argmax(axis=1))) == sorted(expected)
        assert np.ptp(table[table.patch < 600].cluster.value_counts()) <= 1


def test_quotas_are_shared_from_the_top_down():
    sizes, parents = np.array([90, 90, 90, 5, 90, 0]), [np.array([0, 0, 1, 2, 3, 3]), np.array([0, 0, 1, 1])]
    assert subset.tree_quotas(sizes, parents, 80, np.random.default_rng(0)).tolist() == [10, 10, 20, 5, 35, 0]


def test_refusals(run, tmp_path):
    jobs.duplicates(stored(tmp_path, np.eye(3)), tmp_path / "other.zarr", 0.1)
    for options, message in [
        ({"n": 2001}, "cannot choose 2,001 of 2,000"),
        ({"n": 5, "tree": "4,2"}, "fewer nodes at each level than the 4 clusters"),
        ({"n": 5, "without_outliers": 5}, "is a share"),
        ({"n": 5, "without_copies": tmp_path / "other.zarr"}, "is of other rows"),
    ]:
        with pytest.raises(InputError, match=message):
            jobs.subset(run, tmp_path / "a.csv", **options)


def _keyed(classes, keys, block):
    return subset.Keyed(classes[block.start : block.stop], keys[block.start : block.stop])


@pytest.mark.parametrize("n_bits", [3, 40, 64])
def test_thresholds_select_as_sorting_does(n_bits):
    rng = np.random.default_rng(n_bits)
    classes, keys = rng.integers(40, size=2000), rng.integers(2**n_bits, size=2000, dtype=np.uint64)
    ranks = rng.integers(1, np.bincount(classes) + 1)
    limits = subset.thresholds(Source(2000, 700), functools.partial(_keyed, classes, keys), ranks)
    for number, rank in enumerate(ranks):
        own = np.sort(keys[classes == number])
        assert (own <= limits[number]).sum() == (own <= own[rank - 1]).sum()


def test_a_table_of_copies_is_followed_as_it_was_edited(run, tmp_path):
    jobs.duplicates(run, tmp_path / "copies.parquet", 0.01)
    table, _ = chosen(run, tmp_path / "a.parquet", 1900, without_copies=tmp_path / "copies.parquet")
    assert table.patch.tolist() == [*range(100), *range(200, 2000)]
    copies = pd.read_parquet(tmp_path / "copies.parquet")
    edited = copies.assign(keep=np.where(copies.keep, "FALSE", "TRUE"))[::-1].rename(columns=str.title)
    (tmp_path / "edited.csv").write_text(edited.to_csv(sep=";", index=False) + ";;;\n\n", "utf-8-sig")
    table, _ = chosen(run, tmp_path / "b.parquet", 1900, without_copies=tmp_path / "edited.csv")
    assert table.patch.tolist() == list(range(100, 2000))
    for spoilt, message in [
        (copies.assign(file="other.npy"), "is of other rows"),
        (copies.assign(patch=copies.patch + 1), "is of other rows"),
        (copies.assign(keep="maybe"), "has 'maybe' in its column 'keep'"),
        (copies.drop(columns="keep"), "has no column 'keep'"),
    ]:
        spoilt.to_csv(tmp_path / "spoilt.csv")
        with pytest.raises(InputError, match=message):
            jobs.subset(run, tmp_path / "c.csv", 5, without_copies=tmp_path / "spoilt.csv")
    jobs.duplicates(run, tmp_path / "store.zarr", 0.01)
    found = find_copies(folder_at(tmp_path), open_results(run))
    assert found == [str(tmp_path / name) for name in ("store.zarr", "copies.parquet", "edited.csv")]
