import functools
import itertools
import operator
import re
import threading
import time

import dask.array as da
import numba
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client

from distfrag import InputError, resources
from distfrag._data.arrays import sample_indices
from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._runtime.blocks import Source
from distfrag._runtime.cache import job_cache
from distfrag._runtime.job import Job, run_job
from distfrag._runtime.kernels.turns import next_turn
from distfrag._runtime.memory import plan_all, plan_memory, process_bytes
from distfrag._runtime.passes import RepeatedPass, gather_pass, run_pass
from distfrag._runtime.passes.graph import PassGraph
from distfrag._runtime.passes.runs import even_runs, runs_of, shares
from distfrag._runtime.passes.subtotals import SharedTree, Subtotal, grand_total, joined
from distfrag._runtime.passes.threads import (
    fold_turns,
    in_turns,
    kept_thread_count,
    kept_threads,
    map_on_threads,
)
from distfrag._runtime.spans import Spans

DATA = np.random.default_rng(0).normal(size=(1500, 2, 3)) * 10.0 ** np.arange(6).reshape(2, 3)
ON_LOOPBACK = {
    "processes": False,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def block_sums(block):
    return block.data.sum(axis=0)


def add_block(total, block):
    return block_sums(block) if total is None else total + block_sums(block)


def column_sums(array):
    return run_pass(Rows(array, block_rows=3), block_sums, operator.add, title="sum")


def repeated(array):
    return RepeatedPass(Rows(array, block_rows=3), "sum")


def test_float_sums_are_the_same_bits_wherever_they_run():
    with resources(threads=1):
        expected = column_sums(DATA)
    np.testing.assert_allclose(expected, DATA.sum(axis=0).ravel())
    holders = [DATA, np.asfortranarray(DATA), da.from_array(DATA, chunks=(77, 1, 2)), zarr.array(DATA)]
    with resources(threads=3):
        for holder in holders:
            assert column_sums(holder).tobytes() == expected.tobytes()
    with Client(n_workers=2, **ON_LOOPBACK):
        for holder in holders[::2]:
            assert column_sums(holder).tobytes() == expected.tobytes()
            assert repeated(holder).run(block_sums, operator.add).tobytes() == expected.tobytes()


def test_a_repeated_pass_has_the_same_bits_from_one_task_for_each_thread():
    def column_sums(array):
        return repeated(array).fold(add_block, operator.add, least_run=7)

    with resources(threads=3):
        expected = column_sums(DATA)
        assert column_sums(da.from_array(DATA, chunks=(77, 1, 2))).tobytes() == expected.tobytes()
    np.testing.assert_allclose(expected, DATA.sum(axis=0).ravel())
    for threads in (3, 11):  # Few results go to the driver, and more are merged on the workers.
        with Client(n_workers=1, threads_per_worker=threads, **ON_LOOPBACK) as client:
            assert column_sums(zarr.array(DATA)).tobytes() == expected.tobytes()
            tasks = {event.key for event in client.cluster.scheduler.transition_log}
            assert sum(key[0].startswith("pass-") for key in tasks) == threads


def test_brief_passes_go_round_the_scheduler_unless_a_worker_is_lost(monkeypatch):
    monkeypatch.setattr("distfrag._runtime.passes.repeated._BRIEF_SECONDS", 600)
    monkeypatch.setattr("distfrag._runtime.passes.workers._AT_ONCE_SECONDS", 2)
    monkeypatch.setattr("distfrag._runtime.passes.workers._SLOTS_SECONDS", 600)
    passes = repeated(zarr.array(DATA))
    expected = passes.fold(add_block, operator.add, least_run=50).tobytes()
    with Client(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as client:
        assert passes.fold(add_block, operator.add, least_run=50).tobytes() == expected
        assert not client.cluster.scheduler.transition_log
        client.sync(client.cluster.workers[0].close)
        assert passes.fold(add_block, operator.add, least_run=50).tobytes() == expected
        assert client.cluster.scheduler.transition_log


@pytest.mark.timeout(60)
@pytest.mark.parametrize("hold", [np.asarray, zarr.array], ids=["sent blocks", "stored blocks"])
def test_a_pass_outlives_the_loss_of_all_its_workers_at_once(hold, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.passes.workers._SLOTS_SECONDS", 60)
    monkeypatch.setattr("distfrag._runtime.passes.repeated._BRIEF_SECONDS", 0)
    monkeypatch.setattr("distfrag._runtime.passes.workers._STRANDED_SECONDS", 0.05)
    passes = repeated(hold(DATA))
    expected = passes.fold(add_block, operator.add, least_run=250).tobytes()

    def replace(cluster):
        while not cluster.scheduler.unrunnable:
            time.sleep(0.01)
        cluster.scale(2)

    with Client(n_workers=1, threads_per_worker=1, **ON_LOOPBACK) as client:
        PassGraph(passes.source, None, add_block, operator.add, is_sticky=True)  # It gives blocks a home.
        client.sync(client.cluster.workers[0].close)
        threading.Thread(target=replace, args=[client.cluster], daemon=True).start()
        assert passes.fold(add_block, operator.add, least_run=250).tobytes() == expected


@pytest.mark.parametrize("is_large", [False, True])
def test_an_exact_total_takes_each_block_once_wherever_it_runs(is_large):
    whole = DATA.astype(np.int64)

    def check(holder):
        total = repeated(holder).fold_exact(add_block, operator.add, is_large=is_large)
        assert np.array_equal(total, whole.sum(axis=0).ravel())

    with resources(threads=3):
        check(whole)
        check(da.from_array(whole, chunks=77))
    with Client(n_workers=2, **ON_LOOPBACK):
        check(whole)


def pair(left, right):
    return left, right


def parts_of(source, runs, n_tasks):
    return [
        joined((Subtotal(node, blocks[0]) for node, blocks in share), pair)
        for share in shares(source, runs, n_tasks)
    ]


@pytest.mark.parametrize("is_even", [False, True])
@pytest.mark.parametrize("n_runs", [1, 2, 13, 64, 1001])
def test_runs_are_merged_in_one_tree_however_tasks_share_them(n_runs, is_even):
    source = Source(10 * n_runs - 7, 10)
    runs = even_runs(source, n_runs) if is_even else runs_of(range(n_runs), length=1)

    def tree(n_tasks):
        return grand_total(itertools.chain(*parts_of(source, runs, n_tasks)), pair)

    assert re.findall(r"\d+", str(tree(1))) == list(map(str, range(n_runs)))
    assert all(tree(n_tasks) == tree(1) for n_tasks in (2, 3, 7, 50, 2000))
    for seed in range(5):
        shared, order = SharedTree(pair), np.random.default_rng(seed).permutation(n_runs).tolist()
        assert [root.total for run in order for root in shared.add(runs[run].node, run)] == [tree(1)]


def test_a_single_pass_keeps_the_order_of_its_sums():
    runs = runs_of(range(7), length=1)
    assert grand_total(*parts_of(Source(7, 1), runs, 1), pair) == (((0, 1), (2, 3)), ((4, 5), 6))


@pytest.mark.parametrize("n_tasks", [2, 4])
@pytest.mark.parametrize("n_blocks", [96, 960])
def test_each_worker_has_one_total_to_send(n_blocks, n_tasks):
    spans = Spans(Source(10 * n_blocks, 10), 60)
    runs = RepeatedPass(spans, "step").runs()
    assert list(map(len, parts_of(spans, runs, n_tasks))) == [1] * n_tasks


def describe(span):
    parts = [(part.index, part.start, part.data) for part in span.parts()]
    return len(span), np.shares_memory(span.data, DATA), parts, span.beside[:, 0]


@pytest.mark.parametrize("hold", [np.asarray, da.from_array, zarr.array])
@pytest.mark.parametrize(("block_rows", "most_rows"), [(7, 0), (7, 20), (7, 50), (11, 10**6), (800, 10**6)])
def test_spans_hold_each_block_once(hold, block_rows, most_rows):
    spans = Spans(Rows(hold(DATA), block_rows=block_rows), most_rows)
    numbers = spans.like(Rows(np.arange(1500)[:, None], block_rows=block_rows))
    lengths, are_views, parts, beside = zip(
        *gather_pass(spans, describe, beside=numbers, title="spans"), strict=True
    )
    indices, starts, data = zip(*itertools.chain(*parts), strict=True)
    assert (list(starts), indices) == (list(range(0, 1500, block_rows)), tuple(range(len(starts))))
    assert np.array_equal(np.concatenate(data), DATA.reshape(1500, 6))
    assert np.array_equal(np.concatenate(beside), np.arange(1500))
    assert 0 < min(lengths) <= max(lengths) <= spans.block_rows <= max(most_rows, block_rows)
    assert min(16, len(starts)) <= len(lengths) <= 1500 // max(1, most_rows - block_rows) + 20
    assert all(are_views) or hold is not np.asarray


def test_the_driver_shares_its_work_only_among_kept_threads():
    barrier = threading.Barrier(3, timeout=60)

    def meet(item):
        barrier.wait()
        return item, kept_thread_count()

    def fail(item):
        raise KeyError(item)

    with resources(threads=3):
        assert set(map_on_threads(lambda _: threading.current_thread(), range(9))) == {
            threading.current_thread()
        }
        with kept_threads():
            assert map_on_threads(meet, range(6), cost=lambda item: item % 4) == [(i, 1) for i in range(6)]
            with pytest.raises(KeyError):
                map_on_threads(fail, range(9))


@numba.njit(nogil=True)
def count_visits(turns, visits):
    some = next_turn(turns)
    while len(some):
        visits[some.start : some.stop] += 1
        some = next_turn(turns)


@numba.njit(nogil=True)
def one_turn(turns):
    return list(next_turn(turns))


@pytest.mark.parametrize(
    ("count", "values", "calls"), [(0, 5, 0), (100_003, 1, 1), (100_003, 300, 3), (20, 2**29, 9)]
)
def test_threads_that_take_turns_visit_each_item_once(count, values, calls):
    visits = np.zeros(count, np.int64)
    with resources(threads=3), kept_threads():
        assert len(in_turns(count_visits, count, values, visits)) == calls
    assert (visits == 1).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_folded_turns_are_each_taken_once_and_end_at_an_error(threads):
    def take(total, turns):
        return (total or []) + list(one_turn(turns))

    def fail_at_one(total, turns):
        seen.append(time.sleep(0.01))
        return [1 / (turn - 1) for turn in one_turn(turns)]

    seen = []
    assert sorted(itertools.chain(*fold_turns(take, 500, threads))) == list(range(500))
    with pytest.raises(ZeroDivisionError):
        fold_turns(fail_at_one, 400, threads)
    assert len(seen) < 100


@pytest.mark.parametrize("on_caller", [False, True])
def test_an_error_on_any_thread_ends_a_repeated_pass_early(on_caller):
    caller, seen, barrier = threading.current_thread(), [], threading.Barrier(2, timeout=60)

    def fold(total, block):
        if block.index < 2:
            barrier.wait()
            if (threading.current_thread() is caller) == on_caller:
                raise KeyError(block.index)
        seen.append(time.sleep(0.01))
        return 1

    with resources(threads=2), pytest.raises(KeyError):
        RepeatedPass(Source(400, 1), "failing").fold_exact(fold, max)
    assert len(seen) < 100


@pytest.mark.parametrize("hold", [np.asarray, da.from_array, zarr.array, xarray.DataArray])
def test_rows_are_taken_and_mapped_from_any_holder(hold):
    rows = as_rows(hold(DATA))
    assert np.array_equal(rows.take([1400, 3, 3]), DATA[[1400, 3, 3]].reshape(3, 6))
    largest = rows.collect(functools.partial(np.max, axis=1), np.float64)
    assert isinstance(largest, np.ndarray if hold in (np.asarray, xarray.DataArray) else da.Array)
    assert np.array_equal(np.asarray(largest), DATA.max(axis=(1, 2)))


def test_a_second_source_comes_in_the_same_blocks():
    numbers = Rows(da.arange(1500)[:, None], block_rows=7)
    firsts = gather_pass(
        Rows(DATA, block_rows=7),
        lambda block: (block.start, block.beside[0, 0]),
        beside=numbers,
        title="firsts",
    )
    assert firsts == [(start, start) for start in range(0, 1500, 7)]


def test_a_billion_rows_make_a_small_graph(monkeypatch):
    sizes, run = [], PassGraph._run_on_threads
    monkeypatch.setattr(
        PassGraph, "_run_on_threads", lambda own, *rest: sizes.append(len(own._graph)) or run(own, *rest)
    )
    assert run_pass(Source(10**9, 4096), len, operator.add, title="count") == 10**9
    assert sizes[0] < 3000
    assert len(set(sample_indices(10**12, 100, np.random.default_rng(0)))) == 100


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_a_value_that_is_not_finite_is_refused_with_its_row(value, word, hold):
    data = DATA.copy()
    data[701, 1, 1] = value
    with pytest.raises(InputError, match=f"{word}, first in row 701"):
        column_sums(hold(data))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((3, 0)), "0 feature"),
        (np.array([["a"]]), "convert them to numbers"),
        (np.ones((2, 2), complex), "Complex"),
        (np.ma.masked_equal([[1, 2]], 1), "masked"),
    ],
)
def test_unusable_arrays_are_refused(X, message):
    with pytest.raises(InputError, match=message):
        as_rows(X)


