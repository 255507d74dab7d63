"""`ingest`: from image files to a patch store. A task cuts a run of blocks, so it decodes a file once."""

import dataclasses
import functools
import hashlib
import logging
import math
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from distfrag._data.files.access import Entry
from distfrag._data.files.failures import BadFileError, Failure, printable
from distfrag._data.files.find import IMAGES
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.settings import check_settings
from distfrag._data.images.windows import Patches, count_whole
from distfrag._data.ingest.job import FilesJob
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.reading import FileReader, Fills
from distfrag._data.ingest.survey import Survey
from distfrag._data.ingest.vectors import resemblance
from distfrag._data.rows.origins import PLACE
from distfrag._data.rows.store import declare_origins, declare_patches
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.limits import active_client
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import RECORD, StoredArray, packed_share, rows_per_block
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import CHECKPOINTS

_FILES_TO_JUDGE = 1000
_TASKS_PER_THREAD = 4
_LONG_RUN = 64  # Blocks.
_PIXELS_PER_PART = 10**7
_OTHER_FILES_PER_ARRAY = 2  # Its zarr.json and its checksums.

_log = logging.getLogger("distfrag")


def _wanted_tasks(plan: MemoryPlan) -> int:
    client = active_client()
    return _TASKS_PER_THREAD * (plan.threads if client is None else max(1, sum(client.nthreads().values())))


