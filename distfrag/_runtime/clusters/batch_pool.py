"""Workers in batch jobs. dask-jobqueue writes and submits them; we keep their number up."""

import contextlib
import itertools
import logging
import math
import os
import re
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask

from distfrag._runtime.clusters.batch_systems import JobId, RefusalError
from distfrag._runtime.clusters.keys import security_with, write_key
from distfrag._runtime.clusters.network import listening_place
from distfrag._runtime.clusters.pool import DASK_SETTINGS, NO_PAGES, Pool, silence_dask
from distfrag._runtime.clusters.spec import ClusterSpec
from distfrag._runtime.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_TRIES = 3  # Jobs in a row that may fail at once, before their place is given up.
_HEALTHY_SECONDS = 30.0  # A job whose workers stayed this long did not fail at once.
_ABSENT_SECONDS = 90.0  # For a nanny to restart its worker, before the job is cancelled.
_UNLISTED_SECONDS = 30.0  # For a new job to show in the listing.
_RESUBMIT_SECONDS = 60.0  # After the system has refused a job, as it does beyond a user's quota.
_LONGEST_POLL = 30.0
_JOBS_SHOWN = 6

_log = logging.getLogger("distfrag")


@dataclass
class _Job:
    id: JobId
    name: str  # Its workers' names begin with it.
    submitted: float
    earlier_failures: int
    state: str = "submitted"
    was_listed: bool = False
    first_seen: float | None = None
    last_seen: float = math.inf

    def __str__(self) -> str:
        return f"job {self.id} {self.state}"


def _require_writable(folder: Path, what: str, key: str) -> None:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {what} in {folder}; set {key} in the cluster file")


