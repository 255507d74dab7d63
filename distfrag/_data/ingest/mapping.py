"""The one job that maps images: it stores a model together with what the model says of a collection."""

import contextlib
from collections.abc import Mapping
from typing import Generic

from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.images.method import ImageMethod, M
from distfrag._data.ingest.inputs import ImageInput, ingest_remarks, scratch_place
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.memory import plan_all
from distfrag._runtime.options import ApplyOptions, Location, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination


class MappingJob(Job, Generic[M]):
    """Fit a method, unless a `model` is given, and write its results for the images.

    `sources` holds the "images", and the "normal" ones if the fit is on those. `stores` are the others that
    the result depends on, such as the model's. Both are named as among the result's inputs.
    """

    destination: StoreDestination

    def __init__(
        self,
        method: ImageMethod[M],
        sources: Mapping[str, ImageInput],
        output: Location,
        *,
        overwrite: bool = False,
        model: M | None = None,
        stores: Mapping[str, Store] | None = None,
    ) -> None:
        self._method, self._model, self.sources, stores = method, model, sources, stores or {}
        for name, source in sources.items():
            source.suit(method.least_side, like=None if name == "normal" else sources.get("normal"))
        self.reads = [*(each for source in sources.values() for each in source.reads), *stores.values()]
        self.destination = StoreDestination(
            output,
            method.kind,
            settings=method.settings(),
            inputs={name: each.fingerprint for some in (sources, stores) for name, each in some.items()},
            overwrite=overwrite,
            reads=self.reads,
        )

    def plan(self) -> Needs:
        return self.plan_for({name: source.plan() for name, source in self.sources.items()})

    def plan_for(self, sources: Mapping[str, Images]) -> Needs:
        method, model, images = self._method, self._model, sources["images"]
        training = sources.get("normal", images)
        images.require_channels((model or training).n_channels)
        plan_all([lambda: model or method.plan_fit(training), lambda: method.plan_pass(images, model)])
        return Needs(method.stored_bytes(images), 2 * images.tiling.n_blocks)

    def work(self, output: Output) -> Summary:
        with contextlib.ExitStack() as stack:
            opened = {name: stack.enter_context(source.opened()) for name, source in self.sources.items()}
            return self.work_on(opened, output)

    def work_on(self, sources: Mapping[str, Store], output: Output) -> Summary:
        method, images = self._method, as_images(sources["images"])
        if "model" in output.notes:  # An earlier attempt got this far.
            model = method.read(output)
        else:
            with single_threaded_blas:
                model = self._model or method.fit(as_images(sources.get("normal", images)), output)
            model.check(images)
            model.write(output)
        # The report looks for the images beside the result, unless they are in a store of the user's own.
        place = {name: str(store) for name, store in sources.items() if self.sources[name].is_stored}
        remarks = ingest_remarks(store for name, store in sources.items() if not self.sources[name].is_stored)
        results = method.write_results(model, images, output)
        return {"n_images": len(images), "n_pixels": images.n_pixels, **results, **place, **remarks}


def apply_job(method: type[ImageMethod[M]], options: ApplyOptions) -> MappingJob[M]:
    saved = open_store(options.model, method.kind)
    model = method.read(saved)
    sources = {"images": ImageInput(options.input, scratch_place(options.output), options, like=saved)}
    return MappingJob(
        method.of(model),
        sources,
        options.output,
        overwrite=options.overwrite,
        model=model,
        stores={"model": saved},
    )
