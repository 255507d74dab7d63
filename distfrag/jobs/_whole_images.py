"""`words`, `segment`, `novelty` and `motifs`: each ingests if need be, fits, maps and writes a report."""

from typing import Any

from distfrag._answers.motifs.job import MotifsJob
from distfrag._answers.motifs.options import MotifsOptions
from distfrag._answers.novelty.estimator import NoveltyDetector
from distfrag._answers.novelty.job import HeatMaps
from distfrag._answers.novelty.options import NoveltyOptions
from distfrag._answers.segments.estimator import Segmenter
from distfrag._answers.segments.job import SegmentMaps
from distfrag._answers.segments.options import SegmentOptions
from distfrag._data.ingest.inputs import ImageInput
from distfrag._encoders.words.estimator import VisualWords
from distfrag._encoders.words.job import WordMaps, open_words
from distfrag._encoders.words.mapping import Findings, source_note
from distfrag._encoders.words.options import WordsOptions
from distfrag._runtime.chain import Chain
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._views.report.frames import plan_frames
from distfrag._views.report.job import report_stage, require_report_or_nothing


class _Stage(Job):
    """Fitting and mapping. It is checked before its `stores`, the images and the normal ones, exist."""

    stores: dict[str, Store]

    destination: StoreDestination

    def __init__(self, findings: Findings, source: ImageInput, destination: StoreDestination) -> None:
        self._findings, self._source, self.destination = findings, source, destination

    def work(self, output: Output) -> Summary:
        images = self.stores["images"]
        summary = self._findings.write(output, images, self.stores.get("normal", images))
        return summary | source_note(self._source, images)


class ImagesChain(Chain):
    """`words` is the store of a vocabulary that the model uses, and `normal` other images to fit it on."""

    def __init__(
        self, options: Any, findings: Findings, words: Store | None = None, normal: Any = None
    ) -> None:
        findings.model._check_parameters()
        self.options, self.force, self._findings = options, options.force, findings
        folder, self._seed = folder_at(options.output), options.seed
        self._sources = {
            name: ImageInput(given, folder.path(f"{name}.zarr"), options, like=words)
            for name, given in {"images": options.inputs, "normal": normal}.items()
            if given is not None
        }
        inputs = {name: source.fingerprint for name, source in self._sources.items()}
        reads = [each for source in self._sources.values() for each in source.reads]
        if words is not None:
            inputs["words"] = words.fingerprint
            reads.append(words)
        store = f"{findings.kind}.zarr"
        destination = findings.destination(folder.path(store), inputs, reads, options.overwrite)
        self._stage = _Stage(findings, self._sources["images"], destination)
        ingested = [f"{name}.zarr" for name, source in self._sources.items() if not source.is_stored]
        self.destination = DirectoryDestination(
            options.output,
            [*ingested, store],
            {**options.recorded(), **inputs},
            overwrite=options.overwrite,
            reads=reads,
        )

    def plan(self) -> Needs | None:
        require_report_or_nothing(self.destination.place / "report.html")
        is_done = self.check_stage(self._stage) is not None
        planned = {name: source.plan(self) for name, source in self._sources.items()}
        if is_done:
            return None
        needs = self._findings.plan(planned["images"], planned.get("normal", planned["images"]))
        plan_frames(planned["images"])
        return None if self._stage.destination.is_begun else needs

    def work(self, output: Directory) -> Summary:
        self._stage.stores = {name: source.open(self, output) for name, source in self._sources.items()}
        return _with_report(self, output, self.run_stage(output, self._stage), self._seed)


class MotifsChain(MotifsJob):
    options: MotifsOptions

    def plan(self) -> Needs:
        require_report_or_nothing(self.destination.place / "report.html")
        return super().plan()

    def work(self, output: Directory) -> Summary:
        return _with_report(self, output, super().work(output), self.options.seed)


def _with_report(chain: Chain, output: Directory, summary: Summary, seed: Any) -> Summary:
    return {**summary, "report": chain.run_stage(output, report_stage(output, seed))}


def words_job(options: WordsOptions) -> Job:
    model = VisualWords(
        options.n_words, options.size, sample=options.sample, random_state=seed_from(options.seed)
    )
    return ImagesChain(options, WordMaps(model, maps=options.maps))


def segment_job(options: SegmentOptions) -> Job:
    saved = None if options.words is None else open_words(options.words)
    model = Segmenter(
        options.n_segments,
        options.window,
        None if saved is None else VisualWords._from_store(saved),
        texture_only=options.texture_only,
        random_state=seed_from(options.seed),
    )
    return ImagesChain(options, SegmentMaps(model), words=saved)


def novelty_job(options: NoveltyOptions) -> Job:
    model = NoveltyDetector(random_state=seed_from(options.seed))
    return ImagesChain(options, HeatMaps(model), normal=options.normal)
