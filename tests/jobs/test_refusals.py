"""Every command meets every kind of refusal while it is to replace a result, which must stand."""

import contextlib
import errno
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.commands import CASES, contents
from distfrag import InputError, jobs
from distfrag._cli.app import app
from distfrag._runtime.memory import BARE_BYTES
from distfrag._runtime.stores.destination import claimed
from distfrag._runtime.stores.folder import Folder, Room, folder_at
from tests.jobs.harness import distfrag_here


def refused(error, case, *more):
    with pytest.raises(error) as caught:
        CliRunner().invoke(app, case.arguments(*more), catch_exceptions=False)
    return str(caught.value)


@contextlib.contextmanager
def changed(path, change):
    """Change an input for a while. A source keeps its time, by which finished work knows it."""
    kept = path.rename(f"{path}.kept")
    try:
        change(kept, path)
        yield
    finally:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        kept.rename(path)


def truncate(original, copy):
    shutil.copytree(original, copy) if original.is_dir() else shutil.copy(original, copy)
    for file in list(copy.rglob("c.*")) or [copy]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def a_bad_setting(case, monkeypatch):
    refused(InputError, case, case.bad, "--overwrite")


def too_little_memory(case, monkeypatch):
    assert "--memory" in refused(InputError, case, f"--overwrite --memory {BARE_BYTES + 1000}")


def a_missing_input(case, monkeypatch):
    with changed(Path(case.input), lambda *_: None):
        assert case.input in refused(InputError, case, "--overwrite")


def a_damaged_input(case, monkeypatch):
    with changed(Path(case.input), truncate):
        assert case.input in refused(InputError, case, "--overwrite")


def a_disk_that_fills(case, monkeypatch):
    writing = Folder.writing

    @contextlib.contextmanager
    def until_full(folder, name):
        with writing(folder, name) as path:
            yield path
            if not name.endswith((".json", ".txt", "claim")):
                raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Folder, "writing", until_full)
    assert "No space" in refused(OSError, case, case.other, "--overwrite")


def an_unusable_output(case, monkeypatch):
    if Path(case.output).is_file():  # A file appears in one step, so it needs no claim.
        assert "is a folder" in refused(InputError, case, f"-o {case.output}/ --overwrite")
    else:
        with claimed(folder_at(case.output)):
            assert "another job" in refused(InputError, case, "--overwrite")


REFUSALS = [
    a_bad_setting,
    too_little_memory,
    a_missing_input,
    a_damaged_input,
    a_disk_that_fills,
    an_unusable_output,
]


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize("name", CASES)
def test_the_old_result_stands(name, refusal, finished, monkeypatch):
    monkeypatch.chdir(finished)
    output = Path(CASES[name].output)
    before, neighbours = contents(output, working_files=False), sorted(Path().iterdir())
    refusal(CASES[name], monkeypatch)
    assert contents(output, working_files=False) == before != {}
    assert sorted(Path().iterdir()) == neighbours


def test_the_table_has_every_command_that_writes():
    assert {case.line.split()[0] for case in CASES.values()} == set(jobs.__all__) - {
        "demo",
        "info",
        "cluster",
    }


@pytest.mark.parametrize("name", ["ingest", "run", "decode", "decode images"])
@pytest.mark.parametrize("room", [Room(bytes=100, files=10**9), Room(bytes=10**15, files=0)])
def test_what_cannot_fit_is_refused_unless_forced(name, room, finished, monkeypatch, tmp_path):
    monkeypatch.chdir(finished)
    monkeypatch.setattr(Folder, "room", lambda _: room)
    elsewhere = f"-o {tmp_path}/new"
    assert "room for" in (message := refused(InputError, CASES[name], elsewhere))
    assert message.endswith("pass --force to start all the same")
    assert not list(tmp_path.iterdir())
    assert distfrag_here(*CASES[name].arguments(elsewhere, "--force"))["n_patches"]
