"""A folder on disk or at an fsspec URL, whose files are written whole or not at all."""

import contextlib
import errno
import glob
import math
import os
import re
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from distfrag._kinds import KINDS
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Location as Location

WORK = "_work"  # What only an unfinished store holds: its claim, checkpoints and replacement.
_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.tmp")  # The name of a file while it is written.
_CONFLICT_SECONDS = (0.1, 0.5, 2.0, 5.0)  # Pauses while another client writes the same object.


class Room(NamedTuple):
    """Space on a file system, free or needed."""

    bytes: float = 0
    files: float = 0


def _unfinished_stem(file: Path) -> str:
    return f".{zlib.crc32(os.fsencode(file.name)):08x}"


def folder_at(location: Location) -> "Folder":
    """Return the folder at a path or URL. Paths are made absolute, as workers start elsewhere."""
    text = os.fspath(location).removeprefix("file://")
    if text.startswith(("http://", "https://")):
        return WebFolder(text.rstrip("/"))
    if "://" in text:
        return RemoteFolder(text.rstrip("/"))
    return Folder(os.path.abspath(os.path.expanduser(text)))


@dataclass(frozen=True)
class Folder:
    """A folder of the local or shared file system. Names are relative to it, with forward slashes."""

    location: str

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(self.path(name))

    def holds(self, other: "Folder") -> bool:
        """Say whether `other` is this folder or lies inside it."""
        return f"{other._canonical()}/".startswith(f"{self._canonical()}/")

    def _canonical(self) -> str:
        return os.path.realpath(self.location)

    def is_file(self) -> bool:
        return os.path.isfile(self.location)

    def names(self) -> list[str]:
        """List the top-level entries, but for half-written files. A folder that does not exist has none."""
        names = os.listdir(self.location) if os.path.isdir(self.location) else []
        return sorted(name for name in names if not _UNFINISHED.fullmatch(name))

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path(name))

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.path(name)).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_part(self, name: str, start: int, stop: int | None = None) -> bytes | None:
        """Return a slice of a file. A negative `start` counts from its end."""
        try:
            with open(self.path(name), "rb") as file:
                file.seek(start if start >= 0 else max(0, os.fstat(file.fileno()).st_size + start))
                return file.read(-1 if stop is None else stop - start)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self) -> int:
        """Return the bytes of the chunks in an array's folder."""
        return sum(os.path.getsize(self.path(name)) for name in self.names() if name.startswith("c."))

    def room(self) -> Room | None:
        """Return what is free on the folder's file system, if that has a limit."""
        existing = next(path for path in Path(self.location, "_").parents if path.exists())
        free = os.statvfs(existing)
        return Room(free.f_bavail * free.f_frsize, free.f_favail if free.f_files else math.inf)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[str]:
        """Give a local path to write, and then put that file in its place whole.

        The path is beside its place, since Lustre renames far more cheaply within a folder.
        """
        target = Path(self.path(name))
        unfinished = target.with_name(f"{_unfinished_stem(target)}{uuid.uuid4().hex[:24]}.tmp")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield str(unfinished)
            descriptor = os.open(unfinished, os.O_WRONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            os.replace(unfinished, target)
        except BaseException as error:
            with contextlib.suppress(OSError):
                unfinished.unlink()
            if isinstance(error, OSError) and error.errno and error.filename in (None, str(unfinished)):
                raise OSError(error.errno, error.strerror, str(target)) from None
            raise

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as path:
            Path(path).write_bytes(content)

    def sweep(self) -> None:
        """Remove what killed processes have left half written: of this file, or in this folder."""
        if self.is_file():
            file = Path(self.location)
            for unfinished in file.parent.glob(f"{_unfinished_stem(file)}{'?' * 24}.tmp"):
                unfinished.unlink(missing_ok=True)
        for parent, _, names in os.walk(self.location):
            for name in filter(_UNFINISHED.fullmatch, names):
                Path(parent, name).unlink(missing_ok=True)

    def take_from(self, other: "Folder", name: str) -> None:
        """Move a file or a tree here from another folder of this kind. A file of that name is replaced."""
        Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(other.path(name), self.path(name))

    def create(self, name: str, content: bytes) -> None:
        """Write a small file, or raise FileExistsError if there is one."""
        target = Path(self.path(name))
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:  # A broken link, say. It must not pass for the file itself.
            raise NotADirectoryError(errno.ENOTDIR, f"{error.filename} is not a folder") from None
        file = open(target, "xb")  # noqa: SIM115
        try:
            with file:
                file.write(content)
        except OSError as error:
            target.unlink()
            raise OSError(error.errno, error.strerror, str(target)) from None

    def require_exclusive_creation(self) -> None:
        """Refuse a place where `create` would replace a file. A file system never does."""

    def remove(self, name: str) -> None:
        """Remove a file or a tree, if it is there."""
        path = self.path(name)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=name.startswith(WORK))
        else:
            Path(path).unlink(missing_ok=True)

    def absent_folders(self) -> list["Folder"]:
        """List the folders that writing here would create, innermost first."""
        return [
            Folder(str(parent)) for parent in Path(self.location, "_").parents if not os.path.lexists(parent)
        ]

    def remove_if_empty(self, name: str = "") -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path(name))


def _make_parent(system: Any, path: str) -> None:
    if not system.async_impl:  # Object stores need no folders, and would make a bucket.
        system.makedirs(path.rpartition("/")[0], exist_ok=True)


