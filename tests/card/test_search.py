import importlib.util

import numpy as np
import pytest

from distfrag import InputError, NearestNeighbors, resources
from distfrag._neighbours.devices import search_type
from distfrag._neighbours.search import Search
from distfrag._runtime.cards import Upload


def awkward(kind, rng):
    """Return rows, and centres among which half precision cannot choose."""
    rows = rng.normal(size=(300, 70))
    if kind == "ties":
        rows = rng.integers(1, 3, (300, 5), np.uint8)
    elif kind == "shifted":
        rows += 1e7
    elif kind == "wild":
        rows[7] *= 1e30
        rows[299] *= 1e100
    elif kind == "tiny":
        rows *= 1e-100
    else:
        rows = (rows * 3000 + 20000 if kind == "uint16" else rows).astype(kind)
    centers = rows[:270].astype(np.float64)
    return rows, np.vstack([centers, centers[:9], centers[9:20] * (1 + 1e-9), centers[20:30] * (1 + 1e-15)])


KINDS = ["float16", "float32", "float64", "uint16", "ties", "shifted", "wild", "tiny"]


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_neighbours_are_those_of_the_processor(kind, cosine, on_card):
    rows, centers = awkward(kind, np.random.default_rng(0))
    centers /= np.linalg.norm(centers, axis=1, keepdims=True) if cosine else 1
    with on_card():
        search = search_type()(centers, cosine=cosine)
        found = *search.assign(rows), *search.nearest(rows, 3)
    plain = Search(centers, cosine=cosine)
    assert type(search) is not Search
    for ours, theirs in zip(found, (*plain.assign(rows), *plain.nearest(rows, 3)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("width", [128, 192])
def test_the_products_are_their_plain_twin(width, on_card):
    from distfrag._neighbours.card.kernels import all_scores, best_two

    rng = np.random.default_rng(0)
    rows, targets = (rng.integers(-9, 9, (n, width)).astype(np.float16) for n in (256, 512))
    halves = rng.integers(500, size=512).astype(np.float32)
    sent, scores = list(map(Upload.of, (rows, targets, halves))), halves - rows.astype(np.float64) @ targets.T
    np.testing.assert_array_equal(all_scores(*sent).cpu(), scores)
    np.testing.assert_array_equal(all_scores(*sent, sent[2][:256]).cpu(), scores <= halves[:256, None])
    labels, bests, seconds = (each.cpu().numpy() for each in best_two(*sent))
    np.testing.assert_array_equal([bests, seconds], np.sort(scores).T[:2])
    np.testing.assert_array_equal(labels[bests < seconds], scores.argmin(axis=1)[bests < seconds])


def counting_rows(monkeypatch, method):
    """Return a list that gets the number of rows in each call of a method of `Targets`."""
    from distfrag._neighbours.card.targets import Targets

    counts, plain = [], getattr(Targets, method)
    monkeypatch.setattr(Targets, method, lambda *given: counts.append(len(given[2])) or plain(*given))
    return counts


def test_half_precision_settles_most_rows_though_a_centre_is_wild(on_card, monkeypatch):
    rng, doubtful = np.random.default_rng(0), counting_rows(monkeypatch, "nearest")
    centers = 1000 + rng.normal(size=(200, 64))
    centers[0] = 1e30
    with on_card():
        search_type()(centers).labels(1000 + rng.normal(size=(1000, 64)))
    assert 0 < sum(doubtful) < 60


@pytest.mark.parametrize("cosine", [False, True])
def test_rows_follow_centres_that_move_and_few_are_searched_anew(cosine, on_card, monkeypatch):
    from distfrag._neighbours.card.centers import CardCenters
    from distfrag._neighbours.card.rows import CardRows

    rng, searched = np.random.default_rng(0), counting_rows(monkeypatch, "labels")
    rows, centers = rng.normal(size=(500, 5)).astype(np.float32), rng.normal(size=(700, 5))
    sent, held, known = CardRows.of(rows, cosine), None, None
    for n_jumping in (0, 0, 30, 1, 90):
        centers = centers + 3e-4 * rng.normal(size=centers.shape)
        centers[rng.choice(700, n_jumping)] = rng.normal(size=(n_jumping, 5))
        centers /= np.linalg.norm(centers, axis=1, keepdims=True) if cosine else 1
        held = CardCenters(Upload.of(centers), held)
        known = held.follow(sent, known)
        labels, squared = Search(centers, cosine=cosine).assign(rows)
        np.testing.assert_array_equal(known.labels.cpu(), labels)
        np.testing.assert_array_equal(known.squared.cpu(), squared)
    assert searched[0] == 500
    assert 0 < sum(searched[1:]) < 500


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_neighbors_over_several_blocks(metric, on_card, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 64)
    monkeypatch.setattr("distfrag._neighbours.card.rows.BATCH_ROWS", 320)
    monkeypatch.setattr("distfrag._neighbours.card.targets._MOST_PAIRS", 150)
    rows = np.random.default_rng(0).integers(1, 4, (642, 6)).astype(np.float32)  # Two are left over.
    model, asked = NearestNeighbors(4, metric=metric).fit(rows), counting_rows(monkeypatch, "nearest")
    with on_card():
        found = model.kneighbors(rows[:50])
    assert asked == [50] * 3
    np.testing.assert_array_equal(found, model.kneighbors(rows[:50]))


def test_a_missing_extra_gets_one_line(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "triton" else find(name))
    with resources(device="cuda"), pytest.raises(InputError, match="triton; install the extra 'gpu'"):
        NearestNeighbors(1).fit(np.eye(3)).kneighbors()


def test_a_missing_card_gets_one_line(on_card, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with on_card(), pytest.raises(InputError, match=r"needs a card, but torch .* finds none on"):
        NearestNeighbors(1).fit(np.eye(3)).kneighbors()
