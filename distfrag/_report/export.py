"""Labels as CSV, and trees and grammars as JSON, written a few blocks at a time."""

import csv
import functools
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from distfrag._engine.blocks import Block, Source
from distfrag._engine.memory import plan_memory
from distfrag._engine.passes import gather_pass
from distfrag._engine.progress import Progress
from distfrag._errors import InputError
from distfrag._parameters import one_of
from distfrag._report.results import Results, open_results
from distfrag._report.target import Target
from distfrag._report.views import patch_columns
from distfrag._storage.arrays import BLOCK_BYTES, StoredArray
from distfrag._storage.folder import Location
from distfrag._syntax import trees

Columns = dict[str, Any]

_BLOCKS_AT_ONCE = 4
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # The last four are full-width forms.


def safe_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _span(patches: str | None, n_patches: int) -> range:
    if patches is None:
        return range(n_patches)
    if match := re.fullmatch(r"(\d*):(\d*)|(\d+)", patches.strip()):
        start, stop, single = match.groups()
        span = (
            range(int(single), int(single) + 1) if single else range(int(start or 0), int(stop or n_patches))
        )
        if span and span.start < n_patches:
            return range(span.start, min(span.stop, n_patches))
    raise InputError(
        f"--patches must be a number or START:STOP within the {n_patches:,} patches, "
        f"as in 0:100, not {patches!r}"
    )


def _rows(span: range, block: Block) -> np.ndarray:
    return np.arange(max(span.start, block.start), min(span.stop, block.stop))


def _numbers(columns: dict[str, StoredArray], span: range, block: Block) -> Columns:
    rows = _rows(span, block)
    return {"patch": rows, **{name: array.take(rows) for name, array in columns.items()}}


def _numbers_and_codes(
    columns: dict[str, StoredArray], span: range, block: Block
) -> tuple[Columns, Any, Any]:
    return _numbers(columns, span, block), block.data, block.beside


