"""`distfrag.jobs`: what Python gains, and what no job may do to a user's files or results."""

import inspect
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
import zarr
from PIL import Image

import distfrag
from distfrag import InputError, StoreError, jobs
from distfrag._cli.app import app
from distfrag._runtime import memory
from tests.jobs.harness import distfrag_here, save_scene

RUN = {"size": 8, "stride": 2, "n_clusters": 4, "fragment_sample": 50}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    np.save(folder / "stack.npy", np.asarray(Image.open(save_scene(folder / "scene.png", 40, 50)))[None])
    (folder / "list.csv").write_text("path\nscene.png\nstack.npy\n")
    jobs.run(folder / "list.csv", folder / "out", **RUN)
    return folder


def test_every_command_is_a_function_with_its_options():
    for name, command in typer.main.get_command(app).commands.items():
        function = getattr(jobs, name)
        parameters = inspect.signature(function).parameters
        assert set(parameters) == {each.name for each in command.params} - {"as_json"}
        assert all(f"\n{each}" in function.__doc__ for each in parameters)
    with pytest.raises(TypeError, match="unexpected keyword argument 'k'"):
        jobs.kmeans("p.zarr", "k.zarr", 3, k=3)


def test_a_function_and_its_command_do_the_same_work(made, tmp_path):
    summary = jobs.kmeans(made / "out/patches.zarr", tmp_path / "k.zarr", n_clusters=3, threads=1)
    again = distfrag_here("kmeans", made / "out/patches.zarr", "-o", tmp_path / "k.zarr", "-k", 3)
    assert again == {**summary, "resumed_from_step": summary["n_iter"]}


def test_messages_name_the_callers_own_option(made, tmp_path):
    with pytest.raises(InputError, match=r"`n_clusters` was 4 and is now 5; pass `overwrite=True`"):
        jobs.kmeans(made / "out/patches.zarr", made / "out/kmeans.zarr", 5)
    with pytest.raises(InputError, match=r"^`kmeans_sample` must be"):
        jobs.run(made / "scene.png", tmp_path, kmeans_sample=0)
    with pytest.raises(InputError, match=r"^--kmeans-sample must be"):
        distfrag_here("run", made / "scene.png", "-o", tmp_path, "--kmeans-sample", 0)


def test_no_message_is_written_with_a_flag():
    flags = {
        flag for each in typer.main.get_command(app).commands.values() for p in each.params for flag in p.opts
    }
    pattern = re.compile(rf"""["'].*[ (]({"|".join(flag for flag in flags if flag[:2] == "--")})\b(?![=-])""")
    package = Path(distfrag.__file__).parent
    files = [file for file in package.rglob("*.py") if file.parent.name != "_cli"]
    assert [line for file in files for line in file.read_text().splitlines() if pattern.search(line)] == []


def test_labels_are_the_same_as_a_frame_a_csv_and_parquet(made, tmp_path):
    frame = distfrag.open_labels(made / "out").compute()
    np.testing.assert_array_equal(frame["cluster"], distfrag.load(made / "out/kmeans.zarr").labels_)
    assert frame.index.tolist() == frame["patch"].tolist() == list(range(len(frame)))
    for name in ("l.csv", "l.parquet"):
        jobs.export("labels", made / "out", tmp_path / name)
    parquet, text = pd.read_parquet(tmp_path / "l.parquet"), pd.read_csv(tmp_path / "l.csv")
    assert list(frame) == list(parquet) == list(text)
    for name in ("file", "top", "cluster"):
        assert frame[name].tolist() == parquet[name].tolist() == text[name].tolist()
    sets = [list(map(int, each.strip("[]").split())) for each in text["fragments"]]
    assert frame["fragments"].tolist() == [list(each) for each in parquet["fragments"]] == sets


@pytest.mark.parametrize("name", ["scene.png", "stack.npy", "list.csv", "link.csv", "link.npy"])
def test_no_output_replaces_a_source(name, made):
    if name.startswith("link"):
        (made / name).symlink_to("scene.png")
    before = (made / name).read_bytes()
    with pytest.raises(InputError, match="a source of"):
        jobs.export("labels", made / "out/kmeans.zarr", made / name, overwrite=True)
    with pytest.raises(InputError, match=r"a source of|must end in \.npy"):
        jobs.mean(made / "out/patches.zarr", made / name, overwrite=True)
    assert (made / name).read_bytes() == before


@pytest.mark.parametrize(
    ("what", "name"),
    [("labels", "x.XLSX"), ("labels", "x.csv.gz"), ("trees", "x.parquet"), ("grammar", "x.csv")],
)
def test_a_suffix_of_another_format_is_refused(what, name, made, tmp_path):
    with pytest.raises(InputError, match="cannot be written as"):
        jobs.export(what, made / "out", tmp_path / name)
    assert jobs.export(what, made / "out", tmp_path / "x.txt")["bytes"]


def swap_chunks(store, other):
    first, second = sorted(store.glob("code/c.*"))[:2]
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])


def copy_a_chunk(store, other):
    shutil.copy(other / "codebook/c.0", store / "codebook/c.0")


def copy_an_array(store, other):
    shutil.copytree(other / "codebook", store / "codebook", dirs_exist_ok=True)


@pytest.mark.parametrize("mix_up", [swap_chunks, copy_a_chunk, copy_an_array])
def test_an_intact_chunk_in_the_wrong_place_is_found(mix_up, made, tmp_path, monkeypatch):
    monkeypatch.setattr("distfrag._runtime.stores.arrays._MAX_BLOCK_ROWS", 100)
    jobs.ingest(made / "scene.png", tmp_path / "p.zarr", size=8, stride=2)
    for seed in (0, 1):
        jobs.fragment(tmp_path / "p.zarr", tmp_path / f"{seed}.zarr", sample=20, seed=seed)
    mix_up(tmp_path / "0.zarr", tmp_path / "1.zarr")
    with pytest.raises(StoreError, match="belongs to another"):
        jobs.info(tmp_path / "0.zarr", verify=True)
    with pytest.raises(StoreError, match="belongs to another"):
        jobs.decode(tmp_path / "0.zarr", tmp_path / "d.zarr")


