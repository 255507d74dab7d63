"""The jobs of `export` for motifs: their occurrences, their pictures, and the images that overlap."""

from typing import IO

import numpy as np
from PIL import Image

from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.overlaps import overlap_table
from distfrag._answers.motifs.pictures import symbol_picture
from distfrag._answers.motifs.store import KIND, read_overlaps, stored_sheets
from distfrag._answers.motifs.table import occurrence_table
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ExportOptions, Location, Summary
from distfrag._runtime.ragged import offsets_of
from distfrag._runtime.sources import Held
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import folder_at
from distfrag._runtime.stores.folder_destination import Files, FolderDestination
from distfrag._runtime.stores.store import Store, is_store, open_store
from distfrag._runtime.tables import SUFFIXES, Columns, Lists, plan_table, write_table


def open_motifs(location: Location) -> Store:
    """Open a motifs store, or the one in the folder that `motifs` wrote."""
    inside = folder_at(location).path(f"{KIND}.zarr")
    return open_store(inside if not is_store(location) and is_store(inside) else location, KIND)


def _opened(options: ExportOptions) -> Store:
    if options.patches is not None:
        raise InputError(f"`patches` does not apply to {options.what}; leave it out")
    return open_motifs(options.input)


class _TableJob(Job):
    def __init__(self, table: Source, store: Store, options: ExportOptions) -> None:
        self._table = table
        self.destination = self._file = FileDestination(
            options.output, SUFFIXES, overwrite=options.overwrite, reads=[store]
        )

    def plan(self) -> None:
        plan_table(self._file.suffix, compiles=False)

    def work(self, output: IO[bytes]) -> Summary:
        n_rows = write_table(self._table, output, self._file.suffix)
        return {"path": str(self._file), "n_rows": n_rows, "bytes": output.tell()}


def occurrences_job(options: ExportOptions) -> Job:
    store = _opened(options)
    return _TableJob(occurrence_table(stored_sheets(store), Model.read(store).grammar, store), store, options)


def overlaps_job(options: ExportOptions) -> Job:
    store = _opened(options)
    return _TableJob(overlap_table(read_overlaps(store), store), store, options)


def _motif_columns(model: Model, store: Store) -> Columns:
    heights, widths = model.grammar.sizes.T
    return {
        "motif": np.arange(len(model.shapes)),
        "count": store["motif_count"].read() if "motif_count" in store else model.counts,
        "saved_bits": model.savings.round().astype(np.int64),
        "height": heights,
        "width": widths,
        "area": np.array([motif.support.sum() for motif in model.motifs], np.int64),
    }


def _rule_columns(model: Model) -> Columns:
    rules = model.grammar.rules
    symbols = len(model.shapes) + np.arange(len(rules))
    leaves = model.grammar.spell(symbols)
    return {
        "symbol": symbols,
        **{name: rules[name] for name in ("first", "second", "down", "across")},
        "n_uses": rules["count"],
        "motifs": Lists(offsets_of(np.bincount(leaves.trees)), leaves.motifs),
    }


class PicturesJob(Job):
    """A PNG with transparent surroundings for each motif and rule, and a table of each."""

    def __init__(self, options: ExportOptions) -> None:
        self._store = _opened(options)
        work = {"input": self._store.fingerprint, "what": "motifs"}
        self.destination = FolderDestination(
            options.output, work, overwrite=options.overwrite, reads=[self._store]
        )

    def work(self, output: Files) -> Summary:
        model = Model.read(self._store)
        n_motifs, n_rules = len(model.shapes), len(model.grammar.rules)
        symbols = {
            f"{'motif' if each < n_motifs else 'rule'}{each:05}.png": each
            for each in range(n_motifs + n_rules)
        }
        tables = {"motifs.csv": _motif_columns(model, self._store), "rules.csv": _rule_columns(model)}
        for name in output.missing(0, [*symbols, *tables]):
            with output.folder.writing(name) as path, open(path, "wb") as file:
                if name in tables:
                    write_table(Held([tables[name]], 1, 1), file, ".csv")
                else:
                    Image.fromarray(symbol_picture(model, symbols[name])).save(file, "PNG")
        return {"n_motifs": n_motifs, "n_rules": n_rules, "output": str(self.destination)}
