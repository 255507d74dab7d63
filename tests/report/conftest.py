import pytest

from tests.report.runs import run, save_scenes


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole run of 240 patches, which no test may change. Its stores have several blocks."""
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 50)
        return run(save_scenes(folder / "images"), folder / "run")
