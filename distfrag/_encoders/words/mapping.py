"""The jobs that store a model of whole images together with what it says of a collection."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.ingest.inputs import ImageInput, scratch_place
from distfrag._encoders.words.base import ImageEstimator
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination


class Findings(ABC):
    """What a kind of store holds beside its model, which is fitted once the images are at hand."""

    kind: ClassVar[str]

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def stored_bytes(self, images: Images) -> float:
        """Return about how much is written."""

    @abstractmethod
    def _write(self, images: Images, output: Output) -> Summary: ...

    def settings(self) -> dict[str, Any]:
        return dict(self.model._settings())

    def _plan_pass(self, images: Images) -> None:
        self.model._check_sizes(images)
        self.model._plan(images)

    def plan(self, images: Images, training: Images) -> Needs:
        """Refuse what cannot work. The images need not be readable yet."""
        if self.model._is_fitted:
            images.require_channels(self.model.n_channels_)
        else:
            images.require_channels(training.n_channels)
            self.model._check_fit(training)
        self._plan_pass(images)
        return Needs(self.stored_bytes(images), 2 * images.tiling.n_blocks)

    def write(self, output: Output, images: Store, training: Store) -> Summary:
        """Run the model over the images. It is fitted unless it was given, or an earlier try stored it."""
        model: ImageEstimator = self.model
        if "model" in output.notes:
            self.model = model._from_store(output)
        else:
            if not model._is_fitted:
                model.fit(training)
            model._scale_factor(model._new_images(images))  # Refused while nothing is written.
            model._write(output)
        stored = as_images(images)
        return {"n_images": len(stored), "n_pixels": stored.n_pixels, **self._write(stored, output)}

    def destination(
        self, output: Location, inputs: Mapping[str, Any], reads: list[Any], overwrite: bool
    ) -> StoreDestination:
        return StoreDestination(
            output, self.kind, settings=self.settings(), inputs=inputs, overwrite=overwrite, reads=reads
        )


def source_note(source: ImageInput, images: Store) -> Summary:
    """Say where the images are, for the report, if they are in a store of the user's own."""
    return {"images": str(images)} if source.is_stored else {}


class FindingsJob(Job):
    """Write one store from the INPUT of a command. `saved` is the store of the model, if that is fitted."""

    def __init__(
        self, findings: Findings, source: ImageInput, saved: Store | None, output: Location, overwrite: bool
    ) -> None:
        self._findings, self._source = findings, source
        inputs, reads = {"images": source.fingerprint}, list(source.reads)
        if saved is not None:
            inputs["model"] = saved.fingerprint
            reads.append(saved)
        self.destination: StoreDestination = findings.destination(output, inputs, reads, overwrite)

    def plan(self) -> Needs:
        images = self._source.plan()
        return self._findings.plan(images, images)

    def work(self, output: Output) -> Summary:
        with self._source.opened() as images:
            return self._findings.write(output, images, images) | source_note(self._source, images)


def applying(findings: type[Findings], estimator: type[ImageEstimator], options: ApplyOptions) -> Job:
    saved = open_store(options.model, findings.kind)
    source = ImageInput(options.input, scratch_place(options.output), options, like=saved)
    return FindingsJob(
        findings(estimator._from_store(saved)), source, saved, options.output, options.overwrite
    )
