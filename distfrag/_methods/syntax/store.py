"""The schema of a syntax store: a grammar, and the code of some sets as one record per block."""

import contextlib
import dataclasses
import functools

import numpy as np

from distfrag._data.rows.origins import CopyBlock, Origins
from distfrag._methods.syntax.code import SyntaxCode, plan_parsing
from distfrag._methods.syntax.grammar import Parse
from distfrag._methods.syntax.model import Model
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.errors import StoreError
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import add_each, run_pass
from distfrag._runtime.ragged import from_planes, offsets_of, pack_sets, to_planes, unpack_sets
from distfrag._runtime.sources import Mapped
from distfrag._runtime.stores.arrays import RECORD, Record, StoredArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import Columns, Lists

KIND = "syntax"


def _pack(parse: Parse) -> Record:
    jumps = np.diff(parse.top, prepend=0)
    return {
        "top_sizes": to_planes(np.diff(parse.offsets)),
        "top_jumps": to_planes((jumps << 1) ^ (jumps >> 63)),  # In the order 0, -1, 1, -2, ...
        **pack_sets("step", parse.step_offsets, parse.steps),
    }


def _unpack(record: Record) -> Parse:
    folded = from_planes(record["top_jumps"], np.uint64)
    top = np.cumsum((folded >> 1) ^ -(folded & 1)).view(np.int64)
    return Parse(offsets_of(from_planes(record["top_sizes"])), top, *unpack_sets("step", record))


class _StoredParses(Source):
    def __init__(self, store: Store) -> None:
        if "code" not in store:
            raise StoreError(f"{store} holds a grammar but no code; make one with `distfrag apply`")
        super().__init__(store.summary["n_patches"], store.notes["block_rows"])
        self._array, self._n_rules = store["code"], store["rules"].shape[0]
        self._n_created = self._n_rules + store["classes"].shape[0]

    def read(self, index: int) -> Parse:
        record = self._array.read_record(index)
        parse = _unpack(record)
        # Format 1 does not tell one block's file from another's.
        if (
            record["first_row"] != index * self.block_rows
            or parse.top_sets.n_sets != min(self.block_rows, self.n_rows - index * self.block_rows)
            or parse.steps.max(initial=-1) >= 2 * self._n_rules
            or parse.top.min(initial=0) < -self._n_created
        ):
            raise StoreError(
                f"{self._array.folder.path(f'code/c.{index}')} belongs to another block or store; "
                "make the store again with `overwrite=True`"
            )
        return parse


def stored_code(store: Store, model: Model | None = None) -> SyntaxCode:
    return SyntaxCode((model or Model.read(store)).grammar, _StoredParses(store), store)


def _top_column(parse: Parse) -> Columns:
    return {"top_labels": Lists(parse.offsets, parse.top)}


def label_columns(store: Store) -> Source:
    return Mapped(_StoredParses(store), _top_column)


def _write_block(
    savings: np.ndarray, array: StoredArray, copy_origins: CopyBlock, block: Block
) -> tuple[int, ...]:
    """Return how many input symbols, top labels and steps the block has."""
    copy_origins(block.index)
    with contextlib.suppress(StoreError):  # Not written yet, or damaged.
        return tuple(array.read_record(block.index)["totals"].tolist())
    parse = block.data
    saved = int(savings[parse.steps // 2].sum() + np.count_nonzero(parse.steps % 2))
    totals = len(parse.top) + saved, len(parse.top), len(parse.steps)
    array.write_record(block.index, {**_pack(parse), "first_row": block.start, "totals": np.array(totals)})
    return totals


def _model_summary(model: Model) -> Summary:
    grammar = model.grammar
    return {
        "sample": len(model.sample_rows),
        "n_levels": grammar.n_levels,
        "n_rules": len(grammar.rules),
        "n_classes": len(grammar.classes),
    }


def write_code(output: Output, model: Model, code: SyntaxCode) -> Summary:
    """Write the blocks of the code that the store lacks, after its model. Return its summary."""
    grammar, parses = model.grammar, code.parses
    plan = plan_parsing(len(grammar.rules), parses, code.origins)
    output.note(block_rows=parses.block_rows)
    copy_origins = Origins.of(code.origins).carry(output)
    array = output.declare("code", (parses.n_blocks,), RECORD, ("block",))
    work = functools.partial(_write_block, np.diff(grammar.covers.offsets) - 1, array, copy_origins)
    n_labels, n_top, n_steps = run_pass(parses, work, add_each, title="applying the grammar", plan=plan)
    return {
        "n_patches": len(code),
        **_model_summary(model),
        "labels_per_patch": n_labels / len(code),
        "top_labels_per_patch": n_top / len(code),
        "ranks_per_patch": n_steps / len(code),
        "bytes": sum((output.folder / name).size() for name in output.arrays),
    }


def _digest_block(block: Block) -> str:
    return digest(*block.data)


def save_model(path: Location, model: Model, code: SyntaxCode | None, overwrite: bool) -> None:
    def write(output: Output) -> Summary:
        model.write(output)
        return _model_summary(model) if code is None else write_code(output, model, code)

    coded = (
        None
        if code is None
        else run_pass(code.parses, _digest_block, digest, title="checking the code", minor=True)
    )
    destination = StoreDestination(
        path,
        KIND,
        settings=dataclasses.asdict(model.settings),
        inputs={"fitted model": digest(model.fingerprint(), coded)},
        overwrite=overwrite,
        reads=[] if code is None or code.origins is None else [code.origins],
    )
    save_store(destination, write)
