"""From what the user named (files, folders, globs, URLs) to files of vectors, and opening one."""

import contextlib
import glob
import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import fsspec

from distfrag._data.ingest.vectors.shards import Columns, Shard, Unusable, open_hdf5, open_npy, open_zarr
from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import ZARR_MARKERS, is_url, is_web, list_url, open_url, system_of
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import digest, is_store

_SUFFIXES = {".npy": "npy", ".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
    (".h5", ".hdf5", ".hdf"), "hdf5"
)
_SIGNATURES = {b"\x93NUM": "npy", b"PAR1": "parquet", b"\x89HDF": "hdf5"}
_LITTER = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX")
_REQUEST_BYTES = 4 << 20
_FORMATS = ".npy, Parquet, HDF5 or Zarr"

_log = logging.getLogger("distfrag")


class BadVectorsError(InputError):
    """A file whose content stops the job, however often it is tried."""


@dataclass(frozen=True)
class VectorFile:
    """`stamp` changes with the size or time of the file, or of any in a Zarr store."""

    path: str
    format: str
    size: int
    stamp: int

    @property
    def name(self) -> str:
        return os.fsencode(self.path).decode("utf-8", "backslashreplace")

    @contextlib.contextmanager
    def open(self, columns: Columns) -> Iterator[Shard]:
        """Give the file's shard. Whatever is wrong with its content, now or when read, names the file."""
        try:
            with contextlib.ExitStack() as stack:
                if self.format == "zarr":
                    yield open_zarr(self.path, columns)
                    return
                file = stack.enter_context(_open_file(self.path, self.size))
                if self.format == "hdf5":
                    yield stack.enter_context(open_hdf5(file, columns))
                elif self.format == "npy":
                    yield open_npy(file, self.size, columns)
                else:
                    from distfrag._data.ingest.vectors.parquet import (
                        ParquetShard,  # pyarrow is slow to import.
                    )

                    yield ParquetShard(file, columns)
        except Unusable as error:
            raise BadVectorsError(f"cannot use {self.name}: {error}") from None
        except Exception as error:  # Decoders raise many kinds.
            if isinstance(error, InputError | MemoryError) or getattr(error, "errno", None):
                raise
            reason = " ".join(str(error).split()) or type(error).__name__
            raise BadVectorsError(
                f"cannot read {self.name} as {self.format}: {reason}; repair or remove it"
            ) from None


def _suffix_of(path: str) -> str:
    return os.path.splitext(path.partition("?")[0] if is_web(path) else path)[1].lower()


def format_of(path: str) -> str | None:
    return "zarr" if _suffix_of(path) == ".zarr" else _SUFFIXES.get(_suffix_of(path))


def _open_file(path: str, size: int) -> IO[bytes]:
    return open_url(path, size, _REQUEST_BYTES) if is_url(path) else open(path, "rb")


def _stamp(infos: Sequence[dict[str, Any]]) -> int:
    keys = ("name", "size", "mtime", "ETag", "etag", "updated")
    return int(digest([ascii([info.get(key) for key in keys]) for info in infos])[:15], 16)


class _Finder:
    """Gathers files by their real names, so that each counts once however it is reached."""

    def __init__(self, output: Location | None) -> None:
        self.found: list[VectorFile] = []
        self.passed_over: Counter[str] = Counter()
        self._seen = set() if output is None else {_identity(os.fspath(output))}

    def add(self, name: str) -> None:
        name = name.removeprefix("file://")
        if not (self._add_url(name) if is_url(name) else self._add_pattern(name)):
            raise InputError(f"{name} does not exist and matches no file; check the path")

    def _is_new(self, path: str) -> bool:
        is_new = _identity(path) not in self._seen
        self._seen.add(_identity(path))
        return is_new

    def _add_file(self, path: str, info: dict[str, Any], *, is_named: bool) -> None:
        suffix = _suffix_of(path)
        format = _SUFFIXES.get(suffix)
        if format is None and (is_named or not suffix):
            with _open_file(path, info["size"]) as file:
                format = _SIGNATURES.get(file.read(4))
        if format is None:
            self.passed_over[suffix or "no suffix"] += 1
        else:
            self.found.append(VectorFile(path, format, info["size"], _stamp([info])))

    def _add_zarr(self, path: str, infos: dict[str, dict[str, Any]], *, is_named: bool) -> None:
        if not is_named and is_store(path):
            self.passed_over["distfrag store"] += 1
        else:
            self.found.append(VectorFile(path, "zarr", 0, _stamp([infos[name] for name in sorted(infos)])))

    def _add_pattern(self, name: str) -> bool:
        path = os.path.abspath(os.path.expanduser(name))
        matches = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
        for match in sorted(matches):
            self._add_local(match, is_named=match == path)
        return bool(matches)

    def _add_local(self, path: str, *, is_named: bool) -> None:
        if (not is_named and _is_litter(os.path.basename(path))) or not self._is_new(path):
            return
        if not os.path.exists(path):
            raise InputError(f"{path} is a link to nothing; mend or remove it")
        system, real = fsspec.filesystem("file"), os.path.realpath(path)
        if not os.path.isdir(path):
            self._add_file(path, system.info(real), is_named=is_named)
        elif set(names := os.listdir(path)).isdisjoint(ZARR_MARKERS):
            for name in sorted(names):
                self._add_local(os.path.join(path, name), is_named=False)
        else:
            self._add_zarr(path, system.find(real, detail=True), is_named=is_named)

    def _add_url(self, url: str) -> bool:
        (system, named), listed = system_of(url), list_url(url)
        for path, info in list(listed.items()):
            if info["type"] == "directory":  # A pattern matched a folder.
                del listed[path]
                listed |= list_url(system.unstrip_protocol(path))
        roots = {posixpath.dirname(path) for path in listed if posixpath.basename(path) in ZARR_MARKERS}
        units: dict[str, dict[str, Any]] = {}  # Each Zarr store with its files, and each other file.
        for path, info in listed.items():
            prefixes = (path[: slash.start()] for slash in re.finditer("/", path))
            units.setdefault(next(filter(roots.__contains__, prefixes), path), {})[path] = info
        for path, infos in sorted(units.items()):
            full, is_named = system.unstrip_protocol(path), path == named.rstrip("/")
            unnamed = set(path.split("/")) - set(named.split("/"))
            if any(map(_is_litter, unnamed)) or not self._is_new(full):
                continue
            if path in roots:
                self._add_zarr(full, infos, is_named=is_named)
            else:
                self._add_file(full, infos[path], is_named=is_named)
        return bool(listed)


def _is_litter(base: str) -> bool:
    return base.startswith(".") or base in _LITTER


def _identity(name: str) -> str:
    return name.rstrip("/") if is_url(name) else os.path.realpath(name)


def find_files(inputs: Sequence[str], output: Location | None, *, keep_order: bool) -> list[VectorFile]:
    """List the files of vectors under `inputs`, each once, leaving out `output`."""
    finder = _Finder(output)
    for name in inputs:
        finder.add(name)
    others = ", ".join(f"{kind} ({count:,})" for kind, count in finder.passed_over.most_common(6))
    if not finder.found:
        only = f", only {others}" if others else ""
        raise InputError(f"found no vectors in {', '.join(inputs[:3])}{only}; give {_FORMATS} files")
    if others:
        _log.warning("passed over what is not %s: %s", _FORMATS, others)
    return finder.found if keep_order else sorted(finder.found, key=lambda file: file.path)
