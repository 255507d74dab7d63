"""What a collection holds and what ingesting it takes, known before anything is written."""

import functools
import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from distfrag._data.files import pixels
from distfrag._data.files.access import Entry
from distfrag._data.files.cells import reading_bytes
from distfrag._data.files.failures import Failure, bad_file, printable
from distfrag._data.files.find import Listing
from distfrag._data.files.formats.header import Contents, Header
from distfrag._data.files.names import suffix_of
from distfrag._data.files.settings import Settings
from distfrag._data.ingest.layout import Layout, group_runs
from distfrag._data.ingest.scan import opening_bytes, over_files, scan_headers, settle, try_decoding
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import current_limits
from distfrag._runtime.memory import PROCESS_BYTES, MemoryPlan, plan_memory, process_bytes
from distfrag._runtime.stores.arrays import BLOCK_BYTES

_IMAGE_TABLE = ("image_source", "image_first_page", "image_pages", "image_height", "image_width")
_BYTES_PER_FILE = 900  # Its name, entry and header, as Python objects.
_BLOCKS_PER_TASK = 10  # The block, the region and windows that it is cut from, its encoding and the last.
_QUOTED, _MOST_OF_A_KIND = re.compile(r"(?<=left out: |as pages: ).*|-?\b\d[\d.e+x]*"), 5

_log = logging.getLogger("distfrag")


