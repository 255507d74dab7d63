"""Going back from a store to the images that it was cut from."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from distfrag._data.files.access import Entry, Opener, split_member
from distfrag._data.files.alpha import with_ground
from distfrag._data.files.cells import Cells, read_reduced, reading_bytes
from distfrag._data.files.failures import blaming
from distfrag._data.files.find import find_inputs
from distfrag._data.files.formats import open_reader
from distfrag._data.files.formats.header import Reader
from distfrag._data.files.settings import Settings, pair
from distfrag._data.ingest.scan import as_read
from distfrag._data.rows.origins import Origins
from distfrag._runtime.errors import InputError


class SourcePage:
    """An open image, with the pixels that its patches have. Those without a value are NaN, unless filled."""

    def __init__(self, opener: Opener, reader: Reader, page: int, settings: Settings) -> None:
        header = [each for each in reader.inspect().headers if each.first_page <= page][-1]
        self._header = header = with_ground(reader, as_read(header, settings))
        self._opener, self._page, self._settings = opener, page - header.first_page, settings
        self._cells = Cells(reader, header, settings)
        self.is_tiled = self._cells.shape[1:] != header.shape  # Then a part is read without the rest.
        self.reading_bytes = reading_bytes(header, dataclasses.replace(settings, size=(1, 1)))

    def read(self, box: Sequence[int] | None = None, step: int = 1) -> np.ndarray:
        """Return (y, x, channel) of a box (top, left, height, width), with at least one pixel in `step`.

        Ask for boxes from the top down.
        """
        header = self._header
        top, left, height, width = box or (0, 0, *header.shape)
        if step > 1 and header.format == "JPEG" and (height, width) == header.shape and not header.resized:
            side = -(-min(height, width) // step)
            return next(read_reduced(self._opener, 0, side, self._settings))[2]
        bands = self._cells.bands(self._page, top, left, top + height, left + width)
        return np.concatenate([band[(top - first) % step :: step, ::step].copy() for first, band in bands])


class SourceFiles:
    """Some of the files that rows were made from, found together so that an archive is listed once."""

    def __init__(self, origins: Origins, sources: Sequence[int]) -> None:
        names = {field.name for field in dataclasses.fields(Settings)} & origins.reading.keys()
        settings = Settings(**{name: origins.reading[name] for name in names})
        self._settings = dataclasses.replace(settings, frame=None, resize=pair("resize", settings.resize))
        files, stamps = (origins.tables[name].take(sources).tolist() for name in ("files", "file_stamp"))
        self._ingested = dict(zip(sources, zip(files, stamps, strict=True), strict=True))
        by_path = defaultdict(set)
        for name in files:
            by_path[split_member(name)[0]].add(name)
        self._entries: dict[tuple[str, int], Entry] = {}
        for together in by_path.values():
            with contextlib.suppress(InputError, OSError):  # `open` says that they have gone.
                for entry in find_inputs(sorted(together)).entries:
                    self._entries[entry.name, entry.version] = entry

    @contextlib.contextmanager
    def open(self, source: int, page: int = 0) -> Iterator[SourcePage]:
        if (entry := self._entries.get(self._ingested[source])) is None:
            raise InputError(f"{self._ingested[source][0]} has gone or changed since it was ingested")
        with (
            blaming(entry.name, can_skip=False),
            Opener([entry]) as opener,
            open_reader(opener, 0, self._settings.axes) as reader,
        ):
            yield SourcePage(opener, reader, page, self._settings)
