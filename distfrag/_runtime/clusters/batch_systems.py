"""What dask-jobqueue does not know of each batch system: its time format, its jobs and its nodes."""

import asyncio
import contextlib
import functools
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from dask.utils import parse_timedelta

from distfrag._runtime.errors import InputError

_COMMAND_SECONDS = 20


@functools.cache
def _jobqueue() -> Any:
    """Import dask-jobqueue without its handler for Ctrl-C, which would exit as if the work were done."""
    import distributed  # noqa: F401  (First, so that `signal` is replaced only for a moment.)

    set_handler, signal.signal = signal.signal, lambda *_: None
    try:
        return import_module("dask_jobqueue")
    except ImportError:
        raise InputError("a cluster file needs dask-jobqueue; install 'distfrag[cluster]'") from None
    finally:
        signal.signal = set_handler


def _ask(*command: str) -> str | None:
    """Return what a command of the batch system prints, or None if it fails or does not answer."""
    # Such settings would hide jobs or nodes from the command.
    hiding = ("SQUEUE_", "SCANCEL_", "SINFO_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hiding)}
    try:
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


class JobId(NamedTuple):
    """Each cluster numbers its own jobs. `cluster` is empty for the one that commands go to by default."""

    number: str
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


@dataclass(frozen=True)
class BatchSystem:
    """`clock_units` gives the seconds in each field of a walltime of one, two and three fields."""

    kind: str
    clock_units: tuple[tuple[int, ...], ...]
    listing: tuple[str, ...]
    state_columns: slice
    ended_states: str

    def job_class(self) -> Any:
        return getattr(_jobqueue(), f"{self.kind.upper()}Cluster").job_cls

    def seconds_in(self, text: str) -> float:
        """Read a time as this system writes it, or one with a unit, such as 2h. Or raise ValueError."""
        if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text):
            fields = [int(field) for field in match[2].split(":")]
            units = (3600, 60, 1) if match[1] else self.clock_units[len(fields) - 1]
            return int(match[1] or 0) * 86400 + sum(map(int.__mul__, fields, units))
        if re.fullmatch(r"\d+(\.\d+)? ?[A-Za-z]+", text):
            with contextlib.suppress(KeyError):
                return float(
                    parse_timedelta(re.sub(r"(?i)(?<=[\d ])(min|sec|hr)s?$", lambda m: m[0][0], text))
                )
        raise ValueError(text)

    def format_walltime(self, seconds: int) -> str:
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    def submit(self, job: Any) -> JobId:
        """Submit one of dask-jobqueue's jobs, or raise RuntimeError or ValueError."""
        asyncio.run(job.start())
        return JobId(job.job_id)

    def cancel_command(self, numbers: list[str], cluster: str) -> list[str]:
        return [self.job_class().cancel_command, *numbers]

    def listing_command(self, cluster: str) -> list[str]:
        return list(self.listing)

    def cancel(self, jobs: Collection[JobId]) -> list[str]:
        """Cancel the jobs, and return the commands that failed and may have left one alive."""
        failed = []
        for cluster in sorted({job.cluster for job in jobs}):
            its_jobs = [job for job in jobs if job.cluster == cluster]
            command = self.cancel_command([job.number for job in its_jobs], cluster)
            if _ask(*command) is None:  # Some systems count a job that has ended as a failure.
                states = self.job_states(cluster)
                if states is None or any(
                    job in states and not self.has_ended(states[job]) for job in its_jobs
                ):
                    failed.append(shlex.join(command))
        return failed

    def job_states(self, cluster: str) -> dict[JobId, str] | None:
        """Return the state of each job that the user has on a cluster, or None if it does not answer."""
        if (listing := _ask(*self.listing_command(cluster))) is None:
            return None
        rows = ((re.match(r"\s*(\d+)", line), line.split()) for line in listing.splitlines())
        return {
            JobId(number[1], cluster): " ".join(row[self.state_columns]).removesuffix(" (None)")
            for number, row in rows
            if number
        }

    def has_ended(self, state: str) -> bool:
        return state.partition(" ")[0] in self.ended_states.split()

    def node_addresses(self, job_script: str) -> list[str]:
        """Return the names or addresses of the nodes that may run a job, if the system can tell."""
        return []


class _Slurm(BatchSystem):
    """A directive or a variable can send a job to one of several clusters. Only sbatch knows to which."""

    def submit(self, job: Any) -> JobId:
        # A site's wrapper may print other numbers first. The second form is that of --parsable.
        job.job_id_regexp = r"(?m)(?:batch job |^(?=\d+(?:;\S+)?$))(?P<job_id>\d+(?:(?: on cluster |;)\S+)?)"
        return JobId(*re.split(" on cluster |;", super().submit(job).number))

    def cancel_command(self, numbers: list[str], cluster: str) -> list[str]:
        return ["scancel", *(["-M", cluster] if cluster else []), *numbers]

    def listing_command(self, cluster: str) -> list[str]:
        return [*self.listing, *(["-M", cluster] if cluster else [])]

    def node_addresses(self, job_script: str) -> list[str]:
        if "SBATCH_CLUSTERS" in os.environ or re.search(r"(?m)^#SBATCH.* (-M|--clusters?\b)", job_script):
            return []  # This cluster's nodes say nothing of another's.
        return (_ask("sinfo", "--all", "--Node", "--noheader", "--format=%o") or "").split()


class _Pbs(BatchSystem):
    """A queue written as NAME@SERVER belongs to another server."""

    def submit(self, job: Any) -> JobId:
        servers = re.findall(r"(?m)^#PBS -q \S*@(\S+)", job.job_header)
        return JobId(super().submit(job).number, servers[-1] if servers else "")

    def cancel_command(self, numbers: list[str], cluster: str) -> list[str]:
        return ["qdel", *(f"{number}@{cluster}" if cluster else number for number in numbers)]

    def listing_command(self, cluster: str) -> list[str]:
        return [*self.listing, *([f"@{cluster}"] if cluster else [])]


class _Lsf(BatchSystem):
    def format_walltime(self, seconds: int) -> str:
        return "{:02}:{:02}".format(*divmod(-(-seconds // 60), 60))


_SECONDS_LAST = ((1,), (60, 1), (3600, 60, 1))
_SLURM_ENDS = (
    "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
)
_SQUEUE = ("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T (%r)")

SYSTEMS = {
    system.kind: system
    for system in (
        _Slurm("slurm", ((60,), (60, 1), (3600, 60, 1)), _SQUEUE, slice(1, None), _SLURM_ENDS),
        _Pbs("pbs", _SECONDS_LAST, ("qstat",), slice(4, 5), "C E F"),
        BatchSystem("sge", _SECONDS_LAST, ("qstat",), slice(4, 5), "Eqw dr"),
        _Lsf("lsf", ((60,), (3600, 60), (3600, 60, 1)), ("bjobs", "-a"), slice(2, 3), "DONE EXIT"),
    )
}
