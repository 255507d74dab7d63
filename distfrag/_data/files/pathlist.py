"""Text files of paths: one a line, or a column of a table."""

import csv
import glob
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator

from distfrag._data.files.access import read_path, split_member
from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import is_url
from distfrag._runtime.text import decode_text

_LINES_TO_JUDGE = 100
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
# The titles of a column of paths, the plainest first.
_TITLES = (r"((image|file|full)[ _]?)?paths?", r"files?|(image|file)[ _]?names?", "images?", "names?")


def read_path_list(path: str) -> Iterator[tuple[str, int]]:
    """Give each listed path and its line number. One that does not exist is given as written."""
    text = decode_text(read_path(path), path).replace("\0", "\n")  # As `find -print0` ends its lines.
    lines = io.StringIO(text, newline=None).readlines()
    for number, cell in _path_column(lines, path) or enumerate(lines, 1):
        name = cell.strip().strip(_QUOTES)
        found = name and (_locate(cell.rstrip("\n"), path) or _locate(name, path))
        if found or (name and not name.startswith("#")):
            yield found or _as_listed(name, path), number


def names_images(path: str, suffixes: Collection[str]) -> bool:
    """Tell a list of paths from other text: some line is a path that exists, or ends as an image's name."""
    return any(
        name.rpartition(".")[2].lower() in suffixes or (name.strip("./") and os.path.exists(name))
        for name, _ in itertools.islice(read_path_list(path), _LINES_TO_JUDGE)
    )


def _path_column(lines: list[str], path: str) -> Iterator[tuple[int, str]] | None:
    """Give the numbered cells under a title such as "path", or None if the file is no table."""
    for start, line in enumerate(lines[:_LINES_TO_JUDGE]):
        if line.startswith("#"):
            continue
        if not path.lower().endswith((".csv", ".tsv")) and line.strip() and _locate(line.strip(), path):
            return None  # A plain list, which may well name a folder "images".
        for delimiter in ",;\t":
            titles = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            for pattern in _TITLES:
                columns = [
                    i for i, title in enumerate(titles) if re.fullmatch(pattern, title.strip().lower())
                ]
                if len(columns) > 1:
                    raise InputError(f"line {start + 1} of {path} has two columns of paths; rename one")
                if columns:
                    return _cells(lines, start + 1, delimiter, columns[0], path)
    return None


def _cells(lines: list[str], start: int, delimiter: str, column: int, path: str) -> Iterator[tuple[int, str]]:
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in rows:
            cell = row[column] if column < len(row) else ""
            if "".join(row).strip() and (not row[0].startswith("#") or (cell and _locate(cell, path))):
                yield number, cell if cell.strip() else delimiter.join(row)  # No such file, then.
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {number} of {path} is not a row of a table ({error}); check its quotes"
        ) from None


def _as_listed(name: str, listing: str) -> str:
    is_beside_url = is_url(listing) and not is_url(name) and not os.path.isabs(name)
    return f"{os.path.dirname(listing)}/{name.removeprefix('./')}" if is_beside_url else name


def _file_of(name: str) -> str:
    return split_member(name)[0]


def _locate(name: str, listing: str) -> str | None:
    """Return the local path or pattern that a listed name stands for, if there is one."""
    if is_url(name) or is_url(listing):
        return None
    # A list and a disk may spell an accent in two ways, as one character or as macOS does.
    spellings = dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)])
    return next(filter(None, (_locate_exactly(each, listing) for each in spellings)), None)


def _locate_exactly(name: str, listing: str) -> str | None:
    try:
        os.fsencode(name)
    except UnicodeEncodeError:  # The locale is ASCII, and the names on disk are UTF-8 all the same.
        name = os.fsdecode(name.encode())
    if os.path.isabs(name):
        return name if os.path.exists(_file_of(name)) else None
    folder = os.path.dirname(listing)
    found = [place for place in (os.path.join(folder, name), name) if os.path.exists(_file_of(place))]
    if len(found) == 2 and not os.path.samefile(*map(_file_of, found)):
        raise InputError(
            f"{listing} lists {name}, which exists both beside the list and in the working folder; "
            "write absolute paths, or run from the list's folder"
        )
    if not found and glob.has_magic(name):
        pattern = os.path.join(glob.escape(folder), name)
        return pattern if next(glob.iglob(pattern), None) else None
    return found[0] if found else None
