"""The passes over files that come before any row is numbered: headers, and trial decoding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from distfrag._engine.blocks import Block, Source
from distfrag._engine.memory import MemoryPlan, plan_memory
from distfrag._engine.passes import gather_pass
from distfrag._images.access import READ_AHEAD_FILES, SWEEP_BYTES, Entry, Opener
from distfrag._images.cells import Cells
from distfrag._images.failures import HOLES, reason_for
from distfrag._images.formats import HELD_MEMBER_BYTES, open_reader
from distfrag._images.formats.header import Contents
from distfrag._images.formats.pictures import decode_page, has_header, header_prefix
from distfrag._images.layout import is_small_picture
from distfrag._images.settings import Settings

_MOST_FILES_PER_TASK = 4096
_LEAST_TASKS = 64


def opening_bytes(entries: Sequence[Entry]) -> int:
    """Return what a task may hold of an archive's members."""
    swept = [entry.size for entry in entries if entry.is_swept]
    held = [entry.size for entry in entries if entry.container == "zip" and entry.size <= HELD_MEMBER_BYTES]
    return max(0, min(SWEEP_BYTES, sum(swept)), *swept, *held)


def scan_headers(entries: Sequence[Entry], settings: Settings, max_pixels: int) -> list[Contents | str]:
    """Return what each file holds, or why it cannot be read."""
    plan = plan_memory("reading headers", task_bytes=2 * opening_bytes(entries))
    work = functools.partial(_inspect_block, entries, settings, max_pixels)
    return _over_files(entries, work, "reading headers", plan)


def try_decoding(
    entries: Sequence[Entry], contents: Sequence[Contents], settings: Settings, plan: MemoryPlan
) -> list[str | None]:
    """Return why each file's pixels cannot be used, or None if they can."""
    work = functools.partial(_decode_block, entries, contents, settings)
    return _over_files(entries, work, "checking files", plan)


def _over_files(
    entries: Sequence[Entry], work: Callable[[Block], list], title: str, plan: MemoryPlan
) -> list:
    if not entries:
        return []
    batch = min(_MOST_FILES_PER_TASK, -(-len(entries) // _LEAST_TASKS))
    if swept := [entry.path for entry in entries if entry.is_swept]:
        # A task decompresses such an archive from its start, so few tasks should share one.
        batch = max(batch, len(swept) // len(set(swept)) // 2)
    source = Source(len(entries), batch)
    return [item for part in gather_pass(source, work, title=title, plan=plan, minor=True) for item in part]


def _inspect_block(entries: Sequence[Entry], settings: Settings, max_pixels: int, block: Block) -> list[Any]:
    entries = entries[block.start : block.stop]
    results: list[Contents | str] = []
    checked: dict[Contents, Contents | str] = {}  # Files that are alike share one object.
    prefix, read = b"", {}
    with Opener(entries) as opener:
        for index, entry in enumerate(entries):
            if index % READ_AHEAD_FILES == 0:
                read = opener.read_ahead(range(index, min(len(entries), index + READ_AHEAD_FILES)))
            data = read.get(index)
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


def _accept(contents: Contents, settings: Settings, max_pixels: int) -> Contents | str:
    for header in contents.headers:
        if not header.height * header.width * header.channels * header.n_pages:
            return "it has no pixels"
        if (pixels := math.prod(header.unit_shape)) > max_pixels:
            return (
                f"{pixels:,} pixels of this {header.height}x{header.width} image must be decoded at once, "
                f"and the limit is {max_pixels:,} (--max-pixels raises it; a tiled TIFF needs none)"
            )
    if settings.exif:
        return contents
    return contents._replace(headers=tuple(header._replace(orientation=1) for header in contents.headers))


def _decode_block(
    entries: Sequence[Entry], contents: Sequence[Contents], settings: Settings, block: Block
) -> list[str | None]:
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
