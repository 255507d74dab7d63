"""Small inputs, and plain readings of them that share no code with the product."""

import itertools
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import zarr
from PIL import Image

from distfrag import ingest
from distfrag._runtime.stores.store import open_store

PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def noise(*shape, dtype=np.uint8, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def arrays_of(path):
    """Read a store with the zarr library."""
    return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}


def run(inputs, **options):
    """Ingest into a passing store, and return its arrays and summary."""
    with tempfile.TemporaryDirectory() as folder:
        summary = ingest(inputs, Path(folder, "p.zarr"), **options)
        arrays = open_store(Path(folder, "p.zarr")).arrays
        return {**{name: array.read() for name, array in arrays.items()}, **summary}


def pages(inputs, **options):
    return run(inputs, **{"channels": "keep", **options})["patches"]


def notes(result):
    return " / ".join(each["note"] for each in result["notes"])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def plain_grid(images, size, stride, frame=None):
    """Return the patches and the (image, top, left) of each."""
    patches, origins = [], []
    for number, image in enumerate(images):
        top, left, bottom, right = frame or (0, 0, *image.shape[:2])
        for y in range(top, min(bottom, image.shape[0]) - size[0] + 1, stride[0]):
            for x in range(left, min(right, image.shape[1]) - size[1] + 1, stride[1]):
                patches.append(image[y : y + size[0], x : x + size[1]])
                origins.append((number, y, x))
    return np.array(patches), origins


def png_chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_bytes(samples, bits, colour, before=b"", after=b"", claimed_shape=None):
    height, width = claimed_shape or samples.shape[:2]
    lines = b""
    for row in samples.reshape(len(samples), -1):
        digits = (row[:, None] >> np.arange(bits - 1, -1, -1)) & 1
        lines += b"\0" + np.packbits(digits.ravel()).tobytes()
    head = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0))
    body = png_chunk(b"IDAT", zlib.compress(lines))
    return b"\x89PNG\r\n\x1a\n" + head + before + body + after + png_chunk(b"IEND")


def _unfilter(kind, line, above, step):
    line = list(line)
    for i in range(len(line)):
        a, b, c = (line[i - step], above[i], above[i - step]) if i >= step else (0, above[i], 0)
        paeth = min((a, b, c), key=lambda value: abs(a + b - c - value))
        line[i] = (line[i] + (0, a, b, (a + b) // 2, paeth)[kind]) % 256
    return line


def plain_png(data):
    """Decode a PNG file as its specification says, to (y, x, channel)."""
    chunks, at = {}, 8
    while at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        chunks[name] = chunks.get(name, b"") + data[at + 8 : at + 8 + length]
        at += 12 + length
    width, height, bits, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    image, stream = (
        np.zeros((height, width, PNG_CHANNELS[colour]), int),
        iter(zlib.decompress(chunks[b"IDAT"])),
    )
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        part = image[top::down, left::across]
        line = [0] * -(-part.shape[1] * part.shape[2] * bits // 8)
        for row in part if part.size else ():
            kind, *raw = itertools.islice(stream, len(line) + 1)
            line = _unfilter(kind, raw, line, max(1, image.shape[2] * bits // 8))
            digits = np.unpackbits(np.array(line, np.uint8))[: row.size * bits]
            row[:] = digits.reshape(*row.shape, bits) @ (1 << np.arange(bits - 1, -1, -1))
    dtype, clear = np.uint16 if bits == 16 else np.uint8, chunks.get(b"tRNS")
    if colour == 3:
        table = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
        if clear:
            table = np.column_stack([table, np.frombuffer(clear.ljust(len(table), b"\xff"), np.uint8)])
        return table[image[..., 0]]
    if clear:
        image = np.dstack([image, (image != np.frombuffer(clear, ">u2")).any(axis=2) * (2**bits - 1)])
    return (image * (np.iinfo(dtype).max // (2**bits - 1))).astype(dtype)
