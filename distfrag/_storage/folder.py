"""A folder on disk or at an fsspec URL, whose files are written whole or not at all."""

import contextlib
import os
import shutil
import uuid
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
        target.parent.mkdir(parents=True, exist_ok=True)
        file = open(target, "xb")  # noqa: SIM115
        try:
            with file:
                file.write(content)
        except OSError:
            target.unlink()
            raise

    def remove(self, name: str) -> None:
        """Remove a file or a tree, if it is there."""
        path = self.path(name)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=name == WORK)
        else:
            Path(path).unlink(missing_ok=True)

    def remove_if_empty(self, name: str = "") -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path(name))


class RemoteFolder(Folder):
    """A prefix in an object store. It holds no credentials: each process finds its own."""

    def _locate(self, name: str = "") -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(self.path(name))
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {self}: {error}; S3 needs the extra 'distfrag[s3]'") from None
        system.invalidate_cache()
        return system, path

    def _canonical(self) -> str:
        return self.location

    def is_file(self) -> bool:
        system, path = self._locate()
        return bool(system.isfile(path))

    def names(self) -> list[str]:
        system, path = self._locate()
        try:
            return sorted(entry.rstrip("/").rpartition("/")[2] for entry in system.ls(path, detail=False))
        except FileNotFoundError:
            return []

    def read(self, name: str) -> bytes | None:
        system, path = self._locate(name)
        try:
            return bytes(system.cat_file(path))
        except FileNotFoundError:
            return None

    def size(self) -> int:
        system, path = self._locate()
        sizes = system.du(path, total=False)
        return sum(size for name, size in sizes.items() if not name.startswith(f"{path}/{WORK}/"))

    def write(self, name: str, content: bytes) -> None:
        system, path = self._locate(name)
        system.pipe_file(path, content)

    def create(self, name: str, content: bytes) -> None:
        system, path = self._locate(name)
        system.pipe_file(path, content, mode="create")

    def remove(self, name: str) -> None:
        system, path = self._locate(name)
        with contextlib.suppress(FileNotFoundError):
            system.rm(path, recursive=True)

    def remove_if_empty(self, name: str = "") -> None:
        """Do nothing: an empty prefix does not exist."""
