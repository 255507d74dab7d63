"""`distfrag syntax`."""

from typing import Annotated

import typer

from distfrag._cli.options import OutputPath, Overwrite, Seed, Summary, computes

MaxRules = Annotated[int, typer.Option(metavar="N", help="The most rules in one syntax level.")]
MaxClasses = Annotated[int, typer.Option(metavar="N", help="The most classes in one syntax level.")]
MaxLevels = Annotated[
    int | None, typer.Option(metavar="N", help="The most syntax levels. By default, until no rule is left.")
]
SAMPLE_HELP = "Patches to learn the grammar from. By default up to 5,000."
SyntaxSample = Annotated[int | None, typer.Option(metavar="N", help=SAMPLE_HELP)]


@computes
def syntax(
    fragments: Annotated[str, typer.Argument(metavar="FRAGMENTS.zarr", help="A store made by `fragment`.")],
    output: OutputPath,
    max_rules: MaxRules = 300,
    max_classes: MaxClasses = 300,
    max_levels: MaxLevels = None,
    sample: SyntaxSample = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> Summary:
    """Learn a grammar of the fragments that occur together, and give every patch its syntax tree."""
    from distfrag._syntax.job import run_syntax

    return run_syntax(
        fragments,
        output,
        max_rules=max_rules,
        max_classes=max_classes,
        max_levels=max_levels,
        sample="auto" if sample is None else sample,
        seed=seed,
        overwrite=overwrite,
    )
