"""Trees of files on a disk, in a bucket or on a web server, behind one interface."""

import contextlib
import fnmatch
import functools
import glob
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from distfrag._data.files.names import is_hidden
from distfrag._runtime.remote import ZARR_MARKERS, details_of, probe, retrying, system_of, web_listing


class Node(NamedTuple):
    """`real` is the path without links. `size` and `stamp` change when the content does."""

    path: str
    real: str
    kind: Literal["file", "folder", "special"]
    size: int = 0
    stamp: int = 0
    is_link: bool = False


class Tree:
    """One search's view of a bucket, or any other of fsspec's file systems. It remembers its listings."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._children: dict[str, dict[str, str]] = {}

    def node(self, path: str) -> Node:
        """Raise FileNotFoundError if there is nothing at `path`."""
        if path in self._nodes:
            return self._nodes[path]
        system, inner = system_of(path)
        system.invalidate_cache()
        url, details = system.unstrip_protocol(inner).rstrip("/"), details_of(path)
        # Some writers mark a folder by an empty object of its name.
        if details["type"] == "directory" or (not details["size"] and self.children(url)):
            return Node(url, url, "folder")
        return _file(url, details)

    def children(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        """Return the path of each name in a folder. `deep` says that all below it will be listed too."""
        if folder not in self._children:
            system, path = system_of(folder)
            search = system.find if deep else system.ls
            found = retrying(folder, lambda: search(path, detail=True))
            self._children[folder] = {}
            for details in found.values() if deep else found:
                self._remember(system.unstrip_protocol(details["name"]), details, folder)
        return self._children[folder]

    def _remember(self, url: str, details: dict, top: str) -> None:
        is_folder, url = details["type"] == "directory" or url.endswith("/"), url.rstrip("/")
        while url.startswith(f"{top}/") and (is_folder or url not in self._nodes):
            self._nodes[url] = Node(url, url, "folder") if is_folder else _file(url, details)
            parent, _, name = url.rpartition("/")
            self._children.setdefault(parent, {})[name] = url
            is_folder, url = True, parent

    def has(self, path: str) -> bool:
        return probe(path) is not None

    def is_folder(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return self.node(path).kind == "folder"
        return False

    def is_pattern(self, path: str) -> bool:
        return glob.has_magic(path) and not self.has(path)

    def base_name(self, path: str) -> str:
        return path.rpartition("/")[2]

    def measured(self, folder: Node) -> Node:
        """Return a folder with the size and the stamp of all its files, as if it were one."""
        (system, root), on_error = system_of(folder.path), "omit" if isinstance(self, Disk) else "raise"

        def measure() -> Node:
            size, stamp = 0, 0
            for _, _, files in system.walk(root, detail=True, on_error=on_error):
                size += sum(details["size"] for details in files.values())
                stamp ^= _stamp(files[name] for name in sorted(files)) if files else 0
            return folder._replace(size=size, stamp=stamp)

        return retrying(folder.path, measure)

    def matches(self, pattern: str) -> Iterator[str]:
        """Like glob, but ** ends on links that loop, and a name that exists stands for itself."""
        parts = pattern.split("/")
        first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
        return self._matches("/".join(parts[:first]) or ("/" if first else "."), parts[first:], set())

    def _matches(self, path: str, parts: Sequence[str], seen: set[tuple[str, int]]) -> Iterator[str]:
        if not parts:
            yield path
            return
        if not self.is_folder(path):
            return
        (part, *rest), folder = parts, self.node(path)
        if not glob.has_magic(part):
            if self.is_folder(child := f"{path}/{part}") or self.has(child):
                yield from self._matches(child, rest, seen)
            return
        try:
            children = self.children(folder.path, deep=part == "**")
        except PermissionError:
            return
        if part == "**" and rest:
            if (folder.real, len(rest)) not in seen and children.keys().isdisjoint(ZARR_MARKERS):
                seen.add((folder.real, len(rest)))
                yield from self._matches(path, rest, seen)
                for name in sorted(children):
                    yield from () if is_hidden(name) else self._matches(children[name], parts, seen)
            return
        part = self.base_name(part)
        for name in [part] if part in children else sorted(fnmatch.filter(children, part)):
            if part.startswith(".") or not is_hidden(name):
                yield from self._matches(children[name], rest, seen)


class Disk(Tree):
    """The local files, which may be links and may be millions, are asked for without fsspec."""

    def __init__(self) -> None:
        self._real_folder = functools.cache(lambda folder: os.path.realpath(f"{folder}/").rstrip("/"))

    def node(self, path: str) -> Node:
        status = os.lstat(path)
        if is_link := stat.S_ISLNK(status.st_mode):
            status = os.stat(path)
        is_folder, (folder, _, base) = stat.S_ISDIR(status.st_mode), path.rpartition("/")
        real = os.path.realpath(path) if is_link or is_folder else f"{self._real_folder(folder)}/{base}"
        if stat.S_ISREG(status.st_mode):
            return Node(path, real, "file", status.st_size, status.st_mtime_ns, is_link)
        return Node(path, real, "folder" if is_folder else "special", is_link=is_link)

    def children(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        with os.scandir(folder) as scan:
            return {child.name: child.path for child in scan}

    def has(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)


class Web(Tree):
    """A server that may give listings as pages of links. Paths are URLs, with their names escaped."""

    def __init__(self) -> None:
        super().__init__()
        self._listed: dict[str, bool] = {}  # Whether each path that a listing named is a folder.

    def node(self, path: str) -> Node:
        if path not in self._listed:
            details = None if path.endswith("/") else probe(path)
            if details and not _is_page(details):
                return _file(path, details)
            if "?" not in path and self.children(folder := path.rstrip("/")):
                return Node(folder, folder, "folder")
            if "." not in self.base_name(path) and _is_page(details_of(path)):  # A listing of nothing.
                return Node(path, path, "folder")
        # For a file that is refused, this raises the server's reason.
        return Node(path, path, "folder") if self._listed.get(path) else _file(path, details_of(path))

    def children(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        """Of a Zarr store, only the file that marks it is given, which a listing may well leave out."""
        if folder not in self._children:
            marker = next((name for name in ZARR_MARKERS if self.has(f"{folder}/{name}")), None)
            children = {}
            for name, is_folder in ({marker: False} if marker else web_listing(folder)).items():
                children[name] = f"{folder}/{quote(name, errors='surrogateescape')}"
                self._listed[children[name]] = is_folder
            self._children[folder] = children
        return self._children[folder]

    def has(self, path: str) -> bool:
        details = probe(path)
        return details is not None and not _is_page(details)

    def is_folder(self, path: str) -> bool:
        return self._listed[path] if path in self._listed else bool(self.children(path.rstrip("/")))

    def is_pattern(self, path: str) -> bool:
        return "?" not in path and glob.has_magic(urlsplit(path).path) and not self.has(path)

    def base_name(self, path: str) -> str:
        return unquote(path.partition("?")[0].rpartition("/")[2], errors="surrogateescape")

    def measured(self, folder: Node) -> Node:
        """The chunks of a Zarr store may not be listed, so its marker stands for them."""
        marker = self.node(*self.children(folder.path).values())
        return folder._replace(size=marker.size, stamp=marker.stamp)


def _is_page(details: dict) -> bool:
    return details.get("mimetype") == "text/html"


def _file(url: str, details: dict) -> Node:
    return Node(url, url, "file", details["size"], _stamp([details]))


def _stamp(files: Iterable[dict]) -> int:
    keys = ("name", "size", "mtime", "ETag", "etag", "updated")
    text = repr([[details.get(key) for key in keys] for details in files])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
