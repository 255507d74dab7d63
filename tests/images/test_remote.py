"""Inputs on a web server of the test's own, which can be made to fail."""

import functools
import http.server
import itertools
import re
import shutil
import threading
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tifffile
import xarray
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from distfrag import InputError, ingest, jobs, open_patches
from distfrag._data.files.access import Opener
from distfrag._data.files.failures import reason_for
from distfrag._data.files.find import find_inputs
from distfrag._data.files.formats import open_reader
from distfrag._runtime import remote
from tests.images.making import arrays_of, assert_same, noise, pages, save

pytest.importorskip("aiohttp")

IMAGES = noise(3, 16, 16)


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def list_directory(self, path):
        return (
            super().list_directory(path)
            if self.server.listing == 200
            else self.send_error(self.server.listing)
        )

    def send_error(self, code, *_):
        super().send_error(self.server.absent if code == 404 else code)

    def do_GET(self):
        fault, path = self.server.fault(self.path), Path(self.translate_path(self.path))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if fault and fault != "cut":
            self.send_error(fault)
        elif fault or (wanted and self.server.ranges and path.is_file()):
            data = path.read_bytes()[slice(int(wanted[1]), int(wanted[2]) + 1) if wanted else slice(None)]
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault else data)
        else:
            super().do_GET()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_WAITS", (0, 0))
    (tmp_path / "www").mkdir()
    handler = functools.partial(Handler, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.listing, server.ranges, server.fault = 200, True, lambda path: None
        server.absent = 404
        server.root, server.url = tmp_path / "www", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_files_folders_patterns_and_lists_on_the_web(server, ranges):
    server.ranges, large = ranges, noise(1100, 1100)
    for name, image in zip(["in/a b.png", "in/b.tif", "in/sub/c.png"], IMAGES, strict=True):
        save(server.root / name, image)
    tifffile.imwrite(server.root / "large.tif", large, tile=(256, 256))
    (server.root / "list.txt").write_text("# two\nin/b.tif\nin/sub/c.png\n")
    assert_same(pages(f"{server.url}/in/sub/c.png?token=a*b"), IMAGES[2:])
    assert_same(pages(f"{server.url}/in"), IMAGES)
    assert_same(pages(f"{server.url}/in/*.png"), IMAGES[:1])
    assert_same(pages(f"{server.url}/list.txt"), IMAGES[1:])
    assert_same(pages(f"{server.url}/large.tif"), [large])
    with pytest.raises(InputError, match="does not exist"):
        pages(f"{server.url}/gone.png")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("listing", [200, 403, 404])
@pytest.mark.filterwarnings("ignore:Consolidated")
def test_zarr_on_a_server_with_or_without_listings(server, listing, zarr_format):
    server.listing, data = listing, xarray.Dataset({"t": (("n", "y", "x"), IMAGES)})
    data.to_zarr(server.root / "plain.zarr", zarr_format=zarr_format, consolidated=False)
    data.to_zarr(server.root / "summed.zarr", zarr_format=zarr_format, consolidated=True)
    plate = zarr.create_group(server.root / "plate", zarr_format=zarr_format)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}]}
    well = plate.create_group("A/1", attributes={"well": {"images": [{"path": "0"}]}})
    scales = [{"axes": list("zyx"), "datasets": [{"path": "0"}]}]
    well.create_group("0", attributes={"multiscales": scales}).create_array("0", data=IMAGES)
    for name in ("plain.zarr/t", "summed.zarr/", "plate"):
        assert_same(pages(f"{server.url}/{name}"), IMAGES)
    if listing == 200:
        assert_same(pages(f"{server.url}/plain.zarr"), IMAGES)
    else:
        with pytest.raises(InputError, match="does not list what it holds; add the name of an array"):
            pages(f"{server.url}/plain.zarr")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_in_a_bucket_that_calls_absent_files_forbidden(server, zarr_format):
    server.listing = server.absent = 403
    options = {"chunks": (1, 16, 16), "zarr_format": zarr_format}
    array = zarr.create_array(server.root / "a.zarr", data=IMAGES, **options)
    assert_same(pages(f"{server.url}/a.zarr"), IMAGES)
    array[1] = 0  # Its chunk goes, and the server's answer could as well be that of an expired token.
    with pytest.raises(OSError, match="403"):
        pages(f"{server.url}/a.zarr", on_error="skip")


def test_shards_on_a_server_that_ignores_ranges(server):
    server.ranges, image = False, noise(1100, 1100)
    zarr.create_array(server.root / "a.zarr", data=image, chunks=(275, 550), shards=(1100, 1100))
    assert_same(pages(f"{server.url}/a.zarr", frame=(300, 600, 400, 700)), [image[300:400, 600:700]])