def _blocks(
    results: Results, span: range, source: Source | None, beside: Source | None = None
) -> Iterator[tuple[Columns, np.ndarray, Any, Any]]:
    """Yield each block's columns of numbers and file names, its rows that are wanted, and its codes."""
    columns = patch_columns(results)
    if source is None:
        source = Source(results.n_patches, next(iter(columns.values())).chunk_rows)
    files = None if results.origins is None else results.origins["files"].read()
    plan = plan_memory("the export", driver_bytes=40 * BLOCK_BYTES, task_bytes=8 * BLOCK_BYTES)
    indices = range(span.start // source.block_rows, (span.stop - 1) // source.block_rows + 1)
    read = functools.partial(_numbers_and_codes, columns, span)
    with Progress("exporting", len(span), "rows") as progress:
        for first in range(0, len(indices), _BLOCKS_AT_ONCE):
            some = indices[first : first + _BLOCKS_AT_ONCE]
            options = {"title": "reading", "minor": True, "plan": plan, "blocks": some, "beside": beside}
            for numbers, code, other in gather_pass(source, read, **options):
                named = {"patch": numbers["patch"].tolist()}
                if files is not None:
                    named["file"] = files[numbers.pop("source")].tolist()
                named.update({name: column.tolist() for name, column in numbers.items()})
                yield named, numbers["patch"] % source.block_rows, code, other
                progress.advance(len(named["patch"]))


def _listed(offsets: np.ndarray, symbols: np.ndarray, rows: np.ndarray) -> list[str]:
    """Write sets in brackets, for a spreadsheet takes "-3 -5" for a formula and "1 5" for a date."""
    return [str(symbols[offsets[row] : offsets[row + 1]].tolist()).replace(",", "") for row in rows]


def _write_labels(results: Results, span: range, file: IO[bytes]) -> None:
    fragments = results.fragmenter.code_._label_sets() if "fragments" in results else None
    parses = results.analyzer.code_._parses if "syntax" in results else None
    file.write(b"\xef\xbb\xbf")  # Without this mark Excel misreads accents.
    blocks = _blocks(results, span, fragments or parses, fragments and parses)
    for number, (columns, rows, first, second) in enumerate(blocks):
        if "file" in columns:
            columns["file"] = list(map(safe_text, columns["file"]))
        if fragments:
            columns["fragments"] = _listed(first[0], first[1], rows)
        if parses:
            parse = second if fragments else first
            columns["top_labels"] = _listed(parse.offsets, parse.top, rows)
        text = io.StringIO()
        writer = csv.writer(text)
        if number == 0:
            writer.writerow(columns)
        # Text is always quoted, so that a name stays one cell where semicolons or tabs separate them.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns.values(), strict=True))
        file.write(text.getvalue().encode())


def forest_json(forest: list[dict[str, Any]]) -> str:
    """Return a forest as JSON, without the recursion that limits `json.dumps` to shallow trees."""
    parts, waiting = ["["], [iter(forest)]
    while waiting:
        if (node := next(waiting[-1], None)) is None:
            waiting.pop()
            parts.append("]}" if waiting else "]")
            continue
        comma, label = "," * (not parts[-1].endswith("[")), "null" if node["label"] is None else node["label"]
        parts.append(
            f'{comma}{{"kind":"{node["kind"]}","level":{node["level"]},"symbol":{node["symbol"]},'
            f'"label":{label},"children":['
        )
        waiting.append(iter(node["children"]))
    return "".join(parts)


def _tree_lines(results: Results, span: range) -> Iterator[str]:
    code = results.analyzer.code_
    for columns, rows, parse, _ in _blocks(results, span, code._parses):
        both = code._grammar.decode(parse), parse.step_sets
        for row, values in zip(rows, zip(*columns.values(), strict=True), strict=True):
            leaves, steps = (sets.symbols[sets.offsets[row] : sets.offsets[row + 1]] for sets in both)
            facts = json.dumps(dict(zip(columns, values, strict=True)), separators=(",", ":"))
            yield f'{facts[:-1]},"forest":{forest_json(trees.forest(code._grammar, leaves, steps))}}}'


def _write_trees(results: Results, span: range, file: IO[bytes]) -> None:
    for number, line in enumerate(_tree_lines(results, span)):
        file.write(f"{',' if number else '['}\n{line}".encode())
    file.write(b"\n]\n")


def _write_tree_lines(results: Results, span: range, file: IO[bytes]) -> None:
    for line in _tree_lines(results, span):
        file.write(f"{line}\n".encode())


def _write_grammar(results: Results, _: range, file: IO[bytes]) -> None:
    file.write(json.dumps(results.analyzer.grammar()).encode() + b"\n")


_WRITERS: dict[str, Callable[[Results, range, IO[bytes]], None]] = {
    "labels": _write_labels,
    "trees": _write_trees,
    "grammar": _write_grammar,
}


def run_export(
    what: str, directory: Location, output: Location, *, patches: str | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Write the "labels", "trees" or "grammar" of the stores in `directory` to one file."""
    write, results = _WRITERS[one_of("what to export", what, _WRITERS)], open_results(directory)
    if what != "labels":
        results["syntax"]
    elif not (results.has_labels or "fragments" in results or "syntax" in results):
        raise InputError(
            f"{results.folder} holds no labels; make some with `distfrag kmeans`, `fragment` or `apply`"
        )
    if what == "grammar" and patches is not None:
        raise InputError("--patches does not apply to the grammar; leave it out")
    span, target = _span(patches, results.n_patches), Target(output, results)
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists; pass --overwrite or choose another output")
    if what == "trees" and str(target).lower().endswith((".jsonl", ".ndjson")):
        write = _write_tree_lines
    with target.writing() as file:
        write(results, span, file)
        size = file.tell()
    return {"path": str(target), "n_patches": len(span), "bytes": size}
