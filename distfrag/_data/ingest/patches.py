"""`ingest`: from image files to a patch store."""

import dataclasses
import functools
import hashlib
import logging
import math

import numpy as np

from distfrag._data.files.access import Entry
from distfrag._data.files.failures import BadFileError, Failure, printable
from distfrag._data.files.find import IMAGES
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.pixels import may_have_holes
from distfrag._data.files.settings import check_settings
from distfrag._data.ingest.job import FilesJob
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patch_passes import count_blocks, count_kept, cut_block, write_patches
from distfrag._data.ingest.reading import FileReader
from distfrag._data.ingest.survey import Survey
from distfrag._data.ingest.vectors import resemblance
from distfrag._data.rows.store import declare_origins, declare_patches
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Needs
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.arrays import packed_share
from distfrag._runtime.stores.output import Output

_FILES_TO_JUDGE = 1000

_log = logging.getLogger("distfrag")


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
        self._survey.settle_transparency(masks_drawings=self._settings.nodata != "fail")
        return self._survey.lay_out()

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
        return dict(self._survey.estimate(self._layout))

    def outlook(self) -> Summary:
        """Return the summary as far as the headers tell it."""
        return self._survey.summary(self._layout, self._layout.n_chosen)

    def plan(self) -> Needs:
        layout, self._plan = self._layout, self._survey.plan_memory()
        return Needs(
            bytes=layout.n_chosen * math.prod(layout.patch_shape) * layout.dtype.itemsize,
            files=self._survey.files_to_write(layout),
            packed_share=functools.partial(packed_share, self._block, count_blocks(layout)),
            cure="raise `stride`, or draw `samples`, or store each image once with `images=True`",
        )

    def _block(self, index: int) -> np.ndarray:
        with FileReader(self._layout) as reader:
            return cut_block(reader, index).patches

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

    def _write(self, output: Output) -> Summary:
        survey, layout, plan = self._survey, self._layout, self._plan
        kept = _count_without_holes(output, layout, plan)
        n_patches = layout.n_chosen if kept is None else int(kept.sum())
        if not n_patches:
            raise BadFileError(
                "every patch touches a NaN or nodata pixel; lower `size`, or fill them with `nodata=VALUE`"
            )
        patches = declare_patches(output, n_patches, layout.patch_shape, layout.dtype)
        arrays = {"patches": patches, **declare_origins(output, n_patches, patches.chunk_rows)}
        survey.name_fills(write_patches(layout, arrays, kept, plan, output.resumed))
        return survey.summary(layout, n_patches)


def _count_without_holes(store: Output, layout: Layout, plan: MemoryPlan) -> np.ndarray | None:
    settings = layout.settings
    if settings.nodata != "drop" or not any(may_have_holes(header, settings) for header in layout.kinds):
        return None
    if saved := store.load_checkpoint("kept"):
        return saved["kept"]
    kept = count_kept(layout, plan)
    store.save_checkpoint("kept", kept=kept)
    return kept
