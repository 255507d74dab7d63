"""A folder of exported files as a job's destination. It records what was written, and replaces only that."""

import contextlib
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.destination import DRAFT, LITTER, OVERWRITING, Destination, claimed
from distfrag._runtime.stores.folder import Folder, Location
from distfrag._runtime.stores.store import Store

EXPORT_RECORDS = ".distfrag"
_MANIFEST = f"{EXPORT_RECORDS}/export.json"


def _foreign(folder: Folder, name: str) -> StoreError:
    return StoreError(
        f"{folder.path(name)} exists and was not written by distfrag; move it or choose another output"
    )


@dataclass(frozen=True)
class Files:
    """What tasks write to: first ask which files are `missing`, then use `folder.writing` for each."""

    folder: Folder

    def missing(self, part: int | str, names: Sequence[str]) -> list[str]:
        """Record the files of one part of the work as ours, and return those still to be written."""
        record, there = f"{EXPORT_RECORDS}/{part}.txt", set(filter(self.folder.has, names))
        if names and not self.folder.has(record):
            if there:
                raise _foreign(self.folder, min(there))
            self.folder.write(record, "\n".join(names).encode())
        return [name for name in names if name not in there]

    def parts(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each record and the files that it lists. A name that leads out of the folder is not ours."""
        for record in (self.folder / EXPORT_RECORDS).names():
            if record.endswith(".txt"):
                names = (self.folder.read(f"{EXPORT_RECORDS}/{record}") or b"").decode().splitlines()
                inside = [name for name in names if not {"", ".", ".."} & set(name.split("/"))]
                yield f"{EXPORT_RECORDS}/{record}", inside


class FolderDestination(Destination):
    """`work` identifies the export, as a store's settings and inputs do. An unfinished one is resumed."""

    def __init__(
        self,
        location: Location,
        work: Mapping[str, object],
        *,
        overwrite: bool,
        reads: Sequence[Location | Store] = (),
    ) -> None:
        super().__init__(location, overwrite, reads)
        self._work = json.dumps(work).encode()

    @property
    def is_begun(self) -> bool:
        return self._working_folder().read(_MANIFEST) == self._work

    def _working_folder(self) -> Folder:
        is_ours = not self.place.has(_MANIFEST) or self.place.read(OVERWRITING) == self._work
        return self.place / DRAFT if self.overwrite and not is_ours else self.place

    def check(self) -> Summary | None:
        self._refuse_inside_store()
        manifest = self.place.read(_MANIFEST)
        if manifest is None and (self.place.is_file() or set(self.place.names()) - {*LITTER, EXPORT_RECORDS}):
            raise StoreError(f"{self} exists and holds other files; choose a new or empty folder")
        if manifest is not None and self.overwrite:
            self._refuse_source_files()
        elif manifest not in (None, self._work):
            raise StoreError(
                f"{self} holds images from other work; pass `overwrite=True` or choose another output"
            )
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[Files]:
        with claimed(self.place) as claim:
            self.check()  # Another job may have written here meanwhile.
            folder = self._working_folder()
            if folder.read(_MANIFEST) != self._work:
                self.place.remove(DRAFT)
                if self.overwrite and folder == self.place:
                    folder.write(OVERWRITING, self._work)
                folder.write(_MANIFEST, self._work)
            try:
                yield Files(folder)
                if folder != self.place:
                    self._replace_by(Files(folder))
            except InputError:
                self.place.remove(DRAFT)
                raise
            self.place.sweep()
            claim.work_is_done = True

    def _replace_by(self, draft: Files) -> None:
        """Remove the old files, and then move the new ones in. Running the job again finishes either."""
        place, old = self.place, dict(Files(self.place).parts())
        ours = {name for names in old.values() for name in names}
        for _, names in draft.parts():
            if foreign := [name for name in names if name not in ours and place.has(name)]:
                raise _foreign(place, foreign[0])
        for record, names in old.items():
            for name in names:
                place.remove(name)
                while name := posixpath.dirname(name):
                    place.remove_if_empty(name)
            place.remove(record)
        place.write(_MANIFEST, self._work)
        for record, names in draft.parts():
            place.write(record, "\n".join(names).encode())
            for name in filter(draft.folder.has, names):
                place.take_from(draft.folder, name)