class BatchPool(Pool):
    """Keeps `spec.jobs` jobs in the queue, and none when it closes."""

    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__()
        self.worker_size, self.timeout = spec.worker_size, spec.timeout
        self._spec = spec
        self._logs = Path(spec.job_options["log_directory"]).absolute()
        self._live: list[_Job] = []
        self._ended: list[_Job] = []
        self._vacancies = [0] * spec.jobs  # For each job to submit, the failures in a row before it.
        self._numbers = itertools.count()
        self._next_submission = self._polled = self._changed = 0.0
        self._refusal = ""
        self._key: Path | None = None

    def _scheduler_options(self) -> dict[str, Any]:
        given = self._spec.scheduler_options
        options = {"dashboard": "dashboard_address" in given, "dashboard_address": "127.0.0.1:0"}
        options |= {"protocol": self._spec.job_options.get("protocol")}
        options |= {name: value for name, value in given.items() if name not in ("host", "interface")}
        if self._key is not None:
            options |= {"protocol": "tls", "security": security_with(self._key)}
        return options

    def _connect(self, stack: contextlib.ExitStack) -> "Client":
        from distributed import Client, Scheduler, SpecCluster

        spec = self._spec
        if shutil.which(command := spec.system.job_class().submit_command) is None:
            raise InputError(f"there is no {command} here; run on a node that submits jobs, or use `workers`")
        place = listening_place(spec)
        _require_writable(self._logs, "job logs", "log-directory")
        if spec.key_folder is not None:
            _require_writable(spec.key_folder, "the key", "shared-temp-directory")
            self._key = spec.key_folder / f".key-{uuid.uuid4().hex}.pem"
            stack.callback(self._key.unlink, missing_ok=True)
            write_key(self._key)
        options = self._scheduler_options() | place
        stack.enter_context(dask.config.set(DASK_SETTINGS | ({} if options["dashboard"] else NO_PAGES)))
        silence_dask(stack)
        try:
            self._cluster = stack.enter_context(
                SpecCluster(
                    scheduler={"cls": Scheduler, "options": options}, security=options.get("security")
                )
            )
        except RuntimeError as error:
            raise InputError(f"{error}; check scheduler-options in the cluster file") from error
        client = stack.enter_context(contextlib.closing(Client(self._cluster)))
        stack.callback(lambda: self._cancel(self._live))
        _log.info("submitting %d %s job(s); their logs go to %s", spec.jobs, spec.system.kind, self._logs)
        return client

    def _cancel(self, jobs: list[_Job]) -> None:
        for command in self._spec.system.cancel([job.id for job in jobs]):
            _log.warning("jobs may be left, because the batch system did not cancel them; run: %s", command)

    def _submit(self) -> None:
        scheduler, name = self._cluster.scheduler, f"distfrag-{next(self._numbers)}"
        job = self._spec.job(scheduler.contact_address or scheduler.address, name, self._key)
        try:
            job_id = self._spec.system.submit(job)
        except RefusalError as error:
            self._refusal = str(error)
            if not self._live and not self._ended:
                raise InputError(
                    f"the job was refused ({self._refusal}); correct the cluster file, "
                    "whose job script `distfrag cluster FILE` prints"
                ) from None
            _log.warning("a job was refused, and will be submitted again: %s", self._refusal)
            self._next_submission = time.monotonic() + _RESUBMIT_SECONDS
        else:
            self._refusal, self._changed = "", time.monotonic()
            self._live.append(_Job(job_id, name, self._changed, self._vacancies.pop()))

    def _poll(self) -> list[_Job]:
        """Bring the jobs' states up to date, and return those that have ended."""
        system, ended = self._spec.system, []
        listings = {cluster: system.job_states(cluster) for cluster in {job.id.cluster for job in self._live}}
        self._polled = time.monotonic()
        for job in self._live:
            if (states := listings[job.id.cluster]) is None:
                continue
            if job.id.number in states:
                job.state, job.was_listed = states[job.id.number], True
                if system.has_ended(job.state):
                    ended.append(job)
            elif job.was_listed or self._polled - job.submitted > _UNLISTED_SECONDS:
                job.state = "gone from the queue"
                ended.append(job)
        return ended

    def _replace(self, job: _Job) -> None:
        self._cancel([job])
        self._live.remove(job)
        self._ended = [*self._ended[-_JOBS_SHOWN:], job]
        healthy = min(_HEALTHY_SECONDS, (self._spec.lifetime or math.inf) / 3)
        served = job.first_seen is not None and job.last_seen - job.first_seen >= healthy
        failures = 0 if served else job.earlier_failures + 1
        if failures < _TRIES:
            self._vacancies.append(failures)
            _log.info("%s; submitting another", job)
        elif self._live or self._vacancies:
            _log.warning("%s, and %d in a row failed at once; going on with one job fewer", job, _TRIES)
        else:
            raise ChildProcessError(f"the worker jobs keep failing: {self._situation()}")

    def _tend(self, client: "Client") -> int:
        workers = list(self._cluster.scheduler_info["workers"].values())
        staffed = {"-".join(str(worker["name"]).split("-")[:2]) for worker in workers}
        now, absent = time.monotonic(), []
        for job in self._live:
            if job.name in staffed:
                job.first_seen, job.last_seen = job.first_seen or now, now
                self._changed = now if job.first_seen == now else self._changed
            else:
                absent.append(job)
        # Ask the batch system only while a job has no worker, and ever less often.
        change = max([self._changed, *(job.last_seen for job in absent if job.first_seen)])
        if absent and now - self._polled > min(max(1.0, (now - change) / 4), _LONGEST_POLL):
            ended = self._poll()
            for job in absent:
                if job in ended or now - job.last_seen > _ABSENT_SECONDS:
                    self._replace(job)
        # A few at a time, so that work can start before a long list of jobs is through.
        while self._vacancies and self._next_submission <= now and time.monotonic() < now + 1:
            self._submit()
        self.expected_workers = (len(self._live) + len(self._vacancies)) * self._spec.job_options["processes"]
        return len(workers)

    def _last_words(self, job: _Job) -> str:
        its_own = re.compile(rf"(?<!\d){job.id.number}(?!\d)")
        named = (file for file in self._logs.iterdir() if its_own.search(file.name))
        files = [file for file in named if file.suffix != ".pem" and file.stat().st_size]  # Never the key.
        if not files:
            return ""
        file = max(files, key=lambda each: (each.suffix != ".out", each.stat().st_mtime))
        lines = file.read_text(errors="replace").strip().splitlines() or [""]
        line = next((line for line in reversed(lines) if "Error" in line), lines[-1])
        return f"; {file} says: {line[-300:]}"

    def _situation(self) -> str:
        self._poll()
        jobs = [*self._live, *reversed(self._ended)]
        more = f" and {len(jobs) - _JOBS_SHOWN} more" if len(jobs) > _JOBS_SHOWN else ""
        text = f"{', '.join(map(str, jobs[:_JOBS_SHOWN]))}{more}; their logs are in {self._logs}"
        with contextlib.suppress(OSError):
            text += next(filter(None, map(self._last_words, jobs)), "")
        if self._refusal:
            text += f"; the last job was refused ({self._refusal})"
        return f"{text}; workers must reach the scheduler at {self._cluster.scheduler_address}"
