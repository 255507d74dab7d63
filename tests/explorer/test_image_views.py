"""The views of motifs, segments, novelty and words in headless Chromium, by real clicks and keys."""

import re

import numpy as np
import pytest
from PIL import Image

import distfrag
from distfrag import jobs, plot
from distfrag._answers.segments.view import segment_colours
from distfrag._views.report.display import cut_out_uri
from distfrag._views.report.entries import to_json
from tests.explorer.browsing import (
    ORANGE,
    PHONE,
    STAGE,
    VIEW,
    YELLOW,
    click,
    click_pixel,
    is_in_sight,
    marked_box,
    pressed,
    seen,
    settled,
    text,
)
from tests.explorer.folders import APART, FLAW, FLAWED, stamps
from tests.motifs.making import SIDE, things_of
from tests.report.runs import data_of, picture

STAMPS, HALVES, SURFACE = (64, 80), (96, 128), (64, 80)


def test_the_first_screen_shows_what_each_method_found(visit, pictured):
    page = visit(pictured / "report.html")
    assert page.locator(".covers h3").all_inner_texts() == ["Motifs", "Segments", "Novelty", "Words"]
    assert is_in_sight(page, ".cover canvas")


def test_a_motif_and_its_rule_are_outlined_where_they_were_pasted(visit, pictured):
    first, second = np.argsort(things_of(distfrag.load(pictured / "motifs.zarr")))
    page = click(visit(pictured / "report.html", "motifs"), f"[aria-label=Motifs] [title^='Motif {first},']")
    click(page, ".details [title^='stamps.npy, page 5,']")
    top, left = stamps()[1][5]

    def assert_outlined(left, width):
        around = np.array([top - 1, left - 1, top + SIDE + 1, left + width + 1])
        np.testing.assert_allclose(marked_box(page, STAMPS, ORANGE), around, atol=1.3)

    assert_outlined(left, SIDE)
    click_pixel(page, STAMPS, top + SIDE // 2, left + APART + SIDE // 2)
    assert pressed(page, "Motifs") == f"Motif {second}, 16 occurrences"
    assert_outlined(left + APART, SIDE)
    click(page, "[aria-label='Rules that it belongs to'] button")
    assert pressed(page, "Rules") == "Rule 2, used 16 times"
    assert_outlined(left, APART + SIDE)
    assert page.evaluate("document.activeElement.closest('.details') !== null")
    page.go_back()
    page.wait_for_selector(f".details >> text=Motif {second}")


def test_a_click_goes_by_the_support_and_not_by_the_box(visit, pictured, tmp_path):
    """A small motif is made to lie in the hole of a ring, with the ring's rim inside its box."""
    rows, columns = np.indices((21, 21)) - 10
    ring, cross = (
        (np.hypot(rows, columns) > 5) & (np.hypot(rows, columns) < 10),
        ((rows == 0) | (columns == 0))[5:16, 5:16],
    )
    content = (pictured / "report.html").read_text("utf-8")
    data = data_of(pictured / "report.html")
    original, result = to_json(data), data["results"][0]
    for motif, support in zip(result["motifs"], (ring, cross), strict=True):
        picture = cut_out_uri(np.repeat(255 * support[..., None], 4, axis=2).astype(np.uint8))
        motif.update(picture=picture, height=len(support), width=len(support))
    result["areas"] = [{**result["areas"][0], "places": {0: [[20, 20]], 1: [[25, 25]]}}]
    (tmp_path / "r.html").write_text(content.replace(original, to_json(data)), "utf-8")
    page = visit(tmp_path / "r.html", "motifs")
    for (row, column), motif in [((30, 30), 1), ((25, 25), 0), ((31, 31), 1), ((35, 25), 0)]:
        assert pressed(click_pixel(page, STAMPS, row, column), "Motifs").startswith(f"Motif {motif},")


def test_each_segment_is_measured_in_each_image(visit, pictured):
    labels = np.asarray(distfrag.load(pictured / "segments.zarr").predict(pictured / "halves.zarr"))
    page = click(visit(pictured / "report.html", "segments"), ".segment .head >> nth=1")
    for image, own in enumerate(labels):
        remark = text(click(page, f".details [title='halves.npy, page {image}']"), ".viewer .note")
        assert float(re.match(r"Segment 1 covers ([\d.]+)%", remark)[1]) == pytest.approx(
            100 * np.mean(own == 1), abs=0.051
        )


def test_segments_lie_over_their_image_as_strongly_as_the_slider_says(visit, pictured):
    labels = np.asarray(distfrag.load(pictured / "segments.zarr").predict(pictured / "halves.zarr"))
    page = click(visit(pictured / "report.html", "segments"), ".details [title='halves.npy, page 1']")
    page.press(".opacity input", "End")
    np.testing.assert_array_equal(seen(page, HALVES), segment_colours(labels[1]))
    page.press(".opacity input", "Home")
    assert abs(seen(page, HALVES)[..., 0] - np.load(pictured / "halves.npy")[1].astype(int)).mean() < 6
    for segment in range(2):
        head, *crops = page.locator(".segment").nth(segment).locator("button").all()
        share = float(re.search(r"([\d.]+)%", head.inner_text())[1])
        assert share == pytest.approx(100 * np.mean(labels == segment), abs=0.06)
        crops[0].click()
        box = marked_box(page, HALVES, YELLOW).round().astype(int).clip(0)
        image = int(re.search(r"page (\d)", text(page, ".viewer h3"))[1])
        assert np.mean(labels[image, box[0] : box[2], box[1] : box[3]] == segment) > 0.95
    assert page.input_value(".opacity input") == "0"
    click_pixel(page, HALVES, *np.median(np.argwhere(labels[image] == 0), axis=0))
    assert pressed(page, "Segments").startswith("Segment 0,")


def test_taught_segments_go_by_the_labels_of_their_teacher(visit, pictured, tmp_path):
    image, marks = np.load(pictured / "halves.npy")[0], np.zeros(HALVES, np.uint8)
    marks[40:56, 5:25], marks[40:56, -25:-5] = 7, 200
    for folder, pixels in {"images": image, "labels": marks}.items():
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels).save(tmp_path / folder / "a.png")
    jobs.segment(tmp_path / "images", tmp_path / "run", labels=tmp_path / "labels")
    page = visit(tmp_path / "run/report.html", "segments")
    assert pressed(click_pixel(page, HALVES, 48, 113), "Segments").startswith("Segment 200,")
    assert pressed(click_pixel(page, HALVES, 48, 15), "Segments").startswith("Segment 7,")


