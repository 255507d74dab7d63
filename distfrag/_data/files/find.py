"""From what the user named (files, folders, globs, lists, archives) to the list of inputs."""

import contextlib
import glob
import hashlib
import io
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import IO
from urllib.parse import unquote

from distfrag._data.files.access import Entry, archive_members, open_path, read_path, split_member
from distfrag._data.files.failures import Failure, UnreadableError, damaged, reason_for, unsupported
from distfrag._data.files.formats.signatures import ARCHIVES, IMAGE_FORMATS, identify, why_unread
from distfrag._data.files.listing import Collector, Listing
from distfrag._data.files.names import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    LOOKALIKE_SUFFIXES,
    absolute,
    expand,
    is_hidden,
    suffix_of,
)
from distfrag._data.files.pathlist import names_images, read_path_list
from distfrag._data.files.sidecars import is_sidecar, names_beside
from distfrag._data.files.tables import ImageColumn
from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import ZARR_MARKERS, is_url, is_web, list_url, probe, retrying, system_of

# In a folder of decoded images: what it holds, and the names that each task wrote.
EXPORT_RECORDS = ".distfrag"


def find_inputs(inputs: Sequence[str], *, output: str | None = None, keep_order: bool = False) -> Listing:
    """List the image files under `inputs`, each once, leaving out `output`.

    They are sorted by name, or with `keep_order` only within each folder, pattern or archive.
    """
    finder = _Finder(output, len(inputs) == 1, keep_order)
    for name in inputs:
        finder.add_named(name)
    return finder.finish()


