"""`distfrag run`, which chains every stage, and `distfrag demo`."""

import inspect
import logging
from typing import Annotated, Any

import typer

from distfrag._cli import fragment, ingest, kmeans, syntax
from distfrag._cli.options import Overwrite, Seed, Summary, computes
from distfrag._errors import InputError

DEFAULT_CLUSTERS = 64

Directory = Annotated[
    str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the four stores and report.html.")
]

_log = logging.getLogger("distfrag")


def _auto(value: Any) -> Any:
    return "auto" if value is None else value


def _run_stages(
    inputs: list[str], directory: str, seed: int, overwrite: bool, k: int | None, **stages: dict[str, Any]
) -> Summary:
    from distfrag._fragments.job import job_settings, run_fragment
    from distfrag._images.ingest import ingest as run_ingest
    from distfrag._kmeans.job import make_model, run_kmeans
    from distfrag._report.job import run_report
    from distfrag._storage.folder import folder_at
    from distfrag._storage.store import is_store
    from distfrag._syntax.job import run_syntax
    from distfrag._syntax.learn import checked_settings

    # A bad setting of a late stage must not wait for hours of the early ones.
    make_model(DEFAULT_CLUSTERS if k is None else k, seed=seed, **stages["kmeans"])
    job_settings(seed=seed, **{name: value for name, value in stages["fragment"].items() if name != "shard"})
    checked_settings(seed=seed, **stages["syntax"])
    folder = folder_at(directory)
    if folder.is_file() or is_store(directory):
        raise InputError(
            f"{folder} is a {'file' if folder.is_file() else 'store'}; give a folder as the output"
        )
    patches, clusters, code, trees = (
        folder.path(f"{name}.zarr") for name in ("patches", "kmeans", "fragments", "syntax")
    )
    shared: dict[str, Any] = {"seed": seed, "overwrite": overwrite}

    cut = run_ingest(inputs, patches, **stages["ingest"], **shared)
    if stages["ingest"].get("dry_run"):
        return cut
    if k is None:
        k = min(DEFAULT_CLUSTERS, int(cut["n_patches"]))
        if k < DEFAULT_CLUSTERS:
            _log.info("k is %d, the number of patches", k)
    return {
        "n_patches": cut["n_patches"],
        "ingest": cut,
        "kmeans": run_kmeans(patches, clusters, k, **stages["kmeans"], **shared),
        "fragment": run_fragment(patches, code, **stages["fragment"], **shared),
        "syntax": run_syntax(code, trees, **stages["syntax"], **shared),
        "report": run_report(directory, **shared),
    }


@computes
def run(
    inputs: ingest.Inputs,
    output: Directory,
    size: ingest.Size = "32",
    stride: ingest.Stride = None,
    samples: ingest.Samples = None,
    channels: ingest.Channels = "grey",
    frame: ingest.Frame = None,
    log: ingest.Log = False,
    depth: ingest.Depth = None,
    transparency: ingest.Transparency = "ignore",
    nodata: ingest.Nodata = "fail",
    axes: ingest.Axes = None,
    exif: ingest.Exif = True,
    max_pixels: ingest.MaxPixels = 1_000_000_000,
    on_error: ingest.OnError = "fail",
    dry_run: ingest.DryRun = False,
    clusters: Annotated[
        int | None,
        typer.Option(
            "-k", "--clusters", metavar="N", help="Number of clusters.", show_default=str(DEFAULT_CLUSTERS)
        ),
    ] = None,
    kmeans_loss: kmeans.Loss = "robust",
    kmeans_sample: kmeans.Sample = None,
    kmeans_sigma: kmeans.Sigma = None,
    smoothing: kmeans.Smoothing = None,
    tau: kmeans.Tau = None,
    max_iter: kmeans.MaxIter = 300,
    tol: kmeans.Tol = None,
    n_init: kmeans.NInit = None,
    init_size: kmeans.InitSize = None,
    distortion: fragment.Distortion = None,
    alpha: fragment.Alpha = None,
    fragment_sample: fragment.Sample = None,
    max_merges: fragment.MaxMerges = None,
    pairing: fragment.Pairing = "pivot",
    mode: fragment.Mode = "pack",
    refine: fragment.Refine = 0,
    fragment_loss: fragment.Loss = "squared",
    fragment_sigma: fragment.Sigma = None,
    support_weight: fragment.SupportWeight = None,
    shard: fragment.Shard = None,
    max_rules: syntax.MaxRules = 300,
    max_classes: syntax.MaxClasses = 300,
    max_levels: syntax.MaxLevels = None,
    syntax_sample: syntax.SyntaxSample = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Cut images into patches, find their clusters, fragments and syntax, and write a report."""
    return _run_stages(
        inputs,
        output,
        seed,
        overwrite,
        clusters,
        ingest={
            "size": size,
            "stride": stride,
            "samples": samples,
            "channels": channels,
            "frame": frame,
            "log": log,
            "depth": depth,
            "transparency": transparency,
            "nodata": nodata,
            "axes": axes,
            "exif": exif,
            "max_pixels": max_pixels,
            "on_error": on_error,
            "dry_run": dry_run,
        },
        kmeans={
            "loss": kmeans_loss,
            "sample": kmeans_sample,
            "sigma": kmeans_sigma,
            "smoothing": smoothing,
            "tau": kmeans.number_or_word(tau),
            "max_iter": max_iter,
            "tol": tol,
            "n_init": n_init,
            "init_size": init_size,
        },
        fragment={
            "distortion": distortion,
            "alpha": alpha,
            "sample": _auto(fragment_sample),
            "max_merges": max_merges,
            "pairing": pairing,
            "mode": mode,
            "refine": refine,
            "loss": fragment_loss,
            "sigma": _auto(fragment_sigma),
            "support_weight": support_weight,
            "shard": shard,
        },
        syntax={
            "max_rules": max_rules,
            "max_classes": max_classes,
            "max_levels": max_levels,
            "sample": _auto(syntax_sample),
        },
    )


@computes
def demo(output: Directory = "distfrag-demo", seed: Seed = 0, overwrite: Overwrite = False) -> Summary:
    """Run everything on scikit-learn's two sample photographs, in colour. Nothing is downloaded."""
    from importlib.resources import files

    photos = [str(files("sklearn.datasets.images") / name) for name in ("china.jpg", "flower.jpg")]
    settings = {"size": "24", "stride": "12", "channels": "rgb", "clusters": 32, "fragment_sample": 1000}
    return inspect.unwrap(run)(photos, output, **settings, seed=seed, overwrite=overwrite)
