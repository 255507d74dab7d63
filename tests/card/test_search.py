import importlib.util

import numpy as np
import pytest

from distfrag import InputError, NearestNeighbors, resources
from distfrag._neighbours.devices import search_type
from distfrag._neighbours.search import Search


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


def test_the_kernel_is_its_plain_twin(on_card):
    import torch

    from distfrag._runtime.cards import own_card

    with on_card():
        from distfrag._neighbours.card.kernels import leaders

        rng = np.random.default_rng(0)
        rows, centers = (rng.integers(-9, 9, (n, 70)).astype(np.float16) for n in (130, 300))
        halves = rng.integers(500, size=300).astype(np.float32)
        labels, leads = leaders(*(torch.from_numpy(each).to(own_card()) for each in (rows, centers, halves)))
    scores = halves - rows.astype(np.float64) @ centers.T
    np.testing.assert_array_equal(labels.cpu(), scores.argmin(axis=1))
    np.testing.assert_array_equal(leads.cpu(), np.diff(np.sort(scores)[:, :2])[:, 0])


def test_half_precision_settles_most_rows(on_card, monkeypatch):
    rng, doubtful = np.random.default_rng(0), []
    with on_card():
        from distfrag._neighbours.card.labels import CardCenters

        settle = CardCenters._settle
        monkeypatch.setattr(
            CardCenters, "_settle", lambda *given: doubtful.extend(given[2]) or settle(*given)
        )
        search_type()(1000 + rng.normal(size=(200, 64))).labels(1000 + rng.normal(size=(1000, 64)))
    assert 0 < len(doubtful) < 60


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_nearest_neighbors_over_several_blocks(metric, on_card, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 64)
    rows = np.random.default_rng(0).integers(1, 4, (700, 6)).astype(np.float32)
    model, uploads = NearestNeighbors(4, metric=metric).fit(rows), []
    with on_card():
        from distfrag._neighbours.card.search import CardRows

        send = CardRows.of
        monkeypatch.setattr(CardRows, "of", lambda *given: uploads.append(1) or send(*given))
        found = model.kneighbors(rows[:50])
    assert len(uploads) == 11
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
