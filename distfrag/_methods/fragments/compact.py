"""Codes and codebooks as named byte arrays that compress well.

Pixel values are stored as differences from the last one stored.
"""

import numpy as np

from distfrag._methods.fragments.codebook import Codebook, Record
from distfrag._runtime.ragged import Arrays, from_planes, offsets_of, pack_sets, to_planes, unpack_sets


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
