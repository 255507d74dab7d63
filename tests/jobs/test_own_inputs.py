"""No file that a job writes may take the place of one that it reads, however that one was named."""

import contextlib
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.commands import CASES, Case
from distfrag import InputError
from distfrag._cli.app import app

ON_FILES = {name: case for name, case in CASES.items() if case.input == "scene.png" and "apply" not in name}
ON_FILES["features"] = Case("features {} --grid 1", "scene.png", "f.npy", "")
BESIDE_STORES = {"f.npy": ["f.npy", "f.npy.csv"]}


def files_written(case):
    if case.output.endswith(".zarr"):
        return []
    return BESIDE_STORES.get(case.output, [f"{case.output}/report.html"])


def by_name(path):
    return path


def by_pattern(path):
    return f"{path[:-1]}?"


def by_list(path):
    Path("list.txt").write_text(f"{path}\n")
    return "list.txt"


def by_link(path):
    Path("link.png").symlink_to(path)
    return "link.png"


@pytest.mark.parametrize("naming", [by_name, by_pattern, by_list, by_link])
@pytest.mark.parametrize(
    ("name", "path"), [(name, path) for name, case in ON_FILES.items() for path in files_written(case)]
)
def test_an_input_in_the_place_of_an_output_is_refused(name, path, naming, finished, tmp_path):
    case = ON_FILES[name]
    with contextlib.chdir(tmp_path):
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(finished / "scene.png", path)  # Files are known by their content.
        line = Case(case.line, naming(path), case.output, "").arguments("--overwrite")
        with pytest.raises(InputError, match=r"its own input|is never overwritten"):
            CliRunner().invoke(app, line, catch_exceptions=False)
        assert Path(path).read_bytes() == (finished / "scene.png").read_bytes()
        assert not list(tmp_path.rglob("*.zarr"))  # It was refused before any work.
