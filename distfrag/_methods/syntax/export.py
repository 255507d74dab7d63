"""The jobs of `export trees` and `export grammar`, which write JSON a few blocks at a time."""

import functools
import json
from collections.abc import Iterator
from typing import IO, Any

from distfrag._data.rows.origins import Origins
from distfrag._methods.syntax import trees
from distfrag._methods.syntax.model import Model
from distfrag._runtime.blocks import Source
from distfrag._runtime.errors import InputError
from distfrag._runtime.options import ExportOptions, Summary
from distfrag._runtime.sources import Computed
from distfrag._runtime.tables import blocks_in_turn
from distfrag._views.tables.export import PatchExport
from distfrag._views.tables.labels import blocks_of, placed_rows


def forest_json(forest: list[dict[str, Any]]) -> str:
    """Return a forest as JSON, without the recursion that limits `json.dumps` to shallow trees."""
    parts, waiting = ["["], [iter(forest)]
    while waiting:
        if (node := next(waiting[-1], None)) is None:
            waiting.pop()
            parts.append("]}" if waiting else "]")
            continue
        comma = "" if parts[-1].endswith("[") else ","
        label = "null" if node["label"] is None else node["label"]
        parts.append(
            f'{comma}{{"kind":"{node["kind"]}","level":{node["level"]},"symbol":{node["symbol"]},'
            f'"label":{label},"children":['
        )
        waiting.append(iter(node["children"]))
    return "".join(parts)


def _read_parses(parses: Source, origins: Origins, span: range, number: int) -> tuple[Any, Any]:
    index = blocks_of(span, parses.block_rows)[number]
    return placed_rows(origins, span, parses.block_rows, index), parses.read(index)


class TreesJob(PatchExport):
    def __init__(self, options: ExportOptions) -> None:
        super().__init__(options, (".json", ".jsonl", ".ndjson"))
        self._code = self._results.syntax_code

    def _lines(self) -> Iterator[str]:
        grammar, parses = self._code.grammar, self._code.parses
        read = functools.partial(_read_parses, parses, self._results.origins, self._span)
        for columns, parse in blocks_in_turn(
            Computed(read, len(blocks_of(self._span, parses.block_rows)), 1)
        ):
            both, rows = (grammar.decode(parse), parse.step_sets), columns["patch"] % parses.block_rows
            for row, *values in zip(rows, *(column.tolist() for column in columns.values()), strict=True):
                leaves, steps = (sets.symbols[sets.offsets[row] : sets.offsets[row + 1]] for sets in both)
                facts = json.dumps(dict(zip(columns, values, strict=True)), separators=(",", ":"))
                yield f'{facts[:-1]},"forest":{forest_json(trees.forest(grammar, leaves, steps))}}}'

    def work(self, output: IO[bytes]) -> Summary:
        is_list = self.destination.suffix == ".json"
        for number, line in enumerate(self._lines()):
            output.write((f"{',' if number else '['}\n{line}" if is_list else f"{line}\n").encode())
        output.write(b"\n]\n" if is_list else b"")
        return self._summary(output)


class GrammarJob(PatchExport):
    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to the grammar; leave it out")
        super().__init__(options, [".json"])
        self._results.require_one_codebook()
        self._grammar = Model.read(self._results["syntax"]).grammar

    def work(self, output: IO[bytes]) -> Summary:
        output.write(json.dumps(trees.describe(self._grammar)).encode() + b"\n")
        return self._summary(output)
