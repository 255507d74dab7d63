"""The motifs store: a model, and unless it was saved from Python, what it found in some images."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from distfrag._answers.motifs.finding import OCCURRENCE, Finder, join, plan_finding
from distfrag._answers.motifs.fitting import NOTHING_RECURS
from distfrag._answers.motifs.grammar import RULE, Grammar
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.overlaps import OVERLAP, find_overlaps
from distfrag._answers.motifs.settings import Settings
from distfrag._answers.motifs.shape import pack_shapes, unpack_shapes
from distfrag._answers.motifs.table import Sheets
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images
from distfrag._data.images.results import MapArray, declare_maps
from distfrag._data.images.sources import Sources
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.passes import add_each, run_pass
from distfrag._runtime.stores.arrays import RECORD, Record, StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store, digest
from distfrag._runtime.stores.store_destination import StoreDestination

KIND = "motifs"


def _columns(rows: np.ndarray, prefix: str = "") -> Record:
    return {prefix + name: rows[name].copy() for name in rows.dtype.names or ()}


def _rows(columns: Record, dtype: np.dtype, prefix: str = "") -> np.ndarray:
    return np.asarray(np.rec.fromarrays([columns[prefix + name] for name in dtype.names or ()], dtype), dtype)


def _model_record(model: Model) -> Record:
    counts = {"counts": model.counts, "savings": model.savings}
    return {**pack_shapes(model.shapes), **counts, **_columns(model.grammar.rules, "rule_")}


def _model_facts(model: Model) -> Summary:
    parts = {"settings": dataclasses.asdict(model.settings), "units": dataclasses.asdict(model.units)}
    return {**parts, "dtype": model.dtype, "sample_pixels": model.sample_pixels}


def write_model(output: Output, model: Model) -> Summary:
    """Write a model. Its note comes last, so a store that has the note has the model."""
    output.declare("model", (1,), RECORD, ("record",)).write_record(0, _model_record(model))
    output.note(model=_model_facts(model))
    return {
        "n_motifs": len(model.shapes),
        "n_rules": len(model.grammar.rules),
        "n_classes": len(model.grammar.classes),
        "sample_pixels": model.sample_pixels,
        "saved_bits": round(math.fsum(model.savings)),
        **({"note": NOTHING_RECURS} if not model.shapes and model.settings.max_motifs != 0 else {}),
    }


def read_model(store: Store) -> Model:
    facts, record = store.notes["model"], store["model"].read_record(0)
    shapes = unpack_shapes(record)
    grammar = Grammar(
        np.array([each.size for each in shapes], np.int64).reshape(-1, 2), _rows(record, RULE, "rule_")
    )
    units = Units(**{**facts["units"], "mix": tuple(facts["units"]["mix"])})
    return Model(
        Settings(**facts["settings"]),
        units,
        facts["dtype"],
        facts["sample_pixels"],
        shapes,
        record["counts"],
        record["savings"],
        grammar,
    )


def save_model(path: Location, model: Model, overwrite: bool) -> None:
    destination = StoreDestination(
        path,
        KIND,
        settings=dataclasses.asdict(model.settings),
        inputs={"fitted model": digest(_model_facts(model), *_model_record(model).values())},
        overwrite=overwrite,
    )
    save_store(destination, functools.partial(write_model, model=model))


def read_occurrences(array: StoredArray, block: int) -> np.ndarray:
    return _rows(array.read_record(block), OCCURRENCE)


def require_findings(store: Store) -> Store:
    if "occurrences" not in store:
        raise InputError(f"{store} holds motifs but no images; find them in some with `distfrag apply`")
    return store


def stored_sheets(store: Store) -> Sheets:
    array = require_findings(store)["occurrences"]
    return Sheets(Sources(store).tiling(store.notes["tile_side"]), functools.partial(read_occurrences, array))


def read_overlaps(store: Store) -> np.ndarray:
    return _rows(require_findings(store)["overlaps"].read_record(0), OVERLAP)


@dataclass(frozen=True, eq=False)
class _BlockWriter:
    finder: Finder
    labels: MapArray
    occurrences: StoredArray

    def __call__(self, block: Block) -> tuple[np.ndarray, int]:
        """Return how many occurrences each motif has in a block, and how many pixels have a label."""
        if not (self.labels.has_block(block.index) and self.occurrences.has_chunk(block.index)):
            found, labels = zip(*map(self.finder.find, block.data), strict=True)
            self.labels.write_block(block.index, block.data, labels)
            covered = sum(np.count_nonzero(each >= 0) for each in labels)
            self.occurrences.write_record(block.index, {**_columns(join(found)), "covered": covered})
        record = self.occurrences.read_record(block.index)
        return np.bincount(record["motif"], minlength=len(self.finder.sizes)), int(record["covered"])


def write_findings(output: Output, model: Model, images: Images) -> Summary:
    """Find the motifs in every block that the store lacks, and then the images that overlap."""
    labels = declare_maps(output, images, "labels", np.int32)
    occurrences = output.declare("occurrences", (images.tiling.n_blocks,), RECORD, ("tile",))
    plan, writer = (
        plan_finding(images, model.side, model.nbytes),
        _BlockWriter(model.finder, labels, occurrences),
    )
    counts, covered = run_pass(
        images.tiles(model.finder.halo), writer, add_each, title="finding motifs", plan=plan
    )
    output.put("motif_count", counts, ["motif"])
    overlaps = find_overlaps(images, model, stored_sheets(output), counts)
    output.declare("overlaps", (1,), RECORD, ("record",)).write_record(0, _columns(overlaps))
    return {
        "n_images": len(images),
        "n_pixels": images.n_pixels,
        "n_occurrences": int(counts.sum()),
        "covered_share": covered / images.n_pixels,
        "n_overlaps": len(overlaps),
    }
