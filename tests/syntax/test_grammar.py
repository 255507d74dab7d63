import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distfrag import SyntaxAnalyzer
from tests.syntax import plain


@st.composite
def collections(draw):
    """Sets to fit and new sets. Each draws from groups of alternatives, which is what makes classes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    groups, choices = draw(st.integers(1, 8)), draw(st.integers(1, 5))
    spacing, noise = draw(st.sampled_from([1, 3, 10**15])), draw(st.sampled_from([0, 0.1, 0.5]))

    def one(extra):
        chosen = (np.arange(groups) * choices + rng.integers(choices, size=groups))[rng.random(groups) < 0.9]
        others = np.flatnonzero(rng.random(groups * choices + extra) < noise)
        return {spacing * int(symbol) for symbol in [*chosen, *others]}

    return [one(0) for _ in range(draw(st.integers(1, 70)))], [one(9) for _ in range(12)]


def leaves(node):
    return [leaf for child in node["children"] for leaf in leaves(child)] or [node["symbol"]]


def in_public(pairs):
    return {plain.public(p): tuple(map(plain.public, pair)) for p, pair in pairs.items()}


@settings(max_examples=120)
@given(
    collections(),
    st.sampled_from([1, 4, 15, 70, 300]),
    st.sampled_from([0, 2, 300]),
    st.sampled_from([None, 2]),
)
def test_agrees_with_plain_sets(collection, max_rules, max_classes, max_levels):
    fitted, new = collection
    model = SyntaxAnalyzer(max_rules, max_classes, max_levels).fit(fitted)
    expected = plain.learn(fitted, max_rules, max_classes, max_levels)
    assert len(model.levels_) == len(expected)
    for level, (rules, classes, f) in zip(model.levels_, expected, strict=True):
        assert (level.rules, level.classes) == (in_public(rules), in_public(classes))
        assert level.labels == {plain.public(p): plain.public(label) for p, label in f.items()}

    assert model.code_.decode() == fitted
    sets = [*fitted[:5], set(), *new]
    code = model.encode(sets)
    assert code.decode() == sets
    for i, (members, top) in enumerate(zip(sets, code.top_sets(), strict=True)):
        rows = plain.leaf_labels(expected, members)
        assert code.leaf_labels(i).tolist() == rows
        assert top == set(rows[-1])
        under = [(leaf, root["label"]) for root in code.tree(i) for leaf in leaves(root)]
        assert sorted(under) == list(zip(rows[0], rows[-1], strict=True))
        assert len(code.tree(i)) == len(top)


def test_finds_the_class_of_four_interchangeable_symbols():
    rng = np.random.default_rng(0)
    sets = [{int(rng.integers(4)), 4 + int(rng.integers(3)), 100 + 2 * i, 101 + 2 * i} for i in range(600)]
    model = SyntaxAnalyzer().fit(sets)
    (level,) = model.levels_
    assert len(level.rules) == 12
    assert level.contexts == {a: {0, 1, 2, 3} for a in (4, 5, 6)}
    (outermost,) = set(level.labels.values())
    assert level.members(outermost) == {0, 1, 2, 3}
    assert model.code_.top_sets() == [{outermost, 100 + 2 * i, 101 + 2 * i} for i in range(600)]
    assert model.code_.decode() == sets
    assert [rule["rank"] for rule in model.grammar()["levels"][0]["rules"]] == list(range(12))


def test_symbols_that_share_a_label_keep_both_ranks_and_count_once():
    pairs = [{a, b} for a in (4, 5, 6) for b in range(4)] * 4
    both = [{0, 4, 1, 5, 9}] * 2
    model = SyntaxAnalyzer().fit(pairs + both)
    (level,) = model.levels_  # Counted twice, the class would have met 9 four times, and made a second level.
    (shared,) = set(level.labels.values())
    assert model.code_.top_sets()[-1] == {9, shared}
    assert model.code_.decode()[-1] == both[0]
    leaf, group = model.tree(-1)
    assert (leaf["kind"], group["kind"], group["label"]) == ("leaf", "group", shared)
    assert [leaves(rule) for rule in group["children"]] == [[4, 0], [5, 1]]


def test_a_new_symbol_is_never_taken_for_a_rule():
    model = SyntaxAnalyzer().fit([{0, 1, 2}] * 3)
    assert model.levels_[0].rules == {-1: (0, 1), -2: (2, -1)}
    sets = [{2, 3}, {2, 4}, {0, 1, 3, 2**62 - 1}]
    code = model.encode(sets)
    assert code.top_sets() == [{2, 3}, {2, 4}, {1, 3, 2**62 - 1}]
    assert code.decode() == sets


@pytest.mark.parametrize("sets", [[set()], [set()] * 5, [{7}], [{1, 2}] * 2])
def test_sets_without_a_frequent_pair_have_no_level(sets):
    model = SyntaxAnalyzer().fit(sets)
    assert model.levels_ == []
    assert model.code_.decode() == model.code_.top_sets() == sets
    assert model.transform(sets).nnz == sum(map(len, sets))


def test_trees_and_grammar_are_json():
    model = SyntaxAnalyzer().fit([{1, 2, 7}, {1, 2, 8}, {1, 2}])
    one, two = ({"kind": "leaf", "level": 0, "symbol": s, "label": s, "children": []} for s in (1, 2))
    rule = {"kind": "rule", "level": 1, "symbol": -1, "label": 2, "children": [one, two]}
    assert json.loads(json.dumps(model.tree(2))) == [rule]
    assert json.loads(json.dumps(model.grammar()))["levels"] == [
        {
            "level": 1,
            "rules": [{"symbol": -1, "pair": [1, 2], "label": 2, "rank": 1}],
            "contexts": [{"symbol": 1, "partners": [2]}],
            "classes": [],
        }
    ]
