"""A grammar of several levels: what it is, and how it codes and decodes a block of sets.

Input symbols are not negative. Created symbols are -1, -2, ... in order of creation: level by level, first
the rules and then the classes.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from distfrag._methods.syntax.kernels import parse_sets
from distfrag._methods.syntax.sets import Sets, sets_of_lists
from distfrag._runtime.ragged import offsets_of

_LARGEST_TABLE = 1 << 22


@dataclass(frozen=True)
class Level:
    """One level of a grammar. Input symbols are not negative; created ones are -1, -2, ... in order.

    Attributes
    ----------
    rules : dict
        Each rule's symbol p and its pair (a, b), in the order in which they apply. It is grouped under a.
    contexts : dict
        Each such a and the set of its partners b.
    classes : dict
        Each class's symbol and the pair of symbols or classes that it joins.
    labels : dict
        What each rule's symbol becomes at the end of the level: a class that holds b, or b.
    """

    rules: dict[int, tuple[int, int]]
    contexts: dict[int, set[int]]
    classes: dict[int, tuple[int, int]]
    labels: dict[int, int]

    def __repr__(self) -> str:
        return f"<Level: {len(self.rules)} rules, {len(self.contexts)} contexts, {len(self.classes)} classes>"

    def members(self, symbol: int) -> set[int]:
        """Return the symbols that a class of this level holds. Any other symbol holds itself."""
        members, waiting = set(), [symbol]
        while waiting:
            if (each := waiting.pop()) in self.classes:
                waiting.extend(self.classes[each])
            else:
                members.add(each)
        return members


class Parse(NamedTuple):
    """The code of some sets: their top sets, and the steps that lead there.

    A step is an outermost rule of its level: twice its row in `Grammar.rules`, plus one if the set had its
    label already. The row fixes the level, the label and the rank. Symbols that a level leaves alone have
    rank 0 and take no step.
    """

    offsets: np.ndarray
    top: np.ndarray
    step_offsets: np.ndarray
    steps: np.ndarray

    @property
    def top_sets(self) -> Sets:
        return Sets(self.offsets, self.top)

    @property
    def step_sets(self) -> Sets:
        return Sets(self.step_offsets, self.steps)


def _indicator(sets: Sets, width: int) -> Any:
    ones = np.ones(len(sets.symbols), np.int32)
    return scipy.sparse.csr_array((ones, sets.symbols, sets.offsets), (sets.n_sets, width))


@dataclass(frozen=True, eq=False)
class Grammar:
    """`rules` and `classes` are (count, 2), level after level, and `labels` has one for each rule."""

    rules: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    rules_per_level: np.ndarray
    classes_per_level: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        return self.arrays()

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def n_levels(self) -> int:
        return len(self.rules_per_level)

    @property
    def n_created(self) -> int:
        return len(self.rules) + len(self.classes)

    @cached_property
    def rule_levels(self) -> np.ndarray:
        """The level of each rule, from 0."""
        return np.repeat(np.arange(self.n_levels), self.rules_per_level)

    @cached_property
    def rule_symbols(self) -> np.ndarray:
        return ~(np.arange(len(self.rules)) + offsets_of(self.classes_per_level)[self.rule_levels])

    def up_to(self, n_levels: int) -> "Grammar":
        rules, classes = self.rules_per_level[:n_levels], self.classes_per_level[:n_levels]
        n_rules = rules.sum()
        return Grammar(
            self.rules[:n_rules], self.labels[:n_rules], self.classes[: classes.sum()], rules, classes
        )

    @cached_property
    def levels(self) -> list[Level]:
        rules, classes = map(tuple, self.rules.tolist()), map(tuple, self.classes.tolist())
        labels, symbols, levels = iter(self.labels.tolist()), itertools.count(-1, -1), []
        for n_rules, n_classes in zip(self.rules_per_level, self.classes_per_level, strict=True):
            level = Level({}, {}, {}, {})
            for symbol in itertools.islice(symbols, n_rules):
                a, b = level.rules[symbol] = next(rules)
                level.labels[symbol] = next(labels)
                level.contexts.setdefault(a, set()).add(b)
            level.classes.update((symbol, next(classes)) for symbol in itertools.islice(symbols, n_classes))
            levels.append(level)
        return levels

    @cached_property
    def _known(self) -> np.ndarray:
        """The input symbols that are in a rule."""
        return np.unique(self.rules[self.rules >= 0])

    @cached_property
    def _names(self) -> np.ndarray:
        """The symbol at each place: known ones, created ones, and a last place for all others."""
        return np.concatenate([self._known, ~np.arange(self.n_created + 1)])

    @cached_property
    def _place_table(self) -> np.ndarray | None:
        """Each symbol's place, indexed by the symbol itself: created ones count from the end."""
        size = int(self._known.max(initial=0)) + 2
        if size > _LARGEST_TABLE:
            return None
        table = np.full(size + self.n_created, len(self._names) - 1, np.int32)
        table[self._names[:-1]] = np.arange(len(self._names) - 1)
        return table

    def _places(self, symbols: np.ndarray) -> np.ndarray:
        if (table := self._place_table) is not None:
            return np.asarray(table[np.minimum(symbols, len(table) - self.n_created - 1)])
        at = np.searchsorted(self._known, symbols)
        at = np.where(self._names[at] == symbols, at, len(self._names) - 1)
        return np.where(symbols < 0, len(self._known) + ~symbols, at).astype(np.int32)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rules, use offsets and uses, as `parse_sets` reads them."""
        pairs, level_ends = self._places(self.rules), np.cumsum(self.rules_per_level)[self.rule_levels]
        rules = np.column_stack(
            [pairs, self._places(self.rule_symbols), self._places(self.labels), level_ends]
        )
        degrees = np.bincount(pairs.ravel(), minlength=len(self._names))[pairs]
        first_is_rarer = degrees[:, 0] <= degrees[:, 1]
        lists = (2 * pairs + np.column_stack([~first_is_rarer, first_is_rarer])).ravel()
        order = np.argsort(lists, kind="stable")
        uses = np.column_stack([order // 2, pairs[:, ::-1].ravel()[order]])
        use_offsets = offsets_of(np.bincount(lists, minlength=2 * len(self._names)))
        return np.ascontiguousarray(rules, np.int32), use_offsets, np.ascontiguousarray(uses, np.uint32)

    def parse(self, sets: Sets) -> Parse:
        offsets, symbols = np.array(sets.offsets, np.int64), np.array(sets.symbols, np.int64)
        parse = Parse(
            np.zeros_like(offsets),
            np.empty_like(symbols),
            np.zeros_like(offsets),
            np.empty(len(symbols), np.int32),
        )
        flags, awake = (
            np.zeros((2, len(self._names)), np.uint8),
            np.zeros(len(self.rules) // 64 + 1, np.int64),
        )
        lists = np.empty((2, 2 * np.diff(offsets).max(initial=0)), np.int32)
        parse_sets(
            offsets, symbols, self._places(symbols), self._names, *self._tables, flags, awake, lists, *parse
        )
        top, steps = parse.top[: parse.offsets[-1]], parse.steps[: parse.step_offsets[-1]]
        return parse._replace(top=top.copy(), steps=steps.copy())

    @cached_property
    def covers(self) -> Sets:
        """For each rule, the symbols that entered its level and that it stands for."""
        covers: list[list[int]] = []
        for level in self.levels:
            own: dict[int, list[int]] = {}
            for symbol, (a, b) in level.rules.items():
                own[symbol] = own.get(a, [a]) + own.get(b, [b])
            covers.extend(own.values())
        return sets_of_lists(covers)

    @cached_property
    def _undoing(self) -> Any:
        """For each step, the places that undoing it adds (1) to a set and takes (-1) from it."""
        width, rows = len(self._names), np.arange(2 * len(self.rules))
        covers = Sets(self.covers.offsets, self._places(self.covers.symbols)).take(rows // 2)
        labels = Sets(offsets_of(1 - rows % 2), self._places(self.labels))
        return _indicator(covers, width) - _indicator(labels, width)

    def decode(self, parse: Parse) -> Sets:
        """Return the sets, sorted. Counted with signs, steps can be undone in any order, so all at once."""
        places, unknown = self._places(parse.top), len(self._names) - 1
        top = _indicator(Sets(parse.offsets.copy(), places.copy()), len(self._names))
        found = (top + _indicator(parse.step_sets, 2 * len(self.rules)) @ self._undoing).tocoo()
        known, passed = found.col != unknown, places == unknown
        owners = np.concatenate([found.row[known], parse.top_sets.owners()[passed]])
        symbols = np.concatenate([self._names[found.col[known]], parse.top[passed]])
        sizes = np.bincount(owners, minlength=len(parse.offsets) - 1)
        return Sets(offsets_of(sizes), symbols[np.lexsort((symbols, owners))])
