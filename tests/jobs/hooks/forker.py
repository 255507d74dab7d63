"""Runs each command that it reads in a fork of itself, which saves the seconds that imports take."""

import importlib
import json
import os
import sys

import numpy as np
import sitecustomize

from distfrag._cli.app import main
from distfrag._methods.fragments import loop
from distfrag._methods.fragments.kernels.variance import add_deviations

for name in ("_data.ingest.patches", "_methods.kmeans.job", "_methods.fragments.job", "_methods.syntax.job"):
    importlib.import_module(f"distfrag.{name}")
add_deviations(np.zeros((1, 1), np.uint8), *np.zeros((3, 1)))  # numba sets itself up at its first call.
loop.CHECKPOINT_SECONDS = 0  # The merge loop saves by the clock, and the tests' loops are short.

for line in sys.stdin:
    arguments, plan = json.loads(line)
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.setsid()
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        sitecustomize.install(plan)
        sys.argv[1:] = arguments
        main()
    os.close(writer)
    with open(reader) as pipe:
        printed = pipe.read()
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), printed, pid]), flush=True)
