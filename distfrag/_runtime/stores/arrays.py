"""Zarr v3 arrays chunked along their first axis, read and written a whole chunk at a time.

Chunks go through the codecs directly, because zarr reads a missing chunk as zeros and does not
name the file of a damaged one.
"""

import errno
import functools
import hashlib
import io
import json
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import google_crc32c
import imagecodecs
import numcodecs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from distfrag._runtime.errors import StoreError
from distfrag._runtime.stores.folder import Folder

_codecs: Any = imagecodecs  # Its type hints leave out arrays, which it takes as buffers.

Record: TypeAlias = dict[str, np.ndarray]

ROOT = "zarr.json"
CHECKSUMS = "checksums"  # In each array's folder: the checksum of every chunk, which binds it to its place.
REMAKE = "restore it, or make the store again with `overwrite=True`"
RECORD, TEXT = "record", "text"  # The two types of variable length, beside NumPy's numbers.
BLOCK_BYTES = 4 << 20
_MAX_BLOCK_ROWS = 1 << 16
_CRC_RESIDUE = 0x48674BC7  # The CRC-32C of any bytes followed by their own CRC-32C.
_CHECKSUM_BYTES = 4
_ZSTD_LEVEL = 3
_PROBES = 8


def rows_per_block(row_shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """Return the rows in a block. Stores and passes share this rule, so a block is one chunk."""
    row_bytes = max(1, math.prod(row_shape) * np.dtype(dtype).itemsize)
    return max(1, min(_MAX_BLOCK_ROWS, BLOCK_BYTES // row_bytes))


def encode_numbers(chunk: np.ndarray) -> bytes:
    # Not through numcodecs, whose threads are a global setting and write blocks in any order.
    return bytes(
        _codecs.blosc_encode(np.ascontiguousarray(chunk), 5, compressor="lz4", shuffle=1, numthreads=1)
    )


def packed_share(read: Callable[[int], np.ndarray], n_blocks: int) -> float:
    """Measure the share of its bytes that a chunk keeps when it is compressed, on a few of them."""
    blocks = (read(index) for index in sorted({n_blocks * step // _PROBES for step in range(_PROBES)}))
    packed, whole = np.sum([(len(encode_numbers(block)), block.nbytes) for block in blocks], axis=0)
    return float(packed / max(packed, whole))


def seal(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(4, "little")


def is_sealed(content: bytes) -> bool:
    return len(content) > 4 and google_crc32c.value(content) == _CRC_RESIDUE


def read_sealed(folder: Folder, name: str) -> memoryview:
    content = folder.read(name)
    if content is None or not is_sealed(content):
        fault = "is missing" if content is None else "is damaged (its checksum is wrong)"
        raise StoreError(f"{folder.path(name)} {fault}; {REMAKE}")
    return memoryview(content)[:-4]


def pack_record(record: Mapping[str, ArrayLike]) -> bytes:
    """Return named arrays as the bytes of an .npz file."""
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in record.items()}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise ValueError("a record cannot hold Python objects")
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def unpack_record(content: bytes | memoryview) -> Record:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def _digest_of(checksums: bytes | memoryview) -> str:
    return hashlib.sha256(checksums).hexdigest()[:32]


def read_checksums(folder: Folder, name: str, digest: str) -> bytes:
    checksums = read_sealed(folder, f"{name}/{CHECKSUMS}")
    if _digest_of(checksums) != digest:
        raise StoreError(f"{folder.path(name)} belongs to another store; {REMAKE}")
    return bytes(checksums)


_known_checksums = functools.lru_cache(256)(read_checksums)  # The digest names the content.


class ChunkedArray(ABC):
    """An array that is read a chunk of rows at a time. `dtype` is the name of NumPy's, RECORD or TEXT."""

    shape: tuple[int, ...]
    dtype: str
    dims: tuple[str, ...]
    chunk_rows: int

    @abstractmethod
    def read_chunk(self, index: int) -> np.ndarray: ...

    @property
    def n_chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows) if all(self.shape) else 0

    @property
    def _is_numeric(self) -> bool:
        return self.dtype not in (RECORD, TEXT)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(self.dtype if self._is_numeric else object)

    def read(self) -> np.ndarray:
        """Return the whole array, which must fit in memory."""
        whole = np.empty(self.shape, self.numpy_dtype)
        for index in range(self.n_chunks):
            whole[index * self.chunk_rows : (index + 1) * self.chunk_rows] = self.read_chunk(index)
        return whole

    def take(self, indices: ArrayLike) -> np.ndarray:
        """Return some rows, reading in this process only the chunks that hold them."""
        chunks, offsets = np.divmod(np.asarray(indices, np.int64), self.chunk_rows)
        rows = np.empty((len(chunks), *self.shape[1:]), self.numpy_dtype)
        for index in np.unique(chunks):
            rows[chunks == index] = self.read_chunk(int(index))[offsets[chunks == index]]
        return rows


@dataclass(frozen=True)
class ComputedArray(ChunkedArray):
    """No store holds it: ``compute(index)`` makes a chunk."""

    shape: tuple[int, ...]
    dtype: str
    dims: tuple[str, ...]
    chunk_rows: int
    compute: Callable[[int], np.ndarray]

    def read_chunk(self, index: int) -> np.ndarray:
        return self.compute(index)


@dataclass(frozen=True)
class StoredArray(ChunkedArray):
    """One array of a store. It is small and picklable: tasks take it to read or write their chunk."""

    folder: Folder
    name: str
    shape: tuple[int, ...]
    dtype: str
    dims: tuple[str, ...]
    chunk_rows: int
    fingerprint: str = field(default="", compare=False)  # Of its store, if that was opened finished.
    digest: str = field(default="", compare=False)  # Of its checksums, which format 1 does not list.

    def _file(self, index: int) -> str:
        return f"{self.name}/c.{index}" + ".0" * (len(self.shape) - 1)

    def _rows_in(self, index: int) -> int:
        return min(self.chunk_rows, self.shape[0] - index * self.chunk_rows)

    def _variable_codec(self) -> Any:
        return numcodecs.VLenBytes() if self.dtype == RECORD else numcodecs.VLenUTF8()

    def has_chunk(self, index: int) -> bool:
        """Say whether a chunk was written and is intact, so that a resumed pass can skip it."""
        try:
            read_sealed(self.folder, self._file(index))
        except StoreError:
            return False
        return True

    def _check_not_replaced(self) -> None:
        if self.fingerprint and self.fingerprint.encode() not in (self.folder.read(ROOT) or b""):
            raise StoreError(f"{self.folder} was overwritten or removed after it was opened; open it again")

    def _read_in_place(self, index: int) -> memoryview:
        """Return a chunk's content, if it is what was written at this place of this store."""
        try:
            content = read_sealed(self.folder, self._file(index))
            if self.digest:
                listed = _known_checksums(self.folder, self.name, self.digest)
                if not listed.startswith(bytes(content.obj)[-_CHECKSUM_BYTES:], _CHECKSUM_BYTES * index):
                    path = self.folder.path(self._file(index))
                    raise StoreError(f"{path} belongs to another place or store; {REMAKE}")
                return content
        except StoreError:
            self._check_not_replaced()
            raise
        self._check_not_replaced()  # Afterwards, since an overwrite changes the root before any chunk.
        return content

    def read_chunk(self, index: int) -> np.ndarray:
        content = self._read_in_place(index)
        try:
            if self._is_numeric:
                chunk = np.empty((self.chunk_rows, *self.shape[1:]), self.dtype)
                if int.from_bytes(content[4:8], "little") != chunk.nbytes:  # Blosc's header holds the size.
                    raise ValueError("wrong size")
                _codecs.blosc_decode(content, numthreads=1, out=chunk.reshape(-1).view(np.uint8))
            else:
                chunk = self._variable_codec().decode(numcodecs.Zstd().decode(content))
        except (ValueError, RuntimeError):
            path = self.folder.path(self._file(index))
            raise StoreError(f"{path} belongs to another array; {REMAKE}") from None
        return chunk[: self._rows_in(index)]

    def encode_chunk(self, index: int, rows: ArrayLike) -> tuple[str, bytes]:
        """Return the name of a chunk's file in the folder, and its content."""
        chunk = np.ascontiguousarray(rows, self.numpy_dtype)
        expected = (self._rows_in(index), *self.shape[1:])
        if chunk.shape != expected:
            raise ValueError(f"chunk {index} of {self.name} must have shape {expected}, not {chunk.shape}")
        if len(chunk) < self.chunk_rows:
            padding = (self.chunk_rows - len(chunk), *self.shape[1:])
            chunk = np.concatenate([chunk, np.full(padding, "" if self.dtype == TEXT else 0, chunk.dtype)])
        if self._is_numeric:
            content = encode_numbers(chunk)
        else:
            content = numcodecs.Zstd(_ZSTD_LEVEL).encode(self._variable_codec().encode(chunk))
        return self._file(index), seal(bytes(content))

    def write_chunk(self, index: int, rows: ArrayLike) -> None:
        self.folder.write(*self.encode_chunk(index, rows))

    def read_record(self, index: int) -> Record:
        return unpack_record(self.read_chunk(index)[0])

    def write_record(self, index: int, record: Mapping[str, ArrayLike]) -> None:
        self.write_chunk(index, np.array([pack_record(record)], object))

    def describe(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "dims": self.dims,
            "chunk_rows": self.chunk_rows,
        } | ({"digest": self.digest} if self.digest else {})

    def own_checksum(self, index: int) -> bytes:
        """Return the checksum that a chunk ends with."""
        checksum = self.folder.read_part(self._file(index), -_CHECKSUM_BYTES) or b""
        if len(checksum) < _CHECKSUM_BYTES:
            raise OSError(errno.EIO, "it went missing while the job ran", self.folder.path(self._file(index)))
        return checksum

    def with_checksums(self, checksums: bytes) -> "StoredArray":
        """Write the list of the chunks' checksums, and return the array that is bound to it."""
        self.folder.write(f"{self.name}/{CHECKSUMS}", seal(checksums + self.name.encode()))
        return replace(self, digest=_digest_of(checksums + self.name.encode()))

    def zarr_metadata(self) -> dict[str, Any]:
        """Return the array's zarr.json, as the zarr library writes it."""
        import zarr
        from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
        from zarr.dtype import VariableLengthBytes

        compressor = (
            BloscCodec(cname="lz4", shuffle="shuffle") if self._is_numeric else ZstdCodec(level=_ZSTD_LEVEL)
        )
        files: dict[str, Any] = {}
        variable: dict[str, Any] = {RECORD: VariableLengthBytes(), TEXT: "string"}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*does not have a Zarr V3 specification")
            zarr.create_array(
                files,
                shape=self.shape,
                dtype=variable.get(self.dtype, self.dtype),
                chunks=(self.chunk_rows, *(max(1, size) for size in self.shape[1:])),
                compressors=[compressor, Crc32cCodec()],
                chunk_key_encoding={"name": "default", "separator": "."},
                dimension_names=self.dims,
                zarr_format=3,
            )
        return dict(json.loads(files["zarr.json"].to_bytes()))
