"""The syntax code of a collection of sets: in memory, in a store, or still to be computed."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distfrag._methods.syntax import trees
from distfrag._methods.syntax.grammar import Grammar, Parse
from distfrag._methods.syntax.sets import Collection, Sets, as_collection
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.sources import Held, Mapped, gather
from distfrag._runtime.stores.arrays import BLOCK_BYTES
from distfrag._runtime.stores.store import Store

_BYTES_PER_RULE, _BYTES_PER_LABEL = 200, 80


class SyntaxCode:
    """Sets written as their top labels, with the ranks that give them back exactly.

    A code comes from `SyntaxAnalyzer.encode`, or is a fitted model's `code_`. That of sets in memory is held
    in memory. Any other is lazy: `tree` and `leaf_labels` then read only one block.
    """

    def __init__(self, grammar: Grammar, parses: Source, origins: Store | None = None) -> None:
        self.grammar, self.parses, self.origins = grammar, parses, origins
        self._last_block: tuple[int, Sets, Sets] | None = None

    def __len__(self) -> int:
        return self.parses.n_rows

    def __repr__(self) -> str:
        return f"<SyntaxCode of {len(self):,} sets, {self.grammar.n_levels} levels>"

    @property
    def is_stored(self) -> bool:
        return self.origins is not None and self.origins.kind == "syntax"

    def of_others(self, sets: Iterable[Iterable[int]]) -> "SyntaxCode":
        """Return the code of other sets, by the same grammar."""
        return encode(self.grammar, as_collection(sets))

    def decode(self) -> list[set[int]]:
        """Return all the sets that were coded, in memory."""
        return self._gather(self.grammar.decode)

    def top_sets(self) -> list[set[int]]:
        """Return the labels of each set after the last level, in memory."""
        return self._gather(operator.attrgetter("top_sets"))

    def tree(self, i: int) -> list[dict[str, Any]]:
        """Return the forest of set `i` as plain data, with one root for each of its top labels.

        A node has a `kind`, a `level`, a `symbol`, its `label` after that level, and `children`. A "leaf" is
        an input symbol, at level 0. A "rule" has two children; its label is None if it lies within another
        rule of its level. A "group" holds the nodes that one level gave the same label, in order of rank.
        """
        return trees.forest(self.grammar, *self._leaves_and_steps(i))

    def leaf_labels(self, i: int) -> np.ndarray:
        """Return the label over each symbol of set `i` after each level, as (n_levels + 1, n_symbols).

        Row 0 holds the symbols themselves, sorted.
        """
        return trees.leaf_labels(self.grammar, *self._leaves_and_steps(i))

    def _gather(self, function: Callable[[Parse], Sets]) -> list[set[int]]:
        parts = gather(self.parses, function, title="reading sets")
        return [each for part in parts for each in part.to_python()]

    def _leaves_and_steps(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        if not -len(self) <= operator.index(i) < len(self):
            raise InputError(f"there is no set {i}; give a number from 0 to {len(self) - 1}")
        index, row = divmod(int(i) % len(self), self.parses.block_rows)
        block = self._last_block
        if block is None or block[0] != index:
            if self.parses.in_memory:
                parse = self.parses.read(index)
            else:
                (parse,) = gather(self.parses, copy.copy, blocks=[index], title="reading a set")
            block = self._last_block = index, self.grammar.decode(parse), parse.step_sets
        leaves, steps = (sets.symbols[sets.offsets[row] : sets.offsets[row + 1]] for sets in block[1:])
        return leaves, steps


def _parse(grammar: Grammar, sets: tuple[np.ndarray, np.ndarray]) -> Parse:
    return grammar.parse(Sets(*sets))


def plan_parsing(n_rules: int, blocks: Source, origins: Store | None) -> MemoryPlan:
    """Allow for reading a block of a fragment code, and for its labels where a store has counted them."""
    labels, block_bytes = 0, BLOCK_BYTES
    if origins is not None:
        labels = blocks.block_rows * origins.summary.get("labels_per_patch", 0)
        if shape := origins.notes.get("patch_shape"):
            row_bytes = math.prod(shape) * np.dtype(origins.notes["dtype"]).itemsize + 8
            block_bytes = min(BLOCK_BYTES, blocks.block_rows * row_bytes)
    tables = _BYTES_PER_RULE * n_rules
    task_bytes = 8 * block_bytes + int(_BYTES_PER_LABEL * labels) + tables
    return plan_memory("applying the grammar", driver_bytes=3 * tables, task_bytes=task_bytes)


def lazy_code(grammar: Grammar, collection: Collection) -> SyntaxCode:
    return SyntaxCode(
        grammar, Mapped(collection.blocks, functools.partial(_parse, grammar)), collection.origins
    )


def encode(grammar: Grammar, collection: Collection) -> SyntaxCode:
    """Code sets that are in memory now, and any others when they are read."""
    blocks = collection.blocks
    if not blocks.in_memory:
        return lazy_code(grammar, collection)
    plan = plan_parsing(len(grammar.rules), blocks, collection.origins)
    parses = gather(blocks, functools.partial(_parse, grammar), title="applying the grammar", plan=plan)
    return SyntaxCode(grammar, Held(parses, blocks.n_rows, blocks.block_rows), collection.origins)
