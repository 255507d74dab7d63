"""What the interpreter cannot show: a card's own matrix units, memory and order of work, and networks."""

import json

import numpy as np
import pytest
import zarr
from PIL import Image
from sklearn.datasets import load_sample_images

from distfrag import Encoder, InputError, KMeans, NearestNeighbors, RobustKMeans, jobs, load, resources

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no card"),
    pytest.mark.filterwarnings("ignore:only .* clusters have rows", "ignore:the fit ignored"),
]


def rows_of(kind, n=60_000, d=200):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, d))[rng.integers(300, size=n)] + rng.normal(size=(n, d))
    if kind == "ties":
        return rng.integers(1, 4, (n, 7), np.uint8)
    if kind == "shifted":
        return rows + 1e7
    if kind == "wild":
        rows[::9001] *= 1e12
        return rows.astype(np.float32)
    return (rows * 15 + 128).clip(0, 255).astype(kind) if kind[0] == "u" else rows.astype(kind)


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr("distfrag._neighbours.card.rows.BATCH_ROWS", 22_000)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["float16", "float32", "uint8", "uint16", "ties", "shifted", "wild"])
def test_labels_and_neighbours_have_the_processors_bits(kind, metric):
    rows, weights = rows_of(kind), np.random.default_rng(1).integers(3, size=60_000)
    search = NearestNeighbors(5, metric=metric).fit(rows)
    with resources(device="cuda"):
        model = KMeans(1500, metric=metric, init=rows[:1500], max_iter=12, tol=0)
        labels, found = model.fit(rows, sample_weight=weights).labels_, search.kneighbors(rows[:700])
        score = model.score(rows, sample_weight=weights)
    np.testing.assert_array_equal(labels, model.predict(rows))
    np.testing.assert_allclose([-model.inertia_, score], model.score(rows, sample_weight=weights), rtol=1e-12)
    np.testing.assert_array_equal(found, search.kneighbors(rows[:700]))


@pytest.mark.parametrize("estimator", [KMeans, RobustKMeans])
def test_a_default_fit_repeats_and_streams_to_the_same_bits_and_agrees_with_the_processor(
    estimator, monkeypatch
):
    rows, model = rows_of("float16"), estimator(600, max_iter=15, random_state=0)
    plain = model.fit(rows).cluster_centers_
    with resources(device="cuda"):
        first, again = model.fit(rows).cluster_centers_, model.fit(rows).cluster_centers_
        monkeypatch.setattr("distfrag._runtime.cards.WORKING_BYTES", 1 << 50)
        np.testing.assert_array_equal(model.fit(rows).cluster_centers_, first)
    np.testing.assert_array_equal(again, first)
    np.testing.assert_allclose(first, plain, atol=1e-7)


def test_local_workers_take_the_card_and_give_the_same_bits(tmp_path):
    np.save(tmp_path / "rows.npy", rows_of("float16"))
    jobs.ingest(tmp_path / "rows.npy", rows := tmp_path / "rows.zarr", vectors=True)
    options = {"n_clusters": 600, "max_iter": 5, "metric": "cosine", "device": "cuda"}
    jobs.kmeans(rows, tmp_path / "a.zarr", **options)
    jobs.kmeans(rows, tmp_path / "b.zarr", workers=2, threads=2, **options)
    np.testing.assert_array_equal(*(load(tmp_path / each).cluster_centers_ for each in ("a.zarr", "b.zarr")))


def test_a_full_card_gets_one_line():
    rows = rows_of("float32")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)  # A limit of torch's allocator, in this process alone.
    try:
        with resources(device="cuda"), pytest.raises(InputError, match="the card is out of memory"):
            KMeans(1500, init=rows[:1500]).fit(rows)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def untrained_network(architecture, folder):
    timm, safetensors = pytest.importorskip("timm"), pytest.importorskip("safetensors.torch")
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0)
    safetensors.save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "num_classes": 0, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize("architecture", ["resnet18", "vit_tiny_patch16_224"])
def test_a_network_repeats_in_any_company_and_agrees_with_the_processor(architecture, tmp_path):
    network, photo = untrained_network(architecture, tmp_path), load_sample_images().images[0]
    crops = [photo[4 * number :, 9 * number :][:224, :224] for number in range(40)]
    plain = Encoder(network).transform(crops)
    with resources(device="cuda"):
        vectors = Encoder(network).transform(crops)
        np.testing.assert_array_equal(Encoder(network).transform(crops[:4:-1]), vectors[:4:-1])
    assert (np.linalg.norm(vectors - plain, axis=1) < 0.03 * np.linalg.norm(plain, axis=1)).all()
    (tmp_path / "crops").mkdir()
    for number, crop in enumerate(crops):
        Image.fromarray(crop).save(tmp_path / f"crops/{number:02}.png")
    jobs.features(tmp_path / "crops", tmp_path / "f.zarr", encoder=network, device="cuda")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "f.zarr/features")[:], vectors)
