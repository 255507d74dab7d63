"""Making a command of each function of `distfrag.jobs`, and showing its options as flags."""

import dataclasses
import gc
import inspect
import json
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import typer

from distfrag import jobs
from distfrag._cli.terminal import print_job_script, print_summary, showing_progress
from distfrag._runtime.errors import InputError, respell
from distfrag._runtime.options import Declared, declared, in_reading_order

COMMANDS = {name: getattr(jobs, name) for name in jobs.__all__}

_QUOTES = "'\""
_SENTENCES = {"note", "notes", "reason", "cure", "would_fail", "warning", "warnings"}  # Keys of a summary.
_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print the outcome as one JSON object.")],
)


def flags_of(field: Declared) -> tuple[str, ...]:
    return field.option.flags or (f"--{field.name.replace('_', '-')}",)


def _members(field: Declared) -> set[Any]:
    return set(typing.get_args(field.type) or [field.type]) - {type(None)}


def _is_list(field: Declared) -> bool:
    return (field.option.metavar or "").endswith("...")


def _parameter(field: Declared) -> inspect.Parameter:
    """A field of one plain type is parsed by Typer. Any other is read as text, and then by `_value`."""
    option, members = field.option, _members(field)
    kind: Any = next(iter(members)) if members in ({int}, {float}, {bool}) else str
    default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
    shown: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
    if option.is_argument:
        described = typer.Argument(**shown)
    else:
        flags = flags_of(field)
        if kind is bool and default is not False:
            flags = (f"{flags[0]}/--no-{flags[0][2:]}",)
        described = typer.Option(*flags, **shown, show_default=option.default_text or True)
        described.rich_help_panel = option.panel
    annotation: Any = Annotated[(list[str] if _is_list(field) else kind) | None, described]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _value(field: Declared, given: Any) -> Any:
    """Read text as a number where the option may be one."""
    for number in (int, float):
        if isinstance(given, str) and number in _members(field):
            try:
                return number(given)
            except ValueError:
                continue
    return given


def with_flags(text: str, fields: Iterable[Declared]) -> str:
    """Show the options that a message names as flags: this command's, or else another's."""
    others = (field for function in COMMANDS.values() for field in declared(function._options))
    known = {field.name: field for field in [*others, *fields] if not field.option.is_argument}

    def spell(name: str, value: str | None) -> str | None:
        if name not in known:
            return None
        flag = flags_of(known[name])[0]
        if value in (None, "True"):
            return flag
        return f"--no-{flag[2:]}" if value == "False" else f"{flag} {str(value).strip(_QUOTES)}"

    return respell(text, spell)


def _spelled(value: Any, spell: Callable[[str], str], key: str = "") -> Any:
    """Return a summary whose sentences show flags."""
    if isinstance(value, Mapping):
        return {name: _spelled(each, spell, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_spelled(each, spell, key) for each in value]
    return spell(value) if isinstance(value, str) and key in _SENTENCES else value


def _resume_collection(job: Callable[[], object]) -> None:
    """`main` pauses the garbage collector. Import the job first, and spare it those objects for good."""
    if not gc.isenabled():
        job()
        gc.freeze()
        gc.enable()


def as_command(function: Any) -> Callable[..., None]:
    fields = in_reading_order(declared(function._options))

    def spell(text: str) -> str:
        return with_flags(text, fields) if "`" in text else text

    def command(*, as_json: bool, **given: Any) -> None:
        _resume_collection(function._job)
        try:
            with showing_progress(spell):
                summary = function(**{field.name: _value(field, given[field.name]) for field in fields})
        except (InputError, OSError) as error:
            if "`" in str(error):
                error.args = (spell(str(error)),)
            raise
        if as_json:
            print(json.dumps(_spelled(summary, spell), allow_nan=False))
        else:
            (print_job_script if function is jobs.cluster else print_summary)(_spelled(summary, spell))

    parameters = [*map(_parameter, fields), _JSON]
    described: Any = command
    described.__signature__, described.__doc__ = inspect.Signature(parameters), function._options.__doc__
    described.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
