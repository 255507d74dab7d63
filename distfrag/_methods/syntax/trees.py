"""One set's forest and labels, rebuilt from its steps, and the grammar as plain data."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from distfrag._methods.syntax.grammar import Grammar, Level

Node = dict[str, Any]


def _by_level(grammar: Grammar, steps: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Yield each level in which the set changes, from 1, with the rows of its outermost rules."""
    for level, rows in itertools.groupby((steps // 2).tolist(), grammar.rule_levels.__getitem__):
        yield int(level) + 1, list(rows)


def _node(kind: str, level: int, symbol: int, label: int | None, children: list[Node]) -> Node:
    return {"kind": kind, "level": level, "symbol": symbol, "label": label, "children": children}


def _rule_node(level: Level, number: int, outermost: int, nodes: dict[int, Node]) -> Node:
    """Build a rule's node out of `nodes`, without recursion: rules may nest as deep as they are many."""
    root = _node("rule", number, outermost, level.labels[outermost], [])
    waiting = [root]
    while waiting:
        node = waiting.pop()
        for symbol in level.rules[node["symbol"]]:
            if symbol in level.rules:
                waiting.append(_node("rule", number, symbol, None, []))
            node["children"].append(waiting[-1] if symbol in level.rules else nodes.pop(symbol))
    return root


def forest(grammar: Grammar, leaves: np.ndarray, steps: np.ndarray) -> list[Node]:
    nodes = {leaf: _node("leaf", 0, leaf, leaf, []) for leaf in leaves.tolist()}
    for number, rows in _by_level(grammar, steps):
        level = grammar.levels[number - 1]
        sharing: dict[int, list[Node]] = {}
        for symbol in grammar.rule_symbols[rows].tolist():
            sharing.setdefault(level.labels[symbol], []).append(_rule_node(level, number, symbol, nodes))
        for label, made in sharing.items():
            members = [nodes[label], *made] if label in nodes else made
            nodes[label] = members[0] if len(members) == 1 else _node("group", number, label, label, members)
    return [nodes[label] for label in sorted(nodes, key=_rank)]


def leaf_labels(grammar: Grammar, leaves: np.ndarray, steps: np.ndarray) -> np.ndarray:
    labels = np.tile(leaves, (grammar.n_levels + 1, 1))
    offsets, covered = grammar.covers
    for number, rows in _by_level(grammar, steps):
        changes = {
            symbol: grammar.labels[row]
            for row in rows
            for symbol in covered[offsets[row] : offsets[row + 1]].tolist()
        }
        labels[number:] = [changes.get(label, label) for label in labels[number - 1].tolist()]
    return labels


def _rank(symbol: int) -> tuple[bool, int]:
    return symbol < 0, abs(symbol)


def _described(number: int, level: Level) -> dict[str, Any]:
    rules = []
    ranks: dict[int, int] = {}
    for symbol, pair in level.rules.items():
        label = level.labels[symbol]
        # A label that entered the level has rank 0 itself.
        ranks[label] = ranks.get(label, -1 if label in level.rules or label in level.classes else 0) + 1
        rules.append({"symbol": symbol, "pair": list(pair), "label": label, "rank": ranks[label]})
    return {
        "level": number,
        "rules": rules,
        "contexts": [{"symbol": a, "partners": sorted(b, key=_rank)} for a, b in level.contexts.items()],
        "classes": [{"symbol": symbol, "pair": list(pair)} for symbol, pair in level.classes.items()],
    }


def describe(grammar: Grammar) -> dict[str, Any]:
    return {"levels": [_described(number, level) for number, level in enumerate(grammar.levels, 1)]}
