"""The view of novelty in headless Chromium, with more images than a page of its list holds."""

import re

import numpy as np
import pandas as pd
import pytest
import zarr

from distfrag import jobs
from distfrag._answers.novelty import view
from tests.explorer.browsing import click, pressed, searched, settled, text
from tests.explorer.folders import stored
from tests.report.runs import data_of
from tests.words.pictures import surface

COUNT, FORMULA = 130, '=SUM(1,"2").npy'


@pytest.fixture(scope="module")
def inspected(pictured, tmp_path_factory):
    """A stack in which every third image has a flaw, after one flawed image whose name is a formula."""
    root = tmp_path_factory.mktemp("inspected")
    images = [surface(100 + seed, (32, 32), None if seed % 3 else (16, 16)) for seed in range(COUNT)]
    (root / "line").mkdir()
    np.save(root / "line" / FORMULA, images[0])
    np.save(root / "line/stack.npy", np.stack(images[1:]))
    jobs.apply(pictured / "novelty.zarr", root / "line", root / "run/novelty.zarr")
    jobs.report(root / "run")
    return root / "run/report.html", zarr.open(root / "run/novelty.zarr")["score"][:].astype(float)


def name_of(image):
    return f"stack.npy, page {image - 1}" if image else FORMULA


def n_above(page):
    return int(text(page, ".verdict").split()[0])


def test_every_image_is_listed_with_its_score(visit, inspected):
    report, scores = inspected
    page, titles = visit(report, "novelty"), []
    for _ in range(3):
        titles += page.locator("[aria-label='Images by rank'] button").evaluate_all(
            "all => all.map((each) => each.title)"
        )
        page.dispatch_event("[aria-label='Next page']", "click")
        settled(page)
    names, listed = zip(
        *(re.fullmatch(r"Rank \d+, (.*), score (.*)", title).groups() for title in titles), strict=True
    )
    order = np.argsort(-scores, kind="stable")
    assert list(names) == list(map(name_of, order))
    np.testing.assert_allclose(np.array(listed, float), scores[order], rtol=1e-3)
    assert searched(page, "rank 125").startswith(f"Rank 125: {names[124]}, score")
    assert text(click(page, ".hits button"), ".viewer h3").startswith(names[124])


def test_the_cut_starts_at_the_threshold_and_is_judged_on_the_normal_images(visit, tmp_path):
    normal = stored(tmp_path, "good", np.stack([surface(seed, (32, 32)) for seed in range(24)]))
    np.save(
        tmp_path / "new.npy", [surface(50 + seed, (32, 32), (16, 16) if seed else None) for seed in range(5)]
    )
    summary = jobs.novelty(tmp_path / "new.npy", tmp_path / "run", normal=normal, false_alarms=0.2)
    held_out = zarr.open(tmp_path / "run/novelty.zarr")[view.NORMAL_SCORES][:]
    page = visit(tmp_path / "run/report.html")
    assert page.locator("#found .inputs h3").all_inner_texts()[1].startswith("Normal images: 24 images")
    assert text(page, ".covers .note").startswith(f"{summary['n_suspect']} suspects among 5 images")
    click(page, ".covers a").wait_for_selector(".verdict b")
    assert n_above(page) == summary["n_suspect"] == page.locator("button.suspect").count()
    share = float(re.search(r"So do ([\d.]+)% .* set for 20% false alarms", text(page, ".verdict"))[1])
    assert share == pytest.approx(100 * np.mean(held_out > summary["threshold"]), abs=0.051)


def test_the_cut_moves_and_the_suspects_above_it_are_saved(visit, inspected, tmp_path):
    report, scores = inspected
    page = visit(report, "novelty")
    at_first, box = n_above(page), page.locator(".histogram").bounding_box()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 9, steps=3)
    page.mouse.up()
    cut = float(settled(page).input_value(".cut input"))
    assert scores.min() < cut < (scores.min() + scores.max()) / 2
    assert n_above(page) == np.sum(scores > cut)

    cut = round(scores[0] - 0.01, 3)
    page.fill(".cut input", str(cut))
    page.press(".cut input", "Enter")
    suspects = np.argsort(-scores, kind="stable")[: np.sum(scores > cut)]
    assert name_of(suspects[-1]) in pressed(click(settled(page), "text=To the cut"), "Images by rank")
    with page.expect_download() as download:
        page.click("text=Save suspects")
    download.value.save_as(tmp_path / "suspects.csv")
    saved = pd.read_csv(tmp_path / "suspects.csv")
    assert saved["file"].tolist() == ["stack.npy" if image else f"'{FORMULA}" for image in suspects]
    assert saved["page"].tolist() == (suspects - 1).clip(0).tolist()
    np.testing.assert_allclose(saved["score"], scores[suspects], rtol=1e-12)
    page.reload()
    assert n_above(page) == len(suspects)
    assert n_above(click(page, "text=Reset")) == at_first


def test_a_list_that_does_not_fit_says_so_and_is_not_saved_as_whole(visit, inspected, tmp_path, monkeypatch):
    report, scores = inspected
    monkeypatch.setattr(view, "MOST_TABLE_ROWS", 50)
    monkeypatch.setattr(view, "_MOST_PICTURES", 8)
    jobs.report(report.parent, tmp_path / "r.html")
    assert data_of(tmp_path / "r.html")["results"][0]["scores"] == sorted(scores)
    undrawn = np.argsort(-scores)[25]  # Pictures are of the first images, and of those nearest the cut.
    page = visit(tmp_path / "r.html", f"novelty?cut={scores.min()}&image={undrawn}")
    assert text(page, ".verdict").startswith(f"At least 50 of {COUNT} images")
    assert page.is_hidden("text=Save suspects")
    assert "holds no picture of it" in text(page, ".viewer")
