import json
import shutil

import numpy as np
import pytest
import xarray
from typer.testing import CliRunner

from distfrag import Fragmenter, InputError, StoreError, SyntaxAnalyzer, ingest, jobs, load
from distfrag._cli.app import app
from distfrag._methods.syntax import job
from distfrag._methods.syntax.grammar import Grammar
from distfrag._runtime.limits import Limits, limited_to
from distfrag._runtime.stores import arrays
from tests.syntax.scenes import quadrants


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    """A folder with a code of 5 blocks, a new code from its codebook, and one from another codebook."""
    folder = tmp_path_factory.mktemp("codes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "BLOCK_BYTES", 64 * 64)
        Fragmenter(alpha=0, sample=50).fit(quadrants(300)[0]).save(folder / "f.zarr")
    Fragmenter(alpha=0, sample=50).fit(quadrants(100, seed=1)[0]).save(folder / "other.zarr")
    return folder


def chunks(store):
    return {str(path.relative_to(store)): path.read_bytes() for path in store.glob("*/c.*")}


def label_sets(path):
    return [set(row) for row in load(path).code_.label_matrix().compute().tolil().rows]


def test_the_command_parses_every_patch(codes, tmp_path):
    arguments = ["syntax", str(codes / "f.zarr"), "-o", str(tmp_path / "s.zarr"), "--sample", "90", "--json"]
    summary = json.loads(CliRunner().invoke(app, [*arguments, "--seed", "5"], catch_exceptions=False).stdout)
    model, sets = load(tmp_path / "s.zarr"), label_sets(codes / "f.zarr")
    assert model.code_.decode() == sets
    assert model.levels_ == SyntaxAnalyzer(sample=90, random_state=5).fit(sets).levels_ != []
    assert (summary["n_patches"], summary["sample"], summary["n_levels"]) == (300, 90, len(model.levels_))
    assert summary["labels_per_patch"] == sum(map(len, sets)) / 300
    assert summary["top_labels_per_patch"] == sum(map(len, model.code_.top_sets())) / 300
    opened = xarray.open_zarr(tmp_path / "s.zarr")
    assert opened.rules.values.tolist() == [list(r) for level in model.levels_ for r in level.rules.values()]
    assert (opened.sizes["block"], opened.sizes["sample"]) == (5, 90)


def test_a_stopped_job_does_only_the_blocks_that_are_left(codes, tmp_path, monkeypatch):
    jobs.syntax(codes / "f.zarr", tmp_path / "whole.zarr")
    parse, calls = Grammar.parse, []

    def fail_once(grammar, sets):
        calls.append(sets)
        if len(calls) == 3:
            raise OSError("disk full")
        return parse(grammar, sets)

    monkeypatch.setattr(Grammar, "parse", fail_once)
    with limited_to(Limits(threads=1)), pytest.raises(OSError, match="disk full"):
        jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    with pytest.raises(StoreError, match="unfinished"):
        load(tmp_path / "s.zarr")
    monkeypatch.delattr(job, "learn_model")
    for _ in range(2):
        jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    assert len(calls) == 6
    assert chunks(tmp_path / "s.zarr") == chunks(tmp_path / "whole.zarr")
    with pytest.raises(StoreError, match="`max_rules` was 300"):
        jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr", max_rules=5)


def test_workers_write_what_threads_do(codes, tmp_path):
    from distributed import Client

    jobs.syntax(codes / "f.zarr", tmp_path / "threads.zarr", sample=90)
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **options):
        jobs.syntax(codes / "f.zarr", tmp_path / "workers.zarr", sample=90)
        sets = label_sets(codes / "f.zarr")
        assert SyntaxAnalyzer().fit(sets).code_.decode() == sets
    assert chunks(tmp_path / "workers.zarr") == chunks(tmp_path / "threads.zarr")


def test_a_grammar_applies_only_to_its_own_codebook(codes, tmp_path):
    jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    jobs.apply(tmp_path / "s.zarr", codes / "f.zarr", tmp_path / "again.zarr")
    assert chunks(tmp_path / "again.zarr") == chunks(tmp_path / "s.zarr")
    new = load(codes / "f.zarr").encode(quadrants(20, seed=2)[0])
    model = load(tmp_path / "s.zarr")
    assert model.encode(new).decode() == [set(row) for row in new.label_matrix().tolil().rows]

    with pytest.raises(InputError, match="another codebook"):
        jobs.apply(tmp_path / "s.zarr", codes / "other.zarr", tmp_path / "wrong.zarr")
    with pytest.raises(InputError, match="another codebook"):
        model.transform(codes / "other.zarr")
    SyntaxAnalyzer().fit([{0, 1}] * 3).save(tmp_path / "lists.zarr")
    with pytest.raises(InputError, match="sets of 2 symbols"):
        jobs.apply(tmp_path / "lists.zarr", codes / "f.zarr", tmp_path / "wrong.zarr")
    with pytest.raises(InputError, match="not a fragments store"):
        jobs.syntax(tmp_path / "s.zarr", tmp_path / "wrong.zarr")
    assert not (tmp_path / "wrong.zarr").exists()


def test_new_patches_keep_their_origins(codes, tmp_path):
    np.save(tmp_path / "new.npy", quadrants(7, seed=3)[0])
    ingest(tmp_path / "new.npy", tmp_path / "p.zarr")
    jobs.apply(codes / "f.zarr", tmp_path / "p.zarr", tmp_path / "f.zarr")
    jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    assert jobs.apply(tmp_path / "s.zarr", tmp_path / "f.zarr", tmp_path / "new.zarr")["n_patches"] == 7
    load(tmp_path / "new.zarr").save(tmp_path / "copy.zarr")
    for name in ("new.zarr", "copy.zarr"):
        assert load(tmp_path / name).code_.decode() == label_sets(tmp_path / "f.zarr")
        opened = xarray.open_zarr(tmp_path / name)
        assert opened.page.values.tolist() == list(range(7))
        assert opened.files.values.tolist() == [str(tmp_path / "new.npy")]


def test_a_sample_that_cannot_fit_is_refused(codes, tmp_path, monkeypatch):
    monkeypatch.setattr("distfrag._methods.syntax.learn._BYTES_PER_SYMBOL", 10**7)
    with (
        limited_to(Limits(memory=10**9)),
        pytest.raises(InputError, match=r"300 sets needs .* lower `sample`"),
    ):
        jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    assert not (tmp_path / "s.zarr").exists()


def test_a_block_decodes_alone_and_a_bad_one_is_named(codes, tmp_path):
    jobs.syntax(codes / "f.zarr", tmp_path / "s.zarr")
    (tmp_path / "s.zarr/code/c.0").unlink()
    shutil.copy(tmp_path / "s.zarr/code/c.2", tmp_path / "s.zarr/code/c.1")
    model = load(tmp_path / "s.zarr")
    assert set(model.code_.leaf_labels(299)[0]) == label_sets(codes / "f.zarr")[299]
    with pytest.raises(StoreError, match=r"c\.0 is missing"):
        model.tree(0)
    with pytest.raises(StoreError, match=r"c\.1 belongs to another place"):
        model.tree(64)
