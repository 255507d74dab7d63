import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

from distfrag import InputError, KMeans, RobustKMeans, bounds, jobs, load, sweep_k
from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._methods.selection.sweep import split_rows
from tests.curation.making import stored, topics


def whole(rows):
    blocks = [rows.read(index) for index in range(rows.n_blocks)]
    assert {len(block) for block in blocks[:-1]} <= {rows.block_rows}
    assert sum(map(len, blocks)) == rows.n_rows
    return np.concatenate(blocks)


@pytest.mark.parametrize(("n", "block_rows"), [(400, 1000), (401, 100), (499, 100), (90, 2), (400, 7)])
def test_every_row_is_either_fitted_or_held_out(n, block_rows):
    split = split_rows(Rows(np.arange(n)[:, None], block_rows=block_rows), 0.1, 0)
    assert sorted(np.concatenate(list(map(whole, split)))[:, 0]) == list(range(n))


def test_the_table_holds_paired_intervals_and_sizes():
    X = topics(1500)
    sweep = sweep_k(KMeans(random_state=0), da.from_array(X, (400, 24)), [12, 3, 13], held_out=0.2, delta=0.1)
    training, held = map(whole, split_rows(as_rows(X), 0.2, 0))
    losses = [cdist(held, model.cluster_centers_, "sqeuclidean").min(axis=1) for model in sweep.models]
    table, gains = sweep.table, losses[0] - losses[1]
    assert (table.k.tolist(), sweep.best_k) == ([3, 12, 13], 12)
    np.testing.assert_allclose(table.loss, np.mean(losses, axis=1))
    margin = norm.isf(0.1 / 6) * gains.std(ddof=1) / len(held) ** 0.5
    np.testing.assert_allclose(
        table.loc[1, ["gain_low", "gain_high"]], gains.mean() + np.array([-margin, margin])
    )
    sizes = np.bincount(sweep.models[0].predict(training))
    assert table.loc[0, ["smallest", "median", "largest"]].tolist() == sorted(sizes)


def test_a_gain_that_the_bound_cannot_see_is_reported(caplog):
    X = np.random.default_rng(0).standard_normal((3000, 32))
    sweep = sweep_k(RobustKMeans(random_state=0), X, [2, 16])
    assert (sweep.best_k, sweep.bound_can_tell) == (16, False)
    assert "cannot tell it from k=2" in sweep.note
    choice = bounds.choose_k(sweep.models, np.random.default_rng(1).standard_normal((300, 32)))
    assert choice.model.n_clusters == 2
    assert "cannot tell k=2 from k=16" in choice.doubt
    assert choice.doubt in caplog.text


def test_the_job_stores_its_models_and_can_be_widened(tmp_path):
    store, folder = stored(tmp_path, X := topics(600)), tmp_path / "sweep"
    jobs.sweep(store, folder, "3,6", loss="squared")
    written = (folder / "k3.zarr/zarr.json").stat().st_mtime_ns
    summary = jobs.sweep(store, folder, [3, 6, 12], loss="squared")
    assert (folder / "k3.zarr/zarr.json").stat().st_mtime_ns == written
    expected = sweep_k(KMeans(random_state=0), X, [3, 6, 12])
    jobs.export("sweep", folder, tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), expected.table)
    assert summary["table"] == expected.table.to_dict("records")
    np.testing.assert_array_equal(
        load(folder / "k6.zarr").cluster_centers_, expected.models[1].cluster_centers_
    )


def test_refusals():
    for counts, options, message in [
        ([4], {}, "two or more"),
        ("2,x", {}, "whole number"),
        ([2, 400], {}, "400 clusters need"),
        ([2, 3], {"held_out": 0.01}, "only 4 rows would be held out"),
        ([2, 3], {"held_out": 10}, "is a share"),
    ]:
        with pytest.raises(InputError, match=message):
            sweep_k(KMeans(), topics(400), counts, **options)
