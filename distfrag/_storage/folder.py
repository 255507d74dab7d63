"""A folder on disk or at an fsspec URL, whose files are written whole or not at all."""

import contextlib
import errno
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from distfrag._errors import InputError

Location: TypeAlias = str | os.PathLike[str]

WORK = "_work"  # What only an unfinished store holds: its claim, checkpoints and half-written files.


def folder_at(location: Location) -> "Folder":
    """Return the folder at a path or URL. Paths are made absolute, as workers start elsewhere."""
    text = os.fspath(location).removeprefix("file://")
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

    def holds(self, other: "Folder") -> bool:
        """Say whether `other` is this folder or lies inside it."""
        return f"{other._canonical()}/".startswith(f"{self._canonical()}/")

    def _canonical(self) -> str:
        return os.path.realpath(self.location)

    def is_file(self) -> bool:
        return os.path.isfile(self.location)

    def names(self) -> list[str]:
        """List the top-level entries; a folder that does not exist has none."""
        return sorted(os.listdir(self.location)) if os.path.isdir(self.location) else []

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.path(name)).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self) -> int:
        """Return the bytes of all files but the working ones."""
        tops = [self.path(name) for name in self.names() if name != WORK]
        nested = (f"{parent}/{name}" for top in tops for parent, _, names in os.walk(top) for name in names)
        return sum(map(os.path.getsize, nested)) + sum(map(os.path.getsize, filter(os.path.isfile, tops)))

    def write(self, name: str, content: bytes) -> None:
        target, draft = Path(self.path(name)), Path(self.path(f"{WORK}/{uuid.uuid4().hex}.tmp"))
        try:
            for parent in (target.parent, draft.parent):
                parent.mkdir(parents=True, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise OSError(error.errno, error.strerror, str(target)) from None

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

    def remove(self, name: str) -> None:
        """Remove a file or a tree, if it is there."""
        path = self.path(name)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=name == WORK)
        else:
            Path(path).unlink(missing_ok=True)

    def absent_parents(self) -> list["Folder"]:
        """List the folders above this one that writing would create, innermost first."""
        return [Folder(str(parent)) for parent in Path(self.location).parents if not os.path.lexists(parent)]

    def remove_if_empty(self, name: str = "") -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path(name))


class RemoteFolder(Folder):
    """A prefix in an object store. It holds no credentials: each process finds its own."""

    @contextlib.contextmanager
    def _at(self, name: str = "") -> Iterator[tuple[Any, str]]:
        """Give the file system and a path in it. Whatever goes wrong there names the URL."""
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(self.path(name))
        except (ImportError, ValueError) as error:
            extra = "install 'distfrag[s3]'" if self.location.startswith("s3") else "check the URL"
            raise InputError(f"cannot open {self}: {error}; {extra}") from None
        system.invalidate_cache()
        try:
            yield system, path
        except NotImplementedError:
            raise PermissionError(errno.EROFS, "its file system is read-only", self.path(name)) from None
        except OSError as error:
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

    def size(self) -> int:
        with self._at() as (system, path):
            files = system.find(path, detail=True)
        return sum(file["size"] for name, file in files.items() if not name.startswith(f"{path}/{WORK}/"))

    def _put(self, name: str, content: bytes, **options: str) -> None:
        with self._at(name) as (system, path):
            if not system.async_impl:  # Object stores need no folders, and would make a bucket.
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.pipe_file(path, content, **options)

    def write(self, name: str, content: bytes) -> None:
        self._put(name, content)

    def create(self, name: str, content: bytes) -> None:
        try:
            self._put(name, content, mode="create")
        except FileNotFoundError:
            raise NotADirectoryError(errno.ENOTDIR, "its bucket does not exist") from None

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as (system, path):
            if glob.has_magic(path):  # `rm` would take it for a pattern, and remove other stores.
                for file in system.find(path):
                    system.rm_file(file)
            else:
                system.rm(path, recursive=True)

    def absent_parents(self) -> list[Folder]:
        return []

    def remove_if_empty(self, name: str = "") -> None:
        """Do nothing: an empty prefix does not exist."""
