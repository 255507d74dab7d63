"""The one finder: from what the user named (files, folders, patterns, lists, archives, URLs) to inputs."""

import contextlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO, NamedTuple
from urllib.parse import unquote

from distfrag._data.files import access, names
from distfrag._data.files.access import Entry
from distfrag._data.files.failures import Failure, damaged, printable, reason_for, unsupported
from distfrag._data.files.formats.sidecars import names_beside, role_of, with_sidecars
from distfrag._data.files.formats.signatures import ARCHIVES, IMAGE_FORMATS, identify, why_unread
from distfrag._data.files.names import is_hidden, suffix_of
from distfrag._data.files.pathlist import names_files, read_path_list
from distfrag._data.files.trees import Disk, Node, Tree, Web
from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import ZARR_MARKERS, is_url, is_web
from distfrag._runtime.stores.folder_destination import EXPORT_RECORDS


class Wanted(NamedTuple):
    """The files that a search is for: those with one of `suffixes`, or whose content has one of `formats`."""

    name: str
    suffixes: frozenset[str]
    formats: frozenset[str]
    cure: str  # If there are none.


_GIVE_IMAGES = (
    "give pictures (such as PNG, JPEG or TIFF) or arrays (NumPy, Zarr, HDF5), or folders of them, "
    "or pass `vectors=True` for embeddings"
)
_GIVE_VECTORS = "give NumPy, Parquet, HDF5, Zarr or .pt files"
IMAGES = Wanted("images", names.IMAGE_SUFFIXES, IMAGE_FORMATS, _GIVE_IMAGES)
VECTORS = Wanted("vectors", names.VECTOR_SUFFIXES, frozenset({"NPY", "HDF5", "Parquet"}), _GIVE_VECTORS)


@dataclass
class Listing:
    """The inputs that were found, each once and in order, and what was left out on the way."""

    entries: list[Entry] = field(default_factory=list)
    bad: dict[str, Failure] = field(default_factory=dict)  # By name.
    passed_over: Counter[str] = field(default_factory=Counter)  # Suffix or kind -> number of files.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Note -> names.
    lists: list[str] = field(default_factory=list)  # Those that named some of the inputs.
    pages: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Of a file, if a list wants only these.

    def others(self) -> str:
        """Name the commonest kinds of file that were passed over."""
        visible = [each for each in self.passed_over.most_common() if each[0] != "hidden file"]
        return ", ".join(f"{kind} ({count:,})" for kind, count in visible[:6])


def find_inputs(
    inputs: Sequence[str], wanted: Wanted = IMAGES, *, output: str | None = None, keep_order: bool = False
) -> Listing:
    """List the files under `inputs`, each once, leaving out `output`.

    They are sorted by name, or with `keep_order` only within each folder, pattern or archive.
    """
    finder = _Finder(wanted, output, len(inputs) == 1, keep_order)
    for name in inputs:
        finder.add_named(name)
    return finder.finish()


