"""PBS, SGE and LSF against stand-ins for their commands. This shows only the wiring."""

import os
from importlib.util import find_spec

import pytest

from distfrag import InputError, resources
from distfrag._engine.runtime import active_client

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
def cluster_file(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(f"kind: {kind}\ncores: 1\nmemory: 2GB\ninterface: lo\ntimeout: 0.1s")
    return "c.yaml"


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_job_is_submitted_watched_and_cancelled(kind, cluster_file, tmp_path, monkeypatch):
    commands, receipt, listing, state = SYSTEMS[kind]
    bodies = f"cat \"$@\" >submitted; echo '{receipt}'", f"echo '{listing}'", 'echo "$@" >cancelled'
    for command, body in zip(commands, bodies, strict=True):
        (tmp_path / command).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(TimeoutError, match=f"job 4711 {state};"), resources(cluster=cluster_file):
        active_client()
    assert "dask_worker tcp://127.0.0.1:" in (tmp_path / "submitted").read_text()
    assert (tmp_path / "cancelled").read_text() == "4711\n"


@pytest.mark.parametrize("kind", ["slurm", *SYSTEMS])
def test_a_machine_without_the_batch_system_says_so(cluster_file, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with (
        pytest.raises(InputError, match=r"there is no (sbatch|qsub|bsub) here"),
        resources(cluster=cluster_file),
    ):
        active_client()
