"""The views of patches and vectors in headless Chromium, by real clicks and keys."""

import re
import shutil

import numpy as np
import pytest

import distfrag
from distfrag import jobs
from distfrag._methods.fragments.view import PRIVATE_COLOUR
from distfrag._views.report.display import label_colours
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
    pixels,
    pressed,
    searched,
    settled,
    text,
)
from tests.report.runs import HOSTILE, SIZE, picture, run, scene

PATCH, SCENE = 200, (120, 144)


@pytest.fixture(scope="module")
def report(finished, tmp_path_factory):
    path = tmp_path_factory.mktemp("explorer") / "report.html"
    jobs.report(finished, path)
    return path


@pytest.fixture(scope="module")
def truth(finished):
    """The label at each (level, patch, y, x), from the models, and None on private pixels."""
    maps = np.asarray(distfrag.load(finished / "fragments.zarr").code_.fragment_maps())
    model = distfrag.load(finished / "syntax.zarr")
    labels = np.full((len(model.levels_) + 1, *maps.shape), None)
    for patch in range(len(maps)):
        for column in model.code_.leaf_labels(patch).T:
            labels[:, patch, maps[patch] == column[0]] = column[:, None]
    assert len(labels) > 3
    return labels


def pick(page, patch):
    assert chosen(click(page, f'.picker [aria-label^="Patch {patch},"]')) == patch


def chosen(page):
    return int(text(page, ".chosen strong").split()[1])


