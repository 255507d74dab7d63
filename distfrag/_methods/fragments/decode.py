"""The jobs of `decode`: from a fragments store to a patch store, or to image files."""

import functools

import numpy as np

from distfrag._data.exports.patches import ImageFilesJob, fits_png
from distfrag._data.rows.arrays import Rows, SourcedRows
from distfrag._data.rows.origins import CopyBlock, Origins
from distfrag._data.rows.store import patch_dims
from distfrag._methods.fragments.codebook import Codebook, Record
from distfrag._methods.fragments.model import Model
from distfrag._methods.fragments.options import DecodeOptions
from distfrag._methods.fragments.store import KIND, StoredRecords
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.limits import has_workers
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.options import Summary
from distfrag._runtime.parameters import one_of
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Mapped
from distfrag._runtime.stores.arrays import StoredArray, packed_share
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination


def _flat_patches(codebook: Codebook, record: Record) -> np.ndarray:
    return codebook.decode(record).reshape(-1, codebook.n_values)


def _decoded_rows(store: Store, codebook: Codebook) -> Rows:
    patches = Mapped(StoredRecords(store, codebook), functools.partial(_flat_patches, codebook))
    return SourcedRows(patches, codebook.patch_shape, codebook.contents.dtype)


def _write_block(patches: StoredArray, copy_origins: CopyBlock, block: Block) -> None:
    copy_origins(block.index)
    if not patches.has_chunk(block.index):
        patches.write_chunk(block.index, block.data.reshape(-1, *patches.shape[1:]))


class DecodeJob(Job):
    def __init__(self, options: DecodeOptions, source: Store, codebook: Codebook) -> None:
        self._source, self._rows, self.force = source, _decoded_rows(source, codebook), options.force
        self._codebook_bytes = 24 * codebook.contents.size
        self.destination = StoreDestination(
            options.output,
            "patches",
            settings=source.notes["ingest"],
            inputs={"fragments": source.fingerprint},
            overwrite=options.overwrite,
            reads=[source],
        )

    def plan(self) -> Needs:
        rows, held = self._rows, self._codebook_bytes
        task_bytes = 12 * rows.block_bytes + (held if has_workers() else 0)
        self._plan = plan_memory("decoding", driver_bytes=held, task_bytes=task_bytes)
        return Needs(
            bytes=rows.n_rows * rows.n_values * rows.dtype.itemsize,
            files=rows.n_blocks * (1 + len(Origins.of(self._source).columns)),
            packed_share=functools.partial(packed_share, rows.read, rows.n_blocks),
        )

    def work(self, output: Output) -> Summary:
        rows, shape = self._rows, self._rows.patch_shape
        dims = ("patch", *patch_dims(shape))
        patches = output.declare("patches", (rows.n_rows, *shape), rows.dtype, dims, rows.block_rows)
        work = functools.partial(_write_block, patches, Origins.of(self._source).carry(output))
        run_pass(rows, work, title="decoding", plan=self._plan)
        facts = {name: self._source.summary[name] for name in ("n_patches", "distortion")}
        return {**facts, "patch_shape": shape, "dtype": rows.dtype.name}


def decode_job(options: DecodeOptions) -> Job:
    format = options.format
    if format is not None:
        one_of("format", format, ("zarr", "png", "tiff"))
    elif str(options.output).lower().endswith((".png", ".tif", ".tiff", ".jpg", ".jpeg")):
        raise InputError(
            f"decode writes a store or a folder, not one image like {options.output}; "
            "name a folder, with `assemble=True` or `format='png'`"
        )
    if format == "zarr" and options.assemble:
        raise InputError("`assemble=True` writes images, not a store; give `format='png'` or 'tiff'")
    source = open_store(options.input, KIND)
    codebook = Model.read(source).codebook
    if format in (None, "zarr") and not options.assemble:
        return DecodeJob(options, source, codebook)
    rows = _decoded_rows(source, codebook)
    job = ImageFilesJob(
        source,
        rows,
        options.output,
        format=format or ("png" if fits_png(rows) else "tiff"),
        assemble=options.assemble,
        overwrite=options.overwrite,
    )
    job.force = options.force
    return job
