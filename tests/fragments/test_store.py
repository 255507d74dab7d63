import json
import shutil

import numpy as np
import pytest
import xarray
from PIL import Image
from typer.testing import CliRunner

import distfrag
from distfrag import Fragmenter, InputError, StoreError, jobs
from distfrag._cli.app import app
from distfrag._methods.fragments import coder, learn
from distfrag._methods.fragments.codebook import Codebook
from distfrag._methods.fragments.store import open_code
from distfrag._runtime.stores.store import open_store
from tests.fragments import plain

PATCHES = plain.scenes(150, noise=12)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return plain.patch_store(tmp_path_factory.mktemp("in") / "p.zarr", PATCHES)


@pytest.fixture(scope="module")
def coded(source):
    jobs.fragment(source, source.parent / "f.zarr", sample=20)
    return source.parent / "f.zarr"


def chunks(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in path.glob("*/c.*")}


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def count_calls(monkeypatch, owner, name, fail_at=None):
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(name)
        if len(calls) == fail_at:
            raise OSError("cut off")
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_the_summary_agrees_with_the_stored_code(coded):
    summary, code = open_store(coded).summary, open_code(coded)
    model = Fragmenter(alpha=summary["alpha"], sample=20).fit(PATCHES)
    distortion = plain.errors(code.decode(), PATCHES).mean()
    assert summary["distortion"] == pytest.approx(distortion)
    assert distortion <= summary["alpha"]
    assert summary["psnr"] == pytest.approx(10 * np.log10(255**2 / distortion))
    assert (summary["n_patches"], summary["sample"]) == (150, 20)
    assert (summary["code_length"], summary["n_fragments"]) == (model.code_length_, model.n_fragments_)
    assert summary["private_share"] == pytest.approx(np.mean(np.asarray(code.fragment_maps()) < 0))
    files = chunks(coded)
    assert summary["bytes"] == sum(map(len, files.values()))
    assert summary["code_bytes"] == sum(len(files[name]) for name in files if name.startswith("code"))
    assert xarray.open_zarr(coded)["top"].values.tolist() == list(range(150))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_saved_model_comes_back_whole(lazy, tmp_path):
    patches = plain.scenes(100, "float32", (2,), noise=12)
    data = plain.patch_store(tmp_path / "p.zarr", patches) if lazy else patches
    model = Fragmenter(sample=10, refine=1, loss="weak", support_weight=2.5, random_state=3).fit(data)
    for _ in range(2):
        model.save(tmp_path / "f.zarr")
    loaded = distfrag.load(tmp_path / "f.zarr")
    assert loaded.get_params() == model.get_params()
    for name in vars(model):
        if name.endswith("_") and name != "code_":
            np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    np.testing.assert_array_equal(loaded.code_.decode(), model.code_.decode())
    for mode in ("pack", "tiling"):
        np.testing.assert_array_equal(
            loaded.encode(patches, mode).decode(), model.encode(patches, mode).decode()
        )
    assert loaded.code_.codebook_id == model.code_.codebook_id
    assert ("top" in open_store(tmp_path / "f.zarr")) == lazy

    other = Fragmenter(sample=10, refine=1, loss="weak", support_weight=2.5, random_state=3).fit(patches[1:])
    with pytest.raises(StoreError, match="other work"):
        other.save(tmp_path / "f.zarr")
    with pytest.raises(StoreError, match="its own input"):
        loaded.save(tmp_path / "f.zarr", overwrite=True)


def test_apply_packs_new_patches_with_a_saved_codebook(coded, tmp_path):
    fresh = plain.scenes(70, noise=12, seed=5)
    summary = jobs.apply(coded, plain.patch_store(tmp_path / "p.zarr", fresh), tmp_path / "a.zarr")
    decoded = open_code(tmp_path / "a.zarr").decode()
    np.testing.assert_array_equal(decoded, distfrag.load(coded).encode(fresh).decode())
    assert plain.errors(decoded, fresh).max() <= summary["alpha"]


def test_the_commands_code_and_decode_with_origins(source, coded, tmp_path):
    summary = command("fragment", source, "-o", tmp_path / "f.zarr", "--sample", 20, "--threads", 1)
    assert {"n_patches", "alpha", "distortion", "code_length", "n_fragments", "bytes"} <= set(summary)
    assert chunks(tmp_path / "f.zarr") == chunks(coded)
    assert command("decode", tmp_path / "f.zarr", "-o", tmp_path / "d.zarr")["n_patches"] == 150
    decoded = distfrag.open_patches(tmp_path / "d.zarr")
    np.testing.assert_array_equal(decoded, open_code(coded).decode())
    assert decoded["left"].values.tolist() == list(range(0, 300, 2))
    assert decoded.attrs == distfrag.open_patches(source).attrs


def test_decode_writes_files_and_puts_images_together(tmp_path):
    image = np.block([list(row) for row in PATCHES[:20].reshape(4, 5, 6, 8)])
    Image.fromarray(image).save(tmp_path / "photo.png")
    distfrag.ingest(tmp_path / "photo.png", tmp_path / "p.zarr", size=(6, 8))
    jobs.fragment(tmp_path / "p.zarr", tmp_path / "f.zarr", alpha=0, sample=8)
    command("decode", tmp_path / "f.zarr", "-o", tmp_path / "whole", "--assemble")
    np.testing.assert_array_equal(Image.open(tmp_path / "whole" / "photo.png"), image)
    command("decode", tmp_path / "f.zarr", "-o", tmp_path / "each", "--format", "tiff")
    np.testing.assert_array_equal(
        [Image.open(file) for file in sorted(tmp_path.glob("each/*.tif"))], PATCHES[:20]
    )


