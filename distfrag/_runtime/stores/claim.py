"""The claim that keeps two jobs from writing one store, and that dies with its job.

A claim is a file that names its process and is rewritten every few seconds. On the same host we
ask whether that process lives. From another host we watch the file, which needs no shared clock.
"""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import psutil

from distfrag._runtime.errors import StoreError
from distfrag._runtime.stores.folder import WORK, Folder
from distfrag._runtime.stores.store import digest

CLAIM = f"{WORK}/claim"
BEAT_SECONDS = 3.0
MISSED_BEATS = 8

_log = logging.getLogger("distfrag")
_held: set[str] = set()  # This process's claims. It may outlive one that it failed to remove.


def _host() -> str:
    """Name the space in which we can look a process up by its number.

    Cloned machines and containers may share a host name, and one user's processes may be hidden
    from another.
    """
    name = f"{socket.gethostname()} {os.getuid()}"
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{name} {boot} {os.readlink('/proc/self/ns/pid')}"
    return name


def _started(pid: int) -> float | None:
    """Return a live process's start, counted from boot so that setting the clock changes nothing."""
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
        )
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return None


def _parse(content: bytes | None) -> dict[str, Any]:
    try:
        holder = json.loads(content or b"")
        return {name: holder[name] for name in ("token", "host", "pid", "started")}
    except (ValueError, TypeError, KeyError):
        return {}


class Claim:
    """The right to write one folder."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.work_is_done = False  # Once it is, the folder's working files go with the claim.
        pid = os.getpid()
        self._token = uuid.uuid4().hex
        self._owner = {"token": self._token, "host": _host(), "pid": pid, "started": _started(pid)}
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="distfrag-claim", daemon=True)

    def _content(self) -> bytes:
        return json.dumps({**self._owner, "beat": time.time_ns()}).encode()

    def _busy(self, holder: dict[str, Any]) -> StoreError:
        who = f" (process {holder['pid']} on {holder['host'].split()[0]})" if holder else ""
        return StoreError(f"another job{who} is writing {self._folder}; wait for it or choose another output")

    def _holder_lives(self, content: bytes) -> bool:
        holder = _parse(content)
        if holder.get("host") == self._owner["host"]:
            if holder["pid"] == os.getpid():
                return holder["token"] in _held and holder["token"] != self._token
            started = _started(holder["pid"])
            return started is not None and abs(started - holder["started"]) < 2
        watched = self._folder.read(CLAIM)
        patience = BEAT_SECONDS * MISSED_BEATS if holder else BEAT_SECONDS
        _log.info(
            "%s is claimed by another job; waiting up to %.0f s to see if it lives", self._folder, patience
        )
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if (now := self._folder.read(CLAIM)) != watched:
                return now is not None
        return False

    def _create(self, name: str) -> bytes | None:
        """Make a file ours and return None, or return what a job that is now dead wrote in it."""
        while True:
            with contextlib.suppress(FileExistsError):
                self._folder.create(name, self._content())
                return None
            if (content := self._folder.read(name)) is not None:
                if self._holder_lives(content):
                    raise self._busy(_parse(content))
                if self._folder.read(name) == content:
                    return content

    def acquire(self) -> None:
        self._folder.require_exclusive_creation()
        _held.add(self._token)
        try:
            # Several jobs may find the claim dead at once; only one can create its successor's file.
            # If that one died too before it could write the claim, its own successor's file is next.
            name = CLAIM
            while (dead := self._create(name)) is not None:
                name = f"{CLAIM}-after-{digest(name, dead.hex())}"
            if name != CLAIM:
                self._folder.write(CLAIM, self._content())
        except BaseException:
            _held.discard(self._token)
            raise
        self._heart.start()

    def _is_taken(self) -> bool:
        return _parse(self._folder.read(CLAIM)).get("token") != self._token

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):  # The job's own writes will report a full disk.
                if self._is_taken():
                    return
                self._folder.write(CLAIM, self._content())

    def check(self) -> None:
        """Raise if this job was silent for so long that another took the store over."""
        content = self._folder.read(CLAIM)
        if content is None:
            raise StoreError(
                f"{self._folder} was removed or taken over while this job wrote it; run it again"
            )
        if _parse(content).get("token") != self._token:
            raise self._busy(_parse(content))

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            if not self._is_taken():
                self._folder.remove(WORK if self.work_is_done else CLAIM)
                self._folder.remove_if_empty(WORK)
        _held.discard(self._token)
