import json
import shlex
import signal
import sys
from typing import NamedTuple

import pytest

from distfrag._cli.app import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command line through the real entry point, in this process."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["distfrag", *shlex.split(line), "--json"])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    return run
