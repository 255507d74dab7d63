"""The merge loop's checkpoint."""

import itertools

import pytest

from distfrag._methods.fragments import loop
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.store_destination import StoreDestination
from tests.fragments.loop.plain import as_lists, blotches

SAMPLE = blotches(30, 60)


def run(path, sample=SAMPLE, **options):
    with StoreDestination(path, "fragments", settings={}, inputs={}).claim() as store:
        return as_lists(loop.merge_patches(sample, 30.0, store=store, **options))


def saved(path):
    with StoreDestination(path, "fragments", settings={}, inputs={}).claim() as store:
        return store.load_checkpoint(loop.CHECKPOINT)["decisions"]


def interrupt(monkeypatch, steps):
    """Raise KeyboardInterrupt after every so many steps, of one decision each."""
    calls = itertools.count(1)

    def advance(*_):
        if next(calls) % steps == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.Progress, "advance", advance)
    monkeypatch.setattr("distfrag._methods.fragments.loop_threads._MAX_BATCH", 1)


@pytest.mark.parametrize(("pairing", "steps"), [("pivot", 25), ("best", 220)])
def test_repeated_interruptions_end_with_the_same_result(tmp_path, monkeypatch, pairing, steps):
    expected = as_lists(loop.merge_patches(SAMPLE, 30.0, pairing=pairing))
    interrupt(monkeypatch, steps)
    found, progress = None, []
    while found is None and len(progress) < 30:
        try:
            found = run(tmp_path / "f", pairing=pairing)
        except KeyboardInterrupt:
            progress.append(len(saved(tmp_path / "f")))
    assert found == expected
    assert len(progress) >= 2
    assert progress == sorted(set(progress))


def test_the_log_is_saved_while_the_loop_runs(tmp_path, monkeypatch):
    """A job that is killed outright has no chance to save on its way out."""
    expected = as_lists(loop.merge_patches(SAMPLE, 30.0))
    with monkeypatch.context() as patch:
        interrupt(patch, 40)
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0.0)
        patch.setattr(loop._Checkpoints, "__exit__", lambda *_: None)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "f")
    assert len(saved(tmp_path / "f")) > 0
    assert run(tmp_path / "f") == expected


def test_a_finished_log_is_replayed_without_a_search(tmp_path, monkeypatch):
    expected = run(tmp_path / "f")
    monkeypatch.delattr(loop.OnThreads, "decide")
    assert run(tmp_path / "f") == expected


def test_the_log_of_other_patches_is_refused(tmp_path):
    run(tmp_path / "f")
    for other in blotches(30, 60, seed=1), SAMPLE[:5]:
        with pytest.raises(InputError, match="`overwrite=True`"):
            run(tmp_path / "f", other)
