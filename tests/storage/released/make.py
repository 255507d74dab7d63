"""Write the stores of today's format version, once: `python -m tests.storage.released.make`.

Those of a released version are never made again. A new version adds a file beside them.
"""

import tempfile
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import tifffile
import xarray
from PIL import Image
from scipy import ndimage

import distfrag
from distfrag._runtime.stores.store import FORMAT_VERSION
from tests.jobs.harness import distfrag_here, save_scene

SCENE = "memory://images/scene.png"
COMMANDS = (
    f"ingest {SCENE} -o @patches --size 4 --stride 3",
    f"ingest {SCENE} -o @log-patches --size 4 --stride 3 --channels rgb --log",
    "kmeans @patches -o @kmeans -k 3",
    "kmeans @log-patches -o @squared-kmeans -k 3 --loss squared",
    "kmeans @patches -o @kl-kmeans -k 3 --loss kl --tau auto",
    "fragment @patches -o @fragments --sample 40 --distortion 0.01",
    "fragment @log-patches -o @tiling-fragments --sample 10 --mode tiling --refine 1 --loss weak",
    "syntax @fragments -o @syntax",
)
STAMPS, VECTORS = "memory://images/stamps.npy", "memory://vectors/rows.npy"
# Since version 2. They write in the folder `more`, where "%" names a folder of stores.
MORE_COMMANDS = (
    f"ingest {STAMPS} -o @images --images --axes NYX",
    "words @images -o %words -k 8 --sample 500",
    "features @images -o @features --words %words",
    "segment @images -o %segments -k 2 --window 9 --words %words",
    "novelty @images -o %novelty",
    "motifs @images -o %motifs --max-size 16",
    f"ingest {VECTORS} -o @vectors --vectors",
    "kmeans @vectors -o @cosine-kmeans -k 3 --metric cosine",
    "sweep @vectors -o %sweep -k 2,3 --held-out 0.3",
    "duplicates @vectors -o @duplicates --within 0.01",
)
PHOTOS = "memory://photos"
# Since version 3, in the folder `third`.
THIRD_COMMANDS = (
    f"clean {PHOTOS} -o %cleaned",
    f"ingest {PHOTOS} -o @images --images",
    "features @images -o @tiles --tile 32 --grid 1 -k 8",
    "kmeans @tiles -o @graph-kmeans -k 3 --algorithm graph",
    "kmeans @images -o @whitened-kmeans -k 3 --size 8 --encoder whitened",
    "fragment @images -o @published-fragments --size 8 --mode published --max-merges 20",
)
TABLES = {"novelty": "scores", "motifs": "occurrences", "duplicates": "duplicates", "sweep": "sweep"}
WITH_MAPS = ("words", "segments", "novelty", "motifs")


def meaning(store):
    """Return what a store says through the public interface, as arrays."""
    origins = xarray.open_zarr(store)[["files", "source", "page", "top", "left"]]
    found = {name: np.array(array.values.tolist()) for name, array in origins.items()}
    if store.stem.endswith("patches"):
        return {**found, "patches": distfrag.open_patches(store).values}
    model = distfrag.load(store)
    if store.stem.endswith("kmeans"):
        arrays = {"centers": model.cluster_centers_, "labels": model.labels_, "history": model.history_}
        arrays["distance"] = xarray.open_zarr(store).distance
    elif store.stem.endswith("fragments"):
        arrays = {
            "decoded": model.code_.decode(),
            "maps": model.code_.fragment_maps(),
            "merges": model.merges_,
        }
        arrays |= {"alpha": model.alpha_, "length": model.code_length_}
    else:
        arrays = {"labels": np.hstack([model.code_.leaf_labels(i) for i in range(len(model.code_))])}
        arrays["sizes"] = list(map(len, model.code_.decode()))
    return {**found, **{name: np.asarray(array) for name, array in arrays.items()}}


