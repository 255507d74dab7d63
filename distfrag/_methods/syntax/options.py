"""The options of `syntax`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from distfrag._methods.fragments.options import FragmentsInput
from distfrag._runtime.options import Computing, Option, OutputPath, Overwrite, Seed


@dataclass(frozen=True)
class SyntaxOptions(Computing):
    """Learn a grammar of the fragments that occur together, and give every patch its syntax tree."""

    input: FragmentsInput
    output: OutputPath
    _: KW_ONLY
    max_rules: Annotated[int, Option("The most rules in one syntax level.", "N")] = 300
    max_classes: Annotated[int, Option("The most classes in one syntax level.", "N")] = 300
    max_levels: Annotated[
        int | None, Option("The most syntax levels. By default, until no rule is left.", "N")
    ] = None
    sample: Annotated[
        int | str | None, Option("Patches to learn the grammar from. auto is up to 5,000.", "N")
    ] = "auto"
    seed: Seed = 0
    overwrite: Overwrite = False
