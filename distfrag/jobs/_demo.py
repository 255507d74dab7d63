"""`demo`: every method on a few small pictures, and one report of it all."""

import io
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from distfrag._answers.motifs.job import MotifsMethod
from distfrag._answers.motifs.settings import check_settings
from distfrag._answers.novelty.method import NoveltyMethod
from distfrag._answers.segments.method import SegmentsMethod
from distfrag._data.files.options import IngestOptions
from distfrag._data.images.method import ImageMethod, M
from distfrag._data.ingest.images import ImagesJob
from distfrag._data.ingest.inputs import ImageInput
from distfrag._data.ingest.mapping import MappingJob
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.folder import Folder, folder_at
from distfrag.jobs import _demo_pictures as demo_pictures
from distfrag.jobs._demo_kernels import compiling_ahead
from distfrag.jobs._options import DemoOptions, RunOptions
from distfrag.jobs._run import STORES, RunJob

_RUN: Summary = {"size": 24, "stride": 12, "channels": "rgb", "n_clusters": 32, "fragment_sample": 1000}
_MOTIF_SIDE, _N_SEGMENTS = 48, 4
_MORE_STORES = ("pages.zarr", "motifs.zarr", "photo.zarr", "segments.zarr", "cloth.zarr", "novelty.zarr")

_log = logging.getLogger("distfrag")


def _draw(folder: Folder, maker: Callable[[np.random.Generator], demo_pictures.Named]) -> list[str]:
    """Write the pictures that the folder lacks. They are the same for every seed."""
    paths = []
    for name, pixels in maker(np.random.default_rng(0)):
        if not folder.has(name):
            Image.fromarray(pixels).save(content := io.BytesIO(), "png")
            folder.write(name, content.getvalue())
        paths.append(folder.path(name))
    return paths


class DemoJob(RunJob):
    """`run` on two photographs, the segments of one, the motifs of some pages and the flaws of some cloth."""

    def __init__(self, options: DemoOptions) -> None:
        photos, self._demo = demo_pictures.PHOTOS, options
        given: dict[str, Any] = {"seed": options.seed, "overwrite": options.overwrite, **_RUN}
        run = RunOptions(photos, options.output, **given)
        patches = folder_at(options.output).path(STORES[0])
        super().__init__(run, run.stage(IngestOptions, inputs=photos, output=patches))
        self.destination = DirectoryDestination(
            options.output, [*STORES, *_MORE_STORES], run.recorded(), overwrite=options.overwrite
        )

    def _ingested(self, output: Directory, files: list[str], name: str) -> str:
        self.run_stage(output, ImagesJob(IngestOptions(files, output.path(name), channels="auto")))
        return output.path(name)

    def _mapped(self, output: Directory, method: ImageMethod[M], images: str) -> Summary:
        sources = {"images": ImageInput(images, images, self._demo)}
        return self.run_stage(output, MappingJob(method, sources, output.path(f"{method.kind}.zarr")))

    def fill(self, output: Directory) -> Summary:
        _log.info("the first run on a machine also compiles its kernels: 30 to 60 s on two cores")
        with compiling_ahead():
            return self._fill(output)

    def _fill(self, output: Directory) -> Summary:
        pictures, seed = output.final / "pictures", self._seed
        pages = self._ingested(output, _draw(pictures / "pages", demo_pictures.pages), "pages.zarr")
        photo = self._ingested(output, demo_pictures.PHOTOS[:1], "photo.zarr")
        cloth = self._ingested(output, _draw(pictures / "cloth", demo_pictures.cloths), "cloth.zarr")
        motifs = check_settings(
            max_size=_MOTIF_SIDE, max_motifs=None, max_rules=1000, sample="auto", seed=seed
        )
        return {
            **super().fill(output),
            "motifs": self._mapped(output, MotifsMethod(motifs), pages),
            "segment": self._mapped(output, SegmentsMethod(_N_SEGMENTS, seed=seed), photo),
            "novelty": self._mapped(output, NoveltyMethod(seed, is_own_norm=True), cloth),
        }
