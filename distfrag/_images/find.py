"""From what the user named (files, folders, globs, lists, archives) to a sorted list of inputs."""

import fnmatch
import glob
import hashlib
import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import fsspec

from distfrag._errors import InputError
from distfrag._images.access import Entry, archive_members, is_url, open_path
from distfrag._images.failures import reason_for
from distfrag._images.formats import ARCHIVES, IMAGE_FORMATS, identify
from distfrag._images.pathlist import names_images, read_path_list

_IMAGE_SUFFIXES = frozenset(
    {"png", "apng", "jpg", "jpeg", "jpe", "jfif", "webp", "bmp", "gif", "tif", "tiff", "btf", "npy", "npz"}
)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
_LIST_SUFFIXES = frozenset({"txt", "text", "lst", "list", "csv", "tsv"})
# Overviews, masks, previews and camera raw files look like TIFF or JPEG inside, but are not the picture.
_LOOKALIKE_SUFFIXES = frozenset(
    {"ovr", "msk", "thm", "dng", "cr2", "nef", "nrw", "arw", "sr2", "pef", "srw", "3fr", "iiq", "erf"}
)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle"})
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# In a folder of decoded images: what it holds, and the names that each task wrote.
EXPORT_RECORDS = ".distfrag"


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    bad: dict[str, str] = field(default_factory=dict)  # Name -> reason.
    passed_over: Counter[str] = field(default_factory=Counter)  # Suffix or kind -> number of files.


def find_inputs(inputs: Sequence[str], *, output: str | None = None) -> Listing:
    """List the image files under `inputs`, sorted by name, each once, leaving out `output`."""
    finder = _Finder(output, len(inputs) == 1)
    for name in inputs:
        finder.add_named(name)
    return finder.finish()


