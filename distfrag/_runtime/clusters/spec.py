"""What a cluster file asks for, and the job script that dask-jobqueue writes from it."""

import copy
import logging
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dask.utils import parse_bytes

from distfrag._runtime.clusters.batch_systems import SYSTEMS, BatchSystem
from distfrag._runtime.clusters.pool import DEFAULT_TIMEOUT
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import PROCESS_BYTES, format_bytes

if TYPE_CHECKING:
    from dask_jobqueue.core import Job

_DEFAULTS = {
    "walltime": "30m",
    "job_name": "distfrag",
    "python": sys.executable,
    "log_directory": "distfrag-logs",
    "worker_extra_args": [],
}
# dask-jobqueue pastes these into the script as they are.
_SINGLE_WORDS = ("job_name", "queue", "account", "job_mem", "local_directory", "interface")
_LONGEST_MARGIN = 300.0  # Seconds before the walltime at which workers leave.

_log = logging.getLogger("distfrag")


def _one_word(text: str) -> str:
    """Quote a value for a directive or the shell, which still expands its variables and a leading ~."""
    if re.fullmatch(r"""([\w@%+=:,./~-]|\\ )+|"[^"]*"|'[^']*'""", text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub("^~(?=/)", "$HOME", text)) + '"'


@dataclass(frozen=True)
class ClusterSpec:
    """`job_options` are dask-jobqueue's, and `scheduler_options` those of Dask's scheduler."""

    system: BatchSystem
    jobs: int
    gpus: int
    timeout: float
    lifetime: float | None  # The seconds after which a worker leaves.
    key_folder: Path | None  # Where the nodes find the key, or None without TLS.
    job_options: dict[str, Any]
    scheduler_options: dict[str, Any]

    @property
    def worker_size(self) -> tuple[int, int]:
        """The threads and the bytes of one worker."""
        processes = self.job_options["processes"]
        return self.job_options["cores"] // processes, parse_bytes(self.job_options["memory"]) // processes

    def _log_path(self, stand_in: re.Match[str]) -> str:
        name = re.sub(r"[^\w%.-]+", "_", stand_in[1].replace('"', ""))  # It may hold the job's name.
        return _one_word(f"{self.job_options['log_directory']}/{name}")

    def job(self, scheduler: str, name: str, key: Path | None) -> "Job":
        """Return dask-jobqueue's job, not yet submitted."""
        options = dict(self.job_options)
        if key is not None:
            files = [f"--tls-{part}={shlex.quote(str(key))}" for part in ("ca-file", "cert", "key")]
            options["worker_extra_args"] = [*options["worker_extra_args"], *files]
        options |= {each: _one_word(options[each]) for each in _SINGLE_WORDS if each in options}
        if os.path.exists(
            options["python"]
        ):  # Otherwise it is a command, such as one that enters a container.
            options["python"] = shlex.quote(options["python"])
        # A job would make its log folder, even in a dry run, and would not quote it.
        job = self.system.job_class()(scheduler, name=name, **options | {"log_directory": os.devnull})
        job.job_header = re.sub(f"{os.devnull}/(.*)", self._log_path, job.job_header)
        if self.gpus:
            job.job_header = self.system.with_cards(job.job_header, self.gpus)
        return job

    def job_script(self) -> str:
        """Return a job's script, with stand-ins for what only a running scheduler knows."""
        key = self.key_folder and self.key_folder / "KEY.pem"
        return str(self.job("SCHEDULER_ADDRESS", "distfrag-0", key).job_script())


