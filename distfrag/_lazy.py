"""The package, as a namespace whose modules are imported when they are first named.

A table of code then loads none of it. Import each module that it names under `TYPE_CHECKING`, and mypy
checks the name and what is passed to it.
"""

from importlib import import_module


class Package:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, child: str) -> object:
        module = import_module(f"{self._name}.{child}")
        return Package(module.__name__) if hasattr(module, "__path__") else module
