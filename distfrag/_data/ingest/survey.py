"""What a collection holds and what ingesting it takes, known before anything is written."""

import functools
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from distfrag._data.files.access import Entry
from distfrag._data.files.cells import reading_bytes
from distfrag._data.files.failures import Failure, bad_file, printable
from distfrag._data.files.find import Listing
from distfrag._data.files.formats.header import Contents, Header
from distfrag._data.files.names import suffix_of
from distfrag._data.files.pixels import (
    blends,
    colour_channels,
    count_channels,
    marks_holes,
    masks_by_alpha,
    working_type,
)
from distfrag._data.files.settings import Settings
from distfrag._data.ingest.layout import Layout, group_runs
from distfrag._data.ingest.patch_passes import count_blocks
from distfrag._data.ingest.scan import opening_bytes, over_files, scan_headers, try_decoding
from distfrag._data.ingest.transparency import settle
from distfrag._data.rows.origins import PLACE
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits
from distfrag._runtime.memory import PROCESS_BYTES, MemoryPlan, plan_memory, process_bytes
from distfrag._runtime.stores.arrays import BLOCK_BYTES, rows_per_block

IMAGE_TABLE = ("image_source", "image_first_page", "image_pages", "image_height", "image_width")
_BYTES_PER_FILE = 900  # Its name, entry and header, as Python objects.
_BLOCKS_PER_TASK = 10  # The block, the region and windows that it is cut from, and its encoding.
_OTHER_FILES_PER_ARRAY = 2  # Its zarr.json and its checksums.
_QUOTED, _MOST_OF_A_KIND = re.compile(r"(?<=left out: |as pages: ).*|-?\b\d[\d.e+x]*"), 5

_log = logging.getLogger("distfrag")


