"""One output file, on disk or at a URL, that appears whole or not at all."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO

from distfrag._errors import InputError
from distfrag._report.results import Results
from distfrag._storage.folder import Location, RemoteFolder, folder_at


class Target:
    def __init__(self, location: Location, results: Results) -> None:
        self._place = place = folder_at(location)
        if os.fspath(location).endswith("/") or place.names() or os.path.isdir(place.location):
            raise InputError(f"the output {place} is a folder; give the name of a file")
        for store in results.stores.values():
            if store.folder.holds(place):
                raise InputError(f"the output {place} lies inside the store {store}; choose another output")
        if os.path.exists(place.location) and not place.is_file():
            raise InputError(f"the output {place} is not a regular file; choose another output")

    def __str__(self) -> str:
        return str(self._place)

    def exists(self) -> bool:
        return self._place.is_file()

    def read(self, limit: int) -> bytes:
        """Return the first `limit` bytes."""
        if isinstance(self._place, RemoteFolder):
            with self._place._at() as (system, path):
                return bytes(system.cat_file(path, start=0, end=limit)) if system.size(path) else b""
        with open(str(self), "rb") as file:
            return file.read(limit)

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        if isinstance(self._place, RemoteFolder):
            with tempfile.NamedTemporaryFile(prefix="distfrag-") as spool:
                yield spool
                spool.flush()
                with self._place._at() as (system, path):
                    if not system.async_impl:  # Object stores need no folders.
                        system.makedirs(path.rpartition("/")[0], exist_ok=True)
                    system.put_file(spool.name, path)
            return
        path = os.path.realpath(str(self))
        draft = os.path.join(os.path.dirname(path), f".distfrag-{uuid.uuid4().hex}.tmp")
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            file = open(draft, "xb")  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"cannot write {self}: {error.strerror}; choose another output with -o"
            ) from None
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or str(self)) from None
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
