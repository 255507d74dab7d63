"""Opening an input, be it a local file, a URL or a member of an archive. Nothing is unpacked."""

import bz2
import functools
import gzip
import io
import lzma
import os
import struct
import tarfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple, TypeAlias

from distfrag._data.files.failures import damaged, unsupported
from distfrag._data.files.tables import ImageColumn
from distfrag._runtime.remote import is_url, open_url, read_url

MEMBER_SEPARATOR = "::"
SWEEP_BYTES = 64 * 2**20
READ_AHEAD_FILES = 256
_TURN_SECONDS = 0.01
_SMALL_FILE_BYTES = 2**16
_REQUEST_BYTES = 2**20
_ARCHIVE_REQUEST_BYTES = 2**23
_ZIP_HEADER = struct.Struct("<4s22xHH")  # A signature, and the lengths of the name and the extra field.
DECOMPRESSORS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_reading_turn = threading.Lock()


class Entry(NamedTuple):
    """One input file. `stamp` and `size` change when its content does."""

    path: str
    size: int
    stamp: int
    container: str = ""  # "", "zarr", "zip", "tar", "parquet", or a tar's "gz", "bz2" or "xz"
    member: str = ""  # Without a container: the one array of the file that is wanted.
    offset: int = 0  # Of the data in a tar archive, the directory record in a zip, or the row in a table.
    beside: "tuple[Entry, ...]" = ()  # Its sidecars.

    @property
    def name(self) -> str:
        return f"{self.path}{MEMBER_SEPARATOR}{self.member}" if self.member else self.path

    @property
    def version(self) -> int:
        """One 63-bit number that changes with `stamp`, `size` or what lies beside the file."""
        beside = sum(each.stamp for each in self.beside) if self.beside else 0
        return (self.stamp * 1_000_003 + self.size + beside) % (2**63 - 25)

    @property
    def is_swept(self) -> bool:
        """Whether it lies in a stream that can only be read from its start."""
        return self.container in DECOMPRESSORS


_Member: TypeAlias = tuple[Entry, Callable[[], IO[bytes]]]


def split_member(name: str) -> tuple[str, str]:
    """Split FILE::NAME, unless it is a file's own name or one of fsspec's chains of URLs."""
    file, separator, member = name.partition(MEMBER_SEPARATOR)
    if not separator or is_url(member) or os.path.lexists(name):
        return name, ""
    if os.path.lexists(longer := name.rpartition(MEMBER_SEPARATOR)[0]):
        file, member = longer, name.removeprefix(longer + MEMBER_SEPARATOR)
    is_file = "." in os.path.basename(file) or os.path.lexists(file)
    return (file, member.strip("/")) if is_file else (name, "")


def open_path(path: str, size: int | None = None, request_bytes: int = _REQUEST_BYTES) -> IO[bytes]:
    """Open a file or a URL. Knowing its size saves a request."""
    return open_url(path, size, request_bytes) if is_url(path) else open(path, "rb")


def read_path(path: str) -> bytes:
    if is_url(path):
        return read_url(path)
    with open(path, "rb") as file:
        return file.read()


