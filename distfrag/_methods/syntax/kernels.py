"""Pairing the symbols of sets, and applying the rules so found to other sets."""

import numpy as np

from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import lowest_bit

LEAST_COUNT = 3  # A rule costs two symbols, and saves one in each set that uses it.
# A key is count * COUNT_UNIT - partner, so the highest count wins, and then the smallest partner.
COUNT_UNIT = 1 << 32


@inline
def _set_key(tournament: np.ndarray, symbol: int, key: np.int64) -> None:
    node = len(tournament) // 2 + symbol
    tournament[node] = key
    while node > 1:
        node >>= 1
        tournament[node] = max(tournament[2 * node], tournament[2 * node + 1])


@inline
def _winner(tournament: np.ndarray) -> int:
    """Return the smallest symbol with the highest key."""
    node, half = 1, len(tournament) // 2
    while node < half:
        node = 2 * node + (tournament[2 * node] < tournament[node])
    return node - half


@lean_kernel
def pair_symbols(
    starts: np.ndarray,
    stops: np.ndarray,
    items: np.ndarray,
    holders: np.ndarray,
    holder_starts: np.ndarray,
    holder_stops: np.ndarray,
    tournament: np.ndarray,
    counts: np.ndarray,
    first_new: int,
    pairs: np.ndarray,
) -> int:
    """Replace the commonest pair by a new symbol, until `pairs` (most, 2) is full. Return how many.

    Set i is the sorted ``items[starts[i]:stops[i]]``, and `holders` lists each symbol's sets in order, with
    room after them for as many again. Both are updated in place. A pair belongs to its larger symbol, so a
    new symbol raises no other's count, and the keys in the second half of `tournament` stay upper bounds.
    `counts` starts at zero.
    """
    for node in range(len(tournament) // 2 - 1, 0, -1):
        tournament[node] = max(tournament[2 * node], tournament[2 * node + 1])
    n_pairs, floor, free = 0, 0, len(holders) // 2
    while n_pairs < len(pairs) and tournament[1] > (LEAST_COUNT - 1) * COUNT_UNIT:
        b, key = _winner(tournament), np.int64(0)
        for at in range(holder_starts[b], holder_stops[b]):
            item = np.uint64(starts[holders[at]])
            while items[item] != b:
                partner = np.uint32(items[item])
                count = max(counts[partner] - floor, 0) + 1
                counts[partner] = floor + count
                key = max(key, count * COUNT_UNIT - np.int64(partner))
                item += np.uint64(1)
        floor += holder_stops[b] - holder_starts[b]  # Raising the floor clears every count.
        if key < tournament[1]:
            _set_key(tournament, b, key)
            continue

        a, new = -key % COUNT_UNIT, first_new + n_pairs
        pairs[n_pairs, 0], pairs[n_pairs, 1] = a, b
        n_pairs += 1
        holder_starts[new] = free
        of_a = kept_a = holder_starts[a]
        kept_b = holder_starts[b]
        for of_b in range(holder_starts[b], holder_stops[b]):
            holder = holders[of_b]
            while of_a < holder_stops[a] and holders[of_a] < holder:
                holders[kept_a] = holders[of_a]
                of_a, kept_a = of_a + 1, kept_a + 1
            if of_a == holder_stops[a] or holders[of_a] != holder:
                holders[kept_b] = holder
                kept_b += 1
                continue
            holders[free] = holder
            of_a, free, kept = of_a + 1, free + 1, starts[holder]
            for at in range(starts[holder], stops[holder]):
                symbol = items[kept] = items[at]
                kept += (symbol != a) & (symbol != b)
            items[kept], stops[holder] = new, kept + 1
        for at in range(of_a, holder_stops[a]):
            holders[kept_a] = holders[at]
            kept_a += 1
        holder_stops[a], holder_stops[b], holder_stops[new] = kept_a, kept_b, free
        _set_key(tournament, new, (free - holder_starts[new]) * COUNT_UNIT)
    return n_pairs


@inline
def _wake(uses: np.ndarray, first: int, last: int, seen: np.ndarray, awake: np.ndarray) -> None:
    """Mark those of the (rule, partner) `uses` whose partner has been in the set."""
    for use in range(np.uint64(first), np.uint64(last)):
        if seen[uses[use, 1]]:
            rule = uses[use, 0]
            awake[rule >> 6] |= 1 << (rule & 63)


@lean_kernel
def parse_sets(
    offsets: np.ndarray,
    symbols: np.ndarray,
    places: np.ndarray,
    names: np.ndarray,
    rules: np.ndarray,
    use_offsets: np.ndarray,
    uses: np.ndarray,
    flags: np.ndarray,
    awake: np.ndarray,
    lists: np.ndarray,
    top_offsets: np.ndarray,
    top: np.ndarray,
    step_offsets: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Apply every level to each set, and write its top set and its steps.

    Only rules whose two symbols have both been in the set are looked at, so the time does not grow with the
    levels. Symbols go by their place in `names`; `places` gives that of each of `symbols`, and the last
    place for those in no rule. A row of `rules` is (a, b, the rule's symbol, its label, the first rule of the
    next level). Symbol s has the `uses` from ``use_offsets[2 s]``, first those in which it is the rarer
    symbol, then from ``use_offsets[2 s + 1]`` the rest. `flags` (2, places), the bitset `awake` and `lists`
    (2, twice the largest set) are scratch; the first two start and end at zero.
    """
    present, seen, arrivals, made = flags[0], flags[1], lists[0], lists[1]
    unknown, n_top, n_steps = len(names) - 1, 0, 0
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        for at in range(first, last):
            present[places[at]] = seen[places[at]] = 1
        for at in range(first, last):
            _wake(uses, use_offsets[2 * places[at]], use_offsets[2 * places[at] + 1], seen, awake)

        n_arrivals = n_made = word = 0
        level_end = len(rules)
        while True:
            # A label may wake rules before the next one now awake, so the search halts at the level's end.
            while 64 * word + 64 < level_end and not awake[word]:
                word += 1
            rule = 64 * word + lowest_bit(np.uint64(awake[word])) if awake[word] else level_end
            if rule < level_end:
                awake[word] &= awake[word] - 1
                a, b = rules[rule, 0], rules[rule, 1]
                if not (present[a] and present[b]):
                    continue
                present[a] = present[b] = 0
                new, level_end = rules[rule, 2], rules[rule, 4]
                present[new] = seen[new] = 1
                arrivals[n_arrivals], made[n_made] = new, rule
                n_arrivals, n_made = n_arrivals + 1, n_made + 1
                _wake(uses, use_offsets[2 * new], use_offsets[2 * new + 2], seen, awake)
                continue
            if not n_made:
                break

            # All the outermost rules leave before any label enters: a label may be a rule of this level.
            n_outer = 0
            for at in range(n_made):
                made[n_outer] = made[at]
                new = rules[made[at], 2]
                n_outer += present[new]
                present[new] = 0
            for at in range(n_outer):
                label = rules[made[at], 3]
                steps[n_steps] = 2 * made[at] + present[label]
                n_steps += 1
                present[label] = 1
                if not seen[label]:
                    seen[label] = 1
                    arrivals[n_arrivals] = label
                    n_arrivals += 1
                    _wake(uses, use_offsets[2 * label], use_offsets[2 * label + 2], seen, awake)
            level_end, n_made = len(rules), 0

        for at in range(first, last):
            place = places[at]
            if present[place] or place == unknown:
                top[n_top] = symbols[at]
                n_top += 1
            present[place] = seen[place] = 0
        for at in range(n_arrivals):
            place = arrivals[at]
            if present[place]:
                top[n_top] = names[place]
                n_top += 1
            present[place] = seen[place] = 0
        top_offsets[row + 1], step_offsets[row + 1] = n_top, n_steps
