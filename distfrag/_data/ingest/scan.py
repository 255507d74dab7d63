"""The passes over files that come before any row is numbered: headers, and trial decoding."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from distfrag._data.files.access import SWEEP_BYTES, Entry, Opener
from distfrag._data.files.cells import Cells
from distfrag._data.files.failures import HOLES, Failure, UnreadableError, not_an_image, reason_for
from distfrag._data.files.formats import HELD_MEMBER_BYTES, open_reader
from distfrag._data.files.formats.header import Contents, Header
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
_Seen = TypeVar("_Seen")
_Look: TypeAlias = Callable[[Opener, int], _Seen]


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
