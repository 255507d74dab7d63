"""Where a job writes: what it may resume or replace there, and how its result appears."""

import contextlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.claim import Claim
from distfrag._runtime.stores.folder import WORK, Folder, Location, folder_at
from distfrag._runtime.stores.store import Store

DRAFT = f"{WORK}/next"  # Where a replacement is made, while what it replaces still stands.
OVERWRITING = f"{WORK}/overwriting"  # Names work that an overwrite began, and may therefore resume.
LITTER = {WORK, ".DS_Store"}


_files_read: ContextVar[set[str]] = ContextVar("distfrag_files_read")


@contextlib.contextmanager
def sparing_inputs() -> Iterator[None]:
    """Enclose one command. None of its jobs may then replace a file that any of them reads."""
    token = _files_read.set(set())
    try:
        yield
    finally:
        _files_read.reset(token)


def spare(paths: Iterable[str]) -> None:
    """Say that the command reads these files, which it found through folders, patterns or lists."""
    _files_read.get(set()).update(paths)


def _source_files(store: Store) -> Iterator[str]:
    """Yield the user's files that a store was made from: images, their archives, and lists of them."""
    for array in ("files", "lists"):
        for name in store[array].read() if array in store else ():
            yield name.partition("::")[0]  # ARCHIVE::MEMBER
    yield from (each["file"] for each in store.summary.get("skipped", ()))


class Destination(ABC):
    """A place, and the rules of the one job that writes there. Only the runner calls its methods.

    `reads` are the stores and paths that the job reads, which it may not replace. With `keeps_same`, as
    for a stage of a larger job that is being resumed, `overwrite` replaces only other work.
    """

    note = ""  # Why earlier work that `check` found here is not resumed.

    def __init__(self, location: Location, overwrite: bool, reads: Sequence[Location | Store] = ()) -> None:
        self.place, self.overwrite, self.keeps_same = folder_at(location), overwrite, False
        self._stores = [each for each in reads if isinstance(each, Store)]
        self._reads = [each.folder if isinstance(each, Store) else folder_at(each) for each in reads]
        spare(os.fspath(each) for each in reads if not isinstance(each, Store))

    def __str__(self) -> str:
        return str(self.place)

    @abstractmethod
    def check(self) -> Summary | None:
        """Raise if the job may not write here. Return the summary if its result is here already."""

    @abstractmethod
    def claim(self) -> contextlib.AbstractContextManager[Any]:
        """Give what the job writes to. A finished result takes its place when the block ends."""

    @property
    def is_begun(self) -> bool:
        """Whether `check` found this same work, unfinished."""
        return False

    def _refuse_own_input(self, more: Iterable[str] = ()) -> None:
        for source in itertools.chain(self._reads, map(folder_at, more)):
            if self.place.holds(source):
                raise StoreError(
                    f"the output {self} would replace its own input {source}; choose another output"
                )

    def _refuse_source_files(self) -> None:
        """Never replace a file that the command reads, or that the job's stores were made from."""
        self._refuse_own_input(_files_read.get(()))
        for store in self._stores:
            if source := next(
                (name for name in _source_files(store) if self.place.holds(folder_at(name))), ""
            ):
                raise StoreError(
                    f"the output {self} would replace {source}, a source of {store}; choose another output"
                )

    def _refuse_inside_store(self) -> None:
        for store in self._stores:
            if store.folder.holds(self.place):
                raise InputError(f"the output {self} lies inside the store {store}; choose another output")


@contextlib.contextmanager
def claimed(folder: Folder) -> Iterator[Claim]:
    """Hold a folder against other jobs. Folders that this made go again if they stay empty."""
    claim, made = Claim(folder), folder.absent_folders()
    try:
        claim.acquire()
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}; choose another output") from None
    try:
        yield claim
    finally:
        claim.release()
        for each in made:
            each.remove_if_empty()


def tidy(folder: Folder) -> None:
    """Remove what a job left that was killed just after it had finished."""
    if WORK in folder.names() and not folder.has(DRAFT):
        with contextlib.suppress(InputError, OSError), claimed(folder) as claim:
            claim.work_is_done = not folder.has(DRAFT)
