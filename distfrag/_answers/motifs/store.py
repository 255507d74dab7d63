"""The motifs store: a model, and unless it was saved from Python, what it found in some images."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distfrag._answers.motifs.finding import OCCURRENCE, Finder, join
from distfrag._answers.motifs.landmarks import LANDMARK, landmark_share, landmarks_of
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.overlaps import OVERLAP, find_overlaps
from distfrag._answers.motifs.records import as_columns, as_structured
from distfrag._answers.motifs.table import Sheets
from distfrag._answers.motifs.units import Units
from distfrag._data.images.collection import Images
from distfrag._data.images.results import MapArray, carry_sources
from distfrag._data.images.store import Sources
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Location, Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import RECORD, StoredArray
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.stores.store_destination import StoreDestination

KIND = "motifs"


def _write_model(output: Output, model: Model) -> Summary:
    model.write(output)
    return model.summary()


def save_model(path: Location, model: Model, overwrite: bool) -> None:
    settings, inputs = dataclasses.asdict(model.settings), {"fitted model": model.fingerprint()}
    destination = StoreDestination(path, KIND, settings=settings, inputs=inputs, overwrite=overwrite)
    save_store(destination, functools.partial(_write_model, model=model))


def read_occurrences(array: StoredArray, block: int) -> np.ndarray:
    return as_structured(array.read_record(block), OCCURRENCE)


def require_findings(store: Store) -> Store:
    if "occurrences" not in store:
        raise InputError(f"{store} holds motifs but no images; find them in some with `distfrag apply`")
    return store


def stored_sheets(store: Store) -> Sheets:
    read = functools.partial(read_occurrences, require_findings(store)["occurrences"])
    tiling = Sources(store).tiling(store.notes["tile_side"])
    densest = store.notes.get("densest_block") or int(store["motif_count"].read().sum()) // tiling.n_blocks
    return Sheets(tiling, read, densest)


def read_overlaps(store: Store) -> np.ndarray:
    return as_structured(require_findings(store)["overlaps"].read_record(0), OVERLAP)


class _Tally(NamedTuple):
    """The occurrences of each motif, the labelled pixels, the most occurrences in a block, and landmarks."""

    counts: np.ndarray
    covered: int
    densest: int
    marks: list[np.ndarray]

    def joined(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.counts + other.counts,
            self.covered + other.covered,
            max(self.densest, other.densest),
            self.marks + other.marks,
        )


@dataclass(frozen=True, eq=False)
class _BlockWriter:
    finder: Finder
    units: Units
    landmark_share: float
    labels: MapArray
    occurrences: StoredArray

    def __call__(self, block: Block) -> _Tally:
        if self.labels.has_block(block.index) and self.occurrences.has_chunk(block.index):
            record = self.occurrences.read_record(block.index)
        else:
            found, labels = zip(*map(self.finder.find, block.data), strict=True)
            self.labels.write_block(block.index, block.data, labels)
            covered = np.array(sum(np.count_nonzero(each >= 0) for each in labels))
            marks = as_columns(landmarks_of(self.units, self.landmark_share, block.data), "landmark_")
            record = {**as_columns(join(found)), **marks, "covered": covered}
            self.occurrences.write_record(block.index, record)
        counts = np.bincount(record["motif"], minlength=len(self.finder.sizes))
        return _Tally(
            counts,
            int(record["covered"]),
            len(record["motif"]),
            [as_structured(record, LANDMARK, "landmark_")],
        )


def write_findings(output: Output, model: Model, images: Images) -> Summary:
    """Find the motifs in every block that the store lacks, and then the images that overlap."""
    carry_sources(images, output)
    labels = MapArray.declare(output, "labels", images.tiling, np.int32)
    occurrences = output.declare("occurrences", (images.tiling.n_blocks,), RECORD, ("tile",))
    writer, tiles = (
        _BlockWriter(model.finder, model.units, landmark_share(images), labels, occurrences),
        images.tiles(model.finder.halo),
    )
    counts, covered, densest, marks = run_pass(
        tiles, writer, _Tally.joined, title="finding motifs", plan=model.plan(images)
    )
    output.note(densest_block=densest)
    output.put("motif_count", counts, ["motif"])
    overlaps = find_overlaps(images, model.units, np.concatenate(marks))
    output.declare("overlaps", (1,), RECORD, ("record",)).write_record(0, as_columns(overlaps))
    return {
        "n_images": len(images),
        "n_pixels": images.n_pixels,
        "n_occurrences": int(counts.sum()),
        "covered_share": covered / images.n_pixels,
        "n_overlaps": len(overlaps),
    }
