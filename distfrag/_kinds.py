"""The kinds of store, and what can be done with each. A new method adds a package and a row.

Reading the table loads no method. The report's tabs follow its order.
Verifying needs no column, since it reads every chunk whatever the kind.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from distfrag._lazy import Package

if TYPE_CHECKING:
    import distfrag._answers.cleaning.job
    import distfrag._answers.cleaning.view
    import distfrag._answers.curation.duplicates_job
    import distfrag._answers.curation.view
    import distfrag._answers.motifs.estimator
    import distfrag._answers.motifs.export
    import distfrag._answers.motifs.job
    import distfrag._answers.motifs.view
    import distfrag._answers.novelty.estimator
    import distfrag._answers.novelty.export
    import distfrag._answers.novelty.method
    import distfrag._answers.novelty.view
    import distfrag._answers.segments.estimator
    import distfrag._answers.segments.method
    import distfrag._answers.segments.view
    import distfrag._data.ingest.mapping
    import distfrag._encoders.features.estimator
    import distfrag._encoders.features.job
    import distfrag._encoders.words.estimator
    import distfrag._encoders.words.view
    import distfrag._methods.fragments.estimator
    import distfrag._methods.fragments.job
    import distfrag._methods.fragments.store
    import distfrag._methods.fragments.view
    import distfrag._methods.kmeans.job
    import distfrag._methods.kmeans.loading
    import distfrag._methods.kmeans.store
    import distfrag._methods.kmeans.view
    import distfrag._methods.selection.job
    import distfrag._methods.selection.view
    import distfrag._methods.syntax.estimator
    import distfrag._methods.syntax.export
    import distfrag._methods.syntax.job
    import distfrag._methods.syntax.store
    import distfrag._methods.syntax.view
    import distfrag._views.maps
    import distfrag._views.report.sample
    import distfrag._views.tables.export
    from distfrag._runtime.blocks import Source
    from distfrag._runtime.job import Job
    from distfrag._runtime.options import ApplyOptions, ExportOptions
    from distfrag._runtime.stores.arrays import StoredArray
    from distfrag._runtime.stores.folder import Folder
    from distfrag._runtime.stores.store import Store
    from distfrag._views.report.view import RowsView, View
    from distfrag._views.results import Results
else:
    distfrag = Package("distfrag")

Exports: TypeAlias = Mapping[str, Callable[["ExportOptions"], "Job"]]


@dataclass(frozen=True)
class Model:
    load: Callable[["Store"], Any]  # Gives the fitted estimator.
    apply: Callable[["ApplyOptions"], "Job"]  # Uses it on new data.


@dataclass(frozen=True)
class Kind:
    maker: str  # The command that writes it.
    version: int = 1  # Raise it when the steps change, so that no job goes on from work begun with others.
    model: Model | None = None
    code: Callable[["Store"], Any] = lambda store: None  # The lazy code that it holds.
    columns: Callable[["Store"], "Source | None"] | None = None  # Its part of the table of labels.
    exports: Exports = field(default_factory=dict)  # For each WHAT of `export`.
    # Its part of the report. A store that stands alone has a `view`. One that describes rows has a
    # `rows_view`, made from the rows' stores and their folder, and `row_facts` to show with each row.
    view: Callable[["Store"], "View"] | None = None
    rows_view: Callable[["Results", "Folder"], "RowsView | None"] | None = None
    row_facts: Callable[["Store"], dict[str, "StoredArray"]] = lambda store: {}


_LABELS: Exports = {"labels": lambda options: distfrag._views.tables.export.LabelsJob(options)}
_MAPS: Exports = {"maps": lambda options: distfrag._views.maps.maps_job(options)}

KINDS = {
    "patches": Kind(
        "ingest", rows_view=lambda results, _: distfrag._views.report.sample.sample_view(results)
    ),
    "images": Kind("ingest"),
    "kmeans": Kind(
        "kmeans",
        version=3,
        model=Model(
            load=lambda store: distfrag._methods.kmeans.loading.load_model(store),
            apply=lambda options: distfrag._methods.kmeans.job.ApplyJob(options),
        ),
        columns=lambda store: distfrag._methods.kmeans.store.label_columns(store),
        exports={**_LABELS, **_MAPS},
        rows_view=lambda results, _: distfrag._methods.kmeans.view.clusters_view(results),
        row_facts=lambda store: distfrag._methods.kmeans.view.row_facts(store),
    ),
    "fragments": Kind(
        "fragment",
        model=Model(
            load=lambda store: distfrag._methods.fragments.estimator.load_model(store),
            apply=lambda options: distfrag._methods.fragments.job.ApplyJob(options),
        ),
        code=lambda store: distfrag._methods.fragments.store.stored_code(store),
        columns=lambda store: distfrag._methods.fragments.store.label_columns(store),
        exports=_LABELS,
        rows_view=lambda results, _: distfrag._methods.fragments.view.fragments_view(results),
    ),
    "syntax": Kind(
        "syntax",
        model=Model(
            load=lambda store: distfrag._methods.syntax.estimator.load_model(store),
            apply=lambda options: distfrag._methods.syntax.job.ApplyJob(options),
        ),
        code=lambda store: distfrag._methods.syntax.store.stored_code(store),
        columns=lambda store: distfrag._methods.syntax.store.label_columns(store),
        exports={
            **_LABELS,
            "trees": lambda options: distfrag._methods.syntax.export.TreesJob(options),
            "grammar": lambda options: distfrag._methods.syntax.export.GrammarJob(options),
        },
        rows_view=lambda results, _: distfrag._methods.syntax.view.syntax_view(results),
    ),
    "motifs": Kind(
        "motifs",
        model=Model(
            load=lambda store: distfrag._answers.motifs.estimator.load_model(store),
            apply=lambda options: distfrag._data.ingest.mapping.apply_job(
                distfrag._answers.motifs.job.MotifsMethod, options
            ),
        ),
        exports={
            **_MAPS,
            "occurrences": lambda options: distfrag._answers.motifs.export.occurrences_job(options),
            "overlaps": lambda options: distfrag._answers.motifs.export.overlaps_job(options),
            "motifs": lambda options: distfrag._answers.motifs.export.PicturesJob(options),
        },
        view=lambda store: distfrag._answers.motifs.view.MotifsView(store),
        version=3,
    ),
    "segments": Kind(
        "segment",
        model=Model(
            load=lambda store: distfrag._answers.segments.estimator.load_model(store),
            apply=lambda options: distfrag._data.ingest.mapping.apply_job(
                distfrag._answers.segments.method.SegmentsMethod, options
            ),
        ),
        exports=_MAPS,
        view=lambda store: distfrag._answers.segments.view.SegmentsView(store),
        version=2,
    ),
    "novelty": Kind(
        "novelty",
        model=Model(
            load=lambda store: distfrag._answers.novelty.estimator.load_model(store),
            apply=lambda options: distfrag._data.ingest.mapping.apply_job(
                distfrag._answers.novelty.method.NoveltyMethod, options
            ),
        ),
        exports={**_MAPS, "scores": lambda options: distfrag._answers.novelty.export.ScoresJob(options)},
        view=lambda store: distfrag._answers.novelty.view.NoveltyView(store),
        version=2,
    ),
    "words": Kind(
        "words",
        model=Model(
            load=lambda store: distfrag._encoders.words.estimator.load_model(store),
            apply=lambda options: distfrag._encoders.features.job.apply_job(options),
        ),
        exports=_MAPS,
        view=lambda store: distfrag._encoders.words.view.WordsView(store),
    ),
    "features": Kind(
        "features",
        model=Model(
            load=lambda store: distfrag._encoders.features.estimator.load_model(store),
            apply=lambda options: distfrag._encoders.features.job.apply_job(options),
        ),
    ),
    "thumbnails": Kind("clean"),
    "review": Kind(
        "clean",
        exports={"review": lambda options: distfrag._answers.cleaning.job.ExportJob(options)},
        view=lambda store: distfrag._answers.cleaning.view.ReviewView(store),
        version=2,
    ),
    "duplicates": Kind(
        "duplicates",
        exports={"duplicates": lambda options: distfrag._answers.curation.duplicates_job.ExportJob(options)},
        rows_view=lambda results, folder: distfrag._answers.curation.view.copies_view(results, folder),
    ),
    "neighbours": Kind("search"),
    "sweep": Kind(
        "sweep",
        exports={"sweep": lambda options: distfrag._methods.selection.job.ExportJob(options)},
        view=lambda store: distfrag._methods.selection.view.SweepView(store),
    ),
}

MODELS = {name: kind.model for name, kind in KINDS.items() if kind.model}
EXPORTS = {what: job for kind in KINDS.values() for what, job in kind.exports.items()}