def blocks_per_task(n_blocks: int, plan: MemoryPlan) -> int:
    """No chunk depends on how blocks are grouped into tasks, so that may suit the workers."""
    return min(max(_LONG_RUN, math.isqrt(n_blocks) // 4), -(-n_blocks // _wanted_tasks(plan)))


class IngestJob(FilesJob):
    least_side = 1  # Smaller images count as bad files, if those are skipped.

    def __init__(self, options: IngestOptions) -> None:
        self._settings = check_settings(**options.recorded())
        self._max_pixels = whole_number("max_pixels", options.max_pixels)
        super().__init__(options, IMAGES, dataclasses.asdict(self._settings))
        if table := resemblance.first_with_vectors(self._listing.entries[:_FILES_TO_JUDGE]):
            _log.warning("%s: %s", printable(table), resemblance.NOTE)
            self._listing.notes[resemblance.NOTE].append(table)

    def _fingerprint(self, stamps: dict[str, int]) -> str:
        identity = (stamps, sorted(self._listing.bad), *self._listing.pages.items())
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]

    def _entries(self) -> list[Entry]:
        return self._survey.entries

    @functools.cached_property
    def _survey(self) -> Survey:
        survey, begun = Survey(self._listing, self._settings, self._max_pixels), self.destination.begun
        if self._settings.on_error == "fail":
            survey.fail_on_bad_files()
        elif saved := begun and begun.load_checkpoint("bad_files"):
            survey.reject({name: Failure(*failure) for name, *failure in saved["reasons"].tolist()})
        else:
            survey.reject_unusable(self.least_side)
        return survey

    @functools.cached_property
    def _layout(self) -> Layout:
        layout = self._lay_out()
        layout.check_pixels()
        return layout

    def _lay_out(self) -> Layout:
        return self._survey.lay_out(masks_drawings=self._settings.nodata != "fail")

    def foretell(self) -> Summary:
        """It also says why the job would fail, if it would."""
        self._survey = Survey(self._listing, self._settings, self._max_pixels)
        self._layout, would_fail = self._lay_out(), None
        try:
            if self._settings.on_error == "fail":
                self._survey.fail_on_bad_files()
            self._layout.check_pixels()
            self.plan()
        except InputError as error:
            would_fail = str(error)
        return {**self.outlook(), **self._estimate(), "would_fail": would_fail, "dry_run": True}

    def _estimate(self) -> Summary:
        peak = self._survey.peak_bytes(self._layout.n_blocks)
        return {"files_to_write": self._count_files(), "memory_bytes": peak}

    def _count_files(self) -> int:
        tables = [len(self._survey.entries)] * 2 + list(map(len, self._survey.image_table.values()))
        chunks = [self._layout.n_blocks] * (1 + len(PLACE))
        chunks += [-(-rows // rows_per_block((), "i8")) for rows in tables]
        return sum(chunks) + _OTHER_FILES_PER_ARRAY * len(chunks) + 1

    def outlook(self) -> Summary:
        """Return the summary as far as the headers tell it."""
        return self._survey.summary(self._layout, self._layout.n_chosen)

    def plan(self) -> Needs:
        layout, self._plan = self._layout, self._survey.plan_memory()
        return Needs(
            bytes=layout.n_chosen * math.prod(layout.patch_shape) * layout.dtype.itemsize,
            files=self._count_files(),
            packed_share=functools.partial(packed_share, self._block, layout.n_blocks),
            cure="raise `stride`, or draw `samples`, or store each image once with `images=True`",
        )

    def _block(self, index: int) -> np.ndarray:
        with FileReader(self._layout) as reader:
            return reader.block(index).pixels

    def _fill(self, output: Output) -> Summary:
        bad = self._survey.bad
        if self._settings.on_error == "skip":
            output.save_checkpoint("bad_files", reasons=np.array([(name, *bad[name]) for name in bad], str))
        for name, column in self._survey.image_table.items():
            output.put(name, column, ["image"])
        summary = self._write(output)
        if bad:
            _log.warning("bad files skipped: %d; the summary lists them", len(bad))
        return summary

    def _drop_holes(self, output: Output) -> None:
        layout, plan = self._layout, self._plan
        if not (saved := output.load_checkpoint("kept")):
            opening, run = functools.partial(FileReader, layout), blocks_per_task(layout.n_blocks, plan)
            counts = count_whole(layout, opening, run, title="finding nodata", plan=plan, blocks_per_task=1)
            output.save_checkpoint("kept", **(saved := {"kept": counts}))
        layout.keep(saved["kept"])
        if not layout.n_kept:
            raise BadFileError(
                "every patch touches a NaN or nodata pixel; lower `size`, or fill them with `nodata=VALUE`"
            )

    def _write(self, output: Output) -> Summary:
        layout = self._layout
        if layout.settings.nodata == "drop" and layout.may_have_holes:
            self._drop_holes(output)
        self._survey.name_fills(_Writer(layout, output, self._plan).run())
        return self._survey.summary(layout, layout.n_kept)


class _Writer:
    """If blocks are too few for the workers and costly to decode, as samples are, it first cuts parts."""

    def __init__(self, layout: Layout, output: Output, plan: MemoryPlan) -> None:
        self._layout, self._plan, self._folder, self._resumed = layout, plan, output.folder, output.resumed
        patches = self._patches = declare_patches(output, layout.n_kept, layout.patch_shape, layout.dtype)
        self._arrays = [patches, *declare_origins(output, layout.n_kept, patches.chunk_rows).values()]
        pixels = sum(run.n_pages * run.header.height * run.header.width for run in layout.runs)
        n_parts = min(_wanted_tasks(plan), layout.n_kept, layout.n_images, pixels // _PIXELS_PER_PART)
        is_in_parts = layout.kept_before is None and n_parts >= 2 * patches.n_chunks
        self._part_rows = -(-layout.n_kept // n_parts) if is_in_parts else 0
        name = f"{CHECKPOINTS}/parts/{self._part_rows}"  # So they go when the store is done or replaced.
        self._parts = StoredArray(output.folder, name, (n_parts,), RECORD, ("part",), 1)

    def run(self) -> Fills:
        n_rows, title, fills = self._layout.n_kept, "cutting patches", {}
        run = functools.partial(run_pass, merge=operator.or_, plan=self._plan, blocks_per_task=1)
        if self._part_rows:
            fills, title = run(Source(n_rows, self._part_rows), self.cut_part, title=title), "writing patches"
        run_rows = self._patches.chunk_rows * blocks_per_task(self._patches.n_chunks, self._plan)
        return fills | run(Source(n_rows, run_rows), self.write_run, title=title, minor=bool(self._part_rows))

    def _blocks_left(self, rows: Block) -> list[int]:
        size = self._patches.chunk_rows
        blocks = range(rows.start // size, -(-rows.stop // size))
        return [i for i in blocks if not (self._resumed and all(each.has_chunk(i) for each in self._arrays))]

    def cut_part(self, part: Block) -> Fills:
        with FileReader(self._layout) as reader:
            if self._blocks_left(part) and not (self._resumed and self._parts.has_chunk(part.index)):
                self._parts.write_record(part.index, vars(reader.patches(part.start, part.stop)))
        return reader.fills

    def _join_parts(self, start: int, stop: int) -> Patches:
        first, skipped = divmod(start, self._part_rows)
        records = map(self._parts.read_record, range(first, -(-stop // self._part_rows)))
        return Patches.join([Patches(**record) for record in records])[skipped : skipped + stop - start]

    def _encode(self, index: int, patches: Patches) -> dict[str, bytes]:
        """Return the files of a block, by their names."""
        pixels = patches.pixels.reshape(-1, *self._layout.patch_shape)
        columns = pixels, *self._layout.origins(patches.image), patches.top, patches.left
        return dict(
            array.encode_chunk(index, each) for array, each in zip(self._arrays, columns, strict=True)
        )

    def write_run(self, run: Block) -> Fills:
        """Other threads wait for the disk to take each block, while this one makes the next."""
        size, writing = self._patches.chunk_rows, iter([None])
        with FileReader(self._layout) as reader, ThreadPoolExecutor(len(self._arrays)) as disk:
            cut = self._join_parts if self._part_rows else reader.patches
            for index in self._blocks_left(run):
                files = self._encode(index, cut(index * size, min((index + 1) * size, run.stop)))
                list(writing)  # It raises the last block's error.
                writing = disk.map(self._folder.write, files, files.values())
            list(writing)
        return reader.fills