def test_memory_sets_concurrency_and_refuses_with_both_figures():
    with resources(threads=8, memory=process_bytes() + 350_000_000):
        assert plan_memory("work", driver_bytes=50_000_000, task_bytes=100_000_000).threads == 3
    with resources(memory="1GB"), pytest.raises(InputError, match=r"needs 2\.\d+ GB .* 1 GB; .* lower -k"):
        plan_memory("work", driver_bytes=2_000_000_000, cure="lower -k")


def test_a_pass_without_a_plan_inherits_that_of_its_job_and_is_not_refused():
    class Small(Job):
        def __init__(self, task_bytes):
            self.task_bytes = task_bytes

        def plan(self):
            plan_memory("work", task_bytes=self.task_bytes)

        def work(self, output):
            return {"threads": len(set(gather_pass(Source(64, 1), thread_of, title="work")))}

    def thread_of(_):
        time.sleep(0.001)
        return threading.get_ident()

    for task_bytes in (1000, 10**9):
        with resources(threads=8, memory=process_bytes() + task_bytes):
            assert run_job(Small(task_bytes)) == {"threads": 1}


def test_a_refusal_gives_the_figure_that_is_enough_for_every_stage():
    def two_steps():
        plan_memory("first", driver_bytes=10**9)
        plan_memory("second", driver_bytes=2 * 10**9, cure="lower -k")

    with (
        resources(memory="1GB"),
        pytest.raises(InputError, match=r"second needs 2\.\d+ GB .* 1 GB; .* lower -k"),
    ):
        plan_all([lambda: plan_memory("other", driver_bytes=15 * 10**8), two_steps])


def test_a_full_cache_gives_up_its_latest_entries_of_a_lower_rank():
    with job_cache(10) as cache:
        assert [cache.put(key, key, 4) for key in "abc"] == [True, True, False]
        assert cache.put("precious", 1, 5, rank=1)
        assert not cache.put("too large", 1, 6, rank=1)
        assert [cache.get(key) for key in "ab"] == ["a", None]


def test_a_cache_keeps_to_its_budget_and_ends_with_its_job():
    with job_cache(10) as cache:
        assert cache.put("a", 1, 6)
        assert not cache.put("b", 2, 6)
        assert (cache.take("a"), cache.get("a")) == (1, None)
        assert cache.put("a", 3, 6)
    assert cache.get("a") is None
