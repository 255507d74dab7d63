import pandas as pd
from PIL import Image

from distfrag import jobs
from tests.cleaning.pictures import captioned, saved, scene
from tests.explorer.browsing import VIEW, click, text


def test_a_user_judges_the_pairs_finds_a_file_and_saves_the_list(visit, tmp_path):
    images = {"a": scene(0), "a small": scene(0).reduce(2), "b": scene(1), "=<b>marked": captioned(scene(1))}
    images |= {
        "c": scene(2),
        "d": scene(3),
        "white": Image.new("L", (99, 99), 255),
        "broken": b"\xff\xd8\xff",
    }
    photos, old = saved(tmp_path / "photos", images), saved(tmp_path / "old", {"earlier": scene(3)})
    jobs.clean(photos, tmp_path / "out", against=old)
    assert str(tmp_path) not in (tmp_path / "out/report.html").read_text()
    page = visit(tmp_path / "out/report.html", "review")
    assert page.locator(".kinds button").all_inner_texts() == [
        "Copies 2",
        "Leaks 1",
        "Blank 1",
        "Unreadable 1",
        "Kept 3",
    ]
    assert page.locator(f"{VIEW} .pictures .name").all_inner_texts() == ["=<b>marked.jpg", "a small.jpg"]
    assert page.locator(".judged .name").all_inner_texts() == ["=<b>marked.jpg", "b.jpg"]
    assert page.locator(".judged img").evaluate_all("all => all.map((each) => each.naturalWidth)") == [
        256,
        256,
    ]
    assert "75% of it or more" in text(page, ".gallery")
    assert "Kept by you" in text(click(page, "text=Keep it"), ".pictures")

    assert "Leaks from earlier.jpg" in text(click(page, ".kinds >> text=Leaks"), ".judged")
    for name, verdict in {
        "broken": "Unreadable: the file is truncated",
        "c.jpg": "Kept.",
        "group 1": "A copy of b.jpg",
    }.items():
        page.fill("#query", name)
        page.press("#query", "Enter")
        assert verdict in text(page, ".judged")

    with page.expect_download() as saving:
        page.click("text=Save the list")
    saving.value.save_as(photos / "review.csv")
    assert len(pd.read_csv(photos / "review.csv")) == len(images)
    assert jobs.ingest(photos / "review.csv", tmp_path / "kept.zarr", images=True)["n_images"] == 4
