"""Text files of paths, in the forms in which editors, shells and spreadsheets save them."""

import codecs
import csv
import glob
import itertools
import os
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from distfrag._errors import InputError
from distfrag._images.access import is_url, open_path

_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_LINES_TO_JUDGE = 100
_PADDING = " \t\xa0\u200b\ufeff\x1a"
_COLUMN_TITLE = re.compile(r"((image|file|full)?[ _]?(path|name)|file|image)s?", re.IGNORECASE)


def read_path_list(path: str) -> Iterator[tuple[str, int]]:
    """Give each listed path and its line number. One that does not exist is given as written."""
    with open_path(path) as file:
        text = _decode(file.read())
    folder = os.path.dirname(path)
    for number, raw in _path_column(re.split("\r\n|[\r\n\0]", text)):
        written = _unquote(raw)
        forms = map(_in_file_system, _spellings(raw, written))
        found = next(filter(None, (_locate(form, folder, path) for form in forms)), None)
        if found or not written.startswith("#"):
            yield found or _in_file_system(written), number


def _path_column(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Give the numbered lines that are not blank, or the cells under a title such as "path"."""
    numbered = [(n, line) for n, line in enumerate(lines, 1) if _unquote(line) and line[:4] != "sep="]
    first = next((index for index, (_, line) in enumerate(numbered) if not line.startswith("#")), 0)
    head = numbered[first][1] if numbered else ""
    if _COLUMN_TITLE.fullmatch(_unquote(head)) and not os.path.exists(_unquote(head)):
        yield from numbered[first + 1 :]
        return
    for delimiter in "\t;,":
        titles = head.split(delimiter)
        columns = [index for index, title in enumerate(titles) if _COLUMN_TITLE.fullmatch(_unquote(title))]
        if len(titles) > 1 and len(columns) == 1:
            for number, line in numbered[first + 1 :]:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                cell = cells[columns[0]] if len(cells) > columns[0] else ""
                yield number, cell if _unquote(cell) else line
            return
    yield from numbered


def names_images(path: str, suffixes: Collection[str]) -> bool:
    """Tell a list of paths from other text: some line is a path that exists, or ends as an image's name."""
    return any(
        name.rpartition(".")[2].lower() in suffixes or (name.strip("./") and os.path.exists(name))
        for name, _ in itertools.islice(read_path_list(path), _LINES_TO_JUDGE)
    )


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if data[1:8:2] == b"\0\0\0\0":
        return data.decode("utf-16-le", "replace")
    return data.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape")


def _unquote(line: str) -> str:
    line = line.lstrip(_PADDING).rstrip(_PADDING + ",;")
    if len(line) > 1 and _QUOTES.get(line[0]) == line[-1]:
        return line[1:-1].replace('""', '"').strip(_PADDING)
    return line


def _spellings(raw: str, written: str) -> Iterator[str]:
    """The names that a line may stand for, the most literal first."""
    if not glob.has_magic(raw) and not is_url(raw):
        yield raw
    if written.startswith("file://"):
        yield unquote(written.removeprefix("file://").removeprefix("localhost"))
        return
    windows = written.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    for name in (written, windows):
        for form in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
            yield os.path.expanduser(form)
            yield form.replace("\\", "/")
    try:
        yield from (words[0] for words in (shlex.split(written), *csv.reader([written])) if len(words) == 1)
    except (ValueError, csv.Error):
        return


def _in_file_system(name: str) -> str:
    """Where the locale cannot spell a name, its bytes on disk are most likely UTF-8."""
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        return os.fsdecode(name.encode("utf-8", "surrogateescape"))
    return name


def _locate(name: str, folder: str, listing: str) -> str | None:
    if is_url(name):
        return name
    beside = os.path.join(folder, name)
    if is_url(beside):
        return beside
    if os.path.isabs(name) and os.path.exists(name):
        return name
    found = [place for place in (beside, name) if os.path.exists(place)]
    if len(found) == 2 and not os.path.samefile(*found):
        raise InputError(
            f"{listing} lists {name}, which exists both beside the list and in the working folder; "
            "write absolute paths, or run from the list's folder"
        )
    if not found and glob.has_magic(name):
        patterns = (os.path.join(glob.escape(folder), name), name)
        found = [pattern for pattern in patterns if next(glob.iglob(pattern), None) or "**" in name]
    return found[0] if found else None
