"""What holds for every view: the zoom, addresses, names and proportions, in headless Chromium."""

import shutil

import numpy as np
import pytest

from distfrag import jobs
from tests.explorer.browsing import (
    PHONE,
    STAGE,
    VIEW,
    camera,
    click,
    is_in_sight,
    pinch,
    pixels,
    pressed,
    settled,
)
from tests.explorer.folders import APART, stamps
from tests.motifs.making import SIDE
from tests.report.runs import run, scene

KEYS = "motif rule image overlap side top left segment crop opacity word patch cluster level label cut zoom"


@pytest.fixture(scope="module")
def everything(pictured, finished, tmp_path_factory):
    folder = shutil.copytree(pictured, tmp_path_factory.mktemp("everything") / "all")
    shutil.copytree(finished, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.html"))
    jobs.report(folder, sample=20)
    return folder / "report.html"


def view_names(page):
    return [link.get_attribute("href")[1:].partition("?")[0] for link in page.locator("nav a").all()]


def test_a_click_a_link_and_back_keep_the_zoom(visit, pictured):
    top, left = stamps()[1][5]
    middle = np.array([top + SIDE / 2, left + SIDE / 2 + APART / 2]).clip((24, 24), (40, 56))
    page = visit(pictured / "report.html", f"motifs?motif=0&image=5&zoom={middle[0]}_{middle[1]}_48")
    box, chosen, pictures = page.locator(STAGE).bounding_box(), set(), []
    size = np.array([box["height"], box["width"]])
    for across in (0, APART):
        y, x = size / 2 + (np.array([top, left + across]) + SIDE / 2 - middle) * size.min() / 48
        chosen.add(pressed(click(page, STAGE, position={"x": x, "y": y}), "Motifs"))
        np.testing.assert_allclose(camera(page)[1:], [middle[1], 48], atol=0.02)
        pictures.append(pixels(page, STAGE))
    assert len(chosen) == 2
    page.reload()
    np.testing.assert_allclose(pixels(page, STAGE), pictures[1], atol=40)
    click(page, "[aria-label='Whole image']")
    assert camera(page) == "whole"
    page.go_back()
    np.testing.assert_allclose(camera(page)[2], 48, atol=0.02)
    assert camera(click(page, ".details [title^='stamps.npy, page 6,']")) is None


def test_a_pinch_zooms_and_chooses_nothing(visit, pictured):
    page = visit(pictured / "report.html", "words?image=0&word=3", size=PHONE)
    pinch(page, 60, 120)
    row, column, span = camera(page)
    pinch(page, 60, 120)
    assert (row, column) == pytest.approx((48, 64), abs=3)
    assert camera(page)[2] == pytest.approx(span / 2, rel=0.05)
    assert pressed(page, "Words") == "Word 3"


def test_no_address_breaks_a_view(visit, everything):
    follow = """async (addresses) => {
        for (const address of addresses) {
            await showPlace(placeAt(address));
        }
    }"""
    page = visit(everything)
    for name in view_names(page):
        one_odd = [f"segment=0&{key}=length" for key in KEYS.split()]
        all_odd = ["&".join(f"{key}={odd}" for key in KEYS.split()) for odd in ("__proto__", -1, 0.5, 1e99)]
        page.evaluate(follow, [f"#{name}?{query}" for query in one_odd + all_odd])
        assert "NaN" not in settled(page).inner_text("main")


@pytest.mark.parametrize("size", [(760, 1000), PHONE])
def test_on_narrow_screens_pictures_keep_their_shape_and_words_come_first(visit, everything, size):
    page = visit(everything, size=size)
    is_stretched = """(node) => {
        const box = node.getBoundingClientRect();
        const [width, height] = [node.naturalWidth ?? node.width, node.naturalHeight ?? node.height];
        const fills = getComputedStyle(node).objectFit === "fill";
        const stretch = (box.width / box.height) * (height / width);
        return fills && box.width > 0 && width > 1 && Math.abs(stretch - 1) > 0.05;
    }"""
    for name in view_names(page):
        click(page, f"nav [href^='#{name}']").wait_for_selector(f"#{name}:not([hidden])")
        assert not page.locator(f"{VIEW} :is(img, canvas)").evaluate_all(
            f"(all) => all.filter({is_stretched}).length"
        )
        assert page.evaluate("document.documentElement.scrollWidth") == size[0]
        if name in ("motifs", "segments", "novelty", "words", "outliers", "clusters"):
            assert is_in_sight(settled(page), f"{VIEW} .gallery .note")


def test_a_name_never_breaks_inside_a_number(visit, tmp_path):
    for number in range(3):
        np.save(
            tmp_path / f"{'abc'[number]}-scan20270102063000{number}.npy",
            scene(np.random.default_rng(number), 2, 2),
        )
    jobs.report(run(sorted(tmp_path.iterdir()), tmp_path / "run", k=2, stages=["kmeans"]))
    count_lines = """(name) => {
        const walker = document.createTreeWalker(name, NodeFilter.SHOW_TEXT);
        while (!walker.nextNode().data.includes("2027"));
        const range = new Range();
        range.selectNodeContents(walker.currentNode);
        return new Set([...range.getClientRects()].map((box) => box.top)).size;
    }"""
    for size in (PHONE, (1300, 800)):
        page = visit(tmp_path / "run/report.html", "clusters", size=size)
        assert {name.evaluate(count_lines) for name in page.locator(".members .name").all()} == {1}
