"""Lists of paths: one a line, or a column of a table in CSV or Parquet."""

import csv
import glob
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from distfrag._data.files.access import MEMBER_SEPARATOR, open_path, read_path, split_member
from distfrag._data.files.names import unescaped
from distfrag._runtime.errors import InputError
from distfrag._runtime.remote import is_url, is_web
from distfrag._runtime.text import decode_text

_LINES_TO_JUDGE = 100
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
# The titles of a column of paths, the plainest first.
_TITLES = (r"((image|file|full)[ _]?)?paths?", r"files?|(image|file)[ _]?names?", "images?", "names?")
_YES, _NO = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")


class _Row(NamedTuple):
    line: int
    path: str
    keep: str = "true"
    page: str = ""


def read_path_list(path: str, *, is_parquet: bool = False) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    """Give each listed path once, as found or else as written, with its line and its pages (none for all).

    In a table with a column `keep`, only the rows that say so count.
    """
    kept: dict[str, tuple[int, list[int]]] = {}
    for line, cell, keep, page in (_parquet_rows if is_parquet else _text_rows)(path):
        if keep.strip().lower() in _NO:
            continue
        if keep.strip().lower() not in _YES:
            raise InputError(f"line {line} of {path} has {keep!r} in its column 'keep'; write true or false")
        if not (number := re.fullmatch(r"\s*(\d*)(\.0*)?\s*", page)):
            raise InputError(f"line {line} of {path} has {page!r} in its column 'page'; write a whole number")
        kept.setdefault(cell, (line, []))[1].extend([int(number[1])] if number[1] else [])
    for cell, (line, pages) in kept.items():
        name = cell.strip().strip(_QUOTES)
        found = name and (_locate(cell, path) or _locate(name, path))
        if found or (name and not name.startswith("#")):
            yield found or _as_listed(name, path), line, tuple(pages)


def names_files(path: str, suffixes: Collection[str]) -> bool:
    """Tell a list of paths from other text: some line is a path that exists, or has one of these suffixes."""
    return any(
        name.rpartition(".")[2].lower() in suffixes or (name.strip("./") and os.path.exists(name))
        for name, _, _ in itertools.islice(read_path_list(path), _LINES_TO_JUDGE)
    )


def _columns(titles: Sequence[str], where: str) -> list[int]:
    """Return the places of a `_Row`'s cells among a table's columns. There are none without one of paths."""
    titles = [title.strip().lower() for title in titles]
    for pattern in _TITLES:
        paths = [place for place, title in enumerate(titles) if re.fullmatch(pattern, title)]
        if len(paths) > 1:
            raise InputError(f"{where} has two columns of paths; rename one")
        if paths:  # In a table of patches, `keep` is said of a patch and not of its file.
            others = ("keep", "page") if "keep" in titles and "patch" not in titles else ()
            return paths + [titles.index(name) for name in others if name in titles]
    return []


def _parquet_rows(path: str) -> Iterator[_Row]:
    import pyarrow.parquet

    with open_path(path) as file:
        table = pyarrow.parquet.ParquetFile(file)
        titles, lines = table.schema_arrow.names, itertools.count(1)
        if wanted := [titles[place] for place in _columns(titles, path)]:
            for batch in table.iter_batches(columns=wanted):
                for cells in zip(*(batch[title].to_pylist() for title in wanted), strict=True):
                    yield _Row(next(lines), *map(str, cells))


def _text_rows(path: str) -> Iterator[_Row]:
    text = decode_text(read_path(path), path).replace("\0", "\n")  # As `find -print0` ends its lines.
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:_LINES_TO_JUDGE]):
        if line.startswith("#"):
            continue
        if not path.lower().endswith((".csv", ".tsv")) and line.strip() and _locate(line.strip(), path):
            break  # A plain list, which may well name a folder "images".
        for delimiter in ",;\t":
            titles = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            if columns := _columns(titles, f"line {start + 1} of {path}"):
                return _table_rows(lines, start + 1, delimiter, columns, path)
    return (_Row(number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1))


def _table_rows(lines: list[str], start: int, delimiter: str, places: list[int], path: str) -> Iterator[_Row]:
    """A row without a path is given whole, to be reported as no such file."""
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in rows:
            cell, *others = (row[place] if place < len(row) else "" for place in places)
            if "".join(row).strip() and (not row[0].startswith("#") or (cell and _locate(cell, path))):
                yield _Row(line, cell if cell.strip() else delimiter.join(row), *others)
            line = start + rows.line_num + 1
    except csv.Error as why:
        raise InputError(f"line {line} of {path} is not a row of a table ({why}); check its quotes") from None


def _as_listed(name: str, listing: str) -> str:
    if not is_url(listing) or is_url(name) or os.path.isabs(name):
        return name
    file, separator, member = name.removeprefix("./").partition(MEMBER_SEPARATOR)
    folder = os.path.dirname(listing.partition("?")[0] if is_web(listing) else listing)
    return f"{folder}/{quote(file, safe='/*') if is_web(listing) else file}{separator}{member}"


def _locate(name: str, listing: str) -> str | None:
    """Return the local path or pattern that a listed name stands for, if there is one."""
    if is_url(name) or is_url(listing):
        return None
    # A list and a disk may spell an accent in two ways, as one character or as macOS does.
    accents = unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    spellings = dict.fromkeys([name, *accents, unescaped(name)])
    return next(filter(None, (_locate_exactly(each, listing) for each in spellings)), None)


def _locate_exactly(name: str, listing: str) -> str | None:
    try:
        os.fsencode(name)
    except UnicodeEncodeError:  # The locale is ASCII, and the names on disk are UTF-8 all the same.
        name = os.fsdecode(name.encode())
    folder = os.path.dirname(listing)
    files = {place: split_member(place)[0] for place in (os.path.join(folder, name), name)}
    found = [place for place, file in files.items() if os.path.exists(file)]
    if len(found) == 2 and not os.path.samefile(*files.values()):
        raise InputError(
            f"{listing} lists {name}, which exists both beside the list and in the working folder; "
            "write absolute paths, or run from the list's folder"
        )
    if not found and glob.has_magic(name) and not os.path.isabs(name):
        pattern = os.path.join(glob.escape(folder), name)
        return pattern if next(glob.iglob(pattern), None) else None
    return found[0] if found else None