def open_zip_member(archive: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member with a file position of its own.

    The members that one ZipFile opens share a position, and some releases of Python 3.12 and 3.13
    then seek in one member from where another stopped.
    """
    if info.flag_bits & 1:
        raise unsupported("it is encrypted", "unpack the archive first")
    archive.seek(info.header_offset)
    signature, *lengths = _ZIP_HEADER.unpack(archive.read(_ZIP_HEADER.size))
    if signature != b"PK\x03\x04":
        raise damaged("the archive is damaged")
    data: Any = Slice(archive, info.header_offset + _ZIP_HEADER.size + sum(lengths), info.compress_size)
    try:
        return zipfile.ZipExtFile(data, "r", info)  # type: ignore[return-value]
    except NotImplementedError:
        method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
        raise unsupported(f"zip compression {method} is not read", "unpack the archive first") from None


class Opener:
    """Opens `entries`, expecting them in order, and keeps their archive open in between."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._resources = ExitStack()
        self._archive_path = ""
        self._archive: Any = None
        self._directory: list[zipfile.ZipInfo] = []
        self._swept: dict[int, bytes] = {}
        self.held: dict[int, bytes] = {}  # What was read ahead.

    def __enter__(self) -> "Opener":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def read(self, index: int) -> bytes:
        if index in self.held:
            return self.held[index]
        with self.open(index) as file:
            return file.read()

    def ahead(self, indices: Sequence[int]) -> Iterator[int]:
        """Give the indices in turn, and read those that are small local files many at a time."""
        for start in range(0, len(indices), READ_AHEAD_FILES):
            self._read_ahead(batch := indices[start : start + READ_AHEAD_FILES])
            yield from batch

    def _read_ahead(self, indices: Sequence[int]) -> None:
        """Threads that read cached files together spend longer passing the GIL around than reading.

        So they take turns. On slow storage a thread gives up its turn at once, and all wait together.
        """
        self.held, has_turn = {}, _reading_turn.acquire(timeout=_TURN_SECONDS)
        try:
            deadline = time.perf_counter() + _TURN_SECONDS
            for index in indices:
                entry = self.entries[index]
                if entry.size > _SMALL_FILE_BYTES or entry.container or is_url(entry.path):
                    continue
                try:
                    self.held[index] = _read_local(entry)
                except OSError:  # It fails again when it is opened.
                    continue
                if has_turn and time.perf_counter() > deadline:
                    _reading_turn.release()
                    has_turn = False
        finally:
            if has_turn:
                _reading_turn.release()

    def open(self, index: int) -> IO[bytes]:
        return io.BytesIO(self.held[index]) if index in self.held else self._open(self.entries[index], index)

    def open_beside(self, index: int) -> list[IO[bytes]]:
        """Open each of an entry's sidecars."""
        return [self._open(sidecar, index) for sidecar in self.entries[index].beside]

    def _open(self, entry: Entry, index: int) -> IO[bytes]:
        if not entry.container:
            is_small = entry.size <= _SMALL_FILE_BYTES and not is_url(entry.path)
            return io.BytesIO(_read_local(entry)) if is_small else open_path(entry.path, entry.size)
        if entry.path != self._archive_path:
            self._switch_archive(entry)
        if entry.container == "zip":
            member = open_zip_member(self._archive, self._directory[entry.offset])
            return io.BytesIO(member.read()) if entry.size <= _SMALL_FILE_BYTES else member
        if entry.container == "parquet":
            return io.BytesIO(self._archive.read(entry.member, entry.offset))
        if entry.container == "tar":
            return io.BufferedReader(Slice(self._archive, entry.offset, entry.size))
        if entry.offset not in self._swept:
            self._sweep(index)
        return io.BytesIO(self._swept[entry.offset])

    def _switch_archive(self, entry: Entry) -> None:
        self._resources.close()
        self._archive_path, self._swept = "", {}
        file = self._resources.enter_context(open_path(entry.path, request_bytes=_ARCHIVE_REQUEST_BYTES))
        self._archive = file
        if entry.container == "zip" and is_url(entry.path):
            self._directory = zipfile.ZipFile(file).filelist
        elif entry.container == "zip":
            status = os.fstat(file.fileno())
            self._directory = _zip_directory(entry.path, status.st_size, status.st_mtime_ns)
        elif entry.container == "parquet":
            self._archive = ImageColumn(file)
        elif entry.is_swept:
            self._archive = self._resources.enter_context(DECOMPRESSORS[entry.container](file))
        self._archive_path = entry.path

    def _sweep(self, index: int) -> None:
        """Read the next members in the archive's own order, since each step back restarts it."""
        wanted, total = [self.entries[index]], self.entries[index].size
        for entry in self.entries[index + 1 :]:
            total += entry.size
            if entry.path != self._archive_path or total > SWEEP_BYTES:
                break
            wanted.append(entry)
        self._swept = {}
        wanted += [sidecar for entry in wanted for sidecar in entry.beside]
        for entry in sorted(wanted, key=lambda entry: entry.offset):
            self._archive.seek(entry.offset)
            self._swept[entry.offset] = self._archive.read(entry.size)


@contextmanager
def archive_members(path: str, container: str, stamp: int) -> Iterator[Iterator[_Member]]:
    """Give each file of an archive, with a function that opens it. Links are not followed."""
    with open_path(path, request_bytes=_ARCHIVE_REQUEST_BYTES) as file:
        if container == "zip":
            with zipfile.ZipFile(file) as zipped:
                yield (
                    (
                        Entry(path, info.file_size, info.CRC, "zip", info.filename, position),
                        functools.partial(open_zip_member, file, info),
                    )
                    for position, info in enumerate(zipped.filelist)
                    if not info.is_dir()
                )
            return
        stream = file if container == "tar" else DECOMPRESSORS[container](file)
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            yield _tar_members(tar, stream, Entry(path, 0, stamp, container))


def _tar_members(tar: tarfile.TarFile, stream: IO[bytes], archive: Entry) -> Iterator[_Member]:
    by_name: dict[str, tarfile.TarInfo] = {}
    for info in tar:
        # A hard link is how tar keeps a second name of a member that it already holds.
        data = by_name.get(info.linkname, info) if info.islnk() else info
        if data.issparse():
            raise unsupported(f"{info.name} is a sparse member", "unpack the archive first")
        if data.isreg():
            by_name[info.name] = data
            name = info.name.removeprefix("./")
            entry = archive._replace(size=data.size, member=name, offset=data.offset_data)
            yield entry, functools.partial(tarfile.ExFileObject, tar, data)
    # tarfile takes a missing or damaged header for the end of the archive.
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise damaged("the archive is truncated or damaged")
    if archive.is_swept:
        stream.seek(0, os.SEEK_END)  # The checksum is at the end.


@functools.lru_cache(maxsize=2)
def _zip_directory(path: str, size: int, modified: int) -> list[zipfile.ZipInfo]:
    """Parse a directory of many members once in each process, not once in each task."""
    with zipfile.ZipFile(path) as archive:
        return archive.filelist


def _read_local(entry: Entry) -> bytes:
    # Three system calls where open().read() makes seven, each of which hands over the GIL.
    descriptor = os.open(entry.path, os.O_RDONLY)
    try:
        data = os.read(descriptor, entry.size + 1)
        while len(data) != entry.size and (more := os.read(descriptor, _SMALL_FILE_BYTES)):
            data += more
        return data
    finally:
        os.close(descriptor)


class Slice(io.RawIOBase):
    """A range of another file's bytes, or all of them, as a file with a position of its own.

    It remembers a failed read, which a library may take for damage or pass over. `check` raises it again.
    """

    def __init__(self, file: IO[bytes], start: int = 0, size: int | None = None) -> None:
        self._file, self._start, self._position = file, start, 0
        self._size = file.seek(0, os.SEEK_END) if size is None else size
        self._fault: OSError | None = None

    def check(self) -> None:
        if self._fault:
            raise self._fault

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        self.check()
        left = max(0, self._size - self._position)
        try:
            self._file.seek(self._start + self._position)
            data = self._file.read(left if count < 0 else min(count, left))
        except OSError as error:
            self._fault = error
            raise
        self._position += len(data)
        return data

    readall = read

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
