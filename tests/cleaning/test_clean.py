import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from distfrag import InputError, jobs
from distfrag._answers.cleaning import checks, thumbnails
from distfrag._runtime import shuffle
from distfrag._runtime.stores.store import open_store
from tests.cleaning.pictures import captioned, compressed, form, review, saved, scene, with_ball

EDITS = {
    "half": lambda image: image.reduce(2),
    "jpeg": lambda image: compressed(image, 25),
    "crop90": lambda image: image.crop((30, 10, 354, 226)),
    "crop50": lambda image: image.crop((130, 40, 310, 160)),
    "mirrored crop": lambda image: ImageOps.mirror(image.crop((20, 50, 290, 230))),
    "turned and small": lambda image: image.rotate(90, expand=True).reduce(3),
    "squashed": lambda image: image.resize((200, 200)),
    "bright": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "grey": lambda image: image.convert("L"),
    "caption": captioned,
    "black caption": lambda image: captioned(image, "black"),
    "border": lambda image: ImageOps.expand(image, 30, "white"),
    "thin border": lambda image: ImageOps.expand(image, 4, "red"),
}
FLAWED = {
    "blank": Image.new("RGB", (300, 200), (90, 90, 200)),
    "blurred": scene(50).filter(ImageFilter.GaussianBlur(5)),
    "dark": ImageEnhance.Brightness(scene(51)).enhance(0.15),
    "bright": scene(52).point(lambda value: 220 + value // 7),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(thumbnails, "BLOCK_BYTES", 150_000)
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 100_000)


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Each copy's name comes before its original's, so that no tie is settled in the original's favour."""
    images = {f"original {name}": scene(seed) for seed, name in enumerate(EDITS)}
    images |= {f"copy {name}": edit(images[f"original {name}"]) for name, edit in EDITS.items()}
    images |= {"single": scene(40), **FLAWED, "cut short": compressed(scene(41), 90)[:5000], "empty": b""}
    return saved(tmp_path_factory.mktemp("album") / "photos", images)


def test_each_copy_is_dropped_for_its_original_and_each_flaw_is_named(album, tmp_path):
    before = {path: path.read_bytes() for path in album.iterdir()}
    summary, table = jobs.clean(album, tmp_path / "out"), review(tmp_path / "out")
    expected = {f"copy {name}": "copy" for name in EDITS} | {name: name for name in FLAWED}
    assert table.problem[~table.keep].to_dict() == expected | {
        "cut short": "unreadable",
        "empty": "unreadable",
    }
    for name in EDITS:
        copy, original = table.loc[f"copy {name}"], table.loc[f"original {name}"]
        assert (copy.match, copy.group, original.match) == (f"original {name}", original.group, "")
        assert 0.6 < copy.similarity <= 1
    assert sorted(set(table.group)) == list(range(-1, len(EDITS)))
    assert (summary["n_images"], summary["n_kept"], len(summary["skipped"])) == (
        len(table),
        len(EDITS) + 1,
        2,
    )
    assert {path: path.read_bytes() for path in album.iterdir()} == before

    jobs.export("review", tmp_path / "out", tmp_path / "review.csv")
    assert jobs.clean(tmp_path / "review.csv", tmp_path / "again")["problems"] == dict.fromkeys(
        summary["problems"], 0
    )
    assert set(review(tmp_path / "again").index) == set(table.index[table.keep])


def test_an_interrupted_job_resumes_with_the_same_bits_on_other_threads(album, tmp_path, monkeypatch):
    jobs.clean(album, tmp_path / "straight", threads=2)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checks, "compare", stop)
        with pytest.raises(KeyboardInterrupt):
            jobs.clean(album, tmp_path / "resumed", threads=1)
    monkeypatch.setattr(thumbnails, "read_reduced", stop)
    monkeypatch.setattr("distfrag._answers.cleaning.candidates.match_sorted", stop)
    jobs.clean(album, tmp_path / "resumed", threads=1)
    straight, resumed = (open_store(tmp_path / name / "review.zarr") for name in ("straight", "resumed"))
    assert straight.fingerprint == resumed.fingerprint


@pytest.mark.slow
def test_workers_give_the_same_bits(album, tmp_path):
    jobs.clean(album, tmp_path / "threads")
    jobs.clean(album, tmp_path / "workers", workers=2)
    assert review(tmp_path / "workers").equals(review(tmp_path / "threads"))


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_leaks_are_found_either_way_round(tmp_path, is_cleaned):
    old = saved(
        tmp_path / "old",
        {"a": scene(1), "a small": scene(1).reduce(2), "part": EDITS["crop90"](scene(2)), "c": scene(3)},
    )
    new = {"from a": captioned(scene(1)), "whole": scene(2), "d": scene(4), "d small": scene(4).reduce(2)}
    if is_cleaned:
        jobs.clean(old, tmp_path / "cleaned")
        shutil.rmtree(old)
    jobs.clean(
        saved(tmp_path / "new", new), tmp_path / "out", against=tmp_path / "cleaned" if is_cleaned else old
    )
    assert review(tmp_path / "out")[["problem", "match"]].T.to_dict("list") == {
        "from a": ["leak", "a"],
        "whole": ["leak", "part"],
        "d": ["", ""],
        "d small": ["copy", "d"],
    }


