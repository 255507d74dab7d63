"""Opening an input: a file, a URL, an archive's member or a table's cell. Nothing is unpacked."""

import bisect
import bz2
import functools
import gzip
import io
import itertools
import lzma
import os
import re
import struct
import tarfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

from distfrag._data.files.failures import damaged, needs_option, not_an_image, unsupported
from distfrag._runtime.remote import is_url, open_url, read_url

MEMBER_SEPARATOR = "::"
SWEEP_BYTES = 64 * 2**20
READ_AHEAD_FILES = 256
_TURN_SECONDS = 0.01
_SMALL_FILE_BYTES = 2**16
_REQUEST_BYTES = 2**20
_ARCHIVE_REQUEST_BYTES = 2**23
_TABLE_BATCH_ROWS = 16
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


_Judge: TypeAlias = Callable[[IO[bytes]], bool]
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
    return read_url(path) if is_url(path) else Path(path).read_bytes()


def read_exactly(file: IO[bytes], count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise damaged()
    return data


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


class Opener(ExitStack):
    """Opens `entries`, expecting them in order, and keeps their archive open in between."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__()
        self.entries, self._archive_path = entries, ""
        self._archive: Any = None
        self._swept: dict[int, bytes] = {}
        self.held: dict[int, bytes] = {}  # What was read ahead.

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

    def open(self, index: int, sidecar: Entry | None = None) -> IO[bytes]:
        """Open an entry, or one of its sidecars."""
        if index in self.held and not sidecar:
            return io.BytesIO(self.held[index])
        entry = sidecar or self.entries[index]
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
        self.close()
        self._archive_path, self._swept = "", {}
        self._archive = file = self.enter_context(open_path(entry.path, request_bytes=_ARCHIVE_REQUEST_BYTES))
        if entry.container == "zip" and is_url(entry.path):
            self._directory = zipfile.ZipFile(file).filelist
        elif entry.container == "zip":
            status = os.fstat(file.fileno())
            self._directory = _zip_directory(entry.path, status.st_size, status.st_mtime_ns)
        elif entry.container == "parquet":
            self._archive = _Table(file)
        elif entry.is_swept:
            self._archive = self.enter_context(DECOMPRESSORS[entry.container](file))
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


def archive_members(path: str, container: str, stamp: int) -> Iterator[_Member]:
    """Give each file of an archive, with a function that opens it. Links are not followed."""
    with open_path(path, request_bytes=_ARCHIVE_REQUEST_BYTES) as file:
        if container != "zip":
            yield from _tar_members(file, Entry(path, 0, stamp, container))
            return
        for position, info in enumerate(zipfile.ZipFile(file).filelist):
            if not info.is_dir():
                entry = Entry(path, info.file_size, info.CRC, "zip", info.filename, position)
                yield entry, functools.partial(open_zip_member, file, info)


def _tar_members(file: IO[bytes], archive: Entry) -> Iterator[_Member]:
    stream = DECOMPRESSORS[archive.container](file) if archive.is_swept else file
    by_name: dict[str, tarfile.TarInfo] = {}
    for info in (tar := tarfile.TarFile(fileobj=stream)):
        # A hard link is how tar keeps a second name of a member that it already holds.
        data = by_name.get(info.linkname, info) if info.islnk() else info
        if data.issparse():
            raise unsupported(f"{info.name} is a sparse member", "unpack the archive first")
        if data.isreg():
            by_name[info.name], name = data, info.name.removeprefix("./")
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


def table_members(table: Entry, wanted: str, is_image: _Judge) -> tuple[list[Entry], list[str]]:
    """Return the cells of a Parquet file's column of images, and the columns that were left out unasked."""
    with open_path(table.path, table.size) as file:
        cells = _Table(file)
        if not (columns := [name for name in cells.leaves if is_image(io.BytesIO(cells.first_cell(name)))]):
            cure = "pass `vectors=True` for a column of numbers"
            raise not_an_image("the table has no column of image bytes", cure)
        if (column := wanted or (columns[0] if len(columns) == 1 else "image")) not in columns:
            cure = f"name one, as in FILE::{columns[0]}"
            raise needs_option(f"its columns of images are {', '.join(columns)}", cure)
        found = cells.members(column)
        members = [Entry(table.path, size, table.version, "parquet", name, row) for name, row, size in found]
    return members, [] if wanted else [name for name in columns if name != column]


class _Table:
    """A Parquet table whose cells are image files, as in Hugging Face's data sets.

    They are read fastest in rising order. A member is named COLUMN/ROW or COLUMN/ROW/ITEM.
    """

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet  # Slow to load, and few collections need it.

        self._table = pyarrow.parquet.ParquetFile(file, buffer_size=_REQUEST_BYTES, pre_buffer=False)
        metadata = self._table.metadata
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in self._groups)]
        # A column of bytes, of records with a field "bytes", or of lists of either, and its leaf.
        self.leaves = {
            re.sub(r"(\.list\.(element|item))?(\.bytes)?$", "", leaf.path): index
            for index, leaf in enumerate(self._table.schema)
            if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        }
        self._rows: Iterator[list[bytes | None]] = iter(())  # What is left of the row group in hand.
        self._position = ("", 0, 0)  # The column, the row group and the row of `_cells`.

    def first_cell(self, column: str) -> bytes:
        rows = self._read(column, list(range(len(self._groups))))
        return next((cell for cells in rows for cell in cells if cell), b"")

    def members(self, column: str) -> Iterator[tuple[str, int, int]]:
        """Give each cell's name, row and size. The size is its row group's mean: only lists must be read."""
        digits, leaf = len(str(self._starts[-1] - 1)), self.leaves[column]
        is_list = self._table.schema.column(leaf).max_repetition_level
        for group, start in zip(self._groups, self._starts, strict=False):
            size = group.column(leaf).total_uncompressed_size // max(1, group.column(leaf).num_values)
            for row in range(start, start + group.num_rows):
                cells = enumerate(self._row(column, row) if is_list else ())
                items = [f"/{item}" for item, cell in cells if cell is not None] if is_list else [""]
                yield from ((f"{column}/{row:0{digits}}{item}", row, size) for item in items)

    def read(self, member: str, row: int) -> bytes:
        column, _, item = member.rpartition("/")
        if column in self.leaves:
            return self._row(column, row)[0] or b""
        return self._row(column.rpartition("/")[0], row)[int(item)] or b""

    def _row(self, column: str, row: int) -> list[bytes | None]:
        group, (*held, last) = bisect.bisect_right(self._starts, row) - 1, self._position
        if held != [column, group] or row < last:
            self._rows, last = self._read(column, [group]), self._starts[group] - 1
        self._position = ("", 0, 0)  # After a failure, start the group again.
        for _ in range(last, row):
            self._cells = next(self._rows)
        self._position = (column, group, row)
        return self._cells

    def _read(self, column: str, groups: list[int]) -> Iterator[list[bytes | None]]:
        path = self._table.schema.column(self.leaves[column]).path
        for batch in self._table.iter_batches(_TABLE_BATCH_ROWS, groups, [path], use_threads=False):
            yield from (list(_leaves_of(value)) for value in batch.column(0).to_pylist())


def _leaves_of(value: bytes | dict | list | None) -> Iterator[bytes | None]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves_of(each)
    else:
        yield value
