"""The store of a review: a row for each image, and then one for each file that did not open."""

import numpy as np

from distfrag._answers.cleaning.flaws import PROBLEMS
from distfrag._answers.cleaning.gallery import Gallery
from distfrag._data.rows.origins import Origins
from distfrag._runtime.blocks import Source
from distfrag._runtime.stores.arrays import TEXT
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import Store
from distfrag._runtime.tables import stored_columns

KIND = "review"
COLUMNS = ("file", "page", "group", "keep", "match", "match_page", "similarity", "problem")

_CHUNK_ROWS = 1 << 15


def write_review(
    output: Output, gallery: Gallery, problems: np.ndarray, match: np.ndarray, similarity: np.ndarray
) -> int:
    """Write the verdicts on the gallery's own images, and return the number of groups."""
    numbers, keepers = np.arange(gallery.n_own), np.unique(match[match >= 0])
    heads = np.where(match >= 0, match, numbers)
    groups = np.where(np.isin(heads, keepers), np.searchsorted(keepers, heads), -1)
    (files, pages), (match_files, match_pages) = gallery.origins(numbers), gallery.origins(match)
    unopened = [each["file"] for each in gallery.stores[0].summary["skipped"]]
    columns = {  # Each with its value for a file that did not open.
        "file": (np.array([*files, *unopened], object), ""),
        "page": (pages, 0),
        "group": (groups, -1),
        "keep": (problems == 0, False),
        "match": (match_files, ""),
        "match_page": (np.where(match >= 0, match_pages, -1), -1),
        "match_image": (match, -1),
        "similarity": (similarity, np.nan),
        "problem": (np.array(PROBLEMS, object)[problems], "unreadable"),
    }
    Origins.of(gallery.stores[0]).carry(output)
    n_rows = gallery.n_own + len(unopened)
    for name, (column, filling) in columns.items():
        column = np.concatenate([column, np.full(n_rows - len(column), filling, column.dtype)])
        array = output.declare(
            name, [n_rows], TEXT if column.dtype == object else column.dtype, ["row"], _CHUNK_ROWS
        )
        for index in range(array.n_chunks):
            array.write_chunk(index, column[index * _CHUNK_ROWS : (index + 1) * _CHUNK_ROWS])
    return len(keepers)


def review_table(store: Store) -> Source:
    return stored_columns({name: store[name] for name in COLUMNS})
