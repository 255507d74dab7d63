"""The merge loop on worker processes."""

import itertools
import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster

from distfrag._methods.fragments import loop, loop_workers
from distfrag._methods.fragments.loop_pixels import state_bytes
from distfrag._runtime import shards
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.store_destination import StoreDestination
from tests.fragments.loop.plain import as_lists, blotches

SAMPLE = blotches(12, 100)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit="2GB"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.setattr(loop_workers, "SHARD_BYTES", state_bytes(12, 25, 1, np.int32, np.uint8))
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def held(client):
    """Return how many shards each worker holds."""
    return client.run(lambda dask_worker: sum(len(h.shards) for h in shards._held_by(dask_worker).values()))


def at_steps(monkeypatch, actions):
    calls = itertools.count()
    monkeypatch.setattr(loop.Progress, "advance", lambda *_: actions.pop(next(calls), lambda: None)())


def both_ways(sample, **options):
    return [as_lists(loop.merge_patches(sample, 30.0, shard=shard, **options)) for shard in (True, False)]


@pytest.mark.parametrize(
    ("sample", "pairing"),
    [
        (SAMPLE, "pivot"),
        (blotches(6, 40, dtype=np.uint16) + 60000, "best"),
        (blotches(10, 70, 3, np.float32), "pivot"),
        (blotches(3, 1), "pivot"),
    ],
)
def test_workers_give_the_bits_that_threads_give(client, sample, pairing):
    sharded, threaded = both_ways(sample, pairing=pairing)
    assert sharded == threaded
    assert not any(held(client).values())


def test_a_killed_worker_is_replaced_from_the_log(client, monkeypatch, caplog):
    victim, pid = min(client.run(os.getpid).items())
    counts = []

    def arrive():
        client.wait_for_workers(2)

    actions = {
        5: lambda: os.kill(pid, signal.SIGKILL),
        8: lambda: counts.append(held(client)),
        9: arrive,
        45: lambda: counts.append(held(client)),
    }
    at_steps(monkeypatch, actions)
    sharded, threaded = both_ways(SAMPLE)
    assert sharded == threaded
    assert "lost a worker" in caplog.text
    assert victim not in counts[0]
    assert sum(counts[0].values()) == 4
    assert list(counts[1].values()) == [2, 2]  # The newcomer has been given its share.


def test_shards_that_a_worker_forgot_are_noticed(client, monkeypatch):
    def forget():
        client.run(lambda dask_worker: shards._held_by(dask_worker).clear(), workers=[min(held(client))])

    actions = {3: forget, 40: forget}
    at_steps(monkeypatch, actions)
    sharded, threaded = both_ways(SAMPLE)
    assert sharded == threaded
    assert not actions


def test_a_job_begun_on_threads_resumes_on_workers(client, tmp_path):
    with StoreDestination(tmp_path / "f", "fragments", settings={}, inputs={}).claim() as store:
        loop.merge_patches(SAMPLE, 30.0, max_merges=20, store=store)
        resumed = loop.merge_patches(SAMPLE, 30.0, shard=True, store=store)
    assert as_lists(resumed) == as_lists(loop.merge_patches(SAMPLE, 30.0))


def test_a_state_needs_room_on_the_workers_together(client, monkeypatch):
    shard = loop_workers.SHARD_BYTES
    monkeypatch.setattr(shards, "room_of", lambda _: 2.5 * shard)
    sharded, threaded = both_ways(SAMPLE, max_merges=5)
    assert sharded == threaded
    monkeypatch.setattr(shards, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(shards, "room_of", lambda _: 1.5 * shard)
    with pytest.raises(InputError, match=r"needs \S+ kB on workers but the 2 that are up can hold \S+ kB"):
        loop.merge_patches(SAMPLE, 30.0, shard=True)


def test_only_a_large_state_is_sharded_by_default(client, monkeypatch):
    assert loop._client_for((2000, 1024, 1), np.uint8, None) is None
    monkeypatch.setattr(loop, "LARGE_STATE_BYTES", 10**6)
    assert loop._client_for((2000, 1024, 1), np.uint8, None) is client
    huge = (10**4, 10**6, 1)
    assert loop.loop_bytes(huge, np.uint8, shard=None) < loop.loop_bytes(huge, np.uint8) / 2


def test_shards_spread_by_threads_within_room_and_stay_put():
    old = {"a": [0, 1, 2, 3, 4, 5], "gone": [6, 7]}
    places = shards.spread(8, {"a": 1, "b": 2, "c": 8}, {"a": 8, "b": 8, "c": 2}, old)
    assert places["a"] == [0, 1]
    assert [len(places[worker]) for worker in "abc"] == [2, 4, 2]
    assert sorted(itertools.chain(*places.values())) == list(range(8))