class _Finder:
    def __init__(self, output: str | None, has_one_input: bool) -> None:
        self._has_one_input = has_one_input
        self._listing = Listing()
        self._output = output and os.path.realpath(output)
        self._found: dict[tuple[str, str], Entry] = {}
        self._folders: set[str] = set()
        self._real_folders: dict[str, str] = {}
        self._linked_folders: list[str] = []

    def finish(self) -> Listing:
        # Links come last, so that a folder is known by its own name wherever it has one.
        while self._linked_folders:
            links, self._linked_folders = sorted(self._linked_folders), []
            for link in links:
                self._add_folder(link)
        self._listing.entries = sorted(self._found.values(), key=lambda entry: (entry.path, entry.member))
        return self._listing

    def add_named(self, name: str, listed_at: str = "") -> None:
        name = name.removeprefix("file://")
        if is_url(name):
            return self._add_url(name, listed_at)
        path = name if os.path.lexists(name) else os.path.expanduser(name)
        if os.path.lexists(path):
            self._add_path(_absolute(path), named=True, listed_at=listed_at)
        elif glob.has_magic(path) and (matches := sorted(_expand(path))):
            for match in matches:
                self._add_path(_absolute(match), named=False)
        else:
            self._missing(name, listed_at)

    def _missing(self, name: str, listed_at: str) -> None:
        if not listed_at:
            raise InputError(f"{name} does not exist and matches no file; check the path")
        self._listing.bad[name] = (
            f"no such file ({listed_at}; a list has one path a line, or a column titled path)"
        )

    def _add_path(self, path: str, *, named: bool, listed_at: str = "") -> None:
        folder, base = os.path.split(path)
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                status, real = os.stat(path), os.path.realpath(path)
            else:
                if folder not in self._real_folders:
                    self._real_folders[folder] = os.path.realpath(folder)
                real = os.path.join(self._real_folders[folder], base)
        except OSError as error:
            if named or _suffix(base) in _IMAGE_SUFFIXES:
                self._listing.bad[path] = f"broken link or no access ({error.strerror})"
            else:
                self._listing.passed_over["broken link"] += 1
            return
        if stat.S_ISDIR(status.st_mode):
            self._add_folder(path, named=named)
        elif stat.S_ISREG(status.st_mode):
            self._add_file(Entry(path, status.st_size, status.st_mtime_ns), real, named, listed_at)
        elif named and not listed_at:
            self._add_list(path)  # A pipe, as in <(find ...).
        else:
            self._listing.passed_over["special file"] += 1

    def _add_folder(self, path: str, *, named: bool = False) -> None:
        real = os.path.realpath(path)
        if real == self._output and named:
            raise InputError(f"{path} is both an input and the output; choose another output")
        if real in self._folders or real == self._output:
            return
        self._folders.add(real)
        try:
            with os.scandir(path) as scan:
                children = {child.name: child for child in scan}
            if any(marker in children for marker in _ZARR_MARKERS):
                return self._add_zarr(path, real, named)
            if EXPORT_RECORDS in children and not named:
                self._listing.passed_over["folder of decoded images"] += 1
                return
        except OSError as error:
            self._listing.bad[path] = reason_for(error, path)
            return
        for base, child in children.items():
            if child.is_file(follow_symlinks=False) and _suffix(base) in _IMAGE_SUFFIXES and base[0] != ".":
                try:
                    status = child.stat()
                except OSError as error:
                    self._listing.bad[child.path] = reason_for(error, child.path)
                else:
                    self._keep(Entry(child.path, status.st_size, status.st_mtime_ns), f"{real}/{base}")
            elif not os.path.isdir(child.path):
                self._add_path(child.path, named=False)
            elif _is_hidden(base):
                self._listing.passed_over["hidden folder"] += 1
            elif child.is_symlink():
                self._linked_folders.append(child.path)
            else:
                self._add_folder(child.path)

    def _add_url(self, url: str, listed_at: str) -> None:
        try:
            system, path = fsspec.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {url}: {error}") from error
        system.invalidate_cache()
        is_pattern = glob.has_magic(path)
        found = system.glob(path, detail=True) if is_pattern else system.find(path, detail=True)
        if not found:
            return self._missing(url, listed_at)
        markers = [name for name in found if os.path.basename(name) in _ZARR_MARKERS]
        stores: tuple[str, ...] = ()
        for folder in sorted({os.path.dirname(name) + "/" for name in markers}):
            if not folder.startswith(stores):
                stores += (folder,)
                store = system.unstrip_protocol(folder[:-1])
                self._add_zarr(store, store, named=folder[:-1] == path.rstrip("/"))
        for name, info in found.items():
            full = system.unstrip_protocol(name)
            if info["type"] == "directory":
                self._add_url(full, listed_at)
            elif not name.startswith(stores):
                self._add_file(Entry(full, info["size"], _stamp([info])), full, name == path, listed_at)

    def _add_zarr(self, path: str, real: str, named: bool) -> None:
        system, root = fsspec.url_to_fs(path)
        if not named and _is_result(system, root):
            self._listing.passed_over["distfrag store"] += 1
            return
        size, stamp = 0, 0
        for _, _, files in system.walk(root, detail=True):
            size += sum(info["size"] for info in files.values())
            stamp ^= _stamp([files[name] for name in sorted(files)]) if files else 0
        self._keep(Entry(path, size, stamp, "zarr"), real)

    def _add_file(self, entry: Entry, real: str, named: bool, listed_at: str) -> None:
        base = os.path.basename(entry.path)
        is_typed = named and not listed_at
        kind = self._classify(entry, base, lambda: open_path(entry.path))
        if kind in ARCHIVES:
            if is_typed or base.lower().endswith(_ARCHIVE_SUFFIXES):
                return self._add_archive(entry, real, kind)
        elif kind == "text" and is_typed and (_suffix(base) in _LIST_SUFFIXES or "." not in base):
            if self._has_one_input or names_images(entry.path, _IMAGE_SUFFIXES):  # A * names notes too.
                return self._add_list(entry.path)
        elif kind == "image" or kind in IMAGE_FORMATS:
            return self._keep(entry, real)
        if entry.name not in self._listing.bad:
            self._pass_over(base)

    def _classify(self, entry: Entry, base: str, open_file: Callable[[], IO[bytes]]) -> str | None:
        suffix = _suffix(base)
        if _is_hidden(base) or suffix in _LOOKALIKE_SUFFIXES:
            return None
        return "image" if suffix in _IMAGE_SUFFIXES else self._identify(entry, open_file)

    def _identify(self, entry: Entry, open_file: Callable[[], IO[bytes]]) -> str | None:
        try:
            with open_file() as file:
                kind = identify(file)
            if kind in (None, "text") and not entry.member and entry.path.lower().endswith(_ARCHIVE_SUFFIXES):
                raise ValueError("the archive is damaged")
        except Exception as error:  # Decompressors raise many kinds.
            self._listing.bad[entry.name] = reason_for(error, entry.name)
            return None
        return kind

    def _add_list(self, path: str) -> None:
        for name, line in read_path_list(path):
            self.add_named(name, f"line {line} of {path}")

    def _add_archive(self, archive: Entry, real: str, container: str) -> None:
        kept = {}
        try:
            with archive_members(archive.path, container, archive.stamp) as members:
                for entry, open_member in members:
                    *folders, base = entry.member.split("/")
                    if any(folder.endswith(".zarr") for folder in folders) or entry.member in _ZARR_MARKERS:
                        raise ValueError("it holds a Zarr store, which must be unpacked first")
                    kind = None if any(map(_is_hidden, folders)) else self._classify(entry, base, open_member)
                    if kind == "image" or kind in IMAGE_FORMATS:
                        kept[entry.member] = entry  # A later member replaces its namesake, as on unpacking.
                    elif entry.name not in self._listing.bad:
                        self._pass_over(base)
        except Exception as error:
            self._listing.bad[archive.path] = reason_for(error, archive.path)
            return
        for entry in kept.values():
            self._keep(entry, real)

    def _keep(self, entry: Entry, real: str) -> None:
        other = self._found.setdefault((real, entry.member), entry)
        if other is not entry:
            self._listing.passed_over["named twice"] += 1
            self._found[real, entry.member] = min(other, entry, key=lambda e: (e.path != real, e.path))

    def _pass_over(self, base: str) -> None:
        kind = "hidden file" if _is_hidden(base) else f".{_suffix(base)}" if "." in base else "no suffix"
        self._listing.passed_over[kind] += 1