@pytest.mark.parametrize(
    ("owner", "name", "fail_at", "redone"),
    [
        (learn, "merge_patches", 1, {"merge_patches": 1, "refine_once": 2, "code_and_totals": 5}),
        (learn, "refine_once", 2, {"merge_patches": 0, "refine_once": 1, "code_and_totals": 5}),
        (coder.Coder, "code_and_totals", 4, {"merge_patches": 0, "refine_once": 0, "code_and_totals": 2}),
    ],
)
def test_a_cut_job_resumes_where_it_stopped(owner, name, fail_at, redone, source, tmp_path, monkeypatch):
    monkeypatch.setattr(learn, "AUTO_SAMPLE", 20)
    with distfrag.resources(threads=1):
        expected = jobs.fragment(source, tmp_path / "whole.zarr", refine=2)
        with monkeypatch.context() as patch:
            count_calls(patch, owner, name, fail_at)
            with pytest.raises(OSError, match="cut off"):
                jobs.fragment(source, tmp_path / "cut.zarr", refine=2)
        with pytest.raises(StoreError, match="unfinished"):
            open_code(tmp_path / "cut.zarr")
        written = len(list((tmp_path / "cut.zarr").glob("code/c.*")))

        monkeypatch.setattr(learn, "AUTO_SAMPLE", 5)  # The recorded sample must hold.
        monkeypatch.setattr(learn, "mean_variance", None)
        calls = {n: count_calls(monkeypatch, coder.Coder if "code" in n else learn, n) for n in redone}
        for _ in range(2):
            summary = jobs.fragment(source, tmp_path / "cut.zarr", refine=2)
    assert written >= 5 - redone["code_and_totals"]
    assert {n: len(calls[n]) for n in calls} == {**redone, "code_and_totals": 5 - written}
    assert {**summary, "seconds": 0} == {**expected, "seconds": 0}
    assert chunks(tmp_path / "cut.zarr") == chunks(tmp_path / "whole.zarr")


def test_decoding_resumes_by_block(coded, tmp_path, monkeypatch):
    with distfrag.resources(threads=1):
        calls = count_calls(monkeypatch, Codebook, "decode", fail_at=3)
        with pytest.raises(OSError, match="cut off"):
            jobs.decode(coded, tmp_path / "d.zarr")
        jobs.decode(coded, tmp_path / "d.zarr")
    assert len(calls) == 6
    np.testing.assert_array_equal(distfrag.open_patches(tmp_path / "d.zarr"), open_code(coded).decode())


def test_workers_write_the_same_store(source, tmp_path):
    options = {"sample": 12, "refine": 1, "loss": "weak"}
    jobs.fragment(source, tmp_path / "threads.zarr", **options)
    expected = Fragmenter(**options).fit(PATCHES).code_.decode()
    with distfrag.resources(workers=2, threads=1):
        jobs.fragment(source, tmp_path / "workers.zarr", **options)
        for data in (PATCHES, distfrag.open_patches(source)):
            np.testing.assert_array_equal(Fragmenter(**options).fit(data).code_.decode(), expected)
    assert chunks(tmp_path / "workers.zarr") == chunks(tmp_path / "threads.zarr")


@pytest.mark.parametrize("harm", ["missing", "flipped", "swapped"])
def test_a_damaged_block_is_named_and_the_others_still_decode(harm, coded, tmp_path):
    copy = shutil.copytree(coded, tmp_path / "f.zarr")
    file = copy / "code" / "c.1"
    if harm == "missing":
        file.unlink()
    else:
        file.write_bytes(
            b"?" + file.read_bytes()[1:] if harm == "flipped" else (copy / "code/c.4").read_bytes()
        )
    with pytest.raises(StoreError, match=r"code/c\.1"):
        open_code(copy).decode().compute()
    np.testing.assert_array_equal(open_code(copy).take([70]).decode(), open_code(coded).decode()[70:71])


def test_bad_jobs_are_refused_and_leave_nothing(source, coded, tmp_path):
    out, before = tmp_path / "out.zarr", chunks(coded)
    small = plain.patch_store(tmp_path / "small.zarr", PATCHES[:, :5])
    deep = plain.patch_store(tmp_path / "deep.zarr", PATCHES.astype(np.uint16))
    holed = plain.patch_store(tmp_path / "nan.zarr", np.full((3, 2, 2), np.nan))
    for job, message in [
        (lambda: jobs.fragment(coded, out), "is a fragments store, not a patches"),
        (lambda: jobs.fragment(source, out, alpha=-1), "alpha"),
        (lambda: jobs.fragment(source, out, alpha=1, distortion=0.1), "give one"),
        (lambda: jobs.fragment(holed, out), "NaN"),
        (lambda: jobs.fragment(source, coded, sample=21), "`sample` was 20 and is now 21"),
        (lambda: jobs.fragment(source, source, overwrite=True), "its own input"),
        (lambda: jobs.apply(coded, small, out), r"shape \(6, 8\), not \(5, 8\)"),
        (lambda: jobs.apply(coded, deep, out), "uint8 values, not uint16"),
        (lambda: jobs.decode(source, out), "not a fragments store"),
        (lambda: jobs.decode(coded, out, format="jpeg"), "format"),
        (lambda: jobs.decode(coded, out, format="zarr", assemble=True), "`format='png'`"),
        (lambda: jobs.decode(coded, source), "other work"),
    ]:
        with pytest.raises(InputError, match=message):
            job()
        assert not out.exists()
    assert chunks(coded) == before
