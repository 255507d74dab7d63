"""A function for each command, with its name and its options. Each returns the command's summary.

They resume when called again, and store what they find, as the commands do. Beside its own options each
takes `threads`, `workers`, `memory`, `scheduler` and `cluster`, as `distfrag.resources` does.

Examples
--------
>>> ingest("photos/", "patches.zarr", size=32, stride=8)  # doctest: +SKIP
>>> kmeans("patches.zarr", "kmeans.zarr", n_clusters=64, memory="4GB")  # doctest: +SKIP
"""

from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING

from distfrag._answers.cleaning import options as _cleaning
from distfrag._answers.curation import options as _curation
from distfrag._answers.motifs import options as _motifs
from distfrag._answers.novelty import options as _novelty
from distfrag._answers.search import options as _search
from distfrag._answers.segments import options as _segments
from distfrag._data.files import options as _images
from distfrag._encoders.features import options as _features
from distfrag._encoders.words import options as _words
from distfrag._lazy import Package as _Package
from distfrag._methods.fragments import options as _fragments
from distfrag._methods.kmeans import options as _kmeans
from distfrag._methods.selection import options as _selection
from distfrag._methods.statistics import options as _stats
from distfrag._methods.syntax import options as _syntax
from distfrag._runtime.options import ApplyOptions as _ApplyOptions
from distfrag._runtime.options import ExportOptions as _ExportOptions
from distfrag._runtime.options import Summary as _Summary
from distfrag._views.report import options as _report
from distfrag.jobs import _options as _own
from distfrag.jobs._command import command as _command

if TYPE_CHECKING:
    import distfrag._answers.cleaning.job
    import distfrag._answers.curation.duplicates_job
    import distfrag._answers.curation.subset_job
    import distfrag._answers.search.job
    import distfrag._encoders.features.job
    import distfrag._methods.fragments.decode
    import distfrag._methods.fragments.job
    import distfrag._methods.kmeans.job
    import distfrag._methods.selection.job
    import distfrag._methods.statistics.job
    import distfrag._methods.syntax.job
    import distfrag._views.report.job
    import distfrag.jobs._demo
    import distfrag.jobs._dispatch
    import distfrag.jobs._info
    import distfrag.jobs._run
    import distfrag.jobs._whole_images
else:
    distfrag = _Package("distfrag")

demo = _command("demo", _own.DemoOptions, lambda: distfrag.jobs._demo.DemoJob)
run: _Callable[..., _Summary] = _command("run", _own.RunOptions, lambda: distfrag.jobs._run.run_or_dry_run)
ingest = _command("ingest", _images.IngestOptions, lambda: distfrag.jobs._dispatch.ingest_job)
words = _command("words", _words.WordsOptions, lambda: distfrag.jobs._whole_images.words_job)
features = _command(
    "features", _features.FeaturesOptions, lambda: distfrag._encoders.features.job.features_job
)
segment = _command("segment", _segments.SegmentOptions, lambda: distfrag.jobs._whole_images.segment_job)
novelty = _command("novelty", _novelty.NoveltyOptions, lambda: distfrag.jobs._whole_images.novelty_job)
kmeans = _command("kmeans", _kmeans.KMeansOptions, lambda: distfrag._methods.kmeans.job.KMeansJob)
fragment = _command(
    "fragment", _fragments.FragmentOptions, lambda: distfrag._methods.fragments.job.FragmentJob
)
syntax = _command("syntax", _syntax.SyntaxOptions, lambda: distfrag._methods.syntax.job.SyntaxJob)
motifs = _command("motifs", _motifs.MotifsOptions, lambda: distfrag.jobs._whole_images.motifs_job)
apply = _command("apply", _ApplyOptions, lambda: distfrag.jobs._dispatch.apply_job)
decode = _command("decode", _fragments.DecodeOptions, lambda: distfrag._methods.fragments.decode.decode_job)
sweep: _Callable[..., _Summary] = _command(
    "sweep", _selection.SweepOptions, lambda: distfrag._methods.selection.job.SweepJob
)
search = _command("search", _search.SearchOptions, lambda: distfrag._answers.search.job.SearchJob)
clean = _command("clean", _cleaning.CleanOptions, lambda: distfrag._answers.cleaning.job.CleanChain)
duplicates = _command(
    "duplicates",
    _curation.DuplicatesOptions,
    lambda: distfrag._answers.curation.duplicates_job.duplicates_job,
)
subset = _command("subset", _curation.SubsetOptions, lambda: distfrag._answers.curation.subset_job.SubsetJob)
mean = _command("mean", _stats.MeanOptions, lambda: distfrag._methods.statistics.job.MeanJob)
report = _command("report", _report.ReportOptions, lambda: distfrag._views.report.job.ReportJob)
export = _command("export", _ExportOptions, lambda: distfrag.jobs._dispatch.export_job)
info = _command("info", _own.InfoOptions, lambda: distfrag.jobs._info.InfoJob)
cluster = _command("cluster", _own.ClusterOptions, lambda: distfrag.jobs._info.ClusterJob)

__all__ = [name for name, value in list(vars().items()) if callable(value) and not name.startswith("_")]
