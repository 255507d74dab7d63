"""A k-means store holds a `Model`, and perhaps the labels and distances of some rows."""

import functools

import numpy as np

from distfrag._data.rows.arrays import Rows
from distfrag._data.rows.origins import CopyBlock
from distfrag._methods.kmeans.geometry import Geometry, Kullback
from distfrag._methods.kmeans.held_out import HeldOut
from distfrag._methods.kmeans.labelling import Sink
from distfrag._methods.kmeans.model import Model
from distfrag._runtime.blocks import Block, Source
from distfrag._runtime.job import save_store
from distfrag._runtime.options import Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import stored_columns

KIND = "kmeans"
HELD_OUT = "held_out_distance"


def _write_block(
    arrays: tuple[StoredArray, StoredArray],
    copy_origins: CopyBlock,
    geometry: Geometry,
    histograms: np.ndarray | None,
    block: Block,
    labels: np.ndarray,
    losses: np.ndarray,
) -> float:
    copy_origins(block.index)
    for array, values in zip(arrays, (labels, geometry.distance(losses)), strict=True):
        if not array.has_chunk(block.index):
            array.write_chunk(block.index, values)
    if histograms is None:
        return float(losses.sum())
    # Centres that are histograms have no brightness, so each patch lends its own.
    gaps = histograms[labels]
    gaps *= block.data.sum(axis=1, keepdims=True, dtype=np.float64)
    gaps -= block.data
    return float(np.square(gaps, out=gaps).sum())


def label_sink(rows: Rows, output: Output, geometry: Geometry, centers: np.ndarray) -> Sink:
    """Declare the arrays of the rows' labels, distances and origins, and return what fills them."""
    labels = output.declare("labels", (rows.n_rows,), "int32", ("patch",), rows.block_rows)
    distance = output.declare("distance", (rows.n_rows,), "float64", ("patch",), rows.block_rows)
    origins, histograms = rows.origins.carry(output), centers if isinstance(geometry, Kullback) else None
    output.note(ingest=rows.origins.reading)
    return functools.partial(_write_block, (labels, distance), origins, geometry, histograms)


def _write_held_out(
    held_out: HeldOut, labels: StoredArray, distance: StoredArray, written: StoredArray, block: Block
) -> None:
    if not written.has_chunk(block.index):
        found = held_out(labels.read_chunk(block.index), distance.read_chunk(block.index), lambda: block.data)
        written.write_chunk(block.index, found)


def write_ranking(held_out: HeldOut, rows: Rows, output: Output) -> None:
    """Add the held-out distances of rows whose labels and distances are written."""
    written = output.declare(HELD_OUT, (rows.n_rows,), "float64", ("patch",), rows.block_rows)
    work = functools.partial(_write_held_out, held_out, output["labels"], output["distance"], written)
    run_pass(rows, work, title="ranking", minor=True)


def ranking_of(store: Store) -> StoredArray:
    """Return what ranks a store's patches, the least typical highest. Older stores have only `distance`."""
    return store[HELD_OUT if HELD_OUT in store else "distance"]


def save_model(model: Model, path: Location, overwrite: bool) -> None:
    def write(output: Output) -> Summary:
        model.write(output)
        return model.summary()

    inputs = {"model": model.fingerprint()}
    save_store(
        StoreDestination(path, KIND, settings=model.settings, inputs=inputs, overwrite=overwrite), write
    )


def label_columns(store: Store) -> Source | None:
    if "labels" not in store:
        return None
    held_out = {HELD_OUT: store[HELD_OUT]} if HELD_OUT in store else {}
    return stored_columns({"cluster": store["labels"], "distance": store["distance"], **held_out})
