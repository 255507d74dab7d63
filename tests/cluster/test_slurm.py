"""Against a real one-node Slurm, which these tests start on loopback. They never use the site's own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from distfrag import InputError, ingest, resources
from distfrag._runtime.blocks import Source
from distfrag._runtime.limits import active_client
from distfrag._runtime.passes import run_pass
from tests.cluster.access import assert_needs_its_key
from tests.jobs.harness import Command, Fault, assert_same_store, distfrag, save_scene, until

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"
INGEST = ("--size", 16, "--stride", 1)


@pytest.fixture(scope="module")
def slurm_conf(tmp_path_factory):
    path = os.environ["PATH"] + ":/usr/sbin"
    if not all(shutil.which(program, path=path) for program in ("munged", "slurmctld", "slurmd", "sbatch")):
        stop = pytest.fail if os.environ.get("DISTFRAG_REQUIRE_SLURM") else pytest.skip
        stop("there is no Slurm to start; install Debian's slurm-wlm and munge")
    if find_spec("dask_jobqueue") is None:
        pytest.skip("install the extra 'cluster'")
    state = tmp_path_factory.mktemp("slurm")
    try:
        subprocess.run([DEPLOY / "trial-slurm.sh", "start", state], check=True)
        daemons = [psutil.Process(int(file.read_text())) for file in state.glob("*.pid")]
        yield state / "slurm.conf"
    finally:
        subprocess.run([DEPLOY / "trial-slurm.sh", "stop", state], check=True)
    assert not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in daemons)


def all_jobs():
    listing = subprocess.check_output(["squeue", "--noheader", "--states=all", "--format=%i %T"], text=True)
    return dict(sorted((int(job), state) for job, state in map(str.split, listing.splitlines())))


@pytest.fixture(autouse=True)
def jobs(slurm_conf, tmp_path, monkeypatch):
    """Give the states of this test's jobs, and check at its end that none is left."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", str(slurm_conf))
    monkeypatch.chdir(tmp_path)
    earlier = all_jobs()
    yield lambda: {job: state for job, state in all_jobs().items() if job not in earlier}
    left = {"PENDING", "RUNNING"} & set(all_jobs().values())
    subprocess.run(["scancel", "--partition=trial"], check=True)
    assert not left


def cluster_file(**options):
    settings = {"kind": "slurm", "cores": 1, "memory": "2GB", "interface": "lo", "timeout": "3m", **options}
    Path("cluster.yaml").write_text(json.dumps(settings))
    return "cluster.yaml"


def job_ids():
    """Run a pass, and return the jobs that took part."""
    return run_pass(Source(8, 1), lambda _: {int(os.environ["SLURM_JOB_ID"])}, set.union, title="test")


@pytest.fixture
def scene(tmp_path):
    ingest(save_scene(tmp_path / "scene.png", 300, 300), tmp_path / "reference.zarr", size=16, stride=1)
    return tmp_path / "scene.png"


def test_a_cancelled_job_is_replaced_and_a_finished_command_submits_nothing(scene, tmp_path, jobs):
    command = ("ingest", scene, "-o", "patches.zarr", *INGEST, "--cluster", cluster_file(security=False))
    outcome = distfrag(tmp_path, *command, faults=[Fault(r"write .*/patches/c\.", 3, "scancel")])
    assert outcome.summary["n_patches"] == 285**2
    writers = {pid for pid, event in outcome.journal if event.startswith("write") and "/patches/c." in event}
    assert len(outcome.victims) == 1
    assert len(writers - {*outcome.victims, outcome.pid}) == 1
    assert "submitting another" in outcome.err
    assert_same_store("patches.zarr", "reference.zarr")
    with resources(cluster="cluster.yaml"):
        ingest(scene, "patches.zarr", size=16, stride=1)
    assert len(jobs()) == 2


def test_work_starts_with_the_first_job_and_outlives_its_walltime(jobs):
    # The node has 8 cores, so one job waits for the other.
    file = cluster_file(jobs=2, job_cpu=5, walltime="00:00:08", scheduler_options={"host": "127.0.0.2"})
    with resources(cluster=file):
        client = active_client()
        first, second = jobs()
        assert jobs() == {first: "RUNNING", second: "PENDING"}
        assert client.scheduler.address.startswith("tls://127.0.0.2:")
        (worker,) = client.nthreads()
        assert worker.startswith("tls://127.0.0.1:")
        sockets = psutil.Process(client.run(os.getpid)[worker]).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        until(lambda: job_ids() == {second} or time.sleep(0.5))
        until(lambda: len(jobs()) == 3)
        assert jobs()[first] == "COMPLETED"  # It left by itself, and was not killed.


