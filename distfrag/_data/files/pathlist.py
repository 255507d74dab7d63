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


_VERDICTS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "0", "0.0"), False
)


class Listed(NamedTuple):
    """A path as found or, if it does not exist, as written. Empty `pages` stand for all."""

    name: str
    line: int
    pages: tuple[int, ...]


class _Row(NamedTuple):
    line: int
    path: str
    keep: str = "true"
    page: str = ""


def read_path_list(path: str, *, is_parquet: bool = False) -> Iterator[Listed]:
    """Give each listed path once. In a table with a column `keep`, only the rows that say so count."""
    kept: dict[str, tuple[int, list[int]]] = {}
    for line, cell, keep, page in (_parquet_rows if is_parquet else _text_rows)(path):
        if (verdict := _VERDICTS.get(keep.strip().lower())) is None:
            raise InputError(f"line {line} of {path} has {keep!r} in its column 'keep'; write true or false")
        if not (number := re.fullmatch(r"\s*(\d*)(\.0*)?\s*", page)) and verdict:
            raise InputError(f"line {line} of {path} has {page!r} in its column 'page'; write a whole number")
        if verdict and number:
            kept.setdefault(cell, (line, []))[1].extend([int(number[1])] if number[1] else [])
    for cell, (line, pages) in kept.items():
        name = cell.strip().strip(_QUOTES)
        found = name and (_locate(cell, path) or _locate(name, path))
        if found or (name and not name.startswith("#")):
            yield Listed(found or _as_listed(name, path), line, tuple(pages))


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
            has_verdicts = "keep" in titles and "patch" not in titles
            return paths + [
                titles.index(name) for name in ("keep", "page") if has_verdicts and name in titles
            ]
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


def _table_rows(
    lines: list[str], start: int, delimiter: str, columns: list[int], path: str
) -> Iterator[_Row]:
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in rows:
            cell, *others = (row[column] if column < len(row) else "" for column in columns)
            if "".join(row).strip() and (not row[0].startswith("#") or (cell and _locate(cell, path))):
                yield _Row(
                    number, cell if cell.strip() else delimiter.join(row), *others
                )  # No such file, then.
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {number} of {path} is not a row of a table ({error}); check its quotes"
        ) from None


def _as_listed(name: str, listing: str) -> str:
    if not is_url(listing) or is_url(name) or os.path.isabs(name):
        return name
    file, separator, member = name.removeprefix("./").partition(MEMBER_SEPARATOR)
    folder = os.path.dirname(listing.partition("?")[0] if is_web(listing) else listing)
    return f"{folder}/{quote(file, safe='/*') if is_web(listing) else file}{separator}{member}"


def _file_of(name: str) -> str:
    return split_member(name)[0]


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
