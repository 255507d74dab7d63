"""`words`, `segment`, `novelty` and `motifs`: each ingests if need be, fits, maps and writes a report."""

from collections.abc import Iterable

from distfrag._answers.motifs.job import MotifsMethod
from distfrag._answers.motifs.options import MotifsOptions
from distfrag._answers.motifs.settings import check_settings
from distfrag._answers.novelty.method import NoveltyMethod, checked_mask
from distfrag._answers.novelty.options import NoveltyOptions
from distfrag._answers.segments.marks import Labels
from distfrag._answers.segments.method import SegmentsMethod
from distfrag._answers.segments.options import SegmentOptions
from distfrag._data.images.method import ImageMethod, M
from distfrag._data.ingest.inputs import ImageInput
from distfrag._data.ingest.mapping import MappingJob
from distfrag._encoders.resizing import grid_encoder
from distfrag._encoders.words.method import WordMaps
from distfrag._encoders.words.model import WordModel, open_words
from distfrag._encoders.words.options import WordsOptions
from distfrag._runtime.chain import Chain
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.parameters import seed_from
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._views.report.frames import plan_frames
from distfrag._views.report.job import report_stage, require_report_or_nothing


class _Stage(MappingJob[M]):
    """The chain plans it before its image stores exist, and sets `opened` once it has ingested them."""

    opened: dict[str, Store]

    def plan(self) -> Needs:
        return Needs()

    def work(self, output: Output) -> Summary:
        return self.work_on(self.opened, output)


class ImagesChain(Chain):
    """`words` is the store of a vocabulary that the method uses, and `normal` other images to fit it on."""

    def __init__(
        self,
        options: WordsOptions | SegmentOptions | NoveltyOptions | MotifsOptions,
        method: ImageMethod[M],
        words: Store | None = None,
        normal: Location | Iterable[Location] | None = None,
    ) -> None:
        self.options, self.force, self._seed = options, options.force, options.seed
        folder, store = folder_at(options.output), f"{method.kind}.zarr"
        sources = {
            name: ImageInput(given, folder.path(f"{name}.zarr"), options, like=words)
            for name, given in {"images": options.inputs, "normal": normal}.items()
            if given is not None
        }
        self._stage = stage = _Stage(
            method,
            sources,
            folder.path(store),
            overwrite=options.overwrite,
            stores={} if words is None else {"words": words},
        )
        self.destination = DirectoryDestination(
            options.output,
            [*(f"{name}.zarr" for name, source in sources.items() if not source.is_stored), store],
            {**options.recorded(), **stage.destination.inputs},
            overwrite=options.overwrite,
            reads=stage.reads,
        )

    def plan(self) -> Needs | None:
        require_report_or_nothing(self.destination.place / "report.html")
        is_done = self.check_stage(self._stage) is not None
        planned = {name: source.plan(self) for name, source in self._stage.sources.items()}
        if is_done:
            return None
        needs = self._stage.plan_for(planned)
        plan_frames(planned["images"])
        return None if self._stage.destination.is_begun else needs

    def work(self, output: Directory) -> Summary:
        self._stage.opened = {name: source.open(self, output) for name, source in self._stage.sources.items()}
        summary = self.run_stage(output, self._stage)
        return {**summary, "report": self.run_stage(output, report_stage(output, self._seed))}


def words_job(options: WordsOptions) -> Job:
    seed = seed_from(options.seed)
    return ImagesChain(
        options, WordMaps(options.n_words, options.size, sample=options.sample, seed=seed, maps=options.maps)
    )


def _labels(options: SegmentOptions) -> Labels | None:
    if options.labels is None:
        if options.n_segments is None:
            raise InputError("give `n_segments`, or `labels` to learn from")
        if options.unlabelled is not None:
            raise InputError("`unlabelled` applies only to `labels`; leave it out")
        return None
    labels = Labels.of_files(options.labels, options.unlabelled)
    if options.n_segments not in (None, len(labels.values)):
        raise InputError(f"`labels` hold {len(labels.values)} different labels; leave out `n_segments`")
    return labels


def segment_job(options: SegmentOptions) -> Job:
    saved = None if options.words is None else open_words(options.words)
    labels, seed = _labels(options), seed_from(options.seed)
    method = SegmentsMethod(
        options.n_segments if labels is None else None,
        options.window,
        options.texture_only,
        seed,
        words=None if saved is None else WordModel.read(saved),
        encoder=grid_encoder(options.encoder, options.size, seed),
        labels=labels,
        per_image=options.per_image,
    )
    return ImagesChain(options, method, words=saved)


def novelty_job(options: NoveltyOptions) -> Job:
    seed, mask = seed_from(options.seed), checked_mask(options.mask)
    encoder = grid_encoder(options.encoder, options.size, seed)
    method = NoveltyMethod(seed, options.false_alarms, encoder, mask, is_own_norm=options.normal is None)
    return ImagesChain(options, method, normal=options.normal)


def motifs_job(options: MotifsOptions) -> Job:
    names = "max_size", "max_motifs", "max_rules", "sample", "seed"
    return ImagesChain(
        options, MotifsMethod(check_settings(**{name: getattr(options, name) for name in names}))
    )
