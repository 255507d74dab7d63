"""The schema of a fragments store: a model, and the code of some patches as one record per block."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import CopyBlock, Origins
from distfrag._methods.fragments import compact
from distfrag._methods.fragments.code import FragmentCode, whole_if_can
from distfrag._methods.fragments.codebook import Codebook, Record
from distfrag._methods.fragments.coder import Coder, Totals, add_totals
from distfrag._methods.fragments.model import Model
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import Mapped
from distfrag._runtime.stores.arrays import RECORD, StoredArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest, open_store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import Columns, Lists

KIND = "fragments"


class StoredRecords(Source):
    def __init__(self, store: Store, codebook: Codebook) -> None:
        if "code" not in store:
            raise StoreError(f"{store} holds a codebook but no code; make one with `distfrag apply`")
        super().__init__(store.summary["n_patches"], store.notes["block_rows"])
        self._array, self._like = store["code"], (codebook.contents.dtype, codebook.channels)
        self._n_fragments = len(codebook)

    def read(self, index: int) -> Record:
        record = compact.unpack_code(self._array.read_record(index), *self._like)
        # Kernels check no bounds, and format 1 does not tell one block's file from another's.
        if record.n_patches != min(self.block_rows, self.n_rows - index * self.block_rows) or (
            record.labels.max(initial=0) >= self._n_fragments
        ):
            raise StoreError(
                f"{self._array.folder.path(f'code/c.{index}')} belongs to another code; "
                "make the store again with `overwrite=True`"
            )
        return record


def stored_code(store: Store, model: Model | None = None) -> FragmentCode:
    model = model or Model.read(store)
    length = Totals(**store.notes["totals"]).length
    return FragmentCode(model.codebook, StoredRecords(store, model.codebook), length=length, origins=store)


def open_code(path: Location) -> FragmentCode:
    """Open the code in a fragments store lazily."""
    return stored_code(open_store(path, KIND))


def _fragment_column(record: Record) -> Columns:
    return {"fragments": Lists(record.offsets, record.labels)}


def label_columns(store: Store) -> Source:
    return Mapped(StoredRecords(store, Model.read(store).codebook), _fragment_column)


def _begin(output: Output, model: Model, blocks: Source, origins: Origins) -> tuple[StoredArray, CopyBlock]:
    """Write the model, and declare what the blocks will write."""
    model.write(output)
    output.note(block_rows=blocks.block_rows, ingest=origins.reading)
    copy_origins = origins.carry(output)
    return output.declare("code", (blocks.n_blocks,), RECORD, ("block",)), copy_origins


def peak_value(dtype: str, totals: Totals) -> float:
    """Return the peak for PSNR: the range of an 8- or 16-bit type, and for others that of the data."""
    return float(
        2 ** (8 * size) - 1 if (size := np.dtype(dtype).itemsize) <= 2 else totals.highest - totals.lowest
    )


def _summary(output: Output, model: Model, totals: Totals) -> Summary:
    output.note(totals=totals._asdict())
    codebook, n = model.codebook, int(totals.n_patches)
    distortion, peak = totals.squared_error / (n * codebook.n_values), peak_value(codebook.dtype, totals)
    weak = {"sigma": model.sigma, "weak_distortion": totals.loss / (n * codebook.n_values)}
    return {
        "n_patches": n,
        "alpha": codebook.alpha,
        "distortion": distortion,
        "psnr": 10 * math.log10(peak**2 / distortion) if distortion and peak else None,
        "peak": peak,
        **({} if model.sigma is None else weak),
        "code_length": whole_if_can(totals.length + codebook.length),
        "n_fragments": len(codebook),
        "n_merges": len(model.merges),
        "sample": len(model.sample_rows),
        "labels_per_patch": totals.n_labels / n,
        "private_share": totals.n_private_pixels / (n * codebook.n_pixels),
        "bytes": _chunk_bytes(output, output.arrays),
        "code_bytes": _chunk_bytes(output, {"codebook", "code"} & set(output.arrays)),
    }


def _chunk_bytes(store: Store, names: Iterable[str]) -> int:
    return sum((store.folder / name).size() for name in names)


def _code_block(coder: Coder, array: StoredArray, copy_origins: CopyBlock, block: Block) -> Totals:
    copy_origins(block.index)
    with contextlib.suppress(StoreError):  # Not written yet, or damaged.
        return Totals._make(array.read_record(block.index)["totals"].tolist())
    record, totals = coder.code_and_totals(block)
    array.write_record(block.index, {**compact.pack_code(record), "totals": np.array(totals)})
    return totals


def write_assignment(output: Output, model: Model, coder: Coder, rows: Rows) -> Summary:
    """Code the rows into the store, skipping the blocks that it has. Return its summary."""
    plan = coder.plan(rows)
    work = functools.partial(_code_block, coder, *_begin(output, model, rows, rows.origins))
    summary = _summary(output, model, run_pass(rows, work, add_totals, title="assigning patches", plan=plan))
    if coder.mode == "tiling":
        return summary
    return {
        **summary,
        "alpha_limits": "the mean over the patches" if len(coder.sample_rows) else "each patch",
    }


def _copy_block(array: StoredArray, copy_origins: CopyBlock, block: Block) -> None:
    copy_origins(block.index)
    if not array.has_chunk(block.index):
        array.write_record(block.index, compact.pack_code(block.data))


def save_model(
    path: Location, model: Model, code: FragmentCode | None, totals: Totals, overwrite: bool
) -> None:
    def write(output: Output) -> Summary:
        if code is None:
            model.write(output)
        else:
            work = functools.partial(
                _copy_block, *_begin(output, model, code.records, Origins.of(code.origins))
            )
            run_pass(code.records, work, title="saving the code")
        return _summary(output, model, totals)

    destination = StoreDestination(
        path,
        KIND,
        settings=dataclasses.asdict(model.settings),
        inputs={"fitted model": digest(model.fingerprint(), totals, code is None)},
        overwrite=overwrite,
        reads=[] if code is None or code.origins is None else [code.origins],
    )
    save_store(destination, write)
