"""Our own tables, given back as inputs."""

import os
import tarfile

import imagecodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distfrag import InputError, ingest, jobs
from distfrag._data.rows.opening import open_rows
from tests.images.making import assert_same, noise, pages, run, save

ODD_NAMES = ['"quoted".png', "#1.png", "=A1.png", "a::b.png", "a;b,c\t.png", os.fsdecode(b"caf\xe9.png")]
ODD_NAMES += ["cr\r.png", "ends in a space ", "line\nbreak.png", "star*[1].png", "\\xe9.png"]


@pytest.mark.parametrize("table", ["labels.csv", "labels.parquet"])
def test_an_exported_table_reads_back_whatever_its_names(tmp_path, table):
    for seed, name in enumerate(ODD_NAMES):
        save(tmp_path / "in" / name, noise(4, 4, seed=seed), format="PNG")
    with tarfile.open(tmp_path / "in/x::y.tar", "w") as archive:
        archive.add(tmp_path / "in" / ODD_NAMES[5], ODD_NAMES[5])
    ingest(tmp_path / "in", tmp_path / "run/patches.zarr", size=2)
    jobs.kmeans(tmp_path / "run/patches.zarr", tmp_path / "run/kmeans.zarr", 2, loss="squared")
    jobs.export("labels", tmp_path / "run", tmp_path / table)
    listed = run(tmp_path / table)
    assert (listed["n_files"], listed["passed_over"]) == (len(ODD_NAMES) + 1, {})
    assert_same(listed["patches"], pages(tmp_path / "in"))


@pytest.fixture
def review(tmp_path):
    stack = noise(7, 6, 6)
    np.save(tmp_path / "stack.npy", stack[2:])
    files = [save(tmp_path / f"{number}.png", stack[number]) for number in range(2)]
    table = {
        "file": list(map(str, [*files, *[tmp_path / "stack.npy"] * 5, tmp_path / "unreadable.png"])),
        "page": [0, 0, 0, 1, 2, 3, 4, 0],
        "keep": [False, True, False, True, True, False, True, False],
        "match": str(files[0]),
    }
    return pd.DataFrame(table), stack[[1, 3, 4, 6]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_verdicts_names_the_pages_to_keep(tmp_path, review, suffix):
    table, kept = review
    getattr(table, f"to_{suffix}")(path := tmp_path / f"review.{suffix}", index=False)
    result = run(path)
    assert_same(result["patches"], kept)
    assert result["page"].tolist() == [0, 1, 2, 4]
    ingest(path, tmp_path / "run/images.zarr", images=True)
    assert_same(open_rows(tmp_path / "run/images.zarr").read(0), kept.reshape(4, -1))
    table.loc[2, "keep"] = True
    getattr(table, f"to_{suffix}")(path, index=False)
    with pytest.raises(InputError, match="other work"):
        ingest(path, tmp_path / "run/images.zarr", images=True)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("keep", "maybe", "line 5 .* 'maybe' in its column 'keep'"),
        ("page", "two", "line 5 .* 'two' in its column 'page'"),
        ("page", "5", "stack.npy: a list asks for its page 5, of 0 to 4"),
    ],
)
def test_an_unclear_verdict_is_refused(tmp_path, review, column, value, message):
    table = review[0].astype(str)
    table.loc[3, column] = value
    table.to_csv(tmp_path / "review.csv", index=False)
    with pytest.raises(InputError, match=message):
        run(tmp_path / "review.csv")


@pytest.mark.parametrize("cell", [lambda data: data, lambda data: {"bytes": data, "path": "a.png"}])
def test_a_column_may_hold_several_images_in_each_row(tmp_path, cell):
    images = noise(12, 4, 4)
    cells = [cell(imagecodecs.png_encode(image)) for image in images]
    pq.write_table(pa.table({"images": [[], cells[:11], None, cells[11:]]}), tmp_path / "a.parquet")
    result = run(tmp_path / "a.parquet")
    assert_same(result["patches"], images)
    assert result["files"][10].endswith("a.parquet::images/1/10")
    assert_same(pages(result["files"][10]), images[10:11])
