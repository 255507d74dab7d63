"""Batch systems against stand-ins for their commands. This shows only the wiring."""

import os
import socket
from importlib.util import find_spec
from pathlib import Path

import pytest

from distfrag import InputError, resources
from distfrag._runtime.limits import active_client

pytestmark = pytest.mark.skipif(find_spec("dask_jobqueue") is None, reason="install the extra 'cluster'")

SYSTEMS = {
    "pbs": (
        ("qsub", "qstat", "qdel"),
        "4711.server",
        "Job id       Name      User  Time Use S Queue\n-----\n4711.server  distfrag  ada   0        Q workq",
        "Q",
    ),
    "sge": (
        ("qsub", "qstat", "qdel"),
        'Your job 4711 ("distfrag") has been submitted',
        "job-ID prior name user state submit/start at\n-----\n"
        "   4711 0.55500 distfrag ada qw 01/02/2025 10:00:00",
        "qw",
    ),
    "lsf": (
        ("bsub", "bjobs", "bkill"),
        "Job <4711> is submitted to queue <normal>.",
        "JOBID USER STAT QUEUE FROM_HOST\n4711 ada PEND normal login1",
        "PEND",
    ),
}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Give a function that makes commands from lines of shell. The machine's own are out of reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))

    def make(**commands):
        for command, body in commands.items():
            (tmp_path / command).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / command).chmod(0o755)

    return make


def start(kind, lines="interface: lo", timeout="0.1s"):
    Path("c.yaml").write_text(f"kind: {kind}\ncores: 1\nmemory: 2GB\ntimeout: {timeout}\n{lines}")
    with resources(cluster="c.yaml"):
        active_client()


def submitting(receipt):
    return f"/bin/cat \"$@\" >submitted; echo '{receipt}'"


CANCELLING = 'echo "$@" >>cancelled'
SLURM = {"sbatch": submitting("Submitted batch job 7"), "squeue": "echo 7 PENDING", "scancel": CANCELLING}


BANNER = "Maintenance on 12 March\n2027\n1200.50\nJob 99 of yours has ended; 3 are left"


@pytest.mark.parametrize("around", ["{}", BANNER + "\n{}", "{}\n" + BANNER])
@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_job_is_submitted_watched_and_cancelled(kind, around, stand_in):
    commands, receipt, listing, state = SYSTEMS[kind]
    bodies = [submitting(around.format(receipt)), f"echo '{listing}'", CANCELLING]
    stand_in(**dict(zip(commands, bodies, strict=True)))
    whole_id = receipt if kind == "pbs" else "4711"
    with pytest.raises(TimeoutError, match=f"job {whole_id} {state};"):
        start(kind)
    assert "dask_worker tls://127.0.0.1:" in Path("submitted").read_text()
    assert Path("cancelled").read_text() == f"{whole_id}\n"
    assert not list(Path("distfrag-logs").iterdir())  # The key is gone.


@pytest.mark.parametrize(
    "receipt",
    [
        "Submitted batch job 7 on cluster far-2",
        "7;far-2",
        "Hours left:\n1200\nSubmitted batch job 7 on cluster far-2",
    ],
)
def test_a_job_on_another_slurm_cluster_is_watched_and_cancelled_there(stand_in, receipt):
    listing = 'case "$*" in *"-M far-2") echo CLUSTER: far-2; echo 7 PENDING;; *) echo 7 RUNNING;; esac'
    stand_in(sbatch=submitting(receipt), squeue=listing, scancel=CANCELLING)
    with pytest.raises(TimeoutError, match="job 7 on far-2 PENDING;"):
        start("slurm", "interface: lo\njob-extra-directives: ['--clusters=near,far-2']")
    assert Path("cancelled").read_text() == "-M far-2 7\n"


