import numpy as np
import pytest
import zarr

import distfrag
from distfrag import jobs
from distfrag.jobs import _demo_pictures as demo_pictures
from tests.report.runs import data_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, jobs.demo(folder, threads=2)


def test_the_demo_finds_the_letters_and_the_flaws(demo):
    motifs, segments, novelty = data_of(demo[0] / "report.html")["results"]
    letters = set("".join(demo_pictures._WORDS))
    assert len(letters) <= motifs["allMotifs"] <= len(letters) + 6
    assert max(len(rule["motifs"]) for rule in motifs["rules"]) >= 5
    assert all(segment["crops"] for segment in segments["segments"])
    scores = zarr.open(demo[0] / "novelty.zarr")["score"][:]
    assert set(np.argsort(-scores)[:4]) == set(demo_pictures._FLAWS)
    assert novelty["ranked"]["length"] == len(scores)


def test_the_demo_holds_the_released_run_and_is_not_done_twice(demo):
    folder, summary = demo
    labels = np.asarray(distfrag.load(folder / "kmeans.zarr").labels_)
    assert (len(labels), labels.max()) == (3536, 31)
    again = jobs.demo(folder, threads=1)
    assert again == summary | {
        "kmeans": summary["kmeans"] | {"resumed_from_step": summary["kmeans"]["n_iter"]}
    }
    settings = {"size": 24, "stride": 12, "channels": "rgb", "n_clusters": 32, "fragment_sample": 1000}
    assert jobs.run(demo_pictures.PHOTOS, folder, **settings).items() <= again.items()