def cells(page, canvas):
    """Return a panel's colour at the middle of each pixel of the patch."""
    drawn = pixels(page, canvas)
    step = len(drawn) // SIZE
    return drawn[step // 2 :: step, step // 2 :: step, :3]


def colours(labels):
    return np.array(
        [[PRIVATE_COLOUR if each is None else label_colours(each) for each in row] for row in labels]
    )


def matches(page):
    names = settled(page).locator(".matches button").evaluate_all("all => all.map((each) => each.title)")
    return sorted(int(re.match(r"Patch (\d+)", name)[1]) for name in names)


def holders(truth, level, label):
    return np.flatnonzero((truth[level] == label).any(axis=(1, 2))).tolist()


def assert_label_shown(page, truth):
    """Check the chosen label against the models, and return its level and number."""
    title = text(page, ".label-title")
    label, level, count = re.match(r"\w+ (-?\d+)(?: at level (\d+))? is in (\d+) of 240", title).groups()
    level, label = int(level or 0), int(label)
    assert matches(page) == holders(truth, level, label)
    assert int(count) == len(matches(page)) > 0
    return level, label


def test_clicking_a_region_shows_its_label_in_every_patch_and_image(visit, report, truth, finished):
    page = visit(report, f"fragments?patch={PATCH}&level=1")
    original = distfrag.open_patches(finished / "patches.zarr").values[PATCH]
    for canvas, level in [(".syntax-map", 1), (".fragment-map", 0)]:
        in_second_image = {*truth[level, 120:PATCH].ravel()} - {None}
        y, x = np.argwhere(np.isin(truth[level, PATCH], list(in_second_image)))[-5]
        cell = page.locator(canvas).bounding_box()["width"] / SIZE
        page.click(canvas, position={"x": (x + 0.5) * cell, "y": (y + 0.5) * cell})
        label = truth[level, PATCH, y, x]
        assert assert_label_shown(page, truth) == (level, label)
        region, is_clear = (
            truth[level, PATCH] == label,
            (cells(page, ".region") == original[..., None]).all(axis=2),
        )
        np.testing.assert_array_equal(is_clear, region)
        step = len(drawn := pixels(page, ".region")[..., :3]) // SIZE
        is_outlined = (drawn[step::step, step // 2 :: step] == ORANGE).all(axis=2)
        np.testing.assert_array_equal(is_outlined, region[1:] != region[:-1])

    # The second image holds patches 120 to 239, twelve to a row.
    other = next(patch for patch in matches(page) if patch >= 120 and patch != PATCH)
    row, column = divmod(other - 120, 12)
    assert chosen(click_pixel(page, SCENE, SIZE * row + 5, SIZE * column + 5)) == other
    assert assert_label_shown(page, truth) == (level, label)


def test_the_slider_walks_through_the_levels(visit, report, truth):
    page = visit(report, "fragments")
    pick(page, PATCH)
    np.testing.assert_array_equal(cells(page, ".fragment-map"), colours(truth[0, PATCH]))
    page.press("#level", "Home")
    for level in range(len(truth)):
        np.testing.assert_array_equal(cells(page, ".syntax-map"), colours(truth[level, PATCH]))
        assert text(page, ".levels label") == f"Syntax level {level} of {len(truth) - 1}"
        page.keyboard.press("ArrowRight")
    changes = [
        level for level in range(1, len(truth)) if (truth[level, PATCH] != truth[level - 1, PATCH]).any()
    ]
    settled(page).press("#level", "Home")
    click(settled(page), "[aria-label^='The next level']")
    assert assert_label_shown(page, truth)[0] == changes[0] == int(page.input_value("#level"))


def test_the_maps_the_slider_and_the_matches_follow_every_node_of_a_tree(visit, report, truth, finished):
    model = distfrag.load(finished / "syntax.zarr")

    def walk(nodes):
        return [each for node in nodes for each in [node, *walk(node["children"])]]

    nodes = [walk(model.tree(patch)) for patch in range(240)]
    patch = min(
        (i for i in range(240) if any(node["label"] is None for node in nodes[i])),
        key=lambda i: len(nodes[i]),
    )
    page = visit(report, f"fragments?patch={patch}", size=(1300, 640))
    buttons = page.locator(".forest button").all()
    assert len(buttons) == len(nodes[patch])
    for button in buttons:
        button.click()
        name = button.get_attribute("title").split(":")[0]
        assert text(page, ".label-title").startswith(name)
        level = int(name.partition("level ")[2] or 0)
        assert int(page.input_value("#level")) == level
        np.testing.assert_array_equal(cells(page, ".syntax-map"), colours(truth[level, patch]))
        assert is_in_sight(page, ".syntax-map")
        if rule := re.match(r"Rule (-\d+)", name):
            symbols = [{node["symbol"] for node in each if node["kind"] == "rule"} for each in nodes]
            assert matches(page) == [i for i in range(240) if int(rule[1]) in symbols[i]]
        else:
            assert_label_shown(page, truth)


def test_the_keyboard_reaches_everything_and_keeps_its_focus(visit, report, truth):
    page = visit(report, "fragments")

    def has_focus(selector):
        return page.evaluate("(selector) => document.activeElement.closest(selector) !== null", selector)

    def tab_to(selector):
        for _ in range(20):
            if has_focus(selector):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(".picker")
    page.keyboard.press("End")
    settled(page).keyboard.press("ArrowLeft")
    assert chosen(page) == 238
    seen = set()
    keys = {"#level": "Home", ".forest": "End", ".matches": "End"}
    for part in [".fragment-map", ".syntax-map", "#level", ".forest", ".matches", ".common"]:
        tab_to(part)
        page.keyboard.press(keys.get(part, "ArrowRight"))
        seen.add((assert_label_shown(page, truth), chosen(page)))
        assert has_focus(part)
    assert len(seen) >= 4


def test_every_member_of_a_cluster_opens_in_its_image(visit, report, finished):
    page, labels = visit(report, "clusters"), np.asarray(distfrag.load(finished / "kmeans.zarr").labels_)
    sizes = np.bincount(labels)
    expected = [[str(number), str(sizes[number])] for number in np.argsort(-sizes, kind="stable")]
    assert [
        each.split() for each in page.locator("[aria-label=Centres] button").all_inner_texts()
    ] == expected
    members = click(page, f'[aria-label^="Cluster {labels[PATCH]},"]').locator(".members button").all()
    assert len(members) == 12
    for member in members[1::5]:
        member.click()
        name, top, left = re.match(
            r"Patch \d+, (.*), top (\d+), left (\d+)", member.get_attribute("title")
        ).groups()
        assert text(page, ".viewer h3").startswith(name)
        corner = np.array([top, left], int)
        np.testing.assert_allclose(marked_box(page, SCENE, YELLOW), [*corner, *corner + SIZE], atol=0.6)
        assert is_in_sight(page, STAGE)


def test_what_the_page_says_of_clusters_is_true(visit, report, finished):
    labels = np.asarray(distfrag.load(finished / "kmeans.zarr").labels_)
    page, sizes = visit(report, "clusters"), np.bincount(labels)
    said = f"Sizes run from {sizes.max()} down to {sizes.min()}; the median is {np.median(sizes):g}."
    assert said in text(page, ".gallery")
    for cluster in np.flatnonzero(sizes > 1):
        remark = text(click(page, f'[aria-label^="Cluster {cluster},"]'), ".viewer .note")
        image = int(re.match(r"Patch (\d+)", remark)[1]) // 120
        others = np.sum(labels[120 * image : 120 * (image + 1)] == cluster) - 1
        assert f"holds {others} more of its cluster here" in remark


def test_search_finds_fragments_and_labels(visit, report, truth):
    page = visit(report)
    fragment, label = (min({*truth[level].ravel()} - {None}) for level in (0, -1))
    for query, number in [(f"fragment {fragment}", fragment), (f"label {label}", label)]:
        searched(page, query)
        assert assert_label_shown(click(page, ".hits button"), truth)[1] == number
    assert searched(page, "fragment 99999").startswith("There is no fragment 99999")


@pytest.mark.parametrize("size", [(1300, 640), (760, 1000)])
def test_a_tree_opens_with_its_chosen_node_in_sight(visit, report, truth, size):
    patch = max(range(240), key=lambda each: len({*truth[0, each].ravel()}))
    fragments = {*truth[0, patch].ravel()} - {None}
    for fragment in (min(fragments), max(fragments)):
        page = visit(report, f"fragments?patch={patch}&level=0&label={fragment}", size=size)
        assert is_in_sight(page, ".forest [aria-pressed=true]")
    assert page.locator(".forest").evaluate(
        "(node) => node.scrollHeight > node.clientHeight || node.scrollWidth > node.clientWidth"
    )


def test_the_filter_always_holds_the_chosen_patch(visit, report, finished):
    labels = np.asarray(distfrag.load(finished / "kmeans.zarr").labels_)
    page = click(visit(report, f"clusters?cluster={labels[PATCH]}"), "text=Explore its")
    page.wait_for_selector(".picker")
    assert page.locator(".picker button").count() == np.sum(labels == labels[PATCH])
    assert labels[chosen(page)] == labels[PATCH] == int(page.input_value(".top select"))
    page.locator("#level").fill("0")
    stranger = next(patch for patch in matches(page) if labels[patch] != labels[PATCH])
    assert chosen(click(page, f'.matches [aria-label^="Patch {stranger},"]')) == stranger
    assert page.input_value(".top select") == ""
    assert pressed(page, "Sampled patches").startswith(f"Patch {stranger},")


def test_back_reloading_and_looking_up(visit, report):
    page = visit(report)
    click(page, ".covers >> text=Least typical").wait_for_selector("#outliers")
    assert pressed(page, "Least typical patches").startswith("Patch 27,")
    second = click(page, "#outliers .row >> nth=1").get_attribute("#outliers .row >> nth=1", "title")
    page.fill("#query", "patch 131")
    assert chosen(click(page, ".hits >> text=Fragments and syntax")) == 131
    label = text(click(page, ".forest button >> nth=-1"), ".label-title")
    page.reload()
    assert (chosen(page), text(page, ".label-title")) == (131, label)
    page.go_back()
    page.go_back()
    page.wait_for_selector("#outliers:not([hidden])")
    assert pressed(page, "Least typical patches") == second
    page.fill("#query", "PLAIN.png")
    page.press("#query", "Enter")
    assert text(page, ".viewer h3").startswith("plain.png")
    page.fill("#query", "patch 240")
    assert "There is no patch 240" in page.inner_text("#hits >> text=There is no")
    assert (
        visit(report, "fragments?patch=240&level=x").inner_text("#notice").endswith("no sampled patch 240.")
    )


def test_on_a_phone_a_centre_its_members_and_their_image_are_in_sight_together(visit, report):
    page = visit(report, "clusters", size=PHONE)
    page.tap("[aria-label=Centres] button >> nth=1")
    assert pressed(page, "Centres").startswith(text(page, ".members h3").rsplit(" ", 3)[0])
    assert all(is_in_sight(page, part) for part in ("#clusters [aria-pressed=true]", ".members .row", STAGE))
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]


def test_file_names_are_text_and_the_terms_are_explained(visit, report):
    page = visit(report, "outliers")
    assert HOSTILE in text(page, ".row")
    assert HOSTILE in text(page, ".viewer h3")
    click(page, "nav >> text=Summary").wait_for_selector("#summary .files")
    assert HOSTILE in text(page, ".files")
    assert page.locator("img[onerror], img[src=x]").count() == 0
    assert page.locator("script").count() == 2
    assert page.locator("#curves polyline").count() == 3
    assert page.locator("#terms b").all_inner_texts() == ["Fragment", "Private", "Alpha"]


def test_long_names_keep_what_tells_them_apart(visit, tmp_path):
    stem = "survey_of_the_northern_shelf_2026_camera_left_exposure_long_frame_"
    for number in (101, 102):
        np.save(tmp_path / f"{stem}{number}.npy", scene(np.random.default_rng(number), 2, 2))
    jobs.report(run(sorted(tmp_path.iterdir()), tmp_path / "run", k=2, stages=["kmeans"]))
    page = visit(tmp_path / "run/report.html", "outliers")
    assert {*page.locator(".row .name").all_inner_texts()} == {"\u2026101.npy", "\u2026102.npy"}
    assert text(page, ".viewer h3").startswith(stem)


def test_vectors_show_their_ids_their_copies_and_their_places(visit, curated, tmp_path):
    jobs.report(curated)
    page = visit(curated / "report.html", "copies")
    groups = [group.locator(".name").all_inner_texts() for group in page.locator(".group").all()]
    assert sorted(groups) == [["<b>50</b>", "<b>3</b>"], ["<b>51</b>", "<b>3</b>"], ["<b>52</b>", "<b>4</b>"]]
    assert "3 of 60 vectors are dropped, each for a kept one at most 0.0028" in text(page, ".gallery")
    page.fill("#query", "<b>52<")
    click(page, ".hits >> text=dropped for")
    assert "id <b>52</b>: dropped for part.parquet, id <b>4</b>, 0.0028" in text(page, ".gallery")
    with page.expect_download() as saving:
        page.click("text=Save the list")
    saving.value.save_as(tmp_path / "saved.csv")
    summary = jobs.subset(curated, tmp_path / "subset.csv", 5, without_copies=tmp_path / "saved.csv")
    assert summary["copies_left_out"] == 3
    page.fill("#query", "<b>7<")
    click(page, ".hits >> text=Least typical")
    assert pressed(page, "Least typical vectors") == "Vector 7, <b>7</b>, part.parquet, row 7"
    y, x = np.argwhere((pixels(page, STAGE)[..., :3] == YELLOW).all(axis=2)).mean(axis=0)
    click(page, f"{VIEW} .row >> nth=5")
    assert text(click(page, STAGE, position={"x": x, "y": y}), ".viewer h3").startswith("Vector 7,")


def as_floats(grey):
    return grey.astype(np.float32) * -1e-6


KINDS = {
    "colour": (lambda grey: np.stack([grey, grey // 2, 255 - grey], -1), {"channels": "rgb", "axes": "YXC"}),
    "five bands": (lambda grey: np.stack([grey] * 5, -1), {"channels": "keep", "axes": "YXC"}),
    "16-bit": (lambda grey: grey.astype(np.uint16) + 60000, {}),
    "float": (as_floats, {}),
    "log": (np.asarray, {"log": True}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_pixel_is_visible_after_its_image_has_gone(visit, tmp_path, kind):
    convert, options = KINDS[kind]
    grey = scene(np.random.default_rng(0), 5, 6)
    np.save(tmp_path / "image.npy", convert(grey))
    run(tmp_path / "image.npy", tmp_path, stages=["fragments", "syntax"], **options)
    (tmp_path / "image.npy").unlink()
    jobs.report(tmp_path)
    page = visit(tmp_path / "report.html", "fragments?patch=0")
    red = np.atleast_3d(picture(page.get_attribute(".original", "src")))[..., 0]
    assert np.ptp(red) > 180
    assert abs(np.corrcoef(red.ravel(), grey[:SIZE, :SIZE].ravel())[0, 1]) > 0.9
    assert 0 in matches(page)
    assert "it has gone or changed" in text(page, ".viewer")


@pytest.mark.parametrize(
    ("kept", "views"),
    [
        ("patches kmeans", "found outliers clusters sample"),
        ("kmeans", "found outliers clusters"),
        ("fragments syntax", "found fragments"),
        ("patches fragments", "found fragments"),
        ("syntax", "found"),
    ],
)
def test_any_subset_of_the_stores(visit, finished, tmp_path, kept, views):
    for kind in kept.split():
        shutil.copytree(finished / f"{kind}.zarr", tmp_path / f"{kind}.zarr")
    jobs.report(tmp_path, sample=20)
    page = visit(tmp_path / "report.html")
    for tab, name in zip(page.locator("nav a").all(), [*views.split(), "summary"], strict=True):
        tab.click()
        page.wait_for_selector(f"#{name}:not([hidden])")
        if name not in ("found", "summary"):
            assert is_in_sight(settled(page), STAGE)
            assert "not drawn" not in text(page, ".viewer")
    assert page.locator("#level").count() == (kept == "fragments syntax")


def test_one_constant_pixel_and_no_level(visit, tmp_path):
    np.save(tmp_path / "dot.npy", np.full((1, 1), 7, np.uint8))
    jobs.report(run(tmp_path / "dot.npy", tmp_path, size=1, k=1))
    page = visit(tmp_path / "report.html", "fragments")
    assert "Syntax analysis made no level" in text(page, ".tree")
    assert matches(page) == [0]
    assert "NaN" not in page.inner_html("#summary") + page.inner_text("main")


def test_long_labels_of_a_chart_are_not_cut_off(visit, report):
    edges = visit(report).evaluate("""() => {
        const card = chart({ title: "criterion", x_label: "step", x: [1, 2], y: [1719051, 1719025] });
        document.body.append(card);
        return [...card.querySelectorAll("text")].map((label) => label.getBBox().x);
    }""")
    assert min(edges) >= 0
