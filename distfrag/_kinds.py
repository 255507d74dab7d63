"""The kinds of store, and what can be done with each. A new method adds a package and a row.

Reading the table loads no method. Verifying needs no column, since it reads every chunk whatever the kind.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from distfrag._lazy import Package

if TYPE_CHECKING:
    import distfrag._answers.curation.duplicates_job
    import distfrag._answers.motifs.estimator
    import distfrag._answers.motifs.export
    import distfrag._answers.motifs.job
    import distfrag._answers.novelty.estimator
    import distfrag._answers.novelty.job
    import distfrag._answers.segments.estimator
    import distfrag._answers.segments.job
    import distfrag._encoders.words.estimator
    import distfrag._encoders.words.features
    import distfrag._methods.fragments.estimator
    import distfrag._methods.fragments.job
    import distfrag._methods.fragments.store
    import distfrag._methods.kmeans.job
    import distfrag._methods.kmeans.loading
    import distfrag._methods.kmeans.store
    import distfrag._methods.selection.job
    import distfrag._methods.syntax.estimator
    import distfrag._methods.syntax.job
    import distfrag._methods.syntax.store
    import distfrag._views.maps
    import distfrag._views.tables.export
    from distfrag._runtime.blocks import Source
    from distfrag._runtime.job import Job
    from distfrag._runtime.options import ApplyOptions, ExportOptions
    from distfrag._runtime.stores.store import Store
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
    model: Model | None = None
    columns: Callable[["Store"], "Source | None"] = lambda store: None  # Its part of the table of labels.
    exports: Exports = field(default_factory=dict)  # For each WHAT of `export`.


_LABELS: Exports = {"labels": lambda options: distfrag._views.tables.export.LabelsJob(options)}
_MAPS: Exports = {"maps": lambda options: distfrag._views.maps.maps_job(options)}

KINDS = {
    "patches": Kind("ingest"),
    "images": Kind("ingest"),
    "kmeans": Kind(
        "kmeans",
        model=Model(
            load=lambda store: distfrag._methods.kmeans.loading.load_model(store),
            apply=lambda options: distfrag._methods.kmeans.job.ApplyJob(options),
        ),
        columns=lambda store: distfrag._methods.kmeans.store.label_columns(store),
        exports={**_LABELS, **_MAPS},
    ),
    "fragments": Kind(
        "fragment",
        model=Model(
            load=lambda store: distfrag._methods.fragments.estimator.load_model(store),
            apply=lambda options: distfrag._methods.fragments.job.ApplyJob(options),
        ),
        columns=lambda store: distfrag._methods.fragments.store.label_columns(store),
        exports=_LABELS,
    ),
    "syntax": Kind(
        "syntax",
        model=Model(
            load=lambda store: distfrag._methods.syntax.estimator.load_model(store),
            apply=lambda options: distfrag._methods.syntax.job.ApplyJob(options),
        ),
        columns=lambda store: distfrag._methods.syntax.store.label_columns(store),
        exports={
            **_LABELS,
            "trees": lambda options: distfrag._views.tables.export.TreesJob(options),
            "grammar": lambda options: distfrag._views.tables.export.GrammarJob(options),
        },
    ),
    "words": Kind(
        "words",
        model=Model(
            load=lambda store: distfrag._encoders.words.estimator.load_model(store),
            apply=lambda options: distfrag._encoders.words.features.apply_job(options),
        ),
        exports=_MAPS,
    ),
    "features": Kind(
        "features",
        model=Model(
            load=lambda store: distfrag._encoders.words.estimator.load_model(store),
            apply=lambda options: distfrag._encoders.words.features.apply_job(options),
        ),
    ),
    "segments": Kind(
        "segment",
        model=Model(
            load=lambda store: distfrag._answers.segments.estimator.load_model(store),
            apply=lambda options: distfrag._answers.segments.job.apply_job(options),
        ),
        exports=_MAPS,
    ),
    "novelty": Kind(
        "novelty",
        model=Model(
            load=lambda store: distfrag._answers.novelty.estimator.load_model(store),
            apply=lambda options: distfrag._answers.novelty.job.apply_job(options),
        ),
        exports={**_MAPS, "scores": lambda options: distfrag._answers.novelty.job.ScoresJob(options)},
    ),
    "motifs": Kind(
        "motifs",
        model=Model(
            load=lambda store: distfrag._answers.motifs.estimator.load_model(store),
            apply=lambda options: distfrag._answers.motifs.job.ApplyJob(options),
        ),
        exports={
            **_MAPS,
            "occurrences": lambda options: distfrag._answers.motifs.export.occurrences_job(options),
            "overlaps": lambda options: distfrag._answers.motifs.export.overlaps_job(options),
            "motifs": lambda options: distfrag._answers.motifs.export.PicturesJob(options),
        },
    ),
    "duplicates": Kind(
        "duplicates",
        exports={"duplicates": lambda options: distfrag._answers.curation.duplicates_job.ExportJob(options)},
    ),
    "sweep": Kind(
        "sweep", exports={"sweep": lambda options: distfrag._methods.selection.job.ExportJob(options)}
    ),
}

MODELS = {name: kind.model for name, kind in KINDS.items() if kind.model}
EXPORTS = {what: job for kind in KINDS.values() for what, job in kind.exports.items()}
