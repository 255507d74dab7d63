"""The jobs of `fragment`, and of `apply` with a codebook."""

import dataclasses

from distfrag._data.rows.checks import require_made_alike
from distfrag._data.rows.opening import open_rows, open_rows_like
from distfrag._data.rows.relatives import made_from
from distfrag._methods.fragments.coder import Coder, fitted_to
from distfrag._methods.fragments.learn import hopeless_loop, learn, plan_learning, sample_size
from distfrag._methods.fragments.model import Model
from distfrag._methods.fragments.options import FragmentOptions
from distfrag._methods.fragments.settings import Settings, check_settings
from distfrag._methods.fragments.store import KIND, write_assignment
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, Needs
from distfrag._runtime.options import ApplyOptions, Summary
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.stores.store_destination import StoreDestination


def job_settings(options: FragmentOptions) -> Settings:
    if options.distortion is not None and options.alpha is not None:
        raise InputError("`distortion` and `alpha` both set the error limit; give one of them")
    distortion = 0.1 if options.distortion is None else options.distortion
    return check_settings(**dataclasses.replace(options, distortion=distortion).recorded())


class FragmentJob(Job):
    """Learn a codebook on a sample of a patch store, and code every patch. See `Fragmenter`."""

    destination: StoreDestination

    def __init__(self, options: FragmentOptions) -> None:
        self._settings, self._shard, self.force = job_settings(options), options.shard, options.force
        patches = self._rows = open_rows(options.input, options.size, options.stride)
        self.destination = StoreDestination(
            options.output,
            KIND,
            settings=dataclasses.asdict(self._settings),
            inputs={"patches": patches.fingerprint},
            overwrite=options.overwrite,
            reads=patches.stores,
        )

    def plan(self) -> Needs:
        size = sample_size(self._rows, self._settings).size
        plan_learning(self._rows, size, self._settings, self._shard)
        return Needs(hopeless=hopeless_loop(size, self._rows.n_values, self._settings))

    def work(self, output: Output) -> Summary:
        model = learn(self._rows, self._settings, shard=self._shard, output=output)
        summary = write_assignment(output, model, model.own_coder(), self._rows)
        return summary | made_from(self._rows, self.destination.place)


class ApplyJob(Job):
    """Code a patch store with a saved codebook, in the mode that it was fitted in."""

    destination: StoreDestination

    def __init__(self, options: ApplyOptions) -> None:
        saved = open_store(options.model, KIND)
        patches = self._rows = open_rows_like(
            saved, saved.notes["patch_shape"], options.input, options.stride
        )
        require_made_alike(saved, patches)
        model = Model.read(saved)
        self._model = dataclasses.replace(model, codebook=fitted_to(model.codebook, self._rows))
        self._coder = Coder(self._model.codebook, model.settings.assignment, model.sigma)
        self.destination = StoreDestination.applying(
            options, saved, {"patches": patches.fingerprint}, patches.stores
        )

    def plan(self) -> None:
        self._coder.plan(self._rows)

    def work(self, output: Output) -> Summary:
        summary = write_assignment(output, self._model, self._coder, self._rows)
        return summary | made_from(self._rows, self.destination.place)
