"""The passes over files that come before any row is numbered: headers, and trial decoding."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence

from distfrag._data.files.access import READ_AHEAD_FILES, SWEEP_BYTES, Entry, Opener
from distfrag._data.files.cells import Cells
from distfrag._data.files.failures import HOLES, Failure, reason_for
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


def opening_bytes(entries: Sequence[Entry]) -> int:
    """Return what a task may hold of an archive's members."""
    swept = [entry.size for entry in entries if entry.is_swept]
    held = [entry.size for entry in entries if entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES]
    cells = [entry.size for entry in entries if entry.container == "parquet"]
    page = max(cells, default=0) * min(len(cells), _ROWS_PER_PARQUET_PAGE)
    listed = max(Counter(entry.path for entry in entries if entry.container == "zip").values(), default=0)
    return max(page, min(SWEEP_BYTES, sum(swept)), *swept, *held) + _BYTES_PER_LISTED * listed


def scan_headers(entries: Sequence[Entry], settings: Settings, max_pixels: int) -> list[Contents | Failure]:
    """Return what each file holds, or why it cannot be read."""
    plan = plan_memory("reading headers", task_bytes=2 * opening_bytes(entries))
    work = functools.partial(_inspect_block, entries, settings, max_pixels)
    return over_files(entries, work, "reading headers", plan)


def try_decoding(
    entries: Sequence[Entry], contents: Sequence[Contents], settings: Settings, plan: MemoryPlan
) -> list[Failure | None]:
    """Return why each file's pixels cannot be used, or None if they can."""
    work = functools.partial(_decode_block, entries, contents, settings)
    return over_files(entries, work, "checking files", plan)


def over_files(entries: Sequence[Entry], work: Callable[[Block], list], title: str, plan: MemoryPlan) -> list:
    if not entries:
        return []
    batch = min(_MOST_FILES_PER_TASK, -(-len(entries) // _LEAST_TASKS))
    if swept := [entry.path for entry in entries if entry.is_swept]:
        # A task decompresses such an archive from its start, so few tasks should share one.
        batch = max(batch, len(swept) // len(set(swept)) // 2)
    if any(entry.container == "parquet" for entry in entries):  # A task reads from the start of a row group.
        batch = max(batch, _ROWS_PER_PARQUET_PAGE)
    source = Source(len(entries), batch)
    return [item for part in gather_pass(source, work, title=title, plan=plan, minor=True) for item in part]


def _inspect_block(
    entries: Sequence[Entry], settings: Settings, max_pixels: int, block: Block
) -> list[Contents | Failure]:
    entries = entries[block.start : block.stop]
    results: list[Contents | Failure] = []
    checked: dict[Contents, Contents | Failure] = {}  # Files that are alike share one object.
    prefix, read = b"", {}
    with Opener(entries) as opener:
        for index, entry in enumerate(entries):
            if index % READ_AHEAD_FILES == 0:
                read = opener.read_ahead(range(index, min(len(entries), index + READ_AHEAD_FILES)))
            data = None if entry.beside or entry.member else read.get(index)
            if data and has_header(prefix, data):
                results.append(results[-1])
                continue
            try:
                with open_reader(opener, entries, index, settings.axes, data) as reader:
                    contents = reader.inspect()
            except Exception as error:  # Decoders raise many kinds.
                results.append(reason_for(error, entry.name))
                prefix = b""
                continue
            if is_new := contents not in checked:
                checked[contents] = _accept(contents, settings, max_pixels)
            results.append(checked[contents])
            prefix = header_prefix(contents.headers[0], data) if data and not is_new else b""
    return results


def _accept(contents: Contents, settings: Settings, max_pixels: int) -> Contents | Failure:
    headers = tuple(as_read(header, settings) for header in contents.headers)
    for header in headers:
        if not header.height * header.width * header.channels * header.n_pages:
            return Failure("no_image", "it has no pixels")
        page = header.height * header.width if header.resized else 0
        if (pixels := max(page, math.prod(header.unit_shape))) > max_pixels:
            return Failure(
                "too_large",
                f"{pixels:,} pixels of this {header.height}x{header.width} image must be decoded at once, "
                f"and the limit is {max_pixels:,}",
                "raise `max_pixels`, or " + ("leave out `resize`" if page else "save it as a tiled TIFF"),
            )
    notes = contents.notes
    if contents.headers[0].placement.rpcs and not headers[0].placement.rpcs:
        notes += ("its camera model (RPC) was not kept, since the image was turned or resized",)
    return Contents(headers, notes)


def as_read(header: Header, settings: Settings) -> Header:
    """Return a file's own header as the settings change it."""
    header = as_set(header, settings)
    if settings.resize and settings.resize != header.upright_shape:
        header = header._replace(resized=settings.resize)
    if header.orientation == 1 and not header.resized:
        return header
    return header._replace(placement=header.placement.regridded(to_stored(header)))


def _decode_block(
    entries: Sequence[Entry], contents: Sequence[Contents], settings: Settings, block: Block
) -> list[Failure | None]:
    entries, results = entries[block.start : block.stop], []
    with Opener(entries) as opener:
        for index, entry in enumerate(entries):
            try:
                headers, holes = contents[block.start + index].headers, []
                if is_small_picture(headers[0]):
                    decode_page(headers[0], opener.read(index))
                else:
                    with open_reader(opener, entries, index, settings.axes) as reader:
                        holes = [Cells(reader, header, settings).has_holes() for header in headers]
                results.append(HOLES if any(holes) and settings.nodata == "fail" else None)
            except Exception as error:
                results.append(reason_for(error, entry.name))
    return results