def _suffix(base: str) -> str:
    return base.rpartition(".")[2].lower() if "." in base else ""


def _is_hidden(base: str) -> bool:
    return (base.startswith(".") and base not in (".", "..")) or base in _SYSTEM_FOLDERS


def _absolute(path: str) -> str:
    if ".." in path.split("/"):  # abspath would cancel it against a symbolic link.
        folder, base = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), base)
    return os.path.abspath(path)


def _expand(pattern: str) -> Iterator[str]:
    """Like glob, whose ** never ends on links that loop."""
    before, stars, after = pattern.partition("**/")
    if not stars:
        yield from glob.iglob(pattern)
        return
    seen = set()
    for root in glob.glob(before or "./"):
        for folder, children, files in os.walk(root, followlinks=True):
            real = os.path.realpath(folder)
            children[:] = [] if real in seen else sorted(c for c in children if not _is_hidden(c))
            if real in seen:
                continue
            seen.add(real)
            if "/" in after:
                yield from _expand(os.path.join(glob.escape(folder), after))
            else:
                yield from (os.path.join(folder, n) for n in fnmatch.filter(files + children, after or "*"))


def _stamp(infos: list[dict]) -> int:
    keys = ("name", "size", "mtime", "ETag", "etag", "updated")
    text = repr([[info.get(key) for key in keys] for info in infos])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def _is_result(system: fsspec.AbstractFileSystem, root: str) -> bool:
    try:
        return "distfrag" in json.loads(system.cat_file(f"{root}/zarr.json")).get("attributes", {})
    except (OSError, ValueError):
        return False
