import asyncio
import json
import os
import re
import signal
import socket
import threading

import dask
import dask.array as da
import psutil
import pytest
from distributed import Client, LocalCluster

from distfrag import InputError, resources
from distfrag._runtime import memory
from distfrag._runtime.blocks import Source
from distfrag._runtime.cache import job_cache
from distfrag._runtime.limits import active_client, current_limits, running_client
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.passes import run_pass
from tests.cluster.access import assert_needs_its_key
from tests.jobs.harness import Command, until


def process_ids():
    return run_pass(Source(64, 1), lambda block: {os.getpid()}, set.union, title="test")


@pytest.fixture
def running_cluster():
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        memory_limit="20GB",
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threads": 0}, "`threads` must be a whole number"),
        ({"workers": -1}, "`workers` must be a whole number"),
        ({"workers": 1.5}, "`workers` must be a whole number"),
        *(
            ({"memory": size}, "a size with a unit")
            for size in ("", "GB", "4", 16, "-1GB", "1,5GB", "lots", True)
        ),
        ({"memory": "100MB"}, r"needs \d+ MB but `memory` allows 100 MB; raise `memory`"),
        ({"memory": "1GB", "workers": 8}, r"8 worker\(s\) needs [\d.]+ GB but `memory` allows 1 GB.*fewer"),
        ({"workers": 2, "cluster": "c.yaml"}, "`workers` and `cluster` each say where"),
        ({"scheduler": "127.0.0.1:1", "workers": 2}, "give only one"),
        ({"scheduler": ""}, "an address or a scheduler file"),
        ({"scheduler": "http://127.0.0.1:8787/status"}, "not a scheduler's address"),
        ({"cluster": "absent.yaml"}, "absent.yaml: cannot read it"),
    ],
)
def test_bad_settings_are_refused_on_entry(settings, message):
    with pytest.raises(InputError, match=message), resources(**settings):
        pytest.fail("the block ran")


@pytest.mark.parametrize("size", ["1.5GB", "1.5 gb", "1500M", 1_500_000_000, 1.5e9])
def test_sizes_as_people_write_them(size):
    with resources(memory=size):
        assert current_limits().memory == 1_500_000_000


def test_an_inner_block_keeps_what_it_does_not_name():
    with resources(threads=3, memory="2GB"), resources(threads=1):
        assert (current_limits().threads, current_limits().memory) == (1, 2 * 10**9)
    assert current_limits().threads is None


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("limit", [2 * 10**9, 3 * 10**9])
def test_a_plan_adds_up_to_less_than_the_limit_and_starts_no_worker(workers, limit):
    driver, task = 2 * 10**8, 10**8
    with resources(threads=2 if workers else 64, workers=workers, memory=limit):
        plan = plan_memory("work", driver_bytes=driver, task_bytes=task)
        with job_cache(plan.cache_bytes):
            pass
        assert running_client() is None
        with pytest.raises(
            InputError, match=r"work needs [\d.]+ GB but `memory` allows . GB.*lower `sample`"
        ):
            plan_memory("work", driver_bytes=limit, cure="lower `sample`")
    each = plan.threads * task + plan.cache_bytes
    own = memory.process_bytes() + memory.PROCESS_BYTES * (workers or 0)
    assert limit / 2 < own + driver + each * (workers or 1) <= limit


def test_a_limit_above_the_machines_memory_is_not_believed():
    with resources(memory="1000TB"):
        assert plan_memory("work").cache_bytes < psutil.virtual_memory().total


@pytest.mark.slow
def test_a_local_worker_that_is_slow_to_restart_still_comes_back():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}), resources(workers=1):
        (first,) = process_ids()
        os.kill(first, signal.SIGKILL)
        assert active_client().submit(os.getpid).result(timeout=60) != first


@pytest.mark.slow
def test_a_local_worker_that_loses_its_connection_is_replaced():
    with resources(workers=1):
        (first,) = process_ids()
        client = active_client()
        (connection,) = client.cluster.scheduler.stream_comms.values()
        client.loop.add_callback(connection.abort)
        until(lambda: not psutil.pid_exists(first))
        until(client.nthreads)
        (second,) = process_ids()
        assert second != first
    until(lambda: not psutil.pid_exists(second))