class Survey:
    """The readable files with their headers, and the bad ones with their reasons."""

    def __init__(self, listing: Listing, settings: Settings, max_pixels: int) -> None:
        self.settings, self.entries, self.bad = settings, listing.entries, dict(listing.bad)
        self.notes, self._pages = listing.notes, listing.pages
        self._passed_over = Counter(listing.passed_over)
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
        reason = f"a list asks for its page {last}, of 0 to {count - 1}"
        return Failure("missing", reason) if last >= count else None

    def _kinds(self) -> dict[Contents, list[Entry]]:
        """Group the files that have the same headers."""
        kinds = defaultdict(list)
        for entry, contents in zip(self.entries, self.contents, strict=True):
            kinds[contents].append(entry)
        return kinds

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

    def name_fills(self, fills: Mapping[int, float]) -> None:
        """Note the values near the largest float that were found in these files."""
        for file, fill in sorted(fills.items()):
            note = f"pixels of {fill:g} were taken for nodata, though the file does not declare that value"
            if note not in self.notes:
                _log.warning("%s: %s", printable(self.entries[file].name), note)
            self.notes.setdefault(note, []).append(self.entries[file].name)

    def lay_out(
        self, *, masks_drawings: bool = False, choose_channels: Callable[[list[Header]], str] | None = None
    ) -> Layout:
        """`masks_drawings` is for a user who asks for a rule for nodata, and so for alpha as a mask."""
        if not self.entries:
            name, (_, reason, cure) = min(self.bad.items())
            cure = cure or "check the files"
            raise InputError(f"no image can be read ({printable(name)}: {reason}); {cure}")
        self.settings, self.contents = settle(self.entries, self.contents, self.settings, masks_drawings)
        if choose_channels:
            headers = [header for contents in set(self.contents) for header in contents.headers]
            self.settings = replace(self.settings, channels=choose_channels(headers))
        self._runs = group_runs(self.entries, self.contents, self._pages)
        return Layout(self.entries, self._runs, self.settings)

    def _cutting_bytes(self, header: Header) -> int:
        settings = self.settings
        area = math.prod(map(min, settings.size or header.shape, header.shape))
        pixel_bytes = pixels.count_channels(header, settings) * pixels.working_type(header, settings).itemsize
        blocks = max(_BLOCKS_PER_TASK * BLOCK_BYTES, 5 * area * pixel_bytes)
        return reading_bytes(header, settings) + blocks * (3 if pixels.marks_holes(header, settings) else 1)

    def _needs(self, task_bytes: Callable[[Header], int]) -> tuple[int, int, str]:
        """Return the bytes of the driver and of one task, and the file that needs most."""
        needs = [(0, "")]
        for contents, files in self._kinds().items():
            file = max(files, key=lambda entry: entry.size)
            for header in contents.headers:
                needs.append((task_bytes(header) + (file.size if header.unit is None else 0), file.name))
        driver, (task, name) = _BYTES_PER_FILE * len(self.entries), max(needs)
        return driver * (1 + current_limits().local_workers), task + 2 * opening_bytes(self.entries), name

    def plan_memory(self, task_bytes: Callable[[Header], int] | None = None) -> MemoryPlan:
        """`task_bytes` is what a task needs for an image beside its file: by default, to cut its patches."""
        driver, task, name = self._needs(task_bytes or self._cutting_bytes)
        cure = "save that image as a tiled TIFF" if self.settings.size else "cut smaller patches with `size`"
        return plan_memory(f"reading {printable(name)}", driver_bytes=driver, task_bytes=task, cure=cure)

    def peak_bytes(self, n_blocks: int) -> int:
        """Return the peak memory of a local job that cuts so many blocks of patches."""
        (driver, task, _), workers = self._needs(self._cutting_bytes), current_limits().local_workers
        tasks = min(self.plan_memory().threads * max(1, workers), n_blocks)
        return process_bytes() + PROCESS_BYTES * workers + driver + tasks * task

    @functools.cached_property
    def image_table(self) -> dict[str, np.ndarray]:
        """A row for each stack of pages of one size, so that a stack of millions takes one."""
        runs = self._runs
        rows = [(run.file, run.first_page, len(run.pages), *run.header.shape) for run in runs]
        repeats = np.array([run.n_files for run in runs])
        table = np.repeat(np.array(rows, np.int64), repeats, axis=0)
        table[:, 0] += np.arange(len(table)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        columns = dict(zip(_IMAGE_TABLE, table.T, strict=True))
        if any(run.header.placement for run in runs):
            stacks = zip(table[:, 0], np.repeat([run.header.part for run in runs], repeats), strict=True)
            places = (self.contents[file].headers[part].placement for file, part in stacks)
            texts = [json.dumps(place._asdict()) if place else "" for place in places]
            columns["image_placement"] = np.array(texts, object)
        return columns

    def summary(self, layout: Layout, n_patches: int) -> dict[str, Any]:
        formats, depths, notes = Counter[str](), Counter[str](), defaultdict[str, list[str]](list)
        kinds = self._kinds()
        headers = [header for contents in kinds for header in contents.headers]
        has_alpha = self.settings.transparency == "band" or any(each.alpha is not None for each in headers)
        has_integers = any(each.dtype[0] != "f" for each in headers)
        for contents, files in kinds.items():
            formats[contents.headers[0].format.split()[-1]] += len(files)
            depths.update(dict.fromkeys({header.depth for header in contents.headers}, len(files)))
            of_headers = (note for header in contents.headers for note in self._notes(header, has_integers))
            for note in {*contents.notes, *of_headers}:
                notes[note] += [entry.name for entry in files]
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
            "notes": _listed_notes({**notes, **self.notes}),
        }

    def _notes(self, header: Header, has_integers: bool) -> Iterator[str]:
        settings, n_colours = self.settings, len(pixels.colour_channels(header))
        if header.alpha is not None:
            if pixels.blends(header, settings):
                ground = {"auto": "white, or on a tone that the outline lacks"}.get(settings.transparency)
                yield f"transparent pixels were laid on {ground or settings.transparency}"
            elif pixels.masks_by_alpha(header, settings):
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
            yield f"resized to {rows}x{columns}" + ", which changed the aspect ratio" * is_stretched
        if settings.depth not in (None, header.depth) and not settings.log:
            yield f"{header.depth} was rescaled to {settings.depth}"
        if has_integers and header.dtype[0] == "f":
            yield "floats were taken to run from 0 to 1, to match the images that hold integers"
        if settings.axes and (header.unit is None or header.format == "PNM"):
            yield "`axes` applies only to arrays and TIFF"


def _listed_notes(notes: Mapping[str, list[str]]) -> list[dict[str, Any]]:
    """List the commonest first. Those that differ only in the names or numbers they quote may be many."""
    listed, kinds = dict[str, dict[str, Any]](), Counter[str]()
    for note in sorted(filter(notes.get, notes), key=lambda note: (-len(notes[note]), note)):
        kinds[kind := _QUOTED.sub("...", note)] += 1
        text = note if kinds[kind] <= _MOST_OF_A_KIND else kind
        listed.setdefault(text, {"note": text, "files": 0, "example": printable(notes[note][0])})
        listed[text]["files"] += len(notes[note])
    return list(listed.values())


def _is_other_data(name: str, failure: Failure) -> bool:
    """HDF5 holds models and tables as often as images, so one without any is no bad file."""
    return failure.kind == "no_image" and suffix_of(name) in ("h5", "hdf5", "hdf", "he5", "nc", "nc4", "h5ad")
