"""Deciding `transparency="auto"` once for a collection, so that all its files get the same bands."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from distfrag._data.files import alpha
from distfrag._data.files.access import Entry, Opener
from distfrag._data.files.cells import reading_bytes
from distfrag._data.files.failures import Failure
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Contents, Reader
from distfrag._data.files.pixels import as_set
from distfrag._data.files.settings import Settings
from distfrag._data.ingest.scan import opening_bytes, over_files
from distfrag._runtime.memory import plan_memory

_FILES_TO_JUDGE = 16
_RASTERS = {"TIFF", "JPEG2000"}
_JUDGING_BYTES = 32 << 20
_BAND = "the band that is marked as alpha holds data, and was read as a band (`transparency` decides that)"
_Seen = TypeVar("_Seen")
_Files = Sequence[tuple[Entry, Contents]]


def settle(
    entries: Sequence[Entry], contents: list[Contents], settings: Settings, masks_drawings: bool
) -> tuple[Settings, list[Contents]]:
    """Return the settings and the contents to read by. For drawings `auto` stays, and picks their grounds."""
    kinds = {each for each in set(contents) if any(header.alpha is not None for header in each.headers)}
    if settings.transparency != "auto" or not kinds:
        return settings, contents
    files = [(entry, each) for entry, each in zip(entries, contents, strict=True) if each in kinds]
    judged = files[:: -(-len(files) // _FILES_TO_JUDGE)]
    roles = _look_at(judged, settings, alpha.role)
    rasters = [(entry, each) for entry, each in files if each.headers[0].format in _RASTERS]
    if "data" not in roles and len(judged) < len(files):  # Much of a mosaic may be blank, or masked.
        judged, roles = judged + rasters, roles + _look_at(rasters, settings, alpha.role)
    # A translucent picture among others is no reason to look for bands in them all, but a raster is.
    formats = {
        each.headers[0].format for (_, each), role in zip(judged, roles, strict=True) if role == "data"
    }
    is_mostly_data = 2 * roles.count("data") > len(roles) - roles.count(None) and len(files) == len(entries)
    if is_mostly_data or formats & _RASTERS:
        settings = replace(settings, transparency="band")
        headers = {each: tuple(as_set(header, settings) for header in each.headers) for each in kinds}
        changed = {each: Contents(headers[each], (*each.notes, _BAND)) for each in kinds}
        return settings, [changed.get(each, each) for each in contents]
    if masks_drawings or _are_masks(files, roles, settings):
        return replace(settings, transparency="ignore"), contents
    large = [(entry, each) for entry, each in files if any(map(alpha.is_judged_in_part, each.headers))]
    grounded = dict(
        zip((entry for entry, _ in large), _look_at(large, settings, alpha.with_grounds), strict=True)
    )
    return settings, [grounded.get(entry) or each for entry, each in zip(entries, contents, strict=True)]


def _are_masks(files: _Files, roles: list[alpha.Role | None], settings: Settings) -> bool:
    """A drawing that is taken for a mask is lost, so off a map the sample's word is checked on every file."""
    if not set(roles) <= {"mask", None}:
        return False
    pictures = [(entry, each) for entry, each in files if not each.headers[0].placement.transform]
    if pictures and ("mask" not in roles or settings.nodata == "fail"):
        return False
    return len(files) <= _FILES_TO_JUDGE or set(_look_at(pictures, settings, alpha.role)) <= {"mask", None}


def _look_at(
    files: _Files, settings: Settings, look: Callable[[Reader, Contents], _Seen]
) -> list[_Seen | None]:
    """Return what `look` sees in each file. A bad one gives None, and is reported when it is cut."""
    entries, window = [entry for entry, _ in files], replace(settings, size=None, frame=(0, 0, 1024, 1024))
    most = max((reading_bytes(header, window) for _, each in files for header in each.headers), default=0)
    plan = plan_memory("looking at alpha", task_bytes=most + _JUDGING_BYTES + 2 * opening_bytes(entries))
    work = functools.partial(_look_at_file, look, [each for _, each in files], settings.axes)
    return [
        None if isinstance(each, Failure) else each
        for each in over_files(entries, work, "looking at alpha", plan)
    ]


def _look_at_file(
    look: Callable[[Reader, Contents], _Seen],
    contents: list[Contents],
    axes: str | None,
    opener: Opener,
    index: int,
) -> _Seen:
    with open_reader(opener, index, axes) as reader:
        return look(reader, contents[index])
