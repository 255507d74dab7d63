"""Stores in S3, against a mock on loopback. No test here can reach a real account."""

import json
import os
import uuid

import numpy as np
import pytest
import xarray

import distfrag
from distfrag import InputError, StoreError
from distfrag._runtime.stores import claim
from distfrag._runtime.stores.claim import CLAIM, Claim
from distfrag._runtime.stores.folder import RemoteFolder, folder_at
from tests.jobs.harness import assert_same_store, distfrag_here, save_scene

s3fs = pytest.importorskip("s3fs", reason="install the extra 's3'")

SMALL = "--size 16 --stride 8 -k 4 --max-iter 3 --fragment-sample 100 --syntax-sample 100 --max-levels 2"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        nothing = str(tmp_path_factory.mktemp("aws") / "absent")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, nothing)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("fsspec.config.conf", {})
        moto = pytest.importorskip("moto.server", reason="install the extra 'dev'")
        server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", url)
        s3fs.S3FileSystem.clear_instance_cache()
        yield url
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()


@pytest.fixture
def s3(endpoint):
    return s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture
def scene(tmp_path):
    return save_scene(tmp_path / "scene.png", 120, 120)


def test_every_kind_of_store_is_the_same_as_on_disk(s3, bucket, scene, tmp_path):
    for output in (f"{bucket}/out", tmp_path / "disk"):
        distfrag_here("run", scene, "-o", output, *SMALL.split())
        distfrag_here("decode", f"{output}/fragments.zarr", "-o", f"{output}/decoded.zarr")
    s3.get(f"{bucket}/out", str(tmp_path / "copy"), recursive=True)
    for name in ("patches", "kmeans", "fragments", "syntax", "decoded"):
        assert_same_store(tmp_path / f"copy/{name}.zarr", tmp_path / f"disk/{name}.zarr")
        there, here = (
            distfrag_here("info", f"{at}/{name}.zarr", "--verify") for at in (f"{bucket}/out", output)
        )
        assert (there["verified_chunks"], there.get("bytes")) == (here["verified_chunks"], here.get("bytes"))
    assert (tmp_path / "copy/report.html").stat().st_size > 10_000
    labels = distfrag.load(f"{bucket}/out/kmeans.zarr").predict(
        distfrag.open_patches(f"{bucket}/out/patches.zarr")
    )
    np.testing.assert_array_equal(labels, xarray.open_zarr(f"{bucket}/out/kmeans.zarr")["labels"])
    assert not any(b"dummy" in file.read_bytes() for file in (tmp_path / "copy").rglob("*") if file.is_file())


def test_a_broken_connection_is_resumed_by_a_worker_with_its_own_credentials(
    s3, bucket, tmp_path, monkeypatch
):
    scene, url = save_scene(tmp_path / "scene.png", 160, 160), f"{bucket}/p.zarr"
    write = RemoteFolder.write

    def write_two_chunks(folder, name, content):
        if name.startswith("patches/c.2"):
            raise ConnectionResetError
        write(folder, name, content)

    with monkeypatch.context() as patch, distfrag.resources(threads=1):
        patch.setattr(RemoteFolder, "write", write_two_chunks)
        with pytest.raises(ConnectionResetError):
            distfrag.ingest(scene, url, size=32, stride=1)
    with pytest.raises(StoreError, match="is unfinished"):
        distfrag.open_patches(url)
    saved = s3.find(f"{url}/patches")
    assert 0 < len(saved) < 5
    for file in saved:
        s3.put_tags(file, {"saved": "before"})  # Writing an object again drops its tags.
    with distfrag.resources(workers=1):
        distfrag.ingest(scene, url, size=32, stride=1)
    assert all(map(s3.get_tags, saved))
    s3.get(url, str(tmp_path / "copy.zarr"), recursive=True)
    distfrag.ingest(scene, tmp_path / "disk.zarr", size=32, stride=1)
    assert_same_store(tmp_path / "copy.zarr", tmp_path / "disk.zarr")


@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_a_damaged_object_is_named(s3, bucket, scene, damage):
    url, chunk = f"{bucket}/p.zarr", f"{bucket}/p.zarr/patches/c.0.0.0"
    distfrag.ingest(scene, url, size=16)
    content = s3.cat_file(chunk)
    if damage == "missing":
        s3.rm_file(chunk)
    else:
        s3.pipe_file(chunk, content[:-9] if damage == "truncated" else bytes([content[0] ^ 1]) + content[1:])
    with pytest.raises(StoreError, match=chunk):
        distfrag.open_patches(url).compute()
    with pytest.raises(StoreError, match=chunk):
        distfrag_here("info", url, "--verify")


def test_a_live_claim_blocks_and_a_dead_one_does_not(s3, bucket, scene, monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.05)
    first = Claim(folder_at(url := f"{bucket}/p.zarr"))
    first.acquire()
    with pytest.raises(StoreError, match="another job"):
        distfrag.ingest(scene, url, size=16)
    first.release()
    s3.pipe_file(
        f"{url}/{CLAIM}", json.dumps({"token": "t", "host": "gone", "pid": 1, "started": 0}).encode()
    )
    assert distfrag.ingest(scene, url, size=16)["n_patches"] == 49
    assert not s3.find(f"{url}/_work")


