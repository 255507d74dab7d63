"""Stores of every released format version open, whole, and still say what they said then."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import distfrag
from distfrag._kinds import KINDS
from distfrag._runtime.stores.store import FORMAT_VERSION
from tests.jobs.harness import distfrag_here
from tests.storage.released.make import (
    COMMANDS,
    SCENE,
    WITH_MAPS,
    meaning,
    more_meaning,
    run_command,
    stamps,
    store_of,
    third_meaning,
)

SINCE_3 = {"thumbnails", "review"}


def unpack(version, folder):
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{version}.zip")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stores(request, tmp_path):
    return unpack(request.param, tmp_path)


@pytest.fixture(params=range(2, FORMAT_VERSION + 1))
def more(request, tmp_path):
    return unpack(request.param, tmp_path) / "more"


def test_they_say_what_they_said(stores):
    kinds = set()
    for store in stores.glob("*.zarr"):
        kinds.add(distfrag_here("info", store, "--verify")["kind"])
        found = meaning(store)
        with np.load(store.with_suffix(".npz")) as expected:
            for name, array in expected.items():
                np.testing.assert_array_equal(found[name], array, f"{name} of {store.name}", strict=True)
    assert kinds == {"patches", "kmeans", "fragments", "syntax"}


def test_their_commands_find_their_work_done(stores):
    before = {file: file.read_bytes() for file in stores.glob("*.zarr/zarr.json")}
    for command in COMMANDS:
        words = command.split()
        if SCENE not in words and (stores / f"{words[words.index('-o') + 1][1:]}.zarr").exists():
            run_command(command, stores)
    assert {file: file.read_bytes() for file in before} == before


def test_their_models_still_work(stores):
    patches = distfrag.open_patches(stores / "patches.zarr").values
    clusters, codebook, grammar = (
        distfrag.load(stores / f"{name}.zarr") for name in ("kmeans", "fragments", "syntax")
    )
    np.testing.assert_array_equal(clusters.predict(patches), clusters.labels_)
    errors = np.square(codebook.encode(patches).decode() - patches.astype(float))
    assert errors.mean(axis=(1, 2)).max() <= codebook.alpha_
    assert grammar.levels_
    assert grammar.encode(codebook.code_).top_sets() == grammar.code_.top_sets()
    assert distfrag_here("report", stores)["n_patches"] == len(patches)


def test_the_later_kinds_say_what_they_said(more):
    kinds = {distfrag_here("info", store, "--verify")["kind"] for store in more.rglob("*.zarr")}
    assert kinds | {"fragments", "syntax"} == set(KINDS) - SINCE_3 - {
        "neighbours"
    }  # That one ends with its job.
    found = more_meaning(more)
    with np.load(more / "meaning.npz") as expected:
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, name, strict=True)


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_the_stores_of_version_3_say_what_they_said(version, tmp_path):
    third = unpack(version, tmp_path) / "third"
    assert {distfrag_here("info", store, "--verify")["kind"] for store in third.rglob("*.zarr")} >= SINCE_3
    found = third_meaning(third)
    with np.load(third / "meaning.npz") as expected:
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, name, strict=True)


@pytest.mark.parametrize("kind", WITH_MAPS)
def test_their_models_map_their_images_as_they_did(more, kind):
    model = distfrag.load(store_of(kind, more))
    maps = (model.maps if kind == "novelty" else model.predict)(more / "images.zarr")
    with np.load(more / "meaning.npz") as expected:
        assert len(np.unique(expected[f"{kind} maps"])) > 1
        np.testing.assert_array_equal(maps, expected[f"{kind} maps"])


def test_a_detector_that_has_vectors_but_no_words_scores_as_it_did(tmp_path):
    """`NoveltyDetector("pixels", 0.2, size=2)`, fitted on the stamps before encoders joined the words."""
    model = distfrag.load(unpack("3-early-novelty", tmp_path) / "novelty.zarr")
    np.testing.assert_allclose(model.score_samples(stamps()[:, ::-1]), np.load(tmp_path / "scores.npy"), 1e-5)
