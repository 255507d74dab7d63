import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from distfrag import InputError, StoreError, ingest
from distfrag._runtime.stores import claim
from distfrag._runtime.stores.claim import CLAIM, Claim
from distfrag._runtime.stores.folder import Folder, folder_at
from tests.jobs.harness import Command, Fault, assert_same_store, save_scene, until

ELSEWHERE = json.dumps({"token": "t", "host": "node7 0", "pid": 1, "started": 0.0}).encode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.02)
    return folder_at(tmp_path / "store")


def test_a_live_job_keeps_a_second_out_and_is_not_harmed(tmp_path):

    scene, output = save_scene(tmp_path / "scene.png", 64, 64), tmp_path / "p.zarr"
    pause = Fault(r"write .*/patches/c\.", 1, "signal", "SIGSTOP")
    with Command(tmp_path, ["-m", "distfrag", "ingest", scene, "-o", output, "--size", 8], [pause]) as first:
        until(
            lambda: list(output.glob("patches")) and psutil.Process(first.process.pid).status() == "stopped"
        )
        for overwrite in (False, True):
            with pytest.raises(StoreError, match=rf"another job \(process {first.process.pid} on"):
                ingest(scene, output, size=8, overwrite=overwrite)
        until(lambda: os.killpg(first.process.pid, signal.SIGCONT) or first.process.poll() is not None)
        assert first.outcome().code == 0
    ingest(scene, tmp_path / "reference.zarr", size=8)
    assert_same_store(output, tmp_path / "reference.zarr")


@pytest.mark.parametrize("content", [ELSEWHERE, b"", ELSEWHERE[:20], b'{"host": 3}'])
def test_exactly_one_of_many_jobs_takes_over_a_dead_claim(folder, content):
    folder.create(CLAIM, content)
    together = threading.Barrier(6)

    def try_to_claim(_):
        each = Claim(folder)
        together.wait()
        try:
            each.acquire()
        except StoreError:
            return None
        return each

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(try_to_claim, range(6)))
    winner.check()
    winner.work_is_done = True
    winner.release()
    assert folder.names() == []


def test_a_job_on_another_host_is_known_by_its_heartbeat(folder, monkeypatch):
    monkeypatch.setattr(claim, "MISSED_BEATS", 10_000)
    first = Claim(folder)
    first.acquire()
    monkeypatch.setattr(claim, "_host", lambda: "node7 0")
    with pytest.raises(StoreError, match="another job"):
        Claim(folder).acquire()
    first.release()


def test_a_job_that_was_taken_for_dead_stops_and_leaves_the_new_claim(folder, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 1000)
    first = Claim(folder)
    first.acquire()
    folder.write(CLAIM, ELSEWHERE)
    with pytest.raises(StoreError, match="process 1 on node7"):
        first.check()
    first.release()
    assert folder.read(CLAIM) == ELSEWHERE


def test_a_claim_that_could_not_be_removed_does_not_block_its_own_process(folder, monkeypatch):
    def fail(*_):
        raise OSError("the file server is away")

    first, second = Claim(folder), Claim(folder)
    first.acquire()
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "remove", fail)
        first.release()
    second.acquire()
    second.check()
    second.release()


def test_an_output_behind_a_broken_link_is_bad_input(tmp_path):
    (tmp_path / "scratch").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="scratch is not a folder"):
        ingest(save_scene(tmp_path / "scene.png", 32, 32), tmp_path / "scratch" / "p.zarr")