def answering(monkeypatch, change):
    """Let `change` stand between the mock and its conditional writes, as another server would."""
    from moto.s3.responses import S3Response

    put = S3Response.put_object
    monkeypatch.setattr(
        S3Response, "put_object", lambda own: change(own, put) if "If-None-Match" in own.headers else put(own)
    )


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>"


def test_a_killed_job_resumes_where_a_refusal_names_no_condition(s3, bucket, scene, monkeypatch):
    from moto.s3.exceptions import PreconditionFailed

    conflicts = [refusal(409, "ConditionalRequestConflict")] * 2

    def tersely(request, put):
        try:
            return conflicts.pop() if conflicts else put(request)
        except PreconditionFailed:
            return refusal(412, "PreconditionFailed")

    answering(monkeypatch, tersely)
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.05)
    s3.pipe_file(f"{bucket}/p.zarr/{CLAIM}", b'{"token": "t", "host": "gone", "pid": 1, "started": 0}')
    assert distfrag.ingest(scene, f"{bucket}/p.zarr", size=16)["n_patches"] == 49
    assert not conflicts


def test_a_server_that_ignores_conditional_writes_is_refused_untouched(s3, bucket, scene, monkeypatch):
    def regardless(request, put):
        request.headers = {name: value for name, value in request.headers.items() if name != "If-None-Match"}
        return put(request)

    answering(monkeypatch, regardless)
    s3.pipe_file(f"{bucket}/p.zarr/{CLAIM}", b"of a live job")
    with pytest.raises(InputError, match="ignores conditional writes"):
        distfrag.ingest(scene, f"{bucket}/p.zarr", size=16)
    assert list(s3.cat(s3.find(bucket)).values()) == [b"of a live job"]


def test_overwriting_removes_only_its_own_store(s3, bucket, scene):
    for name in ("p1.zarr", "p[1].zarr", "p[1].zarr.old"):
        distfrag.ingest(scene, f"{bucket}/{name}", size=16)
    with pytest.raises(StoreError, match="`size` was"):
        distfrag.ingest(scene, f"{bucket}/p[1].zarr", size=8)
    distfrag.ingest(scene, f"{bucket}/p[1].zarr", size=8, overwrite=True)
    for name, count in (("p1.zarr", 49), ("p[1].zarr", 225), ("p[1].zarr.old", 49)):
        assert distfrag_here("info", f"{bucket}/{name}", "--verify")["n_patches"] == count
    s3.pipe_file(f"{bucket}/thesis/draft.tex", b"precious")
    for output in ("thesis", "thesis/draft.tex"):
        with pytest.raises(StoreError, match="not a distfrag store"):
            distfrag.ingest(scene, f"{bucket}/{output}", size=16, overwrite=True)
    with pytest.raises(StoreError, match="its own input"):
        distfrag_here(
            "kmeans", f"{bucket}/p1.zarr", "-k", 2, "-o", f"s3a{bucket[2:]}/p1.zarr/", "--overwrite"
        )


def test_reading_a_chunk_takes_one_request(s3, bucket, scene, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 4)
    n_chunks = distfrag.ingest(scene, f"s3://{bucket}/p.zarr", size=12)["n_patches"] / 4
    patches, requests, call = distfrag.open_patches(f"s3://{bucket}/p.zarr"), [], type(s3)._call_s3
    monkeypatch.setattr(
        type(s3),
        "_call_s3",
        lambda self, *given, **more: requests.append(given) or call(self, *given, **more),
    )
    patches.data.compute()
    assert 20 < n_chunks <= len(requests) < 1.2 * n_chunks


def test_a_folder_made_in_a_web_console_counts_as_empty(s3, bucket, scene):
    s3.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="p.zarr/", Body=b"")
    assert distfrag.ingest(scene, f"{bucket}/p.zarr", size=16)["n_patches"] == 49


def test_a_missing_bucket_or_key_gets_one_line(s3, bucket, scene, monkeypatch):
    with pytest.raises(InputError, match=r"s3://absent/p\.zarr: its bucket does not exist"):
        distfrag.ingest(scene, "s3://absent/p.zarr", size=16)
    assert not s3.exists("absent")
    with pytest.raises(InputError, match="there is no store at"):
        distfrag.open_patches(f"{bucket}/p.zarr")
    s3.pipe_file(f"{bucket}/p.zarr/zarr.json", b"{}", ACL="private")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(InputError, match="no credentials were found, and it is not public"):
        distfrag.open_patches(f"{bucket}/p.zarr")
    s3fs.S3FileSystem.clear_instance_cache()


def test_other_file_systems_work_too(scene, tmp_path):
    for url in (f"memory://{uuid.uuid4().hex}/p.zarr", f"local://{tmp_path}/a/p.zarr"):
        distfrag.ingest(scene, url, size=16)
        assert distfrag_here("info", url, "--verify")["n_patches"] == 49
