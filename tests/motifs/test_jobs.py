import numpy as np
import pandas as pd
import pytest
import tifffile
from distributed import Client
from PIL import Image

import distfrag
from distfrag import InputError, jobs
from distfrag._answers.motifs.learning import rounds as learn
from distfrag._runtime.stores.store import open_store
from tests.motifs.making import places_in, stamped


def save(images, folder):
    folder.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"scène {number:02}.png")
    return folder


def fingerprint(out):
    return open_store(out / "motifs.zarr").fingerprint


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motifs")
    summary = jobs.motifs(save(stamped()[0], folder / "in"), folder / "out", max_size=32)
    return folder, summary


def test_the_command_finds_what_the_estimator_does(run, model, tmp_path):
    (folder, summary), (images, _, places) = run, stamped()
    assert [summary[name] for name in ("n_images", "n_motifs", "n_occurrences")] == [16, 2, 32]
    assert summary["covered_share"] == (model.predict(images) >= 0).mean()
    jobs.export("occurrences", folder / "out", tmp_path / "table.parquet")
    table = pd.read_parquet(tmp_path / "table.parquet")
    assert list(table)[:6] == ["motif", "file", "page", "top", "left", "error"]
    assert places_in(table, model) == sorted(places)
    assert [name[-12:] for name in table.file] == [f"scène {number:02}.png" for number in table.image]
    loaded = distfrag.load(folder / "out/motifs.zarr")
    assert loaded.occurrences(folder / "out/images.zarr").compute().file.tolist() == table.file.tolist()
    jobs.export("maps", folder / "out", tmp_path / "maps")
    (file,) = (tmp_path / "maps").rglob("*03*.tif")
    assert (tifffile.imread(file) == model.predict(images)[3]).all()


def test_motifs_are_exported_as_transparent_pictures(run, model, tmp_path):
    jobs.export("motifs", run[0] / "out", tmp_path / "pictures")
    picture = np.asarray(Image.open(tmp_path / "pictures/motif00001.png"))
    motif = model.motifs_[1]
    assert (picture[..., 3] == 255 * motif.support).all()
    assert (picture[..., 0] == motif.content)[motif.support].all()
    assert pd.read_csv(tmp_path / "pictures/motifs.csv")["count"].tolist() == [16, 16]


def test_apply_finds_them_in_new_files_and_sees_a_crop(run, model, tmp_path):
    images, _, places = stamped(3, seed=1)
    new = save([*images, images[1, :, 2:]], tmp_path / "new")
    jobs.apply(run[0] / "out/motifs.zarr", new, tmp_path / "new.zarr")
    for what in ("occurrences", "overlaps"):
        jobs.export(what, tmp_path / "new.zarr", tmp_path / f"{what}.csv")
    assert places_in(pd.read_csv(tmp_path / "occurrences.csv"), model)[:6] == sorted(places)
    overlaps = pd.read_csv(tmp_path / "overlaps.csv")[["image", "other_image", "top", "left", "error"]]
    assert overlaps.to_numpy().tolist() == [[1, 3, 0, 2, 0]]


def test_a_stopped_job_resumes_from_its_last_round_to_the_same_bits(run, tmp_path, monkeypatch):
    rounds, whole_round = [], learn._round

    def fail_once(sample, state, *more):
        rounds.append(state.number)
        if rounds == [0, 1, 2]:
            raise OSError("lost")
        return whole_round(sample, state, *more)

    monkeypatch.setattr(learn, "_round", fail_once)
    with pytest.raises(OSError, match="lost"):
        jobs.motifs(run[0] / "in", tmp_path, max_size=32, threads=1)
    jobs.motifs(run[0] / "in", tmp_path, max_size=32, threads=3)
    assert rounds[:4] == [0, 1, 2, 2]
    assert fingerprint(tmp_path) == fingerprint(run[0] / "out")


def test_workers_give_the_same_bits(run, tmp_path):
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **options):
        jobs.motifs(run[0] / "out/images.zarr", tmp_path, max_size=32)
    assert fingerprint(tmp_path) == fingerprint(run[0] / "out")


def test_too_little_memory_is_refused_before_anything_is_written(run, tmp_path):
    with pytest.raises(InputError, match="needs"):
        jobs.motifs(run[0] / "in", tmp_path / "out", memory="400MB")
    assert not (tmp_path / "out").exists()
