"""One file as a job's destination. It appears whole or not at all."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import IO

from distfrag._runtime.errors import InputError
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.destination import Destination
from distfrag._runtime.stores.folder import Location, RemoteFolder
from distfrag._runtime.stores.store import Store

# A name that ends in one of these promises its format. Any other ending promises nothing.
_FORMATS = re.compile(
    r"\.(7z|arrow|avif|avro|bmp|bz2|csv|db|dcm|docx?|feather|fits|gif|gz|h5|hdf5?|html?|ipynb|jp2|jpe?g|jsonl?"
    r"|lz4|mat|mrc|nc|ndjson|nii|np[yz]|ods|orc|parq|parquet|pdf|p[gp]m|pickle|pkl|png|pq|pt|py|rds|sqlite|svg"
    r"|svs|tar|tgz|tiff?|toml|tsv|webp|xlsx?|xml|xz|ya?ml|zarr|zip|zst)"
)


class FileDestination(Destination):
    """`suffixes` are those of the formats that the job can write. `suffix` is the one to write."""

    def __init__(
        self,
        location: Location,
        suffixes: Collection[str],
        *,
        overwrite: bool,
        reads: Sequence[Location | Store] = (),
    ) -> None:
        super().__init__(location, overwrite, reads)
        self._ends_in_slash = os.fspath(location).endswith("/")
        self._suffixes, self._ending = suffixes, os.path.splitext(self.place.location)[1].lower()
        self.suffix = self._ending if self._ending in suffixes else next(iter(suffixes))

    def check(self) -> Summary | None:
        place = self.place
        if self._ends_in_slash or place.names() or os.path.isdir(place.location):
            raise InputError(f"the output {self} is a folder; give the name of a file")
        self._refuse_inside_store()
        if os.path.exists(place.location) and not place.is_file():
            raise InputError(f"the output {self} is not a regular file; choose another output")
        if place.is_file():
            self._refuse_source_files()
        if _FORMATS.fullmatch(self._ending) and self._ending not in self._suffixes:
            raise InputError(
                f"this cannot be written as {self._ending}; end the output in {' or '.join(self._suffixes)}"
            )
        return self._check_existing() if place.is_file() else None

    def _check_existing(self) -> Summary | None:
        if not self.overwrite:
            raise InputError(f"{self} exists; pass `overwrite=True` or choose another output")
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[IO[bytes]]:
        is_remote = isinstance(self.place, RemoteFolder)
        place = self.place if is_remote else type(self.place)(os.path.realpath(self.place.location))
        with contextlib.ExitStack() as stack:
            for folder in reversed(place.absent_folders()):
                stack.callback(folder.remove_if_empty)
            try:
                file = stack.enter_context(open(stack.enter_context(place.writing("")), "xb"))
            except OSError as error:
                raise InputError(f"cannot write {self}: {error.strerror}; choose another output") from None
            yield file
        place.sweep()
