"""Some chosen patches as the report and the figures draw them: decoded, with their fragments and trees."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distfrag._methods.fragments.codebook import Codebook
from distfrag._runtime.blocks import Block
from distfrag._views.report.chosen_rows import RowReader, gather_chosen
from distfrag._views.results import Results

T = TypeVar("T")

NODE_KINDS = ("leaf", "rule", "group")


class CodedPatch(NamedTuple):
    """`pixels` are the original's. Without the patch store they are the decoding's, and there is no `error`.

    `regions` gives each pixel's place in `leaves`, the sorted fragments, from 1. It is 0 on private pixels.
    """

    number: int
    facts: dict[str, Any]
    pixels: np.ndarray
    decoded: np.ndarray
    error: np.ndarray | None
    regions: np.ndarray
    leaves: list[int]

    def areas(self) -> np.ndarray:
        """Return the number of private pixels, and then that of each leaf's."""
        return np.bincount(self.regions.ravel(), minlength=len(self.leaves) + 1)


def _decode(
    reader: RowReader,
    codebook: Codebook,
    has_originals: bool,
    reduce: Callable[[CodedPatch], T],
    numbers: np.ndarray,
    block: Block,
) -> list[T]:
    originals, record = block.beside if has_originals else None, block.data.take(numbers - block.start)
    decodings, maps, patches = codebook.decode(record), codebook.fragment_maps(record), []
    for i, row in enumerate(reader.read(numbers, block.start, originals)):
        leaves = record.labels[record.offsets[i] : record.offsets[i + 1]]
        regions = np.searchsorted(leaves, reader.thinned(maps[i])[..., 0], side="right")
        decoded, error = reader.thinned(decodings[i]), None
        if originals is not None:
            squares = (
                np.subtract(originals[row.number - block.start], decodings[i].ravel(), dtype=np.float64) ** 2
            )
            row.facts["mse"], error = float(squares.mean()), np.sqrt(reader.thinned(squares).mean(axis=2))
        pixels = decoded if row.pixels is None else row.pixels
        patches.append(
            reduce(CodedPatch(row.number, row.facts, pixels, decoded, error, regions, leaves.tolist()))
        )
    return patches


def read_coded(
    results: Results, numbers: Sequence[int], reduce: Callable[[CodedPatch], T], *, side: int
) -> list[T]:
    """Return ``reduce(patch)`` of each of some patches, thinned to `side` pixels."""
    code = results.fragment_code
    read = functools.partial(_decode, RowReader.of(results, side), code.codebook, bool(results.rows), reduce)
    return gather_chosen(results, numbers, read, code.records, results.rows)


class Node(NamedTuple):
    """A node of a forest that is listed parents first. `parent` is a place in that list, or -1."""

    parent: int
    kind: int
    level: int
    symbol: int
    label: int | None


def flatten(forest: list[dict[str, Any]]) -> list[Node]:
    nodes: list[Node] = []
    waiting = [(-1, root) for root in reversed(forest)]
    while waiting:
        parent, node = waiting.pop()
        waiting.extend((len(nodes), child) for child in reversed(node["children"]))
        nodes.append(
            Node(parent, NODE_KINDS.index(node["kind"]), node["level"], node["symbol"], node["label"])
        )
    return nodes


def forests(results: Results, leaves: Sequence[list[int]]) -> list[list[Node]]:
    """Return the forest over each set of fragments. Without a grammar each fragment stands alone."""
    if not results.n_levels or not leaves:
        return [[Node(-1, 0, 0, leaf, leaf) for leaf in each] for each in leaves]
    code = results.syntax_code.of_others(leaves)
    return [flatten(code.tree(i)) for i in range(len(leaves))]


def labels_at(nodes: list[Node], level: int) -> dict[int, int]:
    """Return the label over each leaf after `level`: that of its highest ancestor by then."""
    over: list[int | None] = []
    for node in nodes:
        inherited = over[node.parent] if node.parent >= 0 else None
        over.append(node.label if inherited is None and node.level <= level else inherited)
    leaves = zip(nodes, over, strict=True)
    return {node.symbol: label for node, label in leaves if node.kind == 0 and label is not None}
