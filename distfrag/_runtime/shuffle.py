"""Regrouping records through scratch files: each task writes for all buckets, and a later one reads one."""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import is_sealed, read_sealed, seal
from distfrag._runtime.stores.folder import Folder

PIECE_BYTES = 16 << 20  # What a task holds of a shuffle at once, be it writing or reading.

_SEAL_BYTES = 4


class Segment(NamedTuple):
    """The bytes that one file holds for one bucket."""

    file: str
    start: int
    stop: int


@dataclass(frozen=True)
class Shuffle:
    """Records of `dtype`, whose bucket is ``buckets[record[key] // step]``.

    A file starts with the offset of each bucket's segment, and a segment ends with its checksum.
    """

    folder: Folder
    name: str
    dtype: np.dtype
    key: str
    buckets: np.ndarray
    step: int = 1

    @classmethod
    def to_one(cls, folder: Folder, name: str, dtype: np.dtype, key: str) -> "Shuffle":
        """Return a shuffle with one bucket, for one reader. `key` is any field of int64."""
        return cls(folder, name, dtype, key, np.zeros(1, int), step=2**62)

    @property
    def n_buckets(self) -> int:
        return int(self.buckets[-1]) + 1

    def write(self, writer: int, batches: Iterable[np.ndarray]) -> list[str]:
        """Write one task's records, and return the names of its files."""
        files: list[str] = []
        held: list[np.ndarray] = []
        size = 0
        for batch in itertools.chain(batches, [None]):
            if batch is not None:
                held.append(batch)
                size += batch.nbytes
            if size >= (1 if batch is None else PIECE_BYTES):
                files.append(f"{self.name}/{writer}.{len(files)}")
                self.folder.write(files[-1], self._content(held))
                held, size = [], 0
        return files

    def _content(self, batches: list[np.ndarray]) -> bytes:
        records = np.concatenate([np.ascontiguousarray(batch).view(np.uint8) for batch in batches]).view(
            self.dtype
        )
        buckets = self.buckets[records[self.key] // self.step].astype(np.int16)
        places = np.split(np.argsort(buckets, kind="stable"), np.cumsum(np.bincount(buckets))[:-1])
        segments = [seal(records.take(some).tobytes()) if len(some) else b"" for some in places]
        segments += [b""] * (self.n_buckets - len(segments))
        offsets = np.cumsum([8 * (self.n_buckets + 1), *map(len, segments)]).astype("<i8")
        return b"".join([offsets.tobytes(), *segments])

    def _damaged(self, segment: Segment) -> StoreError:
        return StoreError(
            f"the scratch file {self.folder.path(segment.file)} is missing or damaged; "
            f"remove {self.folder} and run this again"
        )

    def _read(self, segment: Segment) -> bytes:
        content = self.folder.read_part(*segment)
        if content is None or len(content) != segment.stop - segment.start:
            raise self._damaged(segment)
        return content

    def pieces(self, files: Sequence[str], bucket: int) -> list[list[Segment]]:
        """Return a bucket's segments in the files' order, grouped into pieces that fit in memory."""
        pieces: list[list[Segment]] = []
        room = 0
        for file in files:
            offsets = self._read(Segment(file, 8 * bucket, 8 * bucket + 16))
            start, stop = np.frombuffer(offsets, "<i8").tolist()
            if stop == start:
                continue
            if stop - start > room:
                pieces.append([])
                room = PIECE_BYTES
            pieces[-1].append(Segment(file, start, stop))
            room -= stop - start
        return pieces

    def count(self, piece: Sequence[Segment]) -> int:
        return sum(segment.stop - segment.start - _SEAL_BYTES for segment in piece) // self.dtype.itemsize

    def read(self, piece: Sequence[Segment]) -> np.ndarray:
        parts = []
        for segment in piece:
            if not is_sealed(content := self._read(segment)):
                raise self._damaged(segment)
            parts.append(np.frombuffer(content, np.uint8)[:-_SEAL_BYTES])
        return np.concatenate([np.empty(0, np.uint8), *parts]).view(self.dtype)

    def read_bucket(self, files: Sequence[str], bucket: int) -> Iterator[np.ndarray]:
        return map(self.read, self.pieces(files, bucket))

    def read_whole(self, files: Sequence[str], bucket: int) -> np.ndarray:
        return self.read([segment for piece in self.pieces(files, bucket) for segment in piece])


@dataclass
class Receipt:
    """The `files` that tasks wrote for the next pass, `side_files`, and `counts` under each task's keys."""

    files: list[str] = field(default_factory=list)
    side_files: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)

    def merged(self, other: "Receipt") -> "Receipt":
        return Receipt(
            self.files + other.files, self.side_files + other.side_files, self.counts | other.counts
        )


def _once(folder: Folder, title: str, work: Callable[[int], Receipt], block: Block) -> Receipt:
    file = f"receipts/{title}.{block.index}"
    if folder.read(file) is None:
        folder.write(file, seal(json.dumps(vars(work(block.index))).encode()))
    return Receipt(**json.loads(bytes(read_sealed(folder, file))))


def pass_once(
    folder: Folder, title: str, source: Source, work: Callable[[int], Receipt], plan: MemoryPlan
) -> Receipt:
    """Run ``work(index)`` for each block. Its receipt is filed under the title, so a resumed job skips it."""
    once = functools.partial(_once, folder, title, work)
    return run_pass(source, once, Receipt.merged, title=title, plan=plan, blocks_per_task=1)


def even_buckets(sizes: np.ndarray) -> np.ndarray:
    """Give each key a bucket, so that buckets are about half a piece, or smaller if there would be few."""
    target = max(1 << 16, min(PIECE_BYTES / 2, sizes.sum() / 16))
    return np.unique((np.cumsum(sizes) - sizes / 2) // target, return_inverse=True)[1]