def _check_size(options: dict[str, Any]) -> None:
    from distributed.deploy.utils import nprocesses_nthreads

    for key, example in (("cores", "8"), ("memory", "32GB")):
        if key not in options:
            raise InputError(f"it does not give each job's {key}; add a line such as `{key}: {example}`")
    processes = options.setdefault("processes", nprocesses_nthreads(options["cores"])[0])
    if processes > options["cores"]:
        raise InputError(f"{processes} processes need more than {options['cores']} cores; lower processes")
    if (each := parse_bytes(options["memory"]) // processes) < PROCESS_BYTES:
        raise InputError(
            f"a worker needs over {format_bytes(PROCESS_BYTES)} but gets {format_bytes(each)}; "
            "raise memory or lower processes"
        )


def _folder(key: str, text: str) -> str:
    if "$" in (folder := os.path.expanduser(os.path.expandvars(text))):
        raise InputError(f"{key} {folder!r} holds an unset variable; set it or choose another folder")
    return folder


def _is_secure(security: bool | None, options: dict[str, Any], scheduler: dict[str, Any]) -> bool:
    """Say whether to use TLS, as we do unless the file turns it off or names another protocol."""
    addresses = [scheduler.get(key, "").rpartition("://")[0] for key in ("host", "contact_address")]
    protocols = [each.get("protocol", "").removesuffix("://") for each in (options, scheduler)]
    plain = {*addresses, *protocols} - {"", "tls"}
    if security is False:
        return False
    if not plain:
        return True
    if security:
        raise InputError(f"security needs the protocol tls, not {min(plain)}; remove one of them")
    _log.warning("the protocol %s has no TLS, so whoever reaches a port can run code as you", min(plain))
    return False


def _set_lifetime(system: BatchSystem, options: dict[str, Any]) -> float | None:
    """Have workers hand their results over and leave, a few at a time, before their job is killed."""
    if options["walltime"].lower() in ("unlimited", "infinite"):
        return None
    try:
        seconds = system.seconds_in(options["walltime"])
    except ValueError:
        seconds = 0
    if not seconds:
        raise InputError(f"walltime must be a time such as 01:30:00 or 90m, not {options['walltime']!r}")
    options["walltime"] = system.format_walltime(round(seconds))
    arguments = " ".join(options["worker_extra_args"])
    if own := re.search(r"--lifetime[ =]+['\"]?([\d.]+\w*)", arguments):
        try:
            return SYSTEMS["pbs"].seconds_in(own[1])
        except ValueError:
            raise InputError(f"a worker's lifetime must be a time such as 30m, not {own[1]}") from None
    margin = min(seconds / 5, _LONGEST_MARGIN)
    options["worker_extra_args"] += ["--lifetime", f"{seconds - margin:.0f}s"]
    if "--lifetime-stagger" not in arguments:
        options["worker_extra_args"] += ["--lifetime-stagger", f"{margin / 3:.0f}s"]
    return seconds - margin


def checked_spec(system: BatchSystem, settings: dict[str, Any]) -> ClusterSpec:
    """Complete the settings of a cluster file, and refuse those that do not go together."""
    options: dict[str, Any] = copy.deepcopy(_DEFAULTS | settings)
    scheduler = options.pop("scheduler_options", {})
    if {"host", "interface"} <= scheduler.keys():
        raise InputError("scheduler-options sets both host and interface; keep one")
    if (gpus := options.pop("gpus", 0)) and options.setdefault("processes", gpus) != gpus:
        raise InputError(
            f"each worker takes one card, so {gpus} gpus need as many processes; remove processes"
        )
    _check_size(options)
    lifetime = _set_lifetime(system, options)
    if "dashboard" not in " ".join(options["worker_extra_args"]):
        # Or every worker would serve HTTP on all interfaces.
        options["worker_extra_args"] += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    logs = options["log_directory"] = _folder("log-directory", options["log_directory"])
    keys = Path(_folder("shared-temp-directory", options.pop("shared_temp_directory", logs))).absolute()
    return ClusterSpec(
        system=system,
        jobs=options.pop("jobs", 1),
        gpus=gpus,
        timeout=options.pop("timeout", DEFAULT_TIMEOUT),
        lifetime=lifetime,
        key_folder=keys if _is_secure(options.pop("security", None), options, scheduler) else None,
        job_options=options,
        scheduler_options=scheduler,
    )