def test_only_the_owner_of_the_key_gets_in_and_spaces_do_no_harm(tmp_path, jobs):
    folders = {"log_directory": "my logs", "local_directory": str(tmp_path / "my scratch")}
    with resources(cluster=cluster_file(job_name="Zoe's job #1", **folders)):
        client = active_client()
        assert_needs_its_key(client, tmp_path)
        (key,) = Path("my logs").glob("*.pem")
        assert key.stat().st_mode & 0o777 == 0o600
        (name,) = client.run(os.getenv, "SLURM_JOB_NAME").values()
        (folder,) = client.run(lambda dask_worker: dask_worker.local_directory).values()
    assert name == "Zoe's job #1"
    assert Path(folder).is_relative_to(tmp_path / "my scratch")
    assert sorted(file.suffix for file in Path("my logs").iterdir()) == [".err", ".out"]


def test_the_time_out_shows_job_states_and_logs(tmp_path, jobs):
    file = cluster_file(jobs=2, timeout="1s", job_extra_directives=["--hold"])
    with pytest.raises(TimeoutError, match="no worker came within 1 s") as caught, resources(cluster=file):
        job_ids()
    assert list(jobs().values()) == ["CANCELLED"] * 2
    for part in [*(f"job {job} PENDING (JobHeldUser)" for job in jobs()), str(tmp_path / "distfrag-logs")]:
        assert part in str(caught.value)


def test_jobs_that_fail_at_once_are_not_submitted_for_ever(jobs):
    file = cluster_file(job_script_prologue=["echo no such module >&2", "exit 3"])
    with (
        pytest.raises(ChildProcessError, match=r"keep failing: job \d+ .*\.err says: no such module"),
        resources(cluster=file),
    ):
        job_ids()
    assert len(jobs()) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": "absent"}, "refused .*invalid partition"),
        ({"interface": "absent0"}, "no interface absent0 for the scheduler"),
        ({"log_directory": "cluster.yaml/logs"}, "cannot write job logs"),
    ],
)
def test_a_job_that_cannot_be_submitted_is_bad_input(options, message, jobs):
    with pytest.raises(InputError, match=message), resources(cluster=cluster_file(**options)):
        job_ids()
    assert not jobs()


SCRIPT = (
    "import distfrag\nwith distfrag.resources(cluster='cluster.yaml'): distfrag.ingest('scene.png', 'p.zarr')"
)


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (
            ["-m", "distfrag", "ingest", "scene.png", "-o", "p.zarr", "--cluster", "cluster.yaml"],
            signal.SIGINT,
        ),
        (["-c", SCRIPT], signal.SIGTERM),
    ],
    ids=["command", "script"],
)
def test_a_signal_leaves_no_job_queued(tmp_path, jobs, arguments, number):
    save_scene("scene.png", 30, 30)
    cluster_file(jobs=3, job_extra_directives=["--hold"])
    with Command(tmp_path, arguments) as command:
        until(lambda: len(jobs()) == 3)
        os.killpg(command.process.pid, number)
        outcome = command.outcome()
    assert outcome.code > 0
    assert "Traceback" not in outcome.err
    assert list(jobs().values()) == ["CANCELLED"] * 3


def test_the_sbatch_script_runs_inside_one_allocation(scene, tmp_path, jobs, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("INTERFACE", "lo")
    monkeypatch.setenv("SECURITY", "false")
    small = ["--nodes=1", "--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0", "--output=log"]
    command = ["ingest", scene, "-o", "patches.zarr", *map(str, INGEST)]
    subprocess.run(["sbatch", *small, DEPLOY / "allocation.sbatch", *command], check=True)
    until(lambda: not {"PENDING", "RUNNING", "COMPLETING"} & set(jobs().values()) or time.sleep(0.3))
    assert list(jobs().values()) == ["COMPLETED"], Path("log").read_text()
    assert_same_store("patches.zarr", "reference.zarr")
    (log,) = tmp_path.glob("distfrag-logs/*/scheduler.log")
    assert "Register worker addr: tcp://" in log.read_text()
    assert "Receive client connection" in log.read_text()
