"""`ingest`: from image files to a patch store."""

import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from distfrag._engine.memory import MemoryPlan
from distfrag._errors import InputError, StoreError
from distfrag._images.failures import BadFileError, printable
from distfrag._images.find import Listing, find_inputs
from distfrag._images.layout import Layout
from distfrag._images.pixels import may_have_holes
from distfrag._images.settings import MAX_PIXELS, Settings, check_settings
from distfrag._images.survey import Survey
from distfrag._images.write import count_kept, write_patches
from distfrag._parameters import whole_number
from distfrag._storage.folder import Location
from distfrag._storage.output import Output, open_output
from distfrag._storage.patches import declare_origins, declare_patches
from distfrag._storage.store import is_store, open_store

_log = logging.getLogger("distfrag")


def ingest(
    inputs: Location | Iterable[Location],
    output: Location | None = None,
    *,
    size: int | Sequence[int] | str | None = None,
    stride: int | Sequence[int] | str | None = None,
    samples: int | None = None,
    channels: str = "grey",
    frame: Sequence[int] | str | None = None,
    log: bool = False,
    depth: str | None = None,
    transparency: str = "ignore",
    nodata: str | float = "fail",
    axes: str | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
    on_error: str = "fail",
    dry_run: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Cut images into a patch store, in sorted file order and then row by row.

    The same call again resumes an interrupted run, and returns at once after a finished one.

    Parameters
    ----------
    inputs : path or iterable of paths
        Image files, folders, globs, archives, Zarr arrays, fsspec URLs and text files of paths.
    output : path or URL
        The store to write. A dry run needs none.
    size : int or (height, width), optional
        The size of a patch. By default each image is one patch.
    stride : int or (rows, columns), optional
        The step between patches, by default their size.
    samples : int, optional
        Draw this many different patches, uniformly among all positions in all images, instead of a grid.
    channels : {"grey", "rgb", "keep"}
        "keep" stores every band, alpha included.
    frame : (top, left, bottom, right), optional
        Take patches only from this region of each upright image. Bottom and right are excluded.
    log : bool
        Store ``log(x / full scale + 0.01)`` as float32.
    depth : {"uint8", "uint16", "float32"}, optional
        Rescale each image's full scale to this type's, which is 1 for floats. By default pixels keep
        their type, and mixed types are an error.
    transparency : {"ignore", "black", "white"}
        Leave colours as they are stored, or blend them onto this background.
    nodata : "fail", "drop" or float
        For NaN, infinite and declared nodata pixels: stop, leave out the patches that touch one, or
        fill in this value.
    axes : str, optional
        The axes of arrays and TIFF stacks, such as "NCYX": Y and X, C for channels, and any other letter
        for pages. By default they come from the metadata, or failing that from the shape.
    exif : bool
        Turn images upright as their orientation tag says.
    max_pixels : int
        Refuse an image of which more pixels than this must be decoded at once.
    on_error : {"fail", "skip"}
        "skip" decodes every file once beforehand, and lists the bad ones in the summary.
    dry_run : bool
        Read headers only and write nothing. The summary gains ``files_to_write``, ``memory_bytes``
        and ``would_fail``, the error that bad files or mixed depths would give.
    seed : int
        The seed of `samples`.
    overwrite : bool
        Replace a distfrag store at `output` instead of resuming it.

    Returns
    -------
    dict
        The summary that the store records: ``n_patches``, ``n_images``, ``skipped``, ``too_small``,
        ``passed_over``, ``notes`` and more.

    Raises
    ------
    InputError
        For a bad file or setting, images that do not go together, or an output that holds other work.
    """
    settings = check_settings(
        size=size, stride=stride, samples=samples, channels=channels, frame=frame, log=log, depth=depth,
        transparency=transparency, nodata=nodata, axes=axes, exif=exif, on_error=on_error, seed=seed,
    )  # fmt: skip
    max_pixels = whole_number("max_pixels", max_pixels)
    if output is None and not dry_run:
        raise InputError("ingest needs an output, such as -o patches.zarr")
    names = _names(inputs)
    listing = find_inputs(names, output=None if output is None else os.fspath(output))
    if not listing.entries and not listing.bad:
        passed = sum(listing.passed_over.values())
        others = f" (files passed over: {passed:,})" if passed else ""
        raise InputError(
            f"no images found in {printable(', '.join(names[:3]))}{others}; "
            "give PNG, JPEG, TIFF, WebP, BMP, GIF, NumPy, IDX or Zarr files, or folders or archives of them"
        )
    if dry_run or output is None:
        return _dry_run(Survey(listing, settings, max_pixels))

    stamps = {printable(entry.name): entry.version for entry in listing.entries}
    fingerprint = hashlib.sha256(repr((stamps, sorted(listing.bad))).encode()).hexdigest()[:32]
    # An old store is replaced only once the new work is known to be possible.
    prepared = _prepare(listing, settings, max_pixels, None) if overwrite else None
    if not overwrite:
        _refuse_changed_files(output, fingerprint, stamps)
    with open_output(
        output,
        "patches",
        settings=settings.recorded(),
        inputs={"images": fingerprint},
        overwrite=overwrite,
        reads=[*names, *_folders(listing)],
    ) as store:
        if store.complete:
            return store.summary
        try:
            return _fill(store, *(prepared or _prepare(listing, settings, max_pixels, store)), stamps)
        except BadFileError:
            # Every cure changes the files or the settings, so these rows can never be resumed. The next
            # run removes them: now, other tasks may still be writing.
            store.note(being_removed=True)
            raise


def _dry_run(survey: Survey) -> dict[str, Any]:
    layout, would_fail = survey.lay_out(), None
    try:
        if survey.settings.on_error == "fail":
            survey.fail_on_bad_files()
        layout.check_pixels()
    except InputError as error:
        would_fail = str(error)
    summary = survey.summary(layout, layout.n_chosen)
    return {**summary, **survey.estimate(layout), "would_fail": would_fail, "dry_run": True}


def _names(inputs: Any) -> list[str]:
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    is_array = getattr(inputs, "ndim", 1) > 1 or not isinstance(inputs, Iterable)
    names = [] if is_array else list(inputs)
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError("ingest takes one or more paths; an array in memory can go straight to an estimator")
    return [os.fspath(name) for name in names]


def _folders(listing: Listing) -> set[str]:
    return {entry.path if entry.container else entry.path.rpartition("/")[0] for entry in listing.entries} - {
        ""
    }


def _refuse_changed_files(output: Location, fingerprint: str, stamps: dict[str, int]) -> None:
    """Name the file by which these inputs differ from those of the store that is there."""
    if not is_store(output):
        return
    old = open_store(output, finished=False)
    if old.inputs.get("images", fingerprint) == fingerprint or old.notes.get("being_removed"):
        return
    try:
        known = dict(zip(old["files"].read(), old["file_stamp"].read().tolist(), strict=True))
    except StoreError:
        return  # It stopped before listing its files; open_output refuses it all the same.
    skipped = {each["file"] for each in old.summary.get("skipped", ())}
    changes = [
        *(f"{name} has changed" for name in known if stamps.get(name, known[name]) != known[name]),
        *(f"{name} is no longer among them" for name in known if name not in stamps),
        *(f"{name} is new" for name in stamps if name not in known and name not in skipped),
    ]
    if changes:
        more = f", and {len(changes) - 1:,} more" if len(changes) > 1 else ""
        raise StoreError(
            f"{old} holds other work, made from other input images: {changes[0]}{more}; "
            "pass --overwrite or choose another output"
        )


def _prepare(
    listing: Listing, settings: Settings, max_pixels: int, store: Output | None
) -> tuple[Survey, Layout, MemoryPlan]:
    survey = Survey(listing, settings, max_pixels)
    if settings.on_error == "fail":
        survey.fail_on_bad_files()
    elif saved := store and store.load_checkpoint("bad_files"):
        survey.reject(dict(saved["reasons"].tolist()))
    else:
        survey.reject(survey.find_undecodable())
    layout = survey.lay_out()
    layout.check_pixels()
    return survey, layout, survey.plan_memory()


def _fill(store: Output, survey: Survey, layout: Layout, plan: MemoryPlan, stamps: dict[str, int]) -> dict:
    if survey.settings.on_error == "skip":
        store.save_checkpoint("bad_files", reasons=np.array(list(survey.bad.items()), str))
    files = [printable(entry.name) for entry in survey.entries]
    store.put("files", np.array(files, object), ["file"])
    store.put("file_stamp", np.array([stamps[name] for name in files], np.int64), ["file"])
    for name, column in survey.image_table().items():
        store.put(name, column, ["image"])

    kept = _count_without_holes(store, layout, plan)
    n_patches = layout.n_chosen if kept is None else int(kept.sum())
    if not n_patches:
        raise BadFileError(
            "every patch touches a NaN or nodata pixel; lower --size, or fill them with --nodata VALUE"
        )
    patches = declare_patches(store, n_patches, layout.patch_shape, layout.dtype)
    arrays = {"patches": patches, **declare_origins(store, n_patches, patches.chunk_rows)}
    write_patches(layout, arrays, kept, plan, resumed=store.resumed)
    if survey.bad:
        _log.warning("bad files skipped: %d; the summary lists them", len(survey.bad))
    return store.finish(survey.summary(layout, n_patches))


def _count_without_holes(store: Output, layout: Layout, plan: MemoryPlan) -> np.ndarray | None:
    settings = layout.settings
    if settings.nodata != "drop" or not any(may_have_holes(header, settings) for header in layout.kinds):
        return None
    if saved := store.load_checkpoint("kept"):
        return saved["kept"]
    kept = count_kept(layout, plan)
    store.save_checkpoint("kept", kept=kept)
    return kept
