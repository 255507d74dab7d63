"""`run`, which chains the published methods."""

import functools
import logging
from collections.abc import Callable, Iterator

from distfrag._data.files.options import IngestOptions
from distfrag._data.ingest.job import DryRun
from distfrag._data.ingest.patches import IngestJob
from distfrag._data.rows.arrays import Outline, Rows
from distfrag._methods.fragments.coder import plan_coding
from distfrag._methods.fragments.job import FragmentJob, job_settings
from distfrag._methods.fragments.learn import hopeless_loop, plan_learning, sample_size, usual_sample_size
from distfrag._methods.fragments.options import FragmentOptions
from distfrag._methods.kmeans.job import WHITENED, KMeansJob, make_learner, plan_clusters
from distfrag._methods.kmeans.options import KMeansOptions
from distfrag._methods.syntax.job import SyntaxJob, syntax_settings
from distfrag._methods.syntax.options import SyntaxOptions
from distfrag._runtime.chain import Chain
from distfrag._runtime.job import Job, Needs, plan_job
from distfrag._runtime.memory import TooLittleMemoryError, plan_all
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.store import is_finished
from distfrag._views.report.chosen_rows import plan_views
from distfrag._views.report.job import report_stage, require_report_or_nothing
from distfrag.jobs._options import DEFAULT_CLUSTERS, RunOptions

STORES = ("patches.zarr", "kmeans.zarr", "fragments.zarr", "syntax.zarr")
_USUAL_CODEBOOK_SHARE = 0.25  # Of its sample's values. It never holds more than them all.

_log = logging.getLogger("distfrag")


class RunJob(Chain):
    def __init__(self, options: RunOptions, ingest: IngestOptions) -> None:
        self.options = self._options = options
        self.force, self._seed = ingest.force, ingest.seed
        nowhere = {"input": "", "output": ""}
        with self.speaking_for(KMeansOptions):
            make_learner(self._kmeans_options(DEFAULT_CLUSTERS, **nowhere))
        with self.speaking_for(FragmentOptions):
            self._fragment = options.stage(FragmentOptions, **nowhere)
            self._fragment_settings = job_settings(self._fragment)
        with self.speaking_for(SyntaxOptions):
            syntax_settings(options.stage(SyntaxOptions, **nowhere))
        self._ingest = IngestJob(ingest)
        self.destination = DirectoryDestination(
            options.output, STORES, options.recorded(), overwrite=ingest.overwrite
        )

    def _kmeans_options(self, n_patches: int, **places: str) -> KMeansOptions:
        asked = self._options.n_clusters
        k = min(DEFAULT_CLUSTERS, n_patches) if asked is None else asked
        return self._options.stage(KMeansOptions, n_clusters=k, **places)

    def plan(self) -> Needs:
        require_report_or_nothing(self.destination.place / "report.html")
        cut = self.check_stage(self._ingest)
        facts = cut or self._ingest.outlook()
        rows = Rows(Outline((facts["n_patches"], *facts["patch_shape"]), facts["dtype"]))
        directory = self.destination.directory()
        left = [name for name in STORES if not (cut and is_finished(directory.path(name)))]
        size = sample_size(rows, self._fragment_settings).size
        try:
            plan_all(self._plans(rows, left, size, _USUAL_CODEBOOK_SHARE))
        except TooLittleMemoryError:  # Say what is surely enough, and for a sample that is not lowered.
            plan_all(self._plans(rows, left, usual_sample_size(rows, self._fragment_settings).size, 1))
            raise
        why = hopeless_loop(size, rows.n_values, self._fragment_settings) if "fragments.zarr" in left else ""
        return Needs(hopeless=self.respelled(why, FragmentOptions))

    def _plans(self, rows: Rows, left: list[str], size: int, share: float) -> Iterator[Callable[[], object]]:
        codebook_values = int(share * size * rows.n_values)
        if "patches.zarr" in left:
            yield functools.partial(plan_job, self._ingest)
        if "kmeans.zarr" in left:
            learner = make_learner(options := self._kmeans_options(rows.n_rows, input="", output=""))
            yield self.speaking_for(KMeansOptions)(
                functools.partial(plan_clusters, learner, rows, options.encoder == WHITENED)
            )
        if "fragments.zarr" in left:
            learning = functools.partial(
                plan_learning, rows, size, self._fragment_settings, self._fragment.shard
            )
            yield self.speaking_for(FragmentOptions)(learning)
            yield self.speaking_for(FragmentOptions)(functools.partial(plan_coding, rows, codebook_values))
        if left:
            yield functools.partial(plan_views, rows, rows.n_values, codebook_values)

    def work(self, output: Directory) -> Summary:
        return {**self.fill(output), "report": self.run_stage(output, report_stage(output, self._seed))}

    def fill(self, output: Directory) -> Summary:
        """Write the stores."""
        patches, clusters, code, trees = map(output.path, STORES)
        stage = self._options.stage
        cut = self.run_stage(output, self._ingest)
        summary = {"n_patches": cut["n_patches"], "ingest": cut}
        with self.speaking_for(KMeansOptions):
            options = self._kmeans_options(cut["n_patches"], input=patches, output=clusters)
            if self._options.n_clusters is None and options.n_clusters != DEFAULT_CLUSTERS:
                _log.info("k is %d, the number of patches", options.n_clusters)
            summary["kmeans"] = self.run_stage(output, KMeansJob(options))
        with self.speaking_for(FragmentOptions):
            fragment = FragmentJob(stage(FragmentOptions, input=patches, output=code))
            summary["fragment"] = self.run_stage(output, fragment)
        with self.speaking_for(SyntaxOptions):
            summary["syntax"] = self.run_stage(
                output, SyntaxJob(stage(SyntaxOptions, input=code, output=trees))
            )
        return summary


def run_or_dry_run(options: RunOptions) -> Job:
    patches = folder_at(options.output).path(STORES[0])
    ingest = options.stage(IngestOptions, inputs=options.inputs, output=patches)
    return DryRun(IngestJob(ingest)) if ingest.dry_run else RunJob(options, ingest)