def test_local_workers_listen_on_loopback_behind_a_key_and_leave_nothing_behind(capfd, tmp_path):
    process_ids()  # Libraries that this loads set variables of their own.
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    with resources(workers=2, memory="3GB"):
        (lazy,) = da.zeros(1, int).map_blocks(lambda block: block + os.getpid()).compute()
        client = active_client()
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        assert {lazy, *process_ids()} <= {worker.pid for worker in workers}
        limits = [each["memory_limit"] for each in client.scheduler_info()["workers"].values()]
        assert limits == [(3 * 10**9 - memory.PROCESS_BYTES) // 2] * 2
        sockets = [each for process in (psutil.Process(), *workers) for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert_needs_its_key(client, tmp_path)
        with pytest.raises(ZeroDivisionError):
            run_pass(Source(4, 1), lambda block: 1 / 0, title="test")
        client.submit(lambda: threading.Event().wait())  # Closing must not wait for this.
    assert not any(worker.is_running() for worker in workers)
    assert process_ids() == {os.getpid()}
    assert not os.environ.items() ^ environment.items()
    assert signal.getsignal(signal.SIGTERM) == handler
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text(
        "import distfrag\nfrom distfrag._runtime.limits import active_client\n"
        "with distfrag.resources(workers=1):\n    active_client()\n"
    )
    with Command(tmp_path, ["script.py"]) as command:
        outcome = command.outcome()
    assert outcome.code == 1
    assert "if __name__ == '__main__'" in outcome.err.splitlines()[-1]


def tasks_run(cluster):
    return cluster.workers[0].state.executed_count


@pytest.mark.parametrize("given", ["address", "host and port", "file", "active client"])
def test_a_running_cluster_is_used_and_left_running(running_cluster, tmp_path, given):
    address, file = running_cluster.scheduler_address, tmp_path / "scheduler.json"
    file.write_text(json.dumps(running_cluster.scheduler.identity(), default=str))
    scheduler = {"address": address, "host and port": address.removeprefix("tcp://"), "file": file}.get(given)
    with Client(address, set_as_default=scheduler is None) as client:
        with resources(scheduler=scheduler):
            process_ids()
        assert tasks_run(running_cluster) > 4
        assert client.submit(abs, -1).result() == 1


def test_a_task_too_large_for_a_worker_is_refused(running_cluster):
    with (
        resources(scheduler=running_cluster.scheduler_address),
        pytest.raises(InputError, match=r"work needs [\d.]+ GB but a worker has [\d.]+ GB"),
    ):
        plan_memory("work", task_bytes=19 * 10**9)


def test_no_scheduler_is_an_error_after_a_time_out(tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for scheduler, message in [
            (address, f"no Dask scheduler answered at {address} within 0.2 s"),
            (tmp_path / "absent.json", "absent.json did not appear"),
            (tmp_path / "other.json", "other.json is not a scheduler file"),
        ]:
            with pytest.raises(InputError, match=re.escape(message)), resources(scheduler=scheduler):
                process_ids()


def test_losing_every_worker_for_good_ends_the_wait(running_cluster):
    with (  # noqa: PT012
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.5s"}),
        pytest.raises(TimeoutError, match=r"no worker came within 0\.5 s"),
        resources(scheduler=running_cluster.scheduler_address),
    ):
        process_ids()
        running_cluster.scale(0)
        until(lambda: not running_cluster.scheduler.workers)
        process_ids()


def test_the_loop_of_a_pool_that_gave_up_runs_until_the_work_ends(running_cluster):
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.5s"}),
        resources(scheduler=running_cluster.scheduler_address),
    ):
        client, pool = active_client(), current_limits().pool
        running_cluster.scale(0)
        until(lambda: pool.failure is not None and client.status == "closed")
        assert client.sync(asyncio.sleep, 0.2, "answered", callback_timeout=5) == "answered"
    assert not client.loop.asyncio_loop.is_running()


def test_a_worker_with_another_release_is_refused(running_cluster, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.clusters.joined_pool.__version__", "99.0")
    with (
        pytest.raises(InputError, match=r"install distfrag 99\.0 there"),
        resources(scheduler=running_cluster.scheduler_address),
    ):
        process_ids()
