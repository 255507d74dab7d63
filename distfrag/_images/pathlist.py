"""Text files of paths, in the forms in which editors, shells and spreadsheets save them."""

import codecs
import csv
import glob
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from distfrag._errors import InputError
from distfrag._images.access import is_url, open_path

_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_PADDING = " \t\xa0\u200b\ufeff\x1a"
_COLUMN_TITLE = re.compile(r"((image|file|full)?[ _]?(path|name)|file|image)s?", re.IGNORECASE)


def read_path_list(path: str) -> Iterator[tuple[str, int]]:
    """Give each listed path and its line number. One that does not exist is given as written."""
    with open_path(path) as file:
        text = _decode(file.read())
    folder, is_first = os.path.dirname(path), True
    for number, raw in enumerate(re.split("\r\n|[\r\n\0]", text), 1):
        written = _unquote(raw)
        if not written:
            continue
        found = next(filter(None, (_locate(form, folder, path) for form in _spellings(raw, written))), None)
        if found:
            yield found, number
        elif written.startswith(("#", "sep=")):
            continue
        elif not (is_first and _COLUMN_TITLE.fullmatch(written)):
            yield written, number
        is_first = False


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
