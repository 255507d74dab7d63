"""The options of `run`, `demo`, `apply`, `info` and `cluster`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from distfrag._data.files.options import IngestOptions, Inputs, Size
from distfrag._methods.fragments.options import FragmentOptions
from distfrag._methods.kmeans.options import CLUSTERS, KMeansOptions
from distfrag._methods.syntax.options import SyntaxOptions
from distfrag._runtime.options import (
    Computing,
    Location,
    Option,
    Options,
    OutputDirectory,
    Overwrite,
    Seed,
    argument,
    including,
)

DEFAULT_CLUSTERS = 64


@dataclass(frozen=True)
@including(SyntaxOptions, prefix="syntax", renamed={"sample"})
@including(
    FragmentOptions, prefix="fragment", renamed={"loss", "sample", "sigma"}, without={"size", "stride"}
)
@including(KMeansOptions, prefix="kmeans", renamed={"loss", "sample", "sigma"}, without={"size", "stride"})
@including(IngestOptions, without={"images", "vectors", "column", "id_column"})
class RunOptions(Computing):
    """Cut images into patches, find their clusters, fragments and syntax, and write a report."""

    inputs: Inputs
    output: OutputDirectory
    _: KW_ONLY
    size: Size = 32
    n_clusters: Annotated[int | None, replace(CLUSTERS, default_text=str(DEFAULT_CLUSTERS))] = None


@dataclass(frozen=True)
class DemoOptions(Computing):
    """Find motifs, segments, flaws, clusters and fragments in sample pictures. Nothing is downloaded."""

    output: OutputDirectory = "distfrag-demo"
    _: KW_ONLY
    seed: Seed = 0
    overwrite: Overwrite = False


@dataclass(frozen=True)
class InfoOptions(Computing):
    """Say what a store holds and how it was made."""

    input: Annotated[Location, argument("A store of any kind, finished or not.", "STORE")]
    _: KW_ONLY
    verify: Annotated[bool, Option("Read every file, and check its checksum.")] = False


@dataclass(frozen=True)
class ClusterOptions(Options):
    """Check a cluster file and give its job script. Nothing is submitted."""

    input: Annotated[Location, argument("The file that describes the worker jobs.", "FILE.yaml")]
