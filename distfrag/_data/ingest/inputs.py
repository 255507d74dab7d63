"""The INPUT of a command that takes whole images: an image store, or files to make one from."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from distfrag._data.files.failures import BadFileError
from distfrag._data.files.names import input_names
from distfrag._data.files.options import ImageInputs, ImageReading, IngestOptions, Reading
from distfrag._data.images.collection import Images
from distfrag._data.images.store import KIND, StoredImages, reading_of
from distfrag._data.ingest.images import ImagesJob
from distfrag._runtime.chain import Chain
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import plan_job, run_job
from distfrag._runtime.options import Options, Summary
from distfrag._runtime.stores.directory_destination import Directory
from distfrag._runtime.stores.folder import Location, folder_at
from distfrag._runtime.stores.store import Store, digest, is_store, open_store

# What a model's new images must share with its own. How their files are laid out is their own affair.
_OF_THE_MODEL = ("channels", "log", "depth", "transparency", "resize")


def _given(options: Options) -> dict[str, Any]:
    """Return the options for reading files that are not at their defaults."""
    usual = ImageReading()
    values = {name: getattr(options, name) for name in usual.names_in(Reading) if hasattr(options, name)}
    return {name: value for name, value in values.items() if value != getattr(usual, name)}


def names_a_store(name: str) -> bool:
    if "://" in name:
        return name.rstrip("/").endswith(".zarr") and is_store(name)
    return os.path.isdir(os.path.expanduser(name)) and is_store(name)


class ImageInput:
    """Making one is part of a job's check. Files are ingested into a store at `place`.

    `options` holds those of `ImageReading`, if the command has them. `like` is the store of a model:
    files are then by default read as its images were. `reads` is for the job's destination, and
    `fingerprint` names the images, whether or not they are stored yet.
    """

    def __init__(
        self, inputs: ImageInputs, place: Location, options: Options, like: Store | None = None
    ) -> None:
        names, given = input_names(inputs), _given(options)
        self._source: Store | ImagesJob
        fitted = {} if like is None else like.notes.get("ingest", {})
        self.is_stored = names_a_store(names[0])  # Then nothing is written at `place`.
        if self.is_stored:
            self._source = _one_store(names, given)
            self.reads: list[Location | Store] = [self._source]
            settings, files = self._source.settings, self._source.inputs
        else:
            defaults: dict[str, Any] = {"channels": "auto"}
            defaults |= {name: fitted[name] for name in _OF_THE_MODEL if name in fitted}
            ingest = IngestOptions(names, place, force=getattr(options, "force", False))
            self._source = ImagesJob(replace(ingest, **defaults | given))
            self.reads = list(names)
            settings, files = self._source.destination.settings, self._source.destination.inputs
        if {fitted.get("log"), settings["log"]} == {True, False}:
            word = "with" if fitted["log"] else "without"
            raise InputError(f"{like} was fitted on images read {word} `log=True`; read these {word} it too")
        self.fingerprint = digest(settings, files)

    def suit(self, least_side: int, like: "ImageInput | None" = None) -> None:
        """Let files that are too small for a method count as bad, and take the channels of `like`."""
        if isinstance(self._source, ImagesJob):
            self._source.least_side = least_side
            self._source.choose_channels = like._channels if like else None

    def _channels(self) -> str:
        source = self._source
        return str(reading_of(source)["channels"]) if isinstance(source, Store) else source.channels()

    def plan(self, chain: Chain | None = None) -> Images:
        """Refuse files that cannot be ingested. Return the images for planning: they cannot yet be read."""
        if isinstance(self._source, Store):
            return StoredImages(self._source)
        destination = self._source.destination
        if chain is None:
            destination.overwrite = destination.keeps_same = True
        if (destination.check() if chain is None else chain.check_stage(self._source)) is not None:
            return StoredImages(open_store(str(destination), KIND))
        plan_job(self._source)
        return self._source.outline()

    def open(self, chain: Chain, directory: Directory) -> Store:
        """Return the image store, after running `ingest` as a stage if need be."""
        if isinstance(self._source, Store):
            return self._source
        chain.run_stage(directory, self._source)
        return open_store(str(self._source.destination), KIND)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Store]:
        """Give the image store to a job that is no chain. One made at `place` stays only to be resumed."""
        if isinstance(self._source, Store):
            yield self._source
            return
        destination = self._source.destination
        destination.overwrite = destination.keeps_same = True
        try:
            run_job(self._source)
        except BadFileError:  # Not any refusal: the store may be another job's.
            destination.place.remove("")
            raise
        try:
            yield open_store(str(destination), KIND)
        except InputError:
            destination.place.remove("")
            raise
        destination.place.remove("")


def ingest_remarks(stores: Iterable[Store]) -> Summary:
    """Return what a command's summary must say of the files that it ingested, if there is anything."""
    remarks: Summary = {}
    for store in stores:
        for name in filter(store.summary.get, ("skipped", "notes")):
            remarks.setdefault(name, []).extend(store.summary[name])
        if passed_over := Counter(store.summary["passed_over"]) + Counter(remarks.get("passed_over")):
            remarks["passed_over"] = dict(passed_over)
    return {"ingest": remarks} if remarks else {}


def scratch_place(output: Location) -> str:
    """Return where a job with this output keeps the images that it reads from files."""
    parent, _, name = folder_at(output).location.rpartition("/")
    return f"{parent}/.{name}.images.zarr"


def _one_store(names: list[str], given: dict[str, Any]) -> Store:
    store = open_store(names[0])
    if store.kind != KIND:
        raise InputError(
            f"{store} is a {store.kind} store, which holds no whole images; "
            "give the image files, or a store made by ingest with `images=True`"
        )
    if len(names) > 1:
        raise InputError(f"{store} is a store, so it must be the only input; ingest all the images together")
    settings = reading_of(store) | {"max_pixels": given.get("max_pixels")}
    for name, value in given.items():
        if settings.get(name) != value:
            raise InputError(
                f"`{name}` says how files are read, but {store} is ingested already; "
                "leave it out, or give the image files"
            )
    return store
