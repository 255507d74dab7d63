"""Where a job writes: what it may resume or replace there, and how its result appears."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.claim import Claim
from distfrag._runtime.stores.folder import WORK, Folder, Location, folder_at
from distfrag._runtime.stores.store import Store

DRAFT = f"{WORK}/next"  # Where a replacement is made, while what it replaces still stands.
OVERWRITING = f"{WORK}/overwriting"  # Names work that an overwrite began, and may therefore resume.
LITTER = {WORK, ".DS_Store"}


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

    def _refuse_own_input(self) -> None:
        for source in self._reads:
            if self.place.holds(source):
                raise StoreError(
                    f"the output {self} would replace its own input {source}; choose another output"
                )

    def _refuse_source_files(self) -> None:
        """Never replace a file that the job's stores were made from."""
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
