"""A store as a job's destination: resuming the same work, refusing other work, and replacing it safely."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from distfrag._kinds import KINDS
from distfrag._runtime.errors import InputError, StoreError
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.stores.arrays import ROOT, StoredArray
from distfrag._runtime.stores.claim import Claim
from distfrag._runtime.stores.destination import DRAFT, LITTER, OVERWRITING, Destination, claimed, tidy
from distfrag._runtime.stores.folder import Folder, Location
from distfrag._runtime.stores.output import ABANDONED, Output
from distfrag._runtime.stores.store import CHECKPOINTS, Store, find_manifest, parse_manifest, plain

_REPLACED_BY = "replaced_by"  # The note of a store whose arrays are being exchanged for its draft's.

_log = logging.getLogger("distfrag")


def _differences(old: Store, new: Store) -> str:
    """Say how two pieces of work differ. A setting that one of them lacks counts as None."""
    if old.kind != new.kind:
        return f"it is a {old.kind} store"
    settings = [
        f"`{name}` was {old.settings.get(name)!r} and is now {new.settings.get(name)!r}"
        for name in {**old.settings, **new.settings}
        if old.settings.get(name) != new.settings.get(name)
    ]
    inputs = [
        f"its input ({name}) has changed"
        for name in {**old.inputs, **new.inputs}
        if old.inputs.get(name) != new.inputs.get(name)
    ]
    return ", ".join(settings + inputs)


def _sound_store(folder: Folder) -> Store | None:
    """Return the store in a folder, unless there is none or it cannot be used."""
    with contextlib.suppress(StoreError):
        manifest = find_manifest(folder)
        found = None if manifest is None else parse_manifest(folder, manifest, finished=False)
        return None if found is None or found.notes.get(ABANDONED) else found
    return None


def require_store_or_nothing(folder: Folder) -> dict[str, Any] | None:
    """Return the manifest of the store that a job would replace, if there is one."""
    manifest = find_manifest(folder)
    if manifest is None and (folder.is_file() or set(folder.names()) - LITTER):
        raise StoreError(
            f"{folder} is not a distfrag store, so it is never overwritten; choose another output"
        )
    return manifest


def _give_up(folder: Folder, claim: Claim, kind: str, more: Sequence[str] = (), **notes: object) -> set[str]:
    """Mark a store as worthless, with the arrays that it has and `more` as its own. Return their names."""
    names = set((find_manifest(folder) or {}).get("arrays", {})).intersection(folder.names()).union(more)
    arrays = {name: StoredArray(folder, name, (0,), "uint8", ("none",), 1) for name in sorted(names)}
    Output(Store(folder, kind, arrays=arrays), claim, resumed=False).note(**{ABANDONED: True}, **notes)
    return names


def replace_store(folder: Folder, claim: Claim, draft: Store) -> None:
    """Move a complete store into a folder, over the one there. Files that someone else put there stay.

    If this is cut short, calling it again finishes it.
    """
    for name in _give_up(folder, claim, draft.kind, list(draft.arrays), **{_REPLACED_BY: draft.fingerprint}):
        if name not in draft.arrays:
            folder.remove(name)
        elif draft.folder.has(name):
            folder.remove(name)
            folder.take_from(draft.folder, name)
    folder.sweep()
    folder.take_from(draft.folder, ROOT)
    draft.folder.remove(ROOT)


def _discard_draft(folder: Folder) -> None:
    folder.remove(f"{DRAFT}/{ROOT}")  # First, so that what a kill leaves cannot pass for a store.
    folder.remove(DRAFT)


class StoreDestination(Destination):
    """`settings` (the seed among them) and `inputs` (fingerprints) identify the work.

    A store with the same is resumed, or is the result already. One with others is refused, unless
    `overwrite`: the new store is then drafted inside the old one, and takes its place when complete.
    """

    def __init__(
        self,
        location: Location,
        kind: str,
        *,
        settings: Mapping[str, object],
        inputs: Mapping[str, object],
        overwrite: bool = False,
        reads: Sequence[Location | Store] = (),
    ) -> None:
        super().__init__(location, overwrite, reads)
        self.kind, self.settings, self.inputs = kind, plain(settings), plain(inputs)
        self.begun: Store | None = None  # This same work, if `check` found it unfinished.

    @classmethod
    def applying(
        cls, options: ApplyOptions, saved: Store, inputs: Mapping[str, object], reads: Sequence[Store]
    ) -> Self:
        """Return where `apply` puts what a `saved` model says of new inputs: a store of the same kind."""
        return cls(
            options.output,
            saved.kind,
            settings=saved.settings,
            inputs={"model": saved.fingerprint, **inputs},
            overwrite=options.overwrite,
            reads=[saved, *reads],
        )

    @property
    def is_begun(self) -> bool:
        return self.begun is not None

    def _blank(self, folder: Folder) -> Store:
        return Store(folder, self.kind, self.settings, self.inputs, method_version=KINDS[self.kind].version)

    def _if_same(self, found: Store | None) -> Store | None:
        """Return a store if it is this work: finished, or begun with the steps that we would take."""
        blank = self._blank(self.place)
        if found is None or _differences(found, blank):
            return None
        if found.complete or found.method_version == blank.method_version:
            return found
        self.note = f"{self} was begun by another release, whose steps differ, so it starts again"
        return None

    def _find_work(self) -> tuple[Folder, Store | None]:
        """Return the folder to work in, and this same work if it was begun there."""
        manifest = require_store_or_nothing(self.place)
        if manifest is None or manifest.get("notes", {}).get(ABANDONED):
            return self.place, None
        if not self.overwrite:
            found = parse_manifest(self.place, manifest, finished=False)
            if differences := _differences(found, self._blank(self.place)):
                raise StoreError(
                    f"{self} holds other work: {differences}; pass `overwrite=True` or choose another output"
                )
            return self.place, self._if_same(found)
        same = self._if_same(_sound_store(self.place))
        if same is not None and (self.keeps_same or (not same.complete and self.place.has(OVERWRITING))):
            return self.place, same
        return self.place / DRAFT, self._if_same(_sound_store(self.place / DRAFT))

    def _half_moved_draft(self) -> Store | None:
        wanted = (find_manifest(self.place) or {}).get("notes", {}).get(_REPLACED_BY)
        draft = _sound_store(self.place / DRAFT) if wanted else None
        return draft if draft is not None and draft.fingerprint == wanted else None

    def check(self) -> Summary | None:
        self._refuse_own_input()
        if self._half_moved_draft() is not None:
            with claimed(self.place) as claim:
                if (draft := self._half_moved_draft()) is not None:
                    replace_store(self.place, claim, draft)
                    claim.work_is_done = True
                    self.keeps_same = True  # This may be the very job that was cut short.
        folder, found = self._find_work()
        if found is not None and found.complete and folder == self.place:
            tidy(self.place)
            return found.summary
        self.begun = found
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[Output]:
        with claimed(self.place) as claim:
            folder, found = self._find_work()  # Another job may have written it meanwhile.
            if found is None:
                self._make_way(folder, claim)
            elif not found.complete:
                _log.info("resuming %s", self)
            output = Output(found or self._blank(folder), claim, resumed=found is not None)
            if found is None:
                output.note()
            try:
                yield output
            except InputError:
                if folder != self.place and (output.is_blank() or output.notes.get(ABANDONED)):
                    _discard_draft(self.place)
                elif output.is_blank():
                    self.place.remove(ROOT)
                    claim.work_is_done = True
                raise
            if output.complete and folder != self.place:
                replace_store(self.place, claim, output)
            claim.work_is_done = output.complete

    def _make_way(self, folder: Folder, claim: Claim) -> None:
        _discard_draft(self.place)
        self.place.remove(OVERWRITING)
        if folder == self.place:
            if find_manifest(folder) is not None:
                for name in [*_give_up(folder, claim, self.kind), CHECKPOINTS]:
                    folder.remove(name)
            if self.overwrite:
                folder.write(OVERWRITING, b"")
