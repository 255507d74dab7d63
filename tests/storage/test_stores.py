import contextlib
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray
import zarr

from distfrag import InputError, StoreError, open_patches
from distfrag._data.rows.arrays import as_rows
from distfrag._runtime.stores import claim
from distfrag._runtime.stores.arrays import RECORD
from distfrag._runtime.stores.store import FORMAT_VERSION, open_store
from distfrag._runtime.stores.store_destination import StoreDestination

PIXELS = np.random.default_rng(0).integers(0, 60000, (10, 3, 4), np.uint16)
PIXELS[4:8] = 0


@contextlib.contextmanager
def opened(path, size=3, **options):
    options = {"settings": {"size": size}, "inputs": {"files": "a"}, **options}
    destination = StoreDestination(path, "patches", **options)
    destination.check()
    with destination.claim() as output:
        yield output


def fill(output, pixels=PIXELS):
    patches = output.declare("patches", PIXELS.shape, PIXELS.dtype, ("patch", "y", "x"), 4)
    for index in range(3):
        patches.write_chunk(index, pixels[4 * index : 4 * index + 4])
    output.put("files", ["é.png", "b"], ("file",))
    output.put("nothing", np.empty((0, 2)), ("none", "pair"))
    output.declare("ragged", (1,), RECORD, ("block",)).write_record(0, {"a": np.arange(3)})
    return output.finish({"n_patches": 10})


@pytest.fixture
def path(tmp_path):
    with opened(tmp_path / "p.zarr") as output:
        fill(output)
    return tmp_path / "p.zarr"


def test_what_was_opened_before_an_overwrite_refuses_to_read_the_new_store(path):
    before = open_patches(path)
    with opened(path, size=4, overwrite=True) as output:
        assert np.array_equal(before, PIXELS)
        fill(output, PIXELS + 1)
    with pytest.raises(StoreError, match="overwritten or removed after it was opened"):
        before.compute()
    assert np.array_equal(open_patches(path), PIXELS + 1)


def files_of(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("consolidated", [None, False])
def test_xarray_reads_what_we_write(path, consolidated):
    dataset = xarray.open_zarr(path, consolidated=consolidated).load()
    assert np.array_equal(dataset.patches, PIXELS)
    assert dataset.files.values.tolist() == ["é.png", "b"]
    assert dataset.ragged.values[0].startswith(b"PK")
    assert np.array_equal(open_patches(path), PIXELS)
    assert open_store(path)["ragged"].read_record(0)["a"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "flipped", "foreign"])
def test_a_damaged_chunk_is_an_error_that_names_it(path, damage):
    chunk = path / "patches" / "c.1.0.0"
    content = chunk.read_bytes()
    chunk.write_bytes(
        {
            "truncated": content[:-3],
            "flipped": content[:20] + bytes([content[20] ^ 1]) + content[21:],
            "foreign": (path / "files" / "c.0").read_bytes(),
        }.get(damage, b"")
    )
    if damage == "missing":
        chunk.unlink()
    for read in (
        lambda: open_patches(path).values,
        lambda: as_rows(path).take([5]),
        lambda: as_rows(zarr.open_group(path)["patches"]).take([5]),
    ):
        with pytest.raises(StoreError, match=re.escape(str(chunk))):
            read()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "upgrade"),
        ({"complete": False}, "unfinished"),
        ({"summary": {}}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(path, change, message):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["distfrag"].update(change)
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(StoreError, match=message):
        open_store(path)


def test_other_work_is_refused_by_name_and_left_alone(path):
    before = files_of(path)
    for options, message in [
        ({"size": 4}, "`size` was 3 and is now 4"),
        ({"inputs": {"files": "b"}}, r"input \(files\) has changed"),
        ({"overwrite": True, "reads": [path / "patches"]}, "its own input"),
    ]:
        with pytest.raises(StoreError, match=message), opened(path, **options):
            pass
    with opened(path) as output:
        assert output.complete
    with pytest.raises(StoreError, match="not a kmeans store"):
        open_store(path, "kmeans")
    assert files_of(path) == before


def test_overwrite_removes_what_a_killed_one_left_half_written(path):
    (litter := path / f".{'a' * 32}.tmp").touch()
    with opened(path, size=4, overwrite=True) as output:
        fill(output)
    assert not litter.exists()


def test_overwrite_removes_only_what_a_store_owns(path):
    (path / "mine.txt").write_text("keep")
    with opened(path, size=4, overwrite=True) as output:
        output.finish({})
    assert sorted(file.name for file in path.iterdir()) == ["mine.txt", "zarr.json"]
    for other in (path.parent, path / "mine.txt"):
        with pytest.raises(StoreError, match="not a distfrag store"), opened(other, overwrite=True):
            pass
    assert (path / "mine.txt").read_text() == "keep"


def test_an_interrupted_job_keeps_its_notes_and_checkpoints(tmp_path):
    with opened(tmp_path) as output:
        output.note(sample=7)
        output.save_checkpoint("step", centers=np.eye(2))
    with pytest.raises(StoreError, match="unfinished"):
        open_store(tmp_path)
    with opened(tmp_path) as output:
        assert output.notes == {"sample": 7}
        assert np.array_equal(output.load_checkpoint("step")["centers"], np.eye(2))
        fill(output)
    assert not (tmp_path / "_work").exists()


def test_a_job_refused_before_it_saved_anything_leaves_nothing(tmp_path):
    with pytest.raises(InputError), opened(tmp_path / "p.zarr"):
        raise InputError("bad")
    assert not list(tmp_path.iterdir())


def test_a_live_claim_blocks_and_a_dead_one_does_not(tmp_path):
    script = (
        "import sys; from distfrag._runtime.stores.store_destination import StoreDestination as To\n"
        "with To(sys.argv[1], 'patches', settings={'size': 3}, inputs={'files': 'a'}).claim():\n"
        "    print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        with pytest.raises(StoreError, match=f"process {job.pid}"), opened(tmp_path, overwrite=True):
            pass
        job.kill()
    with opened(tmp_path) as output:
        assert output.resumed


def test_a_claim_from_another_host_lives_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.2)
    with opened(tmp_path) as first:
        monkeypatch.setattr(claim, "_host", lambda: "elsewhere")
        with pytest.raises(StoreError, match="another job"), opened(tmp_path):
            pass
        first._claim._released.set()
        with opened(tmp_path) as second:
            with pytest.raises(StoreError, match="another job"):
                first.note(late=True)
            fill(second)
    assert open_store(tmp_path).notes == {}
