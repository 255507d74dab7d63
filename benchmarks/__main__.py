"""Run benchmarks: `python -m benchmarks [MODULE[.CASE] ...]`. Each result is a line of JSON.

A case is a function `bench_CASE(settings)` in a module of this folder.
"""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import MissingData, Settings, report


def cases(selection: str) -> dict:
    module_name, _, wanted = selection.partition(".")
    module = importlib.import_module(f"benchmarks.{module_name}")
    found = {
        name.removeprefix("bench_"): case for name, case in vars(module).items() if name.startswith("bench_")
    }
    return {f"{module_name}.{name}": found[name] for name in ([wanted] if wanted else found)}


def main() -> None:
    modules = [
        each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.name[0] != "_"
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("selection", nargs="*", default=modules, help="all of them by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that they run")
    arguments = parser.parse_args()
    report("machine", platform=platform.platform(), cores=os.cpu_count(), python=platform.python_version())
    for selection in arguments.selection:
        for name, case in cases(selection).items():
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    case(Settings(arguments.repeats, arguments.quick, Path(scratch)))
                except MissingData as reason:
                    print(f"{name} was not run: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
