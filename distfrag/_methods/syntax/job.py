"""The jobs of `syntax`, and of `apply` with a grammar."""

import dataclasses

from distfrag._methods.syntax.code import lazy_code, plan_parsing
from distfrag._methods.syntax.learn import learn_model, plan_learning
from distfrag._methods.syntax.model import Model, Settings, checked_settings
from distfrag._methods.syntax.options import SyntaxOptions
from distfrag._methods.syntax.sets import as_collection
from distfrag._methods.syntax.store import KIND, write_code
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.stores.store_destination import StoreDestination


def syntax_settings(options: SyntaxOptions) -> Settings:
    return checked_settings(**options.recorded())


class SyntaxJob(Job):
    """Learn a grammar on a sample of a fragments store, and parse every patch. See `SyntaxAnalyzer`."""

    def __init__(self, options: SyntaxOptions) -> None:
        self._settings, fragments = syntax_settings(options), open_store(options.input, "fragments")
        self._sets = as_collection(options.input)
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings=dataclasses.asdict(self._settings),
            inputs={"fragments": fragments.fingerprint},
            overwrite=options.overwrite,
            reads=[fragments],
        )

    def plan(self) -> None:
        plan_parsing(0, self._sets.blocks, self._sets.origins)
        plan_learning(self._sets, self._settings)

    def work(self, output: Output) -> Summary:
        if "n_symbols" in output.notes:  # An earlier attempt wrote the whole model.
            model = Model.read(output)
        else:
            model = learn_model(self._sets, self._settings)
            model.write(output)
        return write_code(output, model, lazy_code(model.grammar, self._sets))


class ApplyJob(Job):
    """Parse a fragments store with a saved grammar, which must have been learned on the same codebook."""

    def __init__(self, options: ApplyOptions) -> None:
        saved, fragments = open_store(options.model, KIND), open_store(options.input, "fragments")
        model, sets = self._model, self._sets = Model.read(saved), as_collection(options.input)
        model.check(sets)
        if model.codebook is None and model.n_symbols != sets.n_symbols:
            raise InputError(
                f"{saved} was learned on sets of {model.n_symbols:,} symbols, but {fragments} has "
                f"{sets.n_symbols:,} fragments; learn a grammar on it with `distfrag syntax`"
            )
        self.destination = StoreDestination.applying(
            options, saved, {"fragments": fragments.fingerprint}, [fragments]
        )

    def plan(self) -> None:
        plan_parsing(len(self._model.grammar.rules), self._sets.blocks, self._sets.origins)

    def work(self, output: Output) -> Summary:
        self._model.write(output)
        return write_code(output, self._model, lazy_code(self._model.grammar, self._sets))
