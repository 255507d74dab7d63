"""The jobs of `info` and `cluster`, which write nothing."""

from distfrag._runtime.clusters.cluster_file import read_cluster_file
from distfrag._runtime.job import Job
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.store import open_store
from distfrag._runtime.verify import verify_store
from distfrag.jobs._options import ClusterOptions, InfoOptions


class InfoJob(Job):
    def __init__(self, options: InfoOptions) -> None:
        self._store, self._verify = open_store(options.input, finished=options.verify), options.verify

    def work(self, output: None) -> Summary:
        store, manifest = self._store, self._store.manifest()
        return {
            **{name: manifest[name] for name in ("kind", "format_version", "complete")},
            "n_patches": None,
            **store.summary,
            **{name: manifest[name] for name in ("settings", "inputs", "fingerprint")},
            "arrays": {name: f"{array.dtype} {array.shape}" for name, array in store.arrays.items()},
            **({"verified_chunks": verify_store(store)} if self._verify else {}),
        }


class ClusterJob(Job):
    def __init__(self, options: ClusterOptions) -> None:
        self._spec = read_cluster_file(options.input)

    def work(self, output: None) -> Summary:
        spec = self._spec
        threads, memory = spec.worker_size
        return {
            "kind": spec.system.kind,
            "jobs": spec.jobs,
            "workers": spec.jobs * spec.job_options["processes"],
            "worker_threads": threads,
            "worker_bytes": memory,
            "timeout": spec.timeout,
            "job_script": spec.job_script(),
        }
