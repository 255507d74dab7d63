"""The syntax jobs, from store to store. Each resumes what it began, and returns its store's summary."""

import dataclasses
from typing import Any

from distfrag._errors import InputError
from distfrag._storage.folder import Location
from distfrag._storage.output import Output, open_output
from distfrag._storage.store import open_store
from distfrag._syntax.code import lazy_code
from distfrag._syntax.learn import Model, Settings, checked_settings, learn_model
from distfrag._syntax.sets import Collection, as_collection
from distfrag._syntax.store import KIND, model_arrays, model_of, read_model, write_store


def _learn_once(collection: Collection, settings: Settings, store: Output) -> Model:
    if (saved := store.load_checkpoint("grammar")) is not None:
        return model_of(saved, settings, collection.n_symbols, collection.codebook)
    model = learn_model(collection, settings)
    store.save_checkpoint("grammar", **model_arrays(model))
    return model


def run_syntax(
    fragments: Location,
    output: Location,
    *,
    max_rules: int = 300,
    max_classes: int = 300,
    max_levels: int | None = None,
    sample: int | str | None = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Learn a grammar on a sample of a fragments store, and parse every patch. See `SyntaxAnalyzer`."""
    settings = checked_settings(max_rules, max_classes, max_levels, sample, seed)
    with open_output(
        output,
        KIND,
        settings=dataclasses.asdict(settings),
        inputs={"fragments": open_store(fragments, "fragments").fingerprint},
        overwrite=overwrite,
        reads=[fragments],
    ) as store:
        if store.complete:
            return store.summary
        collection = as_collection(fragments)
        model = _learn_once(collection, settings, store)
        return write_store(store, model, lazy_code(model.grammar, collection))


def run_apply(
    model_path: Location, data_path: Location, output: Location, *, overwrite: bool = False
) -> dict[str, Any]:
    """Parse a fragments store with a saved grammar, which must have been learned on the same codebook."""
    source, fragments = open_store(model_path, KIND), open_store(data_path, "fragments")
    model, collection = read_model(source), as_collection(data_path)
    model.check(collection)
    if model.codebook is None and model.n_symbols != collection.n_symbols:
        raise InputError(
            f"{source} was learned on sets of {model.n_symbols:,} symbols, but {fragments} has "
            f"{collection.n_symbols:,} fragments; learn a grammar on it with `distfrag syntax`"
        )
    with open_output(
        output,
        KIND,
        settings=source.settings,
        inputs={"model": source.fingerprint, "fragments": fragments.fingerprint},
        overwrite=overwrite,
        reads=[model_path, data_path],
    ) as store:
        if store.complete:
            return store.summary
        return write_store(store, model, lazy_code(model.grammar, collection))
