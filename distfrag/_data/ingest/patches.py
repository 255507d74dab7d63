"""`ingest`: from image files to a patch store."""

import functools
import hashlib
import logging
import math
import os

import numpy as np

from distfrag._data.files.failures import BadFileError, printable
from distfrag._data.files.find import find_inputs
from distfrag._data.files.listing import Listing
from distfrag._data.files.names import input_names
from distfrag._data.files.options import IngestOptions
from distfrag._data.files.pixels import may_have_holes
from distfrag._data.files.settings import check_settings
from distfrag._data.ingest.cutting import Cutter
from distfrag._data.ingest.layout import Layout
from distfrag._data.ingest.patch_passes import block_rows, count_kept, write_patches
from distfrag._data.ingest.survey import Survey
from distfrag._data.ingest.vectors import resemblance
from distfrag._data.rows.store import declare_origins, declare_patches
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.stores.arrays import packed_share
from distfrag._runtime.stores.destination import spare
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import ABANDONED, Output
from distfrag._runtime.stores.store import is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination

_FILES_TO_JUDGE = 1000

_log = logging.getLogger("distfrag")


def _listing(options: IngestOptions, names: list[str]) -> Listing:
    output = None if options.output is None else os.fspath(options.output)
    listing = find_inputs(names, output=output, keep_order=options.keep_order)
    if not listing.entries and not listing.bad:
        passed = sum(listing.passed_over.values())
        others = f" (files passed over: {passed:,})" if passed else ""
        raise InputError(
            f"no images found in {printable(', '.join(names[:3]))}{others}; "
            "give pictures (such as PNG, JPEG or TIFF) or arrays (NumPy, Zarr, HDF5), or folders of them, "
            "or pass `vectors=True` for embeddings"
        )
    first = listing.entries[:_FILES_TO_JUDGE]
    if table := resemblance.first_with_vectors(first):
        _log.warning("%s: %s", printable(table), resemblance.NOTE)
        listing.notes[resemblance.NOTE].append(table)
    return listing


class _PatchStore(StoreDestination):
    """It names the file by which the inputs differ from those of the store that is there."""

    stamps: dict[str, int]

    def check(self) -> Summary | None:
        if not self.overwrite:
            _refuse_changed_files(str(self), self.inputs["images"], self.stamps)
        return super().check()


class IngestJob(Job):
    destination: _PatchStore
    least_side = 1  # Smaller images count as bad files, if those are skipped.

    def __init__(self, options: IngestOptions) -> None:
        self._settings, self.force = check_settings(**options.recorded()), options.force
        self._max_pixels = whole_number("max_pixels", options.max_pixels)
        if options.output is None and not options.dry_run:
            raise InputError("ingest needs an `output`, such as patches.zarr")
        names = input_names(options.inputs)
        listing = self._listing = _listing(options, names)
        spare(entry.path for entry in listing.entries)
        stamps = {printable(entry.name): entry.version for entry in listing.entries}
        identity = (stamps, sorted(listing.bad), *listing.pages.items())
        self.destination = _PatchStore(
            options.output or "",
            "patches",
            settings=self._settings.recorded(),
            inputs={"images": hashlib.sha256(repr(identity).encode()).hexdigest()[:32]},
            overwrite=options.overwrite,
            reads=[*names, *_folders(listing)],
        )
        self.destination.stamps = stamps

    @functools.cached_property
    def _survey(self) -> Survey:
        survey, begun = Survey(self._listing, self._settings, self._max_pixels), self.destination.begun
        if self._settings.on_error == "fail":
            survey.fail_on_bad_files()
        elif saved := begun and begun.load_checkpoint("bad_files"):
            survey.reject_table(saved["reasons"])
        else:
            survey.reject(survey.smaller_than(self.least_side))
            survey.reject(survey.find_undecodable())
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
        """Read only headers. Return the summary, and why the job would fail if it would."""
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
        n_blocks = -(-layout.n_chosen // block_rows(layout))
        return Needs(
            bytes=layout.n_chosen * math.prod(layout.patch_shape) * layout.dtype.itemsize,
            files=self._survey.files_to_write(layout),
            packed_share=functools.partial(packed_share, functools.partial(_cut_block, layout), n_blocks),
            cure="raise `stride`, or draw `samples`, or store each image once with `images=True`",
        )

    def work(self, output: Output) -> Summary:
        if lists := list(filter(os.path.isfile, self._listing.lists)):  # So that no export replaces them.
            output.put("lists", np.array(list(map(printable, lists)), object), ["list"])
        try:
            _list_files(output, self._survey, self.destination.stamps)
            summary = self._write(output)
        except BadFileError:
            output.abandon()  # Every cure changes the files or the settings.
            raise
        if self._survey.bad:
            _log.warning("bad files skipped: %d; the summary lists them", len(self._survey.bad))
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
        survey.name_fills(write_patches(layout, arrays, kept, plan, resumed=output.resumed))
        return survey.summary(layout, n_patches)


class DryRun(Job):
    def __init__(self, job: IngestJob) -> None:
        self._job = job

    def work(self, output: None) -> Summary:
        return self._job.foretell()


def _cut_block(layout: Layout, index: int) -> np.ndarray:
    rows = block_rows(layout)
    with Cutter(layout) as cutter:
        return cutter.cut(index * rows, min((index + 1) * rows, layout.n_chosen)).patches


def _folders(listing: Listing) -> set[str]:
    folders = {entry.path if entry.container else entry.path.rpartition("/")[0] for entry in listing.entries}
    return folders - {""}


def _refuse_changed_files(output: Location, fingerprint: str, stamps: dict[str, int]) -> None:
    """Name the file by which these inputs differ from those of the store that is there."""
    if not is_store(output):
        return
    old = open_store(output, finished=False)
    if old.inputs.get("images", fingerprint) == fingerprint or old.notes.get(ABANDONED):
        return
    try:
        known = dict(zip(old["files"].read(), old["file_stamp"].read().tolist(), strict=True))
    except StoreError:
        return  # It stopped before listing its files; the destination refuses it all the same.
    skipped = {each["file"] for each in old.summary.get("skipped", ())}
    changes = [
        *(f"{name} has changed" for name in known if stamps.get(name, known[name]) != known[name]),
        *(f"{name} is no longer among them" for name in known if name not in stamps),
        *(f"{name} is new" for name in stamps if name not in known and name not in skipped),
    ]
    if not changes and list(known) != [name for name in stamps if name in known]:
        changes = ["the same files come in another order"]
    if changes:
        more = f", and {len(changes) - 1:,} more" if len(changes) > 1 else ""
        raise StoreError(
            f"{old} holds other work, made from other input images: {changes[0]}{more}; "
            "pass `overwrite=True` or choose another output"
        )


def _list_files(store: Output, survey: Survey, stamps: dict[str, int]) -> None:
    if survey.settings.on_error == "skip":
        store.save_checkpoint("bad_files", reasons=survey.bad_table())
    files = [printable(entry.name) for entry in survey.entries]
    store.put("files", np.array(files, object), ["file"])
    store.put("file_stamp", np.array([stamps[name] for name in files], np.int64), ["file"])
    for name, column in survey.image_table().items():
        store.put(name, column, ["image"])


def _count_without_holes(store: Output, layout: Layout, plan: MemoryPlan) -> np.ndarray | None:
    settings = layout.settings
    if settings.nodata != "drop" or not any(may_have_holes(header, settings) for header in layout.kinds):
        return None
    if saved := store.load_checkpoint("kept"):
        return saved["kept"]
    kept = count_kept(layout, plan)
    store.save_checkpoint("kept", kept=kept)
    return kept
