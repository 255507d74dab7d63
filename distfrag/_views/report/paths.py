"""Paths as a report shows them: from their common folder, since the page is passed on to other people."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distfrag._runtime.stores.arrays import ChunkedArray

_FOLDER = re.compile(r".*(/|::)", re.DOTALL)  # An archive is the folder of its members.
_ROOT = re.compile(r"/|\w+://")
_FOLDERS_IN_TEXT = re.compile(r"""(?<![^\s'"(=])(?:/|\w+://)(?:[^\s/]+/)+""")


def common_folder(names: ChunkedArray, chunks: Iterable[int] | None = None) -> str:
    """Return the folder that holds all these files, or those of some chunks, with its closing separator."""
    chunks = range(names.n_chunks) if chunks is None else chunks
    ends = [end(chunk) for chunk in map(names.read_chunk, chunks) for end in (min, max)]
    folder = _FOLDER.match(os.path.commonprefix(ends))  # noqa: RUF071  (It is cut at a separator.)
    return folder[0] if folder else ""


def own_name(folder: str) -> str:
    """Return the last part of a folder's path."""
    return folder.removesuffix("::").rstrip("/").rpartition("/")[2]


def path_from(folder: str, path: str) -> str:
    """A local file that lies elsewhere keeps only its name."""
    rest = path.removeprefix(folder)
    return own_name(rest) if rest.startswith("/") else rest


def without_folders(value: Any, folders: Sequence[str]) -> Any:
    """Return a value of a manifest with each path in it shown from the first of the folders that holds it."""
    if isinstance(value, Mapping):
        return {
            without_folders(name, folders): without_folders(each, folders) for name, each in value.items()
        }
    if isinstance(value, list):
        return [without_folders(each, folders) for each in value]
    if not isinstance(value, str):
        return value
    for folder in folders:
        value = value.replace(folder, "") if own_name(folder) else value
    return own_name(value) if _ROOT.match(value) else _FOLDERS_IN_TEXT.sub("", value)
