"""Ingest: many small files against a plain Pillow loop, and one huge tiled TIFF within a memory limit."""

import io
import itertools
import os
from pathlib import Path

import imagecodecs
import numpy as np
import rasterio
import tifffile
import zarr
from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.harness import race, report, run_measured
from distfrag import ingest, open_patches
from distfrag._data.files.formats.gdal import quietly
from distfrag._data.files.formats.pictures import Jpeg2000Reader, JpegReader, PngReader

SIDE = 32
TILE = 512
CHUNK_ROWS = 4096


def write_small_files(folder, count, suffix, mode):
    photo = np.asarray(Image.fromarray(load_sample_image("china.jpg")).convert(mode))
    corners = np.random.default_rng(0).integers(0, np.array(photo.shape[:2]) - SIDE, (count, 2))
    for index, (top, left) in enumerate(corners):
        path = folder / f"{index // 1000:03}" / f"{index:06}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[top : top + SIDE, left : left + SIDE]).save(path)


def files_under(folder):
    return sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def pillow_loop(folder, path):
    """What one would write by hand: whole chunks of the size and the codec that ingest uses."""
    files = files_under(folder)
    patches = zarr.create_array(
        path / "patches",
        shape=(len(files), SIDE, SIDE),
        chunks=(CHUNK_ROWS, SIDE, SIDE),
        dtype=np.uint8,
        compressors=[zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"), zarr.codecs.Crc32cCodec()],
    )
    for start in range(0, len(files), CHUNK_ROWS):
        names = files[start : start + CHUNK_ROWS]
        block = np.empty((len(names), SIDE, SIDE), np.uint8)
        for row, name in enumerate(names):
            with Image.open(name) as image:
                block[row] = np.asarray(image if image.mode == "L" else image.convert("L"))
        patches[start : start + len(names)] = block
    return path


def distfrag_ingest(folder, path):
    ingest(folder, path)
    return path


def compare_headers(folder, title, repeats):
    """Whether parsing PNG and JPEG headers ourselves pays. The files are in memory, so only that is timed."""
    files = [Path(name).read_bytes() for name in files_under(folder)]
    reader = PngReader if folder.name.endswith("png") else JpegReader
    contenders = {
        "distfrag": lambda: [reader(io.BytesIO(data)).inspect().headers[0].shape for data in files],
        "pillow": lambda: [Image.open(io.BytesIO(data)).size[::-1] for data in files],
    }
    ours, plain = race(contenders, repeats).values()
    report(
        f"parse the headers of {title}",
        seconds=ours.seconds,
        pillow_seconds=plain.seconds,
        speed_up=plain.seconds / ours.seconds,
        same_sizes=ours.result == plain.result,
    )


def bench_jpeg_2000_headers(settings):
    """Pillow does not give their depth, so the peer is GDAL."""
    data = imagecodecs.jpeg2k_encode(load_sample_image("china.jpg")[:SIDE, :SIDE])

    def by_gdal():
        with rasterio.MemoryFile(data) as file, quietly(), file.open("JP2OpenJPEG") as dataset:
            return dataset.shape

    contenders = {
        "distfrag": lambda: [Jpeg2000Reader(io.BytesIO(data)).inspect().headers[0].shape for _ in range(500)],
        "gdal": lambda: [by_gdal() for _ in range(500)],
    }
    ours, peer = race(contenders, settings.repeats).values()
    report(
        "parse JPEG 2000 headers", speed_up=peer.seconds / ours.seconds, same_sizes=ours.result == peer.result
    )


def compare_ingests(folder, title, repeats):
    outputs = (folder.with_name(f"{folder.name}-{number}.zarr") for number in itertools.count())
    contenders = {
        "distfrag": lambda: distfrag_ingest(folder, next(outputs)),
        "pillow": lambda: pillow_loop(folder, next(outputs)),
    }
    warm_up = {"distfrag": lambda: distfrag_ingest(folder / "000", next(outputs))}
    ours, plain = race(contenders, repeats, warm_up).values()
    report(
        f"ingest {title}",
        seconds=ours.seconds,
        pillow_seconds=plain.seconds,
        speed_up=plain.seconds / ours.seconds,
        bar=1.5,
        same_pixels=np.array_equal(open_patches(ours.result), zarr.open_array(plain.result / "patches")),
    )


def bench_small_files(settings):
    count = 8_192 if settings.quick else 32_768
    for suffix, mode in (("png", "L"), ("png", "RGB"), ("jpg", "RGB")):
        folder, title = (
            settings.scratch / f"{mode}-{suffix}",
            f"{count:,} {SIDE}x{SIDE} {mode} .{suffix} files",
        )
        write_small_files(folder, count, suffix, mode)
        compare_ingests(folder, title, settings.repeats)
        compare_headers(folder, title, settings.repeats)


def tile_at(photo, row, column):
    return np.roll(photo, (7 * row, 13 * column), axis=(0, 1))


def bench_huge_tiff(settings):
    side = 8_000 if settings.quick else 40_000
    grey = np.asarray(Image.fromarray(load_sample_image("china.jpg")).convert("L"))
    photo, across = np.tile(grey, (2, 1))[:TILE, :TILE], -(-side // TILE)
    source, output = settings.scratch / "huge.tif", settings.scratch / "huge.zarr"
    tiles = (tile_at(photo, row, column) for row in range(across) for column in range(across))
    options = {"tile": (TILE, TILE), "compression": "zstd", "compressionargs": {"level": 1}, "bigtiff": True}
    tifffile.imwrite(source, tiles, shape=(side, side), dtype=np.uint8, **options)
    command = ["ingest", source, "-o", output, "--size", SIDE, "--memory", "1.5GB", "--json"]
    summary, seconds, peak = run_measured("-m", "distfrag", *command)

    store, is_right = zarr.open_group(output, mode="r"), True
    for index in np.random.default_rng(0).integers(0, summary["n_patches"], 20).tolist():
        (row, top), (column, left) = (divmod(SIDE * step, TILE) for step in divmod(index, side // SIDE))
        expected = tile_at(photo, row, column)[top : top + SIDE, left : left + SIDE]
        is_right &= np.array_equal(store["patches"][index], expected)
    report(
        f"ingest a {side:,} x {side:,} tiled TIFF with --memory 1.5GB",
        n_patches=summary["n_patches"],
        seconds=seconds,
        peak_bytes=peak,
        limit_bytes=1_500_000_000,
        sampled_patches_right=is_right,
    )
