"""What dask-jobqueue does not know of each batch system: its time format, its jobs and its nodes."""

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
from typing import TYPE_CHECKING, Any, NamedTuple

from dask.utils import parse_timedelta

from distfrag._runtime.errors import InputError

if TYPE_CHECKING:
    from dask_jobqueue.core import Job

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

    number: str  # Listings cut a long id short, so jobs are found there by this.
    server: str = ""  # What PBS puts after the number, with its dot.
    cluster: str = ""

    def __str__(self) -> str:
        return self.number + self.server + (f" on {self.cluster}" if self.cluster else "")


class RefusalError(Exception):
    """The batch system did not take a job. The message is what it printed."""


@dataclass(frozen=True)
class BatchSystem:
    """`clock_units` gives the seconds in each field of a walltime of one, two and three fields.

    `receipts` are the forms in which a submission gives its id, the surest first. A site may print a
    banner with other numbers round it.
    """

    kind: str
    receipts: tuple[str, ...]
    clock_units: tuple[tuple[int, ...], ...]
    listing: tuple[str, ...]
    state_columns: slice
    ended_states: str
    card_directive: str = ""  # Asks for so many cards on the job's node.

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

    def with_cards(self, header: str, count: int) -> str:
        return f"{header.rstrip()}\n{self.card_directive.format(count)}"

    def submit(self, job: "Job") -> JobId:
        """Submit the script of one of dask-jobqueue's jobs. Its own call would hide why LSF refused."""
        with job.job_file() as script, open(script) as text:
            is_piped = getattr(job, "use_stdin", False)
            done = subprocess.run(
                [*shlex.split(job.submit_command), *([] if is_piped else [script])],
                stdin=text if is_piped else subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        for receipt in () if done.returncode else self.receipts:
            if found := list(re.finditer(receipt, done.stdout, re.MULTILINE)):
                return JobId(**found[-1].groupdict(""))
        said = " ".join(f"{done.stderr} {done.stdout}".split()) or "no reason given"
        raise RefusalError(said if done.returncode else f"no job's id is in the answer: {said}")

    def cancel_command(self, jobs: list[JobId], cluster: str) -> list[str]:
        return [self.job_class().cancel_command, *(job.number for job in jobs)]

    def listing_command(self, cluster: str) -> list[str]:
        return list(self.listing)

    def cancel(self, jobs: Collection[JobId]) -> list[str]:
        """Cancel the jobs, and return the commands that failed and may have left one alive."""
        failed = []
        for cluster in sorted({job.cluster for job in jobs}):
            its_jobs = [job for job in jobs if job.cluster == cluster]
            command = self.cancel_command(its_jobs, cluster)
            if _ask(*command) is None:  # Some systems count a job that has ended as a failure.
                states = self.job_states(cluster)
                if states is None or any(
                    job.number in states and not self.has_ended(states[job.number]) for job in its_jobs
                ):
                    failed.append(shlex.join(command))
        return failed

    def job_states(self, cluster: str) -> dict[str, str] | None:
        """Return the states of the user's jobs on a cluster, by number, or None if it does not answer."""
        if (listing := _ask(*self.listing_command(cluster))) is None:
            return None
        rows = ((re.match(r"\s*(\d+)", line), line.split()) for line in listing.splitlines())
        return {
            number[1]: " ".join(row[self.state_columns]).removesuffix(" (None)")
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

    def cancel_command(self, jobs: list[JobId], cluster: str) -> list[str]:
        return ["scancel", *(["-M", cluster] if cluster else []), *(job.number for job in jobs)]

    def listing_command(self, cluster: str) -> list[str]:
        return [*self.listing, *(["-M", cluster] if cluster else [])]

    def node_addresses(self, job_script: str) -> list[str]:
        if "SBATCH_CLUSTERS" in os.environ or re.search(r"(?m)^#SBATCH.* (-M|--clusters?\b)", job_script):
            return []  # This cluster's nodes say nothing of another's.
        return (_ask("sinfo", "--all", "--Node", "--noheader", "--format=%o") or "").split()


class _Pbs(BatchSystem):
    """A queue written as NAME@SERVER belongs to another server."""

    def with_cards(self, header: str, count: int) -> str:
        """PBS Pro takes them within its chunk, and Torque within its node."""
        header = re.sub(r"(?m)^#PBS -l .*?select=[^,\s]*", rf"\g<0>:ngpus={count}", header)
        return re.sub(r"(?m)^#PBS -l .*?nodes=[^,\s]*", rf"\g<0>:gpus={count}", header)

    def submit(self, job: "Job") -> JobId:
        servers = re.findall(r"(?m)^#PBS -q \S*@(\S+)", job.job_header)
        return super().submit(job)._replace(cluster=servers[-1] if servers else "")

    def cancel_command(self, jobs: list[JobId], cluster: str) -> list[str]:
        return ["qdel", *(job.number + job.server + (f"@{cluster}" if cluster else "") for job in jobs)]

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
_BARE_RECEIPT = r"^\s*(?P<number>\d+)\s*$"
_SLURM_RECEIPTS = (
    r"batch job (?P<number>\d+)(?: on cluster (?P<cluster>\S+))?",
    r"^(?P<number>\d+)(?:;(?P<cluster>\S+))?$",  # With --parsable.
)
_PBS_RECEIPTS = (r"^\s*(?P<number>\d+)(?P<server>\.[\d.-]*[A-Za-z][\w.-]*)\s*$", _BARE_RECEIPT)
_SGE_RECEIPTS = (r"Your job (?P<number>\d+) .*submitted", _BARE_RECEIPT)
_LSF_RECEIPTS = (r"Job <(?P<number>\d+)> is submitted",)

SYSTEMS = {
    system.kind: system
    for system in (
        _Slurm(
            "slurm",
            _SLURM_RECEIPTS,
            ((60,), (60, 1), (3600, 60, 1)),
            _SQUEUE,
            slice(1, None),
            _SLURM_ENDS,
            "#SBATCH --gres=gpu:{}",
        ),
        _Pbs("pbs", _PBS_RECEIPTS, _SECONDS_LAST, ("qstat",), slice(4, 5), "C E F"),
        BatchSystem("sge", _SGE_RECEIPTS, _SECONDS_LAST, ("qstat",), slice(4, 5), "Eqw dr", "#$ -l gpu={}"),
        _Lsf(
            "lsf",
            _LSF_RECEIPTS,
            ((60,), (3600, 60), (3600, 60, 1)),
            ("bjobs", "-a"),
            slice(2, 3),
            "DONE EXIT",
            '#BSUB -gpu "num={}"',
        ),
    )
}
