"""The commands whose job depends on what they are given."""

from distfrag._data.files.options import IngestOptions
from distfrag._kinds import EXPORTS, MODELS
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ApplyOptions, ExportOptions
from distfrag._runtime.parameters import one_of
from distfrag._runtime.stores.store import open_store


def ingest_job(options: IngestOptions) -> Job:
    if not options.vectors and (options.column or options.id_column):
        raise InputError("`column` and `id_column` are for vectors; add `vectors=True`")
    if options.vectors and options.images:
        raise InputError("a store holds either whole images or vectors; drop `images` or `vectors`")
    from distfrag._data.ingest.job import DryRun, FilesJob

    if options.vectors:
        from distfrag._data.ingest.vectors.job import VectorsJob

        job: FilesJob = VectorsJob(options)
    else:
        from distfrag._data.ingest.images import ImagesJob
        from distfrag._data.ingest.patches import IngestJob

        job = ImagesJob(options) if options.images else IngestJob(options)
    return DryRun(job) if options.dry_run else job


def apply_job(options: ApplyOptions) -> Job:
    model = open_store(options.model, *MODELS)
    if options.stride is not None and model.kind not in ("kmeans", "fragments"):
        raise InputError(f"`stride` does not apply to the {model.kind} of {model}; leave it out")
    return MODELS[model.kind].apply(options)


def export_job(options: ExportOptions) -> Job:
    return EXPORTS[one_of("what to export", options.what, EXPORTS)](options)