def test_jobs_of_one_number_on_two_clusters_are_kept_apart(stand_in):
    stand_in(
        sbatch="[ -e first ] && at=b || at=a; : >first; echo Submitted batch job 7 on cluster $at",
        squeue='case "$*" in *"-M a") echo 7 PENDING;; *"-M b") echo 7 RUNNING;; esac',
        scancel=CANCELLING,
    )
    with pytest.raises(TimeoutError, match="job 7 on a PENDING, job 7 on b RUNNING;"):
        start("slurm", "interface: lo\njobs: 2", timeout="1s")
    assert Path("cancelled").read_text() == "-M a 7\n-M b 7\n"


def test_a_job_on_another_pbs_server_is_watched_and_cancelled_there(stand_in):
    listing = '[ "$1" = @far ] && echo 7.far distfrag ada 0 Q work'
    stand_in(qsub=submitting("7.far"), qstat=listing, qdel=CANCELLING)
    with pytest.raises(TimeoutError, match=r"job 7\.far on far Q;"):
        start("pbs", "interface: lo\nqueue: work@far")
    assert Path("cancelled").read_text() == "7.far@far\n"


@pytest.mark.parametrize("kind", SYSTEMS)
@pytest.mark.parametrize("answer", ["echo Project 17 is closed >&2; exit 1", "echo Project 17 is closed"])
def test_a_refusal_is_quoted_and_no_job_is_cancelled(kind, answer, stand_in):
    submit, _, cancel = SYSTEMS[kind][0]
    stand_in(**{submit: answer, cancel: CANCELLING})
    with pytest.raises(InputError, match=r"refused \(.*Project 17 is closed\)"):
        start(kind)
    assert not Path("cancelled").exists()


def test_jobs_that_could_not_be_cancelled_are_named(stand_in, caplog):
    stand_in(**SLURM | {"scancel": "exit 1"})
    with pytest.raises(TimeoutError):
        start("slurm")
    assert "did not cancel them; run: scancel 7" in caplog.text


def test_a_time_out_quotes_the_jobs_own_log(stand_in):
    logs = Path("distfrag-logs")
    logs.mkdir()
    (logs / "distfrag-7.err").write_text("no such module\n")
    for other in ("distfrag-17.err", "distfrag-70.err", ".key-a7b.pem"):
        (logs / other).write_text("Error of another\n")
        os.utime(logs / other, (2**31, 2**31))
    stand_in(**SLURM)
    with pytest.raises(TimeoutError, match=r"distfrag-7\.err says: no such module;"):
        start("slurm")


@pytest.fixture
def debian_name(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "login")
    monkeypatch.setattr(socket, "gethostbyname", lambda name: {"login": "127.0.1.1"}.get(name, name))


@pytest.mark.parametrize(
    ("kind", "lines", "sinfo"),
    [
        ("pbs", "", "echo 127.0.0.1"),
        ("pbs", "scheduler-options: {host: login}", "echo 127.0.0.1"),
        ("slurm", "", "exit 1"),
        ("slurm", "job-extra-directives: [-M far]", "echo 127.0.0.1"),
    ],
)
def test_a_name_on_loopback_is_refused_before_submitting(stand_in, debian_name, kind, lines, sinfo):
    stand_in(**SLURM, qsub=submitting("7"), sinfo=sinfo)
    with pytest.raises(InputError, match=r"login stands for 127\.0\.1\.1, which no other.*interface: NAME"):
        start(kind, lines)
    assert not Path("submitted").exists()


def test_a_name_on_loopback_serves_a_slurm_of_this_machine_alone(stand_in, debian_name):
    stand_in(**SLURM, sinfo="echo 127.0.0.1")
    with pytest.raises(TimeoutError, match=r"scheduler at tls://127\.0\.1\.1:"):
        start("slurm", "")


@pytest.mark.parametrize("kind", ["slurm", *SYSTEMS])
def test_a_machine_without_the_batch_system_says_so(kind, stand_in):
    with pytest.raises(InputError, match=r"there is no (sbatch|qsub|bsub) here"):
        start(kind)