class _Finder:
    """A path is `named` if the user typed or listed it, and not if a folder or a pattern led to it."""

    def __init__(self, wanted: Wanted, output: str | None, has_one_input: bool, keep_order: bool) -> None:
        self.listing = Listing()
        self._found: dict[str, Entry] = {}  # These two are by the name without links.
        self._ranks: dict[str, int] = {}
        self._sidecars: dict[str, Entry] = {}  # By their names in lower case.
        self._unread: dict[str, Failure] = {}  # Sound files of other formats, which are bad if alone.
        self._wanted, self._has_one_input, self._keep_order = wanted, has_one_input, keep_order
        self._output = output and (output.rstrip("/") if is_url(output) else os.path.realpath(output))
        self._disk, self._bucket, self._web = Disk(), Tree(), Web()
        self._folders: set[str] = set()
        self._linked_folders: list[tuple[int, Node]] = []
        self._listed_for_sidecars: dict[str, bool] = {}  # Whether each folder gave a listing.
        # Of the name in hand: the array or column that it asks for, as in FILE::NAME, and where it is listed.
        self._part = self._listed_at = ""
        self._pages: tuple[int, ...] = ()  # Those that its list asks for, or none for all.
        self._rank = 0  # Files of a lower rank come first, and then they go by name.
        # By path and column, since a list may name thousands of one file's members.
        self._members: dict[tuple[str, str], dict[str, Entry]] = {}

    def _tree(self, path: str) -> Tree:
        return self._disk if not is_url(path) else self._web if is_web(path) else self._bucket

    def finish(self) -> Listing:
        # Links come last, so that a folder is known by its own name wherever it has one.
        self._part, self._pages = "", ()
        while self._linked_folders:
            links, self._linked_folders = sorted(self._linked_folders), []
            for self._rank, link in links:
                self._add_folder(link, named=False)
        listing, by_name = self.listing, sorted(self._found, key=lambda key: _order(self._found[key]))
        found = map(self._found.__getitem__, sorted(by_name, key=self._ranks.__getitem__))
        listing.entries = [with_sidecars(each, self._sidecars) if self._sidecars else each for each in found]
        used = {sidecar.name for entry in listing.entries for sidecar in entry.beside}
        listing.passed_over -= Counter(f".{suffix_of(name)}" for name in used)
        for path in listing.lists:
            self._unread.pop(path, None)
        if not listing.entries:
            listing.bad |= self._unread
        for name, failure in sorted(self._unread.items()):
            if failure.kind != "no_image":
                listing.notes[f"passed over: {failure}"].append(name)
        return listing

    def _keep(self, entry: Entry, real: str) -> None:
        """`real` is the path without links."""
        other = self._found.setdefault(key := f"{real}\0{entry.member}", entry)
        self._ranks.setdefault(key, self._rank)
        if self._pages:
            self.listing.pages[entry.name] = self.listing.pages.get(entry.name, ()) + self._pages
        if other is not entry:
            self.listing.passed_over["named twice"] += 1
            self._found[key] = min(other, entry, key=lambda each: (each.path != real, each.path))

    def _pass_over(self, entry: Entry, base: str) -> None:
        if entry.name not in self.listing.bad:
            kind = "hidden file" if is_hidden(base) else f".{suffix_of(base)}" if "." in base else "no suffix"
            self.listing.passed_over[kind] += 1

    def add_named(self, name: str, listed_at: str = "", pages: tuple[int, ...] = ()) -> None:
        self._rank += self._keep_order
        if name.startswith("file://"):
            name = name.removeprefix("file://")
            name = name if os.path.lexists(name) else unquote(name)
        (path, self._part), self._listed_at, self._pages = access.split_member(name), listed_at, pages
        if not is_url(path):
            path = path if os.path.lexists(path) else os.path.expanduser(path)
        is_pattern = self._tree(path).is_pattern(path)
        matches = list(self._tree(path).matches(path)) if is_pattern else [path]
        if any([self._add_match(match, named=not is_pattern) for match in matches]):  # noqa: C419
            return
        if not listed_at:
            raise InputError(f"{name} does not exist and matches no file; check the path")
        reason = f"no such file ({listed_at}; a list has one path a line, or a column titled path)"
        self.listing.bad[name] = Failure("missing", reason)

    def _add_match(self, path: str, *, named: bool) -> bool:
        """Add what a name or a pattern stands for, and say whether it exists."""
        tree = self._tree(path)
        if tree is self._disk and not tree.has(path):
            return False
        path = path if is_url(path) else names.absolute(path)
        try:
            node = tree.node(path)
        except OSError as error:
            if is_url(path) and isinstance(error, FileNotFoundError):
                return False
            self._add_broken(path, error, named=named)
            return True
        if node.kind == "folder":
            self._add_folder(node, named=named)
        elif node.kind == "special" and named and not self._listed_at:
            self._add_list(path)  # A pipe, as in <(find ...).
        else:
            self._find_sidecars(node.path, is_typed=named and not self._listed_at)
            self._add_file(node, tree.base_name(node.path), named=named)
        return True

    def _add_broken(self, path: str, error: OSError, *, named: bool) -> None:
        kind = reason_for(error, path).kind
        if named or suffix_of(path) in self._wanted.suffixes:
            self.listing.bad[path] = Failure(kind, f"broken link or no access ({error.strerror})")
        else:
            self.listing.passed_over["broken link"] += 1

    def _find_sidecars(self, path: str, *, is_typed: bool) -> None:
        """One listing of a folder serves all its files. For a URL typed alone, asking by name is quicker."""
        tree, folder = self._tree(path), path.rpartition("/")[0] or "/"
        if self._wanted is VECTORS or (is_web(path) and "?" in path):
            return
        is_alone, paths = is_typed and is_url(path), []
        if not is_alone and folder not in self._listed_for_sidecars:
            children = {}
            with contextlib.suppress(OSError):  # It may allow reading, but not listing.
                children = tree.children(folder)
            self._listed_for_sidecars[folder] = bool(children)
            paths = [child for name, child in children.items() if role_of(name)]
        if is_alone or (not self._listed_for_sidecars[folder] and suffix_of(path) in ("tif", "tiff")):
            paths = list(filter(tree.has, names_beside(path)))
        for each in paths:
            with contextlib.suppress(FileNotFoundError):
                if (node := tree.node(each)).kind == "file":
                    self._sidecars[each.lower()] = Entry(each, node.size, node.stamp)

    def _add_folder(self, folder: Node, *, named: bool) -> None:
        if folder.real == self._output and named:
            raise InputError(f"{folder.path} is both an input and the output; choose another output")
        if folder.real in self._folders or folder.real == self._output:
            return
        self._folders.add(folder.real)
        tree = self._tree(folder.path)
        try:
            children = tree.children(folder.path, deep=True)
        except OSError as error:
            self.listing.bad[folder.path] = reason_for(error, folder.path)
            return
        is_zarr = not children.keys().isdisjoint(ZARR_MARKERS)
        if is_zarr and not named and _is_result(folder.path):
            self.listing.passed_over["distfrag store"] += 1
        elif is_zarr:
            store = tree.measured(folder)
            self._keep(Entry(store.path, store.size, store.stamp, "zarr", self._part), store.real)
        elif not named and EXPORT_RECORDS in children:
            self.listing.passed_over["folder of decoded images"] += 1
        else:
            for base, path in children.items():
                self._add_child(tree, base, path)

    def _add_child(self, tree: Tree, base: str, path: str) -> None:
        if is_hidden(base):
            self.listing.passed_over["hidden folder" if tree.is_folder(path) else "hidden file"] += 1
            return
        try:
            node = tree.node(path)
        except OSError as error:
            return self._add_broken(path, error, named=False)
        if node.kind == "file" and not self._part and suffix_of(base) in self._wanted.suffixes:
            self._keep(Entry(path, node.size, node.stamp), node.real)  # As below, but there may be millions.
        elif node.kind != "folder":
            self._add_file(node, base, named=False)
        elif node.is_link:
            self._linked_folders.append((self._rank, node))
        else:
            self._add_folder(node, named=False)

    def _add_file(self, file: Node, base: str, *, named: bool) -> None:
        if file.kind == "special":
            self.listing.passed_over["special file"] += 1
            return
        entry, is_typed = Entry(file.path, file.size, file.stamp), named and not self._listed_at
        kind = self._classify(entry, base, lambda: access.open_path(entry.path, entry.size), named=named)
        if kind == "wanted":
            return self._keep(entry._replace(member=self._part) if self._part else entry, file.real)
        is_archive = kind in ARCHIVES and (is_typed or self._part or names.is_archive(base))
        if (is_archive or kind == "Parquet") and self._add_members(entry, file.real, str(kind)):
            return
        is_text = kind == "text" and (suffix_of(base) in names.LIST_SUFFIXES or "." not in base)
        is_table = kind == "Parquet"
        if (is_text or is_table) and is_typed and self._names_files(entry.path, is_parquet=is_table):
            return self._add_list(entry.path, is_parquet=is_table)
        self._pass_over(entry, base)

    def _names_files(self, path: str, *, is_parquet: bool) -> bool:
        """A text file that is given alone for images can only be a list. A shell's * also names notes."""
        is_alone = self._has_one_input and self._wanted is IMAGES
        if is_parquet:
            return is_alone and path not in self.listing.bad and any(read_path_list(path, is_parquet=True))
        return is_alone or names_files(path, self._wanted.suffixes)

    def _classify(
        self, entry: Entry, base: str, open_file: Callable[[], IO[bytes]], *, named: bool = False
    ) -> str | None:
        """Return "wanted", or what `identify` says of another file. None is for a file to leave."""
        suffix = suffix_of(base)
        if is_hidden(base):
            return None
        if suffix in self._wanted.suffixes:
            return "wanted"
        if role_of(base):
            self._sidecars[entry.name.lower()] = entry
            return None
        # Vectors often lie among the many files that they were made from, which need not be opened.
        if suffix in names.LOOKALIKE_SUFFIXES or (self._wanted is VECTORS and suffix and not named):
            return None
        try:
            with open_file() as file:
                kind = identify(file, base)
            if kind in (None, "text") and not entry.member and names.is_archive(base):
                raise damaged("the archive is damaged")
        except Exception as error:  # Decompressors raise many kinds.
            self.listing.bad[entry.name] = reason_for(error, entry.name)
            return None
        if failure := why_unread(kind, is_member=bool(entry.container)):
            self._unread[entry.name] = failure
            return None
        return "wanted" if kind in self._wanted.formats else kind

    def _add_list(self, path: str, *, is_parquet: bool = False) -> None:
        self.listing.lists.append(path)
        for name, line, pages in read_path_list(path, is_parquet=is_parquet):
            self.add_named(name, f"line {line} of {path}", pages)

    def _add_members(self, holder: Entry, real: str, container: str) -> bool:
        """Add the images in an archive or in a Parquet file, and say whether it could be listed."""
        column, wanted = "", self._part
        if container == "Parquet":  # Its part is a column, or one cell of a column.
            one_cell = re.fullmatch(r"(.+?)(/\d+)+", wanted)
            column, wanted = (one_cell[1], wanted) if one_cell else (wanted, "")
        try:
            if (key := (holder.path, column)) not in self._members and container == "Parquet":
                self._members[key] = self._table_members(holder, column)
            elif key not in self._members:
                self._members[key] = self._archive_members(holder, container)
        except Exception as error:
            failure = reason_for(error, holder.name)
            (self._unread if failure.kind == "no_image" else self.listing.bad)[holder.name] = failure
            return False
        members = self._members[key]
        if wanted and printable(wanted) not in members:
            self.listing.bad[holder._replace(member=wanted).name] = Failure("missing", "no such image in it")
        else:
            for entry in [members[printable(wanted)]] if wanted else members.values():
                self._keep(entry, real)
        return True

    def _table_members(self, table: Entry, column: str) -> dict[str, Entry]:
        members, others = access.table_members(table, column, lambda file: identify(file) in IMAGE_FORMATS)
        if others:
            note = f"other columns of images were left out: {', '.join(others)} (FILE::NAME reads one)"
            self.listing.notes[note].append(table.name)
        return {entry.member: entry for entry in members}

    def _archive_members(self, archive: Entry, container: str) -> dict[str, Entry]:
        found = {}
        for entry, open_member in access.archive_members(archive.path, container, archive.stamp):
            *folders, base = entry.member.split("/")
            if any(folder.endswith(".zarr") for folder in folders) or entry.member in ZARR_MARKERS:
                raise unsupported("it holds a Zarr store", "unpack the archive first")
            if not any(map(is_hidden, folders)) and self._classify(entry, base, open_member) == "wanted":
                found[printable(entry.member)] = entry  # It replaces an earlier namesake, as on unpacking.
            else:
                self._pass_over(entry, base)
        return found


def _order(entry: Entry) -> str:
    path = names.natural_key(unquote(entry.path) if is_web(entry.path) else entry.path)
    return path + names.natural_key(entry.member) if entry.member else path


def _is_result(store: str) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError, ValueError):
        return "distfrag" in json.loads(access.read_path(f"{store}/zarr.json")).get("attributes", {})
    return False
