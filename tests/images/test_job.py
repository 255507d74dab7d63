"""Resuming, refusing, memory, workers and the command."""

import errno
import json
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import xarray
import zarr
from distributed import Client

from distfrag import InputError, StoreError, ingest, resources
from distfrag._data.ingest import reading
from distfrag._runtime.stores import arrays
from distfrag._runtime.stores.folder import Folder
from distfrag._runtime.stores.store import open_store
from tests.images.making import arrays_of, assert_same, noise, png_bytes, save


@pytest.fixture
def folder(tmp_path):
    for seed in range(4):
        save(tmp_path / "in" / f"{seed}.png", noise(80, 90, seed=seed))
    return tmp_path / "in"


def chunks_of(path):
    return {file.relative_to(path): file.read_bytes() for file in path.glob("*/*")}


def test_the_store_is_the_same_on_any_threads_or_workers(folder, tmp_path):
    options = {"size": 32, "samples": 11_000, "on_error": "skip"}
    (folder / "bad.png").touch()
    for threads in (1, 3):
        with resources(threads=threads):
            ingest(folder, tmp_path / f"{threads}.zarr", **options)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        ingest(folder, tmp_path / "workers.zarr", **options)
        with pytest.raises(InputError, match=r"bad\.png"):
            ingest(folder, tmp_path / "failed.zarr")
    expected = chunks_of(tmp_path / "1.zarr")
    assert chunks_of(tmp_path / "3.zarr") == chunks_of(tmp_path / "workers.zarr") == expected
    assert xarray.open_zarr(tmp_path / "1.zarr").patches.sizes == {"patch": 11_000, "y": 32, "x": 32}


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}])
def test_a_resumed_run_writes_only_the_missing_blocks(folder, tmp_path, monkeypatch, options):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 50)
    ingest(folder, tmp_path / "whole.zarr", size=10, **options)
    write, written, room = Folder.write, [], [3]

    def write_until_full(place, name, content):
        if name.startswith("left/c."):
            if len(written) == room[0]:
                raise OSError(errno.ENOSPC, "No space left on device")
            written.append(int(name.removeprefix("left/c.")))
        write(place, name, content)

    monkeypatch.setattr(Folder, "write", write_until_full)
    with resources(threads=1), pytest.raises(OSError, match="No space"):
        ingest(folder, tmp_path / "p.zarr", size=10, **options)
    room[0] = -1
    summary = ingest(folder, tmp_path / "p.zarr", size=10, **options)
    assert ingest(folder, tmp_path / "p.zarr", size="10x10", **options) == summary
    assert sorted(written) == list(range(6))
    assert chunks_of(tmp_path / "p.zarr") == chunks_of(tmp_path / "whole.zarr")


@pytest.mark.parametrize("chunk", ["patches/c.0.0.0", "left/c.5"])
def test_a_block_that_the_disk_refuses_stops_the_run(folder, tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 50)
    ingest(folder, tmp_path / "whole.zarr", size=10)
    write = Folder.write

    def refuse(place, name, content):
        if name == chunk:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(place, name, content)

    with monkeypatch.context() as patch, resources(threads=1):
        patch.setattr(Folder, "write", refuse)
        with pytest.raises(OSError, match="No space"):
            ingest(folder, tmp_path / "p.zarr", size=10)
    ingest(folder, tmp_path / "p.zarr", size=10)
    assert chunks_of(tmp_path / "p.zarr") == chunks_of(tmp_path / "whole.zarr")


