"""A pass: Dask maps work over blocks, and the summaries are merged in a fixed tree.

Consecutive blocks are added up in *runs*. The runs and the tree depend on the number of blocks alone,
never on threads, workers or memory, so floating-point sums have the same bits anywhere.
"""

from distfrag._runtime.passes.repeated import RepeatedPass
from distfrag._runtime.passes.single import PassOptions, add_each, fold_pass, gather_pass, run_pass
from distfrag._runtime.passes.subtotals import Merge
from distfrag._runtime.passes.tasks import Fold

__all__ = ["Fold", "Merge", "PassOptions", "RepeatedPass", "add_each", "fold_pass", "gather_pass", "run_pass"]