def more_meaning(folder):
    """Return what the stores of `MORE_COMMANDS` say, as arrays. Most of it is read from their exports."""
    found = {name: distfrag.open_patches(folder / f"{name}.zarr").values for name in ("vectors", "features")}
    tables = {"labels": distfrag.open_labels(folder / "cosine-kmeans.zarr").compute()}
    with tempfile.TemporaryDirectory() as scratch:
        for kind, what in TABLES.items():
            distfrag.jobs.export(what, store_of(kind, folder), file := Path(scratch, f"{what}.parquet"))
            tables[what] = pd.read_parquet(file)
        for kind in WITH_MAPS:
            distfrag.jobs.export("maps", store_of(kind, folder), maps := Path(scratch, kind))
            found[f"{kind} maps"] = np.stack([tifffile.imread(file) for file in sorted(maps.glob("*.tif"))])
    for name, table in tables.items():
        found |= {f"{name} {title}": np.array(column.tolist()) for title, column in table.items()}
    return found


def third_meaning(folder):
    """Return what the stores of `THIRD_COMMANDS` say, as arrays."""
    found = {"tiles": distfrag.open_patches(folder / "tiles.zarr").values}
    found["decoded"] = np.asarray(distfrag.load(folder / "published-fragments.zarr").code_.decode())
    with tempfile.TemporaryDirectory() as scratch:
        distfrag.jobs.export("review", folder / "cleaned", file := Path(scratch, "review.parquet"))
        tables = {"review": pd.read_parquet(file).fillna(-1)}
        for name in ("graph-kmeans", "whitened-kmeans"):
            tables[name] = distfrag.open_labels(folder / f"{name}.zarr").compute()
        applied = Path(scratch, "applied.zarr")
        distfrag.jobs.apply(folder / "whitened-kmeans.zarr", folder / "images.zarr", applied)
        found["applied"] = xarray.open_zarr(applied).labels.values
    for name, table in tables.items():
        found |= {f"{name} {title}": np.array(column.tolist()) for title, column in table.items()}
    return found


def store_of(kind, folder):
    (store,) = folder.rglob(f"{kind}.zarr")
    return store


def texture(rng, shape, grain):
    values = ndimage.gaussian_filter(rng.standard_normal(shape), grain)
    return 128 + 45 * values / values.std()


def stamps():
    rng = np.random.default_rng(0)
    images, stamp = texture(rng, (8, 40, 40), (0, 1, 1)), texture(rng, (14, 14), 1)
    images[:, :, 20:] = texture(rng, (8, 40, 20), (0, 3, 0.5))
    for image, (top, left) in zip(images, rng.integers(26, size=(8, 2)), strict=True):
        image[top : top + 14, left : left + 14] = stamp
    return images.clip(0, 255).astype(np.uint8)


def run_command(command, folder):
    places = {"@": "{}.zarr", "%": "{}"}
    words = (folder / places[w[0]].format(w[1:]) if w[0] in places else w for w in command.split())
    return distfrag_here(*words)


def write_more(folder):
    rows = np.random.default_rng(0).normal(size=(150, 8)).astype(np.float16)
    for url, array in {STAMPS: stamps(), VECTORS: np.r_[rows, rows[:5]]}.items():
        with fsspec.open(url, "wb") as file:
            np.save(file, array)
    for command in MORE_COMMANDS:
        run_command(command, folder)
    for report in folder.rglob("report.html"):
        report.unlink()
    np.savez(folder / "meaning.npz", **more_meaning(folder))


def write_third(folder):
    first, second = (
        texture(np.random.default_rng(0), (2, 64, 64), (0, 1.5, 1.5)).clip(0, 255).astype(np.uint8)
    )
    for name, image in {"a": first, "b": second, "mirror-of-a": first[:, ::-1]}.items():
        with fsspec.open(f"{PHOTOS}/{name}.png", "wb") as file:
            Image.fromarray(image).save(file, "PNG")
    for command in THIRD_COMMANDS:
        run_command(command, folder)
    (folder / "cleaned/report.html").unlink()
    np.savez(folder / "meaning.npz", **third_meaning(folder))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with fsspec.open(SCENE, "wb") as file:
            file.write(save_scene(folder / "scene.png", 34, 40).read_bytes())
        for command in COMMANDS:
            run_command(command, folder)
        for store in sorted(folder.glob("*.zarr")):
            np.savez(store.with_suffix(".npz"), **meaning(store))
        write_more(folder / "more")
        write_third(folder / "third")
        target = Path(__file__).with_name(f"format-{FORMAT_VERSION}.zip")
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                archive.write(file, file.relative_to(folder))


if __name__ == "__main__":
    main()
