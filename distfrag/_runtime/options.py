"""Declaring a command's options once, for the command line, for `distfrag.jobs` and for the store.

A command is a dataclass whose fields are annotated with an `Option`. Nothing here loads NumPy or Dask,
so that `--help` is quick.
"""

import dataclasses
import functools
import inspect
import os
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from distfrag._kinds import EXPORTS
from distfrag._runtime.errors import InputError

Location: TypeAlias = str | os.PathLike[str]
Summary: TypeAlias = dict[str, Any]

T = TypeVar("T")

_RESOURCE_PANEL = "Resources"


@dataclass(frozen=True)
class Option:
    """How a field is shown and used. Its flag is its name with dashes, unless `flags` says otherwise.

    An option is `recorded` if it decides the result, and so belongs among a store's settings.
    """

    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    default_text: str | None = None
    panel: str | None = None
    recorded: bool = True
    is_argument: bool = False  # Known on the command line by its place.


def argument(help: str, metavar: str) -> Option:
    return Option(help, metavar, recorded=False, is_argument=True)


def output_option(help: str, metavar: str = "PATH") -> Option:
    return Option(help, metavar, ("--output", "-o"), recorded=False)


def _resource(help: str, metavar: str) -> Option:
    return Option(help, metavar, panel=_RESOURCE_PANEL, recorded=False)


OutputPath = Annotated[Location, output_option("Where to write: a path or URL.")]
OutputDirectory = Annotated[Location, output_option("The folder for the stores and report.html.", "DIR")]
Results = Annotated[Location, argument("A folder of stores, as `run` makes, or one store.", "DIR")]
Seed = Annotated[int, Option("Seed of every random choice.")]
UnusedSeed = Annotated[int, Option("Accepted as in other commands; this one draws nothing.", recorded=False)]
Device = Annotated[
    str | None,
    _resource("Where k-means, a search or a network runs. By default, on the processor.", "cpu|cuda"),
]
Overwrite = Annotated[
    bool, Option("Replace the output. The old one stands until the new one is complete.", recorded=False)
]
Force = Annotated[
    bool, Option("Start even if the job seems too large for the disk, or too long to end.", recorded=False)
]


class Declared(NamedTuple):
    """One field of a command. `default` is `dataclasses.MISSING` if it must be given."""

    name: str
    type: Any
    option: Option
    default: Any


@functools.cache
def declared(options: Any) -> list[Declared]:
    hints = typing.get_type_hints(options, include_extras=True)
    return [
        Declared(field.name, hints[field.name].__origin__, hints[field.name].__metadata__[-1], field.default)
        for field in dataclasses.fields(options)
    ]


def in_reading_order(fields: Iterable[Declared]) -> list[Declared]:
    """Put what must be given first, and the options of panels last."""

    def rank(field: Declared) -> tuple[bool, ...]:
        option = field.option
        return (
            not option.is_argument,
            field.name != "output",
            option.panel == _RESOURCE_PANEL,
            bool(option.panel),
        )

    return sorted(fields, key=rank)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every command. A subclass's docstring is the command's help."""

    def recorded(self) -> dict[str, Any]:
        """Return the options that decide the result."""
        kind: type = type(self)
        return {each.name: getattr(self, each.name) for each in declared(kind) if each.option.recorded}

    def stage(self, stage: Callable[..., T], **given: Any) -> T:
        """Return the options of a stage that was declared by `including`, with its input and output."""
        return stage(**{theirs: getattr(self, ours) for theirs, ours in self.names_in(stage).items()} | given)

    def names_in(self, stage: object) -> Mapping[str, str]:
        """Say what this command calls each option of a stage."""
        return dict(getattr(self, "_stages", {}).get(stage, {}))


@dataclass(frozen=True, kw_only=True)
class Computing(Options):
    """The base of the commands that can be told where to run. See `distfrag.resources`."""

    threads: Annotated[
        int | None, _resource("Threads in each process. By default, all cores are used.", "N")
    ] = None
    workers: Annotated[int | None, _resource("Start this many local worker processes.", "N")] = None
    memory: Annotated[
        int | str | None, _resource("Peak memory of the whole local job, such as 4GB.", "SIZE")
    ] = None
    scheduler: Annotated[
        Location | None, _resource("Join a running Dask cluster: its address or scheduler file.", "ADDRESS")
    ] = None
    cluster: Annotated[
        Location | None, _resource("Start workers through Slurm, PBS, SGE or LSF.", "FILE.yaml")
    ] = None


@dataclass(frozen=True)
class ApplyOptions(Computing):
    """Apply a stored model to new data."""

    model: Annotated[Location, argument("A store that holds a model.", "MODEL.zarr")]
    input: Annotated[
        Location, argument("Patches, vectors or images, as were fitted; for a grammar, fragments.", "DATA")
    ]
    output: OutputPath
    _: KW_ONLY
    stride: Annotated[
        int | Sequence[int] | str | None,
        Option("Step between the patches cut from an image store. By default, the model's.", "S"),
    ] = None
    seed: UnusedSeed = 0
    overwrite: Overwrite = False
    device: Device = None


@dataclass(frozen=True)
class ExportOptions(Computing):
    """Write results for other programs. Tables are CSV or Parquet, as the output's name says.

    Trees are JSON or JSON lines, and the grammar is JSON. Maps are a folder with a raster for each image.
    """

    what: Annotated[str, argument(f"One of {', '.join(EXPORTS)}.", "WHAT")]
    input: Results
    output: OutputPath
    _: KW_ONLY
    patches: Annotated[
        int | str | None, Option("Only these patches, or this one. By default all.", "START:STOP")
    ] = None
    format: Annotated[
        str | None, Option("For maps: the kind of file.", "tiff|png|ome-zarr", default_text="tiff")
    ] = None
    values: Annotated[
        str | None,
        Option("For maps: what they show, if there is a choice. k-means has labels and distance.", "NAME"),
    ] = None
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        for name in ("format", "values"):
            if self.what != "maps" and getattr(self, name) is not None:
                raise InputError(f"`{name}` applies only to maps; leave it out")


_EVERYWHERE = tuple(field.name for field in dataclasses.fields(Computing))
RESOURCES = (*_EVERYWHERE, "device")


def including(
    stage: type, *, prefix: str = "", renamed: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[type[T]], type[T]]:
    """Give a command the options of one of its stages. Put it between `@dataclass` and the class.

    Those `renamed` get the `prefix`. One that the command already has is shared with the stage.
    """

    def add(command: type[T]) -> type[T]:
        names, annotations = {}, inspect.get_annotations(command)
        for each in declared(stage):
            if each.option.is_argument or each.name in ("output", *_EVERYWHERE, *without):
                continue
            name = names[each.name] = f"{prefix}_{each.name}" if each.name in renamed else each.name
            if name not in annotations and name not in typing.get_type_hints(command):
                annotations[name] = Annotated[each.type, each.option]
                setattr(command, name, dataclasses.field(default=each.default, kw_only=True))
        command.__annotations__ = annotations
        setattr(command, "_stages", {**getattr(command, "_stages", {}), stage: names})  # noqa: B010
        return command

    return add