class Survey:
    """The readable files with their headers, and the bad ones with their reasons."""

    def __init__(self, listing: Listing, settings: Settings, max_pixels: int) -> None:
        self.settings, self._passed_over = settings, Counter(listing.passed_over)
        self._listing_notes, self._pages = listing.notes, listing.pages
        self._is_settled = False
        self.bad = dict(listing.bad)
        self.entries = listing.entries
        self.contents = cast(list[Contents], scan_headers(self.entries, settings, max_pixels))
        self._reject_among(self.contents)
        for name in [name for name, why in self.bad.items() if self.entries and _is_other_data(name, why)]:
            del self.bad[name]
            self._passed_over[f".{suffix_of(name)}"] += 1
        for note, names in listing.notes.items():
            if self.entries and note.startswith("passed over"):
                _log.warning("%s (files: %d, such as %s)", note, len(names), printable(names[0]))
        if self._pages:
            self._reject_among(list(map(self._lacking_page, self.entries, self.contents)))

    def _lacking_page(self, entry: Entry, contents: Contents) -> Failure | None:
        last, count = max(self._pages.get(entry.name, [0])), sum(each.n_pages for each in contents.headers)
        return (
            Failure("missing", f"a list asks for its page {last}, of 0 to {count - 1}")
            if last >= count
            else None
        )

    def _reject_among(self, verdicts: Sequence[object]) -> None:
        """Reject the files whose verdict is a failure."""
        pairs = zip(self.entries, verdicts, strict=True)
        self.reject({entry.name: why for entry, why in pairs if isinstance(why, Failure)})

    def reject(self, reasons: Mapping[str, Failure]) -> None:
        self.bad.update(reasons)
        if reasons:
            good = [index for index, entry in enumerate(self.entries) if entry.name not in reasons]
            self.entries, self.contents = [self.entries[i] for i in good], [self.contents[i] for i in good]

    def reject_unusable(self, side: int) -> None:
        """Reject the files that have an image with a shorter side, and those that cannot be decoded."""
        reason, too_small = "it has an image of {}x{}, smaller than a window of {side}x{side}", {}
        for contents in set(self.contents):
            if min(shape := min((header.shape for header in contents.headers), key=min)) < side:
                too_small[contents] = Failure("too_small", reason.format(*shape, side=side))
        self._reject_among(list(map(too_small.get, self.contents)))
        work = functools.partial(try_decoding, self.contents, self.settings)
        self._reject_among(over_files(self.entries, work, "checking files", self.plan_memory()))

    def fail_on_bad_files(self) -> None:
        if self.bad:
            name = min(self.bad)
            raise bad_file(name, self.bad[name], len(self.bad) - 1)

    def settle_transparency(self, *, masks_drawings: bool = False) -> None:
        """`masks_drawings` is for a user who asks for a rule for nodata, and so for alpha as a mask."""
        if not self._is_settled:
            self._is_settled = True
            self.settings, self.contents = settle(
                self.entries, self.contents, self.settings, masks_drawings=masks_drawings
            )

    def name_fills(self, fills: Mapping[int, float]) -> None:
        """Note the values near the largest float that were found in these files."""
        for file, fill in sorted(fills.items()):
            note = f"pixels of {fill:g} were taken for nodata, though the file does not declare that value"
            if note not in self._listing_notes:
                _log.warning("%s: %s", printable(self.entries[file].name), note)
            self._listing_notes.setdefault(note, []).append(self.entries[file].name)

    def lay_out(self) -> Layout:
        self.settle_transparency()
        if not self.entries:
            name, (_, reason, cure) = min(self.bad.items())
            raise InputError(
                f"no image can be read ({printable(name)}: {reason}); {cure or 'check the files'}"
            )
        self._runs = group_runs(self.entries, self.contents, self._pages)
        return Layout(self.entries, self._runs, self.settings)

    def _needs(self) -> tuple[int, int, str]:
        """Return the bytes of the driver and of one task, and the file that needs most."""
        files = _BYTES_PER_FILE * len(self.entries) * (1 + current_limits().local_workers)
        largest: dict[Contents, tuple[int, int]] = {}
        for index, (entry, contents) in enumerate(zip(self.entries, self.contents, strict=True)):
            if entry.size > largest.get(contents, (-1, 0))[0]:
                largest[contents] = entry.size, index
        task, name = max(
            (
                (self._task_bytes(header, size), self.entries[index].name)
                for contents, (size, index) in largest.items()
                for header in contents.headers
            ),
            default=(0, ""),
        )
        return files, task + 2 * opening_bytes(self.entries), name

    def _task_bytes(self, header: Header, file_bytes: int) -> int:
        settings = self.settings
        values = math.prod(np.minimum(settings.size or header.shape, header.shape).tolist())
        patch = values * count_channels(header, settings) * working_type(header, settings).itemsize
        blocks = max(_BLOCKS_PER_TASK * BLOCK_BYTES, 5 * patch) * (3 if marks_holes(header, settings) else 1)
        return reading_bytes(header, settings) + blocks + (file_bytes if header.unit is None else 0)

    def plan_memory(self) -> MemoryPlan:
        driver, task, name = self._needs()
        cure = "save that image as a tiled TIFF" if self.settings.size else "cut smaller patches with `size`"
        return plan_memory(f"reading {printable(name)}", driver_bytes=driver, task_bytes=task, cure=cure)

    def estimate(self, layout: Layout) -> dict[str, int]:
        """Return the files that the store will have and the peak memory of the local job."""
        driver, task, _ = self._needs()
        workers = current_limits().local_workers
        tasks = min(self.plan_memory().threads * max(1, workers), count_blocks(layout))
        return {
            "files_to_write": self.files_to_write(layout),
            "memory_bytes": process_bytes() + PROCESS_BYTES * workers + driver + tasks * task,
        }

    def files_to_write(self, layout: Layout) -> int:
        blocks = count_blocks(layout)
        tables = [len(self.entries)] * 2 + list(map(len, self.image_table.values()))
        chunks = (1 + len(PLACE)) * blocks + sum(-(-rows // rows_per_block((), "i8")) for rows in tables)
        return chunks + _OTHER_FILES_PER_ARRAY * (1 + len(PLACE) + len(tables)) + 1

    @functools.cached_property
    def image_table(self) -> dict[str, np.ndarray]:
        """A row for each stack of pages of one size, so that a stack of millions takes one."""
        runs = self._runs
        rows = [(run.file, run.first_page, len(run.pages), *run.header.shape) for run in runs]
        repeats = np.array([run.n_files for run in runs])
        table = np.repeat(np.array(rows, np.int64), repeats, axis=0)
        table[:, 0] += np.arange(len(table)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        columns = dict(zip(IMAGE_TABLE, table.T, strict=True))
        if any(run.header.placement for run in runs):
            stacks = zip(table[:, 0], np.repeat([run.header.part for run in runs], repeats), strict=True)
            places = (self.contents[file].headers[part].placement for file, part in stacks)
            texts = [json.dumps(place._asdict()) if place else "" for place in places]
            columns["image_placement"] = np.array(texts, object)
        return columns

    def summary(self, layout: Layout, n_patches: int) -> dict[str, Any]:
        formats: Counter[str] = Counter()
        depths: Counter[str] = Counter()
        notes: Counter[str] = Counter()
        examples: dict[str, Contents] = {}
        kinds = Counter(self.contents)
        headers = (header for contents in kinds for header in contents.headers)
        has_alpha = self.settings.transparency == "band" or any(each.alpha is not None for each in headers)
        has_integers = any(header.dtype[0] != "f" for contents in kinds for header in contents.headers)
        for contents, count in kinds.items():
            formats[contents.headers[0].format.split()[-1]] += count
            depths.update(dict.fromkeys({header.depth for header in contents.headers}, count))
            of_headers = (note for header in contents.headers for note in self._notes(header, has_integers))
            for note in {*contents.notes, *of_headers}:
                notes[note] += count
                examples.setdefault(note, contents)
        notes.update({note: len(names) for note, names in self._listing_notes.items()})
        return {
            "n_patches": n_patches,
            "n_images": layout.n_images,
            "n_files": len(self.entries),
            "patch_shape": list(layout.patch_shape),
            "dtype": layout.dtype.name,
            "patch_bytes": n_patches * math.prod(layout.patch_shape) * layout.dtype.itemsize,
            "formats": dict(sorted(formats.items())),
            "depths": dict(sorted(depths.items())),
            **({"transparency": self.settings.transparency} if has_alpha else {}),
            "too_small": layout.too_small,
            "nodata_patches": layout.n_chosen - n_patches,
            "passed_over": dict(sorted(self._passed_over.items())),
            "skipped": [
                {"file": printable(name), "kind": why.kind, "reason": str(why)}
                for name, why in sorted(self.bad.items())
            ],
            "notes": self._listed_notes(notes, examples),
        }

    def _listed_notes(self, notes: Counter[str], examples: Mapping[str, Contents]) -> list[dict[str, Any]]:
        """List the commonest first. Those that differ only in the names or numbers they quote may be many."""
        listed, kinds = dict[str, dict[str, Any]](), Counter[str]()
        for note, count in sorted(notes.items(), key=lambda item: (-item[1], item[0])):
            kinds[kind := _QUOTED.sub("...", note)] += 1
            text = note if kinds[kind] <= _MOST_OF_A_KIND else kind
            if text not in listed:
                listed[text] = {"note": text, "files": 0, "example": self._example(note, examples)}
            listed[text]["files"] += count
        return list(listed.values())

    def _example(self, note: str, examples: Mapping[str, Contents]) -> str:
        if note not in examples:
            return printable(self._listing_notes[note][0])
        return printable(self.entries[self.contents.index(examples[note])].name)

    def _notes(self, header: Header, has_integers: bool) -> Iterator[str]:
        settings, n_colours = self.settings, len(colour_channels(header))
        if header.alpha is not None:
            if blends(header, settings):
                ground = {"auto": "white, or on a tone that the outline lacks"}.get(settings.transparency)
                yield f"transparent pixels were laid on {ground or settings.transparency}"
            elif masks_by_alpha(header, settings):
                yield "wholly transparent pixels were taken for nodata"
            elif settings.channels != "keep":
                yield "alpha was left out (`transparency` blends it, and `nodata='drop'` masks by it)"
        n_bands = header.channels - (header.alpha is not None)
        if settings.channels == "rgb" and n_bands > n_colours:
            yield "bands beyond red, green and blue were left out (`channels='keep'` stores them)"
        if settings.channels == "grey" and n_bands > (3 if header.is_rgb else 1):
            yield "bands were averaged (`channels='keep'` stores them)"
        if header.orientation != 1:
            yield "turned upright by the orientation tag (`exif=False` ignores it)"
        if header.nodata is not None and not isinstance(settings.nodata, str):
            yield f"nodata pixels ({header.nodata:g}) were set to {settings.nodata:g}"
        if header.nodata is not None and header.needs_all_bands_empty and n_colours > 1:
            yield f"only pixels that are {header.nodata:g} in every band were taken for nodata"
        if header.masked and not isinstance(settings.nodata, str):
            yield f"masked pixels were set to {settings.nodata:g}"
        if header.resized:
            (height, width), (rows, columns) = header.upright_shape, header.resized
            is_stretched = abs(height * columns / (width * rows) - 1) > 0.01
            yield f"resized to {rows}x{columns}" + (
                ", which changed the aspect ratio" if is_stretched else ""
            )
        if settings.depth not in (None, header.depth) and not settings.log:
            yield f"{header.depth} was rescaled to {settings.depth}"
        if has_integers and header.dtype[0] == "f":
            yield "floats were taken to run from 0 to 1, to match the images that hold integers"
        if settings.axes and (header.unit is None or header.format == "PNM"):
            yield "`axes` applies only to arrays and TIFF"


def _is_other_data(name: str, failure: Failure) -> bool:
    """HDF5 holds models and tables as often as images, so one without any is no bad file."""
    return failure.kind == "no_image" and suffix_of(name) in ("h5", "hdf5", "hdf", "he5", "nc", "nc4", "h5ad")
