"""Vectors as other programs save them."""

import datetime
import pathlib
import sys
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import xarray

from distfrag import InputError, jobs, open_patches
from distfrag._data.rows.opening import open_rows
from tests.vectors.test_ingest import as_lists, vectors

X = vectors(5, "float32")
COORDS = np.array([[0, 10], [256, 10], [512, 10], [0, 266], [70_000, 266]])


@pytest.fixture
def read(tmp_path):
    def read(name, **options):
        jobs.ingest(tmp_path / name, tmp_path / "out/v.zarr", vectors=True, overwrite=True, **options)
        return open_patches(tmp_path / "out/v.zarr").compute()

    return read


def test_numbered_files_come_by_number_also_in_an_archive_or_a_list(tmp_path, read):
    (tmp_path / "in").mkdir()
    for number in range(12):
        np.save(tmp_path / f"in/emb_{number}.npy", np.full(3, number, np.float32))
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "in", "in")
    (tmp_path / "list.txt").write_text("\n".join(map(str, (tmp_path / "in").iterdir())))
    for name in ("in", "all.tar.gz", "list.txt"):
        assert read(name)[:, 0].values.tolist() == list(range(12))


def test_a_virtual_array_gives_its_sources(tmp_path, read):
    h5py = pytest.importorskip("h5py")
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for name, rows in (("a", slice(0, 2)), ("b", slice(2, 5))):
        with h5py.File(tmp_path / f"{name}.h5", "w") as part:
            part[name] = X[rows]
        layout[rows] = h5py.VirtualSource(f"{name}.h5", name, X[rows].shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("emb", layout)
    np.testing.assert_array_equal(read("all.h5"), X)
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=r"partly in b\.h5"):
        read("all.h5")


def test_packed_values_are_unpacked_and_missing_ones_refused(tmp_path, read):
    packing = {"emb": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32768}}
    data = xarray.Dataset({"emb": (("row", "value"), X.copy())})
    data.to_zarr(tmp_path / "a.zarr", encoding=packing, consolidated=False)
    np.testing.assert_allclose(read("a.zarr"), X, atol=0.0006)
    data["emb"][2, 1] = np.nan
    data.to_zarr(tmp_path / "b.zarr", encoding=packing, consolidated=False)
    with pytest.raises(InputError, match="row 2 contains NaN"):
        read("b.zarr")
    np.save(tmp_path / "c.npy", np.nan_to_num(data["emb"].values, nan=np.finfo("f4").min))
    with pytest.raises(InputError, match=r"row 2 contains -3\.40282e\+38"):
        read("c.npy")


def spark_vector(row, is_sparse):
    if not is_sparse:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    return {
        "type": 0,
        "size": len(row),
        "indices": row.nonzero()[0].tolist(),
        "values": row[row != 0].tolist(),
    }


SPARSE = X.clip(0)


@pytest.mark.parametrize(
    "columns",
    [
        {"e": pa.array(SPARSE.tolist(), pa.list_view(pa.float32()))},
        {"e": pa.array(SPARSE.tolist(), pa.large_list_view(pa.float32()))},
        {"e": [spark_vector(row, number % 2) for number, row in enumerate(SPARSE)]},
        {"e": pa.FixedShapeTensorArray.from_numpy_ndarray(SPARSE)},
        {"score": X[:, 0], **{f"emb_{number}": column for number, column in enumerate(SPARSE.T)}},
    ],
)
def test_parquet_columns(tmp_path, read, columns):
    try:
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=3)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write such a column")
    np.testing.assert_array_equal(read("a.parquet"), SPARSE)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([1.0, 2.0], [1, 2]),
        ([1.0, 2.5], ["1", "2.5"]),
        ([b"ab", b"\xff\x00"], ["ab", "ff00"]),
        ([datetime.date(2024, 1, 2)] * 2, ["2024-01-02"] * 2),
        (pa.array(["a", "b"]).dictionary_encode(), ["a", "b"]),
    ],
)
def test_ids_of_any_type(tmp_path, read, ids, expected):
    pq.write_table(pa.table({"id": ids, "e": as_lists(X[:2])}), tmp_path / "a.parquet", row_group_size=1)
    assert read("a.parquet").id.values.tolist() == expected


