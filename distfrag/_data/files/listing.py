"""The inputs that were found, each once and in order, and what was left out on the way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

from distfrag._data.files.access import Entry
from distfrag._data.files.failures import Failure, reason_for
from distfrag._data.files.names import is_hidden, natural_key, suffix_of
from distfrag._data.files.sidecars import with_sidecars
from distfrag._runtime.remote import is_web


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    bad: dict[str, Failure] = field(default_factory=dict)  # By name.
    passed_over: Counter[str] = field(default_factory=Counter)  # Suffix or kind -> number of files.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Note -> names.
    lists: list[str] = field(default_factory=list)  # Those that named some of the inputs.
    pages: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Of a file, if a list wants only these.

    def others(self) -> str:
        """Name the commonest kinds of file that were passed over."""
        visible = [each for each in self.passed_over.most_common() if each[0] != "hidden file"]
        return ", ".join(f"{kind} ({count:,})" for kind, count in visible[:6])


def _order(entry: Entry) -> str:
    path = natural_key(unquote(entry.path) if is_web(entry.path) else entry.path)
    return path + natural_key(entry.member) if entry.member else path


class Collector:
    """Gathers files in any order. Those of a lower `rank` come first, and then they go by name."""

    def __init__(self) -> None:
        self.listing = Listing()
        self.rank = 0
        self.pages: tuple[int, ...] = ()  # Those wanted of the next file, or none for all.
        self.sidecars: dict[str, Entry] = {}  # By their names in lower case.
        self._found: dict[str, Entry] = {}  # These two are by the name without links.
        self._ranks: dict[str, int] = {}
        self.unread: dict[
            str, Failure
        ] = {}  # Sound files of other formats: the reason, if there is no image.

    def keep(self, entry: Entry, real: str) -> None:
        """`real` is the path without links."""
        other = self._found.setdefault(key := f"{real}\0{entry.member}", entry)
        self._ranks.setdefault(key, self.rank)
        if self.pages:
            self.listing.pages[entry.name] = self.listing.pages.get(entry.name, ()) + self.pages
        if other is not entry:
            self.listing.passed_over["named twice"] += 1
            self._found[key] = min(other, entry, key=lambda e: (e.path != real, e.path))

    def pass_over(self, base: str) -> None:
        kind = "hidden file" if is_hidden(base) else f".{suffix_of(base)}" if "." in base else "no suffix"
        self.listing.passed_over[kind] += 1

    def fail(self, name: str, error: Exception) -> None:
        self.listing.bad[name] = reason_for(error, name)

    def finish(self) -> Listing:
        listing = self.listing
        keys = sorted(
            sorted(self._found, key=lambda key: _order(self._found[key])), key=self._ranks.__getitem__
        )
        found = map(self._found.__getitem__, keys)
        listing.entries = [with_sidecars(entry, self.sidecars) if self.sidecars else entry for entry in found]
        used = {sidecar.name for entry in listing.entries for sidecar in entry.beside}
        listing.passed_over -= Counter(f".{suffix_of(name)}" for name in used)
        for path in listing.lists:
            self.unread.pop(path, None)
        if not listing.entries:
            listing.bad |= self.unread
        for name, failure in sorted(self.unread.items()):
            if failure.kind != "no_image":
                listing.notes[f"passed over: {failure}"].append(name)
        return listing
