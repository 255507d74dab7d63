"""The scikit-learn face of syntax analysis."""

import dataclasses
import functools
import operator
import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distfrag._methods.fitted_code import HasFittedCode
from distfrag._methods.syntax.code import SyntaxCode, encode, lazy_code
from distfrag._methods.syntax.grammar import Parse
from distfrag._methods.syntax.learn import learn_model
from distfrag._methods.syntax.model import Model, checked_settings
from distfrag._methods.syntax.sets import Collection, as_collection
from distfrag._methods.syntax.store import save_model, stored_code
from distfrag._methods.syntax.trees import describe
from distfrag._runtime.blocks import Block
from distfrag._runtime.errors import InputError
from distfrag._runtime.parameters import RandomState, whole_number
from distfrag._runtime.passes import run_pass
from distfrag._runtime.ragged import offsets_of
from distfrag._runtime.sources import Mapped, as_dask
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store


class SyntaxAnalyzer(
    HasFittedCode[SyntaxCode], ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Compress sets of labels, without loss, into a grammar of levels and a forest each (Appert 2020).

    A level replaces frequent pairs of symbols by rules, finds classes of symbols that have the same partners,
    and relabels each rule by a class or by one of its two symbols. The grammar is learned on a sample and
    applied to every set, block by block.

    The methods take `sets` as a `Fragmenter`'s code, the path or URL of a fragments store, a sparse matrix of
    ones (or a Dask array of them), or a list of sets of whole numbers. Input symbols are not negative. Rules
    and classes are numbered -1, -2, ... in order of creation, so a symbol that fitting never saw is not
    mistaken for one, and passes through unchanged.

    Parameters
    ----------
    max_rules, max_classes : int, default=300
        The most that one level makes.
    max_levels : int, optional
        By default levels are added until one would make no rule.
    sample : int, "auto" or None, default="auto"
        How many sets the grammar is learned from. "auto" is at most 5,000, and None is all of them.
    random_state : int, RandomState, Generator or None, default=0
        Chooses the sample.

    Attributes
    ----------
    levels_ : list of Level
        Each has the dicts `rules`, `contexts`, `classes` and `labels`, and `members(symbol)` for a class.
    sample_indices_ : ndarray of shape (n_sample,)
    code_ : SyntaxCode
        The code of all the fitted sets. It is lazy unless they were in memory. A pickle leaves it out.
    n_features_in_ : int
        The number of fragments or columns, or for a list the largest symbol plus one.

    Examples
    --------
    >>> model = SyntaxAnalyzer().fit([{1, 2, 7}, {1, 2, 8}, {1, 2}])
    >>> model.levels_[0].rules
    {-1: (1, 2)}
    >>> code = model.encode([{1, 2, 99}])
    >>> code.top_sets() == [{2, 99}] and code.decode() == [{1, 2, 99}]
    True
    """

    def __init__(
        self,
        max_rules: int = 300,
        max_classes: int = 300,
        max_levels: int | None = None,
        *,
        sample: int | str | None = "auto",
        random_state: RandomState = 0,
    ) -> None:
        self.max_rules = max_rules
        self.max_classes = max_classes
        self.max_levels = max_levels
        self.sample = sample
        self.random_state = random_state

    def fit(self, sets: Any, y: object = None) -> Self:
        """Learn a grammar and code the sets. `y` is ignored."""
        settings = checked_settings(
            self.max_rules, self.max_classes, self.max_levels, self.sample, self.random_state
        )
        collection = as_collection(sets)
        model = learn_model(collection, settings)
        return self._adopt(model, encode(model.grammar, collection))

    def _adopt(self, model: Model, code: SyntaxCode | None) -> Self:
        self._model, self._n_features_out = model, model.n_symbols + model.grammar.n_created
        self.levels_, self.sample_indices_, self._code = model.grammar.levels, model.sample_rows, code
        self.n_features_in_ = model.n_symbols
        return self

    def _collection(self, sets: Any) -> Collection:
        check_is_fitted(self)
        collection = as_collection(sets)
        self._model.check(collection)
        return collection

    def encode(self, sets: Any) -> SyntaxCode:
        """Return the code of any sets. A fragment code must come from the codebook that was fitted on."""
        collection = self._collection(sets)
        return encode(self._model.grammar, collection)

    def transform(self, sets: Any, *, level: int | None = None) -> Any:
        """Return a sparse matrix with a 1 where a set has a label after `level`, by default the last.

        Input symbol s has column s, and created symbol -j column ``n_features_in_ + j - 1``. Larger input
        symbols have no column, and are left out with a warning. The result is a SciPy CSR matrix if the sets
        are in memory, and otherwise a Dask array of them.
        """
        collection, grammar = self._collection(sets), self._model.grammar
        if level is not None:
            if whole_number("level", level, least=0) > grammar.n_levels:
                raise InputError(f"there is no level {level}; give one from 0 to {grammar.n_levels}")
            grammar = grammar.up_to(level)
        if collection.n_symbols > self.n_features_in_:
            message = f"symbols from {self.n_features_in_} on are new and have no column; `encode` keeps them"
            warnings.warn(message, stacklevel=2)
        as_matrix = functools.partial(_as_matrix, self.n_features_in_, self._n_features_out)
        blocks = Mapped(encode(grammar, collection).parses, as_matrix)
        if not blocks.in_memory:
            return as_dask(blocks, (self._n_features_out,), scipy.sparse.csr_matrix((0, 0)))
        return scipy.sparse.vstack([blocks.read(index) for index in range(blocks.n_blocks)], format="csr")

    def fit_transform(self, sets: Any, y: object = None) -> Any:
        """Fit, and return ``transform(sets)``."""
        collection = as_collection(sets)  # An iterator can be read only once.
        return self.fit(collection).transform(collection)

    def score(self, sets: Any, y: object = None) -> float:
        """Return minus the mean number of labels that a set has left after the last level."""
        collection = self._collection(sets)
        parses = lazy_code(self._model.grammar, collection).parses
        return -run_pass(parses, _count_top, operator.add, title="scoring", minor=True) / len(collection)

    def tree(self, i: int) -> list[dict[str, Any]]:
        """Return the forest of fitted set `i` as plain data. See `SyntaxCode.tree`."""
        check_is_fitted(self)
        return self.code_.tree(i)

    def grammar(self) -> dict[str, Any]:
        """Return every level's rules (with their labels and ranks), contexts and classes, ready for JSON."""
        check_is_fitted(self)
        return describe(self._model.grammar)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the grammar and `code_` as a syntax store, which `distfrag.load` and the commands read."""
        check_is_fitted(self)
        save_model(path, self._model, self._code, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.two_d_array = True, False
        return tags


def _count_top(block: Block) -> int:
    return len(block.data.top)


def _as_matrix(n_symbols: int, width: int, parse: Parse) -> Any:
    kept = parse.top < n_symbols
    columns = np.where(parse.top < 0, n_symbols + ~parse.top, parse.top)[kept]
    parts = np.ones(len(columns)), columns, offsets_of(kept)[parse.offsets]
    matrix = scipy.sparse.csr_matrix(parts, (parse.top_sets.n_sets, width))
    matrix.sort_indices()
    return matrix


def load_model(store: Store) -> SyntaxAnalyzer:
    model = Model.read(store)
    options = dataclasses.asdict(model.settings)
    options["random_state"] = options.pop("seed")
    return SyntaxAnalyzer(**options)._adopt(model, stored_code(store, model) if "code" in store else None)
