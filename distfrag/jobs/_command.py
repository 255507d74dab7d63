"""From a dataclass of options and a job to the function that Python and the command line both call."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from distfrag._runtime.options import RESOURCES, Options, Summary, declared, in_reading_order

if TYPE_CHECKING:
    from distfrag._runtime.job import Job

P = ParamSpec("P")
Given = TypeVar("Given", bound=Options)


def _docstring(options: Any) -> str:
    lines = [inspect.getdoc(options) or "", "", "Parameters", "----------"]
    for each in in_reading_order(declared(options)):
        choices = (each.option.metavar or "").split("|")
        lines.append(f"{each.name} : {{{', '.join(choices)}}}" if len(choices) > 1 else each.name)
        lines.append(textwrap.fill(each.option.help, 100, initial_indent="    ", subsequent_indent="    "))
    return "\n".join(
        [*lines, "", "Returns", "-------", "dict", "    What the command prints with ``--json``."]
    )


def command(
    name: str, options: Callable[P, Given], job: Callable[[], Callable[[Given], "Job"]]
) -> Callable[P, Summary]:
    """`job` imports what makes a `Job` of the options, when the function is called."""

    def function(*arguments: P.args, **keywords: P.kwargs) -> Summary:
        from distfrag._runtime.clusters.resources import resources
        from distfrag._runtime.job import run_job
        from distfrag._runtime.parameters import whole_number
        from distfrag._runtime.stores.destination import sparing_inputs

        signature.bind(*arguments, **keywords)  # A mistake is then reported without a private name.
        given = options(*arguments, **keywords)
        if isinstance(seed := getattr(given, "seed", None), int | float | str):
            whole_number("seed", seed, least=0)  # The estimators would call it `random_state`.
        with resources(**{each: getattr(given, each, None) for each in RESOURCES}), sparing_inputs():
            return run_job(job()(given))

    described: Any = function
    parameters = inspect.signature(options).parameters
    ordered = [
        parameters[each.name].replace(annotation=each.type) for each in in_reading_order(declared(options))
    ]
    signature = inspect.Signature(sorted(ordered, key=lambda each: each.kind), return_annotation=Summary)
    described.__name__ = described.__qualname__ = name
    described.__module__, described.__doc__ = "distfrag.jobs", _docstring(options)
    described.__signature__, described._options, described._job = signature, options, job
    return function
