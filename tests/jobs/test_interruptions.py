"""Each stage is struck in the middle of its work, and must end with the uninterrupted result."""

import re
import signal
import subprocess
from dataclasses import dataclass

import pytest

from tests.jobs.harness import (
    Fault,
    assert_same_store,
    distfrag,
    distfrag_here,
    forked_commands,
    save_scene,
)

# The merge loop saves its log by the clock, and these loops are short.
EAGER = (
    "-c",
    "import distfrag._methods.fragments.loop as loop; loop.CHECKPOINT_SECONDS = 0\n"
    "from distfrag._cli.app import main; main()",
)
STORES = ("patches.zarr", "kmeans.zarr", "fragments.zarr", "syntax.zarr")
COMMANDS = {
    "ingest": ("scene.png", "patches.zarr", "--size 32 --stride 2"),
    "kmeans": ("patches.zarr", "kmeans.zarr", "-k 8 --max-iter 6"),
    "fragment": ("patches.zarr", "fragments.zarr", "--sample 300 --pairing best --max-merges 150"),
    "syntax": ("fragments.zarr", "syntax.zarr", "--sample 300 --max-levels 3"),
}
RUN = (
    "--size 32 --stride 2 -k 8 --max-iter 6 --fragment-sample 300 --pairing best --max-merges 150 "
    "--distortion 0.1 --syntax-sample 300 --max-levels 3"
)


@dataclass(frozen=True)
class Point:
    """The `count`-th time that a command writes a file whose name starts with `file`."""

    command: str
    file: str
    count: int

    def fault(self, action, argument=None):
        at = "write .*/" + re.escape(f"{COMMANDS[self.command][1]}/{self.file}")
        return Fault(at, self.count, action, argument)


POINTS = {
    "ingest": Point("ingest", "patches/c.", 3),
    "k-means steps": Point("kmeans", "_work/checkpoints/descent", 4),
    "k-means labels": Point("kmeans", "labels/c.", 3),
    "merge loop": Point("fragment", "_work/checkpoints/merges", 2),
    "assignment": Point("fragment", "code/c.", 3),
    "syntax": Point("syntax", "code/c.", 3),
}
STAGES = [name for name in POINTS if name != "k-means labels"]


def arguments(command, inputs, outputs):
    source, output, options = COMMANDS[command]
    return command, inputs / source, "-o", outputs / output, *options.split()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    save_scene(folder / "scene.png", 300, 330)
    for command in COMMANDS:
        distfrag_here(*arguments(command, folder, folder), "--threads", 3)
    return folder


def chunks(store):
    """Identify each chunk's file, so that writing it again shows."""
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in store.glob("*/c.*")}


@pytest.fixture(scope="module")
def forked():
    with forked_commands() as run:
        yield run


@pytest.fixture
def strike(reference, forked, tmp_path):
    def strike(point, outputs, *fault, workers=False):
        run, options = (distfrag, ["--workers", 1]) if workers else (forked, [])
        command = *arguments(point.command, reference, outputs), "--threads", 1, *options
        outcome = run(tmp_path, *command, faults=[point.fault(*fault)])
        assert len(outcome.victims) == 1, outcome.err
        assert "Traceback" not in outcome.err
        assert len(outcome.events(point.fault(*fault).at)) <= point.count + 1  # It did not carry on.
        return outcome

    return strike


def resume(point, reference, outputs, caplog):
    """Run the command again: it must keep what was saved, do the rest, and match the reference."""
    name = COMMANDS[point.command][1]
    store, array = outputs / name, point.file.partition("/")[0]
    assert not distfrag_here("info", store)["complete"]
    before = chunks(store)
    summary = distfrag_here(*arguments(point.command, reference, outputs), "--threads", 2)
    assert_same_store(store, reference / name)
    if point.file.endswith("descent"):
        assert 2 <= summary["resumed_from_step"] < summary["n_iter"]
    elif point.file.endswith("merges"):
        replayed = re.search(r"resuming the merge loop after (\d+) merges", caplog.text)
        assert 0 < int(replayed[1]) <= summary["n_merges"]
    else:
        kept = {file: stamp for file, stamp in before.items() if file.parent.name == array}
        kept = {file for file, stamp in kept.items() if chunks(store)[file] == stamp}
        assert point.count - 1 <= len(kept) < len(list(store.glob(f"{array}/c.*")))
        assert "learning" not in caplog.text


