"""Real pretrained networks, which are downloaded from the Hugging Face hub on the first run."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from PIL import Image
from sklearn.datasets import load_sample_images

import distfrag
from distfrag import Encoder, InputError, NoveltyDetector, Segmenter, jobs
from distfrag._data.images import tiling
from distfrag._runtime.memory import process_bytes
from tests.jobs.harness import assert_same_store
from tests.words.pictures import surface, two_workers

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
hub = pytest.importorskip("huggingface_hub")

RESNET, DINOV2 = "timm/resnet18.a1_in1k", "timm/vit_small_patch14_dinov2.lvd142m"
PHOTOS = [each[::2, ::2] for each in load_sample_images().images]


def cosines(first, second):
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(tmp_path / f"photos/{number}.png")
    return tmp_path / "photos"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "network").mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(hub.hf_hub_download(RESNET, name), tmp_path / "network" / name)
    return tmp_path / "network"


@pytest.mark.parametrize(("name", "options"), [(RESNET, {}), (DINOV2, {"img_size": 224})])
def test_vectors_are_those_of_a_plain_loop_with_timms_own_preprocessing(name, options):
    network = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **options).eval()
    config = timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=network)
    with torch.inference_mode():
        expected = network(
            torch.stack([timm.data.create_transform(**config)(Image.fromarray(each)) for each in PHOTOS])
        )
    threads = torch.get_num_threads()
    assert cosines(Encoder(name).transform(PHOTOS), expected.numpy()).min() > 0.99
    assert torch.get_num_threads() == threads


def test_a_vector_depends_on_neither_company_nor_type_nor_tiles(monkeypatch):
    grey, encoder = [each[..., 1] for each in PHOTOS], Encoder(RESNET, 96)
    vectors = encoder.transform(grey)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(encoder)).transform(grey[1:]), vectors[1:])
    np.testing.assert_array_equal(
        Encoder(RESNET, 96).transform([np.dstack([each] * 3) for each in grey]), vectors
    )
    assert (
        cosines(Encoder(RESNET, 96).transform([each * np.uint16(257) for each in grey]), vectors).min()
        > 0.999
    )
    monkeypatch.setattr(tiling, "_LARGEST_SIDE", 128)
    assert cosines(encoder.transform(grey), vectors).min() > 0.999


def test_a_store_replays_its_network_on_workers_and_refuses_other_weights(photos, folder, tmp_path):
    jobs.features(photos, tmp_path / "f.zarr", encoder=str(folder), size=64, threads=1)
    with two_workers():
        jobs.features(photos, tmp_path / "workers.zarr", encoder=str(folder), size=64)
    assert_same_store(tmp_path / "f.zarr", tmp_path / "workers.zarr")
    jobs.apply(tmp_path / "f.zarr", photos, tmp_path / "again.npy")
    np.testing.assert_array_equal(
        np.load(tmp_path / "again.npy"), zarr.open(tmp_path / "f.zarr")["features"][:]
    )
    np.testing.assert_array_equal(np.load(tmp_path / "again.npy"), Encoder(RESNET, 64).transform(PHOTOS))

    from distfrag._encoders.networks import running

    running._kept.cache_clear()
    with open(folder / "model.safetensors", "ab") as file:
        file.write(b" ")
    with pytest.raises(InputError, match="other weights than those of the fit"):
        distfrag.load(tmp_path / "f.zarr").transform(PHOTOS)


def test_only_safetensors_and_timms_own_architectures_are_loaded(folder):
    config = json.loads((folder / "config.json").read_text())
    for changed, cause in [
        ({**config, "architecture": f"hf-hub:{RESNET}"}, "cannot be built"),
        ({"model_type": "dinov2"}, "is not one of timm"),
    ]:
        (folder / "config.json").write_text(json.dumps(changed))
        with pytest.raises(InputError, match=cause):
            Encoder(folder).transform(PHOTOS)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        Encoder(folder).transform(PHOTOS)


def test_a_model_that_cannot_be_fetched_gets_one_line(monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(
        InputError, match=r"^cannot fetch config\.json of timm/none from the Hugging Face hub.*$"
    ):
        Encoder("timm/none").transform(PHOTOS)


def test_the_plan_counts_the_network(photos, tmp_path):
    jobs.features(photos, tmp_path / "pixels.npy", encoder="pixels", memory=process_bytes() + 220_000_000)
    with pytest.raises(InputError, match="needs"):
        jobs.features(photos, tmp_path / "f.npy", encoder=RESNET, memory=process_bytes() + 220_000_000)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a card")
def test_a_missing_card_is_refused_before_anything_is_written(photos, tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="needs a card"):
        jobs.features(photos, tmp_path / "f.zarr", encoder=RESNET, device="cuda")
    assert list(tmp_path.iterdir()) == [photos]


@pytest.mark.parametrize(("name", "size"), [(RESNET, 128), ("dinov2", 112)])
def test_a_flaw_is_suspect_and_its_map_shows_where(name, size, tmp_path):
    NoveltyDetector(name, size=size, random_state=0).fit(list(map(surface, range(20)))).save(
        tmp_path / "model.zarr"
    )
    model, flawed = distfrag.load(tmp_path / "model.zarr"), surface(30, flaw=(20, 60))
    assert model.predict([flawed]).tolist() == [-1]
    assert (
        np.abs(np.subtract(np.unravel_index(model.maps([flawed])[0].argmax(), (64, 80)), (20, 60))).max()
        <= 10
    )
    assert model.get_params()["size"] == size


def test_a_flower_is_taught_from_two_strokes_and_found_without_any():
    flower, marks = PHOTOS[1], np.full(PHOTOS[1].shape[:2], -1)
    marks[80:83, 130:190], marks[20:23, 10:70] = 7, 3
    is_petal = flower[..., 0] > 100
    (taught,) = Segmenter(encoder="dinov2", size=224, random_state=0).fit_predict([flower], labels=[marks])
    assert (taught == np.where(is_petal, 7, 3)).mean() > 0.9
    (found,) = Segmenter(2, encoder="dinov2", size=224, per_image=True, random_state=0).fit_predict([flower])
    assert (found == is_petal).mean() > 0.9
