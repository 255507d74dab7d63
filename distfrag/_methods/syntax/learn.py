"""Learning a grammar from a sample of sets: pair, factor and relabel, level after level (Appert 2020).

Here symbols are numbered without gaps in order of rank: the sample's own first, then the created ones.
"""

import heapq
import logging
from collections import defaultdict

import numpy as np
import scipy.sparse

from distfrag._data.arrays import sample_indices
from distfrag._methods.syntax.grammar import Grammar
from distfrag._methods.syntax.kernels import COUNT_UNIT, LEAST_COUNT, pair_symbols
from distfrag._methods.syntax.model import Model, Settings
from distfrag._methods.syntax.sets import Collection, Sets, sets_of_lists
from distfrag._runtime.memory import plan_memory
from distfrag._runtime.progress import Progress
from distfrag._runtime.ragged import offsets_of

_BYTES_PER_SYMBOL = 100

_log = logging.getLogger("distfrag")


def _pair(sets: Sets, n_symbols: int, most: int) -> tuple[np.ndarray, Sets]:
    """Return up to `most` pairs, whose symbols count from `n_symbols`, and the sets in terms of them."""
    matrix = scipy.sparse.csr_array(
        (np.ones(len(sets.symbols), bool), sets.symbols, sets.offsets), (sets.n_sets, n_symbols)
    )
    by_symbol = matrix.tocsc()
    by_symbol.sum_duplicates()  # Symbols that were given one label are one symbol from here on.
    by_set = by_symbol.tocsr()
    pairs = np.empty((min(most, by_set.nnz // LEAST_COUNT), 2), np.int64)
    offsets, items = by_set.indptr.astype(np.int64), by_set.indices.astype(np.int32, copy=False)
    starts, stops = offsets[:-1], offsets[1:].copy()
    holders = np.tile(by_symbol.indices.astype(np.int32, copy=False), 2)
    bounds = np.pad(by_symbol.indptr.astype(np.int64), (0, len(pairs)), "edge")
    half = 1 << (n_symbols + len(pairs)).bit_length()
    tournament, counts = np.zeros(2 * half, np.int64), np.zeros(half, np.int64)
    tournament[half : half + len(bounds) - 1] = np.diff(bounds) * COUNT_UNIT
    n_pairs = pair_symbols(
        starts, stops, items, holders, bounds[:-1], bounds[1:].copy(), tournament, counts, n_symbols, pairs
    )
    kept = np.repeat(
        np.tile([True, False], len(stops)), np.column_stack([stops - starts, offsets[1:] - stops]).ravel()
    )
    return pairs[:n_pairs], Sets(offsets_of(stops - starts), items[kept])


def _factor(pairs: np.ndarray) -> dict[int, dict[int, int]]:
    """Group the rules by a common symbol. Return {that symbol: {its partner: the rule's row}}."""
    ungrouped: dict[int, dict[int, int]] = defaultdict(dict)
    for row, (a, b) in enumerate(pairs.tolist()):
        ungrouped[a][b] = ungrouped[b][a] = row
    queue = sorted((-len(partners), symbol) for symbol, partners in ungrouped.items())
    groups = {}
    while queue:
        count, symbol = heapq.heappop(queue)
        partners = ungrouped[symbol]
        if len(partners) == -count:
            groups[symbol] = partners
            for partner in partners:
                del ungrouped[partner][symbol]
        elif partners:
            heapq.heappush(queue, (-len(partners), symbol))
    return groups


def classify(
    pairs: np.ndarray, n_symbols: int, max_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rules as (common symbol, partner), their labels, and the classes, from `n_symbols` on."""
    groups = _factor(pairs)
    classes, contexts = _pair(sets_of_lists([list(each) for each in groups.values()]), n_symbols, max_classes)
    members: dict[int, list[int]] = {}
    for symbol, (a, b) in enumerate(classes.tolist(), n_symbols):
        members[symbol] = members.get(a, [a]) + members.get(b, [b])
    rules, labels = np.empty_like(pairs), np.empty(len(pairs), np.int64)
    for (common, rows), context in zip(groups.items(), contexts.to_python(), strict=True):
        for outermost in context:
            for partner in members.get(outermost, [outermost]):
                rules[rows[partner]], labels[rows[partner]] = (common, partner), outermost
    return rules, labels, classes


def learn_grammar(sample: Sets, max_rules: int, max_classes: int, max_levels: int | None) -> Grammar:
    inputs, symbols = np.unique(sample.symbols, return_inverse=True)
    sets, n_symbols = Sets(sample.offsets, symbols), len(inputs)
    levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    with Progress("learning the grammar", max_levels, "levels") as progress:
        while len(levels) != max_levels:
            pairs, sets = _pair(sets, n_symbols, max_rules)
            if not len(pairs):
                break
            rules, labels, classes = classify(pairs, n_symbols + len(pairs), max_classes)
            levels.append((rules, labels, classes))
            relabelled = np.concatenate([np.arange(n_symbols), labels]).astype(np.int32)
            sets = Sets(sets.offsets, relabelled[sets.symbols])
            n_symbols += len(rules) + len(classes)
            progress.advance(note=f"{len(sets.symbols) / sets.n_sets:.1f} symbols a set")

    names = np.concatenate([inputs, ~np.arange(n_symbols - len(inputs))]).astype(np.int64)
    no_pairs = np.empty((0, 2), np.int64)
    return Grammar(
        names[np.concatenate([no_pairs, *(rules for rules, _, _ in levels)])],
        names[np.concatenate([no_pairs[:, 0], *(labels for _, labels, _ in levels)])],
        names[np.concatenate([no_pairs, *(classes for _, _, classes in levels)])],
        np.array([len(rules) for rules, _, _ in levels], np.int64),
        np.array([len(classes) for _, _, classes in levels], np.int64),
    )


def plan_learning(collection: Collection, settings: Settings) -> None:
    size = settings.sample_size(len(collection))
    first = collection.take(np.arange(min(size, collection.blocks.block_rows)))
    plan_memory(
        f"learning a grammar on {size:,} sets",
        driver_bytes=_BYTES_PER_SYMBOL * size * (len(first.symbols) // first.n_sets + 1),
        cure="lower `sample`",
    )


def learn_model(collection: Collection, settings: Settings) -> Model:
    """Learn a grammar on the sample that the settings state."""
    plan_learning(collection, settings)
    size = settings.sample_size(len(collection))
    if size < len(collection):
        _log.info("the grammar is learned on %s of %s sets", f"{size:,}", f"{len(collection):,}")
    rows = sample_indices(len(collection), size, np.random.default_rng(settings.seed))
    grammar = learn_grammar(
        collection.take(rows), settings.max_rules, settings.max_classes, settings.max_levels
    )
    return Model(settings, grammar, rows, collection.n_symbols, collection.codebook)
