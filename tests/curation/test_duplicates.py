import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from distfrag import InputError, jobs
from distfrag._answers.curation import pairs, plan, search
from distfrag._runtime import shuffle
from distfrag._runtime.stores import arrays
from tests.curation.making import assert_rule, kept_in_order, stored, topics


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Small data then has many blocks, files, and pieces to a bucket."""
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 1000)
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 30_000)


def with_copies(X, within, count=300):
    """Replace the last rows by copies of the first, from 0.9 to 1.1 times `within` away."""
    rng = np.random.default_rng(1)
    steps = X[count : 2 * count] - X[2 * count : 3 * count]
    X[-count:] = (
        X[:count]
        + steps * within * rng.uniform(0.9, 1.1, (count, 1)) / np.linalg.norm(steps, axis=1)[:, None]
    )
    return X


def search_in(folder, X, within, **options):
    summary = jobs.duplicates(stored(folder, X), folder / "copies.parquet", within, **options)
    return pd.read_parquet(folder / "copies.parquet"), summary


def unit(X):
    return X / np.linalg.norm(X.astype(np.float64), axis=1, keepdims=True)


def far_and_wild():
    X = with_copies(topics(3000).astype(np.float64), 1) + 1e9
    X[1000:1020] *= 1e25
    X[1020] = X[1000]
    return X


CASES = {
    "topics": lambda: (with_copies(topics(3000), 2), 2, "euclidean"),
    "directions": lambda: (
        (with_copies(unit(topics(3000)), 0.2) * np.arange(1, 3001)[:, None]).astype("f2"),
        0.2,
        "cosine",
    ),
    "far from the origin, with wild rows": lambda: (far_and_wild(), 1, "euclidean"),
    "chains in a plane": lambda: (np.random.default_rng(0).random((3000, 2)), 0.018, "euclidean"),
    "whole numbers at just the distance": lambda: (
        np.random.default_rng(0).integers(9, size=(3000, 5), dtype="u1"),
        1,
        "euclidean",
    ),
    "equal rows only": lambda: (
        np.random.default_rng(0).integers(5, size=(3000, 5), dtype="i2"),
        0,
        "euclidean",
    ),
    "wider than it is long": lambda: (with_copies(topics(40, 900), 3, 10), 3, "euclidean"),
    "all alike": lambda: (np.zeros((2500, 3), "f4"), 0, "euclidean"),
    "frames of a film": lambda: (np.arange(6000.0)[:, None] * [0.6, 0.8], 100.5, "euclidean"),
    "one row": lambda: (topics(1), 1, "euclidean"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_row_is_dropped_only_for_a_kept_row_within_the_distance(tmp_path, case):
    X, within, metric = CASES[case]()
    table, summary = search_in(tmp_path, X, within, metric=metric)
    points = unit(X) if metric == "cosine" else X.astype(np.float64)
    assert_rule(table, points, within)
    assert list(table) == ["patch", "file", "page", "id", "group", "keep", "match", "distance"]
    assert (summary["exact"], summary["n_to_drop"]) == (True, (~table.keep).sum())
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "copies.parquet",
        "vectors.npy",
        "vectors.zarr",
    ]


@pytest.mark.parametrize(("X", "within"), [(0.9 * np.arange(60.0)[:, None], 1), (topics(900, 2), 0.5)])
def test_earlier_rows_are_kept(tmp_path, X, within):
    table, _ = search_in(tmp_path, X, within)
    assert np.setdiff1d(range(len(X)), table.patch[~table.keep]).tolist() == kept_in_order(X, within)


def test_a_search_that_cuts_corners_says_so_and_misses_at_most_one_pair_in_1000(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 1 << 22)
    X, n_pairs = topics(60_000, 48).astype(float), 20_000
    steps = np.roll(X[:n_pairs], 1, axis=0) - X[n_pairs:-n_pairs]
    X[-n_pairs:] = X[:n_pairs] + 1.999 * unit(steps)
    _, summary = search_in(tmp_path / "quick", X, 2)
    assert not summary["exact"]
    assert summary["estimated_recall"] >= 0.999
    assert n_pairs - n_pairs // 1000 <= summary["n_to_drop"] <= n_pairs
    _, summary = search_in(tmp_path / "exact", np.r_[X[:2000], X[-n_pairs:][:2000]], 2, exact=True)
    assert (summary["exact"], summary["n_to_drop"]) == (True, 2000)


@pytest.mark.parametrize(("n", "n_alike"), [(1, 0), (7, 0), (700, 0), (700, 300)])
def test_suspects_are_those_of_a_plain_search(n, n_alike):
    rng = np.random.default_rng(n)
    entries = np.zeros(2 * n, pairs.entry_dtype(3))
    entries["sketch"], entries["radius"] = rng.integers(0, 2 + n // 20, (2 * n, 3)), 0.6
    entries["is_home"], entries["sketch"][n // 2 :][:n_alike] = rng.random(2 * n) < 0.7, 1
    near = cdist(entries["sketch"], entries["sketch"]) < 1.2
    near &= (entries["is_home"] | entries["is_home"][:, None]) & ~np.eye(2 * n, dtype=bool)
    found = pairs.find_suspects([n, n], np.split(entries, 2).__getitem__)
    assert np.array_equal(found, near.any(axis=1))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_crowd_of_copies_takes_linear_work(tmp_path, monkeypatch, caplog, noise):
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 10_000)
    examined = []

    def counting(left, right, overlaps=pairs._Side.overlaps):
        examined.append(len((found := overlaps(left, right))[0]))
        return found

    monkeypatch.setattr(pairs._Side, "overlaps", counting)
    X = topics(40_000, 16)
    X[np.arange(len(X)) % 20 > 0] = X[1] + noise * np.random.default_rng(0).standard_normal((38_000, 16))
    _, summary = search_in(tmp_path, X, 0.2)
    assert (summary["n_groups"], summary["largest_group"]) == (1, 38_000)
    assert sum(examined) < 500 * len(X)  # All pairs are 18,000 a row.
    assert ("37,999 of 40,000 rows are dropped" in caplog.text) == bool(noise)


def test_an_interrupted_search_resumes_with_the_same_bytes_on_other_threads(tmp_path, monkeypatch):
    store = stored(tmp_path, with_copies(topics(3000), 2))
    jobs.duplicates(store, tmp_path / "straight.csv", 2, threads=2)

    def _link(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(search.CopySearch, "_link", _link)
        with pytest.raises(KeyboardInterrupt):
            jobs.duplicates(store, tmp_path / "resumed.csv", 2, threads=1)
    monkeypatch.delattr(search.CopySearch, "_entries_of")
    jobs.duplicates(store, tmp_path / "resumed.csv", 2, threads=1)
    assert (tmp_path / "resumed.csv").read_bytes() == (tmp_path / "straight.csv").read_bytes()


def test_copies_among_images_go_to_a_store_and_from_there_to_a_table(tmp_path):
    pictures = np.random.default_rng(0).integers(250, size=(5, 8, 8), dtype=np.uint8)
    pictures[3] = pictures[1] + 1
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"={number}.png")
    jobs.ingest(tmp_path / "*.png", tmp_path / "run/patches.zarr")
    jobs.duplicates(tmp_path / "run", tmp_path / "run/duplicates.zarr", within=8)
    jobs.export("duplicates", tmp_path / "run", tmp_path / "copies.csv")
    table = pd.read_csv(tmp_path / "copies.csv")
    assert [name[-6:] for name in table.file] == ["=1.png", "=3.png"]
    assert table[["top", "group", "keep", "distance"]].values.tolist() == [[0, 1, True, 8], [0, 1, False, 8]]


@pytest.mark.parametrize("output", ["copies.parquet", "copies.zarr"])
def test_rows_near_another_collection_are_leaks(tmp_path, output):
    rng = np.random.default_rng(0)
    X, old = rng.random((2500, 2)), rng.random((1700, 2)) * [1, 0.5]
    X[-1], X[-2], old[1] = old[0], X[0], old[0]
    summary = jobs.duplicates(
        stored(tmp_path, X), tmp_path / output, 0.012, against=stored(tmp_path, old, "old")
    )
    if output.endswith(".zarr"):
        jobs.export("duplicates", tmp_path / output, tmp_path / "copies.parquet")
    table, distances = pd.read_parquet(tmp_path / "copies.parquet"), cdist(X, old)
    leaks, is_leak = table[table.leak], distances.min(axis=1) <= 0.012
    assert (leaks.patch.tolist(), leaks.keep.any(), summary["n_leaks"]) == (
        np.flatnonzero(is_leak).tolist(),
        False,
        len(leaks),
    )
    assert leaks.match.tolist() == leaks.match_id.tolist() == distances[is_leak].argmin(axis=1).tolist()
    assert table.match_file.str.endswith("old.npy").equals(table.leak)
    rest, numbers = table[~table.leak].copy(), np.cumsum(~is_leak) - 1
    for name in ("patch", "group", "match"):
        rest[name] = numbers[rest[name]]
    assert_rule(rest, X[~is_leak], 0.012)


def test_two_crowds_take_few_links(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 1 << 22)
    linked, claim = [], pairs.claim_near
    monkeypatch.setattr(pairs, "claim_near", lambda *given: (linked.append(len(given[1])), claim(*given)))
    new, old = (stored(tmp_path, topics(6000, 8, seed), str(seed)) for seed in (0, 1))
    assert jobs.duplicates(new, tmp_path / "copies.csv", 100, against=old)["n_leaks"] == 6000
    assert sum(linked) < 200 * 6000


@pytest.mark.parametrize(("n_copies", "d"), [(0, 24), (0, 2), (40, 24), (1000, 24)])
def test_without_a_distance_it_says_whether_there_is_a_gap(tmp_path, n_copies, d):
    X = topics(2000, d).astype(float)
    X[2000 - n_copies :] = X[:n_copies] + 0.05 * np.random.default_rng(1).standard_normal((n_copies, d))
    table, summary = search_in(tmp_path, X, None)
    distances = cdist(X, X) + np.diag(np.full(2000, np.inf))
    assert table.match.tolist() == distances[table.patch].argmin(axis=1).tolist()
    np.testing.assert_allclose(table.distance, np.sort(distances.min(axis=1)))
    assert (summary["gap"] is None, summary["table"][0]["distance"]) == (not n_copies, table.distance[0])
    if n_copies:
        assert (table.distance <= summary["suggested_within"]).sum() == 2 * n_copies
    jobs.duplicates(tmp_path / "vectors.zarr", tmp_path / "pairs.html")
    assert f"vectors.npy, id {table.match[0]}<" in (tmp_path / "pairs.html").read_text()


def test_refusals_leave_nothing(tmp_path):
    X = topics(50)
    X[41] = 0
    store = stored(tmp_path, X)
    for options, message in [
        ({"within": -1}, "`within` must be"),
        ({"within": 2, "metric": "cosine"}, "more than 2 apart"),
        ({"within": 0.1, "metric": "cosine"}, r"row 41 of .*vectors.npy, page 41, id 41\) is a zero vector"),
    ]:
        with pytest.raises(InputError, match=message):
            jobs.duplicates(store, tmp_path / "copies.csv", **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["vectors.npy", "vectors.zarr"]
