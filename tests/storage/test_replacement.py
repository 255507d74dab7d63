"""An overwrite is cut off before each of its changes to the disk in turn, and then run again."""

import contextlib
import itertools
import uuid
from dataclasses import dataclass

import numpy as np
import pytest

from distfrag import InputError
from distfrag._runtime.chain import Chain
from distfrag._runtime.job import Job, run_job
from distfrag._runtime.stores.directory_destination import DirectoryDestination
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import Folder, RemoteFolder, folder_at
from distfrag._runtime.stores.folder_destination import FolderDestination
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.stores.store_destination import StoreDestination


class Killed(BaseException):
    pass


@dataclass
class Disk:
    """It takes `changes` more changes and then none, so that cleaning up fails too, as after a kill."""

    changes: float = np.inf


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()

    def counted(method):
        def change(*arguments):
            disk.changes -= 1
            if disk.changes < 0:
                raise Killed
            return method(*arguments)

        return change

    for kind in (Folder, RemoteFolder):
        for name in {"writing", "write", "create", "remove", "take_from"} - (
            {"write"} if kind is Folder else set()
        ):
            monkeypatch.setattr(kind, name, counted(getattr(kind, name)))
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("distfrag._runtime.stores.arrays.StoredArray.zarr_metadata", lambda _: {})
    monkeypatch.setattr("distfrag._runtime.stores.claim._held", NeverHeld())
    return disk


class NeverHeld(set):
    def add(self, _):
        pass


PIECES_WRITTEN = []


class OneStore(Job):
    def __init__(self, place, version, overwrite=False):
        self.version = version
        self.destination = StoreDestination(
            place, "patches", settings={"version": version}, inputs={}, overwrite=overwrite
        )

    def work(self, output):
        for name in ("both", f"only{self.version}"):
            array = output.declare(name, (1,), "int64", ("patch",))
            if not array.has_chunk(0):
                array.write_chunk(0, [self.version])
                PIECES_WRITTEN.append(name)
        return {}

    @staticmethod
    def read(place):
        return {name: array.read().tolist() for name, array in open_store(place).arrays.items()}


class TwoStores(Chain):
    NAMES = ("a.zarr", "b.zarr")

    def __init__(self, place, version, overwrite=False):
        self.version = version
        self.destination = DirectoryDestination(place, self.NAMES, {"version": version}, overwrite=overwrite)

    def work(self, output):
        return {
            name: self.run_stage(output, OneStore(output.path(name), self.version)) for name in self.NAMES
        }

    @classmethod
    def read(cls, place):
        return [OneStore.read(f"{place}/{name}") for name in cls.NAMES]


class ManyFiles(Job):
    def __init__(self, place, version, overwrite=False):
        self.version = version
        self.destination = FolderDestination(place, {"version": version}, overwrite=overwrite)

    def work(self, output):
        for name in output.missing(0, ["both", f"sub{self.version}/only"]):
            output.folder.write(name, bytes([self.version]))
            PIECES_WRITTEN.append(name)
        return {}

    @staticmethod
    def read(place):
        return [folder_at(place).read(name) for name in ("both", "sub1/only", "sub2/only")]


class OneFile(Job):
    def __init__(self, place, version, overwrite=False):
        self.version, self.destination = version, FileDestination(place, [".csv"], overwrite=overwrite)

    def work(self, output):
        return {"bytes": output.write(bytes([self.version]))}

    @staticmethod
    def read(place):
        return folder_at(place).read("")


def state(job, place):
    with contextlib.suppress(InputError):
        return job.read(place)


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(("job", "n_pieces"), [(OneStore, 2), (TwoStores, 4), (ManyFiles, 2), (OneFile, 0)])
def test_the_old_result_stands_until_the_new_one_is_complete(job, n_pieces, is_remote, disk, tmp_path):
    root = f"memory://{uuid.uuid4().hex}" if is_remote else tmp_path
    run_job(job(f"{root}/new", 2))
    new = job.read(f"{root}/new")
    for changes in itertools.count():
        place = f"{root}/{changes}"
        run_job(job(place, 1))
        old, disk.changes = job.read(place), changes
        PIECES_WRITTEN.clear()
        with contextlib.suppress(Killed):
            run_job(job(place, 2, overwrite=True))
        was_killed, disk.changes, written = disk.changes < 0, np.inf, len(PIECES_WRITTEN)
        assert state(job, place) == old or written == n_pieces
        run_job(job(place, 2, overwrite=True))
        assert job.read(place) == new != old
        assert "_work" not in folder_at(place).names()
        if written < n_pieces:
            assert len(PIECES_WRITTEN) == n_pieces  # It resumed, and wrote nothing twice.
        if not was_killed:
            break
    assert changes > 0


@pytest.mark.parametrize("job", [OneStore, TwoStores, ManyFiles])
def test_an_overwrite_of_nothing_resumes_too(job, disk, tmp_path):
    for changes in itertools.count():
        PIECES_WRITTEN.clear()
        disk.changes = changes
        with contextlib.suppress(Killed):
            run_job(job(tmp_path / str(changes), 2, overwrite=True))
        disk.changes, written = np.inf, len(PIECES_WRITTEN)
        run_job(job(tmp_path / str(changes), 2, overwrite=True))
        if written == 1:
            break
    assert len(PIECES_WRITTEN) == (4 if job is TwoStores else 2)
