import os
import shutil
import subprocess
import sys
import tarfile
import unicodedata
import zipfile

import fsspec
import numpy as np
import pyarrow.parquet
import pytest
import tifffile
import zarr

from distfrag import InputError, ingest, jobs
from distfrag._data.files import access
from distfrag._data.files.find import find_inputs
from distfrag._runtime.stores.store import open_store
from tests.images.making import assert_same, noise, pages, png_bytes, run, save
from tests.images.rereading import read_source

NAMES = ["a b.png", "café, [1].PNG", "sub/deep/wrong.jpg", "sub/no suffix"]
IMAGES = np.array([noise(6, 6, seed=seed) for seed in range(4)])


@pytest.fixture
def folder(tmp_path):
    for name, image in zip(NAMES, IMAGES, strict=True):
        save(tmp_path / "in" / name, image, format="PNG")
    return tmp_path / "in"


def test_folders_are_searched_and_litter_is_counted(folder):
    for name in (".DS_Store", "._a b.png", "Thumbs.db", "a b.xmp", "sub/notes.txt", "sub/movie.mp4"):
        (folder / name).write_bytes(b"\0\5\26\7 litter")
    save(folder / ".thumbnails/a.png", noise(2, 2))
    tifffile.imwrite(folder / "scene.tif.ovr", noise(2, 2))
    (folder / "sub/loop").symlink_to(folder)
    (folder / "alias").symlink_to(folder / "sub")
    (folder / "knot").symlink_to(folder / "knot")
    os.mkfifo(folder / "pipe")
    result = run(folder)
    assert_same(result["patches"], IMAGES)
    assert result["files"].tolist() == [str(folder / name) for name in NAMES]
    assert sum(result["passed_over"].values()) == 10
    assert_same(pages(f"{folder}/**/*.[jp][pn]g"), IMAGES[[0, 2]])


def test_decodings_kept_among_the_images_are_passed_over_unless_named(folder):
    ingest(folder, folder / "out/patches.zarr", log=True)
    jobs.fragment(folder / "out/patches.zarr", folder / "out/fragments.zarr")
    with pytest.raises(InputError, match="not one image"):
        jobs.decode(folder / "out/fragments.zarr", folder / "out.png")
    with pytest.raises(InputError, match=r"folder of stores; name one, such as .*out/fragments\.zarr"):
        jobs.decode(folder / "out", folder / "out/decoded")
    assert (
        jobs.decode(folder / "out/fragments.zarr", folder / "out/decoded", assemble=True)["format"] == "tiff"
    )
    result = run(folder)
    assert_same(result["patches"], IMAGES)
    assert result["passed_over"]["folder of decoded images"] == 1
    assert run(folder / "out/decoded")["n_files"] == len(IMAGES)


def test_a_list_with_accents_is_read_in_an_ascii_locale(folder):
    (folder / "list.txt").write_text("\n".join(NAMES), "utf-8")
    ascii_locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "distfrag", "ingest", folder / "list.txt", "-o", folder / "p.zarr"]
    subprocess.run(command, env=ascii_locale, check=True)
    assert_same(zarr.open_array(folder / "p.zarr/patches")[:], IMAGES)


def test_each_file_is_read_once_in_sorted_order_however_it_is_named(folder):
    (folder / "0 link.png").symlink_to(folder / NAMES[3])
    assert_same(pages([folder / "sub", folder / NAMES[1], f"{folder}/*.png", folder]), IMAGES)


def test_a_name_that_is_not_utf8(tmp_path):
    save(tmp_path / os.fsdecode(b"caf\xe9.png"), IMAGES[0])
    assert run(tmp_path)["files"][0].endswith(r"caf\xe9.png")


def test_stores_inside_the_input_folder_are_not_images(folder):
    first = ingest(folder, folder / "p.zarr")
    (folder / "report.html").write_text("<p>")
    assert ingest(folder, folder / "p.zarr") == first
    assert_same(pages(folder), IMAGES)