@pytest.mark.parametrize("name", POINTS)
def test_the_driver_is_killed(name, strike, reference, tmp_path, caplog):
    assert strike(POINTS[name], tmp_path, "die").code == -signal.SIGKILL
    assert list(tmp_path.glob("*.zarr/_work/claim"))
    resume(POINTS[name], reference, tmp_path, caplog)
    assert "waiting" not in caplog.text  # Its claim died with it.


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("name", STAGES)
def test_a_signal_saves_and_stops(name, signal_name, strike, reference, tmp_path, caplog):
    outcome = strike(POINTS[name], tmp_path, "signal", signal_name)
    assert outcome.code == 1
    assert f"stopped by {signal_name}" in outcome.err.splitlines()[-1]
    assert not list(tmp_path.glob("*.zarr/_work/claim"))
    resume(POINTS[name], reference, tmp_path, caplog)


@pytest.fixture
def small_disk(tmp_path):
    """Give a folder and the fault that fills it: a real small disk if we may mount one."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=32m tmpfs "$0"', folder]
    if subprocess.run(mount, capture_output=True).returncode:
        yield folder, ("limit files", 1)
    else:
        yield folder, ("fill disk", str(folder / "ballast"))
        subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("name", STAGES)
def test_the_disk_fills(name, strike, reference, tmp_path, small_disk, caplog):
    disk, fault = small_disk
    outcome = strike(POINTS[name], disk, *fault)
    assert outcome.code == 1
    assert re.match(
        rf"error: .*(No space left|File too large).*{disk}.*resumes", outcome.err.splitlines()[-1]
    )
    (disk / "ballast").unlink(missing_ok=True)
    resume(POINTS[name], reference, disk, caplog)


@pytest.mark.parametrize("fault", [("kill driver",), ("signal", "SIGINT")], ids=["SIGKILL", "Ctrl-C"])
def test_busy_workers_end_with_their_driver(fault, strike, reference, tmp_path, caplog):
    outcome = strike(POINTS["ingest"], tmp_path, *fault, workers=True)
    assert outcome.victims != [outcome.pid]
    assert outcome.code == (1 if "SIGINT" in fault else -signal.SIGKILL)
    resume(POINTS["ingest"], reference, tmp_path, caplog)


@pytest.mark.slow
def test_a_worker_is_killed_in_every_stage_of_a_run(reference, tmp_path):
    faults = [POINTS[name].fault("die") for name in ("ingest", "k-means labels", "assignment", "syntax")]
    # Workers touch no file in these loops, so the driver picks one as it saves.
    faults += [POINTS["k-means steps"].fault("kill worker"), Fault("write .*/merges", 1, "kill worker")]
    command = "run", reference / "scene.png", "-o", tmp_path, *RUN.split()
    outcome = distfrag(tmp_path, *command, "--workers", 2, "--shard", launcher=EAGER, faults=faults)
    assert outcome.code == 0, outcome.err
    assert len(outcome.victims) == len(faults)
    assert outcome.victims.count(outcome.pid) == 2
    assert "rebuilding its shards" in outcome.err
    assert "Warning" not in outcome.err
    assert "Traceback" not in outcome.err
    for name in STORES:
        assert_same_store(tmp_path / name, reference / name)


def test_run_resumes_by_stage_and_is_then_a_no_op(forked, reference, tmp_path):
    command = "run", reference / "scene.png", "-o", tmp_path, *RUN.split()
    assert forked(tmp_path, *command, faults=[POINTS["assignment"].fault("die")]).code == -signal.SIGKILL
    finished = {name: chunks(tmp_path / name) for name in STORES[:2]}
    assert not (tmp_path / "syntax.zarr").exists()
    distfrag_here(*command, "--memory", "1GB")
    assert {name: chunks(tmp_path / name) for name in finished} == finished
    for name in STORES:
        assert_same_store(tmp_path / name, reference / name)

    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    distfrag_here(*command, "--scheduler", tmp_path / "no-scheduler.json")  # It would fail to join.
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == stamps
