"""Codes and codebooks as named byte arrays that compress well.

Sorted numbers are stored as gaps, and pixel values as differences from the last one stored. Each array is
then split into byte planes, so that the store's entropy coder sees one kind of byte at a time.
"""

from typing import Any

import numpy as np

from distfrag._fragments.codebook import Codebook, Record, offsets_of

Arrays = dict[str, np.ndarray]


def to_planes(numbers: np.ndarray) -> np.ndarray:
    """Return numbers that are not negative as (bytes, n): the low bytes first, and no plane of zeros last."""
    n_planes = max(1, (int(numbers.max(initial=0)).bit_length() + 7) // 8)
    wide = np.ascontiguousarray(numbers, f"<u{numbers.itemsize}").reshape(-1)
    return np.ascontiguousarray(wide.view(np.uint8).reshape(-1, numbers.itemsize)[:, :n_planes].T)


def from_planes(planes: np.ndarray, dtype: Any = np.int64) -> np.ndarray:
    numbers = np.zeros(planes.shape[1], dtype)
    for place, plane in enumerate(planes):
        numbers |= plane.astype(dtype) << 8 * place
    return numbers


def pack_sets(name: str, offsets: np.ndarray, members: np.ndarray) -> Arrays:
    """Return sorted sets as their sizes, and the gaps between their members with each set starting from 0."""
    sizes = np.diff(offsets)
    gaps, firsts = np.diff(members, prepend=members.dtype.type(0)), offsets[:-1][sizes > 0]
    gaps[firsts] = members[firsts]
    return {f"{name}_sizes": to_planes(sizes), f"{name}_gaps": to_planes(gaps)}


def unpack_sets(name: str, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    sizes = from_planes(arrays[f"{name}_sizes"])
    offsets, running = offsets_of(sizes), offsets_of(from_planes(arrays[f"{name}_gaps"]))
    return offsets, (running[1:] - np.repeat(running[offsets[:-1]], sizes)).astype(np.int32)


def _pack_values(values: np.ndarray) -> np.ndarray:
    """Return (pixels, channels) as steps between bit patterns, in the order 0, -1, 1, -2, ..."""
    bits = np.ascontiguousarray(values).view(f"i{values.itemsize}")
    steps = np.diff(bits, axis=0, prepend=np.zeros((1, values.shape[1]), bits.dtype))
    return to_planes(((steps << 1) ^ (steps >> (8 * values.itemsize - 1))).view(f"u{values.itemsize}"))


def _unpack_values(planes: np.ndarray, dtype: np.dtype, channels: int) -> np.ndarray:
    folded = from_planes(planes, f"u{dtype.itemsize}").reshape(-1, channels)
    return np.cumsum((folded >> 1) ^ -(folded & 1), axis=0, dtype=folded.dtype).view(dtype)


def pack_code(record: Record) -> Arrays:
    return {
        **pack_sets("label", record.offsets, record.labels),
        "private_sizes": to_planes(np.diff(record.private_offsets)),
        "private_steps": _pack_values(record.private),
    }


def unpack_code(arrays: Arrays, dtype: np.dtype, channels: int) -> Record:
    private = _unpack_values(arrays["private_steps"], dtype, channels)
    return Record(*unpack_sets("label", arrays), offsets_of(from_planes(arrays["private_sizes"])), private)


def pack_fragments(codebook: Codebook) -> Arrays:
    """Return all that decoding needs of a codebook. `like` is an empty array of the contents' kind."""
    return {
        **pack_sets("support", codebook.offsets, codebook.pixels),
        "content_steps": _pack_values(codebook.contents),
        "like": codebook.contents[:0],
    }


def unpack_fragments(arrays: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    like = arrays["like"]
    return *unpack_sets("support", arrays), _unpack_values(arrays["content_steps"], like.dtype, like.shape[1])