def test_a_fault_of_the_disk_is_not_blamed_on_the_file(folder, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("distfrag._data.files.access._read_local", fail)
    with pytest.raises(OSError, match=r"Input/output error.*\.png"):
        ingest(folder, tmp_path / "p.zarr", on_error="skip")


def test_changes_are_refused_by_name(folder, tmp_path):
    output = tmp_path / "p.zarr"
    ingest(folder, output, size=10)
    with pytest.raises(StoreError, match="`size` was"):
        ingest(folder, output, size=20)
    for change, message in [
        (lambda: save(folder / "new.png", noise(10, 10)), r"new\.png is new"),
        ((folder / "1.png").unlink, r"1\.png is no longer"),
        (lambda: save(folder / "2.png", noise(10, 10)), r"2\.png has changed"),
    ]:
        change()
        with pytest.raises(StoreError, match=message):
            ingest(folder, output, size=10)
    assert ingest(folder, output, size=10, overwrite=True)["n_patches"] == 146


def test_overwrite_keeps_the_old_store_when_refused_and_never_takes_an_input(folder, tmp_path):
    output = tmp_path / "p.zarr"
    ingest(folder, output, size=10)
    with pytest.raises(InputError, match="larger than every image"):
        ingest(folder, output, size=500, overwrite=True)
    for target in (folder, tmp_path, folder / "0.png"):
        with pytest.raises(InputError, match="output"):
            ingest(folder, target, overwrite=True)
    assert open_store(output).summary["n_patches"] == 288
    assert len(list(folder.iterdir())) == 4


def test_output_at_a_url(folder, tmp_path):
    ingest(folder, f"memory://{tmp_path.name}/p.zarr")
    assert_same(arrays_of(f"memory://{tmp_path.name}/p.zarr")["patches"][3], noise(80, 90, seed=3))


def test_an_image_too_large_for_the_memory_is_refused_before_decoding(tmp_path):
    (tmp_path / "a.png").write_bytes(png_bytes(noise(2, 2), 8, 0, claimed_shape=(30_000, 30_000)))
    with (
        resources(memory="1GB"),
        pytest.raises(InputError, match=r"a\.png needs .* GB but `memory` allows 1 GB"),
    ):
        ingest(tmp_path, tmp_path / "p.zarr", size=32)
    assert not (tmp_path / "p.zarr").exists()


def test_stride_one_holds_a_few_blocks_and_decodes_once_a_task(tmp_path, monkeypatch):
    path, opened = save(tmp_path / "a.bmp", np.zeros((450, 450), np.uint8)), []
    open_reader = reading.open_reader
    monkeypatch.setattr(
        reading, "open_reader", lambda *arguments: opened.append(1) or open_reader(*arguments)
    )
    with resources(threads=1):
        ingest(path, tmp_path / "warm.zarr")
        tracemalloc.start()
        summary = ingest(path, tmp_path / "p.zarr", size=32, stride=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < summary["patch_bytes"] / 5
    assert len(opened) <= 5 < open_store(tmp_path / "p.zarr")["patches"].n_chunks / 5


def test_an_image_is_let_go_before_the_next_is_decoded(tmp_path, monkeypatch):
    for seed in range(3):
        save(tmp_path / f"in/{seed}.png", noise(600, 600, seed=seed))
    read, decoded = reading.Cells._read, []

    def watched(*arguments):
        assert not any(page() is not None for page in decoded)
        decoded.append(weakref.ref(pixels := read(*arguments).copy()))
        return pixels

    monkeypatch.setattr(reading.Cells, "_read", watched)
    ingest(tmp_path / "in", tmp_path / "p.zarr", size=8)
    assert len(decoded) == 3


def test_planning_billions_of_patches_holds_nothing_per_patch(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**9, 34, 34), chunks=(1000, 34, 34), dtype="u1")
    assert ingest(tmp_path / "a.zarr", size=32, stride=1, dry_run=True)["n_patches"] == 9 * 10**9
    summary = ingest(tmp_path / "a.zarr", tmp_path / "p.zarr", size=32, samples=5)
    assert (summary["n_patches"], summary["n_images"]) == (5, 10**9)


def test_the_command(folder, tmp_path):
    def command(*arguments):
        start = [sys.executable, "-c", "from distfrag._cli.app import main; main()", "ingest", folder]
        return subprocess.run([*start, "-o", tmp_path / "p.zarr", *arguments], capture_output=True, text=True)

    done = command(
        "--size", "20x30", "--frame", "0,0,40,60", "--channels", "rgb", "--log", "--no-exif", "--json"
    )
    summary = json.loads(done.stdout)
    assert (summary["n_patches"], summary["n_images"], summary["skipped"]) == (16, 4, [])
    assert (summary["patch_shape"], summary["dtype"]) == ([20, 30, 3], "float32")
    refused = command("--size", "100", "--overwrite")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)


def test_costly_blocks_are_cut_in_parts_that_outlive_an_interruption(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 20)
    ingest(folder, tmp_path / "whole.zarr", size=8, samples=30)
    monkeypatch.setattr("distfrag._data.ingest.patches._PIXELS_PER_PART", 1)
    with monkeypatch.context() as patch, resources(threads=1):
        patch.setattr("distfrag._data.ingest.patches._Writer.write_run", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ingest(folder, tmp_path / "p.zarr", size=8, samples=30)
    monkeypatch.setattr(reading.FileReader, "holding", None)
    with resources(threads=1):
        ingest(folder, tmp_path / "p.zarr", size=8, samples=30)
    assert chunks_of(tmp_path / "p.zarr") == chunks_of(tmp_path / "whole.zarr")
