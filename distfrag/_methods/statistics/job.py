"""The job of `mean`."""

import os
from typing import IO

import numpy as np

from distfrag._data.rows.opening import open_rows
from distfrag._methods.statistics.mean import robust_mean
from distfrag._methods.statistics.options import MeanOptions
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.file_destination import FileDestination


class MeanJob(Job):
    def __init__(self, options: MeanOptions) -> None:
        self._options, self._rows = options, open_rows(options.input)
        if (path := options.output) is not None:
            if not os.fspath(path).rstrip("/").endswith(".npy"):
                raise InputError(f"the mean is saved as a NumPy file, so {path} must end in .npy")
            self.destination = FileDestination(
                path, [".npy"], overwrite=options.overwrite, reads=self._rows.stores
            )

    def work(self, output: IO[bytes] | None) -> Summary:
        rows, settings = self._rows, self._options.recorded()
        result = robust_mean(rows, random_state=settings.pop("seed"), **settings)
        if output is not None:
            np.save(output, result.mean)
        return {
            "n_patches": rows.n_rows,
            "patch_shape": list(rows.patch_shape),
            "method": self._options.method,
            **vars(result),
            "mean": result.mean.ravel().tolist(),
        }
