"""What `segment` stores, and the job of `apply` with a segmenter."""

import operator

import numpy as np

from distfrag._answers.segments.estimator import Segmenter
from distfrag._data.images.collection import Images
from distfrag._data.images.maps import PerImage
from distfrag._data.images.results import write_results
from distfrag._encoders.words.mapping import Findings, applying
from distfrag._runtime.blocks import Block
from distfrag._runtime.job import Job
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.passes import run_pass
from distfrag._runtime.sources import chunks_of
from distfrag._runtime.stores.output import Output


def _total(block: Block) -> np.ndarray:
    return np.asarray(block.data.sum(axis=0))


class SegmentMaps(Findings):
    kind = "segments"

    def stored_bytes(self, images: Images) -> float:
        return 0.1 * images.n_pixels  # Regions pack to a small part of their two bytes a pixel.

    def _write(self, images: Images, output: Output) -> Summary:
        model: Segmenter = self.model
        write_results(
            output,
            images.tiles(model._model.halo),
            model._on_scale(images, model._model.results),
            maps={"labels": np.int16},
            rows={"area": PerImage((model.n_segments,), np.int64, np.add)},
            title="segmenting",
            plan=model._plan(images),
        )
        areas = run_pass(chunks_of(output["area"]), _total, operator.add, title="adding areas", minor=True)
        return {
            "n_segments": model.n_segments,
            "told_by": model._model.told_by,
            "shares": (areas / max(1, areas.sum())).tolist(),
        }


def apply_job(options: ApplyOptions) -> Job:
    return applying(SegmentMaps, Segmenter, options)