class RemoteFolder(Folder):
    """A prefix in an object store. It holds no credentials: each process finds its own."""

    @contextlib.contextmanager
    def _at(self, name: str = "") -> Iterator[tuple[Any, str]]:
        """Give the file system and a path in it. Whatever goes wrong there names the URL."""
        from distfrag._runtime.remote import system_of

        system, path = system_of(self.path(name))
        system.invalidate_cache()
        try:
            yield system, path
        except NotImplementedError:
            raise PermissionError(errno.EROFS, "its file system is read-only", self.path(name)) from None
        except OSError as error:
            if isinstance(error, PermissionError) and getattr(system, "anon", False):
                cause = "no credentials were found, and it is not public"
                raise InputError(f"cannot open {self}: {cause}; set them for every process") from None
            raise type(error)(
                error.errno or errno.EIO, error.strerror or str(error), self.path(name)
            ) from None
        except Exception as error:  # Each client library has errors of its own.
            if "Credential" in type(error).__name__:
                raise InputError(f"cannot open {self}: {error}; set them for every process") from None
            raise OSError(errno.EIO, str(error), self.path(name)) from error

    def _canonical(self) -> str:
        with self._at() as (system, path):
            return str(system.unstrip_protocol(path))

    def is_file(self) -> bool:
        with self._at() as (system, path):
            return bool(system.isfile(path))

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at() as (system, path):
            # A folder made in a web console is an empty object, which lists itself.
            entries = {entry.strip("/") for entry in system.ls(path, detail=False)} - {path.strip("/")}
            return sorted(entry.rpartition("/")[2] for entry in entries)
        return []

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as (system, path):
            return bytes(system.cat_file(path))
        return None

    def has(self, name: str) -> bool:
        with self._at(name) as (system, path):
            return bool(system.exists(path))

    def read_part(self, name: str, start: int, stop: int | None = None) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as (system, path):
            size = system.size(path)
            return bytes(system.cat_file(path, start=start % size, end=stop)) if size else b""
        return None

    def size(self) -> int:
        with self._at() as (system, path):
            files = system.find(path, detail=True)
        return sum(file["size"] for name, file in files.items() if name.startswith(f"{path}/c."))

    def room(self) -> None:
        return None

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="distfrag-") as spool:
            yield f"{spool}/file"
            with self._at(name) as (system, path):
                _make_parent(system, path)
                system.put_file(f"{spool}/file", path)

    def sweep(self) -> None:
        """Do nothing: an object appears whole."""

    def take_from(self, other: Folder, name: str) -> None:
        """Copy, since objects cannot be renamed. The caller removes `other` at the end."""
        assert isinstance(other, RemoteFolder)
        with other._at(name) as (_, source), self._at(name) as (system, target):
            files = system.find(source)
            copies = [target + file.removeprefix(source) for file in files]
            for copy in {copy.rpartition("/")[0]: copy for copy in copies}.values():
                _make_parent(system, copy)
            system.copy(files, copies)

    def write(self, name: str, content: bytes) -> None:
        with self._at(name) as (system, path):
            _make_parent(system, path)
            system.pipe_file(path, content)

    def create(self, name: str, content: bytes) -> None:
        """Go by the HTTP status, since servers word their refusals differently."""
        with self._at(name) as (system, path):
            _make_parent(system, path)
            for pause in (*_CONFLICT_SECONDS, None):
                try:
                    system.pipe_file(path, content, mode="create")
                    return
                except FileNotFoundError:
                    raise NotADirectoryError(errno.ENOTDIR, "its bucket does not exist") from None
                except OSError as error:
                    reply = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                    if reply.get("HTTPStatusCode") == HTTPStatus.PRECONDITION_FAILED:
                        raise FileExistsError(errno.EEXIST, "it exists") from None
                    if reply.get("HTTPStatusCode") != HTTPStatus.CONFLICT or pause is None:
                        raise
                    time.sleep(pause)

    def require_exclusive_creation(self) -> None:
        trial = f"{WORK}/trial-{uuid.uuid4().hex}"
        self.create(trial, b"1")
        try:
            self.create(trial, b"2")
        except FileExistsError:
            return
        finally:
            self.remove(trial)
        raise InputError(
            f"the server of {self} ignores conditional writes (If-None-Match), so nothing would keep two "
            "jobs from sharing this output; upgrade the server, or write to a folder and copy that"
        )

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as (system, path):
            if glob.has_magic(path):  # `rm` would take it for a pattern, and remove other stores.
                for file in system.find(path):
                    system.rm_file(file)
            else:
                system.rm(path, recursive=True)

    def absent_folders(self) -> list[Folder]:
        return []

    def remove_if_empty(self, name: str = "") -> None:
        """Do nothing: an empty prefix does not exist."""


class WebFolder(RemoteFolder):
    """A folder on a web server, which may give no listings and call absent files forbidden."""

    def names(self) -> list[str]:
        """Without a listing, only the stores that are named after their kinds are found."""
        from distfrag._runtime.remote import child_names, probe

        usual = sorted(f"{kind}.zarr" for kind in KINDS)
        return child_names(self.location) or [name for name in usual if probe(self.path(f"{name}/zarr.json"))]

    def read(self, name: str) -> bytes | None:
        from distfrag._runtime.remote import probe, read_url

        if name == "zarr.json" and not probe(self.path(name)) and self.names():
            return None  # It is a folder of stores.
        with contextlib.suppress(FileNotFoundError):
            return read_url(self.path(name))
        return None

    def has(self, name: str) -> bool:
        from distfrag._runtime.remote import probe

        return probe(self.path(name)) is not None

    def size(self) -> int:
        """Without a listing, it is 0."""
        from distfrag._runtime.remote import child_names, probe

        chunks = (probe(self.path(name)) for name in child_names(self.location) if name.startswith("c."))
        return sum(chunk["size"] for chunk in chunks if chunk)

    def create(self, name: str, content: bytes) -> None:
        raise PermissionError(errno.EROFS, "a web server is read-only", self.location)