def test_an_image_does_not_leak_from_itself_and_the_output_may_lie_among_the_inputs(tmp_path):
    everything = saved(tmp_path / "all", {"old": scene(0)})
    new = saved(everything / "new", {"a": scene(1), "b": scene(0).reduce(2)})
    for _ in range(2):
        summary = jobs.clean(new, new / "out", against=everything)
    assert review(new / "out").match.to_dict() == {"a": "", "b": "old"}
    assert "2 images of `against` are among the inputs" in summary["warnings"][0]


def test_look_alikes_are_kept_and_their_plain_copies_dropped(tmp_path):
    images = {f"form {seed}": form(seed) for seed in range(8)} | {"copy": form(3).reduce(2)}
    summary, table = jobs.clean(saved(tmp_path / "forms", images), tmp_path / "out"), review(tmp_path / "out")
    assert table.match[~table.keep].to_dict() == {"copy": "form 3"}
    assert "9 images have many look-alikes" in summary["warnings"][0]


def test_what_is_no_copy_and_no_flaw_is_kept(tmp_path):
    page, goods = Image.new("L", (600, 800), 255), Image.new("RGB", (400, 400), "white")
    for line, codes in enumerate(np.random.default_rng(0).integers(97, 123, (20, 50))):
        ImageDraw.Draw(page).text((70, 90 + 30 * line), "".join(map(chr, codes)), 0, font_size=18)
    goods.paste(scene(30, (200, 200)), (100, 100))
    images = {f"scene {seed}": scene(seed) for seed in range(1, 24)} | {"page": page, "goods": goods}
    images |= {f"ball at {left}": with_ball(scene(0), left) for left in (90, 230)}
    images |= {"cut goods": goods.crop((30, 30, 370, 370))}  # A margin is no added border.
    jobs.clean(saved(tmp_path / "mixed", images), tmp_path / "out")
    table = review(tmp_path / "out")
    assert table.match[~table.keep].to_dict() == {"cut goods": "goods"}


def test_a_panorama_is_not_dropped_along_a_chain(tmp_path):
    wide = scene(0, (900, 240))
    images = {str(left): wide.crop((left, 0, left + 300, 240)) for left in range(0, 600, 30)}
    jobs.clean(saved(tmp_path / "pan", images), tmp_path / "out")
    table = review(tmp_path / "out")
    dropped = table[~table.keep]
    assert table.keep[dropped.match].all()
    assert np.abs(dropped.index.astype(int) - dropped.match.astype(int)).max() <= 0.25 * 300
    assert table.keep.sum() <= 8


def test_crowds_of_twins_become_one_group_in_linear_work(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 1 << 22)
    whole = scene(0).reduce(3)
    contents = [compressed(image, 92) for image in (whole.crop((10, 5, 110, 75)), whole)]
    summary = jobs.clean(
        saved(tmp_path / "twins", {str(i): contents[i >= 150] for i in range(300)}), tmp_path / "out"
    )
    assert set(review(tmp_path / "out").match) == {"", "150"}
    assert (summary["n_kept"], summary["n_pairs_aligned"] < 5 * 300) == (1, True)


def test_pages_depths_and_odd_shapes(tmp_path):
    (folder := tmp_path / "files").mkdir()
    planes = np.array([scene(seed).convert("L") for seed in (0, 1, 0)])
    tifffile.imwrite(folder / "stack.tif", planes.astype("u2") * 200, photometric="minisblack")
    holed = (planes[1, ::2, ::2] / 255).astype("f4")
    holed[:9, :9] = np.nan
    np.save(folder / "holed.npy", holed)
    for name, size in {"dot": (1, 1), "line": (20_000, 1), "tiny": (5, 3)}.items():
        scene(3).resize(size).save(folder / f"{name}.png")
    jobs.clean(folder, tmp_path / "out")
    table = review(tmp_path / "out")
    copies = table[table.problem == "copy"].reset_index()[["file", "page", "match", "match_page"]]
    assert copies.values.tolist() == [["holed", 0, "stack", 1], ["stack", 2, "stack", 0]]
    assert (len(table), table.problem["dot"]) == (7, "blank")


def test_refusals(album, tmp_path):
    with pytest.raises(InputError, match=r"none\.png"):
        jobs.clean(album, tmp_path / "out", against=tmp_path / "none.png")
    with pytest.raises(InputError, match="no image can be read"):
        jobs.clean(album / "empty.jpg", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    jobs.clean(album / "single.jpg", tmp_path / "out")
    with pytest.raises(InputError, match="would replace its own input"):
        jobs.clean(album, tmp_path / "out", against=tmp_path / "out", overwrite=True)
