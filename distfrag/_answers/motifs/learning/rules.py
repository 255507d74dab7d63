"""Learning the grammar: level by level, the most frequent pairs of neighbours become rules."""

import numpy as np

from distfrag._answers.motifs.grammar import MOST_SYMBOLS, OFFSETS, RULE, Grammar, Links, Nodes, disjoint

_LEAST_COUNT = 3
_LEVEL_SHARE = 0.6  # A level's rules are used at least this often, against its best.
OCCURRENCES_AT_ONCE, BYTES_PER_OCCURRENCE = 80_000, 900
_RULE_NATS = 20
_BOUND_SHARE = 0.5  # Of the rarer symbol's occurrences, for two that do not touch.


def _sorted_links(nodes: Nodes, close_only: bool) -> tuple[Links, np.ndarray]:
    """Return each pair of nodes once each way, in the order of their keys, and those keys."""
    links = nodes.links.take(np.flatnonzero(nodes.links.is_close)) if close_only else nodes.links
    links = links.take(np.unique(links.first * len(nodes.roots) + links.second, return_index=True)[1])
    keys = nodes.keys(links)
    order = np.argsort(keys, kind="stable")
    return links.take(order), keys[order]


def _level(nodes: Nodes, close_only: bool, n_pixels: int, most: int) -> np.ndarray:
    links, keys = _sorted_links(nodes, close_only)
    distinct, samples, exact = np.unique(keys, return_index=True, return_counts=True)
    rows = distinct[:, None] + OFFSETS * np.arange(-1, 2)
    starts, stops = np.searchsorted(keys, rows - 1), np.searchsorted(keys, rows + 2)
    counts, typical = (stops - starts).sum(axis=1), links.take(samples)
    first, second, (down, across) = (
        nodes.symbols[typical.first],
        nodes.symbols[typical.second],
        nodes.offsets(typical),
    )
    supply = np.bincount(nodes.symbols[nodes.ranks == 0], minlength=nodes.symbols.max(initial=0) + 1)
    chance = 9 * supply[first] * supply[second] / n_pixels
    is_worthy = (counts >= _LEAST_COUNT) & (counts * (np.log(counts / chance) - 1) > _RULE_NATS)
    if not close_only:
        is_worthy &= counts >= _BOUND_SHARE * np.minimum(supply[first], supply[second])
    # Each pair is there both ways round. The one in reading order is kept.
    is_worthy &= (2 * across + down) * 4 + np.sign(across) * 2 + np.sign(second - first) > 0
    candidates = np.flatnonzero(is_worthy)
    is_used, least = np.zeros(len(nodes.roots), bool), float(_LEAST_COUNT)
    rules: list[tuple[int, ...]] = []
    for each in candidates[np.lexsort((-exact[candidates], -counts[candidates]))]:
        if counts[each] < least or len(rules) == most:
            break
        uses = links.take(np.concatenate(list(map(np.arange, starts[each], stops[each]))))
        uses = uses.take(np.flatnonzero(~(is_used[uses.first] | is_used[uses.second])))
        if len(uses.first) < least:
            continue
        order = np.lexsort((uses.second, uses.first))
        uses = uses.take(order[disjoint(uses.first[order], uses.second[order])])
        if len(uses.first) >= least:
            is_used[uses.first] = is_used[uses.second] = True
            least = max(least, _LEVEL_SHARE * len(uses.first))
            rules.append((first[each], second[each], down[each], across[each], 0, 0))
    return np.array(rules, RULE)


def learn_grammar(occurrences: np.ndarray, sizes: np.ndarray, n_pixels: int, max_rules: int) -> Grammar:
    """Join things that touch, as letters do in a word, and then things that are seldom seen apart.

    Of very many occurrences, a first part gives the rules, and all count for their uses.
    """
    first, *others = np.array_split(occurrences, 1 + len(occurrences) // OCCURRENCES_AT_ONCE)
    nodes, rules, level = Nodes(first, sizes), np.empty(0, RULE), 0
    n_pixels //= 1 + len(others)
    max_rules = min(max_rules, MOST_SYMBOLS - len(sizes))
    for close_only in (True, False):
        while len(new := _level(nodes, close_only, n_pixels, max_rules - len(rules))):
            new["level"], new["count"] = level, nodes.apply(new, len(sizes) + len(rules))
            rules, level = np.concatenate([rules, new]), level + 1
    del nodes
    for part in others:
        rules["count"] += Nodes(part, sizes).apply_all(rules)
    return Grammar(sizes, rules)
