import csv
import json
import sys

import numpy as np
import pytest
import xarray
from typer.testing import CliRunner

import distfrag
from distfrag import InputError, jobs
from distfrag._cli.app import app
from distfrag._methods.syntax.export import forest_json
from distfrag._runtime.tables import safe_text


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def numbers(cell):
    return set(map(int, cell.strip("[]").split()))


def test_labels_are_those_of_the_stores(finished, tmp_path):
    outcome = CliRunner().invoke(
        app, ["export", "labels", str(finished), "-o", str(tmp_path / "l.csv"), "--json"]
    )
    assert json.loads(outcome.stdout)["n_patches"] == 240
    rows, stored = rows_of(tmp_path / "l.csv"), xarray.open_zarr(finished / "kmeans.zarr").compute()
    code = distfrag.load(finished / "syntax.zarr").code_
    assert list(rows[0]) == [
        "patch",
        "file",
        "page",
        "top",
        "left",
        "cluster",
        "distance",
        "fragments",
        "top_labels",
        "held_out_distance",
    ]
    assert [int(row["patch"]) for row in rows] == list(range(240))
    assert [row["file"] for row in rows] == stored.files.values[stored.source].tolist()
    for column, name in {"top": "top", "left": "left", "cluster": "labels", "distance": "distance"}.items():
        np.testing.assert_array_equal([float(row[column]) for row in rows], stored[name])
    assert [numbers(row["fragments"]) for row in rows] == code.decode()
    assert [numbers(row["top_labels"]) for row in rows] == code.top_sets()
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())


@pytest.mark.parametrize(
    ("store", "last"),
    [("kmeans", "held_out_distance"), ("fragments", "fragments"), ("syntax", "top_labels")],
)
def test_one_store_and_a_span_of_patches(finished, tmp_path, store, last):
    jobs.export("labels", finished, tmp_path / "all.csv")
    jobs.export("labels", finished / f"{store}.zarr", tmp_path / "some.csv", patches="45:160")
    some, whole = rows_of(tmp_path / "some.csv"), rows_of(tmp_path / "all.csv")[45:160]
    assert list(some[0])[-1] == last
    assert some == [{name: row[name] for name in some[0]} for row in whole]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"])
def test_a_formula_becomes_text(name):
    assert safe_text(name) == "'" + name
    assert safe_text("/data/" + name) == "/data/" + name


def test_a_name_with_separators_stays_one_quoted_cell(finished, tmp_path):
    name = "a;=1+1\t=2\n=3.npy"
    np.save(tmp_path / name, np.arange(32, dtype=np.uint8).reshape(2, 4, 4))
    distfrag.ingest(tmp_path / name, tmp_path / "patches.zarr", axes="NYX")
    distfrag.Fragmenter().fit(tmp_path / "patches.zarr").save(tmp_path / "fragments.zarr")
    jobs.export("labels", tmp_path, tmp_path / "l.csv")
    assert f'0,"{tmp_path / name}",0' in (tmp_path / "l.csv").read_text("utf-8-sig")
    assert [row["page"] for row in rows_of(tmp_path / "l.csv")] == ["0", "1"]


def test_trees_and_grammar_are_the_models(finished, tmp_path):
    model = distfrag.load(finished / "syntax.zarr")
    jobs.export("trees", finished, tmp_path / "t.json")
    jobs.export("trees", finished, tmp_path / "t.jsonl", patches="99:")
    jobs.export("trees", finished, tmp_path / "one.json", patches="27")
    jobs.export("grammar", finished, tmp_path / "g.json")
    trees = json.loads((tmp_path / "t.json").read_text())
    assert [each["forest"] for each in trees] == [model.tree(i) for i in range(240)]
    assert (trees[27]["patch"], trees[27]["top"], trees[27]["left"]) == (27, 24, 36)
    assert list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines())) == trees[99:]
    assert json.loads((tmp_path / "one.json").read_text()) == [trees[27]]
    assert json.loads((tmp_path / "g.json").read_text()) == model.grammar() != {"levels": []}


def test_a_tree_deeper_than_the_recursion_limit():
    forest, depth = [], sys.getrecursionlimit() + 10
    for _ in range(depth):
        forest = [{"kind": "rule", "level": 1, "symbol": -1, "label": None, "children": forest}]
    opening = '{"kind":"rule","level":1,"symbol":-1,"label":null,"children":['
    assert forest_json(forest) == f"[{opening * depth}{']}' * depth}]"


def test_bad_exports_are_refused_and_lose_nothing(finished, tmp_path):
    output = tmp_path / "mine.csv"
    output.write_text("mine")
    for what, folder, patches, cause in [
        ("labels", finished, None, "pass `overwrite=True`"),
        ("pixels", finished, None, "must be one of"),
        ("labels", finished / "patches.zarr", None, "holds no labels"),
        ("trees", finished / "kmeans.zarr", None, "no syntax.zarr"),
        ("grammar", finished, "3", "does not apply"),
        *(("trees", finished, span, "within the 240 patches") for span in ("240", "5:5", "-1", "a:b")),
    ]:
        with pytest.raises(InputError, match=cause):
            jobs.export(what, folder, output, patches=patches)
    assert output.read_text() == "mine"
    jobs.export("labels", finished, output, patches=":2", overwrite=True)
    assert len(rows_of(output)) == 2
