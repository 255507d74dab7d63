"""Syntax analysis on Python sets, slowly. Created symbols count from NEW, so they rank after all others."""

from collections import Counter
from itertools import combinations, count

NEW = 1 << 62


def public(symbol):
    return symbol if symbol < NEW else NEW - symbol - 1


def replace(members, symbol, pair):
    return members - set(pair) | {symbol} if set(pair) <= members else members


def pair_up(sets, most, numbers):
    rules = {}
    while len(rules) < most:
        counts = Counter(pair for members in sets for pair in combinations(sorted(members), 2))
        best = min(counts, key=lambda pair: (-counts[pair], pair), default=None)
        if counts[best] < 3:
            break
        symbol = next(numbers)
        rules[symbol] = best
        sets = [replace(members, symbol, best) for members in sets]
    return rules, sets


def holds(classes, symbol, member):
    return symbol == member or any(holds(classes, part, member) for part in classes.get(symbol, ()))


def learn(sets, max_rules, max_classes, max_levels):
    """Return the levels, as (rules with their common symbol first, classes, f)."""
    levels, numbers = [], count(NEW)
    while len(levels) != max_levels:
        rules, sets = pair_up(sets, max_rules, numbers)
        if not rules:
            break
        contexts, left = {}, dict(rules)
        while left:
            counts = Counter(symbol for pair in left.values() for symbol in pair)
            a = min(counts, key=lambda symbol: (-counts[symbol], symbol))
            for p in [p for p in left if a in left[p]]:
                (b,) = set(left.pop(p)) - {a}
                rules[p] = a, b
                contexts.setdefault(a, set()).add(b)
        classes, compressed = pair_up(list(contexts.values()), max_classes, numbers)
        compressed = dict(zip(contexts, compressed, strict=True))
        f = {p: next(c for c in compressed[a] if holds(classes, c, b)) for p, (a, b) in rules.items()}
        levels.append((rules, classes, f))
        sets = [{f.get(x, x) for x in members} for members in sets]
    return levels


def leaf_labels(levels, members):
    """Return the label over each of the sorted members, after 0, 1, ... levels."""
    rows = [sorted(members)]
    for rules, _, f in levels:
        row = rows[-1]
        for p, pair in rules.items():
            if set(pair) <= set(row):
                row = [p if x in pair else x for x in row]
        rows.append([f.get(x, x) for x in row])
    return [[public(x) for x in row] for row in rows]
