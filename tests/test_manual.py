"""The manual's Python and console blocks run as written, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from distfrag.jobs import _demo_pictures as demo_pictures
from tests.jobs.harness import distfrag_here

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
RECIPES, SLURM_RECIPE = (
    ROOT / "docs/recipes.md",
    "Run on Slurm",
)  # That one runs in examples/test_slurm_example.py.


def blocks(text):
    return re.findall(r"^```(python|console)\n(.*?)^```", text, re.M | re.S)


def run_blocks(text):
    names = {}
    for language, block in blocks(text):
        if language == "python":
            exec(block, names)
            continue
        for line in block.splitlines():
            prompt, program, *arguments = shlex.split(line)
            assert (prompt, program) == ("$", "distfrag")
            assert distfrag_here(*arguments)


def recipes():
    _, *sections = re.split(r"^## ", RECIPES.read_text("utf-8"), flags=re.M)
    return dict(section.split("\n", 1) for section in sections)


def draw_demo_pictures():
    for folder, draw in {"pages": demo_pictures.pages, "cloth": demo_pictures.cloths}.items():
        (place := Path("distfrag-demo/pictures", folder)).mkdir(parents=True)
        for name, pixels in draw(np.random.default_rng(0)):
            Image.fromarray(pixels).save(place / name)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != RECIPES and blocks(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run_blocks(page.read_text("utf-8"))
    plt.close("all")


@pytest.mark.parametrize("title", [title for title in recipes() if title != SLURM_RECIPE])
def test_a_recipe_runs(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_demo_pictures()
    run_blocks(recipes()[title])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
