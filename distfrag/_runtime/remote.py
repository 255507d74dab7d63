"""Listing and reading inputs at URLs. A request that fails is tried again, and then stops the job."""

import asyncio
import errno
import glob
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar
from urllib.parse import unquote

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import glob_translate
from zarr.abc.buffer import Buffer
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.storage import FsspecStore

from distfrag._runtime.errors import InputError

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_ZARR_METADATA = (*ZARR_MARKERS, ".zattrs", ".zmetadata", "METADATA.ome.xml")
RETRY_WAITS = (0.5, 2.0, 5.0)  # Seconds.
_Result = TypeVar("_Result")


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith("/")


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def _options_for(url: str) -> dict[str, Any]:
    # Otherwise s3fs asks for each chunk's size before it asks for the chunk.
    return {"max_concurrency": 1} if url.startswith(("s3://", "s3a://")) else {}


def system_of(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the path within it."""
    try:
        return fsspec.url_to_fs(url, **_options_for(url))
    except (ImportError, ValueError) as error:
        cure = "install 'distfrag[s3]'" if url.startswith("s3") else "check the URL"
        raise InputError(f"cannot open {url}: {error}; {cure}") from None


def _wait_after(error: Exception, attempt: int, url: str) -> float:
    """Return the seconds until the next attempt, or raise if there is to be none.

    Only "not found" is a verdict on the file. A refusal may come from a token that has expired.
    """
    if isinstance(error, FileNotFoundError) or getattr(error, "status", None) in (404, 410):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    if attempt < len(RETRY_WAITS):
        return RETRY_WAITS[attempt]
    cause = " ".join(str(error).split()) or type(error).__name__
    cure = "check the connection and the credentials, then run the same job again to resume"
    raise OSError(errno.EIO, f"{attempt + 1} requests failed ({cause}); {cure}", url) from None


def retrying(url: str, request: Callable[[], _Result]) -> _Result:
    attempt = 0
    while True:
        try:
            return request()
        except Exception as error:  # Each client library has errors of its own.
            time.sleep(_wait_after(error, attempt, url))
        attempt += 1


def read_url(url: str) -> bytes:
    system, path = system_of(url)
    return retrying(url, lambda: system.cat_file(path))


def open_url(url: str, size: int | None, block_size: int) -> IO[bytes]:
    system, path = system_of(url)
    size = retrying(url, lambda: _info(system, path))["size"] if size is None else size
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


class _RetryingStore(FsspecStore):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        attempt = 0
        while True:
            try:
                return _cut_to(byte_range, await self._get_once(key, prototype, byte_range))
            except Exception as error:
                await asyncio.sleep(_wait_after(error, attempt, key))
            attempt += 1

    async def _get_once(self, key: str, prototype: Any, byte_range: Any) -> Any:
        """A bucket that may not be listed says "forbidden" of the metadata that zarr looks for in vain.

        That is taken for "absent" only if it is said again after the store's own marker was served.
        Of a chunk it never is, since a wrong guess there would store the fill value as pixels.
        """
        is_served = False
        for _ in range(2):
            try:
                return await super().get(key, prototype, byte_range)
            except Exception as error:
                if not _is_forbidden(error) or os.path.basename(key) not in _ZARR_METADATA:
                    raise
                if not (is_served := is_served or await self._serves_marker(prototype)):
                    raise
        return None

    async def _serves_marker(self, prototype: Any) -> bool:
        requests = (FsspecStore.get(self, marker, prototype) for marker in ZARR_MARKERS)
        return any(
            isinstance(each, Buffer) for each in await asyncio.gather(*requests, return_exceptions=True)
        )


def _cut_to(byte_range: Any, data: Any) -> Any:
    """A web server that ignores ranges sends a whole shard."""
    if data is not None and isinstance(byte_range, SuffixByteRequest):
        return data[-byte_range.suffix :]
    if data is not None and isinstance(byte_range, RangeByteRequest):
        is_whole = len(data) > byte_range.end - byte_range.start
        return data[byte_range.start : byte_range.end] if is_whole else data
    return data


def zarr_store(url: str) -> FsspecStore:
    # The asynchronous file systems that zarr would make are never closed, and complain at exit.
    system, path = system_of(url)
    return _RetryingStore(AsyncFileSystemWrapper(system, asynchronous=True), read_only=True, path=path)


def child_names(url: str) -> list[str]:
    """List a folder. A web server that gives no listing gives no names."""
    system, path = system_of(url)
    try:
        names = _links(system, url) if is_web(url) else retrying(url, lambda: system.ls(path, detail=False))
    except FileNotFoundError:
        return []
    bases = (name.rstrip("/").rpartition("/")[2] for name in names)
    return sorted(map(unquote, bases) if is_web(url) else bases)


def list_url(url: str) -> dict[str, dict[str, Any]]:
    """Return fsspec's details of the files that a URL names, by their paths in its file system.

    Of a Zarr store on a web server, only the file that marks it as one is given.
    """
    system, path = system_of(url)
    try:
        if is_web(url):
            return {info["name"]: info for info in _web_files(system, url)}
        system.invalidate_cache()
        search = system.glob if glob.has_magic(path) else system.find
        return retrying(url, lambda: search(path, detail=True))
    except FileNotFoundError:
        return {}


def probe(url: str) -> dict[str, Any] | None:
    """Return the details of a file that may well not exist."""
    system, path = system_of(url)
    try:
        return retrying(url, lambda: _info(system, path, may_be_hidden=True))
    except FileNotFoundError:
        return None


def _info(system: Any, path: str, *, may_be_hidden: bool = False) -> dict[str, Any]:
    """A server that gives no listings may say "forbidden" of what it lacks: `may_be_hidden` allows that."""
    try:
        info = system.info(path)
    except (FileNotFoundError, PermissionError) as error:
        # fsspec calls every failure of a web server "not found", and gives the true one as its cause.
        cause = (error.__cause__ if is_web(path) else None) or error
        if may_be_hidden and _is_forbidden(cause):
            raise FileNotFoundError(path) from None
        raise cause from None
    if not is_web(path):
        return info
    size = len(system.cat_file(path)) if info["size"] is None else info["size"]
    return {**info, "size": size, "mtime": info.get("Last-Modified")}


def _links(system: Any, url: str) -> list[str]:
    folder = url.rstrip("/") + "/"

    def request() -> list[str]:
        try:
            return system.ls(folder, detail=False)
        except Exception as error:
            if _is_forbidden(error):  # The usual answer where listings are turned off.
                return []
            raise

    names = {link.removeprefix(folder).removeprefix("./") for link in retrying(url, request)}
    return [folder + name for name in sorted(names) if re.fullmatch(r"(?!\.\.?/?$)[^/?#:]+/?", name)]


def _web_files(system: Any, url: str) -> Iterator[dict[str, Any]]:
    """fsspec's own search cannot tell a file from a folder here, and leaves out folders that fail."""
    if "*" in url.partition("?")[0]:
        folder, pattern = url[: url.rindex("/", 0, url.index("*")) + 1], re.compile(glob_translate(url))
        for info in _web_folder(system, folder):
            folders = [info["name"][: slash.start()] for slash in re.finditer("/", info["name"])]
            if any(map(pattern.match, [info["name"], *folders])):
                yield info
        return
    file = None if url.endswith("/") else probe(url)
    if file and file.get("mimetype") != "text/html":
        yield file
    elif found := list(_web_folder(system, url) if "?" not in url else ()):
        yield from found
    elif not url.endswith("/"):
        yield retrying(url, lambda: _info(system, url))  # A page, or else the server's reason.


def _web_folder(system: Any, url: str) -> Iterator[dict[str, Any]]:
    for marker in ZARR_MARKERS:
        if (info := probe(f"{url.rstrip('/')}/{marker}")) and info.get("mimetype") != "text/html":
            yield info
            return
    for link in _links(system, url):
        if link.endswith("/"):
            yield from _web_folder(system, link)
        else:
            yield retrying(link, lambda link=link: _info(system, link))  # type: ignore[misc]
