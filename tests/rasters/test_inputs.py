"""Commands that ingest for the user."""

import numpy as np
import pytest

from distfrag import InputError, jobs
from distfrag._runtime.stores.store import open_store
from tests.images.making import noise, save


@pytest.fixture
def folder(tmp_path):
    for seed in range(3):
        save(tmp_path / f"in/{seed}.png", noise(48, 48, seed=seed))
    return tmp_path / "in"


def test_an_icon_and_a_cut_file_are_skipped_and_named(folder, tmp_path):
    save(folder / "icon.png", noise(4, 4, 3))
    with pytest.raises(InputError, match=r"icon\.png is 4x4, smaller than a window"):
        jobs.segment(folder, tmp_path / "refused", 2)
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:600])
    summary = jobs.segment(folder, tmp_path / "out", 2, on_error="skip")
    skipped = {each["file"].rpartition("/")[2]: each["kind"] for each in summary["ingest"]["skipped"]}
    assert (summary["n_images"], skipped["icon.png"], len(skipped)) == (3, "too_small", 2)
    assert open_store(tmp_path / "out/images.zarr").summary["n_channels"] == 1
    assert "cut.png" in (tmp_path / "out/report.html").read_text("utf-8")


def test_images_are_read_with_the_channels_of_the_normal_ones(folder, tmp_path):
    save(tmp_path / "new/rgb.png", np.dstack([noise(48, 48, seed=5)] * 3))
    summary = jobs.novelty(tmp_path / "new", tmp_path / "out", normal=folder)
    assert open_store(tmp_path / "out/images.zarr").summary["n_channels"] == 1
    assert "colour was turned to grey" in summary["ingest"]["notes"][0]["note"]