def test_results_of_other_pixels_do_not_pass_as_current(made, tmp_path):
    source = Path(shutil.copy(made / "stack.npy", tmp_path))
    jobs.ingest(source, tmp_path / "p.zarr", size=8)
    jobs.kmeans(tmp_path / "p.zarr", tmp_path / "k.zarr", 2)
    status = source.stat()
    np.save(source, 255 - np.load(source))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    jobs.ingest(source, tmp_path / "p.zarr", size=8, overwrite=True)
    with pytest.raises(StoreError, match=r"input \(patches\) has changed"):
        jobs.kmeans(tmp_path / "p.zarr", tmp_path / "k.zarr", 2)


def test_petabytes_and_hopeless_loops_are_refused_at_once(made, tmp_path):
    zarr.create_array(tmp_path / "sparse.zarr", shape=(100_000, 100_000), chunks=(1000, 1000), dtype="uint8")
    with pytest.raises(
        InputError, match=r"would write 2\.59 PB.* files, but there is room for .*`force=True`"
    ):
        jobs.ingest(tmp_path / "sparse.zarr", tmp_path / "p.zarr", size=512, stride=1)
    np.save(tmp_path / "many.npy", np.zeros((60_000, 2, 2), np.uint8))
    with pytest.raises(InputError, match=r"square.*60,000 patches.*lower `fragment_sample`.*`force=True`"):
        jobs.run(
            tmp_path / "many.npy",
            tmp_path / "out",
            size=2,
            axes="NYX",
            pairing="best",
            fragment_sample=60_000,
        )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["many.npy", "sparse.zarr"]


def test_run_gives_its_whole_memory_figure_first(made, tmp_path):
    with pytest.raises(InputError, match=r"needs (\d+ MB)") as refusal:
        jobs.run(
            made / "scene.png", tmp_path / "out", size=16, stride=1, memory=memory.process_bytes() + 10**7
        )
    assert not list(tmp_path.iterdir())
    enough = re.search(r"needs (\d+ MB)", str(refusal.value))[1]
    assert jobs.run(made / "scene.png", tmp_path / "out", size=16, stride=1, memory=enough)["report"]


def test_the_plan_sees_slurms_memory_for_each_core_and_the_address_limit(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", memory.machine_bytes.__wrapped__)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "700")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert memory.allowed_bytes() == 1400 << 20
    monkeypatch.setattr(
        resource,
        "getrlimit",
        lambda kind: (1400 << 20 if kind == resource.RLIMIT_AS else resource.RLIM_INFINITY, -1),
    )
    assert memory.allowed_bytes() < 700 << 20


def test_the_summary_says_what_alpha_limits(made, tmp_path):
    patches = distfrag.open_patches(made / "out/patches.zarr").values.astype(float)
    cases = [(300, "pack"), (len(patches), "pack"), (len(patches), "published")]
    for number, (sample, mode) in enumerate(cases):
        summary = jobs.fragment(made / "out/patches.zarr", tmp_path / f"{number}", sample=sample, mode=mode)
        promise = "each patch" if mode == "pack" else "the mean over the patches"
        decoded = distfrag.load(tmp_path / f"{number}").code_.decode().compute()
        errors = np.square(decoded - patches).mean(axis=(1, 2))
        assert summary["alpha_limits"] == promise
        assert errors.mean() <= summary["alpha"]
        assert (errors.max() <= summary["alpha"]) == (promise == "each patch")


IMPORT_EVERYTHING = """
import importlib, logging, os, pkgutil, warnings
import dask, distributed, imagecodecs, matplotlib.pyplot, numba, numcodecs, numpy, PIL.Image, sklearn.base
import dask.array, scipy.sparse, scipy.special, tifffile, zarr

def state():
    loggers = [logging.getLogger(name) for name in ("", "tifffile", "imagecodecs", "PIL", "distributed")]
    return repr([
        numcodecs.blosc.use_threads, PIL.Image.MAX_IMAGE_PIXELS, numpy.geterr(), dict(matplotlib.rcParams),
        dask.config.config, zarr.config.config,
        [(each.filters, each.handlers, each.level) for each in loggers],
    ])

numcodecs.blosc.use_threads = None
before = state()
import distfrag
for module in pkgutil.walk_packages(distfrag.__path__, "distfrag."):
    if module.name != "distfrag.__main__":
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:  # Modules for a card or a network, without their extras.
            assert error.name in ("torch", "triton", "timm", "safetensors", "huggingface_hub"), error
assert state() == before
"""


def test_importing_changes_no_other_librarys_state():
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], check=True)


def test_progress_shows_in_a_notebook():
    from jupyter_client.manager import run_kernel

    cell = """
from distfrag._runtime import progress
progress._REDRAW_SECONDS = 0
with progress.Progress("counting", 2, "sheep") as sheep:
    sheep.advance()
    sheep.advance()
"""
    shown = []
    with run_kernel(kernel_name="python3") as kernel:
        kernel.execute_interactive(cell, output_hook=shown.append, timeout=120)
    lines = [
        (each["msg_type"], each["content"]["data"]["text/plain"])
        for each in shown
        if "data" in each["content"]
    ]
    assert [kind for kind, _ in lines] == ["display_data", "update_display_data", "update_display_data"]
    assert lines[0][1].startswith("counting: 1/2 sheep")
    assert lines[-1][1].startswith("counting: 2 sheep, in")
