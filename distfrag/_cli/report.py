"""`distfrag report` and `distfrag export`."""

from typing import Annotated

import typer

from distfrag._cli.options import OutputPath, Seed, Summary, computes

_Directory = Annotated[str, typer.Argument(metavar="DIR", help="A folder made by `run`, or one store.")]
SAMPLE_HELP = "The most patches that the report shows. It shows fewer if they do not fit in 15 MB."
Bands = Annotated[
    str | None,
    typer.Option(metavar="R,G,B", help="The three channels to draw, or one, from 0. By default the first."),
]


@computes
def report(
    directory: _Directory,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="By default DIR/report.html.")
    ] = None,
    sample: Annotated[int, typer.Option(metavar="N", help=SAMPLE_HELP)] = 2000,
    bands: Bands = None,
    seed: Seed = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Make the report again even if it is up to date.")
    ] = False,
) -> Summary:
    """Write the explorer: one HTML file that shows the clusters, fragments and syntax trees."""
    from distfrag._report.job import run_report

    return run_report(directory, output, sample=sample, bands=bands, seed=seed, overwrite=overwrite)


@computes
def export(
    what: Annotated[
        str, typer.Argument(metavar="WHAT", help="labels (CSV), trees (JSON or .jsonl) or grammar (JSON).")
    ],
    directory: _Directory,
    output: OutputPath,
    patches: Annotated[
        str | None,
        typer.Option(metavar="START:STOP", help="Only these patches, or this one. By default all."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output file.")] = False,
) -> Summary:
    """Write each patch's labels and origin as CSV, or the syntax trees or the grammar as JSON."""
    from distfrag._report.export import run_export

    return run_export(what, directory, output, patches=patches, overwrite=overwrite)
