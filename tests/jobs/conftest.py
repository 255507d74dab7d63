import contextlib

import pytest

from benchmarks.commands import CASES, make_inputs
from tests.jobs.harness import distfrag_here


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A folder in which every case has run."""
    folder = tmp_path_factory.mktemp("finished")
    make_inputs(folder, 64)
    with contextlib.chdir(folder):
        for case in CASES.values():
            distfrag_here(*case.arguments())
    return folder