@pytest.mark.parametrize(("listing", "absent"), [(404, 404), (403, 404), (403, 403)])
def test_our_own_stores_are_read_from_a_server_without_listings(server, tmp_path, listing, absent):
    server.listing, server.absent = listing, absent
    np.save(tmp_path / "a.npy", IMAGES)
    ingest(tmp_path / "a.npy", server.root / "run/patches.zarr")
    url = f"{server.url}/run/patches.zarr"
    assert_same(open_patches(url).values, IMAGES)
    assert jobs.info(url, verify=True)["kind"] == "patches"
    jobs.mean(url, tmp_path / "mean.npy")
    jobs.report(f"{server.url}/run", tmp_path / "report.html")
    assert "a.npy" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="it is a distfrag store"):
        pages(url)


@pytest.mark.parametrize("fault", ["cut", 403, 503])
@pytest.mark.parametrize("victim", ["1.png", "c/0/0"])
def test_a_transport_fault_is_retried_and_then_stops_a_job_that_can_resume(server, tmp_path, fault, victim):
    save(server.root / "0.png", IMAGES[0])
    save(server.root / "1.png", IMAGES[1])
    zarr.create_array(server.root / "2.zarr", data=IMAGES[2])
    server.fault = lambda path: path.endswith(victim) and fault
    with pytest.raises(OSError, match=r"3 requests failed.*resume.*(1\.png|2\.zarr)"):
        ingest(server.url, tmp_path / "p.zarr", on_error="skip")
    requests = itertools.count()
    server.fault = lambda path: path.endswith(victim) and next(requests) % 2 == 0 and fault
    assert ingest(server.url, tmp_path / "p.zarr", on_error="skip")["skipped"] == []
    assert_same(arrays_of(tmp_path / "p.zarr")["patches"], IMAGES)


def write_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("data", data=IMAGES, chunks=(1, 16, 16))


def write_archive(path, format):
    save(path.parent / "packed/a.png", IMAGES[0])
    shutil.make_archive(path.with_suffix(""), format, path.parent / "packed")


def write_masked(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(IMAGES[0], metadata=None)
        tiff.write(np.ones(IMAGES[0].shape, bool), subfiletype=4, photometric="mask", metadata=None)


WRITERS = {
    "masked.tif": write_masked,
    "a.tif": lambda path: tifffile.imwrite(path, IMAGES, imagej=True, compression="zlib"),
    "a.gif": lambda path: save(path, IMAGES[0]),
    "a.npz": lambda path: np.savez(path, IMAGES),
    "a.h5": write_hdf5,
    "a.zip": lambda path: write_archive(path, "zip"),
    "a.tgz": lambda path: (write_archive(path, "gztar"), path.with_suffix(".tar.gz").rename(path)),
    "a.parquet": lambda path: pyarrow.parquet.write_table(
        pyarrow.table({"image": [imagecodecs.png_encode(IMAGES[0])]}), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_no_library_turns_a_failed_request_into_a_bad_file(tmp_path, monkeypatch, name):
    """Fail each request in turn, as an expired token does."""
    WRITERS[name](tmp_path / name)
    url = f"memory://{tmp_path.name}/{name}"
    MemoryFileSystem().pipe_file(url, (tmp_path / name).read_bytes())
    monkeypatch.setattr(remote, "RETRY_WAITS", ())
    monkeypatch.setattr(
        "distfrag._data.files.access.open_url", lambda url, size, _: remote.open_url(url, size, 64)
    )
    fetch = MemoryFileSystem.cat_file

    def fetch_or_fail(*arguments, **options):
        if next(countdown) == 0:
            raise PermissionError("The provided token has expired")
        return fetch(*arguments, **options)

    def read_all():
        listing = find_inputs([url])
        assert not listing.bad
        try:
            with Opener(listing.entries) as opener, open_reader(opener, 0, None) as reader:
                return reader.read(reader.inspect().headers[0], slice(0, 1), slice(0, 16), slice(0, 16))
        except Exception as error:
            pytest.fail(f"blamed on the file: {reason_for(error, url)}")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", fetch_or_fail)
    countdown = itertools.count(-1, -1)
    assert_same(read_all()[0, ..., 0], IMAGES[0])
    n_requests = -next(countdown) - 1
    assert n_requests
    for good in range(n_requests):
        countdown = itertools.count(good, -1)
        with pytest.raises(OSError, match="token has expired"):
            read_all()