class _Finder(Collector):
    def __init__(self, output: str | None, has_one_input: bool, keep_order: bool) -> None:
        super().__init__()
        self._has_one_input, self._keep_order = has_one_input, keep_order
        self._output = output and os.path.realpath(output)
        self._folders: set[str] = set()
        self._searched_for_sidecars: set[str] = set()
        self._real_folders: dict[str, str] = {}
        self._linked_folders: list[tuple[int, str]] = []
        self._part = ""  # The array or column that the name in hand asks for, as in FILE::NAME.
        # By path and column, since a list may name thousands of one file's members.
        self._members: dict[tuple[str, str], dict[str, Entry]] = {}

    def finish(self) -> Listing:
        # Links come last, so that a folder is known by its own name wherever it has one.
        self._part = ""
        while self._linked_folders:
            links, self._linked_folders = sorted(self._linked_folders), []
            for self.rank, link in links:
                self._add_folder(link)
        return super().finish()

    def add_named(self, name: str, listed_at: str = "") -> None:
        if self._keep_order:
            self.rank += 1
        if name.startswith("file://"):
            name = name.removeprefix("file://")
            name = name if os.path.lexists(name) else unquote(name)
        path, self._part = split_member(name)
        if is_url(path):
            return self._add_url(path, listed_at)
        path = path if os.path.lexists(path) else os.path.expanduser(path)
        if os.path.lexists(path):
            self._add_path(absolute(path), named=True, listed_at=listed_at)
        elif glob.has_magic(path) and (matches := sorted(expand(path))):
            for match in matches:
                self._add_path(absolute(match), named=False)
        else:
            self._missing(name, listed_at)

    def _missing(self, name: str, listed_at: str) -> None:
        if not listed_at:
            raise InputError(f"{name} does not exist and matches no file; check the path")
        reason = f"no such file ({listed_at}; a list has one path a line, or a column titled path)"
        self.listing.bad[name] = Failure("missing", reason)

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
            kind = reason_for(error, path).kind
            if named or suffix_of(base) in IMAGE_SUFFIXES:
                self.listing.bad[path] = Failure(kind, f"broken link or no access ({error.strerror})")
            else:
                self.listing.passed_over["broken link"] += 1
            return
        if stat.S_ISDIR(status.st_mode):
            self._add_folder(path, named=named)
        elif stat.S_ISREG(status.st_mode):
            self._find_sidecars(folder)
            self._add_file(Entry(path, status.st_size, status.st_mtime_ns), real, named, listed_at)
        elif named and not listed_at:
            self._add_list(path)  # A pipe, as in <(find ...).
        else:
            self.listing.passed_over["special file"] += 1

    def _find_sidecars(self, folder: str) -> None:
        """One listing of a folder serves all the files in it that are named singly."""
        if folder in self._searched_for_sidecars:
            return
        self._searched_for_sidecars.add(folder)
        with contextlib.suppress(PermissionError), os.scandir(folder) as children:
            for child in children:
                if is_sidecar(child.name) and child.is_file():
                    status = child.stat()
                    self.sidecars[child.path.lower()] = Entry(child.path, status.st_size, status.st_mtime_ns)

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
            if any(marker in children for marker in ZARR_MARKERS):
                return self._add_zarr(path, real, named)
            if EXPORT_RECORDS in children and not named:
                self.listing.passed_over["folder of decoded images"] += 1
                return
        except OSError as error:
            return self.fail(path, error)
        for base, child in children.items():
            if child.is_file(follow_symlinks=False) and suffix_of(base) in IMAGE_SUFFIXES and base[0] != ".":
                try:
                    status = child.stat()
                except OSError as error:
                    self.fail(child.path, error)
                else:
                    self._add_image(Entry(child.path, status.st_size, status.st_mtime_ns), f"{real}/{base}")
            elif not os.path.isdir(child.path):
                self._add_path(child.path, named=False)
            elif is_hidden(base):
                self.listing.passed_over["hidden folder"] += 1
            elif child.is_symlink():
                self._linked_folders.append((self.rank, child.path))
            else:
                self._add_folder(child.path)

    def _add_url(self, url: str, listed_at: str) -> None:
        (system, path), found = system_of(url), list_url(url)
        if not found:
            return self._missing(url, listed_at)
        markers = [name for name in found if os.path.basename(name) in ZARR_MARKERS]
        stores: tuple[str, ...] = ()
        for marker in sorted(markers, key=os.path.dirname):
            if not marker.startswith(stores):
                folder = os.path.dirname(marker)
                stores += (folder + "/",)
                store = system.unstrip_protocol(folder)
                self._add_zarr(store, store, folder == path.rstrip("/"), found[marker])
        for name, info in found.items():
            full = system.unstrip_protocol(name)
            if info["type"] == "directory":
                self._add_url(full, listed_at)
            elif not name.startswith(stores):
                is_alone = name == path or glob.has_magic(path)  # Then its folder was not listed.
                is_typed = name == path and not listed_at
                if (is_typed or (is_alone and name.lower().endswith((".tif", ".tiff")))) and "?" not in full:
                    for beside in names_beside(full):
                        if (details := probe(beside)) and details.get("mimetype") != "text/html":
                            self.sidecars[beside.lower()] = Entry(beside, details["size"], _stamp([details]))
                self._add_file(Entry(full, info["size"], _stamp([info])), full, name == path, listed_at)

    def _add_zarr(self, path: str, real: str, named: bool, marker: dict | None = None) -> None:
        if not named and _is_result(path):
            self.listing.passed_over["distfrag store"] += 1
            return
        system, root = system_of(path)
        if marker and is_web(path):  # Its chunks cannot be listed.
            size, stamp = marker["size"], _stamp([marker])
        elif marker:
            size, stamp = retrying(
                path, lambda: _measure_tree(system.walk(root, detail=True, on_error="raise"))
            )
        else:
            size, stamp = _measure_tree(system.walk(root, detail=True))
        self._add_image(Entry(path, size, stamp, "zarr"), real)

    def _add_image(self, entry: Entry, real: str) -> None:
        self.keep(entry._replace(member=self._part) if self._part else entry, real)

    def _add_file(self, entry: Entry, real: str, named: bool, listed_at: str) -> None:
        base = os.path.basename(entry.path)
        is_typed = named and not listed_at
        kind = self._classify(entry, base, lambda: open_path(entry.path, entry.size))
        if kind in ARCHIVES:
            if is_typed or base.lower().endswith(ARCHIVE_SUFFIXES):
                return self._add_archive(entry, real, kind)
        elif kind == "Parquet":
            if self._add_table(entry, real):
                return
        elif kind == "text" and is_typed and (suffix_of(base) in LIST_SUFFIXES or "." not in base):
            if self._has_one_input or names_images(entry.path, IMAGE_SUFFIXES):  # A * names notes too.
                return self._add_list(entry.path)
        elif kind == "image" or kind in IMAGE_FORMATS:
            return self._add_image(entry, real)
        if entry.name not in self.listing.bad:
            self.pass_over(base)

    def _classify(self, entry: Entry, base: str, open_file: Callable[[], IO[bytes]]) -> str | None:
        """Return "image" if the suffix says so, or what `identify` says. None is for a file to leave."""
        suffix = suffix_of(base)
        if is_sidecar(base):
            self.sidecars[entry.name.lower()] = entry
            return None
        if is_hidden(base) or suffix in LOOKALIKE_SUFFIXES:
            return None
        if suffix in IMAGE_SUFFIXES:
            return "image"
        try:
            with open_file() as file:
                kind = identify(file, base)
            if kind in (None, "text") and not entry.member and base.lower().endswith(ARCHIVE_SUFFIXES):
                raise damaged("the archive is damaged")
        except Exception as error:  # Decompressors raise many kinds.
            self.fail(entry.name, error)
            return None
        if failure := why_unread(kind, is_member=bool(entry.container)):
            self.leave_unread(entry.name, failure)
            return None
        return kind

    def _add_list(self, path: str) -> None:
        for name, line in read_path_list(path):
            self.add_named(name, f"line {line} of {path}")

    def _add_table(self, table: Entry, real: str) -> bool:
        """Add the rows of a Parquet file, and say whether it has images."""
        one_cell = re.fullmatch(r"(.+)/\d+", self._part)
        column = one_cell[1] if one_cell else self._part
        try:
            if (table.path, column) not in self._members:
                self._members[table.path, column] = self._table_members(table, column)
        except Exception as error:
            if isinstance(error, UnreadableError) and error.failure.kind == "no_image":
                self.leave_unread(table.name, error.failure)
            else:
                self.fail(table.name, error)
            return False
        self._keep_members(table, real, self._members[table.path, column], self._part if one_cell else "")
        return True

    def _table_members(self, table: Entry, wanted: str) -> dict[str, Entry]:
        with open_path(table.path, table.size) as file:
            cells = ImageColumn(file)
            column, others = cells.choose(wanted, lambda cell: identify(io.BytesIO(cell)) in IMAGE_FORMATS)
        if others:
            note = f"other columns of images were left out: {', '.join(others)} (FILE::NAME reads one)"
            self.listing.notes[note].append(table.name)
        return {
            member: Entry(table.path, size, table.version, "parquet", member, row)
            for member, row, size in cells.members(column)
        }

    def _add_archive(self, archive: Entry, real: str, container: str) -> None:
        try:
            if (archive.path, "") not in self._members:
                self._members[archive.path, ""] = self._archive_members(archive, container)
        except Exception as error:
            return self.fail(archive.path, error)
        self._keep_members(archive, real, self._members[archive.path, ""], self._part)

    def _archive_members(self, archive: Entry, container: str) -> dict[str, Entry]:
        images = {}
        with archive_members(archive.path, container, archive.stamp) as members:
            for entry, open_member in members:
                *folders, base = entry.member.split("/")
                if any(folder.endswith(".zarr") for folder in folders) or entry.member in ZARR_MARKERS:
                    raise unsupported("it holds a Zarr store", "unpack the archive first")
                kind = None if any(map(is_hidden, folders)) else self._classify(entry, base, open_member)
                if kind == "image" or kind in IMAGE_FORMATS:
                    images[entry.member] = entry  # A later member replaces its namesake, as on unpacking.
                elif entry.name not in self.listing.bad:
                    self.pass_over(base)
        return images

    def _keep_members(self, holder: Entry, real: str, members: dict[str, Entry], wanted: str) -> None:
        if wanted and wanted not in members:
            self.listing.bad[holder._replace(member=wanted).name] = Failure("missing", "no such image in it")
            return
        for entry in [members[wanted]] if wanted else members.values():
            self.keep(entry, real)


def _measure_tree(walk: Iterable[tuple[str, dict, dict]]) -> tuple[int, int]:
    """Return the size and the stamp of all files in fsspec's walk of a folder."""
    size, stamp = 0, 0
    for _, _, files in walk:
        size += sum(info["size"] for info in files.values())
        stamp ^= _stamp([files[name] for name in sorted(files)]) if files else 0
    return size, stamp


def _stamp(infos: list[dict]) -> int:
    keys = ("name", "size", "mtime", "ETag", "etag", "updated")
    text = repr([[info.get(key) for key in keys] for info in infos])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def _is_result(store: str) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError, ValueError):
        return "distfrag" in json.loads(read_path(f"{store}/zarr.json")).get("attributes", {})
    return False
