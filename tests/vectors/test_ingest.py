import io

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from distfrag import InputError, jobs, open_patches
from distfrag._runtime.stores import arrays

SIZES = (70, 0, 3, 500, 1, 130)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks, reading steps and tasks then all end in the middle of files."""
    monkeypatch.setattr(arrays, "_MAX_BLOCK_ROWS", 64)
    monkeypatch.setattr("distfrag._data.ingest.vectors.tables.STEP_BYTES", 1000)
    monkeypatch.setattr("distfrag._data.ingest.vectors.parquet.STEP_BYTES", 1000)
    monkeypatch.setattr("distfrag._data.ingest.vectors.job._LEAST_BLOCKS_PER_TASK", 2)


def vectors(n, dtype="float16", d=6):
    return np.random.default_rng(n).standard_normal((n, d)).astype(dtype)


def as_lists(X, fixed=False):
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    return lists if fixed else lists.cast(pa.list_(lists.type.value_type))


def save_parquet(path, X, ids, **options):
    table = pa.table({"key": pa.array(ids, pa.string()), "emb": as_lists(X, **options)})
    pq.write_table(table, f"{path}.parquet", row_group_size=150)


def save_hdf5(path, X, ids):
    h5py = pytest.importorskip("h5py")
    with h5py.File(f"{path}.h5", "w") as file:
        file.create_dataset("train/emb", data=X, chunks=(min(len(X), 90), 3) if len(X) else None)
        file.create_dataset("key", data=ids, shape=len(ids), dtype=h5py.string_dtype())


def save_zarr(path, X, ids):
    group = zarr.open_group(f"{path}.zarr", mode="w")
    group.create_array("emb", shape=X.shape, dtype=X.dtype, chunks=(200, 6))[:] = X
    group.create_array("key", shape=(len(X),), dtype=str, chunks=(500,))[:] = np.array(ids, object)


WITH_IDS = {
    "parquet": save_parquet,
    "parquet of fixed lists": lambda *given: save_parquet(*given, fixed=True),
    "hdf5": save_hdf5,
    "zarr": save_zarr,
}
WITHOUT_IDS = {
    "npy": lambda path, X, _: np.save(path, X),
    "column-major big-endian npy": lambda path, X, _: np.save(path, np.asfortranarray(X.astype(">f2"))),
    "pooled npy": lambda path, X, _: np.save(path, X[:, :, None, None]),
    "zarr array": lambda path, X, _: zarr.create_array(f"{path}.zarr", data=X, chunks=(200, 6)),
}


@pytest.mark.parametrize("form", [*WITH_IDS, *WITHOUT_IDS])
def test_unequal_shards_keep_their_values_type_and_origins(tmp_path, form):
    (shards := tmp_path / "shards").mkdir()
    (shards / "_SUCCESS").touch()
    ids = [[f"é{number}-{row}" for row in range(n)] for number, n in enumerate(SIZES)]
    for number, n in enumerate(SIZES):
        (WITH_IDS | WITHOUT_IDS)[form](shards / f"part{number}", vectors(n), ids[number])
    summary = jobs.ingest(
        shards, shards / "v.zarr", vectors=True, id_column="key" if form in WITH_IDS else None
    )
    found = open_patches(shards / "v.zarr").compute()
    assert (summary["n_patches"], found.dtype) == (sum(SIZES), np.float16)
    np.testing.assert_array_equal(found, np.concatenate(list(map(vectors, SIZES))))
    origins = [
        (found.files[s].rpartition("/")[2][:5], p)
        for s, p in zip(found.source.data, found.page.data, strict=True)
    ]
    assert origins == [(f"part{number}", row) for number, n in enumerate(SIZES) for row in range(n)]
    expected = [each for some in ids for each in some] if form in WITH_IDS else list(range(sum(SIZES)))
    assert found.id.data.tolist() == expected
    assert (
        jobs.ingest(shards, shards / "v.zarr", vectors=True, id_column="key" if form in WITH_IDS else None)
        == summary
    )


def test_a_url_and_a_glob(tmp_path):
    system = fsspec.filesystem("memory")
    for number in (1, 2):
        np.save(content := io.BytesIO(), vectors(number))
        system.pipe(f"/{tmp_path.name}/emb{number}.npy", content.getvalue())
    system.pipe(f"/{tmp_path.name}/labels.npy", b"other")
    jobs.ingest(f"memory://{tmp_path.name}/emb*.npy", tmp_path / "v.zarr", vectors=True)
    np.testing.assert_array_equal(open_patches(tmp_path / "v.zarr"), np.vstack([vectors(1), vectors(2)]))


def test_a_column_named_id_is_taken_and_mixed_types_lose_nothing(tmp_path, caplog):
    ids = np.array([2**63 + 1, 7], np.uint64)
    for name, dtype in (("a", "float16"), ("b", "float32")):
        pq.write_table(
            pa.table({"id": ids, "emb": as_lists(vectors(2, dtype))}), tmp_path / f"{name}.parquet"
        )
    jobs.ingest(tmp_path / "*.parquet", tmp_path / "v.zarr", vectors=True)
    found = open_patches(tmp_path / "v.zarr").compute()
    assert found.id.data.tolist() == 2 * ids.tolist()
    np.testing.assert_array_equal(found, np.vstack([vectors(2), vectors(2, "float32")]), strict=True)
    assert "all are stored as float32" in caplog.text


def spoilt(value):
    X = vectors(300)
    X[257, 2] = value
    return X


def rows_with(odd):
    return pa.table({"emb": [[1.0] * 6] * 257 + [odd]})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (spoilt(np.nan), {}, "b.npy: row 257 contains NaN"),
        (spoilt(np.inf), {}, "b.npy: row 257 contains infinity"),
        (vectors(5, d=7), {}, "row 0 of .*b.npy has 7 values, but row 0 of .*a.npy has 6"),
        (np.zeros((4, 6, 6)), {}, r"b.npy: its shape is \(4, 6, 6\)"),
        (np.array([[1], [1, 2]], object), {}, "b.npy: it holds Python objects"),
        (vectors(5, "complex64"), {}, "b.npy: its vectors are of type complex64"),
        (vectors(5), {"id_column": "id"}, "a.npy: it is a single array, without columns"),
        (vectors(5), {"size": 8}, "`size` is for images"),
        (b"", {}, "cannot read .*b.npy"),
        (rows_with(None), {}, "b.parquet: the vector of row 257 is null"),
        (rows_with([1.0] * 5 + [None]), {}, "b.parquet: the vector of row 257 has a null"),
        (rows_with([1.0]), {}, "b.parquet: row 257 has 1 values but row 0 has 6"),
        (pa.table({"x": [[1.0] * 6], "y": [[1.0] * 6]}), {}, r"several columns of vectors \('x', 'y'\)"),
        (pa.table({"caption": ["a cat"]}), {}, r"b.parquet: none of its columns \('caption'\)"),
    ],
)
def test_a_bad_file_is_named_and_the_mended_one_needs_no_overwrite(tmp_path, content, options, message):
    np.save(tmp_path / "a.npy", vectors(200))
    if isinstance(content, pa.Table):
        pq.write_table(content, bad := tmp_path / "b.parquet", row_group_size=100)
    elif isinstance(content, bytes):
        (bad := tmp_path / "b.npy").write_bytes(content)
    else:
        np.save(bad := tmp_path / "b.npy", content)
    with pytest.raises(InputError, match=message) as raised:
        jobs.ingest(tmp_path, tmp_path / "v.zarr", vectors=True, **options)
    assert "\n" not in str(raised.value)
    bad.unlink()
    assert jobs.ingest(tmp_path, tmp_path / "v.zarr", vectors=True)["n_patches"] == 200


def test_null_ids_and_truncated_files(tmp_path):
    pq.write_table(pa.table({"id": [1, None], "emb": as_lists(vectors(2))}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="the id of row 1 is null"):
        jobs.ingest(tmp_path / "a.parquet", tmp_path / "v.zarr", vectors=True)
    np.save(tmp_path / "a.npy", vectors(9))
    for path in (tmp_path / "a.npy", tmp_path / "a.parquet"):
        path.write_bytes(path.read_bytes()[:-5])
        with pytest.raises(InputError, match=path.name):
            jobs.ingest(path, tmp_path / "v.zarr", vectors=True)


def test_an_interrupted_ingest_resumes(tmp_path, monkeypatch):
    save_parquet(tmp_path / "a", vectors(700), list(map(str, range(700))))
    write, written = arrays.StoredArray.write_chunk, []

    def counting(array, index, rows):
        if array.name == "patches":
            written.append(index)
            if len(written) == 6:
                raise KeyboardInterrupt
        write(array, index, rows)

    monkeypatch.setattr(arrays.StoredArray, "write_chunk", counting)
    with pytest.raises(KeyboardInterrupt):
        jobs.ingest(tmp_path / "a.parquet", tmp_path / "v.zarr", vectors=True, threads=1)
    jobs.ingest(tmp_path / "a.parquet", tmp_path / "v.zarr", vectors=True, threads=1)
    np.testing.assert_array_equal(open_patches(tmp_path / "v.zarr"), vectors(700))
    assert len(written) == 11 + 1


def test_a_changed_file_of_vectors_is_named(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 4)))
    jobs.ingest(tmp_path / "a.npy", tmp_path / "v.zarr", vectors=True)
    np.save(tmp_path / "a.npy", np.ones((5, 4)))
    with pytest.raises(InputError, match=r"a\.npy has changed"):
        jobs.ingest(tmp_path / "a.npy", tmp_path / "v.zarr", vectors=True)
