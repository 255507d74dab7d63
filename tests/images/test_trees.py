"""The same tree gives the same files on a disk, in a bucket and on a web server."""

import functools
import http.server
import threading
from urllib.parse import unquote, urlsplit

import fsspec
import numpy as np
import pytest
import zarr

from distfrag import InputError, ingest, open_patches
from distfrag._data.files.names import natural_key
from distfrag._runtime.remote import web_listing
from tests.images.making import assert_same, noise, pages, run, save
from tests.images.test_remote import Handler, server  # noqa: F401
from tests.storage.test_s3 import bucket, endpoint, s3  # noqa: F401

NAMES = [  # In the order in which they are read.
    "100%25.png",
    "2024-01-01T12:00.png",
    "H&E.png",
    "O'Brien.png",
    "a #1?.png",
    "café.png",
    "http-log.png",
    "img1.png",
    "img2.png",
    "img10.png",
    "img[1].png",
    "v/plain/a.png",
    "v/run[1]/a.png",
]
HIDDEN = ["__MACOSX/a.png", ".ipynb_checkpoints/a-checkpoint.png", "v/.cache/a.png", "v/plain/._a.png"]
IMAGES = noise(len(NAMES), 4, 4)


@pytest.fixture(params=["disk", "memory", "s3", "web"])
def root(request, tmp_path):
    folder = request.getfixturevalue("server").root / "in" if request.param == "web" else tmp_path / "in"
    for name, image in zip(NAMES + HIDDEN, [*IMAGES, *IMAGES], strict=False):
        save(folder / name, image, format="PNG")
    (folder / "list.txt").write_text("\n".join(NAMES), "utf-8")
    zarr.create_array(folder / "z/a[0].zarr", data=IMAGES[0])
    if request.param == "disk":
        return str(folder)
    if request.param == "web":
        return f"{request.getfixturevalue('server').url}/in"
    url = request.getfixturevalue("bucket") if request.param == "s3" else f"memory://{tmp_path.name}"
    system, path = fsspec.url_to_fs(url)
    for file in filter(lambda each: each.is_file(), folder.rglob("*")):
        system.pipe_file(f"{path}/in/{file.relative_to(folder)}", file.read_bytes())
    return f"{url}/in"


def test_folders_patterns_and_lists(root):
    whole = run(root)
    assert_same(whole["patches"], IMAGES[[*range(len(NAMES)), 0]])
    assert whole["passed_over"] == {".txt": 1, "hidden file": 1, "hidden folder": 3}
    assert_same(pages(list(whole["files"])), whole["patches"])
    assert_same(pages(f"{root}/list.txt"), IMAGES)
    assert_same(pages(f"{root}/**/*.png"), IMAGES)
    for pattern, expected in {
        "img[1].png": [10],
        "img[12].png": [7, 8],
        "v/*": [11, 12],
        "*/run[1]/*.png": [12],
        "v/*/a.png": [11, 12],
        "z/*": [0],
    }.items():
        assert_same(pages(f"{root}/{pattern}"), IMAGES[expected])
    with pytest.raises(InputError, match="matches no file"):
        run(f"{root}/img[3].png")


def test_numbers_sort_by_value_and_all_else_as_text():
    names = ["a-1.png", "a.png", "a0.png", "a01.png", "a1.png", "a2/9", "a2/10", "a10/1", "a_1", "b"]
    assert sorted(set(names), key=natural_key) == names


def test_a_listing_is_read_as_html(server):  # noqa: F811
    (server.root / "in").mkdir()
    for url in (f"{server.url}/in", f"{server.url}/in/"):
        with pytest.raises(InputError, match="no images found"):
            run(url)
    (server.root / "in/index.html").write_text(
        f"""<a href="?C=N;O=D">Name</a> <a href="../">Up</a> <a href="/">Top</a> <a href="#end">End</a>
        <A class=file HREF='./12:00.png'> <a href=/in/b.png> <a href="{server.url}/in/sub/">
        <a href="H&amp;E's.png"> <a href="/other/c.png"> <!-- <a href="gone.png"> -->"""
    )
    assert web_listing(f"{server.url}/in") == {
        "12:00.png": False,
        "b.png": False,
        "sub": True,
        "H&E's.png": False,
    }


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_store_on_the_web_is_asked_again(server, tmp_path, fault):  # noqa: F811
    np.save(tmp_path / "a.npy", IMAGES)
    ingest(tmp_path / "a.npy", server.root / "p.zarr", axes="NYX")
    asked = set()
    server.fault = lambda path: path not in asked and not asked.add(path) and fault
    assert_same(open_patches(f"{server.url}/p.zarr").values, IMAGES)


def test_a_proxy_is_used(server, tmp_path, monkeypatch):  # noqa: F811
    class Proxy(Handler):
        def translate_path(self, path):
            return str(tmp_path) + unquote(urlsplit(path).path)

    save(tmp_path / "only-by-proxy.png", IMAGES[0])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Proxy)) as proxy:
        proxy.listing, proxy.absent, proxy.ranges, proxy.fault = 404, 404, True, lambda path: None
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
            monkeypatch.setenv("no_proxy", "")
            assert_same(pages(f"{server.url}/only-by-proxy.png"), IMAGES[:1])
        finally:
            proxy.shutdown()


def test_a_public_bucket_needs_no_keys(s3, bucket, tmp_path, monkeypatch):  # noqa: F811
    s3.pipe_file(f"{bucket}/in/a.png", save(tmp_path / "a.png", IMAGES[0]).read_bytes(), ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_same(pages(f"{bucket}/in"), IMAGES[:1])
