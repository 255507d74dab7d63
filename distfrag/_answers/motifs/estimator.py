"""The scikit-learn face of motifs."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distfrag._answers.motifs.code import MotifCode, codebook_length
from distfrag._answers.motifs.fitting import fit_model, plan_fit
from distfrag._answers.motifs.grammar import Tree
from distfrag._answers.motifs.landmarks import landmark_share, landmarks_of
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.overlaps import find_overlaps, overlap_table
from distfrag._answers.motifs.pictures import symbol_picture
from distfrag._answers.motifs.settings import check_settings
from distfrag._answers.motifs.store import save_model
from distfrag._answers.motifs.table import Sheets, occurrence_table
from distfrag._data.images.collection import Images
from distfrag._data.images.images import as_images
from distfrag._data.images.maps import map_pixels
from distfrag._data.images.method import ImagesLike, Maps
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.limits import single_threaded_blas
from distfrag._runtime.parameters import whole_number
from distfrag._runtime.passes import gather_pass
from distfrag._runtime.sources import Mapped, gather
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import lazy_frame

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class MotifFinder(BaseEstimator):
    """Find what recurs in images, wherever it lies, and how it combines.

    A motif is a content on a connected support that may be placed anywhere. It is kept if it shortens the
    description of a sample of the images, so their number need not be given. Occurrences may be partly
    hidden or cut by a border. They may not be turned, scaled, bent or lit differently, so
    things that only resemble each other, as coins and cells do, give no motif. Ragged print is forgiven.

    The methods take `images` as an array (n, y, x[, channel]), a list of arrays (y, x[, channel]) of any
    sizes, or the path of an image store. Masked pixels are nodata. Results are lazy unless the images are
    NumPy arrays.

    Parameters
    ----------
    max_size : int, optional
        The greatest height and width of a motif, from 8 to 256. Larger things become trees of motifs.
        By default it is 64, or more for large print.
    max_motifs : int, optional
        Keep only so many, those that save the most.
    max_rules : int, default=1000
        The most rules in the grammar.
    sample : int, "auto" or None, default="auto"
        How many pixels to learn from, in whole tiles. "auto" is up to 32 million values, and None is all.
    distortion : float, default=0.1
        The limit on the mean squared error of `encode`, as a share of the sample's variance.
    alpha : float, optional
        That limit given outright. 0 makes the code lossless. Neither changes which motifs are found.
    random_state : int, RandomState, Generator or None, default=0

    Attributes
    ----------
    motifs_ : list of Motif
        Each has `content`, `support`, `count` and `saving`. Those that save the most come first.
    rules_ : list of Rule
        Each has `symbol`, `first`, `second`, `down`, `across`, `n_uses` and `motifs`. Symbols count on
        from the motifs.
    classes_ : list of set
        Symbols that have the same partners in rules.
    alpha_ : float
    codebook_length_ : int
        The symbols that the motifs and rules take, counted as for `Fragmenter`.
    sample_pixels_, n_channels_ : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> images, stamp = rng.integers(256, size=(12, 64, 64)), rng.integers(256, size=(20, 20))
    >>> for image, (top, left) in zip(images, rng.integers(44, size=(12, 2))):
    ...     image[top : top + 20, left : left + 20] = stamp
    >>> model = MotifFinder(max_size=32).fit(images)
    >>> [(motif.support.shape, motif.count) for motif in model.motifs_]
    [((20, 20), 12)]
    """

    def __init__(
        self,
        max_size: int | None = None,
        max_motifs: int | None = None,
        *,
        max_rules: int = 1000,
        sample: int | str | None = "auto",
        distortion: float = 0.1,
        alpha: float | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        self.max_size = max_size
        self.max_motifs = max_motifs
        self.max_rules = max_rules
        self.sample = sample
        self.distortion = distortion
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, images: ImagesLike, y: object = None) -> Self:
        """Learn motifs and their grammar. `y` is ignored."""
        options = self.get_params(deep=False)
        settings, collection = check_settings(seed=options.pop("random_state"), **options), as_images(images)
        plan_fit(collection, settings)
        with single_threaded_blas:
            return self._adopt(fit_model(collection, settings))

    def _adopt(self, model: Model) -> Self:
        self._model, self.motifs_, self.rules_ = model, model.motifs, model.rules
        self.classes_ = model.grammar.classes
        self.alpha_, self.codebook_length_ = model.alpha, codebook_length(model)
        self.sample_pixels_, self.n_channels_ = model.sample_pixels, model.n_channels
        return self

    def _images(self, images: ImagesLike) -> Images:
        check_is_fitted(self)
        collection = as_images(images)
        self._model.check(collection)
        return collection

    def _found(self, images: Images) -> list[np.ndarray]:
        model = self._model
        tiles, plan = images.tiles(model.finder.halo), model.plan(images)
        return gather_pass(tiles, model.finder.in_block, title="finding motifs", minor=True, plan=plan)

    def _sheets(self, images: Images) -> Sheets:
        found = self._found(images)
        return Sheets(images.tiling, found.__getitem__, max(map(len, found)))

    def predict(self, images: ImagesLike) -> Maps:
        """Return the motif at each pixel as int32 (n, y, x), or a list for a list. -1 is none."""
        collection, model = self._images(images), self._model
        tiles, plan = collection.tiles(model.finder.halo), model.plan(collection)
        return map_pixels(tiles, model.finder.labels, np.int32, title="finding motifs", plan=plan)

    def fit_predict(self, images: ImagesLike, y: object = None) -> Maps:
        """Fit, and return ``predict(images)``."""
        return self.fit(images).predict(images)

    def occurrences(self, images: ImagesLike) -> "pd.DataFrame | dd.DataFrame":
        """Return a data frame with a row for each occurrence: pandas for NumPy images, else Dask.

        `motif` lies with its corner at `top` and `left` of `image`, which is `page` of `file`; the corner
        may be outside. `visible` is the share of its support that it labels, and `error` its mean squared
        error there. It is a leaf of that image's `tree`, whose top symbol is `root`.
        """
        collection, finder = self._images(images), self._model.finder
        if collection.in_memory:
            sheets = self._sheets(collection)
            return _frame(occurrence_table(sheets, self._model.grammar, None))
        usual = self._model.counts.sum() * collection.tiling.side**2 // self._model.sample_pixels
        sheets = Sheets(
            collection.tiling, Mapped(collection.tiles(finder.halo), finder.occurrences).read, usual
        )
        return lazy_frame(occurrence_table(sheets, self._model.grammar, collection.store))

    def forests(self, images: ImagesLike) -> list[list[Tree]]:
        """Return the trees of each image, in memory. A node has `symbol`, `top`, `left` and `children`.

        The leaves are exactly the image's occurrences. A rule lies where its first leaf does.
        """
        collection, grammar = self._images(images), self._model.grammar
        sheets = self._sheets(collection)
        forests: list[list[Tree]] = [[] for _ in range(len(collection))]
        for index in range(sheets.n_blocks):
            forest = grammar.parse(sheets.read(index))[0]
            for image, tree in zip(forest.images.tolist(), grammar.trees(forest), strict=True):
                forests[image].append(tree)
        return forests

    def overlaps(self, images: ImagesLike) -> "pd.DataFrame":
        """Return a pandas data frame of the images that are the same where they overlap, as crops are.

        The corner of `other_image` lies at `top` and `left` of `image`. They share `height` by `width`
        pixels, on which `votes` landmarks agree, or none if a third image gave the offset. `error` is their
        mean squared difference there.
        """
        collection = self._images(images)
        units, tiles = self._model.units, collection.tiles(self._model.finder.halo)
        work = functools.partial(landmarks_of, units, landmark_share(collection))
        marks = np.concatenate(
            gather(tiles, work, title="listing landmarks", plan=self._model.plan(collection))
        )
        overlaps = find_overlaps(collection, units, marks)
        return _frame(overlap_table(overlaps, collection.store))

    def encode(self, images: ImagesLike) -> MotifCode:
        """Return a code, whose `decode` keeps the mean squared error of each image within `alpha_`."""
        collection = self._images(images)
        n_axes = np.ndim(images[0]) + 1 if isinstance(images, list | tuple) else getattr(images, "ndim", 0)
        return MotifCode(self._model, collection, has_channel_axis=n_axes == 4 or collection.n_channels > 1)

    def picture(self, symbol: int) -> np.ndarray:
        """Return a motif or a rule as 8-bit RGBA (y, x, 4), transparent outside its support."""
        check_is_fitted(self)
        if whole_number("symbol", symbol, least=0) >= (count := len(self.motifs_) + len(self.rules_)):
            raise InputError(f"there is no symbol {symbol}: the motifs and rules are {count:,} in all")
        return symbol_picture(self._model, symbol)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the motifs and their grammar as a store, which `distfrag.load` and `apply` read."""
        check_is_fitted(self)
        save_model(path, self._model, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _frame(table: Source) -> "pd.DataFrame":
    import pandas as pd

    return pd.concat([pd.DataFrame(table.read(index)) for index in range(table.n_blocks)], ignore_index=True)


def load_model(store: Store) -> MotifFinder:
    model = Model.read(store)
    options = dataclasses.asdict(model.settings)
    return MotifFinder(random_state=options.pop("seed"), **options)._adopt(model)