def test_long_ids_make_blocks_small_also_when_stores_are_joined(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, emb=vectors(500), id=np.array([name * 10_000] * 500, "S"))
        jobs.ingest(tmp_path / f"{name}.npz", tmp_path / f"{name}.zarr", vectors=True)
    rows = open_rows([tmp_path / "a.zarr", tmp_path / "b.zarr"])
    assert rows.block_rows == open_rows(tmp_path / "a.zarr").block_rows == 419
    assert rows.origins.take(np.array([499, 500]))["id"].tolist() == ["a" * 10_000, "b" * 10_000]


def test_coords_are_the_places_in_the_table_of_labels(tmp_path, read):
    with pytest.importorskip("h5py").File(tmp_path / "slide.h5", "w") as file:
        file["features"], file["coords"] = X, COORDS
    np.testing.assert_array_equal(read("slide.h5"), X)
    jobs.kmeans(tmp_path / "out/v.zarr", tmp_path / "out/kmeans.zarr", 2, loss="squared")
    jobs.export("labels", tmp_path / "out", tmp_path / "labels.csv")
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "labels.csv")[["left", "top"]], COORDS)
    assert jobs.report(tmp_path / "out")["n_patches"] == 5


def test_clusters_are_laid_out_by_their_coords_with_a_pixel_for_each_tile(tmp_path, read, caplog):
    (tmp_path / "slides").mkdir()
    kinds = np.array([0, 1, 1, 0, 1, 0])
    # The last two tiles of a slide are of another piece of tissue, which has its own grid.
    coords = [[300, 10], [556, 10], [812, 10], [300, 266], [1400, 500], [310, 20]]
    np.savez(tmp_path / "slides/a", features=100.0 * kinds[:, None] + np.eye(6), coords=coords)
    np.savez(tmp_path / "slides/b", features=np.full((1, 6), 100.0), coords=[[256, 200_000]])
    read("slides")
    jobs.kmeans(tmp_path / "out/v.zarr", tmp_path / "out/kmeans.zarr", 2, loss="squared")
    jobs.export("maps", tmp_path / "out", tmp_path / "maps")
    assert "are not shown: 1" in caplog.text
    with rasterio.open(tmp_path / "maps/a.tif") as file:
        first, transform = file.read(1), file.transform
    zero, one = first[0, 1:3]
    assert {zero, one} == {0, 1}
    assert first.tolist() == [[-1, zero, one, one, -1, -1], [-1, zero, *[-1] * 4], [*[-1] * 5, one]]
    assert transform[:6] == (256, 0, 44, 0, 256, 10)
    with rasterio.open(tmp_path / "maps/b.tif") as file:
        assert np.argwhere(file.read(1) == one).tolist() == [[781, 1]]


def test_coords_in_a_group_in_a_batch_of_one_or_alone(tmp_path, read):
    np.savez(tmp_path / "group", **{"slide/features": X, "slide/coords": COORDS})
    np.savez(tmp_path / "batch", features=X[None], coords=COORDS[None].astype(float))
    for found in map(read, ("group.npz", "batch.npz")):
        np.testing.assert_array_equal(found, X)
        np.testing.assert_array_equal(np.column_stack([found.left, found.top]), COORDS)
    np.savez(tmp_path / "alone", coords=COORDS)
    with pytest.raises(InputError, match="but for coords"):
        read("alone.npz")


@pytest.mark.parametrize("is_zip", [True, False])
def test_tensors(tmp_path, read, is_zip):
    torch = pytest.importorskip("torch")
    rounded = torch.tensor(X, requires_grad=True).bfloat16()
    options = {"_use_new_zipfile_serialization": is_zip}
    torch.save(torch.tensor(X.T.copy()).T.half(), tmp_path / "a.pt", **options)
    np.testing.assert_array_equal(read("a.pt").values, X.astype(np.float16), strict=True)
    content = {"features": rounded, "coords": torch.tensor(COORDS), "id": list("abcde"), "level": 0}
    torch.save(content, tmp_path / "b.pt", **options)
    found = read("b.pt")
    np.testing.assert_array_equal(found.values, rounded.detach().float().numpy(), strict=True)
    np.testing.assert_array_equal(np.column_stack([found.left, found.top]), COORDS)
    assert found.id.values.tolist() == list("abcde")


def test_no_code_in_a_file_of_tensors_is_run(tmp_path, read):
    class Call:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    pytest.importorskip("torch").save({"features": Call()}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="holds more than tensors"):
        read("a.pt")
    assert not (tmp_path / "ran").exists()


def test_without_torch_one_line_names_the_extra(tmp_path, read, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "a.pt").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"^cannot read .*a\.pt: .*install 'distfrag\[networks\]'$"):
        read("a.pt")
