"""Every value that the table of options offers works, through every command that offers it."""

import json

import pytest
from typer.testing import CliRunner

from benchmarks.commands import CASES, Case
from distfrag import InputError
from distfrag._cli.app import app
from distfrag._cli.parsing import COMMANDS, flags_of
from distfrag._runtime.options import declared

# A value that a case cannot take as it stands, and what makes it fit.
NEEDS = {
    "run --tau auto": "--kmeans-loss kl",
    "duplicates --metric cosine": "--within 0.1",
    "features --keep-blank": "--tile 32",
    "kmeans --tau auto": "--loss kl",
}
OWN_WORDS = Case("features {}", "scene.png", "f.parquet", "")  # Given words fix how files are read.
# These need a card, workers or other inputs, and have tests of their own.
TESTED_ELSEWHERE = {"--device cuda", "--shard", "--overwrite", "--force", "--vectors", "--images"}


def values_of(field):
    flag = flags_of(field)[0]
    if field.type in (bool, bool | None):
        return [flag] * (field.default is not True) + [f"--no-{flag[2:]}"] * (field.default is not False)
    choices = (field.option.metavar or "").split("|")
    words = [each for each in choices if each.islower() and each != field.default and len(choices) > 1]
    return [f"{flag} {word}" for word in words]


OFFERED = [
    f"{name} {value}"
    for name in sorted({case.line.split()[0] for case in CASES.values()})
    for field in declared(COMMANDS[name]._options)
    for value in values_of(field)
    if value not in TESTED_ELSEWHERE
]


def test_the_table_offers_values():
    assert {"run --kmeans-loss kl", "segment --no-exif", "export --format ome-zarr"} <= set(OFFERED)


@pytest.mark.parametrize("offer", OFFERED)
def test_a_value_works(offer, finished, monkeypatch, tmp_path):
    """Some case of the command must take it. The others may refuse it, but not crash."""
    monkeypatch.chdir(finished)
    (name, value), refusals = offer.split(" ", 1), []
    for case in (case for case in [*CASES.values(), OWN_WORDS] if case.line.split()[0] == name):
        line = case.arguments(value, NEEDS.get(offer, ""), f"-o {tmp_path}/{case.output} --json")
        try:
            result = CliRunner().invoke(app, line, catch_exceptions=False)
        except InputError as error:
            refusals.append(str(error))
        else:
            assert result.exit_code == 0, result.output
            assert json.loads(result.stdout)
            return
    pytest.fail(f"every case refused it: {refusals}")