def test_the_features_of_tiles_are_shown_as_their_tiles(visit, pictured, tmp_path):
    jobs.features(pictured / "halves.npy", tmp_path / "features.zarr", words=pictured, tile=32)
    jobs.kmeans(tmp_path / "features.zarr", tmp_path / "kmeans.zarr", 2)
    jobs.report(tmp_path)
    page, images = visit(tmp_path / "report.html", "outliers"), np.load(pictured / "halves.npy")
    tiles = []
    for card in page.locator("#outliers .row").all():
        image, top, left = map(
            int,
            re.fullmatch(
                r"Tile \d+, .*page (\d), top (\d+), left (\d+)", card.get_attribute("title")
            ).groups(),
        )
        tiles.append(images[image, top : top + 32, left : left + 32])
        np.testing.assert_array_equal(picture(card.locator("img").get_attribute("src")), tiles[-1])
    assert len(tiles) == 24
    np.testing.assert_array_equal(plot.outliers(tmp_path, count=1).axes[0].images[0].get_array(), tiles[0])


def test_the_flawed_image_comes_first_and_is_hot_at_its_flaw(visit, pictured):
    scores = -np.asarray(distfrag.load(pictured / "novelty.zarr").score_samples(pictured / "surfaces.zarr"))
    page = visit(pictured / "report.html", "novelty")
    names = page.locator("#novelty .gallery .name").all_inner_texts()
    assert names == [f"surfaces.npy, page {image}" for image in np.argsort(-scores)]
    assert text(page, ".viewer h3").startswith(f"surfaces.npy, page {FLAWED}")
    page.press(".opacity input", "End")
    red, _, blue = seen(page, SURFACE).astype(int).transpose(2, 0, 1)
    np.testing.assert_allclose(np.argwhere(red - blue > 50).mean(axis=0), FLAW, atol=5)
    page.press("#novelty .gallery [aria-pressed=true]", "ArrowRight")
    assert text(page, ".viewer h3").startswith(names[1])


def test_a_word_is_marked_at_its_pixels_and_any_pixel_gives_its_word(visit, pictured):
    words = np.asarray(distfrag.load(pictured / "words.zarr").predict(pictured / "halves.zarr"))[1]
    page = click(visit(pictured / "report.html", "words?image=1&word=3"), "[aria-label='Zoom out']")
    np.testing.assert_array_equal((seen(page, HALVES) == ORANGE).all(axis=2), words == 3)
    assert pressed(click_pixel(page, HALVES, 40, 100), "Words") == f"Word {words[40, 100]}"
    example = page.locator("[aria-label=Examples] button").last
    top, left = map(int, re.search(r"page 1, top (\d+), left (\d+)", example.get_attribute("title")).groups())
    assert words[top, left] == words[40, 100]


def test_on_a_phone_what_is_tapped_stays_in_sight_with_its_image(visit, pictured):
    page = visit(pictured / "report.html", size=PHONE)
    for view in ("motifs", "segments", "novelty", "words"):
        page.tap(f"nav [href^='#{view}']")
        page.tap(f"#{view} .gallery button >> nth=-1")
        assert is_in_sight(settled(page), f"{VIEW} .gallery [aria-pressed=true]")
        assert is_in_sight(page, STAGE)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
