import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distfrag._answers.motifs.finding import OCCURRENCE
from distfrag._answers.motifs.learning import rules
from distfrag._answers.motifs.learning.rules import learn_grammar
from distfrag._answers.motifs.table import Sheets
from distfrag._data.images.tiling import Tiling

SIZES = np.full((12, 2), 10)


def written(words, seed, count=120, step=11, jitter=2):
    """Return occurrences that spell random words, far apart, with each letter up to a pixel off."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        top, left = 100 * (number // 3 % 10) + rng.integers(20), 200 * (number % 3) + rng.integers(20)
        for place, motif in enumerate(words[rng.integers(len(words))]):
            rows.append(
                (number // 30, motif, top + rng.integers(jitter), left + step * place + rng.integers(jitter))
            )
    found = np.zeros(len(rows), OCCURRENCE)
    found["image"], found["motif"], found["top"], found["left"] = np.transpose(rows)
    return np.sort(found, order=["image", "top", "left"])


def spellings(grammar, symbols):
    return {tuple(grammar.spell([symbol]).motifs) for symbol in symbols}


def leaves_of(node):
    if not node["children"]:
        return [(node["symbol"], node["top"], node["left"])]
    return [leaf for child in node["children"] for leaf in leaves_of(child)]


def test_letters_become_words_in_new_text():
    words = [(0, 1, 2), (0, 1, 3, 0), (4, 4), (5,)]
    grammar = learn_grammar(written(words, 0), SIZES, 10**7, 100)
    forest = grammar.parse(written(words, 1))[0]
    assert len(forest.symbols) == 120
    assert spellings(grammar, forest.symbols) == set(words)


def test_rules_from_a_part_of_many_occurrences_count_all_their_uses(monkeypatch):
    monkeypatch.setattr(rules, "OCCURRENCES_AT_ONCE", 130)
    assert learn_grammar(written([(0, 1)], 0, jitter=1), SIZES, 10**7, 100).rules["count"].tolist() == [120]


def test_a_sheet_has_fewer_tiles_where_occurrences_are_dense():
    tiling = Tiling([1], [8192], [8192], 1024)
    assert [Sheets(tiling, None, densest).n_blocks for densest in (700, 3000, 13_000)] == [1, 4, 64]


def test_parts_that_do_not_touch_become_objects():
    grammar = learn_grammar(written([(0, 1)], 0, step=18, jitter=1), SIZES, 10**7, 100)
    assert grammar.rules.tolist() == [(0, 1, 0, 18, 0, 120)]


def test_symbols_with_the_same_partners_make_a_class():
    words = [(a, b) for a in (0, 1, 2) for b in (3, 4, 5, 6)]
    assert learn_grammar(written(words, 0, 300), SIZES, 10**7, 100).classes == [{3, 4, 5, 6}]


def test_scattered_things_make_no_rule():
    rng, found = np.random.default_rng(0), np.zeros(3000, OCCURRENCE)
    found["motif"], (found["top"], found["left"]) = (
        rng.integers(3, size=3000),
        rng.integers(1000, size=(2, 3000)),
    )
    assert not len(learn_grammar(found, SIZES, 10**6, 100).rules)


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=4), st.integers(0, 9)
)
def test_a_forest_gives_back_any_occurrences(words, max_rules):
    grammar = learn_grammar(written(words, 0, 40), SIZES, 10**7, max_rules)
    found = written([*words, [9, 0, 1]], 1, 40, jitter=3)
    forest, rows = grammar.parse(found)
    leaves = grammar.expand(forest)
    assert len(grammar.rules) <= max_rules
    assert sorted(rows) == list(range(len(found)))
    expanded = np.column_stack([forest.images[leaves.trees], leaves.motifs, leaves.corners])
    assert list(map(tuple, expanded.tolist())) == found[rows][["image", "motif", "top", "left"]].tolist()
    nested = [leaf for tree in grammar.trees(forest) for leaf in leaves_of(tree)]
    assert nested == found[rows][["motif", "top", "left"]].tolist()