@pytest.mark.parametrize(
    ("line", "end", "encoding", "top"),
    [
        ("{}", "\n", "utf-8", ""),
        ('"{}"', "\r\n", "utf-8-sig", "\r\n"),
        ("  '{}'\t", "\n\n", "utf-8", "# chosen by eye\n"),
        ("\u201c{}\u201d", "\r", "utf-8", ""),
        ("{}", "\r\n", "utf-16", ""),
        ("{}", "\r\n", "cp1252", ""),
        ('"{}",,', "\r\n", "utf-8", "File name,,\r\n"),
        ('7,"{}",cat', "\n", "utf-8", "id,path,label\n"),
        ("{};cat", "\r\n", "utf-8-sig", "sep=;\r\nImage;Label\r\n"),
        ("./{}", "\0", "utf-8", ""),
    ],
)
def test_path_lists(folder, line, end, encoding, top):
    (folder / "list.txt").write_bytes((top + end.join(map(line.format, NAMES))).encode(encoding))
    assert_same(pages(folder / "list.txt"), IMAGES)


def test_a_table_may_have_a_title_and_cells_of_several_lines(folder):
    rows = [f'{index},"two\r\nlines, ""quoted""","{name}"' for index, name in enumerate(NAMES)]
    lines = ["Export of March", "", "name,caption,path", "# chosen, by, eye", *rows, ",,"]
    (folder / "list.csv").write_text("\r\n".join(lines), newline="")
    assert_same(pages(folder / "list.csv"), IMAGES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('path,caption\na b.png,"open\nsub/no suffix,x\n', "line 2 .* check its quotes"),
        ("path,file_path\na b.png,a b.png\n", "line 1 .* two columns"),
        ('caption,path\n"a\nb",a b.png\nlost,\n', "no such file .line 4"),
    ],
)
def test_no_row_of_a_table_is_lost_silently(folder, text, message):
    (folder / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run(folder / "list.csv")


def test_the_order_of_a_list_or_of_the_arguments_is_kept_on_request(folder, tmp_path):
    (folder / "list.txt").write_text("\n".join([NAMES[1], "sub", NAMES[0], NAMES[1]]))
    assert_same(pages(folder / "list.txt", keep_order=True), IMAGES[[1, 2, 3, 0]])
    assert_same(pages([folder / name for name in NAMES[::-1]], keep_order=True), IMAGES[::-1])
    ingest(folder / "list.txt", tmp_path / "p.zarr")
    with pytest.raises(InputError, match="another order"):
        ingest(folder / "list.txt", tmp_path / "p.zarr", keep_order=True)


def test_the_names_that_a_store_records_can_be_listed_and_read_again(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "gztar", folder / "sub")
    cells = [(folder / name).read_bytes() for name in NAMES[:2]]
    pyarrow.parquet.write_table(pyarrow.table({"image": cells}), tmp_path / "b.parquet")
    np.savez(tmp_path / "c.npz", first=IMAGES[0], second=IMAGES[1])
    names = run([archive, tmp_path / "b.parquet", f"{tmp_path}/c.npz::second"])["files"][::-1]
    (tmp_path / "list.csv").write_text("\n".join(["file", *(os.path.relpath(n, tmp_path) for n in names)]))
    ingest(tmp_path / "list.csv", tmp_path / "p.zarr", keep_order=True)
    store, expected = open_store(tmp_path / "p.zarr"), IMAGES[[1, 1, 0, 3, 2]]
    assert_same(store["patches"].read(), expected)
    assert_same(np.array([read_source(store, source) for source in range(5)]), expected)
    with pytest.raises(InputError, match=r"image/7: no such image"):
        run(f"{tmp_path}/b.parquet::image/7")


def test_accents_as_macos_spells_them(folder):
    (folder / "list.txt").write_text(unicodedata.normalize("NFD", "\n".join(NAMES)), "utf-8")
    assert_same(pages(folder / "list.txt"), IMAGES)


def test_a_folder_called_images_is_no_title(folder):
    (folder / "sub").rename(folder / "images")
    (folder / "list.txt").write_text("images\na b.png\n")
    assert_same(pages(folder / "list.txt"), IMAGES[[0, 2, 3]])


def test_listed_paths_are_sought_beside_the_list_and_in_the_working_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    lines = [(folder / NAMES[0]).as_uri(), f"in/{NAMES[1]}", "in/sub/deep/*.jpg", "sub/no suffix"]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    assert_same(pages(tmp_path / "list.txt"), IMAGES)
    save(tmp_path / "sub/no suffix", IMAGES[0], format="PNG")
    with pytest.raises(InputError, match="both beside the list and in the working folder"):
        run(tmp_path / "list.txt")


def test_a_missing_path_in_a_list_is_a_bad_file(folder):
    (folder / "list.txt").write_text("a b.png\n\ngone.png\n")
    with pytest.raises(InputError, match=r"gone\.png.*line 3 of .*list\.txt"):
        run(folder / "list.txt")
    assert [each["file"] for each in run(folder / "list.txt", on_error="skip")["skipped"]] == ["gone.png"]


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_archives_are_read_in_place_in_sorted_order(folder, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(access, "SWEEP_BYTES", 250)
    stack = noise(2, 6, 6)
    np.save(folder / "y.npy", stack)
    tifffile.imwrite(folder / "z.tif", stack)
    members = {name: name for name in ["z.tif", "y.npy", *NAMES[::-1]]}
    members |= {"../escape.png": NAMES[0], "__MACOSX/a.png": NAMES[0]}
    path = tmp_path / "archives" / f"a.{suffix}"
    path.parent.mkdir()
    is_zip = suffix == "zip"
    with zipfile.ZipFile(path, "w", 8) if is_zip else tarfile.open(path, f"w:{suffix[4:]}") as archive:
        for member, name in members.items():
            (archive.write if is_zip else archive.add)(folder / name, member)
    before = sorted(tmp_path.rglob("*"))
    result = run(path.parent)
    assert_same(result["patches"], np.concatenate([IMAGES[:1], IMAGES, stack, stack]))
    assert result["files"][1] == f"{path}::a b.png"
    assert sorted(tmp_path.rglob("*")) == before

    path.write_bytes(path.read_bytes()[: 4096 if suffix == "tar" else path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"a.{suffix}"):
        run(path.parent)


def test_inputs_at_a_url(folder, tmp_path):
    zarr.create_array(folder / "z.zarr", data=IMAGES)
    shutil.make_archive(tmp_path / "y", "zip", folder / "sub")
    shutil.move(tmp_path / "y.zip", folder)
    system, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    for path in filter(os.path.isfile, folder.rglob("*")):
        system.pipe_file(f"{root}/{path.relative_to(folder)}", path.read_bytes())
    assert_same(pages(f"memory://{root}"), np.concatenate([IMAGES, IMAGES[2:], IMAGES]))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "gif", "tif"])
def test_a_truncated_file_fails_by_name_or_is_skipped_without_trace(tmp_path, suffix):
    paths = [save(tmp_path / "in" / f"{seed}.{suffix}", noise(64, 64, seed=seed)) for seed in range(3)]
    expected = run([paths[0], paths[2]], size=16)
    paths[1].write_bytes(paths[1].read_bytes()[: paths[1].stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=rf"1\.{suffix}: .*truncated.*`on_error='skip'`"):
        ingest(tmp_path / "in", tmp_path / "p.zarr", size=16)
    summary = ingest(tmp_path / "in", tmp_path / "p.zarr", size=16, on_error="skip")
    store = zarr.open_group(tmp_path / "p.zarr", mode="r")
    for name in ("patches", "source"):
        assert_same(store[name][:], expected[name])
    assert store["files"][:].tolist() == [str(paths[0]), str(paths[2])]
    assert [each["file"] for each in summary["skipped"]] == [str(paths[1])]
    assert store.attrs["distfrag"]["summary"]["skipped"] == summary["skipped"]


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no images found"):
        run(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        run(tmp_path / "gone")
    with pytest.raises(InputError, match="paths"):
        run(IMAGES)
    (tmp_path / "a.jpg").write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"no image can be read.*a\.jpg: not an image"):
        run(tmp_path, on_error="skip")


def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png_bytes(IMAGES[0], 8, 0, claimed_shape=(50_000, 50_000)))
    with pytest.raises(InputError, match=r"a\.png.*2,500,000,000.*1,000,000,000.*`max_pixels`"):
        run(path, size=32)
    path.write_bytes(png_bytes(IMAGES[0], 8, 0, claimed_shape=(10_000, 30_000)))
    assert ingest(path, size=100, dry_run=True)["n_patches"] == 30_000
    with pytest.raises(InputError, match="`max_pixels`"):
        run(save(path, IMAGES[0]), max_pixels=35)


def test_a_dry_run_foretells_the_store_and_writes_nothing(folder, tmp_path):
    (folder / "empty.png").touch()
    output = tmp_path / "p.zarr"
    foretold = ingest(folder, output, size=2, dry_run=True)
    assert not output.exists()
    assert foretold["skipped"] == [
        {"file": str(folder / "empty.png"), "kind": "damaged", "reason": "the file is empty"}
    ]
    assert (foretold["formats"], foretold["depths"], foretold["patch_bytes"]) == (
        {"PNG": 4},
        {"uint8": 4},
        144,
    )
    summary = ingest(folder, output, size=2, on_error="skip")
    assert all(foretold[key] == value for key, value in summary.items() if key not in ("seconds", "warnings"))
    assert foretold["files_to_write"] == sum(path.is_file() for path in output.rglob("*"))


def test_a_dry_run_lists_mixed_depths_and_says_that_they_would_fail(folder):
    save(folder / "wide.png", noise(6, 6, dtype=np.uint16))
    summary = ingest(folder, dry_run=True)
    assert summary["depths"] == {"uint16": 1, "uint8": 4}
    assert "`depth" in summary["would_fail"]


def test_a_shell_star_may_name_notes_beside_images_and_lists(folder):
    (folder / "LICENSE").write_text("Free to use.\n")
    (folder / "labels.csv").write_text("a b.png,cat\n")
    (folder / "more.txt").write_text("sub/deep/wrong.jpg\n")
    save(folder / "really an image.txt", IMAGES[3], format="PNG")
    result = run([path for path in folder.iterdir() if path.is_file()])
    assert_same(result["patches"], IMAGES[[0, 1, 3, 2]])
    assert result["passed_over"] == {".csv": 1, "no suffix": 1}


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_large_members_are_read_as_streams(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("distfrag._data.files.formats.HELD_MEMBER_BYTES", 0)
    image = noise(300, 300, 3)
    for name in ("a.png", "b.bmp", "c.tif"):
        save(tmp_path / "in" / name, image)
    np.save(tmp_path / "in/d.npy", image)
    np.savez_compressed(tmp_path / "in/e.npz", image)
    assert_same(pages(shutil.make_archive(tmp_path / "a", suffix, tmp_path / "in")), [image] * 5)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_members_of_one_zip_share_no_file_position(tmp_path, monkeypatch, method):
    contents = [noise(100_000, seed=seed).tobytes() for seed in range(2)]
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        for index, content in enumerate(contents):
            archive.writestr(f"{index}.npy", content)
    entries = find_inputs([str(tmp_path / "a.zip")]).entries
    monkeypatch.delattr(zipfile.ZipFile, "open")  # Its members are the ones that share a position.
    with access.Opener(entries) as opener:
        files = [opener.open(index) for index in range(2)]
        for position in (20_000, 70_000, 5):
            for file, content in zip(files, contents, strict=True):
                file.seek(position)
                assert file.read(100) == content[position : position + 100]


def test_a_changed_byte_of_a_zip_member_is_noticed(tmp_path):
    np.save(tmp_path / "a.npy", noise(300, 300))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    data = bytearray((tmp_path / "a.zip").read_bytes())
    data[50_000] ^= 1
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(InputError, match="CRC"):
        run(tmp_path / "a.zip")


def test_no_note_is_crowded_out_by_others(tmp_path):
    for number in range(25):
        np.savez(tmp_path / f"{number}.npz", image=noise(8, 8), **{f"x{number}": np.arange(3)})
    save(tmp_path / "z.png", np.dstack([noise(8, 8), np.eye(8, dtype="u1") * 255]))
    found = run(tmp_path)["notes"]
    assert sum("transparent pixels" in each["note"] for each in found) == 1
    assert [each["files"] for each in found if "left out" in each["note"]] == [1] * 5 + [20]
