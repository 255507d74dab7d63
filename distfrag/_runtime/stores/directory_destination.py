"""A directory of stores as the destination of a job with stages. An overwrite replaces them together."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.destination import DRAFT, OVERWRITING, Destination, claimed, tidy
from distfrag._runtime.stores.folder import WORK, Folder, Location
from distfrag._runtime.stores.store import Store, digest, is_store, open_store
from distfrag._runtime.stores.store_destination import replace_store, require_store_or_nothing

_DRAFT_IS_COMPLETE = f"{WORK}/complete"  # It holds the digest of the work, and the names of its stores.


@dataclass(frozen=True)
class Directory:
    """Where the stages write. That is `final`, or a draft of it while old results still stand there."""

    folder: Folder
    final: Folder
    overwrite: bool

    def path(self, name: str) -> str:
        return self.folder.path(name)

    def adopt(self, stage: Destination) -> None:
        """Make a stage write here, and keep what an interrupted attempt has finished."""
        if stage.place.location.rpartition("/")[0] in (self.folder.location, self.final.location):
            stage.place = self.folder / stage.place.location.rpartition("/")[2]
            stage.overwrite = stage.keeps_same = self.overwrite


class DirectoryDestination(Destination):
    """`stores` are the names that the stages write, such as "patches.zarr". `work` identifies them all."""

    def __init__(
        self,
        location: Location,
        stores: Sequence[str],
        work: Mapping[str, object],
        *,
        overwrite: bool,
        reads: Sequence[Location | Store] = (),
    ) -> None:
        super().__init__(location, overwrite, reads)
        self._names, self._work = stores, digest(repr(work)).encode()

    def directory(self) -> Directory:
        is_ours = self.place.read(OVERWRITING) == self._work or not any(map(self.place.has, self._names))
        folder = self.place / DRAFT if self.overwrite and not is_ours else self.place
        return Directory(folder, self.place, self.overwrite)

    def check(self) -> Summary | None:
        if self.place.is_file() or is_store(str(self)):
            what = "file" if self.place.is_file() else "store"
            raise InputError(f"{self} is a {what}; give a folder as the output")
        for name in self._names:
            require_store_or_nothing(self.place / name)
            for source in self._reads:
                if (self.place / name).holds(source):
                    raise InputError(
                        f"the output {self} would replace its own input {source}; choose another"
                    )
        if self.place.has(_DRAFT_IS_COMPLETE):
            with claimed(self.place):
                self._replace()
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[Directory]:
        if not self.overwrite:  # Each stage claims its own store, and a finished job touches nothing.
            yield self.directory()
            tidy(self.place)
            return
        with claimed(self.place) as claim:
            directory = self.directory()
            if directory.folder == self.place:
                self.place.write(OVERWRITING, self._work)
            try:
                yield directory
            except InputError:
                claim.work_is_done = not directory.folder.names()
                raise
            if directory.folder != self.place:
                self.place.write(_DRAFT_IS_COMPLETE, "\n".join([self._work.decode(), *self._names]).encode())
                self._replace()
            claim.work_is_done = True

    def _replace(self) -> None:
        """Move the complete draft into place. If this is cut short, the next job here finishes it."""
        draft, (work, *stores) = (
            self.place / DRAFT,
            (self.place.read(_DRAFT_IS_COMPLETE) or b"").decode().split("\n"),
        )
        for name in draft.names():
            if (draft / name).is_file():
                self.place.take_from(draft, name)
            elif name in stores and is_store(draft.path(name)):
                with claimed(self.place / name) as claim:
                    replace_store(self.place / name, claim, open_store(draft.path(name)))
                    claim.work_is_done = True
        self.place.write(OVERWRITING, work.encode())
        self.place.remove(_DRAFT_IS_COMPLETE)
        self.place.remove(DRAFT)
