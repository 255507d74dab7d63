"""The scikit-learn face of fragmentation."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._methods.fitted_code import HasFittedCode
from distfrag._methods.fragments import risk
from distfrag._methods.fragments.code import FragmentCode, held_code, lazy_code, whole_if_can
from distfrag._methods.fragments.coder import Coder, Totals, fitted_to, measure
from distfrag._methods.fragments.learn import learn
from distfrag._methods.fragments.model import Model
from distfrag._methods.fragments.settings import ASSIGNMENTS, check_settings
from distfrag._methods.fragments.store import save_model, stored_code
from distfrag._methods.statistics.bounds import RiskBound
from distfrag._runtime.parameters import RandomState, one_of
from distfrag._runtime.stores.folder import Location
from distfrag._runtime.stores.store import Store


class Fragmenter(
    HasFittedCode[FragmentCode], ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Describe patches by fragments: sets of pixels, with values, that several patches share (Appert 2020).

    A codebook of fragments is learned by merging the patches of a sample. Every other patch is then assigned
    to it, block by block, so the collection may be larger than memory.

    Parameters
    ----------
    distortion : float, default=0.1
        The limit on the mean squared error per value, as a share of the data's mean variance.
    alpha : float, optional
        That limit itself, in squared pixel values. It replaces `distortion`. 0 is lossless.
    max_merges : int, optional
        By default the loop runs until no merge shortens the code.
    pairing : {"pivot", "best"}, default="pivot"
        "pivot" merges the costliest fragment with its best partner. "best" searches all pairs, and suits only
        small samples.
    sample : int, "auto" or None, default="auto"
        How many patches the loop learns from; its time grows as the square. None is all of them. "auto" is at
        most 2,000 patches and 50 million values, and fewer if an explicit memory limit demands it.
    mode : {"pack", "published", "tiling"}, default="pack"
        "pack" keeps each patch within `alpha_`, storing exactly the pixels that no fragment fits.
        "published" leaves the sample with the code of the merge loop, as in Appert 2020, which keeps only
        their mean within `alpha_`; other patches are packed.
        "tiling" picks the best of the sample's label sets, and promises no distortion.
    refine : int, default=0
        Rounds that assign all patches and move each fragment's values to the mean of its members.
    loss : {"squared", "weak"}, default="squared"
        What refinement and tiling lower. The weak loss, 2 sigma^2 (1 - exp(-error^2 / (2 sigma^2))) for each
        value, gives little weight to gross errors such as dead pixels.
    sigma : float or "auto", default="auto"
        The scale of the weak loss, in pixel values. "auto" is 2 sqrt(alpha).
    support_weight : float, optional
        The symbols that a stored pixel costs (beta). By default 1 + channels: a position and its values.
    shard : bool, optional
        Whether the loop's state is split among the workers of the active Dask client. By default it is if the
        state is large. The merges are the same either way.
    random_state : int, RandomState, Generator or None, default=0
        Chooses the sample.

    Attributes
    ----------
    alpha_ : float
    sigma_ : float or None
        None for the squared loss.
    sample_indices_ : ndarray of shape (n_sample,)
    merges_ : ndarray of shape (n_merges, 2)
        The merged pairs. Fragment i < n_sample is patch ``sample_indices_[i]``, and merge m makes fragment
        n_sample + m. The codebook drops the fragments that end up empty, and renumbers the rest in order.
    merge_lengths_ : ndarray of shape (n_merges,)
        The length of the sample's code after each merge.
    n_fragments_ : int
    code_ : FragmentCode
        The code of the fitted patches. It is lazy unless they were a NumPy array. A pickle leaves it out.
    code_length_ : int
        In symbols: the codebook's, and ``code_.length``.
    distortion_ : float
        The mean squared error per value of `code_`. It is at most `alpha_`, but in tiling mode, where it is
        an upper bound on that of the best tilings.
    history_ : ndarray of shape (refine + 1,)
        The loss per value before each round of refinement, and of `code_`.
    n_features_in_ : int

    Examples
    --------
    >>> patches = np.array([[1, 1, 1, 1, 50], [1, 1, 1, 1, 90]], np.uint8)
    >>> model = Fragmenter(alpha=0).fit(patches)
    >>> model.code_.fragment_maps().tolist()
    [[2, 2, 2, 2, 0], [2, 2, 2, 2, 1]]
    """

    def __init__(
        self,
        distortion: float = 0.1,
        alpha: float | None = None,
        max_merges: int | None = None,
        pairing: str = "pivot",
        sample: int | str | None = "auto",
        mode: str = "pack",
        refine: int = 0,
        loss: str = "squared",
        sigma: float | str = "auto",
        *,
        support_weight: float | None = None,
        shard: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.distortion = distortion
        self.alpha = alpha
        self.max_merges = max_merges
        self.pairing = pairing
        self.sample = sample
        self.mode = mode
        self.refine = refine
        self.loss = loss
        self.sigma = sigma
        self.support_weight = support_weight
        self.shard = shard
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn a codebook and code X.

        X is a NumPy, Dask, Zarr or xarray array, or a patch store's path or URL, of shape (n, d), (n, y, x)
        or (n, y, x, channel). `y` is ignored.
        """
        options = self.get_params(deep=False)
        seed, shard = options.pop("random_state"), options.pop("shard")
        settings, rows = check_settings(**options, seed=seed), as_rows(X)
        model = learn(rows, settings, shard=shard)
        coder = model.own_coder()
        if rows.in_memory:
            return self._adopt(model, *held_code(coder, rows))
        totals = measure(coder, rows)
        return self._adopt(model, lazy_code(coder, rows, totals.length), totals)

    def _adopt(self, model: Model, code: FragmentCode | None, totals: Totals) -> Self:
        codebook, n_values = model.codebook, totals.n_patches * model.codebook.n_values
        self._model, self._totals, self._n_features_out = model, totals, len(codebook)
        self.alpha_, self.sigma_ = codebook.alpha, model.sigma
        self.sample_indices_, self.merges_, self.merge_lengths_ = (
            model.sample_rows,
            model.merges,
            model.lengths,
        )
        self.n_fragments_, self.n_features_in_ = len(codebook), codebook.n_values
        self._code, self.code_length_ = code, whole_if_can(totals.length + codebook.length)
        self.distortion_ = totals.squared_error / n_values
        self.history_ = np.array(model.losses(totals))
        return self

    def _coder_for(self, X: Any, mode: str | None = None) -> tuple[Coder, Rows]:
        check_is_fitted(self)
        rows = as_rows(X)
        return Coder(
            fitted_to(self._model.codebook, rows), mode or self._model.settings.assignment, self.sigma_
        ), rows

    def encode(self, X: Any, mode: str = "pack") -> FragmentCode:
        """Return the code of patches of the fitted shape and type. It is lazy unless X is a NumPy array.

        In "pack" mode each patch's own mean squared error is at most `alpha_`. In "tiling" mode each gets
        the sample's label set of least loss, which bounds that of its best tiling from above.
        """
        coder, rows = self._coder_for(X, one_of("mode", mode, ASSIGNMENTS))
        return held_code(coder, rows)[0] if rows.in_memory else lazy_code(coder, rows)

    def transform(self, X: Any) -> Any:
        """Return a sparse (n, n_fragments_) matrix with a 1 where a patch uses a fragment.

        The patches are coded in the fitted mode. The result is a SciPy CSR matrix if X is a NumPy array, and
        otherwise a Dask array of them.
        """
        check_is_fitted(self)
        return self.encode(X, self._model.settings.assignment).label_matrix()

    def score(self, X: Any, y: object = None) -> float:
        """Return minus the symbols per patch, or in tiling mode minus the loss per value.

        Compare scores at one alpha and one support weight, since a looser limit always shortens a code.
        """
        coder, rows = self._coder_for(X)
        totals = measure(coder, rows)
        return -(totals.length if coder.mode == "pack" else totals.loss / rows.n_values) / rows.n_rows

    def bound(self, *, delta: float = 0.05) -> RiskBound:
        """Bound the expected loss per value on a fresh patch, from the fitted patches alone.

        In tiling mode this is `bounds.fragmentation` or `bounds.weak_distortion`, for the best tiling. It
        is vacuous unless there are far more patches than the square of the number of fragments. In pack mode
        it is just `alpha_`, which holds without any data. `holdout_bound` usually says more.
        """
        check_is_fitted(self)
        return risk.own_bound(self._model, self._totals, delta)

    def holdout_bound(self, X: Any, *, delta: float = 0.05, mode: str | None = None) -> RiskBound:
        """Bound the expected loss per value on a fresh patch, by that on patches X that the fit never saw.

        The patches are coded in `mode`, by default the fitted one.
        """
        coder, rows = self._coder_for(X, None if mode is None else one_of("mode", mode, ASSIGNMENTS))
        return risk.holdout_bound(coder, rows, delta)

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the model and `code_` as a fragments store, which `distfrag.load` and the commands read."""
        check_is_fitted(self)
        save_model(path, self._model, self._code, self._totals, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def model_of(estimator: Fragmenter) -> Model:
    check_is_fitted(estimator)
    return estimator._model


def load_model(store: Store) -> Fragmenter:
    model = Model.read(store)
    options = dataclasses.asdict(model.settings)
    options["random_state"] = options.pop("seed")
    if options["distortion"] is None:
        del options["distortion"]
    code = stored_code(store, model) if "code" in store else None
    return Fragmenter(**options)._adopt(model, code, Totals(**store.notes["totals"]))
