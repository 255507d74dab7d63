"""Listing and reading inputs at URLs. A request that fails is tried again, and then stops the job."""

import asyncio
import contextlib
import errno
import functools
import os
import time
from collections.abc import Callable
from html.parser import HTMLParser
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import unquote, urljoin, urlsplit

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.spec import AbstractBufferedFile
from zarr.storage import FsspecStore

from distfrag._runtime.errors import InputError

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_ZARR_METADATA = (*ZARR_MARKERS, ".zattrs", ".zmetadata", "METADATA.ome.xml")
RETRY_WAITS = (0.5, 2.0, 5.0)  # Seconds.
_NO_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
Details: TypeAlias = dict[str, Any]  # What fsspec says of a file.
_Result = TypeVar("_Result")


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith("/")


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


@functools.cache
def _has_aws_keys(*environment: tuple[str, str]) -> bool:
    """The search may take seconds, so it is made again only if the environment has changed."""
    import botocore.session

    return botocore.session.Session().get_credentials() is not None


def _options_for(url: str) -> dict[str, Any]:
    configured = fsspec.config.conf.get(url.partition(":")[0], {})
    if is_web(url):  # Otherwise aiohttp ignores `http_proxy`.
        return {"client_kwargs": {"trust_env": True, **configured.get("client_kwargs", {})}}
    if not url.startswith(("s3://", "s3a://")):
        return {}
    is_signed = configured.keys() & {"anon", "key", "profile"} or _has_aws_keys(
        *(item for item in os.environ.items() if item[0].startswith("AWS_"))
    )
    # With more concurrency, s3fs asks for each chunk's size before it asks for the chunk.
    return {"max_concurrency": 1} | ({} if is_signed else {"anon": True})


def system_of(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the fsspec file system of a URL, and the path within it."""
    try:
        return fsspec.url_to_fs(url, **_options_for(url))
    except (ImportError, ValueError) as error:
        cure = "install 'distfrag[s3]'" if url.startswith("s3") else "check the URL"
        raise InputError(f"cannot open {url}: {error}; {cure}") from None


def retrying(url: str, request: Callable[[], _Result]) -> _Result:
    """Only "not found" is a verdict on the file. A refusal may come from a token that has expired."""
    for wait in (*RETRY_WAITS, 0):
        try:
            return request()
        except InputError:
            raise
        except Exception as error:  # Each client library has errors of its own.
            if isinstance(error, _NO_FILE) or getattr(error, "status", None) in (404, 410):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
            cause = " ".join(str(error).split()) or type(error).__name__
        time.sleep(wait)
    cure = "check the connection and the credentials, then run the same job again to resume"
    raise OSError(errno.EIO, f"{len(RETRY_WAITS) + 1} requests failed ({cause}); {cure}", url)


def read_url(url: str) -> bytes:
    system, path = system_of(url)
    return retrying(url, lambda: system.cat_file(path))


def open_url(url: str, size: int | None, block_size: int) -> IO[bytes]:
    system, path = system_of(url)
    size = details_of(url)["size"] if size is None else size
    return _RemoteFile(system, path, size=size, block_size=block_size, cache_type="readahead")


class _RemoteFile(AbstractBufferedFile):
    _whole: bytes | None = None  # From a web server that ignores ranges.

    def _fetch_range(self, start: int, end: int) -> bytes:
        return retrying(self.fs.unstrip_protocol(self.path), lambda: self._request(start, end))

    def _request(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if self._whole is None and start < end:
            data = self.fs.cat_file(self.path, start=start, end=end)
            if len(data) == end - start:
                return data
            if len(data) != self.size:
                raise ConnectionError(f"{len(data):,} bytes came, not {end - start:,}")
            self._whole = data
        return (self._whole or b"")[start:end]


def _is_forbidden(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) == 403


class _ZarrFiles(AsyncFileSystem):
    """Serves one store's files to zarr, whose own file systems are never closed and complain at exit."""

    cachable = False

    def __init__(self, url: str) -> None:
        super().__init__(asynchronous=True)
        self._system, self.root = system_of(url)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        data = await asyncio.to_thread(retrying, path, lambda: self._request(path, start, end))
        # A web server that ignores ranges sends a whole shard.
        is_whole = start is not None and (start < 0 or (end is not None and len(data) > end - start))
        return data[start:end] if is_whole else data

    def _request(self, path: str, start: int | None, end: int | None) -> bytes:
        """A bucket that may not be listed says "forbidden" of the metadata that zarr looks for in vain.

        That is taken for "absent" only if it is said again after the store's own marker was served.
        Of a chunk it never is, since a wrong guess there would store the fill value as pixels.
        """
        try:
            return self._system.cat_file(path, start=start, end=end)
        except Exception as error:
            is_doubtful = _is_forbidden(error) and os.path.basename(path) in _ZARR_METADATA
            if not is_doubtful or not any(map(self._serves, ZARR_MARKERS)):
                raise
        return _unless_forbidden(self._system.cat_file, path)

    def _serves(self, name: str) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._system.cat_file(f"{self.root.rstrip('/')}/{name}"))
        return False


def zarr_store(url: str) -> FsspecStore:
    return FsspecStore(files := _ZarrFiles(url), read_only=True, path=files.root)


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def web_listing(url: str) -> dict[str, bool]:
    """Return the names that a folder's page links to, and which are folders. There may be no such page."""
    system, folder = system_of(url)[0], url.rstrip("/") + "/"
    try:
        page = retrying(url, lambda: _unless_forbidden(system.cat_file, folder))
    except FileNotFoundError:
        return {}
    decoded = functools.partial(unquote, errors="surrogateescape")
    here, names = urlsplit(folder), {}
    for target in _Links(page.decode(errors="surrogateescape")).targets:
        link = urlsplit(urljoin(folder, target))
        parent, _, name = decoded(link.path.removesuffix("/")).rpartition("/")
        if (link.netloc, f"{parent}/") == (here.netloc, decoded(here.path)) and name and not link.query:
            names[name] = link.path.endswith("/")
    return names


def child_names(url: str) -> list[str]:
    """List a folder. A web server that gives no listing gives no names."""
    if is_web(url):
        return sorted(web_listing(url))
    system, path = system_of(url)
    with contextlib.suppress(FileNotFoundError):
        names = retrying(url, lambda: system.ls(path, detail=False))
        return sorted(name.rstrip("/").rpartition("/")[2] for name in names)
    return []


def details_of(url: str) -> Details:
    return retrying(url, functools.partial(_details, url))


def probe(url: str) -> Details | None:
    """Return the details of a file that may well not exist."""
    try:
        return retrying(url, functools.partial(_unless_forbidden, _details, url))
    except FileNotFoundError:
        return None


def _unless_forbidden(request: Callable[[str], _Result], url: str) -> _Result:
    """A server that gives no listings may say "forbidden" of what it lacks."""
    try:
        return request(url)
    except Exception as error:
        raise FileNotFoundError(url) if _is_forbidden(error) else error from None


def _details(url: str) -> Details:
    system, path = system_of(url)
    try:
        details: Details = system.info(path)
    except FileNotFoundError as error:
        # fsspec calls every failure of a web server "not found", and gives the true one as its cause.
        raise (error.__cause__ if is_web(url) else None) or error from None
    if not is_web(url):
        return details
    size = len(system.cat_file(path)) if details["size"] is None else details["size"]
    return {**details, "size": size, "mtime": details.get("Last-Modified")}
