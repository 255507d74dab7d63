"""The jobs of `motifs`, and of `apply` with motifs."""

import dataclasses

from distfrag._answers.motifs.finding import plan_finding
from distfrag._answers.motifs.fitting import fit_model, plan_fit
from distfrag._answers.motifs.options import MotifsOptions
from distfrag._answers.motifs.overlaps import DRIVER_BYTES
from distfrag._answers.motifs.settings import Settings, check_settings
from distfrag._answers.motifs.store import KIND, read_model, write_findings, write_model
from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from distfrag._runtime.chain import Chain
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.memory import plan_all, plan_memory
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination

IMAGES, STORE = "images.zarr", f"{KIND}.zarr"


def _plan_overlaps(images: Images) -> None:
    plan_memory("finding overlaps", driver_bytes=DRIVER_BYTES, task_bytes=images.tiles().block_bytes)


def _needs(images: Images) -> Needs:
    return Needs(files=2 * images.tiling.n_blocks)


class _LearnAndFind(Job):
    def __init__(self, images: Store, place: str, settings: Settings) -> None:
        self._images, self._settings = as_images(images), settings
        self.destination = StoreDestination(
            place,
            KIND,
            settings=dataclasses.asdict(settings),
            inputs={"images": images.fingerprint},
            overwrite=False,
            reads=[images],
        )

    def work(self, output: Output) -> Summary:
        model = (
            read_model(output) if "model" in output.notes else fit_model(self._images, self._settings, output)
        )
        return {**write_model(output, model), **write_findings(output, model, self._images)}


class MotifsJob(Chain):
    """Learn motifs on a sample of some images, and find them in all. See `MotifFinder`."""

    def __init__(self, options: MotifsOptions) -> None:
        self.options, self.force = options, options.force
        self._settings = check_settings(
            max_size=options.max_size,
            max_motifs=options.max_motifs,
            max_rules=options.max_rules,
            sample=options.sample,
            seed=options.seed,
        )
        self._input = ImageInput(options.inputs, folder_at(options.output).path(IMAGES), options)
        stores = [STORE] if self._input.is_stored else [IMAGES, STORE]
        self.destination = DirectoryDestination(
            options.output, stores, options.recorded(), overwrite=options.overwrite, reads=self._input.reads
        )

    def plan(self) -> Needs:
        images = self._input.plan(self)
        plan_all([lambda: plan_fit(images, self._settings), lambda: _plan_overlaps(images)])
        return _needs(images)

    def work(self, output: Directory) -> Summary:
        images = self._input.open(self, output)
        return self.run_stage(output, _LearnAndFind(images, output.path(STORE), self._settings))


class ApplyJob(Job):
    """Find saved motifs in new images."""

    def __init__(self, options: ApplyOptions) -> None:
        saved = open_store(options.model, KIND)
        self._model = read_model(saved)
        self._input = ImageInput(options.input, scratch_place(options.output), options, like=saved)
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings=saved.settings,
            inputs={"model": saved.fingerprint, "images": self._input.fingerprint},
            overwrite=options.overwrite,
            reads=[saved, *self._input.reads],
        )

    def plan(self) -> Needs:
        images, model = self._input.plan(), self._model
        images.require_channels(model.n_channels)
        plan_all([lambda: plan_finding(images, model.side, model.nbytes), lambda: _plan_overlaps(images)])
        return _needs(images)

    def work(self, output: Output) -> Summary:
        with self._input.opened() as store:
            images = as_images(store)
            self._model.check(images)
            return {**write_model(output, self._model), **write_findings(output, self._model, images)}
