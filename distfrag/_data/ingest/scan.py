"""The passes over files that come before any row is numbered: headers, trial decoding, and alpha."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from distfrag._data.files import alpha
from distfrag._data.files.access import SWEEP_BYTES, Entry, Opener
from distfrag._data.files.cells import Cells, reading_bytes
from distfrag._data.files.failures import HOLES, Failure, UnreadableError, not_an_image, reason_for
from distfrag._data.files.formats import HELD_MEMBER_BYTES, open_reader
from distfrag._data.files.formats.header import Contents, Header, Reader
from distfrag._data.files.formats.pictures import decode_page, has_header, header_prefix
from distfrag._data.files.pixels import as_set, to_stored
from distfrag._data.files.settings import Settings
from distfrag._data.ingest.layout import is_small_picture
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.passes import gather_pass

_MOST_FILES_PER_TASK = 4096
_LEAST_TASKS = 64
_BYTES_PER_LISTED = 600  # A member in the directory of a zip.
_ROWS_PER_PARQUET_PAGE = 1024  # Arrow's writer looks at the size of a page only so often.
_FILES_TO_JUDGE = 16
_RASTERS = {"TIFF", "JPEG2000"}
_JUDGING_BYTES = 32 << 20
_BAND = "the band that is marked as alpha holds data, and was read as a band (`transparency` decides that)"
_Files: TypeAlias = Sequence[tuple[Entry, Contents]]
_Seen = TypeVar("_Seen")
_Look: TypeAlias = Callable[[Opener, int], _Seen]
_Judge: TypeAlias = Callable[[Reader, Contents], _Seen]


def opening_bytes(entries: Sequence[Entry]) -> int:
    """Return what a task may hold of an archive's members."""
    entries = [entry for entry in entries if entry.container]
    swept = [entry.size for entry in entries if entry.is_swept]
    held = [entry.size for entry in entries if entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES]
    cells = [entry.size for entry in entries if entry.container == "parquet"]
    page = max(cells, default=0) * min(len(cells), _ROWS_PER_PARQUET_PAGE)
    listed = max(Counter(entry.path for entry in entries if entry.container == "zip").values(), default=0)
    return max(page, min(SWEEP_BYTES, sum(swept)), *swept, *held) + _BYTES_PER_LISTED * listed


