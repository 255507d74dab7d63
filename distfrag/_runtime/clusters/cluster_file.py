"""Reading a cluster file: dask-jobqueue's options, with `kind`, `jobs` and `timeout` beside them."""

import contextlib
import difflib
import inspect
import logging
import os
import re
import reprlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import dask
import yaml
from dask.utils import parse_bytes

from distfrag._runtime.clusters.batch_systems import SYSTEMS, BatchSystem
from distfrag._runtime.clusters.spec import ClusterSpec, checked_spec
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import format_bytes
from distfrag._runtime.text import decode_text

_LARGEST_FILE = 100_000
_KINDS = "slurm, pbs, sge or lsf"
_OWN_KEYS = {"jobs", "gpus", "timeout", "scheduler_options", "shared_temp_directory"}
_NOT_KEYS = {"scheduler", "config_name", "base_class_kwargs", "kwargs"}
_OLD_NAMES = {  # dask-jobqueue still takes them.
    "name": "job_name",
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
_FROM_DASK = (  # What we check or quote. dask-jobqueue looks the other settings up itself.
    "cores processes memory walltime interface python queue account worker_extra_args scheduler_options "
    "log_directory local_directory shared_temp_directory"
)

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LISTS = ("job_extra_directives", "job_script_prologue", "job_directives_skip", "worker_extra_args")
# For each sort of value: its pattern, what converts it, and what to ask for.
_TEXT = r"[^\n\u2018\u2019\u201c\u201d]+", str, "one line of text, in plain quotes if any"
_COUNT = r"0*[1-9]\d*", int, "a whole number of 1 or more"
_SIZE = r"\d+(\.\d+)? ?[A-Za-z]+", lambda text: f"{parse_bytes(text)}B", "a size with a unit, such as 16GB"
_TIME = r"[^:]+|\d+:\d\d:\d\d", SYSTEMS["pbs"].seconds_in, "a time such as 30m or 01:30:00"
_SWITCH = r"\w+", lambda text: _BOOLEANS[text.lower()], "true or false"
_SCALARS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    **dict.fromkeys(("jobs", "gpus", "cores", "processes", "job_cpu", "ncpus", "mem"), _COUNT),
    **dict.fromkeys(("nanny", "use_stdin", "security"), _SWITCH),
    **dict.fromkeys(("timeout", "death_timeout"), _TIME),
    "memory": _SIZE,
    "port": (r"\d{1,5}", int, "a port's number"),
}

_log = logging.getLogger("distfrag")


def _key(written: object) -> str:
    return str(written).lower().replace("-", "_")


def _shown(key: str) -> str:
    return key.replace("_", "-")


class _TextLoader(yaml.SafeLoader):
    """Keeps values as typed, where YAML would make 1:30:00 a number and the account 0123 octal."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
            if (name := _key(self.construct_scalar(key))) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(name)
        mapping = super().construct_mapping(node, deep=True)
        return {_key(key): value for key, value in mapping.items() if value not in (None, {})}


for _tag in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _TextLoader.construct_yaml_str)


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"it is larger than {format_bytes(_LARGEST_FILE)}; check the path")
        text = decode_text(content, "it").replace("\xa0", " ")  # As web pages indent their examples.
        documents = [each for each in yaml.load_all(text, _TextLoader) if each]
    except OSError as error:
        raise InputError(f"cannot read it ({error.strerror}); check the path") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fault = "a tab, where YAML needs spaces" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"line {line}: {fault}; correct the YAML") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"character {error.position + 1} is a control code; give a plain YAML file"
        ) from None
    except RecursionError:
        raise InputError("it is nested too deeply; write lines such as `kind: slurm`") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError("it is not one YAML mapping; write lines such as `kind: slurm`")
    return documents[0]


def _flatten(settings: dict[str, Any]) -> tuple[BatchSystem, dict[str, Any]]:
    """Take `kind: slurm` beside the options, or the options under `jobqueue: slurm:`."""
    if settings.pop("distributed", None):
        _log.warning("a cluster file's `distributed` is not read; it belongs in ~/.config/dask")
    sections = settings.pop("jobqueue", None) or {
        kind: settings.pop(kind) for kind in SYSTEMS & settings.keys()
    }
    if not isinstance(sections, dict) or not all(isinstance(each, dict) for each in sections.values()):
        raise InputError("a section holds no mapping; indent the options under it")
    if "kind" not in settings and len(sections) != 1:
        raise InputError(f"it does not name one batch system; add `kind:` with {_KINDS}")
    if (
        kind := _read("kind", settings.pop("kind", None) or min(sections, default="")).lower()
    ) not in SYSTEMS:
        raise InputError(f"kind must be {_KINDS}, not {kind!r}")
    if sections and kind not in sections:
        raise InputError(f"kind is {kind}, but the options are under {min(sections)}; make them agree")
    renames = _OLD_NAMES | ({"project": "account"} if kind in ("slurm", "pbs") else {})
    flat: dict[str, Any] = {}
    for key, value in [*sections.get(kind, {}).items(), *settings.items()]:
        if flat.get(name := renames.get(key, key)) and value:
            raise InputError(f"{_shown(name)} is set twice (once as {_shown(key)}); keep one")
        flat[name] = flat.get(name) or value
    return SYSTEMS[kind], flat


def _refuse_unknown(settings: dict[str, Any], *takers: type, more: Collection[str] = ()) -> None:
    known = {*more, *(name for each in takers for name in inspect.signature(each).parameters)}
    known -= {*_NOT_KEYS, *_OLD_NAMES}
    for key in sorted(settings.keys() - known):
        close = difflib.get_close_matches(key.replace("partition", "queue"), known, 1)
        cure = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(sorted(known))}"
        raise InputError(_shown(f"unknown key {key}; {cure}"))


def _read(key: str, value: Any) -> Any:
    """Return a setting in the type that its key takes."""
    if key in _LISTS:
        lines = value.splitlines() if isinstance(value, str) else value
        if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
            return lines
        wanted = "a list of lines (quote any that holds a colon or #)"
    elif key == "scheduler_options":
        if isinstance(value, dict):
            return {_key(name): _scheduler_option(name, each) for name, each in value.items()}
        wanted = "a mapping, such as {interface: eth0, port: 8786}"
    else:
        pattern, convert, wanted = _SCALARS.get(key, _TEXT)
        with contextlib.suppress(ValueError, KeyError):
            if isinstance(value, str | int | float) and re.fullmatch(pattern, str(value).strip()):
                return convert(str(value).strip())
    raise InputError(f"{_shown(key)} must be {wanted}, not {reprlib.repr(value)}")


def _scheduler_option(key: str, value: Any) -> Any:
    if key in ("host", "interface", "port", "contact_address", "protocol"):
        return _read(key, value)
    return _BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value


def _specify(system: BatchSystem, settings: dict[str, Any]) -> ClusterSpec:
    from distributed import Scheduler

    _refuse_unknown(settings, *system.job_class().__mro__[:2], more=_OWN_KEYS)
    site = {_key(key): value for key, value in dask.config.get(f"jobqueue.{system.kind}").items()}
    inherited = {key: site[key] for key in _FROM_DASK.split() if site.get(key) is not None}
    options = {key: _read(key, value) for key, value in (inherited | settings).items()}
    _refuse_unknown(options.get("scheduler_options", {}), Scheduler)
    return checked_spec(system, options)


def read_cluster_file(path: str | os.PathLike[str]) -> ClusterSpec:
    try:
        return _specify(*_flatten(_load(Path(path).expanduser())))
    except InputError as error:
        raise InputError(f"cluster file {path}: {error}") from None
