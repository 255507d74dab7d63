"""The jobs of `sweep`, whose every fit resumes, and of `export sweep`."""

import dataclasses
from typing import IO

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.checks import naming_zero_vectors
from distfrag._data.rows.opening import open_rows
from distfrag._methods.kmeans import store as kmeans_store
from distfrag._methods.kmeans.job import make_learner
from distfrag._methods.kmeans.learn import Learner
from distfrag._methods.kmeans.loading import load_model
from distfrag._methods.kmeans.options import KMeansOptions
from distfrag._methods.selection.options import SweepOptions
from distfrag._methods.selection.sweep import Split, cluster_counts, compare_models, split_rows
from distfrag._runtime.chain import Chain
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ExportOptions, Summary
from distfrag._runtime.parameters import one_of, seed_from
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import SUFFIXES, stored_columns, write_table

KIND = "sweep"

_COMPARISON = f"{KIND}.zarr"
_DELTA = 0.05


class _FitJob(Job):
    """Stores a model of the training rows, without labels."""

    def __init__(self, learner: Learner, patches: Rows, training: Rows, held_out: float, path: str) -> None:
        self._learner, self._patches, self._rows = learner, patches, learner.geometry.rows(training)
        inputs = {"training": patches.fingerprint, "held_out": held_out}
        self.destination = StoreDestination(path, kmeans_store.KIND, settings=learner.settings, inputs=inputs)

    def plan(self) -> None:
        self._learner.plan(self._rows)

    def work(self, output: Output) -> Summary:
        with naming_zero_vectors(self._patches, output):
            model, tally, *_ = self._learner.fit(self._rows, None, output)
        output.note(ingest=self._patches.origins.reading)
        model.write(output)
        return model.summary(tally)


class _CompareJob(Job):
    def __init__(self, models: list[Store], split: Split, path: str) -> None:
        self._models, self._split = models, split
        inputs = {"models": [model.fingerprint for model in models]}
        self.destination = StoreDestination(path, KIND, settings={"delta": _DELTA}, inputs=inputs)

    def work(self, output: Output) -> Summary:
        sweep = compare_models(list(map(load_model, self._models)), self._split.held_out, _DELTA)
        for name, column in sweep.table.items():
            output.put(str(name), np.asarray(column), ["k"])
        return {
            "n_training": self._split.training.n_rows,
            "n_held_out": self._split.held_out.n_rows,
            **({} if sweep.sigma is None else {"sigma": sweep.sigma}),
            "table": sweep.table.to_dict("records"),
            "best_k": sweep.best_k,
            "bound_can_tell": sweep.bound_can_tell,
            "note": sweep.note,
        }


class SweepJob(Chain):
    def __init__(self, options: SweepOptions) -> None:
        self.options, patches = options, open_rows(options.input)
        one_of("loss", options.loss, ("robust", "squared"))
        learners = [
            make_learner(options.stage(KMeansOptions, input="", output="", n_clusters=k))
            for k in cluster_counts(options.n_clusters)
        ]
        self._split = split_rows(
            learners[0].geometry.rows(patches), options.held_out, seed_from(options.seed)
        )
        self._fits, place = {}, folder_at(options.output)
        for learner in learners:
            name = f"k{learner.n_clusters}.zarr"
            self._fits[name] = _FitJob(
                learner, patches, self._split.training, options.held_out, place.path(name)
            )
        self.destination = DirectoryDestination(
            options.output,
            [*self._fits, _COMPARISON],
            options.recorded() | {"patches": patches.fingerprint},
            overwrite=options.overwrite,
            reads=patches.stores,
        )

    def plan(self) -> None:
        for fit in reversed(self._fits.values()):
            if self.check_stage(fit) is None:
                fit.plan()

    def work(self, output: Directory) -> Summary:
        for fit in self._fits.values():
            self.run_stage(output, fit)
        models = [open_store(output.path(name)) for name in self._fits]
        comparison = _CompareJob(models, self._split, output.path(_COMPARISON))
        # The comparison is quick to make again, so more values of k may be added without `overwrite`.
        return self.run_stage(dataclasses.replace(output, overwrite=True), comparison)


class ExportJob(Job):
    destination: FileDestination

    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to a sweep; leave it out")
        location = options.input if is_store(options.input) else folder_at(options.input).path(_COMPARISON)
        self._store = open_store(location, KIND)
        self.destination = FileDestination(
            options.output, SUFFIXES, overwrite=options.overwrite, reads=[self._store]
        )

    def work(self, output: IO[bytes]) -> Summary:
        n_rows = write_table(stored_columns(self._store.arrays), output, self.destination.suffix)
        return {"path": str(self.destination), "n_rows": n_rows}
