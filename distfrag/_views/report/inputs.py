"""What was analysed: the sets of files, the commands' remarks, and the names for the search box."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from distfrag._data.rows.origins import Origins
from distfrag._kinds import KINDS
from distfrag._runtime.stores.arrays import ChunkedArray
from distfrag._runtime.stores.store import Store
from distfrag._views.report.entries import MOST_TABLE_ROWS, Entry, table_entry
from distfrag._views.report.found import Found, source_images
from distfrag._views.report.listing import id_folder, row_nouns
from distfrag._views.report.paths import common_folder, own_name, path_from, without_folders
from distfrag._views.report.wording import LISTED, brief, counted, shorten

_ANALYSED = "Analysed"
_MOST_LETTERS, _MOST_SKIPPED = 8_000_000, 100
_UNSHOWN = "was analysed, but this file holds no picture of it."


@dataclass
class FileSet:
    """Some files, the `role` that they had, and the `commands` that gave it to them."""

    role: str
    origins: Origins
    commands: list[str] = field(default_factory=list)

    @cached_property
    def folder(self) -> str:
        return common_folder(self.origins.tables["files"])

    def describe(self) -> dict[str, object]:
        files = self.origins.tables["files"]
        n_files = files.shape[0]
        n_images = len(self.origins.images) if self.origins.has_images else None
        counts = [counted(n_images, "image")] if n_images is not None else []
        return {
            "role": self.role,
            "count": " in ".join(counts + ([] if n_images == n_files else [counted(n_files, "file")])),
            "folder": shorten(own_name(self.folder), 100),
            "commands": ", ".join(dict.fromkeys(self.commands)),
            "first": [shorten(path_from(self.folder, name), 300) for name in files.read_chunk(0)[:LISTED]],
            "more": max(0, n_files - LISTED),
        }


class Remark(NamedTuple):
    """A note or a warning of a command, and perhaps a list of the files that it is about."""

    command: str
    text: str
    files: tuple[str, ...] = ()


def _first_names(names: ChunkedArray, folder: str) -> list[str]:
    found: list[str] = []
    n_letters = 0
    for index in range(names.n_chunks):
        if len(found) >= MOST_TABLE_ROWS or n_letters > _MOST_LETTERS:
            break
        chunk = [shorten(path_from(folder, str(name)), 300) for name in names.read_chunk(index)]
        found += chunk
        n_letters += sum(map(len, chunk))
    return found


def _sentences(summary: Mapping[str, Any]) -> Iterator[str]:
    notes = [note if isinstance(note, Mapping) else {"note": note} for note in summary.get("notes", [])]
    for note in notes:
        which = f" ({counted(note['files'], 'file')}, such as {note['example']})" if "example" in note else ""
        yield note["note"] + which
    if summary.get("note"):
        yield summary["note"]
    if summary.get("too_small"):
        yield f"{counted(summary['too_small'], 'image')} too small for a patch, and left out"
    if summary.get("passed_over"):
        kinds = [f"{suffix} ({count:,})" for suffix, count in summary["passed_over"].items()]
        yield f"files of other kinds were passed over: {brief(kinds)}"
    told = ("bad files skipped", *(note["note"] for note in notes))  # Ingest warns of what it also lists.
    yield from (warning for warning in summary.get("warnings", []) if not warning.startswith(told))


class Inputs:
    """`stores` are the results, after the image stores that they were made from."""

    def __init__(self, found: Found) -> None:
        self._found = found
        self._sets: dict[tuple[object, ...], FileSet] = {}
        roles = {str(view.store): view.roles for view in found.views}
        images: dict[str, Store] = {}
        for store in found.stores:
            if "files" in store:
                self._add(_ANALYSED, store, store)
            for name, role in {"images": _ANALYSED, **roles.get(str(store), {})}.items():
                if (source := source_images(store, found.nearby, name)) is not None:
                    images[source.fingerprint] = source
                    self._add(role, source, store)
        self.stores = list(
            {
                str(store): store
                for store in [*images.values(), *found.stores, *(view.store for view in found.views)]
            }.values()
        )
        self._folders = sorted({each.folder for each in self._sets.values()}, key=len, reverse=True)

    def _add(self, role: str, holder: Store, result: Store) -> None:
        origins, files = Origins.of(holder), holder["files"]
        key = role, files.shape, *files.read_chunk(0), *files.read_chunk(files.n_chunks - 1)
        encoder = result.settings.get("encoder")
        command = KINDS[result.kind].maker + (f" ({own_name(encoder)})" if isinstance(encoder, str) else "")
        self._sets.setdefault(key, FileSet(role, origins)).commands.append(command)

    def shown(self, value: Any) -> Any:
        """Return a value of a manifest without the folders of its paths."""
        return without_folders(value, self._folders)

    def sets(self) -> list[dict[str, object]]:
        return [each.describe() for each in self._sets.values()]

    def _summaries(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for store in self.stores:
            yield KINDS[store.kind].maker, self.shown(store.summary)
            yield "ingest", self.shown(store.summary.get("ingest", {}))

    def remarks(self) -> list[Remark]:
        """A command repeats the remarks of the ingest that it ran, and each is given once."""
        remarks: dict[tuple[str, tuple[str, ...]], Remark] = {}
        for command, summary in self._summaries():
            made = [Remark(command, shorten(text)) for text in _sentences(summary)]
            if skipped := summary.get("skipped"):
                files = [
                    shorten(f"{each['file']}: {each['reason']}", 300) for each in skipped[:_MOST_SKIPPED]
                ]
                files += [f"and {len(skipped) - len(files):,} more"] if len(skipped) > len(files) else []
                made.insert(0, Remark(command, f"{counted(len(skipped), 'file')} skipped", tuple(files)))
            for remark in made:
                remarks.setdefault(remark[1:], remark)
        return list(remarks.values())

    def names(self, room: float) -> list[Entry]:
        """Return tables of all the inputs' names, so that the search box knows those that no view shows."""
        arrays = [
            (
                each.origins.tables["files"],
                each.folder,
                _UNSHOWN if each.role == _ANALYSED else f"is among the {each.role.lower()}.",
            )
            for each in self._sets.values()
        ]
        if (rows := self._found.results) and "id" in rows.origins.columns:
            verdict = f"is a {row_nouns(rows)[0]} that this file does not hold."
            arrays.append((rows.origins.columns["id"], id_folder(rows.origins), verdict))
        share = room / (len(arrays) + 1)
        skipped = {
            each["file"]: each["reason"] for _, told in self._summaries() for each in told.get("skipped", [])
        }
        columns = {"name": list(skipped), "reason": list(skipped.values())}
        return [
            {**table_entry(columns, share), "all": len(skipped), "verdict": "was skipped:"},
            *(
                {
                    **table_entry({"name": _first_names(names, folder)}, share),
                    "all": names.shape[0],
                    "verdict": verdict,
                }
                for names, folder, verdict in arrays
            ),
        ]