def over_files(
    entries: Sequence[Entry], look: _Look[_Seen], title: str, plan: MemoryPlan
) -> list[_Seen | Failure]:
    """Return what `look` sees in each file, or why it cannot be read. Each task has its own copy of it."""
    if not entries:
        return []
    batch = min(_MOST_FILES_PER_TASK, -(-len(entries) // _LEAST_TASKS))
    if swept := [entry.path for entry in entries if entry.is_swept]:
        # A task decompresses such an archive from its start, so few tasks should share one.
        batch = max(batch, len(swept) // len(set(swept)) // 2)
    if any(entry.container == "parquet" for entry in entries):  # A task reads from the start of a row group.
        batch = max(batch, _ROWS_PER_PARQUET_PAGE)
    source, work = Source(len(entries), batch), functools.partial(_look_at_block, entries, look)
    return [item for part in gather_pass(source, work, title=title, plan=plan, minor=True) for item in part]


def _look_at_block(entries: Sequence[Entry], look: _Look[_Seen], block: Block) -> list[_Seen | Failure]:
    seen: list[_Seen | Failure] = []
    look = copy.copy(look)
    with Opener(entries) as opener:
        for index in opener.ahead(range(block.start, block.stop)):
            try:
                seen.append(look(opener, index))
            except Exception as error:  # Decoders raise many kinds.
                seen.append(reason_for(error, entries[index].name))
    return seen


def scan_headers(entries: Sequence[Entry], settings: Settings, max_pixels: int) -> list[Contents | Failure]:
    plan = plan_memory("reading headers", task_bytes=2 * opening_bytes(entries))
    return over_files(entries, _Inspector(settings, max_pixels), "reading headers", plan)


@dataclass
class _Inspector:
    """Files that are alike share one answer, and one that begins as the last did is not parsed."""

    settings: Settings
    max_pixels: int
    prefix: bytes = b""
    last: Contents | None = None

    def __call__(self, opener: Opener, index: int) -> Contents:
        entry = opener.entries[index]
        data = None if entry.beside or entry.member else opener.held.get(index)
        if not (self.last and data and has_header(self.prefix, data)):
            with open_reader(opener, index, self.settings.axes) as reader:
                contents = _accept(reader.inspect(), self.settings, self.max_pixels)
            self.prefix = header_prefix(contents.headers[0], data) if data and contents is self.last else b""
            self.last = contents
        return self.last


@functools.lru_cache(maxsize=1024)
def _accept(contents: Contents, settings: Settings, max_pixels: int) -> Contents:
    headers = tuple(as_read(header, settings) for header in contents.headers)
    for header in headers:
        if not header.height * header.width * header.channels * header.n_pages:
            raise not_an_image("it has no pixels")
        page = header.height * header.width if header.resized else 0
        if (pixels := max(page, math.prod(header.unit_shape))) > max_pixels:
            reason = f"{pixels:,} pixels of this {header.height}x{header.width} image must be decoded at once"
            cure = "raise `max_pixels`, or " + ("leave out `resize`" if page else "save it as a tiled TIFF")
            raise UnreadableError(Failure("too_large", f"{reason}, and the limit is {max_pixels:,}", cure))
    return Contents(headers, contents.notes)


def as_read(header: Header, settings: Settings) -> Header:
    """Return a file's own header as the settings change it."""
    header = as_set(header, settings)
    if settings.resize and settings.resize != header.upright_shape:
        header = header._replace(resized=settings.resize)
    if header.orientation == 1 and not header.resized:
        return header
    return header._replace(placement=header.placement.regridded(to_stored(header)))


def try_decoding(contents: Sequence[Contents], settings: Settings, opener: Opener, index: int) -> None:
    """Raise if a file's pixels cannot be used."""
    headers = contents[index].headers
    if is_small_picture(headers[0]) and headers[0].format != "TIFF" and headers[0].nodata is None:
        decode_page(headers[0], opener.read(index))
        return
    with open_reader(opener, index, settings.axes) as reader:
        holes = [Cells(reader, header, settings).has_holes() for header in headers]
    if any(holes) and settings.nodata == "fail":
        raise UnreadableError(HOLES)


def settle(
    entries: Sequence[Entry], contents: list[Contents], settings: Settings, masks_drawings: bool
) -> tuple[Settings, list[Contents]]:
    """Decide `transparency="auto"` once for a collection, so that all its files get the same bands.

    Return the settings and the contents to read by. For drawings `auto` stays, and picks their grounds.
    """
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
    with_data = [each for (_, each), role in zip(judged, roles, strict=True) if role == "data"]
    is_mostly_data = 2 * len(with_data) > len(roles) - roles.count(None) and len(files) == len(entries)
    if is_mostly_data or any(each.headers[0].format in _RASTERS for each in with_data):
        settings = replace(settings, transparency="band")
        headers = {each: tuple(as_set(header, settings) for header in each.headers) for each in kinds}
        changed = {each: Contents(headers[each], (*each.notes, _BAND)) for each in kinds}
        return settings, [changed.get(each, each) for each in contents]
    if masks_drawings or _are_masks(files, roles, settings):
        return replace(settings, transparency="ignore"), contents
    large = [(entry, each) for entry, each in files if any(map(alpha.is_judged_in_part, each.headers))]
    grounded = dict(zip(large, _look_at(large, settings, alpha.with_grounds), strict=True))
    return settings, [grounded.get(file) or file[1] for file in zip(entries, contents, strict=True)]


def _are_masks(files: _Files, roles: list[alpha.Role | None], settings: Settings) -> bool:
    """A drawing that is taken for a mask is lost, so off a map the sample's word is checked on every file."""
    if not set(roles) <= {"mask", None}:
        return False
    pictures = [(entry, each) for entry, each in files if not each.headers[0].placement.transform]
    if pictures and ("mask" not in roles or settings.nodata == "fail"):
        return False
    return len(files) <= _FILES_TO_JUDGE or set(_look_at(pictures, settings, alpha.role)) <= {"mask", None}


def _look_at(files: _Files, settings: Settings, look: _Judge[_Seen]) -> list[_Seen | None]:
    """Return what `look` sees in each file. A bad one gives None, and is reported when it is cut."""
    entries, window = [entry for entry, _ in files], replace(settings, size=None, frame=(0, 0, 1024, 1024))
    most = max((reading_bytes(header, window) for _, each in files for header in each.headers), default=0)
    plan = plan_memory("looking at alpha", task_bytes=most + _JUDGING_BYTES + 2 * opening_bytes(entries))
    seen = over_files(entries, functools.partial(_look_in, look, files, settings), "looking at alpha", plan)
    return [None if isinstance(each, Failure) else each for each in seen]


def _look_in(look: _Judge[_Seen], files: _Files, settings: Settings, opener: Opener, index: int) -> _Seen:
    with open_reader(opener, index, settings.axes) as reader:
        return look(reader, files[index][1])
