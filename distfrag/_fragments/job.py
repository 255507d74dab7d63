"""The fragment jobs, from store to store. Each resumes what it began, and returns its store's summary."""

import dataclasses
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from distfrag._engine.blocks import Block
from distfrag._engine.memory import plan_memory
from distfrag._engine.passes import run_pass
from distfrag._engine.rows import Rows, as_rows
from distfrag._engine.runtime import active_client
from distfrag._errors import InputError
from distfrag._fragments.coder import Coder, fitted_to
from distfrag._fragments.learn import learn
from distfrag._fragments.settings import Settings, check_settings
from distfrag._fragments.store import KIND, StoredRecords, read_model, write_assignment
from distfrag._parameters import one_of
from distfrag._storage.arrays import StoredArray
from distfrag._storage.folder import Location
from distfrag._storage.output import open_output
from distfrag._storage.patches import carry_origins, copy_origins, patch_dims, require_same_tone
from distfrag._storage.store import Store, open_store


def job_settings(*, distortion: float | None, alpha: float | None, **others: Any) -> Settings:
    """Check a command's options, where a limit that was not given is None."""
    if distortion is not None and alpha is not None:
        raise InputError("--distortion and --alpha both set the error limit; give one of them")
    return check_settings(distortion=0.1 if distortion is None else distortion, alpha=alpha, **others)


def run_fragment(
    patches: Location,
    output: Location,
    *,
    distortion: float | None = None,
    alpha: float | None = None,
    sample: int | str | None = "auto",
    max_merges: int | None = None,
    pairing: str = "pivot",
    mode: str = "pack",
    refine: int = 0,
    loss: str = "squared",
    sigma: float | str = "auto",
    support_weight: float | None = None,
    shard: bool | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Learn a codebook on a sample of a patch store, and code every patch. See `Fragmenter`."""
    settings = job_settings(
        distortion=distortion,
        alpha=alpha,
        max_merges=max_merges,
        pairing=pairing,
        sample=sample,
        mode=mode,
        refine=refine,
        loss=loss,
        sigma=sigma,
        support_weight=support_weight,
        seed=seed,
    )
    inputs = {"patches": open_store(patches, "patches").fingerprint}
    with open_output(
        output,
        KIND,
        settings=dataclasses.asdict(settings),
        inputs=inputs,
        overwrite=overwrite,
        reads=[patches],
    ) as store:
        if store.complete:
            return store.summary
        rows = as_rows(patches)
        model = learn(rows, settings, shard=shard, output=store)
        return write_assignment(store, model, model.own_coder(), rows)


def run_apply(
    model_path: Location, data_path: Location, output: Location, *, overwrite: bool = False
) -> dict[str, Any]:
    """Code a patch store with a saved codebook, in the mode that it was fitted in."""
    source, patches = open_store(model_path, KIND), open_store(data_path, "patches")
    require_same_tone(source, patches)
    model, rows = read_model(source), as_rows(data_path)
    model = dataclasses.replace(model, codebook=fitted_to(model.codebook, rows))
    inputs = {"model": source.fingerprint, "patches": patches.fingerprint}
    with open_output(
        output,
        KIND,
        settings=source.settings,
        inputs=inputs,
        overwrite=overwrite,
        reads=[model_path, data_path],
    ) as store:
        if store.complete:
            return store.summary
        return write_assignment(store, model, Coder(model.codebook, model.settings.mode, model.sigma), rows)


def _write_block(
    patches: StoredArray, origins: Sequence[tuple[StoredArray, StoredArray]], block: Block
) -> None:
    copy_origins(origins, block.index)
    if not patches.has_chunk(block.index):
        patches.write_chunk(block.index, block.data.reshape(-1, *patches.shape[1:]))


class _Decoded(Rows):
    """The patches that a stored code describes."""

    def __init__(self, store: Store) -> None:
        self.codebook = read_model(store).codebook
        self._records = StoredRecords(store, self.codebook)
        shape = (self._records.n_rows, *self.codebook.patch_shape)
        outline = SimpleNamespace(shape=shape, dtype=self.codebook.contents.dtype)
        super().__init__(outline, block_rows=self._records.block_rows)

    def read(self, index: int) -> np.ndarray:
        return self.codebook.decode(self._records.read(index)).reshape(-1, self.n_values)


def run_decode(
    fragments: Location,
    output: Location,
    *,
    format: str | None = None,
    assemble: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the patches that a fragments store describes: as a patch store with origins, or as images."""
    if format is not None:
        one_of("format", format, ("zarr", "png", "tiff"))
    elif str(output).lower().endswith((".png", ".tif", ".tiff", ".jpg", ".jpeg")):
        raise InputError(
            f"decode writes a store or a folder, not one image like {output}; "
            "name a folder, with --assemble or --format png"
        )
    source = open_store(fragments, KIND)
    if format in ("png", "tiff") or (format is None and assemble):
        from distfrag._images.export import fits_png, write_images

        rows = _Decoded(source)
        format = format or ("png" if fits_png(rows) else "tiff")
        return write_images(source, output, format=format, assemble=assemble, overwrite=overwrite, rows=rows)
    if assemble:
        raise InputError("--assemble writes images, not a store; give --format png or tiff")
    inputs = {"fragments": source.fingerprint}
    with open_output(
        output,
        "patches",
        settings=source.notes["ingest"],
        inputs=inputs,
        overwrite=overwrite,
        reads=[fragments],
    ) as store:
        if store.complete:
            return store.summary
        rows = _Decoded(source)
        shape, held = rows.patch_shape, 24 * rows.codebook.contents.size
        task_bytes = 12 * rows.block_bytes + (held if active_client() else 0)
        plan = plan_memory("decoding", driver_bytes=held, task_bytes=task_bytes)
        dims = ("patch", *patch_dims(shape))
        patches = store.declare("patches", (rows.n_rows, *shape), rows.dtype, dims, rows.block_rows)
        work = functools.partial(_write_block, patches, carry_origins(source, store))
        run_pass(rows, work, title="decoding", plan=plan)
        facts = {name: source.summary[name] for name in ("n_patches", "distortion")}
        return store.finish({**facts, "patch_shape": shape, "dtype": rows.dtype.name})
